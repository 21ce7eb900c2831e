"""Fit a classifier's initial weights by ridge regression, and select the hyperparameters on the validation split."""

import re
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from tweet_models.advisor.retrieval import l2_normalize
from tweet_models.data.near_duplicates import cluster_near_duplicates
from tweet_models.data.table import LabeledPosts
from tweet_models.evaluation.significance import ScoredPosts
from tweet_models.evaluation.tasks import get_task
from tweet_models.initialization.prior import LinearWeights
from tweet_models.training.classifier.features import Covariates, Features
from tweet_models.training.classifier.fine_tuning import PostDataset, TwoBranchModel
from tweet_models.training.classifier.presets import estimate_auc_standard_error, get_default_alpha
from tweet_models.training.classifier.ridge import (
    PAIRWISE_PRIOR,
    WEAK_PRIOR,
    PriorStrength,
    PriorTerms,
    RidgeSolution,
    RidgeSolver,
)
from tweet_models.training.classifier.setup import ClassifierBundle
from tweet_models.training.run_context import RunContext
from tweet_models.training.training_args import create_autocast

# A larger training split is subsampled to this many rows.
MAX_RIDGE_ROWS = 50_000
# The multiples of the default `alpha` that are also tried.
ALPHA_FACTORS = (1 / 3, 3)
# The fraction of word occurrences that must be in the prior's vocabulary for a strong prior. English accounts
# have 70% to 90%, and accounts in other languages have under 45%.
MIN_PRIOR_COVERAGE = 0.55
# The total prior variance of the coefficients on a parent model's logits.
PARENT_MODEL_VARIANCE = 0.2
# The few-shot `Features.ngram_variance_scale`. The n-grams that a few texts share are mostly coincidental, and
# at full variance they would outweigh the encoder.
FEW_SHOT_NGRAM_VARIANCE_SCALE = 0.02


class RidgeHyperparameters(NamedTuple):
    """The regularization of one ridge fit."""

    alpha: float
    prior_strength: PriorStrength | None  # None without the cross-account prior


@dataclass(frozen=True)
class RidgeCandidate:
    """A ridge solution with its results on the validation split."""

    hyperparameters: RidgeHyperparameters
    solution: RidgeSolution
    logits: np.ndarray  # a row for each validation text
    score: float


class RidgeHeadFitter:
    """Extracts the features of a training set once, and solves the ridge problem for any hyperparameters."""

    def __init__(
        self, run: RunContext, classifier: ClassifierBundle, branches: TwoBranchModel, dataset: PostDataset
    ) -> None:
        self.run, self.classifier, self.branches = run, classifier, branches
        indices = np.sort(np.random.default_rng(0).permutation(len(dataset))[:MAX_RIDGE_ROWS])
        self.posts, ids = dataset.posts[indices], dataset.get_token_ids(indices)
        with create_autocast(run, use_cpu_bf16=True):
            pooled = branches.encode(ids)
        layout = self.posts.layout
        # The posts are clustered again, because the existing cluster ids depend on the test split.
        cluster_ids = np.repeat(cluster_near_duplicates(self.posts), layout.texts_per_row)
        features = Features.from_token_ids(ids, branches.ngram_layer, pooled, cluster_ids)
        if classifier.initializer.is_few_shot:
            features = to_few_shot_features(features)
        covariates = Covariates.from_posts(self.posts)
        self.task, targets = get_task(self.posts), dataset.targets[indices]
        self.solver = RidgeSolver(classifier.vocabulary, features, targets, layout, covariates, self.task)

    def get_default_hyperparameters(self, strength: PriorStrength) -> RidgeHyperparameters:
        """Return the hyperparameters to use without validation. `strength` is the preset's, for English posts."""
        vocabulary, prior = self.classifier.vocabulary, self.classifier.initializer.prior
        alpha = get_default_alpha(len(self.posts), self.solver.targets.shape[1], self.posts.targets.has_ranks)
        if prior is None:
            return RidgeHyperparameters(alpha, None)
        word_counts = self.solver.counts[:, -len(vocabulary) :].sum(axis=0)
        if not _has_prior_coverage(word_counts, vocabulary, prior.words):
            return RidgeHyperparameters(alpha, WEAK_PRIOR)
        is_pairwise = self.posts.text_pairs is not None
        strength = PAIRWISE_PRIOR if is_pairwise else strength.scale_to_post_count(len(self.posts))
        return RidgeHyperparameters(alpha, strength)

    def solve(self, hyperparameters: RidgeHyperparameters) -> RidgeSolution:
        return self.solver.solve(hyperparameters.alpha, self._build_prior_terms(hyperparameters.prior_strength))

    def select_candidate(self, default: RidgeHyperparameters, validation: LabeledPosts) -> RidgeCandidate:
        """Return the fit with `default`, unless another improves the validation score by over a standard error."""
        ids = self.classifier.tokenize(validation.to_text_list())
        # This pass is in full precision, so its output also serves for the score at step 0 and for calibration.
        pooled = self.branches.encode(ids)

        def evaluate_candidate(hyperparameters: RidgeHyperparameters) -> RidgeCandidate:
            solution = self.solve(hyperparameters)
            self.branches.load_ridge_solution(solution)
            logits = self.branches.compute_logits_from_pooled(ids, pooled)
            score = compute_time_adjusted_score(validation, validation.layout.reduce_to_rows(logits), solution)
            return RidgeCandidate(hyperparameters, solution, logits, score)

        def select_best(current: RidgeCandidate, grid: list[RidgeHyperparameters], min_delta: float) -> RidgeCandidate:
            candidates = [current, *map(evaluate_candidate, grid)]
            index = int(np.argmax([current.score + min_delta, *(candidate.score for candidate in candidates[1:])]))
            # Processes may round differently, so all of them use the main process's selection.
            index, score = self.run.process.run_on_main_process(lambda: (index, candidates[index].score))
            return replace(candidates[index], score=score)

        best, standard_error = evaluate_candidate(default), estimate_auc_standard_error(len(validation))
        if default.prior_strength not in (None, WEAK_PRIOR):
            # The strong prior mainly improves wording comparisons, which AUC barely measures, so the margin doubles.
            best = select_best(best, [default._replace(prior_strength=WEAK_PRIOR)], 2 * standard_error)
        alpha_grid = [best.hyperparameters._replace(alpha=default.alpha * factor) for factor in ALPHA_FACTORS]
        return select_best(best, alpha_grid, standard_error)

    def _build_prior_terms(self, strength: PriorStrength | None) -> PriorTerms | None:
        """Return terms from the parent model, else the label names (few-shot), else the cross-account prior."""
        initializer, labels = self.classifier.initializer, self.classifier.labels
        if parent := initializer.parent:
            ngram, head = parent.align_to_vocabulary(self.branches.ngram_layer)
            scale = self.task.get_target_scale(self.posts)
            label_matches = np.array([[old.casefold() == new.casefold() for new in labels] for old in parent.labels])
            means = self.task.to_contrasts(label_matches.astype(float))
            return PriorTerms.from_components(LinearWeights(ngram / scale, head / scale), means, PARENT_MODEL_VARIANCE)
        if initializer.is_few_shot:
            label_ids = self.classifier.tokenize([_normalize_label_name(label) for label in labels])
            return build_label_name_prior(self.branches.encode(label_ids), self.solver)
        prior = self.classifier.aligned_prior
        return PriorTerms.from_prior(prior, strength) if prior and strength else None


def compute_time_offsets(posts: LabeledPosts, solution: RidgeSolution) -> np.ndarray:
    """Return the centered logits that the time covariates contribute to each row."""
    logits = Covariates.from_posts(posts).nuisance_features @ solution.nuisance
    return logits - logits.mean(axis=0)


def compute_time_adjusted_score(posts: LabeledPosts, logits: np.ndarray, solution: RidgeSolution) -> float:
    """Score `logits` plus the time offsets, so that a model gains nothing by inferring the time from the text."""
    return get_task(posts).compute_score(ScoredPosts(posts, logits + compute_time_offsets(posts, solution)))


def to_few_shot_features(features: Features) -> Features:
    """Normalize the encoder's output and downweight the n-grams, so that a few-shot fit relies on the encoder."""
    pooled = normalize_embeddings(features.pooled)
    return replace(features, pooled=pooled, ngram_variance_scale=FEW_SHOT_NGRAM_VARIANCE_SCALE)


def normalize_embeddings(embeddings: np.ndarray) -> np.ndarray:
    """Equalize the norms and project out the mean direction. A few-shot fit would overfit to both."""
    rescaled = l2_normalize(embeddings) * np.linalg.norm(embeddings, axis=1).mean()
    mean_direction = l2_normalize(rescaled.mean(axis=0))
    return rescaled - np.outer(rescaled @ mean_direction, mean_direction)


def build_label_name_prior(label_embeddings: np.ndarray, solver: RidgeSolver) -> PriorTerms:
    """Return a prior that scores a text by its similarity to the embedding of each label's name.

    The coefficient is estimated from the training rows, so uninformative names such as "3" get none.
    """
    head = label_embeddings - label_embeddings.mean(axis=0)
    similarities = solver.dense @ head.T  # (rows, labels)
    _, centered_targets = solver.task.linearize_targets(solver.targets)
    products = (similarities * centered_targets).sum(axis=1)
    # James-Stein shrinkage: the least-squares slope shrinks to 0 if it is within one standard error of 0.
    shrinkage = products.var() / len(products) / max(products.mean(), 1e-9) ** 2
    slope = max(1 - shrinkage, 0) * products.sum() / max((similarities**2).sum(), 1e-9)
    ngram = sparse.csr_array((len(head), solver.counts.shape[1]), dtype=np.float32)
    means = solver.task.to_contrasts(slope * np.eye(len(head)))
    return PriorTerms.from_components(LinearWeights(ngram, head), means, total_variance=0.0)


def _normalize_label_name(label: str) -> str:
    """Convert a snake_case, kebab-case or camelCase label to lowercase words."""
    return re.sub(r"[_-]|(?<=[a-z])(?=[A-Z])", " ", label).lower()


def _has_prior_coverage(word_counts: np.ndarray, vocabulary: list[str], prior_words: list[str]) -> bool:
    """Return whether `prior_words` covers `MIN_PRIOR_COVERAGE` of the occurrences of alphabetic words."""
    used_ids = np.flatnonzero(word_counts)
    counts = {vocabulary[index]: word_counts[index] for index in used_ids if vocabulary[index].isalpha()}
    return bool(sum(counts.get(word, 0) for word in prior_words) >= MIN_PRIOR_COVERAGE * sum(counts.values()))
