"""The `Trainer` subclass, dataset base class and training loop that the classifier and the NNLM share."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from typing import TypedDict

import numpy as np
import torch
from torch import Tensor, nn
from transformers import (
    PreTrainedModel,
    PrinterCallback,
    Trainer,
    TrainerCallback,
    TrainerControl,
    TrainerState,
    TrainingArguments,
)

from tweet_models.arguments import Phase
from tweet_models.evaluation.outputs import TrainingCurves
from tweet_models.training.callbacks import BestCheckpointCallback, ProgressBarCallback
from tweet_models.training.run_context import RunContext
from tweet_models.training.training_args import TrainingDefaults, build_training_arguments, create_autocast


class Batch(TypedDict):
    """The padded token ids and the targets of one step."""

    input_ids: Tensor
    targets: Tensor


class BatchedDataset(torch.utils.data.Dataset):
    """A dataset that builds whole batches, in an order that depends only on the seed and the epoch.

    A resumed run therefore sees the same batches as an uninterrupted one, and several processes divide
    the batch that a single process would get.
    """

    def __init__(self, size: int, seed: int) -> None:
        self.seed, self.order = seed, np.arange(size)

    def __len__(self) -> int:
        return len(self.order)

    def __getitems__(self, positions: list[int]) -> Batch:
        return self.get_batch(self.order[positions])

    def shuffle(self, epoch: int, batch_size: int) -> None:
        """Set the order of the examples for `epoch`. A subclass may use `batch_size` to group them."""
        self.order = np.random.default_rng([self.seed, epoch]).permutation(len(self))

    def get_batch(self, indices: np.ndarray) -> Batch:
        """Return the collated examples at `indices`."""
        raise NotImplementedError


@dataclass(frozen=True)
class TrainingSpec:
    """The model, dataset, loss and validation function of one training phase."""

    model: PreTrainedModel
    dataset: BatchedDataset
    # Returns the mean loss of a batch. Its first argument is `model`, possibly wrapped for distributed training.
    compute_loss: Callable[[nn.Module, Batch], Tensor]
    metric_name: str  # the name of the validation score
    # Returns the validation score of the model's current weights.
    validate: Callable[[], float] | None = None
    # The validation score of the initial weights, if they are already fitted and so compete with the checkpoints.
    initial_score: float | None = None


class _ShuffleAndEvaluateCallback(TrainerCallback):
    """Shuffles the dataset before each epoch, and requests an evaluation before each checkpoint."""

    def __init__(self, dataset: BatchedDataset, batch_size: int) -> None:
        self.dataset, self.batch_size = dataset, batch_size

    def on_epoch_begin(self, args: TrainingArguments, state: TrainerState, *_: object, **__: object) -> None:
        self.dataset.shuffle(int(state.epoch or 0), self.batch_size)

    def on_step_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: object) -> None:
        control.should_evaluate = control.should_save


class TweetTrainer(Trainer):
    """A `Trainer` that takes its loss and its validation score from a `TrainingSpec`."""

    control: TrainerControl

    def __init__(
        self, run: RunContext, spec: TrainingSpec, defaults: TrainingDefaults, tracker: BestCheckpointCallback
    ) -> None:
        arguments = build_training_arguments(run, defaults, str(tracker.directory))
        super().__init__(spec.model, arguments, data_collator=dict, train_dataset=spec.dataset)
        self.run, self.spec, self.defaults = run, spec, defaults
        # The losses are means over a batch, so Trainer must scale them for gradient accumulation.
        self.model_accepts_loss_kwargs = False
        self.remove_callback(PrinterCallback)
        self.add_callback(tracker)
        self.add_callback(_ShuffleAndEvaluateCallback(spec.dataset, self.get_total_train_batch_size(self.args)))

    def compute_loss(self, model: nn.Module, inputs: Batch, *_: object, **__: object) -> Tensor:
        return self.spec.compute_loss(model, inputs)

    def evaluate(self, *_: object, **__: object) -> dict[str, float]:
        """Call `spec.validate` instead of Trainer's loop, so that validation and inference run the same code."""
        if self.spec.validate is None:
            return {}
        with create_autocast(self.run, self.defaults.use_cpu_bf16):
            metrics = {"eval_score": self.run.process.run_on_main_process(self.spec.validate)}
        self.log(metrics)
        self.control = self.callback_handler.on_evaluate(self.args, self.state, self.control, metrics)
        return metrics

    def floating_point_ops(self, inputs: Batch) -> int:
        """Return 0. Trainer's count visits all parameters at every step, a tenth of a small model's step time."""
        return 0


def run_trainer(run: RunContext, phase: Phase, spec: TrainingSpec, defaults: TrainingDefaults) -> TrainingCurves:
    """Train `spec.model` in place, from the latest checkpoint of `phase` if any, and restore its best weights."""
    tracker = BestCheckpointCallback(run, phase, spec.model, defaults.stopping, spec.metric_name)
    checkpoint = tracker.load_latest_checkpoint()
    if checkpoint:
        run.process.log(f"{phase} resumes from step {tracker.history['steps']}.")
    elif spec.initial_score is not None:
        tracker.record_evaluation(0, spec.initial_score)
    if not tracker.history["is_finished"]:
        trainer = TweetTrainer(run, spec, defaults, tracker)
        with closing(ProgressBarCallback(run, tracker)) as progress_bar:
            trainer.add_callback(progress_bar)
            trainer.train(resume_from_checkpoint=str(checkpoint) if checkpoint else None)
        trainer.accelerator.unwrap_model(spec.model, keep_fp32_wrapper=False)
    tracker.restore_best_weights()
    spec.model.eval()
    return tracker.history
