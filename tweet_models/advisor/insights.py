"""Account insights: the covariates that have a significant effect on likes, and the phrases typical of a label.

The regression always controls for every form covariate. Times and phrases are added by forward selection.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse, special

from tweet_models.advisor.covariates import (
    MIN_POST_COUNT,
    Covariate,
    HypothesisFamily,
    build_form_family,
    build_phrase_family,
    build_time_families,
    compute_peer_group_ids,
    has_time_of_day,
)
from tweet_models.advisor.regression import EffectEstimate, FixedEffectsRegression
from tweet_models.arguments import resolve_time_zone
from tweet_models.data.label_rule import LabelRule, TaskType
from tweet_models.data.ranking import compute_group_quantiles
from tweet_models.data.table import LabeledPosts
from tweet_models.inference.outputs import Finding, Insights
from tweet_models.tokenization.lexicon import LANGUAGE_SAMPLE_SIZE, Lexicon

MAX_POST_COUNT = 20_000
MAX_POST_CHARACTERS = 2_000
# Forward selection stops after adding this many covariates, or after this many refits.
MAX_SELECTED_COVARIATES, MAX_REFITS = 15, 60
# A post is compared only with the others in its time bucket, so follower growth is attributed to no covariate.
POSTS_PER_BUCKET = 25
EXAMPLES_PER_PHRASE = 2
MAX_LABEL_COUNT, MAX_PHRASES_PER_LABEL = 20, 8
NO_FINDINGS_SUMMARY = "Nothing holds up: in these {:,} posts, no form, time or phrase moves {} by more than luck could."
CAUSALITY_CAVEAT = "These are associations in past posts. They need not be causes."

# A term of the regression is a covariate together with the family in which it is tested.
type Term = tuple[HypothesisFamily, Covariate]


class CovariateEffect(NamedTuple):
    """A covariate with its estimate from a fitted regression."""

    family: HypothesisFamily
    covariate: Covariate
    estimate: EffectEstimate

    @property
    def is_significant(self) -> bool:
        return self.estimate.p_value < self.covariate.alpha


@dataclass
class ForwardSelector:
    """Forward stepwise selection of covariates. Each field has one entry for each post."""

    likes: np.ndarray
    bucket_ids: np.ndarray  # time buckets, consecutive from 0
    cluster_ids: np.ndarray  # near-duplicate clusters, consecutive from 0

    def select_effects(self, controls: HypothesisFamily, families: Sequence[HypothesisFamily]) -> list[CovariateEffect]:
        """Return the effects of all `controls`, and of the covariates of `families` that were significant when added.

        Candidates are tried in descending order of their approximate z-score divided by their critical value.
        """
        terms = [(controls, covariate) for covariate in controls.covariates]
        regression, effects = self._fit_regression(terms)
        candidates = [(family, covariate) for family in families for covariate in family.covariates]
        if not candidates:
            return effects
        columns = sparse.csc_array(np.column_stack([covariate.mask for _, covariate in candidates])).astype(float)
        critical_values = -special.ndtri([covariate.alpha / 2 for _, covariate in candidates])
        is_eligible, scores = np.ones(len(candidates), bool), regression.score_candidates(columns) / critical_values
        for _ in range(MAX_REFITS):
            best = int(np.argmax(scores * is_eligible))
            if scores[best] * is_eligible[best] < 1 or len(terms) == len(controls.covariates) + MAX_SELECTED_COVARIATES:
                break
            is_eligible[best] = False
            regression, trial_effects = self._fit_regression([*terms, candidates[best]])
            if trial_effects[-1].is_significant:
                terms.append(candidates[best])
                effects, scores = trial_effects, regression.score_candidates(columns) / critical_values
                is_eligible &= [not _are_overlapping_times(candidates[best], other) for other in candidates]
        return effects

    def _fit_regression(self, terms: list[Term]) -> tuple[FixedEffectsRegression, list[CovariateEffect]]:
        regression = FixedEffectsRegression(self.likes, self.bucket_ids, [covariate.mask for _, covariate in terms])
        estimates = regression.estimate_effects(self.cluster_ids)
        return regression, [CovariateEffect(*term, estimate) for term, estimate in zip(terms, estimates, strict=True)]


def _are_overlapping_times(first_term: Term, second_term: Term) -> bool:
    """Detect time covariates such as 09:00 to 12:00 and 11:00 to 13:00, whose factors cannot be read separately."""
    (family, first), (second_family, second) = first_term, second_term
    return family is second_family and family.subject == "time" and bool((first.mask & second.mask).any())


def compute_insights(posts: LabeledPosts, rule: LabelRule, time_zone: str | None = None) -> Insights:
    """Estimate the factors by which form, time and phrases multiply the likes of the latest posts."""
    zone, notes = resolve_time_zone(time_zone), []
    posts = posts[np.asarray(posts.likes.is_valid())]
    if len(posts) > MAX_POST_COUNT:
        notes.append(f"Only the latest {MAX_POST_COUNT:,} posts count.")
    posts = posts.select_latest(MAX_POST_COUNT)
    bucket_ids = _assign_time_buckets(posts)
    # A bucket without any likes has no finite intercept, so its posts are excluded from the regression.
    is_included = np.bincount(bucket_ids, posts.like_counts)[bucket_ids] > 0
    included = posts[is_included]
    effects, texts = [], [text[:MAX_POST_CHARACTERS] for text in included.to_text_list()]
    if len(texts) >= 2 * MIN_POST_COUNT:
        likes = included.like_counts / included.count_unit
        selector = ForwardSelector(likes, _compress_ids(bucket_ids[is_included]), _compress_ids(included.cluster_ids))
        lexicon = Lexicon(included.sample(LANGUAGE_SAMPLE_SIZE).to_text_list())
        families = [*build_time_families(included, zone), build_phrase_family(texts, lexicon)]
        effects = selector.select_effects(build_form_family(texts, rule), families)
    effects.sort(key=lambda effect: -effect.estimate.coefficient)
    findings = [_build_finding(effect, texts) for effect in effects if effect.is_significant]
    unclear_effects = [effect for effect in effects if not effect.is_significant and effect.family.subject == "form"]
    summary = f"What moves {rule.metric_name} in these {len(posts):,} posts, each with the others held equal:"
    return Insights(
        summary=summary if findings else NO_FINDINGS_SUMMARY.format(len(posts), rule.metric_name),
        findings=findings,
        unclear=[_build_finding(effect, texts) for effect in unclear_effects],
        posts=len(posts),
        time_zone=str(zone),
        measure=rule.metric_name,
        notes=[*notes, _format_time_note(posts, str(zone)), *([CAUSALITY_CAVEAT] if findings else [])],
    )


def _assign_time_buckets(posts: LabeledPosts) -> np.ndarray:
    """Split each peer group into buckets of about `POSTS_PER_BUCKET` consecutive posts, and return their ids.

    Equal timestamps are ordered at random, because a file of undated posts may be sorted by likes.
    """
    group_ids, tie_breakers = compute_peer_group_ids(posts), np.random.default_rng(0).permutation(len(posts))
    time_ranks = np.argsort(np.lexsort((tie_breakers, posts.timestamps)))
    bucket_counts = np.maximum(np.bincount(group_ids)[group_ids] // POSTS_PER_BUCKET, 1)
    bucket_indices = (bucket_counts * compute_group_quantiles(group_ids, time_ranks)).astype(int)
    return _compress_ids(group_ids * len(posts) + bucket_indices)


def _compress_ids(ids: np.ndarray) -> np.ndarray:
    """Map `ids` to consecutive integers from 0."""
    return np.unique(ids, return_inverse=True)[1]


def _build_finding(effect: CovariateEffect, texts: list[str]) -> Finding:
    """Convert a log-scale effect to a factor on likes. A phrase gets its latest posts as examples."""
    family, covariate, (coefficient, half_width, _) = effect
    example_rows = np.flatnonzero(covariate.mask)[::-1][:EXAMPLES_PER_PHRASE] if family.subject == "phrase" else ()
    return Finding(
        name=covariate.name,
        subject=family.subject,
        times=math.exp(coefficient),
        low=math.exp(coefficient - half_width),
        high=math.exp(coefficient + half_width),
        posts=int(covariate.mask.sum()),
        examples=[texts[row] for row in example_rows],
    )


def _format_time_note(posts: LabeledPosts, time_zone: str) -> str:
    if not posts.timestamps.any():
        return "The posts have no dates, so hours and weekdays were not checked."
    if not has_time_of_day(posts).any():
        return "The posts' dates have no time of day, so hours were not checked."
    return f"Hours and weekdays are in {time_zone}."


def find_label_phrases(posts: LabeledPosts, rule: LabelRule) -> dict[str, list[str]]:
    """Return the phrases that are significantly associated with each label, most significant first.

    This serves user-defined labels, whose posts have no likes to regress on. The test is a one-sided binomial
    test against the label's base rate, with each phrase's `alpha` divided among the labels.
    """
    posts = posts.sample(MAX_POST_COUNT)
    label_masks = _build_label_masks(posts, rule)
    texts = [text[:MAX_POST_CHARACTERS] for text in posts.to_text_list()]
    phrases = build_phrase_family(texts, Lexicon(posts.sample(LANGUAGE_SAMPLE_SIZE).to_text_list())).covariates

    def rank_phrases(has_label: np.ndarray) -> list[str]:
        # bdtrc(k − 1, n, p) is the probability of at least k successes. Each ratio is that p-value over alpha.
        ratios = {
            name: special.bdtrc(has_label[mask].sum() - 1, mask.sum(), has_label.mean()) / alpha
            for name, mask, alpha in phrases
        }
        return sorted((name for name in ratios if ratios[name] < 1 / len(label_masks)), key=ratios.__getitem__)

    return {label: rank_phrases(has_label)[:MAX_PHRASES_PER_LABEL] for label, has_label in label_masks.items()}


def _build_label_masks(posts: LabeledPosts, rule: LabelRule) -> dict[str, np.ndarray]:
    """Return a mask of the posts with each label. A regression target is split at its median."""
    targets, labels = posts.targets, rule.labels[:MAX_LABEL_COUNT]
    if rule.task_type is TaskType.REGRESSION:
        median = np.median(targets.values)
        return {f"High {rule.column}": targets.values > median, f"Low {rule.column}": targets.values < median}
    if rule.task_type is TaskType.MULTI_LABEL:
        return {label: targets.values[:, index] for index, label in enumerate(labels)}
    return {label: targets.class_ids == index for index, label in enumerate(labels)}
