"""A robust regression of likes on binary covariates, with a log link and a fixed effect for each time bucket.

A post's residual is (likes − expected) / (likes + expected + 1). For large counts that is a bounded function
of their log ratio, so one viral post has little influence. Unlike a logarithm, it also suits counts of 0 and 1.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse, special

# The ridge penalty keeps a coefficient finite where its posts have no likes. It has the weight of a fifth of a post.
L2_PENALTY = 0.1
MAX_ITERATIONS, TOLERANCE = 50, 1e-3


class EffectEstimate(NamedTuple):
    """The estimated effect of one covariate on the logarithm of the expected likes."""

    coefficient: float
    half_width: float  # of the 95% confidence interval
    p_value: float


class FixedEffectsRegression:
    """The fit of log(expected likes) = intercept[bucket] + features @ coefficients, by Fisher scoring."""

    def __init__(self, likes: np.ndarray, bucket_ids: np.ndarray, masks: Sequence[np.ndarray]) -> None:
        """Fit one coefficient for each of `masks`.

        `bucket_ids` are consecutive from 0, and every bucket must have a post with likes.
        """
        self.bucket_ids, self.bucket_matrix = bucket_ids, _build_indicator_matrix(bucket_ids)
        self.features = np.array(masks, float).reshape(-1, len(likes)).T  # (posts, covariates)
        self.coefficients = np.zeros(len(masks))
        intercepts = np.log(np.expm1(self.bucket_matrix @ np.log1p(likes) / self.bucket_matrix.sum(axis=1)))
        for _ in range(MAX_ITERATIONS):
            expected = np.exp(intercepts[bucket_ids] + self.features @ self.coefficients)
            self.residuals = (likes - expected) / (likes + expected + 1)
            self._set_weights(expected / (2 * expected + 1))
            step = self.inverse_information @ (self.centered.T @ self.residuals - L2_PENALTY * self.coefficients)
            intercept_step = self.bucket_matrix @ self.residuals / self.bucket_weights - self.bucket_means @ step
            self.coefficients += step.clip(-1, 1)
            intercepts += intercept_step.clip(-1, 1)
            if np.abs(np.r_[step, intercept_step / 10]).max() < TOLERANCE:
                break
        # Standard errors use the observed slope of each residual with respect to log(expected).
        self._set_weights(expected * (2 * likes + 1) / (likes + expected + 1) ** 2)
        self.sample_correction = len(likes) / max(len(likes) - len(intercepts) - len(masks), 1)  # n / (n − k)
        self.dispersion = max(self.sample_correction * (self.residuals**2).sum() / self.weights.sum(), 1e-9)

    def _set_weights(self, weights: np.ndarray) -> None:
        """Set the posts' weights, and recompute the centered features and the inverse information matrix.

        Subtracting each bucket's weighted mean from the features is equivalent to a dummy column for each bucket.
        """
        self.weights, self.bucket_weights = weights, self.bucket_matrix @ weights
        self.bucket_means = self.bucket_matrix @ (weights[:, None] * self.features) / self.bucket_weights[:, None]
        self.centered = self.features - self.bucket_means[self.bucket_ids]  # (posts, covariates)
        information = self.centered.T @ (weights[:, None] * self.centered)
        self.inverse_information = np.linalg.inv(information + L2_PENALTY * np.eye(len(information)))

    def estimate_effects(self, cluster_ids: np.ndarray) -> list[EffectEstimate]:
        """Return each coefficient with the widest interval and largest p-value of three variance estimators.

        The first assumes independent posts. The other two are cluster-robust: by time bucket, and by the
        near-duplicate clusters in `cluster_ids`.
        """
        influences = (self.centered * self.residuals[:, None]) @ self.inverse_information  # (posts, covariates)
        standard_errors = [np.sqrt(self.dispersion * np.diag(self.inverse_information))]
        degrees_of_freedom = [np.full(len(self.coefficients), len(self.residuals))]
        for cluster_matrix in (self.bucket_matrix, _build_indicator_matrix(cluster_ids)):
            cluster_counts = (cluster_matrix @ self.features > 0).sum(axis=0)  # clusters that have each covariate
            degrees_of_freedom.append(np.maximum(cluster_counts - 1, 1))
            sums_of_squares = ((cluster_matrix @ influences) ** 2).sum(axis=0)
            variances = self.sample_correction * sums_of_squares * cluster_counts / degrees_of_freedom[-1]
            standard_errors.append(np.sqrt(np.maximum(variances, 1e-12)))
        half_widths = (special.stdtrit(degrees_of_freedom, 0.975) * standard_errors).max(axis=0)
        p_values = 2 * special.stdtr(degrees_of_freedom, -np.abs(self.coefficients) / standard_errors).max(axis=0)
        columns = self.coefficients.tolist(), half_widths.tolist(), p_values.tolist()
        return list(map(EffectEstimate, *columns, strict=True))

    def score_candidates(self, candidates: sparse.csc_array) -> np.ndarray:
        """Approximate the absolute z-score that each column of `candidates` would have if it were added.

        This is a score test, so it needs no refit. `candidates` is (posts, candidates).
        """
        weighted = sparse.diags_array(self.weights) @ candidates
        explained_by_buckets = (1 / self.bucket_weights) @ (self.bucket_matrix @ weighted).power(2)
        cross_products = weighted.T @ self.centered  # (candidates, covariates)
        explained_by_features = ((cross_products @ self.inverse_information) * cross_products).sum(axis=1)
        unexplained = weighted.sum(axis=0) - explained_by_buckets - explained_by_features
        return np.abs(candidates.T @ self.residuals) / np.sqrt(self.dispersion * (unexplained.clip(0) + L2_PENALTY))


def _build_indicator_matrix(group_ids: np.ndarray) -> sparse.csr_array:
    """Return a (groups, posts) matrix that is 1 where the post belongs to the group."""
    return sparse.csr_array((np.ones(len(group_ids)), (group_ids, np.arange(len(group_ids)))))
