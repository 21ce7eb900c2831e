"""Label rules, grouped ranks and split assignment."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers import SHARED_DIRECTORY, requires_real_data
from tweet_models import UserError, inspect_tweets, load_tweets, make_splits
from tweet_models.arguments import DataOptions, ReadOptions
from tweet_models.data.authors import infer_author_ids
from tweet_models.data.filtering import compute_text_keys
from tweet_models.data.labeling import compute_baseline_ratios, label_posts
from tweet_models.data.loading import load_data
from tweet_models.data.preparation import from_dataset_dict, prepare_splits, to_dataset_dict, to_tables
from tweet_models.data.ranking import compute_group_quantiles, compute_percentile_ranks, compute_rolling_ranks
from tweet_models.data.user_labels import load_pairs

START_TIME, SECONDS_PER_DAY = 1_700_000_000, 86_400


def make_timeline(count, interval_seconds=SECONDS_PER_DAY, prefix="post", start_index=0, **fields):
    """Return evenly spaced posts with the text `{prefix} {index}`, whose likes cycle through 0 to 10."""
    return [
        {"text": f"{prefix} {i}", "likes": i * 7 % 11, "date": START_TIME + i * interval_seconds, **fields}
        for i in range(start_index, start_index + count)
    ]


def compute_fraction_below(value, others):
    return np.mean((others < value) + 0.5 * (others == value))


@given(st.integers(0, 10**6), st.integers(10, 300))
def test_ranks_match_reference_implementation(seed, row_count):
    rng = np.random.default_rng(seed)
    likes, timestamps = rng.integers(5, size=row_count), rng.integers(10**9, size=row_count)
    group_ids = np.arange(row_count) % 2
    rolling_ranks = compute_rolling_ranks(likes, timestamps, group_ids)
    percentile_ranks = compute_percentile_ranks(likes, group_ids)
    for row in rng.integers(row_count, size=10):
        other_rows = np.flatnonzero((group_ids == group_ids[row]) & (np.arange(row_count) != row))
        nearest_rows = other_rows[np.argsort(abs(timestamps[other_rows] - timestamps[row]))[:50]]
        assert rolling_ranks[row] == pytest.approx(compute_fraction_below(likes[row], likes[nearest_rows]))
        assert percentile_ranks[row] == pytest.approx(compute_fraction_below(likes[row], likes[other_rows]))


def test_group_quantiles_break_ties_by_row_order():
    quantiles = compute_group_quantiles(np.array([2, 0, 2, 2, 2]), np.array([7, 9, 3, 7, 1]))
    assert quantiles.tolist() == [0.625, 0.5, 0.375, 0.875, 0.125]


def test_dropped_rows_are_counted_by_reason():
    rows = make_timeline(120)
    rows[0] |= {"id": "1234567890123456789"}
    unusable_rows = [
        {"text": "RT @a: hi"},
        {"text": " "},
        {"text": "Unknown", "likes": "n/a"},
        rows[0] | {"likes": 50},
        {"text": "POST  5 https://t.co/x", "date": START_TIME + 9 * SECONDS_PER_DAY},
        {"text": "Undated", "date": None},
        {"text": "@you the only reply"},
    ]
    rows += [{"likes": 1, "date": START_TIME} | row for row in unusable_rows]
    assert inspect_tweets(rows)["dropped"] == {
        "repost": 1,
        "empty text": 1,
        "no like count": 1,
        "same post again": 1,
        "duplicate text": 1,
        "no date": 1,
        "last 48 hours": 2,
        "too few posts to compare with": 1,
    }
    train = make_splits(rows)["train"]
    assert dict(zip(train["text"], train["likes"], strict=True))["post 0"] == 50
    assert "post 5" in train["text"]


def test_timeline_is_split_by_time_within_each_author():
    rows = make_timeline(102, user="a") + make_timeline(202, SECONDS_PER_DAY // 2, "other", user="b")
    for row in rows[102:]:
        row["likes"] += 1_000
    splits = make_splits(rows)
    for prefix in ("post", "other"):
        train, validation, test = (
            [int(text.split()[1]) for text in split["text"] if text.startswith(prefix)] for split in splits.values()
        )
        assert max(train) < min(validation) <= max(validation) < min(test)
        assert len(train) / len(train + validation + test) == pytest.approx(0.7, abs=0.01)
    popular_author_labels = [row["label"] for row in splits["train"] if row["likes"] >= 1_000]
    assert np.mean(popular_author_labels) == pytest.approx(0.5, abs=0.08)


def test_scrape_uses_threshold_rule_and_stratified_random_split():
    rows = make_timeline(220, interval_seconds=60)
    assert inspect_tweets(rows)["label_rule"]["threshold"] == 3
    assert inspect_tweets([row | {"likes": row["likes"] + 100} for row in rows])["label_rule"]["threshold"] == 105
    splits = make_splits(rows)
    assert [np.mean(split["label"]) for split in splits.values()] == pytest.approx([7 / 11] * 3)
    assert splits["test"]["text"] == make_splits(load_tweets(rows))["test"]["text"]
    assert splits["test"]["text"] != make_splits(rows, seed=1)["test"]["text"]


def test_test_file_is_kept_complete_and_excluded_from_training():
    rows = make_timeline(200, interval_seconds=60)
    splits = make_splits(rows, test=rows[150:])
    assert splits["test"]["text"] == [row["text"] for row in rows[150:]]
    assert len(splits["train"]) + len(splits["validation"]) == 150


def test_validation_file_that_duplicates_test_file_is_rejected():
    rows = make_timeline(200, interval_seconds=60)
    with pytest.raises(UserError, match="validation split has no usable post"):
        make_splits(rows, validation=rows[150:], test=rows[150:])


def test_empty_time_split_error_suggests_random_split():
    rows = [row | {"user": f"fan{i}"} for i, row in enumerate(make_timeline(200))]
    with pytest.raises(UserError, match="Use split='random'") as error_info:
        make_splits(rows, split="time")
    assert error_info.value.parameter == "split"


def test_splitting_preserves_loaded_fields():
    rows = [
        row | {"user": f"user{i % 2}", "id": str(10**18 + i), "is_reply": i % 3 == 0}
        for i, row in enumerate(make_timeline(200))
    ]
    test = prepare_splits(rows, DataOptions()).test
    indices = np.array([int(text.split()[1]) for text in test.to_text_list()])
    assert test.authors.to_pylist() == [f"user{i % 2}" for i in indices]
    assert test.ids.to_pylist() == [str(10**18 + i) for i in indices]
    assert test.is_reply.tolist() == (indices % 3 == 0).tolist()
    assert test.timestamps.tolist() == (START_TIME + indices * SECONDS_PER_DAY).tolist()
    assert test.likes.to_pylist() == (indices * 7 % 11).tolist()
    assert test.targets.class_ids.tolist() == (test.targets.ranks > 0.5).tolist()


def test_splits_round_trip_through_dataset_dict():
    splits = prepare_splits(make_timeline(200), DataOptions())
    restored = from_dataset_dict(to_dataset_dict(splits))
    assert restored.rule == splits.rule
    assert to_tables(restored) == to_tables(splits)
    assert to_tables(restored)["test"].column_names == ["text", "label", "rank", "likes", "time", "group"]


def test_authors_of_anonymous_files_are_inferred_from_overlap():
    files = [make_timeline(50, start_index=index) for index in (0, 60, 30)] + [make_timeline(50, prefix="other")]
    posts = load_data(files, ReadOptions()).posts
    first_id, later_id, overlapping_id, other_id = infer_author_ids(posts, compute_text_keys(posts.texts))[::50]
    assert first_id == later_id == overlapping_id != other_id


def test_numeric_class_names_are_sorted_by_value():
    rows = [{"text": f"post {i}", "stars": ["10", "2", "2.0", "1", "1"][i % 5]} for i in range(200)]
    class_names = make_splits(rows, label_column="stars")["train"].features["label"].names
    assert list(map(float, class_names)) == [1, 2, 10]


@pytest.mark.parametrize("winners", [("first", "second"), ("A", "B"), (1, 2), ("x", "z")])
def test_pairs_alternate_winner_position(winners):
    rows = [
        {"text_a": "x", "text_b": "y", "winner": winners[0]},
        {"text_a": "w", "text_b": "z", "winner": winners[1]},
    ]
    (pairs,), _ = load_pairs([rows])
    assert (pairs.to_text_list(), pairs.targets.class_ids.tolist()) == (["x", "y", "w", "z"], [1, 0])


def test_held_out_pairs_are_excluded_from_training():
    rows = [{"first": f"a {i}", "second": f"b {i}", "winner": "first"} for i in range(150)]
    assert sum(map(len, make_splits(rows, pairs=True, test=rows[:50]).values())) == 150


def test_binary_winner_column_is_rejected_as_ambiguous():
    with pytest.raises(UserError, match=r"ambiguous.*first or second"):
        load_pairs([[{"first": "a", "second": "b", "label": label} for label in (0, 1)]])


@requires_real_data
@pytest.mark.parametrize(
    ("name", "expected_kind"), [("obama.csv", "relative"), ("worldcup.csv", "threshold"), ("accounts", "relative")]
)
def test_rule_selection_on_real_data(run_cli, name, expected_kind):
    summary = json.loads(run_cli("inspect", SHARED_DIRECTORY / "data/likes" / name, "--json"))
    assert (summary["label_rule"]["kind"], summary["problem"]) == (expected_kind, None)


@pytest.mark.parametrize("name", ["author", "likes", "id", "is_reply", "file_number"])
def test_label_column_can_have_name_of_standard_column(name):
    values = ["1", "0"] if name == "likes" else ["yes", "no"]
    rows = [{"text": f"post {i}", name: values[i % 2]} for i in range(120)]
    dataset = load_tweets(rows, label_column=name)
    assert (dataset[name][:2], f"post_{name}" in dataset.column_names) == (values, True)
    assert make_splits(dataset, label_column=name)["train"].features["label"].names == sorted(values)


@given(st.integers(0, 2**32), st.integers(60, 200), st.booleans())
def test_ratio_to_the_baseline_agrees_with_the_label(seed, post_count, has_dates):
    rng = np.random.default_rng(seed)
    rows = [
        {"text": f"post {index}", "likes": int(rng.integers(1, 10 + index)), "is_reply": bool(rng.random() < 0.3)}
        | {"author": f"user{index % 2}"}
        | ({"date": 1.6e9 + rng.integers(10**7)} if has_dates else {})
        for index in range(post_count)
    ]
    labeled = label_posts(load_data(rows, DataOptions()), DataOptions())
    kept = labeled.posts[labeled.is_kept]
    ratios, is_good = compute_baseline_ratios(kept, labeled.rule), kept.targets.class_ids == 1
    assert labeled.rule.kind == ("relative" if has_dates else "author")
    assert (ratios[is_good] >= 1).all()
    assert (ratios[~is_good] <= 1).all()
