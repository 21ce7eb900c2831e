"""Test whether a classifier ranks held-out rows better than chance, and summarize the result in prose."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple, Self

import numpy as np

from tweet_models.data.label_rule import LabelRule, TaskType
from tweet_models.data.splitting import EVALUATION_MINIMUM
from tweet_models.data.table import LabeledPosts, Targets
from tweet_models.evaluation.metrics import Estimate, estimate_auc
from tweet_models.evaluation.outputs import Baselines, Evaluation, Metrics
from tweet_models.inference.backends import compute_log_odds, softmax
from tweet_models.inference.outputs import Perplexity

# The concordance of a typical working model. A test whose null upper bound exceeds it is underpowered.
TYPICAL_CONCORDANCE = 0.65
# With fewer rows than this, a failure to beat chance is reported as inconclusive.
MIN_EVALUATION_ROWS = 25
# The first sentence of a verdict, by the value of `beats_chance`.
VERDICT_HEADLINES = {
    True: "This model beats chance.",
    False: "This model does not beat chance.",
    None: "This shows skill only if the model has not learned these posts, which its folder can't tell.",
}


class ScoredPosts(NamedTuple):
    """Labeled posts with a model's logits, of shape (rows, labels). The logits of an A/B pair are a difference."""

    posts: LabeledPosts
    logits: np.ndarray


# Converts the scores of any task type to those of zero or more single-label classification problems.
ViewConverter = Callable[[ScoredPosts], list[ScoredPosts]]


@dataclass(frozen=True)
class ConcordanceTest:
    """A test of a model's concordance against the chance level of 0.5.

    Attributes:
        row_count: The number of held-out rows.
        concordance: The fraction of pairs of texts that the model orders correctly.
        null_upper_bound: The highest concordance that a random model is likely to reach on these rows.
    """

    row_count: int
    concordance: float
    null_upper_bound: float

    @classmethod
    def from_splits(
        cls, test: ScoredPosts, validation: ScoredPosts | None = None, to_views: ViewConverter = lambda split: [split]
    ) -> Self:
        """Pool the splits' concordances, weighted by size. Pairs stay within a split, as score levels drift."""
        splits = [test] if validation is None else [test, validation]
        values, standard_errors, dofs = np.array([_estimate_mean_concordance(to_views(split)) for split in splits]).T
        row_counts = np.array([len(split.posts) for split in splits])
        weights = row_counts / row_counts.sum()
        pooled = Estimate(float(weights @ values), float(np.linalg.norm(weights * standard_errors)), int(dofs.sum()))
        # Model selection on the validation split biases its concordance upward, so including it raises the level.
        confidence = 0.95 if validation is None else 0.99
        return cls(int(row_counts.sum()), pooled.value, min(0.5 + pooled.compute_half_width(confidence), 1.0))

    @property
    def beats_chance(self) -> bool:
        return self.concordance > self.null_upper_bound


def _estimate_mean_concordance(views: list[ScoredPosts]) -> Estimate:
    """Average the concordance of several classification problems, each weighted by the size of its rarest class.

    Their errors may be perfectly correlated, so the standard errors are averaged too, rather than the variances.
    """
    if not views:
        return Estimate(0.5, 0.5, 0)
    weights = [np.unique(view.posts.targets.class_ids, return_counts=True)[1].min() for view in views]
    estimates = [_estimate_concordance(view) for view in views]
    value, standard_error, degrees_of_freedom = np.average(estimates, axis=0, weights=weights)
    return Estimate(value, standard_error, round(degrees_of_freedom))


def _estimate_concordance(scored: ScoredPosts) -> Estimate:
    """Estimate the concordance of one classification problem.

    The standard error is at least that of a random model. Otherwise it would be 0 for a few rows that are all correct.
    """
    if scored.posts.text_pairs is not None:
        estimate, null_variance = _estimate_pair_accuracy(scored)
    elif scored.logits.shape[1] == 2:
        estimate, null_variance = _estimate_ordinal_concordance(scored)
    else:
        estimate, null_variance = _estimate_multiclass_auc(scored)
    return estimate._replace(standard_error=max(estimate.standard_error, np.sqrt(null_variance)))


def _estimate_pair_accuracy(scored: ScoredPosts) -> tuple[Estimate, float]:
    """Return the accuracy on A/B pairs, and its variance under the null hypothesis."""
    is_correct = scored.logits.argmax(axis=1) == scored.posts.targets.class_ids
    accuracy, row_count = is_correct.mean(), len(is_correct)
    influence = (is_correct - accuracy) / row_count
    return Estimate.from_influence(accuracy, influence, scored.posts.cluster_ids, row_count - 1), 0.25 / row_count


def _estimate_multiclass_auc(scored: ScoredPosts) -> tuple[Estimate, float]:
    """Return the macro-averaged one-vs-rest AUC, and its variance under the null hypothesis."""
    labels, row_count = scored.posts.targets.class_ids, len(scored.posts)
    _, class_sizes = np.unique(labels, return_counts=True)
    null_variance = np.mean((row_count + 1) / (12 * class_sizes * (row_count - class_sizes))) / (len(class_sizes) - 1)
    return estimate_auc(softmax(scored.logits), labels, scored.posts.cluster_ids), null_variance


def _estimate_ordinal_concordance(scored: ScoredPosts) -> tuple[Estimate, float]:
    """Return the concordance index of a binary classifier, and its variance under the null hypothesis.

    The index is the fraction of pairs of rows with different outcomes that the scores order correctly, where a tie
    counts half. With labels as the outcomes it equals the AUC. Percentile ranks give the test more power.
    """
    _, score_ranks = np.unique(compute_log_odds(scored.logits, 1), return_inverse=True)
    outcomes = _get_ordinal_outcomes(scored.posts.targets)
    _, levels, level_sizes = np.unique(outcomes, return_inverse=True, return_counts=True)
    row_count = len(score_ranks)
    net_concordant = np.zeros(row_count)  # For each row, this counts its concordant pairs minus its discordant pairs.
    for level, level_size in enumerate(level_sizes):
        score_counts = np.bincount(score_ranks[levels == level], minlength=row_count)
        lower_minus_higher = 2 * score_counts.cumsum() - score_counts - level_size
        net_concordant += np.sign(levels - level) * lower_minus_higher[score_ranks]
    pair_counts = row_count - level_sizes[levels]
    somers_d = net_concordant.sum() / pair_counts.sum()
    influence = (net_concordant - somers_d * pair_counts) / pair_counts.sum()
    max_dof = row_count - int(level_sizes.max()) - 1
    estimate = Estimate.from_influence(0.5 + somers_d / 2, influence, scored.posts.cluster_ids, max_dof)
    # The null variance of the number of concordant pairs is from Jonckheere (1954).
    count_variance = (row_count**2 * (2.0 * row_count + 3) - (level_sizes**2 * (2.0 * level_sizes + 3)).sum()) / 72
    return estimate, count_variance / (pair_counts.sum() / 2) ** 2


def _get_ordinal_outcomes(targets: Targets) -> np.ndarray:
    """Return the percentile ranks in whole percent, or the binary labels if they do not follow from the ranks.

    The labels of a pre-split `DatasetDict` may be unrelated to its ranks.
    """
    ranks, labels = targets.ranks, targets.class_ids
    if ranks is not None and ranks[labels == 0].max() <= ranks[labels == 1].min():
        return np.round(100 * ranks) + labels  # Adding the label prevents ties between the two classes.
    return labels


def build_evaluation(
    significance: ConcordanceTest,
    metrics: Metrics,
    baselines: Baselines,
    advantage: Estimate | None,
    rule: LabelRule,
    *,
    is_held_out: bool = True,
) -> Evaluation:
    """Decide whether the model beats chance, and assemble the `Evaluation` with its verdict.

    `advantage` is the paired difference between the main metrics of the model and of the bag-of-words baseline.
    `is_held_out` is false if the model may have been trained on the posts. A significant result is then inconclusive.
    """
    beats_chance = None if significance.beats_chance and not is_held_out else significance.beats_chance
    headline = VERDICT_HEADLINES[beats_chance]
    if beats_chance is False and significance.row_count < MIN_EVALUATION_ROWS:
        beats_chance, headline = None, f"Too few {rule.row_noun} are held out to measure this model's skill."
    plain_verdict = f"{headline} {_describe_concordance(significance, rule, is_held_out)}"
    if not significance.beats_chance:
        is_underpowered = significance.concordance > 0.5 and significance.null_upper_bound > TYPICAL_CONCORDANCE
        advice = "That is too few to tell whether it has skill." if is_underpowered else "Do not rely on its scores."
        plain_verdict += f" {advice}"
    baseline = baselines["bag_of_words"] if beats_chance else None
    return Evaluation(
        beats_chance=beats_chance,
        label_rule=rule.to_described_dict(),
        test=metrics,
        baselines=baselines,
        notes=[],
        plain_verdict=plain_verdict,
        verdict=f"{plain_verdict} {_describe_main_metric(metrics, significance.row_count, baseline, advantage)}",
    )


def build_empty_evaluation(row_count: int, rule: LabelRule) -> Evaluation:
    """Return the `Evaluation` of a model whose `row_count` rows were too few for a test split."""
    is_single_label = rule.task_type is TaskType.SINGLE_LABEL
    class_requirement = f", with {EVALUATION_MINIMUM.per_class} of each class" if is_single_label else ""
    verdict = (
        f"Nothing was measured. These {row_count:,} {rule.row_noun} are too few to measure this model's skill: "
        f"that takes {EVALUATION_MINIMUM.total} that are new to it{class_requirement}. It has learned from them all."
    )
    return Evaluation(
        beats_chance=None,
        label_rule=rule.to_described_dict(),
        test=None,
        baselines=None,
        notes=[],
        plain_verdict=verdict,
        verdict=verdict,
    )


def summarize_perplexity(test: Perplexity | None) -> str:
    """Return a language model's verdict, which compares its test perplexity with that of the n-gram baseline."""
    if test is None or test["ngram"] is None:
        return "Nothing was held out, so there is no perplexity to report."
    comparison = "better" if test["neural"] < test["ngram"] else "no better"
    return (
        f"On held-out text the network's perplexity is {test['neural']:.1f}, {comparison} than a "
        f"Kneser-Ney 5-gram's {test['ngram']:.1f}. Mixed, they reach {test['perplexity']:.1f}."
    )


def format_with_interval(value: float, low: float, high: float) -> str:
    return f"{value:.3f} (95% interval {low:.3f} to {high:.3f})"


def _describe_concordance(significance: ConcordanceTest, rule: LabelRule, is_held_out: bool) -> str:
    """State the concordance and its null upper bound in non-technical terms."""
    if rule.kind == "pairs":
        task = "Shown the two texts of a pair, it picks the winner"
    elif rule.task_type is TaskType.REGRESSION:
        task = "Shown two posts, it picks the one with the higher number"
    elif rule.kind == "column":
        task = "Shown a post with a given label and one without, it picks the right one"
    else:
        task = "Shown two posts, it picks the better one"
    concordance, upper_bound = significance.concordance, significance.null_upper_bound
    decimals = 0 if abs(concordance - upper_bound) >= 0.01 else 1
    return (
        f"{task} {concordance:.{decimals}%} of the time. Guessing gets 50%, and on these {significance.row_count:,} "
        f"{'held-out ' if is_held_out else ''}{rule.row_noun} luck could give up to {upper_bound:.{decimals}%}."
    )


def _describe_main_metric(
    metrics: Metrics, held_out_count: int, baseline: Metrics | None, advantage: Estimate | None
) -> str:
    """State the test split's AUC or rank correlation, and compare it with the bag-of-words `baseline` if given."""
    is_regression = "spearman" in metrics
    key: Literal["spearman", "auc"] = "spearman" if is_regression else "auc"
    low, high = metrics["spearman_interval"] if is_regression else metrics["auc_interval"]
    subject = "Its" if metrics["rows"] == held_out_count else f"On the {metrics['rows']:,} of the test part, its"
    metric_name = "rank correlation" if is_regression else "AUC"
    statement = f"{subject} {metric_name} is {format_with_interval(metrics[key], low, high)}"
    if baseline is None or advantage is None:
        return f"{statement}."
    if abs(advantage.value) <= advantage.compute_half_width(0.95):
        comparison = "within noise of"
    else:
        comparison = "better than" if advantage.value > 0 else "worse than"
    return f"{statement}, which is {comparison} a bag of words ({baseline[key]:.3f})."
