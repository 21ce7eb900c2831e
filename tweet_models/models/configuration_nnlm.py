"""Configuration of the neural probabilistic language model (NNLM)."""

from typing import Self

from huggingface_hub.dataclasses import strict
from transformers import PreTrainedConfig

from .saved_format import FORMAT_VERSION, ConfigDict, check_version, migrate


@strict
class NNLMConfig(PreTrainedConfig):
    """Configuration of a feed-forward language model over a fixed window of tokens.

    The defaults are the network of Bengio et al. (2003), whose symbols are given in parentheses. The fields from
    `num_blocks` to `pointer` enable later techniques, and are off by default.

    Args:
        vocab_size: The number of tokens in the vocabulary.
        context_size: The number of previous tokens whose embeddings are concatenated in order (n - 1).
        embedding_size: The width of a token embedding (m).
        hidden_size: The number of hidden units (h). 0 removes the hidden layer.
        direct_connections: Whether the output layer also reads the concatenated embeddings (W).
        num_blocks: The number of residual SwiGLU blocks that replace the tanh activation. 0 keeps tanh.
        tie_word_embeddings: Whether the output layer shares the embedding table. Requires `num_blocks` >= 1.
        embedding_scale: The factor by which input embeddings are multiplied.
        dropout: The dropout probability in each block and on the last hidden layer.
        embedding_dropout: The dropout probability on input embeddings.
        memory_size: The number of previous tokens in the cache. Their embeddings are averaged into the input, and
            their logits get a learned bias. 0 disables the cache.
        pointer: Whether a pointer can copy a token from the cache. Requires `memory_size` >= 1.
        initializer_range: The standard deviation of the initial embeddings and linear layers. None uses 0.05 for
            the embeddings and PyTorch's default initialization for the linear layers.
        pad_token_id: The id of the padding token.
        unk_token_id: The id of the unknown token.
        bos_token_id: The id of the token that starts a document and pads the window before it.
        eos_token_id: The id of the token that ends a document.
        use_cache: Has no effect, because the model has no key-value cache.
        min_word_uses: The minimum frequency in the training text that a token needed to enter the vocabulary.
        weights_digest: The digest of the weights that training saved, which are the ones its report describes.
        file_digests: The digests of the tokenizer, the report and the private data files that training saved, by name.
        vocabulary_digest: The `size` and the `sha256` of the vocabulary that the embeddings were trained with.
        may_contain_private_posts: Whether the weights come from format 1, which was also trained on direct messages.
        format_version: The version of the saved format.
    """

    model_type = "nnlm"

    # `strict` rejects an int for a `float` field, so real-valued fields are `float | int`.
    vocab_size: int = 17_964
    context_size: int = 4
    embedding_size: int = 60
    hidden_size: int = 50
    direct_connections: bool = True
    num_blocks: int = 0
    tie_word_embeddings: bool = False
    embedding_scale: float | int = 1.0
    dropout: float | int = 0.0
    embedding_dropout: float | int = 0.0
    memory_size: int = 0
    pointer: bool = False
    initializer_range: float | int | None = None
    pad_token_id: int | None = 0
    unk_token_id: int = 1
    bos_token_id: int = 2
    eos_token_id: int | list[int] | None = 3
    use_cache: bool = False
    min_word_uses: int | None = None
    weights_digest: str | None = None
    file_digests: ConfigDict | None = None
    vocabulary_digest: ConfigDict | None = None
    may_contain_private_posts: bool = False
    format_version: int = FORMAT_VERSION

    @property
    def window_size(self) -> int:
        """The number of previous tokens that a prediction depends on."""
        return max(self.context_size, self.memory_size)

    @classmethod
    def from_dict(cls, config_dict: ConfigDict, **kwargs: object) -> Self:
        """Create a config from a saved one, which is first migrated to the current format.

        Args:
            config_dict: The contents of a `config.json`.
            **kwargs: Fields to override, as in `PreTrainedConfig.from_dict`.

        Returns:
            The config.
        """
        return super().from_dict(migrate(config_dict), **kwargs)

    def check(self) -> None:
        """Validate the combination of fields.

        The model's constructor calls this, because `from_pretrained` overrides fields after `strict` has run its
        class validators.

        Raises:
            ValueError: If the format is newer than this release, a size is out of range, or fields conflict.
        """
        check_version(self.format_version)
        for name, minimum in (("context_size", 1), ("embedding_size", 1), ("hidden_size", 0)):
            if getattr(self, name) < minimum:
                raise ValueError(f"{name} must be at least {minimum}, got {getattr(self, name)}.")
        if not self.hidden_size and (self.num_blocks or self.memory_size or not self.direct_connections):
            raise ValueError("A network without hidden units requires direct connections, no blocks and no cache.")
        if self.pointer and not self.memory_size:
            raise ValueError("pointer=True requires a memory_size of at least 1, got 0.")
        if self.tie_word_embeddings and not self.num_blocks:
            raise ValueError("tie_word_embeddings=True requires num_blocks of at least 1, got 0.")
