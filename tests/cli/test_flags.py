"""The effect of each flag that determines what is read, labeled or held out."""

import csv
import json

import pytest

from tweet_models.data.synthetic import generate_synthetic_posts

START_TIMESTAMP, SECONDS_PER_DAY = 1_700_000_000, 86_400


def write_csv(path, rows):
    with path.open("w", encoding="utf-8", newline="") as stream:
        writer = csv.DictWriter(stream, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return path


def make_posts(count, interval_seconds=SECONDS_PER_DAY):
    """Return evenly spaced posts whose likes cycle from 0 to 9. Daily posts form a timeline, denser ones a scrape."""
    return [
        {"text": f"post {index}", "likes": index % 10, "date": START_TIMESTAMP + index * interval_seconds}
        for index in range(count)
    ]


def get_rule_and_split(summary):
    return summary["label_rule"]["kind"], summary["label_rule"]["split"]


@pytest.fixture
def inspect_rows(run_cli, tmp_path):
    """Run `inspect --json` on a CSV file of the rows, and return the summary."""

    def run_inspect(rows, *flags):
        return json.loads(run_cli("inspect", write_csv(tmp_path / "posts.csv", rows), *flags, "--json"))

    return run_inspect


def test_threshold_overrides_default_rule_of_timeline(inspect_rows):
    assert get_rule_and_split(inspect_rows(make_posts(200))) == ("relative", "time")
    summary = inspect_rows(make_posts(200), "--threshold", 6)
    assert get_rule_and_split(summary) == ("threshold", "time")
    assert summary["classes"] == {"bad": 140, "good": 60}


def test_relative_overrides_default_rule_of_scrape(inspect_rows):
    # The likes jump by 1,000 halfway, so only a comparison with neighboring posts gives balanced labels.
    posts = make_posts(200, interval_seconds=60)
    rows = [post | {"likes": 1_000 * (index // 100) + 5 * (index % 2)} for index, post in enumerate(posts)]
    summary = inspect_rows(rows)
    assert get_rule_and_split(summary) == ("threshold", "random")
    assert summary["classes"] == {"bad": 50, "good": 150}
    summary = inspect_rows(rows, "--relative")
    assert get_rule_and_split(summary) == ("relative", "random")
    assert summary["classes"]["good"] == pytest.approx(100, abs=2)


def test_two_label_rules_are_rejected(run_cli, tweets_csv):
    assert "only one of" in run_cli("inspect", tweets_csv, "--relative", "--threshold", 3, exit_code=2)


def test_split_selects_held_out_posts(inspect_rows):
    # Only the 60 oldest posts are good, so a time split has no good post in its validation split.
    rows = [post | {"likes": 9 * (index < 60)} for index, post in enumerate(make_posts(200, interval_seconds=60))]
    assert inspect_rows(rows)["splits"] == {"train": 140, "validation": 20, "test": 40}
    error_text = inspect_rows(rows, "--split", "time")["problem"]
    assert error_text.startswith("The validation split has no post of the class 'good'")
    assert "--split random" in error_text
    assert get_rule_and_split(inspect_rows(make_posts(200), "--split", "random")) == ("relative", "random")


def test_no_replies_drops_replies(inspect_rows):
    rows = make_posts(200, interval_seconds=60)
    for row in rows[::4]:
        row["text"] = f"@you {row['text']}"
    summary = inspect_rows(rows)
    assert (summary["kept"], summary["dropped"]) == (200, {})
    summary = inspect_rows(rows, "--no-replies")
    assert (summary["kept"], summary["dropped"], summary["label_rule"]["replies"]) == (150, {"reply": 50}, False)


def test_date_column_selects_or_disables_dates(inspect_rows):
    rows = [post | {"went out": post["date"] + 365 * SECONDS_PER_DAY} for post in make_posts(200)]
    assert inspect_rows(rows)["dates"] == ["2023-11-14", "2024-05-31"]
    assert inspect_rows(rows, "--date-column", "Went Out")["dates"] == ["2024-11-13", "2025-05-31"]
    summary = inspect_rows(rows, "--date-column", "none")
    assert (summary["dates"], get_rule_and_split(summary)) == (None, ("threshold", "random"))


def test_date_order_resolves_ambiguous_dates(inspect_rows):
    rows = [post | {"date": "01/02/2024"} for post in make_posts(3)]
    assert inspect_rows(rows, "--date-order", "day-first")["first"]["created_at"] == "2024-02-01"
    assert inspect_rows(rows, "--date-order", "month-first")["first"]["created_at"] == "2024-01-02"


@pytest.mark.parametrize(
    ("flags", "author_count", "rule_kind"),
    [
        ([], 200, "threshold"),
        (["--author-column", "desk"], 2, "relative"),
        (["--author-column", "none"], 0, "relative"),
    ],
)
def test_author_column_selects_or_disables_authors(inspect_rows, flags, author_count, rule_kind):
    rows = [post | {"user": f"fan{index}", "desk": f"desk{index % 2}"} for index, post in enumerate(make_posts(200))]
    summary = inspect_rows(rows, *flags)
    assert (summary["authors"], summary["label_rule"]["kind"]) == (author_count, rule_kind)


@pytest.mark.slow
def test_validation_file_replaces_split_and_is_excluded_from_training(run_cli, tmp_path):
    rows = make_posts(300, interval_seconds=60)
    inputs = write_csv(tmp_path / "all.csv", rows), "--validation", write_csv(tmp_path / "validation.csv", rows[:100])
    report = json.loads(run_cli("train", *inputs, "-o", tmp_path / "fast", "--preset", "fast", "--json"))
    assert report["data"]["dropped"] == {"duplicate text": 100}
    # The other 200 posts are split between train and test in the ratio 70:20.
    assert report["data"]["splits"] == {"train": 155, "validation": 100, "test": 45}
    assert "no validation split" in run_cli(
        "train", *inputs, "-o", tmp_path / "classic", "--preset", "classic", exit_code=2
    )


@pytest.mark.slow
def test_lm_validation_file_replaces_split(run_cli, tmp_path):
    (tmp_path / "train.txt").write_text("".join(f"{post['text']}\n" for post in generate_synthetic_posts(40)))
    (tmp_path / "validation.txt").write_text("come and see\nhere is\n")
    flags = "--validation", tmp_path / "validation.txt", "--preset", "paper", "--dim", 4, "--json"
    report = json.loads(run_cli("lm", "train", tmp_path / "train.txt", "-o", tmp_path / "model", *flags))
    assert report["data"]["tokens"]["validation"] == 5 + 2  # Each document ends with an EOS token.
