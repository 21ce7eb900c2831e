"""The parts of classifier fine-tuning: parameter freezing, the dataset and the loss."""

import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import datasets
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tweet_models.data.arrow_utils import to_dataset
from tweet_models.data.label_rule import TaskType
from tweet_models.data.table import LabeledPosts, RowLayout
from tweet_models.evaluation.calibration import Calibration
from tweet_models.inference.backends import build_torch_backend, get_batch_token_limit, iter_length_batches
from tweet_models.models import TweetTransformerForSequenceClassification
from tweet_models.tokenization.tokenizer import PAD_ID, TokenIds, pad_sequences
from tweet_models.training.classifier.ridge import RidgeSolution
from tweet_models.training.classifier.setup import ClassifierBundle
from tweet_models.training.trainer import Batch, BatchedDataset
from tweet_models.utils.runtime import suppress_datasets_progress

# Above this many rows, token ids are stored in a memory-mapped file.
MAX_IN_MEMORY_ROWS = 100_000
# The number of batches whose rows are sorted by length together.
BATCHES_PER_BUCKET = 50
LOSS_FUNCTIONS: dict[TaskType, Callable[[Tensor, Tensor], Tensor]] = {
    TaskType.SINGLE_LABEL: F.cross_entropy,
    TaskType.REGRESSION: F.mse_loss,
    TaskType.MULTI_LABEL: F.binary_cross_entropy_with_logits,
}


class TwoBranchModel:
    """A view of the classifier as an ensemble of two branches: the encoder with its head, and the n-gram layer.

    After ridge regression, the n-gram layer fits the training posts so well that the encoder would have no
    residual to learn. So the encoder is trained on its own logits. The two branches then make different errors,
    and their sum is better than either. This class has every operation that treats them differently.
    """

    def __init__(
        self,
        model: TweetTransformerForSequenceClassification,
        *,
        encoder_weight: float,
        is_pretrained: bool,
        trainable_block_count: int | None = None,
    ) -> None:
        if model.direct is None:
            raise ValueError("TwoBranchModel needs a model with direct_connections=True.")
        self.model, self.head, self.ngram_layer = model, model.classifier, model.direct
        self.encoder_weight, self.is_pretrained = encoder_weight, is_pretrained
        self.trainable_block_count = trainable_block_count

    def encode(self, ids: TokenIds) -> np.ndarray:
        """Return the pooled output for each text. The result has no columns if the encoder is not pretrained."""
        if not self.is_pretrained:
            return np.zeros((len(ids), 0), np.float32)
        return build_torch_backend(self.model.encoder, "pooler_output")(ids)

    @torch.no_grad()
    def load_ridge_solution(self, solution: RidgeSolution) -> None:
        """Copy `solution` into the n-gram layer and the head. The head is zero if the encoder is not pretrained."""
        self.ngram_layer.weight.copy_(torch.from_numpy(solution.ngram))
        self.head.weight.zero_()
        self.head.weight[:, : len(solution.head)] = torch.from_numpy(solution.head.T)
        self.head.bias.copy_(torch.from_numpy(solution.bias))

    @torch.no_grad()
    def compute_logits_from_pooled(self, ids: TokenIds, pooled: np.ndarray) -> np.ndarray:
        """Return the logits after `load_ridge_solution` from the output of `encode`, without running the encoder."""
        device, hidden_size = self.model.device, self.head.in_features
        head_inputs = F.pad(torch.from_numpy(pooled), (0, hidden_size - pooled.shape[1])).to(device)
        logits = np.empty((len(ids), self.head.out_features), np.float32)
        for indices, padded_ids in iter_length_batches(ids, get_batch_token_limit(hidden_size, device.type)):
            input_ids = torch.from_numpy(padded_ids).to(device)
            logits[indices] = self.model.classify(head_inputs[indices.tolist()], input_ids).cpu().numpy()
        return logits

    @contextmanager
    def freeze_for_fine_tuning(self) -> Iterator[None]:
        """Freeze the n-gram layer, pretrained embeddings and all but the last `trainable_block_count` blocks."""
        self.ngram_layer.requires_grad_(False)
        # Freezing keeps the embeddings of words that are absent from the posts comparable with the others.
        self.model.encoder.embed_tokens.requires_grad_(not self.is_pretrained)
        if self.trainable_block_count:
            self.model.encoder.requires_grad_(False)
            self.model.encoder.blocks[-self.trainable_block_count :].requires_grad_(True)
        try:
            yield
        finally:
            self.model.requires_grad_(True)

    def compute_encoder_logits(self, wrapped_model: nn.Module, input_ids: Tensor) -> Tensor:
        """Return the encoder branch's logits divided by `encoder_weight`. `wrapped_model` comes from Trainer."""
        ngram_logits = self.ngram_layer(input_ids, input_ids != PAD_ID)
        return (wrapped_model(input_ids).logits.float() - ngram_logits) / self.encoder_weight

    @torch.no_grad()
    def fold_calibration(self, calibration: Calibration) -> None:
        """Fold `calibration` into the weights, so that it applies however the model is loaded."""
        for weight in (self.head.weight, self.head.bias, self.ngram_layer.weight):
            weight.mul_(calibration.slope)
        self.head.bias.add_(torch.from_numpy(calibration.shift).to(self.head.bias))


class PostDataset(BatchedDataset):
    """One example for each row of `posts`, batched by length. `encodings` has the `input_ids` of each text."""

    def __init__(self, posts: LabeledPosts, encodings: datasets.Dataset, targets: np.ndarray, seed: int) -> None:
        super().__init__(len(posts), seed)
        self.posts, self.encodings, self.targets = posts, encodings, targets
        text_lengths = pc.list_value_length(encodings.data.column("input_ids")).to_numpy()
        self.lengths = text_lengths.reshape(len(posts), -1).max(axis=1)

    def shuffle(self, epoch: int, batch_size: int) -> None:
        """Shuffle the rows, sort each bucket by length, split it into batches, and shuffle the batches."""
        super().shuffle(epoch, batch_size)
        batched_row_count = len(self) // batch_size * batch_size  # The last, partial batch stays at the end.
        indices = self.order[:batched_row_count]
        bucket_ids = np.arange(len(indices)) // (batch_size * BATCHES_PER_BUCKET)
        batches = indices[np.lexsort([self.lengths[indices], bucket_ids])].reshape(-1, batch_size)
        self.order[:batched_row_count] = np.random.default_rng([self.seed, epoch]).permutation(batches).ravel()

    def subtract_time_offsets(self, offsets: np.ndarray) -> None:
        """Remove the effect of the posting time, given in logits, from the target probabilities."""
        if self.posts.targets.has_ranks:  # Only labels derived from likes have time covariates.
            self.targets = (self.targets - offsets / self.targets.shape[1]).clip(0, 1).astype(np.float32)

    def get_token_ids(self, indices: np.ndarray) -> list[list[int]]:
        """Return the token ids of each text of the rows at `indices`. A pair has two texts."""
        return self.encodings[self.posts.get_text_indices(indices).tolist()]["input_ids"].to_pylist()

    def get_batch(self, indices: np.ndarray) -> Batch:
        # Padding to a multiple gives fewer distinct shapes, so oneDNN compiles and caches fewer kernels.
        input_ids = pad_sequences(self.get_token_ids(indices), multiple=4)
        return Batch(input_ids=torch.from_numpy(input_ids), targets=torch.from_numpy(self.targets[indices]))


def tokenize_posts(posts: LabeledPosts, classifier: ClassifierBundle, cache_directory: Path) -> datasets.Dataset:
    """Return the `input_ids` of each text, memory-mapped from `cache_directory` above `MAX_IN_MEMORY_ROWS`."""

    def tokenize_batch(batch: pa.Table) -> pa.Table:
        ids = classifier.tokenize(batch["text"].to_pylist())
        return pa.table({"input_ids": pa.array(ids, pa.list_(pa.int32()))})

    name, path = uuid.uuid4().hex, None
    if len(posts) > MAX_IN_MEMORY_ROWS:
        cache_directory.mkdir(parents=True, exist_ok=True)
        path = str(cache_directory / f"{name}.arrow")
    texts = to_dataset(pa.table({"text": posts.flatten_texts()})).with_format("arrow")
    with suppress_datasets_progress():
        return texts.map(tokenize_batch, batched=True, batch_size=10_000, cache_file_name=path, new_fingerprint=name)


def _compute_model_logits(model: nn.Module, input_ids: Tensor) -> Tensor:
    return model(input_ids).logits.float()


@dataclass(frozen=True)
class RowLoss:
    """The task's loss between each row's logits and its soft target. A pair's logits are its texts' difference."""

    task_type: TaskType
    layout: RowLayout
    compute_logits: Callable[[nn.Module, Tensor], Tensor] = _compute_model_logits  # or those of one branch

    def __call__(self, model: nn.Module, batch: Batch) -> Tensor:
        text_logits = self.compute_logits(model, batch["input_ids"])
        return LOSS_FUNCTIONS[self.task_type](self.layout.reduce_to_rows(text_logits), batch["targets"])
