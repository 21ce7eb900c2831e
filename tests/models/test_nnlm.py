"""The NNLM's formula, causality, pointer, dropout and generation."""

import math

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, pipeline

from tweet_models import NNLMConfig, NNLMForCausalLM
from tweet_models.models.modeling_nnlm import ByteDropout


def build_nnlm(**config_fields):
    torch.manual_seed(0)
    config = NNLMConfig(vocab_size=17, context_size=3, embedding_size=4, hidden_size=5, **config_fields)
    return NNLMForCausalLM(config).eval()


@pytest.fixture
def pointer_model():
    return build_nnlm(num_blocks=1, memory_size=8, pointer=True, initializer_range=0.5)


def test_logits_match_paper_formula():
    model = build_nnlm()
    assert not model.lm_head.weight[:, 5:].any()
    torch.nn.init.normal_(model.lm_head.weight)
    # The names are the paper's symbols.
    c, (u, w), b = model.embed_tokens.weight, model.lm_head.weight.split([5, 12], dim=1), model.lm_head.bias
    h, d = model.hidden.weight, model.hidden.bias
    input_ids = torch.tensor([[2, 7, 9, 4, 11]])
    output = model(input_ids, labels=input_ids)
    for position, context_ids in [(0, [2, 2, 2]), (1, [2, 2, 7]), (4, [9, 4, 11])]:
        x = c[context_ids].flatten()
        torch.testing.assert_close(output.logits[0, position], b + w @ x + u @ torch.tanh(d + h @ x))
    torch.testing.assert_close(output.loss, -output.logits[0].log_softmax(-1)[range(4), input_ids[0, 1:]].mean())


def test_logits_ignore_future_tokens_and_previous_document(pointer_model):
    input_ids = torch.tensor([[2, 7, 9, 7, 3, 2, 5, 9, 6]])
    logits = pointer_model(input_ids).logits
    for end in range(1, 9):
        torch.testing.assert_close(pointer_model(input_ids[:, :end]).logits, logits[:, :end])
    torch.testing.assert_close(pointer_model(input_ids[:, 5:]).logits, logits[:, 5:])


def test_logits_depend_only_on_window_and_not_on_chunk_length(pointer_model, monkeypatch):
    input_ids = torch.randint(4, 8, (2, 40))
    logits = pointer_model(input_ids).logits
    for end in range(8, 41):
        torch.testing.assert_close(pointer_model(input_ids[:, end - 8 : end]).logits[:, -1], logits[:, end - 1])
    monkeypatch.setattr("tweet_models.models.modeling_nnlm.MAX_CHUNK_LENGTH", 7)
    torch.testing.assert_close(pointer_model(input_ids).logits, logits)


@torch.no_grad()
def test_pointer_adds_weight_of_each_occurrence_to_its_token(pointer_model):
    pointer, input_ids = pointer_model.pointer, torch.tensor([[2, 7, 9, 5, 9, 7]])
    for weight in pointer.parameters():
        weight.zero_()
    pointer.gates.bias[0] = -100
    weights_without_pointer = pointer_model(input_ids).logits[0, -1].exp()
    pointer.gates.bias[0] = -pointer.BASE_LOGIT
    added_weights = pointer_model(input_ids).logits[0, -1].exp() - weights_without_pointer
    expected = torch.zeros(17)
    # The first 9 gets the match bonus, because it follows a 7, as the predicted token does.
    expected[[7, 9, 5]] = torch.tensor([2, 1 + math.exp(1.5), 1])
    torch.testing.assert_close(added_weights, expected, atol=1e-3, rtol=1e-3)


def test_candidates_select_columns_of_full_logits(pointer_model):
    input_ids, candidates = torch.tensor([[2, 7, 9, 7, 5]]), torch.tensor([4, 7, 8, 16])
    expected = pointer_model(input_ids).logits[..., candidates]
    torch.testing.assert_close(pointer_model(input_ids, candidates=candidates).logits, expected)


def test_byte_dropout_drops_expected_fraction_and_preserves_mean():
    torch.manual_seed(0)
    outputs = ByteDropout(0.3)(torch.ones(301, 333))
    assert (outputs == 0).float().mean().item() == pytest.approx(0.3, abs=0.006)
    assert outputs.mean().item() == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize("decoding", [{"do_sample": False}, {"do_sample": False, "num_beams": 3}, {"do_sample": True}])
def test_generation_is_independent_of_use_cache(nnlm_directory, decoding):
    model, tokenizer = (
        AutoModelForCausalLM.from_pretrained(nnlm_directory),
        AutoTokenizer.from_pretrained(nnlm_directory),
    )
    inputs, outputs = tokenizer("come and see", return_tensors="pt"), []
    for use_cache in (True, False):
        torch.manual_seed(0)
        outputs.append(model.generate(**inputs, use_cache=use_cache, **decoding))
    assert torch.equal(*outputs)
    assert outputs[0].shape[1] > 6


def test_generation_pipeline_spaces_words_and_batches_prompts(nnlm_directory):
    generate, prompts = pipeline("text-generation", str(nnlm_directory)), ["Come and", "Good news: we are working"]
    unbatched_texts = [generate(prompt, do_sample=False)[0]["generated_text"] for prompt in prompts]
    batched_texts = [rows[0]["generated_text"] for rows in generate(prompts, do_sample=False, batch_size=2)]
    assert batched_texts == unbatched_texts
    assert unbatched_texts[0].startswith("Come and see our ")
    assert not any(artifact in text for text in unbatched_texts for artifact in ("[", "<", " .", " !", "  "))
