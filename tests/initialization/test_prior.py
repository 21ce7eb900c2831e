"""Fitting, saving and aligning the cross-account prior."""

import json

import numpy as np
import pytest
import torch
from safetensors import safe_open
from safetensors.numpy import load_file

from scripts.prior.corpus import Corpus, iter_bigrams
from tests.helpers import SHARED_DIRECTORY, make_backbone_spec, requires_real_data
from tweet_models import TweetTransformerConfig
from tweet_models.initialization.backbone import PretrainedBackbone
from tweet_models.initialization.prior import Prior, load_builtin_prior
from tweet_models.models.modeling_tweet_transformer import NgramLinear
from tweet_models.persistence.manifest import PRIOR_FILE
from tweet_models.tokenization.tokenizer import BOS, UNK_ID


def read_metadata(path):
    with safe_open(path, "numpy") as file:
        return json.loads(file.metadata()["about"])


def test_fitted_vocabulary_excludes_rare_words_and_handles(tiny_prior_file):
    words = set(Prior.load(tiny_prior_file).words)
    assert {"quorp", "kindly", "<photo>", "@", "by"} <= words
    assert words.isdisjoint({"zwirl", "blorp", "friend", "friend_2", "author0"})


def test_each_component_is_fitted_on_its_own_data(tiny_prior_file):
    prior = Prior.load(tiny_prior_file)
    timeline, wording = (dict(zip(prior.words, weights, strict=False)) for weights in prior.components)
    assert timeline["puppy"] > timeline["[UNK]"] > timeline["quarterly"]
    assert timeline["kindly"] == timeline["[UNK]"]
    assert max(wording, key=wording.get) == "kindly"


def test_alignment_to_a_reordered_vocabulary_preserves_scores():
    prior, tokens = load_builtin_prior(), [BOS, "thank", "you", "zqzq", "!"]
    words = [*prior.words[:4], "zqzq", *prior.words[:3:-1]]
    ngram_layer = NgramLinear(TweetTransformerConfig(vocab_size=len(words), pair_buckets=2**22))
    aligned = prior.align_to_vocabulary(words, ngram_layer, None)
    ngram_layer.weight.data = torch.from_numpy(aligned.components.ngram.toarray().T)
    input_ids = torch.tensor([[words.index(token) for token in tokens]])

    bigrams = [(prior.words[first], prior.words[second], distance) for first, second, distance in prior.bigrams]
    features = [prior.words.index(token) if token != "zqzq" else UNK_ID for token in tokens]
    features += [len(prior.words) + bigrams.index(bigram) for bigram in iter_bigrams(tokens) if bigram in bigrams]
    assert len(features) > len(tokens) + 3
    expected = prior.components[:, features].sum(axis=1) / len(tokens) ** 0.5
    assert ngram_layer(input_ids, input_ids > 0)[0].tolist() == pytest.approx(expected, abs=1e-5)


def test_head_applies_only_to_the_backbone_it_was_fitted_on(tiny_prior_file, bert_directory):
    prior, spec = Prior.load(tiny_prior_file), make_backbone_spec(bert_directory)
    original, modified = PretrainedBackbone.load(spec), PretrainedBackbone.load(spec)
    modified.layers[0].output.dense.bias += 0.1
    unpruned = PretrainedBackbone.load(spec._replace(ffn_keep_ratio=1.0))
    ngram_layer = NgramLinear(TweetTransformerConfig(vocab_size=len(prior.words), pair_buckets=100))
    head_sizes = [
        prior.align_to_vocabulary(prior.words, ngram_layer, backbone).components.head.shape[1]
        for backbone in (original, modified, unpruned, None)
    ]
    assert head_sizes == [24, 0, 0, 0]


def test_builtin_file_is_small_and_finite():
    assert PRIOR_FILE.stat().st_size <= 5_000_000
    assert all(np.isfinite(tensor).all() for tensor in load_file(PRIOR_FILE).values())


def test_save_reproduces_the_keys_and_values_of_the_builtin_file(tmp_path):
    path = tmp_path / "prior.safetensors"
    load_builtin_prior().save(path)
    assert read_metadata(path) == read_metadata(PRIOR_FILE)
    np.testing.assert_equal(load_file(path), load_file(PRIOR_FILE))


@pytest.mark.slow
@requires_real_data
def test_builtin_vocabulary_matches_the_corpus():
    corpus, prior = Corpus.read(SHARED_DIRECTORY / "data"), load_builtin_prior()
    lexicon = corpus.timelines.lexicon | corpus.pairs.lexicon
    assert (prior.words, len(prior.bigrams)) == (lexicon.words, len(lexicon.bigrams))
