"""Build `TrainingArguments` from a preset's defaults, the hardware and the user's `training_args`."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields

import torch
from transformers import TrainingArguments

from tweet_models.exceptions import UserError
from tweet_models.training.run_context import RunContext

# This package implements or depends on these `TrainingArguments`, so a user's value would be harmful or ignored.
RESERVED_ARGUMENTS = {
    "dataloader_persistent_workers",
    "eval_on_start",
    "eval_steps",
    "eval_strategy",
    "greater_is_better",
    "hub_always_push",
    "hub_model_id",
    "hub_private_repo",
    "hub_revision",
    "hub_strategy",
    "hub_token",
    "label_smoothing_factor",
    "load_best_model_at_end",
    "logging_nan_inf_filter",
    "logging_strategy",
    "metric_for_best_model",
    "output_dir",
    "push_to_hub",
    "remove_unused_columns",
    "resume_from_checkpoint",
    "save_only_model",
    "save_strategy",
    "save_total_limit",
    "seed",
    "train_sampling_strategy",
}


@dataclass(frozen=True)
class StoppingCriteria:
    """The conditions that end training before its last step."""

    lower_is_better: bool = False  # for the validation score
    early_stopping_patience: int = 3  # consecutive evaluations without improvement
    min_delta: float = 0.0  # the margin by which a checkpoint must beat the score at step 0
    target_loss: float | None = None  # Training stops once the logged loss is at most this.
    max_step_fraction: float = 1.0  # the fraction of the planned steps to run


@dataclass(frozen=True)
class TrainingDefaults:
    """A preset's training settings for one data set. The user's `training_args` override them."""

    batch_size: int  # summed over all processes
    max_steps: int
    num_evaluations: int  # Each evaluation also saves a checkpoint.
    arguments: Mapping[str, object] = field(default_factory=dict)  # further `TrainingArguments`
    stopping: StoppingCriteria = field(default_factory=StoppingCriteria)
    use_cpu_bf16: bool = False  # On a CPU, bfloat16 is faster only for wide layers.


class _SingleGpuArguments(TrainingArguments):
    """Uses one GPU per process. With several, Trainer would use `DataParallel`, which splits every input."""

    @property
    def n_gpu(self) -> int:
        return min(super().n_gpu, 1)


def check_training_args(training_args: Mapping[str, object]) -> None:
    """Raise `UserError` if a key is reserved, or is not a field of `TrainingArguments`."""
    if reserved := ", ".join(sorted(RESERVED_ARGUMENTS.intersection(training_args))):
        raise UserError(f"Training manages {reserved} itself.", value=reserved, hint="Remove it from the arguments.")
    if unknown := ", ".join(sorted(set(training_args) - {argument.name for argument in fields(TrainingArguments)})):
        raise UserError(f"TrainingArguments has no field {unknown}.", value=unknown, hint="Check the spelling.")


def has_cpu_bf16() -> bool:
    """Return whether this CPU has native bfloat16 instructions."""
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def select_autocast_dtype(run: RunContext, use_cpu_bf16: bool) -> torch.dtype | None:
    """Return the half-precision dtype that the user set or the hardware runs faster, or None for float32."""
    if run.training_args.get("bf16"):
        return torch.bfloat16
    if run.training_args.get("fp16"):
        return torch.float16
    if "bf16" in run.training_args or "fp16" in run.training_args:  # The user disabled mixed precision.
        return None
    if run.process.device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    return torch.bfloat16 if use_cpu_bf16 and run.process.use_cpu and has_cpu_bf16() else None


def create_autocast(run: RunContext, use_cpu_bf16: bool) -> torch.autocast:
    """Return a context that applies training's mixed precision to code outside Trainer's step."""
    dtype = select_autocast_dtype(run, use_cpu_bf16)
    return torch.autocast(run.process.device.type, dtype, enabled=dtype is not None)


def build_training_arguments(run: RunContext, defaults: TrainingDefaults, output_dir: str) -> TrainingArguments:
    """Merge the base settings, `defaults.arguments` and the user's `training_args`. Later ones take precedence."""
    dtype = select_autocast_dtype(run, defaults.use_cpu_bf16)
    settings = {
        "per_device_train_batch_size": math.ceil(defaults.batch_size / run.process.world_size),
        "max_steps": -1 if "num_train_epochs" in run.training_args else defaults.max_steps,
        # A ratio of the total stays correct when the user changes the number of steps. The last step always saves.
        "save_steps": 1 / defaults.num_evaluations + 1e-9 if defaults.num_evaluations > 1 else 10**9,
        "logging_steps": max(1, min(10, defaults.max_steps // 8), defaults.max_steps // 100),
        "logging_nan_inf_filter": False,
        "bf16": dtype == torch.bfloat16,
        "fp16": dtype == torch.float16,
        "use_cpu": run.process.use_cpu,
        "dataloader_pin_memory": run.process.device.type == "cuda",
        "ddp_find_unused_parameters": False,
        "train_sampling_strategy": "sequential",  # `BatchedDataset` shuffles itself.
        "remove_unused_columns": False,
        "disable_tqdm": True,
        "report_to": "none",
        "log_level": "error",
        "log_level_replica": "error",
        "seed": run.options.seed,
    }
    try:
        return _SingleGpuArguments(output_dir=output_dir, **{**settings, **defaults.arguments, **run.training_args})
    except ValueError as error:
        raise UserError(f"The training arguments are invalid: {error}") from error
