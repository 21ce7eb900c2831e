"""Extraction of the reply and repost flags."""

import pytest

from tests.exports import DRAFTS, build_csv, load_content
from tweet_models import UserError, load_tweets

PARENT_COLUMN = {"replyToSID": ["NA", "1", "NA", "NA"]}
ADDRESSEE_COLUMN = {"replyToSN": ["NA", "me", "you", "NA"]}
CONVERSATION_COLUMN = {"conversation_id": [1, 1, 3, 1]}


@pytest.mark.parametrize(
    ("columns", "expected_rows"),
    [
        (PARENT_COLUMN | ADDRESSEE_COLUMN | CONVERSATION_COLUMN, [1]),
        ({"in_reply_to_status_status_id": PARENT_COLUMN["replyToSID"]} | ADDRESSEE_COLUMN, [1]),
        ({"reply_to_status_id": ""} | ADDRESSEE_COLUMN, []),
        ({"in_reply_to": ["", "you", "you", "you"]}, [1, 2, 3]),
        (ADDRESSEE_COLUMN | CONVERSATION_COLUMN, [1, 2]),
        ({"to": ["", "me", "you", ""]}, [1, 2]),
        ({"reply_to": ["[]", "[{'screen_name': 'you'}]", "[]", "[]"]} | CONVERSATION_COLUMN, [1]),
        ({"reply_to": "[{'username': 'me'}]"} | CONVERSATION_COLUMN, [1, 3]),
        (CONVERSATION_COLUMN, [1, 3]),
        ({"conversation_id": [7, 7, 8, 9]}, [0]),
        ({}, [0]),
    ],
)
def test_reply_flags_use_most_reliable_column(tmp_path, columns, expected_rows):
    content = build_csv({"id": [1, 2, 3, 4], "text": ["@you are right", *DRAFTS[:3]]} | columns)
    reply_flags = load_content(tmp_path, content)["is_reply"]
    assert [row for row, is_reply in enumerate(reply_flags) if is_reply] == expected_rows


@pytest.mark.parametrize("column_name", ["is_retweet", "retweet"])
@pytest.mark.parametrize(
    "literals",
    [
        *("WAAR ONWAAR", "VERDADERO FALSO", "VERDADEIRO FALSO", "VRAI FAUX", "WAHR FALSCH", "VERO FALSO"),
        *("DOĞRU YANLIŞ", "BENAR SALAH", "はい いいえ", "참 거짓", "صحيح خطأ", "ИСТИНА ЛОЖЬ", "Sim Não"),
    ],
)
def test_localized_booleans_are_parsed(tmp_path, column_name, literals):
    true, false = literals.split()
    dataset = load_content(tmp_path, build_csv({"text": DRAFTS[:3], column_name: [false, true, false]}))
    assert dataset["is_repost"] == [False, True, False]


def test_unknown_boolean_literal_is_rejected(tmp_path):
    with pytest.raises(UserError, match="'is_retweet': 'MELAS' is neither true nor false"):
        load_content(tmp_path, build_csv({"text": DRAFTS, "is_retweet": "MELAS"}))


def test_bluesky_python_sdk_repost_is_flagged():
    post = {"post": {"record": {"text": "Mine", "reply": None}, "like_count": 1}, "reason": None}
    repost = post | {"reason": {"py_type": "app.bsky.feed.defs#reasonRepost"}}
    assert load_tweets([post, repost])["is_repost"] == [False, True]
