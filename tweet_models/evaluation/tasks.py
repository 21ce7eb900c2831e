"""One strategy per task type: the targets, calibration, metrics and error examples that differ between them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import compress

import numpy as np
from scipy.special import logit

from tweet_models.data.label_rule import TaskType
from tweet_models.data.ranking import compute_percentile_ranks
from tweet_models.data.table import LabeledPosts, Targets
from tweet_models.evaluation.calibration import Calibration, fit_pairwise_scales, fit_single_label_calibration
from tweet_models.evaluation.metrics import (
    Estimate,
    MultiLabel,
    Regression,
    compute_auc_from_logits,
    compute_classification_metrics,
    compute_macro_auc_influence,
    compute_rank_correlation,
    compute_rank_correlation_influence,
    estimate_macro_auc,
    get_confidences_and_outcomes,
)
from tweet_models.evaluation.outputs import Metrics, PredictionExample
from tweet_models.evaluation.significance import ScoredPosts
from tweet_models.inference.backends import sigmoid, softmax
from tweet_models.utils.formatting import format_number

# The number of best and of worst predictions that a multi-label or regression report shows.
EXAMPLE_COUNT = 5
# Regression targets are clipped to this many standard deviations from their mean for fitting.
WINSORIZE_STANDARD_DEVIATIONS = 3.0
# The L2 penalty toward a regression's uncalibrated slope has the weight of a few posts.
SLOPE_L2_STRENGTH = 1.0

# Examples of correct predictions, and examples of incorrect ones.
Examples = tuple[list[PredictionExample], list[PredictionExample]]


class Task(ABC):
    """The operations of fitting and evaluation that depend on the task type.

    Targets and logits have shape (rows, labels) unless a method states otherwise.
    """

    score_name = "AUC"  # This names the metric that `compute_score` returns.

    @abstractmethod
    def build_training_targets(self, posts: LabeledPosts, label_count: int, soft_label_weight: float) -> np.ndarray:
        """Return the targets to fit. `soft_label_weight` moves labels derived from likes toward percentile ranks."""

    @abstractmethod
    def linearize_targets(self, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Map targets to logit space for a linear fit: the logits of the mean target, and each row's offset."""

    def to_contrasts(self, columns: np.ndarray) -> np.ndarray:
        """Reduce one column per label to the linearly independent columns that a linear fit solves for."""
        return columns

    def from_contrasts(self, contrasts: np.ndarray) -> np.ndarray:
        """Expand the output of `to_contrasts` to one column per label."""
        return contrasts

    def get_target_scale(self, posts: LabeledPosts) -> float:
        """Return the size, in the target's units, of an uncalibrated logit of 1."""
        return 1.0

    @abstractmethod
    def fit_calibration(self, posts: LabeledPosts, logits: np.ndarray, slope: float | None = None) -> Calibration:
        """Fit an affine calibration of `logits`, which has one row per text. Given `slope`, fit only the shift."""

    @abstractmethod
    def compute_constant_logits(self, posts: LabeledPosts, label_count: int) -> np.ndarray:
        """Return the logits, of shape (labels,), of a baseline that ignores the text."""

    @abstractmethod
    def compute_score(self, scored: ScoredPosts) -> float:
        """Return the ranking metric for model selection. Higher is better, and the logits may be uncalibrated."""

    @abstractmethod
    def compute_score_influence(self, scored: ScoredPosts) -> np.ndarray:
        """Return each row's first-order contribution to the sampling error of `compute_score`."""

    def estimate_score_difference(self, first: ScoredPosts, second: ScoredPosts) -> Estimate:
        """Estimate the score of `first` minus that of `second`. Both are of the same rows, so the test is paired."""
        influence = self.compute_score_influence(first) - self.compute_score_influence(second)
        difference = self.compute_score(first) - self.compute_score(second)
        min_class_size = int(np.unique(first.posts.targets.class_ids, return_counts=True)[1].min())
        return Estimate.from_influence(difference, influence, first.posts.cluster_ids, min_class_size - 1)

    @abstractmethod
    def compute_metrics(self, scored: ScoredPosts) -> Metrics:
        """Return all reported metrics of calibrated logits."""

    @abstractmethod
    def to_classification_views(self, scored: ScoredPosts) -> list[ScoredPosts]:
        """Recast `scored` as single-label problems. The list is empty if all rows have the same target."""

    @abstractmethod
    def fit_pairwise_scales(self, scored: ScoredPosts) -> list[float | None]:
        """Return each label's Bradley-Terry scale: the factor from a score margin to the log-odds of a win."""

    @abstractmethod
    def select_examples(self, scored: ScoredPosts, labels: Sequence[str], like_ratios: np.ndarray | None) -> Examples:
        """Select correct and incorrect predictions for a report.

        `like_ratios` holds each post's likes divided by the rolling median. It is None if likes are irrelevant.
        """

    def get_confidences_and_outcomes(self, scored: ScoredPosts) -> tuple[np.ndarray, np.ndarray] | None:
        """Return flat arrays of predicted probabilities and binary outcomes, or None if there are no probabilities."""
        return None


class SingleLabelTask(Task):
    """One class per row, with a softmax. Labels derived from likes and A/B results are of this type too."""

    def build_training_targets(self, posts: LabeledPosts, label_count: int, soft_label_weight: float) -> np.ndarray:
        targets, ranks = np.eye(label_count, dtype=np.float32)[posts.targets.class_ids], posts.targets.ranks
        if ranks is not None and soft_label_weight:
            targets += soft_label_weight * (np.column_stack([1 - ranks, ranks]) - targets)
        return targets

    def linearize_targets(self, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        # The derivative of a class's logit with respect to its probability is about the number of classes.
        mean_target = targets.mean(axis=0)
        return np.log(mean_target.clip(1e-6)), len(mean_target) * (targets - mean_target)

    def to_contrasts(self, columns: np.ndarray) -> np.ndarray:
        # The softmax depends only on differences. Once a row sums to zero, its first column is redundant.
        return (columns - columns.mean(axis=1, keepdims=True))[:, 1:]

    def from_contrasts(self, contrasts: np.ndarray) -> np.ndarray:
        return np.column_stack([-contrasts.sum(axis=1), contrasts])

    def fit_calibration(self, posts: LabeledPosts, logits: np.ndarray, slope: float | None = None) -> Calibration:
        return fit_single_label_calibration(posts, logits, slope)

    def compute_constant_logits(self, posts: LabeledPosts, label_count: int) -> np.ndarray:
        return np.log((np.bincount(posts.targets.class_ids, minlength=label_count) / len(posts)).clip(1e-30))

    def compute_score(self, scored: ScoredPosts) -> float:
        return compute_auc_from_logits(scored.logits, scored.posts.targets.class_ids)

    def compute_score_influence(self, scored: ScoredPosts) -> np.ndarray:
        one_hot = scored.posts.targets.class_ids[:, None] == np.arange(scored.logits.shape[1])
        return compute_macro_auc_influence(softmax(scored.logits), one_hot)[1]

    def compute_metrics(self, scored: ScoredPosts) -> Metrics:
        posts, logits = scored
        return compute_classification_metrics(softmax(logits), posts.targets.class_ids, posts.cluster_ids)

    def to_classification_views(self, scored: ScoredPosts) -> list[ScoredPosts]:
        return [scored] if np.ptp(scored.posts.targets.class_ids) else []

    def fit_pairwise_scales(self, scored: ScoredPosts) -> list[float | None]:
        return fit_pairwise_scales(scored)

    def select_examples(self, scored: ScoredPosts, labels: Sequence[str], like_ratios: np.ndarray | None) -> Examples:
        """Select the most confident correct and incorrect predictions of each class, for up to 10 classes."""
        posts, probabilities = scored.posts, softmax(scored.logits)
        class_names, actual = posts.layout.get_outcome_names(labels), posts.targets.class_ids
        predicted, confidences = probabilities.argmax(axis=1), probabilities.max(axis=1)
        rows_by_confidence = np.argsort(-confidences)
        count_per_class = 3 if len(class_names) == 2 else 1

        def get_ratio(row: int) -> float | None:
            """Return the ratio to the baseline, unless it contradicts the label, as it can under a fixed threshold."""
            ratio = np.nan if like_ratios is None else float(like_ratios[row])
            is_consistent = ratio >= 1 if actual[row] else ratio <= 1  # Both comparisons are false for NaN.
            return ratio if is_consistent else None

        def build_example(row: int) -> PredictionExample:
            return PredictionExample(
                text=posts.layout.format_row(posts[row : row + 1].to_text_list()),
                said=class_names[predicted[row]],
                was=class_names[actual[row]],
                chance=float(confidences[row]),
                likes=None if like_ratios is None else posts.likes[row].as_py(),
                times_usual=get_ratio(row),
            )

        def select_most_confident(mask: np.ndarray) -> list[PredictionExample]:
            rows = rows_by_confidence[mask[rows_by_confidence]]
            classes = reversed(range(min(len(class_names), 10)))
            return [build_example(row) for index in classes for row in rows[predicted[rows] == index][:count_per_class]]

        return select_most_confident(predicted == actual), select_most_confident(predicted != actual)

    def get_confidences_and_outcomes(self, scored: ScoredPosts) -> tuple[np.ndarray, np.ndarray]:
        return get_confidences_and_outcomes(softmax(scored.logits), scored.posts.targets.class_ids)


class MultiLabelTask(Task):
    """Any number of labels per row. Each label is an independent binary problem, with a sigmoid."""

    def build_training_targets(self, posts: LabeledPosts, label_count: int, soft_label_weight: float) -> np.ndarray:
        return posts.targets.values.astype(np.float32)

    def linearize_targets(self, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        # Offsets are scaled by the derivative of the logit at each label's frequency, which is large for a rare label.
        frequencies = (targets.sum(axis=0) + 0.5) / (len(targets) + 1)
        return logit(frequencies), (targets - targets.mean(axis=0)) / (frequencies * (1 - frequencies)).clip(0.02)

    def fit_calibration(self, posts: LabeledPosts, logits: np.ndarray, slope: float | None = None) -> Calibration:
        return Calibration.fit(logits, posts.targets.values, slope)

    def compute_constant_logits(self, posts: LabeledPosts, label_count: int) -> np.ndarray:
        return self.linearize_targets(posts.targets.values)[0]

    def compute_score(self, scored: ScoredPosts) -> float:
        return estimate_macro_auc(scored.logits, scored.posts.targets.values).value

    def compute_score_influence(self, scored: ScoredPosts) -> np.ndarray:
        return compute_macro_auc_influence(scored.logits, scored.posts.targets.values)[1]

    def compute_metrics(self, scored: ScoredPosts) -> Metrics:
        probabilities, references = sigmoid(scored.logits).tolist(), scored.posts.targets.values.astype(int).tolist()
        return MultiLabel().compute(predictions=probabilities, references=references, groups=scored.posts.cluster_ids)

    def to_classification_views(self, scored: ScoredPosts) -> list[ScoredPosts]:
        return [view for view in _split_by_label(scored) if np.ptp(view.posts.targets.class_ids)]

    def fit_pairwise_scales(self, scored: ScoredPosts) -> list[float | None]:
        return [fit_pairwise_scales(view)[1] for view in _split_by_label(scored)]

    def select_examples(self, scored: ScoredPosts, labels: Sequence[str], like_ratios: np.ndarray | None) -> Examples:
        def format_labels(multi_hot: np.ndarray) -> str:
            return ", ".join(compress(labels, multi_hot)) or "no label"

        errors = np.abs(sigmoid(scored.logits) - scored.posts.targets.values).max(axis=1)
        return _select_examples_by_error(scored.posts, scored.logits >= 0, errors, format_labels)

    def get_confidences_and_outcomes(self, scored: ScoredPosts) -> tuple[np.ndarray, np.ndarray]:
        return sigmoid(scored.logits).ravel(), scored.posts.targets.values.ravel()


class RegressionTask(Task):
    """One number per row. The model fits standardized targets, and calibration restores their units."""

    score_name = "rank correlation"

    def build_training_targets(self, posts: LabeledPosts, label_count: int, soft_label_weight: float) -> np.ndarray:
        targets = _winsorize_targets(posts.targets.values)
        return ((targets - targets.mean()) / self.get_target_scale(posts))[:, None].astype(np.float32)

    def linearize_targets(self, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return targets.mean(axis=0), targets - targets.mean(axis=0)

    def get_target_scale(self, posts: LabeledPosts) -> float:
        return float(_winsorize_targets(posts.targets.values).std()) or 1.0

    def fit_calibration(self, posts: LabeledPosts, logits: np.ndarray, slope: float | None = None) -> Calibration:
        """Fit a line by regularized least squares. Its slope stays positive, which preserves the ranking."""
        targets, target_scale = posts.targets.values, self.get_target_scale(posts)
        centered_logits = logits[:, 0] - logits.mean(dtype=float)
        numerator = centered_logits @ (targets - targets.mean()) + SLOPE_L2_STRENGTH * target_scale
        fitted_slope = numerator / (centered_logits @ centered_logits + SLOPE_L2_STRENGTH)
        slope = slope or max(float(fitted_slope), 0.01 * target_scale)
        return Calibration(slope, np.array([targets.mean() - slope * logits.mean(dtype=float)]))

    def compute_constant_logits(self, posts: LabeledPosts, label_count: int) -> np.ndarray:
        return np.array([posts.targets.values.mean()])

    def compute_score(self, scored: ScoredPosts) -> float:
        return compute_rank_correlation(scored.logits[:, 0], scored.posts.targets.values)

    def compute_score_influence(self, scored: ScoredPosts) -> np.ndarray:
        return compute_rank_correlation_influence(scored.logits[:, 0], scored.posts.targets.values)

    def compute_metrics(self, scored: ScoredPosts) -> Metrics:
        posts, logits = scored
        return Regression().compute(predictions=logits[:, 0], references=posts.targets.values, groups=posts.cluster_ids)

    def to_classification_views(self, scored: ScoredPosts) -> list[ScoredPosts]:
        posts, logits = scored
        ranks = compute_percentile_ranks(posts.targets.values, np.zeros(len(posts), int))
        return [_build_binary_view(posts, ranks > 0.5, logits[:, 0], ranks)] if np.ptp(ranks) else []

    def fit_pairwise_scales(self, scored: ScoredPosts) -> list[float | None]:
        # A margin of one mean absolute error is worth about one unit of log-odds, so the fit uses that unit.
        mean_error = float(np.abs(scored.logits[:, 0] - scored.posts.targets.values).mean()) or 1.0
        views = self.to_classification_views(ScoredPosts(scored.posts, scored.logits / mean_error))
        return [(fit_pairwise_scales(views[0])[1] or 0.0) / mean_error if views else None]

    def select_examples(self, scored: ScoredPosts, labels: Sequence[str], like_ratios: np.ndarray | None) -> Examples:
        posts, predicted = scored.posts, scored.logits[:, 0]
        return _select_examples_by_error(posts, predicted, np.abs(predicted - posts.targets.values), format_number)


TASKS: dict[TaskType, Task] = {
    TaskType.SINGLE_LABEL: SingleLabelTask(),
    TaskType.REGRESSION: RegressionTask(),
    TaskType.MULTI_LABEL: MultiLabelTask(),
}


def get_task(posts: LabeledPosts) -> Task:
    """Return the strategy for the task type of `posts`."""
    return TASKS[posts.targets.task_type]


def _build_binary_view(
    posts: LabeledPosts, is_positive: np.ndarray, log_odds: np.ndarray, ranks: np.ndarray | None = None
) -> ScoredPosts:
    """Return a two-class problem whose labels are `is_positive` and whose logits are `[0, log_odds]`."""
    posts = replace(posts, targets=Targets.from_classes(is_positive, ranks))
    return ScoredPosts(posts, np.column_stack([np.zeros_like(log_odds), log_odds]))


def _split_by_label(scored: ScoredPosts) -> list[ScoredPosts]:
    """Return one two-class problem for each label of a multi-label problem."""
    columns = zip(scored.posts.targets.values.T, scored.logits.T, strict=True)
    return [_build_binary_view(scored.posts, has_label, log_odds) for has_label, log_odds in columns]


def _select_examples_by_error(
    posts: LabeledPosts, predicted: np.ndarray, errors: np.ndarray, format_target: Callable[..., str]
) -> Examples:
    """Select the rows with the smallest and the largest `errors`. `format_target` formats one row's target."""

    def build_example(row: int) -> PredictionExample:
        prediction, target = format_target(predicted[row]), format_target(posts.targets.values[row])
        text = posts.texts[row].as_py()
        return PredictionExample(text=text, said=prediction, was=target, chance=None, likes=None, times_usual=None)

    rows = np.argsort(errors, kind="stable").tolist()
    count = min(EXAMPLE_COUNT, len(rows) // 2)
    return list(map(build_example, rows[:count])), list(map(build_example, rows[::-1][:count]))


def _winsorize_targets(targets: np.ndarray) -> np.ndarray:
    """Clip outliers, so that one viral post does not dominate the fit."""
    return targets.clip(*(targets.mean() + WINSORIZE_STANDARD_DEVIATIONS * targets.std() * np.array([-1, 1])))
