"""Truecasing and detokenization: restores an author's letter case and spacing to lowercase tokens.

`TruecasingModel` holds statistics of single tokens only, so it does not reveal which words were adjacent.
`build_decoder` compiles it to built-in `tokenizers` decoders, so `pipeline` applies it too.
"""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from html import unescape
from itertools import pairwise
from typing import NamedTuple, Self

import regex
from tokenizers import Regex, Tokenizer, decoders
from tokenizers.decoders import Replace

from tweet_models.tokenization.tokenizer import BOS, PLACEHOLDER_TOKENS, UNK_ID, UNSEGMENTED_SCRIPTS, sanitize_text

# The tokenizer normalizes every quotation mark to `"`, so these two are free to represent the opening and closing one.
OPENING_QUOTE, CLOSING_QUOTE = "“", "”"
SENTENCE_TERMINATORS = ".!?\n"
# After one of these tokens, an initial capital may be due to the position and is no evidence of a word's true case.
SENTENCE_START_CONTEXTS = {BOS, *SENTENCE_TERMINATORS, ":", OPENING_QUOTE, CLOSING_QUOTE}
# The punctuation that has no space before it or after it, unless the author's texts show otherwise.
DEFAULT_NO_SPACE_BEFORE = f".,!?:;%)]}}。，、！？/\n{CLOSING_QUOTE}"
DEFAULT_NO_SPACE_AFTER = f"([{{¿¡。，、！？/\n{OPENING_QUOTE}"
EMOJI_REGEX = regex.compile(r"[\p{So}\p{Sk}\p{M}\u200d]+")

# A temporary marker inside the decoder. No token contains a tab.
MARKER = "\t"
# Patterns over the decoder's intermediate text, in which every token is preceded by one space.
TOKEN_END_PATTERN = r"(?= |\z)"
LOWERCASE_TOKEN_PATTERN = rf"(?=\p{{Ll}}[^ \p{{Lu}}]*+{TOKEN_END_PATTERN})"
INITIAL_PATTERN = r" \p{L} \."  # One letter and a period, as in "U."


class Token(NamedTuple):
    """A token together with its appearance in the source text.

    Attributes:
        word: The vocabulary entry, or an empty string for the unknown token.
        surface_form: The source text of the token.
        is_joined: Whether no whitespace separates the token from the previous one.
    """

    word: str
    surface_form: str
    is_joined: bool

    @property
    def is_punctuation(self) -> bool:
        """Whether this is a known token without letters or digits, which includes symbols and emoji."""
        return bool(self.word) and self.word not in PLACEHOLDER_TOKENS and not any(map(str.isalnum, self.word))


@dataclass(frozen=True)
class TruecasingModel:
    """An author's conventions for letter case and spacing.

    Attributes:
        surface_forms: The most frequent surface form of each word for which it differs from the vocabulary entry.
        uses_title_case: Whether every word not known to be lowercase is capitalized, as in headlines.
        capitalize_after: The punctuation tokens, and possibly BOS, after which a word is capitalized.
        no_space_before: The punctuation tokens that have no space before them.
        no_space_after: The punctuation tokens that have no space after them.
        joins_emoji: Whether consecutive emoji have no space between them.
    """

    surface_forms: dict[str, str]
    uses_title_case: bool
    capitalize_after: list[str]
    no_space_before: list[str]
    no_space_after: list[str]
    joins_emoji: bool

    @classmethod
    def from_texts(cls, backend: Tokenizer, texts: Iterable[str]) -> Self:
        """Estimate each convention by majority vote over the tokens of `texts`."""
        bigrams = [bigram for text in texts for bigram in pairwise(iter_tokens(backend, text))]
        unknown_words = [token.surface_form for _, token in bigrams if not token.word and token.surface_form.isalpha()]
        uses_title_case = _is_majority([word.istitle() for word in unknown_words])
        surface_forms = _find_surface_forms(bigrams, uses_title_case)
        votes_before, votes_after, emoji_votes = [], [], []
        for previous, token in bigrams:
            if token.is_punctuation and not previous.is_punctuation and previous.word != BOS:
                votes_before.append((token.word, token.is_joined))
            if previous.is_punctuation and not token.is_punctuation:
                votes_after.append((previous.word, token.is_joined))
            if EMOJI_REGEX.fullmatch(previous.word) and EMOJI_REGEX.fullmatch(token.word):
                emoji_votes.append(token.is_joined)
        return cls(
            surface_forms,
            uses_title_case,
            capitalize_after=_find_capitalizing_tokens(bigrams, surface_forms),
            no_space_before=_select_by_majority(votes_before, defaults=DEFAULT_NO_SPACE_BEFORE),
            no_space_after=_select_by_majority(votes_after, defaults=DEFAULT_NO_SPACE_AFTER),
            joins_emoji=_is_majority(emoji_votes),
        )


def iter_tokens(backend: Tokenizer, text: str) -> Iterator[Token]:
    """Yield BOS and then the tokens of `text`. Quotation marks alternate between opening and closing."""
    text = sanitize_text(text)
    encoding, previous_end, is_in_quote = backend.encode(text), 0, False
    for token_id, word, (start, end) in zip(encoding.ids, encoding.tokens, encoding.offsets, strict=True):
        if word == '"':
            word, is_in_quote = CLOSING_QUOTE if is_in_quote else OPENING_QUOTE, not is_in_quote
        is_joined = not any(map(str.isspace, text[previous_end:start]))
        yield Token("" if token_id == UNK_ID else word, unescape(text[start:end]), is_joined)
        previous_end = end


def _find_surface_forms(bigrams: list[tuple[Token, Token]], uses_title_case: bool) -> dict[str, str]:
    """Return each word's most frequent surface form, for the words whose form differs from the vocabulary entry.

    A capitalized form at a possible sentence start is used only for a title-case author, and only if the word has
    no other form.
    """
    form_counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
    sentence_initial_forms = {}
    for previous, token in bigrams:
        if not (token.word and _is_case_variant(token)):
            continue
        if _can_start_sentence(previous, token) and token.surface_form == token.surface_form.capitalize() != token.word:
            sentence_initial_forms[token.word] = token.surface_form
        else:
            form_counts[token.word][token.surface_form] += 1
    forms = {OPENING_QUOTE: '"', CLOSING_QUOTE: '"'} | (sentence_initial_forms if uses_title_case else {})
    forms |= {word: counts.most_common(1)[0][0] for word, counts in form_counts.items()}
    return {word: forms[word] for word in sorted(forms) if forms[word] != word}


def _is_case_variant(token: Token) -> bool:
    """Return whether the surface form differs from the word only in letter case or in the style of a quote.

    This excludes the text that a placeholder replaced, such as an email address, which must not be stored.
    """
    if token.word in (OPENING_QUOTE, CLOSING_QUOTE):
        return token.surface_form in ('"', OPENING_QUOTE, CLOSING_QUOTE)
    normalized_form = unicodedata.normalize("NFC", token.surface_form).replace("’", "'")
    return "".join(map(str.lower, normalized_form)) == token.word


def _can_start_sentence(previous: Token, token: Token) -> bool:
    """Return whether `token` may start a sentence. A token joined to a period, like the S of "U.S.", does not."""
    return previous.word in SENTENCE_START_CONTEXTS and not (previous.word == "." and token.is_joined)


def _find_capitalizing_tokens(bigrams: list[tuple[Token, Token]], surface_forms: dict[str, str]) -> list[str]:
    """Return the tokens after which the author capitalizes a word that is otherwise lowercase.

    An author who capitalizes the start of a text is assumed to capitalize after `SENTENCE_TERMINATORS` too.
    """
    votes = [
        (previous.word, token.surface_form[:1].isupper())
        for (before_previous, _), (previous, token) in pairwise(bigrams[:1] + bigrams)
        if (previous.is_punctuation or previous.word == BOS)
        and previous.word != CLOSING_QUOTE
        # The period of an initial or an ellipsis does not end a sentence.
        and not regex.fullmatch(r"[\p{L}.]\.", before_previous.surface_form + previous.word)
        and surface_forms.get(token.word, token.word)[:1].islower()
    ]
    capitalizes_first_word = BOS in _select_by_majority(votes, defaults=[BOS])
    return _select_by_majority(votes, defaults=[BOS, *SENTENCE_TERMINATORS] if capitalizes_first_word else [])


def _is_majority(votes: list[bool]) -> bool:
    return 2 * sum(votes) > len(votes)


def _select_by_majority(votes: Iterable[tuple[str, bool]], defaults: Iterable[str]) -> list[str]:
    """Return the sorted words that have more true than false votes. Each of `defaults` gets one extra true vote."""
    margins = Counter(dict.fromkeys(defaults, 1))
    for word, vote in votes:
        margins[word] += 1 if vote else -1
    return sorted(word for word, margin in margins.items() if margin > 0)


def tokenize_words(backend: Tokenizer, text: str) -> list[str]:
    """Return the normalized tokens of `text`. Unlike token ids, they preserve out-of-vocabulary words."""
    normalized_text = backend.normalizer.normalize_str(sanitize_text(text))
    return [word for word, _ in backend.pre_tokenizer.pre_tokenize_str(normalized_text)]


def detokenize(backend: Tokenizer, words: list[str]) -> str:
    """Decode `words` as the beginning of a text."""
    return backend.decoder.decode([BOS, *words]).removeprefix(BOS).replace("\n ", "\n")


def build_decoder(model: TruecasingModel, vocabulary: list[str]) -> decoders.Decoder:
    """Compile `model` to a decoder that joins tokens and restores their case and spacing."""
    forms = {word: form for word, form in model.surface_forms.items() if word not in (OPENING_QUOTE, CLOSING_QUOTE)}
    return decoders.Sequence(
        [
            # Each token starts with a space, which separates a generated continuation from its prompt.
            Replace(Regex(rf"\A(?!{_escape_pattern(BOS)}\z)"), " "),
            decoders.Fuse(),
            # Every other quotation mark opens. \G is the end of the previous match, so each match skips a closing one.
            Replace(Regex(r'(?:\A|\G[^"]*")[^"]*\K"'), OPENING_QUOTE),
            Replace('"', CLOSING_QUOTE),
            *(Replace(Regex(f" {_escape_pattern(word)}{TOKEN_END_PATTERN}"), f" {forms[word]}") for word in forms),
            *_build_capitalization_steps(model, vocabulary),
            _build_spacing_step(model),
            # The opening quote passes through `MARKER`, because an author's closing quote may be `OPENING_QUOTE`.
            Replace(OPENING_QUOTE, MARKER),
            Replace(CLOSING_QUOTE, model.surface_forms.get(CLOSING_QUOTE, CLOSING_QUOTE)),
            Replace(MARKER, model.surface_forms.get(OPENING_QUOTE, OPENING_QUOTE)),
        ]
    )


def _build_capitalization_steps(model: TruecasingModel, vocabulary: list[str]) -> list[decoders.Decoder]:
    """Return steps that put `MARKER` before each word to capitalize, and then uppercase the letter after it.

    A word after an initial or an ellipsis is skipped, and so is a mixed-case word such as "iPhone".
    """
    contexts = _build_alternation(word if word == BOS else f" {word}" for word in model.capitalize_after)
    pattern = rf"(?:{contexts})(?<!{INITIAL_PATTERN})(?<! \. \.)(?: {CLOSING_QUOTE})?\K {LOWERCASE_TOKEN_PATTERN}"
    pattern += rf"|(?<= \p{{Lu}} \.) (?=\p{{Ll}}{TOKEN_END_PATTERN})"  # The S of "U.S."
    if model.uses_title_case:
        lowercase_words = (word for word in vocabulary if word.islower() and word not in model.surface_forms)
        exceptions = "|".join(map(_escape_pattern, lowercase_words))
        pattern += rf"| (?!(?:{exceptions}){TOKEN_END_PATTERN}){LOWERCASE_TOKEN_PATTERN}"
    letters = {letter for word in vocabulary for letter in word if letter.islower()}
    uppercase_steps = [Replace(f"{MARKER}{letter}", f" {letter.title()}") for letter in sorted(letters)]
    return [Replace(Regex(pattern), MARKER), *uppercase_steps, Replace(MARKER, " ")]


def _build_spacing_step(model: TruecasingModel) -> decoders.Decoder:
    """Return the step that deletes the spaces that the author would not write."""
    space_patterns = [
        rf" (?=(?:{_build_alternation(model.no_space_before)}){TOKEN_END_PATTERN})",
        rf"(?<={_build_alternation(model.no_space_after)}) ",
        rf" (?=[{UNSEGMENTED_SCRIPTS}])|(?<=[{UNSEGMENTED_SCRIPTS}]) (?![#@])",
        rf"(?<={INITIAL_PATTERN}) (?=\p{{L}}{TOKEN_END_PATTERN})",  # Inside "U.S."
    ]
    if model.joins_emoji:
        space_patterns.append(r"(?<=[\p{So}\p{Sk}]) (?=\p{So})")
    return Replace(Regex("|".join(space_patterns)), "")


def _build_alternation(literals: Iterable[str]) -> str:
    """Return a pattern that matches any of `literals`, and never matches if there are none."""
    return "|".join(map(_escape_pattern, literals)) or "(?!)"


def _escape_pattern(literal: str) -> str:
    """Escape every ASCII character other than a letter or a digit, in Oniguruma syntax."""
    return "".join(rf"\x{{{ord(char):x}}}" if char.isascii() and not char.isalnum() else char for char in literal)
