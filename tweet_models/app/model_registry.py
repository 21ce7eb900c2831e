"""Discover saved models, load them by name through an LRU cache, and summarize them for the Models page."""

import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property, lru_cache
from pathlib import Path
from typing import NamedTuple, Self

from tweet_models.advisor.advisor import TweetAdvisor
from tweet_models.arguments import GENERAL_MODEL_NAME, DeviceName, PathLike
from tweet_models.exceptions import UserError
from tweet_models.inference.generation import TweetWriter
from tweet_models.inference.kneser_ney import KneserNey
from tweet_models.initialization.general import open_model_directory
from tweet_models.persistence.manifest import ArtifactFile
from tweet_models.persistence.model_directory import CLASSIFIER, LANGUAGE_MODEL, ModelDirectory, ModelType
from tweet_models.persistence.training_data import TrainingData
from tweet_models.training.classifier.update import get_updatable_rule

# The number of classifiers, and of language models, that stay loaded.
MODEL_CACHE_SIZE = 3
# transformers changes global settings while it loads a model, so loads must not overlap.
_LOAD_LOCK = threading.Lock()

ModelLocation = Path | str  # A model's directory, or GENERAL_MODEL_NAME


class ModelReference(NamedTuple):
    """A model that was given to `build_app`."""

    name_or_path: str
    path: Path  # For a Hub id or `general`, a directory in the cache

    @classmethod
    def resolve(cls, name_or_path: PathLike, model_type: ModelType) -> Self:
        return cls(str(name_or_path), open_model_directory(name_or_path, model_type).path.resolve())


class TrainingSources(NamedTuple):
    """What a model was trained on. All fields are empty for a directory without its private files."""

    file_names: Sequence[str] = ()
    # Only a classifier records these two.
    post_count: int = 0
    date_range: Sequence[str] = ()


@dataclass(frozen=True)
class ModelEntry:
    """A saved model and the name under which the page lists it."""

    name: str
    directory: ModelDirectory

    @cached_property
    def saved_at(self) -> datetime:
        return _get_save_time(self.directory.path)

    @property
    def sources(self) -> TrainingSources:
        return _read_sources(self.directory.path, self.saved_at)


class ModelSummary(NamedTuple):
    """The contents of a model's card on the Models page. `error` is set if its metadata cannot be read."""

    entry: ModelEntry
    verdict: str | None = None
    preset: str | None = None
    sources: TrainingSources = TrainingSources()
    error: str | None = None

    @classmethod
    def from_entry(cls, entry: ModelEntry) -> Self:
        try:
            metadata = entry.directory.metadata
            return cls(entry, metadata.summary, metadata.preset, entry.sources)
        except UserError as error:
            return cls(entry, error=error.message)

    @property
    def has_report(self) -> bool:
        return self.entry.directory.has(ArtifactFile.HTML_REPORT)

    @property
    def is_updatable(self) -> bool:
        return get_updatable_rule(self.entry.directory) is not None


class ModelRegistry:
    """The models that the page may use: those given to `build_app`, and those in the runs directory or its parent.

    A discovered model's name is its path relative to that parent. A name from a request is only looked up, and never
    opened as a path. A public registry discovers nothing and reads no private file.
    """

    def __init__(
        self, references: list[ModelReference], runs_directory: Path, device: DeviceName, *, is_public: bool
    ) -> None:
        self.runs_directory, self.device, self.is_public = runs_directory, device, is_public
        self._configured_paths = {self.get_name(reference): reference.path for reference in references}
        self._advisor_cache = _cache_loader(self._create_advisor)
        self._writer_cache = _cache_loader(self._create_writer)

    def get_name(self, reference: ModelReference) -> str:
        """Return the name of a model that was given to `build_app`. A public name reveals no parent directory."""
        if not Path(reference.name_or_path).expanduser().exists():  # A Hub id or `general`
            return reference.name_or_path
        return reference.path.name if self.is_public else self._get_name_from_path(reference.path)

    def list_models(self) -> list[ModelEntry]:
        """Return the saved models, newest first, without `general`, which the page always offers."""
        entries = []
        for name, path in self._discover_paths().items():
            with suppress(UserError, OSError):  # A directory that cannot be opened may belong to another program.
                if name != GENERAL_MODEL_NAME:
                    entries.append(ModelEntry(name, ModelDirectory.open(path)))
        return sorted(entries, key=lambda entry: entry.saved_at, reverse=True)

    def get_entry(self, name: str) -> ModelEntry:
        return ModelEntry(name, self._open_directory(self._locate_model(name)))

    def load_advisor(self, name: str) -> TweetAdvisor:
        return self._advisor_cache(self._locate_model(name))

    def load_writer(self, name: str) -> TweetWriter:
        return self._writer_cache(self._locate_model(name))

    def redact_model_paths(self, text: str) -> str:
        """Replace each model's path in `text` with its name, so that a visitor does not learn local paths."""
        for name, path in self._discover_paths().items():
            text = text.replace(f"{path} ", f"{name} ")
        return text

    def _get_name_from_path(self, path: Path) -> str:
        root = self.runs_directory.parent
        return path.relative_to(root).as_posix() if path.is_relative_to(root) else str(path)

    def _discover_paths(self) -> dict[str, Path]:
        """Return the directory of each model by name."""
        if self.is_public:
            return self._configured_paths
        roots = self.runs_directory, self.runs_directory.parent
        paths = [config_path.parent for root in roots for config_path in root.glob("*/config.json")]
        return {self._get_name_from_path(path): path for path in paths} | self._configured_paths

    def _locate_model(self, name: str) -> ModelLocation:
        path = self._discover_paths().get(name)
        if path and (path / ArtifactFile.CONFIG).exists():
            return path
        if name == GENERAL_MODEL_NAME:
            return GENERAL_MODEL_NAME
        raise UserError(f"There is no model called {name} here any more.", value=name, hint="Choose another.")

    def _open_directory(self, location: ModelLocation, model_type: ModelType | None = None) -> ModelDirectory:
        # The type is checked here, because the library's hint for a mismatch names commands.
        directory = open_model_directory(location, None)
        if model_type and directory.model_type != model_type:
            expected = "a classifier" if model_type == CLASSIFIER else "a language model"
            raise UserError(f"{location} is not {expected}.", value=location, hint="Choose another.")
        return replace(directory, is_public_only=self.is_public)

    def _create_advisor(self, location: ModelLocation) -> TweetAdvisor:
        advisor = TweetAdvisor(self._open_directory(location, CLASSIFIER), device=self.device)
        advisor.scorer.predict("A first draft loads what the next ones need.")
        return advisor

    def _create_writer(self, location: ModelLocation) -> TweetWriter:
        return TweetWriter.from_directory(self._open_directory(location, LANGUAGE_MODEL), device=self.device)


def _cache_loader[Model](load_model: Callable[[ModelLocation], Model]) -> Callable[[ModelLocation], Model]:
    """Wrap `load_model` in a thread-safe LRU cache. The key has the save time, so a replaced model is reloaded."""

    @lru_cache(MODEL_CACHE_SIZE)  # Threads that waited for the lock reuse the first thread's result.
    def load_once(location: ModelLocation, saved_at: datetime | None) -> Model:
        return load_model(location)

    @lru_cache(MODEL_CACHE_SIZE)  # A hit skips the lock, so it never waits for another model to load.
    def load_with_lock(location: ModelLocation, saved_at: datetime | None) -> Model:
        with _LOAD_LOCK:
            return load_once(location, saved_at)

    return lambda location: load_with_lock(location, _get_save_time(location) if isinstance(location, Path) else None)


def _get_save_time(model_path: Path) -> datetime:
    return datetime.fromtimestamp((model_path / ArtifactFile.CONFIG).stat().st_mtime).astimezone()


@lru_cache(256)
def _read_sources(model_path: Path, saved_at: datetime) -> TrainingSources:
    """Read a model's sources. That loads all of its training posts, so the result is cached for each `saved_at`."""
    directory = ModelDirectory.open(model_path)
    if directory.has(ArtifactFile.NGRAMS):
        with directory.wrap_load_errors(ArtifactFile.NGRAMS) as ngrams_path:
            return TrainingSources(KneserNey.read_source_files(ngrams_path))
    if (training_data := TrainingData.load(directory)) is None:
        return TrainingSources()
    posts = training_data.all_posts
    return TrainingSources(training_data.provenance.files, len(posts), posts.date_range)
