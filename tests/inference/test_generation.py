"""The Kneser-Ney model and `TweetWriter`."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers import BAD_DRAFT, GOOD_DRAFT, SHARED_DIRECTORY, requires_real_data
from tweet_models import TweetWriter, UserError, train_tokenizer
from tweet_models.data.loading import iter_documents
from tweet_models.inference import generation
from tweet_models.inference.kneser_ney import KneserNey
from tweet_models.tokenization.tokenizer import BOS_ID, EOS_ID, encode_texts, load_backend_tokenizer

CORPUS_STRATEGY = st.lists(st.lists(st.integers(4, 8), max_size=12), min_size=1, max_size=20)


def build_token_stream(documents):
    return np.array([token_id for document in documents for token_id in (BOS_ID, *document, EOS_ID)])


def test_kneser_ney_matches_hand_computed_probability():
    # Tokens 4, 5 and EOS have continuation counts of 1, 2 and 1. The fallback discounts are 0.5, 1 and 1.5.
    ngrams = KneserNey.fit(build_token_stream([[4, 5], [5]]), 6)
    unigram_probability = (1 - 0.5) / 4 + (0.5 + 1 + 0.5) / 4 / 4
    assert ngrams.score(np.array([BOS_ID, 4]))[0] == pytest.approx([(1 - 0.5) / 2 + 0.5 * unigram_probability])


@given(CORPUS_STRATEGY, st.lists(st.integers(4, 9), max_size=7))
def test_kneser_ney_distribution_sums_to_one(corpus, history):
    ngrams, history = KneserNey.fit(build_token_stream(corpus), 10), np.array([BOS_ID, *history])
    probabilities, _ = ngrams.predict_next_token(history)
    assert probabilities.sum() == pytest.approx(1, abs=1e-5)
    assert ngrams.score(np.r_[history, 9])[0][-1] == pytest.approx(probabilities[9])
    assert probabilities[9] > 0


def test_mixture_weights_favor_better_model_per_context_length():
    ngrams, context_lengths = KneserNey.fit(build_token_stream([[4]]), 5), np.repeat([0, 4], 100)
    neural, ngram = np.where(context_lengths, 0.2, 0.1), np.where(context_lengths, 0.9, 0.01)
    ngrams.fit_mixture_weights(neural, ngram, context_lengths)
    assert ngrams.mix(neural, ngram, context_lengths) == pytest.approx(np.maximum(neural, ngram), rel=0.02)


@requires_real_data
def test_kneser_ney_matches_published_penn_treebank_perplexity():
    splits = [list(iter_documents(SHARED_DIRECTORY / f"data/corpora/ptb/{name}.txt")) for name in ("train", "test")]
    trained_tokenizer = train_tokenizer(splits[0], style="pretokenized", min_count=1)
    tokenizer = load_backend_tokenizer(trained_tokenizer.backend_tokenizer.to_str())
    train, test = (np.concatenate(list(generation.iter_token_chunks(tokenizer, split))) for split in splits)
    probabilities = KneserNey.fit(train, tokenizer.get_vocab_size()).score(test)[0][test[1:] != BOS_ID]
    assert np.exp(-np.log(probabilities).mean()) == pytest.approx(141.2, rel=0.02)


def test_perplexity_matches_model_loss_and_next_token_distributions(writer):
    text = "come and see our zzz poster"
    input_ids = torch.tensor([[*encode_texts(writer.tokenizer, [text])[0], EOS_ID]], device=writer.model.device)
    distributions = np.array([writer.distribution(" ".join(text.split()[:length])) for length in range(7)])
    result = writer.perplexity(text)
    assert distributions.sum(axis=1) == pytest.approx([1] * 7, abs=1e-5)
    assert (result["tokens"], result["oov_rate"]) == (7, 1 / 7)
    assert result["neural"] == pytest.approx(writer.model(input_ids, labels=input_ids).loss.exp().item(), rel=1e-4)
    token_probabilities = distributions[np.arange(7), input_ids[0, 1:].tolist()]
    assert result["perplexity"] == pytest.approx(np.exp(-np.log(token_probabilities).mean()), rel=1e-4)


@pytest.mark.parametrize(("character_count", "batch_size"), [(1, 1), (50, 7)])
def test_perplexity_is_independent_of_chunk_sizes(writer, monkeypatch, character_count, batch_size):
    texts = [GOOD_DRAFT, f"{GOOD_DRAFT}\n{BAD_DRAFT} " * 6, "", BAD_DRAFT]
    expected_total, expected_by_text = writer.perplexity(texts), [writer.perplexity(text) for text in texts]
    monkeypatch.setattr(generation, "CHUNK_CHARACTER_COUNT", character_count)
    monkeypatch.setattr(generation, "SEGMENT_CHARACTER_COUNT", character_count)
    monkeypatch.setattr(generation, "POSITION_BATCH_SIZE", batch_size)
    assert writer.perplexity(texts) == pytest.approx(expected_total, rel=1e-4)
    assert list(writer.perplexities(texts)) == [pytest.approx(expected, rel=1e-4) for expected in expected_by_text]


def test_perplexity_without_ngrams_equals_neural_perplexity(writer):
    result = TweetWriter(writer.model, writer.tokenizer).perplexity(GOOD_DRAFT)
    assert result["ngram"] is None
    assert result["perplexity"] == result["neural"] == writer.perplexity(GOOD_DRAFT)["neural"]


def test_suggest_returns_next_words_and_completions(writer, scorer):
    assert writer.suggest("Come and")[0]["text"] == "Come and see"
    completion = writer.suggest("Here is our new Pu", complete=True, scorer=scorer)[0]
    assert (completion["word"], completion["text"]) == ("puppy", "Here is our new Puppy")
    assert completion["effect"] > 0
    assert writer.suggest("zzzz", complete=True) == []


def test_generate_is_reproducible_and_omits_special_tokens(writer):
    texts = writer.generate("Come and ", count=3, seed=1)
    assert texts == writer.generate("Come and ", count=3, seed=1)
    assert all(text.startswith("Come and ") and "[" not in text and "  " not in text for text in texts)
    assert len(set(writer.generate(count=2, temperature=0))) == 2


def test_neighbor_similarity_matches_saved_vectors(writer, tmp_path):
    writer.save_vectors(tmp_path / "vectors.txt")
    header, *rows = (line.split(" ") for line in (tmp_path / "vectors.txt").read_text("utf-8").splitlines())
    assert header == [str(len(rows)), "16"]
    vectors = {row[0]: np.array(row[1:], float) for row in rows}
    nearest = writer.neighbors("Spring")[0]
    query_vector, nearest_vector = vectors["spring"], vectors[nearest["word"]]
    cosine = query_vector @ nearest_vector / np.linalg.norm(query_vector) / np.linalg.norm(nearest_vector)
    assert nearest["similarity"] == pytest.approx(cosine, abs=1e-4)
    with pytest.raises(UserError, match="not a word"):
        writer.neighbors("zzzz")
