"""Validation of the two configs, and the restrictions on the modules that are copied into saved models."""

import ast
import sys

import pytest
from huggingface_hub.errors import StrictDataclassError
from transformers import AutoConfig

from tests.helpers import ROOT
from tests.models.tiny_configs import get_auto_class
from tweet_models import NNLMConfig, TweetTransformerConfig

SAVED_CONFIGS = sorted(ROOT.glob("tests/fixtures/format-*/*/config.json"))
COPIED_MODULES = sorted(ROOT.glob("tweet_models/models/[!_]*.py"))


@pytest.mark.parametrize("config_class", [NNLMConfig, TweetTransformerConfig])
def test_field_types_are_validated(config_class):
    config = config_class(dropout=0, initializer_range=1, pad_token_id=None)
    with pytest.raises(StrictDataclassError, match="hidden_size"):
        config_class(hidden_size="8")
    with pytest.raises(StrictDataclassError, match="dropout"):
        config.dropout = None


@pytest.mark.parametrize("config_class", [NNLMConfig, TweetTransformerConfig])
def test_every_field_is_documented(config_class):
    assert [name for name in config_class.__annotations__ if f"    {name}: " not in config_class.__doc__] == []


@pytest.mark.parametrize("path", SAVED_CONFIGS, ids=lambda path: "/".join(path.parts[-3:-1]))
def test_saved_configs_pass_validation(path):
    AutoConfig.from_pretrained(path.parent).check()


@pytest.mark.parametrize(
    ("config_class", "overrides", "message"),
    [
        (NNLMConfig, {"context_size": 0}, "context_size must be at least 1, got 0"),
        (NNLMConfig, {"hidden_size": 0, "num_blocks": 1}, "without hidden units"),
        (NNLMConfig, {"pointer": True}, "requires a memory_size"),
        (NNLMConfig, {"tie_word_embeddings": True}, "requires num_blocks"),
        (TweetTransformerConfig, {"hidden_size": 10}, r"multiple of num_attention_heads \(4\), got 10"),
    ],
)
def test_model_constructor_rejects_invalid_overrides(config_class, overrides, message):
    config = config_class.from_dict({"vocab_size": 9}, **overrides)
    with pytest.raises(ValueError, match=message):
        get_auto_class(config).from_config(config)


@pytest.mark.parametrize("path", COPIED_MODULES, ids=lambda path: path.name)
def test_copied_modules_use_python_3_11_syntax_and_only_allowed_imports(path):
    module_names = set()
    for node in ast.walk(ast.parse(path.read_bytes(), feature_version=(3, 11))):
        if isinstance(node, ast.Import):
            module_names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom) and not (node.level == 1 and node.module):
            module_names.add(node.module or ".")
    package_names = {name.partition(".")[0] for name in module_names}
    assert package_names - sys.stdlib_module_names <= {"torch", "transformers", "huggingface_hub"}
