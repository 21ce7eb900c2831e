"""Attachment placeholders and links in drafts, for models trained with and without attachment metadata."""

import json
import random

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers import BAD_DRAFT, FORMAT_1_CLASSIFIER
from tweet_models import TweetScorer, evaluate_classifier, load_tweets, make_splits, score_file, train_classifier
from tweet_models.data.schema.attachments import insert_placeholders
from tweet_models.data.synthetic import generate_synthetic_posts
from tweet_models.data.table import ATTACHMENTS_TYPE
from tweet_models.inference.diagnostics import LINK_COMPARISON_NOTE, LINK_EFFECT_NOTE

DRAFT = "Come and see our new event this weekend."
LINK = "https://t.co/abc"


def generate_media_posts(count, *, has_metadata=True, seed=0):
    """Return posts of which half have a photo, which triples their likes, and a sixth a link, which halves them."""
    rng, rows = random.Random(seed), []
    for index, row in enumerate(generate_synthetic_posts(count, seed)):
        factor = rng.choice([3, 3, 3, 0.5, 1, 1])
        link = f" https://t.co/x{index}" * (factor != 1)
        metadata = {"media": "photo" if factor == 3 else "none"} if has_metadata else {}
        rows.append(row | {"text": row["text"] + link, "likes": round(factor * row["likes"])} | metadata)
    return rows


@pytest.fixture(scope="module")
def models_directory(tmp_path_factory):
    """A directory with the classifiers `with-metadata` and `without-metadata`, trained on the same posts."""
    directory = tmp_path_factory.mktemp("media")
    for name, has_metadata in (("with-metadata", True), ("without-metadata", False)):
        train_classifier(generate_media_posts(700, has_metadata=has_metadata), directory / name, preset="fast")
    return directory


@pytest.mark.parametrize(
    ("text", "attachments", "expected"),
    [
        (f"a {LINK} b {LINK}", [("photo", LINK)], f"a {LINK} b <photo>"),
        ("a ", [("video", None), ("quote", None)], "a <video>"),
        (f"a {LINK}", [("quote", LINK)], f"a {LINK}"),
        ("", [("photo", None)], "<photo>"),
        ("a <photo>", [("photo", None)], "a <photo>"),
        (f"a {LINK}", None, f"a {LINK}"),
    ],
)
def test_placeholder_replaces_attachment_link(text, attachments, expected):
    column = pa.chunked_array([[attachments]], ATTACHMENTS_TYPE)
    assert insert_placeholders(pa.chunked_array([[text]]), column, ["photo", "video"]).to_pylist() == [expected]


def test_placeholders_change_model_inputs_but_not_loaded_texts_or_splits():
    with_metadata, without_metadata = (
        make_splits(generate_media_posts(300, has_metadata=flag)) for flag in (True, False)
    )
    assert any(text.endswith(" <photo>") for text in with_metadata["test"]["text"])
    assert not any("<" in text for text in load_tweets(generate_media_posts(300))["text"])
    assert list(with_metadata["test"]["time"]) == list(without_metadata["test"]["time"])


@pytest.mark.slow
def test_model_with_metadata_distinguishes_photo_from_link(models_directory):
    scorer = TweetScorer.from_pretrained(models_directory / "with-metadata")
    comparison = scorer.compare([f"{DRAFT} {LINK}", DRAFT, f"{DRAFT} <photo>"])
    ranking = [(draft["index"], draft["too_close_to_next"], draft["notes"]) for draft in comparison["drafts"]]
    assert ranking == [(2, False, []), (1, False, []), (0, False, [])]
    assert "has a <photo> if you type that" in comparison["caveat"]


@pytest.mark.slow
@pytest.mark.parametrize("placeholder", ["<PHOTO>", "<Photo>", "\t<photo>\n"])
def test_placeholder_ignores_case_and_whitespace(models_directory, placeholder):
    scorer = TweetScorer.from_pretrained(models_directory / "with-metadata")
    actual, expected = scorer.logits([DRAFT + placeholder, f"{DRAFT} <photo>"])
    assert actual == pytest.approx(expected, abs=1e-5)
    assert scorer.explain(DRAFT + placeholder)["words"][-1]["word"] == placeholder.strip()


@pytest.mark.slow
def test_link_alone_is_inconclusive_for_model_without_metadata(models_directory):
    scorer = TweetScorer.from_pretrained(models_directory / "without-metadata")
    comparison = scorer.compare([DRAFT, f"{DRAFT} {LINK}"])
    best = comparison["drafts"][0]
    assert (best["index"], best["win_chance"], best["notes"]) == (1, pytest.approx(0.5), [LINK_COMPARISON_NOTE])
    assert comparison["too_close_to_call"]
    assert "can't tell a picture from a link" in comparison["caveat"]
    assert not scorer.compare([BAD_DRAFT, f"{DRAFT} {LINK}"])["too_close_to_call"]
    assert scorer.explain(f"{DRAFT} {LINK}")["notes"] == [LINK_EFFECT_NOTE]


@pytest.mark.slow
@pytest.mark.parametrize("model", ["without-metadata", "with-metadata", FORMAT_1_CLASSIFIER])
def test_untrained_placeholder_does_not_affect_compare_or_explain(models_directory, model):
    scorer, text = TweetScorer.from_pretrained(models_directory / model), f"{DRAFT} <video>"
    assert "learned from no <video>" in scorer.predict(text)[0]["notes"][0]
    comparison = scorer.compare([text, DRAFT])
    assert (comparison["too_close_to_call"], comparison["drafts"][0]["win_chance"]) == (True, pytest.approx(0.5))
    explanation = scorer.explain(text)
    assert (explanation["words"], len(explanation["notes"])) == (scorer.explain(DRAFT)["words"], 1)


@given(st.lists(st.sampled_from(["<video>", "<QUOTE>", "see", "OUR", "!", "\n"]), max_size=6))
def test_tokenizer_drops_untrained_placeholders(scorer, words):
    plain_words = [word for word in words if "<" not in word]
    assert scorer.tokenizer.encode(" ".join(words)).ids == scorer.tokenizer.encode(" ".join(plain_words)).ids


@pytest.mark.slow
def test_score_file_uses_attachment_columns(models_directory, tmp_path):
    scorer = TweetScorer.from_pretrained(models_directory / "with-metadata")
    records = [{"text": f"{DRAFT} {LINK}", "media": kind} for kind in ("photo", "none")]
    score_file(scorer, records, tmp_path / "out.jsonl")
    rows = [json.loads(line) for line in (tmp_path / "out.jsonl").read_text().splitlines()]
    expected = scorer.predict([f"{DRAFT} <photo>", f"{DRAFT} {LINK}"])
    assert [row["text"] for row in rows] == [record["text"] for record in records]
    assert [row["probabilities"] for row in rows] == [pytest.approx(row["probabilities"]) for row in expected]


@pytest.mark.slow
def test_evaluate_inserts_placeholders_as_in_training(models_directory):
    def evaluate_on_later_posts(model_name, *, has_metadata):
        rows = generate_media_posts(300, has_metadata=has_metadata, seed=1)
        later_rows = [row | {"created_at": row["created_at"].replace("202", "203", 1)} for row in rows]
        return evaluate_classifier(models_directory / model_name, later_rows)

    expected_metrics = evaluate_on_later_posts("without-metadata", has_metadata=False)["test"]
    assert evaluate_on_later_posts("without-metadata", has_metadata=True)["test"] == expected_metrics
    with_metadata = evaluate_on_later_posts("with-metadata", has_metadata=True)
    without_metadata = evaluate_on_later_posts("with-metadata", has_metadata=False)
    assert with_metadata["test"]["auc"] > without_metadata["test"]["auc"] + 0.1
    assert any("doesn't say what is attached" in note for note in without_metadata["notes"])
