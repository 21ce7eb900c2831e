"""Rank values within groups, and within windows of the nearest posts in time. Group IDs are non-negative integers."""

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view

from tweet_models.data.label_rule import NEIGHBOR_COUNT

# The relative rule's window, which holds a post and its neighbors.
WINDOW_SIZE = NEIGHBOR_COUNT + 1
# Windows are compared in blocks of this many rows, with int8 results, so that the comparisons stay in the CPU cache.
WINDOW_BLOCK_SIZE = 4_096
# The offset between groups in a composite sort key. It exceeds any time span: 2**35 seconds is about 1,000 years.
GROUP_STRIDE_SECONDS = 1 << 35


def compute_group_quantiles(group_ids: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return each row's quantile within its group, `(rank - 0.5) / group size`. Ties are broken by row order."""
    ranks = pd.Series(values).groupby(group_ids).rank(method="first").to_numpy()
    return (ranks - 0.5) / np.bincount(group_ids)[group_ids]


def compute_percentile_ranks(values: np.ndarray, group_ids: np.ndarray) -> np.ndarray:
    """Return the fraction of the other rows in each row's group that have a lower value. Ties count half."""
    ranks = pd.Series(values).groupby(group_ids).rank(method="average", na_option="bottom").to_numpy()
    return (ranks - 1) / np.maximum(np.bincount(group_ids)[group_ids] - 1, 1)


def compute_rolling_ranks(likes: np.ndarray, timestamps: np.ndarray, group_ids: np.ndarray) -> np.ndarray:
    """Return the fraction of each post's neighbors that have fewer likes. Ties count half.

    The neighbors are the `NEIGHBOR_COUNT` posts of the same group that are nearest in time.
    """
    order, window_starts, window_sizes = _find_nearest_windows(timestamps, group_ids)
    neighbor_counts = np.maximum(window_sizes - 1, 1)
    ranks = np.empty(len(likes))
    ranks[order] = 0.5 + _count_net_wins(likes[order], window_starts, window_sizes) / (2 * neighbor_counts)
    return ranks


def compute_window_medians(likes: np.ndarray, timestamps: np.ndarray, group_ids: np.ndarray) -> np.ndarray:
    """Return the median likes of each post and its neighbors, which are those of `compute_rolling_ranks`."""
    order, window_starts, window_sizes = _find_nearest_windows(timestamps, group_ids)
    # Each window is the trailing window of its last post, which is shorter only in a group smaller than a window.
    trailing_medians = pd.Series(likes[order]).groupby(group_ids[order]).rolling(WINDOW_SIZE, min_periods=1).median()
    medians = np.empty(len(likes))
    medians[order] = trailing_medians.to_numpy()[window_starts + window_sizes - 1]
    return medians


def _find_nearest_windows(timestamps: np.ndarray, group_ids: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the order of the posts by group and time and, in that order, the start and size of each one's window."""
    # This composite key orders by group and then by time, so that one sort and one search cover all groups.
    sort_keys = group_ids.astype(np.int64) * GROUP_STRIDE_SECONDS + timestamps - timestamps.min(initial=0)
    order = np.argsort(sort_keys, kind="stable")
    sorted_keys, group_ids = sort_keys[order], group_ids[order]
    # A window advances when the post is nearer to the entering post than to the leaving one, that is, past their
    # midpoint. Both sides of the comparison are doubled to keep it in integers.
    doubled_midpoints = sorted_keys[:-WINDOW_SIZE] + sorted_keys[WINDOW_SIZE:]
    min_starts = np.searchsorted(doubled_midpoints, 2 * sorted_keys, side="left")
    max_starts = np.searchsorted(doubled_midpoints, 2 * sorted_keys, side="right")
    # Ties, such as posts dated with the same day, are broken in favor of the window that is centered on the post.
    starts = np.clip(np.arange(len(sorted_keys)) - WINDOW_SIZE // 2, min_starts, max_starts)

    group_starts = np.searchsorted(group_ids, group_ids)
    group_sizes = np.bincount(group_ids)[group_ids]
    window_sizes = np.minimum(group_sizes, WINDOW_SIZE)
    return order, np.clip(starts, group_starts, group_starts + group_sizes - window_sizes), window_sizes


def _count_net_wins(likes: np.ndarray, window_starts: np.ndarray, window_sizes: np.ndarray) -> np.ndarray:
    """Return the number of posts in each post's window that have fewer likes, minus the number that have more."""
    windows = sliding_window_view(np.pad(likes, (0, WINDOW_SIZE)), WINDOW_SIZE)
    net_wins = np.empty(len(likes), np.int8)
    for block_start in range(0, len(likes), WINDOW_BLOCK_SIZE):
        rows = slice(block_start, block_start + WINDOW_BLOCK_SIZE)
        post_likes, window_likes = likes[rows, None], windows[window_starts[rows]]  # (rows, 1), (rows, WINDOW_SIZE)
        signs = (post_likes > window_likes).view(np.int8) - (post_likes < window_likes).view(np.int8)
        is_in_window = np.arange(WINDOW_SIZE) < window_sizes[rows, None]
        net_wins[rows] = (signs * is_in_window).sum(axis=1, dtype=np.int8)
    return net_wins
