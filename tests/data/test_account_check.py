"""Detection of another account's export."""

import pytest

from tests.helpers import generate_distinct_posts, generate_random_texts
from tweet_models.arguments import ReadOptions
from tweet_models.data.account_check import find_account_mismatch
from tweet_models.data.loading import load_data

POSTS = [post | {"id": f"17501234567890{index:04}1"} for index, post in enumerate(generate_distinct_posts(400))]
OTHER_POSTS = [
    {"text": text, "likes": post["likes"], "created_at": post["created_at"]}
    for post, text in zip(POSTS, generate_random_texts(400, seed=1), strict=True)
]


def set_author(rows, name):
    return [row | {"author": name} for row in rows]


def scale_likes(rows, factor):
    return [row | {"likes": factor * row["likes"]} for row in rows]


def find_mismatch(old_rows, new_rows):
    return find_account_mismatch(*(load_data(rows, ReadOptions()).posts for rows in (old_rows, new_rows)))


@pytest.mark.parametrize(
    ("old_rows", "new_rows"),
    [
        pytest.param(POSTS[:300], POSTS[300:], id="later"),
        pytest.param(POSTS[100:], POSTS[:100], id="earlier"),
        pytest.param(POSTS[::2], POSTS[1::2], id="interleaved"),
        pytest.param(POSTS[:100] + POSTS[200:], POSTS[100:200], id="fills_gap"),
        pytest.param(POSTS[:300], scale_likes(POSTS[300:], 5), id="grown"),
        pytest.param(POSTS[:300], scale_likes(POSTS[299:], 100), id="shares_posts"),
        pytest.param(set_author(POSTS[:300], "Ann"), set_author(OTHER_POSTS[300:], "@ann"), id="same_name"),
        pytest.param(set_author(POSTS[:300], "ann"), set_author(POSTS[290:], "anne"), id="renamed"),
        pytest.param(set_author(POSTS[:300], "ann"), POSTS[300:], id="unnamed"),
    ],
)
def test_same_account_is_accepted(old_rows, new_rows):
    assert find_mismatch(old_rows, new_rows) is None


@pytest.mark.parametrize(
    ("old_rows", "new_rows", "reason"),
    [
        (set_author(POSTS[:300], "ann"), set_author(POSTS[300:], "bob"), "they are by 'bob'"),
        (POSTS[:300], OTHER_POSTS[200:], "worded differently"),
        (POSTS[:300], [POSTS[300:], OTHER_POSTS[300:]], "worded differently"),
        (POSTS[:300], scale_likes(OTHER_POSTS[300:], 3), "worded differently"),
        (POSTS[:300], scale_likes(OTHER_POSTS[300:310], 1_000), "their median engagement is"),
    ],
)
def test_other_account_is_detected(old_rows, new_rows, reason):
    assert reason in find_mismatch(old_rows, new_rows)
