"""Resolve model names, including `general`: the zero-shot classifier that is built from the prior alone.

This module imports torch only when `general` has to be built.
"""

import hashlib
import json
import logging
import shutil
from contextlib import suppress
from pathlib import Path

from safetensors import SafetensorError, safe_open

from tweet_models import __version__
from tweet_models.arguments import GENERAL_MODEL_NAME, PathLike
from tweet_models.exceptions import UserError
from tweet_models.persistence.digests import compute_file_digest
from tweet_models.persistence.manifest import PRIOR_FILE, ArtifactFile
from tweet_models.persistence.model_directory import CLASSIFIER, ModelDirectory, ModelType
from tweet_models.utils.hub import CONFIG_FILE, HUB_ID_PATTERN, resolve_model_path

logger = logging.getLogger(__name__)

# The digests of the cached model's files, except its weights, whose digest is in its config.
CACHE_MANIFEST_FILE = "digests.json"


def open_model_directory(model_name_or_path: PathLike, expected_type: ModelType | None = CLASSIFIER) -> ModelDirectory:
    """Open a local directory, a Hub id or `general`. An `expected_type` of None accepts any type."""
    if not _is_general_name(model_name_or_path):
        return ModelDirectory.open(model_name_or_path, expected_type)
    directory = _open_cached_general_model()
    # For another type, opening the directory again raises the error.
    return directory if expected_type in (None, CLASSIFIER) else ModelDirectory.open(directory.path, expected_type)


def find_model_directory(model_name_or_path: str) -> ModelDirectory | None:
    """Open a classifier of this package, or return None for any other name, such as that of a backbone."""
    is_package_model = _is_general_name(model_name_or_path) or _has_package_config(model_name_or_path)
    return open_model_directory(model_name_or_path) if is_package_model else None


def _is_general_name(model_name_or_path: PathLike) -> bool:
    """Return whether the name means the zero-shot model. A local directory called `general` takes precedence."""
    return str(model_name_or_path) == GENERAL_MODEL_NAME and not Path(GENERAL_MODEL_NAME).is_dir()


def _has_package_config(model_name_or_path: str) -> bool:
    """Return whether the config is that of a model of this package. No other file is downloaded."""
    try:
        path = Path(model_name_or_path)
        if HUB_ID_PATTERN.fullmatch(model_name_or_path):
            path = resolve_model_path(model_name_or_path, required_files=[[CONFIG_FILE]])
        ModelDirectory.open(path.expanduser())
    except Exception:  # The caller then loads the name as a backbone, which fails too and reports the cause.
        return False
    return True


def _open_cached_general_model() -> ModelDirectory:
    """Open `general` in the Hugging Face cache. It is built for each prior and release, and again if it is damaged."""
    from filelock import FileLock
    from huggingface_hub import cached_assets_path

    prior_digest = hashlib.sha256(PRIOR_FILE.read_bytes()).hexdigest()[:12]
    try:
        cache_directory = cached_assets_path("tweet_models", __version__, prior_digest)
        if directory := _open_if_intact(cache_directory):
            return directory
        with FileLock(cache_directory / "building.lock"):
            # Another process may have built it while this one waited.
            return _open_if_intact(cache_directory) or _build_general_model(cache_directory)
    except OSError as error:
        hint = "Free some disk space, or set HF_HOME to a writable directory."
        raise UserError(f"The general model can't be written to the cache ({error}).", hint=hint) from error


def _open_if_intact(cache_directory: Path) -> ModelDirectory | None:
    """Open the cached model, or return None if any of its files is missing or has changed."""
    path = cache_directory / GENERAL_MODEL_NAME
    with suppress(OSError, ValueError, SafetensorError):
        if json.loads((cache_directory / CACHE_MANIFEST_FILE).read_bytes()) == _compute_cache_manifest(path):
            directory = ModelDirectory.open(path)
            with safe_open(path / ArtifactFile.WEIGHTS, "numpy"):  # This validates the header, which is not digested.
                return directory if directory.matches_weights_digest else None
    return None


def _build_general_model(cache_directory: Path) -> ModelDirectory:
    from tweet_models.initialization.builder import save_zero_shot_model

    path = cache_directory / GENERAL_MODEL_NAME
    logger.info("Building the general model in the cache.")
    shutil.rmtree(path, ignore_errors=True)
    save_zero_shot_model(PRIOR_FILE, path)
    (cache_directory / CACHE_MANIFEST_FILE).write_text(json.dumps(_compute_cache_manifest(path)))
    return ModelDirectory.open(path)


def _compute_cache_manifest(path: Path) -> dict[str, str]:
    files = [file for file in ArtifactFile if file is not ArtifactFile.WEIGHTS and (path / file).exists()]
    return {file.filename: compute_file_digest(path / file) for file in files}
