"""Detect which columns of a file hold the text, likes, date, author and network of its posts.

Detection uses the column names first and the values second. A tie raises a `UserError`, and a choice that is based on
the values alone produces a note. `requested_name` is always the column that the user has specified, if any.
"""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tweet_models.arguments import DEFAULT_METRIC_NAME, ReadOptions
from tweet_models.data.arrow_utils import encode_categories, replace_empty_with_null
from tweet_models.data.parsers.dates import (
    DAY_FIRST,
    ParsedDates,
    find_possible_orders,
    has_time_of_day,
    parse_dates,
    to_timestamps,
)
from tweet_models.data.parsers.scalars import are_mostly_numbers, parse_counts, parse_numbers
from tweet_models.data.schema.aliases import MAX_SCORE, is_field_alias, normalize_column_name, score_column_name
from tweet_models.data.schema.profiling import (
    RawTable,
    ValueType,
    count_per_author_repeats,
    format_column_names,
    select_top_scoring,
)
from tweet_models.data.table import PostTable
from tweet_models.exceptions import Message, Parameter, UserError

# The normalized names under which X's APIs store the truncated and the full form of the same text.
TEXT_VARIANT_PATTERN = re.compile(r"(?:tweet|post|data|legacy|note|extended|full)*text")
# The value types that a text column can have if it is not prose.
WEAK_TEXT_TYPES = (ValueType.SHORT_TEXT, ValueType.CATEGORICAL_PROSE)
# The value types that a column of author names can have.
AUTHOR_NAME_TYPES = (ValueType.CATEGORICAL, ValueType.SHORT_TEXT, ValueType.IDENTIFIER)
# The number of repeated values that rejects a likes column as an account-level count when it has no alternative.
MIN_ACCOUNT_REPEATS = 5


class AnalyticsLayout(NamedTuple):
    """The column indices in a CSV from X analytics, which are the same in every language."""

    date: int
    engagements: int
    likes: int
    replies: int
    reposts: int
    id: int = 0
    text: int = 2
    impressions: int = 4  # This is the first numeric column.


ANALYTICS_LAYOUTS = (
    AnalyticsLayout(date=1, likes=5, engagements=6, replies=10, reposts=11),
    AnalyticsLayout(date=3, engagements=5, reposts=7, replies=8, likes=9),  # X used this layout until 2024.
)


class LikesColumn(NamedTuple):
    """The name and parsed values of the likes column, or the name of a column rejected as an account-level count."""

    name: str | None = None
    values: pa.ChunkedArray | None = None
    rejected_name: str | None = None


@dataclass(frozen=True)
class DateColumn:
    """Parsed dates, and the names of their columns: the date, then the time and UTC offset if those are separate."""

    names: list[str]
    dates: ParsedDates

    @property
    def has_time_of_day(self) -> bool:
        """Whether the first value includes a time."""
        return has_time_of_day(self.dates.raw_values[0].as_py() or "")


def detect_text_columns(table: RawTable, requested_name: str | None) -> list[str]:
    """Return the column of post text, or several with equally likely names, such as a truncated and a full form.

    Columns of prose are preferred to columns with a better name that hold ids, codes or a few repeated values.
    """
    if requested_name:
        return [table.resolve_column(requested_name, "text_column")]
    scores = {name: score for name in table.column_names if (score := score_column_name(name, "text"))}

    def select_best(names: list[str]) -> list[str]:
        """Treat all scores below `MAX_SCORE` as equal, because `Title` is no more likely than `Tweet idea`."""
        return select_top_scoring({name: scores[name] == MAX_SCORE for name in names})

    prose_names = select_best([name for name in scores if _is_text_column(table, name)])
    weak_names = select_best([name for name in scores if table.get_type(name) in WEAK_TEXT_TYPES])
    if not prose_names and (inferred_names := table.find_by_type(ValueType.PROSE)):
        candidates = [*inferred_names, *(name for name in weak_names if scores[name] == MAX_SCORE)]
        if len(candidates) > 1:
            raise table.build_ambiguity_error("text", *candidates[:2])
        return inferred_names
    # As a last resort, accept an alias whose column is empty, or whose name ends in "text" whatever its values are.
    aliases = [name for name in scores if is_field_alias(name, "text")]
    fallbacks = [name for name in aliases if normalize_column_name(name).endswith("text") or not table.get_sample(name)]
    selected_names = prose_names or weak_names or select_best(fallbacks)[:1]
    if not selected_names:
        raise _build_missing_text_error(table)
    first = selected_names[0]
    tied_names = [name for name in scores if scores[name] == scores[first] and name not in selected_names]
    first_type = table.get_type(first)
    variants = [name for name in tied_names if are_text_variants(first, name) or table.get_type(name) is first_type]
    return [name for name in scores if name in selected_names or name in variants]


def are_text_variants(*names: str) -> bool:
    """Return whether all of the column `names` are X's names for forms of one text, such as `text` and `full_text`."""
    return all(TEXT_VARIANT_PATTERN.fullmatch(normalize_column_name(name)) for name in names)


def _is_text_column(table: RawTable, name: str) -> bool:
    """Return whether the column holds prose, or holds short texts under one of X's names for the text."""
    value_type = table.get_type(name)
    return value_type is ValueType.PROSE or (value_type is ValueType.SHORT_TEXT and are_text_variants(name))


def _build_missing_text_error(table: RawTable) -> UserError:
    """Return the error for a file without a text column, with the most specific cause that applies."""
    choices = format_column_names(table.all_column_names)
    hint = Message("If a column holds the text, set {} to one of {}.", Parameter("text_column"), choices)
    if _has_daily_totals(table):
        return UserError(
            f"{table.source_name} has one row of numbers per day and no post text, like an export of daily totals.",
            hint=Message("Export your analytics by post (the Content tab on X), or download your X archive. {}", hint),
        )
    rejected = [name for name in table.column_names if is_field_alias(name, "text") and table.get_sample(name)]
    detail = f": {rejected[0]!r} holds values like {table.get_sample(rejected[0])[0][:40]!r}" if rejected else ""
    return UserError(f"{table.source_name} has no column of post text{detail}.", hint=hint)


def _has_daily_totals(table: RawTable) -> bool:
    """Return whether the file holds only counts and dates, with a column of distinct days that have no time."""
    value_types = {*map(table.get_type, table.column_names), *table.dropped_types.values()}
    samples = [table.get_sample(name) for name in table.find_by_type(ValueType.DATE)]
    has_daily_rows = any(len(set(dates)) == len(dates) and not any(map(has_time_of_day, dates)) for dates in samples)
    return has_daily_rows and value_types <= {ValueType.DATE, ValueType.COUNT, ValueType.EMPTY}


def detect_likes_column(table: RawTable, requested_name: str | None, posts: PostTable) -> LikesColumn:
    """Detect and parse the likes column. `posts` holds the texts and authors of the rows of `table`.

    Likes resemble any other count, so only a column name or X's analytics layout identifies them. A column that is
    constant for each author is skipped, because it holds an account-level count.
    """
    if requested_name:
        return LikesColumn(name := table.resolve_column(requested_name, "likes_column"), _parse_metric(table, name))
    parse_likes = cache(partial(_parse_count_column, table))

    def count_repeats(name: str) -> int:
        return count_per_author_repeats(parse_likes(name), posts.authors, posts.texts)

    scores = _score_typed_candidates(table, "likes", ValueType.COUNT)
    if not scores and (layout := detect_analytics_layout(table)):
        return LikesColumn(name := table.all_column_names[layout.likes], parse_likes(name))
    rejected_name = None
    while names := select_top_scoring(scores):
        varying_names = [name for name in names if not count_repeats(name)]
        eligible = varying_names or [name for name in names if not _is_account_count(table, name, count_repeats(name))]
        if selected_name := table.resolve_tie(eligible, "likes", lambda a, b: parse_likes(a).equals(parse_likes(b))):
            return LikesColumn(selected_name, parse_likes(selected_name))
        rejected_name = rejected_name or names[0]
        scores = {name: score for name, score in scores.items() if name not in names}
    return LikesColumn(rejected_name=rejected_name)


def get_metric_name(likes_column: str | None) -> str:
    """Return the noun for the values of `likes_column` in messages and reports, such as "likes" or "link clicks"."""
    if likes_column is None or score_column_name(likes_column, "likes"):
        return DEFAULT_METRIC_NAME
    return " ".join(word if word.isupper() else word.lower() for word in likes_column.replace("_", " ").split())


def _score_typed_candidates(table: RawTable, field: str, value_type: ValueType) -> dict[str, float]:
    """Score the candidates for `field`. A name that is only a hint, such as `time_spent`, also needs `value_type`."""
    scores = table.score_candidates(field)
    return {name: scores[name] for name in scores if is_field_alias(name, field) or table.get_type(name) is value_type}


def _parse_count_column(table: RawTable, name: str, metric_name: str = DEFAULT_METRIC_NAME) -> pa.ChunkedArray:
    return pa.chunked_array([parse_counts(table[name], table.format_location(name), metric_name)])


def _parse_metric(table: RawTable, name: str) -> pa.ChunkedArray:
    """Parse a user-specified column as counts or, unless its name means likes, as non-negative real numbers."""
    try:
        return _parse_count_column(table, name, get_metric_name(name))
    except UserError:
        if get_metric_name(name) == DEFAULT_METRIC_NAME or not are_mostly_numbers(table.get_sample(name)):
            raise
    rates = parse_numbers(table[name], table.format_location(name), "Correct the value, or leave it empty.")
    if (rates < 0).any():
        cause = f"{table.format_location(name)} has negative values, so it is not a count or a rate."
        hint = Message("Use {} instead of {}.", Parameter("label_column"), Parameter("likes_column"))
        raise UserError(cause, parameter="likes_column", value=name, hint=hint)
    return pa.chunked_array([pa.array(rates, from_pandas=True)])


def _is_account_count(table: RawTable, name: str, repeat_count: int) -> bool:
    """Return whether a column with `repeat_count` per-author repeats is an account-level count.

    A value that is constant in the whole file can be a placeholder, unless the column has X's name for that count.
    """
    has_evidence = len(set(table.get_sample(name))) > 1 or normalize_column_name(name).startswith("favourites")
    return repeat_count >= MIN_ACCOUNT_REPEATS and has_evidence


def detect_analytics_layout(table: RawTable) -> AnalyticsLayout | None:
    """Return the X analytics layout that the values of `table` match, whatever its column names are."""
    return next((layout for layout in ANALYTICS_LAYOUTS if _has_layout(table, layout)), None)


def _has_layout(table: RawTable, layout: AnalyticsLayout) -> bool:
    """Return whether the columns have the value types of `layout`, and its counts are consistent in 90% of the rows."""
    names = table.all_column_names[: max(layout) + 1]
    types = [table.get_type(name) if name in table.column_names else None for name in names]
    if len(names) <= max(layout) or set(types[layout.impressions :]) != {ValueType.COUNT}:
        return False
    has_id_and_date = types[layout.id] is ValueType.LONG_NUMBER and types[layout.date] is ValueType.DATE
    if not has_id_and_date or types[layout.text] not in (ValueType.PROSE, *WEAK_TEXT_TYPES):
        return False
    indices = (layout.impressions, layout.engagements, layout.likes, layout.replies, layout.reposts)
    try:
        counts = [_parse_count_column(table, names[index]).fill_null(0).to_numpy() for index in indices]
    except UserError:
        return False
    impressions, engagements, *interactions = counts
    # Each like, reply and repost is an engagement, and each engagement needs an impression. Some rows violate this,
    # because X records the counts at slightly different times.
    return bool(np.mean((impressions >= engagements) & (engagements >= sum(interactions))) >= 0.9)


def detect_date_column(
    table: RawTable, requested_name: str | None, posts: PostTable, assigned_columns: Collection[str]
) -> DateColumn | None:
    """Detect and parse the time of posting. Return None if there is none, or if `requested_name` is "none".

    `posts` holds the texts and authors of the rows of `table`, and `assigned_columns` already hold other fields.
    """
    if requested_name == "none":
        return None
    if requested_name:
        candidates = [table.resolve_column(requested_name, "date_column")]
    else:
        candidates = _find_dates_by_name(table, posts) or _find_dates_by_type(table, posts, assigned_columns)
    day_columns = [name for name in candidates if not any(map(has_time_of_day, table.get_sample(name)))]
    timestamp_columns = [name for name in candidates if name not in day_columns]
    time_columns = table.find_candidates("clock")
    if day_columns and not time_columns and not score_column_name(day_columns[0], "date"):
        time_columns = table.find_by_type(ValueType.TIME_OF_DAY)
    # A Unix timestamp is preferred to separate date and time columns, which can be in local time.
    has_unix_time = any(table.get_sample(name)[0].isdigit() for name in timestamp_columns)
    if len(day_columns) == 1 and time_columns and not has_unix_time:
        return _combine_date_and_time(table, day_columns[0], time_columns[0])
    if table.resolve_tie(candidates, "date", partial(_are_dates_close, table)) is None:
        return None
    name = (timestamp_columns or day_columns)[0]
    return DateColumn([name], parse_dates(table[name], table.format_location(name)))


def _find_dates_by_name(table: RawTable, posts: PostTable) -> list[str]:
    """Return the best-named date columns. On a tie, prefer those that vary among an author's posts."""
    names = select_top_scoring(_score_typed_candidates(table, "date", ValueType.DATE))
    varying_names = [name for name in names if not _is_account_date(table, name, posts)] if len(names) > 1 else []
    return varying_names or names


def _find_dates_by_type(table: RawTable, posts: PostTable, assigned_columns: Collection[str]) -> list[str]:
    """Return the unassigned columns of dates that are at least half filled and vary among an author's posts."""
    names = [name for name in table.find_by_type(ValueType.DATE) if name not in assigned_columns]
    filled_names = [name for name in names if replace_empty_with_null(table[name]).null_count <= len(table) / 2]
    return [name for name in filled_names if not _is_account_date(table, name, posts)]


def _is_account_date(table: RawTable, name: str, posts: PostTable) -> bool:
    """Return whether each author's posts have the same timestamp in the column, including the time of day."""
    has_times = any(map(has_time_of_day, table.get_sample(name)))
    return has_times and bool(count_per_author_repeats(table[name], posts.authors, posts.texts))


def _combine_date_and_time(table: RawTable, day_column: str, time_column: str) -> DateColumn:
    """Parse separate date and time columns together, with a column of UTC offsets or zone names if the file has one."""
    offset_columns = (table.find_candidates("zone") or table.find_by_type(ValueType.UTC_OFFSET))[:1]
    days, times = table[day_column], table[time_column].fill_null("")
    offsets = [pc.if_else(pc.equal(times, ""), "", _normalize_utc_offsets(table[name])) for name in offset_columns]
    timestamps = pc.if_else(pc.equal(days, ""), "", pc.binary_join_element_wise(days, times, *offsets, " "))
    names = [day_column, time_column, *offset_columns]
    return DateColumn(names, parse_dates(timestamps, table.format_location(" + ".join(names))))


def _normalize_utc_offsets(offsets: pa.ChunkedArray) -> pa.ChunkedArray:
    """Restore the sign of offsets that were saved as numbers: a spreadsheet saves +0200 as 200, and pandas as 200.0."""
    return pc.replace_substring_regex(pc.replace_substring_regex(offsets.fill_null(""), r"\.0$", ""), r"^\d", r"+\0")


def _are_dates_close(table: RawTable, first_name: str, second_name: str) -> bool:
    """Return whether, in some date order, the first 200 rows of two columns differ by at most two days."""
    try:
        columns = [parse_dates(table[name][:200], "") for name in (first_name, second_name)]
        orders = set.union(*map(find_possible_orders, columns)) or {DAY_FIRST}
        differences = [np.subtract(*(to_timestamps(dates, order).to_numpy() for dates in columns)) for order in orders]
    except UserError:
        return False
    return any(not (np.abs(difference) > np.timedelta64(2, "D")).any() for difference in differences)


def detect_author_column(table: RawTable, requested_name: str | None, texts: pa.ChunkedArray) -> str | None:
    """Return the author column, or None if there is none or `requested_name` is "none".

    Tied columns, such as a handle and a user id, are equivalent if they partition the posts in the same way.
    """

    def are_equivalent(*names: str) -> bool:
        first_ids, second_ids = (encode_categories(extract_names(table, name)) for name in names)
        return np.array_equal(first_ids, second_ids)

    if requested_name:
        return None if requested_name == "none" else table.resolve_column(requested_name, "author_column")
    if not (candidates := table.find_candidates("author")):
        candidates = [name for name in table.find_by_type(ValueType.HANDLE) if _has_author_handles(table, name, texts)]
    return table.resolve_tie(candidates, "author", are_equivalent)


def detect_network_column(table: RawTable, *, has_authors: bool) -> str | None:
    """Return the column that names each post's social network.

    Without authors, a column with a single network is ignored, because it does not distinguish any audiences.
    """
    names = [name for name in table.find_candidates("network") if has_authors or len(set(table.get_sample(name))) > 1]
    return next(iter(names), None)


def extract_names(table: RawTable, name: str) -> pa.ChunkedArray:
    """Return the author or network names in the column `name`, without a leading `@`. A blank value is null.

    Scheduling tools write `'@handle`, so that a spreadsheet does not treat the value as a formula.
    """
    return replace_empty_with_null(pc.utf8_ltrim(pc.utf8_trim_whitespace(table[name]), "'@"))


def _has_author_handles(table: RawTable, name: str, texts: pa.ChunkedArray) -> bool:
    """Return whether a column's handles are authors: present in most rows and, unlike addressees, not in the text."""
    rows = list(zip(table[name][:100].to_pylist(), texts[:100].to_pylist(), strict=True))
    unmentioned_count = sum(bool(handle) and handle not in text for handle, text in rows)
    return unmentioned_count >= 0.9 * len(rows) and not score_column_name(name, "addressees")


def build_detection_notes(table: RawTable, columns: Mapping[str, list[str]], options: ReadOptions) -> dict[str, str]:
    """Return, by field, a note on each column that was inferred from its values or may have been missed.

    `columns` maps each detected field to its column names. A field that `options` specifies gets no note.
    """
    fields = [field for field in ("text", "likes", "date", "author") if not getattr(options, f"{field}_column")]
    inferred = [field for field in fields if field in columns and not score_column_name(columns[field][0], field)]
    notes: dict[str, str] = {field: format_inferred_column_note(columns[field][0], field) for field in inferred}
    # Missing dates or authors change the label rule, so the user is told about columns that may hold them.
    missing_fields = [field for field in fields if field not in columns]
    if "date" in missing_fields:
        names = [name for name in table.column_names if "." not in name and table.get_type(name) is ValueType.DATE]
        if names:
            parameter = Parameter("date_column")
            notes["date"] = Message("{!r} seems not to be when each was posted. If it is, set {}.", names[0], parameter)
    names = [name for name, value_type in table.dropped_types.items() if value_type in AUTHOR_NAME_TYPES]
    if "author" in missing_fields and names and not score_column_name(columns["text"][0], "text"):
        choices, parameter = format_column_names(names), Parameter("author_column")
        notes["author"] = Message("No author is read. If one of {} names each post's, set {}.", choices, parameter)
    return notes


def format_inferred_column_note(name: str, field: str) -> Message:
    """Return the note that the column `name` was chosen for `field` by its values and not by its name."""
    parameter = Parameter(f"{field}_column")
    return Message("{!r} is read as the {}, by its contents alone. To choose another, set {}.", name, field, parameter)


def format_account_count_note(name: str) -> str:
    """Return the note that the column `name` was rejected as an account-level count."""
    return f"{name!r} is the same on all of an author's posts, so it is not their likes."


def reject_unnamed_counts(table: RawTable) -> None:
    """Raise a `UserError` if a file with unrecognized column names has counts, any of which could be the likes."""
    if names := [name for name in table.column_names if table.get_type(name) is ValueType.COUNT]:
        raise UserError(
            f"{table.source_name} has no column named likes, and counts cannot be identified by their values.",
            hint=Message("Set {} to one of {}.", Parameter("likes_column"), format_column_names(names)),
        )
