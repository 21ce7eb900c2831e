"""`learned_posts.parquet`: the private file of a classifier's posts, their splits and their provenance."""

import json
import logging
from dataclasses import astuple, dataclass, field, fields, replace
from itertools import pairwise
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from tweet_models.arguments import ClassifierOptions, DataSource, get_file_names
from tweet_models.data.label_rule import TaskType
from tweet_models.data.preparation import is_presplit
from tweet_models.data.splitting import Split
from tweet_models.data.table import LabeledPosts, PostTable, Targets
from tweet_models.exceptions import UserError
from tweet_models.persistence.manifest import ArtifactFile
from tweet_models.persistence.model_directory import ModelDirectory
from tweet_models.utils.hub import get_public_model_name

logger = logging.getLogger(__name__)

# The Parquet column of each saved `PostTable` field. Column names are part of the saved format.
ARROW_FIELD_COLUMNS = {
    "texts": "text",
    "raw_texts": "written_text",
    "text_pairs": "other_text",
    "likes": "likes",
    "dates": "created_at",
    "authors": "author",
    "networks": "network",
    "ids": "id",
    "versions": "edit_version",
    "attachments": "attachments",
    "raw_labels": "written_label",
}
NUMPY_FIELD_COLUMNS = {"is_reply": "is_reply", "author_ids": "author_number", "cluster_ids": "group"}
FIELD_COLUMNS = ARROW_FIELD_COLUMNS | NUMPY_FIELD_COLUMNS
# The `Split` of each row, or `PENDING_PART` for a post that awaits its final like count and has no targets.
SPLIT_COLUMN, PENDING_PART = "part", len(Split)
# The schema metadata entry that holds `Provenance` as JSON, and the JSON key of each field, in order.
PROVENANCE_METADATA_KEY = b"provenance"
PROVENANCE_KEYS = ("files", "options", "is_from_ready_splits")
# These options apply to a single run, so an update must not inherit them.
RUN_SPECIFIC_OPTIONS = ("validation", "test", "device", "resume", "overwrite")


@dataclass(frozen=True)
class Provenance:
    """The inputs of a training run, for the report and for `update_classifier`."""

    files: list[str] = field(default_factory=list)  # file names, without directories
    options: dict[str, Any] = field(default_factory=dict)  # the keyword arguments that would repeat the run
    is_from_presplit_data: bool = False  # A pre-split `DatasetDict` has neither authors nor reply flags.


@dataclass(frozen=True)
class TrainingData:
    """The posts that are saved with a classifier."""

    train: LabeledPosts
    validation: LabeledPosts | None = None  # used for early stopping and calibration
    unused: LabeledPosts | None = None  # no influence on the weights
    provenance: Provenance = field(default_factory=Provenance)
    pending: PostTable | None = None  # awaiting a final like count; not included in `all_posts`

    @property
    def fitted_posts(self) -> LabeledPosts:
        """The posts that influenced the weights."""
        return self.train if self.validation is None else LabeledPosts.concat([self.train, self.validation])

    @property
    def all_posts(self) -> LabeledPosts:
        return self.fitted_posts if self.unused is None else LabeledPosts.concat([self.fitted_posts, self.unused])

    def save(self, path: Path) -> None:
        """Write one Parquet row per post, ordered by split."""
        posts, split_sizes = self.all_posts, [len(split or ()) for split in (self.train, self.validation, self.unused)]
        tables = [
            _to_table(posts, _serialize_targets(posts.targets) | {SPLIT_COLUMN: np.repeat(list(Split), split_sizes)})
        ]
        if self.pending:
            tables.append(_to_table(self.pending, {SPLIT_COLUMN: np.full(len(self.pending), PENDING_PART)}))
        provenance_json = json.dumps(dict(zip(PROVENANCE_KEYS, astuple(self.provenance), strict=True)))
        table = pa.concat_tables(tables, promote_options="permissive")
        table = table.replace_schema_metadata({PROVENANCE_METADATA_KEY: provenance_json})
        pyarrow.parquet.write_table(table, path, compression="zstd")

    @classmethod
    def load(cls, directory: ModelDirectory) -> Self | None:
        """Load the saved posts. Return None for an ONNX export, a Hub download or format 1, which have none."""
        if not directory.has(ArtifactFile.TRAINING_DATA):
            return None
        with directory.wrap_load_errors(ArtifactFile.TRAINING_DATA) as path:
            table = pyarrow.parquet.ParquetFile(path).read()
            split_ends = np.bincount(table[SPLIT_COLUMN].to_numpy(), minlength=len(Split)).cumsum()[: len(Split)]
            labeled_rows, pending_rows = table[: split_ends[-1]], table[split_ends[-1] :]
            posts = LabeledPosts.from_table(
                PostTable.from_texts(labeled_rows["text"]), _deserialize_targets(labeled_rows)
            )
            posts = _read_fields(posts, labeled_rows)
            pending = _read_fields(PostTable.from_texts(pending_rows["text"]), pending_rows)
            train, validation, unused = (posts[start:end] for start, end in pairwise([0, *split_ends]))
            provenance_dict = json.loads(table.schema.metadata[PROVENANCE_METADATA_KEY])
            provenance = Provenance(*(provenance_dict[key] for key in PROVENANCE_KEYS if key in provenance_dict))
            training_data = cls(train, validation or None, unused or None, provenance, pending or None)
            rule = directory.metadata.label_rule
            # Format 2 records no digest of this file, but the end of a timeline identifies it too.
            if rule and rule.trained_until not in (None, training_data.fitted_posts.timestamps.max()):
                raise ValueError("it belongs to another model")
        return training_data

    @classmethod
    def load_if_valid(cls, directory: ModelDirectory) -> Self | None:
        """Load the saved posts for a task that also works without them. A damaged file only logs a warning."""
        try:
            return cls.load(directory)
        except UserError as error:
            logger.warning("%s Past posts are ignored.", error.cause)
            return None

    @classmethod
    def load_required(cls, directory: ModelDirectory) -> Self:
        """Load the saved posts, or raise `UserError` if `directory` has none."""
        if training_data := cls.load(directory):
            return training_data
        if directory.metadata.is_general:
            raise UserError("The general model has no past posts.", hint="Train a model on your export.")
        raise UserError(
            f"{directory.path} has no {ArtifactFile.TRAINING_DATA.filename}, the private file of past posts. "
            "ONNX exports, Hub downloads and format 1 directories do not include it.",
            value=directory.path,
            hint="Use the directory that train created, or train again.",
        )


def build_provenance(data: DataSource, options: ClassifierOptions) -> Provenance:
    """Record the input file names and the options of a run, without any local path."""
    names = [option.name for option in fields(options) if option.name not in RUN_SPECIFIC_OPTIONS]
    saved_options = {name: getattr(options, name) for name in names}
    if options.init_from:
        saved_options["init_from"] = get_public_model_name(options.init_from)
    return Provenance(get_file_names([data, options.validation, options.test]), saved_options, is_presplit(data))


def _to_table(posts: PostTable, extra_columns: dict[str, np.ndarray | pa.Array | None]) -> pa.Table:
    """Return the saved fields that `posts` has, followed by `extra_columns`."""
    columns = {column: getattr(posts, name, None) for name, column in FIELD_COLUMNS.items()} | extra_columns
    return pa.table({name: values for name, values in columns.items() if values is not None})


def _read_fields[Posts: PostTable](posts: Posts, table: pa.Table) -> Posts:
    """Return `posts` with each of its fields that `table` has a column for."""
    saved = {
        name: table[column]
        for name, column in FIELD_COLUMNS.items()
        if column in table.column_names and hasattr(posts, name)
    }
    return replace(
        posts, **{name: values.to_numpy() if name in NUMPY_FIELD_COLUMNS else values for name, values in saved.items()}
    )


def _serialize_targets(targets: Targets) -> dict[str, np.ndarray | pa.Array | None]:
    """Return the target columns. The presence of `number` or `label_set` encodes the task type."""
    columns = {"label": targets.class_ids, "rank": targets.ranks}
    if targets.task_type is TaskType.REGRESSION:
        columns["number"] = targets.values
    elif targets.task_type is TaskType.MULTI_LABEL:
        columns["label_set"] = pa.FixedShapeTensorArray.from_numpy_ndarray(targets.values.astype(np.uint8))
    return columns


def _deserialize_targets(table: pa.Table) -> Targets:
    ranks = table["rank"].to_numpy() if "rank" in table.column_names else None
    if "number" in table.column_names:
        return Targets(TaskType.REGRESSION, table["number"].to_numpy(), ranks)
    if "label_set" in table.column_names:
        multi_hot = table["label_set"].combine_chunks().to_numpy_ndarray().astype(bool)
        return Targets(TaskType.MULTI_LABEL, multi_hot, ranks)
    return Targets.from_classes(table["label"].to_numpy(), ranks)
