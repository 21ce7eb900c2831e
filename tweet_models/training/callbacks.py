"""Trainer callbacks for early stopping, the best weights, divergence, complete checkpoints and progress."""

import json
import math
import shutil
import sys
from pathlib import Path

import torch
from accelerate import PartialState
from safetensors.torch import load, save_file
from tqdm.auto import tqdm
from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments

from tweet_models.arguments import Phase
from tweet_models.evaluation.outputs import TrainingCurves
from tweet_models.training.run_context import RunContext
from tweet_models.training.run_directory import COMPLETION_MARKER, DivergedError
from tweet_models.training.training_args import StoppingCriteria

# The files that `BestCheckpointCallback` adds to each of Trainer's checkpoints.
BEST_WEIGHTS_FILE, HISTORY_FILE = "best.safetensors", "history.json"


def create_empty_history(metric_name: str) -> TrainingCurves:
    """Return the history of a run without steps. `metric_name` is the name of its validation score."""
    return TrainingCurves(
        loss=[],
        validation=[],
        best_step=0,
        best_score=None,
        steps=0,
        planned_steps=0,
        is_finished=False,
        measure=metric_name,
    )


class BestCheckpointCallback(TrainerCallback):
    """Records the history of one phase, keeps its best weights, stops early and marks checkpoints complete.

    It replaces Trainer's `load_best_model_at_end`, which cannot treat the initial weights as a candidate, and
    Trainer's checkpoint search, which resumes from partly written checkpoints.
    """

    def __init__(
        self, run: RunContext, phase: Phase, model: torch.nn.Module, stopping: StoppingCriteria, metric_name: str
    ) -> None:
        self.run, self.phase, self.stopping = run, phase, stopping
        self.directory = run.directory.staging_directory / phase.lower()
        self.trainable_weights = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
        self.best_weights: dict[str, torch.Tensor] = {}
        self.history = create_empty_history(metric_name)

    @property
    def last_step(self) -> int:
        return round(self.history["planned_steps"] * self.stopping.max_step_fraction)

    def load_latest_checkpoint(self) -> Path | None:
        """Load the history and the best weights of the latest complete checkpoint, and return its path."""
        checkpoints = [marker.parent for marker in self.directory.glob(f"checkpoint-*/{COMPLETION_MARKER}")]
        latest = max(checkpoints, key=lambda path: int(path.name.removeprefix("checkpoint-")), default=None)
        if latest:
            self.history.update(json.loads((latest / HISTORY_FILE).read_bytes()))
            # The score is looked up, because a checkpoint of format 2 stores it with a sign and a margin.
            scores = (score for step, score in self.history["validation"] if step == self.history["best_step"])
            self.history["best_score"] = next(scores, None)
            # `load_file` would map the file. The next save deletes it, which Windows and NFS then refuse.
            self.best_weights = load((latest / BEST_WEIGHTS_FILE).read_bytes())
        return latest

    def record_evaluation(self, step: int, score: float) -> bool:
        """Record a validation score, keep the weights if it is the best, and return whether to stop early."""
        if not math.isfinite(score):
            raise DivergedError(step)
        history, sign = self.history, -1 if self.stopping.lower_is_better else 1
        history["validation"].append([step, score])
        margin = self.stopping.min_delta if history["best_step"] == 0 else 0
        if history["best_score"] is None or sign * score > sign * history["best_score"] + margin:
            history["best_score"] = score
            self._store_best_weights(step)
        # Fine-tuning often falls below the score at step 0 before it exceeds it, so early stopping ignores step 0.
        scores = [sign * value for recorded_step, value in history["validation"] if recorded_step > 0]
        evaluations_since_peak = len(scores) - 1 - scores.index(max(scores)) if scores else 0
        return evaluations_since_peak >= self.stopping.early_stopping_patience

    @torch.no_grad()
    def restore_best_weights(self) -> None:
        for name, weight in self.best_weights.items():
            self.trainable_weights[name].copy_(weight)

    def on_train_begin(self, args: TrainingArguments, state: TrainerState, *_: object, **__: object) -> None:
        self.history["planned_steps"] = state.max_steps

    def on_step_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: object) -> None:
        self.history["steps"] = state.global_step
        if state.global_step >= self.last_step:
            control.should_training_stop = True
            control.should_log = control.should_evaluate = control.should_save = True

    def on_log(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, logs: dict[str, float], **_: object
    ) -> None:
        if "loss" not in logs:
            return
        if not math.isfinite(logs["loss"]):
            raise DivergedError(state.global_step)
        self.history["loss"].append([state.global_step, logs["loss"]])
        if self.stopping.target_loss is not None and logs["loss"] <= self.stopping.target_loss:
            control.should_training_stop = control.should_save = True

    def on_evaluate(
        self,
        args: TrainingArguments,
        state: TrainerState,
        control: TrainerControl,
        metrics: dict[str, float],
        **_: object,
    ) -> None:
        if self.record_evaluation(state.global_step, metrics["eval_score"]):
            control.should_training_stop = control.should_save = True

    def on_save(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: object) -> None:
        """Mark the checkpoint complete once every process has written to it, and only then delete older ones."""
        if not all(weight.sum().isfinite() for weight in self.trainable_weights.values()):
            raise DivergedError(state.global_step)
        self.history["is_finished"] = control.should_training_stop
        if not self.history["validation"]:  # Without validation, the latest weights count as the best.
            self._store_best_weights(state.global_step)
        PartialState().wait_for_everyone()
        if not self.run.process.is_main:
            return
        checkpoint = self.directory / f"checkpoint-{state.global_step}"
        save_file(self.best_weights, checkpoint / BEST_WEIGHTS_FILE)
        saved_history = {key: value for key, value in self.history.items() if key != "measure"}
        (checkpoint / HISTORY_FILE).write_text(json.dumps(saved_history))
        (checkpoint / COMPLETION_MARKER).touch()
        for older_checkpoint in set(self.directory.glob("checkpoint-*")) - {checkpoint}:
            (older_checkpoint / COMPLETION_MARKER).unlink(missing_ok=True)
            shutil.rmtree(older_checkpoint)

    def _store_best_weights(self, step: int) -> None:
        self.history["best_step"] = step
        weights = self.trainable_weights
        self.best_weights = {name: weight.detach().to("cpu", copy=True) for name, weight in weights.items()}


class ProgressBarCallback(TrainerCallback):
    """Draws a progress bar on standard error and calls the user's `progress`. It has no effect on training."""

    bar: tqdm | None = None

    def __init__(self, run: RunContext, tracker: BestCheckpointCallback) -> None:
        self.run, self.tracker = run, tracker

    def on_train_begin(self, args: TrainingArguments, state: TrainerState, *_: object, **__: object) -> None:
        self.bar = tqdm(
            desc=self.tracker.phase,
            initial=state.global_step,
            total=self.tracker.last_step,
            unit="step",
            mininterval=0.2 if sys.stderr.isatty() else 20,  # In a log file, each refresh adds a line.
            disable=not self.run.process.is_main,
        )

    def on_step_end(self, args: TrainingArguments, state: TrainerState, *_: object, **__: object) -> None:
        if self.bar is not None:
            self.bar.update()
        self.run.report_progress(self.tracker.phase, state.global_step / max(self.tracker.last_step, 1))

    def on_log(self, *_: object, logs: dict[str, float], **__: object) -> None:
        if self.bar is not None and "loss" in logs:
            self.bar.set_postfix(loss=f"{logs['loss']:.3f}", refresh=False)

    def close(self) -> None:
        if self.bar is not None:
            self.bar.close()
