"""The columnar tables that hold posts from loading through labeling and splitting to training.

`PostTable` holds the loaded fields, `Targets` what a model should predict, and `LabeledPosts` both.

A row is either one post or an A/B pair of texts. A model scores texts, whereas targets belong to rows, and a
`RowLayout` converts between the two. In an array with one entry per text, the two texts of a pair are adjacent.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Protocol, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tweet_models.data.label_rule import TaskType
from tweet_models.data.parsers.dates import TIMESTAMP_TYPE

# The class ID of a row without a valid label.
NO_LABEL = -1
# The attachments of one post. `link` is the URL in the text that refers to the attachment, if there is one.
ATTACHMENTS_TYPE = pa.list_(pa.struct({"kind": pa.string(), "link": pa.string()}))
# For a rate metric, the median positive rate counts as this many likes.
COUNT_UNITS_PER_MEDIAN_RATE = 20

# A field of a table: an Arrow column, a NumPy array, `Targets` or None. Selection and concatenation keep its type.
type Column = Any


class _Subtractable(Protocol):
    """A NumPy array, a SciPy sparse array or a tensor."""

    def __getitem__(self, rows: slice, /) -> Self: ...
    def __sub__(self, other: Self, /) -> Self: ...


class PointwiseLayout:
    """The layout in which each row is one post."""

    texts_per_row = 1
    # Whether labels rate each text on an absolute scale, as opposed to only ordering two texts.
    has_absolute_labels = True

    def reduce_to_rows[Values: _Subtractable](self, values: Values) -> Values:
        """Convert one value per text to one value per row, which is the identity in this layout."""
        return values

    def center_scores(self, scores: np.ndarray) -> np.ndarray:
        """Convert text scores to row scores that are invariant to a constant offset, by subtracting the mean."""
        return scores - scores.mean(axis=0)

    def expand_weights(self, weights: np.ndarray) -> np.ndarray:
        """Convert one weight per row to one weight per text. This linear map is the transpose of `center_scores`."""
        return weights - weights.mean()

    def format_row(self, texts: Sequence[str]) -> str:
        """Format the texts of one row for display."""
        return texts[0]

    def get_outcome_names(self, labels: Sequence[str]) -> Sequence[str]:
        """Return the display name of each class of rows."""
        return labels


class PairwiseLayout:
    """The layout in which each row is an A/B pair. Its label is 1 if the first text won."""

    texts_per_row = 2
    has_absolute_labels = False

    def reduce_to_rows[Values: _Subtractable](self, values: Values) -> Values:
        """Convert one value per text to one value per row: the first text's minus the second's."""
        return values[::2] - values[1::2]

    def center_scores(self, scores: np.ndarray) -> np.ndarray:
        """Convert text scores to the margin of each pair, which is invariant to a constant offset."""
        return self.reduce_to_rows(scores)

    def expand_weights(self, weights: np.ndarray) -> np.ndarray:
        """Convert one weight per row to one weight per text. This linear map is the transpose of `center_scores`."""
        return np.column_stack([weights, -weights]).ravel()

    def format_row(self, texts: Sequence[str]) -> str:
        """Format the texts of one row for display."""
        return f"First: {texts[0]}\n\nSecond: {texts[1]}"

    def get_outcome_names(self, labels: Sequence[str]) -> Sequence[str]:
        """Return the display name of each class of rows."""
        return "second wins", "first wins"


RowLayout = PointwiseLayout | PairwiseLayout


@dataclass(frozen=True, kw_only=True, eq=False)
class PostTable:
    """An immutable table of posts or A/B pairs, in which every field is a column with one entry per row.

    Values that a file may omit are Arrow columns, with null for unknown. A field that does not apply is None.

    Attributes:
        texts: The text of each post, or the first text of each pair.
        text_pairs: The second text of each pair.
        likes: The engagement metric: integers for a count such as likes, and floats for a rate.
        dates: The time of posting.
        authors: The author's name as given in the file.
        networks: The social network, which exports of scheduling tools record.
        ids: The post ID as a string.
        versions: A string that sorts higher for later edits of a post.
        attachments: The photos, videos and quoted posts, as `ATTACHMENTS_TYPE`.
        is_repost: Whether the post is a repost.
        is_reply: Whether the post is a reply.
        is_private: Whether the post has a restricted audience, as a direct message or a followers-only post does.
        file_ids: The index of the file that the row was read from.
        raw_labels: The unparsed strings of the label column.
        author_ids: An integer ID for each author. All are 0 until labeling infers them, which it also does for files
            without an author column.
    """

    texts: pa.ChunkedArray
    text_pairs: pa.ChunkedArray | None = None
    likes: pa.ChunkedArray
    dates: pa.ChunkedArray
    authors: pa.ChunkedArray
    networks: pa.ChunkedArray
    ids: pa.ChunkedArray
    versions: pa.ChunkedArray
    attachments: pa.ChunkedArray
    is_repost: np.ndarray
    is_reply: np.ndarray
    is_private: np.ndarray
    file_ids: np.ndarray
    raw_labels: pa.ChunkedArray | None = None
    author_ids: np.ndarray

    @classmethod
    def from_texts(cls, texts: pa.ChunkedArray) -> Self:
        """Create a table in which only the texts are known. Use `dataclasses.replace` to set other fields."""
        row_count = len(texts)
        return cls(
            texts=texts,
            likes=_make_null_column(row_count, pa.int64()),
            dates=_make_null_column(row_count, TIMESTAMP_TYPE),
            authors=_make_null_column(row_count, pa.string()),
            networks=_make_null_column(row_count, pa.string()),
            ids=_make_null_column(row_count, pa.string()),
            versions=_make_null_column(row_count, pa.string()),
            attachments=_make_null_column(row_count, ATTACHMENTS_TYPE),
            is_repost=np.zeros(row_count, bool),
            is_reply=np.zeros(row_count, bool),
            is_private=np.zeros(row_count, bool),
            file_ids=np.zeros(row_count, np.int32),
            author_ids=np.zeros(row_count, np.int64),
        )

    @classmethod
    def concat(cls, tables: Sequence[PostTable]) -> Self:
        """Concatenate the rows of `tables`, keeping only the fields of this class."""
        names = [field.name for field in fields(cls)]
        return cls(**{name: _concat_columns([getattr(table, name) for table in tables]) for name in names})

    def __len__(self) -> int:
        return len(self.texts)

    def __getitem__(self, rows: slice | np.ndarray) -> Self:
        """Select rows by a slice, a boolean mask or an array of indices."""
        return replace(self, **{field.name: _select_rows(getattr(self, field.name), rows) for field in fields(self)})

    def iter_chunks(self, size: int) -> Iterator[Self]:
        """Yield consecutive slices of at most `size` rows."""
        return (self[start : start + size] for start in range(0, len(self), size))

    def select_latest(self, count: int | None = None) -> Self:
        """Return the latest `count` rows, or all rows if `count` is None, in chronological order."""
        order = np.argsort(self.timestamps, kind="stable")
        return self[order if count is None else order[-count:]]

    @cached_property
    def timestamps(self) -> np.ndarray:
        """The Unix time of each post in seconds, or 0 if it has no date."""
        return self.dates.cast(pa.int64()).fill_null(0).to_numpy() // 1_000_000

    @property
    def date_range(self) -> list[str]:
        """The first and last day in ISO 8601, or an empty list if no post has a date."""
        return [bound.date().isoformat() for bound in pc.min_max(self.dates).as_py().values() if bound]

    @cached_property
    def like_counts(self) -> np.ndarray:
        """The `likes` column as a NumPy array, with 0 for unknown."""
        return self.likes.fill_null(0).to_numpy()

    @property
    def has_rates(self) -> bool:
        """Whether `likes` holds rates instead of counts."""
        return pa.types.is_floating(self.likes.type)

    @property
    def count_unit(self) -> float:
        """The value that equals one like in formulas that assume counts: 1, or a fraction of the median rate."""
        if not (self.has_rates and self.like_counts.any()):
            return 1
        return float(np.median(self.like_counts[self.like_counts > 0])) / COUNT_UNITS_PER_MEDIAN_RATE

    @property
    def has_likes(self) -> bool:
        """Whether any post has a like count."""
        return self.likes.null_count < len(self)

    @property
    def has_authors(self) -> bool:
        """Whether any post has an author."""
        return self.authors.null_count < len(self)

    @property
    def has_networks(self) -> bool:
        """Whether any post has a network."""
        return self.networks.null_count < len(self)

    @property
    def audiences(self) -> pa.ChunkedArray:
        """A lowercase key of author and network, which is equal for posts that reach the same followers."""
        if not self.has_networks:
            return pc.utf8_lower(self.authors)
        author_and_network = pc.binary_join_element_wise(self.authors.fill_null(""), self.networks, " on ")
        return pc.utf8_lower(pc.coalesce(author_and_network, self.authors))

    @property
    def layout(self) -> RowLayout:
        """The mapping between texts and rows."""
        return PointwiseLayout() if self.text_pairs is None else PairwiseLayout()

    def flatten_texts(self) -> pa.ChunkedArray:
        """Return all texts in one column, with the second text of each pair directly after the first."""
        if self.text_pairs is None:
            return self.texts
        rows = np.arange(len(self))
        interleaved_indices = np.column_stack([rows, len(self) + rows]).ravel()
        return _concat_columns([self.texts, self.text_pairs]).take(interleaved_indices)

    def get_text_indices(self, rows: np.ndarray) -> np.ndarray:
        """Return the indices of the texts of `rows` in the result of `flatten_texts`."""
        texts_per_row = self.layout.texts_per_row
        return (texts_per_row * rows[:, None] + np.arange(texts_per_row)).ravel()

    def to_text_list(self) -> list[str]:
        """Return the result of `flatten_texts` as a list."""
        return self.flatten_texts().to_pylist()


@dataclass(frozen=True, eq=False)
class Targets:
    """The values that a model should predict for each row.

    Attributes:
        task_type: The type of `values`.
        values: Class IDs (rows,), regression targets (rows,), or multi-hot booleans (rows, labels).
        ranks: The percentile rank of each post among comparable posts. None unless the labels are derived from likes.
    """

    task_type: TaskType
    values: np.ndarray
    ranks: np.ndarray | None = None

    @classmethod
    def from_classes(cls, class_ids: np.ndarray, ranks: np.ndarray | None = None) -> Self:
        """Create single-label targets from integer or boolean `class_ids`."""
        return cls(TaskType.SINGLE_LABEL, class_ids.astype(np.int64), ranks)

    def __getitem__(self, rows: slice | np.ndarray) -> Self:
        return replace(self, values=self.values[rows], ranks=_select_rows(self.ranks, rows))

    @cached_property
    def class_ids(self) -> np.ndarray:
        """Each row's class ID, or `NO_LABEL`. For stratification, the other task types have the single class 0."""
        if self.task_type is TaskType.REGRESSION:
            return np.where(np.isnan(self.values), NO_LABEL, 0)
        return self.values if self.task_type is TaskType.SINGLE_LABEL else np.zeros(len(self.values), int)

    @property
    def has_ranks(self) -> bool:
        """Whether the targets include percentile ranks."""
        return self.ranks is not None

    @property
    def outcomes(self) -> np.ndarray:
        """The most precise available measure of each row's performance: its rank, or else its class ID."""
        return self.class_ids if self.ranks is None else self.ranks


@dataclass(frozen=True, kw_only=True, eq=False)
class LabeledPosts(PostTable):
    """A `PostTable` with targets. Its `texts` are model inputs, with placeholder tokens for attachments.

    Attributes:
        targets: The values to predict.
        cluster_ids: An ID that is equal for rows that are not independent samples, such as near-duplicates.
        raw_texts: The texts without placeholder tokens, or None if none were inserted.
    """

    targets: Targets
    cluster_ids: np.ndarray
    raw_texts: pa.ChunkedArray | None = None

    @classmethod
    def from_table(cls, table: PostTable, targets: Targets) -> Self:
        """Attach `targets` to `table`, with a separate cluster for each row."""
        columns = {field.name: getattr(table, field.name) for field in fields(PostTable)}
        return cls(**columns, targets=targets, cluster_ids=np.arange(len(table)))

    def remove_placeholders(self) -> Self:
        """Return the table with its texts as they were loaded."""
        return self if self.raw_texts is None else replace(self, texts=self.raw_texts, raw_texts=None)

    def sample(self, limit: int) -> Self:
        """Return a deterministic random sample of at most `limit` rows that includes every class."""
        return self if len(self) <= limit else self[self.get_sample_rows(limit)]

    def get_sample_rows(self, limit: int) -> slice | np.ndarray:
        """Return the rows that `sample` selects."""
        if len(self) <= limit:
            return slice(None)
        order = np.random.default_rng(0).permutation(len(self))
        _, first_index_by_class = np.unique(self.targets.class_ids[order], return_index=True)
        is_sampled = np.zeros(len(self), bool)
        is_sampled[order[first_index_by_class]] = True
        is_sampled[order[: limit - len(first_index_by_class)]] = True
        return is_sampled


def _make_null_column(row_count: int, data_type: pa.DataType) -> pa.ChunkedArray:
    return pa.chunked_array([pa.nulls(row_count, data_type)])


def _select_rows(column: Column, rows: slice | np.ndarray) -> Column:
    """Index `column` by a slice, a boolean mask or an array of indices."""
    if column is None:
        return None
    if isinstance(column, np.ndarray | Targets) or isinstance(rows, slice):
        return column[rows]
    return column.filter(rows) if rows.dtype == bool else column.take(rows)


def _concat_columns(columns: Sequence[Column]) -> Column:
    """Concatenate the same field of several tables. The result is None if the first column is None."""
    if columns[0] is None or len(columns) == 1:
        return columns[0]
    if isinstance(columns[0], Targets):
        values = _concat_columns([targets.values for targets in columns])
        return Targets(columns[0].task_type, values, _concat_columns([targets.ranks for targets in columns]))
    if isinstance(columns[0], np.ndarray):
        return np.concatenate(columns)
    if any(pa.types.is_floating(column.type) for column in columns):  # The rates of one file may all be integers.
        columns = [column.cast(pa.float64()) for column in columns]
    return pa.chunked_array([chunk for column in columns for chunk in column.chunks], columns[0].type)
