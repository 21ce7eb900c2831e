"""Japanese, Chinese and Thai are tokenized, explained and reported by word."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoTokenizer

from tweet_models import TweetAdvisor, TweetScorer, train_classifier, train_tokenizer
from tweet_models.tokenization.tokenizer import find_word_spans

SEGMENTED_SENTENCES = [
    ["今日", "は", "新しい", "写真", "を", "公開"],
    ["我们", "今天", "发布", "产品"],
    ["ฉัน", "รัก", "ภาษา", "ไทย", "มาก"],
]


@pytest.mark.parametrize("words", SEGMENTED_SENTENCES)
def test_saved_tokenizer_segments_vocabulary_words(words, tmp_path):
    train_tokenizer(["".join(words)] * 2).save_pretrained(tmp_path)
    assert AutoTokenizer.from_pretrained(tmp_path).tokenize("".join(reversed(words))) == words[::-1]


def test_vocabulary_drops_rare_words_and_keeps_frequent_characters():
    tokenizer = train_tokenizer(["写真", "真実", "犬"])
    assert tokenizer.tokenize("写真 真実 犬") == ["[UNK]", "真", "真", "[UNK]", "[UNK]"]


def test_vocabulary_excludes_pieces_of_links_and_email_addresses():
    tokenizer = train_tokenizer(["写真 https://a.jp/山田/secret 田中@hidden.jp"] * 2)
    assert set(tokenizer.get_vocab()) - set(tokenizer.all_special_tokens) == {"写真", "写", "真", "<url>", "<email>"}


def test_word_does_not_end_before_combining_vowel():
    assert train_tokenizer([], extra_words=["มาก", "มา", "กิ", "น"]).tokenize("มากิน") == ["มา", "กิ", "น"]


@given(st.sets(st.text("あいう日本", min_size=2, max_size=5), max_size=300), st.text("あいう日本", max_size=12))
def test_segmentation_is_greedy_longest_match(words, text):
    vocabulary, expected, remaining_text = [*words, *"あいう日本"], [], text
    while remaining_text:
        expected.append(max(filter(remaining_text.startswith, vocabulary), key=len))
        remaining_text = remaining_text.removeprefix(expected[-1])
    assert train_tokenizer([], extra_words=vocabulary).tokenize(text) == expected


@given(st.text("aé 写真を😀𠮷ไที่ำ#ー", max_size=20))
def test_word_spans_are_ordered_and_cover_all_non_space_characters(text):
    spans = find_word_spans(text)
    assert spans == sorted(spans)
    assert "".join(text[start:end] for start, end in spans).replace(" ", "") == text.replace(" ", "")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("good_word", "bad_word", "filler_text"),
    [
        ("写真", "会議", "今日 明日 東京 音楽 映画 電車 学校 天気 旅行 料理 時間 友達"),
        ("照片", "会议", "今天 明天 北京 音乐 电影 火车 学校 天气 旅行 我们 时间 朋友"),
        ("แมว", "ประชุม", "เพลง หนัง ภาษา เมือง อากาศ เพื่อน เวลา อาหาร ทะเล บ้าน กาแฟ หนังสือ"),
    ],
    ids=["ja", "zh", "th"],
)
def test_explanations_and_insights_report_whole_words(good_word, bad_word, filler_text, tmp_path):
    rng, filler_words, rows = random.Random(0), filler_text.split(), []
    for index in range(300):
        words = [*rng.sample(filler_words, 6), good_word if index % 2 else bad_word]
        rows.append({"text": "".join(rng.sample(words, 7)), "likes": 9 * (index % 2)})
    train_classifier(rows, tmp_path / "model", preset="fast", threshold=3)
    draft_words = [filler_words[0], good_word, filler_words[1]]
    word_effects = TweetScorer.from_pretrained(tmp_path / "model").explain("".join(draft_words))["words"]
    assert [word["word"] for word in word_effects] == draft_words
    assert max(word_effects, key=lambda word: word["effect"])["word"] == good_word
    findings = TweetAdvisor.from_pretrained(tmp_path / "model").insights()["findings"]
    phrases = {finding["name"].strip("“”") for finding in findings if finding["subject"] == "phrase"}
    assert phrases & {good_word, bad_word}
    assert phrases <= {good_word, bad_word, *filler_words}
