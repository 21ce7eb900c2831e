"""Merge a newer export with a model's stored posts, for `update_classifier`."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tweet_models.arguments import DataOptions, DataSource
from tweet_models.data.filtering import compute_file_end_times, has_common_id, match_posts
from tweet_models.data.label_rule import LabelRule, TaskType
from tweet_models.data.labeling import SETTLING_SECONDS, LabelingResult, label_posts
from tweet_models.data.loading import FileInfo, LoadedData
from tweet_models.data.preparation import combine_pairs
from tweet_models.data.table import LabeledPosts, PostTable
from tweet_models.data.user_labels import PairRow, filter_pairs, iter_pair_rows
from tweet_models.exceptions import Message, Parameter, UserError


class Changes(NamedTuple):
    """The row counts by which merged data differs from the stored posts."""

    added: int
    corrected: int = 0  # stored rows whose metric, label or text has changed
    removed: int = 0  # stored rows that are no longer usable, such as those that have become private


def merge_posts(
    stored: LabeledPosts, pending: PostTable | None, rule: LabelRule, loaded: LoadedData, options: DataOptions
) -> tuple[LabelingResult, Changes]:
    """Label `loaded` together with a model's `stored` posts, as if both had been loaded at once.

    `rule` is the rule that labeled `stored`. Each of the model's `pending` posts stays pending, unless `loaded` has
    its final like count.
    """
    old_posts, new_posts = _restore_loaded_fields(stored, rule), loaded.posts
    if pending:
        new_posts, pending = _settle_pending_posts(new_posts, pending)
    stored_rows = match_posts(new_posts, old_posts)
    stored_dates = old_posts.dates.take(pa.array(stored_rows, mask=stored_rows < 0))
    new_posts = replace(new_posts, dates=pc.coalesce(new_posts.dates, stored_dates))
    if rule.needs_dates:
        _require_dates(new_posts[stored_rows < 0])

    stored_file = FileInfo("the stored posts", {"likes": rule.metric_name}, {}, platform=rule.platform)
    combined = LoadedData.concat([replace(loaded, posts=new_posts), LoadedData(old_posts, [stored_file])])
    if not np.ptp(stored.author_ids):
        is_renamed = new_posts.has_authors and has_common_id(new_posts, old_posts)
        combined = replace(combined, posts=_unify_author(combined.posts, new_posts if is_renamed else combined.posts))
    is_stored = np.arange(len(combined.posts)) >= len(new_posts)
    is_settled = np.r_[stored_rows >= 0, np.ones(len(old_posts), bool)]
    labeled = label_posts(combined, options, is_stored=is_stored, is_settled=is_settled)
    pending_tables = [posts for posts in (pending, labeled.pending) if posts]
    labeled = replace(labeled, pending=PostTable.concat(pending_tables) if pending_tables else None)
    return labeled, _count_changes(combined.posts[labeled.is_kept], old_posts)


def merge_pairs(stored: LabeledPosts | None, data: DataSource) -> tuple[LabelingResult, Changes]:
    """Combine the `stored` A/B pairs with those in `data`, which replace stored pairs that have the same texts."""
    old_rows = _to_pair_rows(stored) if stored else []
    pair_tables, dropped = filter_pairs([[*iter_pair_rows(data), *old_rows]])
    old, new = ({row.key: row.winner for row in rows} for rows in (old_rows, _to_pair_rows(pair_tables[0])))
    corrected_count = sum(old[key] != new[key] for key in old.keys() & new.keys())
    changes = Changes(len(new.keys() - old.keys()), corrected_count, len(old.keys() - new.keys()))
    return combine_pairs(pair_tables, dropped), changes


def _to_pair_rows(pairs: LabeledPosts) -> list[PairRow]:
    texts, first_wins = pairs.to_text_list(), pairs.targets.class_ids.tolist()
    return [
        PairRow(*row, is_private=False)
        for row in zip(texts[::2], texts[1::2], [1 - won for won in first_wins], strict=True)
    ]


def _restore_loaded_fields(stored: LabeledPosts, rule: LabelRule) -> PostTable:
    """Return `stored` as `load_data` would return it."""
    raw_labels = stored.raw_labels
    if rule.kind == "column" and rule.task_type is TaskType.SINGLE_LABEL:  # Pre-split data has only class IDs.
        raw_labels = pa.chunked_array([pa.array(rule.labels).take(stored.targets.class_ids)])
    # Each stored author is treated as one file, so that authors who were inferred to be distinct remain distinct.
    return replace(stored.remove_placeholders(), raw_labels=raw_labels, file_ids=stored.author_ids)


def _settle_pending_posts(new_posts: PostTable, pending: PostTable) -> tuple[PostTable, PostTable]:
    """Return `new_posts` without premature copies of `pending` posts, and the posts that remain pending.

    A copy is premature if it has no like count, or if its file ends before that count is final.
    """
    pending_rows = match_posts(new_posts, pending)
    is_final = compute_file_end_times(new_posts) - pending.timestamps[pending_rows] >= SETTLING_SECONDS
    is_resolved = new_posts.is_private | (is_final & np.asarray(new_posts.likes.is_valid()))
    is_still_pending = ~np.isin(np.arange(len(pending)), pending_rows[is_resolved])
    return new_posts[(pending_rows < 0) | is_resolved], pending[is_still_pending]


def _require_dates(unseen_posts: PostTable) -> None:
    """Raise a `UserError` if there are public posts, and none of them has a date."""
    timestamps = unseen_posts.timestamps[~unseen_posts.is_private]
    if len(timestamps) and not timestamps.any():
        raise UserError(
            f"The model orders its posts by time, and the {len(timestamps):,} new posts have no dates with a year.",
            hint=Message("Use an export that has them, or set {}.", Parameter("date_column")),
        )


def _unify_author(posts: PostTable, named_posts: PostTable) -> PostTable:
    """Attribute all of `posts` to the author of `named_posts`, if exactly one is named.

    Only some exports of an account include its name, and the name may have changed between two of them.
    """
    names = pc.unique(pc.utf8_lower(named_posts.authors).drop_null())
    return replace(posts, authors=pa.chunked_array([pa.repeat(names[0], len(posts))])) if len(names) == 1 else posts


def _count_changes(kept_posts: PostTable, old_posts: PostTable) -> Changes:
    stored_rows = match_posts(kept_posts, old_posts)
    is_matched = stored_rows >= 0
    current, previous = kept_posts[is_matched], old_posts[stored_rows[is_matched]]
    if current.raw_labels is None:
        has_new_target = current.like_counts != previous.like_counts
    else:
        has_new_target = np.asarray(pc.not_equal(current.raw_labels, previous.raw_labels))
    corrected_count = int((has_new_target | np.asarray(pc.not_equal(current.texts, previous.texts))).sum())
    return Changes(int((~is_matched).sum()), corrected_count, len(old_posts) - len(np.unique(stored_rows[is_matched])))
