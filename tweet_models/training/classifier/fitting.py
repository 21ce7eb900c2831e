"""Fit one classifier to one set of posts: ridge regression, then fine-tuning, then calibration."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from transformers import set_seed

from tweet_models.arguments import Phase
from tweet_models.data.label_rule import LabelRule
from tweet_models.data.table import LabeledPosts
from tweet_models.evaluation.evaluator import compute_row_logits
from tweet_models.evaluation.outputs import TrainingCurves
from tweet_models.evaluation.significance import ScoredPosts
from tweet_models.evaluation.tasks import get_task
from tweet_models.initialization.builder import ModelInitializer
from tweet_models.training.callbacks import create_empty_history
from tweet_models.training.classifier.fine_tuning import PostDataset, RowLoss, TwoBranchModel, tokenize_posts
from tweet_models.training.classifier.presets import ClassifierPreset
from tweet_models.training.classifier.ridge import WEAK_PRIOR
from tweet_models.training.classifier.ridge_head import (
    RidgeHeadFitter,
    RidgeHyperparameters,
    compute_time_adjusted_score,
    compute_time_offsets,
)
from tweet_models.training.classifier.setup import ClassifierBundle, build_classifier
from tweet_models.training.run_context import RunContext
from tweet_models.training.run_directory import TOKEN_CACHE_DIRECTORY
from tweet_models.training.trainer import TrainingSpec, run_trainer
from tweet_models.training.training_args import StoppingCriteria

# Larger validation and calibration sets are subsampled to this many rows.
MAX_VALIDATION_ROWS = 10_000


@dataclass(frozen=True)
class SelectedHyperparameters:
    """The values that a fit selected on the validation split, which a refit reuses."""

    ridge: RidgeHyperparameters | None = None  # None for the defaults, or if the preset has no ridge fit
    step_fraction: float = 0.0  # the best step divided by the planned steps
    calibration_slope: float | None = None  # None without a validation split
    pairwise_scales: list[float | None] | None = None  # the Bradley-Terry scale of each label

    @property
    def prior_usage(self) -> Literal["followed", "doubted"] | None:
        """The report's `prior`: "followed" for a strong prior, "doubted" for the weak one, and None for none."""
        if self.ridge is None or self.ridge.prior_strength is None:
            return None
        return "doubted" if self.ridge.prior_strength == WEAK_PRIOR else "followed"


@dataclass(frozen=True)
class FitResult:
    """A fitted classifier, with its training history and its calibrated logits for the validation split."""

    classifier: ClassifierBundle
    history: TrainingCurves
    selected: SelectedHyperparameters = SelectedHyperparameters()
    validation: ScoredPosts | None = None


@dataclass(frozen=True)
class ClassifierFitter:
    """Builds a new classifier from `preset` and `initializer` for each fit."""

    run: RunContext
    preset: ClassifierPreset
    rule: LabelRule
    initializer: ModelInitializer

    def fit(self, posts: LabeledPosts, validation: LabeledPosts | None) -> FitResult:
        """Fit `posts`, using `validation` for hyperparameter selection, early stopping and calibration."""
        if not self.preset.uses_validation:
            return self._fit_without_ridge(posts)
        if validation is None:  # Without early stopping, fine-tuning would only overfit, so it is skipped.
            return self.refit(posts, posts, SelectedHyperparameters())

        classifier, dataset = self._build_classifier_and_dataset(posts)
        branches, task = self._split_branches(classifier), get_task(posts)
        defaults = self.preset.method.get_training_defaults(posts, len(validation))
        validation = validation.sample(MAX_VALIDATION_ROWS)

        ridge_fitter = RidgeHeadFitter(self.run, classifier, branches, dataset)
        default_hyperparameters = ridge_fitter.get_default_hyperparameters(self.preset.prior_strength)
        ridge = ridge_fitter.select_candidate(default_hyperparameters, validation)
        branches.load_ridge_solution(ridge.solution)
        dataset.subtract_time_offsets(compute_time_offsets(posts, ridge.solution))

        def validate() -> float:
            row_logits = compute_row_logits(classifier.predictor, validation)
            return compute_time_adjusted_score(validation, row_logits, ridge.solution)

        loss = RowLoss(self.rule.task_type, posts.layout, branches.compute_encoder_logits)
        spec = TrainingSpec(classifier.model, dataset, loss, task.score_name, validate, initial_score=ridge.score)
        with branches.freeze_for_fine_tuning():
            history = run_trainer(self.run, Phase.TRAINING, spec, defaults)

        best_step, layout = history["best_step"], validation.layout
        logits = classifier.predictor.predict_logits(validation.to_text_list()) if best_step else ridge.logits
        # Without the time offsets, calibration would amplify every word that correlates with the posting time.
        offsets = np.repeat(compute_time_offsets(validation, ridge.solution), layout.texts_per_row, axis=0)
        calibration = task.fit_calibration(validation, logits + offsets)
        branches.fold_calibration(calibration)
        scored = ScoredPosts(validation, layout.reduce_to_rows(calibration(logits)))
        time_adjusted = ScoredPosts(validation, layout.reduce_to_rows(calibration(logits + offsets)))
        step_fraction, scales = best_step / max(history["planned_steps"], 1), task.fit_pairwise_scales(time_adjusted)
        selected = SelectedHyperparameters(ridge.hyperparameters, step_fraction, calibration.slope, scales)
        return FitResult(classifier, history, selected, scored)

    def refit(self, posts: LabeledPosts, recent_posts: LabeledPosts, selected: SelectedHyperparameters) -> FitResult:
        """Fit all of `posts` with the `selected` hyperparameters, and calibrate the intercept on `recent_posts`."""
        classifier, dataset = self._build_classifier_and_dataset(posts)
        branches, task = self._split_branches(classifier), get_task(posts)
        ridge_fitter = RidgeHeadFitter(self.run, classifier, branches, dataset)
        hyperparameters = selected.ridge or ridge_fitter.get_default_hyperparameters(self.preset.prior_strength)
        solution = ridge_fitter.solve(hyperparameters)
        branches.load_ridge_solution(solution)

        if selected.step_fraction:
            dataset.subtract_time_offsets(compute_time_offsets(posts, solution))
            stopping = StoppingCriteria(max_step_fraction=selected.step_fraction)
            defaults = replace(self.preset.method.get_training_defaults(posts, 0), stopping=stopping)
            loss = RowLoss(self.rule.task_type, posts.layout, branches.compute_encoder_logits)
            spec = TrainingSpec(classifier.model, dataset, loss, task.score_name)
            with branches.freeze_for_fine_tuning():
                run_trainer(self.run, Phase.REFIT, spec, defaults)

        recent_posts = recent_posts.sample(MAX_VALIDATION_ROWS)
        logits = classifier.predictor.predict_logits(recent_posts.to_text_list())
        slope = selected.calibration_slope or task.get_target_scale(posts)
        branches.fold_calibration(task.fit_calibration(recent_posts, logits, slope))
        return FitResult(classifier, create_empty_history(task.score_name), replace(selected, ridge=hyperparameters))

    def _fit_without_ridge(self, posts: LabeledPosts) -> FitResult:
        """Train all weights by gradient descent, with no validation and no calibration."""
        classifier, dataset = self._build_classifier_and_dataset(posts)
        loss, defaults = RowLoss(self.rule.task_type, posts.layout), self.preset.method.get_training_defaults(posts, 0)
        spec = TrainingSpec(classifier.model, dataset, loss, get_task(posts).score_name)
        return FitResult(classifier, run_trainer(self.run, Phase.TRAINING, spec, defaults))

    def _build_classifier_and_dataset(self, posts: LabeledPosts) -> tuple[ClassifierBundle, PostDataset]:
        set_seed(self.run.options.seed)
        classifier = build_classifier(posts, self.rule, self.preset, self.initializer)
        classifier.model.to(self.run.process.device)
        encodings = tokenize_posts(posts, classifier, self.run.directory.staging_directory / TOKEN_CACHE_DIRECTORY)
        targets = get_task(posts).build_training_targets(posts, len(self.rule.labels), self.preset.soft_label_weight)
        return classifier, PostDataset(posts, encodings, targets, self.run.options.seed)

    def _split_branches(self, classifier: ClassifierBundle) -> TwoBranchModel:
        return TwoBranchModel(
            classifier.model,
            encoder_weight=self.preset.encoder_weight,
            is_pretrained=self.initializer.is_pretrained,
            trainable_block_count=self.preset.trainable_block_count,
        )
