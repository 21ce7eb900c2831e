"""Load and tokenize the prior's training data, and select the words and bigrams that are common enough to publish."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from tweet_models.arguments import DataOptions
from tweet_models.data.preparation import prepare_splits
from tweet_models.data.table import LabeledPosts
from tweet_models.tokenization.tokenizer import (
    BOS,
    CAPS_TOKEN,
    EOS,
    MAX_LENGTH,
    PAD,
    UNK,
    encode_texts,
    get_vocabulary,
    load_backend_tokenizer,
    train_tokenizer,
)

# The number of accounts whose timelines must contain a word for it to be included.
MIN_ACCOUNTS_PER_WORD = 5
# The same for a bigram. Rarer bigrams do not improve validation scores, and each one enlarges every model.
MIN_ACCOUNTS_PER_BIGRAM = 10
# The number of distinct links whose A/B pairs must contain a word or bigram for it to be included.
MIN_LINKS_PER_NGRAM = 10
SPECIAL_TOKENS = [PAD, UNK, BOS, EOS]

# A word, a later word, and their distance of 1 or 2. The later word is `PAD` beyond the end of the text.
Bigram = tuple[str, str, int]


class Lexicon(NamedTuple):
    """The sorted words and bigrams that have a weight. `words` starts with the special tokens."""

    words: list[str]
    bigrams: list[Bigram]

    def __or__(self, other: Lexicon) -> Lexicon:
        words = sorted({*self.words, *other.words} - set(SPECIAL_TOKENS))
        return Lexicon([*SPECIAL_TOKENS, *words], sorted({*self.bigrams, *other.bigrams}))


class ComponentData(NamedTuple):
    """The training data of one component of the prior."""

    posts: LabeledPosts
    group_ids: np.ndarray  # for each text, the ID of its account or of its pair's link
    tokenized_texts: list[list[str]]  # handles are replaced with `UNK`
    lexicon: Lexicon


@dataclass(frozen=True)
class Corpus:
    """The training data of the timeline component, and the A/B pairs of the wording component."""

    timelines: ComponentData
    pairs: ComponentData

    @classmethod
    def read(cls, directory: Path) -> Self:
        """Load one timeline per file in `directory/prior`, and the training pairs in `directory/pairs`."""
        files = sorted((directory / "prior").iterdir())
        accounts = {file.name.split(".")[0]: prepare_splits(file, DataOptions()).all_posts for file in files}
        # The held-out pairs are loaded only to exclude their near-duplicates from the training pairs.
        train, validation, test = (directory / f"pairs/{split}.json" for split in ("train", "val", "test"))
        pairs = prepare_splits(train, DataOptions(pairs=True), validation=validation, test=test).train
        return cls.from_posts(accounts, pairs)

    @classmethod
    def from_posts(cls, accounts: dict[str, LabeledPosts], pairs: LabeledPosts) -> Self:
        """Build the corpus from each account's posts, keyed by its handle, and from A/B `pairs`."""
        timelines = LabeledPosts.concat(list(accounts.values()))
        texts = _mask_handles(_tokenize_texts(timelines.to_text_list() + pairs.to_text_list()), accounts)
        timeline_texts, pair_texts = texts[: len(timelines)], texts[len(timelines) :]
        account_ids = np.repeat(np.arange(len(accounts)), [len(posts) for posts in accounts.values()])
        link_ids = np.repeat(_encode_links(pairs), 2)
        timeline_lexicon = _build_lexicon(timeline_texts, account_ids, MIN_ACCOUNTS_PER_WORD, MIN_ACCOUNTS_PER_BIGRAM)
        pair_lexicon = _build_lexicon(pair_texts, link_ids, MIN_LINKS_PER_NGRAM, MIN_LINKS_PER_NGRAM)
        timeline_data = ComponentData(timelines, account_ids, timeline_texts, timeline_lexicon)
        return cls(timeline_data, ComponentData(pairs, link_ids, pair_texts, pair_lexicon))


def iter_bigrams(tokens: Sequence[str]) -> Iterator[Bigram]:
    """Yield the bigrams and 1-skip bigrams of `tokens`, as the classifier's n-gram linear layer forms them."""
    for distance in (1, 2):
        for word, later_word in zip(tokens, [*tokens[distance:], PAD, PAD], strict=False):
            yield word, later_word, distance


def _build_lexicon(texts: list[list[str]], group_ids: np.ndarray, min_per_word: int, min_per_bigram: int) -> Lexicon:
    """Select the words that occur in at least `min_per_word` groups, and the bigrams in at least `min_per_bigram`."""
    words = [word for word in _select_common(texts, group_ids, min_per_word) if word not in SPECIAL_TOKENS]
    bigrams = _select_common(map(iter_bigrams, texts), group_ids, min_per_bigram)
    return Lexicon([*SPECIAL_TOKENS, *words], [bigram for bigram in bigrams if UNK not in bigram])


def _select_common[Feature: (str, Bigram)](
    features_by_text: Iterable[Iterable[Feature]], group_ids: np.ndarray, min_group_count: int
) -> list[Feature]:
    """Return the sorted features that occur in the texts of at least `min_group_count` groups."""
    features_by_group: dict[Hashable, set[Feature]] = defaultdict(set)
    for features, group_id in zip(features_by_text, group_ids.tolist(), strict=True):
        features_by_group[group_id].update(features)
    group_counts = Counter(feature for features in features_by_group.values() for feature in features)
    return sorted(feature for feature, count in group_counts.items() if count >= min_group_count)


def _tokenize_texts(texts: list[str]) -> list[list[str]]:
    """Split `texts` into at most `MAX_LENGTH` tokens each, with a vocabulary that includes every word."""
    backend = load_backend_tokenizer(train_tokenizer(texts, min_count=1, max_words=10**7).backend_tokenizer.to_str())
    vocabulary = get_vocabulary(backend)
    return [[vocabulary[token_id] for token_id in token_ids[:MAX_LENGTH]] for token_ids in encode_texts(backend, texts)]


def _mask_handles(texts: list[list[str]], account_names: Iterable[str]) -> list[list[str]]:
    """Replace handles with `UNK`.

    This covers each word after an `@`, every occurrence of an account's name, and every occurrence of a word that
    follows an `@` at least half of the time.
    """
    word_counts = Counter(word for tokens in texts for word in tokens)
    handle_counts = Counter(tokens[index] for tokens in texts for index in _iter_handle_indices(tokens))
    handles = {word for word, count in handle_counts.items() if 2 * count >= word_counts[word]}
    handles |= {name.lower() for name in account_names}

    def mask_text(tokens: list[str]) -> list[str]:
        handle_indices = set(_iter_handle_indices(tokens))
        return [UNK if index in handle_indices or word in handles else word for index, word in enumerate(tokens)]

    return list(map(mask_text, texts))


def _iter_handle_indices(tokens: list[str]) -> Iterator[int]:
    """Yield the index of each word after an `@`. For an uppercase handle, `CAPS_TOKEN` is between the two."""
    for index in range(1, len(tokens)):
        follows_at_sign = tokens[index - 1] == "@" or tokens[max(index - 2, 0) : index] == ["@", CAPS_TOKEN]
        if follows_at_sign and re.match(r"\w", tokens[index]):
            yield index


def _encode_links(pairs: LabeledPosts) -> np.ndarray:
    """Return an ID for the first link in each pair's first text. All pairs without a link share one ID."""
    matches = [re.search(r"https?://[\w./-]*\w|$", text) for text in pairs.texts.to_pylist()]
    return np.unique([match[0] for match in matches if match], return_inverse=True)[1]
