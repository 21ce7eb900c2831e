"""Build an untrained classifier and its tokenizer from a backbone, the prior or a parent classifier."""

import math
import random
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import torch
from scipy import sparse
from tokenizers import Tokenizer
from torch import nn
from transformers import PreTrainedTokenizerFast
from transformers.initialization import no_init_weights

from tweet_models.arguments import ATTACHMENT_TOKENS, PathLike
from tweet_models.data.label_rule import LIKES_LABELS, LabelRule
from tweet_models.exceptions import Message, Parameter, UserError
from tweet_models.initialization.backbone import SMALL_BACKBONES, BackboneSpec, PretrainedBackbone, generate_word_noise
from tweet_models.initialization.conversion import copy_backbone_weights, copy_pruned_weights
from tweet_models.initialization.prior import LinearWeights, Prior, load_builtin_prior
from tweet_models.models import TweetTransformerConfig, TweetTransformerForSequenceClassification, TweetTransformerModel
from tweet_models.models.modeling_tweet_transformer import NgramLinear
from tweet_models.models.saved_format import ConfigDict
from tweet_models.persistence.digests import record_digests
from tweet_models.persistence.manifest import ArtifactFile, EvalSummary
from tweet_models.persistence.model_directory import CLASSIFIER, ModelDirectory
from tweet_models.persistence.weights import load_model, save_model
from tweet_models.persistence.writing import write_directory_atomically
from tweet_models.tokenization.lexicon import LANGUAGE_SAMPLE_SIZE, Languages, interleave_word_lists
from tweet_models.tokenization.tokenizer import (
    MAX_LENGTH,
    TokenizerStyle,
    encode_texts,
    get_vocabulary,
    load_backend_tokenizer,
    pad_sequences,
    sanitize_text,
    to_text_iterable,
    train_tokenizer,
)
from tweet_models.utils.formatting import render_template
from tweet_models.utils.hub import get_public_model_name, redact_model_name
from tweet_models.utils.runtime import suppress_transformers_output

# How many of a language's most frequent words join the vocabulary. A backbone gives any word a meaningful
# embedding. Without one, a word that no training post contains has only the weights of its character n-grams.
COMMON_WORD_COUNT_WITH_BACKBONE, COMMON_WORD_COUNT = 60_000, 20_000
MAX_VOCAB_SIZE = 70_000  # This limit keeps the preset `best` under 100 MB.
MAX_MONOLINGUAL_WORD_COUNT = 40_000  # A backbone with more whole words than this is multilingual.
# The number of texts, and of tokens per text, whose activations determine the pruning.
PRUNING_SAMPLE_SIZE, PRUNING_MAX_LENGTH = 64, 32
# The config fields that the encoder's weights depend on.
ARCHITECTURE_FIELDS = (
    "hidden_size",
    "num_hidden_layers",
    "num_attention_heads",
    "intermediate_size",
    "max_position_embeddings",
    "hidden_act",
    "embedding_layer_norm",
    "attention_bias",
    "attention_scale",
    "distance_bias",
    "layer_norm_eps",
)


class ModelBundle(NamedTuple):
    """An initialized classifier with its tokenizer."""

    model: TweetTransformerForSequenceClassification
    tokenizer: PreTrainedTokenizerFast  # the tokenizer that is saved
    backend_tokenizer: Tokenizer  # the same tokenizer without the overhead of the transformers wrapper
    words: list[str]  # the vocabulary, by token id


@dataclass(frozen=True)
class ModelInitializer:
    """The sources of a new classifier's vocabulary and initial weights."""

    backbone: PretrainedBackbone | None = None
    prior: Prior | None = None
    languages: Languages | None = None  # None omits the languages' common words from the vocabulary.
    parent: ParentModel | None = None  # A parent replaces the three fields above.
    is_few_shot: bool = False  # If true, the backbone keeps all of its layers, as there is little data to learn from.

    @property
    def is_pretrained(self) -> bool:
        """Whether the encoder starts from trained weights."""
        return bool(self.backbone or self.parent)

    @property
    def base_model(self) -> str | None:
        """The name of the pretrained backbone, whether it is used directly or through the parent."""
        if self.parent:
            return self.parent.base_model
        return self.backbone.base_model if self.backbone else None

    @cached_property
    def extra_words(self) -> list[str]:
        """The words that join the vocabulary even if no post contains them, the most useful first."""
        word_count = COMMON_WORD_COUNT_WITH_BACKBONE if self.backbone else COMMON_WORD_COUNT
        common_words = self.languages.get_common_words(word_count) if self.languages else []
        backbone_words = self.backbone.embedder.whole_words if self.backbone else []
        if self.languages and len(backbone_words) > MAX_MONOLINGUAL_WORD_COUNT:
            backbone_words = self.languages.filter_words(backbone_words)
        prior_words = self.prior.words if self.prior else []
        return list(dict.fromkeys(chain(prior_words, interleave_word_lists(common_words, backbone_words))))

    def build(
        self,
        texts: Iterable[str],
        pruning_texts: Sequence[str],
        labels: Sequence[str],
        requested_config: ConfigDict,
        *,
        attachments: Collection[str],
        style: TokenizerStyle = "tweet",
        min_count: int = 2,
    ) -> ModelBundle:
        """Train a tokenizer on `texts` and initialize a classifier. `pruning_texts` calibrate the pruning."""
        config_fields = self._resolve_config_fields(requested_config)
        inherited_words = self.parent.words if self.parent else []
        tokenizer = train_tokenizer(
            texts,
            style=style,
            min_count=min_count,
            extra_words=[*(ATTACHMENT_TOKENS[kind] for kind in attachments), *self.extra_words],
            first_words=inherited_words,
            max_size=MAX_VOCAB_SIZE + len(inherited_words),
            max_length=config_fields.get("max_position_embeddings", MAX_LENGTH),
            attachments=attachments,
        )
        backend_tokenizer = load_backend_tokenizer(tokenizer.backend_tokenizer.to_str())
        words = get_vocabulary(backend_tokenizer)
        model = self.create_model(len(words), labels, config_fields)
        if self.parent:
            self.parent.copy_encoder_weights(model.encoder, words)
        elif self.backbone and self.prior and (fit := self.prior.find_encoder_fit(self.backbone)):
            copy_pruned_weights(self.backbone, model.encoder, words, fit.pruning)
        elif self.backbone:
            max_length = min(PRUNING_MAX_LENGTH, model.config.max_position_embeddings)
            sample_ids = pad_sequences(encode_texts(backend_tokenizer, pruning_texts[:PRUNING_SAMPLE_SIZE]))[
                :, :max_length
            ]
            copy_backbone_weights(self.backbone, model.encoder, words, torch.from_numpy(sample_ids))
        return ModelBundle(model, tokenizer, backend_tokenizer, words)

    def create_model(
        self, vocab_size: int, labels: Sequence[str], config_fields: ConfigDict
    ) -> TweetTransformerForSequenceClassification:
        """Create the model. With a backbone, the encoder is left uninitialized and all other weights are zero."""
        config = TweetTransformerConfig(vocab_size=vocab_size, id2label=dict(enumerate(labels)), **config_fields)
        # `save_pretrained` registers only the saved class, but `AutoModel` must also work without this package.
        config.auto_map = {"AutoModel": "modeling_tweet_transformer.TweetTransformerModel"}
        if self.backbone is None:
            return TweetTransformerForSequenceClassification(config)
        with no_init_weights():
            model = TweetTransformerForSequenceClassification(config)
        for name, parameter in model.named_parameters():
            if not name.startswith("encoder."):
                nn.init.zeros_(parameter)
        return model

    def _resolve_config_fields(self, requested: ConfigDict) -> ConfigDict:
        """Override `requested` with the pretrained architecture, and add hash buckets for the prior's bigrams."""
        if self.parent:
            return self.parent.resolve_config_fields(requested)
        config_fields = requested | (self.backbone.config_fields if self.backbone else {})
        if self.prior:
            config_fields["pair_buckets"] = config_fields.get("pair_buckets", 0) + self.prior.bucket_count
        return config_fields


@dataclass(frozen=True)
class ParentModel:
    """A trained classifier of this package that initializes a new one.

    Its words keep their token ids in the new vocabulary, so its bigrams keep their hashes.
    """

    name: str  # the Hub id, `general` or `LOCAL_MODEL_NAME`
    directory: ModelDirectory
    model: TweetTransformerForSequenceClassification
    words: list[str]

    @classmethod
    def load(cls, model_name_or_path: str, directory: ModelDirectory) -> Self:
        """Load the classifier in `directory`, which `model_name_or_path` resolved to."""
        name = get_public_model_name(model_name_or_path)
        return cls(name, directory, load_model(directory, "cpu"), get_vocabulary(directory.load_tokenizer()))

    @property
    def labels(self) -> list[str]:
        """The label names, by index."""
        return self.directory.metadata.labels

    @property
    def base_model(self) -> str | None:
        """The pretrained backbone that the parent was initialized from."""
        metadata = self.directory.metadata
        if metadata.is_general:
            return load_builtin_prior().zero_shot.backbone_spec[0]
        return redact_model_name(metadata.base_model) if self.directory.format_version < 3 else metadata.base_model

    def resolve_config_fields(self, requested: ConfigDict) -> ConfigDict:
        """Override `requested` with the parent's architecture, and combine the two models' frequency thresholds."""
        config = self.model.config
        config_fields = requested | {name: getattr(config, name) for name in ARCHITECTURE_FIELDS}
        # With a multiple of the parent's bucket count, a bigram's new bucket determines its bucket in the parent.
        if bucket_count := config.pair_buckets:
            config_fields["pair_buckets"] = bucket_count * math.ceil(requested["pair_buckets"] / bucket_count)
        # The new weights reveal whatever either model would, so the privacy disclosure uses the lower thresholds.
        config_fields["may_contain_private_posts"] = config.may_contain_private_posts
        if not config.is_general:
            min_post_count = self.directory.get_verified_config().get("min_bigram_posts")
            config_fields["min_word_uses"] = min(requested["min_word_uses"], config.min_word_uses or 1)
            config_fields["min_bigram_posts"] = min_post_count and min(requested["min_bigram_posts"], min_post_count)
        return config_fields

    @torch.no_grad()
    def copy_encoder_weights(self, encoder: TweetTransformerModel, words: list[str]) -> None:
        """Copy the parent's encoder into `encoder`. The new entries of `words` get random embeddings."""
        state_dict = self.model.encoder.state_dict()
        inherited = state_dict["embed_tokens.weight"][: len(self.words)]
        std = inherited.std()
        added = [std * generate_word_noise(word, inherited.shape[1])[None] for word in words[len(inherited) :]]
        encoder.load_state_dict(state_dict | {"embed_tokens.weight": torch.cat([inherited, *added])})

    @torch.no_grad()
    def align_to_vocabulary(self, ngram_layer: NgramLinear) -> LinearWeights:
        """Return the parent's weights for each of its labels, mapped to the rows of the new `ngram_layer`."""
        weights = np.zeros((len(ngram_layer.weight), len(self.labels)), np.float32)
        if parent_layer := self.model.direct:
            bucket_count, word_count = ngram_layer.bucket_count, len(self.words)
            bigram_weights, word_weights = np.split(parent_layer.weight.numpy(), [parent_layer.bucket_count])
            if parent_layer.bucket_count:
                weights[:bucket_count] = np.tile(bigram_weights, (bucket_count // parent_layer.bucket_count, 1))
            weights[bucket_count:][:word_count] = word_weights[:word_count]
        return LinearWeights(sparse.csr_array(weights.T), self.model.classifier.weight.numpy())


def warm_start(
    texts: Iterable[str],
    *,
    labels: Sequence[str] = LIKES_LABELS,
    encoder: PathLike | None = None,
    layers: int | None = None,
) -> tuple[TweetTransformerForSequenceClassification, PreTrainedTokenizerFast]:
    """Build a classifier with a pretrained encoder and an untrained head, for use with your own `Trainer`.

    Args:
        texts: The training texts. The vocabulary has their words and the common words of their language.
        labels: The label names. A single label makes a regression model.
        encoder: The Hub id or directory of a pretrained encoder. Defaults to the one that the preset `best` uses
            for the language of `texts`.
        layers: How many of the encoder's first layers to keep, without pruning. By default the encoder is
            truncated and pruned as in `best`.

    Returns:
        The model in eval mode, and its WordLevel tokenizer.

    Raises:
        UserError: `texts` is empty or a single string, `layers` is below 1, or the encoder can't be loaded.
    """
    texts = [] if isinstance(texts, str) else list(map(sanitize_text, to_text_iterable(texts)))
    if not texts:
        raise UserError(Message("{} must be a non-empty list of training texts.", Parameter("texts")))
    if layers is not None and layers < 1:
        raise UserError(Message("{} must be at least 1, got {}.", Parameter("layers"), layers), value=layers)
    sample = random.Random(0).sample(texts, min(LANGUAGE_SAMPLE_SIZE, len(texts)))
    languages = Languages.from_texts(sample)
    spec = (SMALL_BACKBONES.replace_model(str(encoder)) if encoder else SMALL_BACKBONES).select(languages.is_english)
    if layers:
        spec = spec._replace(layer_count=layers, ffn_keep_ratio=1.0)
    initializer = ModelInitializer(PretrainedBackbone.load(spec), languages=languages)
    bundle = initializer.build(texts, sample, labels, {}, attachments=tuple(ATTACHMENT_TOKENS))
    return bundle.model.eval(), bundle.tokenizer


def save_zero_shot_model(prior_file: Path, directory: Path) -> None:
    """Save the prior in `prior_file` as an ordinary classifier directory."""
    prior = Prior.load(prior_file)
    backbone = PretrainedBackbone.load(BackboneSpec(*prior.zero_shot.backbone_spec))
    name = backbone.spec.model_name_or_path
    if not prior.find_encoder_fit(backbone):
        raise UserError(f"{name} has changed since the prior was fitted.", value=name, hint="Upgrade tweet-models.")
    bundle = _build_zero_shot_model(prior, backbone)
    with suppress_transformers_output(), write_directory_atomically(directory, CLASSIFIER, overwrite=False) as staged:
        save_model(bundle.model, bundle.tokenizer, staged)
        (staged / ArtifactFile.CARD).write_text(render_template("general.md", base_model=name), encoding="utf-8")
        record_digests(staged)


@torch.no_grad()
def _build_zero_shot_model(prior: Prior, backbone: PretrainedBackbone) -> ModelBundle:
    """Build a binary classifier whose linear layers are the weighted sum of the prior's components."""
    initializer, zero_shot = ModelInitializer(backbone, prior, Languages()), prior.zero_shot
    attachment_kinds = tuple(kind for kind, token in ATTACHMENT_TOKENS.items() if token in prior.words)
    rule = LabelRule("relative", split_strategy="time", attachment_kinds=attachment_kinds)
    config_fields = {
        "is_general": True,
        "label_rule": rule.to_dict(),
        "skill": EvalSummary(beats_chance=None, auc=None, win_slopes=[zero_shot.pairwise_scale] * 2),
    }
    bundle = initializer.build([], [], rule.labels, config_fields, attachments=attachment_kinds)
    model = bundle.model
    assert model.direct is not None

    components = prior.align_to_vocabulary(bundle.words, model.direct, backbone).components
    coefficients = np.outer(zero_shot.coefficients, [-1, 1])  # (components, labels)
    model.direct.weight.copy_(torch.from_numpy(components.ngram.T @ coefficients))
    model.classifier.weight.copy_(torch.from_numpy(coefficients.T @ components.head))
    model.classifier.bias.copy_(torch.tensor([-zero_shot.bias, zero_shot.bias]))
    return bundle
