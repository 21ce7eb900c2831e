"""Training on clicks or on a rate instead of likes."""

import json
import re

import pytest

from tests.helpers import GOOD_DRAFT, generate_distinct_posts
from tweet_models import UserError, inspect_tweets


def write_export(path, column, convert_likes, post_count=400):
    """Write synthetic posts whose `column` holds `convert_likes(likes)`, and return `path`."""
    rows = (
        {"created_at": post["created_at"], "text": post["text"], column: convert_likes(post["likes"])}
        for post in list(generate_distinct_posts(500))[:post_count]
    )
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


@pytest.mark.slow
@pytest.mark.html_report
@pytest.mark.parametrize(
    ("column", "metric_name", "convert_likes", "scale"),
    [
        ("Link_Clicks", "link clicks", int, 1),
        ("Engagement rate", "engagement rate", lambda likes: f"{likes / 10}%", 1e-3),
    ],
)
def test_outputs_use_metric_name_and_units(column, metric_name, convert_likes, scale, run_cli, tmp_path):
    export, model_path = write_export(tmp_path / "old.jsonl", column, convert_likes), tmp_path / "model"
    newer_export = write_export(tmp_path / "new.jsonl", column, convert_likes, 500)
    outputs = [
        run_cli("inspect", export, "--likes-column", column).replace("likes: ", ""),
        run_cli("train", export, "-o", model_path, "--preset", "fast", "--likes-column", column),
        run_cli("predict", model_path, GOOD_DRAFT),
        run_cli("similar", model_path, GOOD_DRAFT),
        run_cli("insights", model_path),
        run_cli("evaluate", model_path, newer_export),
        run_cli("update", model_path, newer_export, "-o", tmp_path / "updated"),
        (model_path / "report.html").read_text("utf-8"),
    ]
    assert [text for text in outputs if metric_name not in text or re.search(r"\b[Ll]ikes\b", text)] == []
    forecast = json.loads(run_cli("predict", model_path, GOOD_DRAFT, "--json"))["likes"]
    assert 20 * scale < forecast["low"] < forecast["typical"] < forecast["high"] < 400 * scale
    assert json.loads(run_cli("insights", model_path, "--json"))["findings"]


def test_rate_accepts_fractional_threshold(tmp_path):
    export = write_export(tmp_path / "posts.jsonl", "CTR", lambda likes: likes / 1_000)
    summary = inspect_tweets(export, likes_column="CTR", threshold=0.02)
    assert summary["label_rule"]["description"].endswith("more than 0.02 in CTR.")
    assert 0 < summary["classes"]["good"] < summary["kept"]


def test_fractional_likes_and_negative_metric_are_rejected(tmp_path):
    export = tmp_path / "posts.jsonl"
    with pytest.raises(UserError, match="not a number of likes"):
        inspect_tweets(write_export(export, "likes", lambda likes: likes / 7), likes_column="likes")
    with pytest.raises(UserError, match=r"label[-_]column"):
        inspect_tweets(write_export(export, "change", lambda likes: 20 - likes), likes_column="change")
