"""Evaluate a classifier against its baselines, on its test split or on new posts, and backtest a saved model."""

from dataclasses import replace
from datetime import UTC, datetime
from typing import Unpack

import numpy as np
import pyarrow.compute as pc
from scipy import stats

from tweet_models.arguments import (
    ATTACHMENT_TOKEN_PATTERN,
    DEFAULT_METRIC_NAME,
    DataOptions,
    DataSource,
    DeviceName,
    PathLike,
    ReadKwargs,
)
from tweet_models.data.filtering import compute_id_keys, compute_text_keys, is_blank
from tweet_models.data.label_rule import LabelRule
from tweet_models.data.labeling import compute_baseline_ratios, label_posts
from tweet_models.data.loading import load_data
from tweet_models.data.near_duplicates import cluster_near_duplicates
from tweet_models.data.splitting import Splits
from tweet_models.data.table import NO_LABEL, LabeledPosts, PostTable
from tweet_models.data.user_labels import encode_labels, load_pairs
from tweet_models.evaluation.baselines import MAX_ROWS, TfidfBaseline
from tweet_models.evaluation.outputs import BacktestResult, Baselines, Evaluation, Metrics
from tweet_models.evaluation.significance import (
    MIN_EVALUATION_ROWS,
    ConcordanceTest,
    ScoredPosts,
    build_empty_evaluation,
    build_evaluation,
    format_with_interval,
)
from tweet_models.evaluation.tasks import get_task
from tweet_models.exceptions import UserError
from tweet_models.inference.backends import LogitPredictor, compute_log_odds
from tweet_models.inference.outputs import attach_html_repr
from tweet_models.inference.scorer import TweetScorer
from tweet_models.initialization.general import open_model_directory
from tweet_models.persistence.manifest import ArtifactFile
from tweet_models.persistence.training_data import TrainingData
from tweet_models.utils.formatting import capitalize_first

# With fewer rows than this, the test against chance seldom has enough power, and the report notes that.
RECOMMENDED_ROW_COUNT = 500
# A backtest reports that the 80% prediction intervals have failed if their coverage is significantly below this.
MIN_ACCEPTABLE_COVERAGE = 0.75
NO_UNSEEN_POSTS_HINT = "Evaluate on a newer export. The metrics from training are in the model's report.html."


def evaluate_classifier(
    model: PathLike, data: DataSource, *, device: DeviceName = "auto", **options: Unpack[ReadKwargs]
) -> Evaluation:
    """Evaluate a saved classifier on new posts, labeled by the rule that it was trained with.

    Training posts and their near-duplicates are excluded. For a model of a timeline, so are all posts up to the end
    of its training period.

    Args:
        model: A model directory, a Hub id, or `general`.
        data: A path, a list of paths, a `Dataset` or a DataFrame.
        device: The device to run on. `auto` selects an accelerator if one is available.
        **options: The fields of `ReadOptions`, such as `text_column`.

    Returns:
        The metrics of the model and of its baselines, and a verdict on whether the model beats chance.

    Raises:
        UserError: If the model has no saved label rule, if `data` cannot be read or has no unseen posts, or if all
            unseen posts have the same label.
    """
    directory = open_model_directory(model)
    scorer, rule = TweetScorer(directory, device=device), directory.metadata.label_rule
    if not rule or len(rule.labels) != len(scorer.labels):
        cause = f"{model} has no saved rule for its labels."
        raise UserError(cause, parameter="model", value=model, hint="Use a model that tweet-models trained.")
    training_data, is_general = TrainingData.load(directory), directory.metadata.is_general
    all_posts = _load_labeled_posts(data, DataOptions(**options), rule)
    posts, notes = _select_unseen_posts(all_posts, training_data.fitted_posts if training_data else all_posts[:0], rule)
    test = ScoredPosts(posts, compute_row_logits(scorer.predictor, posts))
    if not get_task(posts).to_classification_views(test):
        cause = f"All {len(posts)} new posts have the same label. {rule.describe()}"
        raise UserError(cause, parameter="data", hint="Provide more posts.")

    if rule.attachment_kinds and rule.has_attachment_metadata and posts.attachments.null_count:
        notes.append("The export doesn't say what is attached, so its pictures count as links.")
    if not directory.matches_weights_digest:
        notes.append("The weights have changed since train saved them.")
    if not (training_data or is_general):
        notes.append(
            f"The folder has no {ArtifactFile.TRAINING_DATA.filename}, with which to recognise learned posts "
            "and fit a bag of words. The one that train makes has it."
        )
    is_held_out = directory.matches_weights_digest and bool(training_data or rule.trained_until or is_general)
    evaluation = _evaluate_with_baselines(test, None, training_data, rule, is_held_out)
    evaluation["notes"] += notes
    return attach_html_repr(evaluation, "report")


def evaluate_test_split(
    test: ScoredPosts | None,
    validation: ScoredPosts | None,
    splits: Splits,
    rule: LabelRule,
    *,
    is_held_out: bool = True,
) -> Evaluation:
    """Evaluate a model that was just trained on `splits`. `test` is None if there were too few rows to hold any out.

    `is_held_out` is false if the model may have been trained on the test posts.
    """
    if test is None:
        return build_empty_evaluation(splits.row_count, rule)
    training_data = TrainingData(splits.train, splits.validation)
    evaluation = _evaluate_with_baselines(test, validation, training_data, rule, is_held_out)
    if splits.row_count < RECOMMENDED_ROW_COUNT:
        evaluation["notes"].append(f"With under {RECOMMENDED_ROW_COUNT} posts, skill is seldom measurable.")
    return evaluation


def run_backtest(scorer: TweetScorer, splits: Splits, is_unseen: np.ndarray) -> BacktestResult | None:
    """Compare a saved model's performance on unseen posts with the performance that its training reported.

    `splits` includes the old posts, so that even a few new ones are labeled relative to their neighbors in time.
    `is_unseen` is a mask over `splits.all_posts`. The result is None if no unseen post has a label of the model.
    """
    rule, all_posts = splits.rule, splits.all_posts
    if rule.kind == "column":  # The new posts may have labels that the model lacks, which become `NO_LABEL`.
        all_posts = replace(all_posts, targets=encode_labels(all_posts.raw_labels, scorer.rule))
    is_evaluated = is_unseen & (all_posts.targets.class_ids != NO_LABEL)
    if not is_evaluated.any():
        return None
    posts, task = all_posts[is_evaluated], get_task(all_posts)
    scored = ScoredPosts(posts, compute_row_logits(scorer.predictor, posts))
    metrics = task.compute_metrics(scored) if task.to_classification_views(scored) else None
    reported_auc = summary["auc"] if (summary := scorer.metadata.eval_summary) else None
    is_covered = _check_interval_coverage(scorer, scored)
    coverage = float(np.mean(is_covered)) if is_covered else None
    verdict = _describe_backtest(metrics, reported_auc, f"{len(posts):,} {rule.row_noun}", _is_undercovered(is_covered))
    if coverage is not None:
        verdict += (
            f" {capitalize_first(rule.metric_name)} fell in the expected range for {coverage:.0%} of them, "
            "where it promised 80%."
        )
    like_ratios = compute_baseline_ratios(all_posts, rule)[is_evaluated] if rule.is_from_likes else None
    correct_examples, incorrect_examples = task.select_examples(scored, scorer.labels, like_ratios)
    return BacktestResult(
        posts=len(posts),
        verdict=verdict,
        promised_auc=reported_auc,
        auc=metrics["auc"] if metrics else None,
        auc_interval=metrics["auc_interval"] if metrics else None,
        in_range=coverage,
        hits=correct_examples,
        misses=incorrect_examples,
        measure=rule.metric_name,
    )


def compute_row_logits(predictor: LogitPredictor, posts: LabeledPosts) -> np.ndarray:
    """Return logits of shape (rows, labels). An A/B pair gets the difference between the logits of its two texts."""
    text_logits = (predictor.predict_logits(chunk.to_text_list()) for chunk in posts.iter_chunks(50_000))
    return np.vstack([posts.layout.reduce_to_rows(logits) for logits in text_logits])


def find_training_overlap(posts: LabeledPosts, training_posts: LabeledPosts) -> tuple[np.ndarray, np.ndarray]:
    """Return a mask of the `posts` that match a training post, and the near-duplicate cluster ids of the others.

    A post matches by its id, by its text, or by being in the same near-duplicate cluster as a training post.
    """
    training_count = len(training_posts)
    combined = PostTable.concat([_select_texts_and_ids(training_posts), _select_texts_and_ids(posts)])
    text_keys = compute_text_keys(combined.flatten_texts()).reshape(len(combined), -1)
    id_keys = compute_id_keys(combined)
    has_training_id = (id_keys >= 0) & np.isin(id_keys, id_keys[:training_count])
    # Posts that consist only of placeholders, such as two different pictures, are not duplicates.
    has_words = ~is_blank(pc.replace_substring_regex(combined.texts, ATTACHMENT_TOKEN_PATTERN, ""))
    has_training_text = np.isin(text_keys, text_keys[:training_count]).any(axis=1) & has_words
    is_exact_match = (has_training_text | has_training_id)[training_count:]
    # Exact matches are left out of the clustering, so that the training data forms the same clusters as in training.
    is_clustered = np.r_[np.ones(training_count, bool), ~is_exact_match]
    cluster_ids = np.full(len(posts), -1)
    cluster_ids[~is_exact_match] = cluster_near_duplicates(combined[is_clustered])[training_count:]
    # A cluster's id is its lowest row index, and the training posts come first.
    return cluster_ids < training_count, cluster_ids


def _select_texts_and_ids(posts: PostTable) -> PostTable:
    return replace(PostTable.from_texts(posts.texts), text_pairs=posts.text_pairs, ids=posts.ids)


def _load_labeled_posts(data: DataSource, options: DataOptions, rule: LabelRule) -> LabeledPosts:
    """Load `data` and label it with a saved model's `rule`."""
    if rule.kind == "pairs":
        (pairs,), _ = load_pairs([data])
        return pairs
    if rule.is_from_likes and rule.metric_name != DEFAULT_METRIC_NAME:
        options = replace(options, likes_column=options.likes_column or rule.metric_name)
    result = label_posts(load_data(data, options, rule.column), options, rule=rule)
    return result.posts[result.is_kept]


def _select_unseen_posts(
    posts: LabeledPosts, training_posts: LabeledPosts, rule: LabelRule
) -> tuple[LabeledPosts, list[str]]:
    """Drop the posts that match `training_posts` or fall in the training period, and return notes on what was dropped.

    Raises `UserError` if no post remains.
    """
    is_seen, cluster_ids = find_training_overlap(posts, training_posts)
    notes = []
    if is_seen.any():
        notes.append(f"Left out: {is_seen.sum():,} {rule.row_noun} that it learned, or near-copies of them.")
    if rule.trained_until:
        end_date = datetime.fromtimestamp(rule.trained_until, UTC).date().isoformat()
        if posts.timestamps.max() <= rule.trained_until:
            cause = f"The model was trained on posts up to {end_date}, and none of these is later."
            raise UserError(cause, parameter="data", hint=NO_UNSEEN_POSTS_HINT)
        is_seen |= posts.timestamps <= rule.trained_until
        notes.append(f"Only posts after {end_date}, when the training period ends, count.")
    if is_seen.all():
        cause = f"The model was trained on all of these {rule.row_noun}, or on near-duplicates of them."
        raise UserError(cause, parameter="data", hint=NO_UNSEEN_POSTS_HINT)
    return replace(posts, cluster_ids=cluster_ids)[~is_seen], notes


def _evaluate_with_baselines(
    test: ScoredPosts,
    validation: ScoredPosts | None,
    training_data: TrainingData | None,
    rule: LabelRule,
    is_held_out: bool,
) -> Evaluation:
    """Compute the model's metrics and significance test, and fit the baselines on the model's own training data.

    Without `training_data`, the constant baseline is fitted on the test posts and there is no TF-IDF baseline.
    """
    task, label_count, sample_rows = get_task(test.posts), len(rule.labels), test.posts.get_sample_rows(MAX_ROWS)
    test_sample, advantage = test.posts[sample_rows], None
    train_posts = training_data.train if training_data else test_sample
    constant_logits = np.tile(task.compute_constant_logits(train_posts, label_count), (len(test_sample), 1))
    constant_scored = ScoredPosts(replace(test_sample, cluster_ids=np.arange(len(test_sample))), constant_logits)
    baselines = Baselines(majority=task.compute_metrics(constant_scored), bag_of_words=None)
    if training_data:
        tfidf_logits = TfidfBaseline(label_count, train_posts, training_data.validation).predict_logits(test_sample)
        tfidf_scored = ScoredPosts(test_sample, tfidf_logits)
        baselines["bag_of_words"] = task.compute_metrics(tfidf_scored)
        advantage = task.estimate_score_difference(ScoredPosts(test_sample, test.logits[sample_rows]), tfidf_scored)
    significance = ConcordanceTest.from_splits(test, validation, task.to_classification_views)
    evaluation = build_evaluation(
        significance, task.compute_metrics(test), baselines, advantage, rule, is_held_out=is_held_out
    )
    if max(len(train_posts), len(test.posts)) > MAX_ROWS:
        evaluation["notes"].append(f"The baselines use at most {MAX_ROWS:,} posts of each part.")
    return evaluation


def _check_interval_coverage(scorer: TweetScorer, scored: ScoredPosts) -> list[bool]:
    """Return, for each post that has a forecast, whether its likes are inside the prediction interval."""
    if not any(scorer.forecast):
        return []
    texts, log_odds = scored.posts.to_text_list(), compute_log_odds(scored.logits, 1).tolist()
    pairs = zip(map(scorer.forecast.predict, texts, log_odds, strict=True), scored.posts.like_counts, strict=True)
    return [forecast["low"] <= likes <= forecast["high"] for forecast, likes in pairs if forecast]


def _is_undercovered(is_covered: list[bool]) -> bool:
    """Return whether the coverage is significantly below `MIN_ACCEPTABLE_COVERAGE`, by a binomial test."""
    return bool(stats.binom.cdf(sum(is_covered), len(is_covered), MIN_ACCEPTABLE_COVERAGE) < 0.05)


def _describe_backtest(
    metrics: Metrics | None, reported_auc: float | None, row_description: str, is_undercovered: bool
) -> str:
    """State how the AUC on unseen rows compares with `reported_auc`. `row_description` is, for example, "40 posts"."""
    if metrics is None:
        return f"The {row_description} that the old model had not seen all have the same answer, and so give no AUC."
    low, high = metrics["auc_interval"]
    auc_text = format_with_interval(metrics["auc"], low, high)
    statement = f"On {row_description} that it had not seen, its AUC was {auc_text}"
    if reported_auc is None:
        return f"The old model had promised nothing. {statement}."
    if metrics["rows"] < MIN_EVALUATION_ROWS or low <= 0.5 < reported_auc <= high:
        headline = "It is too soon to tell whether the old model ranks posts as promised."
    elif high < reported_auc:
        headline = "The old model did worse than promised."
    elif low <= 0.5:
        headline = "The old model did no better than chance."
    elif is_undercovered:
        headline = "The old model's ranking held up."
    else:
        headline = f"The old model did {'better than' if reported_auc < low else 'about as well as'} promised."
    if is_undercovered:
        headline += " Its expected ranges were missed far too often."
    return f"{headline} {statement}, where it promised {reported_auc:.3f}."
