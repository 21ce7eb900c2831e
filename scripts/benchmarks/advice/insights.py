"""Simulations of insights on real posts: false positives on shuffled likes, and power for an injected effect."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa

from tweet_models.advisor.insights import compute_insights
from tweet_models.data.splitting import Splits

# Of the latest `MAX_POST_COUNT` posts, `TREATED_FRACTION` get a suffix and `TRUE_FACTOR` times their likes.
MAX_POST_COUNT, TREATED_FRACTION, TRUE_FACTOR = 2_000, 0.1, 1.5
# Each key is the name of the finding that its suffix should produce.
INJECTED_SUFFIXES = {"“zorblat”": " zorblat", "An emoji": " 🌵"}


def run_null_trials(splits: Splits, trial_count: int) -> Iterator[bool]:
    """Shuffle the likes among the posts for each trial, and yield whether there is any finding."""
    posts, rng = splits.all_posts, np.random.default_rng(splits.row_count)
    for _ in range(trial_count):
        likes = posts.likes.take(rng.permutation(len(posts)))
        yield bool(compute_insights(replace(posts, likes=likes), splits.rule)["findings"])


def run_injection_trials(splits: Splits, name: str, trial_count: int) -> Iterator[tuple[bool, bool]]:
    """Inject the effect `name` for each trial, and yield whether it is detected and its interval covers the truth."""
    posts, rng = splits.all_posts.select_latest(MAX_POST_COUNT), np.random.default_rng(splits.row_count)
    # Existing emoji are removed, because their effect would be mixed with the injected one.
    base_texts = ["".join(character for character in text if character < "\u2190") for text in posts.to_text_list()]
    for _ in range(trial_count):
        is_treated = rng.random(len(posts)) < TREATED_FRACTION
        texts = [text + INJECTED_SUFFIXES[name] if is_treated[row] else text for row, text in enumerate(base_texts)]
        likes = (posts.like_counts * TRUE_FACTOR**is_treated + rng.random(len(posts))).astype(int)
        modified = replace(posts, texts=pa.chunked_array([texts]), likes=pa.chunked_array([likes]))
        matches = [item for item in compute_insights(modified, splits.rule)["findings"] if item["name"] == name]
        yield bool(matches), any(finding["low"] <= TRUE_FACTOR <= finding["high"] for finding in matches)
