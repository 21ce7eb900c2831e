"""Divide labeled posts into train, validation and test splits, keeping each cluster of related posts in one split."""

from dataclasses import dataclass, replace
from enum import IntEnum
from typing import NamedTuple, Self

import numpy as np

from tweet_models.data.authors import is_frequent_author
from tweet_models.data.filtering import format_drop_counts
from tweet_models.data.label_rule import MIN_POSTS_PER_LABEL, LabelRule, TaskType
from tweet_models.data.labeling import MIN_TRAINING_POSTS, LabelingResult
from tweet_models.data.near_duplicates import cluster_near_duplicates
from tweet_models.data.parsers.scalars import are_mostly_numbers
from tweet_models.data.ranking import compute_group_quantiles
from tweet_models.data.table import LabeledPosts, PostTable
from tweet_models.exceptions import Message, Parameter, UserError


class Split(IntEnum):
    """The ID of a split. When duplicates are in several splits, the highest ID takes precedence."""

    TRAIN = 0
    VALIDATION = 1
    TEST = 2


class SplitRatios(NamedTuple):
    """The fraction of the clusters that each split receives."""

    train: float
    validation: float
    test: float


class MinimumSize(NamedTuple):
    """The minimum number of rows, in total and in each class."""

    total: int
    per_class: int


DEFAULT_SPLIT_RATIOS = SplitRatios(0.7, 0.1, 0.2)
# The minimum for holding out any posts, and for training by gradient descent alone.
EVALUATION_MINIMUM = MinimumSize(total=100, per_class=20)
# The minimum for fitting the ridge head to likes or A/B pairs, which start from the prior.
PRIOR_MINIMUM = MinimumSize(total=MIN_TRAINING_POSTS, per_class=2)
# The minimum for fitting the ridge head to a label column.
FEW_SHOT_MINIMUM = MinimumSize(total=2 * MIN_POSTS_PER_LABEL, per_class=MIN_POSTS_PER_LABEL)


@dataclass(frozen=True)
class Splits:
    """The posts of each split, the rule that labeled them, and the number of dropped rows by reason.

    `validation` and `test` are None if there are too few posts to hold any out. `pending` holds the posts
    that await a final like count, which are in no split.
    """

    train: LabeledPosts
    validation: LabeledPosts | None
    test: LabeledPosts | None
    rule: LabelRule
    dropped: dict[str, int]
    pending: PostTable | None = None

    @property
    def by_name(self) -> dict[str, LabeledPosts]:
        """The splits that exist, by name."""
        splits = {"train": self.train, "validation": self.validation, "test": self.test}
        return {name: posts for name, posts in splits.items() if posts is not None}

    @property
    def all_posts(self) -> LabeledPosts:
        """The concatenation of all splits."""
        return LabeledPosts.concat(list(self.by_name.values()))

    @property
    def row_count(self) -> int:
        """The number of rows in all splits."""
        return sum(map(len, self.by_name.values()))

    def remove_temporal_leakage(self) -> Self:
        """Drop the train and validation rows that are dated in a later split's period, for a fit that is evaluated.

        A time split assigns a whole cluster by its earliest post, so its later near-duplicates would leak information
        about the held-out period.
        """
        if self.rule.split_strategy != "time":
            return self
        validation = None if self.validation is None else _truncate_to_period(self.validation)
        return replace(self, train=_truncate_to_period(self.train), validation=validation)

    def get_unused_posts(self, fitted: Splits) -> LabeledPosts | None:
        """Return the test split and the rows missing from `fitted`, the result of `remove_temporal_leakage`.

        The result is None if there are no such rows.
        """
        unused = [
            posts if name == "test" else posts[posts.timestamps > fitted.by_name[name].timestamps.max()]
            for name, posts in self.by_name.items()
        ]
        return LabeledPosts.concat(unused) or None


def split_posts(
    labeled: LabelingResult,
    seed: int,
    ratios: SplitRatios = DEFAULT_SPLIT_RATIOS,
    source_splits: np.ndarray | None = None,
) -> Splits:
    """Cluster the kept rows of `labeled`, assign each cluster to a split, and validate the result.

    `source_splits` is the `Split` of each row's input file. Only the rows of training files are divided by `ratios`.
    """
    rule, is_kept = labeled.rule, labeled.is_kept
    source_splits = np.full(len(is_kept), Split.TRAIN) if source_splits is None else source_splits
    kept_rows = np.flatnonzero(is_kept)
    if rule.split_strategy == "time":  # Sorting makes the model independent of how the files are divided and ordered.
        kept_rows = kept_rows[np.argsort(labeled.posts.timestamps[kept_rows], kind="stable")]
    posts, split_ids = labeled.posts[kept_rows], source_splits[kept_rows]
    forced_group_ids = None if source_splits.any() else _get_author_groups(posts, rule)
    posts = replace(posts, cluster_ids=cluster_near_duplicates(posts, forced_group_ids))
    # If the input files put a cluster in several splits, only its rows in the split with the highest ID are usable.
    is_usable = split_ids == _compute_cluster_maximums(split_ids, posts.cluster_ids)

    fractions = np.array(ratios)
    for split in map(Split, np.unique(source_splits[source_splits != Split.TRAIN])):
        if not is_usable[split_ids == split].any():
            cause = f"The {split.name.lower()} split has no usable post."
            raise UserError(cause, parameter=split.name.lower(), hint="Provide posts that are in no other split.")
        fractions[split] = 0  # A split with an input file receives no rows from the training files.
    unassigned_rows = np.flatnonzero(is_usable & (split_ids == Split.TRAIN))
    if ratios.validation and _is_too_small_to_split(posts.targets.class_ids[is_usable], rule, len(unassigned_rows)):
        fractions[Split.VALIDATION :] = 0
    quantiles = _compute_split_quantiles(posts, unassigned_rows, rule, seed)
    split_ids[unassigned_rows] = np.searchsorted(np.cumsum(fractions) / fractions.sum(), quantiles)

    subsets = [posts[is_usable & (split_ids == split)] for split in Split]
    held_out_splits = Split.VALIDATION, Split.TEST
    validation, test = (
        subsets[split] if fractions[split] or len(subsets[split]) else None for split in held_out_splits
    )
    dropped = add_drop_count(labeled.dropped, "near-copy of a held-out post", ~is_usable)
    splits = Splits(subsets[Split.TRAIN], validation, test, rule, dropped, labeled.pending)
    validate_splits(splits, ratios)
    return splits


def add_drop_count(dropped: dict[str, int], reason: str, is_dropped: np.ndarray) -> dict[str, int]:
    """Return `dropped` with the number of rows in the mask `is_dropped` under `reason`, unless that number is 0."""
    return dropped | {reason: int(is_dropped.sum())} if is_dropped.any() else dropped


def _get_author_groups(posts: LabeledPosts, rule: LabelRule) -> np.ndarray | None:
    """Return the author ID of each post that must be in one split with its author's other posts, and -1 for the rest.

    This applies where a label depends on the author's following, so that identifying the author cannot improve a
    held-out score. The result is None if it applies to no post of this rule.
    """
    if rule.split_strategy == "time" or rule.kind not in ("threshold", "author"):
        return None
    is_ranked_within_author = is_frequent_author(posts.author_ids) & (rule.kind == "author")
    return np.where(is_ranked_within_author, -1, posts.author_ids)


def _compute_cluster_maximums(values: np.ndarray, cluster_ids: np.ndarray) -> np.ndarray:
    """Return the maximum of the non-negative `values` in each row's cluster. Cluster IDs must be row indices."""
    maximums = np.zeros(len(cluster_ids), values.dtype)
    np.maximum.at(maximums, cluster_ids, values)
    return maximums[cluster_ids]


def _find_first_rows(cluster_ids: np.ndarray, ordered_rows: np.ndarray) -> np.ndarray:
    """Return the row of each cluster that comes first in `ordered_rows`, sorted by row index."""
    _, first_indices = np.unique(cluster_ids[ordered_rows], return_index=True)
    return np.sort(ordered_rows[first_indices])


def _compute_split_quantiles(posts: LabeledPosts, rows: np.ndarray, rule: LabelRule, seed: int) -> np.ndarray:
    """Return a quantile between 0 and 1 for each of `rows`, which the cumulative split ratios map to a split.

    A time split orders the clusters by time within each author, and a random split shuffles them within each class.
    Each cluster is represented by its first row.
    """
    if rule.split_strategy == "time":
        first_rows = _find_first_rows(posts.cluster_ids, rows[np.argsort(posts.timestamps[rows], kind="stable")])
        strata, sort_keys = posts.author_ids[first_rows], posts.timestamps[first_rows]
    else:
        first_rows = _find_first_rows(posts.cluster_ids, rows)
        strata = posts.targets.class_ids[first_rows]
        sort_keys = np.random.default_rng(seed).permutation(len(first_rows))
    quantiles_by_cluster = np.zeros(len(posts))
    quantiles_by_cluster[posts.cluster_ids[first_rows]] = compute_group_quantiles(strata, sort_keys)
    return quantiles_by_cluster[posts.cluster_ids[rows]]


def _truncate_to_period(posts: LabeledPosts) -> LabeledPosts:
    """Drop the posts dated after the first post of the latest cluster, unless that would remove a whole class."""
    first_rows = _find_first_rows(posts.cluster_ids, np.argsort(posts.timestamps, kind="stable"))
    truncated = posts[posts.timestamps <= posts.timestamps[first_rows].max()]
    has_all_classes = len(np.unique(truncated.targets.class_ids)) == len(np.unique(posts.targets.class_ids))
    return truncated if has_all_classes else posts


def _is_too_small_to_split(class_ids: np.ndarray, rule: LabelRule, unassigned_count: int) -> bool:
    """Return whether there are too few rows to hold any out: in total, in a class, or available for assignment."""
    has_small_class = np.bincount(class_ids, minlength=rule.class_count).min() < EVALUATION_MINIMUM.per_class
    min_total = EVALUATION_MINIMUM.total
    return bool(has_small_class or len(class_ids) < min_total or unassigned_count < min_total / 2)


def validate_splits(splits: Splits, ratios: SplitRatios = DEFAULT_SPLIT_RATIOS) -> None:
    """Raise a `UserError` if `splits` have too few rows, or too little variation in their labels, for training."""
    rule = splits.rule
    minimum = FEW_SHOT_MINIMUM if rule.kind == "column" else PRIOR_MINIMUM
    if not ratios.validation:  # A preset without a validation split has no ridge head either.
        minimum = EVALUATION_MINIMUM
    counts_train_only = splits.validation is None and minimum != EVALUATION_MINIMUM
    usable_count = len(splits.train) if counts_train_only else splits.row_count
    if usable_count < minimum.total:
        drop_counts = f" (dropped: {format_drop_counts(splits.dropped)})" if splits.dropped else ""
        cause = f"Training needs at least {minimum.total} posts, and only {usable_count} are usable{drop_counts}."
        raise UserError(cause, value=usable_count, hint="Export a longer period, or provide several files.")
    if rule.task_type is TaskType.REGRESSION and not np.ptp(splits.train.targets.values):
        hint = Message("Set {} to a column whose values differ.", Parameter("label_column"))
        raise UserError(f"Every training post has the same value of {rule.labels[0]!r}.", value=rule.column, hint=hint)
    if rule.task_type is TaskType.SINGLE_LABEL and len(rule.labels) < 2:
        hint = Message("Set {} to a column with two or more classes.", Parameter("label_column"))
        raise UserError(f"Every post has the same label, {rule.labels[0]!r}.", value=rule.column, hint=hint)
    if any((posts.targets.class_ids < 0).any() for posts in splits.by_name.values()):
        raise UserError("Some rows have the label -1, which means unlabeled.", value=-1, hint="Use labeled splits.")
    _validate_class_counts(splits, minimum.per_class)
    if splits.test is None and not _is_too_small_to_split(splits.all_posts.targets.class_ids, rule, len(splits.train)):
        raise UserError("The test split is empty.", hint="Add posts to it, or omit it.")


def _validate_class_counts(splits: Splits, min_count: int) -> None:
    """Raise a `UserError` if a class has fewer than `min_count` rows in total, or no row in some split."""
    rule = splits.rule
    counts_by_split = {
        name: np.bincount(posts.targets.class_ids, minlength=rule.class_count) for name, posts in splits.by_name.items()
    }
    totals = np.sum(list(counts_by_split.values()), axis=0)
    if totals.min() < min_count:
        label = rule.labels[int(totals.argmin())]
        cause = f"Each class needs at least {min_count} posts, and {label!r} has {totals.min()}. {rule.describe()}"
        raise UserError(cause, value=label, hint=_build_rare_class_hint(rule))
    for name, counts in counts_by_split.items():
        if not counts.all():
            label = rule.labels[int(counts.argmin())]
            cause = f"The {name} split has no post of the class {label!r}."
            raise UserError(cause, value=label, hint=_build_missing_class_hint(splits))


def _build_rare_class_hint(rule: LabelRule) -> str:
    if rule.kind != "column":
        return Message("Add posts that differ in {}, or change {}.", rule.metric_name, Parameter("threshold"))
    hint = "Add posts, or merge rare labels."
    is_numeric = are_mostly_numbers(rule.labels)
    return Message("{} For a regression, use {}.", hint, Parameter("label_type", "number")) if is_numeric else hint


def _build_missing_class_hint(splits: Splits) -> str:
    """Return the remedy for the likely reason that a split lacks a class: few clusters, a time split or rarity."""
    cluster_count = sum(len(np.unique(posts.cluster_ids)) for posts in splits.by_name.values())
    if 2 * cluster_count < min(splits.row_count, EVALUATION_MINIMUM.total):
        return (
            "Near-duplicates, and in a scrape the posts of one author, are kept in one split, and these "
            f"{splits.row_count:,} posts form only {cluster_count} such groups. Add more varied posts."
        )
    is_time_split = splits.rule.split_strategy == "time"
    return Message("Use {}.", Parameter("split", "random")) if is_time_split else _build_rare_class_hint(splits.rule)
