"""Fit the mappings from a classifier's raw scores to calibrated outputs, all on held-out posts.

There are three: Platt scaling for probabilities, a Bradley-Terry scale for pairwise win probabilities, and a linear
regression with a prediction interval for likes.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from scipy.optimize import minimize, minimize_scalar
from scipy.special import logsumexp

from tweet_models.data.label_rule import NEIGHBOR_COUNT
from tweet_models.data.labeling import MIN_GROUP_SIZE
from tweet_models.data.parsers.dates import SECONDS_PER_DAY
from tweet_models.data.table import LabeledPosts
from tweet_models.evaluation.significance import ScoredPosts
from tweet_models.inference.backends import LogitPredictor, compute_log_odds
from tweet_models.inference.postprocessing import LikesForecast, LikesRegression, flag_reply_texts

# Platt scaling is regularized toward the identity, because a validation split may have only a few dozen posts.
LOG_SLOPE_L2_STRENGTH, SHIFT_L2_STRENGTH = 2.0, 10.0

# The level of an account's scores drifts over time, but the difference between two posts of one week does not.
MAX_PAIR_GAP_SECONDS = 7 * SECONDS_PER_DAY
# Each post is paired with up to this many subsequent posts.
PAIRS_PER_POST = 20
# The theoretical Bradley-Terry scale for labels is 1. Likes also order two good posts, where a margin is less
# informative, so their scale is lower.
DEFAULT_LABEL_SCALE, DEFAULT_LIKES_SCALE = 1.0, 0.8
# The L2 penalty toward the default scale has the weight of about 100 posts.
PAIRWISE_L2_STRENGTH = 15.0

# A likes forecast needs this many held-out residuals. Posts or replies need twice as many for a separate fit.
MIN_RESIDUAL_COUNT = 10
# The L2 penalty toward a slope of zero has the weight of about 10 posts.
LIKES_L2_STRENGTH = 5.0
# A residual is relative to the baseline just before its post. The baseline drifts in the weeks after training, so
# the prediction interval is widened by this factor.
INTERVAL_INFLATION = 1.08


@dataclass(frozen=True)
class Calibration:
    """An affine map to calibrated logits, `slope * logits + shift`, with one `shift` per label."""

    slope: float
    shift: np.ndarray

    @classmethod
    def fit(cls, logits: np.ndarray, labels: np.ndarray, slope: float | None = None) -> Self:
        """Fit L2-regularized Platt scaling. If `slope` is given, fit only the shift.

        `labels` holds class indices of shape (rows,), or multi-hot labels of shape (rows, labels).
        """
        is_multi_label = labels.ndim == 2
        targets = labels if is_multi_label else np.eye(logits.shape[1])[labels]
        mean_logits = logits.mean(axis=0, dtype=float)
        centered_logits = logits - mean_logits
        l2_strengths = np.r_[LOG_SLOPE_L2_STRENGTH, np.full(len(mean_logits), SHIFT_L2_STRENGTH)]

        def compute_loss_and_gradient(parameters: np.ndarray) -> tuple[float, np.ndarray]:
            # The parameters are the log of the slope, then the shifts. A positive slope preserves the ranking.
            scale = slope or np.exp(parameters[0])
            calibrated = scale * centered_logits + mean_logits + parameters[1:]
            log_normalizers = np.logaddexp(0, calibrated) if is_multi_label else logsumexp(calibrated, 1, keepdims=True)
            residuals, l2_gradient = np.exp(calibrated - log_normalizers) - targets, l2_strengths * parameters
            gradient = np.r_[0 if slope else scale * (residuals * centered_logits).sum(), residuals.sum(axis=0)]
            cross_entropy = log_normalizers.sum() - (targets * calibrated).sum()
            return cross_entropy + l2_gradient @ parameters / 2, gradient + l2_gradient

        solution = minimize(compute_loss_and_gradient, np.zeros(len(l2_strengths)), jac=True, method="L-BFGS-B").x
        fitted_slope = slope or float(np.exp(solution[0]))
        return cls(fitted_slope, (1 - fitted_slope) * mean_logits + solution[1:])

    def __call__(self, logits: np.ndarray) -> np.ndarray:
        return self.slope * logits + self.shift


def fit_single_label_calibration(posts: LabeledPosts, logits: np.ndarray, slope: float | None = None) -> Calibration:
    """Fit Platt scaling to the classes of `posts`. `logits` has one row per text, so two per A/B pair."""
    calibration = Calibration.fit(posts.layout.reduce_to_rows(logits), posts.targets.class_ids, slope)
    if posts.layout.has_absolute_labels:
        return calibration
    # A/B results do not determine a shift. Centering the logits gives an average text a probability of 50%.
    return replace(calibration, shift=-calibration.slope * logits.mean(axis=0))


def get_default_pairwise_scale(posts: LabeledPosts) -> float:
    return DEFAULT_LIKES_SCALE if posts.targets.has_ranks else DEFAULT_LABEL_SCALE


def fit_pairwise_scales(held_out: ScoredPosts) -> list[float | None]:
    """Return each label's Bradley-Terry scale: the factor from a margin in its log-odds to the log-odds of a win."""
    posts, logits = held_out

    def fit_label_scale(label_index: int, outcomes: np.ndarray) -> float:
        margins = compute_winner_margins(posts, compute_log_odds(logits, label_index), outcomes)
        return fit_pairwise_scale(margins, len(posts), get_default_pairwise_scale(posts))

    if logits.shape[1] == 2:  # The log-odds of two labels differ only in sign, so they share one scale.
        return [fit_label_scale(1, posts.targets.outcomes)] * 2
    return [fit_label_scale(index, posts.targets.class_ids == index) for index in range(logits.shape[1])]


def fit_pairwise_scale(winner_margins: np.ndarray, row_count: int, default_scale: float) -> float:
    """Fit a logistic regression without intercept to `winner_margins`, regularized toward `default_scale`.

    Pairs that share a post are not independent, so the total weight of all pairs is limited to `row_count`.
    """
    pair_weight = min(row_count / max(len(winner_margins), 1), 1.0)

    def compute_loss(scale: float) -> float:
        log_loss = np.logaddexp(0, -scale * winner_margins).sum()
        return float(pair_weight * log_loss + PAIRWISE_L2_STRENGTH * (scale - default_scale) ** 2 / 2)

    return float(minimize_scalar(compute_loss, bounds=(0, 3), method="bounded").x)


def compute_winner_margins(posts: LabeledPosts, log_odds: np.ndarray, outcomes: np.ndarray) -> np.ndarray:
    """Return the winner's log-odds minus the loser's for each A/B pair, or for each untied pair of nearby posts."""
    if posts.text_pairs is not None:
        return np.where(outcomes, log_odds, -log_odds)
    first, second = _find_nearby_pairs(posts)
    signs = np.sign(outcomes[first].astype(float) - outcomes[second])
    return (signs * (log_odds[first] - log_odds[second]))[signs != 0]


def _find_nearby_pairs(posts: LabeledPosts) -> tuple[np.ndarray, np.ndarray]:
    """Return the two row indices of each pair of posts that are close in time. Undated posts count as simultaneous."""
    shuffled = np.random.default_rng(0).permutation(len(posts))
    order = shuffled[np.argsort(posts.timestamps[shuffled], kind="stable")]
    first = np.concatenate([order[:-offset] for offset in range(1, PAIRS_PER_POST + 1)])
    second = np.concatenate([order[offset:] for offset in range(1, PAIRS_PER_POST + 1)])
    is_nearby = posts.timestamps[second] - posts.timestamps[first] <= MAX_PAIR_GAP_SECONDS
    return first[is_nearby], second[is_nearby]


def fit_likes_forecast(
    predictor: LogitPredictor, timeline: LabeledPosts, held_out: Sequence[ScoredPosts]
) -> LikesForecast:
    """Fit the regressions from log-odds to likes, separately for posts and for replies.

    `predictor` is the model that will be saved, and `timeline` holds the account's posts. The splits in `held_out`
    were scored by a model that was not trained on them.
    """
    timeline, count_unit = timeline.select_latest(), timeline.count_unit
    reply_mask = flag_reply_texts(timeline.to_text_list())
    # The keys of these dicts are False for posts and True for replies.
    histories = {is_reply: timeline[reply_mask == is_reply] for is_reply in (False, True)}
    samples = {
        is_reply: np.hstack([_build_likes_samples(split, history, is_reply, count_unit) for split in held_out])
        for is_reply, history in histories.items()
        if len(history) >= MIN_GROUP_SIZE
    }
    pooled_samples = np.hstack(list(samples.values()))
    if pooled_samples.shape[1] < MIN_RESIDUAL_COUNT:
        return LikesForecast()
    regressions = {}
    for is_reply, kind_samples in samples.items():
        margins, log_ratios = kind_samples if kind_samples.shape[1] >= 2 * MIN_RESIDUAL_COUNT else pooled_samples
        recent_posts = histories[is_reply][-NEIGHBOR_COUNT:]
        regressions[is_reply] = _fit_likes_regression(predictor, recent_posts, margins, log_ratios, count_unit)
    return LikesForecast(posts=regressions.get(False), replies=regressions.get(True))


def _build_likes_samples(split: ScoredPosts, history: LabeledPosts, is_reply: bool, count_unit: float) -> np.ndarray:
    """Return the regression samples of the replies in `split`, or of its other posts, with shape (2, posts).

    Row 0 holds the mean-centered log-odds. Row 1 holds the log ratio of a post's likes to the rolling median of
    `history` just before that post.
    """
    is_selected = flag_reply_texts(split.posts.to_text_list()) == is_reply
    posts, log_odds = split.posts[is_selected], compute_log_odds(split.logits, 1)[is_selected]
    if not len(posts):
        return np.empty((2, 0))
    preceding_rows = np.maximum(np.searchsorted(history.timestamps, posts.timestamps) - 1, 0)
    baselines = (
        pd.Series(history.like_counts).rolling(NEIGHBOR_COUNT, min_periods=1).median().to_numpy()[preceding_rows]
    )
    log_ratios = np.log1p(posts.like_counts / count_unit) - np.log1p(baselines / count_unit)
    return np.array([log_odds - log_odds.mean(), log_ratios])


def _fit_likes_regression(
    predictor: LogitPredictor, recent: LabeledPosts, margins: np.ndarray, log_ratios: np.ndarray, count_unit: float
) -> LikesRegression:
    """Fit a non-negative ridge slope from `margins` to `log_ratios`, with the `recent` posts as the baseline."""
    slope = max(margins @ log_ratios / (margins @ margins + LIKES_L2_STRENGTH), 0.0)
    # With the Weibull method, a new observation falls below each quantile with exactly the nominal probability.
    lower, median, upper = np.quantile(log_ratios - slope * margins, [0.1, 0.5, 0.9], method="weibull").tolist()
    return LikesRegression(
        baseline_likes=float(np.median(recent.like_counts)) / count_unit,
        baseline_log_odds=float(np.median(compute_log_odds(predictor.predict_logits(recent.to_text_list()), 1))),
        slope=float(slope),
        lower_residual=INTERVAL_INFLATION * (lower - median),
        upper_residual=INTERVAL_INFLATION * (upper - median),
        clip_range=float(np.abs(margins).max()),
        count_unit=count_unit if recent.has_rates else None,
    )
