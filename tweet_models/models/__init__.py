"""The classifier and the language model. Importing this package registers both with the `Auto` classes.

The other modules of this package are copied into every saved model directory. They must run on Python 3.11 and
may import only torch, transformers, huggingface_hub and, in the form `from .sibling import Name`, each other.
"""

from transformers import AutoConfig, AutoModel, AutoModelForCausalLM, AutoModelForSequenceClassification

from .configuration_nnlm import NNLMConfig
from .configuration_tweet_transformer import TweetTransformerConfig
from .modeling_nnlm import NNLMForCausalLM, NNLMModel
from .modeling_tweet_transformer import TweetTransformerForSequenceClassification, TweetTransformerModel

__all__ = [
    "NNLMConfig",
    "NNLMForCausalLM",
    "NNLMModel",
    "TweetTransformerConfig",
    "TweetTransformerForSequenceClassification",
    "TweetTransformerModel",
]

for _config_class in (TweetTransformerConfig, NNLMConfig):
    AutoConfig.register(_config_class.model_type, _config_class)
    _config_class.register_for_auto_class()

for _auto_class, _model_class in (
    (AutoModel, TweetTransformerModel),
    (AutoModelForSequenceClassification, TweetTransformerForSequenceClassification),
    (AutoModel, NNLMModel),
    (AutoModelForCausalLM, NNLMForCausalLM),
):
    _auto_class.register(_model_class.config_class, _model_class)
    _model_class.register_for_auto_class(_auto_class.__name__)
