"""Language identification and word frequency lists."""

import logging
from dataclasses import replace

import pytest
from transformers import AutoTokenizer

from tests.helpers import BAD_DRAFT, GOOD_DRAFT, make_backbone_spec
from tweet_models import train_classifier
from tweet_models.data.synthetic import generate_synthetic_posts
from tweet_models.initialization.backbone import BackboneByLanguage
from tweet_models.tokenization.lexicon import Languages
from tweet_models.training.classifier.presets import CLASSIFIER_PRESETS

SPANISH_TEXT = "Hoy vamos a la playa con nuestros amigos, porque hace mucho calor."


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        ([GOOD_DRAFT, BAD_DRAFT], Languages()),
        ([GOOD_DRAFT, BAD_DRAFT] * 5 + [SPANISH_TEXT], Languages()),
        ([GOOD_DRAFT, SPANISH_TEXT, SPANISH_TEXT], Languages(("es", "en"), False)),
        ([f"{SPANISH_TEXT} https://t.co/the-new-photos-of-the-weekend @the_english_friend"], Languages(("es",), False)),
        (["今日は新しい写真を公開しました"], Languages(("ja",), False)),
        (["วันนี้อากาศดีมาก"], Languages(("th",), False)),
        (["🎉", "123", ""], Languages()),
    ],
)
def test_languages_are_identified_from_words_only(texts, expected):
    assert Languages.from_texts(texts) == expected


@pytest.mark.parametrize(
    ("codes", "expected_words"),
    [
        (("en",), {"selfies", "tiktok", "unbelievably", "don't"}),
        (("es", "en"), {"perrito", "llegaremos", "selfies"}),
        (("el",), {"της"}),
        (("hi",), {"किताब"}),
        (("no",), {"kanskje"}),
    ],
)
def test_common_words_have_standard_spelling(codes, expected_words):
    assert expected_words <= set(Languages(codes).get_common_words(60_000))


def test_language_without_frequency_list_has_no_common_words():
    assert Languages(("th",), False).get_common_words(100) == []


@pytest.mark.slow
@pytest.mark.parametrize(("text", "is_english"), [(GOOD_DRAFT, True), (SPANISH_TEXT, False)], ids=["en", "es"])
def test_best_preset_selects_encoder_by_language(text, is_english, bert_directory, tmp_path, monkeypatch, caplog):
    backbones = BackboneByLanguage(make_backbone_spec(bert_directory), make_backbone_spec(tmp_path / "missing"))
    backbones = backbones if is_english else BackboneByLanguage(*reversed(backbones))
    monkeypatch.setitem(CLASSIFIER_PRESETS, "best", replace(CLASSIFIER_PRESETS["best"], backbones=backbones))
    posts = [
        post | {"text": f"{text} {index} {index * 7} {index * 13}"}
        for index, post in enumerate(generate_synthetic_posts(60))
    ]
    with caplog.at_level(logging.INFO, "tweet_models"):
        train_classifier(posts, tmp_path / "model")
    assert ("(language codes: es), so the encoder is a multilingual one" in caplog.text) != is_english
    assert ("perrito" in AutoTokenizer.from_pretrained(tmp_path / "model").get_vocab()) != is_english


def test_fast_preset_vocabulary_includes_common_words_absent_from_posts(classifier_directory):
    words = ["selfies", "unbelievably"]
    assert AutoTokenizer.from_pretrained(classifier_directory).tokenize(" ".join(words)) == words
