"""Deduplication of posts within one file and across overlapping files."""

from itertools import permutations

import pytest

from tweet_models.arguments import DataOptions
from tweet_models.data.labeling import label_posts
from tweet_models.data.loading import load_data

POST_ID = "1750123456789012345"
POST_DATE = "2024-01-05 12:00:17"


def get_kept_likes(*files):
    """Return the sorted like counts of the rows that remain after filtering."""
    options = DataOptions(threshold=3, split="random")
    labeled = label_posts(load_data(list(files), options), options)
    return sorted(labeled.posts[labeled.is_kept].like_counts.tolist())


def make_post(likes, date=POST_DATE, text="Fresh bread today", **fields):
    return {"text": text, "likes": likes, "date": date, **fields}


DUPLICATE_CASES = {
    "no seconds": (make_post(2, "2024-01-05 12:00"), make_post(200)),
    "no time of day": (make_post(2, "2024-01-05"), make_post(200)),
    "truncated text": (make_post(2, id=POST_ID), make_post(200, id=POST_ID, text="Fresh bread…")),
    "undated": (make_post(900, None), make_post(200)),
    "undated with ID": (make_post(900, None, id=POST_ID), make_post(200, id=POST_ID)),
    "later posting": (make_post(900, "2024-02-05 12:00"), make_post(200)),
    "edit history": (
        make_post(900, id=POST_ID),
        make_post(200, text="Edited", id="1750123456789099999", edit_history_tweet_ids=[POST_ID]),
    ),
    "edit timestamp": (
        make_post(900, id=POST_ID, edited_at=None),
        make_post(200, text="Edited", id=POST_ID, edited_at="2024-01-05T13:00:00Z"),
    ),
}


@pytest.mark.parametrize(("duplicate", "expected"), DUPLICATE_CASES.values(), ids=DUPLICATE_CASES)
def test_deduplication_keeps_preferred_row_in_any_file_order(duplicate, expected):
    for files in permutations([[duplicate], [expected]]):
        assert get_kept_likes(*files) == [200]


def test_deduplication_within_file_keeps_first_posting():
    assert get_kept_likes([make_post(900, "2024-01-05 12:00:30"), make_post(200)]) == [200]
    assert get_kept_likes([make_post(2, "2024-01-05 12:00"), make_post(200)]) == [200]


@pytest.mark.parametrize("rounded_id", ["1750120000000000000", "1750123456789010000", "1.75012E+18", 1.75012e18])
def test_rounded_ids_are_not_deduplicated(rounded_id):
    rows = [make_post(5, id=rounded_id), make_post(9, text="Closed on Monday", id=rounded_id)]
    assert get_kept_likes(rows) == [5, 9]


@pytest.mark.parametrize("private_fields", [{"id": POST_ID, "text": "Edited text"}, {}], ids=["by_id", "by_text"])
def test_post_that_any_export_marks_private_is_dropped_from_all(private_fields):
    older = [make_post(9, id=POST_ID), make_post(1, text="Another post")]
    newer = [make_post(2, visibility="private") | private_fields]
    assert get_kept_likes(older, newer) == get_kept_likes(newer, older) == [1]


def test_rate_of_the_export_that_extends_further_is_kept():
    older = [{"text": "Fresh bread today", "rate": "9%", "date": POST_DATE}]
    newer = [older[0] | {"rate": "2%"}, {"text": "Another post", "rate": "3%", "date": "2024-02-01"}]
    options = DataOptions(threshold=0.025, split="random", likes_column="rate")
    for files in ([older, newer], [newer, older]):
        labeled = label_posts(load_data(files, options), options)
        assert sorted(labeled.posts[labeled.is_kept].like_counts) == pytest.approx([0.02, 0.03])
