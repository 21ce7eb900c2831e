"""A backtest of a model trained on the start of a timeline: its prediction intervals of likes, and its update."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from datasets import Dataset

from tweet_models import TweetScorer, load_tweets, train_classifier, update_classifier
from tweet_models.arguments import ClassifierPresetName, DataOptions
from tweet_models.data.parsers.dates import SECONDS_PER_DAY
from tweet_models.data.preparation import prepare_splits
from tweet_models.data.table import LabeledPosts
from tweet_models.evaluation.evaluator import compute_row_logits
from tweet_models.evaluation.metrics import compute_auc_from_logits

# Intervals are evaluated on this many posts after training. The baseline uses as many posts before them.
WINDOW_POST_COUNT = 100
# The model to be updated is trained on this fraction of the known posts. The update's data overlaps it by a week.
OLD_FRACTION, OVERLAP_SECONDS = 0.8, 7 * SECONDS_PER_DAY


class IntervalMetrics(NamedTuple):
    """The quality of 80% prediction intervals of log(likes + 1)."""

    coverage: float
    interval_score: float  # Lower is better.


@dataclass
class Backtest:
    """A timeline of which the first `known_fraction` of the posts are available for training.

    A validation run sets `known_fraction` low enough that it never evaluates the last fifth of the timeline.
    """

    path: Path
    known_fraction: float
    preset: ClassifierPresetName
    output_directory: Path

    def __post_init__(self) -> None:
        self.dataset = load_tweets(self.path)
        self.posts = prepare_splits(self.path, DataOptions()).all_posts.select_latest()
        self.scorer = TweetScorer.from_pretrained(self._train_model("all", self.known_fraction))

    def evaluate_intervals(self) -> tuple[IntervalMetrics, IntervalMetrics]:
        """Evaluate the model's intervals, and a baseline: the 10% and 90% quantiles of the last known posts."""
        cutoff = int((self.posts.timestamps <= self.scorer.rule.trained_until).sum())
        past, future = self.posts[cutoff - WINDOW_POST_COUNT : cutoff], self.posts[cutoff : cutoff + WINDOW_POST_COUNT]
        forecasts = [prediction["likes"] for prediction in self.scorer.predict(future.to_text_list())]
        model_bounds = np.log1p([[forecast["low"], forecast["high"]] for forecast in forecasts if forecast]).T
        baseline_bounds = np.quantile(np.log1p(past.like_counts), [0.1, 0.9])
        return _score_intervals(model_bounds, future), _score_intervals(baseline_bounds, future)

    def evaluate_update(self) -> tuple[float, float, float]:
        """Return three AUCs on the next fifth of the posts: of an old model, its update, and a retrained model."""
        old_fraction = OLD_FRACTION * self.known_fraction
        start, end = self._get_timestamp(old_fraction) - OVERLAP_SECONDS, self._get_timestamp(self.known_fraction)
        old_directory = self._train_model("old", old_fraction)
        update_classifier(old_directory, self._select_period(start, end), self.output_directory / "updated")
        known_count = int(self.known_fraction * len(self.posts))
        future = self.posts[known_count : known_count + known_count // 4]

        def evaluate_model(name: str) -> float:
            scorer = TweetScorer.from_pretrained(self.output_directory / name)
            return compute_auc_from_logits(compute_row_logits(scorer.predictor, future), future.targets.class_ids)

        return evaluate_model("old"), evaluate_model("updated"), evaluate_model("all")

    def _train_model(self, name: str, fraction: float) -> Path:
        """Train on the oldest `fraction` of the posts, and return the model's directory."""
        directory = self.output_directory / name
        train_classifier(self._select_period(0, self._get_timestamp(fraction)), directory, preset=self.preset)
        return directory

    def _get_timestamp(self, fraction: float) -> int:
        """Return the timestamp of the post that is `fraction` of the way through the timeline."""
        return int(self.posts.timestamps[int(fraction * len(self.posts))])

    def _select_period(self, start: int, end: int) -> Dataset:
        timestamps = np.array([date.timestamp() if date else 0 for date in self.dataset["created_at"]])
        return self.dataset.select(np.flatnonzero((start <= timestamps) & (timestamps < end)))


def _score_intervals(bounds: np.ndarray, posts: LabeledPosts) -> IntervalMetrics:
    """Compute coverage and the interval score (Gneiting and Raftery, 2007): the width plus 2 / 0.2 times any miss."""
    (low, high), log_likes = bounds, np.log1p(posts.like_counts)
    misses = np.maximum(low - log_likes, 0) + np.maximum(log_likes - high, 0)
    return IntervalMetrics(float(np.mean(misses == 0)), float(np.mean(high - low + 10 * misses)))
