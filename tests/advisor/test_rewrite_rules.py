"""The rule-based edits, and the meaning check on paraphrases."""

import re
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.helpers import GOOD_DRAFT
from tweet_models.advisor.meaning_check import MeaningChecker
from tweet_models.advisor.rewrite_rules import EditGenerator, MaskedText
from tweet_models.tokenization.lexicon import Lexicon

ENGLISH_LEXICON = Lexicon([GOOD_DRAFT])
SPANISH_LEXICON = Lexicon(["Mañana no abrimos la tienda porque estamos de vacaciones"])
URL = "https://a.example/x?y=1"
DRAFT = f"Ann beat Bob in Paris, so we will not charge you $5 for 3 cakes. #bake {URL}"
# The property test builds drafts from these tokens, and no edit may change the matches of the two patterns.
DRAFT_TOKENS = [
    *["We", "open", "shops", "really", "not", "never", "don't", "Paris", "VERY", "Update:", "Please", "w/", "猫"],
    *["3.5", "1,000", "10:30", "-4", "2019.", "@ann", "#garden", "#BookFair", URL, "<photo>", "me@a.example"],
    *["today.", "now!", "why?", "so;", "-", "—", "\n", '"', "(", ")", "“", "。", "🎉", "\U000f2000", "{0}", "\\1"],
]
FACT_PATTERN = re.compile(r"https\S+|<photo>|\S*@\w+|-?\d+(?:[.,:]\d+)*|\bnot\b|never|n't|paris|garden|🎉|\U000f2000")
TONE_PATTERN = re.compile(r"!|really|VERY|[Pp]lease")


class MockEmbeddings:
    """Treats the i-th added word as an exact synonym of the i-th removed word."""

    def compute_similarities(self, first_words, second_words):
        return np.eye(len(first_words), len(second_words))


def generate_edits(draft, lexicon=ENGLISH_LEXICON, recent_texts=()):
    """Return the set of unmasked texts that are one edit away from `draft`."""
    masked, generator = MaskedText(draft), EditGenerator(draft, lexicon, recent_texts)
    return {masked.restore_spans(edit.text) for edit in generator.iter_edits(masked.text)}


@pytest.mark.parametrize(
    ("draft", "expected"),
    [
        ("We open a new shop. Cakes cost very little.", "Cakes cost very little. We open a new shop."),
        (f"{URL} Our guide is out. <photo>", f"Our guide is out. {URL} <photo>"),
        (f"Our guide is out. #a #b {URL}", f"Our guide is out. {URL} #a #b"),
        ("#Tips: Water at night", "Water at night #Tips"),
        ("Our #garden is open", "Our garden is open"),
        (f"Our new guide is ready: {URL}", f"Our new guide is ready. {URL}"),
        ("We are open. Come along.", "We are open.\n\nCome along."),
        ("ICYMI: iPhones are in", "iPhones are in"),
        ("[blog] our year", "Our year"),
        (f"It is out. Read more: {URL}", f"It is out. {URL}"),
        ('"We can." —@POTUS', '.@POTUS: "We can."'),
    ],
)
def test_generator_yields_expected_edit(draft, expected):
    assert expected in generate_edits(draft)


@pytest.mark.parametrize(
    ("draft", "protected_span"),
    [
        ('She wrote "we really need #help. Come SOON." yesterday', '"we really need #help. Come SOON."'),
        ("Obama: we will win", "Obama: we"),
        ("Correction: it costs more", "Correction:"),
        ("Reminder: @ann is here", ": @ann"),
        ("It is not really free", "not really"),
        ("The WHO and NASA told the US so", "WHO and NASA told the US"),
        ("Ask us with #garden today", "#garden"),
        ("Use #garden to win", "#garden"),
        (f"We are open. {URL} #garden", "#garden"),
        ("We met Prof. Smith and Dr. Lee there", "Prof. Smith and Dr. Lee"),
        ("We open a new shop. Cakes cost very little. 11.27 is the price", "11.27"),
        (f"You can get all of them from {URL}", f"from {URL}"),
        ("Tonight we play Jeopardy!", "Jeopardy!"),
    ],
)
def test_edits_preserve_protected_span(draft, protected_span):
    assert [text for text in generate_edits(draft) if protected_span not in text] == []


@pytest.mark.parametrize(
    ("draft", "lexicon"),
    [
        ("We found a stray puppy. She needs a good home.", ENGLISH_LEXICON),
        ("We open a new shop. But cakes cost more there.", ENGLISH_LEXICON),
        ("This is our new puppy. Children love puppy photos.", ENGLISH_LEXICON),
        ("We all love the holidays. Specifically the presents part.", ENGLISH_LEXICON),
        ("We met Randy Newman today. The composer sang a song.", ENGLISH_LEXICON),
        ("Who won the cup? Brazil won the cup.", ENGLISH_LEXICON),
        ("Abrimos una tienda nueva. Pero cuesta mucho dinero.", SPANISH_LEXICON),
    ],
)
def test_dependent_sentences_are_not_reordered(draft, lexicon):
    assert {text[:6] for text in generate_edits(draft, lexicon)} == {draft[:6]}


def test_hashtag_is_segmented_only_as_in_recent_posts():
    draft = "Our #LightSail team won the #MedalOfHonor"
    texts = generate_edits(draft, recent_texts=["A Medal of Honor for her", "#LightSail flies"])
    assert {text for text in texts if text.count("#") < 2} == {"Our #LightSail team won the Medal of Honor"}


@pytest.mark.parametrize(
    "draft", ["Our thoughts are with their families.", "We are letting 40 colleagues go", "地震で家が倒れました。"]
)
def test_edits_add_no_exclamation_mark(draft):
    assert not any(mark in text for text in generate_edits(draft) for mark in "!！")


def test_single_line_account_gets_no_line_breaks():
    assert not any("\n" in text for text in generate_edits("We are open. Come along.", recent_texts=[GOOD_DRAFT] * 50))


@settings(max_examples=400)
@given(st.lists(st.sampled_from(DRAFT_TOKENS), max_size=14).map(" ".join))
def test_edits_preserve_facts_tone_and_reply_status(draft):
    masked = MaskedText(draft)
    assert masked.restore_spans(masked.text) == draft
    for text in generate_edits(draft):
        assert Counter(FACT_PATTERN.findall(text.lower())) == Counter(FACT_PATTERN.findall(draft.lower()))
        assert Counter(TONE_PATTERN.findall(text)) == Counter(TONE_PATTERN.findall(draft))
        assert text.startswith("@") == draft.startswith("@")


@pytest.mark.parametrize(
    ("original", "replacement"),
    [
        ("$5", "$6"),
        ("$5", "5"),
        ("$5 for 3", "3 for $5"),
        (" not", ""),
        ("not charge you $5 for 3 cakes", "charge you $5 for not 3 cakes"),
        ("Paris", "Rome"),
        (" in Paris", ""),
        ("Ann beat Bob", "Bob beat Ann"),
        ("beat", "beat by"),
        ("we will not charge you", "you will not charge us"),
        ("will", "may"),
        ("cakes", "delicious cakes"),
        ("cakes.", "cakes?"),
        ("cakes.", "cakes!"),
        ("cakes.", "cakes. Ann beat Bob."),
        ("#bake", "#bake #win"),
        ("y=1", "y=2"),
        ("Ann", "@you Ann"),
    ],
)
def test_checker_rejects_changed_meaning(original, replacement):
    checker = MeaningChecker(DRAFT, ENGLISH_LEXICON, None)
    assert checker.check_paraphrase(f"Ann beat Bob in Paris. We won't charge $5 for the 3 cakes. {URL} #bake") == []
    assert checker.check_paraphrase(DRAFT.replace(original, replacement)) is None


def test_checker_reports_synonym_and_rejects_antonyms():
    checker = MeaningChecker("The price of the picture rose, and we are happy", ENGLISH_LEXICON, MockEmbeddings())
    expected = ["Wrote “photo” for “picture”"]
    assert checker.check_paraphrase("The price of the photo rose, and we are happy") == expected
    assert checker.check_paraphrase("The price of the picture fell, and we are happy") is None
    assert checker.check_paraphrase("The price of the picture rose, and we are unhappy") is None


def test_checker_requires_every_word_in_other_languages():
    checker = MeaningChecker("Mañana no abrimos. Estamos de vacaciones.", SPANISH_LEXICON, MockEmbeddings())
    assert checker.check_paraphrase("Estamos de vacaciones. Mañana no abrimos.") == []
    assert checker.check_paraphrase("Mañana abrimos. Estamos de vacaciones.") is None
    assert checker.check_paraphrase("Mañana abrimos. No estamos de vacaciones.") is None
