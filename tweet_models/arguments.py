"""The arguments of the public functions: input type aliases, option dataclasses and their keyword types.

Each option's default and help text are declared once, in its dataclass, and the command line derives its flags from
them. Type checkers cannot derive `**kwargs` from a dataclass, so the `*Kwargs` classes repeat the field names and
types. A test checks that the two agree.
"""

import math
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from datetime import UTC, tzinfo
from enum import StrEnum
from itertools import compress
from pathlib import Path
from typing import IO, TYPE_CHECKING, Annotated, Literal, TypedDict, get_args, get_origin

from tweet_models.exceptions import Message, Parameter, UserError

if TYPE_CHECKING:
    from datasets import Dataset
    from pandas import DataFrame

# The engagement metric to predict, unless `likes_column` names another.
DEFAULT_METRIC_NAME = "likes"
# The name of the built-in zero-shot classifier.
GENERAL_MODEL_NAME = "general"
# The web page's port.
DEFAULT_PORT = 7860

# Maps each attachment kind to the placeholder token that represents it in a text.
ATTACHMENT_TOKENS = {"photo": "<photo>", "video": "<video>", "quote": "<quote>"}
ATTACHMENT_TOKEN_PATTERN = f"(?i:{'|'.join(ATTACHMENT_TOKENS.values())})"
# The link with which X displays a post's attached photo or video.
PICTURE_LINK_PATTERN = r"(?:https?://)?pic\.(?:twitter|x)\.com/[A-Za-z0-9]+"

# Upper limits on generation and on the NNLM's size, each far above practical use. docs/commands.md lists them.
MAX_BEAMS, MAX_TEXT_COUNT, MAX_WORDS_PER_TEXT, MAX_TOTAL_WORDS = 1_000, 10_000, 10_000, 400_000
MAX_CONTEXT_SIZE, MAX_EMBEDDING_SIZE, MAX_HIDDEN_SIZE, MAX_PARAMETER_COUNT = 256, 2_048, 16_384, 250_000_000

DateOrder = Literal["day-first", "month-first", "year-first"]
SplitStrategy = Literal["time", "random"]
DeviceName = Literal["auto", "cpu", "cuda", "mps"]
LabelType = Literal["classes", "number", "list"]
ClassifierPresetName = Literal["max", "best", "fast", "classic"]
NNLMPresetName = Literal["max", "best", "paper", "toy"]

# A file system path or, for a model, also a Hub id.
type PathLike = str | os.PathLike[str]

# A path or an `hf:` data set name, a binary stream, a table, a list of records, or a collection of these.
type DataSource = (
    PathLike
    | IO[bytes]
    | Dataset
    | DataFrame
    | Sequence[Mapping[str, object]]
    | Sequence[DataSource]
    | Mapping[str, DataSource]
)


class Phase(StrEnum):
    """The phases of a training run, in order. A run skips those that it does not need."""

    READING = "Reading"
    DOWNLOAD = "Download"  # Follows reading, because the language of the posts determines the encoder.
    TRAINING = "Training"
    REFIT = "Refit"
    REPORT = "Report"


# Receives the current phase and its completed fraction, which is 0 while the fraction is unknown.
type ProgressCallback = Callable[[Phase, float], object]


@dataclass(frozen=True)
class Help:
    """`Annotated` metadata that exposes a parameter on the command line.

    A boolean parameter whose default is True becomes `--no-NAME`, and `text` describes that negated flag.

    Attributes:
        text: The help text.
        metavar: The placeholder for the value in the usage line.
        short_flag: An additional one-letter flag, such as `-n`.
        is_positive: Whether the parser accepts only integers of at least 1.
    """

    text: str
    metavar: str | None = None
    short_flag: str | None = None
    is_positive: bool = False


TextColumnOption = Annotated[str | None, Help("the column that holds each post's text", "NAME")]
LabelOption = Annotated[str | None, Help("the target label (default: good, if the other label is bad)", "NAME")]
ResumeOption = Annotated[bool, Help("resume an interrupted run from its latest checkpoint")]
OverwriteOption = Annotated[bool, Help("replace a model of the same type in the output directory")]
DeviceOption = Annotated[DeviceName, Help("auto selects a CUDA GPU if one works, else the CPU; mps is Apple's GPU")]
CountOption = Annotated[int, Help("the number of results", "N", short_flag="-n", is_positive=True)]
TimeZoneOption = Annotated[
    str | None, Help("the time zone of hours and weekdays, such as Europe/Berlin (default: UTC)", "ZONE")
]


def get_file_names(data: object) -> list[str]:
    """Return the base names of the paths in a data source. An in-memory table has none."""
    if isinstance(data, str | os.PathLike):
        return [Path(data).resolve().name]
    return [name for item in data for name in get_file_names(item)] if isinstance(data, list | tuple) else []


def get_literal_values(annotation: object) -> tuple[str, ...]:
    """Return the values of any `Literal` nested in a type annotation."""
    if get_origin(annotation) is Literal:
        return get_args(annotation)
    return tuple(value for argument in get_args(annotation) for value in get_literal_values(argument))


def resolve_time_zone(name: str | None) -> tzinfo:
    """Return the IANA time zone called `name`, in any letter case. None means UTC."""
    if name is None or name.upper() == "UTC":
        return UTC
    from zoneinfo import ZoneInfo, available_timezones

    zone_keys = {key.casefold(): key for key in available_timezones()}
    if zone_key := zone_keys.get(name.strip().replace(" ", "_").casefold()):
        return ZoneInfo(zone_key)
    hint = Message("Set {} to an IANA name such as Europe/Berlin or America/New_York.", Parameter("time_zone"))
    raise UserError(f"There is no time zone called {name!r}.", value=name, hint=hint)


def _build_value_error(name: str, requirement: str, value: object) -> UserError:
    """Return the error for a parameter whose value does not meet `requirement`."""
    return UserError(Message("{} must be {}, got {!r}.", Parameter(name), requirement, value), value=value)


def _check_range(name: str, value: int | None, minimum: int, maximum: int) -> None:
    """Raise `UserError` unless `value` is None or within the inclusive range."""
    if value is not None and not minimum <= value <= maximum:
        raise _build_value_error(name, f"between {minimum} and {maximum}", value)


@dataclass(frozen=True, kw_only=True)
class Options:
    """The base class of all options. It validates each field whose type is a `Literal`."""

    def __post_init__(self) -> None:
        for field in fields(self):
            value, choices = getattr(self, field.name), get_literal_values(field.type)
            if choices and value not in (*choices, field.default):
                raise _build_value_error(field.name, f"one of {', '.join(choices)}", value)


@dataclass(frozen=True, kw_only=True)
class SeededOptions(Options):
    """The random seed, which splitting and training share."""

    seed: Annotated[int, Help("the random seed; the same seed gives the same model", "N")] = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 <= self.seed < 2**32:
            raise _build_value_error("seed", f"between 0 and {2**32 - 1}", self.seed)


@dataclass(frozen=True, kw_only=True)
class ReadOptions(Options):
    """How the columns of an export are read. A column that is left as None is detected automatically.

    Args:
        text_column: The column that holds each post's text.
        likes_column: The column that holds each post's likes, or another metric such as clicks.
        date_column: The column that holds each post's date, or "none" to ignore dates.
        author_column: The column that holds each post's author, or "none" to ignore authors.
        date_order: How to parse ambiguous dates such as 01/02/2024 if no other date determines the order:
            "day-first", "month-first" or "year-first".

    Raises:
        UserError: If `date_order` is not one of its choices.
    """

    text_column: TextColumnOption = None
    likes_column: Annotated[
        str | None, Help("the column that holds each post's likes, or another metric such as clicks", "NAME")
    ] = None
    date_column: Annotated[str | None, Help("the column that holds each post's date, or 'none'", "NAME")] = None
    author_column: Annotated[str | None, Help("the column that holds each post's author, or 'none'", "NAME")] = None
    date_order: Annotated[
        DateOrder | None, Help("how to parse dates like 01/02/2024 if no date in the file determines the order")
    ] = None


@dataclass(frozen=True, kw_only=True)
class DataOptions(ReadOptions, SeededOptions):
    """How posts are read, labeled and split.

    `text_column`, `likes_column`, `date_column`, `author_column` and `date_order` are inherited from `ReadOptions`.
    At most one of `threshold`, `relative`, `label_column` and `pairs` may be set. If none is, the label rule is
    inferred from the posts' dates and authors.

    Args:
        threshold: Label a post good if it has more likes than this.
        relative: Label a post good if it has more likes than most of its author's posts of the same period.
        label_column: A column whose values are the training targets instead of likes.
        label_type: The task of `label_column`: "classes" (single-label), "number" (regression) or "list"
            (multi-label). None infers it from the values.
        pairs: Whether each row is an A/B result, with two texts and a winner.
        split: "time" holds out the newest posts, and "random" a random sample. None selects "time" for a timeline.
        replies: Whether replies are kept.
        seed: The random seed, from 0 to 2**32 - 1.

    Raises:
        UserError: If more than one label rule is set, or a value is out of range or not one of its choices.
    """

    threshold: Annotated[float | None, Help("label a post good if it has more than N likes", "N")] = None
    relative: Annotated[bool, Help("label a post good if it outperforms its author's posts of the same period")] = False
    label_column: Annotated[str | None, Help("train on this column's values instead of likes", "NAME")] = None
    label_type: Annotated[LabelType | None, Help("the label column's type (default: inferred from its values)")] = None
    pairs: Annotated[bool, Help("train on A/B results: two texts and the winner in each row")] = False
    split: Annotated[SplitStrategy | None, Help("hold out the newest posts, or a random sample")] = None
    replies: Annotated[bool, Help("exclude replies")] = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.label_rule_count > 1:
            rules = Message.from_items(self._get_label_rule_parameters(), " and ")
            raise UserError(Message("{} select different label rules.", rules), hint="Set only one of them.")
        if self.threshold is not None and not math.isfinite(self.threshold):
            raise _build_value_error("threshold", "a finite number", self.threshold)

    @property
    def label_rule_count(self) -> int:
        """How many of `threshold`, `relative`, `label_column` and `pairs` are set."""
        return len(self._get_label_rule_parameters())

    def _get_label_rule_parameters(self) -> list[Parameter]:
        is_set = self.threshold is not None, self.relative, self.label_column is not None, self.pairs
        return list(map(Parameter, compress(("threshold", "relative", "label_column", "pairs"), is_set)))


@dataclass(frozen=True, kw_only=True)
class RunOptions(SeededOptions):
    """The options that every training run has. `ClassifierOptions` and `LanguageModelOptions` document them."""

    validation: Annotated[
        DataSource | None, Help("use this file for early stopping and calibration, not a split of the input", "FILE")
    ] = None
    test: Annotated[DataSource | None, Help("evaluate on this file, not on a split of the input", "FILE")] = None
    device: DeviceOption = "auto"
    resume: ResumeOption = False
    overwrite: OverwriteOption = False


@dataclass(frozen=True, kw_only=True)
class ClassifierOptions(DataOptions, RunOptions):
    """The options of `train_classifier`.

    `text_column`, `likes_column`, `date_column`, `author_column` and `date_order` are inherited from `ReadOptions`.
    `threshold`, `relative`, `label_column`, `label_type`, `pairs`, `split`, `replies` and `seed` are inherited from
    `DataOptions`.

    Args:
        preset: "max" is the most accurate and takes minutes, "best" uses a smaller pretrained encoder, "fast" needs
            no download, and "classic" is the tutorial recipe, for comparison.
        init_from: The directory or Hub id of the initial weights: a classifier of this package, or a BERT,
            DistilBERT, RoBERTa, XLM-R or MPNet encoder. None uses the preset's encoder.
        refit: Whether a timeline's model is trained again on all posts after it has been evaluated.
        prior: Whether training starts from the cross-account prior.
        time_zone: The IANA time zone of the hours and weekdays in insights. None means UTC.
        validation: Data for early stopping and calibration, instead of a split of the input.
        test: Data for the final evaluation, instead of a split of the input.
        device: "cpu", "cuda", "mps", or "auto" for a CUDA GPU if one works and the CPU otherwise.
        resume: Whether to resume an interrupted run from its latest checkpoint.
        overwrite: Whether to replace a classifier in the output directory.

    Raises:
        UserError: If more than one label rule is set, or a value is out of range or not one of its choices.
    """

    preset: Annotated[
        ClassifierPresetName, Help("max is the most accurate and takes minutes; fast needs no download")
    ] = "best"
    init_from: Annotated[
        PathLike | None,
        Help("initialize from a tweet-models classifier, or a BERT, DistilBERT, RoBERTa, XLM-R or MPNet", "MODEL"),
    ] = None
    refit: Annotated[bool, Help("save the evaluated model instead of refitting a timeline on all its posts")] = True
    prior: Annotated[bool, Help("train on your posts only, without the cross-account prior")] = True
    time_zone: TimeZoneOption = None

    def __post_init__(self) -> None:
        super().__post_init__()
        resolve_time_zone(self.time_zone)


@dataclass(frozen=True, kw_only=True)
class UpdateOptions(ReadOptions):
    """The options of `update_classifier`. One that is left as None keeps its value from the previous training run.

    `text_column`, `likes_column`, `date_column`, `author_column` and `date_order` are inherited from `ReadOptions`.

    Args:
        preset: The new model's preset, as in `ClassifierOptions`.
        init_from: The directory or Hub id of the encoder to initialize from. Required if the previous model was
            initialized from a local directory, because no path is saved.
        time_zone: The IANA time zone of the hours and weekdays in insights.
        allow_other_account: Whether to merge posts that appear to be another account's, instead of refusing them.
        device: "cpu", "cuda", "mps", or "auto" for a CUDA GPU if one works and the CPU otherwise.
        resume: Whether to resume an interrupted run from its latest checkpoint.
        overwrite: Whether to replace a classifier in the output directory.

    Raises:
        UserError: If `preset`, `device` or `date_order` is not one of its choices.
    """

    preset: Annotated[ClassifierPresetName | None, Help("the training preset (default: the previous model's)")] = None
    init_from: Annotated[PathLike | None, Help("the initial encoder (default: the previous model's)", "ENCODER")] = None
    time_zone: TimeZoneOption = None
    allow_other_account: Annotated[bool, Help("merge the posts even if they appear to be another account's")] = False
    device: DeviceOption = "auto"
    resume: ResumeOption = False
    overwrite: OverwriteOption = False


@dataclass(frozen=True, kw_only=True)
class SimilarOptions(Options):
    """The options of `TweetAdvisor.similar`, which documents them."""

    count: CountOption = 5

    def __post_init__(self) -> None:
        _check_range("count", self.count, 1, MAX_TEXT_COUNT)


@dataclass(frozen=True, kw_only=True)
class ImproveOptions(Options):
    """The options of `TweetAdvisor.improve`, which documents them."""

    label: LabelOption = None
    count: CountOption = 3
    max_length: Annotated[
        int | None, Help("the maximum length in characters (default: your platform's)", "N", is_positive=True)
    ] = None

    def __post_init__(self) -> None:
        _check_range("count", self.count, 1, MAX_TEXT_COUNT)


@dataclass(frozen=True, kw_only=True)
class LanguageModelOptions(RunOptions):
    """The options of `train_nnlm`. A size that is left as None is chosen by the preset.

    Args:
        preset: "best" is a gated network with a cache and a pointer, "max" is deeper and the most accurate on a
            large corpus, "paper" is exactly the network of Bengio et al. (2003), and "toy" trains on one batch.
        text_column: The column that holds each post's text. None detects it.
        pretokenized: Whether to split on whitespace only, keep case, and read `<unk>` as the unknown token.
        vocab: A file with a fixed vocabulary, one word per line. None builds the vocabulary from the training text.
        context: The number of previous words that are read in order, from 1 to 256.
        dim: The width of a word embedding, from 1 to 2,048.
        hidden: The number of hidden units, from 0 (no hidden layer) to 16,384.
        direct: False removes the direct connections from embeddings to output, if the preset has them.
        validation: Data for early stopping and calibration, instead of a split of the input.
        test: Data for the final evaluation, instead of a split of the input.
        device: "cpu", "cuda", "mps", or "auto" for a CUDA GPU if one works and the CPU otherwise.
        resume: Whether to resume an interrupted run from its latest checkpoint.
        overwrite: Whether to replace a language model in the output directory.
        seed: The random seed, from 0 to 2**32 - 1.

    Raises:
        UserError: If a value is out of range or not one of its choices.
    """

    preset: Annotated[
        NNLMPresetName, Help("max is the most accurate on a large corpus; paper is exactly Bengio et al.'s network")
    ] = "best"
    text_column: TextColumnOption = None
    pretokenized: Annotated[bool, Help("split on whitespace only, keep case, and read <unk> as unknown")] = False
    vocab: Annotated[PathLike | None, Help("a fixed vocabulary, one word per line", "FILE")] = None
    context: Annotated[int | None, Help("the number of previous words that are read in order", "N")] = None
    dim: Annotated[int | None, Help("the width of a word embedding", "N")] = None
    hidden: Annotated[int | None, Help("the number of hidden units; 0 for no hidden layer", "N")] = None
    direct: Annotated[bool, Help("remove the direct connections from embeddings to output")] = True

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_range("context", self.context, 1, MAX_CONTEXT_SIZE)
        _check_range("dim", self.dim, 1, MAX_EMBEDDING_SIZE)
        _check_range("hidden", self.hidden, 0, MAX_HIDDEN_SIZE)


@dataclass(frozen=True, kw_only=True)
class SuggestOptions(Options):
    """The options of `TweetWriter.suggest`, which documents them."""

    complete: Annotated[bool, Help("complete the last word instead of suggesting the next")] = False
    count: CountOption = 5


@dataclass(frozen=True, kw_only=True)
class GenerateOptions(Options):
    """The options of `TweetWriter.generate`.

    Args:
        count: The number of texts, from 1 to 10,000 when sampling and to 1,000 otherwise.
        max_words: The maximum number of words to add to each text, from 1 to 10,000.
        temperature: The sampling temperature. 0 disables sampling.
        beams: The beam width, from 1 to 1,000. A value above 1 selects beam search instead of sampling.
        seed: The random seed, for reproducible samples. None gives different samples on each call.

    Raises:
        UserError: If a value is out of range, or `max(count, beams) * max_words` exceeds 400,000.
    """

    count: CountOption = 1
    max_words: Annotated[int, Help("the maximum number of words to add", "N", is_positive=True)] = 40
    temperature: Annotated[float, Help("the sampling temperature; 0 is greedy", "T")] = 0.8
    beams: Annotated[int, Help("the beam width; above 1, beam search replaces sampling", "N", is_positive=True)] = 1
    seed: Annotated[int | None, Help("the random seed; the same seed gives the same text", "N")] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_range("beams", self.beams, 1, MAX_BEAMS)
        _check_range("count", self.count, 1, MAX_TEXT_COUNT if self.do_sample else MAX_BEAMS)
        _check_range("max_words", self.max_words, 1, MAX_WORDS_PER_TEXT)
        _check_range("seed", self.seed, -(2**63), 2**64 - 1)
        if not self.temperature >= 0:  # The negation also rejects NaN.
            raise _build_value_error("temperature", "0 or more", self.temperature)
        if (total_words := max(self.count, self.beams) * self.max_words) > MAX_TOTAL_WORDS:
            raise UserError(
                f"The request is for up to {total_words:,} words in total, above the limit of {MAX_TOTAL_WORDS:,}.",
                value=total_words,
                hint=Message("Reduce {}, {} or {}.", Parameter("max_words"), Parameter("count"), Parameter("beams")),
            )

    @property
    def do_sample(self) -> bool:
        """Whether to sample, as opposed to greedy or beam search."""
        return self.temperature > 0 and self.beams == 1

    @property
    def num_beams(self) -> int:
        """The effective beam width. A search needs at least one beam per returned text."""
        return 1 if self.do_sample else max(self.beams, self.count)


@dataclass(frozen=True, kw_only=True)
class NeighborOptions(Options):
    """The options of `TweetWriter.neighbors`, which documents them."""

    count: CountOption = 10


class ReadKwargs(TypedDict, total=False):
    """The fields of `ReadOptions`, as keyword arguments."""

    text_column: str | None
    likes_column: str | None
    date_column: str | None
    author_column: str | None
    date_order: DateOrder | None


class DataKwargs(ReadKwargs, total=False):
    """The fields of `DataOptions`, as keyword arguments."""

    threshold: float | None
    relative: bool
    label_column: str | None
    label_type: LabelType | None
    pairs: bool
    split: SplitStrategy | None
    replies: bool
    seed: int


class RunKwargs(TypedDict, total=False):
    """The fields of `RunOptions` other than `seed`, as keyword arguments."""

    validation: DataSource | None
    test: DataSource | None
    device: DeviceName
    resume: bool
    overwrite: bool


class ClassifierKwargs(DataKwargs, RunKwargs, total=False):
    """The fields of `ClassifierOptions`, as keyword arguments."""

    preset: ClassifierPresetName
    init_from: PathLike | None
    refit: bool
    prior: bool
    time_zone: str | None


class UpdateKwargs(ReadKwargs, total=False):
    """The fields of `UpdateOptions`, as keyword arguments."""

    preset: ClassifierPresetName | None
    init_from: PathLike | None
    time_zone: str | None
    allow_other_account: bool
    device: DeviceName
    resume: bool
    overwrite: bool


class LanguageModelKwargs(RunKwargs, total=False):
    """The fields of `LanguageModelOptions`, as keyword arguments."""

    preset: NNLMPresetName
    text_column: str | None
    pretokenized: bool
    vocab: PathLike | None
    context: int | None
    dim: int | None
    hidden: int | None
    direct: bool
    seed: int
