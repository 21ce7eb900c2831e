"""The significance test, the exclusion of training posts, and the binding of reported metrics to the saved weights."""

import random
import re
import shutil
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoModelForSequenceClassification

import tweet_models.models
from tests.helpers import (
    BAD_DRAFT,
    FORMAT_1_CLASSIFIER,
    GOOD_DRAFT,
    SHARED_DIRECTORY,
    edit_weights,
    generate_random_texts,
    read_report,
    requires_real_data,
)
from tweet_models import TweetScorer, UserError, evaluate_classifier, export_onnx, train_classifier
from tweet_models.data.synthetic import generate_synthetic_posts
from tweet_models.data.table import LabeledPosts, PostTable, Targets
from tweet_models.evaluation.evaluator import _describe_backtest
from tweet_models.evaluation.metrics import compute_auc_from_logits
from tweet_models.evaluation.significance import ConcordanceTest, ScoredPosts


def build_scored_posts(scores, labels, cluster_ids=None, ranks=None):
    table = PostTable.from_texts(pa.chunked_array([[""] * len(labels)]))
    posts = LabeledPosts.from_table(table, Targets.from_classes(np.array(labels), ranks))
    posts = posts if cluster_ids is None else replace(posts, cluster_ids=cluster_ids)
    return ScoredPosts(posts, np.column_stack([np.zeros(len(labels)), scores]))


def sample_scored_posts(rng, row_count, effect_size=0.0, cluster_size=1):
    """Return balanced posts with normal scores, shifted by `effect_size` in class 1, each repeated in a cluster."""
    labels = np.arange(row_count) % 2
    columns = rng.normal(size=row_count) + effect_size * labels, labels, np.arange(row_count)
    return build_scored_posts(*(np.repeat(column, cluster_size) for column in columns))


def generate_noise_posts(count, seed):
    """Return posts whose likes are independent of their texts."""
    rng = random.Random(seed)
    return [
        {"text": text, "likes": rng.randrange(8), "id": f"{seed + 1}{index:09}"}
        for index, text in enumerate(generate_random_texts(count, seed))
    ]


@pytest.fixture(scope="module")
def noise_model(tmp_path_factory):
    """The directory of a classifier that was trained on `generate_noise_posts(600, 0)`."""
    directory = tmp_path_factory.mktemp("noise") / "model"
    train_classifier(generate_noise_posts(600, 0), directory, preset="fast")
    return directory


@pytest.mark.parametrize("cluster_size", [1, 4])
def test_false_positive_rate_stays_low_after_selection_on_validation(cluster_size):
    rng, false_positive_count = np.random.default_rng(0), 0
    for _ in range(300):
        candidates = [sample_scored_posts(rng, 40, cluster_size=cluster_size) for _ in range(3)]
        validation = max(candidates, key=lambda split: ConcordanceTest.from_splits(split).concordance)
        test = sample_scored_posts(rng, 80, cluster_size=cluster_size)
        false_positive_count += ConcordanceTest.from_splits(test, validation).beats_chance
    assert false_positive_count <= 9


def test_concordance_pools_splits_weighted_by_row_count():
    rng = np.random.default_rng(0)
    test, validation = sample_scored_posts(rng, 400, effect_size=0.5), sample_scored_posts(rng, 200, effect_size=-0.2)
    concordances = [ConcordanceTest.from_splits(split).concordance for split in (test, validation)]
    pooled = ConcordanceTest.from_splits(test, validation)
    assert concordances[1] < 0.5
    assert pooled.concordance == pytest.approx(np.average(concordances, weights=[2, 1]))
    assert (pooled.row_count, pooled.beats_chance) == (600, True)


@given(st.integers(0, 10**6), st.integers(4, 40))
def test_concordance_equals_fraction_of_correctly_ordered_pairs(seed, row_count):
    rng = np.random.default_rng(seed)
    scores, ranks = rng.integers(5, size=row_count), np.r_[0, 1, rng.integers(11, size=row_count - 2) / 10]
    labels = (ranks > 0.5).astype(int)
    pair_signs = np.sign(np.subtract.outer(scores, scores))[np.greater.outer(ranks, ranks)]
    ranked = build_scored_posts(scores, labels, ranks=ranks)
    assert ConcordanceTest.from_splits(ranked).concordance == pytest.approx(0.5 + pair_signs.mean() / 2)
    # Ranks that contradict the labels are ignored, so the concordance equals the AUC.
    mismatched = build_scored_posts(scores, labels, ranks=1 - ranks)
    expected_auc = compute_auc_from_logits(mismatched.logits, labels)
    assert ConcordanceTest.from_splits(mismatched).concordance == pytest.approx(expected_auc)


def test_perfect_ranking_of_few_posts_is_not_significant():
    assert not ConcordanceTest.from_splits(build_scored_posts(range(6), [0] * 3 + [1] * 3)).beats_chance
    assert ConcordanceTest.from_splits(build_scored_posts(range(20), [0] * 10 + [1] * 10)).beats_chance


def test_verdict_states_pooled_concordance_before_auc(classifier_directory):
    report = read_report(classifier_directory)
    plain_verdict = report["verdict"].split("AUC")[0]
    assert re.match(r"This model beats chance\. .* picks the better one [78]\d% of the time", plain_verdict)
    assert int(re.search(r"(\d+) held-out posts", plain_verdict)[1]) > 1.4 * report["test"]["rows"]


@pytest.mark.slow
@requires_real_data
def test_weak_signal_in_real_data_is_significant(tmp_path):
    report = train_classifier(SHARED_DIRECTORY / "data/likes/dog_rates.csv", tmp_path / "model", preset="fast")
    assert report["beats_chance"]


@pytest.mark.parametrize(
    "transform",
    [
        lambda row: row,
        lambda row: row | {"text": f"ICYMI: {row['text']} #again", "id": None},
        lambda row: row | {"text": row["text"][:25]},
    ],
    ids=["exact duplicates", "near-duplicates", "truncated with same ids"],
)
def test_evaluate_excludes_training_posts(noise_model, transform):
    test_row_count = read_report(noise_model)["test"]["rows"]
    rows = [*map(transform, generate_noise_posts(600, 0)), *generate_noise_posts(50, 1)]
    evaluation = evaluate_classifier(noise_model, rows)
    assert (evaluation["test"]["rows"], evaluation["beats_chance"]) == (test_row_count + 50, False)
    assert "Left out: 480 posts" in evaluation["notes"][0]


def test_evaluate_raises_if_all_posts_are_training_posts(noise_model):
    train_split = tweet_models.make_splits(generate_noise_posts(600, 0))["train"].select_columns(["text", "likes"])
    with pytest.raises(UserError, match="was trained on all of these posts"):
        evaluate_classifier(noise_model, train_split)


def test_evaluation_on_few_posts_is_inconclusive(classifier_directory):
    posts = generate_synthetic_posts(12, seed=5)
    rows = [post | {"created_at": f"2030-01-{day:02}"} for day, post in enumerate(posts, start=1)]
    evaluation = evaluate_classifier(classifier_directory, rows)
    assert evaluation["beats_chance"] is None
    assert evaluation["verdict"].startswith("Too few posts are held out")
    assert evaluation["plain_verdict"].endswith("too few to tell whether it has skill.")


def test_evaluation_without_training_data_file_is_inconclusive(noise_model, tmp_path):
    shutil.copytree(noise_model, tmp_path / "model", ignore=shutil.ignore_patterns("*.parquet"))
    evaluation = evaluate_classifier(tmp_path / "model", generate_noise_posts(600, 0))
    assert evaluation["test"]["auc"] > 0.7
    assert (evaluation["beats_chance"], evaluation["baselines"]["bag_of_words"]) == (None, None)
    assert "held-out" not in evaluation["verdict"]


def test_tfidf_baseline_is_not_fitted_on_new_posts(noise_model):
    rows = [row | {"text": f"{row['text']} {'xqz' * (row['likes'] > 3)}"} for row in generate_noise_posts(400, 2)]
    assert evaluate_classifier(noise_model, rows)["baselines"]["bag_of_words"]["auc"] < 0.75


def get_reported_performance(directory):
    """Return a model's `beats_chance`, whether it declares a winner between two distinct drafts, and its warning."""
    scorer = TweetScorer.from_pretrained(directory)
    comparison = scorer.compare([GOOD_DRAFT, BAD_DRAFT])
    return scorer.predict(GOOD_DRAFT)[0]["beats_chance"], not comparison["too_close_to_call"], comparison["warning"]


def save_scaled_copy(source_directory, output_directory, factor):
    """Copy a model and save it through transformers, with its n-gram weights multiplied by `factor`."""
    shutil.copytree(source_directory, output_directory)
    model = AutoModelForSequenceClassification.from_pretrained(source_directory)
    model.direct.weight.data = factor * model.direct.weight.data
    model.save_pretrained(output_directory)
    return output_directory


@pytest.mark.slow
def test_reported_performance_is_dropped_when_weights_change(classifier_directory, classifier_copy, tmp_path):
    edit_weights(classifier_copy, lambda weights: weights["direct.weight"][::2].zero_())
    negated = [
        save_scaled_copy(classifier_directory, tmp_path / "new", -1),
        save_scaled_copy(FORMAT_1_CLASSIFIER, tmp_path / "old", -1),
    ]
    for modified in (classifier_copy, *negated, export_onnx(classifier_copy, tmp_path / "modified-onnx")):
        beats_chance, declares_winner, warning = get_reported_performance(modified)
        assert (beats_chance, declares_winner) == (None, False)
        assert "unknown" in warning
    assert not (tmp_path / "modified-onnx/report.json").exists()

    onnx_directory = export_onnx(FORMAT_1_CLASSIFIER, tmp_path / "onnx", int8=True)
    for unmodified in (
        classifier_directory,
        FORMAT_1_CLASSIFIER,
        save_scaled_copy(classifier_directory, tmp_path / "same", 1),
        onnx_directory,
    ):
        assert get_reported_performance(unmodified) == (True, True, None)
    shutil.copy(tmp_path / "modified-onnx/model.onnx", onnx_directory)
    assert get_reported_performance(onnx_directory)[0] is None


@pytest.mark.parametrize("reported_auc", [0.38, 0.48])
def test_backtest_at_chance_level_is_never_called_as_good_as_promised(reported_auc):
    metrics = {"rows": 500, "auc": 0.49, "auc_interval": [0.44, 0.54]}
    verdict = _describe_backtest(metrics, reported_auc, "500 posts", is_undercovered=False)
    assert verdict.startswith("The old model did no better than chance.")
