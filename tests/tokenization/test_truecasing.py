"""Decoding restores the author's letter case and spacing."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoTokenizer, pipeline

from tweet_models import TweetWriter, train_nnlm
from tweet_models.arguments import LanguageModelOptions
from tweet_models.tokenization.tokenizer import load_backend_tokenizer
from tweet_models.tokenization.truecasing import detokenize, tokenize_words
from tweet_models.training.nnlm.data import build_tokenizer
from tweet_models.training.nnlm.presets import NNLM_PRESETS

POSTS = [
    'Today President Obama said: "We must #ActOnClimate." Thank you.',
    "We thank the U.S. team (and NASA) today! The new iPhone is here 🎉🎉",
    "We said so... and it is 50% off/on. Thank the team, we must.",
]


def train_backend(posts, repeat_count=2):
    """Return a backend with a truecasing decoder. Repeating the posts puts every word in the vocabulary."""
    return build_tokenizer(posts * repeat_count, LanguageModelOptions(), NNLM_PRESETS["best"]).backend_tokenizer


@pytest.mark.parametrize(
    ("posts", "expected"),
    [
        (POSTS, "Today the team said (and we thank NASA): #ActOnClimate! iPhone is here. We must."),
        (POSTS, 'The U.S. team said "Thank you" and "So" to President Obama... so 🎉🎉'),
        (["The U.S. team", "The s and s of the team"], "The U.S. team"),
        (["so we said. ok then", "ok. so then"], "so ok. we said"),
        (["Bonjour ! Ça va ? Oui, ça va « bien »"], "Oui ! Ça va « bien » ?"),
        (["Er sagt „ja“ zum Haus. Das sagt er"], "Das Haus sagt „er“ ja"),
        (["It’s “so” good, it’s so"], "It’s so “good”"),
        (["今日は晴れです。明日は雨です。"], "明日は晴れです。今日は雨です。"),
    ],
)
def test_detokenize_restores_author_case_and_spacing(posts, expected):
    backend = load_backend_tokenizer(train_backend(posts).to_str())
    words = tokenize_words(backend, " ".join(expected.lower().split()))
    assert detokenize(backend, words).strip() == expected


def test_title_case_author_capitalizes_unknown_words():
    backend = train_backend([f"Man of the Year Eats Fig{letter}" for letter in "abcdefgh"], repeat_count=1)
    assert detokenize(backend, ["the", "fig", "of", "the", "man"]) == " The Fig of the Man"


@given(st.lists(st.text('aB .!"\\^$[(#é\n🎉', min_size=1, max_size=30), min_size=1, max_size=4))
def test_detokenize_changes_only_case_and_spacing_and_preserves_prefixes(posts):
    backend = train_backend(["a", *posts])
    words = tokenize_words(backend, posts[0])
    text = detokenize(backend, words)
    assert text.replace(" ", "").lower() == "".join(words)
    assert all(text.startswith(detokenize(backend, words[:end])) for end in range(len(words)))


def test_saved_tokenizer_contains_no_bigram_and_no_text_replaced_by_placeholder():
    posts = [*POSTS, "Mail Secret@Example.org or see https://example.org/Private, code 12345678"]
    tokenizer_json = train_backend(posts).to_str().lower()
    assert not [phrase for phrase in ("president obama", "secret", "private", "12345678") if phrase in tokenizer_json]


@pytest.mark.slow
def test_writer_and_pipeline_apply_truecasing(tmp_path):
    model_dir = tmp_path / "model"
    (tmp_path / "posts.txt").write_text("\n".join(POSTS * 30), "utf-8")
    train_nnlm(tmp_path / "posts.txt", model_dir, training_args={"max_steps": 150})
    writer = TweetWriter.from_pretrained(model_dir)
    assert writer.generate("Today", temperature=0) == [POSTS[0]]
    assert pipeline("text-generation", model_dir)("Today", do_sample=False)[0]["generated_text"] == POSTS[0]
    suggestions = [writer.suggest(text)[0]["text"] for text in ("today president", 'obama said: "we must')]
    assert suggestions == ["today president Obama", 'obama said: "we must #ActOnClimate']
    completions = [writer.suggest(text, complete=True)[0]["text"] for text in ("and NA", "and na", "#Act")]
    assert completions == ["and NASA", "and nasa", "#ActOnClimate"]
    assert writer.restore("thank you . we thank nasa") == "Thank you. We thank NASA"
    assert AutoTokenizer.from_pretrained(model_dir).decode([2]) == "[BOS]"
