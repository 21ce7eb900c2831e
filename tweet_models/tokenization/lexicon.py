"""Language identification, word frequency lists, and word splitting for text in any script."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import zip_longest
from typing import Self
from unicodedata import normalize

import py3langid
import regex
import wordfreq

from tweet_models.arguments import ATTACHMENT_TOKEN_PATTERN
from tweet_models.tokenization.tokenizer import (
    UNSEGMENTED_RUN_PATTERN,
    UNSEGMENTED_SCRIPTS,
    URL_PATTERN,
    sanitize_text,
    segment_words,
)

# The number of texts that is enough to identify their languages, and the number of characters read from each.
LANGUAGE_SAMPLE_SIZE = 400
MAX_SAMPLE_CHARACTERS = 1_000
# The fraction of letters that makes a sample English, and the fraction that adds a secondary language. In English
# accounts over 90% of the letters are identified as English, and no other language reaches 10%.
MIN_ENGLISH_FRACTION, MIN_LANGUAGE_FRACTION = 0.75, 0.15
# Maps py3langid's language codes to wordfreq's, where they differ.
WORDFREQ_CODES = {"no": "nb", "nn": "nb", "tl": "fil", "hr": "sh", "bs": "sh"}

EMOJI_PATTERN = r"[\p{Emoji_Presentation}\p{Regional_Indicator}]|\p{Extended_Pictographic}\ufe0f|[❤♥☺]"
LINK_OR_ATTACHMENT = regex.compile(f"{ATTACHMENT_TOKEN_PATTERN}|{URL_PATTERN}")
# The @mentions at the start of a reply.
LEADING_MENTIONS = regex.compile(r"\A\s*(?:@[\w.@-]+\s*)*")
# Links, mentions, hashtags, placeholders and HTML entities, which do not indicate a text's language.
_NON_LINGUISTIC_REGEX = re.compile(r"https?://\S+|[@#]\w+|<\w+>|&\w+;")
_ALPHABETIC_WORD_REGEX = regex.compile(r"[\p{L}\p{M}]+(?:'[a-z]{1,2})?")
_LETTERS = rf"[^\W{UNSEGMENTED_SCRIPTS}]+"
_WORD_REGEX = regex.compile(rf"{EMOJI_PATTERN}|#\w+|@?{_LETTERS}(?:'{_LETTERS})?|{UNSEGMENTED_RUN_PATTERN}")
_CLAUSE_BOUNDARY_REGEX = regex.compile(r"[^\w\s'@#-]|\n|\s-+\s")


@dataclass(frozen=True)
class Languages:
    """The languages of a sample of texts.

    Attributes:
        codes: The py3langid codes of the primary language and then of each secondary one.
        is_english: Whether at least `MIN_ENGLISH_FRACTION` of the letters are in English texts.
    """

    codes: tuple[str, ...] = ("en",)
    is_english: bool = True

    @classmethod
    def from_texts(cls, texts: Iterable[str]) -> Self:
        """Identify each text's language, weighted by its letter count. `LANGUAGE_SAMPLE_SIZE` texts are enough."""
        letter_counts: Counter[str] = Counter()
        for text in texts:
            cleaned_text = _NON_LINGUISTIC_REGEX.sub(" ", text[:MAX_SAMPLE_CHARACTERS])
            letter_counts[py3langid.classify(cleaned_text)[0]] += sum(map(str.isalpha, cleaned_text))
        if letter_counts["en"] >= MIN_ENGLISH_FRACTION * letter_counts.total():
            return cls()
        (primary_code, _), *other_counts = letter_counts.most_common()
        min_count = MIN_LANGUAGE_FRACTION * letter_counts.total()
        return cls((primary_code, *(code for code, count in other_counts if count >= min_count)), is_english=False)

    def describe(self) -> str:
        """Return the start of a sentence that reports a non-English sample."""
        return f"Much of the text is not English (language codes: {', '.join(self.codes)})"

    def get_common_words(self, count: int) -> list[str]:
        """Return about `count` words by descending frequency, from those languages that wordfreq covers (about 40)."""
        available_codes = wordfreq.available_languages()
        codes = [code for code in (WORDFREQ_CODES.get(code, code) for code in self.codes) if code in available_codes]
        word_lists = [wordfreq.top_n_list(code, count // len(codes)) for code in codes]
        words = filter(_ALPHABETIC_WORD_REGEX.fullmatch, interleave_word_lists(*word_lists))
        # wordfreq's case folding replaces the Greek final sigma with the medial one.
        return [f"{word[:-1]}ς" if word.endswith("σ") else word for word in words]

    def filter_words(self, words: Sequence[str]) -> list[str]:
        """Keep the words identified as one of these languages, and numbers and punctuation, which have no language."""
        return [word for word in words if not word[0].isalpha() or py3langid.classify(f" {word} ")[0] in self.codes]


class Lexicon:
    """Three nested sets of the most frequent words in the languages of some texts."""

    def __init__(self, texts: Iterable[str]) -> None:
        self.languages = Languages.from_texts(map(sanitize_text, texts))

    @cached_property
    def function_words(self) -> frozenset[str]:
        """The 100 most frequent words, as an approximation of the function words."""
        return frozenset(self.languages.get_common_words(100))

    @cached_property
    def known_words(self) -> frozenset[str]:
        """The 50,000 most frequent words."""
        return frozenset(self.languages.get_common_words(50_000))


def interleave_word_lists(*word_lists: Sequence[str]) -> list[str]:
    """Return the first word of each list, then the second word of each, and so on."""
    return [word for words_at_rank in zip_longest(*word_lists) for word in words_at_rank if word]


def split_words(text: str) -> list[str]:
    """Split `text` into lowercase words and emoji. Hashtags and mentions keep their `#` or `@`."""
    return _find_words(_normalize_text(text))


def split_clauses(text: str) -> list[list[str]]:
    """Split `text` at punctuation and line breaks, and return the words of each clause."""
    return list(map(_find_words, _CLAUSE_BOUNDARY_REGEX.split(_normalize_text(text))))


def _normalize_text(text: str) -> str:
    """Replace links and attachment placeholders with line breaks, apply NFKC and lowercase."""
    text = LINK_OR_ATTACHMENT.sub("\n", sanitize_text(text))
    return normalize("NFKC", text).replace("’", "'").lower()


def _find_words(normalized_text: str) -> list[str]:
    matches = _WORD_REGEX.findall(normalized_text)
    return matches if normalized_text.isascii() else [word for match in matches for word in segment_words(match)]
