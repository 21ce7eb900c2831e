"""Platform detection, length counting and length limits."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers import ROOT, SHARED_DIRECTORY, generate_distinct_posts, requires_real_data
from tweet_models import TweetAdvisor, inspect_tweets, train_classifier
from tweet_models.arguments import ReadOptions
from tweet_models.data.loading import load_data
from tweet_models.data.platforms import PLATFORMS, compute_text_length, get_length_limit

URL = "https://example.com/a/long/path?with=query"
FAMILY_EMOJI = "👨‍👩‍👧"


@pytest.mark.parametrize(
    ("text", "platform", "expected"),
    [
        ("cafe\u0301", "X", 4),
        ("猫だ", "X", 4),
        (f"{FAMILY_EMOJI} ❤️ 1️⃣ 🇫🇷 ©", "X", 13),
        (f"a {URL}.", "X", 26),
        (f"({URL})", "X", 25),
        (f"猫{URL}です", "X", 29),
        ("see shop.example.org", "X", 27),
        ("Done.https://example.org", "X", 28),
        ("Vue.js/React me@example.org", "X", 27),
        ("a <photo>", "X", 1),
        (f"猫 {FAMILY_EMOJI} {URL}", "Bluesky", 4 + len(URL)),
        (f"@ann@social.example 猫 {URL}.", "Mastodon", 31),
        (f"猫 {FAMILY_EMOJI}", None, 3),
    ],
)
def test_length_is_counted_as_the_platform_does(text, platform, expected):
    assert compute_text_length(text, platform) == expected


@given(st.from_regex(r"[a-z]{1,9}( [a-z]{1,9}){0,9}", fullmatch=True), st.sampled_from([None, *PLATFORMS]))
def test_plain_words_count_one_per_character(text, platform):
    assert compute_text_length(text, platform) == len(text)


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"text": "Fresh bread https://t.co/abc"}, "X"),
        ({"Tweet text": "Fresh bread"}, "X"),
        ({"text": "Fresh bread https://t.co/abc", "uri": "at://did:plc:abc/app.bsky.feed.post/3k"}, "Bluesky"),
        ({"content": "<p>Fresh bread</p>", "spoiler_text": ""}, "Mastodon"),
        ({"text": "Fresh bread", "permalink": "https://www.threads.com/@ann/post/C1"}, "Threads"),
        ({"text": "Fresh bread", "network": "LinkedIn"}, "LinkedIn"),
        ({"text": "Fresh bread", "Post link": "https://www.linkedin.com/feed/update/1"}, "LinkedIn"),
        ({"object": {"content": "<p>Fresh bread</p>"}}, "Mastodon"),
        ({"text": "Fresh bread https://t.co/abc", "network": "Facebook"}, None),
        ({"text": f"Fresh bread {URL}"}, None),
    ],
)
def test_platform_is_detected_from_the_export(fields, expected):
    assert load_data([fields | {"likes": 1}], ReadOptions()).files[0].platform == expected


@requires_real_data
@pytest.mark.parametrize(
    ("filename", "expected"),
    [
        ("x_archive_tweets.js", "X"),
        ("api_v2_pages.jsonl", "X"),
        ("x_analytics_2026.csv", "X"),
        ("bluesky.csv", "Bluesky"),
    ],
)
def test_platform_of_real_exports(filename, expected):
    assert load_data(SHARED_DIRECTORY / "formats" / filename, ReadOptions()).files[0].platform == expected


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["a" * 280] * 9, 280),
        ([f"@ann @bob {'a' * 279} https://t.co/picture"] * 9, 280),
        (["a" * 290] * 3, 280),
        (["a" * 400, "a"], None),
    ],
)
def test_limit_is_the_platforms_unless_the_account_exceeds_it(texts, expected):
    assert (get_length_limit("X", texts), get_length_limit(None, texts)) == (expected, None)


@pytest.mark.slow
def test_model_keeps_its_platform_and_no_rewrite_exceeds_the_limit(tmp_path):
    rows = [post | {"network": "Bluesky"} for post in generate_distinct_posts(300)]
    rows[::2] = [row | {"text": f"{row['text']} {URL}"} for row in rows[::2]]
    assert inspect_tweets(rows)["label_rule"]["platform"] == "Bluesky"
    train_classifier(rows, tmp_path / "model", preset="fast")
    (tmp_path / "model/learned_posts.parquet").unlink()
    advisor = TweetAdvisor.from_pretrained(tmp_path / "model")
    assert (advisor.platform, advisor.length_limit) == ("Bluesky", 300)
    drafts = [f"Reminder: here is our new garden tour at https://example.com/{'a' * length}" for length in (240, 260)]
    short, overlong = map(advisor.improve, drafts)
    assert 280 < len(short["rewrites"][0]["text"]) <= 300
    assert (overlong["rewrites"], "has to fit 300" in overlong["notes"][-1]) == ([], True)


def test_general_assumes_x_and_format_2_takes_the_platform_from_its_posts(tiny_general):
    assert TweetAdvisor.from_pretrained("general").length_limit == 280
    assert TweetAdvisor.from_pretrained(ROOT / "tests/fixtures/format-2/regression").length_limit is None
