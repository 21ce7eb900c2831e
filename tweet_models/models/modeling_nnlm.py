"""The neural probabilistic language model (NNLM), with an optional cache and pointer.

Bengio, Ducharme, Vincent and Jauvin (2003), "A Neural Probabilistic Language Model", JMLR 3.

With x the concatenated embeddings C(w) of the previous words, the next word's logits are

    y = b + Wx + U tanh(d + Hx)

C is `embed_tokens`; H and d are `hidden`; U, W and b are one `lm_head` over [tanh(d + Hx), x].

Three extensions are off by default. `GatedBlock` replaces tanh. `TokenCache` reads a longer window, to capture the
topic and to favor tokens that already occurred. `Pointer` copies tokens from that window.
"""

from collections.abc import Iterator
from typing import NamedTuple, cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import GenerationMixin, PreTrainedModel
from transformers import initialization as init
from transformers.modeling_layers import GradientCheckpointingLayer
from transformers.modeling_outputs import BaseModelOutput, CausalLMOutput
from transformers.utils import can_return_tuple

from .configuration_nnlm import NNLMConfig
from .modeling_utils import NO_TOKEN_ID, convert_embeddings_to_token_ids

# Scales the few per-token and per-position weights of the cache and the pointer, which raises their effective
# learning rate. Adam takes steps of the same size for every weight, and these need to move further than the rest.
LR_MULTIPLIER = 3.0
# The maximum number of positions in a `Chunk`, whose masks grow quadratically with its length.
MAX_CHUNK_LENGTH = 256


class Chunk(NamedTuple):
    """Consecutive positions to predict from, and the tokens that their windows cover.

    Adjacent windows overlap in all but one token, so each token is embedded once and a mask selects each
    position's window. There are `positions + window_size - 1` tokens, and the last one is at the last position.

    Attributes:
        token_ids: Shape (batch, tokens).
        embeddings: Shape (batch, tokens, embedding_size).
        window_indices: Each token's index in each position's window, 0 for the oldest. Shape (positions, tokens).
        is_visible: Whether a token is a word of the position's window and of the same document. Shape
            (batch, positions, tokens).
    """

    token_ids: Tensor
    embeddings: Tensor
    window_indices: Tensor
    is_visible: Tensor

    def gather_by_window_index(self, values: Tensor) -> Tensor:
        """Look up each token's value by its index in the window: (..., window) to (..., positions, tokens)."""
        shape = *values.shape[:-2], len(self.window_indices), -1
        return values.expand(shape).gather(-1, self.window_indices.expand(shape))

    def gather_by_token_id(self, values: Tensor) -> Tensor:
        """Look up each token's value by its id: (vocab_size,) to (batch, 1, tokens)."""
        return F.embedding(self.token_ids, values[:, None]).transpose(1, 2)


class TokenCache(nn.Module):
    """Weighted averages of the window's embeddings, and a logit bias for each token that occurs in the window.

    Attributes:
        recency: The logits of each average's weights over window indices.
        by_word: The logit bias of each token id.
        by_distance: The logit bias of each window index.
        by_context: A low-rank projection from the hidden state to a further bias for each window index.
    """

    AVERAGE_COUNT = 2
    CONTEXT_BIAS_RANK = 16

    def __init__(self, config: NNLMConfig) -> None:
        super().__init__()
        self.recency = nn.Parameter(torch.empty(self.AVERAGE_COUNT, config.window_size))
        self.by_word = nn.Parameter(torch.empty(config.vocab_size))
        self.by_distance = nn.Parameter(torch.empty(config.window_size))
        self.by_context = nn.Sequential(
            nn.Linear(config.hidden_size, self.CONTEXT_BIAS_RANK),
            nn.Linear(self.CONTEXT_BIAS_RANK, config.window_size, bias=False),
        )

    def average_embeddings(self, chunk: Chunk) -> list[Tensor]:
        """Return one average of the window's embeddings per recency decay: (batch, positions, embedding_size)."""
        return [
            (LR_MULTIPLIER * chunk.gather_by_window_index(decay) * chunk.is_visible) @ chunk.embeddings
            for decay in self.recency.softmax(-1)
        ]

    def compute_logit_bias(self, chunk: Chunk, hidden_states: Tensor) -> Tensor:
        """Return the bias that each token of the chunk adds to the logit of its id: (batch, positions, tokens)."""
        position_bias = chunk.gather_by_window_index(LR_MULTIPLIER * self.by_distance + self.by_context(hidden_states))
        return 1 + LR_MULTIPLIER * chunk.gather_by_token_id(self.by_word) + position_bias


class Pointer(nn.Module):
    """Predicts a token by copying it from the window (Merity et al., 2017).

    The output layer models rare words poorly. A copy scores highly if its embedding matches the query, or if the
    tokens that preceded it in the window match the most recent tokens.

    Attributes:
        query: Projects the hidden state to the query that is compared with the window's embeddings.
        gates: Projects the hidden state to the overall copy logit, and to a weight for each match length.
        by_word: The copy bias of each token id.
        by_distance: The copy bias of each window index.
    """

    MAX_MATCH_LENGTH = 2  # The longest n-gram before a token that is compared with the most recent tokens.
    BASE_LOGIT = -6.5  # Approximately the logit of a word of medium frequency.

    def __init__(self, config: NNLMConfig) -> None:
        super().__init__()
        self.query = nn.Linear(config.hidden_size, config.embedding_size)
        self.gates = nn.Linear(config.hidden_size, 1 + self.MAX_MATCH_LENGTH)
        self.by_word = nn.Parameter(torch.empty(config.vocab_size))
        self.by_distance = nn.Parameter(torch.empty(config.window_size))

    def forward(self, chunk: Chunk, hidden_states: Tensor, is_same_token: Tensor) -> Tensor:
        """Return the logit of copying each token's id from any of its occurrences: (batch, positions, tokens).

        `is_same_token` marks the pairs of tokens that have the same id: (batch, tokens, tokens).
        """
        copy_gate, *match_weights = self.gates(hidden_states).float().split(1, dim=-1)
        scores = self.BASE_LOGIT + copy_gate + self.query(hidden_states) @ chunk.embeddings.transpose(1, 2) / 8
        biases = chunk.gather_by_token_id(self.by_word) + chunk.gather_by_window_index(self.by_distance)
        scores = scores + LR_MULTIPLIER * biases
        position_count, ngram_matches = len(chunk.window_indices), chunk.is_visible
        for offset, match_weight in enumerate(match_weights):
            # The n-gram match continues if the id `offset` before the position is also `offset + 1` before the token.
            token_matches = is_same_token.roll(offset, 1)[:, -position_count:] & chunk.is_visible
            ngram_matches = ngram_matches & F.pad(token_matches, (offset + 1, 0))[..., : -offset - 1]
            scores = scores + (1.5 + match_weight) * ngram_matches
        # The log-sum-exp over the occurrences of each id would overflow in half precision.
        with torch.autocast(scores.device.type, enabled=False):
            weights = scores.float().clamp(max=30).exp() * chunk.is_visible
            return (weights @ is_same_token.float() + 1e-20).log()


class ByteDropout(nn.Dropout):
    """Dropout that uses one random byte per element on a CPU.

    A CPU generates random numbers serially, so each 64-bit draw is split among eight elements.
    """

    def forward(self, inputs: Tensor) -> Tensor:
        """Apply dropout. On a CPU the probability is rounded to a multiple of 1/256."""
        if not (self.training and 0 < self.p < 1 and inputs.is_cpu):
            return super().forward(inputs)
        random_bits = torch.empty(inputs.numel() // 8 + 1, dtype=torch.int64).random_(-(2**63), None)
        threshold = min(round(256 * self.p), 255)
        is_kept = random_bits.view(torch.uint8)[: inputs.numel()].view(inputs.shape) >= threshold
        return inputs * is_kept.view(torch.uint8).to(inputs.dtype).mul_(256 / (256 - threshold))


class GatedBlock(GradientCheckpointingLayer):
    """A pre-norm residual SwiGLU layer (Shazeer, 2020)."""

    def __init__(self, config: NNLMConfig) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(config.hidden_size)
        self.up = nn.Linear(config.hidden_size, 4 * config.hidden_size)
        self.down = nn.Linear(2 * config.hidden_size, config.hidden_size)
        self.dropout = ByteDropout(config.dropout)

    def forward(self, hidden_states: Tensor) -> Tensor:
        """Add the layer's output to `hidden_states`: (batch, positions, hidden_size)."""
        gate, value = self.up(self.norm(hidden_states)).chunk(2, dim=-1)
        return hidden_states + self.dropout(self.down(F.silu(gate) * value))


class NNLMModel(PreTrainedModel):
    """The NNLM without its output layer.

    Args:
        config: The architecture.

    Raises:
        ValueError: If `config.check` rejects the config.
    """

    config_class = NNLMConfig
    supports_gradient_checkpointing = True
    _no_split_modules = ("GatedBlock", "TokenCache", "Pointer")
    _keys_to_ignore_on_load_unexpected: tuple[str, ...] = ("^lm_head", "^pointer")

    def __init__(self, config: NNLMConfig) -> None:
        super().__init__(config)
        config.check()
        self.embed_tokens = nn.Embedding(config.vocab_size, config.embedding_size)
        self.memory = TokenCache(config) if config.memory_size else None
        average_count = TokenCache.AVERAGE_COUNT if self.memory else 0
        x_size = (config.context_size + average_count) * config.embedding_size
        feature_size = config.hidden_size + (x_size if config.direct_connections else 0)
        self.hidden = nn.Linear(x_size, config.hidden_size) if config.hidden_size else None
        self.embedding_dropout, self.dropout = ByteDropout(config.embedding_dropout), ByteDropout(config.dropout)
        if config.num_blocks:
            blocks = [GatedBlock(config) for _ in range(config.num_blocks)]
            self.activation = nn.ModuleList([*blocks, nn.LayerNorm(config.hidden_size)])
            # The features are projected to the embedding width, so that `lm_head` can be tied to C.
            self.project: nn.Module = nn.Linear(feature_size, config.embedding_size)
            self._add_head(config.embedding_size)
        else:
            self.activation = nn.ModuleList([nn.Tanh()])
            self.project = nn.Identity()
            self._add_head(feature_size)
        self.post_init()

    def _add_head(self, feature_size: int) -> None:
        """Create the output layers in a subclass.

        `NNLMForCausalLM` extends this class instead of wrapping it, so both have the same state-dict keys.
        """

    @can_return_tuple
    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        inputs_embeds: Tensor | None = None,
        output_hidden_states: bool | None = None,
        **kwargs: object,
    ) -> BaseModelOutput:
        """Compute the features from which the output layer predicts the next token at each position.

        Args:
            input_ids: Token ids of shape (batch, length).
            attention_mask: 1 for tokens and 0 for padding, of shape (batch, length). Padding is read as BOS.
            inputs_embeds: Embeddings of shape (batch, length, embedding_size), used instead of the table's.
            output_hidden_states: Whether to return every layer's output. The config can also enable this.
            **kwargs: Accepted for compatibility with transformers. Only `return_dict` has an effect.

        Returns:
            An output whose `last_hidden_state` is the output layer's input, of shape (batch, length, width).
            `hidden_states`, if requested, holds x, each hidden layer's output, and `last_hidden_state`.

        Raises:
            ValueError: If both `input_ids` and `inputs_embeds` are None.
        """
        chunks = self._iter_chunks(input_ids, attention_mask, inputs_embeds)
        states = _concat_chunks([self._compute_hidden_states(chunk) for chunk in chunks])
        output_hidden_states = output_hidden_states or self.config.output_hidden_states
        return BaseModelOutput(last_hidden_state=states[-1], hidden_states=states if output_hidden_states else None)

    def _iter_chunks(
        self,
        input_ids: Tensor | None,
        attention_mask: Tensor | None,
        inputs_embeds: Tensor | None,
        positions_to_keep: int = 0,
    ) -> Iterator[Chunk]:
        """Yield chunks that cover the last `positions_to_keep` positions, or all positions if it is 0.

        Padding, and the part of a window before the first token, are read as BOS.
        """
        bos_token_id, window_size = self.config.bos_token_id, self.config.window_size
        if input_ids is None:
            if inputs_embeds is None:
                raise ValueError("Either input_ids or inputs_embeds is required, but both are None.")
            input_ids = convert_embeddings_to_token_ids(inputs_embeds, self.embed_tokens.weight)
        if attention_mask is not None:
            input_ids = input_ids.masked_fill(attention_mask == 0, bos_token_id)
        token_ids = F.pad(input_ids, (window_size - 1, 0), value=bos_token_id)
        # BOS starts a new document, except after a soft prompt, which a document boundary would mask out.
        document_ids = ((token_ids == bos_token_id) & (token_ids.roll(1, 1) != NO_TOKEN_ID)).cumsum(1)
        token_ids = token_ids.masked_fill(token_ids == NO_TOKEN_ID, self.config.unk_token_id)
        padded_embeds = None if inputs_embeds is None else F.pad(inputs_embeds, (0, 0, window_size - 1, 0))

        length = input_ids.shape[1]
        for start in range(max(length - (positions_to_keep or length), 0), length, MAX_CHUNK_LENGTH):
            span = slice(start, start + MAX_CHUNK_LENGTH + window_size - 1)
            embeddings = self.embed_tokens(token_ids[:, span]) if padded_embeds is None else padded_embeds[:, span]
            yield self._build_chunk(token_ids[:, span], document_ids[:, span], embeddings)

    def _build_chunk(self, token_ids: Tensor, document_ids: Tensor, embeddings: Tensor) -> Chunk:
        """Compute each position's window mask, and apply the embedding scale and dropout."""
        window_size, token_indices = self.config.window_size, torch.arange(token_ids.shape[1], device=token_ids.device)
        window_indices = token_indices - token_indices[: len(token_indices) - window_size + 1, None]
        is_in_window = (window_indices >= 0) & (window_indices < window_size)
        is_in_document = document_ids[:, window_size - 1 :, None] == document_ids[:, None]
        is_visible = is_in_window & is_in_document & (token_ids != self.config.bos_token_id)[:, None]
        embeddings = self.embedding_dropout(embeddings * self.config.embedding_scale)
        return Chunk(token_ids, embeddings, window_indices.clamp(0, window_size - 1), is_visible)

    def _compute_hidden_states(self, chunk: Chunk) -> list[Tensor]:
        """Return x, each hidden layer's output, and the output layer's input: (batch, positions, width) each."""
        x = self._build_input_vector(chunk)
        states, features = [x], [x] if self.config.direct_connections else []
        if self.hidden:
            hidden_states = self.hidden(x)  # d + Hx
            for layer in self.activation:  # tanh, or the gated blocks
                states.append(hidden_states := layer(hidden_states))
            states[-1] = self.dropout(hidden_states)
            features.insert(0, states[-1])
        return [*states, self.project(torch.cat(features, dim=-1))]

    def _build_input_vector(self, chunk: Chunk) -> Tensor:
        """Return x: the embeddings of the last `context_size` tokens, followed by the cache's averages."""
        config, (batch_size, position_count, token_count) = self.config, chunk.is_visible.shape
        bos_embedding = self.embed_tokens(chunk.token_ids.new_full((1,), config.bos_token_id)) * config.embedding_scale
        # Row 0 of the table is BOS, which replaces every context token that is not visible from its position.
        table = torch.cat([bos_embedding, chunk.embeddings.flatten(0, 1)])
        token_rows = 1 + torch.arange(batch_size * token_count, device=table.device).view(batch_size, 1, token_count)
        context_start = config.window_size - config.context_size
        context_indices = torch.arange(context_start, token_count, device=table.device).unfold(
            0, config.context_size, 1
        )
        context_rows = (token_rows * chunk.is_visible).gather(2, context_indices.expand(batch_size, position_count, -1))
        context = F.embedding(context_rows, table).flatten(2)
        return torch.cat([context, *self.memory.average_embeddings(chunk)], dim=-1) if self.memory else context

    @torch.no_grad()
    def _init_weights(self, module: nn.Module) -> None:
        std = self.config.initializer_range
        if isinstance(module, nn.Embedding):
            init.normal_(module.weight, std=std or 0.05)
        elif isinstance(module, nn.Linear) and std:
            for parameter in module.parameters():
                init.normal_(parameter, std=std)
        elif isinstance(module, nn.Linear | nn.LayerNorm):
            module.reset_parameters()
        elif isinstance(module, TokenCache):
            distances = torch.arange(self.config.window_size, 0, -1)
            # The first average starts with a fast decay over a few tokens, and the second spans the whole window.
            init.copy_(module.recency, torch.stack([-distances / 6, -distances / len(distances)]))
            init.zeros_(module.by_word)
            init.zeros_(module.by_distance)
        elif isinstance(module, Pointer):
            init.zeros_(module.by_word)
            init.zeros_(module.by_distance)
            init.zeros_(module.query.weight)

    def resize_token_embeddings(self, *args: object, **kwargs: object) -> nn.Embedding:
        """Resize the vocabulary, including the token biases of the cache and the pointer. New biases are zero.

        Args:
            *args: As in `PreTrainedModel.resize_token_embeddings`.
            **kwargs: As in `PreTrainedModel.resize_token_embeddings`.

        Returns:
            The resized input embeddings.
        """
        embeddings = super().resize_token_embeddings(*args, **kwargs)
        for module in self.modules():
            if isinstance(module, TokenCache | Pointer):
                added_count = embeddings.num_embeddings - len(module.by_word)
                module.by_word = nn.Parameter(F.pad(module.by_word.detach(), (0, added_count)))
        return embeddings


class NNLMForCausalLM(NNLMModel, GenerationMixin):
    """The NNLM with its output layer and optional pointer, for next-token prediction and `generate`.

    Args:
        config: The architecture.

    Raises:
        ValueError: If `config.check` rejects the config.
    """

    _tied_weights_keys = {"lm_head.weight": "embed_tokens.weight"}  # noqa: RUF012
    _keys_to_ignore_on_load_unexpected = ()

    def _add_head(self, feature_size: int) -> None:
        self.lm_head = nn.Linear(feature_size, self.config.vocab_size)
        self.pointer = Pointer(self.config) if self.config.pointer else None

    @can_return_tuple
    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        labels: Tensor | None = None,
        logits_to_keep: int = 0,
        candidates: Tensor | None = None,
        inputs_embeds: Tensor | None = None,
        output_hidden_states: bool | None = None,
        **kwargs: object,
    ) -> CausalLMOutput:
        """Compute the logits of the next token at each position.

        Args:
            input_ids: Token ids of shape (batch, length).
            attention_mask: 1 for tokens and 0 for padding, of shape (batch, length). Padding is read as BOS.
            labels: Target ids of shape (batch, length), which the loss shifts by one. -100 is ignored.
            logits_to_keep: The number of final positions to compute logits for. 0 means all positions.
            candidates: Distinct token ids of shape (count,) for a sampled softmax. The logits then have one column
                per candidate, in that order.
            inputs_embeds: Embeddings of shape (batch, length, embedding_size), used instead of the table's.
            output_hidden_states: Whether to return every layer's output. The config can also enable this.
            **kwargs: Forwarded to the loss function, such as `num_items_in_batch`.

        Returns:
            An output with float32 `logits` of shape (batch, positions, vocab_size or count), the cross-entropy
            `loss` if `labels` is given, and `hidden_states` as in `NNLMModel` if requested.

        Raises:
            ValueError: If both `input_ids` and `inputs_embeds` are None.
        """
        output_hidden_states = output_hidden_states or self.config.output_hidden_states
        chunk_outputs = []
        for chunk in self._iter_chunks(input_ids, attention_mask, inputs_embeds, logits_to_keep):
            states = self._compute_hidden_states(chunk)
            logits = self._compute_logits(states[-1], candidates)  # b + Wx + U tanh(d + Hx)
            if self.memory:
                logits = self._add_cache_bias(logits, chunk, states[-2], candidates)
            chunk_outputs.append([logits, *states] if output_hidden_states else [logits])
        logits, *states = _concat_chunks(chunk_outputs)
        loss = None if labels is None else self.loss_function(logits, labels, self.config.vocab_size, **kwargs)
        return CausalLMOutput(loss=loss, logits=logits, hidden_states=tuple(states) or None)

    def _compute_logits(self, features: Tensor, candidates: Tensor | None) -> Tensor:
        """Apply `lm_head`, or only its rows for `candidates`, whose bias is added in full precision."""
        if candidates is None:
            return self.lm_head(features).float()
        return F.linear(features, F.embedding(candidates, self.lm_head.weight)) + self.lm_head.bias[candidates]

    def _add_cache_bias(self, logits: Tensor, chunk: Chunk, hidden_states: Tensor, candidates: Tensor | None) -> Tensor:
        """Add the cache's and the pointer's terms to the logit of each id in the window, at its last occurrence."""
        token_ids, (_, position_count, token_count) = chunk.token_ids, chunk.is_visible.shape
        is_same_token = token_ids[:, :, None] == token_ids[:, None]  # (batch, tokens, tokens)
        indices = torch.arange(token_count, device=token_ids.device)
        is_later_occurrence = is_same_token & (indices[:, None] > indices)
        next_occurrences = torch.where(is_later_occurrence, indices[:, None], token_count).amin(1)  # (batch, tokens)
        is_last_occurrence = next_occurrences[:, None] > indices[-position_count:, None]
        columns = (token_ids if candidates is None else self._map_ids_to_columns(candidates)[token_ids])[:, None]
        is_biased = chunk.is_visible & is_last_occurrence & (columns >= 0)  # (batch, positions, tokens)
        columns = columns.clamp(min=0).expand_as(is_biased)

        bias = cast(TokenCache, self.memory).compute_logit_bias(chunk, hidden_states).float()
        if self.pointer:
            # The resulting logit is log(exp(logit + bias) + exp(copy logit)).
            copy_logits = self.pointer(chunk, hidden_states, is_same_token)
            bias = torch.logaddexp(bias, copy_logits - logits.gather(2, columns))
        return logits.scatter_add(2, columns, bias * is_biased)

    def _map_ids_to_columns(self, candidates: Tensor) -> Tensor:
        """Return each token id's index in `candidates`, or -1 if it is absent: (vocab_size,)."""
        columns = candidates.new_full((self.config.vocab_size,), -1)
        columns[candidates] = torch.arange(len(candidates), device=candidates.device)
        return columns

    @torch.no_grad()
    def _init_weights(self, module: nn.Module) -> None:
        super()._init_weights(module)
        if module is self.lm_head and not self.config.num_blocks:
            # The weight is [U, W], and W is initialized to zero.
            weight = self.lm_head.weight
            is_u_column = torch.arange(weight.shape[1], device=weight.device) < self.config.hidden_size
            init.copy_(weight, weight * is_u_column)

    def prepare_inputs_for_generation(
        self, input_ids: Tensor, attention_mask: Tensor | None = None, **kwargs: object
    ) -> dict[str, Tensor | int | None]:
        """Select the last window of tokens. With `use_cache`, the inherited method would select only the last token.

        Args:
            input_ids: The prompt and the tokens generated so far, of shape (batch, length).
            attention_mask: 1 for tokens and 0 for padding, of shape (batch, length).
            **kwargs: Ignored.

        Returns:
            The keyword arguments of `forward` that score the next token.
        """
        window_size = self.config.window_size
        window_mask = None if attention_mask is None else attention_mask[:, -window_size:]
        return {"input_ids": input_ids[:, -window_size:], "attention_mask": window_mask, "logits_to_keep": 1}

    @classmethod
    def _supports_default_dynamic_cache(cls) -> bool:
        """Disable the key-value cache. This private hook is the only way to do so, and a test covers it."""
        return False


def _concat_chunks(chunk_outputs: list[list[Tensor]]) -> tuple[Tensor, ...]:
    """Concatenate the chunks' corresponding tensors along the position axis. A single chunk is not copied."""
    grouped_tensors = zip(*chunk_outputs, strict=True)
    return tuple(tensors[0] if len(tensors) == 1 else torch.cat(tensors, 1) for tensors in grouped_tensors)
