"""The inputs of the ridge regression: n-gram counts, a basis for their weights, and time covariates.

The weight of a word is a sum of basis components (one for the word, one for each of its character n-grams,
and so on), so related words share parameters. The sums are stored as plain weights, and the model has no basis.

The time of a post is unknown for a draft. It is fitted as a nuisance covariate, so that its effect is not
attributed to words.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch
from scipy import sparse

from tweet_models.arguments import ATTACHMENT_TOKENS
from tweet_models.data.parsers.dates import SECONDS_PER_DAY
from tweet_models.data.table import LabeledPosts
from tweet_models.models.modeling_tweet_transformer import NgramLinear
from tweet_models.tokenization.tokenizer import BOS, CAPS_TOKEN, PAD_ID, URL_TOKEN, TokenIds, pad_sequences
from tweet_models.training.memorization import MIN_DOCUMENT_FREQUENCY, compute_document_frequencies, hash_ngrams

# Tokens whose count describes a post's format rather than its topic. The value of `BOS` encodes the length.
STYLE_TOKENS = (URL_TOKEN, "@", "#", CAPS_TOKEN, "\n", "!", "?", BOS, *ATTACHMENT_TOKENS.values())
CHARACTER_NGRAM_SIZES = range(2, 6)
# The prior variance of a post's score that each feature group explains. The ridge `alpha` has the same scale.
WORD_VARIANCE = 0.15
CHARACTER_NGRAM_VARIANCE = 0.6
BIGRAM_VARIANCE = 0.8
STYLE_VARIANCE = 0.2
ENCODER_VARIANCE = 0.4
TIME_VARIANCE = 0.1  # for each time feature
# The frequencies of the time-of-day features, in cycles per day.
DAILY_HARMONICS = np.arange(1, 4)
# Audiences change, so a post's sample weight decays towards a third of the newest post's, with this time constant.
RECENCY_DECAY_DAYS = 180
KEY_BATCH_SIZE = 2_000  # texts that are padded at once
# At most this many texts are used to estimate the scale of each feature group. A few thousand are enough.
SCALE_SAMPLE_SIZE = 4_000


@dataclass(frozen=True)
class Features:
    """The inputs of the n-gram linear layer and of the classification head, with a row for each text."""

    ngram_counts: sparse.csr_array  # (texts, rows of `NgramLinear.weight`), divided by √length
    pooled: np.ndarray  # the encoder's pooled output; it has no columns if the encoder is untrained
    frequent_bigram_rows: np.ndarray  # the bigram rows of `NgramLinear.weight` that may get a nonzero weight
    ngram_variance_scale: float = 1.0  # a factor on the prior variance of every group except the encoder

    @classmethod
    def from_token_ids(cls, ids: TokenIds, layer: NgramLinear, pooled: np.ndarray, cluster_ids: np.ndarray) -> Self:
        """Count the words and bigrams of each text. Near-duplicate texts have the same value in `cluster_ids`."""
        batches = (ids[start : start + KEY_BATCH_SIZE] for start in range(0, len(ids), KEY_BATCH_SIZE))
        keys = np.concatenate([_compute_token_keys(batch, layer) for batch in batches])
        # (tokens of all texts, keys per token). Column 0 is the word, and the others are bigrams.
        weight_rows = layer.get_row_indices(torch.from_numpy(keys)).numpy()
        lengths = np.fromiter(map(len, ids), int, len(ids))
        entry_counts = lengths * weight_rows.shape[1]
        values = np.repeat(lengths**-0.5, entry_counts).astype(np.float32)  # The layer also divides by √length.
        row_offsets = np.insert(entry_counts.cumsum(), 0, 0)
        frequent_rows = _find_frequent_bigram_rows(keys[:, 1:], weight_rows[:, 1:], np.repeat(cluster_ids, lengths))
        counts = sparse.csr_array((values, weight_rows.ravel(), row_offsets), (len(ids), len(layer.weight)))
        counts.sum_duplicates()
        return cls(counts, pooled, frequent_rows)


class Covariates(NamedTuple):
    """The inputs of the ridge regression that do not come from a row's text."""

    nuisance_features: np.ndarray  # (rows, features). Their weights are fitted, but are not part of the model.
    noise_scales: np.ndarray  # (rows,): the relative noise variance, which is the inverse sample weight

    @classmethod
    def create_uniform(cls, row_count: int) -> Self:
        """Return covariates with no features and equal sample weights."""
        return cls(np.zeros((row_count, 0)), np.ones(row_count))

    @classmethod
    def from_posts(cls, posts: LabeledPosts) -> Self:
        """Return time features and recency weights for labels derived from likes. User labels get neither."""
        if not posts.targets.has_ranks:
            return cls.create_uniform(len(posts))
        # An intercept is needed because centering subtracts the unweighted mean, while the rows are weighted.
        features = np.column_stack([np.ones(len(posts)), TIME_VARIANCE**0.5 * _build_time_features(posts.timestamps)])
        age_days = (posts.timestamps.max() - posts.timestamps) / SECONDS_PER_DAY
        return cls(features, 3 - 2 * np.exp(-age_days / RECENCY_DECAY_DAYS))


def build_weight_basis(features: Features, vocabulary: list[str]) -> sparse.csr_array:
    """Return the basis of the n-gram layer's weights, with shape (rows of `NgramLinear.weight`, components)."""
    counts, vocabulary_size = features.ngram_counts, len(vocabulary)
    bigram_basis = _build_bigram_basis(counts[:, :-vocabulary_size], features.frequent_bigram_rows)
    word_basis = _build_word_basis(counts[:, -vocabulary_size:], vocabulary)
    return sparse.block_diag([bigram_basis, word_basis], "csr", np.float32) * features.ngram_variance_scale**0.5


def _compute_token_keys(ids: TokenIds, layer: NgramLinear) -> np.ndarray:
    """Return the integer IDs of each token's word and bigrams, before hashing, with shape (tokens, n-grams)."""
    input_ids = torch.from_numpy(pad_sequences(ids))
    attention_mask = input_ids != PAD_ID
    return layer.compute_keys(input_ids, attention_mask)[attention_mask].numpy()


def _find_frequent_bigram_rows(keys: np.ndarray, weight_rows: np.ndarray, cluster_ids: np.ndarray) -> np.ndarray:
    """Return the weight rows of the bigrams that occur in at least `MIN_DOCUMENT_FREQUENCY` clusters of posts.

    The bigrams of a text that fewer posts share would all get the same weight, so the text could be
    reconstructed by chaining them. Bigrams are counted before hashing, so hash collisions inflate no count.
    """
    frequencies = compute_document_frequencies(keys.ravel(), np.repeat(cluster_ids, keys.shape[1]))
    return np.unique(weight_rows.ravel()[frequencies >= MIN_DOCUMENT_FREQUENCY])


def _build_bigram_basis(counts: sparse.csr_array, frequent_rows: np.ndarray) -> sparse.csr_array:
    """Return one component for each of `frequent_rows`, with shape (hash buckets, components)."""
    selection = sparse.eye_array(counts.shape[1], format="csc")[:, frequent_rows]
    return selection * _compute_scale(counts @ selection, BIGRAM_VARIANCE)


def _build_word_basis(counts: sparse.csr_array, vocabulary: list[str]) -> sparse.csr_array:
    """Return the word, character n-gram and style components, with shape (vocabulary, components)."""
    character_ngrams = _count_character_ngrams(vocabulary)
    sample = counts[:: (counts.shape[0] + 1) // SCALE_SAMPLE_SIZE + 1]
    document_frequencies = np.bincount((sample @ character_ngrams).indices, minlength=character_ngrams.shape[1])
    idf = 1 + np.log((1 + sample.shape[0]) / (1 + document_frequencies))

    style = np.ones((len(vocabulary), len(STYLE_TOKENS) + 1))  # The last column is 1 for all words, giving √length.
    style[:, :-1] = np.array(vocabulary, object)[:, None] == np.array(STYLE_TOKENS, object)
    style /= np.maximum((counts @ style).std(axis=0), 0.01)

    groups = (
        (sparse.eye_array(len(vocabulary), format="csr"), WORD_VARIANCE),
        (character_ngrams @ sparse.diags_array(idf), CHARACTER_NGRAM_VARIANCE),
        (sparse.csr_array(style), STYLE_VARIANCE),
    )
    return sparse.hstack([basis * _compute_scale(sample @ basis, variance) for basis, variance in groups])


def _compute_scale(features: sparse.csr_array, target_variance: float) -> float:
    """Return the factor that makes the column variances of `features` sum to `target_variance`.

    The measured sum is raised to at least 0.05, so that nearly constant features are not amplified.
    """
    variance = (features.data**2).sum() / features.shape[0] - (features.mean(axis=0) ** 2).sum()
    return float(np.sqrt(target_variance / max(variance, 0.05)))


def _count_character_ngrams(vocabulary: list[str]) -> sparse.csr_array:
    """Count the character n-grams of each word padded with spaces, with shape (vocabulary, distinct n-grams)."""
    code_points = np.frombuffer("".join(f" {word} " for word in vocabulary).encode("utf-32-le"), np.uint32)
    word_ids = np.repeat(np.arange(len(vocabulary)), [len(word) + 2 for word in vocabulary])
    rows, keys = [], []
    for size in CHARACTER_NGRAM_SIZES:
        hashes = hash_ngrams(code_points, size)
        is_within_word = word_ids[: len(hashes)] == word_ids[size - 1 :]
        rows.append(word_ids[size - 1 :][is_within_word])
        keys.append(hashes[is_within_word])
    _, columns = np.unique(np.concatenate(keys), return_inverse=True)
    return sparse.csr_array((np.ones(len(columns)), (np.concatenate(rows), columns)))


def _build_time_features(timestamps: np.ndarray) -> np.ndarray:
    """Return Fourier features of the time of day and a one-hot weekday, or zeros for a post without a date.

    The features use UTC. Another time zone is a phase shift, which their weights can represent.
    """
    angles = 2 * np.pi * (timestamps % SECONDS_PER_DAY / SECONDS_PER_DAY)[:, None] * DAILY_HARMONICS
    features = np.hstack([np.cos(angles), np.sin(angles), np.eye(7)[timestamps // SECONDS_PER_DAY % 7]])
    return features * (timestamps > 0)[:, None]
