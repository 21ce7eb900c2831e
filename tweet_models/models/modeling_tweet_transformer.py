"""A transformer encoder for short texts (Vaswani et al., 2017), and a classifier built on it.

The classifier's logits are the sum of a linear head over the mean-pooled encoding and an n-gram linear layer.
"""

from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import PreTrainedModel
from transformers import initialization as init
from transformers.activations import ACT2FN
from transformers.modeling_layers import GradientCheckpointingLayer
from transformers.modeling_outputs import BaseModelOutputWithPooling, SequenceClassifierOutput
from transformers.utils import can_return_tuple

from .configuration_tweet_transformer import TweetTransformerConfig
from .modeling_utils import NO_TOKEN_ID, convert_embeddings_to_token_ids

# A torch build that has both libraries dispatches `F.linear` to MKL and convolutions to oneDNN.
HAS_MKL_AND_ONEDNN = torch.backends.mkl.is_available() and torch.backends.mkldnn.is_available()
# Below this number of multiplications, preparing the convolution kernel costs more time than it saves.
MIN_CONVOLUTION_MULTIPLICATIONS = 2**24


class ConvLinear(nn.Linear):
    """A linear layer that runs as a 1×1 convolution during inference on an x86 CPU.

    The convolution computes the same sums, in half the time on AMD CPUs.
    """

    def forward(self, inputs: Tensor) -> Tensor:
        """Apply the layer: (..., in_features) to (..., out_features)."""
        if not self._should_convolve(inputs):
            return super().forward(inputs)
        # The permutation gives the channels-last layout, so no data is copied.
        pixels = inputs.reshape(1, -1, 1, self.in_features).permute(0, 3, 1, 2)
        # Dilation does not change a 1×1 kernel, but without it torch does not use oneDNN on a single thread.
        outputs = F.conv2d(pixels, self.weight[..., None, None], self.bias, dilation=2)
        return outputs.permute(0, 2, 3, 1).reshape(*inputs.shape[:-1], self.out_features)

    def _should_convolve(self, inputs: Tensor) -> bool:
        if self.training or torch.compiler.is_compiling() or torch.jit.is_tracing():
            return False
        is_cpu_float32 = inputs.is_cpu and inputs.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
        multiplication_count = inputs.numel() * self.out_features
        return HAS_MKL_AND_ONEDNN and is_cpu_float32 and multiplication_count >= MIN_CONVOLUTION_MULTIPLICATIONS


class SelfAttention(nn.Module):
    """Multi-head self-attention with a fused query, key and value projection."""

    def __init__(self, config: TweetTransformerConfig) -> None:
        super().__init__()
        self.num_heads, self.scale = config.num_attention_heads, config.attention_scale
        self.qkv = ConvLinear(config.hidden_size, 3 * config.hidden_size, bias=config.attention_bias)
        self.output = ConvLinear(config.hidden_size, config.hidden_size, bias=config.attention_bias)

    def forward(self, hidden_states: Tensor, attention_mask: Tensor) -> Tensor:
        """Return the projected attention output: (batch, length, hidden_size)."""
        query, key, value = self._project_qkv(hidden_states)
        attention_output = F.scaled_dot_product_attention(query, key, value, attention_mask, scale=self.scale)
        return self.output(attention_output.transpose(1, 2).flatten(2))

    def compute_attention_weights(self, hidden_states: Tensor, attention_mask: Tensor) -> Tensor:
        """Return the attention probabilities: (batch, heads, queries, keys).

        `scaled_dot_product_attention` does not return them, but its output equals them if the values are the identity.
        """
        query, key, _ = self._project_qkv(hidden_states)
        identity = torch.eye(key.shape[2], dtype=key.dtype, device=key.device).expand(*key.shape[:3], -1)
        return F.scaled_dot_product_attention(query, key, identity, attention_mask, scale=self.scale)

    def _project_qkv(self, hidden_states: Tensor) -> Tensor:
        """Return the stacked queries, keys and values: (3, batch, heads, length, hidden_size / heads)."""
        return self.qkv(hidden_states).unflatten(-1, (3, self.num_heads, -1)).permute(2, 0, 3, 1, 4)


class Block(GradientCheckpointingLayer):
    """A post-norm encoder block: self-attention, then a feed-forward network."""

    def __init__(self, config: TweetTransformerConfig) -> None:
        super().__init__()
        hidden_size, intermediate_size = config.hidden_size, config.intermediate_size or 4 * config.hidden_size
        self.attention = SelfAttention(config)
        self.attention_norm = nn.LayerNorm(hidden_size, eps=config.layer_norm_eps)
        self.up = ConvLinear(hidden_size, intermediate_size)
        self.activation = ACT2FN[config.hidden_act]
        self.down = ConvLinear(intermediate_size, hidden_size)
        self.output_norm = nn.LayerNorm(hidden_size, eps=config.layer_norm_eps)
        self.dropout = nn.Dropout(config.dropout)

    def apply_attention(self, hidden_states: Tensor, attention_mask: Tensor) -> Tensor:
        """Apply the attention sublayer, whose output is the feed-forward network's input."""
        return self.attention_norm(hidden_states + self.dropout(self.attention(hidden_states, attention_mask)))

    def forward(self, hidden_states: Tensor, attention_mask: Tensor) -> Tensor:
        """Apply both sublayers: (batch, length, hidden_size)."""
        hidden_states = self.apply_attention(hidden_states, attention_mask)
        return self.output_norm(hidden_states + self.dropout(self.down(self.activation(self.up(hidden_states)))))


class NgramLinear(nn.Module):
    """A linear model over unigrams, hashed bigrams and hashed 1-skip bigrams."""

    def __init__(self, config: TweetTransformerConfig) -> None:
        super().__init__()
        self.bucket_count = config.pair_buckets
        # The hash buckets are the first rows. The unigrams come last, so that the vocabulary can grow.
        self.weight = nn.Parameter(torch.empty(self.bucket_count + config.vocab_size, config.num_labels))

    def compute_keys(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        """Return the key of each n-gram that starts at each token: (batch, length, 3).

        The last axis is unigram, bigram and 1-skip bigram. Without hash buckets it has only the unigram.
        """
        token_ids = input_ids.long() * attention_mask
        keys = [token_ids]
        for distance in (1, 2) if self.bucket_count else ():
            # Past the end the second id is 0, so a text's ending is a feature, as its beginning is through BOS.
            second_ids = F.pad(token_ids, (0, distance))[:, distance:]
            keys.append(self.compute_bigram_keys(token_ids, second_ids, distance))
        return torch.stack(keys, dim=-1)

    def get_row_indices(self, keys: Tensor) -> Tensor:
        """Map the output of `compute_keys` to row indices of `weight`."""
        return torch.cat([self.bucket_count + keys[..., :1], self.hash_bigram_keys(keys[..., 1:])], dim=-1)

    @staticmethod
    def compute_bigram_keys(first_ids: Tensor, second_ids: Tensor, distance: Tensor | int) -> Tensor:
        """Combine two token ids and their distance into one key. Saved weights depend on these primes."""
        return first_ids * 1_000_003 + second_ids * 92_821 + distance

    def hash_bigram_keys(self, keys: Tensor) -> Tensor:
        """Map bigram keys to buckets with one step of Lehmer's generator. Saved weights depend on these primes."""
        return keys * 48_271 % 2_147_483_647 % max(self.bucket_count, 1)

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        """Sum each text's n-gram weights and divide by the square root of its token count: (batch, num_labels)."""
        row_indices = self.get_row_indices(self.compute_keys(input_ids, attention_mask))
        weights = F.embedding(row_indices, self.weight) * attention_mask[..., None, None]
        return weights.sum((1, 2)) / attention_mask.sum(1, keepdim=True).clamp(min=1).to(weights.dtype).sqrt()


class TweetTransformerPreTrainedModel(PreTrainedModel):
    """Weight initialization and input truncation, shared by the encoder and the classifier."""

    config_class = TweetTransformerConfig
    base_model_prefix = "encoder"
    _no_split_modules = ("Block",)
    _supports_sdpa = True
    supports_gradient_checkpointing = True
    # The loss is a plain mean, so Trainer must scale it for gradient accumulation.
    accepts_loss_kwargs = False

    @torch.no_grad()
    def _init_weights(self, module: nn.Module) -> None:
        if isinstance(module, NgramLinear):
            init.zeros_(module.weight)
        elif self.config.initializer_range is None and isinstance(module, nn.Linear | nn.Embedding):
            module.reset_parameters()
        else:
            super()._init_weights(module)

    def _truncate(self, inputs: Tensor, attention_mask: Tensor | None) -> tuple[Tensor, Tensor]:
        """Truncate token ids or embeddings to the maximum length, and return them with a boolean attention mask.

        The model truncates because the text-classification pipeline does not.
        """
        if attention_mask is None:
            is_embedded = inputs.is_floating_point()
            attention_mask = torch.ones_like(inputs[..., 0]) if is_embedded else inputs != self.config.pad_token_id
        max_length = self.config.max_position_embeddings
        return inputs[:, :max_length], attention_mask[:, :max_length].bool()


class TweetTransformerModel(TweetTransformerPreTrainedModel):
    """The encoder, with mean pooling and no task head.

    Args:
        config: The architecture.

    Raises:
        ValueError: If `config.check` rejects the config.
    """

    _keys_to_ignore_on_load_unexpected = ("^classifier", "^direct")

    def __init__(self, config: TweetTransformerConfig) -> None:
        super().__init__(config)
        config.check()
        width = config.hidden_size
        self.embed_tokens = nn.Embedding(config.vocab_size, width)
        self.embed_positions = nn.Embedding(config.max_position_embeddings, width)
        # The relative position bias has one row for each signed offset between a query and a key.
        offset_count = 2 * config.max_position_embeddings - 1
        self.embed_distances = nn.Embedding(offset_count, config.num_attention_heads) if config.distance_bias else None
        self.norm = nn.LayerNorm(width, eps=config.layer_norm_eps) if config.embedding_layer_norm else nn.Identity()
        self.dropout = nn.Dropout(config.dropout)
        self.blocks = nn.ModuleList(Block(config) for _ in range(config.num_hidden_layers))
        self.post_init()

    @can_return_tuple
    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        inputs_embeds: Tensor | None = None,
        output_hidden_states: bool | None = None,
        output_attentions: bool | None = None,
        **kwargs: object,
    ) -> BaseModelOutputWithPooling:
        """Encode a batch of texts. Input longer than `max_position_embeddings` is truncated.

        Args:
            input_ids: Token ids of shape (batch, length).
            attention_mask: 1 for tokens and 0 for padding on either side, of shape (batch, length). By default
                `pad_token_id` is masked in `input_ids`, and nothing in `inputs_embeds`.
            inputs_embeds: Token embeddings of shape (batch, length, hidden_size), used instead of `input_ids`.
            output_hidden_states: Whether to return every layer's output. The config can also enable this.
            output_attentions: Whether to return the attention probabilities. The config can also enable this.
            **kwargs: Accepted for compatibility with transformers. Only `return_dict` has an effect.

        Returns:
            An output with `last_hidden_state` of shape (batch, length, hidden_size), `pooler_output`, which is its
            mean over the unmasked tokens, and `hidden_states` and `attentions` if requested.

        Raises:
            ValueError: If both `input_ids` and `inputs_embeds` are None.
        """
        inputs = input_ids if inputs_embeds is None else inputs_embeds
        if inputs is None:
            raise ValueError("Either input_ids or inputs_embeds is required, but both are None.")
        inputs, attention_mask = self._truncate(inputs, attention_mask)
        token_embeddings = self.embed_tokens(self._apply_word_dropout(inputs)) if inputs_embeds is None else inputs
        # Position ids count only unmasked tokens, so padding can be on either side.
        position_embeddings = self.embed_positions((attention_mask.long().cumsum(1) - 1).clamp(min=0))
        states = [self.dropout(self.norm(token_embeddings + position_embeddings))]
        block_mask = self.build_attention_mask(attention_mask)
        for block in self.blocks:
            states.append(block(states[-1], block_mask))
        attentions = None
        if output_attentions or self.config.output_attentions:
            attentions = tuple(
                cast(Block, block).attention.compute_attention_weights(block_input, block_mask)
                for block, block_input in zip(self.blocks, states, strict=False)
            )
        pooling_weights = attention_mask / attention_mask.sum(1, keepdim=True).clamp(min=1)
        return BaseModelOutputWithPooling(
            last_hidden_state=states[-1],
            pooler_output=(states[-1] * pooling_weights[..., None].to(token_embeddings.dtype)).sum(1),
            hidden_states=tuple(states) if output_hidden_states or self.config.output_hidden_states else None,
            attentions=attentions,
        )

    def build_attention_mask(self, attention_mask: Tensor) -> Tensor:
        """Expand a padding mask to the mask that the blocks give to `scaled_dot_product_attention`.

        Args:
            attention_mask: True for tokens and False for padding, of shape (batch, length).

        Returns:
            A boolean mask of shape (batch, 1, 1, keys). With `distance_bias`, an additive mask of shape
            (batch, heads, queries, keys) that includes the relative position bias.
        """
        if self.embed_distances is None:
            return attention_mask[:, None, None]
        positions = torch.arange(attention_mask.shape[1], device=attention_mask.device)
        offset_indices = positions - positions[:, None] + self.config.max_position_embeddings - 1
        bias = self.embed_distances(offset_indices).permute(2, 0, 1).contiguous()
        return torch.where(attention_mask[:, None, None], bias, torch.finfo(bias.dtype).min / 2)

    def _apply_word_dropout(self, input_ids: Tensor) -> Tensor:
        """Replace random tokens other than BOS with the unknown token during training."""
        if not (self.training and self.config.word_dropout):
            return input_ids
        is_dropped = torch.rand(input_ids.shape, device=input_ids.device) < self.config.word_dropout
        return input_ids.masked_fill(is_dropped & (input_ids != self.config.bos_token_id), self.config.unk_token_id)


class TweetTransformerForSequenceClassification(TweetTransformerPreTrainedModel):
    """The encoder with a linear head and an n-gram linear layer, for classification or regression.

    Args:
        config: The architecture and the labels. One label means regression, unless `problem_type` is multi-label.

    Raises:
        ValueError: If `config.check` rejects the config.
    """

    def __init__(self, config: TweetTransformerConfig) -> None:
        super().__init__(config)
        if config.num_labels == 1 and config.problem_type != "multi_label_classification":
            config.problem_type = "regression"  # Otherwise `pipeline` applies a sigmoid to a single output.
        self.encoder = TweetTransformerModel(config)
        self.classifier = nn.Linear(config.hidden_size, config.num_labels)
        self.direct = NgramLinear(config) if config.direct_connections else None
        self.post_init()

    @can_return_tuple
    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        inputs_embeds: Tensor | None = None,
        labels: Tensor | None = None,
        output_hidden_states: bool | None = None,
        output_attentions: bool | None = None,
        **kwargs: object,
    ) -> SequenceClassifierOutput:
        """Compute the logits of a batch of texts. Input longer than `max_position_embeddings` is truncated.

        Args:
            input_ids: Token ids of shape (batch, length).
            attention_mask: 1 for tokens and 0 for padding on either side, of shape (batch, length). By default
                `pad_token_id` is masked in `input_ids`, and nothing in `inputs_embeds`.
            inputs_embeds: Token embeddings of shape (batch, length, hidden_size) for the encoder. Without
                `input_ids`, the n-gram linear layer reads only those that are copies of a token's embedding.
            labels: Class indices of shape (batch,), or multi-hot labels or regression targets of shape
                (batch, num_labels). If `config.problem_type` is None, the first labels set it.
            output_hidden_states: Whether to return every layer's output. The config can also enable this.
            output_attentions: Whether to return the attention probabilities. The config can also enable this.
            **kwargs: Accepted for compatibility with transformers. Only `return_dict` has an effect.

        Returns:
            An output with `logits` of shape (batch, num_labels), the mean `loss` if `labels` is given, and
            `hidden_states` and `attentions` if requested.

        Raises:
            ValueError: If both `input_ids` and `inputs_embeds` are None.
        """
        encoder_output = self.encoder(
            input_ids, attention_mask, inputs_embeds, output_hidden_states, output_attentions, return_dict=True
        )
        if input_ids is None:
            input_ids, attention_mask = self._infer_token_ids(cast(Tensor, inputs_embeds), attention_mask)
        logits = self.classify(encoder_output.pooler_output, input_ids, attention_mask)
        return SequenceClassifierOutput(
            loss=None if labels is None else self._compute_loss(logits.float(), labels),
            logits=logits,
            hidden_states=encoder_output.hidden_states,
            attentions=encoder_output.attentions,
        )

    def classify(self, pooled: Tensor, input_ids: Tensor, attention_mask: Tensor | None = None) -> Tensor:
        """Compute the logits of texts that are already encoded.

        Args:
            pooled: The encoder's `pooler_output`, of shape (batch, hidden_size).
            input_ids: The texts' token ids for the n-gram linear layer, of shape (batch, length).
            attention_mask: 1 for tokens and 0 for padding. By default `pad_token_id` is masked.

        Returns:
            Logits of shape (batch, num_labels).
        """
        logits = self.classifier(pooled)
        if self.direct is None:
            return logits
        return logits + self.direct(*self._truncate(input_ids, attention_mask))

    def _infer_token_ids(self, inputs_embeds: Tensor, attention_mask: Tensor | None) -> tuple[Tensor, Tensor]:
        """Return token ids for the n-gram linear layer, and a mask that excludes embeddings that match no token."""
        inputs_embeds, attention_mask = self._truncate(inputs_embeds, attention_mask)
        token_ids = convert_embeddings_to_token_ids(inputs_embeds, self.encoder.embed_tokens.weight)
        return token_ids, attention_mask & (token_ids != NO_TOKEN_ID)

    def _compute_loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        # As in BERT, the first labels determine `problem_type`, which is then saved with the config.
        if self.config.problem_type is None:
            is_multi_hot = labels.is_floating_point() or labels.shape == logits.shape
            self.config.problem_type = f"{'multi' if is_multi_hot else 'single'}_label_classification"
        if self.config.problem_type == "regression":
            return F.mse_loss(logits, labels.view_as(logits).float())
        if self.config.problem_type == "multi_label_classification":
            return F.binary_cross_entropy_with_logits(logits, labels.view_as(logits).float())
        return F.cross_entropy(logits, labels.squeeze(-1) if labels.ndim > 1 else labels)

    def resize_token_embeddings(self, *args: object, **kwargs: object) -> nn.Embedding:
        """Resize the vocabulary, including the unigram rows of the n-gram linear layer. New rows are zero.

        Args:
            *args: As in `PreTrainedModel.resize_token_embeddings`.
            **kwargs: As in `PreTrainedModel.resize_token_embeddings`.

        Returns:
            The resized input embeddings.
        """
        embeddings = super().resize_token_embeddings(*args, **kwargs)
        if self.direct is not None:
            added_count = self.direct.bucket_count + embeddings.num_embeddings - len(self.direct.weight)
            self.direct.weight = nn.Parameter(F.pad(self.direct.weight.detach(), (0, 0, 0, added_count)))
        return embeddings
