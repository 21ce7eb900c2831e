"""The language model's presets. Model sizes and training settings depend on the size of the corpus."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tweet_models.arguments import NNLMPresetName
from tweet_models.models.saved_format import ConfigDict
from tweet_models.tokenization.tokenizer import TokenizerStyle
from tweet_models.training.training_args import StoppingCriteria, TrainingDefaults

# The sampled softmax scores this many tokens in each step, plus a number proportional to the batch's targets.
BASE_SAMPLE_COUNT = 1_024
# The training tokens of a timeline and of the Brown corpus, between which `LogInterpolated` interpolates.
REFERENCE_TOKEN_COUNTS = (60_000, 800_000)


class CorpusSize(NamedTuple):
    """The size of the training split."""

    token_count: int
    vocabulary_size: int  # without special tokens


class LogInterpolated(NamedTuple):
    """A hyperparameter that is linear in the log of the token count, and constant outside the reference range."""

    small_corpus_value: float
    large_corpus_value: float

    def interpolate(self, size: CorpusSize) -> float:
        return round(float(np.interp(math.log(size.token_count), np.log(REFERENCE_TOKEN_COUNTS), self)), 2)


@dataclass(frozen=True)
class MinibatchTraining:
    """AdamW on minibatches. The checkpoint with the lowest validation perplexity is kept."""

    get_epochs: Callable[[CorpusSize], float]
    learning_rate: float
    weight_decay: LogInterpolated
    # A batch has this many chunks of consecutive targets, which share the computation on a long window.
    chunks_per_batch: int | None = None  # None for chunks of one target
    samples_per_target: float = 0.5  # added to `BASE_SAMPLE_COUNT`

    def get_tokens_per_step(self, size: CorpusSize) -> int:
        """Return a power of two that gives about 200 steps per epoch."""
        return min(max(2 ** round(math.log2(size.token_count / 200 + 1)), 32), 2_048)

    def get_chunk_length(self, size: CorpusSize) -> int:
        return max(self.get_tokens_per_step(size) // self.chunks_per_batch, 1) if self.chunks_per_batch else 1

    def get_sample_count(self, size: CorpusSize) -> int:
        return BASE_SAMPLE_COUNT + round(self.samples_per_target * self.get_tokens_per_step(size))

    def get_training_defaults(self, size: CorpusSize) -> TrainingDefaults:
        step_count = math.ceil(self.get_epochs(size) * size.token_count / self.get_tokens_per_step(size))
        return TrainingDefaults(
            batch_size=self.get_tokens_per_step(size) // self.get_chunk_length(size),
            max_steps=min(max(step_count, 100), 20_000),
            num_evaluations=6,
            arguments={
                "learning_rate": self.learning_rate,
                "weight_decay": self.weight_decay.interpolate(size),
                "adam_beta2": 0.99,
                "warmup_steps": 0.04,
            },
            stopping=StoppingCriteria(lower_is_better=True),
            use_cpu_bf16=True,
        )


@dataclass(frozen=True)
class FullBatchTraining:
    """Adam at a constant learning rate, with the whole corpus in every step."""

    max_steps: int
    learning_rate: float

    def get_chunk_length(self, size: CorpusSize) -> int:
        return 1

    def get_sample_count(self, size: CorpusSize) -> int:
        return BASE_SAMPLE_COUNT + size.token_count // 2

    def get_training_defaults(self, size: CorpusSize) -> TrainingDefaults:
        arguments = {"learning_rate": self.learning_rate, "lr_scheduler_type": "constant", "max_grad_norm": 0}
        return TrainingDefaults(size.token_count, self.max_steps, num_evaluations=5, arguments=arguments)


@dataclass(frozen=True, kw_only=True)
class NNLMPreset:
    """The model, tokenizer, data and training settings behind one value of `preset`."""

    build_config: Callable[[CorpusSize], ConfigDict]  # returns fields of `NNLMConfig`
    method: MinibatchTraining | FullBatchTraining
    tokenizer_style: TokenizerStyle = "prose"
    min_frequency: int = 2  # Words that occur once become the unknown token, which trains its embedding.
    held_out_fraction: float = 0.1  # for each of the validation and test splits
    max_tokens: int | None = None
    # Initializing the output bias with the log unigram probabilities saves the first few hundred steps.
    use_unigram_bias: bool = True
    mask_rare_ngrams: bool = True  # whether to exclude targets that the model would memorize from the loss
    use_temperature_scaling: bool = False  # fitted on the validation split after training


def _build_best_config(size: CorpusSize) -> ConfigDict:
    return {
        "context_size": round(LogInterpolated(3, 4).interpolate(size)),
        "memory_size": 32 * round(LogInterpolated(1, 2).interpolate(size)),
        "pointer": True,
        "num_blocks": 1,
        "embedding_size": 64 * round(LogInterpolated(2, 3).interpolate(size)),
        "hidden_size": 64 * round(LogInterpolated(4, 5).interpolate(size)),
        "direct_connections": False,
        "tie_word_embeddings": True,
        "embedding_scale": 8.0,
        "dropout": LogInterpolated(0.4, 0.0).interpolate(size),
        "embedding_dropout": LogInterpolated(0.5, 0.08).interpolate(size),
    }


def _build_max_config(size: CorpusSize) -> ConfigDict:
    return _build_best_config(size) | {
        "context_size": round(LogInterpolated(3, 6).interpolate(size)),
        "num_blocks": 2,
        "hidden_size": 384,
        "dropout": LogInterpolated(0.5, 0.2).interpolate(size),
        "embedding_dropout": LogInterpolated(0.5, 0.3).interpolate(size),
    }


def _build_toy_config(size: CorpusSize) -> ConfigDict:
    context_size, embedding_size = 6, 3
    return {
        "context_size": context_size,
        "embedding_size": embedding_size,
        "hidden_size": math.isqrt(context_size * embedding_size * size.vocabulary_size),
        "initializer_range": 1.0,
    }


def _get_max_preset_epochs(size: CorpusSize) -> float:
    """Return fewer epochs for a large corpus whose words recur less often, because the model overfits it sooner."""
    mean_word_frequency = size.token_count / size.vocabulary_size
    return LogInterpolated(20, min(max(mean_word_frequency / 5.75, 8), 16)).interpolate(size)


NNLM_PRESETS: dict[NNLMPresetName, NNLMPreset] = {
    "max": NNLMPreset(
        build_config=_build_max_config,
        method=MinibatchTraining(
            get_epochs=_get_max_preset_epochs,
            learning_rate=4e-3,
            weight_decay=LogInterpolated(2.0, 0.7),
            chunks_per_batch=32,
            samples_per_target=0.125,
        ),
        use_temperature_scaling=True,
    ),
    "best": NNLMPreset(
        build_config=_build_best_config,
        method=MinibatchTraining(
            get_epochs=LogInterpolated(8, 3).interpolate,
            learning_rate=6e-3,
            weight_decay=LogInterpolated(1.2, 0.5),
            chunks_per_batch=64,
            samples_per_target=0.125,
        ),
        use_temperature_scaling=True,
    ),
    "paper": NNLMPreset(
        build_config=lambda size: {},  # The defaults of `NNLMConfig` are the network of Bengio et al.
        method=MinibatchTraining(get_epochs=lambda size: 5, learning_rate=4e-3, weight_decay=LogInterpolated(0.5, 0.5)),
    ),
    "toy": NNLMPreset(
        build_config=_build_toy_config,
        method=FullBatchTraining(max_steps=5_000, learning_rate=0.003),
        tokenizer_style="lowercase",
        min_frequency=1,
        held_out_fraction=0.0,
        max_tokens=10_000,
        use_unigram_bias=False,
        mask_rare_ngrams=False,
    ),
}
