"""Training on a few examples per label."""

import numpy as np
import pytest
from scipy import sparse

from tests.helpers import generate_random_texts
from tweet_models import TweetScorer, UserError, train_classifier
from tweet_models.data.table import PointwiseLayout
from tweet_models.training.classifier.features import Features
from tweet_models.training.classifier.ridge import RidgeSolver
from tweet_models.training.classifier.ridge_head import (
    build_label_name_prior,
    normalize_embeddings,
    to_few_shot_features,
)

MOODS = ["calm", "cross"]


def generate_examples(count_per_label, seed=0):
    texts = generate_random_texts(2 * count_per_label, seed, word_count=3)
    return [{"text": f"{text} {('puppy', 'report')[i % 2]}", "mood": MOODS[i % 2]} for i, text in enumerate(texts)]


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["fast", "best"])
def test_eight_examples_per_label_train_without_evaluation(preset, bert_directory, tmp_path):
    model_path, backbone = tmp_path / "model", str(bert_directory) if preset == "best" else None
    report = train_classifier(generate_examples(8), model_path, label_column="mood", preset=preset, init_from=backbone)
    assert (report["test"], report["beats_chance"], report["data"]["splits"]) == (None, None, {"train": 16})
    assert report["verdict"].startswith("Nothing was measured.")
    scorer, unseen_rows = TweetScorer.from_pretrained(model_path), generate_examples(10, seed=1)
    assert [row["label"] for row in scorer.predict([row["text"] for row in unseen_rows])] == MOODS * 10
    assert scorer.warning == "This model had too few posts to measure its skill."
    assert not backbone or scorer.directory.config["intermediate_size"] == 40  # The backbone is not pruned.


@pytest.mark.slow
def test_few_shot_model_is_evaluated_on_separate_test_data(tmp_path):
    options = {"label_column": "mood", "preset": "fast", "test": generate_examples(30, seed=1)}
    assert train_classifier(generate_examples(8), tmp_path / "model", **options)["beats_chance"]


def test_label_with_three_examples_is_rejected(tmp_path):
    rows = [*generate_examples(3), *generate_examples(8, seed=1)[1::2]]
    with pytest.raises(UserError, match="at least 4 posts, and 'calm' has 3"):
        train_classifier(rows, tmp_path / "model", label_column="mood", preset="fast")


def test_label_name_prior_is_zero_unless_examples_support_it():
    rng, labels = np.random.default_rng(0), np.arange(24) % 3
    label_embeddings = rng.normal(size=(3, 30))
    pooled = normalize_embeddings(5 + label_embeddings[labels] + rng.normal(size=(24, 30)))
    assert np.abs(pooled.mean(axis=0)).max() < 1e-9
    features = Features(sparse.csr_array(np.ones((24, 1), np.float32)), pooled, np.arange(0))
    solver = RidgeSolver(["a"], features, np.eye(3)[labels], PointwiseLayout())
    assert build_label_name_prior(label_embeddings, solver).means[1, 0] > 0.01
    assert not build_label_name_prior(label_embeddings[[1, 2, 0]], solver).means.any()


def test_spuriously_correlated_word_does_not_outweigh_encoder():
    labels = np.arange(16) % 2
    pooled = 5 + np.eye(8)[labels] + 0.1 * np.random.default_rng(0).normal(size=(16, 8))
    counts = sparse.csr_array(np.eye(2, dtype=np.float32)[labels])
    features = to_few_shot_features(Features(counts, pooled, np.arange(0)))
    solution = RidgeSolver(["aa", "bb"], features, np.eye(2)[labels], PointwiseLayout()).solve(1.0)
    encoder_margin = (features.pooled[1] - features.pooled[0]) @ solution.head[:, 1]
    assert encoder_margin > 10 * (solution.ngram[1, 1] - solution.ngram[0, 1]) > 0
