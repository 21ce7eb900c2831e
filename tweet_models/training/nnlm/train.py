"""`train_nnlm`: read the corpus, fit, evaluate, save the model, and then write the HTML report."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Self, Unpack

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import GenerationConfig, set_seed

from tweet_models.arguments import (
    DataSource,
    GenerateOptions,
    LanguageModelKwargs,
    LanguageModelOptions,
    PathLike,
    Phase,
    ProgressCallback,
    get_file_names,
)
from tweet_models.evaluation.outputs import LanguageModelReport, TrainingCurves
from tweet_models.evaluation.significance import summarize_perplexity
from tweet_models.inference.generation import TweetWriter, compute_token_log_probabilities
from tweet_models.inference.kneser_ney import KneserNey
from tweet_models.inference.outputs import attach_html_repr
from tweet_models.model_card import build_nnlm_card, get_model_name
from tweet_models.models import NNLMForCausalLM
from tweet_models.persistence.manifest import ArtifactFile
from tweet_models.persistence.model_directory import LANGUAGE_MODEL
from tweet_models.tokenization.tokenizer import BOS_ID, EOS_ID, PAD_ID
from tweet_models.training.html_report import render_nnlm_report
from tweet_models.training.nnlm.data import (
    IGNORE_INDEX,
    Corpus,
    WindowDataset,
    build_model,
    count_tokens,
    get_min_frequency,
)
from tweet_models.training.nnlm.presets import NNLM_PRESETS, NNLMPreset
from tweet_models.training.run_context import RunContext
from tweet_models.training.run_directory import Artifacts
from tweet_models.training.trainer import Batch, TrainingSpec, run_trainer
from tweet_models.training.training_args import check_training_args

# The sampled softmax scores at least this many tokens besides the targets of the batch.
MIN_NEGATIVE_SAMPLES = 256
# Log perplexity is nearly quadratic in the scale, so three trials locate its minimum on the grid.
TRIAL_SCALES, SCALE_GRID = (0.7, 0.85, 1.0), np.linspace(0.5, 1.1, 61)
# The sizes of the validation samples: enough to compare two checkpoints, and to fit five mixture weights.
VALIDATION_TOKEN_COUNT, MIXTURE_TOKEN_COUNT = 24_000, 200_000
# Each sample consists of this many evenly spaced chunks.
SAMPLE_CHUNK_COUNT = 40


@dataclass(frozen=True)
class SampledSoftmaxLoss:
    """Cross-entropy over a sample of the vocabulary, with each logit corrected for its inclusion probability."""

    token_counts: Tensor  # (vocabulary,), in the training split
    sample_count: int  # tokens scored in each step

    def __call__(self, model: nn.Module, batch: Batch) -> Tensor:
        """Return the mean loss. The softmax is exact if the sample would cover the whole vocabulary."""
        input_ids, targets, chunk_length = batch["input_ids"], batch["targets"].flatten(), batch["targets"].shape[1]
        if self.sample_count >= len(self.token_counts):
            return F.cross_entropy(model(input_ids, logits_to_keep=chunk_length).logits.flatten(0, 1), targets)
        is_target, weights = targets != IGNORE_INDEX, self.token_counts.to(input_ids.device) ** 0.75
        sampled_ids, log_probabilities = sample_token_ids(weights, targets[is_target], self.sample_count)
        logits = model(input_ids, logits_to_keep=chunk_length, candidates=sampled_ids).logits.flatten(0, 1)
        target_columns = torch.where(is_target, torch.searchsorted(sampled_ids, targets), IGNORE_INDEX)
        return F.cross_entropy(logits - log_probabilities, target_columns)


def sample_token_ids(weights: Tensor, targets: Tensor, sample_count: int) -> tuple[Tensor, Tensor]:
    """Return sorted token ids that include `targets`, and the log of each one's inclusion probability.

    This is priority sampling (Duffield, Lund and Thorup, 2007). Dividing each sampled term by its inclusion
    probability gives an unbiased estimate of the softmax's denominator. Frequent tokens are always included,
    and the sample size is fixed, so every step has matrices of the same shape.
    """
    weights = weights.index_fill(0, targets, torch.inf)
    sample_count = min(max(sample_count, len(targets.unique()) + MIN_NEGATIVE_SAMPLES), len(weights) - 1)
    priorities, token_ids = (weights / (1 - torch.rand_like(weights))).topk(sample_count + 1)
    sampled_ids = token_ids[:-1].sort().values
    return sampled_ids, (weights[sampled_ids] / priorities[-1]).clamp(max=1).log()


class TemperatureScaling(NamedTuple):
    """A correction for the overconfidence of a model that is trained for many epochs.

    It scales the input of the output layer, and leaves the output bias unchanged.
    """

    scale: float  # the inverse temperature
    perplexity: float  # the estimated validation perplexity at `scale`

    @classmethod
    def fit(cls, model: NNLMForCausalLM, compute_perplexity: Callable[[], float]) -> Self:
        """Find the scale that minimizes `compute_perplexity`, without changing the weights of `model`."""

        def compute_loss(scale: float) -> float:
            with model.project.register_forward_hook(lambda _, __, features: scale * features):
                return np.log(compute_perplexity())

        parabola = np.polyfit(TRIAL_SCALES, [compute_loss(scale) for scale in TRIAL_SCALES], 2)
        losses = np.polyval(parabola, SCALE_GRID)
        return cls(float(SCALE_GRID[losses.argmin()]), float(np.exp(losses.min())))

    @torch.no_grad()
    def fold_into(self, model: NNLMForCausalLM) -> None:
        """Multiply the weights of the projection before the output layer by `scale`."""
        for weight in model.project.parameters():
            weight.mul_(self.scale)


def train_nnlm(
    data: DataSource,
    output_dir: PathLike,
    *,
    training_args: Mapping[str, object] | None = None,
    progress: ProgressCallback | None = None,
    **options: Unpack[LanguageModelKwargs],
) -> LanguageModelReport:
    """Train, evaluate and save a language model, with its Kneser-Ney n-gram model.

    Args:
        data: One or more paths of plain text or exports, a `Dataset`, a DataFrame, or a list of records.
        output_dir: The directory to save the model in. Checkpoints go to `output_dir` + `.partial`.
        training_args: Fields of `transformers.TrainingArguments` that override the preset's.
        progress: Called with the current phase and the fraction of it that is complete.
        **options: The fields of `LanguageModelOptions`, such as `preset`, `context` and `resume`.

    Returns:
        The report, which is also saved as `report.json`.

    Raises:
        UserError: If an option or the text is invalid, `output_dir` cannot be written, or training diverges.
    """
    settings = LanguageModelOptions(**options)
    preset = NNLM_PRESETS[settings.preset]
    check_training_args(training_args or {})
    run = RunContext(output_dir, LANGUAGE_MODEL, settings, training_args, progress)
    corpus = Corpus.read(data, settings, preset)
    split_sizes = ", ".join(f"{count:,} {name}" for name, count in corpus.token_counts.items())
    dropped = f" Dropped: private {corpus.private_count:,}." if corpus.private_count else ""
    run.process.log(f"Tokens: {split_sizes}; {corpus.size.vocabulary_size:,} words.{dropped}")

    set_seed(settings.seed)
    token_counts = count_tokens(corpus.streams["train"], len(corpus.tokenizer))
    model = build_model(token_counts, corpus.size, settings, preset).to(run.process.device)
    if not settings.vocab:
        model.config.min_word_uses = get_min_frequency(corpus.documents["train"], settings, preset)
    dataset = WindowDataset(
        corpus.streams["train"],
        model.config.window_size,
        settings.seed,
        # Pretokenized text is a benchmark, which is comparable with published results only if no target is masked.
        mask_rare_ngrams=preset.mask_rare_ngrams and not settings.pretokenized,
        chunk_length=preset.method.get_chunk_length(corpus.size),
    )
    loss = SampledSoftmaxLoss(token_counts, preset.method.get_sample_count(corpus.size))

    with run.use_run_directory(corpus.to_tables()):
        history = _fit_model(run, TrainingSpec(model, dataset, loss, "perplexity"), corpus, preset)
        file_names = get_file_names([data, settings.validation, settings.test])
        finish_run = partial(_evaluate_and_save, run, model, corpus, history, settings.preset, file_names)
        return attach_html_repr(run.process.run_on_main_process(finish_run), "report")


def _fit_model(run: RunContext, spec: TrainingSpec, corpus: Corpus, preset: NNLMPreset) -> TrainingCurves:
    """Train `spec.model` in place. With a validation split, stop early and apply any temperature scaling."""
    model, fit_temperature = spec.model, None
    if "validation" in corpus.streams:
        validation_stream = _sample_stream(corpus.streams["validation"], VALIDATION_TOKEN_COUNT)
        compute_perplexity = partial(_compute_perplexity, model, validation_stream)
        spec = replace(spec, validate=compute_perplexity)
        if preset.use_temperature_scaling:  # Each checkpoint is scored as it would be saved: after scaling.
            fit_temperature = partial(TemperatureScaling.fit, model, compute_perplexity)
            spec = replace(spec, validate=lambda: fit_temperature().perplexity)

    run.report_progress(Phase.TRAINING)
    history = run_trainer(run, Phase.TRAINING, spec, preset.method.get_training_defaults(corpus.size))
    run.report_progress(Phase.REPORT)
    if fit_temperature:
        run.process.run_on_main_process(fit_temperature).fold_into(model)
    return history


def _evaluate_and_save(
    run: RunContext, model: NNLMForCausalLM, corpus: Corpus, history: TrainingCurves, preset: str, file_names: list[str]
) -> LanguageModelReport:
    """Evaluate and save the model. The HTML report comes last, so that its failure cannot lose the model."""
    run.process.log("Fitting the n-gram model, and evaluating with the full softmax.")
    ngram_model = _fit_ngram_model(model, corpus.streams)
    writer = TweetWriter(model, corpus.backend, ngram_model)
    test_metrics = writer.perplexity(corpus.documents["test"]) if "test" in corpus.documents else None
    report: LanguageModelReport = {
        "verdict": summarize_perplexity(test_metrics),
        "test": test_metrics,
        "notes": [],
        "data": {"tokens": corpus.token_counts, "private": corpus.private_count},
        "model": {
            "parameters": model.num_parameters(),
            "vocabulary": model.config.vocab_size,
            "window": model.config.window_size,
        },
        "training": history,
        "preset": preset,
        **run.get_run_info(),
    }

    model.generation_config = _build_generation_config(writer.suppressed_token_ids, has_pointer=model.config.pointer)
    name = get_model_name(run.directory.output_directory)
    artifacts: Artifacts = {
        ArtifactFile.REPORT: json.dumps(report, indent=2),
        ArtifactFile.CARD: build_nnlm_card(name, report, model.config.to_dict()),
        ArtifactFile.NGRAMS: partial(ngram_model.save, files=file_names),
    }
    run.directory.save(LANGUAGE_MODEL, model, corpus.tokenizer, artifacts)
    generate_samples = partial(writer.generate, count=5, seed=run.options.seed)
    run.directory.write_html_report(lambda: render_nnlm_report(name, report, generate_samples()))
    return report


def _sample_stream(stream: np.ndarray, token_count: int) -> np.ndarray:
    """Return about `token_count` ids of `stream`, in evenly spaced chunks that each start with `BOS_ID`."""
    if len(stream) <= token_count:
        return stream
    chunk_length = token_count // SAMPLE_CHUNK_COUNT
    starts = np.linspace(0, len(stream) - chunk_length, SAMPLE_CHUNK_COUNT).astype(int)
    return np.concatenate([np.insert(stream[start : start + chunk_length], 0, BOS_ID) for start in starts])


def _compute_perplexity(model: NNLMForCausalLM, stream: np.ndarray) -> float:
    is_target = stream[1:] != BOS_ID
    return float(np.exp(-compute_token_log_probabilities(model, stream)[is_target].mean()))


def _fit_ngram_model(model: NNLMForCausalLM, streams: dict[str, np.ndarray]) -> KneserNey:
    """Fit a Kneser-Ney model on the training split, and its mixture weights with `model` on the validation split."""
    ngram_model = KneserNey.fit(streams["train"], model.config.vocab_size)
    if "validation" in streams:
        stream = _sample_stream(streams["validation"], MIXTURE_TOKEN_COUNT)
        is_target = stream[1:] != BOS_ID
        neural_probs = np.exp(compute_token_log_probabilities(model, stream).astype(float))
        ngram_probs, context_depths = ngram_model.score(stream)
        ngram_model.fit_mixture_weights(neural_probs[is_target], ngram_probs[is_target], context_depths[is_target])
    return ngram_model


def _build_generation_config(suppressed_token_ids: list[int], *, has_pointer: bool) -> GenerationConfig:
    """Return the settings that make `pipeline` generate text as `TweetWriter.generate` does."""
    return GenerationConfig(
        pad_token_id=PAD_ID,
        bos_token_id=BOS_ID,
        eos_token_id=EOS_ID,
        suppress_tokens=suppressed_token_ids,
        no_repeat_ngram_size=3 if has_pointer else 0,  # A pointer that starts to copy would otherwise loop.
        do_sample=True,
        temperature=GenerateOptions.temperature,
        top_k=50,
        max_new_tokens=GenerateOptions.max_words,
        use_cache=False,
    )
