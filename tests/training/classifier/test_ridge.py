"""The ridge fit: its prior, its time covariates, and small data sets."""

import json
import random
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
from scipy import sparse

from tests.helpers import BAD_DRAFT, GOOD_DRAFT, generate_random_texts, read_report
from tweet_models import TweetScorer, UserError, make_splits, train_classifier
from tweet_models.data.synthetic import generate_synthetic_posts
from tweet_models.data.table import PointwiseLayout
from tweet_models.initialization.prior import LinearWeights, load_builtin_prior
from tweet_models.training.classifier.features import Covariates, Features
from tweet_models.training.classifier.ridge import PriorTerms, RidgeSolver


def build_timeline(texts, likes, hours=None):
    """Return one post per day, at the given `hours` or else at noon."""
    start = datetime(2024, 1, 1, tzinfo=UTC)
    hours = [12] * len(texts) if hours is None else hours
    return [
        {"text": text, "likes": int(count), "created_at": (start + timedelta(day, hours=int(hour))).isoformat()}
        for day, (text, count, hour) in enumerate(zip(texts, likes, hours, strict=True))
    ]


def compute_margin(model_path, first_text, second_text):
    """Return the log-odds of `first_text` minus those of `second_text`."""
    log_odds = np.diff(TweetScorer.from_pretrained(model_path).logits([first_text, second_text]))
    return log_odds[0, 0] - log_odds[1, 0]


def test_ridge_solution_equals_posterior_mean():
    rng, vocabulary = np.random.default_rng(0), ["a", "b", "c", "d", "e"]
    counts, pooled = rng.random((30, 5)).astype(np.float32), rng.normal(size=(30, 3)).astype(np.float32)
    probabilities, components, directions = rng.random(30), rng.normal(size=(2, 8)), rng.normal(size=(2, 8))
    nuisance, noise_scales = covariates = Covariates(rng.normal(size=(30, 2)), 1 + rng.random(30))
    means, variances, alpha = np.array([0.7, 0.3]), np.array([0.2, 0.1]), 2.0
    features = Features(sparse.csr_array(counts), pooled, np.zeros(0, int))
    targets = np.column_stack([1 - probabilities, probabilities])
    solver = RidgeSolver(vocabulary, features, targets, PointwiseLayout(), covariates)

    def to_linear_weights(matrix):
        return LinearWeights(sparse.csr_array(matrix[:, :5]), matrix[:, 5:])

    solution = solver.solve(
        alpha, PriorTerms(to_linear_weights(components), means, variances, to_linear_weights(directions))
    )

    base_covariance = np.diag([0, 0, 0, 0, 0, *[solver.dense_scale] * 3])
    base_covariance[:5, :5] = (solver.basis @ solver.basis.T).toarray()
    covariance = np.linalg.inv(np.linalg.inv(base_covariance) + directions.T @ directions)
    covariance += components.T @ np.diag(variances) @ components
    design = np.hstack([counts, pooled])
    design -= design.mean(axis=0)
    kernel = design @ covariance @ design.T + nuisance @ nuisance.T + alpha * np.diag(noise_scales)
    residuals = 2 * (probabilities - probabilities.mean()) - design @ components.T @ means
    expected = components.T @ means + covariance @ design.T @ np.linalg.solve(kernel, residuals)
    assert np.r_[solution.ngram[:, 1], solution.head[:, 1]] == pytest.approx(expected, abs=0.02)


@pytest.mark.slow
@pytest.mark.html_report
@pytest.mark.parametrize("post_count", [20, 60, 99])
def test_small_account_trains_without_evaluation(post_count, tmp_path, run_cli):
    export, model_path = tmp_path / "posts.json", tmp_path / "model"
    export.write_text(json.dumps(list(generate_synthetic_posts(post_count))))
    assert "too few to measure" in run_cli("train", export, "-o", model_path, "--preset", "fast")
    report = read_report(model_path)
    assert (report["beats_chance"], report["test"], list(report["data"]["splits"])) == (None, None, ["train"])
    assert "too few to measure" in (model_path / "report.html").read_text()
    comparison = TweetScorer.from_pretrained(model_path).compare([BAD_DRAFT, GOOD_DRAFT])
    assert comparison["drafts"][0]["index"] == 1
    assert "too few posts" in comparison["warning"]


def test_small_account_trains_from_dataset_dict(tmp_path):
    splits = make_splits(list(generate_synthetic_posts(40)))
    # The newest post is dropped, because its like count is not final yet.
    assert [len(split) for split in splits.values()] == [39, 0, 0]
    assert train_classifier(splits, tmp_path / "model", preset="fast")["prior"] == "followed"


def test_empty_test_split_with_large_training_split_is_rejected(tmp_path):
    splits = make_splits(list(generate_synthetic_posts(300)))
    splits["test"] = splits["test"].select([])
    with pytest.raises(UserError, match=r"test (part|split) is empty"):
        train_classifier(splits, tmp_path / "model", preset="fast")


def test_small_account_is_evaluated_on_separate_test_data(tmp_path):
    later_posts = [
        post | {"created_at": post["created_at"].replace("202", "203", 1)} for post in generate_synthetic_posts(300, 1)
    ]
    report = train_classifier(list(generate_synthetic_posts(45)), tmp_path / "model", preset="fast", test=later_posts)
    assert (list(report["data"]["splits"]), report["beats_chance"]) == (["train", "test"], True)


@pytest.mark.parametrize(
    ("post_count", "options", "message"),
    [
        (19, {}, "at least 20 posts"),
        (8, {"test": list(generate_synthetic_posts(200, 1))}, "at least 20 posts, and only 4 are"),
        (60, {"prior": False}, "Remove prior=False"),
        (60, {"preset": "classic"}, "at least 100 posts"),
        (7, {"label_column": "kind"}, "at least 8 posts"),
    ],
)
def test_too_few_posts_are_rejected(post_count, options, message, tmp_path):
    rows = [post | {"kind": "ab"[index % 2]} for index, post in enumerate(generate_synthetic_posts(post_count))]
    with pytest.raises(UserError, match=message):
        train_classifier(rows, tmp_path / "model", **{"preset": "fast"} | options)


def test_prior_applies_to_likes_but_not_to_label_column(classifier_directory, multiclass_directory):
    reports = [read_report(model_path) for model_path in (classifier_directory, multiclass_directory)]
    assert [report["prior"] for report in reports] == ["followed", None]
    assert TweetScorer.from_pretrained(multiclass_directory).tokenizer.token_to_id("retweet") is None
    # No synthetic post contains these words, so only the prior can score them.
    assert compute_margin(classifier_directory, f"{GOOD_DRAFT} officially announced", f"{GOOD_DRAFT} zqzq xqxq") > 0.03


@pytest.mark.slow
def test_non_english_posts_use_weak_prior(tmp_path):
    rows = build_timeline(generate_random_texts(150), np.random.default_rng(0).integers(50, size=150))
    assert train_classifier(rows, tmp_path / "model", preset="fast")["prior"] == "doubted"


@pytest.mark.slow
def test_account_that_contradicts_prior_loses_no_auc(tmp_path):
    prior, rng = load_builtin_prior(), np.random.default_rng(0)
    word_ids = [index for index, word in enumerate(prior.words) if word.isalpha()]
    prior_weights = prior.components.sum(axis=0)
    strongest_ids = sorted(word_ids, key=lambda index: -abs(prior_weights[index]))[:300]
    ids = rng.choice(strongest_ids, (800, 8))
    true_scores = -prior_weights[ids].sum(axis=1)
    likes = np.exp(4 + true_scores / true_scores.std() + 0.5 * rng.normal(size=800))
    rows = build_timeline([" ".join(prior.words[index] for index in row) for row in ids], likes)
    with_prior = train_classifier(rows, tmp_path / "with_prior", preset="fast", refit=False)
    without_prior = train_classifier(rows, tmp_path / "without_prior", preset="fast", prior=False, refit=False)
    assert with_prior["prior"] == "doubted"
    assert with_prior["test"]["auc"] > without_prior["test"]["auc"]


@pytest.mark.slow
def test_time_of_day_effect_is_not_attributed_to_correlated_word(tmp_path):
    rng = random.Random(0)
    is_evening = np.array([rng.random() < 0.5 for _ in range(900)])
    words = ["zorp" if evening == (rng.random() < 0.85) else "blin" for evening in is_evening]
    prefixes = generate_random_texts(900, vocabulary_size=100)
    texts = [f"{prefix} {word}" for prefix, word in zip(prefixes, words, strict=True)]
    likes = [rng.randrange(20) + 20 * evening for evening in is_evening]
    margins = {}
    for name, hours in (("timed", 8 + 12 * is_evening), ("untimed", None)):
        train_classifier(build_timeline(texts, likes, hours), tmp_path / name, preset="fast")
        margins[name] = compute_margin(tmp_path / name, f"{prefixes[0]} zorp", f"{prefixes[0]} blin")
    assert margins["untimed"] > 2
    assert abs(margins["timed"]) < margins["untimed"] / 4
