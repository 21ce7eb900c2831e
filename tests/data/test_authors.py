"""On undated posts, identifying the author must not improve a model's held-out score."""

import random

import numpy as np
import pytest

from tests.helpers import generate_random_texts
from tweet_models import evaluate_classifier, inspect_tweets, make_splits, train_classifier


def generate_author_posts(post_counts, seed=0):
    """Return posts whose likes depend only on their author, and whose last word identifies that author."""
    rng, texts = random.Random(seed), iter(generate_random_texts(sum(post_counts), seed))
    return [
        {"text": f"{next(texts)} from{author}", "likes": rng.randrange(20) * 10 ** (author % 4), "user": f"u{author}"}
        for author, post_count in enumerate(post_counts)
        for _ in range(post_count)
    ]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("post_counts", "expected_kind"),
    [([200] * 4, "author"), ([150] * 2 + [1] * 500, "author"), ([10] * 80, "threshold")],
    ids=["frequent authors", "frequent and single-post authors", "infrequent authors"],
)
def test_author_identity_does_not_leak_into_test_auc(post_counts, expected_kind, tmp_path):
    report = train_classifier(generate_author_posts(post_counts), tmp_path / "model", preset="fast")
    assert (report["label_rule"]["kind"], report["beats_chance"]) == (expected_kind, False)
    assert report["test"]["auc"] < 0.65


@pytest.mark.slow
def test_author_rule_balances_classes_and_preserves_text_signal(tmp_path):
    def generate_posts_with_signal(seed):
        rows = generate_author_posts([200] * 4, seed)
        rows[1::2] = [row | {"text": f"wow {row['text']}", "likes": 3 * row["likes"]} for row in rows[1::2]]
        return rows

    train = make_splits(generate_posts_with_signal(0))["train"].to_pandas()
    positive_fractions = train.groupby(train["text"].str[-1])["label"].mean()
    assert positive_fractions.tolist() == pytest.approx([0.5] * 4, abs=0.07)
    assert train_classifier(generate_posts_with_signal(0), tmp_path / "model", preset="fast")["beats_chance"]
    assert evaluate_classifier(tmp_path / "model", generate_posts_with_signal(1))["beats_chance"]


def test_authors_of_undated_files_are_inferred_from_likes():
    rows = [{"text": row["text"], "likes": row["likes"]} for row in generate_author_posts([200, 200])]
    assert inspect_tweets([rows[:200], rows[200:]])["label_rule"]["kind"] == "author"
    assert inspect_tweets([rows[::2], rows[1::2]])["label_rule"]["kind"] == "threshold"


def test_explicit_threshold_overrides_author_rule():
    train = make_splits(generate_author_posts([200] * 4), threshold=50)["train"]
    assert np.array_equal(train["label"], np.array(train["likes"]) > 50)
