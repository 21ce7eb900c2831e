"""The metric classes, the AUC confidence interval and Platt scaling."""

import evaluate
import numpy as np
import pyarrow as pa
import pytest
from scipy import stats
from sklearn.metrics import roc_auc_score

from tweet_models.data.label_rule import TaskType
from tweet_models.data.table import LabeledPosts, PostTable, Targets
from tweet_models.evaluation.calibration import Calibration
from tweet_models.evaluation.metrics import (
    Classification,
    MultiLabel,
    Regression,
    compute_auc_interval,
    estimate_auc,
    estimate_macro_auc,
)
from tweet_models.evaluation.significance import ScoredPosts
from tweet_models.evaluation.tasks import get_task
from tweet_models.inference.backends import softmax


def test_classification_metrics_match_hand_computed_values():
    metric = Classification()
    predictions = [[1 - probability, probability] for probability in (0.15, 0.45, 0.42, 0.85)]
    result = metric.compute(predictions=predictions, references=[0, 0, 1, 1])
    assert isinstance(metric, evaluate.Metric)
    expected = {"accuracy": 0.75, "auc": 0.75, "macro_f1": (0.8 + 2 / 3) / 2, "ece": (0.15 + 0.13 + 0.15) / 4}
    assert {key: result[key] for key in expected} == pytest.approx(expected)


@pytest.mark.parametrize(
    ("predictions", "references", "expected"),
    [
        ([[0.9, 0.9, 0.1], [0.9, 0.1, 0.1]], [[1, 1, 0], [0, 0, 0]], [0.5, 0.8, (2 / 3 + 1) / 2]),
        ([[0.9], [0.9], [0.1], [0.1]], [[1], [0], [0], [0]], [0.75, 2 / 3, 2 / 3]),
        ([[0.1, 0.1], [0.1, 0.1]], [[0, 0], [0, 0]], [1, 0, 0]),
    ],
    ids=["one label never occurs", "single label", "no label occurs"],
)
def test_multi_label_metrics_handle_degenerate_labels(predictions, references, expected):
    result = MultiLabel().compute(predictions=predictions, references=references)
    assert [result[key] for key in ("accuracy", "micro_f1", "macro_f1")] == pytest.approx(expected)


@pytest.mark.parametrize("predictions", [[2.0, 2.0, 2.0], [1.0, 2.0, 3.0]])
def test_r2_and_spearman_are_zero_for_constant_references(predictions):
    result = Regression().compute(predictions=predictions, references=[2.0, 2.0, 2.0])
    assert (result["r2"], result["spearman"]) == (0, 0)


def test_multiclass_auc_with_ties_matches_scikit_learn():
    rng = np.random.default_rng(0)
    probabilities, labels = softmax(rng.integers(3, size=(200, 3)).astype(float)), rng.integers(3, size=200)
    expected = roc_auc_score(labels, probabilities, multi_class="ovr")
    assert estimate_auc(probabilities, labels).value == pytest.approx(expected)


@pytest.mark.parametrize(
    ("row_count", "true_auc", "max_coverage"), [(100, 0.5, 0.98), (600, 0.7, 0.98), (30, 0.9, 1), (30, 0.97, 1)]
)
def test_auc_interval_has_at_least_95_percent_coverage(row_count, true_auc, max_coverage):
    rng, is_positive = np.random.default_rng(0), (np.arange(row_count) % 2 == 0)[:, None]
    shift = np.sqrt(2) * stats.norm.ppf(true_auc) * is_positive
    estimates = (estimate_macro_auc(rng.normal(size=shift.shape) + shift, is_positive) for _ in range(400))
    intervals = [compute_auc_interval(estimate, is_positive) for estimate in estimates]
    assert 0.93 <= np.mean([low <= true_auc <= high for low, high in intervals]) <= max_coverage


@pytest.mark.parametrize("task_type", [TaskType.SINGLE_LABEL, TaskType.REGRESSION])
def test_paired_standard_error_matches_the_spread_of_the_difference(task_type):
    rng, differences = np.random.default_rng(0), []
    table = PostTable.from_texts(pa.chunked_array([[""] * 200]))
    for _ in range(300):
        targets = rng.integers(2 if task_type is TaskType.SINGLE_LABEL else 5, size=200)
        posts = LabeledPosts.from_table(table, Targets(task_type, targets))
        # The two models share most of their error, so an unpaired standard error would be three times too large.
        shared = targets + 2 * rng.normal(size=200)
        scores = [(shared + 0.4 * rng.normal(size=200))[:, None] for _ in range(2)]
        logits = [score * [0, 1] if task_type is TaskType.SINGLE_LABEL else score for score in scores]
        differences.append(get_task(posts).estimate_score_difference(*(ScoredPosts(posts, item) for item in logits)))
    values, standard_errors, _ = np.transpose(differences)
    assert standard_errors.mean() == pytest.approx(values.std(), rel=0.12)


def test_calibration_corrects_overconfidence_and_keeps_slope_positive():
    rng = np.random.default_rng(0)
    true_log_odds = rng.normal(size=20_000)
    logits = np.column_stack([0 * true_log_odds, 3 * true_log_odds + 1])
    labels = (rng.logistic(size=20_000) < true_log_odds).astype(int)
    calibrated = Calibration.fit(logits, labels)(logits)
    assert calibrated[:, 1] - calibrated[:, 0] == pytest.approx(true_log_odds, abs=0.15)
    assert 0 < Calibration.fit(logits, 1 - labels).slope < 0.01
