"""`train_nnlm`, its sampled softmax and its temperature scaling."""

import pytest
import torch
from torch.nn import functional as F
from transformers import AutoModelForCausalLM, AutoTokenizer

from tests.helpers import read_report
from tweet_models import NNLMConfig, NNLMForCausalLM, TweetWriter, UserError, train_nnlm
from tweet_models.training.nnlm.presets import NNLM_PRESETS, CorpusSize
from tweet_models.training.nnlm.train import TemperatureScaling, sample_token_ids

SENTENCES = [
    "The cat is walking in the bedroom",
    "A dog was running in a room",
    "The cat is running in a room",
    "A dog is walking in a bedroom",
    "The dog was walking in the room",
]


@pytest.mark.slow
def test_toy_preset_predicts_last_word_of_each_sentence(tmp_path):
    model_path = tmp_path / "model"
    (tmp_path / "toy.txt").write_text("\n".join(SENTENCES))
    train_nnlm(tmp_path / "toy.txt", model_path, preset="toy")
    model, tokenizer = AutoModelForCausalLM.from_pretrained(model_path), AutoTokenizer.from_pretrained(model_path)
    prefixes = [sentence.rsplit(" ", 1)[0] for sentence in SENTENCES]
    expected = ["bedroom", "room", "room", "bedroom", "room"]
    predicted_ids = model(**tokenizer(prefixes, return_tensors="pt")).logits[:, -1].argmax(-1)
    assert tokenizer.convert_ids_to_tokens(predicted_ids) == expected
    writer = TweetWriter.from_pretrained(model_path)
    assert [writer.suggest(prefix)[0]["word"] for prefix in prefixes] == expected
    assert model.config.hidden_size == 14


def test_sampled_softmax_denominator_is_unbiased():
    torch.manual_seed(0)
    weights, targets = 1 / torch.arange(1.0, 3_001), torch.tensor([5, 2_999])
    terms = weights * torch.rand(3_000)
    samples = [sample_token_ids(weights, targets, 400) for _ in range(300)]
    assert all(len(ids) == 400 and torch.isin(targets, ids).all() for ids, _ in samples)
    estimate = torch.stack([(terms[ids] / log_probabilities.exp()).sum() for ids, log_probabilities in samples]).mean()
    assert estimate.item() == pytest.approx(terms.sum().item(), rel=0.005)


def test_report_has_neural_ngram_and_mixture_perplexities(nnlm_directory):
    metrics = read_report(nnlm_directory)["test"]
    # The n-gram model is nearly optimal on this synthetic text, so at best the mixture matches its better component.
    assert metrics["perplexity"] <= 1.002 * min(metrics["neural"], metrics["ngram"])
    assert max(metrics["neural"], metrics["ngram"]) < 10
    assert "Samples" in (nnlm_directory / "report.html").read_text("utf-8")


@pytest.mark.slow
def test_fixed_vocabulary_with_single_line_corpus(tmp_path):
    (tmp_path / "book.txt").write_text("The U.S. <unk> rare " * 200)
    (tmp_path / "vocab.txt").write_text("<unk>\nThe\nU.S.\nunused\n")
    options = {"pretokenized": True, "vocab": str(tmp_path / "vocab.txt"), "preset": "paper", "hidden": 0}
    report = train_nnlm(tmp_path / "book.txt", tmp_path / "model", **options)
    assert TweetWriter.from_pretrained(tmp_path / "model").words[4:] == ["The", "U.S.", "unused"]
    assert report["test"]["oov_rate"] == pytest.approx(0.5, abs=0.03)


@pytest.mark.parametrize(("text", "message"), [("", "empty"), ("\n \n", "empty"), ("one line", "too short")])
def test_empty_or_short_corpus_is_rejected(tmp_path, text, message):
    (tmp_path / "text.txt").write_text(text)
    with pytest.raises(UserError, match=message):
        train_nnlm(tmp_path / "text.txt", tmp_path / "model")


def test_temperature_scaling_corrects_overconfidence():
    torch.manual_seed(0)
    config = NNLMConfig(vocab_size=20, embedding_size=8, hidden_size=8, num_blocks=1, initializer_range=0.7)
    model, ids = NNLMForCausalLM(config).eval().requires_grad_(False), torch.randint(4, 20, (4, 50))
    true_probabilities, expected_weight = model(ids).logits.softmax(-1).flatten(0, 1), model.project.weight.clone()
    for weight in model.project.parameters():
        weight /= 0.8

    def compute_perplexity():
        return F.cross_entropy(model(ids).logits.flatten(0, 1), true_probabilities).exp().item()

    scaling = TemperatureScaling.fit(model, compute_perplexity)
    scaling.fold_into(model)
    assert scaling.perplexity == pytest.approx(compute_perplexity(), rel=0.01)
    torch.testing.assert_close(model.project.weight, expected_weight, rtol=0.03, atol=0)


def test_generation_does_not_repeat_trigram_of_prompt(writer):
    prompt = "come and see our new puppy come and see our new puppy come and see"
    for text in writer.generate(prompt, count=20, seed=0, temperature=0.5):
        assert not text.removeprefix(prompt).lower().startswith(" our")


def test_max_preset_trains_fewer_epochs_when_words_recur_less():
    get_epochs = NNLM_PRESETS["max"].method.get_epochs
    sizes = [CorpusSize(1_000_000, vocabulary_size) for vocabulary_size in (50_000, 20_000, 5_000)]
    assert [get_epochs(size) for size in sizes] == [8, 8.7, 16]


def test_best_score_is_the_validation_score_of_the_best_step(nnlm_directory, classifier_directory):
    for directory in (nnlm_directory, classifier_directory):
        history = read_report(directory)["training"]
        assert history["best_score"] == dict(history["validation"])[history["best_step"]] > 0
