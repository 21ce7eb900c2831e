"""Save a model's weights and tokenizer, and load them strictly."""

from pathlib import Path

import torch
from transformers import PreTrainedModel, PreTrainedTokenizerFast

from tweet_models.arguments import DeviceName
from tweet_models.exceptions import UserError
from tweet_models.models import NNLMForCausalLM, TweetTransformerForSequenceClassification
from tweet_models.persistence.manifest import ArtifactFile
from tweet_models.persistence.model_directory import CLASSIFIER, LANGUAGE_MODEL, ONNX_EXPORT, ModelDirectory, ModelType
from tweet_models.utils.devices import resolve_device
from tweet_models.utils.runtime import suppress_transformers_output

# A classifier with more parameters has its encoder saved in float16. Its config makes it load as float32.
MAX_FLOAT32_PARAMETER_COUNT = 10_000_000
MODEL_CLASSES: dict[ModelType, type[PreTrainedModel]] = {
    CLASSIFIER: TweetTransformerForSequenceClassification,
    LANGUAGE_MODEL: NNLMForCausalLM,
}


def save_model(model: PreTrainedModel, tokenizer: PreTrainedTokenizerFast, directory: Path) -> None:
    """Save `model` and `tokenizer`. A failed write raises `OSError`, whichever library it occurs in."""
    state_dict = model.state_dict()
    if model.num_parameters() > MAX_FLOAT32_PARAMETER_COUNT:
        state_dict |= {name: tensor.half() for name, tensor in state_dict.items() if name.startswith("encoder.")}
    try:
        model.save_pretrained(directory, state_dict=state_dict)
        tokenizer.save_pretrained(directory)
    except Exception as error:  # safetensors and tokenizers identify an I/O error only by Rust's text for it.
        if "(os error " in str(error):
            raise OSError(str(error)) from error
        raise


def load_model(directory: ModelDirectory, device: DeviceName) -> PreTrainedModel:
    """Load the model in float32, or raise `UserError` if a weight is missing, unexpected or not finite.

    `from_pretrained` alone would initialize a missing weight randomly.
    """
    if directory.artifact_type == ONNX_EXPORT:
        hint = "Use the directory that it was exported from."
        raise UserError(f"{directory.path} is an ONNX export.", value=directory.path, hint=hint)
    model_class = MODEL_CLASSES[directory.model_type]
    with directory.wrap_load_errors(ArtifactFile.WEIGHTS), suppress_transformers_output():
        config = model_class.config_class.from_dict(dict(directory.config))
        model, loading_info = model_class.from_pretrained(
            directory.path,
            config=config,
            output_loading_info=True,
            use_safetensors=True,
            dtype=torch.float32,
            disable_mmap=True,  # Mapped weights would change if the file were overwritten.
        )
        if any(loading_info.values()):
            raise ValueError("its tensors don't match config.json")
        if not all(parameter.sum().isfinite() for parameter in model.parameters()):
            raise ValueError("some weights are NaN or infinite")
    return model.to(resolve_device(device))
