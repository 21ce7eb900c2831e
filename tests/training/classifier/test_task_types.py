"""Regression and multi-label classification."""

import csv

import numpy as np
import pytest
from scipy.stats import spearmanr
from sklearn import metrics
from transformers import pipeline

from tests.helpers import BAD_DRAFT, GOOD_DRAFT, generate_rated_posts, read_report
from tweet_models import (
    TweetAdvisor,
    TweetScorer,
    evaluate_classifier,
    export_onnx,
    make_splits,
    train_classifier,
    update_classifier,
)
from tweet_models.evaluation.metrics import MultiLabel, Regression


@pytest.fixture(scope="module")
def multi_label_model(tmp_path_factory):
    model_path = tmp_path_factory.mktemp("multi_label") / "model"
    train_classifier(generate_rated_posts(400), model_path, preset="fast", label_column="tags")
    return model_path


@pytest.mark.slow
def test_regression_predicts_in_target_units(regression_directory, tmp_path):
    report, scorer, drafts = (
        read_report(regression_directory),
        TweetScorer.from_pretrained(regression_directory),
        [GOOD_DRAFT, BAD_DRAFT],
    )
    assert report["beats_chance"]
    assert report["test"]["mae"] < report["baselines"]["majority"]["mae"] / 2
    assert report["test"]["r2"] > 0.8
    assert "rank correlation" in report["verdict"]
    errors = [scorer.predict(post["text"])[0]["value"] - post["stars"] for post in generate_rated_posts()[400:]]
    assert np.abs(errors).mean() < 150
    values = [row["value"] for row in scorer.predict(drafts)]
    assert [row["score"] for row in pipeline("text-classification", regression_directory)(drafts)] == pytest.approx(
        values
    )
    onnx_scorer = TweetScorer.from_pretrained(export_onnx(regression_directory, tmp_path / "onnx"))
    assert [row["value"] for row in onnx_scorer.predict(drafts)] == pytest.approx(values, rel=1e-4)


@pytest.mark.slow
def test_win_chance_is_invariant_to_target_scale(regression_directory, tmp_path):
    rows = [row | {"stars": row["stars"] / 1e6 - 3} for row in generate_rated_posts(400)]
    train_classifier(rows, tmp_path / "rescaled", preset="fast", label_column="stars")
    drafts = [GOOD_DRAFT, GOOD_DRAFT.replace("this weekend", "today")]
    expected, actual = (
        TweetScorer.from_pretrained(path).compare(drafts) for path in (regression_directory, tmp_path / "rescaled")
    )
    assert actual["drafts"][0]["win_chance"] == pytest.approx(expected["drafts"][0]["win_chance"], abs=0.02)


@pytest.mark.slow
def test_multi_label_model_predicts_zero_or_more_labels(multi_label_model):
    report, texts = read_report(multi_label_model), [BAD_DRAFT, GOOD_DRAFT, "Here is our new garden tour."]
    assert report["beats_chance"]
    assert report["test"]["micro_f1"] > 0.9
    predictions = TweetScorer.from_pretrained(multi_label_model).predict(texts)
    assert [row["labels"] for row in predictions] == [["please", "report"], ["puppy"], []]
    pipeline_rows = pipeline("text-classification", multi_label_model)(BAD_DRAFT, top_k=None)
    pipeline_scores = {row["label"]: row["score"] for row in pipeline_rows}
    assert pipeline_scores == pytest.approx(predictions[0]["probabilities"], abs=1e-5)


@pytest.mark.slow
@pytest.mark.html_report
@pytest.mark.parametrize(
    ("fixture_name", "column", "heading"),
    [("regression_directory", "stars", "RMSE"), ("multi_label_model", "tags", "Micro F1")],
)
def test_every_command_supports_task_type(request, fixture_name, column, heading, run_cli, tmp_path):
    model_path, rows = request.getfixturevalue(fixture_name), generate_rated_posts()
    report = read_report(model_path)
    assert heading in (model_path / "report.html").read_text("utf-8")
    assert heading in (model_path / "README.md").read_text("utf-8")
    label = TweetScorer.from_pretrained(model_path).labels[-1]
    assert "ahead" in run_cli("compare", model_path, GOOD_DRAFT, BAD_DRAFT, "--label", label)
    assert "puppy" in run_cli("explain", model_path, GOOD_DRAFT) + run_cli("similar", model_path, GOOD_DRAFT)
    assert TweetAdvisor.from_pretrained(model_path).improve(BAD_DRAFT, label=label)["tried"]
    run_cli("predict", model_path, BAD_DRAFT, "--output", tmp_path / "scores.csv")
    (scored_row,) = csv.DictReader((tmp_path / "scores.csv").read_text("utf-8-sig").splitlines())
    assert scored_row.get("labels") == "please; report" or 3_500 < float(scored_row["predicted_stars"]) < 4_500

    assert evaluate_classifier(model_path, rows)["beats_chance"]
    update = update_classifier(model_path, rows[380:], tmp_path / "updated")
    assert update["checkup"]["auc"] > 0.7
    assert update["report"]["label_rule"]["labels"] == report["label_rule"]["labels"]

    splits = make_splits(generate_rated_posts(400), label_column=column)
    presplit_report = train_classifier(splits, tmp_path / "presplit", preset="fast")
    assert presplit_report["label_rule"]["labels"] == report["label_rule"]["labels"]
    assert presplit_report["test"]["auc"] == pytest.approx(report["test"]["auc"], abs=0.01)


@pytest.mark.slow
@pytest.mark.parametrize("column", ["stars", "tags"])
def test_shuffled_labels_do_not_beat_chance(column, tmp_path):
    rows, permutation = generate_rated_posts(400), np.random.default_rng(0).permutation(400)
    shuffled = [row | {column: rows[index][column]} for row, index in zip(rows, permutation, strict=True)]
    assert train_classifier(shuffled, tmp_path / "model", preset="fast", label_column=column)["beats_chance"] is False


def test_regression_and_multi_label_metrics_match_scikit_learn():
    rng = np.random.default_rng(0)
    targets, multi_hot = rng.normal(size=200), rng.integers(2, size=(200, 3))
    predictions, probabilities = targets + rng.normal(size=200), (multi_hot + 2 * rng.random((200, 3))) / 3
    result = Regression().compute(predictions=predictions, references=targets)
    assert [result[key] for key in ("spearman", "r2", "mae", "rmse")] == pytest.approx(
        [
            spearmanr(predictions, targets).statistic,
            metrics.r2_score(targets, predictions),
            metrics.mean_absolute_error(targets, predictions),
            metrics.root_mean_squared_error(targets, predictions),
        ]
    )
    result = MultiLabel().compute(predictions=probabilities, references=multi_hot)
    assert [result[key] for key in ("auc", "accuracy", "micro_f1", "macro_f1")] == pytest.approx(
        [
            metrics.roc_auc_score(multi_hot, probabilities),
            metrics.accuracy_score(multi_hot, probabilities >= 0.5),
            *(metrics.f1_score(multi_hot, probabilities >= 0.5, average=average) for average in ("micro", "macro")),
        ]
    )
