"""Resolve a model name to a local directory, and bound the time that Hub requests may take.

By default `huggingface_hub` sends API requests without a timeout, and retries other requests for minutes.
"""

import logging
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tweet_models.arguments import GENERAL_MODEL_NAME, PathLike
from tweet_models.utils.formatting import summarize_error

if TYPE_CHECKING:
    from huggingface_hub.utils import httpx

logger = logging.getLogger(__name__)

HUB_ID_PATTERN = re.compile(r"\w[\w.-]*/\w[\w.-]*")
CONFIG_FILE = "config.json"
# Saved files refer to a local directory by this name.
LOCAL_MODEL_NAME = "a local model"
# How long the Hub may send nothing, across retries, unless HF_HUB_DOWNLOAD_TIMEOUT is higher.
MIN_TIMEOUT_SECONDS = 30
# Sockets overflow on a timeout of months, which users of a mirror may set to mean "no limit".
MAX_TIMEOUT_SECONDS = 24 * 3_600
# hf_xet is configured only through the environment. Its defaults are 60, 300 and 360 seconds, for each of 5 attempts.
XET_TIMEOUT_VARIABLES = [f"HF_XET_CLIENT_{name}" for name in ("CONNECT_TIMEOUT", "READ_TIMEOUT", "RETRY_MAX_DURATION")]


def resolve_model_path(
    model_name_or_path: PathLike,
    file_patterns: Sequence[str | tuple[str, ...]] = (),
    *,
    required_files: Sequence[Sequence[str]] = (),
    validate_config: Callable[[Path], object] = lambda directory: None,
    on_progress: Callable[[float, int], object] = lambda downloaded_bytes, total_bytes: None,
) -> Path:
    """Return a local path unchanged, or download a Hub model and return its snapshot directory in the cache.

    Args:
        model_name_or_path: An existing path, or else a Hub id.
        file_patterns: Globs of the top-level files to download besides `config.json`. A tuple lists
            alternatives, of which the first with a match is used.
        required_files: Groups of file names. A cached snapshot with one file of each group is returned without
            a request. Without groups, the cache is the fallback for when the Hub cannot be reached.
        validate_config: Called with the snapshot directory once `config.json` is downloaded. It raises to
            prevent the download of the other files.
        on_progress: Called with 0 bytes once, before the download, and then whenever the byte count grows.
            `total_bytes` is 0 if the server reports no sizes.

    Raises:
        TimeoutError: The Hub stopped responding.
        Exception: Any error of `huggingface_hub`. Its errors have no common base class.
    """
    if (path := Path(model_name_or_path).expanduser()).exists():
        return path
    repo_id = str(model_name_or_path)
    cached = find_cached_snapshot(repo_id)
    if cached and required_files and all(any((cached / name).exists() for name in group) for group in required_files):
        return cached
    try:
        file_sizes = _fetch_file_sizes(repo_id)
    except Exception as error:
        reason, access_hint = describe_hub_error(error, repo_id)
        if not cached or required_files or access_hint:
            raise
        logger.warning("The Hub can't be reached (%s), so an earlier download of %s is used.", reason, repo_id)
        return cached
    filenames = [name for name in _match_files(list(file_sizes), file_patterns) if name != CONFIG_FILE]
    total_bytes = sum(file_sizes[name] for name in filenames)
    downloaded_bytes = dict.fromkeys(filenames, 0.0)

    def record_progress(filename: str, byte_count: float) -> None:
        # Xet reports each file through two progress bars, so only the higher count is kept.
        if byte_count > downloaded_bytes[filename]:
            downloaded_bytes[filename] = byte_count
            on_progress(sum(downloaded_bytes.values()), total_bytes)

    on_progress(0, total_bytes)
    directory = _download_file(repo_id, CONFIG_FILE, lambda filename, byte_count: None).parent
    validate_config(directory)
    for filename in filenames:
        directory = _download_file(repo_id, filename, record_progress).parent
    return directory


def describe_hub_error(error: Exception, repo_id: str) -> tuple[str, str | None]:
    """Return the reason for a failed download, and its remedy if the Hub denied access to the repository."""
    from huggingface_hub.errors import GatedRepoError, RepositoryNotFoundError

    if isinstance(error, GatedRepoError):
        return "the repository is gated", "Request access on its page on the Hub, then run: hf auth login"
    if isinstance(error, RepositoryNotFoundError):
        cached = find_cached_snapshot(repo_id)
        cache_hint = f"A copy from an earlier download is in {cached}. " if cached else ""
        hint = f"{cache_hint}Check the name or, for a private repository, run: hf auth login"
        return "the repository does not exist, has been deleted or is private", hint
    return summarize_error(error), None


def get_public_model_name(model_name_or_path: PathLike) -> str:
    """Return a Hub id unchanged, or `LOCAL_MODEL_NAME` for a directory, whose name may be confidential."""
    return LOCAL_MODEL_NAME if Path(model_name_or_path).expanduser().is_dir() else str(model_name_or_path)


def redact_model_name(name: str | None) -> str | None:
    """Replace a model name that format 1 or 2 saved with `LOCAL_MODEL_NAME`, unless it is known to be public."""
    return name if not name or name == GENERAL_MODEL_NAME or HUB_ID_PATTERN.fullmatch(name) else LOCAL_MODEL_NAME


def find_cached_snapshot(repo_id: str) -> Path | None:
    """Return the directory of an earlier download, or None. No request is sent."""
    from huggingface_hub import try_to_load_from_cache

    config_path = try_to_load_from_cache(repo_id, CONFIG_FILE)
    return Path(config_path).parent if isinstance(config_path, str) else None


def _fetch_file_sizes(repo_id: str) -> dict[str, int]:
    """Return the size in bytes of each top-level file, or 0 where the server omits it."""
    from huggingface_hub import model_info

    with enforce_hub_timeout():
        files = model_info(repo_id, files_metadata=True).siblings or ()
    return {file.rfilename: file.size or 0 for file in files if "/" not in file.rfilename}


def _match_files(filenames: Sequence[str], file_patterns: Sequence[str | tuple[str, ...]]) -> list[str]:
    """Return the distinct `filenames` that match, in the order of `file_patterns`."""
    selected: list[str] = []
    for entry in file_patterns:
        alternatives = (entry,) if isinstance(entry, str) else entry
        matches = ([name for name in filenames if fnmatch(name, pattern)] for pattern in alternatives)
        selected += next(filter(None, matches), [])
    return list(dict.fromkeys(selected))


def _download_file(repo_id: str, filename: str, on_progress: Callable[[str, float], object]) -> Path:
    """Download one file into the cache. `on_progress` receives `filename` and its byte count so far."""
    from huggingface_hub import hf_hub_download
    from huggingface_hub.utils import tqdm

    class ReportingProgressBar(tqdm):
        byte_count = 0.0  # tqdm's own counter does not advance while the bar is disabled.

        def update(self, n: float | None = 1) -> bool | None:
            self.byte_count += n or 0
            on_progress(filename, self.byte_count)
            return super().update(n)

    with enforce_hub_timeout():
        return Path(hf_hub_download(repo_id, filename, tqdm_class=ReportingProgressBar))


@dataclass
class _TimeoutBudget:
    """The time that consecutive requests, retries included, may wait without receiving a response."""

    limit_seconds: float
    spent_seconds: float = 0
    request_timeout_seconds: float = 0  # the read timeout of the current request

    def require_remaining_seconds(self) -> float:
        """Return the time left, or raise the built-in `TimeoutError`, which the client does not retry."""
        if self.spent_seconds >= self.limit_seconds:
            raise TimeoutError(f"the Hub sent no response for {self.limit_seconds:.0f} seconds")
        return self.limit_seconds - self.spent_seconds

    def handle_trace_event(self, event_name: str, info: dict[str, Any]) -> None:
        """Update the budget. This is httpcore's `trace` extension, the only callback that sees a timeout."""
        if event_name.endswith("receive_response_headers.complete"):
            self.spent_seconds = 0
        elif "exception" in info and isinstance(info["exception"].__cause__, TimeoutError):
            self.spent_seconds += self.request_timeout_seconds
            self.require_remaining_seconds()


_active_budget: ContextVar[_TimeoutBudget | None] = ContextVar("active_budget", default=None)


@contextmanager
def enforce_hub_timeout() -> Iterator[None]:
    """Raise `TimeoutError` from this thread's Hub requests once the Hub stops responding.

    The timeout applies to each socket operation, so a slow transfer is not interrupted. Xet transfers bypass the
    HTTP client, so they get the same limit for each attempt through `XET_TIMEOUT_VARIABLES`.
    """
    from huggingface_hub import constants, get_session

    # The hook is added to the existing client, so a factory set with `set_client_factory` stays in effect.
    request_hooks = get_session().event_hooks["request"]
    if _cap_request_timeout not in request_hooks:
        request_hooks.append(_cap_request_timeout)
    limit_seconds = min(max(MIN_TIMEOUT_SECONDS, constants.HF_HUB_DOWNLOAD_TIMEOUT), MAX_TIMEOUT_SECONDS)
    for name in XET_TIMEOUT_VARIABLES:
        os.environ.setdefault(name, f"{limit_seconds:.0f}s")
    with _active_budget.set(_TimeoutBudget(limit_seconds)):
        yield


def _cap_request_timeout(request: httpx.Request) -> None:
    """Cap the timeouts of `request` at the active budget, or at `MAX_TIMEOUT_SECONDS` if there is none."""
    budget = _active_budget.get()
    cap_seconds = budget.require_remaining_seconds() if budget else MAX_TIMEOUT_SECONDS
    requested = request.extensions["timeout"]
    timeouts = {phase: min(seconds or cap_seconds, cap_seconds) for phase, seconds in requested.items()}
    request.extensions["timeout"] = timeouts
    if budget:
        budget.request_timeout_seconds = timeouts["read"]
        request.extensions.setdefault("trace", budget.handle_trace_event)
