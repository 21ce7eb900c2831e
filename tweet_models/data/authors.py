"""Infer the authors of files that name none, and tell the timelines of a few authors from a scrape of many."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from tweet_models.data.arrow_utils import encode_categories
from tweet_models.data.parsers.dates import SECONDS_PER_DAY
from tweet_models.data.table import PostTable

# An author with at least this many posts is frequent: the author's posts can be ranked among themselves.
MIN_POSTS_PER_AUTHOR = 20
# The data is a timeline if at least this fraction of its posts is by authors who can be tracked over time.
MIN_TIMELINE_FRACTION = 0.8
# Without an author column, a higher posting rate indicates a scrape of many authors.
MAX_POSTS_PER_DAY = 100
# The number of bits for the day in a post fingerprint. Unix days fit in 20 bits until the year 4840.
DAY_BITS = 20
# Undated files have different authors if their mean log likes differ by more than this, a factor of 1.65.
MAX_LOG_LIKES_DIFFERENCE = 0.5


def is_timeline(posts: PostTable, is_kept: np.ndarray) -> bool:
    """Return whether the kept posts cover a few authors over time, as opposed to many authors over a short period."""
    is_dated = is_kept & (posts.timestamps > 0)
    if is_dated.sum() < is_kept.sum() / 2:
        return False
    timestamps, author_ids = posts.timestamps[is_dated], posts.author_ids[is_dated]
    if posts.has_authors:
        tracked_count = is_frequent_author(author_ids).sum()
    else:
        # Each inferred author is tested separately, as the combined rate of twenty accounts would resemble a scrape.
        timelines = [timestamps[author_ids == author_id] for author_id in np.unique(author_ids)]
        tracked_count = sum(len(timeline) for timeline in timelines if _is_single_author_rate(timeline))
    return bool(tracked_count / len(timestamps) >= MIN_TIMELINE_FRACTION)


def _is_single_author_rate(timestamps: np.ndarray) -> bool:
    """Return whether `timestamps` span at least a week at a daily posting rate that is plausible for one author."""
    days = timestamps // SECONDS_PER_DAY - timestamps.min() // SECONDS_PER_DAY
    same_day_counts = np.bincount(days)[days]
    return bool(np.ptp(timestamps) >= 7 * SECONDS_PER_DAY and np.median(same_day_counts) <= MAX_POSTS_PER_DAY)


def is_frequent_author(author_ids: np.ndarray) -> np.ndarray:
    """Return whether each post's author has at least `MIN_POSTS_PER_AUTHOR` posts."""
    return np.bincount(author_ids)[author_ids] >= MIN_POSTS_PER_AUTHOR


@dataclass(frozen=True)
class _SingleAuthorFile:
    """The statistics of a file whose posts have one author. The arrays have one entry per row of the file."""

    author_id: int  # -1 while unknown
    rows: np.ndarray
    timestamps: np.ndarray
    fingerprints: np.ndarray  # equal for the same text on the same day
    start_time: int  # 0, like `end_time`, if the file has no dates
    end_time: int
    mean_log_likes: float

    def has_conflict(self, other: _SingleAuthorFile) -> bool:
        """Return whether the files overlap in time or, if both are undated, differ in their level of likes."""
        if self.end_time or other.end_time:
            return self.start_time < other.end_time and other.start_time < self.end_time
        has_enough_posts = min(len(self.rows), len(other.rows)) >= MIN_POSTS_PER_AUTHOR
        return has_enough_posts and abs(self.mean_log_likes - other.mean_log_likes) > MAX_LOG_LIKES_DIFFERENCE

    def has_shared_posts(self, other: _SingleAuthorFile) -> bool:
        """Return whether over a quarter of either file's posts from their common period are in both files.

        A few shared posts are not sufficient, because different authors may post the same greeting on the same day.
        """
        period = max(self.start_time, other.start_time), min(self.end_time, other.end_time)
        fingerprints, other_fingerprints = self._get_fingerprints(*period), other._get_fingerprints(*period)
        shared_count = len(np.intersect1d(fingerprints, other_fingerprints))
        return shared_count > min(len(fingerprints), len(other_fingerprints)) / 4

    def _get_fingerprints(self, start_time: int, end_time: int) -> np.ndarray:
        return self.fingerprints[(self.timestamps >= start_time) & (self.timestamps <= end_time)]


def infer_author_ids(posts: PostTable, text_keys: np.ndarray) -> np.ndarray:
    """Return a non-negative author ID for each row. `text_keys` is equal for duplicate texts.

    Files without an author column count as one author, unless their periods or like counts conflict.
    """
    author_ids = encode_categories(posts.audiences).astype(np.int64)
    named_author_count = int(author_ids.max()) + 1
    if (author_ids < 0).any() and np.ptp(posts.file_ids):
        files = list(_iter_single_author_files(posts, author_ids, text_keys))
        assigned_files = [file for file in files if file.author_id >= 0]
        anonymous_files = [file for file in files if file.author_id < 0]
        for file in sorted(anonymous_files, key=lambda file: file.start_time):
            author_id = _infer_file_author(file, assigned_files, named_author_count)
            author_ids[file.rows] = author_id
            assigned_files.append(replace(file, author_id=author_id))
    return np.where(author_ids < 0, author_ids.max() + 1, author_ids)


def _iter_single_author_files(
    posts: PostTable, author_ids: np.ndarray, text_keys: np.ndarray
) -> Iterator[_SingleAuthorFile]:
    """Yield the statistics of each file whose rows all have the same author ID, which may be -1."""
    fingerprints = (text_keys.astype(np.int64) << DAY_BITS) | (posts.timestamps // SECONDS_PER_DAY)
    likes = posts.like_counts / posts.count_unit
    order = np.argsort(posts.file_ids, kind="stable")
    file_boundaries = np.flatnonzero(np.diff(posts.file_ids[order])) + 1
    for rows in np.split(order, file_boundaries):
        if len(np.unique(author_ids[rows])) == 1:
            author_id, timestamps = author_ids[rows[0]], posts.timestamps[rows]
            known_timestamps = timestamps[timestamps > 0]
            start, end = (known_timestamps.min(), known_timestamps.max()) if len(known_timestamps) else (0, 0)
            mean_log_likes = float(np.log1p(likes[rows]).mean())
            yield _SingleAuthorFile(author_id, rows, timestamps, fingerprints[rows], start, end, mean_log_likes)


def _infer_file_author(
    file: _SingleAuthorFile, assigned_files: list[_SingleAuthorFile], named_author_count: int
) -> int:
    """Return the author ID for a file without an author column.

    In order of preference, it is the author of a conflicting file that has the same posts, an anonymous author
    without a conflicting file, or a new ID. The IDs of anonymous authors start at `named_author_count`.
    """
    conflicting_files = [other for other in assigned_files if file.has_conflict(other)]
    for other in conflicting_files:
        if file.has_shared_posts(other):
            return other.author_id
    conflicting_ids = {other.author_id for other in conflicting_files}
    anonymous_ids = [other.author_id for other in assigned_files if other.author_id >= named_author_count]
    new_id = max(anonymous_ids) + 1 if anonymous_ids else named_author_count
    return next((author_id for author_id in anonymous_ids if author_id not in conflicting_ids), new_id)
