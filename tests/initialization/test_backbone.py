"""Initializing a classifier from a pretrained backbone."""

import pytest
import torch
from transformers import AutoModel, AutoModelForSequenceClassification, AutoTokenizer, GPT2Config

from tests.helpers import BAD_DRAFT, GOOD_DRAFT, load_weights, make_backbone_spec
from tests.initialization.encoders import ENCODER_VARIANTS, save_encoder
from tweet_models import TweetScorer, UserError, export_onnx, train_classifier, warm_start
from tweet_models.initialization.backbone import PretrainedBackbone
from tweet_models.initialization.builder import ModelInitializer
from tweet_models.tokenization.lexicon import Languages

TEXTS = ["casa agua día", "agua casa haus"] * 2


@pytest.fixture(scope="module", params=ENCODER_VARIANTS)
def encoder_directory(request, tmp_path_factory):
    return save_encoder(tmp_path_factory.mktemp("encoder"), *ENCODER_VARIANTS[request.param])


def get_word_embedding(word, model, tokenizer):
    (token_id,) = tokenizer(word, add_special_tokens=False).input_ids
    assert token_id != tokenizer.unk_token_id
    return model.get_input_embeddings().weight[token_id]


def load_subword_embeddings(text, encoder_directory):
    token_ids = AutoTokenizer.from_pretrained(encoder_directory)(text, add_special_tokens=False).input_ids
    return AutoModel.from_pretrained(encoder_directory).get_input_embeddings().weight[token_ids]


@pytest.mark.slow
def test_unpruned_layers_reproduce_backbone_hidden_states(encoder_directory):
    model, tokenizer = warm_start(TEXTS, encoder=encoder_directory, layers=2)
    backbone = AutoModel.from_pretrained(encoder_directory)
    backbone_tokenizer = AutoTokenizer.from_pretrained(encoder_directory)
    texts = [("casa agua agua día " * 10).strip(), "día casa"]
    for padding_side in ("right", "left"):
        inputs = tokenizer(texts, padding=True, padding_side=padding_side, return_tensors="pt")
        actual = model(**inputs, output_hidden_states=True).hidden_states
        for row, text in enumerate(texts):
            subword_ids = backbone_tokenizer(f" {text}", add_special_tokens=False).input_ids
            input_ids = torch.tensor([[backbone_tokenizer.cls_token_id, *subword_ids]])
            expected = backbone(input_ids, output_hidden_states=True).hidden_states
            is_token = inputs.attention_mask[row].bool()
            for layer in range(3):
                torch.testing.assert_close(actual[layer][row, is_token], expected[layer][0], atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(("word", "surface_form"), [("casa", " casa"), ("día", " día"), ("haus", " Haus")])
def test_single_subword_word_copies_its_embedding(encoder_directory, word, surface_form):
    (expected,) = load_subword_embeddings(surface_form, encoder_directory)
    assert torch.equal(get_word_embedding(word, *warm_start(["agua"], encoder=encoder_directory)), expected)


def test_multi_subword_word_is_the_scaled_sum_of_its_subwords(encoder_directory):
    subword_embeddings = load_subword_embeddings(" aguaito", encoder_directory)
    assert len(subword_embeddings) == 2
    actual = get_word_embedding("aguaito", *warm_start(["aguaito"] * 2, encoder=encoder_directory))
    torch.testing.assert_close(actual, subword_embeddings.sum(0) / 2**0.5)


def test_whole_words_exclude_suffix_subwords(encoder_directory):
    words = PretrainedBackbone.load(make_backbone_spec(encoder_directory)).embedder.whole_words
    assert {"casa", "día", "haus", "!"} <= set(words)
    assert "ito" not in words


def test_multilingual_vocabulary_is_filtered_by_language(tmp_path, monkeypatch):
    monkeypatch.setattr("tweet_models.initialization.builder.MAX_MONOLINGUAL_WORD_COUNT", 1)
    monkeypatch.setattr("tweet_models.initialization.builder.COMMON_WORD_COUNT_WITH_BACKBONE", 1)
    directory = save_encoder(tmp_path, *ENCODER_VARIANTS["bert-sentencepiece"])
    backbone = PretrainedBackbone.load(make_backbone_spec(directory))
    assert {"día", "写真"} & set(ModelInitializer(backbone, languages=Languages(("es",), False)).extra_words) == {"día"}


def test_untokenizable_words_get_distinct_embeddings(bert_directory):
    model, tokenizer = warm_start(["你 好"] * 2, encoder=bert_directory)
    assert not torch.equal(get_word_embedding("你", model, tokenizer), get_word_embedding("好", model, tokenizer))


def test_pruning_constant_units_is_lossless(bert_directory):
    def run_encoder(ffn_keep_ratio):
        backbone = PretrainedBackbone.load(make_backbone_spec(bert_directory)._replace(ffn_keep_ratio=ffn_keep_ratio))
        for index, layer in enumerate(backbone.layers):
            layer.intermediate.dense.weight[index % 2 :: 2] = 0
        model = ModelInitializer(backbone).build(TEXTS, TEXTS, ["a", "b"], {}, attachments=()).model
        return model.config.intermediate_size, model.encoder(torch.tensor([[2, 7, 7, 5]])).last_hidden_state

    (pruned_size, pruned_output), (full_size, full_output) = run_encoder(0.5), run_encoder(1.0)
    assert (pruned_size, full_size) == (20, 40)
    torch.testing.assert_close(pruned_output, full_output)


@pytest.mark.slow
def test_relative_position_bias_trains_and_exports(tweets_csv, tmp_path):
    mpnet, directory = save_encoder(tmp_path / "mpnet", *ENCODER_VARIANTS["mpnet"]), tmp_path / "model"
    assert train_classifier(tweets_csv, directory, preset="max", init_from=mpnet)["test"]["auc"] > 0.8
    assert "encoder.embed_distances.weight" in load_weights(directory)
    texts = ["a", "see our new puppy"]
    onnx_logits = TweetScorer.from_pretrained(export_onnx(directory, tmp_path / "onnx")).logits(texts)
    assert onnx_logits == pytest.approx(TweetScorer.from_pretrained(directory).logits(texts), abs=1e-4)


@pytest.mark.slow
def test_large_encoder_is_saved_in_float16_with_close_logits(bert_directory, tweets_csv, tmp_path, monkeypatch):
    float32_directory, float16_directory = tmp_path / "float32", tmp_path / "float16"
    train_classifier(tweets_csv, float32_directory, init_from=bert_directory, refit=False)
    monkeypatch.setattr("tweet_models.persistence.weights.MAX_FLOAT32_PARAMETER_COUNT", 1_000)
    train_classifier(tweets_csv, float16_directory, init_from=bert_directory, refit=False)
    assert load_weights(float16_directory)["encoder.embed_tokens.weight"].dtype == torch.float16
    assert AutoModelForSequenceClassification.from_pretrained(float16_directory).dtype == torch.float32
    expected = TweetScorer.from_pretrained(float32_directory).logits([GOOD_DRAFT, BAD_DRAFT])
    actual = TweetScorer.from_pretrained(float16_directory).logits([GOOD_DRAFT, BAD_DRAFT])
    assert actual == pytest.approx(expected, abs=1e-3)


def test_unsupported_architecture_error_lists_supported_ones(tmp_path):
    GPT2Config().save_pretrained(tmp_path)
    with pytest.raises(UserError, match=r"gpt2 model.*bert, distilbert, roberta, xlm-roberta, mpnet"):
        warm_start(TEXTS, encoder=tmp_path)


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ({"texts": []}, "texts must be a non-empty list"),
        ({"texts": "a single text"}, "texts must be a non-empty list"),
        ({"texts": TEXTS, "layers": 0}, "layers must be at least 1, got 0"),
    ],
)
def test_warm_start_rejects_invalid_arguments(arguments, expected_message):
    with pytest.raises(UserError, match=expected_message):
        warm_start(**arguments)
