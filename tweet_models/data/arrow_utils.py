"""Conversions between Arrow, NumPy and `datasets`."""

import uuid
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

if TYPE_CHECKING:
    from datasets import Dataset, Features


def to_dataset(table: pa.Table, features: Features | None = None, description: str = "") -> Dataset:
    """Wrap `table` in an in-memory `Dataset`."""
    from datasets import Dataset, DatasetInfo

    # Without a fingerprint, `datasets` hashes the whole table for a cache that an in-memory table never uses.
    return Dataset(table, info=DatasetInfo(description, features=features), fingerprint=uuid.uuid4().hex)


def encode_categories(values: pa.ChunkedArray) -> np.ndarray:
    """Return an integer code for each value, counted from 0 in order of first appearance. Null becomes -1."""
    chunks = pc.dictionary_encode(values).chunks
    return pa.chunked_array([chunk.indices for chunk in chunks], pa.int32()).fill_null(-1).to_numpy()


def encode_shared_categories(arrays: Sequence[pa.Array | np.ndarray]) -> list[np.ndarray]:
    """Return the integer codes of each array, such that equal values have equal codes across all `arrays`."""
    codes = encode_categories(pa.chunked_array(arrays))
    pa.default_memory_pool().release_unused()  # NumPy cannot reuse the memory that Arrow's hash table occupied.
    return np.split(codes, np.cumsum([len(array) for array in arrays[:-1]], dtype=int))


def replace_empty_with_null(values: pa.ChunkedArray) -> pa.ChunkedArray:
    """Replace empty strings with null, copying `values` only if it contains any."""
    is_empty = pc.equal(values, "")
    return pc.if_else(is_empty, None, values) if pc.any(is_empty).as_py() else values


def truncate_texts(texts: pa.ChunkedArray, max_characters: int) -> pa.ChunkedArray:
    """Return the first `max_characters` characters of each text, copying `texts` only if any may be longer."""
    max_bytes = pc.max(pc.binary_length(texts)).as_py() or 0
    return pc.utf8_slice_codeunits(texts, 0, max_characters) if max_bytes > max_characters else texts


def match_regex(values: pa.ChunkedArray, pattern: str) -> pa.ChunkedArray:
    """Return whether each value contains a match of the RE2 `pattern`. Null never matches."""
    return pc.match_substring_regex(values, pattern).fill_null(False)
