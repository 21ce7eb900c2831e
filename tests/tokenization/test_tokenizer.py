"""The tokens of each tokenizer style, and the ids of saved tokenizers."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoTokenizer

from tweet_models import UserError, train_tokenizer
from tweet_models.tokenization.tokenizer import encode_prefixes, encode_texts, load_backend_tokenizer

STYLES = ("tweet", "prose", "classic", "lowercase", "pretokenized")
EDGE_CASE_FRAGMENTS = [
    *("[PAD]", "[BOS]", "[EOS]", "<url>"),
    *("AB", "é", "ß", "İ", " ", "\n", "\r"),
    *("@a", "#B", "&amp;", "http://a", "👍🏽", "™", "\ufe0f"),
]
EDGE_CASE_TEXTS = st.lists(st.sampled_from(EDGE_CASE_FRAGMENTS) | st.text(max_size=4), max_size=12).map("".join)


def tokenize_text(text, style="tweet"):
    return train_tokenizer([text], style=style, min_count=1).tokenize(text)


@pytest.fixture(scope="module", params=STYLES)
def reloaded_tokenizers(request, tmp_path_factory):
    """A saved tokenizer of each style, loaded as a transformers wrapper and as a backend."""
    directory = tmp_path_factory.mktemp("tokenizer")
    tokenizer = train_tokenizer([" ".join([*EDGE_CASE_FRAGMENTS, "[UNK]", "<unk>"])] * 2, style=request.param)
    tokenizer.save_pretrained(directory)
    backend = load_backend_tokenizer((directory / "tokenizer.json").read_text("utf-8"))
    return AutoTokenizer.from_pretrained(directory), backend


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("GO #Qatar @Bob_1!", ["<caps>", "go", "#", "qatar", "@", "bob_1", "!"]),
        ("It’s R&amp;D", ["it's", "r", "&", "d"]),
        ("👨\u200d👩\u200d👧🇶🇦👍🏽❤\ufe0f❤", ["👨\u200d👩\u200d👧", "🇶🇦", "👍🏽", "❤", "❤"]),
        ("L’Europe d'abord, we'll", ["l", "'", "europe", "d", "'", "abord", ",", "we'll"]),
        ("a\r\n\r\nb \n", ["a", "\n", "b"]),
        ("你好ok", ["你好", "ok"]),
        ("می\u200cخواهم", ["می\u200cخواهم"]),
        ("https://t.co/x bit.ly/y me@mail.org 07700900123", ["<url>", "<url>", "<email>", "<number>"]),
    ],
)
def test_tweet_style_tokens(text, expected):
    assert tokenize_text(text) == expected


@pytest.mark.parametrize(("attachments", "expected_token"), [(["photo"], "<photo>"), ([], "<url>")])
def test_picture_link_is_photo_token_only_if_photos_are_enabled(attachments, expected_token):
    text = "Hi!pic.twitter.com/aB1"
    assert train_tokenizer([text], min_count=1, attachments=attachments).tokenize(text) == ["hi", "!", expected_token]


@pytest.mark.parametrize(
    ("style", "text", "expected"),
    [
        ("classic", "Hi, @bob! It's #Fun?", ["hi", "it's", "#fun"]),
        ("prose", "Pay $5 to @Bob: 1,500 well-known", ["pay", "$5", "to", "@bob", ":", "1,500", "well-known"]),
        ("pretokenized", "The <unk> U.S.", ["The", "<unk>", "U.S."]),
    ],
)
def test_other_style_tokens(style, text, expected):
    assert tokenize_text(text, style) == expected


def test_unknown_style_is_rejected():
    with pytest.raises(UserError, match=r"^style must be one of tweet, .*, got 'bpe'\.$"):
        train_tokenizer([], style="bpe")


def test_ids_are_contiguous_and_unseen_word_is_unknown(reloaded_tokenizers):
    tokenizer, _ = reloaded_tokenizers
    assert sorted(tokenizer.get_vocab().values()) == list(range(len(tokenizer)))
    assert tokenizer("neverseen").input_ids == [2, 1]


@given(EDGE_CASE_TEXTS)
def test_backend_matches_wrapper_and_literal_special_tokens_are_text(reloaded_tokenizers, text):
    tokenizer, backend = reloaded_tokenizers
    token_ids = tokenizer(text).input_ids
    assert encode_texts(backend, [text]) == [token_ids]
    assert token_ids[0] == 2
    assert not {0, 2, 3} & set(token_ids[1:])


@given(
    st.lists(
        st.sampled_from(["word", "A", "\n", " " * 40, "https://a.example/" + "x" * 60, "猫", "<photo>"]), max_size=60
    )
)
def test_prefix_encoding_agrees_with_full_encoding(scorer, words):
    text, max_length = " ".join(words), 6
    (full_ids,), (prefix_ids,) = (
        encode_texts(scorer.tokenizer, [text]),
        encode_prefixes(scorer.tokenizer, [text], max_length),
    )
    assert prefix_ids[: max_length + 1] == full_ids[: max_length + 1]
