"""Drop unusable and duplicate rows before labeling, and count the dropped rows by reason.

A row is unusable if it does not show how its author's writing was received, such as a repost or a post without a
like count. A duplicate is either the same post in overlapping exports, or the same text posted more than once.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tweet_models.arguments import ATTACHMENT_TOKEN_PATTERN
from tweet_models.data.arrow_utils import encode_categories, match_regex
from tweet_models.data.loading import FileInfo, LoadedData
from tweet_models.data.parsers.dates import SECONDS_PER_DAY
from tweet_models.data.schema.attachments import PHOTO, QUOTE, VIDEO, has_attachment
from tweet_models.data.table import PostTable
from tweet_models.exceptions import Message, Parameter, UserError
from tweet_models.utils.runtime import map_in_threads

# A URL, or the attachment placeholder that replaces one.
LINK_PATTERN = rf"https?://\S+|{ATTACHMENT_TOKEN_PATTERN}"
MENTIONS_PATTERN = r"@\w+(?:\s+@\w+)*"
IRREGULAR_WHITESPACE_PATTERN = r"[\s\pZ]{2,}|[\t\r\n\xa0]"
# A post ID. Shorter values are row numbers, and a value in scientific notation has been rounded by a spreadsheet.
VALID_ID_PATTERN = r"^(\d{8,}|[\w:/.@-]*[a-df-zA-DF-Z][\w:/.@-]{7,})$"
# An ID rounded by a spreadsheet, which keeps at most 15 digits and writes zeros for the rest.
ROUNDED_ID_PATTERN = r"^\d{9,}000$"
# How much the timestamps of one post can differ between files: an export may give only the day, in a time zone
# that is up to 14 hours away.
CROSS_FILE_TOLERANCE_SECONDS = SECONDS_PER_DAY + 14 * 3_600
HASH_CHUNK_SIZE = 20_000


class RowFilter:
    """A mask of the rows that are kept, and the number of dropped rows under the first reason that applied."""

    def __init__(self, row_count: int) -> None:
        self.is_kept = np.ones(row_count, bool)
        self.dropped: Counter[str] = Counter()

    def drop(self, reason: str, mask: np.ndarray | pa.ChunkedArray) -> None:
        """Drop the rows in `mask`, and count those that were still kept under `reason`."""
        is_newly_dropped = self.is_kept & np.asarray(mask)
        if is_newly_dropped.any():
            self.dropped[reason] += int(is_newly_dropped.sum())
            self.is_kept &= ~is_newly_dropped

    def keep_first(self, reason: str, group_ids: np.ndarray, sort_keys: Sequence[np.ndarray]) -> None:
        """Keep only the first row of each group in ascending order of `sort_keys`. The ID -1 means no group."""
        rows = find_non_singleton_rows(group_ids, self.is_kept)
        keys = [key[rows] for key in (group_ids, *sort_keys)]
        rows = rows[np.lexsort(keys[::-1])]  # `lexsort` takes the primary key last.
        is_duplicate = np.zeros_like(self.is_kept)
        is_duplicate[rows[1:]] = np.diff(group_ids[rows]) == 0
        self.drop(reason, is_duplicate)

    def require_rows(self) -> None:
        """Raise a `UserError` if every row has been dropped."""
        if not self.is_kept.any():
            cause = f"No posts remain after filtering ({format_drop_counts(self.dropped)})."
            raise UserError(cause, hint="Use an export with more original posts.")


def format_drop_counts(dropped: Mapping[str, int]) -> str:
    """Format row counts by reason, as in `repost: 1,200, reply: 3`."""
    return ", ".join(f"{reason}: {count:,}" for reason, count in dropped.items())


def drop_unusable(loaded: LoadedData, *, include_replies: bool) -> RowFilter:
    """Return a filter that drops private posts, reposts, empty posts and posts without a label or like count.

    Replies are dropped too, unless `include_replies` is true.
    """
    posts = loaded.posts
    row_filter = RowFilter(len(posts))
    row_filter.drop("private", _propagate_private_flags(posts))
    row_filter.drop("repost", posts.is_repost)
    row_filter.drop("empty text", is_blank(posts.texts) & ~has_attachment(posts.attachments, PHOTO, VIDEO, QUOTE))
    if not include_replies:
        row_filter.drop("reply", posts.is_reply)
    if posts.raw_labels is not None:
        row_filter.drop("no label", posts.raw_labels.is_null())
    else:
        _require_likes_columns(loaded.files)
        row_filter.drop("no like count", posts.likes.is_null())
    row_filter.require_rows()
    return row_filter


def _propagate_private_flags(posts: PostTable) -> np.ndarray:
    """Return a mask of the private posts and of their copies, which another export may show as public."""
    if not posts.is_private.any():
        return posts.is_private
    private_posts = posts[posts.is_private]
    private_rows = _match_texts(posts, private_posts)
    # Within one file, an equal text with another ID is another post.
    has_private_text = (private_rows >= 0) & (private_posts.file_ids[private_rows] != posts.file_ids)
    return posts.is_private | (_match_keys(posts, private_posts, compute_id_keys) >= 0) | has_private_text


def match_posts(posts: PostTable, candidates: PostTable) -> np.ndarray:
    """Return the index of the candidate with each post's ID or else its text. -1 means no match."""
    indices = _match_keys(posts, candidates, compute_id_keys)
    return np.where(indices >= 0, indices, _match_texts(posts, candidates))


def has_common_id(posts: PostTable, other_posts: PostTable) -> bool:
    """Return whether a valid post ID occurs in both tables."""
    return bool((_match_keys(posts, other_posts, compute_id_keys) >= 0).any())


def _match_texts(posts: PostTable, candidates: PostTable) -> np.ndarray:
    return _match_keys(posts, candidates, lambda table: _group_duplicate_texts(table, compute_text_keys(table.texts)))


def _match_keys(posts: PostTable, candidates: PostTable, compute_keys: Callable[[PostTable], np.ndarray]) -> np.ndarray:
    """Return the index of the candidate with each post's key, or -1. `compute_keys` receives both tables as one."""
    keys = compute_keys(PostTable.concat([replace(table, raw_labels=None) for table in (candidates, posts)]))
    indices_by_key = np.full(keys.max(initial=0) + 2, -1)
    indices_by_key[keys[: len(candidates)]] = np.arange(len(candidates))
    indices_by_key[-1] = -1  # The key -1 matches nothing.
    return indices_by_key[keys[len(candidates) :]]


def _require_likes_columns(files: Sequence[FileInfo]) -> None:
    """Raise a `UserError` for the first file without a likes column, including its detection note if it has one."""
    for file in files:
        if "likes" not in file.columns:
            cause, note = f"{file.name} has text but no like counts.", file.notes.get("likes")
            hint = Message(
                "Use an export that has them, such as a current X archive or analytics by post, or set {} or {}.",
                Parameter("likes_column"),
                Parameter("label_column"),
            )
            raise UserError(Message.from_items([cause, note]) if note else cause, value=file.name, hint=hint)


def drop_duplicates(
    row_filter: RowFilter, posts: PostTable, source_splits: np.ndarray, is_stored: np.ndarray
) -> np.ndarray:
    """Keep one row per post ID and one per group of duplicate texts, and return `compute_text_keys` for reuse.

    `source_splits` is the `Split` of each row's input file. A held-out row takes precedence over its duplicates in
    the training data. `is_stored` marks the rows that come from a previous model.
    """
    with ThreadPoolExecutor(1) as pool:  # Arrow releases the GIL, so both keys are computed in parallel.
        id_keys_future = pool.submit(compute_id_keys, posts)
        text_keys = compute_text_keys(posts.texts)
    # In each sort key, the row with the lowest value is kept.
    held_out_first, dated_first = -source_splits, posts.timestamps == 0
    latest_value_first = _build_recency_keys(posts, is_stored)
    latest_edit_first = -_rank_versions(posts.versions)
    sort_keys = [held_out_first, dated_first, latest_edit_first, *latest_value_first]
    row_filter.keep_first("same post again", id_keys_future.result(), sort_keys)

    text_group_ids = _group_duplicate_texts(posts, text_keys)
    is_later_posting = _is_later_posting(posts, text_group_ids, row_filter.is_kept)
    sort_keys = [held_out_first, dated_first, is_later_posting, *latest_value_first, posts.timestamps]
    row_filter.keep_first("duplicate text", text_group_ids, sort_keys)
    return text_keys


def _build_recency_keys(posts: PostTable, is_stored: np.ndarray) -> list[np.ndarray]:
    """Return sort keys that order the copies of a post from the most recently exported to the least."""
    highest_first = -posts.like_counts  # Counts accumulate, so the highest is the most recent.
    if posts.raw_labels is not None:
        return [is_stored, highest_first]
    if posts.has_rates:  # A rate may rise or fall, so the export that extends further in time decides.
        return [is_stored, -compute_file_end_times(posts), -posts.file_ids, highest_first]
    return [highest_first]


def compute_file_end_times(posts: PostTable) -> np.ndarray:
    """Return, for each row, the timestamp of the latest post in its file."""
    _, file_indices = np.unique(posts.file_ids, return_inverse=True)
    end_times = np.zeros(len(posts), np.int64)
    np.maximum.at(end_times, file_indices, posts.timestamps)
    return end_times[file_indices]


def _rank_versions(versions: pa.ChunkedArray) -> np.ndarray:
    """Return the dense rank of each version of an edited post, so that the latest ranks highest and null lowest.

    A version is an edit timestamp or a zero-padded ID, so string order is chronological order.
    """
    if versions.null_count == len(versions):
        return np.zeros(len(versions), int)
    return pc.rank(versions.fill_null(""), tiebreaker="dense").to_numpy().astype(int)


def _group_duplicate_texts(posts: PostTable, text_keys: np.ndarray) -> np.ndarray:
    """Return a group ID that is equal for rows with a duplicate text, or -1 for rows that cannot be compared.

    A text sent to several networks counts as a separate post for each audience, that is, each author on a network.
    Posts without text, such as photos, are duplicates only if their timestamps are equal and include a time of day.
    """
    has_no_text = is_blank(posts.texts)
    if not (posts.has_networks or has_no_text.any()):
        return text_keys
    audience_ids = np.where(np.asarray(posts.networks.is_valid()), encode_categories(posts.audiences), -1)
    composite_keys = np.c_[text_keys, audience_ids, posts.timestamps * has_no_text]
    _, group_ids = np.unique(composite_keys, axis=0, return_inverse=True)
    return np.where(has_no_text & (posts.timestamps % SECONDS_PER_DAY == 0), -1, group_ids)


def _is_later_posting(posts: PostTable, group_ids: np.ndarray, is_kept: np.ndarray) -> np.ndarray:
    """Return whether each row is a later posting of its group's text, as opposed to a record of the first posting."""
    rows = find_non_singleton_rows(group_ids, is_kept & (posts.timestamps > 0))
    rows = rows[np.lexsort((posts.timestamps[rows], group_ids[rows]))]
    earliest_rows = rows[np.searchsorted(group_ids[rows], group_ids[rows])]
    # The earliest timestamp may have been truncated to the minute.
    same_file_tolerance_seconds = np.where(posts.timestamps[earliest_rows] % 60 == 0, 60, 1)
    is_same_file = posts.file_ids[rows] == posts.file_ids[earliest_rows]
    tolerance_seconds = np.where(is_same_file, same_file_tolerance_seconds, CROSS_FILE_TOLERANCE_SECONDS)
    is_later = np.zeros(len(posts), bool)
    is_later[rows] = posts.timestamps[rows] - posts.timestamps[earliest_rows] >= tolerance_seconds
    return is_later


def find_non_singleton_rows(group_ids: np.ndarray, is_kept: np.ndarray) -> np.ndarray:
    """Return the indices of the kept rows whose group has another kept row.

    Most rows are singletons, so excluding them makes the callers' sorts cheap.
    """
    rows = np.flatnonzero(is_kept & (group_ids >= 0))
    return rows[np.bincount(group_ids[rows])[group_ids[rows]] > 1]


def is_blank(texts: pa.ChunkedArray) -> np.ndarray:
    """Return whether each text is null, empty or only whitespace."""
    return ~np.asarray(match_regex(texts, r"[^\s\pZ]"))


def compute_text_keys(texts: pa.ChunkedArray) -> np.ndarray:
    """Return consecutive integer keys that are equal where the results of `hash_texts` are equal."""
    return encode_categories(pa.chunked_array([hash_texts(texts)]))


def hash_texts(texts: pa.ChunkedArray) -> np.ndarray:
    """Return a 64-bit hash of each text that ignores case, links, mentions and whitespace.

    A text that consists only of links and mentions is hashed with its links. The hashes are stable within a process
    but differ between processes.
    """

    def hash_chunk(chunk: pa.Array) -> np.ndarray:
        normalized = pc.utf8_lower(chunk)
        for pattern, replacement in ((LINK_PATTERN, ""), (MENTIONS_PATTERN, "@"), (IRREGULAR_WHITESPACE_PATTERN, " ")):
            normalized = pc.replace_substring_regex(normalized, pattern, replacement)
        normalized = pc.utf8_trim_whitespace(normalized)
        is_link_only = pc.and_(pc.is_in(normalized, pa.array(["", "@"])), pc.match_substring(chunk, "/"))
        normalized = pc.if_else(is_link_only, pc.utf8_trim_whitespace(chunk), normalized)
        # A hash takes eight bytes per text, whereas the normalized texts would be a second copy of the corpus.
        return np.fromiter(map(hash, normalized.cast(pa.binary()).to_numpy(zero_copy_only=False)), np.int64, len(chunk))

    chunks = [array[i : i + HASH_CHUNK_SIZE] for array in texts.chunks for i in range(0, len(array), HASH_CHUNK_SIZE)]
    return np.concatenate([np.empty(0, np.int64), *map_in_threads(hash_chunk, chunks)])


def compute_id_keys(posts: PostTable) -> np.ndarray:
    """Return an integer key for each post ID, or -1 where the ID is missing, a row number or rounded."""
    keys = encode_categories(posts.ids)
    # An ID that an edit refers to is exact, even if it ends in zeros.
    is_edited = np.isin(keys, keys[np.asarray(posts.versions.is_valid())])
    is_rounded = np.asarray(match_regex(posts.ids, ROUNDED_ID_PATTERN)) & ~is_edited
    return np.where(np.asarray(match_regex(posts.ids, VALID_ID_PATTERN)) & ~is_rounded, keys, -1)
