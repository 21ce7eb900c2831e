"""The likes forecast, and the note on a draft that duplicates a training post."""

import json
import math
from statistics import fmean, median

import pytest

from tests.helpers import BAD_DRAFT, FORMAT_1_CLASSIFIER, GOOD_DRAFT, edit_weights
from tweet_models import TweetScorer, export_onnx, train_classifier
from tweet_models.data.synthetic import generate_synthetic_posts
from tweet_models.inference.postprocessing import LikesForecast, LikesRegression

POSTS = list(generate_synthetic_posts(900))


def train_scorer(rows, directory, **options):
    train_classifier(rows, directory / "model", preset="fast", **options)
    return TweetScorer.from_pretrained(directory / "model")


def test_likes_regression_matches_hand_computed_values():
    regression = LikesRegression(
        baseline_likes=99,
        baseline_log_odds=1,
        slope=0.5,
        lower_residual=-math.log(2),
        upper_residual=math.log(3),
        clip_range=math.log(16),
    )
    assert regression.predict(1) == {"low": 49, "typical": 99, "high": 299, "times_usual": pytest.approx(1)}
    expected = {"low": 99, "typical": 199, "high": 599, "times_usual": pytest.approx(199 / 99)}
    assert regression.predict(1 + math.log(4)) == expected
    assert regression.predict(50)["typical"] == 399
    assert regression._replace(baseline_likes=0).predict(1) == {"low": 0, "typical": 0, "high": 2, "times_usual": 1}


def test_likes_forecast_round_trips_through_saved_keys():
    saved = {"posts": {"usual": 1, "usual_odds": 2, "slope": 3, "low": 4, "high": 5, "reach": 6, "step": 7}}
    forecast = LikesForecast.from_dict(saved)
    assert forecast == LikesForecast(posts=LikesRegression(1, 2, 3, 4, 5, 6, 7), replies=None)
    assert forecast.to_dict() == saved


@pytest.mark.slow
def test_prediction_interval_covers_80_percent_of_later_posts(tmp_path):
    posts = list(generate_synthetic_posts(1_500, seed=3))
    scorer, later_posts = train_scorer(posts[:1_200], tmp_path), posts[1_200:]
    forecasts = [prediction["likes"] for prediction in scorer.predict([post["text"] for post in later_posts])]
    actual_likes = [post["likes"] for post in later_posts]
    pairs = zip(forecasts, actual_likes, strict=True)
    assert 0.74 < fmean(forecast["low"] <= likes <= forecast["high"] for forecast, likes in pairs) < 0.9
    assert median(forecast["typical"] for forecast in forecasts) == pytest.approx(median(actual_likes), rel=0.3)
    good_ratio, bad_ratio = (row["likes"]["times_usual"] for row in scorer.predict([GOOD_DRAFT, BAD_DRAFT]))
    assert good_ratio > 3 > 0.4 > bad_ratio


@pytest.mark.slow
def test_replies_have_separate_baseline(scorer, tmp_path):
    rows = [
        post | {"text": f"@friend {post['text']}"} if index % 4 == 0 else post | {"likes": 100 * post["likes"]}
        for index, post in enumerate(POSTS)
    ]
    post, reply = train_scorer(rows, tmp_path).predict([GOOD_DRAFT, f"@you {GOOD_DRAFT}"])
    assert 30 < post["likes"]["typical"] / reply["likes"]["typical"] < 300
    assert scorer.predict(f"@you {GOOD_DRAFT}")[0]["likes"] is None  # The training data of `scorer` has no replies.


@pytest.mark.slow
@pytest.mark.parametrize(
    "rows",
    [
        [post | {"author": f"a{index % 2}"} for index, post in enumerate(POSTS[:400])],
        [{"text": post["text"], "likes": post["likes"]} for post in POSTS[:400]],
        POSTS[:60],
    ],
    ids=["two accounts", "no dates", "no held-out split"],
)
def test_forecast_requires_single_timeline_and_held_out_posts(rows, tmp_path):
    assert train_scorer(rows, tmp_path).predict(GOOD_DRAFT)[0]["likes"] is None


def test_forecast_is_none_for_unsupported_models_and_blank_drafts(
    scorer, multiclass_directory, tiny_general, classifier_copy
):
    edit_weights(classifier_copy, lambda weights: weights["classifier.bias"].add_(1))
    for model in (multiclass_directory, "general", classifier_copy, FORMAT_1_CLASSIFIER):
        assert TweetScorer.from_pretrained(model).predict(GOOD_DRAFT)[0]["likes"] is None
    assert scorer.predict(" ")[0]["likes"] is None


@pytest.mark.slow
def test_test_split_does_not_affect_forecast_without_refit(tmp_path):
    boosted_posts = [
        post | {"likes": post["likes"] * (1_000 if index > 850 else 1)} for index, post in enumerate(POSTS)
    ]
    original_scorer = train_scorer(POSTS, tmp_path / "original", refit=False)
    boosted_scorer = train_scorer(boosted_posts, tmp_path / "boosted", refit=False)
    assert original_scorer.predict(GOOD_DRAFT)[0]["likes"] == boosted_scorer.predict(GOOD_DRAFT)[0]["likes"]


@pytest.mark.slow
def test_cli_notebook_and_onnx_report_same_forecast(classifier_directory, scorer, run_cli, tmp_path):
    likes = scorer.predict(GOOD_DRAFT)[0]["likes"]
    assert json.loads(run_cli("predict", classifier_directory, GOOD_DRAFT, "--json"))["likes"] == likes
    assert f"{likes['times_usual']:.1f}× the usual" in run_cli("predict", classifier_directory, GOOD_DRAFT)
    assert f"{likes['times_usual']:.1f}× the usual" in scorer.predict(GOOD_DRAFT)._repr_html_()
    onnx_scorer = TweetScorer.from_pretrained(export_onnx(classifier_directory, tmp_path / "onnx"))
    assert onnx_scorer.predict(GOOD_DRAFT)[0]["likes"] == pytest.approx(likes, rel=1e-3)


@pytest.mark.slow
def test_duplicate_of_training_post_gets_note(scorer, tmp_path):
    post = POSTS[-10]
    expected_note = (
        f"It repeats a past post ({post['created_at'][:10]}, {post['likes']} likes), "
        "so its score is memorised rather than a forecast."
    )
    drafts = [post["text"], f"{post['text'].upper()}  https://a.example/b", GOOD_DRAFT, "<photo>"]
    assert [expected_note in prediction["notes"] for prediction in scorer.predict(drafts)] == [True, True, False, False]
    assert train_scorer(POSTS, tmp_path, refit=False).predict(post["text"])[0]["notes"] == []
