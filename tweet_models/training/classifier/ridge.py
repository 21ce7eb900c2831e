"""A ridge solver that fits the classification head and the n-gram linear layer jointly, and its prior terms.

On a few thousand posts, ridge regression is more accurate than gradient descent and takes under a second.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg

from tweet_models.data.table import RowLayout
from tweet_models.evaluation.tasks import SingleLabelTask, Task
from tweet_models.initialization.prior import AlignedPrior, LinearWeights
from tweet_models.training.classifier.features import ENCODER_VARIANCE, Covariates, Features, build_weight_basis


class PriorStrength(NamedTuple):
    """A Gaussian prior on the coefficients of the cross-account prior's two components.

    The first component was fitted on timelines, and the second on pairs of wordings (Tan et al.).
    """

    means: tuple[float, float]  # (timeline, wording)
    variances: tuple[float, float]
    # A timeline has little information on wording, so its fit is mostly noise in the subspace where paired
    # wordings differ. The fit is penalized in that subspace, with this weight for each of Tan et al.'s pairs.
    subspace_penalty: float = 0.0

    def scale_to_post_count(self, post_count: int) -> Self:
        """Lower the wording mean for a small data set, whose fit adds less noise for that component to outweigh."""
        timeline_mean, wording_mean = self.means
        return self._replace(means=(timeline_mean, wording_mean * min(0.5 + post_count / 2_000, 1)))


STRONG_PRIOR = PriorStrength(means=(0.7, 0.4), variances=(0.1, 0.0), subspace_penalty=0.007)
# A/B pairs measure wording directly, so their fit needs no subspace penalty.
PAIRWISE_PRIOR = PriorStrength(means=(0.2, 0.8), variances=(0.02, 0.0))
# Low mean and high variance, so the training data determines the prior's weight. For posts that it does not suit.
WEAK_PRIOR = PriorStrength(means=(0.3, 0.0), variances=(0.2, 0.02))


@dataclass(frozen=True)
class PriorTerms:
    """A prior on one classifier's weights: fixed linear scorers with Gaussian coefficients, and a subspace penalty."""

    components: LinearWeights  # a row for each scorer
    means: np.ndarray  # (components,) or (components, target contrasts)
    variances: np.ndarray  # (components,)
    penalized_directions: LinearWeights  # a row for each direction, scaled by the square root of the penalty

    @classmethod
    def from_prior(cls, prior: AlignedPrior, strength: PriorStrength) -> Self:
        ngram, head = prior.principal_components
        direction_count, scale = len(head) if strength.subspace_penalty else 0, strength.subspace_penalty**0.5
        directions = LinearWeights(scale * ngram[:direction_count], scale * head[:direction_count])
        return cls(prior.components, np.array(strength.means), np.array(strength.variances), directions)

    @classmethod
    def from_components(cls, components: LinearWeights, means: np.ndarray, total_variance: float) -> Self:
        """Return terms without a subspace penalty. `total_variance` is divided equally among the components."""
        variances = np.full(len(means), total_variance / len(means))
        return cls(components, means, variances, cls.create_empty(components.ngram.shape[1]).penalized_directions)

    @classmethod
    def create_empty(cls, ngram_count: int) -> Self:
        empty = LinearWeights(sparse.csr_array((0, ngram_count), dtype=np.float32), np.zeros((0, 0), np.float32))
        return cls(empty, np.zeros(0), np.zeros(0), empty)


@dataclass(frozen=True)
class RidgeSolution:
    """The fitted weights, each with a column for each of the model's outputs."""

    ngram: np.ndarray
    head: np.ndarray
    bias: np.ndarray
    nuisance: np.ndarray  # for `Covariates.nuisance_features`; not part of the model


class RidgeSolver:
    """Ridge regression on sparse n-gram counts and the encoder's dense output.

    The dual problem is solved by conjugate gradients, so the (rows, rows) kernel matrix is never formed.
    `features` has a row for each text, and `targets` has one for each row of `layout`: a post or a pair.
    """

    def __init__(
        self,
        vocabulary: list[str],
        features: Features,
        targets: np.ndarray,
        layout: RowLayout,
        covariates: Covariates | None = None,
        task: Task | None = None,
    ) -> None:
        self.counts, self.targets, self.layout = features.ngram_counts, targets, layout
        self.task = task or SingleLabelTask()
        self.nuisance_features, self.noise_scales = covariates or Covariates.create_uniform(len(targets))
        self.basis = build_weight_basis(features, vocabulary)
        self.dense_mean = features.pooled.mean(axis=0)
        self.dense = features.pooled - self.dense_mean
        self.dense_scale = ENCODER_VARIANCE / (self.dense.var(axis=0).sum() + 1e-6)  # the variance of a head weight

    def solve(self, alpha: float, prior: PriorTerms | None = None) -> RidgeSolution:
        """Return the posterior mean of the weights for the ridge penalty `alpha`."""
        prior = prior or PriorTerms.create_empty(self.counts.shape[1])
        components, directions = self._pad_head(prior.components), self._pad_head(prior.penalized_directions)
        component_scores = self._score_components(components)
        kernel = self._build_kernel(alpha, component_scores * np.sqrt(prior.variances), directions)

        # Solve for the residuals that the prior mean leaves. Each penalized direction is a row with target 0.
        intercept, centered_targets = self.task.linearize_targets(self.targets)
        prior_means = np.c_[prior.means]
        residuals = self.task.to_contrasts(centered_targets) - component_scores @ prior_means
        residuals = np.pad(residuals, ((0, len(directions.head)), (0, 0)))
        duals = np.column_stack([cg(kernel, column, rtol=3e-3, maxiter=500)[0] for column in residuals.T])
        row_duals, direction_duals = np.split(duals, [len(centered_targets)])
        text_duals = np.column_stack([self.layout.expand_weights(column) for column in row_duals.T])

        # Convert the dual coefficients to primal weights, and add the prior's components.
        coefficients = prior_means + prior.variances[:, None] * (component_scores.T @ row_duals)
        ngram = self.basis @ (self.basis.T @ (self.counts.T @ text_duals + directions.ngram.T @ direction_duals))
        head = self.dense_scale * (self.dense.T @ text_duals + directions.head.T @ direction_duals)
        ngram = self.task.from_contrasts(ngram + components.ngram.T @ coefficients)
        head = self.task.from_contrasts(head + components.head.T @ coefficients)
        bias = intercept - self.counts.mean(axis=0) @ ngram - self.dense_mean @ head
        return RidgeSolution(ngram, head, bias, self.task.from_contrasts(self.nuisance_features.T @ row_duals))

    def _pad_head(self, weights: LinearWeights) -> LinearWeights:
        """Pad `weights.head` with zeros to the encoder's width. It is empty if the prior has no fit for the encoder."""
        padding = self.dense.shape[1] - weights.head.shape[1]
        return weights._replace(head=np.pad(weights.head, ((0, 0), (0, padding))))

    def _score_components(self, components: LinearWeights) -> np.ndarray:
        """Return each component's centered score of each row, with shape (rows, components)."""
        scores = (self.counts @ components.ngram.T).toarray() + self.dense @ components.head.T
        return self.layout.center_scores(scores)

    def _build_kernel(self, alpha: float, component_scores: np.ndarray, directions: LinearWeights) -> LinearOperator:
        """Return the prior covariance plus the noise of the data rows, followed by the penalized directions."""
        counts, direction_counts, basis = _drop_unused_columns(self.counts, directions.ngram, self.basis)
        row_features = np.hstack([component_scores, self.nuisance_features])
        row_count, size = len(row_features), len(row_features) + len(direction_counts)

        def apply_kernel(duals: np.ndarray) -> np.ndarray:
            row_duals, direction_duals = duals[:row_count], duals[row_count:].astype(np.float32)
            text_duals = self.layout.expand_weights(row_duals).astype(np.float32)
            ngram = basis @ (basis.T @ (counts.T @ text_duals + direction_duals @ direction_counts))
            head = self.dense_scale * (text_duals @ self.dense + direction_duals @ directions.head)
            scores = self.layout.center_scores(counts @ ngram + self.dense @ head)
            scores = scores + row_features @ (row_duals @ row_features) + alpha * self.noise_scales * row_duals
            return np.concatenate([scores, direction_counts @ ngram + directions.head @ head + direction_duals])

        return LinearOperator((size, size), apply_kernel, dtype=float)


def _drop_unused_columns(
    counts: sparse.csr_array, directions: sparse.csr_array, basis: sparse.csr_array
) -> tuple[sparse.csr_array, np.ndarray, sparse.csr_array]:
    """Drop the n-grams and basis components that do not affect the kernel, and make `directions` dense.

    A dropped word still gets a weight in the solution, through its character n-grams.
    """
    is_used = np.zeros(basis.shape[0], bool)
    is_used[counts.indices] = is_used[directions.indices] = True
    used_columns = np.flatnonzero(is_used & (np.diff(basis.indptr) > 0))
    basis = basis[used_columns]
    return counts[:, used_columns], directions[:, used_columns].toarray(), basis[:, basis.count_nonzero(axis=0) > 0]
