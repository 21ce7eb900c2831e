"""Open a model directory, and validate its files against its config."""

import json
import logging
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from tokenizers import Tokenizer

from tweet_models.arguments import PathLike
from tweet_models.exceptions import UserError
from tweet_models.persistence.digests import compute_file_digest, compute_vocabulary_digest, compute_weights_digest
from tweet_models.persistence.manifest import (
    ArtifactFile,
    SavedConfig,
    get_staging_directory,
    is_from_newer_release,
    read_config,
    recover_interrupted_swap,
)
from tweet_models.persistence.metadata import TrainingMetadata
from tweet_models.tokenization.tokenizer import load_backend_tokenizer
from tweet_models.utils.formatting import escape_markdown, summarize_error
from tweet_models.utils.hub import HUB_ID_PATTERN, describe_hub_error, redact_model_name, resolve_model_path

logger = logging.getLogger(__name__)

# `resize_token_embeddings` may pad the embedding table to a round size, by fewer rows than this.
VOCAB_PADDING_LIMIT = 128


@dataclass(frozen=True)
class ModelType:
    """A type of saved model, with the phrases that error messages use for it."""

    config_name: str  # `model_type` in config.json
    description: str
    supported_commands: str


CLASSIFIER = ModelType("tweet_transformer", "a classifier", "predict, compare, explain and evaluate")
LANGUAGE_MODEL = ModelType("nnlm", "a language model", "the lm commands")
ONNX_EXPORT = replace(CLASSIFIER, description="an ONNX export")
MODEL_TYPES = {model_type.config_name: model_type for model_type in (CLASSIFIER, LANGUAGE_MODEL)}


def get_artifact_type(model_type: ModelType, has_file: Callable[[ArtifactFile], bool]) -> ModelType:
    """Return `model_type`, or `ONNX_EXPORT` for an export, whose config is that of a classifier."""
    return ONNX_EXPORT if has_file(ArtifactFile.ONNX) and not has_file(ArtifactFile.WEIGHTS) else model_type


@dataclass(frozen=True)
class ModelDirectory:
    """A saved model's path and migrated config. Its other files are read on demand."""

    path: Path
    model_type: ModelType
    config: SavedConfig
    format_version: int  # as saved, before migration
    is_public_only: bool = False  # If true, private files count as absent, as they are in a download.

    @classmethod
    def open(cls, model_name_or_path: PathLike, expected_type: ModelType | None = None) -> Self:
        """Open a local directory or a Hub id. Raise `UserError` for a foreign, newer or damaged model."""
        name, path = model_name_or_path, _resolve_directory(model_name_or_path)
        hint = "Use a directory that train created."
        if not (path / ArtifactFile.CONFIG).is_file():
            raise UserError(f"{name} is not a model directory: it has no config.json.", value=name, hint=hint)
        with _wrap_load_errors(path, ArtifactFile.CONFIG) as config_path:
            config, format_version = read_config(config_path)
            config_name, is_newer = config.get("model_type"), is_from_newer_release(format_version)
        if config_name not in MODEL_TYPES:
            raise UserError(f"{name} has the unsupported model_type {config_name!r}.", value=name, hint=hint)
        if is_newer:
            cause = f"{name} was saved by a newer tweet-models, in format {format_version}."
            raise UserError(cause, value=name, hint="Upgrade the package to open it.")
        model_type = MODEL_TYPES[config_name]
        if expected_type and model_type != expected_type:
            cause = f"{name} holds {model_type.description}, not {expected_type.description}."
            raise UserError(cause, value=name, hint=f"Use it with {model_type.supported_commands}.")
        return cls(path, model_type, config, format_version)

    @property
    def artifact_type(self) -> ModelType:
        return get_artifact_type(self.model_type, self.has)

    @cached_property
    def matches_weights_digest(self) -> bool:
        """Whether the weights are those that training evaluated. Format 1 has no digest and always matches."""
        if self.format_version == 1:
            return True
        saved_digest = self.config.get("weights_digest")
        return saved_digest is not None and saved_digest == compute_weights_digest(self.path)

    @cached_property
    def metadata(self) -> TrainingMetadata:
        return TrainingMetadata(self.config, self._read_report, lambda: self.matches_weights_digest)

    def get_verified_config(self) -> SavedConfig:
        """Return the config, with the fields that describe the trained weights set to None if those changed."""
        if self.matches_weights_digest:
            return self.config
        return {
            **self.config,
            "skill": None,
            "habits": None,
            "likes": None,
            "min_bigram_posts": None,
            "weights_digest": None,
        }

    def has(self, file: ArtifactFile) -> bool:
        """Return whether `file` exists. A private file counts only if its permissions and `is_public_only` allow."""
        path = self.path / file
        return path.is_file() and (file.is_public or (not self.is_public_only and os.access(path, os.R_OK)))

    @contextmanager
    def wrap_load_errors(self, file: ArtifactFile) -> Iterator[Path]:
        """Verify `file` and yield its path. Any error in the block becomes a `UserError` about a damaged model."""
        with _wrap_load_errors(self.path, file) as path:
            if not self._matches_file_digest(file):
                raise ValueError("it has changed, or belongs to another model")
            yield path

    def load_tokenizer(self) -> Tokenizer:
        """Load `tokenizer.json`, and check that its vocabulary is the one that the config describes."""
        with _wrap_load_errors(self.path, ArtifactFile.TOKENIZER) as path:
            tokenizer = load_backend_tokenizer(path.read_text(encoding="utf-8"))
            token_count, vocab_size = tokenizer.get_vocab_size(), self.config["vocab_size"]
            is_near_size = 0 < vocab_size - token_count < VOCAB_PADDING_LIMIT
            may_be_padded = is_near_size and (self.format_version == 1 or not self.matches_weights_digest)
            if token_count != vocab_size and not may_be_padded:
                raise ValueError(f"its vocabulary has {token_count} tokens, but vocab_size is {vocab_size}")
            if not (self._matches_file_digest(ArtifactFile.TOKENIZER) or self._has_trained_vocabulary(tokenizer)):
                raise ValueError("its vocabulary is another model's")
        return tokenizer

    def _matches_file_digest(self, file: ArtifactFile) -> bool:
        """Return whether `file` is as training saved it, or has no recorded digest, as in formats 1 and 2."""
        saved_digest = (self.config.get("file_digests") or {}).get(file.filename)
        return saved_digest is None or saved_digest == compute_file_digest(self.path / file)

    def _has_trained_vocabulary(self, tokenizer: Tokenizer) -> bool:
        """Return whether `tokenizer` has the saved vocabulary, or the weights were trained again for another size."""
        saved_digest, digest = self.config.get("vocabulary_digest"), compute_vocabulary_digest(tokenizer)
        if saved_digest is None or saved_digest == digest:
            return True
        return saved_digest["size"] != digest["size"] and self.config["vocab_size"] != saved_digest["size"]

    def read_public_report(self) -> dict[str, Any]:
        """Return the contents of `report.json` for sharing, or an empty dict if there is none."""
        report = self._read_report()
        if self.format_version < 3 and "notes" in report:
            report["notes"] = list(map(self.redact_local_names, report["notes"]))
            report |= {key: redact_model_name(report[key]) for key in ("source", "ancestor") if key in report}
        return report

    def redact_local_names(self, text: str) -> str:
        """Remove the name of a local `init_from` directory, which formats 1 and 2 state in the card and the report."""
        names = (self.metadata.base_model, self.metadata.parent_model) if self.format_version < 3 else ()
        for name in filter(None, names):
            spellings = f"{re.escape(name)}|{re.escape(escape_markdown(name))}"
            pattern = rf"(started from|classifier|posts that|for what) (?:{spellings})(?=,| has learned)"
            text = re.sub(pattern, rf"\1 {redact_model_name(name)}", text)
        return text

    def _read_report(self) -> dict[str, Any]:
        """Return the contents of `report.json`, or an empty dict if there is none."""
        if not self.has(ArtifactFile.REPORT):
            return {}
        with self.wrap_load_errors(ArtifactFile.REPORT) as path:
            return dict(json.loads(path.read_bytes()))


def _resolve_directory(name: PathLike) -> Path:
    """Return the local path `name`, or download the Hub model `name` without its code files."""
    path = Path(name).expanduser()
    recover_interrupted_swap(path)
    if path.exists():
        return path
    # Neither a model that is still being trained nor a `Path` whose parent exists is meant as a Hub id.
    is_local = get_staging_directory(path).exists() or (not isinstance(name, str) and path.parent.exists())
    if is_local or not HUB_ID_PATTERN.fullmatch(str(name)):
        raise UserError(f"There is no model directory at {name}.", value=name, hint="Check the path, or train a model.")
    logger.info("%s is not a local directory, so it is loaded from the Hub.", name)
    try:
        return resolve_model_path(name, [file.filename for file in ArtifactFile if not file.is_code])
    except Exception as error:  # The Hub client's errors have no common base class.
        reason, hint = describe_hub_error(error, str(name))
        cause = f"There is no model directory at {name}, and the Hub download failed ({reason})."
        raise UserError(cause, value=name, hint=hint or "Check the name and your connection.") from error


@contextmanager
def _wrap_load_errors(directory: Path, file: ArtifactFile) -> Iterator[Path]:
    try:
        yield directory / file
    except UserError:
        raise
    except Exception as error:  # tokenizers and ONNX Runtime raise plain `Exception`s.
        cause = f"{directory} is damaged: {file.filename} can't be loaded ({summarize_error(error)})."
        raise UserError(cause, value=directory, hint="Restore it from a copy, or train again.") from error
