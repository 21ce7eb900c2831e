"""Resolve a device name to a `torch.device` that is known to work, and seed its random number generator."""

import logging
import os
import secrets
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from tweet_models.arguments import DeviceName, get_literal_values
from tweet_models.exceptions import Message, Parameter, UserError
from tweet_models.utils.formatting import summarize_error
from tweet_models.utils.runtime import suppress_warnings

logger = logging.getLogger(__name__)

GPU_DISPLAY_NAMES = {"cuda": "CUDA GPU", "mps": "Apple GPU"}


def resolve_device(name: DeviceName) -> torch.device:
    """Return the device for `name`, or raise `UserError` if the requested GPU does not work.

    `auto` selects a working CUDA GPU, or else the CPU. It never selects `mps`, which is untested.
    """
    if name not in (valid_names := get_literal_values(DeviceName)):
        hint = Message("Set {} to one of {}.", Parameter("device"), ", ".join(valid_names))
        raise UserError(f"There is no device called {name!r}.", value=name, hint=hint)
    if name == "cpu":
        return torch.device("cpu")
    is_present = torch.mps.is_available() if name == "mps" else _has_cuda_gpu()
    if name == "auto" and not is_present:
        return torch.device("cpu")
    # A distributed launcher assigns each process on a machine its own GPU through LOCAL_RANK.
    device = torch.device("mps") if name == "mps" else torch.device("cuda", int(os.getenv("LOCAL_RANK", "0")))
    failure = _find_device_failure(device) if is_present else f"PyTorch {torch.__version__} detects no such device"
    if failure is None:
        return device
    # All processes of a distributed run need the same device type, so none may fall back to the CPU.
    if name != "auto" or int(os.getenv("WORLD_SIZE", "1")) > 1:
        hint = Message(
            "Update its driver, install a PyTorch build that supports it, or use {}.", Parameter("device", "cpu")
        )
        raise UserError(f"The {GPU_DISPLAY_NAMES[device.type]} can't be used: {failure}.", value=name, hint=hint)
    logger.warning("The GPU can't be used: %s. This runs on the CPU.", failure)
    return torch.device("cpu")


@contextmanager
def use_random_seed(seed: int | None, device: torch.device) -> Iterator[None]:
    """Seed the generators of the CPU and of `device` inside the block, and restore them afterwards.

    A `seed` of None is random. No other GPU is initialized, as that fails if its driver is too old.
    """
    is_cpu = device.type == "cpu"
    with torch.random.fork_rng([] if is_cpu else [device], device_type="cuda" if is_cpu else device.type):
        set_seed = torch.default_generator.manual_seed if is_cpu else torch.manual_seed
        set_seed(secrets.randbits(64) if seed is None else seed)
        yield


def _has_cuda_gpu() -> bool:
    """Return whether there is a CUDA GPU, usable or not.

    With a driver that is too old, `is_available` is false and warns once, whereas NVML still counts the device.
    """
    with warnings.catch_warnings(record=True, action="always") as caught_warnings:
        is_detected = torch.cuda.is_available() or torch.cuda.device_count() > 0
    return is_detected or any("CUDA initialization" in str(warning.message) for warning in caught_warnings)


def _find_device_failure(device: torch.device) -> str | None:
    """Return why a matrix product fails on `device`, or None if it succeeds.

    CUDA reports a GPU as available even if this PyTorch build has no kernels for it.
    """
    try:
        with suppress_warnings():
            matrix = torch.ones(2, 2, device=device)
            (matrix @ matrix).sum().item()
    except (RuntimeError, AssertionError) as error:  # A build without CUDA raises AssertionError.
        return summarize_error(error)
    return None
