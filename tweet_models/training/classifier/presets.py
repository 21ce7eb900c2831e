"""The classifier's presets. Each scales its defaults with the size of the data, and supports every task type."""

import math
from dataclasses import dataclass, replace

from tweet_models.arguments import ClassifierOptions, ClassifierPresetName, SplitStrategy
from tweet_models.data.labeling import DEFAULT_THRESHOLD
from tweet_models.data.splitting import DEFAULT_SPLIT_RATIOS, SplitRatios
from tweet_models.data.table import LabeledPosts
from tweet_models.exceptions import Message, Parameter, UserError
from tweet_models.initialization.backbone import LARGE_BACKBONES, SMALL_BACKBONES, BackboneByLanguage
from tweet_models.models.saved_format import ConfigDict
from tweet_models.tokenization.tokenizer import TokenizerStyle
from tweet_models.training.classifier.ridge import STRONG_PRIOR, PriorStrength
from tweet_models.training.training_args import StoppingCriteria, TrainingDefaults

# The limit on hash buckets times labels, which is 8 MB of float32 weights.
MAX_BIGRAM_WEIGHT_COUNT = 2**21


def estimate_auc_standard_error(validation_row_count: int) -> float:
    """Return the approximate standard error of the difference between two similar models' AUCs."""
    return 0.2 / math.sqrt(validation_row_count or 1)


def get_default_alpha(row_count: int, class_count: int, is_from_likes: bool) -> float:
    """Return the default ridge `alpha`. It is higher for labels derived from like counts, which are noisy."""
    if is_from_likes:
        return 3 * math.sqrt(max(row_count / 2_000, 1))
    return 3.0 if class_count == 2 else 1.0


@dataclass(frozen=True)
class FineTuning:
    """AdamW for at most a few epochs. The checkpoint with the best validation score is kept."""

    learning_rate: float
    max_steps: int
    use_cpu_bf16: bool = False

    def get_training_defaults(self, posts: LabeledPosts, validation_row_count: int) -> TrainingDefaults:
        """Scale the batch size, the step count and the evaluations with the number of training rows.

        Targets have ranks if they were derived from like counts. Those are trained for at most one epoch.
        """
        row_count = len(posts)
        batch_size = 32 if row_count < 200_000 else 256
        if posts.targets.has_ranks:
            # Likes are mostly noise: a second epoch overfits, and on a few thousand posts so does a whole first one.
            epochs, min_delta = min(row_count / 12_000, 1), estimate_auc_standard_error(validation_row_count)
        else:
            epochs, min_delta = (3 if row_count < 5_000 else 2), 0.0
        step_count = min(max(math.ceil(epochs * row_count / batch_size), 6), self.max_steps)
        return TrainingDefaults(
            batch_size,
            step_count,
            num_evaluations=1 if step_count < 30 else min(max(step_count // 60, 2), 6),
            arguments={"learning_rate": self.learning_rate, "warmup_steps": 0.1, "weight_decay": 0.01},
            stopping=StoppingCriteria(min_delta=min_delta),
            use_cpu_bf16=self.use_cpu_bf16,
        )


@dataclass(frozen=True)
class SGDUntilLoss:
    """Plain SGD until the mean loss of an epoch is at most `target_loss`."""

    learning_rate: float
    batches_per_epoch: int
    max_epochs: int
    target_loss: float

    def get_training_defaults(self, posts: LabeledPosts, validation_row_count: int) -> TrainingDefaults:
        batch_size = math.ceil(len(posts) / self.batches_per_epoch)
        steps_per_epoch = math.ceil(len(posts) / batch_size)
        return TrainingDefaults(
            batch_size,
            max_steps=self.max_epochs * steps_per_epoch,
            num_evaluations=100,
            arguments={
                "optim": "sgd",
                "learning_rate": self.learning_rate,
                "lr_scheduler_type": "constant",
                "max_grad_norm": 0,
                "logging_steps": steps_per_epoch,
            },
            stopping=StoppingCriteria(target_loss=self.target_loss),
        )


@dataclass(frozen=True, kw_only=True)
class ClassifierPreset:
    """The model, tokenizer, data and training settings behind one value of `preset`."""

    # Model
    config: ConfigDict  # fields of `TweetTransformerConfig`
    backbones: BackboneByLanguage | None = None  # the pretrained backbones; None to train from scratch
    encoder_weight: float = 1.0  # the encoder branch's weight in the ensemble with the n-gram layer
    bigram_buckets_per_post: int = 128  # a few hash buckets for each distinct bigram that a post adds
    # Tokenizer
    tokenizer_style: TokenizerStyle = "tweet"
    min_frequency: int = 2
    adds_frequent_words: bool = True  # whether the vocabulary includes the frequent words of the posts' language
    # Data. `threshold` and `split` are defaults for the options of the same names; None infers them from the data.
    threshold: int | None = None
    split: SplitStrategy | None = None
    split_ratios: SplitRatios = DEFAULT_SPLIT_RATIOS
    # Training
    method: FineTuning | SGDUntilLoss
    trainable_block_count: int | None = None  # Only this many final blocks are fine-tuned; None for the whole encoder.
    # The weight of a post's percentile rank in its target. A hard label discards most of a like count's information.
    soft_label_weight: float = 0.7
    # For single posts. A higher mean for the prior's second component (A/B wording) would lower the AUC.
    prior_strength: PriorStrength = STRONG_PRIOR

    @property
    def uses_validation(self) -> bool:
        """Whether the preset has a validation split, which the ridge fit, calibration and the refit all need."""
        return self.split_ratios.validation > 0

    def get_bigram_bucket_count(self, row_count: int, class_count: int) -> int:
        return min(self.bigram_buckets_per_post * row_count, MAX_BIGRAM_WEIGHT_COUNT // class_count)


CLASSIFIER_PRESETS: dict[ClassifierPresetName, ClassifierPreset] = {
    "max": ClassifierPreset(
        config={"dropout": 0.0, "word_dropout": 0.1},
        backbones=LARGE_BACKBONES,
        trainable_block_count=4,
        method=FineTuning(learning_rate=2e-4, max_steps=400, use_cpu_bf16=True),
    ),
    "best": ClassifierPreset(
        config={"dropout": 0.0, "word_dropout": 0.1},
        backbones=SMALL_BACKBONES,
        method=FineTuning(learning_rate=3e-4, max_steps=3_000, use_cpu_bf16=True),
    ),
    "fast": ClassifierPreset(
        config={
            "hidden_size": 32,
            "num_attention_heads": 2,
            "num_hidden_layers": 1,
            "dropout": 0.0,
            "word_dropout": 0.25,
        },
        prior_strength=STRONG_PRIOR._replace(means=(0.7, 0.3), subspace_penalty=0.004),
        encoder_weight=1 / 3,  # An encoder trained from scratch is the weaker branch.
        method=FineTuning(learning_rate=6e-3, max_steps=5_000),
    ),
    "classic": ClassifierPreset(
        config={
            "hidden_size": 100,
            "num_attention_heads": 4,
            "num_hidden_layers": 3,
            "hidden_act": "relu",
            "attention_bias": False,
            "attention_scale": 100**-0.5,
            "embedding_layer_norm": False,
            "direct_connections": False,
            "dropout": 0.0,
            "layer_norm_eps": 1e-5,
            "initializer_range": None,
        },
        bigram_buckets_per_post=0,
        tokenizer_style="classic",
        min_frequency=1,
        adds_frequent_words=False,
        threshold=DEFAULT_THRESHOLD,
        split="random",
        split_ratios=SplitRatios(train=0.67, validation=0.0, test=0.33),
        method=SGDUntilLoss(learning_rate=0.1, batches_per_epoch=20, max_epochs=1_000, target_loss=0.1),
        soft_label_weight=0.0,
    ),
}


def resolve_preset(options: ClassifierOptions, *, is_presplit: bool) -> tuple[ClassifierOptions, ClassifierPreset]:
    """Return `options` with the preset's defaults filled in, and the preset with `init_from` as its backbone."""
    preset, preset_parameter = CLASSIFIER_PRESETS[options.preset], Parameter("preset", options.preset)
    if options.init_from:
        if not preset.backbones:
            cause = Message("{} trains from scratch, so {} does not apply.", preset_parameter, Parameter("init_from"))
            hint = Message("Set {} to best or max.", Parameter("preset"))
            raise UserError(cause, value=options.preset, hint=hint)
        preset = replace(preset, backbones=preset.backbones.replace_model(str(options.init_from)))
    if options.validation is not None and not preset.uses_validation:
        hint = Message("Remove {}.", Parameter("validation"))
        raise UserError(Message("{} has no validation split.", preset_parameter), value=options.preset, hint=hint)
    if is_presplit:  # A pre-split `DatasetDict` is already labeled and split.
        return options, preset
    threshold = options.threshold if options.label_rule_count else preset.threshold
    return replace(options, threshold=threshold, split=options.split or preset.split), preset
