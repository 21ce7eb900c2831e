"""A vectorized n-gram language model with interpolated modified Kneser-Ney smoothing (Chen and Goodman, 1998).

A corpus is one stream of token ids in which each document starts with BOS. The key of an n-gram is
`context_index * vocab_size + last_token_id`, where `context_index` is the index of its prefix among the sorted keys
of the (n-1)-grams.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

from tweet_models.tokenization.tokenizer import BOS_ID, PAD_ID

NGRAM_ORDER = 5
# The discounts for counts of 0, 1, 2 and 3 or more, for a corpus from which they cannot be estimated.
FALLBACK_DISCOUNTS = np.array([0.0, 0.5, 1.0, 1.5])
EM_ITERATION_COUNT = 50
# The list fields of `KneserNey` in order, by the prefix of their tensor names in a saved file.
SAVED_FIELD_NAMES = {"keys": "keys", "mass": "discounted_probabilities", "backoff": "backoff_weights"}


@dataclass
class KneserNey:
    """The n-gram tables, and the weights that mix their probabilities with those of a neural model.

    Each list has one array per order, starting with the unigrams.

    Attributes:
        keys: The sorted keys of the observed n-grams.
        discounted_probabilities: Each n-gram's discounted count, divided by the total count of its context.
        backoff_weights: The probability mass that each context passes to the next lower order.
        mixture_weights: The neural model's weight, indexed by the length of the longest observed context.
    """

    keys: list[np.ndarray]
    discounted_probabilities: list[np.ndarray]
    backoff_weights: list[np.ndarray]
    mixture_weights: np.ndarray

    @classmethod
    def fit(cls, stream: np.ndarray, vocab_size: int) -> Self:
        """Count and smooth the n-grams of `stream`. The mixture weights start at 0.5."""
        keys, counts = [np.arange(vocab_size)], [np.bincount(stream, minlength=vocab_size)]
        starts_with_bos = keys[0] == BOS_ID
        # This array holds the index of the current-order n-gram that ends at each position, or -1 if there is none.
        ngram_indices = stream.astype(np.int64)
        for _ in range(1, NGRAM_ORDER):
            end_positions = 1 + np.flatnonzero((ngram_indices[:-1] >= 0) & (stream[1:] != BOS_ID))
            position_keys = ngram_indices[end_positions - 1] * vocab_size + stream[end_positions]
            unique_keys, first_indices, inverse_indices, raw_counts = np.unique(
                position_keys, return_index=True, return_inverse=True, return_counts=True
            )
            # Lower orders use continuation counts: the number of distinct tokens that precede an n-gram.
            # No token can precede an n-gram that starts with BOS, so that one keeps its raw count.
            continuation_counts = np.bincount(ngram_indices[end_positions[first_indices]], minlength=len(keys[-1]))
            counts[-1] = np.where(starts_with_bos, counts[-1], continuation_counts)
            keys.append(unique_keys)
            counts.append(raw_counts)
            starts_with_bos = starts_with_bos[unique_keys // vocab_size]
            ngram_indices = np.full(len(stream), -1)
            ngram_indices[end_positions] = inverse_indices
        counts[0][BOS_ID] = 0
        context_indices, context_counts = [order_keys // vocab_size for order_keys in keys], [1, *map(len, keys[:-1])]
        tables = map(_apply_discounts, context_indices, counts, context_counts, strict=True)
        probabilities, backoff_weights = zip(*tables, strict=True)
        return cls(keys, list(probabilities), list(backoff_weights), np.full(NGRAM_ORDER, 0.5))

    def score(self, stream: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the probability of each token of `stream[1:]`, and the length of its longest observed context."""
        return self._interpolate(self._find_contexts(stream[:-1]), stream[1:])

    def predict_next_token(self, history: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the two arrays of `score` for every token of the vocabulary as the successor of `history`."""
        last_contexts = [indices[-1:] for indices in self._find_contexts(history[-NGRAM_ORDER:])]
        return self._interpolate(last_contexts, self.keys[0])

    def mix(self, neural: np.ndarray, ngram: np.ndarray, context_lengths: np.ndarray) -> np.ndarray:
        """Interpolate the `neural` and `ngram` probabilities with the mixture weight of each context length."""
        neural_weights = self.mixture_weights[context_lengths]
        return neural_weights * neural + (1 - neural_weights) * ngram

    def fit_mixture_weights(self, neural: np.ndarray, ngram: np.ndarray, context_lengths: np.ndarray) -> None:
        """Fit `mixture_weights` by EM to the `neural` and `ngram` probabilities of held-out tokens.

        One pseudo-count per model keeps every weight strictly between 0 and 1.
        """
        token_counts = np.bincount(context_lengths, minlength=NGRAM_ORDER)
        for _ in range(EM_ITERATION_COUNT):
            posteriors = self.mixture_weights[context_lengths] * neural / self.mix(neural, ngram, context_lengths)
            self.mixture_weights = (np.bincount(context_lengths, posteriors, NGRAM_ORDER) + 1) / (token_counts + 2)

    def save(self, path: Path, files: Sequence[str] = ()) -> None:
        """Write a safetensors file. It also stores the names of the training `files`, as private as the counts."""
        tensors = {"weights": self.mixture_weights}
        for prefix, field_name in SAVED_FIELD_NAMES.items():
            tensors |= {f"{prefix}.{order}": table for order, table in enumerate(getattr(self, field_name))}
        save_file(tensors, path, metadata={"files": json.dumps(files)})

    @classmethod
    def load(cls, path: Path) -> Self:
        tensors = load_file(path)
        keys, probabilities, backoff_weights = (
            [tensors[f"{prefix}.{order}"] for order in range(NGRAM_ORDER)] for prefix in SAVED_FIELD_NAMES
        )
        return cls(keys, probabilities, backoff_weights, tensors["weights"])

    @staticmethod
    def read_source_files(path: Path) -> list[str]:
        """Return the names of the training files from a saved file, without loading its tensors."""
        with safe_open(path, "numpy") as saved:
            return json.loads((saved.metadata() or {}).get("files", "[]"))

    def _find_contexts(self, stream: np.ndarray) -> list[np.ndarray]:
        """Return, for each context length, the index of the n-gram that ends at each position, or -1 if unobserved."""
        indices = [stream.astype(np.int64)]
        for order in range(1, NGRAM_ORDER - 1):
            indices.append(np.r_[-1, self._find_ngrams(order, indices[-1][:-1], stream[1:])])
        return indices

    def _find_ngrams(self, order: int, context_indices: np.ndarray, token_ids: np.ndarray) -> np.ndarray:
        """Return the index in `keys[order]` of each pair of context and token, or -1 if it was not observed."""
        keys, query_keys = self.keys[order], context_indices * len(self.keys[0]) + token_ids
        if not len(keys):
            return np.full(len(query_keys), -1)
        indices = np.minimum(keys.searchsorted(query_keys), len(keys) - 1)
        return np.where(keys[indices] == query_keys, indices, -1)

    def _interpolate(self, contexts: list[np.ndarray], token_ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the interpolated probability of each token, and the length of its longest observed context."""
        uniform = ((token_ids != PAD_ID) & (token_ids != BOS_ID)) / (len(self.keys[0]) - 2)
        probabilities = self.discounted_probabilities[0][token_ids] + self.backoff_weights[0][0] * uniform
        context_lengths = np.zeros(len(token_ids), int)
        for order, context_indices in enumerate(contexts, start=1):
            # The index -1 selects the sentinel of each table, which leaves the lower-order probability unchanged.
            discounted = self.discounted_probabilities[order][self._find_ngrams(order, context_indices, token_ids)]
            probabilities = discounted + self.backoff_weights[order][context_indices] * probabilities
            context_lengths += context_indices >= 0
        return probabilities, context_lengths


def _apply_discounts(contexts: np.ndarray, counts: np.ndarray, context_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the discounted probabilities and the backoff weights of one order, each followed by a sentinel.

    `contexts` and `counts` hold the context index and the count of each n-gram. The sentinels are 0 and 1.
    """
    # As in Chen and Goodman, n[k - 1] is the number of n-grams that occur exactly k times, for k from 1 to 4.
    n = np.bincount(np.minimum(counts, 5), minlength=6)[1:5].astype(float)
    discounts = FALLBACK_DISCOUNTS
    if n.all():
        estimates = np.arange(1, 4) - np.arange(2, 5) * n[0] / (n[0] + 2 * n[1]) * n[1:] / n[:-1]
        discounts = np.r_[0, estimates] if (estimates > 0).all() else discounts
    ngram_discounts = discounts[np.minimum(counts, 3)]
    count_totals = np.bincount(contexts, counts, context_count)
    discount_totals = np.bincount(contexts, ngram_discounts, context_count)
    backoff_weights = np.divide(discount_totals, count_totals, out=np.ones(context_count), where=count_totals > 0)
    probabilities = (counts - ngram_discounts) / count_totals[contexts]
    return np.append(probabilities, 0).astype(np.float32), np.append(backoff_weights, 1).astype(np.float32)
