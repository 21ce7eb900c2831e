"""Convert a classifier's log-odds to pairwise win probabilities and to forecasts of likes."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from tweet_models.inference.backends import LogitPredictor, compute_log_odds, sigmoid
from tweet_models.inference.diagnostics import LINK_COMPARISON_NOTE, InputValidator
from tweet_models.inference.outputs import MIN_WIN_PROBABILITY, ComparisonStatus, Likes, RankedDraft
from tweet_models.persistence.manifest import LikesForecastDict
from tweet_models.tokenization.tokenizer import TokenIds

# Two drafts whose token sets have at least this Jaccard similarity count as paraphrases of each other.
MIN_PARAPHRASE_SIMILARITY = 0.5
# The fields of `LikesRegression`, by their key in the `likes` field of a saved config.
LIKES_FIELD_NAMES = {
    "usual": "baseline_likes",
    "usual_odds": "baseline_log_odds",
    "slope": "slope",
    "low": "lower_residual",
    "high": "upper_residual",
    "reach": "clip_range",
    "step": "count_unit",
}


class Candidate(NamedTuple):
    """The features of one draft that a pairwise comparison uses. The log-odds are those of the target label."""

    log_odds: float
    log_odds_without_links: float
    link_count: int  # This is 0 unless the model cannot distinguish links from pictures.
    token_set: set[int]
    is_reliable: bool


class PairwiseResult(NamedTuple):
    """The outcome of comparing two drafts. `win_probability` is None if the status is `unreliable`."""

    win_probability: float | None
    status: ComparisonStatus | None


@dataclass(frozen=True)
class PairwiseComparator:
    """Ranks drafts and estimates, with a Bradley-Terry model, the probability that each outperforms the next.

    Attributes:
        predictor: Rescores the drafts with their links removed.
        validator: Identifies the drafts whose scores are unreliable.
        to_log_odds: Maps logits of shape (texts, labels) to the log-odds of the target label.
        scale: The factor from a margin in log-odds to the log-odds of a win. None if it is unknown.
        can_declare_winner: False if the model did not beat chance on held-out posts.
        ambiguous_link_id: The id of the URL token if the model cannot distinguish links from pictures, else None.
    """

    predictor: LogitPredictor
    validator: InputValidator
    to_log_odds: Callable[[np.ndarray], np.ndarray]
    scale: float | None
    can_declare_winner: bool
    ambiguous_link_id: int | None

    def rank_drafts(
        self, texts: list[str], token_ids: TokenIds, logits: np.ndarray, scores: np.ndarray, notes: list[list[str]]
    ) -> list[RankedDraft]:
        """Sort drafts by descending `scores` and compare each with the next. Each argument has one entry per draft."""
        order = np.argsort(-scores, kind="stable").tolist()
        candidates = self._build_candidates(token_ids, logits)
        results = [self._compare_pair(candidates[first], candidates[second]) for first, second in pairwise(order)]
        results.append(PairwiseResult(None, None))  # The last draft has no successor.
        min_link_count = min(candidate.link_count for candidate in candidates)
        return [
            RankedDraft(
                rank=rank,
                index=index,
                text=texts[index],
                chance=float(scores[index]),
                notes=notes[index] + ([LINK_COMPARISON_NOTE] if candidates[index].link_count > min_link_count else []),
                win_chance=result.win_probability,
                comparison_status=result.status,
                too_close_to_next=result.status not in ("win", None),
            )
            for rank, (index, result) in enumerate(zip(order, results, strict=True), start=1)
        ]

    def _build_candidates(self, token_ids: TokenIds, logits: np.ndarray) -> list[Candidate]:
        """Build one `Candidate` per draft. Drafts are rescored without links only if their link counts differ."""
        link_counts = [ids.count(self.ambiguous_link_id) for ids in token_ids]
        linkless_ids = [[token_id for token_id in ids if token_id != self.ambiguous_link_id] for ids in token_ids]
        linkless_logits = self.predictor.predict_from_ids(linkless_ids) if np.ptp(link_counts) else logits
        log_odds, linkless_log_odds = self.to_log_odds(logits).tolist(), self.to_log_odds(linkless_logits).tolist()
        last_label_log_odds = compute_log_odds(logits, -1)
        warnings = list(map(self.validator.get_reliability_warning, token_ids, last_label_log_odds, strict=True))
        return [
            Candidate(log_odds[i], linkless_log_odds[i], link_counts[i], set(linkless_ids[i]), not warnings[i])
            for i in range(len(token_ids))
        ]

    def _compare_pair(self, first: Candidate, second: Candidate) -> PairwiseResult:
        """Return the probability that `first`, which has the higher score, outperforms `second`.

        The part of the margin that is due to an ambiguous link never makes a result decisive. Between
        paraphrases, it is also excluded from the win probability.
        """
        if self.scale is None or not (first.is_reliable and second.is_reliable):
            return PairwiseResult(None, "unreliable")
        margin = linkless_margin = first.log_odds - second.log_odds
        if first.link_count != second.link_count:
            linkless_margin = float(np.clip(first.log_odds_without_links - second.log_odds_without_links, 0, margin))
            shared_token_count = len(first.token_set & second.token_set)
            if shared_token_count >= MIN_PARAPHRASE_SIMILARITY * len(first.token_set | second.token_set):
                margin = linkless_margin
        probability, linkless_probability = sigmoid(self.scale * np.array([margin, linkless_margin])).tolist()
        is_win = self.can_declare_winner and linkless_probability >= MIN_WIN_PROBABILITY
        return PairwiseResult(probability, "win" if is_win else "inconclusive")


class LikesRegression(NamedTuple):
    """A linear regression from the log-odds of `good` to `log1p(likes)`, with an 80% prediction interval.

    Attributes:
        baseline_likes: The median likes of the most recent posts.
        baseline_log_odds: The median log-odds of those posts.
        slope: The change in `log1p(likes)` per unit of log-odds.
        lower_residual: The 10th percentile of the residuals on held-out posts.
        upper_residual: The 90th percentile of those residuals.
        clip_range: The largest distance from `baseline_log_odds` that held-out posts support.
        count_unit: For a rate, the amount that counts as one like in the other fields. None for a count.
    """

    baseline_likes: float
    baseline_log_odds: float
    slope: float
    lower_residual: float
    upper_residual: float
    clip_range: float
    count_unit: float | None = None

    @classmethod
    def from_dict(cls, saved: dict[str, float]) -> Self:
        return cls(**{LIKES_FIELD_NAMES[key]: value for key, value in saved.items()})

    def to_dict(self) -> dict[str, float]:
        return {key: getattr(self, field_name) for key, field_name in LIKES_FIELD_NAMES.items()}

    def predict(self, log_odds: float) -> Likes:
        """Return the median forecast and the prediction interval for a draft with the given `log_odds`."""
        margin = min(max(log_odds - self.baseline_log_odds, -self.clip_range), self.clip_range)
        log_likes = math.log1p(self.baseline_likes) + self.slope * margin
        median = max(math.expm1(log_likes), 0.0)
        return Likes(
            low=self._to_metric_units(math.expm1(log_likes + self.lower_residual)),
            typical=self._to_metric_units(median),
            high=self._to_metric_units(math.expm1(log_likes + self.upper_residual)),
            # A ratio to a baseline of 0 is undefined, so that case adds 1 to both terms.
            times_usual=median / self.baseline_likes if self.baseline_likes else 1 + median,
        )

    def _to_metric_units(self, likes: float) -> float:
        """Convert `likes` to a non-negative integer count, or to a rate if `count_unit` is set."""
        return max(round(likes), 0) if self.count_unit is None else max(likes, 0.0) * self.count_unit


class LikesForecast(NamedTuple):
    """Separate regressions for posts and for replies, which reach far fewer people.

    A regression is None if there were too few examples to fit it. The field names are keys in a saved config.
    """

    posts: LikesRegression | None = None
    replies: LikesRegression | None = None

    @classmethod
    def from_dict(cls, saved: LikesForecastDict | None) -> Self:
        return cls(**{kind: LikesRegression.from_dict(values) for kind, values in (saved or {}).items()})

    def to_dict(self) -> LikesForecastDict | None:
        return {kind: regression.to_dict() for kind, regression in self._asdict().items() if regression} or None

    def predict(self, text: str, log_odds: float) -> Likes | None:
        """Return the forecast for a draft, or None if it is blank or its kind has no regression."""
        regression = self.replies if is_reply_text(text) else self.posts
        return regression.predict(log_odds) if regression and text.strip() else None


def is_reply_text(text: str) -> bool:
    """Return whether `text` starts with a mention. A draft has no metadata that could mark it as a reply."""
    return text.lstrip().startswith("@")


def flag_reply_texts(texts: Sequence[str]) -> np.ndarray:
    """Return a boolean mask of the texts that start with a mention."""
    return np.fromiter(map(is_reply_text, texts), bool, len(texts))
