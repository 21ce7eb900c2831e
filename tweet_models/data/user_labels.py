"""Parse the labels that a user provides: a label column, or A/B results with two texts and a winner in each row.

A label column holds a class, a number or a list of labels for each post.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tweet_models.arguments import DataSource
from tweet_models.data.label_rule import MIN_POSTS_PER_LABEL, LabelRule, TaskType
from tweet_models.data.parsers.scalars import (
    are_mostly_numbers,
    decode_multi_hot,
    is_bracketed,
    parse_list,
    parse_numbers,
)
from tweet_models.data.readers.dispatch import read_batches
from tweet_models.data.schema.aliases import PAIR_FIELDS, normalize_column_name
from tweet_models.data.schema.fields import PRIVACY_FIELDS, decode_text_column, extract_private_flags
from tweet_models.data.schema.profiling import RawTable, format_column_names
from tweet_models.data.table import NO_LABEL, LabeledPosts, PostTable, Targets
from tweet_models.exceptions import Message, Parameter, UserError

MAX_CLASSES = 1_000
# A numeric column is categorical if each of its values occurs in at least this many posts.
MIN_POSTS_PER_NUMERIC_CLASS = 20
# A column of integers is also categorical if it has at most this many values, like a rating scale.
MAX_RATING_LEVELS = 10
# The index of the winning text for each normalized value of a winner column.
WINNER_INDICES = {"first": 0, "1st": 0, "a": 0, "left": 0, "1": 0, "second": 1, "2nd": 1, "b": 1, "right": 1, "2": 1}
# The normalized values of a winner column that mean no winner.
TIE_VALUES = {"", "tie", "draw", "both", "neither", "none"}


def build_column_rule(rule: LabelRule, raw_labels: pa.ChunkedArray, column: str, label_type: str | None) -> LabelRule:
    """Return `rule` with the task type and label names of a label column. If `label_type` is None, it is inferred."""
    task_type = TaskType(label_type) if label_type else infer_task_type(raw_labels)
    labels: tuple[str, ...] = (column,)
    if task_type is TaskType.SINGLE_LABEL:
        labels = _select_label_names(_count_values(raw_labels), column)
    elif task_type is TaskType.MULTI_LABEL:
        labels = _select_label_names(_count_frequent_list_items(raw_labels, column), column)
    return replace(rule, kind="column", column=column, task_type=task_type, labels=labels)


def infer_task_type(raw_labels: pa.ChunkedArray) -> TaskType:
    """Infer whether a label column holds classes, regression targets or lists of labels."""
    counts = _count_values(raw_labels)
    if all(map(is_bracketed, counts)) and any(len(parse_list(value)) != 1 or "[" in value for value in counts):
        return TaskType.MULTI_LABEL
    if are_mostly_numbers(list(counts)):
        return TaskType.SINGLE_LABEL if _is_categorical(counts) else TaskType.REGRESSION
    # Delimited lists have more distinct combinations than items. Class names that contain a comma do not.
    combinations = {frozenset(map(_get_label_key, parse_list(value))) for value in counts}
    is_multi_label = len(frozenset().union(*combinations)) < len(combinations - {frozenset()})
    return TaskType.MULTI_LABEL if is_multi_label else TaskType.SINGLE_LABEL


def encode_labels(raw_labels: pa.ChunkedArray, rule: LabelRule) -> Targets:
    """Parse a label column. A class that is not in `rule.labels` becomes `NO_LABEL`, and a missing number NaN."""
    match rule.task_type:
        case TaskType.SINGLE_LABEL:
            values = _encode_classes(raw_labels, rule.labels)
        case TaskType.MULTI_LABEL:
            values = _encode_multi_hot(raw_labels, rule.labels)
        case TaskType.REGRESSION:
            values = parse_numbers(raw_labels, f"The column {rule.column!r}", "Correct the value, or leave it empty.")
    return Targets(rule.task_type, values)


def _encode_classes(raw_labels: pa.ChunkedArray, label_names: Sequence[str]) -> np.ndarray:
    """Return the index of each value in `label_names`, or `NO_LABEL`."""
    ids_by_key = {_get_label_key(name): index for index, name in enumerate(label_names)}
    encoded = pc.dictionary_encode(raw_labels).combine_chunks()
    class_ids = [ids_by_key.get(_get_label_key(value), NO_LABEL) for value in encoded.dictionary.to_pylist()]
    return pa.array(class_ids, pa.int64()).take(encoded.indices).fill_null(NO_LABEL).to_numpy()


def _encode_multi_hot(raw_labels: pa.ChunkedArray, label_names: Sequence[str]) -> np.ndarray:
    """Return a boolean (rows, labels) matrix. List items that are not in `label_names` are ignored."""
    values = list(_count_values(raw_labels))
    ids_by_key = {_get_label_key(name): index for index, name in enumerate(label_names)}
    multi_hot = np.zeros((len(values) + 1, len(label_names)), bool)  # one row per distinct value, and one for null
    for row, items in enumerate(_parse_label_lists(values)):
        multi_hot[row, [ids_by_key[key] for key in map(_get_label_key, items) if key in ids_by_key]] = True
    return multi_hot[pc.index_in(raw_labels, pa.array(values, raw_labels.type)).fill_null(len(values)).to_numpy()]


def _get_label_key(name: str) -> tuple[float, str]:
    """Return a key that compares labels case-insensitively, and sorts numbers first and by value: 1, 2.0, 10."""
    try:
        return (float(name), "") if name[-1].isdigit() else (np.inf, name.casefold())
    except ValueError:
        return np.inf, name.casefold()


def _count_values(raw_labels: pa.ChunkedArray) -> Counter[str]:
    return Counter({row["values"]: row["counts"] for row in pc.value_counts(raw_labels.drop_null()).to_pylist()})


def _is_categorical(counts: Counter[str]) -> bool:
    """Return whether a numeric column with these value counts holds classes instead of regression targets."""
    class_sizes: Counter[tuple[float, str]] = Counter()
    for value, count in counts.items():
        class_sizes[_get_label_key(value)] += count
    is_rating = len(class_sizes) <= MAX_RATING_LEVELS and all(number.is_integer() for number, _ in class_sizes)
    return is_rating or (len(class_sizes) <= MAX_CLASSES and min(class_sizes.values()) >= MIN_POSTS_PER_NUMERIC_CLASS)


def _select_label_names(counts: Counter[str], column: str) -> tuple[str, ...]:
    """Return the sorted label names, each in its most frequent spelling."""
    # Spellings are inserted in ascending order of frequency, so the most frequent one overwrites the others.
    names_by_key = {_get_label_key(name): name for name in sorted(counts, key=counts.__getitem__)}
    if len(names_by_key) > MAX_CLASSES:
        cause = f"The column {column!r} has {len(names_by_key):,} different values, and the limit is {MAX_CLASSES:,}."
        hint = Message("Set {} to a column with fewer classes.", Parameter("label_column"))
        raise UserError(cause, value=column, hint=hint)
    return tuple(names_by_key[key] for key in sorted(names_by_key))


def _parse_label_lists(values: Sequence[str]) -> list[list[str]]:
    """Parse each value as a list of labels. Multi-hot vectors become the indices of their nonzero entries."""
    lists = list(map(parse_list, values))
    return decode_multi_hot(lists) or lists


def _count_frequent_list_items(raw_labels: pa.ChunkedArray, column: str) -> Counter[str]:
    """Count the posts with each spelling of a list item, omitting the long tail of labels with too few posts."""
    counts, spelling_counts, post_counts = _count_values(raw_labels), Counter[str](), Counter[tuple[float, str]]()
    for items, count in zip(_parse_label_lists(list(counts)), counts.values(), strict=True):
        spelling_counts.update(dict.fromkeys(items, count))
        post_counts.update(dict.fromkeys(map(_get_label_key, items), count))
    frequent_names = [name for name in spelling_counts if post_counts[_get_label_key(name)] >= MIN_POSTS_PER_LABEL]
    if not frequent_names:
        cause = f"No label in the lists of the column {column!r} occurs in at least {MIN_POSTS_PER_LABEL} posts."
        raise UserError(cause, value=column, hint="Add posts.")
    return Counter({name: spelling_counts[name] for name in frequent_names})


class PairRow(NamedTuple):
    """One row of an A/B results file."""

    first: str
    second: str
    winner_index: int | None  # 0 for `first` and 1 for `second`; None for a tie, or for blank or equal texts
    is_private: bool

    @property
    def key(self) -> frozenset[str]:
        """The unordered texts, which identify the pair."""
        return frozenset((self.first, self.second))

    @property
    def winner(self) -> str:
        return self.second if self.winner_index else self.first


def load_pairs(sources: Sequence[DataSource]) -> tuple[list[LabeledPosts], dict[str, int]]:
    """Return the A/B pairs of each source, and the number of dropped rows by reason.

    A pair that occurs in several sources is kept only in the last of them.
    """
    return filter_pairs([list(iter_pair_rows(source)) for source in sources])


def filter_pairs(rows_by_source: Sequence[list[PairRow]]) -> tuple[list[LabeledPosts], dict[str, int]]:
    """Drop unusable and duplicate rows, and every copy of a private pair. The result is that of `load_pairs`."""
    private_pairs = {row.key for rows in rows_by_source for row in rows if row.is_private}
    seen_pairs: set[frozenset[str]] = set()
    dropped: Counter[str] = Counter()
    pair_tables = []
    for rows in reversed(rows_by_source):
        kept_rows = []
        for row in rows:
            if row.key in private_pairs:
                dropped["private"] += 1
            elif not (row.first.strip() and row.second.strip()):
                dropped["empty text"] += 1
            elif row.winner_index is None:
                dropped["no winner"] += 1
            elif row.key in seen_pairs:
                dropped["duplicate pair"] += 1
            else:
                seen_pairs.add(row.key)
                kept_rows.append(row)
        pair_tables.append(_build_balanced_pairs(kept_rows))
    return pair_tables[::-1], dict(dropped)


def iter_pair_rows(data: DataSource) -> Iterator[PairRow]:
    """Yield every row of `data`. A winner is a position such as `first` or `B`, a column name, or the text itself."""
    for batches in read_batches(data):
        table = RawTable.from_batches(batches, (*PAIR_FIELDS, *PRIVACY_FIELDS))
        columns = [name for field in PAIR_FIELDS for name in table.find_candidates(field)]
        if len(columns) != len(PAIR_FIELDS):
            details = Parameter("pairs", True), table.source_name, format_column_names(table.all_column_names)
            cause: str = Message("{} needs two texts and a winner, but {} has {}.", *details)
            raise UserError(cause, hint="Name three columns first, second and winner.")
        first_texts, second_texts = (decode_text_column(table, name).fill_null("").to_pylist() for name in columns[:2])
        winners = table[columns[2]].fill_null("").to_pylist()
        winner_indices = _build_winner_indices(table.source_name, columns, winners)
        rows = zip(first_texts, second_texts, winners, extract_private_flags(table), strict=True)
        for row_number, (first, second, winner, is_private) in enumerate(rows, start=1):
            winner_key = _normalize_winner(winner)
            index = (first, second).index(winner) if winner in (first, second) else winner_indices.get(winner_key)
            is_valid_pair = first.strip() and second.strip() and first != second
            if is_valid_pair and index is None and winner_key not in TIE_VALUES:
                cause = f"{table.source_name}, data row {row_number}: the winner {winner[:40]!r} is not recognized."
                raise UserError(cause, value=winner, hint="Write it as first or second.")
            yield PairRow(first, second, index if is_valid_pair else None, is_private)


def _normalize_winner(winner: str) -> str:
    return normalize_column_name(winner.removesuffix(".0"))


def _build_winner_indices(source_name: str, columns: list[str], winners: list[str]) -> dict[str, int]:
    """Return `WINNER_INDICES` plus the names of the two text columns, rejecting `winners` that are all 0 or 1."""
    winner_keys = set(map(_normalize_winner, winners)) - TIE_VALUES
    if winner_keys and winner_keys <= {"0", "1"}:
        cause = f"In {source_name}, the winner 1 is ambiguous: it may mean the first text or the second."
        raise UserError(cause, hint="Write each winner as first or second.")
    return WINNER_INDICES | {normalize_column_name(columns[0]): 0, normalize_column_name(columns[1]): 1}


def _build_balanced_pairs(rows: list[PairRow]) -> LabeledPosts:
    """Alternate the position of the winner to balance the classes, because many files always list it first."""
    if not rows:
        raise UserError("No row has two different texts and a winner.", hint="Check the text and winner columns.")
    winners = pa.chunked_array([[row.winner for row in rows]])
    losers = pa.chunked_array([[row.first if row.winner_index else row.second for row in rows]])
    first_wins = np.arange(len(rows)) % 2 == 0
    first_texts, second_texts = pc.if_else(first_wins, winners, losers), pc.if_else(first_wins, losers, winners)
    pairs = replace(PostTable.from_texts(first_texts), text_pairs=second_texts)
    return LabeledPosts.from_table(pairs, Targets.from_classes(first_wins))
