"""`train_classifier`: prepare the splits, fit, evaluate, save the model, and then write the HTML report."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Unpack

import numpy as np

from tweet_models.arguments import ClassifierKwargs, ClassifierOptions, DataSource, PathLike, Phase, ProgressCallback
from tweet_models.data.authors import is_timeline
from tweet_models.data.inspection import count_split_rows
from tweet_models.data.label_rule import LabelRule, TaskType
from tweet_models.data.preparation import is_presplit, prepare_splits, to_tables
from tweet_models.data.splitting import Splits
from tweet_models.data.table import LabeledPosts
from tweet_models.evaluation.calibration import fit_likes_forecast, get_default_pairwise_scale
from tweet_models.evaluation.evaluator import compute_row_logits, evaluate_test_split
from tweet_models.evaluation.outputs import BacktestResult, ClassifierReport, Evaluation
from tweet_models.evaluation.significance import ScoredPosts
from tweet_models.evaluation.tasks import get_task
from tweet_models.exceptions import Message, Parameter, UserError
from tweet_models.inference.backends import compute_log_odds
from tweet_models.inference.diagnostics import TrainingDistribution, format_caveat
from tweet_models.inference.outputs import attach_html_repr
from tweet_models.inference.postprocessing import LikesForecast
from tweet_models.initialization.builder import ModelInitializer, ParentModel
from tweet_models.initialization.general import find_model_directory
from tweet_models.model_card import build_classifier_card, get_model_name
from tweet_models.persistence.manifest import ArtifactFile, EvalSummary
from tweet_models.persistence.model_directory import CLASSIFIER
from tweet_models.persistence.training_data import Provenance, TrainingData, build_provenance
from tweet_models.training.classifier.fitting import ClassifierFitter, FitResult
from tweet_models.training.classifier.parent_overlap import ParentOverlap, resolve_parent_overlap
from tweet_models.training.classifier.presets import ClassifierPreset, resolve_preset
from tweet_models.training.classifier.setup import ClassifierBundle, create_initializer
from tweet_models.training.html_report import render_classifier_report
from tweet_models.training.run_context import RunContext
from tweet_models.training.training_args import check_training_args

# The sample sizes for `TrainingDistribution`: posts that are tokenized, and posts that are scored if there is
# no validation split.
MAX_TOKENIZED_POSTS, MAX_SCORED_POSTS = 20_000, 1_000


@dataclass(frozen=True)
class _TrainingResult:
    """The fit that is evaluated and the classifier that is saved, with the data that each was fitted on."""

    fit: FitResult
    fit_splits: Splits  # the splits without temporal leakage
    fit_seconds: float  # from the start of the run to the end of `fit`
    final_classifier: ClassifierBundle  # the refit on all posts, or else `fit.classifier`
    training_data: TrainingData  # of `final_classifier`
    rule: LabelRule  # with `trained_until` set for a time split

    @property
    def is_refitted(self) -> bool:
        return self.final_classifier is not self.fit.classifier


def train_classifier(
    data: DataSource,
    output_dir: PathLike,
    *,
    training_args: Mapping[str, object] | None = None,
    progress: ProgressCallback | None = None,
    **options: Unpack[ClassifierKwargs],
) -> ClassifierReport:
    """Train, evaluate and save a classifier.

    Args:
        data: One or more paths, a `Dataset`, a DataFrame, a list of records, or a pre-split `DatasetDict`.
        output_dir: The directory to save the model in. Checkpoints go to `output_dir` + `.partial`.
        training_args: Fields of `transformers.TrainingArguments` that override the preset's.
        progress: Called with the current phase and the fraction of it that is complete.
        **options: The fields of `ClassifierOptions`, such as `preset`, `label_column` and `resume`.

    Returns:
        The report, which is also saved as `report.json`.

    Raises:
        UserError: If an option or the data is invalid, `output_dir` cannot be written, or training diverges.
    """
    user_options = ClassifierOptions(**options)
    resolved, preset = resolve_preset(user_options, is_presplit=is_presplit(data))
    check_training_args(training_args or {})
    run = RunContext(output_dir, CLASSIFIER, resolved, training_args, progress)
    ratios = preset.split_ratios
    splits = prepare_splits(data, resolved, validation=resolved.validation, test=resolved.test, ratios=ratios)
    report = train_on_splits(run, splits, resolved, preset, build_provenance(data, user_options))
    return attach_html_repr(report, "report")


def train_on_splits(
    run: RunContext,
    splits: Splits,
    options: ClassifierOptions,
    preset: ClassifierPreset,
    provenance: Provenance,
    backtest: BacktestResult | None = None,
) -> ClassifierReport:
    """Fit, evaluate and save a classifier. In an update, `backtest` is the previous model's, for the HTML report."""
    if splits.rule.task_type is not TaskType.SINGLE_LABEL and not preset.uses_validation:
        cause = Message("{} supports only single-label classification.", Parameter("preset", options.preset))
        raise UserError(cause, value=options.preset, hint=Message("Set {} to best or fast.", Parameter("preset")))
    with run.process.local_main_process_first():
        parent_directory = find_model_directory(str(options.init_from)) if options.init_from else None
    parent = ParentModel.load(str(options.init_from), parent_directory) if parent_directory else None
    overlap = resolve_parent_overlap(splits, parent) if parent else ParentOverlap(splits)
    splits = overlap.splits
    run.process.log(_describe_splits(splits))
    initializer = ModelInitializer(parent=parent) if parent else create_initializer(run, splits, options, preset)

    with run.use_run_directory(to_tables(splits).values()):
        result = _fit_and_refit(ClassifierFitter(run, preset, splits.rule, initializer), splits, options, provenance)
        run.report_progress(Phase.REPORT)
        finish_run = partial(_evaluate_and_save, run, result, overlap, options.preset, backtest)
        return run.process.run_on_main_process(finish_run)


def _describe_splits(splits: Splits) -> str:
    sizes = ", ".join(f"{len(posts):,} {name}" for name, posts in splits.by_name.items())
    dropped = ", ".join(f"{reason} {count:,}" for reason, count in splits.dropped.items())
    summary = f"Using {splits.row_count:,} rows ({splits.rule.split_strategy} split: {sizes})."
    return f"{summary} Dropped: {dropped or 'none'}.\n{splits.rule.describe()}"


def _fit_and_refit(
    fitter: ClassifierFitter, splits: Splits, options: ClassifierOptions, provenance: Provenance
) -> _TrainingResult:
    """Fit the training split. After a time split, refit on all posts with the selected hyperparameters."""
    run, rule = fitter.run, splits.rule
    run.report_progress(Phase.TRAINING)
    fit_splits = splits.remove_temporal_leakage()
    fit = fitter.fit(fit_splits.train, fit_splits.validation)
    fit_seconds = run.elapsed_seconds
    if rule.split_strategy == "time" and options.refit and options.test is None and fit.validation:
        run.report_progress(Phase.REFIT)
        run.process.log("Refitting on all posts, because the newest are the most similar to future posts.")
        held_out_posts = fit_splits.all_posts[len(fit_splits.train) :]
        classifier = fitter.refit(splits.all_posts, held_out_posts, fit.selected).classifier
        training_data = TrainingData(splits.all_posts, provenance=provenance, pending=splits.pending)
    else:
        classifier, unused_posts = fit.classifier, splits.get_unused_posts(fit_splits)
        training_data = TrainingData(fit_splits.train, fit_splits.validation, unused_posts, provenance, splits.pending)
    if rule.split_strategy == "time":
        rule = replace(rule, trained_until=int(training_data.fitted_posts.timestamps.max()))
    return _TrainingResult(fit, fit_splits, fit_seconds, classifier, training_data, rule)


def _evaluate_and_save(
    run: RunContext, result: _TrainingResult, overlap: ParentOverlap, preset_name: str, backtest: BacktestResult | None
) -> ClassifierReport:
    """Evaluate the fit and save the model. The HTML report comes last, so that its failure cannot lose the model."""
    evaluation, test = _evaluate_fit(run, result, overlap)
    _set_config_metadata(result, evaluation, test)
    report = _build_report(run, result, evaluation, overlap.splits, preset_name)

    classifier, name = result.final_classifier, get_model_name(run.directory.output_directory)
    report_json, training_data = json.dumps(report, indent=2), result.training_data
    card = build_classifier_card(name, report, classifier.model.config.to_dict())
    run.directory.save(
        CLASSIFIER,
        classifier.model,
        classifier.tokenizer,
        {ArtifactFile.REPORT: report_json, ArtifactFile.CARD: card, ArtifactFile.TRAINING_DATA: training_data.save},
    )
    run.directory.write_html_report(
        lambda: render_classifier_report(name, report, result.rule, training_data, test, backtest)
    )
    return json.loads(report_json)


def _evaluate_fit(
    run: RunContext, result: _TrainingResult, overlap: ParentOverlap
) -> tuple[Evaluation, ScoredPosts | None]:
    """Return the evaluation of `result.fit` on the test split, and its logits for that split."""
    splits, fit_splits, fit, test = overlap.splits, result.fit_splits, result.fit, None
    if splits.test is not None:
        run.process.log("Evaluating the model and the baselines on the test split.")
        test = ScoredPosts(splits.test, compute_row_logits(fit.classifier.predictor, splits.test))
    evaluation = evaluate_test_split(test, fit.validation, fit_splits, result.rule, is_held_out=overlap.is_held_out)
    if overlap.note:
        evaluation["notes"].append(overlap.note)
    if leaked_count := splits.row_count - fit_splits.row_count:
        evaluation["notes"].append(f"The measured fit did without {leaked_count:,} later near-copies of its posts.")
    if result.is_refitted:
        evaluation["notes"].append("These figures come from before the saved model was refitted on all posts.")
    return evaluation, test


def _set_config_metadata(result: _TrainingResult, evaluation: Evaluation, test: ScoredPosts | None) -> None:
    """Store what inference needs in the config: label rule, evaluation summary, training distribution and forecast."""
    classifier, validation, posts = result.final_classifier, result.fit.validation, result.training_data.fitted_posts
    config = classifier.model.config
    config.label_rule = result.rule.to_dict()
    config.skill = _build_eval_summary(result, evaluation, test)
    if result.rule.is_from_likes:
        config.habits = _fit_training_distribution(classifier, posts, validation).to_dict()
        held_out = [scored for scored in (validation, test if result.is_refitted else None) if scored]
        config.likes = _fit_forecast(classifier, result.rule, posts, held_out).to_dict()


def _build_eval_summary(result: _TrainingResult, evaluation: Evaluation, test: ScoredPosts | None) -> EvalSummary:
    """Summarize `evaluation`. The pairwise scales come from the validation split, else `test`, else a default."""
    train, task = result.fit_splits.train, get_task(result.fit_splits.train)
    default_scale = get_default_pairwise_scale(train) / task.get_target_scale(train)
    default_scales: list[float | None] = [default_scale] * len(evaluation["label_rule"]["labels"])
    scales = result.fit.selected.pairwise_scales or (task.fit_pairwise_scales(test) if test else default_scales)
    auc = evaluation["test"]["auc"] if evaluation["test"] else None
    return EvalSummary(beats_chance=evaluation["beats_chance"], auc=auc, win_slopes=scales)


def _fit_training_distribution(
    classifier: ClassifierBundle, posts: LabeledPosts, validation: ScoredPosts | None
) -> TrainingDistribution:
    """Summarize the tokens and scores of the training `posts`, for detecting out-of-distribution drafts."""
    if validation is None:
        sample = posts.sample(MAX_SCORED_POSTS)
        validation = ScoredPosts(sample, compute_row_logits(classifier.predictor, sample))
    ids = classifier.tokenize(posts.sample(MAX_TOKENIZED_POSTS).to_text_list())
    return TrainingDistribution.from_posts(ids, classifier.backend_tokenizer, compute_log_odds(validation.logits, 1))


def _fit_forecast(
    classifier: ClassifierBundle, rule: LabelRule, posts: LabeledPosts, held_out: list[ScoredPosts]
) -> LikesForecast:
    """Fit the likes forecast. It is empty unless `posts` is one account's timeline, which has a baseline count."""
    if rule.kind == "relative":
        is_single_timeline = rule.recent_median_likes is not None
    else:
        is_single_timeline = not np.ptp(posts.author_ids) and is_timeline(posts, np.ones(len(posts), bool))
    if not (is_single_timeline and posts.has_likes and held_out):
        return LikesForecast()
    return fit_likes_forecast(classifier.predictor, posts, held_out)


def _build_report(
    run: RunContext, result: _TrainingResult, evaluation: Evaluation, splits: Splits, preset_name: str
) -> ClassifierReport:
    model, initializer = result.final_classifier.model, result.final_classifier.initializer
    return {
        **evaluation,
        "preset": preset_name,
        "source": initializer.base_model,
        "ancestor": initializer.parent.name if initializer.parent else None,
        "fit_seconds": result.fit_seconds,
        **run.get_run_info(),
        "refitted": result.is_refitted,
        "prior": result.fit.selected.prior_usage,
        "caveat": format_caveat(result.rule),
        "data": count_split_rows(splits),
        "model": {
            "parameters": model.num_parameters(),
            "vocabulary": model.config.vocab_size,
            "max_length": model.config.max_position_embeddings,
        },
        "training": result.fit.history,
    }
