"""`update_classifier`: backtest a classifier on newer posts, then train a new one on those and its stored posts."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, Self, Unpack

import numpy as np

from tweet_models.arguments import (
    DEFAULT_METRIC_NAME,
    ClassifierOptions,
    DataSource,
    PathLike,
    ProgressCallback,
    UpdateKwargs,
    UpdateOptions,
)
from tweet_models.data.account_check import find_account_mismatch
from tweet_models.data.filtering import format_drop_counts
from tweet_models.data.label_rule import LabelRule
from tweet_models.data.labeling import PENDING_REASON, SETTLING_SECONDS, LabelingResult, label_posts
from tweet_models.data.loading import LoadedData, load_data
from tweet_models.data.merging import Changes, merge_pairs, merge_posts
from tweet_models.data.splitting import Splits, split_posts
from tweet_models.evaluation.evaluator import find_training_overlap, run_backtest
from tweet_models.evaluation.outputs import Update
from tweet_models.exceptions import Message, Parameter, UserError
from tweet_models.inference.outputs import attach_html_repr
from tweet_models.inference.scorer import TweetScorer
from tweet_models.initialization.backbone import DOWNLOAD_MEGABYTES
from tweet_models.initialization.general import open_model_directory
from tweet_models.persistence.model_directory import CLASSIFIER, ModelDirectory
from tweet_models.persistence.training_data import TrainingData, build_provenance
from tweet_models.training.classifier.presets import resolve_preset
from tweet_models.training.classifier.train import train_on_splits
from tweet_models.training.run_context import RunContext
from tweet_models.training.training_args import check_training_args
from tweet_models.utils.hub import LOCAL_MODEL_NAME, redact_model_name

# The fraction of its training posts that must be provided again for a model that does not store them. It is
# below 1 because the release that trained the model may have filtered rows differently.
MIN_RESUPPLIED_FRACTION = 0.9
# The drop reasons of rows that are copies of a stored one.
DUPLICATE_REASONS = ("same post again", "duplicate text", "duplicate pair")


class MergedData(NamedTuple):
    """The splits of the new model, and how they differ from the previous model's posts."""

    splits: Splits
    changes: Changes
    is_other_account: bool  # True only if `allow_other_account` admitted another account's posts.


@dataclass(frozen=True)
class PreviousModel:
    """The model that is being updated, with its stored posts and the options for training the new model."""

    directory: ModelDirectory
    rule: LabelRule
    training_data: TrainingData | None  # None if the posts are not stored, or cannot be labeled again
    options: ClassifierOptions
    allow_other_account: bool

    @classmethod
    def open(cls, model: PathLike, update_options: UpdateOptions) -> Self:
        """Open `model`. The fields of `update_options` that are not None override its training options."""
        directory = open_model_directory(model)
        if (rule := get_updatable_rule(directory)) is None:
            cause = "This model was not trained on an export, so it has nothing to update."
            raise UserError(cause, value=model, hint="Train a new model instead.")
        training_data = TrainingData.load(directory)
        if training_data and training_data.provenance.is_from_presplit_data and rule.is_from_likes:
            training_data = None  # The posts of a pre-split `DatasetDict` cannot be ranked again.
        overrides = {name: value for name, value in asdict(update_options).items() if value is not None}
        allow_other_account = overrides.pop("allow_other_account")
        options = _restore_options(directory, rule, training_data, overrides)
        return cls(directory, rule, training_data, options, allow_other_account)

    def merge_data(self, data: DataSource) -> MergedData:
        """Merge `data` with the stored posts and split the result. Raise `UserError` if that changes nothing."""
        options, preset = resolve_preset(self.options, is_presplit=False)
        stored, is_other_account = self.training_data, False
        if options.pairs:
            labeled, changes = merge_pairs(stored.all_posts if stored else None, data)
        else:
            loaded = load_data(data, options, options.label_column)
            is_other_account = self._check_account(loaded)
            if stored:
                labeled, changes = merge_posts(stored.all_posts, stored.pending, self.rule, loaded, options)
            else:
                labeled = label_posts(loaded, options)
        if not stored:
            changes = Changes(max(int(labeled.is_kept.sum()) - self._count_resupplied_posts(labeled), 0))
        if not any(changes):
            raise self._build_no_change_error(labeled)
        return MergedData(split_posts(labeled, options.seed, preset.split_ratios), changes, is_other_account)

    def _check_account(self, loaded: LoadedData) -> bool:
        """Return whether `loaded` has another account's posts, and raise `UserError` if that is not allowed.

        Labels from a column do not depend on an account's following, so any posts may be added to them.
        """
        new_posts, platforms = loaded.posts, {file.platform for file in loaded.files} - {None, self.rule.platform}
        if not self.rule.is_from_likes:
            return False
        if self.rule.needs_dates:  # Undated posts are never merged.
            new_posts = new_posts[new_posts.timestamps > 0]
        if self.rule.platform and platforms:
            mismatch: str | None = f"they are from {platforms.pop()}, and the model's are from {self.rule.platform}"
        elif self.training_data:
            mismatch = find_account_mismatch(self.training_data.all_posts.remove_placeholders(), new_posts)
        else:  # The user has combined the old and the new export deliberately, so only author names are compared.
            is_old = new_posts.timestamps <= (self.rule.trained_until or np.inf)
            named_posts = new_posts[~is_old & np.asarray(new_posts.authors.is_valid())]
            mismatch = find_account_mismatch(new_posts[is_old], named_posts)
        if mismatch and not self.allow_other_account:
            hint = Message(
                "Train a separate model, or use {} to merge them anyway.", Parameter("allow_other_account", True)
            )
            raise UserError(f"These posts appear to be another account's: {mismatch}.", hint=hint)
        return bool(mismatch)

    def _build_no_change_error(self, labeled: LabelingResult) -> UserError:
        """Return the error for data that changes nothing, with the counts of any rows that are unusable."""
        unusable = {reason: count for reason, count in labeled.dropped.items() if reason not in DUPLICATE_REASONS}
        if labeled.pending:
            unusable[PENDING_REASON] = len(labeled.pending)
        cause = f"{self.directory.path} already has every usable one of these {self.rule.row_noun}."
        detail = f" The others are dropped ({format_drop_counts(unusable)})." if unusable else ""
        return UserError(cause + detail, hint="Provide a newer export, or train a new model.")

    def find_unseen_posts(self, splits: Splits) -> np.ndarray:
        """Return a mask of the posts that are new to the model. Near-duplicates would inflate its backtest."""
        posts, trained_until = splits.all_posts, self.rule.trained_until
        if self.training_data:
            is_stored, _ = find_training_overlap(posts, self.training_data.all_posts)
            return ~is_stored
        is_later = posts.timestamps > trained_until if trained_until else np.zeros(len(posts), bool)
        return is_later & ~np.isin(posts.cluster_ids, posts.cluster_ids[~is_later])

    def _count_resupplied_posts(self, labeled: LabelingResult) -> int:
        """Estimate how many of `labeled` the model already had, and raise `UserError` if its data is missing."""
        metadata, timestamps = self.directory.metadata, labeled.posts.timestamps[labeled.is_kept]
        split_sizes = metadata.split_sizes
        fitted_count = sum(size for name, size in split_sizes.items() if name != "test" or metadata.is_refitted)
        if self.rule.trained_until:
            previous_count = int((timestamps <= self.rule.trained_until).sum())
            min_count = max(MIN_RESUPPLIED_FRACTION * fitted_count, 1)
            has_previous_posts = previous_count + labeled.dropped.get("private", 0) >= min_count
        else:
            previous_count = sum(split_sizes.values())
            has_previous_posts = len(timestamps) > previous_count
        if not has_previous_posts:
            raise UserError(
                f"{self.directory.path} has no stored posts to extend: it is in format 1, a download, an ONNX export, "
                "or was trained on a pre-split DatasetDict.",
                hint="Provide the old export too, together with the new one.",
            )
        return previous_count


def update_classifier(
    model: PathLike,
    data: DataSource,
    output_dir: PathLike,
    *,
    training_args: Mapping[str, object] | None = None,
    progress: ProgressCallback | None = None,
    **options: Unpack[UpdateKwargs],
) -> Update:
    """Backtest a classifier on the posts that it has not seen, and train a new one on the old and new posts.

    Args:
        model: The path or Hub id of the previous model, which is not modified.
        data: The newer posts. If `model` does not store its training posts, `data` must include those too.
        output_dir: The directory to save the new model in. It must not overlap the directory of `model`.
        training_args: Fields of `transformers.TrainingArguments` that override the preset's.
        progress: Called with the current phase and the fraction of it that is complete.
        **options: The fields of `UpdateOptions`. Every other option keeps the value that `model` was trained with.

    Returns:
        The backtest (`checkup`), the counts of added, corrected, removed and pending rows, and the new `report`.

    Raises:
        UserError: If `model` cannot be updated, `data` changes nothing or is another account's, or for any
            reason that `train_classifier` has.
    """
    previous = PreviousModel.open(model, UpdateOptions(**options))
    resolved, preset = resolve_preset(previous.options, is_presplit=False)
    check_training_args(training_args or {})
    _check_directories_disjoint(previous.directory.path, output_dir)
    run = RunContext(output_dir, CLASSIFIER, resolved, training_args, progress)

    splits, changes, is_other_account = previous.merge_data(data)
    backtest = None
    if not is_other_account:  # A model's performance on another account says nothing about its reported one.
        scorer = TweetScorer(previous.directory, device=resolved.device)
        backtest = run_backtest(scorer, splits, previous.find_unseen_posts(splits))
    run.process.log(
        backtest["verdict"] if backtest else "No post of this account is known to be unseen, so there is no backtest."
    )
    if not previous.directory.matches_weights_digest:
        run.process.log("The old model's weights were modified after training. The new model does not inherit that.")

    provenance = build_provenance(data, previous.options)
    previous_files = previous.training_data.provenance.files if previous.training_data else []
    provenance = replace(provenance, files=list(dict.fromkeys([*previous_files, *provenance.files])))
    report = train_on_splits(run, splits, resolved, preset, provenance, backtest)
    update = Update(
        checkup=backtest,
        added=changes.added,
        corrected=changes.corrected,
        removed=changes.removed,
        pending=len(splits.pending or ()),
        notes=list(_iter_update_notes(previous, splits, changes)),
        report=report,
    )
    return attach_html_repr(update, "update")


def _iter_update_notes(previous: PreviousModel, splits: Splits, changes: Changes) -> Iterator[str]:
    """Yield sentences on the stored rows that changed, and on the posts that are not learned yet."""
    if changes.corrected or changes.removed:
        yield f"Stored {splits.rule.row_noun} corrected: {changes.corrected:,}. Removed: {changes.removed:,}."
    if splits.pending:
        yield (
            f"Posts that wait for a final count: {len(splits.pending):,}, from the last 48 hours of an export. "
            f"A later export that goes back to {splits.pending.date_range[0]} settles them."
        )
    unsaved_count = previous.directory.metadata.dropped_counts.get(PENDING_REASON)
    end_time, timestamps = previous.rule.trained_until, splits.all_posts.timestamps
    if previous.directory.format_version < 3 and unsaved_count and end_time:
        # The last 48 hours start at the first post after `end_time`, so they may begin after a pause.
        recent_count = ((timestamps > end_time) & (timestamps <= end_time + 2 * SETTLING_SECONDS)).sum()
        if recent_count < unsaved_count:
            yield (
                f"The old model's format did not store the last 48 hours of its export ({unsaved_count:,} posts). "
                "They are learned only if a newer export includes them."
            )


def get_updatable_rule(directory: ModelDirectory) -> LabelRule | None:
    """Return the model's label rule, or None if it is not a classifier trained on an export."""
    return None if directory.metadata.is_general else directory.metadata.label_rule


def _restore_options(
    directory: ModelDirectory, rule: LabelRule, training_data: TrainingData | None, overrides: dict[str, Any]
) -> ClassifierOptions:
    """Return the options that the model was trained with, updated with `overrides`."""
    options = dict(training_data.provenance.options) if training_data else _infer_options(directory, rule)
    options |= {"pairs": rule.kind == "pairs", "replies": rule.include_replies}
    if rule.kind == "column":
        options |= {"label_column": rule.column, "label_type": rule.task_type.value}
    if overrides.get("preset") not in (None, options.get("preset")):
        options["init_from"] = None
    # The path of a local directory is never stored.
    base_model = options["init_from"]
    if redact_model_name(base_model) == LOCAL_MODEL_NAME and "init_from" not in overrides:
        hint = Message("Set {} to its path.", Parameter("init_from"))
        raise UserError("The old model started from a local directory.", value=base_model, hint=hint)
    return ClassifierOptions(**options | overrides)


def _infer_options(directory: ModelDirectory, rule: LabelRule) -> dict[str, Any]:
    """Infer the training options from the report and the label rule, for a model without stored posts."""
    metadata = directory.metadata
    recorded = {"preset": metadata.preset, "seed": metadata.seed}
    return {name: value for name, value in recorded.items() if value is not None} | {
        "threshold": rule.threshold,
        "relative": rule.kind == "relative",
        "split": None if rule.split_strategy == "given" else rule.split_strategy,
        # A preset's default backbone, which `DOWNLOAD_MEGABYTES` lists, is selected again for the new data.
        "init_from": None if metadata.base_model in DOWNLOAD_MEGABYTES else metadata.base_model,
        "likes_column": None if rule.metric_name == DEFAULT_METRIC_NAME else rule.metric_name,
    }


def _check_directories_disjoint(model_path: Path, output_dir: PathLike) -> None:
    source, destination = model_path.resolve(), Path(output_dir).expanduser().resolve()
    if source.is_relative_to(destination) or destination.is_relative_to(source):
        cause = f"The output directory {output_dir} overlaps {model_path}, which an update never modifies."
        raise UserError(cause, parameter="output_dir", value=output_dir, hint="Choose a separate directory.")
