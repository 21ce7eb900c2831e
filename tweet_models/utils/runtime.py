"""Context managers that suppress library output or handle signals, and a bounded thread map."""

import logging
import os
import signal
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

# The loggers that ONNX export and chart drawing emit warnings through.
LIBRARY_LOGGER_NAMES = ("torch.onnx", "torch.export", "onnxscript", "onnx_ir", "matplotlib")
# Not every platform has SIGHUP.
TERMINATION_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
THREAD_COUNT = min(os.cpu_count() or 1, 4)  # More threads would mostly add to the memory in use.


@contextmanager
def suppress_transformers_output() -> Iterator[None]:
    """Hide the progress bars and warnings that transformers emits while it loads or saves a model."""
    from transformers.utils import logging as hf_logging

    previous_verbosity = hf_logging.get_verbosity()
    previous_hook = hf_logging.set_tqdm_hook(lambda factory, args, kwargs: factory(*args, **kwargs | {"disable": True}))
    hf_logging.set_verbosity_error()
    try:
        yield
    finally:
        hf_logging.set_verbosity(previous_verbosity)
        hf_logging.set_tqdm_hook(previous_hook)


@contextmanager
def suppress_datasets_progress() -> Iterator[None]:
    """Hide the progress bar of `Dataset.map`."""
    import datasets

    were_enabled = not datasets.are_progress_bars_disabled()
    datasets.disable_progress_bars()
    try:
        yield
    finally:
        if were_enabled:
            datasets.enable_progress_bars()


@contextmanager
def suppress_warnings() -> Iterator[None]:
    """Ignore `warnings.warn`, and log only errors from `LIBRARY_LOGGER_NAMES`.

    Other loggers keep their levels, because the same process may be serving web pages.
    """
    with ExitStack() as stack, warnings.catch_warnings(action="ignore"):
        for logger in map(logging.getLogger, LIBRARY_LOGGER_NAMES):
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.ERROR)
        yield


def set_termination_handler(handler: Callable[[int], object]) -> list[int]:
    """Call `handler` with the number of each termination signal, and return the signals that it now handles.

    A signal that is ignored, as under nohup, or that already has a handler is left unchanged. Only the main thread
    can set a handler.
    """
    available_signals = TERMINATION_SIGNALS if threading.current_thread() is threading.main_thread() else []
    handled_signals = [number for number in available_signals if signal.getsignal(number) == signal.SIG_DFL]
    for signal_number in handled_signals:
        signal.signal(signal_number, lambda number, frame: handler(number))
    return handled_signals


@contextmanager
def handle_termination_signals(handler: Callable[[int], object]) -> Iterator[None]:
    """Apply `set_termination_handler` inside the block only."""
    handled_signals = set_termination_handler(handler)
    try:
        yield
    finally:
        for signal_number in handled_signals:
            signal.signal(signal_number, signal.SIG_DFL)


def map_in_threads[Item, Result](function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Yield `function(item)` in order, reading only `THREAD_COUNT` items ahead so that `items` can be a stream.

    The calls run in parallel where they release the GIL, as Arrow, NumPy and SciPy do.
    """
    with ThreadPoolExecutor(THREAD_COUNT) as executor:
        yield from executor.map(function, items, buffersize=THREAD_COUNT)
