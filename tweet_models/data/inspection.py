"""Summarize a data source without training: its detected columns, statistics, label rule and dropped rows."""

from typing import NotRequired, TypedDict, Unpack

import numpy as np
import pyarrow.compute as pc

from tweet_models.arguments import DataKwargs, DataOptions, DataSource
from tweet_models.data.label_rule import DescribedLabelRule, TaskType
from tweet_models.data.labeling import label_posts
from tweet_models.data.loading import LoadedData, load_data
from tweet_models.data.preparation import prepare_splits
from tweet_models.data.schema.attachments import PHOTO, QUOTE, VIDEO, has_attachment
from tweet_models.data.schema.detection import get_metric_name
from tweet_models.data.splitting import Splits, split_posts
from tweet_models.exceptions import UserError

# The quantiles of the like counts in `Summary`, by key.
QUANTILES = {"min": 0, "25%": 0.25, "median": 0.5, "75%": 0.75, "90%": 0.9, "max": 1}


class FileColumns(TypedDict):
    """The columns that were detected in one file.

    Attributes:
        name: The file name.
        columns: The column name of each detected field, such as `text` or `likes`.
        notes: Warnings about the detection. One that refers to a parameter is a `Message`.
    """

    name: str
    columns: dict[str, str]
    notes: list[str]


class FirstPost(TypedDict):
    """The first record as it was parsed, for checking the detected columns.

    Attributes:
        text: The text of the post.
        likes: Its like count, or None if unknown.
        created_at: Its ISO 8601 timestamp or date, or None if unknown.
        author: Its author, or None if unknown.
    """

    text: str
    likes: float | None
    created_at: str | None
    author: str | None


class SplitCounts(TypedDict):
    """Row counts after filtering, labeling and splitting.

    Attributes:
        kept: The number of rows in all splits.
        dropped: The number of dropped rows, by reason.
        splits: The number of rows, by split name.
        classes: The number of rows, by label. Empty for regression.
    """

    kept: int
    dropped: dict[str, int]
    splits: dict[str, int]
    classes: dict[str, int]


class Summary(TypedDict):
    """The result of `inspect_tweets`.

    The keys from `files` to `problem` are absent for A/B pairs. `kept` and `dropped` are absent if labeling failed,
    and `splits` and `classes` if labeling or splitting failed.

    Attributes:
        records: The number of records that were read.
        label_rule: The label rule that training would use, or None if labeling failed.
        files: The detected columns of each file.
        likes_total: The sum of all like counts, or None if no post has one.
        reposts: The number of reposts.
        replies: The number of replies.
        private: The number of direct or followers-only posts.
        photos: The number of posts with a photo.
        videos: The number of posts with a video.
        quotes: The number of posts that quote another.
        attachments_unknown: The number of posts whose file has no attachment metadata.
        first: The first record.
        dates: The first and last day in ISO 8601, or None if no post has a date.
        authors: The number of distinct authors, counted separately on each network.
        likes: Quantiles of the like counts, from `min` to `max`.
        measure: The name of the engagement metric, such as `likes` or `clicks`.
        problem: Why the data cannot be trained on, or None if it can.
        kept: The number of rows that remain after filtering.
        dropped: The number of dropped rows, by reason.
        splits: The number of rows, by split name.
        classes: The number of rows, by label. Empty for regression.
    """

    records: int
    label_rule: DescribedLabelRule | None
    files: NotRequired[list[FileColumns]]
    likes_total: NotRequired[float | None]
    reposts: NotRequired[int]
    replies: NotRequired[int]
    private: NotRequired[int]
    photos: NotRequired[int]
    videos: NotRequired[int]
    quotes: NotRequired[int]
    attachments_unknown: NotRequired[int]
    first: NotRequired[FirstPost]
    dates: NotRequired[list[str] | None]
    authors: NotRequired[int]
    likes: NotRequired[dict[str, float]]
    measure: NotRequired[str]
    problem: NotRequired[str | None]
    kept: NotRequired[int]
    dropped: NotRequired[dict[str, int]]
    splits: NotRequired[dict[str, int]]
    classes: NotRequired[dict[str, int]]


def inspect_tweets(data: DataSource, **options: Unpack[DataKwargs]) -> Summary:
    """Summarize how `data` would be read, filtered, labeled and split for training.

    Args:
        data: A file or directory path, a `DataFrame`, a `Dataset`, a list of records, or a list of these.
        **options: The fields of `DataOptions`.

    Returns:
        The summary. If the posts can be read but not trained on, its `problem` is the error message.

    Raises:
        UserError: If an option is invalid, `data` cannot be read, or A/B pairs cannot be trained on.
    """
    data_options = DataOptions(**options)
    if data_options.pairs:
        splits = prepare_splits(data, data_options)
        record_count = splits.row_count + sum(splits.dropped.values())
        return {"records": record_count, **count_split_rows(splits), "label_rule": splits.rule.to_described_dict()}
    loaded = load_data(data, data_options, data_options.label_column)
    summary = _summarize_posts(loaded)
    summary["measure"] = get_metric_name(data_options.likes_column)
    try:
        labeled = label_posts(loaded, data_options)
        summary["label_rule"] = labeled.rule.to_described_dict()
        summary["kept"] = int(labeled.is_kept.sum())
        summary["dropped"] = labeled.dropped
        counts = count_split_rows(split_posts(labeled, data_options.seed))
        summary["splits"] = counts["splits"]
        summary["classes"] = counts["classes"]
    except UserError as error:
        summary["problem"] = error.message
    return summary


def count_split_rows(splits: Splits) -> SplitCounts:
    """Count the rows of `splits` in total, by drop reason, by split and by label."""
    split_sizes = {name: len(posts) for name, posts in splits.by_name.items()}
    return SplitCounts(kept=splits.row_count, dropped=splits.dropped, splits=split_sizes, classes=_count_labels(splits))


def _count_labels(splits: Splits) -> dict[str, int]:
    """Return the number of rows with each label across all splits. A regression has no labels to count."""
    rule, split_targets = splits.rule, [posts.targets for posts in splits.by_name.values()]
    if rule.task_type is TaskType.REGRESSION:
        return {}
    if rule.task_type is TaskType.SINGLE_LABEL:
        counts = [np.bincount(targets.class_ids, minlength=rule.class_count) for targets in split_targets]
    else:
        counts = [targets.values.sum(axis=0) for targets in split_targets]
    return dict(zip(rule.labels, np.sum(counts, axis=0).tolist(), strict=True))


def _summarize_posts(loaded: LoadedData) -> Summary:
    """Return the keys of the summary that do not depend on labeling."""
    posts = loaded.posts
    likes = posts.likes.drop_null().to_numpy()
    like_quantiles = np.quantile(likes, list(QUANTILES.values()), method="lower").tolist() if len(likes) else []
    files = [FileColumns(name=file.name, columns=file.columns, notes=[*file.notes.values()]) for file in loaded.files]
    return Summary(
        files=files,
        records=len(posts),
        likes_total=likes.sum().item() if len(likes) else None,
        reposts=int(posts.is_repost.sum()),
        replies=int(posts.is_reply.sum()),
        private=int(posts.is_private.sum()),
        photos=int(has_attachment(posts.attachments, PHOTO).sum()),
        videos=int(has_attachment(posts.attachments, VIDEO).sum()),
        quotes=int(has_attachment(posts.attachments, QUOTE).sum()),
        attachments_unknown=posts.attachments.null_count,
        first=_get_first_post(loaded),
        dates=posts.date_range or None,
        authors=pc.count_distinct(posts.audiences).as_py(),
        likes=dict(zip(QUANTILES, like_quantiles, strict=False)),
        label_rule=None,
        problem=None,
    )


def _get_first_post(loaded: LoadedData) -> FirstPost:
    """Return the first record, with a time of day only if its file has one."""
    posts = loaded.posts
    date = posts.dates[0].as_py()
    if date and not loaded.files[0].has_time_of_day:
        date = date.date()
    return FirstPost(
        text=posts.texts[0].as_py(),
        likes=posts.likes[0].as_py(),
        created_at=date.isoformat() if date else None,
        author=posts.authors[0].as_py(),
    )
