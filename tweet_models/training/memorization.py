"""Find rare n-grams, so that text shared by only a few posts is not memorized by weights that may be uploaded."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import sparse

from tweet_models.tokenization.tokenizer import BOS_ID

# A token or bigram in at least this many posts counts as the account's style. A rarer one may come from a
# personal message.
MIN_DOCUMENT_FREQUENCY = 5
# The length, in tokens, of the n-grams that `find_rare_ngram_ends` checks.
MEMORIZED_NGRAM_SIZE = 6
# The multiplier of the rolling hash: the 64-bit FNV prime.
HASH_MULTIPLIER = np.uint64(0x100000001B3)


def hash_ngrams(values: np.ndarray, size: int) -> np.ndarray:
    """Return the polynomial rolling hash, modulo 2**64, of each window of `size` consecutive integers."""
    hashes = np.zeros(max(len(values) - size + 1, 0), np.uint64)
    for offset in range(size):
        hashes = hashes * HASH_MULTIPLIER + values[offset : offset + len(hashes)].astype(np.uint64)
    return hashes


def compute_document_frequencies(keys: np.ndarray, document_ids: np.ndarray) -> np.ndarray:
    """Return, for each entry of `keys`, the number of distinct `document_ids` that its key occurs with."""
    unique_keys, key_indices = np.unique(keys, return_inverse=True)
    shape = len(unique_keys), document_ids.max(initial=0) + 1
    occurrences = sparse.csr_array((np.ones(len(keys), bool), (key_indices, document_ids)), shape)
    return occurrences.count_nonzero(axis=1)[key_indices]


def find_rare_ngram_ends(stream: np.ndarray) -> np.ndarray:
    """Return a mask of the tokens of `stream` that a language model must not be trained to predict.

    Each of them ends an n-gram that contains a rare token and occurs in several documents. A network
    memorizes such an n-gram, because the rare token identifies its position in the repeated text.
    `stream` is the token ids of concatenated documents, each of which starts with `BOS_ID`.
    """
    size, is_ngram_end = MEMORIZED_NGRAM_SIZE, np.zeros(len(stream), bool)
    if len(stream) < size:
        return is_ngram_end
    document_ids, hashes = np.cumsum(stream == BOS_ID), hash_ngrams(stream, size)
    is_rare_token = compute_document_frequencies(stream, document_ids) < MIN_DOCUMENT_FREQUENCY
    has_rare_token = sliding_window_view(is_rare_token, size).any(axis=1)
    is_within_document = ~sliding_window_view(stream == BOS_ID, size).any(axis=1)
    is_repeated = compute_document_frequencies(hashes, document_ids[: len(hashes)]) > 1
    is_ngram_end[size - 1 :] = has_rare_token & is_within_document & is_repeated
    return is_ngram_end
