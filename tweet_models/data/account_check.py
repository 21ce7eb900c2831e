"""Detect that a newer export is another account's, before an update merges it with a model's posts."""

from dataclasses import replace

import numpy as np
import pyarrow.compute as pc
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import roc_auc_score

from tweet_models.data.arrow_utils import truncate_texts
from tweet_models.data.authors import (
    MIN_POSTS_PER_AUTHOR,
    MIN_TIMELINE_FRACTION,
    infer_author_ids,
    is_frequent_author,
    is_timeline,
)
from tweet_models.data.filtering import compute_text_keys, has_common_id, match_posts
from tweet_models.data.labeling import MIN_GROUP_SIZE
from tweet_models.data.table import PostTable
from tweet_models.utils.formatting import format_number

# The number of posts of each export, nearest in time to the other export, whose words and whose likes are compared.
TEXT_SAMPLE_SIZE, LIKES_SAMPLE_SIZE = 200, 50
MAX_TEXT_CHARACTERS = 2_000
# A link's host, a word with any `@` or `#`, or one other character.
TOKEN_PATTERN = r"https?://[^/\s]+|[@#]?\w+|[^\w\s]"
# The distance between two sets of posts is the AUC of telling them apart, plus this weight for each factor of 10
# between their median likes.
LIKES_RATIO_WEIGHT = 0.1
# The largest distance within one account. It is lower for posts of the same period, as an account changes over time.
MAX_DISTANCE, MAX_CONCURRENT_DISTANCE = 1.0, 0.85
# Too few posts for that AUC are another account's if the median likes differ by this factor.
MAX_LIKES_RATIO = 30


def find_account_mismatch(old_posts: PostTable, new_posts: PostTable) -> str | None:
    """Return a clause that states why some of `new_posts` are not by an author of `old_posts`, or else None.

    The result is always None if `old_posts` is a scrape, to which any author may be added.
    """
    new_posts = new_posts[~new_posts.is_private & ~new_posts.is_repost & np.asarray(new_posts.likes.is_valid())]
    if not (len(old_posts) and len(new_posts)) or _is_scrape(old_posts):
        return None
    author_ids = infer_author_ids(new_posts, compute_text_keys(new_posts.texts))
    post_counts = np.bincount(author_ids)
    # A few posts by other authors, such as quoted ones, are dropped in labeling.
    for author_id in np.flatnonzero(post_counts >= min(MIN_GROUP_SIZE, int(post_counts.max()))):
        if mismatch := _check_author(old_posts, new_posts[author_ids == author_id]):
            return mismatch
    return None


def _is_scrape(posts: PostTable) -> bool:
    """Return whether `posts` are by many infrequent authors or, without names, too dense in time for one author."""
    if posts.has_authors:
        return bool(is_frequent_author(posts.author_ids).mean() < MIN_TIMELINE_FRACTION)
    return bool(posts.timestamps.any()) and not is_timeline(posts, np.ones(len(posts), bool))


def _check_author(old_posts: PostTable, new_posts: PostTable) -> str | None:
    """Return why the single author of `new_posts` matches no author of `old_posts`, or None if one matches."""
    if old_posts.has_authors and new_posts.has_authors:
        old_names, new_name = pc.unique(old_posts.audiences.drop_null()).to_pylist(), new_posts.audiences[0].as_py()
        if new_name in old_names or has_common_id(new_posts, old_posts):  # A renamed account keeps its post IDs.
            return None
        return f"they are by {new_name!r}, and the model's are by {', '.join(map(repr, old_names[:5]))}"
    old_authors = [old_posts[old_posts.author_ids == author_id] for author_id in np.unique(old_posts.author_ids)]
    mismatches = [_compare_contents(posts, new_posts) for posts in old_authors]
    return mismatches[0] if all(mismatches) else None


def _compare_contents(old_posts: PostTable, new_posts: PostTable) -> str | None:
    """Return why two authors' posts, of which one set is unnamed, cannot be by one author, or None if they can."""
    old_overlap, new_overlap = _select_period(old_posts, new_posts), _select_period(new_posts, old_posts)
    overlap_size = min(len(old_overlap), len(new_overlap))
    # A few shared posts are not sufficient, because different authors may post the same greeting.
    if (match_posts(new_posts, old_posts) >= 0).sum() > overlap_size / 4 > 0:
        return None
    is_concurrent = old_posts.timestamps.any() and overlap_size >= MIN_POSTS_PER_AUTHOR
    if is_concurrent:
        old_posts, new_posts = old_overlap, new_overlap

    old_sample, new_sample = _select_nearest(old_posts, new_posts), _select_nearest(new_posts, old_posts)
    old_likes, new_likes = (np.median(posts.like_counts[:LIKES_SAMPLE_SIZE]) for posts in (old_sample, new_sample))
    log_ratio = abs(np.log10((old_likes + old_posts.count_unit) / (new_likes + old_posts.count_unit)))
    likes_clause = f"their median engagement is {format_number(new_likes)}, against {format_number(old_likes)} before"
    if (sample_size := min(len(old_sample), len(new_sample))) < MIN_POSTS_PER_AUTHOR:
        return likes_clause if sample_size >= MIN_GROUP_SIZE and 10**log_ratio > MAX_LIKES_RATIO else None
    distance = _compute_separation_auc(old_sample, new_sample) + LIKES_RATIO_WEIGHT * log_ratio
    is_distinct = distance > (MAX_CONCURRENT_DISTANCE if is_concurrent else MAX_DISTANCE)
    return f"they are worded differently, and {likes_clause}" if is_distinct else None


def _select_period(posts: PostTable, other_posts: PostTable) -> PostTable:
    """Return the `posts` between the first and the last of `other_posts`. Undated posts all have the same time."""
    return posts[
        (posts.timestamps >= other_posts.timestamps.min()) & (posts.timestamps <= other_posts.timestamps.max())
    ]


def _select_nearest(posts: PostTable, other_posts: PostTable) -> PostTable:
    """Return up to `TEXT_SAMPLE_SIZE` of `posts`, truncated, in order of distance from the time of `other_posts`."""
    reference_time = np.median(other_posts.timestamps) or posts.timestamps.max()  # Undated posts are taken as new.
    order = np.argsort(np.abs(posts.timestamps - reference_time), kind="stable")
    sample = posts[order[:TEXT_SAMPLE_SIZE]]
    return replace(sample, texts=truncate_texts(sample.texts, MAX_TEXT_CHARACTERS))


def _compute_separation_auc(old_posts: PostTable, new_posts: PostTable) -> float:
    """Return the AUC of assigning each post to the set whose other posts have the higher mean TF-IDF similarity."""
    texts = [f"_ {text}" for text in old_posts.to_text_list() + new_posts.to_text_list()]  # No text may be empty.
    vectors = TfidfVectorizer(token_pattern=TOKEN_PATTERN, binary=True).fit_transform(texts)
    similarities, is_new = (vectors @ vectors.T).toarray(), np.arange(len(texts)) >= len(old_posts)
    np.fill_diagonal(similarities, np.nan)
    margins = np.nanmean(similarities[:, is_new], axis=1) - np.nanmean(similarities[:, ~is_new], axis=1)
    return float(roc_auc_score(is_new, margins.round(9)))
