"""Select a classifier's backbone and prior, and build its untrained model and its tokenizer."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain

from tokenizers import Tokenizer
from transformers import PreTrainedTokenizerFast

from tweet_models.arguments import ClassifierOptions, Phase
from tweet_models.data.label_rule import LIKES_LABELS, LabelRule
from tweet_models.data.splitting import Splits
from tweet_models.data.table import LabeledPosts
from tweet_models.exceptions import Message, Parameter, UserError
from tweet_models.inference.backends import LogitPredictor, build_torch_backend
from tweet_models.initialization.backbone import PretrainedBackbone
from tweet_models.initialization.builder import PRUNING_SAMPLE_SIZE, ModelInitializer
from tweet_models.initialization.prior import AlignedPrior, load_builtin_prior
from tweet_models.models import TweetTransformerForSequenceClassification
from tweet_models.tokenization.lexicon import LANGUAGE_SAMPLE_SIZE, Languages
from tweet_models.tokenization.tokenizer import encode_prefixes, get_text_prefix
from tweet_models.training.classifier.presets import ClassifierPreset
from tweet_models.training.memorization import MIN_DOCUMENT_FREQUENCY
from tweet_models.training.run_context import RunContext

# A task with user labels is few-shot if its training split has fewer rows per label, or in total, than these.
FEW_SHOT_ROWS_PER_LABEL, FEW_SHOT_TOTAL_ROWS = 20, 100
# The tokenizer is trained on a sample of at most this many rows.
MAX_VOCABULARY_ROWS = 500_000


@dataclass(frozen=True)
class ClassifierBundle:
    """A classifier in training, with its tokenizer and the initializer that built it."""

    model: TweetTransformerForSequenceClassification
    tokenizer: PreTrainedTokenizerFast  # This one is saved.
    backend_tokenizer: Tokenizer  # the same tokenizer without the overhead of the transformers wrapper
    vocabulary: list[str]
    initializer: ModelInitializer

    @cached_property
    def predictor(self) -> LogitPredictor:
        """A predictor that shares the model, so it always uses the current weights."""
        backend, config = build_torch_backend(self.model), self.model.config
        return LogitPredictor(backend, self.backend_tokenizer, config.max_position_embeddings, config.num_labels)

    @property
    def labels(self) -> list[str]:
        return [label for _, label in sorted(self.model.config.id2label.items())]

    @cached_property
    def aligned_prior(self) -> AlignedPrior | None:
        """The cross-account prior, expressed in this model's vocabulary and hash buckets."""
        backbone, prior, ngram_layer = self.initializer.backbone, self.initializer.prior, self.model.direct
        return prior.align_to_vocabulary(self.vocabulary, ngram_layer, backbone) if prior and ngram_layer else None

    def tokenize(self, texts: Sequence[str]) -> list[list[int]]:
        """Return the token ids of each text, truncated to the model's maximum length."""
        max_length = self.model.config.max_position_embeddings
        return [ids[:max_length] for ids in encode_prefixes(self.backend_tokenizer, texts, max_length)]


def create_initializer(
    run: RunContext, splits: Splits, options: ClassifierOptions, preset: ClassifierPreset
) -> ModelInitializer:
    """Load the prior, the word lists and the pretrained backbone that suit `preset` and the training split."""
    is_engagement_task = _is_engagement_task(splits)
    prior = load_builtin_prior() if options.prior and preset.uses_validation and is_engagement_task else None
    if is_engagement_task and prior is None and splits.test is None:
        cause = f"{splits.row_count} {splits.rule.row_noun} are too few to train on without the prior."
        hint = "Provide more data." if options.prior else Message("Remove {}.", Parameter("prior", False))
        raise UserError(cause, value=splits.row_count, hint=hint)
    if not preset.adds_frequent_words:
        return ModelInitializer(prior=prior)
    languages = Languages.from_texts(splits.train.sample(LANGUAGE_SAMPLE_SIZE).to_text_list())
    if not preset.backbones:
        return ModelInitializer(None, prior, languages)
    few_shot_limit = max(FEW_SHOT_ROWS_PER_LABEL * len(splits.rule.labels), FEW_SHOT_TOTAL_ROWS)
    is_few_shot = not is_engagement_task and len(splits.train) < few_shot_limit
    # A few-shot fit depends on the pretrained features, which are best in the last layers, so none is dropped.
    spec = (preset.backbones.keep_all_layers() if is_few_shot else preset.backbones).select(languages.is_english)
    if not (languages.is_english or options.init_from):
        run.process.log(f"{languages.describe()}, so the encoder is a multilingual one: {spec.model_name_or_path}.")
    # One process downloads first. To the others, waiting for its download would look like a stalled connection.
    with run.process.local_main_process_first():
        backbone = PretrainedBackbone.load(spec, partial(run.report_progress, Phase.DOWNLOAD))
        return ModelInitializer(backbone, prior, languages, is_few_shot=is_few_shot)


def _is_engagement_task(splits: Splits) -> bool:
    """Return whether the labels come from likes or A/B results, rather than from a label column.

    A pre-split `DatasetDict` may have lost its label rule, but its ranks and label names still identify likes.
    """
    rule = splits.rule
    return rule.kind != "column" or (splits.train.targets.has_ranks and tuple(rule.labels) == LIKES_LABELS)


def build_classifier(
    posts: LabeledPosts, rule: LabelRule, preset: ClassifierPreset, initializer: ModelInitializer
) -> ClassifierBundle:
    """Train a tokenizer on `posts`, and build a model with its initial weights."""
    config_overrides = {
        "pair_buckets": preset.get_bigram_bucket_count(len(posts), len(rule.labels)),
        "problem_type": rule.task_type.problem_type,
        "min_word_uses": preset.min_frequency,
        "min_bigram_posts": MIN_DOCUMENT_FREQUENCY,
    }
    chunks = posts.sample(MAX_VOCABULARY_ROWS).iter_chunks(10_000)
    bundle = initializer.build(
        # Words that are past the model's input would enlarge the vocabulary, and be published, to no effect.
        map(get_text_prefix, chain.from_iterable(chunk.to_text_list() for chunk in chunks)),
        posts.sample(PRUNING_SAMPLE_SIZE).to_text_list(),
        rule.labels,
        preset.config | config_overrides,
        attachments=rule.attachment_kinds,
        style=preset.tokenizer_style,
        min_count=preset.min_frequency,
    )
    return ClassifierBundle(*bundle, initializer)
