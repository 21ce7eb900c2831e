"""Insights on synthetic accounts in which the true effects on likes are known."""

import json
from datetime import UTC, datetime

import numpy as np
import pytest

from tests.helpers import generate_random_texts
from tweet_models import TweetAdvisor, UserError, export_onnx, train_classifier
from tweet_models.advisor.insights import compute_insights
from tweet_models.advisor.regression import FixedEffectsRegression
from tweet_models.arguments import DataOptions
from tweet_models.data.preparation import prepare_splits
from tweet_models.persistence.manifest import ArtifactFile

POST_COUNT = 2_000
TIMESTAMPS = 1.6e9 + np.sort(np.random.default_rng(0).uniform(0, 6e7, POST_COUNT)).round()
UTC_HOURS = TIMESTAMPS % 86_400 // 3_600
# Each text has 6 to 16 words of six letters.
TEXTS = [text[: 7 * (6 + i * 7 % 11) - 1] for i, text in enumerate(generate_random_texts(POST_COUNT, word_count=16))]


def sample_mask(seed):
    """Select a random 10% of the posts."""
    return np.random.default_rng(seed).random(POST_COUNT) < 0.1


def generate_account(factors=1.0, suffixes=(), *, base_likes=50.0, seed=0, timestamps=TIMESTAMPS):
    """Generate posts whose likes grow twentyfold over time and are multiplied by `factors`.

    Each item of `suffixes` is a string and a mask of the posts to which it is appended.
    """
    rng = np.random.default_rng(seed)
    likes = rng.poisson(base_likes * factors * np.geomspace(0.25, 5, POST_COUNT) * rng.lognormal(0, 0.6, POST_COUNT))
    texts = [text + "".join(suffix for suffix, mask in suffixes if mask[i]) for i, text in enumerate(TEXTS)]
    return [{"text": texts[i], "likes": int(likes[i]), "date": timestamps[i]} for i in range(POST_COUNT)]


def compute_findings(rows, time_zone=None):
    """Return the significant findings for `rows`, by name."""
    splits = prepare_splits(rows, DataOptions())
    insights = compute_insights(splits.all_posts, splits.rule, time_zone)
    return {finding["name"]: finding for finding in insights["findings"]}


def test_regression_recovers_exact_factor():
    """The covariate triples the likes in each of two time buckets."""
    likes, mask = np.tile([1e4, 3e4], 100) * np.repeat([1, 50], 100), np.tile([False, True], 100)
    regression = FixedEffectsRegression(likes, np.repeat([0, 1], 100), [mask])
    assert np.exp(regression.coefficients) == pytest.approx([3], rel=0.01)


@pytest.mark.parametrize(
    ("suffix", "expected_name"),
    [
        ("?", "A question"),
        (" 🎉", "An emoji"),
        (" https://a.example/?q=@b#c", "A link or a picture"),
        (" <video>", "A video"),
        ("\nok", "A line break"),
        (" #tag", "A hashtag"),
        (" @friend", "A mention"),
        (". Lemon cake recipe", "“lemon cake recipe”"),
    ],
)
def test_injected_effect_is_the_only_finding(suffix, expected_name):
    mask = sample_mask(1)
    (finding,) = compute_findings(generate_account(1.5**mask, [(suffix, mask)])).values()
    assert finding["name"] == expected_name
    assert finding["low"] < 1.5 < finding["high"] < 1.4 * finding["low"]
    assert finding["posts"] == pytest.approx(mask.sum(), abs=2)
    assert all("Lemon cake" in example for example in finding["examples"])


@pytest.mark.parametrize("base_likes", [0.7, 3, 1e6])
def test_interval_covers_true_factor_at_any_scale(base_likes):
    mask = sample_mask(1)
    finding = compute_findings(generate_account(2.0**mask, [("?", mask)], base_likes=base_likes))["A question"]
    assert finding["low"] < 2 < finding["high"]


def test_confounded_covariates_are_not_reported():
    causal = sample_mask(1)
    correlated, is_late = (causal & ~sample_mask(2) & ~sample_mask(3)) | sample_mask(4), np.arange(POST_COUNT) > 1_500
    rows = generate_account(3.0**causal, [(" 🎉", causal), ("?", correlated), (" #new", is_late)])
    assert list(compute_findings(rows)) == ["An emoji"]


def test_single_burst_is_not_significant():
    in_burst = (np.arange(POST_COUNT) >= 1_000) & (np.arange(POST_COUNT) < 1_014)
    assert compute_findings(generate_account(20.0**in_burst, [(" #conference", in_burst)])) == {}


@pytest.mark.slow
def test_false_positive_rate_is_controlled():
    suffixes = [(suffix, sample_mask(seed)) for seed, suffix in enumerate(["?", "!", " 🎉", " #a", " @b", " cake"])]
    assert sum(bool(compute_findings(generate_account(suffixes=suffixes, seed=seed))) for seed in range(20)) <= 2


def test_undated_posts_sorted_by_likes_give_unbiased_factor():
    mask = sample_mask(1)
    rows = [{"text": row["text"], "likes": row["likes"]} for row in generate_account(3.0**mask, [("?", mask)])]
    finding = compute_findings(sorted(rows, key=lambda row: row["likes"]))["A question"]
    assert finding["low"] < 3 < finding["high"]


def test_hours_use_requested_time_zone():
    rows = generate_account(2.0 ** ((UTC_HOURS >= 20) & (UTC_HOURS < 23)))
    assert list(compute_findings(rows)) == ["Posted from 20:00 to 23:00"]
    assert list(compute_findings(rows, "asia/tokyo")) == ["Posted from 05:00 to 08:00"]
    with pytest.raises(UserError, match="Europe/Berlin"):
        compute_findings(rows, "../etc")


def test_date_without_time_keeps_weekday_in_any_time_zone():
    midnights = TIMESTAMPS // 86_400 * 86_400
    is_friday = np.array([datetime.fromtimestamp(midnight, UTC).weekday() == 4 for midnight in midnights])
    rows = generate_account(2.0**is_friday, timestamps=midnights)
    assert list(compute_findings(rows, "America/Chicago")) == ["Posted on a Friday"]


@pytest.mark.html_report
def test_cli_and_report_state_absence_of_findings(tmp_path, run_cli):
    train_classifier(generate_account()[:40], tmp_path / "model", preset="fast")
    assert run_cli("insights", tmp_path / "model").startswith("Nothing holds up")
    assert json.loads(run_cli("insights", tmp_path / "model", "--json"))["findings"] == []
    assert "Nothing holds up" in (tmp_path / "model/report.html").read_text("utf-8")


@pytest.mark.slow
@pytest.mark.html_report
def test_public_files_contain_no_posts_phrases_or_file_names(tmp_path, run_cli):
    mask, data_file, directory = sample_mask(1), tmp_path / "my-secret-export.jsonl", tmp_path / "model"
    data_file.write_text("\n".join(map(json.dumps, generate_account(3.0**mask, [(". Quokka marmalade", mask)]))))
    stdout = run_cli("train", data_file, "-o", directory, "--preset", "fast", "--time-zone", "Asia/Tokyo", "--json")
    insights = TweetAdvisor.from_pretrained(directory).insights()
    phrase = "“quokka marmalade”"
    assert (insights["findings"][0]["name"], insights["time_zone"]) == (phrase, "Asia/Tokyo")
    assert json.loads(run_cli("insights", directory, "--json")) == insights
    assert phrase in insights._repr_html_()

    html = (directory / ArtifactFile.HTML_REPORT).read_text("utf-8")
    expected_order = ["beats chance", phrase, "Times the usual", data_file.name, "2020-09-13", "last 48 hours", "AUC"]
    assert sorted(expected_order, key=html.index) == expected_order
    public_paths = [directory / file for file in ArtifactFile if file.is_public and (directory / file).exists()]
    contents = [path.read_bytes() for path in (*public_paths, *export_onnx(directory, tmp_path / "onnx").iterdir())]
    for secret in (b"quokka marmalade", b"my-secret", b"asia/tokyo", TEXTS[0].encode()):
        assert not any(secret in content.lower() for content in (*contents, stdout.encode()))


@pytest.mark.html_report
def test_report_lists_phrases_of_user_defined_labels(tmp_path):
    words = ["kitten", "invoice"]
    rows = [{"text": f"{text} {words[i % 2]}", "kind": "ab"[i % 2]} for i, text in enumerate(TEXTS[:200])]
    train_classifier(rows, tmp_path / "model", preset="fast", label_column="kind")
    html = (tmp_path / "model/report.html").read_text("utf-8")
    assert "<b>a</b>: “kitten”<" in html
    assert "<b>b</b>: “invoice”<" in html
