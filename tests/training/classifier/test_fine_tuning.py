"""`TwoBranchModel`: loading a ridge solution, freezing parameters and folding in the calibration."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tweet_models import TweetTransformerConfig, TweetTransformerForSequenceClassification
from tweet_models.data.table import PairwiseLayout, PointwiseLayout
from tweet_models.evaluation.calibration import Calibration
from tweet_models.inference.backends import build_torch_backend
from tweet_models.models.modeling_tweet_transformer import NgramLinear
from tweet_models.training.classifier.features import Features
from tweet_models.training.classifier.fine_tuning import TwoBranchModel
from tweet_models.training.classifier.ridge import RidgeSolver

VOCABULARY = ["[PAD]", "[UNK]", "[BOS]", "[EOS]", "dog", "bites", "man", "a", "secret"]
BOS, DOG, BITES, MAN, A, SECRET = 2, 4, 5, 6, 7, 8
# The two texts have the same words in a different order.
POSITIVE, NEGATIVE = [BOS, A, MAN, BITES, DOG, A], [BOS, A, DOG, BITES, MAN, A]


def fit_ridge(ids, labels, *, is_pretrained=False, layout=None, encoder_weight=1.0):
    """Return a tiny model that holds the ridge solution, and the solution's logits for `ids`."""
    torch.manual_seed(0)
    config = TweetTransformerConfig(vocab_size=len(VOCABULARY), hidden_size=8, pair_buckets=5_000, dropout=0.0)
    model = TweetTransformerForSequenceClassification(config)
    branches = TwoBranchModel(model, encoder_weight=encoder_weight, is_pretrained=is_pretrained)
    features = Features.from_token_ids(ids, model.direct, branches.encode(ids), cluster_ids=np.arange(len(ids)))
    solution = RidgeSolver(VOCABULARY, features, np.eye(2)[labels], layout or PointwiseLayout()).solve(1.0)
    branches.load_ridge_solution(solution)
    return branches, features.ngram_counts @ solution.ngram + features.pooled @ solution.head + solution.bias


@pytest.mark.slow
@given(st.lists(st.lists(st.integers(DOG, SECRET), max_size=6), min_size=2, max_size=12), st.booleans())
def test_model_logits_match_ridge_solution(texts, is_pretrained):
    ids = [[BOS, *words] for words in texts]
    branches, ridge_logits = fit_ridge(ids, np.arange(len(ids)) % 2, is_pretrained=is_pretrained)
    model_logits = build_torch_backend(branches.model)(ids)
    assert model_logits == pytest.approx(ridge_logits, abs=1e-3)
    assert branches.compute_logits_from_pooled(ids, branches.encode(ids)) == pytest.approx(model_logits, abs=1e-6)


def test_bigrams_distinguish_word_order():
    _, logits = fit_ridge([POSITIVE, NEGATIVE] * 10, [1, 0] * 10)
    assert logits[:2].argmax(axis=1).tolist() == [1, 0]
    assert np.ptp(logits[:2], axis=1).min() > 1


@pytest.mark.parametrize("post_count", [1, 4, 5])
def test_bigram_needs_five_posts_for_nonzero_weight(post_count):
    rare_ids = torch.tensor([[BOS, SECRET, SECRET]])
    branches, _ = fit_ridge([POSITIVE, NEGATIVE] * 10 + post_count * rare_ids.tolist(), [1, 0] * 10 + post_count * [1])
    layer = branches.ngram_layer
    weight_rows = layer.get_row_indices(layer.compute_keys(rare_ids, rare_ids > 0))
    assert layer.weight[weight_rows[..., 1:]].any() == (post_count == 5)


def test_colliding_rare_bigrams_get_no_weight():
    layer = NgramLinear(TweetTransformerConfig(vocab_size=40, pair_buckets=1))
    ids = [[token_id, token_id + 1] for token_id in range(4, 38, 2)]
    features = Features.from_token_ids(ids, layer, np.zeros((len(ids), 0)), np.arange(len(ids)))
    assert not len(features.frequent_bigram_rows)


def test_pairwise_fit_scores_winner_higher():
    _, logits = fit_ridge([POSITIVE, NEGATIVE, NEGATIVE, POSITIVE] * 5, [1, 0] * 5, layout=PairwiseLayout())
    winner_log_odds, loser_log_odds = logits[:2, 1] - logits[:2, 0]
    assert winner_log_odds - loser_log_odds > 1


@pytest.mark.parametrize("is_pretrained", [False, True])
def test_fine_tuning_freezes_ngram_layer_and_uses_encoder_logits(is_pretrained):
    branches, _ = fit_ridge([POSITIVE, NEGATIVE] * 10, [1, 0] * 10, is_pretrained=is_pretrained, encoder_weight=0.25)
    model, ids = branches.model, torch.tensor([POSITIVE])
    with branches.freeze_for_fine_tuning():
        frozen_names = {name for name, weight in model.named_parameters() if not weight.requires_grad}
    assert frozen_names == {"direct.weight", *(["encoder.embed_tokens.weight"] if is_pretrained else [])}
    assert all(weight.requires_grad for weight in model.parameters())
    encoder_logits = model.classifier(model.encoder(ids).pooler_output)
    torch.testing.assert_close(branches.compute_encoder_logits(model, ids), 4 * encoder_logits)


def test_calibration_is_folded_into_weights():
    branches, logits = fit_ridge([POSITIVE, NEGATIVE] * 10, [1, 0] * 10, is_pretrained=True)
    branches.fold_calibration(Calibration(0.5, np.array([1.0, -1.0])))
    assert build_torch_backend(branches.model)([POSITIVE])[0] == pytest.approx(0.5 * logits[0] + [1, -1], abs=1e-3)
