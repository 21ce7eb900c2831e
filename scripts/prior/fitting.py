"""Fit the prior's two components by ridge regression: one on timelines, and one on the wordings of A/B pairs.

The components are fitted separately, because a joint fit selects the better wording less often.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import torch
from scipy import sparse
from sklearn.utils.extmath import randomized_svd

from scripts.prior.corpus import ComponentData, Corpus, Lexicon, iter_bigrams
from tweet_models.data.label_rule import LIKES_LABELS
from tweet_models.evaluation.calibration import (
    Calibration,
    compute_winner_margins,
    fit_pairwise_scale,
    get_default_pairwise_scale,
)
from tweet_models.evaluation.tasks import SingleLabelTask
from tweet_models.inference.backends import build_torch_backend
from tweet_models.initialization.backbone import BackboneSpec, PretrainedBackbone
from tweet_models.initialization.builder import ModelInitializer
from tweet_models.initialization.conversion import Pruning, copy_backbone_weights
from tweet_models.initialization.prior import EncoderFit, Prior, ZeroShotConfig
from tweet_models.tokenization.lexicon import Languages
from tweet_models.tokenization.tokenizer import UNK_ID, pad_sequences
from tweet_models.training.classifier.features import Covariates, Features
from tweet_models.training.classifier.presets import CLASSIFIER_PRESETS
from tweet_models.training.classifier.ridge import RidgeSolver
from tweet_models.training.training_args import has_cpu_bf16

# The ridge penalties, selected on the benchmark suite's train and validation splits and on the validation pairs.
TIMELINE_ALPHA, PAIR_ALPHA = 40.0, 15.0
# The number of principal components of the feature differences within pairs.
PRINCIPAL_COMPONENT_COUNT = 64
# The zero-shot model's weights for the timeline and wording components. The wording weight is the largest that keeps
# an AUC of 0.64 on the data that selected the penalties.
ZERO_SHOT_WEIGHTS = np.array([1.0, 0.75])
# The size of the sample whose activations determine the pruning of the encoder.
PRUNING_TEXT_COUNT, PRUNING_TOKEN_COUNT = 1_024, 48
# The number of cross-validation folds over accounts, for calibrating the zero-shot model.
FOLD_COUNT = 5
SOFT_LABEL_WEIGHT = CLASSIFIER_PRESETS["best"].soft_label_weight


@dataclass(frozen=True)
class ComponentRegression:
    """The ridge regression of one component. Its weights are ordered as bigrams, words, and then encoder outputs."""

    data: ComponentData
    ngram_features: sparse.csr_array  # (texts, bigrams + words), scaled as in the classifier's n-gram linear layer
    pooled: np.ndarray  # (texts, hidden size), the encoder's pooled output

    @classmethod
    def from_data(cls, data: ComponentData, pooled: np.ndarray) -> Self:
        """Count the n-grams of `data.lexicon` in each text. Each bigram has a column; only a model hashes them."""
        words, bigrams = data.lexicon
        columns = {feature: column for column, feature in enumerate([*bigrams, *words])}
        unknown_column = len(bigrams) + UNK_ID
        columns_by_text = [
            [columns.get(word, unknown_column) for word in tokens]
            + [columns[bigram] for bigram in iter_bigrams(tokens) if bigram in columns]
            for tokens in data.tokenized_texts
        ]
        rows = np.repeat(np.arange(len(columns_by_text)), list(map(len, columns_by_text)))
        values = np.array([len(tokens) ** -0.5 for tokens in data.tokenized_texts], np.float32)[rows]
        shape = len(columns_by_text), len(columns)
        return cls(data, sparse.csr_array((values, (rows, np.concatenate(columns_by_text))), shape), pooled)

    def build_solver(self, rows: np.ndarray | None = None) -> RidgeSolver:
        """Return the ridge solver for the given `rows`, or for all rows if None."""
        posts, (words, bigrams) = self.data.posts, self.data.lexicon
        rows = np.arange(len(posts)) if rows is None else rows
        text_indices, posts = posts.get_text_indices(rows), posts[rows]
        features = Features(self.ngram_features[text_indices], self.pooled[text_indices], np.arange(len(bigrams)))
        covariates = None
        if posts.text_pairs is None:  # With a fixed effect per account, only differences within an account are fitted.
            account_ids = self.data.group_ids[rows]
            covariates = Covariates(np.eye(account_ids.max() + 1)[account_ids], np.ones(len(rows)))
        targets = SingleLabelTask().build_training_targets(posts, 2, SOFT_LABEL_WEIGHT)
        return RidgeSolver(words, features, targets, posts.layout, covariates)

    def fit_weights(self, alpha: float, rows: np.ndarray | None = None) -> np.ndarray:
        """Return the weights of the positive class, fitted on `rows` with the ridge penalty `alpha`."""
        solution = self.build_solver(rows).solve(alpha)
        return np.r_[solution.ngram[:, 1], solution.head[:, 1]]

    def compute_scores(self, weights: np.ndarray) -> np.ndarray:
        """Return the linear score of each text."""
        ngram_weights, head_weights = np.split(weights, [self.ngram_features.shape[1]])
        return self.ngram_features @ ngram_weights + self.pooled @ head_weights

    def drop_encoder_features(self) -> Self:
        """Return the regression on the n-gram features alone."""
        return replace(self, pooled=self.pooled[:, :0])

    def align_weights(self, lexicon: Lexicon, weights: np.ndarray) -> np.ndarray:
        """Reorder each row of `weights` for a `Prior` with the larger `lexicon`: words, bigrams, encoder outputs.

        A word that this component lacks gets the weight of `UNK`, and such a bigram gets 0.
        """
        words, bigrams = self.data.lexicon
        columns = {feature: column for column, feature in enumerate([*bigrams, *words])}
        word_columns = [columns.get(word, len(bigrams) + UNK_ID) for word in lexicon.words]
        bigram_columns = [columns.get(bigram, -1) for bigram in lexicon.bigrams]
        zero_padded = np.pad(weights, ((0, 0), (0, 1)))  # Column -1 is the padding.
        return np.hstack([zero_padded[:, word_columns + bigram_columns], weights[:, len(columns) :]])


class EncodedCorpus(NamedTuple):
    """The two regressions with the pooled outputs of one pruned backbone."""

    fingerprint: str
    pruning: Pruning
    timelines: ComponentRegression
    pairs: ComponentRegression


def fit_prior(corpus: Corpus, backbone_specs: Sequence[BackboneSpec]) -> Prior:
    """Fit both components on the n-grams alone, and again with the outputs of each backbone.

    The first backbone is used for the zero-shot model and for computing the principal components.
    """
    lexicon = corpus.timelines.lexicon | corpus.pairs.lexicon
    encoded_corpora = [_encode_corpus(corpus, lexicon, PretrainedBackbone.load(spec)) for spec in backbone_specs]
    timelines, pairs = encoded_corpora[0].timelines, encoded_corpora[0].pairs
    singular_vectors, subtract_pairs = _compute_singular_vectors(pairs), pairs.data.posts.layout.reduce_to_rows

    def fit_components(timelines: ComponentRegression, pairs: ComponentRegression) -> np.ndarray:
        timeline_weights = timelines.align_weights(lexicon, timelines.fit_weights(TIMELINE_ALPHA)[None])
        return np.vstack([timeline_weights, pairs.align_weights(lexicon, pairs.fit_weights(PAIR_ALPHA)[None])])

    def fit_with_encoder(encoded: EncodedCorpus) -> EncoderFit:
        principal_components = singular_vectors.T @ subtract_pairs(encoded.pairs.pooled)
        components = fit_components(encoded.timelines, encoded.pairs)
        return EncoderFit(encoded.fingerprint, encoded.pruning, components, principal_components)

    word_ids = {word: index for index, word in enumerate(lexicon.words)}
    return Prior(
        words=lexicon.words,
        bigrams=np.array([(word_ids[left], word_ids[right], distance) for left, right, distance in lexicon.bigrams]),
        components=fit_components(timelines.drop_encoder_features(), pairs.drop_encoder_features()),
        principal_components=pairs.align_weights(
            lexicon, (subtract_pairs(pairs.ngram_features).T @ singular_vectors).T
        ),
        encoder_fits=list(map(fit_with_encoder, encoded_corpora)),
        zero_shot=_calibrate_zero_shot_model(backbone_specs[0], timelines, pairs),
    )


def _encode_corpus(corpus: Corpus, lexicon: Lexicon, backbone: PretrainedBackbone) -> EncodedCorpus:
    """Convert and prune `backbone`, and compute its pooled output for every text of `corpus`."""
    initializer, datasets = ModelInitializer(backbone, languages=Languages()), (corpus.timelines, corpus.pairs)
    words = list(dict.fromkeys([*lexicon.words, *initializer.extra_words]))
    word_ids = {word: index for index, word in enumerate(words)}
    timeline_token_ids, pair_token_ids = (
        [[word_ids.get(word, UNK_ID) for word in tokens] for tokens in data.tokenized_texts] for data in datasets
    )
    encoder = initializer.create_model(len(words), LIKES_LABELS, backbone.config_fields).encoder
    sample_rows = np.random.default_rng(0).permutation(len(timeline_token_ids))[:PRUNING_TEXT_COUNT]
    sample = pad_sequences([timeline_token_ids[row] for row in sample_rows])[:, :PRUNING_TOKEN_COUNT]
    pruning = copy_backbone_weights(backbone, encoder, words, torch.from_numpy(sample))
    with torch.autocast("cpu", enabled=has_cpu_bf16()):
        pooled = list(map(build_torch_backend(encoder, "pooler_output"), (timeline_token_ids, pair_token_ids)))
    regressions = map(ComponentRegression.from_data, datasets, pooled, strict=True)
    return EncodedCorpus(backbone.fingerprint, pruning, *regressions)


def _compute_singular_vectors(pairs: ComponentRegression) -> np.ndarray:
    """Return the leading left singular vectors of the feature differences within pairs, as (pairs, components).

    The features are scaled as in the ridge solver, so the vectors are the directions in which a fit can vary most.
    """
    solver, subtract_pairs = pairs.build_solver(), pairs.data.posts.layout.reduce_to_rows
    scaled_ngrams = subtract_pairs(pairs.ngram_features) @ solver.basis
    scaled_pooled = sparse.csr_array(subtract_pairs(pairs.pooled) * solver.dense_scale**0.5)
    differences = sparse.hstack([scaled_ngrams, scaled_pooled], "csr")
    return randomized_svd(differences, PRINCIPAL_COMPONENT_COUNT, random_state=0)[0]


def _calibrate_zero_shot_model(
    backbone_spec: BackboneSpec, timelines: ComponentRegression, pairs: ComponentRegression
) -> ZeroShotConfig:
    """Calibrate the sum of both components on out-of-fold scores, so that no account is scored by a fit to itself."""
    posts, account_ids = timelines.data.posts, timelines.data.group_ids
    out_of_fold_scores = np.zeros(len(posts))
    for fold in range(FOLD_COUNT):
        is_held_out = account_ids % FOLD_COUNT == fold
        weights = timelines.fit_weights(TIMELINE_ALPHA, np.flatnonzero(~is_held_out))
        out_of_fold_scores[is_held_out] = timelines.compute_scores(weights)[is_held_out]
    # The wording component scores the timeline posts through its own lexicon.
    wording = ComponentRegression.from_data(timelines.data._replace(lexicon=pairs.data.lexicon), timelines.pooled)
    wording_scores = wording.compute_scores(pairs.fit_weights(PAIR_ALPHA))
    scores = np.column_stack([out_of_fold_scores, wording_scores]) @ ZERO_SHOT_WEIGHTS

    account_masks = [account_ids == account_id for account_id in np.unique(account_ids)]
    centered_scores = np.concatenate([scores[mask] - scores[mask].mean() for mask in account_masks])
    slope = Calibration.fit(np.outer(centered_scores, [-1, 1]), posts.targets.class_ids).slope
    log_odds, outcomes = 2 * slope * scores, posts.targets.outcomes
    margins = [compute_winner_margins(posts[mask], log_odds[mask], outcomes[mask]) for mask in account_masks]
    timeline_scores = timelines.compute_scores(timelines.fit_weights(TIMELINE_ALPHA))
    in_sample_scores = np.column_stack([timeline_scores, wording_scores]) @ ZERO_SHOT_WEIGHTS
    return ZeroShotConfig(
        backbone_spec=backbone_spec,
        coefficients=(slope * ZERO_SHOT_WEIGHTS).tolist(),
        bias=float(-slope * in_sample_scores.mean()),
        pairwise_scale=fit_pairwise_scale(np.concatenate(margins), len(posts), get_default_pairwise_scale(posts)),
    )
