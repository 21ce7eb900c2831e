"""`evaluate.Metric` classes that work offline, and AUC estimates with cluster-robust confidence intervals."""

import uuid
from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

import datasets
import evaluate
import numpy as np
from scipy import stats
from scipy.special import expit, logit
from sklearn.metrics import accuracy_score, f1_score, mean_absolute_error, r2_score, root_mean_squared_error

from tweet_models.evaluation.outputs import Metrics
from tweet_models.inference.backends import softmax

# The number of equal-width confidence bins in the expected calibration error.
CALIBRATION_BIN_COUNT = 10
# The number of candidate values among which the bounds of an AUC's score interval are searched.
AUC_GRID_SIZE = 10_001


class _OfflineMetric(evaluate.Metric):
    """An in-memory metric. Subclasses declare the feature types of one prediction and one reference."""

    prediction_type: datasets.Value | datasets.List
    reference_type: datasets.Value | datasets.List

    def __init__(self, **kwargs: object) -> None:
        # A unique `experiment_id` keeps concurrent runs from blocking on each other's lock file.
        super().__init__(**{"keep_in_memory": True, "experiment_id": uuid.uuid4().hex} | kwargs)

    def _info(self) -> evaluate.MetricInfo:
        features = datasets.Features({"predictions": self.prediction_type, "references": self.reference_type})
        return evaluate.MetricInfo(description=self.__doc__, citation="", features=features)


class Classification(_OfflineMetric):
    """Metrics for single-label classification. The arguments and the result are those of `compute`.

    Args:
        predictions: Class probabilities of shape (rows, classes).
        references: The true class index of each row.
        groups: An optional cluster id for each row. The confidence interval treats a cluster as one sample.

    Returns:
        A dict with `rows`, `accuracy`, `macro_f1`, the one-vs-rest `auc`, its 95% `auc_interval`, and the expected
        calibration error `ece`.
    """

    prediction_type, reference_type = datasets.List(datasets.Value("float64")), datasets.Value("int64")

    def _compute(
        self, predictions: Iterable[Sequence[float]], references: Iterable[int], groups: np.ndarray | None = None
    ) -> Metrics:
        probabilities, labels = np.array(list(predictions)), np.array(list(references))
        predicted_labels, auc = probabilities.argmax(axis=1), estimate_auc(probabilities, labels, groups)
        return {
            "rows": len(labels),
            "accuracy": float(accuracy_score(labels, predicted_labels)),
            "macro_f1": float(f1_score(labels, predicted_labels, average="macro", zero_division=0)),
            "auc": auc.value,
            "auc_interval": compute_auc_interval(auc, labels[:, None] == np.unique(labels)),
            "ece": compute_calibration_error(probabilities, labels),
        }


class MultiLabel(_OfflineMetric):
    """Metrics for multi-label classification. The arguments and the result are those of `compute`.

    Args:
        predictions: Independent label probabilities of shape (rows, labels). The decision threshold is 0.5.
        references: Multi-hot labels, 0 or 1, of the same shape.
        groups: An optional cluster id for each row. The confidence interval treats a cluster as one sample.

    Returns:
        A dict with the keys of `Classification` and `micro_f1`. `accuracy` requires all labels of a row to match.
        `macro_f1` skips the labels that are neither present nor predicted in any row.
    """

    prediction_type, reference_type = datasets.List(datasets.Value("float64")), datasets.List(datasets.Value("int64"))

    def _compute(
        self,
        predictions: Iterable[Sequence[float]],
        references: Iterable[Sequence[int]],
        groups: np.ndarray | None = None,
    ) -> Metrics:
        probabilities, actual = np.array(list(predictions)), np.array(list(references), bool)
        predicted, auc = probabilities >= 0.5, estimate_macro_auc(probabilities, actual, groups)
        # Both F1 scores use binary inputs, because scikit-learn reads a one-column matrix as a two-class problem.
        occurring_labels = np.flatnonzero((actual | predicted).any(axis=0))
        label_f1_scores = [f1_score(actual[:, label], predicted[:, label]) for label in occurring_labels]
        return {
            "rows": len(actual),
            "accuracy": float(accuracy_score(actual, predicted)),
            "micro_f1": float(f1_score(actual.ravel(), predicted.ravel(), zero_division=0)),
            "macro_f1": float(np.mean(label_f1_scores)) if label_f1_scores else 0.0,
            "auc": auc.value,
            "auc_interval": compute_auc_interval(auc, actual),
            "ece": _compute_binary_calibration_error(probabilities.ravel(), actual.ravel()),
        }


class Regression(_OfflineMetric):
    """Metrics for regression. The arguments and the result are those of `compute`.

    Args:
        predictions: The predicted value of each row.
        references: The true value of each row.
        groups: An optional cluster id for each row. The confidence intervals treat a cluster as one sample.

    Returns:
        A dict with `rows`, `spearman`, its 95% `spearman_interval`, `r2`, `mae`, `rmse`, and the `auc` and
        `auc_interval` of separating the upper half of the references from the lower half. `spearman` and `r2` are 0
        if the references are constant.
    """

    prediction_type = reference_type = datasets.Value("float64")

    def _compute(
        self, predictions: Iterable[float], references: Iterable[float], groups: np.ndarray | None = None
    ) -> Metrics:
        predicted, actual = np.array(list(predictions)), np.array(list(references))
        spearman = compute_rank_correlation(predicted, actual)
        sample_count = len(actual) if groups is None else len(np.unique(groups))
        # The interval uses Fisher's z-transformation, with the variance of Fieller, Hartley and Pearson (1957).
        half_width = 1.96 * np.sqrt(1.06 / max(sample_count - 3, 0.01))
        interval = np.tanh(np.arctanh(np.clip(spearman, -0.999999, 0.999999)) + np.array([-half_width, half_width]))
        is_upper_half = stats.rankdata(actual) > (len(actual) + 1) / 2
        auc = estimate_macro_auc(predicted[:, None], is_upper_half[:, None], groups)
        return {
            "rows": len(actual),
            "spearman": spearman,
            "spearman_interval": interval.tolist(),
            "r2": float(r2_score(actual, predicted)) if np.ptp(actual) else 0.0,
            "mae": float(mean_absolute_error(actual, predicted)),
            "rmse": float(root_mean_squared_error(actual, predicted)),
            "auc": auc.value,
            "auc_interval": compute_auc_interval(auc, is_upper_half[:, None]),
        }


class Estimate(NamedTuple):
    """A point estimate of a statistic, with the parameters of its t-distributed error."""

    value: float
    standard_error: float
    degrees_of_freedom: int

    @classmethod
    def from_influence(cls, value: float, influence: np.ndarray, cluster_ids: np.ndarray | None, max_dof: int) -> Self:
        """Derive the standard error from each row's `influence` on `value`, summed within each cluster.

        The degrees of freedom are the number of clusters minus one, up to `max_dof`.
        """
        if cluster_ids is not None:
            influence = np.bincount(np.unique(cluster_ids, return_inverse=True)[1], influence)
        degrees_of_freedom = int(min(max_dof, len(influence) - 1))
        standard_error = np.linalg.norm(influence) * np.sqrt(1 + 1 / max(degrees_of_freedom, 1))
        return cls(value, float(standard_error), degrees_of_freedom)

    def compute_half_width(self, confidence: float) -> float:
        """Return the half-width of the two-sided confidence interval, or 1 if the sample is too small to bound it."""
        if self.degrees_of_freedom <= 1:
            return 1.0
        return self.standard_error * float(stats.t.ppf(0.5 + confidence / 2, self.degrees_of_freedom))


def compute_auc_interval(auc: Estimate, multi_hot: np.ndarray) -> list[float]:
    """Return the 95% confidence interval of a macro-averaged AUC. The boolean `multi_hot` has shape (rows, labels).

    It is the union of two intervals. DeLong's, on the logit scale, allows for clusters, but collapses as the AUC
    approaches 0 or 1. The score interval of Newcombe (2006) does not, as it takes the variance from the class sizes.
    """
    if auc.degrees_of_freedom <= 1:
        return [0.0, 1.0]
    class_sizes = np.stack([multi_hot.sum(axis=0), (~multi_hot).sum(axis=0)])
    pair_counts = class_sizes.prod(axis=0, dtype=float)[class_sizes.all(axis=0)]
    # The second of two one-vs-rest problems repeats the first, so one label is not independent of the others.
    mean_inverse_pair_count = np.mean(1 / pair_counts) / max(len(pair_counts) - 1, 1)
    grid = np.linspace(0, 1, AUC_GRID_SIZE)
    shared_row_terms = (len(multi_hot) / 2 - 1) * ((1 - grid) / (2 - grid) + grid / (1 + grid))
    variances = grid * (1 - grid) * (1 + shared_row_terms) * mean_inverse_pair_count
    bounds = [auc.value, *grid[(grid - auc.value) ** 2 <= stats.chi2.ppf(0.95, 1) * variances]]
    if 0 < auc.value < 1:
        logit_half_width = auc.compute_half_width(0.95) / (auc.value * (1 - auc.value))
        bounds += list(expit(logit(auc.value) + np.array([-logit_half_width, logit_half_width])))
    return [float(min(bounds)), float(max(bounds))]


def compute_classification_metrics(
    probabilities: np.ndarray, labels: np.ndarray, cluster_ids: np.ndarray | None = None
) -> Metrics:
    """Compute the `Classification` metrics of NumPy arrays."""
    return Classification().compute(predictions=probabilities.tolist(), references=labels.tolist(), groups=cluster_ids)


def compute_rank_correlation(predicted: np.ndarray, actual: np.ndarray) -> float:
    """Return Spearman's rank correlation, or 0 if either array is constant."""
    return float(stats.spearmanr(predicted, actual).statistic) if np.ptp(predicted) and np.ptp(actual) else 0.0


def compute_rank_correlation_influence(predicted: np.ndarray, actual: np.ndarray) -> np.ndarray:
    """Return each row's first-order contribution to the sampling error of Spearman's rank correlation."""
    row_count = len(actual)
    first, second = ((stats.rankdata(values) - 0.5) / row_count - 0.5 for values in (predicted, actual))

    def sum_over_higher_rows(ranks: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """For each row, sum the `weights` of the rows with higher `ranks`. Ties count half."""
        _, levels = np.unique(ranks, return_inverse=True)
        level_sums = np.bincount(levels, weights)
        return (level_sums.sum() - level_sums.cumsum() + level_sums / 2)[levels]

    # A row contributes its own product, and raises the rank of every row above it in either variable.
    rank_shifts = (sum_over_higher_rows(first, second) + sum_over_higher_rows(second, first)) / row_count
    terms = first * second + rank_shifts
    return (terms - terms.mean()) / (row_count * (first.std() * second.std() or np.inf))


def compute_auc_from_logits(logits: np.ndarray, labels: np.ndarray) -> float:
    """Return the macro-averaged one-vs-rest AUC of logits of shape (rows, classes)."""
    return estimate_auc(softmax(logits), labels).value


def estimate_auc(probabilities: np.ndarray, labels: np.ndarray, cluster_ids: np.ndarray | None = None) -> Estimate:
    """Estimate the macro-averaged one-vs-rest AUC. The size of the rarest class limits the degrees of freedom."""
    estimate = estimate_macro_auc(probabilities, labels[:, None] == np.arange(probabilities.shape[1]), cluster_ids)
    min_class_size = int(np.unique(labels, return_counts=True)[1].min())
    return estimate._replace(degrees_of_freedom=min(estimate.degrees_of_freedom, min_class_size - 1))


def estimate_macro_auc(scores: np.ndarray, multi_hot: np.ndarray, cluster_ids: np.ndarray | None = None) -> Estimate:
    """Estimate the mean AUC of the labels, with the standard error of DeLong et al. (1988).

    `scores` and the boolean `multi_hot` have shape (rows, labels). Labels that all rows or no rows have are skipped.
    """
    max_minority_size = np.minimum(multi_hot.sum(axis=0), (~multi_hot).sum(axis=0)).max()
    if not max_minority_size:
        return Estimate(0.5, 0.5, 0)
    return Estimate.from_influence(*compute_macro_auc_influence(scores, multi_hot), cluster_ids, max_minority_size - 1)


def compute_macro_auc_influence(scores: np.ndarray, multi_hot: np.ndarray) -> tuple[float, np.ndarray]:
    """Return the value of `estimate_macro_auc`, and each row's first-order contribution to its sampling error."""
    has_both_classes = multi_hot.any(axis=0) & ~multi_hot.all(axis=0)
    aucs, influence = [], np.zeros(len(multi_hot))
    for label_scores, is_positive in zip(scores.T[has_both_classes], multi_hot.T[has_both_classes], strict=True):
        positive_count, negative_count = is_positive.sum(), (~is_positive).sum()
        # A row's overall rank minus its rank within its class counts the rows of the other class that score lower.
        lower_counts = stats.rankdata(label_scores)
        for class_mask in (is_positive, ~is_positive):
            lower_counts[class_mask] -= stats.rankdata(label_scores[class_mask])
        # A row's placement value is the fraction of the other class with which it is ordered correctly.
        placements = np.where(is_positive, lower_counts / negative_count, 1 - lower_counts / positive_count)
        aucs.append(placements[is_positive].mean())
        influence += (placements - aucs[-1]) / np.where(is_positive, positive_count, negative_count)
    return (float(np.mean(aucs)), influence / len(aucs)) if aucs else (0.5, influence)


def get_confidences_and_outcomes(probabilities: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the probability of one class per row, and whether that class is the true one.

    The class is the positive one if there are two, and the most probable one otherwise.
    """
    if probabilities.shape[1] == 2:
        return probabilities[:, 1], labels == 1
    return probabilities.max(axis=1), probabilities.argmax(axis=1) == labels


def compute_calibration_error(probabilities: np.ndarray, labels: np.ndarray) -> float:
    """Return the expected calibration error of class probabilities of shape (rows, classes)."""
    return _compute_binary_calibration_error(*get_confidences_and_outcomes(probabilities, labels))


def _compute_binary_calibration_error(confidences: np.ndarray, outcomes: np.ndarray) -> float:
    """Return the absolute gap between mean confidence and mean outcome per bin, weighted by bin size."""
    # scikit-learn's `calibration_curve` returns no bin sizes, and assigns a value on a bin edge to the lower bin.
    bin_indices = np.minimum((confidences * CALIBRATION_BIN_COUNT).astype(int), CALIBRATION_BIN_COUNT - 1)
    return float(np.abs(np.bincount(bin_indices, confidences - outcomes)).sum() / len(confidences))
