"""Training with `init_from` set to a classifier that this package saved."""

import json

import numpy as np
import pytest

from tests.helpers import BAD_DRAFT, FORMAT_1_CLASSIFIER, GOOD_DRAFT, generate_random_texts, load_weights
from tweet_models import TweetScorer, UserError, train_classifier
from tweet_models.data.synthetic import generate_synthetic_posts
from tweet_models.training.classifier.presets import ClassifierPreset

pytestmark = pytest.mark.slow


def test_child_keeps_parent_predictions_for_words_absent_from_new_data(multiclass_directory, tmp_path):
    labels, texts = ["great", "good", "bad", "awful"], generate_random_texts(40, 5)
    rows = [{"text": f"{text} xyzzy{i % 4}", "grade": labels[i % 4]} for i, text in enumerate(texts)]
    report = train_classifier(rows, tmp_path / "child", label_column="grade", init_from=multiclass_directory)
    assert (report["ancestor"], report["source"]) == ("a local model", None)
    predictions = TweetScorer.from_pretrained(tmp_path / "child").predict(["so bad", "so good", "so great", "xyzzy3"])
    assert [row["label"] for row in predictions] == ["bad", "good", "great", "awful"]
    parent, child = load_weights(multiclass_directory), load_weights(tmp_path / "child")
    assert all(child[name][: len(parent[name])].equal(parent[name]) for name in parent if name.startswith("encoder."))


def test_parent_scores_transfer_to_larger_vocabulary_and_more_buckets(
    classifier_directory, scorer, tmp_path, monkeypatch
):
    # With all dual coefficients at zero, the ridge solution is the prior mean: the parent's weights.
    monkeypatch.setattr("tweet_models.training.classifier.ridge.cg", lambda _, targets, **__: (0 * targets, 0))
    monkeypatch.setattr(ClassifierPreset, "get_bigram_bucket_count", lambda *_: 10**6)
    rows = [{"text": f"{text} xyzzy", "y": ["bad", "good"][i % 2]} for i, text in enumerate(generate_random_texts(20))]
    train_classifier(rows, tmp_path / "child", label_column="y", init_from=classifier_directory)
    texts, child = [GOOD_DRAFT, BAD_DRAFT, "come and see"], TweetScorer.from_pretrained(tmp_path / "child")
    assert child.directory.config["pair_buckets"] > scorer.directory.config["pair_buckets"]
    expected, actual = (model.compute_label_log_odds(model.logits(texts), "good") for model in (scorer, child))
    assert np.diff(actual) == pytest.approx(np.diff(expected), abs=1e-4)


def test_parent_training_posts_are_not_held_out(classifier_directory, tweets_csv, tmp_path):
    report = train_classifier(tweets_csv, tmp_path / "overlapping", init_from=classifier_directory)
    assert (report["test"], report["beats_chance"]) == (None, None)
    assert "were not held out" in report["notes"][0]
    unseen_posts = [
        post | {"text": f"{text} {post['text'][-30:]}"}
        for post, text in zip(generate_synthetic_posts(400), generate_random_texts(400), strict=True)
    ]
    assert train_classifier(unseen_posts, tmp_path / "disjoint", init_from=classifier_directory)["test"]["rows"] > 60


def test_parent_without_stored_posts_leaves_beats_chance_unknown_and_sets_min_bigram_posts(tweets_csv, tmp_path):
    report = train_classifier(tweets_csv, tmp_path / "child", init_from=FORMAT_1_CLASSIFIER)
    assert report["test"]["auc"] > 0.7
    assert report["beats_chance"] is None
    assert json.loads((tmp_path / "child/config.json").read_text())["min_bigram_posts"] == 2


def test_parent_can_be_general_but_not_language_model(tiny_general, nnlm_directory, tweets_csv, tmp_path):
    assert train_classifier(tweets_csv, tmp_path / "child", init_from="general")["beats_chance"]
    with pytest.raises(UserError, match="a language model, not a classifier"):
        train_classifier(tweets_csv, tmp_path / "rejected", init_from=nnlm_directory)
