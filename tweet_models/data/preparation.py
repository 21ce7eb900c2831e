"""Prepare `Splits` from any data source, and convert them to and from the public `DatasetDict`.

This is the only module that defines the column names of that `DatasetDict`.
"""

import json
from collections.abc import Mapping
from dataclasses import replace
from itertools import pairwise
from typing import TYPE_CHECKING, Unpack, cast

import numpy as np
import pandas as pd
import pyarrow as pa

from tweet_models.arguments import DataKwargs, DataOptions, DataSource, LabelType
from tweet_models.data.arrow_utils import to_dataset
from tweet_models.data.label_rule import LabelRule, RuleKind, TaskType
from tweet_models.data.labeling import LabelingResult, label_posts
from tweet_models.data.loading import LoadedData, load_data
from tweet_models.data.near_duplicates import cluster_near_duplicates
from tweet_models.data.parsers.dates import TIMESTAMP_TYPE
from tweet_models.data.readers.base import RowBatch
from tweet_models.data.readers.dispatch import read_dataset
from tweet_models.data.schema.attachments import find_placeholder_kinds
from tweet_models.data.schema.fields import PRIVACY_FIELDS, extract_private_flags
from tweet_models.data.schema.profiling import RawTable
from tweet_models.data.splitting import (
    DEFAULT_SPLIT_RATIOS,
    Split,
    SplitRatios,
    Splits,
    add_drop_count,
    split_posts,
    validate_splits,
)
from tweet_models.data.table import LabeledPosts, PostTable, Targets
from tweet_models.data.user_labels import build_column_rule, encode_labels, infer_task_type, load_pairs
from tweet_models.exceptions import Message, Parameter, UserError

if TYPE_CHECKING:
    from datasets import Dataset, DatasetDict

SPLIT_NAMES = ("train", "validation", "test")
# The description of each split is this prefix and the label rule as JSON, so that training can save the rule.
RULE_PREFIX = "tweet-models label rule: "


def make_splits(
    data: DataSource,
    *,
    validation: DataSource | None = None,
    test: DataSource | None = None,
    **options: Unpack[DataKwargs],
) -> "DatasetDict":  # noqa: UP037
    """Filter, label and split posts in the same way as `train_classifier`.

    Args:
        data: A file or directory path, a `DataFrame`, a `Dataset`, a list of records, a list of these, or a
            pre-split `DatasetDict` with `text` and `label` columns.
        validation: Data to use as the validation split, instead of holding out a fraction of `data`.
        test: Data to use as the test split, instead of holding out a fraction of `data`.
        **options: The fields of `DataOptions`.

    Returns:
        The splits `train`, `validation` and `test`. The last two are empty if there are too few posts to hold any
        out. The columns are `text`, `label` and `group` (the near-duplicate cluster) and, where they apply,
        `other_text`, `rank`, `likes` and `time`.

    Raises:
        UserError: If an option is invalid, the data cannot be read, or it has too few posts in total or in a class.
    """
    return to_dataset_dict(prepare_splits(data, DataOptions(**options), validation=validation, test=test))


def prepare_splits(
    data: DataSource,
    options: DataOptions,
    *,
    validation: DataSource | None = None,
    test: DataSource | None = None,
    ratios: SplitRatios = DEFAULT_SPLIT_RATIOS,
) -> Splits:
    """Load, filter, label and split `data`. `validation` and `test` replace the corresponding held-out fractions."""
    if is_presplit(data):
        return _prepare_presplit(cast("DatasetDict", data), options, validation, test, ratios)
    sources = {split: item for split, item in zip(Split, (data, validation, test), strict=True) if item is not None}
    if options.pairs:
        pair_tables, dropped = load_pairs(list(sources.values()))
        source_splits = np.repeat(list(sources), [len(pairs) for pairs in pair_tables])
        labeled = combine_pairs(pair_tables, dropped)
    else:
        loaded_sources = [load_data(source, options, options.label_column) for source in sources.values()]
        source_splits = np.repeat(list(sources), [len(loaded.posts) for loaded in loaded_sources])
        labeled = label_posts(LoadedData.concat(loaded_sources), options, source_splits=source_splits)
    return split_posts(labeled, options.seed, ratios, source_splits)


def combine_pairs(pair_tables: list[LabeledPosts], dropped: dict[str, int]) -> LabelingResult:
    """Concatenate A/B pairs, which are filtered and labeled on loading, and create their label rule."""
    pairs = LabeledPosts.concat(pair_tables)
    rule = LabelRule("pairs", attachment_kinds=find_placeholder_kinds(pairs.flatten_texts()))
    return LabelingResult(pairs, rule, dropped, np.ones(len(pairs), bool))


# Conversion to a `DatasetDict`


def to_dataset_dict(splits: Splits) -> DatasetDict:
    """Convert `splits` to datasets whose descriptions hold the label rule. A missing split becomes an empty one."""
    from datasets import ClassLabel, DatasetDict, Features

    tables = to_tables(splits)
    tables = {name: tables.get(name, tables["train"][:0]) for name in SPLIT_NAMES}
    features = Features.from_arrow_schema(tables["train"].schema)
    if splits.rule.task_type is TaskType.SINGLE_LABEL:
        features["label"] = ClassLabel(names=list(splits.rule.labels))
    description = RULE_PREFIX + json.dumps(splits.rule.to_dict())
    return DatasetDict({name: to_dataset(table, features, description) for name, table in tables.items()})


def to_tables(splits: Splits) -> dict[str, pa.Table]:
    """Convert each existing split to an Arrow table with the public column names."""
    has_timestamps = any(posts.timestamps.any() for posts in splits.by_name.values())
    return {name: _to_table(posts, has_timestamps) for name, posts in splits.by_name.items()}


def _to_table(posts: LabeledPosts, has_timestamps: bool) -> pa.Table:
    labels = posts.targets.values
    if posts.targets.task_type is TaskType.MULTI_LABEL:  # `Trainer` expects multi-hot labels as floats.
        labels = pa.array(list(labels.astype(np.float32)), pa.list_(pa.float32()))
    columns = {
        "text": posts.texts,
        "other_text": posts.text_pairs,
        "label": labels,
        "rank": posts.targets.ranks,
        "likes": posts.likes if posts.targets.has_ranks else None,
        "time": posts.timestamps if has_timestamps else None,
        "group": posts.cluster_ids,
    }
    return pa.table({name: column for name, column in columns.items() if column is not None})


# Conversion from a pre-split `DatasetDict`


def is_presplit(data: DataSource) -> bool:
    """Return whether `data` is a `DatasetDict` with a labeled `train` split. The other splits are optional."""
    return isinstance(data, dict) and _is_labeled_dataset(data.get("train"))


def _is_labeled_dataset(data: object) -> bool:
    return {"text", "label"} <= set(getattr(data, "column_names", ()))


def _prepare_presplit(
    data: DatasetDict, options: DataOptions, validation: DataSource | None, test: DataSource | None, ratios: SplitRatios
) -> Splits:
    """Use three labeled splits as they are. If one is missing, split `train` like any data with a label column."""
    train = data["train"]
    validation = _convert_labeled_frame(data.get("validation") if validation is None else validation, train)
    test = _convert_labeled_frame(data.get("test") if test is None else test, train)
    if _is_labeled_dataset(validation) and _is_labeled_dataset(test):
        splits = from_dataset_dict({"train": train, "validation": validation, "test": test}, options.label_type)
        _reject_options(_find_conflicting_options(options, splits.rule))
        return splits
    if "other_text" in train.column_names:
        hint = "Provide train, validation and test splits, each with the columns text, other_text and label."
        raise UserError("A pre-split DatasetDict of pairs requires all three splits.", hint=hint)
    if options.label_rule_count and not options.label_column:
        _reject_options(["relative" if options.relative else "pairs" if options.pairs else "threshold"])
    options = replace(options, label_column=options.label_column or "label")
    # The names of a `ClassLabel` may be numerals, which type inference could mistake for regression targets.
    if options.label_column == "label" and hasattr(train.features["label"], "names"):
        options = replace(options, label_type=options.label_type or "classes")
    return prepare_splits(train, options, validation=validation, test=test, ratios=ratios)


def _convert_labeled_frame(data: DataSource | None, train: Dataset) -> DataSource | None:
    """Convert a `DataFrame` with `text` and `label` columns to the features of `train`, and return other data as is.

    The labels may be class names or class IDs.
    """
    from datasets import ClassLabel, Features

    if not (isinstance(data, pd.DataFrame) and {"text", "label"} <= set(data.columns)):
        return data
    frame: pd.DataFrame = data
    features = Features({name: feature for name, feature in train.features.items() if name in frame.columns})
    try:
        if isinstance(features["label"], ClassLabel):
            frame = frame.assign(label=list(map(features["label"].encode_example, frame["label"])))
        table = pa.Table.from_pandas(frame[list(features)], preserve_index=False)
        return to_dataset(table.cast(features.arrow_schema), features)
    except (ValueError, TypeError, pa.ArrowException) as error:
        cause = f"The held-out DataFrame does not match the features of the train split ({error})."
        raise UserError(cause, hint="Use the same labels in both.") from error


def _find_conflicting_options(options: DataOptions, rule: LabelRule) -> list[str]:
    """Return the names of the options that contradict `rule`. An option may repeat a setting of the rule."""
    conflicts = {
        "threshold": options.threshold not in (None, rule.threshold),
        "relative": options.relative and rule.kind != "relative",
        "pairs": options.pairs and rule.kind != "pairs",
        "label_column": options.label_column not in (None, "label", rule.column),
        "label_type": options.label_type not in (None, rule.task_type),
        "split": options.split not in (None, rule.split_strategy),
        "replies": rule.include_replies and not options.replies,
    }
    return [name for name, is_conflict in conflicts.items() if is_conflict]


def _reject_options(names: list[str]) -> None:
    """Raise a `UserError` that the options in `names`, if any, cannot apply to pre-split data."""
    if names:
        parameters = Message.from_items([Parameter(name) for name in names], " and ")
        cause = Message("A pre-split DatasetDict keeps its labels and splits, so {} cannot apply.", parameters)
        raise UserError(cause, hint=Message("Omit {}, or use the unsplit posts.", parameters))


def from_dataset_dict(data: Mapping[str, Dataset], label_type: LabelType | None = None) -> Splits:
    """Convert three labeled datasets to `Splits`, dropping only private posts and near-duplicates across splits."""
    tables = [data[name].with_format("arrow")[:] for name in SPLIT_NAMES]
    shared_columns = set.intersection(*(set(table.column_names) for table in tables))
    if "other_text" in tables[0].column_names and "other_text" not in shared_columns:
        cause = "The train split has pairs, but a held-out split has no other_text column."
        raise UserError(cause, hint="Add that column to the validation and test splits.")
    if not all(data[name].description.startswith(RULE_PREFIX) for name in SPLIT_NAMES):
        shared_columns.discard("group")  # Only `make_splits` is known to keep near-duplicates in one split.
    saved_rule = _parse_saved_rule(data["train"].description)
    inferred_rule, label_tables = _parse_labels(data, label_type, saved_rule)
    rule = _resolve_rule(saved_rule, inferred_rule, shared_columns, tables[0])
    subsets = [_add_columns(*pair, shared_columns, rule) for pair in zip(label_tables, tables, strict=True)]
    dropped = add_drop_count({}, "private", np.concatenate([posts.is_private for posts in subsets]))
    subsets = [posts[~posts.is_private] for posts in subsets]
    if "group" not in shared_columns:
        subsets, is_duplicate = _drop_cross_split_duplicates(subsets)
        dropped = add_drop_count(dropped, "near-copy of a training post", is_duplicate)
    # A split that was empty on input is absent, as `make_splits` returns it for few posts. A split that became empty
    # through filtering is kept, so that validation rejects it.
    validation, test = (subsets[split] if len(tables[split]) else None for split in (Split.VALIDATION, Split.TEST))
    splits = Splits(subsets[Split.TRAIN], validation, test, rule, dropped)
    validate_splits(splits)
    return splits


def _parse_saved_rule(description: str) -> LabelRule | None:
    """Return the rule that `to_dataset_dict` stored in a dataset's description, if there is one."""
    if not description.startswith(RULE_PREFIX):
        return None
    return LabelRule.from_dict(json.loads(description.removeprefix(RULE_PREFIX)))


def _parse_labels(
    data: Mapping[str, Dataset], label_type: str | None, saved_rule: LabelRule | None
) -> tuple[LabelRule, list[LabeledPosts]]:
    """Return the rule inferred from the `label` columns, and a table for each split in which only labels are set."""
    datasets = [data[name].select_columns("label") for name in SPLIT_NAMES]
    label_columns = [batch.get_strings("label") for dataset in datasets for batch in read_dataset(dataset)]
    raw_labels = pa.chunked_array([chunk for column in label_columns for chunk in column.chunks], pa.string())
    rule = LabelRule("column", column="label", split_strategy="given")
    if saved_rule and saved_rule.task_type is TaskType.REGRESSION:
        label_type = label_type or TaskType.REGRESSION
    class_names = getattr(datasets[0].features["label"], "names", None)
    task_type = TaskType.SINGLE_LABEL if class_names else TaskType(label_type or infer_task_type(raw_labels))
    if task_type is TaskType.SINGLE_LABEL:
        ids = np.concatenate(
            [np.asarray(dataset.with_format("arrow")["label"]) for dataset in datasets if len(dataset)]
        )
        if class_names is None:
            class_names, ids = np.unique(ids, return_inverse=True)
        rule, targets = replace(rule, labels=tuple(map(str, class_names))), Targets.from_classes(ids)
    else:
        rule = build_column_rule(rule, raw_labels, "label", task_type)
        targets = encode_labels(raw_labels, rule)
    posts = LabeledPosts.from_table(PostTable.from_texts(raw_labels), targets)
    if task_type is not TaskType.SINGLE_LABEL:  # `merge_posts` parses these again, together with new rows.
        posts = replace(posts, raw_labels=raw_labels)
    return rule, [posts[start:end] for start, end in pairwise(np.cumsum([0, *map(len, datasets)]))]


def _resolve_rule(saved: LabelRule | None, inferred: LabelRule, columns: set[str], train: pa.Table) -> LabelRule:
    """Return the `saved` rule if the labels and `columns` still match it, or else complete the `inferred` rule."""
    if saved and saved.task_type == inferred.task_type and (saved.split_strategy != "time" or "time" in columns):
        # A dataset stores names only for classes. Multi-hot labels are identified by position.
        is_single_label = inferred.task_type is TaskType.SINGLE_LABEL
        if saved.labels == inferred.labels or (not is_single_label and len(saved.labels) == len(inferred.labels)):
            return saved
    kind: RuleKind = "pairs" if "other_text" in columns else "column"
    return replace(inferred, kind=kind, attachment_kinds=find_placeholder_kinds(train["text"].cast(pa.string())))


def _add_columns(posts: LabeledPosts, table: pa.Table, columns: set[str], rule: LabelRule) -> LabeledPosts:
    """Return `posts` with the texts and privacy flags of `table`, and with its optional columns named in `columns`."""
    batch = RowBatch("the data set", dict(zip(table.column_names, table.columns, strict=True)), len(table))
    is_private = extract_private_flags(RawTable.from_batches([batch], PRIVACY_FIELDS))
    posts = replace(posts, texts=batch.get_strings("text").fill_null(""), is_private=is_private)
    if "rank" in columns:
        posts = replace(posts, targets=replace(posts.targets, ranks=table["rank"].to_numpy()))
    if "other_text" in columns:
        posts = replace(posts, text_pairs=batch.get_strings("other_text").fill_null(""))
    if "group" in columns:
        posts = replace(posts, cluster_ids=table["group"].to_numpy())
    if "likes" in columns and (rule.is_rate or pa.types.is_integer(table["likes"].type)):
        posts = replace(posts, likes=table["likes"].cast(pa.float64() if rule.is_rate else pa.int64()))
    if "time" in columns and rule.split_strategy != "given":
        posts = replace(posts, dates=table["time"].cast(pa.timestamp("s", "UTC")).cast(TIMESTAMP_TYPE))
    return posts


def _drop_cross_split_duplicates(subsets: list[LabeledPosts]) -> tuple[list[LabeledPosts], np.ndarray]:
    """Drop near-duplicates of rows in an earlier subset. Also return the mask of dropped rows across all subsets."""
    posts = LabeledPosts.concat(subsets)
    posts = replace(posts, cluster_ids=cluster_near_duplicates(posts))
    split_ids = np.repeat(np.arange(len(subsets)), list(map(len, subsets)))
    is_duplicate = split_ids != split_ids[posts.cluster_ids]  # A cluster's ID is its lowest row index.
    return [posts[~is_duplicate & (split_ids == split_id)] for split_id in range(len(subsets))], is_duplicate
