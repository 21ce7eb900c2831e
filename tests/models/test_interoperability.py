"""Features that users expect because BERT and GPT-2 have them: pipelines, attentions, `inputs_embeds` and PEFT."""

import peft
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F
from transformers import AutoModel, pipeline

from tests.helpers import BLOCK_PACKAGE_IMPORT, GOOD_DRAFT, make_backbone_spec, run_python
from tests.models.tiny_configs import ENCODER_FIELDS, INPUT_IDS, get_auto_class
from tweet_models import TweetScorer, TweetTransformerConfig, train_tokenizer
from tweet_models.initialization.backbone import PretrainedBackbone
from tweet_models.models.modeling_utils import NO_TOKEN_ID, convert_embeddings_to_token_ids


def build_classifier(**config_fields):
    torch.manual_seed(0)
    config = TweetTransformerConfig(**ENCODER_FIELDS, **config_fields)
    return get_auto_class(config).from_config(config).eval()


@pytest.mark.parametrize(
    ("labels", "problem_type", "loss_function", "expected_score_sum"),
    [
        ([2], "single_label_classification", F.cross_entropy, 1),
        ([[1.0, 0.0, 1.0]], "multi_label_classification", F.binary_cross_entropy_with_logits, 3),
        ([[6.06]], "regression", F.mse_loss, 6),
    ],
)
def test_labels_determine_problem_type_for_pipeline_and_scorer(
    labels, problem_type, loss_function, expected_score_sum, tmp_path
):
    model, labels = build_classifier(num_labels=1 if problem_type == "regression" else 3), torch.tensor(labels)
    model.classifier.bias.data += 6
    output = model(INPUT_IDS, labels=labels)
    torch.testing.assert_close(output.loss, loss_function(output.logits, labels))
    assert model.config.problem_type == problem_type

    model.save_pretrained(tmp_path)
    train_tokenizer(["a b a b"]).save_pretrained(tmp_path)
    scores = {row["label"]: row["score"] for row in pipeline("text-classification", tmp_path)("a", top_k=None)}
    assert TweetScorer.from_pretrained(tmp_path).predict("a")[0]["probabilities"] == pytest.approx(scores)
    assert sum(scores.values()) == pytest.approx(expected_score_sum, abs=0.5)


def test_cli_prints_regression_output_as_number(run_cli, tmp_path):
    model = build_classifier(num_labels=1)
    model.classifier.weight.data.zero_()
    model.classifier.bias.data.fill_(6.06)
    model.save_pretrained(tmp_path)
    train_tokenizer(["a b a b"]).save_pretrained(tmp_path)
    assert run_cli("predict", tmp_path, "a").startswith("6.06 LABEL_0  a")
    assert "%" not in run_cli("compare", tmp_path, "a", "b") + run_cli("explain", tmp_path, "a b")


@pytest.mark.parametrize("model", ["classifier", "position bias"], indirect=True)
def test_output_attentions_reproduce_attention_output(model):
    padded_ids = F.pad(INPUT_IDS, (0, 2))
    output = model(padded_ids, output_attentions=True, output_hidden_states=True)
    (weights,), attention = output.attentions, model.encoder.blocks[0].attention
    assert weights.shape == (1, 3, 9, 9)
    assert not weights[..., 7:].any()
    block_input, attention_mask = output.hidden_states[0], model.encoder.build_attention_mask(padded_ids != 0)
    values = attention.qkv(block_input)[..., 24:].unflatten(-1, (3, 4)).transpose(1, 2)
    expected = attention.output((weights @ values).transpose(1, 2).flatten(2))
    torch.testing.assert_close(attention(block_input, attention_mask), expected)
    assert model(INPUT_IDS).attentions is None


@pytest.mark.parametrize("model", ["classifier", "pointer"], indirect=True)
def test_activation_checkpointing_gives_same_gradients(model):
    forward_calls, gradients = [], []
    up_projection = next(module for name, module in model.named_modules() if name.endswith(".up"))
    up_projection.register_forward_hook(lambda *_: forward_calls.append(1))
    for _ in range(2):
        model.train().zero_grad()
        model(INPUT_IDS).logits.square().sum().backward()
        gradients.append([weight.grad.clone() for weight in model.parameters()])
        model.activation_checkpointing_enable()
    assert len(forward_calls) == 3  # The second pass recomputes the block.
    torch.testing.assert_close(*gradients)


def test_inputs_embeds_give_same_logits_as_input_ids(model):
    embeddings = model.get_input_embeddings()(INPUT_IDS)
    torch.testing.assert_close(model(inputs_embeds=embeddings).logits, model(INPUT_IDS).logits)


@given(st.lists(st.integers(0, 499), min_size=1), st.sampled_from([torch.float32, torch.bfloat16]))
def test_only_exact_embeddings_convert_to_token_ids(token_ids, dtype):
    table = torch.randn(500, 12, generator=torch.Generator().manual_seed(0)).to(dtype)
    assert convert_embeddings_to_token_ids(table[token_ids], table).tolist() == token_ids
    assert set(convert_embeddings_to_token_ids(table[token_ids] / 2, table).tolist()) == {NO_TOKEN_ID}


def test_words_with_same_subwords_have_distinct_half_precision_embeddings(bert_directory):
    embedder = PretrainedBackbone.load(make_backbone_spec(bert_directory)).embedder
    table = embedder.embed_words(["<url>", "link", "café", "cafe"]).half()
    assert convert_embeddings_to_token_ids(table, table).tolist() == [0, 1, 2, 3]
    torch.testing.assert_close(table[0], table[1], atol=0.002, rtol=0)


@pytest.mark.parametrize("method", ["lora", "prompt"])
@pytest.mark.parametrize("model", ["classifier", "pointer"], indirect=True)
def test_peft_adapter_trains_and_reloads(model, method, tmp_path):
    is_lm, input_ids = model.config.model_type == "nnlm", INPUT_IDS[:, :5]
    task_type, labels = ("CAUSAL_LM", input_ids) if is_lm else ("SEQ_CLS", torch.tensor([1]))
    prompt_sizes = {"token_dim": 5, "num_layers": 1, "num_attention_heads": 1} if is_lm else {}
    peft_config = {
        "lora": peft.LoraConfig(task_type=task_type, r=2, target_modules="all-linear"),
        "prompt": peft.PromptTuningConfig(task_type=task_type, num_virtual_tokens=2, **prompt_sizes),
    }[method]
    model.save_pretrained(tmp_path / "base")
    peft_model = peft.get_peft_model(model, peft_config)
    inputs = {"input_ids": input_ids, "attention_mask": input_ids > 0}
    adapter_weights = [weight for name, weight in peft_model.named_parameters() if method in name]
    optimizer, losses = torch.optim.Adam(adapter_weights, lr=0.02), []
    for _ in range(20):
        optimizer.zero_grad()
        losses.append(peft_model(**inputs, labels=labels).loss)
        losses[-1].backward()
        optimizer.step()
    assert losses[-1] < losses[0] - 0.01

    peft_model.save_pretrained(tmp_path / "adapter")
    base_model = get_auto_class(model.config).from_pretrained(tmp_path / "base")
    reloaded = peft.PeftModel.from_pretrained(base_model, tmp_path / "adapter")
    reloaded = reloaded.merge_and_unload() if method == "lora" else reloaded
    torch.testing.assert_close(reloaded(**inputs).logits, peft_model.eval()(**inputs).logits, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("model", ["paper", "no hidden units"], indirect=True)
def test_nnlm_last_hidden_state_is_lm_head_input(model, tmp_path):
    output = model(INPUT_IDS, output_hidden_states=True)
    torch.testing.assert_close(model.lm_head(output.hidden_states[-1]), output.logits)
    torch.testing.assert_close(output.hidden_states[0][0, -1], model.embed_tokens(INPUT_IDS[0, -3:]).flatten())
    model.save_pretrained(tmp_path)
    base_output = AutoModel.from_pretrained(tmp_path)(INPUT_IDS, output_hidden_states=True)
    torch.testing.assert_close(base_output.hidden_states, output.hidden_states)


@pytest.mark.slow
def test_nnlm_feature_extraction_runs_without_package(nnlm_directory, writer):
    code = f"""{BLOCK_PACKAGE_IMPORT}
from transformers import pipeline
extract_features = pipeline("feature-extraction", sys.argv[1], trust_remote_code=True)
print(*extract_features(sys.argv[2])[0][-1])"""
    input_ids = torch.tensor([writer.tokenizer.encode(GOOD_DRAFT).ids], device=writer.model.device)
    expected = writer.model(input_ids, output_hidden_states=True).hidden_states[-1][0, -1].tolist()
    assert list(map(float, run_python(code, nnlm_directory, GOOD_DRAFT).split())) == pytest.approx(expected, abs=1e-4)
