"""Copy a pretrained backbone's weights into a `TweetTransformerModel`, pruning its feed-forward units."""

from typing import NamedTuple, cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tweet_models.initialization.backbone import BlockModuleNames, PretrainedBackbone
from tweet_models.models.modeling_tweet_transformer import Block, TweetTransformerModel
from tweet_models.tokenization.tokenizer import PAD_ID


class Pruning(NamedTuple):
    """The feed-forward units that each layer keeps. A pruned unit is replaced by its mean activation."""

    kept_units: Tensor  # (layers, kept units): indices of the units with the most influence on the output
    mean_activations: Tensor  # (layers, all units)


@torch.no_grad()
def copy_backbone_weights(
    backbone: PretrainedBackbone, encoder: TweetTransformerModel, words: list[str], sample_ids: Tensor
) -> Pruning:
    """Initialize `encoder`, whose vocabulary is `words`, and return the pruning that was applied.

    The activations on `sample_ids`, a padded batch of token ids, determine which units a narrower `encoder` keeps.
    """
    _copy_embeddings(backbone, encoder, words)
    is_token, kept_by_layer, means_by_layer = sample_ids != PAD_ID, [], []
    position_embeddings = encoder.embed_positions.weight[: sample_ids.shape[1]]
    hidden_states = encoder.norm(encoder.embed_tokens(sample_ids) + position_embeddings)
    attention_mask = encoder.build_attention_mask(is_token)
    for layer in _zip_layers(backbone, encoder):
        layer.copy_attention_and_norms()
        ffn_inputs = layer.target.apply_attention(hidden_states, attention_mask)[is_token]
        kept_units, mean_activations = layer.select_ffn_units(ffn_inputs)
        layer.copy_ffn(kept_units, mean_activations)
        kept_by_layer.append(kept_units)
        means_by_layer.append(mean_activations)
        hidden_states = layer.target(hidden_states, attention_mask)
    return Pruning(torch.stack(kept_by_layer), torch.stack(means_by_layer))


@torch.no_grad()
def copy_pruned_weights(
    backbone: PretrainedBackbone, encoder: TweetTransformerModel, words: list[str], pruning: Pruning
) -> None:
    """Initialize `encoder` with a `pruning` that `copy_backbone_weights` returned earlier."""
    _copy_embeddings(backbone, encoder, words)
    for layer, kept_units, mean_activations in zip(_zip_layers(backbone, encoder), *pruning, strict=True):
        layer.copy_attention_and_norms()
        layer.copy_ffn(kept_units, mean_activations)


def _copy_embeddings(backbone: PretrainedBackbone, encoder: TweetTransformerModel, words: list[str]) -> None:
    """Copy the token and position embeddings, their LayerNorm and any relative position bias."""
    encoder.embed_tokens.weight.copy_(backbone.embedder.embed_words(words))
    encoder.embed_positions.weight.copy_(backbone.position_embeddings)
    encoder.norm.load_state_dict(backbone.model.embeddings.LayerNorm.state_dict())
    if encoder.embed_distances is not None:
        # MPNet buckets relative positions, whereas `encoder` has one bias for each. The last query of a
        # full-length sequence covers every negative offset, and the first query covers the others.
        full_sequence = backbone.position_embeddings[None]
        bias = backbone.model.encoder.compute_position_bias(full_sequence)[0]  # (heads, queries, keys)
        encoder.embed_distances.weight.copy_(torch.cat([bias[:, -1, :-1], bias[:, 0]], dim=1).T)


class _LayerConverter(NamedTuple):
    """A backbone layer, and the block that receives its weights."""

    source: nn.Module
    target: Block
    names: BlockModuleNames

    def get_source_weights(self, module_name: str) -> dict[str, Tensor]:
        return self.source.get_submodule(module_name).state_dict()

    def copy_attention_and_norms(self) -> None:
        """Copy the attention weights, fusing query, key and value, and both LayerNorms."""
        target, names = self.target, self.names
        projections = [self.get_source_weights(name) for name in (names.query, names.key, names.value)]
        fused = {key: torch.cat([projection[key] for projection in projections]) for key in projections[0]}
        target.attention.qkv.load_state_dict(fused)
        target.attention.output.load_state_dict(self.get_source_weights(names.attention_output))
        target.attention_norm.load_state_dict(self.get_source_weights(names.attention_norm))
        target.output_norm.load_state_dict(self.get_source_weights(names.output_norm))

    def select_ffn_units(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """Return the indices of the units that add the most output variance, and every unit's mean activation."""
        activations = self.target.activation(F.linear(inputs, **self.get_source_weights(self.names.ffn_up)))
        variances, means = torch.var_mean(activations, dim=0, correction=0)
        importance = variances * self.get_source_weights(self.names.ffn_down)["weight"].square().sum(0)
        return importance.topk(self.target.up.out_features).indices.sort().values, means

    def copy_ffn(self, kept_units: Tensor, mean_activations: Tensor) -> None:
        """Copy the kept units, and fold the mean activations of the pruned ones into the output bias."""
        up, down = self.get_source_weights(self.names.ffn_up), self.get_source_weights(self.names.ffn_down)
        self.target.up.load_state_dict({key: tensor[kept_units] for key, tensor in up.items()})
        bias = F.linear(mean_activations.index_fill(0, kept_units, 0), **down)
        self.target.down.load_state_dict({"weight": down["weight"][:, kept_units], "bias": bias})


def _zip_layers(backbone: PretrainedBackbone, encoder: TweetTransformerModel) -> list[_LayerConverter]:
    """Pair each block of `encoder`, which is put in eval mode, with the backbone layer of the same index."""
    pairs = zip(backbone.layers, encoder.eval().blocks, strict=False)
    names = backbone.architecture_spec.module_names
    return [_LayerConverter(source, cast(Block, target), names) for source, target in pairs]
