"""Keep the training data of a parent model (`init_from`) out of the new model's validation and test splits."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tweet_models.data.splitting import Splits
from tweet_models.data.table import LabeledPosts
from tweet_models.evaluation.evaluator import find_training_overlap
from tweet_models.evaluation.significance import MIN_EVALUATION_ROWS
from tweet_models.initialization.builder import ParentModel
from tweet_models.persistence.training_data import TrainingData


class ParentOverlap(NamedTuple):
    """The splits after the parent's training posts are moved to the training split."""

    splits: Splits
    is_held_out: bool = True  # False if the parent's training data is not fully known
    note: str | None = None  # for the report


def resolve_parent_overlap(splits: Splits, parent: ParentModel) -> ParentOverlap:
    """Move the held-out posts that `parent` was trained on to the training split."""
    metadata, parent_data = parent.directory.metadata, TrainingData.load(parent.directory)
    is_training_data_known = bool(parent_data or metadata.is_general) and not metadata.parent_model
    is_held_out = is_training_data_known and parent.directory.matches_weights_digest
    notes = [] if is_held_out else [f"There is no telling all the posts that {parent.name} has learned."]
    if parent_data:
        parent_posts, class_count = parent_data.fitted_posts, splits.rule.class_count
        validation, moved_validation = _partition_split(splits.validation, parent_posts, class_count)
        test, moved_test = _partition_split(splits.test, parent_posts, class_count)
        train = LabeledPosts.concat([splits.train, *moved_validation, *moved_test])
        if moved_count := len(train) - len(splits.train):
            notes.append(f"{moved_count:,} posts were not held out, for what {parent.name} has learned of them.")
        splits = replace(splits, train=train, validation=validation, test=test)
    return ParentOverlap(splits, is_held_out, " ".join(notes) or None)


def _partition_split(
    split: LabeledPosts | None, parent_posts: LabeledPosts, class_count: int
) -> tuple[LabeledPosts | None, list[LabeledPosts]]:
    """Return the posts that stay held out and those that move. All move if too few rows or classes would stay."""
    if split is None or not (is_seen := find_training_overlap(split, parent_posts)[0]).any():
        return split, []
    unseen = split[~is_seen]
    can_evaluate = len(unseen) >= MIN_EVALUATION_ROWS and len(np.unique(unseen.targets.class_ids)) == class_count
    return (unseen, [split[is_seen]]) if can_evaluate else (None, [split])
