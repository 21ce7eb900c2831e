"""Configuration of the tweet transformer."""

from typing import Self

from huggingface_hub.dataclasses import strict
from transformers import PreTrainedConfig

from .saved_format import FORMAT_VERSION, ConfigDict, check_version, migrate


@strict
class TweetTransformerConfig(PreTrainedConfig):
    """Configuration of a post-norm transformer encoder over whole words, with an n-gram linear layer.

    The defaults are BERT's architecture at a small size. The fields from `label_rule` to `vocabulary_digest` are
    metadata that training writes, and do not affect the forward pass.

    Args:
        vocab_size: The number of tokens in the vocabulary.
        hidden_size: The width of the embeddings and hidden states. Must be a multiple of `num_attention_heads`.
        num_hidden_layers: The number of encoder blocks.
        num_attention_heads: The number of attention heads in each block.
        intermediate_size: The width of the feed-forward layers. None means 4 * `hidden_size`.
        max_position_embeddings: The maximum sequence length. The model truncates longer input.
        hidden_act: The feed-forward activation, as a key of `transformers.activations.ACT2FN`.
        embedding_layer_norm: Whether layer normalization follows the embeddings.
        attention_bias: Whether the attention projections have bias terms.
        attention_scale: The factor applied to attention scores. None means 1 / sqrt(head width).
        distance_bias: Whether attention scores get a learned relative position bias.
        layer_norm_eps: The epsilon of every layer normalization.
        direct_connections: Whether an n-gram linear layer adds directly to the classifier's logits.
        pair_buckets: The number of hash buckets for bigrams and 1-skip bigrams in that layer. 0 means unigrams only.
        dropout: The dropout probability on the embeddings and on each sublayer's output.
        word_dropout: The probability that training replaces an encoder input token with the unknown token.
        initializer_range: The standard deviation of the initial weights. None uses PyTorch's default initialization.
        pad_token_id: The id of the padding token.
        unk_token_id: The id of the unknown token.
        bos_token_id: The id of the token that starts every text.
        label_rule: The rule that produced the training labels.
        skill: The model's performance on held-out posts.
        habits: Statistics of the training posts, for the out-of-distribution check.
        likes: The regression that converts a score to expected likes.
        is_general: Whether this is the zero-shot model, which is the prior alone and is trained on no user's posts.
        min_word_uses: The minimum frequency in the training posts that a word needed to be kept.
        min_bigram_posts: The minimum document frequency that a bigram needed to be kept.
        weights_digest: The digest of the weights that training saved. The metadata is valid only for those weights.
        file_digests: The digests of the tokenizer, the report and the private data files that training saved, by name.
        vocabulary_digest: The `size` and the `sha256` of the vocabulary that the embeddings were trained with.
        may_contain_private_posts: Whether the weights come from format 1, which was also trained on direct messages.
        format_version: The version of the saved format.
    """

    model_type = "tweet_transformer"

    # `strict` rejects an int for a `float` field, so real-valued fields are `float | int`.
    vocab_size: int = 30_000
    hidden_size: int = 64
    num_hidden_layers: int = 1
    num_attention_heads: int = 4
    intermediate_size: int | None = None
    max_position_embeddings: int = 128
    hidden_act: str = "gelu"
    embedding_layer_norm: bool = True
    attention_bias: bool = True
    attention_scale: float | int | None = None
    distance_bias: bool = False
    layer_norm_eps: float | int = 1e-12
    direct_connections: bool = True
    pair_buckets: int = 0
    dropout: float | int = 0.1
    word_dropout: float | int = 0.0
    initializer_range: float | int | None = 0.02
    pad_token_id: int | None = 0
    unk_token_id: int | None = 1
    bos_token_id: int | None = 2
    label_rule: ConfigDict | None = None
    skill: ConfigDict | None = None
    habits: ConfigDict | None = None
    likes: ConfigDict | None = None
    is_general: bool = False
    min_word_uses: int | None = None
    min_bigram_posts: int | None = None
    weights_digest: str | None = None
    file_digests: ConfigDict | None = None
    vocabulary_digest: ConfigDict | None = None
    may_contain_private_posts: bool = False
    format_version: int = FORMAT_VERSION

    def __post_init__(self, **kwargs: object) -> None:
        self.intermediate_size = self.intermediate_size or 4 * self.hidden_size
        super().__post_init__(**kwargs)
        self.label2id: dict[str, int] = {label: index for index, label in self.id2label.items()}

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
            ValueError: If the format is newer than this release, or the heads do not divide `hidden_size`.
        """
        check_version(self.format_version)
        width, head_count = self.hidden_size, self.num_attention_heads
        if width % head_count:
            raise ValueError(f"hidden_size must be a multiple of num_attention_heads ({head_count}), got {width}.")
