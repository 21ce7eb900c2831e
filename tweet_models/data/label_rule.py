"""`LabelRule`, the record of how labels were derived. A model saves its rule to label new posts in the same way.

The scorer imports this module, so it must import neither Arrow nor pandas.
"""

from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass
from enum import StrEnum
from typing import Any, Literal, Self, TypedDict, cast

from tweet_models.arguments import DEFAULT_METRIC_NAME, LabelType
from tweet_models.utils.formatting import format_amount

# The class names of labels that are derived from likes or A/B pairs, in order of class ID.
LIKES_LABELS = ("bad", "good")
# The number of posts by the same author that the relative rule compares a post with.
NEIGHBOR_COUNT = 50
# The minimum number of posts for each label of a label column.
MIN_POSTS_PER_LABEL = 4
# The fields of `LabelRule` whose key in a saved config differs from their name.
SERIALIZED_KEYS = {
    "split_strategy": "split",
    "include_replies": "replies",
    "recent_median_likes": "recent_likes",
    "attachment_kinds": "attachments",
    "has_attachment_metadata": "tells_links",
    "task_type": "label_type",
    "metric_name": "measure",
}

RuleKind = Literal["relative", "author", "threshold", "column", "pairs"]
# "given" means that the data was a pre-split `DatasetDict`.
SavedSplitStrategy = Literal["time", "random", "given"]


class TaskType(StrEnum):
    """The type of a classifier's targets. The values are those of the `label_type` option and of saved configs."""

    SINGLE_LABEL = "classes"
    REGRESSION = "number"
    MULTI_LABEL = "list"

    @classmethod
    def from_problem_type(cls, problem_type: str | None, label_count: int) -> TaskType:
        """Return the task type of a config. As in transformers, a model with one output is a regression."""
        if problem_type == cls.MULTI_LABEL.problem_type:
            return cls.MULTI_LABEL
        is_regression = problem_type == cls.REGRESSION.problem_type or label_count == 1
        return cls.REGRESSION if is_regression else cls.SINGLE_LABEL

    @property
    def problem_type(self) -> str | None:
        """The config's `problem_type`. It is None for single-label tasks, so later fine-tuning can set any type."""
        return {self.REGRESSION: "regression", self.MULTI_LABEL: "multi_label_classification"}.get(self)


class LabelRuleDict(TypedDict):
    """A serialized `LabelRule`, as stored in a model's config. `SERIALIZED_KEYS` maps its fields to these keys."""

    kind: RuleKind
    labels: Sequence[str]
    threshold: float | None
    column: str | None
    split: SavedSplitStrategy
    replies: bool
    recent_likes: float | None
    trained_until: int | None
    attachments: Sequence[str]
    tells_links: bool
    label_type: LabelType
    measure: str
    is_rate: bool
    platform: str | None
    length_limit: int | None


class DescribedLabelRule(LabelRuleDict):
    """A serialized `LabelRule` with its description for users, as included in reports."""

    description: str


@dataclass(frozen=True)
class LabelRule:
    """The settings that determine how posts are filtered, labeled and split.

    Attributes:
        kind: The source of the labels. `relative` ranks a post's likes among its author's nearest posts in time,
            `author` ranks them among all of its author's posts, and `threshold` compares them with a constant.
            `column` reads a label column, and `pairs` reads A/B results.
        labels: The name of each model output.
        threshold: The like count that a good post exceeds, for the `threshold` kind.
        column: The name of the label column, for the `column` kind.
        split_strategy: How rows are assigned to splits.
        include_replies: Whether replies are kept.
        recent_median_likes: The median likes of a single author's latest posts, which expresses the relative rule
            as a current like count.
        trained_until: The Unix time of the latest training post of a timeline.
        attachment_kinds: The attachment kinds that appear in the texts as placeholder tokens.
        has_attachment_metadata: Whether the training data recorded attachments.
        task_type: The type of the targets.
        metric_name: The name of the engagement metric that is used as likes, such as clicks or an engagement rate.
        is_rate: Whether that metric is a rate instead of a count.
        platform: The key in `PLATFORMS` of the platform that the posts are from, or None if it is unknown.
        length_limit: That platform's length limit. None if it is unknown, or if the account's posts exceed it.
    """

    kind: RuleKind
    labels: Sequence[str] = LIKES_LABELS
    threshold: float | None = None
    column: str | None = None
    split_strategy: SavedSplitStrategy = "random"
    include_replies: bool = True
    recent_median_likes: float | None = None
    trained_until: int | None = None
    attachment_kinds: Sequence[str] = ()
    has_attachment_metadata: bool = False
    task_type: TaskType = TaskType.SINGLE_LABEL
    metric_name: str = DEFAULT_METRIC_NAME
    is_rate: bool = False
    platform: str | None = None
    length_limit: int | None = None

    @classmethod
    def from_dict(cls, serialized: LabelRuleDict) -> Self:
        """Deserialize the result of `to_dict`. A missing key takes the field's default."""
        field_names = {key: name for name, key in SERIALIZED_KEYS.items()}
        values: dict[str, Any] = {field_names.get(key, key): value for key, value in serialized.items()}
        # JSON stores tuples as lists and the task type as a string.
        converters = {"labels": tuple, "attachment_kinds": tuple, "task_type": TaskType}
        values |= {name: convert(values[name]) for name, convert in converters.items() if name in values}
        return cls(**values)

    def to_dict(self) -> LabelRuleDict:
        """Serialize the rule with the keys of a saved config."""
        values = asdict(self) | {"task_type": self.task_type.value}
        return cast(LabelRuleDict, {SERIALIZED_KEYS.get(name, name): value for name, value in values.items()})

    def to_described_dict(self) -> DescribedLabelRule:
        """Serialize the rule together with its description."""
        return {**self.to_dict(), "description": self.describe()}

    @property
    def needs_dates(self) -> bool:
        """Whether labeling or splitting requires a timestamp for every post."""
        return self.kind == "relative" or self.split_strategy == "time"

    @property
    def is_from_likes(self) -> bool:
        """Whether the labels are derived from the engagement metric."""
        return self.kind in ("relative", "author", "threshold")

    @property
    def links_are_ambiguous(self) -> bool:
        """Whether a link in a training text may have been a picture, as the data had no attachment metadata."""
        return self.is_from_likes and not self.has_attachment_metadata

    @property
    def class_count(self) -> int:
        """The number of classes to stratify by. Regression and multi-label tasks count as one class."""
        return len(self.labels) if self.task_type is TaskType.SINGLE_LABEL else 1

    @property
    def row_noun(self) -> str:
        """The plural noun for rows in messages."""
        return "pairs" if self.kind == "pairs" else "posts"

    def describe(self) -> str:
        """Return a description of the rule for users."""
        comparison = f"is higher in {self.metric_name}" if self.is_rate else f"has more {self.metric_name}"
        match self.kind:
            case "relative":
                description = (
                    f"Relative rule: a post is good if it {comparison} than most of its author's "
                    f"{NEIGHBOR_COUNT} nearest posts in time."
                )
                if self.recent_median_likes is not None:
                    recent_median = format_amount(self.recent_median_likes or 0, self.metric_name)
                    description += f" Lately that means more than about {recent_median}."
                return description
            case "author":
                return (
                    f"Author rule: a post is good if it {comparison} than most of its author's other posts. "
                    "Authors with few posts are ranked together."
                )
            case "threshold":
                threshold = format_amount(self.threshold or 0, self.metric_name)
                return f"Threshold rule: a post is good if it has more than {threshold}."
            case "column" if self.task_type is TaskType.REGRESSION:
                return f"The label is the number in the column {self.column!r}, learned by regression."
            case "column" if self.task_type is TaskType.MULTI_LABEL:
                return (
                    f"A post may have several labels: of those listed in the column {self.column!r}, "
                    f"the {len(self.labels)} that {MIN_POSTS_PER_LABEL} or more posts have."
                )
            case "column":
                return f"Labels are the {len(self.labels)} values of the column {self.column!r}."
            case "pairs":
                return "Pairs: the better of two texts scores higher; good means better than a typical text."


def infer_target_label(labels: Collection[str]) -> str | None:
    """Return the label that a user would optimize for, or None if the names do not determine it.

    Only `good` (with `bad`) and a sole label are unambiguous. `high`, for example, may refer to likes or to spam.
    """
    labels_by_casefold = {label.casefold(): label for label in labels}
    if labels_by_casefold.keys() == set(LIKES_LABELS):
        return labels_by_casefold["good"]
    return next(iter(labels)) if len(labels) == 1 else None
