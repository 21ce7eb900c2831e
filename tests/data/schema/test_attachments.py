"""Detection of photos, videos and quotes in the formats of each network and scraper."""

import json

import pytest

from tests.exports import write_file
from tweet_models import inspect_tweets, load_tweets

FIRST_LINK, LAST_LINK = "https://t.co/a", "https://t.co/b"
SHOP_URL, POST_URL = "https://shop.example/1", "https://twitter.com/you/status/4"
PHOTO_URL, THUMBNAIL_URL = "https://pbs.twimg.com/media/x.jpg", "https://pbs.twimg.com/ext_tw_video_thumb/1/x.jpg"
BLUESKY_POST_URI = "at://did:plc:x/app.bsky.feed.post/1"


def make_urls(*targets):
    """Return X's `urls` entity, which expands `FIRST_LINK` and `LAST_LINK` to `targets`."""
    pairs = zip((FIRST_LINK, LAST_LINK), targets, strict=False)
    return {"urls": [{"url": url, "expanded_url": target} for url, target in pairs]}


def make_media(media_type):
    """Return X's `media` entity, whose link is `LAST_LINK`."""
    return {"media": [{"url": LAST_LINK, "type": media_type, "sizes": {"small": {"w": 1}}}]}


def make_embed(embed_type, **extra_fields):
    """Return Bluesky's `embed` field."""
    return {"embed": {"$type": f"app.bsky.embed.{embed_type}", **extra_fields}}


# Each case has a record's fields, and the expected link by attachment kind (None if the attachments are unknown).
X_CASES = {
    "archive photo": ({"entities": make_media("photo") | make_urls(SHOP_URL)}, {"photo": LAST_LINK}),
    "archive video": (
        {"entities": make_media("photo"), "extended_entities": make_media("animated_gif")},
        {"video": LAST_LINK},
    ),
    "archive quote": ({"entities": make_urls(SHOP_URL, POST_URL)}, {"quote": LAST_LINK}),
    "archive links": ({"entities": make_urls(SHOP_URL, SHOP_URL)}, {}),
    "archive photo and quote": (
        {"entities": make_media("photo") | make_urls(POST_URL)},
        {"photo": LAST_LINK, "quote": FIRST_LINK},
    ),
    "v1 false quote flag": ({"is_quote_status": False, "entities": make_urls(POST_URL, SHOP_URL)}, {}),
    "v1 photo in quoted post": (
        {
            "is_quote_status": True,
            "entities": make_urls(SHOP_URL, POST_URL),
            "quoted_status": {"entities": make_media("photo")},
        },
        {"quote": LAST_LINK},
    ),
    "v2 media keys": (
        {"attachments": {"media_keys": ["7_1"]}, "entities": make_urls(SHOP_URL, f"{POST_URL}/video/1")},
        {"video": LAST_LINK},
    ),
    "v2 quote": ({"referenced_tweets": [{"type": "quoted", "id": "4"}]}, {"quote": LAST_LINK}),
    "twint photo": ({"photos": f"['{PHOTO_URL}']", "video": "1", "urls": f"['{SHOP_URL}']"}, {"photo": LAST_LINK}),
    "twint video": ({"photos": "[]", "video": "1", "thumbnail": THUMBNAIL_URL}, {"video": LAST_LINK}),
    "twint quote": ({"photos": "[]", "quote_url": POST_URL, "urls": f"['{SHOP_URL}', '{SHOP_URL}']"}, {"quote": None}),
    "snscrape": (
        {"media": [{"_type": "snscrape.modules.twitter.Gif"}], "quotedTweet": {"id": 4}, "outlinks": [POST_URL]},
        {"video": LAST_LINK, "quote": FIRST_LINK},
    ),
    "apify": ({"media": [THUMBNAIL_URL], "isQuote": False, "quoteCount": 3}, {"video": LAST_LINK}),
    "scweet avatar": ({"Image link": "['https://pbs.twimg.com/profile_images/1/a.jpg']", "video": "0"}, None),
    "plain photo": ({"media": "Photo"}, {"photo": LAST_LINK}),
    "plain none": ({"media": "none"}, {}),
    "publisher name": ({"media": "The Daily Pot"}, None),
    "no metadata": ({"quotes": 3, "url": POST_URL}, None),
}
# Each case has a record's fields and the expected attachment kinds.
OTHER_NETWORK_CASES = {
    "bluesky photo": (make_embed("images#view"), ["photo"]),
    "bluesky video and quote": (
        make_embed("recordWithMedia", media={"$type": "app.bsky.embed.video"}),
        ["video", "quote"],
    ),
    "bluesky quote": (
        make_embed("record#view", record={"uri": BLUESKY_POST_URI, "embeds": [make_embed("images")]}),
        ["quote"],
    ),
    "bluesky feed": (make_embed("record", record={"uri": "at://did:plc:x/app.bsky.feed.generator/1"}), []),
    "bluesky card": (make_embed("external", external={"thumb": PHOTO_URL}), []),
    "mastodon photo": ({"media_attachments": [{"type": "image", "description": "a video shop"}]}, ["photo"]),
    "mastodon quote": ({"media_attachments": [], "quote": {"state": "accepted"}, "quotes_count": 0}, ["quote"]),
    "mastodon link": ({"media_attachments": [], "quotes_count": 2}, []),
}


@pytest.mark.parametrize("case", X_CASES)
def test_x_attachment_kinds_and_links_are_detected(case):
    fields, expected = X_CASES[case]
    text = f"New bowls {FIRST_LINK} {LAST_LINK}"
    dataset = load_tweets([{"text": text, **fields}])
    for (post,) in (dataset, load_tweets(dataset)):
        assert post["text"] == text
        attachments = post["attachments"]
        assert (None if attachments is None else {item["kind"]: item["link"] for item in attachments}) == expected


@pytest.mark.parametrize("case", OTHER_NETWORK_CASES)
def test_bluesky_and_mastodon_attachments_have_no_link(case):
    fields, expected_kinds = OTHER_NETWORK_CASES[case]
    (attachments,) = load_tweets([{"text": f"New bowls {SHOP_URL}", **fields}])["attachments"]
    assert attachments == [{"kind": kind, "link": None} for kind in expected_kinds]


def test_api_v2_media_is_merged_from_includes(tmp_path):
    page = {
        "data": [{"text": "Look", "attachments": {"media_keys": ["k"]}}],
        "includes": {"media": [{"media_key": "k", "type": "video"}]},
    }
    assert inspect_tweets(write_file(tmp_path, json.dumps(page), "page.json"))["videos"] == 1


def test_link_only_and_media_only_posts_are_kept():
    texts = [FIRST_LINK, LAST_LINK, f"@you {FIRST_LINK}", f"@you {LAST_LINK}", "", "", "", FIRST_LINK]
    kinds = ["photo", "video", "none", "none", "photo", "photo", "none", "photo"]
    records = [{"text": texts[index], "media": kind, "likes": index} for index, kind in enumerate(kinds)]
    summary = inspect_tweets(records)
    assert summary["dropped"] == {"empty text": 1, "duplicate text": 1}
    assert (summary["photos"], summary["videos"], summary["quotes"], summary["attachments_unknown"]) == (4, 1, 0, 0)


def test_link_to_another_posts_photo_is_not_a_photo():
    entities = (make_media("photo"), make_urls(f"{POST_URL}/photo/1"))
    records = [{"text": f"Look {FIRST_LINK} {LAST_LINK}", "entities": entity} for entity in entities]
    assert inspect_tweets(records)["photos"] == 1


@pytest.mark.parametrize(("url", "expected"), [("https://youtu.be/a", []), ("https://t.co/a", None)])
def test_picture_link_is_a_photo_and_short_link_is_unknown(url, expected):
    records = [{"text": "Look!pic.twitter.com/aB1", "likes": 1}, {"text": f"See {url}", "likes": 2}]
    assert list(load_tweets(records)["attachments"]) == [[{"kind": "photo", "link": "pic.twitter.com/aB1"}], expected]
