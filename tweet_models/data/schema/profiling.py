"""`RawTable`: the columns of one file that may hold a field of a post, as strings, with their inferred value types.

A field is a key of `FIELD_ALIASES`, such as "text" or "likes". The other columns are dropped while the file is read.
"""

import dataclasses
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from enum import Enum, auto
from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tweet_models.data.arrow_utils import match_regex
from tweet_models.data.parsers.dates import parse_date
from tweet_models.data.parsers.scalars import is_missing_count
from tweet_models.data.readers.base import RowBatch
from tweet_models.data.schema.aliases import can_describe_post, is_field_alias, normalize_column_name, score_column_name
from tweet_models.exceptions import Message, Parameter, UserError


class ValueType(Enum):
    """The type of a column's values. It is inferred from a sample, and never from the column's name."""

    EMPTY = auto()
    PROSE = auto()
    CATEGORICAL_PROSE = auto()  # A few distinct sentences that recur.
    SHORT_TEXT = auto()  # One or two words.
    CATEGORICAL = auto()  # A few distinct words that recur.
    IDENTIFIER = auto()
    HANDLE = auto()
    BOOLEAN = auto()
    COUNT = auto()
    LONG_NUMBER = auto()  # Ten or more digits, as in a post id.
    DATE = auto()
    TIME_OF_DAY = auto()
    UTC_OFFSET = auto()
    URL = auto()
    OBJECT = auto()  # A JSON or Python object or list.


SAMPLE_SIZE = 100
# The minimum mean word count of prose. Titles and tags such as "First draft" have fewer words.
MIN_PROSE_WORDS = 2.5
# The maximum number of distinct values in the sample of a categorical column.
MAX_CATEGORY_COUNT = 12

# A single value has the first of these types whose pattern matches all of it.
VALUE_TYPE_PATTERNS = {
    ValueType.BOOLEAN: r"(?i:true|false)",
    ValueType.DATE: r"(?:1[2-9]|2[01])\d{8}(?:\d{3})?(?:\.\d+)?",  # Unix seconds or milliseconds, 2008 to 2039.
    ValueType.UTC_OFFSET: r"[-+][01]\d:?[0134][05]",
    ValueType.LONG_NUMBER: r"\d{10,}|\d\.\d+[eE]\+?\d\d",
    ValueType.COUNT: r"-?\d[\d.,'\s]*(?:[kKmM%万만]|[eE]-\d+)?",
    ValueType.TIME_OF_DAY: r"\d\d?:\d\d(?::\d\d)?(?:\.\d+)? ?(?i:[ap]m)?",
    ValueType.URL: r"(?:https?|at)://\S+",
    ValueType.OBJECT: r"(?s:\{[\"'].*|\[(?:\]|\{.*|[\"'\d].*[\"'\d]\]))",
    ValueType.HANDLE: r"@[\w.@-]+",
    ValueType.IDENTIFIER: r"(?a:(?=.*(?:[\d_]|[a-z][A-Z]))[\w.:/=-]+)",
}
TYPED_VALUE_PATTERN = re.compile("|".join(f"(?P<{key.name}>{pattern})" for key, pattern in VALUE_TYPE_PATTERNS.items()))
YEAR_PATTERN = re.compile(r"(?<!\d)(?:19|20)\d\d(?!\d)|\d[-/.] ?\w+[-/.] ?\d\d")
# In a script without spaces, two characters count as one word.
WORD_PATTERN = re.compile(r"[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u9fff]{1,2}|[^\s\u3000-\u9fff]+")

# A cell in a row of units, such as "(count)", and the label of a row of totals.
UNIT_PATTERN = re.compile(r"\s*(-|\(\D*\)|\[\D*\])?\s*")
TOTAL_LABEL_PATTERN = re.compile(
    r"(?i)\s*((grand )?totals?|sum|summe|(ins)?gesamt|totale|totaal|toplam|jumlah"
    r"|合計|총?합계|الإجمالي|المجموع):?\s*"
)

# For each field, the value types that make a column a candidate even if its name does not match.
FIELD_VALUE_TYPES = {
    "text": {ValueType.PROSE},
    "likes": {ValueType.COUNT, ValueType.LONG_NUMBER},  # The id column is needed to recognize X's analytics layout.
    "date": {ValueType.DATE, ValueType.TIME_OF_DAY, ValueType.UTC_OFFSET},
    "author": {ValueType.HANDLE},
}
# For each field, a pattern that at least half of a candidate's values must match. It rejects, for example, a column
# named `likes` that holds booleans.
FIELD_VALUE_PATTERNS = {
    "likes": re.compile(r"(?!true$|false$|[\[{]|https?:)", re.IGNORECASE),
    "date": re.compile(r"(?!\{|\d{1,2}:\d\d(:\d\d)?(\.\d+)? ?([ap]m)?$|\d{1,4}$).*\d", re.IGNORECASE),
    "clock": re.compile(r"\D{0,3}\d{1,2}:\d\d(:\d\d)?(\.\d+)? ?([ap]\.? ?m\.?)?$", re.IGNORECASE),
    "zone": re.compile(r"[+-]?(0?\d|1[0-4])(:?(00|30|45))?(\.0)?$|[A-Z]{1,3}T$"),
    "author": re.compile(r"(?![\[{])"),
    "network": re.compile(
        r"(x|twitter|facebook|instagram|linkedin|threads|bluesky|mastodon|tiktok|youtube|pinterest)"
        r"(\W+(twitter|pages?|groups?|business|company|personal|profile|shorts)\W*)?$",
        re.IGNORECASE,
    ),
    "maybe_repost": re.compile(r"(?![\d.,]+[km]?$)", re.IGNORECASE),
    "maybe_reply": re.compile(r"(?![\d.,]+[km]?$)", re.IGNORECASE),
}
# The score that an author column loses if its values contain spaces, which display names do and handles do not.
DISPLAY_NAME_PENALTY = 2.5
# The name of a null column that preserves the row count of a batch from which no column is selected.
PLACEHOLDER_COLUMN = "\0"


@dataclasses.dataclass(frozen=True)
class RawTable:
    """The selected columns of one file, as unparsed strings.

    Attributes:
        source_name: The name that messages use for the file.
        arrow_table: The selected columns, and `PLACEHOLDER_COLUMN`.
        all_column_names: The names of all of the file's columns, in order.
        dropped_types: The value types of the unselected columns that were sampled, from their first rows.
    """

    source_name: str
    arrow_table: pa.Table
    all_column_names: list[str]
    dropped_types: dict[str, ValueType]
    _sample_cache: dict[str, list[str]] = dataclasses.field(default_factory=dict)
    _type_cache: dict[str, ValueType] = dataclasses.field(default_factory=dict)

    @classmethod
    def from_batches(
        cls, batches: Iterable[RowBatch], fields: Sequence[str], named_columns: Sequence[str | None] = ()
    ) -> RawTable:
        """Collect the columns that may hold one of `fields`, and the `named_columns` that the user has specified."""
        selector = ColumnSelector(fields, named_columns)
        tables = []
        batch = RowBatch("The file", {}, 0)
        for batch in batches:
            columns = {name: batch.get_strings(name) for name in selector.select_columns(batch)}
            tables.append(pa.table({PLACEHOLDER_COLUMN: pa.nulls(batch.row_count, pa.string())} | columns))
        table = pa.concat_tables(tables, promote_options="default") if tables else pa.table({})
        return cls(batch.source_name, table, list(selector.is_selected), selector.dropped_types)

    def __len__(self) -> int:
        return len(self.arrow_table)

    def __getitem__(self, name: str) -> pa.ChunkedArray:
        return self.arrow_table[name]

    @property
    def column_names(self) -> list[str]:
        """The names of the selected columns."""
        return [name for name in self.arrow_table.column_names if name != PLACEHOLDER_COLUMN]

    def drop_non_post_rows(self) -> RawTable:
        """Return a copy without blank rows, repeated headers, and rows of units or totals."""
        table = _drop_non_post_rows(self.arrow_table, self.column_names)
        return RawTable(self.source_name, table, self.all_column_names, self.dropped_types)

    def format_location(self, name: str) -> str:
        """Return the description of the column `name` that starts an error message."""
        return f"{self.source_name}, column {name!r}"

    def get_sample(self, name: str) -> list[str]:
        """Return up to `SAMPLE_SIZE` non-blank values of the column `name`."""
        if name not in self._sample_cache:
            self._sample_cache[name] = _sample_values(self[name])
        return self._sample_cache[name]

    def get_type(self, name: str) -> ValueType:
        """Return the inferred type of the values in the column `name`."""
        if name not in self._type_cache:
            self._type_cache[name] = _infer_value_type(self.get_sample(name))
        return self._type_cache[name]

    def find_by_type(self, value_type: ValueType) -> list[str]:
        """Return the columns of `value_type`, except those whose name refers to something other than the post."""
        return [name for name in self.column_names if can_describe_post(name) and self.get_type(name) is value_type]

    def match_any(self, names: Sequence[str], pattern: str) -> np.ndarray:
        """Return a mask of the rows in which any of the columns `names` contains a match of `pattern`."""
        mask = np.zeros(len(self), bool)
        for name in names:
            mask |= np.asarray(match_regex(self[name], pattern))
        return mask

    def resolve_column(self, requested_name: str, parameter: str | None = None) -> str:
        """Return the column that matches `requested_name`, ignoring case, accents and separators.

        If there is none, this raises a `UserError` that refers to `parameter`, the keyword that gave the name.
        """
        normalized_name = normalize_column_name(requested_name)
        if matches := [name for name in self.column_names if normalize_column_name(name) == normalized_name]:
            return requested_name if requested_name in matches else matches[0]
        choices = format_column_names(self.all_column_names)
        hint = Message("Set {} to one of {}.", Parameter(parameter), choices) if parameter else f"Use one of {choices}."
        raise UserError(f"{self.source_name} has no column {requested_name!r}.", value=requested_name, hint=hint)

    def score_candidates(self, field: str, *, allow_empty: bool = False) -> dict[str, float]:
        """Return the name score of each column whose name and values suit `field`.

        A column without values is included only if `allow_empty` is set and its name is an alias of `field`.
        """
        scores = {}
        for name in self.column_names:
            if score := score_column_name(name, field):
                values, pattern = self.get_sample(name), FIELD_VALUE_PATTERNS.get(field)
                if values and (not pattern or sum(bool(pattern.match(value)) for value in values) >= len(values) / 2):
                    has_display_names = field == "author" and sum(" " in value for value in values) > len(values) / 10
                    scores[name] = score - DISPLAY_NAME_PENALTY * has_display_names
                elif allow_empty and not values and is_field_alias(name, field):
                    scores[name] = score
        return scores

    def find_candidates(self, field: str, *, allow_empty: bool = False) -> list[str]:
        """Return the columns that tie for the highest score in `score_candidates`."""
        return select_top_scoring(self.score_candidates(field, allow_empty=allow_empty))

    def resolve_tie(self, names: Sequence[str], field: str, are_equivalent: Callable[[str, str], bool]) -> str | None:
        """Return the first of the tied columns `names`, or None. Raise a `UserError` unless they are equivalent."""
        for other_name in names[1:]:
            if not are_equivalent(names[0], other_name):
                raise self.build_ambiguity_error(field, names[0], other_name)
        return names[0] if names else None

    def build_ambiguity_error(self, field: str, first_name: str, second_name: str) -> UserError:
        """Return the error that asks the user to choose between two columns for `field`."""
        return UserError(
            f"In {self.source_name}, {first_name!r} and {second_name!r} are equally likely to hold the {field}.",
            hint=Message("Set {} to one of them.", Parameter(f"{field}_column")),
        )


class ColumnSelector:
    """Decides, batch by batch, which columns to keep in memory.

    A column is selected if the user has named it, or if its name or its first values suit one of `fields`.
    """

    def __init__(self, fields: Sequence[str], named_columns: Sequence[str | None]) -> None:
        self.fields = fields
        self.requested_names = {normalize_column_name(name) for name in named_columns if name}
        self.is_selected: dict[str, bool] = {}
        self.dropped_types: dict[str, ValueType] = {}

    def select_columns(self, batch: RowBatch) -> list[str]:
        """Update the selection with the columns of `batch`, and return the names of its selected columns."""
        for name in batch.columns:
            if name not in self.is_selected:
                is_requested = normalize_column_name(name) in self.requested_names
                self.is_selected[name] = is_requested or any(score_column_name(name, field) for field in self.fields)
        if batch.row_count and batch.columns:
            first_name = next(iter(batch.columns))  # The first column is needed if it labels a row of totals.
            self.is_selected[first_name] |= bool(TOTAL_LABEL_PATTERN.fullmatch(str(batch.columns[first_name][0])))
        if target_types := self._get_target_types():
            for name in filter(self._should_infer_type, batch.columns):
                self.dropped_types[name] = _infer_value_type(_sample_values(batch.get_strings(name)))
                if self.dropped_types[name] in target_types:
                    self.is_selected[name] = True
                    del self.dropped_types[name]
        return [name for name in batch.columns if self.is_selected[name]]

    def _get_target_types(self) -> set[ValueType]:
        """Return the value types that select a column. Counts, which are common, do only without a likes column."""
        has_likes = any(is_field_alias(name, "likes") for name, is_selected in self.is_selected.items() if is_selected)
        fields = set(self.fields) - ({"likes"} if has_likes else set())
        return {value_type for field in fields for value_type in FIELD_VALUE_TYPES.get(field, ())}

    def _should_infer_type(self, name: str) -> bool:
        """Return whether the column `name` is unselected, has had no values so far, and can describe the post."""
        if self.is_selected[name] or self.dropped_types.get(name, ValueType.EMPTY) is not ValueType.EMPTY:
            return False
        return "." not in name or can_describe_post(name)  # APIs nest hundreds of fields about authors and other posts.


def select_top_scoring(scores: Mapping[str, float]) -> list[str]:
    """Return the keys that tie for the highest score."""
    top_score = max(scores.values(), default=0)
    return [name for name, score in scores.items() if score == top_score]


def format_column_names(names: Sequence[str]) -> str:
    """Format up to 25 quoted column names for a message."""
    quoted_names = [repr(name[:40]) for name in names if name]
    return ", ".join(quoted_names[:25]) + (", ..." if len(quoted_names) > 25 else "")


def count_per_author_repeats(values: pa.ChunkedArray, authors: pa.ChunkedArray, texts: pa.ChunkedArray) -> int:
    """Count the posts that repeat their author's most common value, or return 0 if fewer than 90% of them do.

    A positive count suggests that the column describes the account and not the post. Repeated zeros are not counted,
    because many posts have no likes.
    """
    for rows in (slice(2_000), slice(None)):  # The first rows are enough to rule out most columns.
        posts = zip(authors[rows].to_pylist(), texts[rows].to_pylist(), values[rows].to_pylist(), strict=True)
        counts_by_author: dict[str | None, Counter[object]] = defaultdict(Counter)
        for author, _, value in set(posts):
            counts_by_author[author][value] += 1
        modes = [counts.most_common(1)[0] for counts in counts_by_author.values()]
        repeat_count = sum(count - 1 for value, count in modes if value)
        if repeat_count < 0.9 * sum(counts.total() - 1 for counts in counts_by_author.values()):
            return 0
    return repeat_count


def _sample_values(column: pa.ChunkedArray) -> list[str]:
    """Return non-blank values at even intervals, because the first rows of a sorted file are not representative."""
    non_empty_rows = np.flatnonzero(np.asarray(pc.binary_length(column).fill_null(0)))
    indices = np.linspace(0, len(non_empty_rows) - 1, min(len(non_empty_rows), SAMPLE_SIZE)).astype(int)
    return [value for row in non_empty_rows[indices].tolist() if (value := column[row].as_py().strip())]


def _infer_value_type(values: list[str]) -> ValueType:
    """Infer the type of a column from a sample of its non-blank values."""
    values = [value[:500] for value in values if not is_missing_count(value)]
    if not values:
        return ValueType.EMPTY
    if _are_dates(values):
        return ValueType.DATE
    matches = [TYPED_VALUE_PATTERN.fullmatch(value) for value in values]
    texts = [value for value, match in zip(values, matches, strict=True) if not match]
    mean_word_count = sum(len(WORD_PATTERN.findall(text)) for text in texts) / max(len(texts), 1)
    is_categorical = max(len(set(values)), 2) <= min(MAX_CATEGORY_COUNT, len(values) / 2)
    if mean_word_count >= MIN_PROSE_WORDS and len(texts) >= len(values) / 5:  # The other posts can be bare URLs.
        return ValueType.CATEGORICAL_PROSE if is_categorical else ValueType.PROSE
    if len(texts) >= len(values) / 2:
        return ValueType.CATEGORICAL if is_categorical else ValueType.SHORT_TEXT
    ((type_name, count),) = Counter(match.lastgroup for match in matches if match).most_common(1)
    # Account ids have any length, so some of them resemble Unix timestamps.
    are_ids = type_name == ValueType.DATE.name and count < 0.9 * len(values)
    return ValueType.LONG_NUMBER if are_ids else ValueType[str(type_name)]


def _are_dates(values: list[str]) -> bool:
    """Return whether at least 80% of `values` contain a year, and up to five of those all parse as dates."""
    candidates = [value for value in values if len(value) < 70 and YEAR_PATTERN.search(value)]
    subsample = candidates[:: len(candidates) // 5 + 1]
    return len(candidates) >= 0.8 * len(values) and all(map(parse_date, subsample))


def _drop_non_post_rows(table: pa.Table, names: list[str]) -> pa.Table:
    """Drop blank rows, repeated headers, a first row of units, and a first or last row of totals.

    Only the columns in `names` are examined.
    """
    if not names or not len(table):
        return table
    is_kept = match_regex(table[names[0]], r"\S")
    for name in names[1:]:
        is_kept = is_kept if pc.all(is_kept).as_py() else pc.or_(is_kept, match_regex(table[name], r"\S"))
    if len(names) > 1:
        is_header = reduce(pc.and_, (pc.equal(table[name], name).fill_null(False) for name in names))
        is_kept = pc.and_not(is_kept, is_header)
    table = table if pc.all(is_kept).as_py() else table.filter(is_kept)

    def get_row(index: int) -> list[str]:
        return [table[name][index].as_py() or "" for name in names]

    if len(names) > 1 and len(table) and all(map(UNIT_PATTERN.fullmatch, get_row(0))):
        table = table[1:]
    if len(table) > 2 and _is_totals_row(get_row(-1)):
        table = table[:-1]
    return table[1:] if len(table) > 2 and _is_totals_row(get_row(0)) else table


def _is_totals_row(row: list[str]) -> bool:
    """Return whether `row` has no date, and its only text is a label such as "Total"."""
    texts = [value for value in row if re.search(r"[^\W\d_]{2}", value)]
    has_date = any(_infer_value_type([value]) is ValueType.DATE for value in row)
    return len(texts) == 1 and bool(TOTAL_LABEL_PATTERN.fullmatch(texts[0])) and not has_date
