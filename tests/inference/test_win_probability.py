"""Pairwise win probabilities, and the out-of-distribution drafts for which no winner is declared."""

import json
import math
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

from tests.helpers import BAD_DRAFT, GOOD_DRAFT
from tweet_models import TweetScorer, train_classifier
from tweet_models.data.parsers.dates import SECONDS_PER_DAY, TIMESTAMP_TYPE
from tweet_models.data.synthetic import generate_synthetic_posts
from tweet_models.data.table import LabeledPosts, PostTable, Targets
from tweet_models.evaluation.calibration import fit_pairwise_scales
from tweet_models.evaluation.significance import ScoredPosts
from tweet_models.inference.diagnostics import OUT_OF_DISTRIBUTION_NOTE
from tweet_models.models.saved_format import migrate


@pytest.fixture(scope="module")
def photo_scorer(tmp_path_factory):
    """A classifier whose training posts all have a photo."""
    directory = tmp_path_factory.mktemp("photos") / "model"
    train_classifier([row | {"media": "photo"} for row in generate_synthetic_posts(700)], directory, preset="fast")
    return TweetScorer.from_pretrained(directory)


def test_pairwise_scale_is_robust_to_score_drift():
    rng, row_count = np.random.default_rng(0), 6_000
    utilities, timestamps = rng.normal(size=row_count), np.arange(row_count) * SECONDS_PER_DAY // 2 + SECONDS_PER_DAY
    dates = pa.chunked_array([timestamps * 1_000_000]).cast(TIMESTAMP_TYPE)
    table = replace(PostTable.from_texts(pa.chunked_array([[""] * row_count])), dates=dates)
    # With Gumbel noise, the log-odds of a win equal the difference in utility.
    outcomes = utilities + rng.gumbel(size=row_count)
    posts = LabeledPosts.from_table(table, Targets.from_classes(np.zeros(row_count), outcomes))
    log_odds = 2 * utilities + np.linspace(-20, 20, row_count)
    assert fit_pairwise_scales(ScoredPosts(posts, np.outer(log_odds, [0, 1]))) == pytest.approx([0.5, 0.5], abs=0.04)


def test_win_probabilities_are_calibrated(scorer):
    posts, probabilities, outcomes = list(generate_synthetic_posts(1_200, seed=7)), [], []
    for pair in zip(posts[::2], posts[1::2], strict=True):
        best = scorer.compare(post["text"] for post in pair)["drafts"][0]
        likes_difference = pair[best["index"]]["likes"] - pair[1 - best["index"]]["likes"]
        if likes_difference:
            probabilities.append(best["win_chance"])
            outcomes.append(likes_difference > 0)
    assert np.mean(probabilities) == pytest.approx(np.mean(outcomes), abs=0.05)


def test_every_draft_except_last_has_win_probability(scorer, classifier_directory, run_cli):
    drafts = scorer.compare([BAD_DRAFT, GOOD_DRAFT, f"{BAD_DRAFT} "])["drafts"]
    margin = np.diff(np.diff(scorer.logits([BAD_DRAFT, GOOD_DRAFT])), axis=0).item()
    expected = 1 / (1 + math.exp(-scorer.pairwise_scales["good"] * margin))
    assert [draft["win_chance"] for draft in drafts] == [pytest.approx(expected), pytest.approx(0.5), None]
    assert "50% chance to do better than the next: no win" in run_cli(
        "compare", classifier_directory, BAD_DRAFT, f"{BAD_DRAFT} "
    )


@pytest.mark.parametrize(("margin", "expected_scale"), [(0.811, 0.5), (0.01, 1.0), (None, None)])
def test_format_1_margin_migrates_to_scale_with_60_percent_win_probability(margin, expected_scale):
    eval_summary = migrate({"skill": {"beats_chance": True, "auc": 0.7, "margin": margin}})["skill"]
    assert eval_summary["win_slopes"] == [expected_scale and pytest.approx(expected_scale, abs=1e-3)] * 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("draft", "reason"),
    [
        (GOOD_DRAFT, "words, no link, nothing attached"),
        ("https://t.co/a https://t.co/b <photo>", "no words, two links, <photo>"),
        ("puppy photos puppy photos puppy 🎉 <photo>", "keywords"),
        (f"{GOOD_DRAFT} puppy photos puppy photos 🎉🎉 <photo>", "a higher score"),
    ],
)
def test_comparison_with_out_of_distribution_draft_is_unreliable(photo_scorer, draft, reason):
    (note,) = photo_scorer.predict(draft)[0]["notes"]
    assert note.startswith(f"{OUT_OF_DISTRIBUTION_NOTE} ({reason}")
    assert photo_scorer.explain(draft)["notes"] == [note]
    comparison = photo_scorer.compare([draft, f"{BAD_DRAFT} <photo>"])
    first, last = comparison["drafts"]
    assert (comparison["too_close_to_call"], first["win_chance"]) == (True, None)
    assert (first["comparison_status"], last["comparison_status"]) == ("unreliable", None)


@pytest.mark.slow
def test_out_of_distribution_false_positive_rate_is_low(photo_scorer):
    predictions = photo_scorer.predict(f"{post['text']} <photo>" for post in generate_synthetic_posts(500, seed=3))
    assert np.mean([bool(prediction["notes"]) for prediction in predictions]) < 0.03


def test_each_comparison_status_has_its_own_text(scorer, classifier_directory, run_cli):
    for drafts, status, expected_text in (
        ([GOOD_DRAFT, BAD_DRAFT], "win", "The top draft is ahead."),
        ([GOOD_DRAFT, GOOD_DRAFT], "inconclusive", "are too close to call."),
        ([GOOD_DRAFT, "zzqx vvkj qqpw"], "unreliable", "can't be judged by this model."),
    ):
        assert scorer.compare(drafts)["drafts"][0]["comparison_status"] == status
        output = run_cli("compare", classifier_directory, *drafts)
        assert expected_text in output
        assert ("chance to do better" in output) == (status != "unreliable")


def test_high_score_alone_is_not_unreliable(classifier_copy):
    config = json.loads((classifier_copy / "config.json").read_text())
    config["habits"]["highest_odds"] = 0
    (classifier_copy / "config.json").write_text(json.dumps(config))
    scorer = TweetScorer.from_pretrained(classifier_copy)
    assert scorer.compare([GOOD_DRAFT, BAD_DRAFT])["drafts"][0]["comparison_status"] == "win"
    assert "from repeated words" in scorer.get_reliability_warning(f"{GOOD_DRAFT} puppy puppy")
