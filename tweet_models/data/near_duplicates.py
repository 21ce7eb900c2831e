"""Cluster near-duplicate posts, such as a text repeated with "ICYMI:", with another hashtag, or lightly reworded.

Near-duplicates get similar likes, so a model that memorizes one scores the others well without generalizing.

Two texts are near-duplicates if they share a rare three-word shingle, and the IDF-weighted cosine similarity of their
sets of words and bigrams is at least 0.5. Only adjacent entries of the sorted shingle list are compared, so the running
time is about linear. Tokenization needs no trained vocabulary and works for any script.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from tweet_models.data.arrow_utils import encode_shared_categories, truncate_texts
from tweet_models.data.filtering import LINK_PATTERN
from tweet_models.data.table import PostTable
from tweet_models.tokenization.tokenizer import UNSEGMENTED_SCRIPTS
from tweet_models.utils.runtime import map_in_threads

# The minimum cosine similarity of an edge. Each later threshold applies to the clusters that are still too large.
SIMILARITY_THRESHOLDS = (0.5, 0.6, 0.7, 0.8, 0.9, 0.999)
# Only this prefix of a text is compared. It covers what a classifier reads, and bounds the cost of each text.
MAX_TEXT_CHARACTERS = 1_000
# The number of texts, and of candidate pairs, that one thread processes at a time.
TEXT_CHUNK_SIZE = 50_000
PAIR_CHUNK_SIZE = 50_000


class WordChunk(NamedTuple):
    """The concatenated words of consecutive texts."""

    start: int  # the index of the chunk's first text among all texts
    text_count: int
    word_ids: np.ndarray  # (words,)
    text_indices: np.ndarray  # (words,), the index of each word's text within the chunk

    @property
    def has_next_word(self) -> np.ndarray:
        """Whether each word except the last is followed by a word of the same text."""
        return self.text_indices[1:] == self.text_indices[:-1]


class Edges(NamedTuple):
    """The edges of an undirected similarity graph, as parallel arrays."""

    sources: np.ndarray
    targets: np.ndarray
    similarities: np.ndarray

    def select(self, mask: np.ndarray) -> Edges:
        return Edges(*(column[mask] for column in self))


def cluster_near_duplicates(posts: PostTable, forced_group_ids: np.ndarray | None = None) -> np.ndarray:
    """Return each row's cluster ID, which is the lowest row index in its cluster.

    Rows with the same ID in `forced_group_ids` are clustered too, unless the cluster becomes too large. The ID -1
    means no group. Two A/B pairs are in one cluster if any of their texts are near-duplicates.
    """
    texts_per_row = posts.layout.texts_per_row
    text_edges = _find_similar_texts(posts.flatten_texts())
    edges = Edges(text_edges.sources // texts_per_row, text_edges.targets // texts_per_row, text_edges.similarities)
    if forced_group_ids is not None:
        edges = Edges(*map(np.concatenate, zip(edges, _build_group_edges(forced_group_ids), strict=True)))
    component_ids = _find_bounded_components(len(posts), edges)
    _, lowest_rows = np.unique(component_ids, return_index=True)
    return lowest_rows[component_ids]


def get_max_cluster_size(row_count: int) -> int:
    """Return the maximum cluster size. Wording that more rows share is a stock phrase or template of the account."""
    return min(max(row_count // 10, 20), 1_000)


def _build_group_edges(group_ids: np.ndarray) -> Edges:
    """Connect each row to the first row of its group with similarity 0, skipping oversized groups and the ID -1."""
    groups = np.unique_all(group_ids)
    edges = Edges(np.arange(len(group_ids)), groups.indices[groups.inverse_indices], np.zeros(len(group_ids)))
    is_small = groups.counts[groups.inverse_indices] <= get_max_cluster_size(len(group_ids))
    return edges.select((group_ids >= 0) & is_small)


def _find_bounded_components(row_count: int, edges: Edges) -> np.ndarray:
    """Return each row's connected component, after removing the weakest edges of oversized components.

    Without the bound, all posts written from one template would be connected transitively.
    """
    # The first infinite threshold removes every edge of an oversized component, and the second recomputes the result.
    for threshold in (*SIMILARITY_THRESHOLDS, np.inf, np.inf):
        coordinates = edges.sources, edges.targets
        graph = sparse.coo_array((np.ones(len(edges.sources), bool), coordinates), (row_count, row_count))
        _, component_ids = connected_components(graph, directed=False)
        is_oversized = np.bincount(component_ids)[component_ids[edges.sources]] > get_max_cluster_size(row_count)
        if not is_oversized.any():
            break
        edges = edges.select(~is_oversized | (edges.similarities >= threshold))
    return component_ids


def _find_similar_texts(texts: pa.ChunkedArray) -> Edges:
    """Return the pairs of `texts` that share a rare shingle and reach the lowest similarity threshold."""
    chunks = _tokenize_texts(texts)
    features, idf, idf_sums = _build_ngram_features(chunks)
    # Near-duplicates have similar IDF sums. This order also makes the result independent of the input order.
    sources, targets = _find_candidate_pairs(chunks, order=np.argsort(idf_sums.round(6), kind="stable"))

    def sum_shared_idf(start: int) -> np.ndarray:
        pairs = slice(start, start + PAIR_CHUNK_SIZE)
        return features[sources[pairs]].multiply(features[targets[pairs]]) @ idf

    shared_idf = np.concatenate([[], *map_in_threads(sum_shared_idf, range(0, len(sources), PAIR_CHUNK_SIZE))])
    similarities = shared_idf / np.sqrt(idf_sums[sources] * idf_sums[targets])
    return Edges(sources, targets, similarities).select(similarities >= SIMILARITY_THRESHOLDS[0])


def _tokenize_texts(texts: pa.ChunkedArray) -> list[WordChunk]:
    """Split `texts` into lowercase words and emoji, without links and punctuation. All chunks share their word IDs."""
    starts = range(0, max(len(texts), 1), TEXT_CHUNK_SIZE)
    chunks, vocabularies = zip(*map_in_threads(lambda start: _tokenize_chunk(texts, start), starts), strict=True)
    id_maps = encode_shared_categories(vocabularies)
    return [chunk._replace(word_ids=id_map[chunk.word_ids]) for chunk, id_map in zip(chunks, id_maps, strict=True)]


def _tokenize_chunk(texts: pa.ChunkedArray, start: int) -> tuple[WordChunk, pa.Array]:
    """Return the chunk of `texts` that begins at index `start`, and the array of words that its `word_ids` index."""
    raw_tokens = pc.utf8_split_whitespace(
        truncate_texts(texts[start : start + TEXT_CHUNK_SIZE], MAX_TEXT_CHARACTERS).combine_chunks()
    )
    # Each distinct token is normalized once, regardless of its frequency.
    encoded_tokens = pc.dictionary_encode(raw_tokens.flatten())
    words_by_distinct_token, words = _normalize_tokens(encoded_tokens.dictionary)
    words_by_token = words_by_distinct_token[encoded_tokens.indices.to_numpy()]
    word_counts = np.diff(words_by_token.indptr[raw_tokens.offsets])
    text_indices = np.repeat(np.arange(len(raw_tokens), dtype=np.int32), word_counts)
    return WordChunk(start, len(raw_tokens), words_by_token.indices, text_indices), words


def _normalize_tokens(tokens: pa.Array) -> tuple[sparse.csr_array, pa.Array]:
    """Normalize each whitespace-delimited token into zero or more words.

    Returns:
        A sparse matrix with one row per token, whose column indices are the token's words in order, and the array
        of words that those indices refer to.
    """
    normalized = pc.utf8_lower(pc.utf8_normalize(tokens, "NFKC"))
    for pattern, replacement in (
        (rf"{LINK_PATTERN}|['’]", ""),
        (r"[^\pL\pM\pN\p{So}]|\x{FE0F}", " "),
        (rf"[{UNSEGMENTED_SCRIPTS}\p{{So}}]", r" \0 "),  # Each emoji or character of these scripts is one word.
    ):
        normalized = pc.replace_substring_regex(normalized, pattern, replacement)
    segments = pc.utf8_split_whitespace(normalized)
    is_word = np.asarray(pc.not_equal(segments.flatten(), ""))
    words = segments.flatten().filter(is_word)
    row_offsets = np.r_[0, is_word.cumsum()][segments.offsets].astype(np.int32)
    columns = np.arange(len(words), dtype=np.int32)
    return sparse.csr_array((np.ones(len(words), bool), columns, row_offsets), (len(tokens), len(words) + 1)), words


def _build_ngram_features(chunks: list[WordChunk]) -> tuple[sparse.csr_array, np.ndarray, np.ndarray]:
    """Return the boolean (texts, words + bigrams) matrix, the IDF of each column, and the IDF sum of each text."""
    vocabulary_size = 1 + max(int(chunk.word_ids.max(initial=0)) for chunk in chunks)

    def encode_bigrams(chunk: WordChunk) -> pa.DictionaryArray:
        bigram_keys = chunk.word_ids[:-1] * np.int64(vocabulary_size) + chunk.word_ids[1:]
        return pc.dictionary_encode(bigram_keys[chunk.has_next_word])

    chunk_bigrams = list(map_in_threads(encode_bigrams, chunks))
    id_maps = encode_shared_categories([bigrams.dictionary for bigrams in chunk_bigrams])
    feature_count = vocabulary_size + 1 + max(int(id_map.max(initial=0)) for id_map in id_maps)

    def build_matrix(index: int) -> sparse.csr_array:
        chunk, bigram_ids = chunks[index], id_maps[index][chunk_bigrams[index].indices.to_numpy()]
        rows = np.r_[chunk.text_indices, chunk.text_indices[1:][chunk.has_next_word]]
        columns = np.r_[chunk.word_ids, vocabulary_size + bigram_ids]
        return sparse.csr_array((np.ones(len(rows), bool), (rows, columns)), (chunk.text_count, feature_count))

    matrices, document_frequencies = [], np.zeros(feature_count, np.int32)
    for matrix in map_in_threads(build_matrix, range(len(chunks))):
        matrices.append(matrix)
        np.add.at(document_frequencies, matrix.indices, np.int32(1))
    # A feature that occurs in every text, such as a signature, has an IDF near 0.
    idf = np.log((1 + sum(chunk.text_count for chunk in chunks)) / np.maximum(document_frequencies, 1))
    idf_sums = np.concatenate(list(map_in_threads(lambda matrix: matrix @ idf, matrices)))
    return sparse.vstack(matrices, "csr"), idf, idf_sums


def _find_candidate_pairs(chunks: list[WordChunk], order: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct pairs of texts that share a rare shingle, as two arrays of text indices.

    Among the texts that contain a shingle, each is paired only with the next one in `order`.
    """
    text_count = len(order)
    position_bits = np.uint64(text_count.bit_length())
    position_limit = np.uint64(1) << position_bits
    positions = np.argsort(order).astype(np.uint64)

    def build_sort_keys(chunk: WordChunk) -> np.ndarray:
        """Replace the low bits of each shingle hash with its text's position, to sort by shingle and then position."""
        return _hash_shingles(chunk) >> position_bits << position_bits | positions[chunk.start + chunk.text_indices]

    def find_adjacent_pairs(keys: np.ndarray) -> np.ndarray:
        """Return `source * text_count + target` for adjacent sorted `keys` of one rare shingle in different texts."""
        is_same_shingle = (keys[1:] ^ keys[:-1]) < position_limit
        frequencies = np.diff(np.flatnonzero(np.r_[True, ~is_same_shingle, True]))
        is_rare = np.repeat(frequencies <= get_max_cluster_size(text_count), frequencies)[1 : len(keys)]
        indices = np.flatnonzero(is_same_shingle & is_rare & (keys[1:] != keys[:-1]))
        return order[keys[indices] % position_limit] * text_count + order[keys[indices + 1] % position_limit]

    keys, offset = np.empty(sum(len(chunk.word_ids) for chunk in chunks), np.uint64), 0
    for chunk_keys in map_in_threads(build_sort_keys, chunks):
        keys[offset : offset + len(chunk_keys)] = chunk_keys
        offset += len(chunk_keys)
    keys.sort()
    # Partitioning by the five highest bits keeps all keys of a shingle in one partition.
    partitions = np.split(keys, keys.searchsorted(np.arange(1, 32, dtype=np.uint64) << np.uint64(59)))
    # The pairs are deduplicated by sorting, because `np.unique` is ten times slower.
    pairs = np.sort(np.concatenate(list(map_in_threads(find_adjacent_pairs, partitions))))
    return np.divmod(pairs[np.diff(pairs, prepend=-1) != 0], text_count)


def _hash_shingles(chunk: WordChunk) -> np.ndarray:
    """Return a hash of the three-word shingle centered on each word. Each text is padded with the ID 0."""
    word_ids, has_next_word = chunk.word_ids.astype(np.uint64) + np.uint64(1), chunk.has_next_word
    hashes = word_ids * np.uint64(0x9E3779B97F4A7C15)  # The multipliers are arbitrary large odd numbers.
    hashes[1:] += word_ids[:-1] * has_next_word * np.uint64(0xC2B2AE3D27D4EB4F)
    hashes[:-1] += word_ids[1:] * has_next_word * np.uint64(0x165667B19E3779F9)
    return hashes
