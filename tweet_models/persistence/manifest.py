"""The files of a model directory: their names, the config's fields and the staging lock.

The next contents of `DIR` are written in the staging directory `DIR.partial`. Two renames then swap them in:
`DIR` to `DIR.partial/previous`, and `DIR.partial/staged` to `DIR`. This module does not import torch.
"""

import importlib.util
import json
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from enum import Enum
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, NotRequired, TypedDict, cast

from tweet_models.data.label_rule import LabelRuleDict
from tweet_models.exceptions import UserError

PACKAGE_DIRECTORY = Path(__file__).parents[1]
PRIOR_FILE = PACKAGE_DIRECTORY / "initialization" / "prior.safetensors"
PUBLIC, PRIVATE = True, False
# The permissions of a directory with private files, and the mask on those of a private file.
OWNER_ONLY_MODE = 0o700
# Both git and `hf upload` skip the files that this one lists.
IGNORE_FILE = ".gitignore"
# The entries of a staging directory.
STAGED_DIRECTORY, BACKUP_DIRECTORY, LOCK_FILE, FINGERPRINT_FILE = "staged", "previous", "run.lock", "run.json"
# How long a reader waits for a swap in progress, which is only two renames.
SWAP_TIMEOUT_SECONDS, SWAP_POLL_SECONDS = 10, 0.05


def _load_models_module(name: str) -> ModuleType:
    """Execute one file of `tweet_models.models` without importing that package, which imports torch."""
    spec = importlib.util.spec_from_file_location(name, PACKAGE_DIRECTORY / f"models/{name}.py")
    assert spec is not None
    assert spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


if TYPE_CHECKING:
    from tweet_models.models import saved_format
else:
    saved_format = _load_models_module("saved_format")


class ArtifactFile(Enum):
    """Every file that a model directory may contain. Each member is usable as a relative path.

    A private file contains the user's text. It is never uploaded, and only its owner can read it.
    """

    CONFIG = "config.json", PUBLIC
    GENERATION_CONFIG = "generation_config.json", PUBLIC
    TOKENIZER = "tokenizer.json", PUBLIC
    TOKENIZER_CONFIG = "tokenizer_config.json", PUBLIC
    WEIGHTS = "model.safetensors", PUBLIC
    ONNX = "model.onnx", PUBLIC
    CARD = "README.md", PUBLIC
    REPORT = "report.json", PUBLIC
    HTML_REPORT = "report.html", PRIVATE
    TRAINING_DATA = "learned_posts.parquet", PRIVATE
    NGRAMS = "ngrams.safetensors", PRIVATE
    # These are copies of the files in `models/`, for loading where this package is not installed.
    CLASSIFIER_CONFIG_CODE = "configuration_tweet_transformer.py", PUBLIC
    NNLM_CONFIG_CODE = "configuration_nnlm.py", PUBLIC
    CLASSIFIER_CODE = "modeling_tweet_transformer.py", PUBLIC
    NNLM_CODE = "modeling_nnlm.py", PUBLIC
    FORMAT_CODE = "saved_format.py", PUBLIC
    MODELING_UTILS_CODE = "modeling_utils.py", PUBLIC
    # Only directories saved by earlier releases have these. They are copied and uploaded with such a model,
    # whose modeling file imports them, and are removed when it is replaced.
    NNLM_MEMORY_CODE = "nnlm_memory.py", PUBLIC
    WORD_LOOKUP_CODE = "word_lookup.py", PUBLIC

    def __init__(self, filename: str, is_public: bool) -> None:
        self.filename, self.is_public = filename, is_public

    def __fspath__(self) -> str:
        return self.filename

    @property
    def is_code(self) -> bool:
        return self.filename.endswith(".py")


class EvalSummary(TypedDict):
    """The config field `skill`: a classifier's performance on held-out posts.

    Attributes:
        beats_chance: Whether it is significantly better than chance. None if it was not evaluated.
        auc: The held-out AUC. None if it was not evaluated.
        win_slopes: For each label, the Bradley-Terry scale that converts the log-odds margin between two drafts
            to the log-odds of winning. None where it is unknown.
    """

    beats_chance: bool | None
    auc: float | None
    win_slopes: list[float | None]


class TrainingDistributionDict(TypedDict):
    """The config field `habits`: a serialized `TrainingDistribution`, for out-of-distribution checks."""

    forms: Sequence[tuple[bool, int, Sequence[str]]]
    common_words: list[int]
    high_odds: float
    highest_odds: float


# The config field `likes`: a serialized `LikesForecast`, with the regression parameters of each kind of post.
LikesForecastDict = dict[str, dict[str, float]]


class VocabularyDigest(TypedDict):
    """The config field `vocabulary_digest`: the number of words that training saved, and their SHA-256."""

    size: int
    sha256: str


class SavedConfig(TypedDict):
    """The fields of `config.json` that are read outside `tweet_models.models`."""

    model_type: str
    format_version: NotRequired[int]
    vocab_size: int
    hidden_size: int
    min_word_uses: NotRequired[int | None]
    weights_digest: NotRequired[str | None]
    file_digests: NotRequired[dict[str, str] | None]
    vocabulary_digest: NotRequired[VocabularyDigest | None]
    may_contain_private_posts: NotRequired[bool]
    # Classifiers only
    max_position_embeddings: NotRequired[int]
    id2label: NotRequired[dict[str, str]]
    problem_type: NotRequired[str | None]
    label_rule: NotRequired[LabelRuleDict | None]
    skill: NotRequired[EvalSummary | None]
    habits: NotRequired[TrainingDistributionDict | None]
    likes: NotRequired[LikesForecastDict | None]
    is_general: NotRequired[bool]
    pair_buckets: NotRequired[int]
    min_bigram_posts: NotRequired[int | None]
    # ONNX exports only
    onnx_precision: NotRequired[str]


def read_config(path: Path) -> tuple[SavedConfig, int]:
    """Return the config, migrated to the current format, and the format version that it was saved with."""
    raw_config = json.loads(path.read_bytes())
    return cast(SavedConfig, saved_format.migrate(raw_config)), saved_format.get_format_version(raw_config)


def is_from_newer_release(format_version: int) -> bool:
    """Return whether `format_version` is too new for this release to load."""
    return format_version > saved_format.FORMAT_VERSION


def get_staging_directory(directory: Path) -> Path:
    """Return the path `DIR.partial` beside the resolved `directory`."""
    directory = directory.resolve()
    return directory.with_name(f"{directory.name}.partial")


@contextmanager
def lock_directory(directory: Path) -> Iterator[Path]:
    """Lock and yield the staging directory of `directory`. Any rename of `directory` requires this lock.

    The lock is reentrant within a thread. An interrupted swap is rolled back on entry and on exit.
    """
    from filelock import FileLock, Timeout

    staging_directory = get_staging_directory(directory)
    hint = "Choose another output directory."
    if not _is_usable_for_staging(staging_directory):
        cause = f"{staging_directory} is in the way: it exists and is not a tweet-models staging directory."
        raise UserError(cause, value=directory, hint=hint)
    lock = FileLock(staging_directory / LOCK_FILE, is_singleton=True)
    try:
        staging_directory.mkdir(OWNER_ONLY_MODE, parents=True, exist_ok=True)
        lock.acquire(timeout=0)
    except Timeout:
        hint = "Wait for it to finish, or choose another output directory."
        raise UserError(f"Another run is writing to {directory}.", value=directory, hint=hint) from None
    except OSError as error:
        raise UserError(f"{directory} can't be written ({error.strerror}).", value=directory, hint=hint) from error
    try:
        _restore_backup(directory)
        yield staging_directory
    finally:
        try:
            _restore_backup(directory)
        finally:
            lock.release()
        if not lock.is_locked:
            _remove_if_unused(staging_directory)


def recover_interrupted_swap(directory: Path) -> None:
    """Roll back a swap that was killed between its two renames, or wait for one that is in progress."""
    deadline = time.monotonic() + SWAP_TIMEOUT_SECONDS
    while _is_mid_swap(directory):
        try:
            with lock_directory(directory):
                return
        except UserError:
            if time.monotonic() > deadline:
                raise
            # This polls instead of blocking on the lock, because the writer removes the lock file's directory.
            time.sleep(SWAP_POLL_SECONDS)


def _is_mid_swap(directory: Path) -> bool:
    return not directory.exists() and (get_staging_directory(directory) / BACKUP_DIRECTORY).is_dir()


def _restore_backup(directory: Path) -> None:
    """Undo the first rename of a swap if the second has not happened."""
    if _is_mid_swap(directory):
        (get_staging_directory(directory) / BACKUP_DIRECTORY).rename(directory.resolve())


def _is_usable_for_staging(path: Path) -> bool:
    """Return whether `path` is absent or has only the entries that this package creates there."""
    names = {entry.name for entry in path.glob("*")}
    has_known_entries = FINGERPRINT_FILE in names or names <= {LOCK_FILE, STAGED_DIRECTORY, BACKUP_DIRECTORY}
    return has_known_entries and not path.is_file()


def _remove_if_unused(staging_directory: Path) -> None:
    """Remove `staging_directory` if it contains at most the lock file."""
    with suppress(OSError):  # Another run may have started to use it.
        if {entry.name for entry in staging_directory.iterdir()} <= {LOCK_FILE}:
            (staging_directory / LOCK_FILE).unlink(missing_ok=True)
            staging_directory.rmdir()
