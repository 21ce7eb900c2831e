"""Trains WordLevel tokenizers, and encodes and pads texts.

Normalization uses only built-in components of `tokenizers`, so `tokenizer.json` contains the whole pipeline.

Unsegmented scripts, such as Japanese, Chinese and Thai, put no spaces between words. Training segments them with
ICU's dictionaries. A saved tokenizer cannot call ICU, so at each position it matches the longest word of its
vocabulary, or else one character.
"""

import math
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, batched, chain, pairwise
from typing import TYPE_CHECKING, Literal, get_args

import numpy as np
import regex
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers
from tokenizers.normalizers import Replace

from tweet_models.arguments import ATTACHMENT_TOKEN_PATTERN, ATTACHMENT_TOKENS, PICTURE_LINK_PATTERN
from tweet_models.exceptions import Message, Parameter, UserError

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerFast

TokenizerStyle = Literal["tweet", "prose", "classic", "lowercase", "pretokenized"]
# One sequence of token ids per text.
TokenIds = Sequence[Sequence[int]]

PAD, UNK, BOS, EOS = "[PAD]", "[UNK]", "[BOS]", "[EOS]"
PAD_ID, UNK_ID, BOS_ID, EOS_ID = range(4)
# Placeholders are ordinary tokens, not special ones, because each represents content of the text.
URL_TOKEN, EMAIL_TOKEN, NUMBER_TOKEN, CAPS_TOKEN = PLACEHOLDER_TOKENS = ("<url>", "<email>", "<number>", "<caps>")
# The default maximum sequence length, in tokens.
MAX_LENGTH = 128
# A generous bound on the mean length of a token with its space.
MAX_CHARACTERS_PER_TOKEN = 16
# Longer words of the training texts are left out of the vocabulary.
MAX_WORD_CHARACTERS = 100
# The number of alternatives that share one first-character lookahead in the longest-match pattern.
WORDS_PER_PATTERN_GROUP = 128

# The body of a character class in Oniguruma, RE2 or `regex`. Unicode assigns no script to the kana long vowel mark.
UNSEGMENTED_SCRIPTS = r"\p{Han}\p{Hiragana}\p{Katakana}ー\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
UNSEGMENTED_RUN_PATTERN = rf"(?:(?=[{UNSEGMENTED_SCRIPTS}])\X)++"
_UNSEGMENTED_RUN_REGEX, _GRAPHEME_REGEX = regex.compile(UNSEGMENTED_RUN_PATTERN), regex.compile(r"\X")

# The patterns below use Oniguruma syntax. `URL_PATTERN` and `EMAIL_PATTERN` mean the same in `regex`, and their
# lookbehinds keep the search time linear in the length of a word.
URL_PATTERN = r"(?i:https?://|www\.|pic\.twitter\.com/)\S+|(?<![\w.-])[\w-]++(?:\.[a-zA-Z]{2,}+)++/\S+"
EMAIL_PATTERN = r"(?<![\w.+-])[\w.+-]++@[\w-]++(?:\.[\w-]++)+"
_LETTERS = rf"[\w\x{{200C}}&&[^{UNSEGMENTED_SCRIPTS}]]++"
_WORD = rf"{_LETTERS}(?:['’]{_LETTERS})*+"
# An English contraction. Any other apostrophe separates two words, as in `l'europe` and `ankara'ya`.
_CONTRACTION = r"(?:'(?:[stmd]|re|ve|ll)\b)"
_PLACEHOLDER = "|".join(PLACEHOLDER_TOKENS)
# \X matches a whole grapheme cluster, so a flag, a family emoji or an emoji with a skin tone stays one token.
_GRAPHEME = r"(?=\S)\X"
# One word of unnormalized text.
_SURFACE_WORD = (
    rf"{ATTACHMENT_TOKEN_PATTERN}|{URL_PATTERN}|{EMAIL_PATTERN}|&(?:amp|lt|gt);|[@#]?{_WORD}"
    rf"|{UNSEGMENTED_RUN_PATTERN}|{_GRAPHEME}"
)


@dataclass(frozen=True)
class _TokenizerSpec:
    """The components that differ between tokenizer styles.

    Attributes:
        normalizer_steps: The normalizers, in order.
        token_pattern: Matches one token of normalized text.
        unk_token: The unknown token.
        no_space_pattern: Matches the tokens that decoding puts no space before. The default matches nothing.
        segments_scripts: Whether runs of unsegmented scripts are split into words.
    """

    normalizer_steps: list[normalizers.Normalizer]
    token_pattern: str = r"\S+"
    unk_token: str = UNK
    no_space_pattern: str = r"(?!)"
    segments_scripts: bool = False


def train_tokenizer(
    texts: Iterable[str],
    *,
    style: TokenizerStyle = "tweet",
    min_count: int = 2,
    max_words: int = 50_000,
    extra_words: Iterable[str] = (),
    first_words: Iterable[str] = (),
    max_size: int | None = None,
    max_length: int = MAX_LENGTH,
    attachments: Collection[str] = tuple(ATTACHMENT_TOKENS),
) -> "PreTrainedTokenizerFast":  # noqa: UP037
    """Train a word-level tokenizer that starts every encoded text with `[BOS]`.

    The vocabulary is, in order: the four special tokens, `first_words`, the words of `texts` by descending
    frequency, and `extra_words`.

    Args:
        texts: The training texts.
        style: How text is normalized and split. `tweet` is for classifiers, and marks words in capitals. `prose`
            is for language models, and keeps hashtags, mentions and numbers whole. Both lowercase, and replace
            links, email addresses and long numbers with placeholders. The others split on whitespace: `classic`
            lowercases and removes mentions and `,.!?`, `lowercase` only lowercases, and `pretokenized` keeps case
            and reads `<unk>` as the unknown token.
        min_count: The minimum frequency that a word of `texts` needs to be kept.
        max_words: The maximum number of words taken from `texts`.
        extra_words: Words to append to the vocabulary.
        first_words: Words that get the first ids, such as an earlier vocabulary whose ids must not change.
        max_size: The maximum vocabulary size, including the special tokens. None means no limit.
        max_length: The tokenizer's `model_max_length`, in tokens.
        attachments: The attachment kinds whose placeholders the `tweet` style keeps, out of `photo`, `video` and
            `quote`. It removes the other placeholders.

    Returns:
        The tokenizer. It pads on the right for the `tweet` and `classic` styles, and on the left for the others.

    Raises:
        UserError: If `style` is unknown, or an item of `texts` is not a string.
    """
    from transformers import PreTrainedTokenizerFast

    spec = _build_spec(style, attachments)
    backend = Tokenizer(models.WordLevel(unk_token=spec.unk_token))
    backend.normalizer = normalizers.Sequence(spec.normalizer_steps)
    training_texts: Iterable[str] = map(sanitize_text, to_text_iterable(texts))
    training_pattern = spec.token_pattern
    if spec.segments_scripts:
        training_texts = map(_insert_word_boundaries, training_texts)
        training_pattern = f"{UNSEGMENTED_RUN_PATTERN}|{training_pattern}"
    backend.pre_tokenizer = _build_pre_tokenizer(training_pattern)
    # The trainer gets no special tokens, because one that also occurs in the corpus corrupts the ids.
    trainer = trainers.WordLevelTrainer(vocab_size=max_words, min_frequency=min_count, show_progress=False)
    backend.train_from_iterator(training_texts, trainer)

    corpus_words = (word for word in get_vocabulary(backend) if len(word) <= MAX_WORD_CHARACTERS)
    tokens = chain((PAD, spec.unk_token, BOS, EOS), first_words, corpus_words, extra_words)
    vocabulary = list(dict.fromkeys(tokens))[:max_size]
    if spec.segments_scripts and (longest_match_pattern := _build_longest_match_pattern(vocabulary)):
        backend.pre_tokenizer = _build_pre_tokenizer(f"{longest_match_pattern}|{spec.token_pattern}")
    else:
        backend.pre_tokenizer = _build_pre_tokenizer(spec.token_pattern)
    backend.model = models.WordLevel({token: index for index, token in enumerate(vocabulary)}, unk_token=spec.unk_token)
    backend.post_processor = processors.TemplateProcessing(
        single=f"{BOS} $A", pair=f"{BOS} $A {EOS} $B", special_tokens=[(BOS, BOS_ID), (EOS, EOS_ID)]
    )
    # Each token decodes with a leading space. Otherwise the generation pipeline joins prompt and continuation.
    backend.decoder = decoders.Replace(Regex(rf"\A(?!{spec.no_space_pattern}|\[BOS\]\z)"), " ")
    return PreTrainedTokenizerFast(
        tokenizer_object=backend,
        pad_token=PAD,
        unk_token=spec.unk_token,
        bos_token=BOS,
        eos_token=EOS,
        model_max_length=max_length,
        model_input_names=["input_ids", "attention_mask"],
        padding_side="right" if style in ("tweet", "classic") else "left",
        split_special_tokens=True,
        clean_up_tokenization_spaces=False,
    )


def _build_spec(style: TokenizerStyle, attachment_kinds: Collection[str]) -> _TokenizerSpec:
    """Return the normalizers and patterns of a tokenizer style."""
    cleaning_steps = [
        Replace(Regex(r"[\x{FE0E}\x{FE0F}\x{200B}\x{200E}\x{200F}\x{202A}-\x{202E}\x{2060}-\x{2069}\x{FEFF}]"), ""),
        Replace("™", " ™"),
        normalizers.NFKC(),
        Replace(Regex("[‘’ʼ]"), "'"),
        Replace(Regex("[“”]"), '"'),
        *(Replace(entity, character) for entity, character in (("&lt;", "<"), ("&gt;", ">"), ("&amp;", "&"))),
        Replace(Regex(URL_PATTERN), f" {URL_TOKEN} "),
        Replace(Regex(EMAIL_PATTERN), f" {EMAIL_TOKEN} "),
        Replace(Regex(r"\d{6,}"), f" {NUMBER_TOKEN} "),
        normalizers.Strip(),
        Replace(Regex(r"\r\s*|\n\s+"), "\n"),
    ]
    lowercase = normalizers.Lowercase()
    # An attachment placeholder is one token in any letter case. One that the model will not be trained on is removed.
    attachment_steps = [
        Replace(Regex(f"(?i){token}"), f" {token} " if kind in attachment_kinds else " ")
        for kind, token in ATTACHMENT_TOKENS.items()
    ]
    if "photo" in attachment_kinds:
        attachment_steps.append(Replace(Regex(PICTURE_LINK_PATTERN), f" {ATTACHMENT_TOKENS['photo']} "))
    match style:
        case "tweet":  # `#` and `@` are separate tokens, so `#Qatar` and `Qatar` have the same word token.
            # The space is prepended because an empty match at offset 0 makes `tokenizers` panic.
            caps_steps = [normalizers.Prepend(" "), Replace(Regex(r"\b(?=\p{Lu}{2,}+\b)"), f"{CAPS_TOKEN} ")]
            pattern = rf"{_LETTERS}{_CONTRACTION}?|{_PLACEHOLDER}|{ATTACHMENT_TOKEN_PATTERN}|\n|{_GRAPHEME}"
            steps = [*attachment_steps, *cleaning_steps, *caps_steps, lowercase]
            return _TokenizerSpec(steps, pattern, segments_scripts=True)
        case "prose":  # A language model's tokens must join back into readable text.
            pattern = rf"\d+(?:[.,:/]\d{{1,3}})+|[@#$]?{_WORD}(?:-{_WORD})*+|{_PLACEHOLDER}|\n|{_GRAPHEME}"
            no_space_pattern = rf"[.,!?:;%)\]}}\n。，！？{UNSEGMENTED_SCRIPTS}]"
            steps = [*cleaning_steps, lowercase]
            return _TokenizerSpec(steps, pattern, no_space_pattern=no_space_pattern, segments_scripts=True)
        case "classic":
            return _TokenizerSpec([Replace(Regex(r"[,.!?]"), ""), Replace(Regex(r"@\w+"), ""), lowercase])
        case "lowercase":
            return _TokenizerSpec([lowercase])
        case "pretokenized":  # Case is kept, so a literal [PAD] in a text would otherwise be the special token.
            return _TokenizerSpec([Replace(token, token.lower()) for token in (PAD, BOS, EOS)], unk_token="<unk>")
    styles = ", ".join(get_args(TokenizerStyle))
    raise UserError(Message("{} must be one of {}, got {!r}.", Parameter("style"), styles, style), value=style)


def _build_pre_tokenizer(token_pattern: str) -> pre_tokenizers.PreTokenizer:
    """Return a pre-tokenizer that keeps each match of `token_pattern` as a token and drops the text between."""
    return pre_tokenizers.Split(Regex(token_pattern), behavior="removed", invert=True)


def _insert_word_boundaries(text: str) -> str:
    """Replace each unsegmented run with its words and then their characters, so that the trainer counts both."""

    def split_run(match: regex.Match[str]) -> str:
        if match["address"]:  # A space inside a link or an email address would put its pieces in the vocabulary.
            return match[0]
        words = segment_words(match[0])
        characters = [graphemes for graphemes in map(_GRAPHEME_REGEX.findall, words) if len(graphemes) > 1]
        return " ".join(["", *words, *chain.from_iterable(characters), ""])

    if text.isascii() or not _UNSEGMENTED_RUN_REGEX.search(text):
        return text
    return regex.sub(f"(?<address>{URL_PATTERN}|{EMAIL_PATTERN})|{UNSEGMENTED_RUN_PATTERN}", split_run, text)


def _build_longest_match_pattern(vocabulary: Iterable[str]) -> str | None:
    """Return a pattern for the longest unsegmented word of `vocabulary` at a position, or None if it has none."""
    # In descending order, a word precedes its own prefixes, so the first alternative that matches is the longest.
    words = sorted((word for word in vocabulary if len(word) > 1 and is_unsegmented(word)), reverse=True)
    # The lookahead on the range of a group's first characters skips most groups without trying their words.
    groups = "|".join(
        f"(?=[{group[-1][0]}-{group[0][0]}])(?:{'|'.join(group)})"
        for group in batched(words, WORDS_PER_PATTERN_GROUP, strict=False)
    )
    # The final lookahead keeps a match from ending before a combining vowel or tone mark.
    return rf"(?=[{UNSEGMENTED_SCRIPTS}])(?:{groups})(?!\p{{M}})" if words else None


def is_unsegmented(word: str) -> bool:
    """Return whether `word` consists only of characters of unsegmented scripts."""
    return not word.isascii() and _UNSEGMENTED_RUN_REGEX.fullmatch(word) is not None


def segment_words(run: str) -> list[str]:
    """Split a run of unsegmented script into words with ICU. Any other string is returned as one word."""
    if not is_unsegmented(run):
        return [run]
    from icu4py.breakers import WordBreaker

    return list(WordBreaker(run, "und"))


def find_word_spans(text: str) -> list[tuple[int, int]]:
    """Return the (start, end) offsets of the words of unnormalized text. A link, hashtag or mention is one word."""
    spans: list[tuple[int, int]] = []
    for match, (start, _) in _build_pre_tokenizer(_SURFACE_WORD).pre_tokenize_str(text):
        spans += pairwise(accumulate(map(len, segment_words(match)), initial=start))
    return spans


def load_backend_tokenizer(tokenizer_json: str) -> Tokenizer:
    """Load a backend that gives the same ids as the transformers wrapper, without its import or its overhead."""
    backend = Tokenizer.from_str(tokenizer_json)
    backend.encode_special_tokens = True
    backend.no_padding()
    backend.no_truncation()
    return backend


def get_vocabulary(backend: Tokenizer) -> list[str]:
    """Return the tokens in order of id."""
    token_to_id = backend.get_vocab()
    return sorted(token_to_id, key=token_to_id.__getitem__)


def encode_texts(backend: Tokenizer, texts: Sequence[str], *, add_bos: bool = True) -> list[list[int]]:
    """Return the token ids of each text, without padding or truncation."""
    try:
        encodings = backend.encode_batch_fast(texts, add_special_tokens=add_bos)
    except TypeError:  # `tokenizers` raises this for a lone surrogate and for a value that is not a string.
        encodings = backend.encode_batch_fast([sanitize_text(text) for text in texts], add_special_tokens=add_bos)
    return [encoding.ids for encoding in encodings]


def encode_prefixes(backend: Tokenizer, texts: Sequence[str], max_length: int) -> list[list[int]]:
    """Return the token ids of each text, or a prefix of them that is longer than `max_length`.

    A long text is tokenized whole only if its prefix has too few tokens, so its cost is usually bounded.
    """
    prefixes = [get_text_prefix(text, max_length) for text in texts]
    token_ids = encode_texts(backend, prefixes)
    for index, (prefix, text) in enumerate(zip(prefixes, texts, strict=True)):
        if len(prefix) < len(text) and len(token_ids[index]) <= max_length:
            (token_ids[index],) = encode_texts(backend, [text])
    return token_ids


def get_text_prefix(text: str, max_length: int = MAX_LENGTH) -> str:
    """Return a prefix that almost always has over `max_length` tokens. It ends at a space, so it splits no token."""
    end = text.find(" ", MAX_CHARACTERS_PER_TOKEN * max_length)
    return text if end < 0 else text[:end]


def pad_sequences(ids: TokenIds, multiple: int = 1) -> np.ndarray:
    """Right-pad sequences to the longest length, rounded up to a multiple of `multiple`: (texts, length)."""
    lengths = np.fromiter(map(len, ids), int, len(ids))
    padded_length = multiple * math.ceil(lengths.max() / multiple)
    attention_mask = np.arange(padded_length) < lengths[:, None]
    padded_ids = np.full(attention_mask.shape, PAD_ID, np.int64)
    padded_ids[attention_mask] = np.fromiter(chain.from_iterable(ids), np.int64, lengths.sum())
    return padded_ids


def to_text_iterable(texts: str | Iterable[str]) -> Iterable[str]:
    """Wrap a single text in a list. Raise `UserError` for a table or a mapping, which iterates over its names."""
    if isinstance(texts, Mapping) or hasattr(type(texts), "columns") or hasattr(type(texts), "column_names"):
        hint = "Provide its column of texts, such as table['text']."
        raise UserError(f"Expected texts, got a {type(texts).__name__}.", value=texts, hint=hint)
    return [texts] if isinstance(texts, str) or not isinstance(texts, Iterable) else texts


def sanitize_text(text: str) -> str:
    """Replace each lone surrogate with U+FFFD, which preserves offsets.

    Lone surrogates come from truncated emoji and from terminals with the wrong encoding.
    """
    if not isinstance(text, str):
        raise UserError(f"Expected text, got {text!r:.40}.", value=text, hint="Provide each text as a string.")
    return text if text.isascii() else re.sub("[\ud800-\udfff]", "\ufffd", text)
