"""The state that all stages of a training run share: its processes, directory, options and progress callback."""

import atexit
import logging
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from datetime import timedelta
from pathlib import Path
from typing import cast

import pyarrow as pa
import torch
from accelerate import PartialState
from accelerate.utils import broadcast_object_list

from tweet_models import __version__
from tweet_models.arguments import DeviceName, PathLike, Phase, ProgressCallback, RunOptions
from tweet_models.evaluation.outputs import RunInfo
from tweet_models.exceptions import Message, Parameter, UserError
from tweet_models.persistence.model_directory import ModelType
from tweet_models.persistence.writing import check_output_directory
from tweet_models.training.run_directory import RunDirectory, compute_fingerprint
from tweet_models.utils.devices import resolve_device
from tweet_models.utils.runtime import suppress_transformers_output

logger = logging.getLogger(__name__)

# The default `ddp_timeout`. It is long because the other processes wait while the main one evaluates, for a
# time that grows with the data. A launcher terminates all processes anyway if one of them dies.
DDP_TIMEOUT_SECONDS = 24 * 3_600


class ProcessState:
    """The device of this process, and its role in the process group of a distributed launch."""

    def __init__(self, device_name: DeviceName, training_args: Mapping[str, object]) -> None:
        if training_args.get("use_cpu") and device_name not in ("auto", "cpu"):
            cause = Message("use_cpu conflicts with {}.", Parameter("device", device_name))
            raise UserError(cause, value=device_name, hint="Remove one of them.")
        self.device = torch.device("cpu") if training_args.get("use_cpu") else resolve_device(device_name)
        self.use_cpu = self.device.type == "cpu"
        # `PartialState` creates the process group before Trainer exists, so it needs the `ddp_*` arguments.
        # Without `cpu=True`, Accelerate treats each process of a CPU launch as the only one.
        timeout = timedelta(seconds=cast(float, training_args.get("ddp_timeout", DDP_TIMEOUT_SECONDS)))
        state = PartialState(cpu=self.use_cpu, backend=training_args.get("ddp_backend"), timeout=timeout)
        self.world_size, self.is_main = state.num_processes, state.is_main_process
        if device_name == "auto" and torch.mps.is_available():
            self.log(Message("Apple's GPU is untested, so it is used only with {}.", Parameter("device", "mps")))
        if self.world_size > 1:  # A thread of the process group that still runs at exit aborts the interpreter.
            atexit.register(state.destroy_process_group)

    def log(self, message: str) -> None:
        """Log `message` at INFO level, on the main process only."""
        if self.is_main:
            logger.info(message)

    def run_on_main_process[T](self, function: Callable[[], T]) -> T:
        """Call `function` on the main process, and broadcast its result or its `UserError` to all processes."""
        if self.world_size == 1:
            return function()
        payload: list[T | UserError | None] = [None]
        if self.is_main:
            try:
                payload = [function()]
            except UserError as error:
                payload = [error]
        (result,) = broadcast_object_list(payload)
        if isinstance(result, UserError):
            raise result
        return result

    def local_main_process_first(self) -> AbstractContextManager[None]:
        """Return a context that one process on each machine runs before the others do."""
        return PartialState(cpu=self.use_cpu).local_main_process_first()


class RunContext:
    """The `ProcessState` and `RunDirectory` of one training run, with its options and progress callback."""

    def __init__(
        self,
        output_dir: PathLike,
        model_type: ModelType,
        options: RunOptions,
        training_args: Mapping[str, object] | None,
        progress: ProgressCallback | None,
    ) -> None:
        output_path = Path(output_dir).expanduser()
        self.options, self.training_args, self.progress = options, training_args or {}, progress
        self.directory = RunDirectory(output_path, resume=options.resume, overwrite=options.overwrite)
        self.process = ProcessState(options.device, self.training_args)
        self.start_time = time.perf_counter()
        self.process.run_on_main_process(lambda: check_output_directory(output_path, model_type, options.overwrite))
        self.report_progress(Phase.READING)

    @property
    def elapsed_seconds(self) -> float:
        return round(time.perf_counter() - self.start_time, 2)

    def report_progress(self, phase: Phase, fraction: float = 0.0) -> None:
        if self.progress:
            self.progress(phase, fraction)

    @contextmanager
    def use_run_directory(self, tables: Iterable[pa.Table]) -> Iterator[None]:
        """Hold the run directory's lock on the main process. `tables` is the data that a resumed run must match."""

        def acquire_lock() -> None:
            fingerprint = compute_fingerprint(tables, self.options, self.training_args, self.process.world_size)
            stack.enter_context(self.directory.lock(fingerprint))

        with ExitStack() as stack, suppress_transformers_output():
            self.process.run_on_main_process(acquire_lock)
            with self.directory.wrap_write_errors():
                yield

    def get_run_info(self) -> RunInfo:
        return RunInfo(
            seed=self.options.seed,
            world_size=self.process.world_size,
            device=self.process.device.type,
            seconds=self.elapsed_seconds,
            version=__version__,
        )
