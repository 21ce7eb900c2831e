"""The files of a training run: the lock, fingerprint and checkpoints in `DIR.partial`, and the model in `DIR`."""

import gc
import hashlib
import json
import logging
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Self

from safetensors import SafetensorError

from tweet_models import __version__
from tweet_models.arguments import RunOptions
from tweet_models.exceptions import Message, Parameter, UserError
from tweet_models.persistence.digests import record_digests
from tweet_models.persistence.manifest import (
    BACKUP_DIRECTORY,
    FINGERPRINT_FILE,
    IGNORE_FILE,
    ArtifactFile,
    get_staging_directory,
    lock_directory,
)
from tweet_models.persistence.model_directory import ModelType
from tweet_models.persistence.writing import add_artifact, write_directory_atomically

if TYPE_CHECKING:
    import pyarrow as pa
    from transformers import PreTrainedModel, PreTrainedTokenizerFast

logger = logging.getLogger(__name__)

# An empty file that is written last in a checkpoint, to show that the checkpoint is complete.
COMPLETION_MARKER = "complete"
# The subdirectory for the memory-mapped token ids of a large data set.
TOKEN_CACHE_DIRECTORY = "ids"
# These options may change on resuming. `validation` and `test` are covered by the digest of the data.
UNFINGERPRINTED_OPTIONS = {"device", "resume", "overwrite", "validation", "test"}
DIGEST_BATCH_SIZE = 50_000
# `torch.save` reports a failed write as a plain RuntimeError. Depending on the release, its text names the C++
# stream or the source file of the zip writer.
TORCH_WRITE_ERROR_TEXTS = ("iostream", "inline_container")
RESUME, OVERWRITE = Parameter("resume", True), Parameter("overwrite", True)

# Files to save with a model. Each value is the file's text, or a function that writes the file to a path.
type Artifacts = Mapping[ArtifactFile, str | Callable[[Path], None]]


class DivergedError(UserError):
    """The loss, the validation score or a weight is not finite. `value` is the step."""

    def __init__(self, step: int) -> None:
        cause = f"Training diverged at step {step}: the loss is NaN. Nothing was saved."
        super().__init__(cause, value=step, hint=Message("Lower the learning rate, or change {}.", Parameter("seed")))

    def __reduce__(self) -> tuple[type[Self], tuple[object]]:
        # The default would call `__init__` with the message in place of `step`.
        return type(self), (self.value,)


def compute_fingerprint(
    tables: Iterable[pa.Table], options: RunOptions, training_args: Mapping[str, object], world_size: int
) -> dict[str, str]:
    """Return everything that must be unchanged for a run to resume, as it is stored in `run.json`."""
    digest = hashlib.sha256()
    for table in tables:
        for start in range(0, len(table), DIGEST_BATCH_SIZE):
            digest.update(repr(table[start : start + DIGEST_BATCH_SIZE].to_pydict()).encode())
    option_names = [field.name for field in fields(options) if field.name not in UNFINGERPRINTED_OPTIONS]
    settings = {name: getattr(options, name) for name in option_names}
    settings |= {**training_args, "number of processes": world_size, "version": __version__}
    return {"data": digest.hexdigest()} | {name: str(value) for name, value in settings.items()}


class RunDirectory:
    """The output directory of a run, and the staging directory beside it that holds the checkpoints."""

    def __init__(self, output_directory: Path, *, resume: bool, overwrite: bool) -> None:
        self.output_directory, self.resume, self.overwrite = output_directory, resume, overwrite
        self.staging_directory = get_staging_directory(output_directory)

    @contextmanager
    def lock(self, fingerprint: dict[str, str]) -> Iterator[None]:
        """Lock the staging directory for a run, and clear it afterwards unless the run can be resumed.

        Existing checkpoints are kept only if `resume` is set and `fingerprint` equals the stored one.
        """
        with lock_directory(self.output_directory):
            if self._find_completion_markers() and (self.resume or not self.overwrite):
                self._check_resumable(fingerprint)
            else:
                self._clear()
                (self.staging_directory / FINGERPRINT_FILE).write_text(json.dumps(fingerprint))
                (self.staging_directory / IGNORE_FILE).write_text("*\n")  # Checkpoints and token ids reveal the text.
            try:
                yield
            except BaseException as error:
                if isinstance(error, DivergedError) or not self._find_completion_markers():
                    self._clear()
                raise
            self._clear()

    @contextmanager
    def wrap_write_errors(self) -> Iterator[None]:
        """Convert a failed write inside the block, typically to a full disk, into a `UserError`."""
        try:
            yield
        except (OSError, SafetensorError, RuntimeError) as error:
            if isinstance(error, RuntimeError) and not any(text in str(error) for text in TORCH_WRITE_ERROR_TEXTS):
                raise
            raise UserError(
                f"Writing to {self.staging_directory.parent} failed ({error}). Nothing was replaced.",
                hint=Message("Free some disk space, then use {}.", RESUME),
            ) from error

    def discard(self) -> None:
        """Delete the checkpoints and the fingerprint of an interrupted run."""
        with lock_directory(self.output_directory):
            self._clear()

    def save(
        self, model_type: ModelType, model: PreTrainedModel, tokenizer: PreTrainedTokenizerFast, artifacts: Artifacts
    ) -> None:
        """Atomically replace the output directory with the model, the tokenizer and `artifacts`."""
        # Imported here, so that the web page's job manager can import this module without torch.
        from tweet_models.persistence.weights import save_model

        with write_directory_atomically(self.output_directory, model_type, self.overwrite) as staged_directory:
            save_model(model, tokenizer, staged_directory)
            for file, content in artifacts.items():
                if isinstance(content, str):
                    (staged_directory / file).write_text(content, encoding="utf-8")
                else:
                    content(staged_directory / file)
            record_digests(staged_directory)

    def write_html_report(self, render_report: Callable[[], str]) -> None:
        """Add report.html to the model that `save` wrote. A failure only logs a warning."""
        try:
            add_artifact(self.output_directory, ArtifactFile.HTML_REPORT, render_report())
        except Exception as error:  # Charts and insights may raise anything, and the model is complete.
            logger.warning("The model is saved, but report.html could not be written: %r", error)

    def _find_completion_markers(self) -> list[Path]:
        return list(self.staging_directory.glob(f"*/*/{COMPLETION_MARKER}"))

    def _check_resumable(self, fingerprint: dict[str, str]) -> None:
        if not self.resume:
            hint = Message("Use {} to continue it, or {} to start over.", RESUME, OVERWRITE)
            raise UserError(f"{self.staging_directory} contains an interrupted run.", hint=hint)
        stored = json.loads((self.staging_directory / FINGERPRINT_FILE).read_bytes())
        if changed := ", ".join(name for name in stored | fingerprint if stored.get(name) != fingerprint.get(name)):
            raise UserError(
                f"The run in {self.staging_directory} cannot be resumed, because these have changed: {changed}.",
                hint=Message("Revert the change, or use {} instead of {}.", OVERWRITE, RESUME),
            )

    def _clear(self) -> None:
        """Delete the staging directory's contents, except a backup that is the only copy of the model."""
        for marker in self._find_completion_markers():  # A partly deleted checkpoint must not be resumed.
            marker.unlink()
        if (self.staging_directory / TOKEN_CACHE_DIRECTORY).exists():
            # Trainer's reference cycles keep the token ids mapped, and Windows and NFS cannot delete a mapped file.
            gc.collect()
        for subdirectory in self.staging_directory.glob("*/"):
            if subdirectory.name != BACKUP_DIRECTORY or self.output_directory.exists():
                shutil.rmtree(subdirectory, ignore_errors=True)
        # The fingerprint file identifies any remaining subdirectory as this package's.
        if not any(self.staging_directory.glob("*/")):
            (self.staging_directory / IGNORE_FILE).unlink(missing_ok=True)
            (self.staging_directory / FINGERPRINT_FILE).unlink(missing_ok=True)
