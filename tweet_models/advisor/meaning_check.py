"""A conservative lexical check that a chat model's paraphrase keeps the meaning of a draft."""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

import regex

from tweet_models.advisor import english_lexicon
from tweet_models.advisor.retrieval import StaticEmbeddings
from tweet_models.advisor.rewrite_rules import QUOTATION_PATTERN
from tweet_models.tokenization.lexicon import EMOJI_PATTERN, LEADING_MENTIONS, LINK_OR_ATTACHMENT, Lexicon, split_words
from tweet_models.tokenization.tokenizer import EMAIL_PATTERN

NUMBER_PATTERN = r"[-+−]?\p{Sc}?\d+(?:[.,:/-]\d+)*(?:\s?[%\p{Sc}]|\p{Latin}+)?"
# A paraphrase must reproduce each of these spans exactly.
VERBATIM_SPAN = regex.compile(
    rf"{LINK_OR_ATTACHMENT.pattern}|{EMAIL_PATTERN}|{QUOTATION_PATTERN}|[@#]\w+|{NUMBER_PATTERN}|{EMOJI_PATTERN}|[?？!！]"
)
# A proper noun is a word with a capital letter that is not at the start of a sentence.
PROPER_NOUN = regex.compile(r"(?<![@#\w])(?:(?<=[\w,;] +)\p{Lu}\w+|\w+\p{Lu}\w*)")
SENTENCE_SEPARATOR = regex.compile(r"(?<=[.!?。！？])\s+|\n")
# A word may replace another if their embeddings have at least this cosine similarity.
MIN_SYNONYM_SIMILARITY = 0.5
MAX_SUBSTITUTIONS = 3


class MeaningChecker:
    """Compares paraphrases with one draft. Without `embeddings`, it accepts no synonym."""

    def __init__(self, draft: str, lexicon: Lexicon, embeddings: StaticEmbeddings | None) -> None:
        self.draft, self.lexicon, self.embeddings = draft, lexicon, embeddings
        self.draft_words = self._extract_content_words(draft)

    def check_paraphrase(self, paraphrase: str) -> list[str] | None:
        """Return a note on each synonym that `paraphrase` substitutes, or None if it may change the meaning."""
        words = self._extract_content_words(paraphrase)
        if paraphrase.endswith((":", ",")) or not self._has_same_facts(paraphrase, words):
            return None
        stems, draft_stems = Counter(map(_strip_suffix, words)), Counter(map(_strip_suffix, self.draft_words))
        if any(stems[stem] > count for stem, count in draft_stems.items()):  # The paraphrase repeats a word.
            return None
        added = [word for word in dict.fromkeys(words) if _strip_suffix(word) not in draft_stems]
        removed = [word for word in dict.fromkeys(self.draft_words) if _strip_suffix(word) not in stems]
        if not (added or removed):
            return []
        if len(added) != len(removed) or len(added) > MAX_SUBSTITUTIONS or not self._can_substitute(added + removed):
            return None
        assert self.embeddings is not None
        similarities = self.embeddings.compute_similarities(added, removed)
        nearest_indices = similarities.argmax(axis=1).tolist()
        if len(set(nearest_indices)) < len(added) or similarities.max(axis=1).min() < MIN_SYNONYM_SIMILARITY:
            return None
        return [f"Wrote “{word}” for “{removed[index]}”" for word, index in zip(added, nearest_indices, strict=True)]

    def _has_same_facts(self, paraphrase: str, words: list[str]) -> bool:
        """Compare verbatim spans, addressees, names, qualifiers, negations and the order of semantic roles."""
        draft, draft_words = self.draft, self.draft_words
        names = set(split_words(" ".join(PROPER_NOUN.findall(f"{draft}\n{paraphrase}"))))
        is_protected = (names | english_lexicon.QUALIFIERS | english_lexicon.NEGATIONS).__contains__
        sentences = SENTENCE_SEPARATOR.split(draft)
        return (
            Counter(VERBATIM_SPAN.findall(draft)) == Counter(VERBATIM_SPAN.findall(paraphrase))
            and _extract_leading_mentions(draft) == _extract_leading_mentions(paraphrase)
            and Counter(filter(is_protected, draft_words)) == Counter(filter(is_protected, words))
            and _is_subsequence(_extract_role_markers(paraphrase), _extract_role_markers(draft))
            and _count_negated_stems(draft_words) == _count_negated_stems(words)
            and all(_is_subsequence(self._extract_ordered_words(sentence, names), words) for sentence in sentences)
        )

    def _extract_ordered_words(self, sentence: str, names: set[str]) -> list[str]:
        """Return the words whose order says who did what to whom, or from which number to which.

        In English these are names and non-alphabetic words, together with the first content word of a sentence
        that has any. Other languages have no word lists, so the order of every word counts.
        """
        words, is_english = self._extract_content_words(sentence), self.lexicon.languages.is_english
        is_ordered = [word in names or not word.isalpha() or not is_english for word in words]
        return [word for index, word in enumerate(words) if is_ordered[index] or (index == 0 and any(is_ordered))]

    def _extract_content_words(self, text: str) -> list[str]:
        """Return the normalized words of an English text without stop words, or all words in another language."""
        if not self.lexicon.languages.is_english:
            return split_words(text)
        return [word for word in _normalize_words(text) if word not in english_lexicon.STOP_WORDS]

    def _can_substitute(self, words: list[str]) -> bool:
        """Return whether embedding similarity is evidence of synonymy: all are known English words, none an antonym."""
        is_supported = self.embeddings is not None and self.lexicon.languages.is_english
        is_eligible = self.lexicon.known_words.issuperset(words) and english_lexicon.ANTONYMS.isdisjoint(words)
        has_negative_prefix = any(regex.match("un|dis|non|anti|mis|i[lmnr]", word) for word in words)
        return is_supported and is_eligible and not has_negative_prefix


def _normalize_words(text: str) -> list[str]:
    """Split an English text into lowercase words, with contractions expanded and labels removed."""
    text = text.lower().replace("’", "'")
    for pattern, replacement in english_lexicon.NORMALIZATIONS.items():
        text = regex.sub(rf"(?:{pattern})\b", replacement, text)
    return split_words(text)


def _extract_role_markers(text: str) -> list[str]:
    return [marker for word in _normalize_words(text) if (marker := english_lexicon.ROLE_MARKERS.get(word))]


def _extract_leading_mentions(text: str) -> list[str]:
    return LEADING_MENTIONS.findall(text)[0].split()


def _strip_suffix(word: str) -> str:
    """Return a word's stem. The suffix `-ed` is kept, because tense is part of the meaning."""
    return regex.sub(r"(?<=[a-z]{3})(?:ing|es|s|e)\Z", "", word)


def _count_negated_stems(words: list[str]) -> Counter[str]:
    """Count the stems that directly follow a negation."""
    bigrams = pairwise([*words, ""])
    return Counter(_strip_suffix(word) for previous, word in bigrams if previous in english_lexicon.NEGATIONS)


def _is_subsequence(expected: Sequence[str], words: Sequence[str]) -> bool:
    remaining = iter(words)
    return all(word in remaining for word in expected)
