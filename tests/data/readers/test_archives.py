"""X and Mastodon archives, and the output of specific APIs and scrapers."""

import json
import zipfile

import pytest

from tests.exports import build_archive_part, build_zip, load_content, to_jsonl, write_file
from tweet_models import inspect_tweets, load_tweets
from tweet_models.data.loading import iter_documents
from tweet_models.data.readers.base import RATIO_EXEMPT_BYTES


def make_tweet(text, time):
    return {"tweet": {"full_text": text, "favorite_count": "1", "created_at": f"Thu Nov 03 {time} +0000 2022"}}


def make_note(text, time):
    return {"noteTweet": {"createdAt": f"2022-11-03T{time}.000Z", "core": {"text": text}}}


def build_account_part(username):
    return build_archive_part("account", [{"account": {"username": username}}])


@pytest.mark.parametrize("is_extracted", [False, True])
def test_x_archive_skips_likes_messages_and_media(tmp_path, is_extracted):
    files = {
        "data/tweets.js": build_archive_part("tweets", [make_tweet("@you Long po… https://t.co/x", "08:50:10")]),
        "data/tweets-part1.js": build_archive_part("tweets", [make_tweet("Second", "08:50:20")], 1),
        "data/note-tweet.js": build_archive_part("note_tweet", [make_note("Long post, in full", "08:50:10")]),
        "data/account.js": build_account_part("me"),
        **dict.fromkeys(("data/like.js", "data/direct-messages.js", "assets/a.json"), "would fail if read"),
        "data/tweets_media/film.mp4": bytes(RATIO_EXEMPT_BYTES + 1),
    }
    path = write_file(tmp_path, build_zip(files), "twitter.zip")
    if is_extracted:
        zipfile.ZipFile(path).extractall(path := tmp_path / "twitter")
    dataset = load_tweets(path)
    assert (dataset["text"], dataset["author"]) == (["@you Long post, in full", "Second"], ["me", "me"])


def test_notes_are_matched_to_thread_posts_with_equal_timestamps(tmp_path):
    posts = [make_tweet(text, "08:50:10") for text in ("The plan &amp; its…", "The plan B…", "The plan")]
    notes = [
        make_note("The plan B of another day", "17:00:00"),
        make_note("The plan & its cost", "08:50:09"),
        make_note("The plan B is worse", "08:50:10"),
    ]
    files = {
        "data/tweets.js": build_archive_part("tweets", posts),
        "data/note-tweet.js": build_archive_part("note_tweet", notes),
        "data/community-tweet.js": build_archive_part("community_tweet", [make_tweet("To the group", "09:00:00")]),
    }
    expected = ["The plan & its cost", "The plan B is worse", "The plan", "To the group"]
    assert load_content(tmp_path, build_zip(files), "x.zip")["text"] == expected


@pytest.mark.parametrize("account_directory", [".", "uploads"])
def test_separate_account_file_sets_author(tmp_path, account_directory):
    (tmp_path / account_directory).mkdir(exist_ok=True)
    account_path = write_file(tmp_path / account_directory, build_account_part("me"), "account.js")
    posts_path = write_file(tmp_path, build_archive_part("tweets", [make_tweet("Hello", "09:00:00")]), "tweets (1).js")
    dataset = load_tweets([account_path, posts_path])
    assert dataset.select_columns(["text", "author"]).to_list() == [{"text": "Hello", "author": "me"}]


def test_each_archive_uses_account_file_in_its_directory(tmp_path):
    files = {}
    for username in ("ann", "bo"):
        files[f"{username}/tweets.js"] = build_archive_part("tweets", [make_tweet("Hello", "09:00:00")])
        files[f"{username}/account.js"] = build_account_part(username)
    assert load_content(tmp_path, build_zip(files), "both.zip")["author"] == ["ann", "bo"]


def test_mastodon_archive_reads_only_outbox(tmp_path):
    def make_activity(content, likes, to="https://www.w3.org/ns/activitystreams#Public", **extra_fields):
        note = {"type": "Note", "content": content, "to": [to], "inReplyTo": None, **extra_fields}
        note["likes"] = {"id": "https://m.example/likes", "type": "Collection", "totalItems": likes}
        return {"type": "Create", "published": "2024-03-13T09:05:00Z", "to": [to], "object": note}

    activities = [
        make_activity("<p>Mugs &amp; jugs</p>", 12, attachment=[{"type": "Document", "mediaType": "image/png"}]),
        make_activity("<p>And bowls</p>", 3, inReplyTo="https://m.example/1"),
        make_activity('<p class="quote-inline">RE: <a href="https://o.example/1">o</a></p><p>So true</p>', 1),
        make_activity("<p>Between us</p>", 0, to="https://o.example/users/you"),
        {"type": "Announce", "published": "2024-03-14T09:05:00Z", "object": "https://o.example/2"},
    ]
    files = {"outbox.json": json.dumps({"type": "OrderedCollection", "orderedItems": activities})}
    path = write_file(tmp_path, build_zip(files | dict.fromkeys(("actor.json", "likes.json"), "no")), "archive.zip")
    assert load_tweets(path)["text"] == ["Mugs & jugs", "And bowls", "So true", "Between us", ""]
    expected_counts = {"likes_total": 16, "reposts": 1, "replies": 1, "private": 1, "photos": 1, "quotes": 1}
    assert expected_counts.items() <= inspect_tweets(path).items()


def test_api_v2_field_names_with_post_instead_of_tweet(tmp_path):
    posts = [
        {"id": "2", "text": "Cut…", "note_post": {"text": "Cut no more"}, "edit_history_post_ids": ["1", "2"]},
        {"id": "3", "text": "Yes", "referenced_posts": [{"type": "replied_to", "id": "2"}]},
        {"id": "4", "text": "Theirs", "referenced_posts": [{"type": "retweeted", "id": "9"}]},
    ]
    dataset = load_content(tmp_path, json.dumps({"data": posts, "meta": {}}), "page.json")
    assert (dataset["text"], dataset["id"]) == (["Cut no more", "Yes", "Theirs"], ["1", "3", "4"])
    assert (dataset["is_reply"], dataset["is_repost"]) == ([False, True, False], [False, False, True])


def test_snscrape_account_record_is_skipped(tmp_path):
    account = {"username": "me", "description": "Bio", "favouritesCount": 9, "followersCount": 1, "statusesCount": 1}
    content = to_jsonl([account, {"content": "Mine", "likeCount": 2, "user": account}])
    dataset = load_content(tmp_path, content, "a.jsonl")
    assert (dataset["text"], dataset["likes"], dataset["author"]) == (["Mine"], [2], ["me"])


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("text,public_metrics.like_count\nOne\\ntwo,1\n", "One\ntwo"),
        ("text,likes\nSee C:\\new,1\n", "See C:\\new"),
        ("text,likes\nb'it\\xe2\\x80\\x99s on\\n&amp; more',1\n", "it’s on\n& more"),
    ],
)
def test_escapes_are_decoded_only_in_twarc_csv_and_bytes_literals(tmp_path, content, expected):
    assert load_content(tmp_path, content)["text"] == [expected]


@pytest.mark.parametrize("source", ["twitter.zip", "twitter", "twitter/data/tweets.js"])
def test_circle_posts_are_private(tmp_path, source):
    posts = [
        {"tweet": make_tweet(text, "08:50:10")["tweet"] | {"id_str": f"1588000000000000{i}11"}}
        for i, text in enumerate(("For all", "For friends"))
    ]
    files = {
        "data/tweets.js": build_archive_part("tweets", posts),
        "data/twitter-circle-tweet.js": build_archive_part(
            "twitter_circle_tweet", [{"tweet": {"id": posts[1]["tweet"]["id_str"]}}]
        ),
    }
    zipfile.ZipFile(write_file(tmp_path, build_zip(files), "twitter.zip")).extractall(tmp_path / "twitter")
    assert list(load_tweets(tmp_path / source)["visibility"]) == [None, "private"]
    assert list(iter_documents(tmp_path / source)) == ["For all"]
