"""Tiny configs for the model tests. Their sizes all differ, so that a swapped dimension fails."""

import torch
from transformers import AutoModelForCausalLM, AutoModelForSequenceClassification

from tweet_models import NNLMConfig, TweetTransformerConfig
from tweet_models.training.classifier.presets import CLASSIFIER_PRESETS

ENCODER_FIELDS = {
    "vocab_size": 23,
    "hidden_size": 12,
    "num_attention_heads": 3,
    "max_position_embeddings": 9,
    "dropout": 0.0,
}
NNLM_FIELDS = {"vocab_size": 23, "context_size": 3, "embedding_size": 5, "hidden_size": 7}
POINTER_FIELDS = {"num_blocks": 2, "memory_size": 6, "pointer": True, "tie_word_embeddings": True}
CONFIG_FACTORIES = {
    "classifier": lambda: TweetTransformerConfig(num_labels=3, pair_buckets=31, **ENCODER_FIELDS),
    "position bias": lambda: TweetTransformerConfig(distance_bias=True, **ENCODER_FIELDS),
    "regression": lambda: TweetTransformerConfig(num_labels=1, **ENCODER_FIELDS),
    "classic": lambda: TweetTransformerConfig(**CLASSIFIER_PRESETS["classic"].config | ENCODER_FIELDS),
    "paper": lambda: NNLMConfig(**NNLM_FIELDS),
    "no hidden units": lambda: NNLMConfig(**NNLM_FIELDS | {"hidden_size": 0}),
    "pointer": lambda: NNLMConfig(**NNLM_FIELDS, **POINTER_FIELDS),
}
INPUT_IDS = torch.tensor([[2, 5, 9, 5, 11, 7, 20]])


def get_auto_class(config):
    return AutoModelForCausalLM if config.model_type == "nnlm" else AutoModelForSequenceClassification
