"""Filter posts, select a label rule for them, and compute their targets."""

import math
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from tweet_models.arguments import DataOptions
from tweet_models.data.authors import infer_author_ids, is_frequent_author, is_timeline
from tweet_models.data.filtering import RowFilter, drop_duplicates, drop_unusable
from tweet_models.data.label_rule import NEIGHBOR_COUNT, LabelRule, TaskType
from tweet_models.data.loading import LoadedData
from tweet_models.data.parsers.dates import SECONDS_PER_DAY
from tweet_models.data.platforms import LENGTH_SAMPLE_SIZE, get_length_limit
from tweet_models.data.ranking import compute_percentile_ranks, compute_rolling_ranks, compute_window_medians
from tweet_models.data.schema.attachments import find_placeholder_kinds, get_attachment_kinds, insert_placeholders
from tweet_models.data.schema.detection import get_metric_name
from tweet_models.data.table import NO_LABEL, LabeledPosts, PostTable, Targets
from tweet_models.data.user_labels import build_column_rule, encode_labels
from tweet_models.exceptions import Message, Parameter, UserError

# The like count that a good post exceeds under the threshold rule.
DEFAULT_THRESHOLD = 3
# The minimum number of posts that can be ranked against each other.
MIN_GROUP_SIZE = 5
# The minimum number of posts for training.
MIN_TRAINING_POSTS = 20
# With at least this fraction of posts by frequent authors, a global threshold would mostly separate the authors.
MIN_FREQUENT_AUTHOR_FRACTION = 0.1
# With at most this fraction of posts lacking attachment metadata, most URLs in the texts are real links.
MAX_UNKNOWN_ATTACHMENT_FRACTION = 0.1
# A post's like count is considered final once the post is this old.
SETTLING_SECONDS = 2 * SECONDS_PER_DAY
# The reason under which newer posts are counted as dropped. Saved reports use it as a key.
PENDING_REASON = "last 48 hours"


@dataclass(frozen=True)
class LabelingResult:
    """Labeled posts before splitting.

    Attributes:
        posts: Every loaded row, with placeholder tokens for attachments in its text. Dropped rows are included,
            because removing them would copy all the texts.
        rule: The label rule that was applied.
        dropped: The number of dropped rows, by reason.
        is_kept: A mask over `posts` that is false for the dropped rows.
        pending: The posts that were dropped only because their like counts are not final, or None.
    """

    posts: LabeledPosts
    rule: LabelRule
    dropped: dict[str, int]
    is_kept: np.ndarray
    pending: PostTable | None = None


def label_posts(
    loaded: LoadedData,
    options: DataOptions,
    *,
    rule: LabelRule | None = None,
    source_splits: np.ndarray | None = None,
    is_stored: np.ndarray | None = None,
    is_settled: np.ndarray | None = None,
) -> LabelingResult:
    """Drop unusable and duplicate posts, and compute the targets of the rest.

    Args:
        loaded: The posts and the files that they were read from.
        options: The options that select the rule.
        rule: An existing rule to apply. If None, one is selected from `options` and the data.
        source_splits: The `Split` of each row's input file. If None, all rows are training data.
        is_stored: A mask of the rows that come from a previous model's training data.
        is_settled: A mask of the rows whose like counts are known to be final, however recent the posts are.
    """
    posts, no_rows, pending = loaded.posts, np.zeros(len(loaded.posts), bool), None
    source_splits = np.zeros(len(posts), int) if source_splits is None else source_splits
    row_filter = drop_unusable(loaded, include_replies=rule.include_replies if rule else options.replies)
    text_keys = drop_duplicates(row_filter, posts, source_splits, no_rows if is_stored is None else is_stored)
    posts = replace(posts, author_ids=infer_author_ids(posts, text_keys))
    if rule is None:
        rule = _add_attachment_settings(_select_rule(posts, row_filter.is_kept, options), posts, row_filter.is_kept)
        rule = _add_platform_settings(rule, loaded, row_filter.is_kept)
    if rule.needs_dates:
        _drop_undated_posts(row_filter, posts)
    if rule.kind == "column":
        targets = _label_by_column(posts, row_filter, rule)
    elif rule.kind == "relative":
        pending = _drop_recent_posts(row_filter, posts, no_rows if is_settled is None else is_settled)
        targets, rule = _label_by_neighbors(posts, row_filter, rule)
    elif rule.kind == "author":
        targets = _label_by_author(posts, row_filter)
    else:
        targets = _label_by_threshold(posts, row_filter, rule)
    labeled_posts = replace(
        LabeledPosts.from_table(posts, targets),
        texts=insert_placeholders(posts.texts, posts.attachments, rule.attachment_kinds),
        raw_texts=posts.texts if rule.attachment_kinds else None,
    )
    return LabelingResult(labeled_posts, rule, dict(row_filter.dropped), row_filter.is_kept, pending)


# Rule selection


def _select_rule(posts: PostTable, is_kept: np.ndarray, options: DataOptions) -> LabelRule:
    """Return the rule that `options` request, or else the one that suits the kept posts."""
    is_timeline_data = is_timeline(posts, is_kept)
    rule = LabelRule(
        "relative",
        split_strategy=options.split or ("time" if is_timeline_data else "random"),
        include_replies=options.replies,
        metric_name=get_metric_name(options.likes_column),
        is_rate=posts.has_rates,
    )
    if options.label_column and posts.raw_labels is not None:
        return build_column_rule(rule, posts.raw_labels.filter(is_kept), options.label_column, options.label_type)
    if options.label_type:
        cause = Message("{} applies only to a label column.", Parameter("label_type", options.label_type))
        raise UserError(cause, value=options.label_type, hint=Message("Set {}.", Parameter("label_column")))
    if options.threshold is not None:
        threshold = float(options.threshold) if posts.has_rates else math.floor(options.threshold)
        return replace(rule, kind="threshold", threshold=threshold)
    if options.relative or is_timeline_data:
        return rule
    if _has_frequent_authors(posts.author_ids[is_kept]):
        return replace(rule, kind="author")
    return replace(rule, kind="threshold", threshold=_select_threshold(posts.like_counts[is_kept]))


def _add_attachment_settings(rule: LabelRule, posts: PostTable, is_kept: np.ndarray) -> LabelRule:
    """Return `rule` with the attachment kinds that occur in `posts`, as metadata or as placeholders in the text."""
    attachments = posts.attachments.filter(is_kept)
    has_metadata = attachments.null_count <= MAX_UNKNOWN_ATTACHMENT_FRACTION * len(attachments)
    kinds = sorted({*get_attachment_kinds(attachments), *find_placeholder_kinds(posts.texts)})
    return replace(rule, attachment_kinds=tuple(kinds), has_attachment_metadata=has_metadata)


def _add_platform_settings(rule: LabelRule, loaded: LoadedData, is_kept: np.ndarray) -> LabelRule:
    """Return `rule` with the platform of the files, if they agree, and the length limit of the account."""
    platforms = {file.platform for file in loaded.files} - {None}
    if len(platforms) != 1:
        return rule
    platform, kept_rows = platforms.pop(), np.flatnonzero(is_kept)
    latest_rows = kept_rows[np.argsort(loaded.posts.timestamps[kept_rows], kind="stable")[-LENGTH_SAMPLE_SIZE:]]
    length_limit = get_length_limit(platform, loaded.posts.texts.take(latest_rows).to_pylist())
    return replace(rule, platform=platform, length_limit=length_limit)


def _has_frequent_authors(author_ids: np.ndarray) -> bool:
    """Return whether there are several authors, and enough of the posts can be ranked within their author's."""
    return bool(np.ptp(author_ids) > 0 and is_frequent_author(author_ids).mean() >= MIN_FREQUENT_AUTHOR_FRACTION)


def _select_threshold(likes: np.ndarray) -> float:
    """Return `DEFAULT_THRESHOLD`, or the median if the default would leave under 10% of the posts in one class."""
    positive_fraction = (likes > DEFAULT_THRESHOLD).mean()
    return DEFAULT_THRESHOLD if 0.1 <= positive_fraction <= 0.9 else _compute_median(likes)


def _compute_median(likes: np.ndarray) -> float:
    """Return the median, truncated to an int if `likes` holds integers."""
    return np.median(likes).astype(likes.dtype).item()


# Rule application. Each function may drop further rows in `row_filter`, and ranks are NaN for dropped rows.


def _label_by_column(posts: PostTable, row_filter: RowFilter, rule: LabelRule) -> Targets:
    """Parse the label column, and drop the rows without a valid label."""
    # The labels of dropped rows are masked, so that an invalid value in one of them raises no error.
    targets = encode_labels(pc.if_else(row_filter.is_kept, posts.raw_labels, None), rule)
    reason = "no label" if rule.task_type is TaskType.REGRESSION else "label not in the model"
    row_filter.drop(reason, targets.class_ids == NO_LABEL)
    return targets


def _label_by_threshold(posts: PostTable, row_filter: RowFilter, rule: LabelRule) -> Targets:
    """Label a post as good if its likes exceed `rule.threshold`, and rank it among all kept posts."""
    is_kept, ranks = row_filter.is_kept, np.full(len(posts), np.nan)
    ranks[is_kept] = compute_percentile_ranks(posts.like_counts[is_kept], np.zeros(is_kept.sum(), int))
    return Targets.from_classes(posts.like_counts > rule.threshold, ranks)


def _label_by_author(posts: PostTable, row_filter: RowFilter) -> Targets:
    """Label a post as good if it ranks in the upper half of its author's posts.

    Infrequent authors are pooled into one group. Replies are ranked separately from other posts.
    """
    group_ids = _compute_author_group_ids(posts, row_filter.is_kept)
    _drop_small_groups(row_filter, group_ids)
    is_kept, ranks = row_filter.is_kept, np.full(len(posts), np.nan)
    ranks[is_kept] = compute_percentile_ranks(posts.like_counts[is_kept], group_ids[is_kept])
    return Targets.from_classes(ranks > 0.5, ranks)


def _compute_author_group_ids(posts: PostTable, is_kept: np.ndarray) -> np.ndarray:
    """Return an ID for each frequent author's posts and one for their replies. Infrequent authors count as one."""
    is_frequent = np.zeros(len(posts), bool)
    is_frequent[is_kept] = is_frequent_author(posts.author_ids[is_kept])
    return 2 * np.where(is_frequent, posts.author_ids + 1, 0) + posts.is_reply


def _compute_neighbor_group_ids(posts: PostTable) -> np.ndarray:
    """Return an ID for each author's posts and one for their replies."""
    return 2 * posts.author_ids + posts.is_reply


def compute_baseline_ratios(posts: PostTable, rule: LabelRule) -> np.ndarray:
    """Divide each post's likes by the median of the posts that `rule` ranks it among, or of its nearest in time.

    `posts` must be all of the labeled posts, so that a good post has a ratio of at least 1 and a bad one of at most
    1. The ratio is NaN where the median is 0 or the likes are unknown.
    """
    has_likes, baselines = np.asarray(posts.likes.is_valid()), np.zeros(len(posts))
    is_relative = rule.kind == "relative"
    group_ids = _compute_neighbor_group_ids(posts) if is_relative else _compute_author_group_ids(posts, has_likes)
    likes, timestamps, group_ids = posts.like_counts[has_likes], posts.timestamps[has_likes], group_ids[has_likes]
    if rule.kind == "author":
        baselines[has_likes] = pd.Series(likes).groupby(group_ids).transform("median")
    else:
        baselines[has_likes] = compute_window_medians(likes, timestamps, group_ids)
    return posts.like_counts / np.where(baselines > 0, baselines, np.nan)


def _label_by_neighbors(posts: PostTable, row_filter: RowFilter, rule: LabelRule) -> tuple[Targets, LabelRule]:
    """Label a post as good if it ranks in the upper half of its author's nearest posts in time.

    Replies are ranked separately from other posts. For a single author, the returned rule has `recent_median_likes`.
    """
    group_ids = _compute_neighbor_group_ids(posts)
    _drop_small_groups(row_filter, group_ids)
    is_kept, ranks = row_filter.is_kept, np.full(len(posts), np.nan)
    likes, timestamps, group_ids = posts.like_counts[is_kept], posts.timestamps[is_kept], group_ids[is_kept]
    ranks[is_kept] = compute_rolling_ranks(likes, timestamps, group_ids)
    if len(np.unique(posts.author_ids[is_kept])) == 1:
        rule = replace(rule, recent_median_likes=_compute_recent_median(likes, timestamps, group_ids))
    return Targets.from_classes(ranks > 0.5, ranks), rule


def _compute_recent_median(likes: np.ndarray, timestamps: np.ndarray, group_ids: np.ndarray) -> float:
    """Return the median likes of the latest `NEIGHBOR_COUNT` posts of the largest group."""
    group_rows = np.flatnonzero(group_ids == np.bincount(group_ids).argmax())
    latest_rows = group_rows[np.argsort(timestamps[group_rows])[-NEIGHBOR_COUNT:]]
    return _compute_median(likes[latest_rows])


def _drop_undated_posts(row_filter: RowFilter, posts: PostTable) -> None:
    """Drop the posts without a timestamp, or raise a `UserError` if no kept post has one."""
    if not posts.timestamps[row_filter.is_kept].any():
        parameters = Parameter("date_column"), Parameter("threshold"), Parameter("split", "random")
        raise UserError(
            "The relative rule and a time split require dates with a year, and these posts have none.",
            hint=Message("Set {}, or train with {} and {}.", *parameters),
        )
    row_filter.drop("no date", posts.timestamps == 0)


def _drop_recent_posts(row_filter: RowFilter, posts: PostTable, is_settled: np.ndarray) -> PostTable | None:
    """Drop and return the last 48 hours, except `is_settled` rows, if the posts span 30 days and enough remain."""
    kept_timestamps = posts.timestamps[row_filter.is_kept]
    is_recent = row_filter.is_kept & (posts.timestamps > kept_timestamps.max() - SETTLING_SECONDS) & ~is_settled
    remaining_count = len(kept_timestamps) - is_recent.sum()
    if np.ptp(kept_timestamps) < 30 * SECONDS_PER_DAY or remaining_count < MIN_TRAINING_POSTS:
        return None
    row_filter.drop(PENDING_REASON, is_recent)
    return posts[is_recent] or None


def _drop_small_groups(row_filter: RowFilter, group_ids: np.ndarray) -> None:
    """Drop the groups with fewer than `MIN_GROUP_SIZE` kept rows, and raise a `UserError` if no row remains."""
    group_sizes = np.bincount(group_ids[row_filter.is_kept], minlength=group_ids.max() + 1)
    row_filter.drop("too few posts to compare with", group_sizes[group_ids] < MIN_GROUP_SIZE)
    row_filter.require_rows()
