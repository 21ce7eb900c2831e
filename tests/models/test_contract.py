"""The contract of every Hugging Face model, on tiny configs: saving, padding, resizing and `Trainer`."""

import pytest
import torch
from datasets import Dataset
from torch.nn import functional as F
from transformers import AutoModel, DataCollatorForLanguageModeling, Trainer, TrainingArguments

from tests.helpers import has_same_weights
from tests.models.tiny_configs import INPUT_IDS, get_auto_class
from tweet_models import train_tokenizer
from tweet_models.models.modeling_tweet_transformer import ConvLinear
from tweet_models.models.saved_format import FORMAT_VERSION


def build_stock_trainer(model, output_dir, **training_args):
    """Return an unmodified `Trainer` over 16 short texts."""
    texts = [" ".join("abcdefg"[(row * index) % 7] for index in range(2 + row % 5)) for row in range(16)]
    tokenizer, is_lm = train_tokenizer(texts), model.config.model_type == "nnlm"
    columns = dict(tokenizer(texts))
    if not is_lm:
        columns["label"] = [row % 2 if model.config.num_labels > 1 else row / 16 for row in range(16)]
    args = TrainingArguments(
        output_dir, use_cpu=True, report_to="none", disable_tqdm=True, learning_rate=0.01, **training_args
    )
    collator = DataCollatorForLanguageModeling(tokenizer, mlm=False) if is_lm else None
    return Trainer(model, args, collator, Dataset.from_dict(columns), processing_class=tokenizer)


def clone_weights(model):
    return {name: weight.clone() for name, weight in model.state_dict().items()}


def test_save_and_load_preserves_every_weight(model, tmp_path):
    model.save_pretrained(tmp_path)
    reloaded = get_auto_class(model.config).from_pretrained(tmp_path)
    torch.testing.assert_close(reloaded.state_dict(), model.state_dict(), rtol=0, atol=0)
    assert torch.equal(reloaded(INPUT_IDS).logits, model(INPUT_IDS, return_dict=False)[0])


@pytest.mark.parametrize("padding", [(2, 0), (0, 2)], ids=["left", "right"])
def test_masked_padding_does_not_change_logits(model, padding):
    attention_mask = F.pad(torch.ones_like(INPUT_IDS), padding)
    logits = model(F.pad(INPUT_IDS, padding, value=13), attention_mask).logits
    unpadded_logits = logits[attention_mask.bool()][None] if logits.ndim == 3 else logits
    torch.testing.assert_close(unpadded_logits, model(INPUT_IDS).logits)


def test_resize_token_embeddings_preserves_existing_logits(model, tmp_path):
    expected = model(INPUT_IDS).logits
    model.resize_token_embeddings(30, mean_resizing=False)
    model.save_pretrained(tmp_path)
    reloaded = get_auto_class(model.config).from_pretrained(tmp_path)
    torch.testing.assert_close(reloaded(INPUT_IDS).logits[..., : expected.shape[-1]], expected)
    assert reloaded(torch.tensor([[2, 29]])).logits.isfinite().all()


def test_newer_format_version_is_rejected(model, tmp_path):
    model.save_pretrained(tmp_path)
    with pytest.raises(ValueError, match="newer"):
        get_auto_class(model.config).from_pretrained(tmp_path, format_version=FORMAT_VERSION + 1)


def test_stock_trainer_updates_every_weight_and_resumes_exactly(model, tmp_path):
    initial_weights = clone_weights(model)
    training_args = {"max_steps": 4, "save_steps": 2, "per_device_train_batch_size": 4}
    build_stock_trainer(model, tmp_path / "full", **training_args).train()
    assert not [name for name, weight in model.state_dict().items() if torch.equal(weight, initial_weights[name])]
    checkpoint = str(tmp_path / "full/checkpoint-2")
    build_stock_trainer(model, tmp_path / "resumed", **training_args).train(resume_from_checkpoint=checkpoint)
    assert has_same_weights(tmp_path / "full/checkpoint-4", tmp_path / "resumed/checkpoint-4")


@pytest.mark.parametrize("model", ["classifier", "pointer"], indirect=True)
def test_gradient_accumulation_matches_full_batch(model, tmp_path):
    initial_weights = clone_weights(model)
    for name, step_count in (("full", 1), ("accumulated", 4)):
        model.load_state_dict(initial_weights)
        batching = {"per_device_train_batch_size": 16 // step_count, "gradient_accumulation_steps": step_count}
        build_stock_trainer(model, tmp_path / name, max_steps=1, optim="sgd", max_grad_norm=0, **batching).train()
    assert has_same_weights(tmp_path / "full/checkpoint-1", tmp_path / "accumulated/checkpoint-1", 1e-6)


@pytest.mark.parametrize("model", ["classifier"], indirect=True)
def test_auto_model_loads_encoder_from_classifier_and_truncates_long_input(model, tmp_path):
    model.save_pretrained(tmp_path)
    long_ids = INPUT_IDS.repeat(1, 3)
    output = AutoModel.from_pretrained(tmp_path)(long_ids)
    torch.testing.assert_close(output.pooler_output, model.encoder(long_ids[:, :9]).last_hidden_state.mean(1))
    torch.testing.assert_close(model(long_ids).logits, model(long_ids[:, :9]).logits)


@pytest.mark.parametrize("bias", [True, False])
def test_convolution_matches_linear_layer(bias, monkeypatch):
    torch.manual_seed(0)
    layer, inputs = ConvLinear(96, 200, bias=bias).eval(), torch.randn(40, 96, 30).transpose(1, 2)
    outputs = []
    for use_convolution in (True, False):
        monkeypatch.setattr("tweet_models.models.modeling_tweet_transformer.HAS_MKL_AND_ONEDNN", use_convolution)
        outputs.append(layer(inputs))
        assert layer._should_convolve(inputs) == use_convolution
    torch.testing.assert_close(*outputs)
