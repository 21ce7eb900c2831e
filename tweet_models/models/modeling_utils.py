"""Recovers token ids from `inputs_embeds`, for the layers of both models that are indexed by token id."""

import torch
from torch import Tensor

# The id returned for an embedding that matches no row of the embedding table.
NO_TOKEN_ID = -1
# The number of leading dimensions that are hashed. A few are enough, because the hash uses every bit of each.
HASHED_DIMENSIONS = 8


@torch.no_grad()
def convert_embeddings_to_token_ids(embeddings: Tensor, embedding_table: Tensor) -> Tensor:
    """Return, for each embedding, the index of the first row of `embedding_table` that it is a copy of.

    An embedding that is no row's copy, such as a soft prompt or an interpolation, gets `NO_TOKEN_ID`.
    """
    sorted_hashes, token_ids = _hash_embeddings(embedding_table).sort(stable=True)
    query_hashes = _hash_embeddings(embeddings)
    indices = torch.searchsorted(sorted_hashes, query_hashes).clamp(max=len(sorted_hashes) - 1)
    return torch.where(sorted_hashes[indices] == query_hashes, token_ids[indices], NO_TOKEN_ID)


def _hash_embeddings(embeddings: Tensor) -> Tensor:
    """Hash the float32 bit patterns of each embedding to one int64: (..., width) to (...)."""
    bit_patterns = embeddings[..., :HASHED_DIMENSIONS].float().contiguous().view(torch.int32).long()
    hashes = torch.zeros_like(bit_patterns[..., 0])
    for bit_pattern in bit_patterns.unbind(-1):
        hashes = hashes * 1_000_003 + bit_pattern  # Integer overflow wraps around, which is intended.
    return hashes
