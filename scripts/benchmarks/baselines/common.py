"""Targets, precision and validation that all baselines share."""

from collections.abc import Callable

import numpy as np
import torch

from tweet_models.data.splitting import Splits
from tweet_models.evaluation.metrics import compute_auc_from_logits
from tweet_models.training.training_args import has_cpu_bf16

# Such a function maps texts to logits of shape (texts, classes).
type PredictFunction = Callable[[list[str]], np.ndarray]


def compute_validation_auc(predict: PredictFunction, splits: Splits) -> float:
    posts = splits.by_name["validation"]
    return compute_auc_from_logits(posts.layout.reduce_to_rows(predict(posts.to_text_list())), posts.targets.class_ids)


def enable_bfloat16() -> torch.autocast:
    """Return a context that autocasts to bfloat16 if the CPU supports it, as this package's training does."""
    return torch.autocast("cpu", enabled=has_cpu_bf16())


def build_ridge_targets(splits: Splits) -> np.ndarray:
    """Return the training split's scaled percentile ranks, or its scaled one-hot labels if it has no ranks."""
    targets, class_count = splits.train.targets, len(splits.rule.labels)
    return class_count * np.eye(class_count)[targets.class_ids] if targets.ranks is None else 4 * targets.ranks


def to_logits(scores: np.ndarray) -> np.ndarray:
    """Expand one score for each text to two-class logits. A 2-D array is returned unchanged."""
    return scores if scores.ndim == 2 else np.column_stack([np.zeros(len(scores)), scores])
