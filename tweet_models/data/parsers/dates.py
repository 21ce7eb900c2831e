"""Parse a column of dates in any notation, such as "mié, 13 de marzo de 2024, 9:05 p. m." or "2024年3月13日 午後9:05".

Parsing has three steps: `parse_dates` reads each value, `infer_date_orders` decides whether ambiguous dates such as
01/02/24 start with the day, the month or the year, and `to_timestamps` applies that order. A date without a time zone
is read as UTC, and a date without a year becomes null.

`strptime` is not used: it covers few of these notations, and on Windows Arrow's implementation supports no month
names, AM/PM or UTC offsets.
"""

import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, date, datetime
from functools import cache, lru_cache
from importlib import import_module
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tweet_models.data.arrow_utils import match_regex, replace_empty_with_null
from tweet_models.exceptions import Message, Parameter, UserError

TIMESTAMP_TYPE = pa.timestamp("us", "UTC")
SECONDS_PER_DAY = 86_400
MICROSECONDS_PER_SECOND = 1_000_000
NOT_A_TIME = np.datetime64("NaT", "us")
# The serial day number of 1970-01-01 in a spreadsheet.
UNIX_EPOCH_SERIAL_DAY = 25_569

# The languages, besides English, whose month and weekday names `parse_date` recognizes.
LANGUAGES = ("es", "pt", "fr", "de", "it", "nl", "tr", "id", "ar", "ja", "ko")
MONTH_NAMES = "january february march april may june july august september october november december"
WEEKDAY_NAMES = "monday tuesday wednesday thursday friday saturday sunday"
FILLER_WORDS = "t at of st nd rd th de del a à às as la las um uhr alle om pukul er م في 年 月 日 년 월 일"
# A time of day, with an optional AM/PM marker (meridiem) before or after it and an optional UTC offset.
TIME_PATTERN = re.compile(
    r"(?:(?P<meridiem_before>午前|午後|오전|오후|öö|ös) ?)?(?<!\d)"
    r"(?P<hour>[01]?\d|2[0-3])(?::| ?h ?|時|시 ?)(?P<minute>[0-5]?\d)"
    r"(?:(?::|分|분 )(?P<second>[0-5]?\d)(?:[.,]\d+)?)?(?!\d)[分秒분초]?"
    r"(?: ?(?P<meridiem_after>[ap]\.? ?m\b\.?|[صم]\b|öö|ös))?"
    r" ?(?:z\b|utc|gmt)? ?(?:(?P<sign>[-+])(?P<zone_hours>[01]?\d)(?::?(?P<zone_minutes>[0-5]\d))?(?!\d))?"
)
PM_PREFIXES = ("p", "午後", "오후", "ös", "م")
# Missing values, and the dates without a year that a web page shows for recent posts: "2h", "3 days ago", "Aug 6".
MISSING_DATE_PATTERN = (
    r"(?i)^(|nat|nan|#?n/?a|null|none|-|now|yesterday|today|.* ago"
    r"|\d+\pZ?[a-z]+\.?|\pL+\.?\pZ\d{1,2}|\d{1,2}\.?\pZ\pL+\.?|\d\d?[月월] ?\d\d?[日일])$"
)
# Splits a value into its H:MM[:SS] time and the text before and after that time.
TIME_SPLIT_PATTERN = (
    r"^(?P<before>(?:[^:]*[^\d:+-])?)(?P<hour>[01]?\d|2[0-3]):(?P<minute>[0-5]\d)"
    r"(?::(?P<second>[0-5]\d(?:\.\d+)?))?(?P<after>(?:[^\d:].*)?)$"
)

# The time zones of names that have no fixed offset. Any other name, such as EST, has the offset that dateparser gives.
REGIONAL_ZONES = {
    "et|eastern(?: time)?": "America/New_York",
    "ct|central(?: time)?": "America/Chicago",
    "mt|mountain(?: time)?": "America/Denver",
    "pt|pacific(?: time)?": "America/Los_Angeles",
    "ist": "Asia/Kolkata",
}
# Israel and Ireland use IST too, for half of the year. These are their names for the other half.
IST_ZONES_BY_COUNTERPART = {"idt": "Asia/Jerusalem", "gmt": "Europe/Dublin"}
# Group 1 is a time of day, which a zone name in place of {} follows.
ZONE_NAME_TEMPLATE = r"(?i)(\d:\d\d(?:\.\d+)?(?:\pZ?[ap]\.?\pZ?m\.?)?|\d\pZ?[ap]\.?m\.?)\pZ?\(?(?:{})\b\)?"
DAY_FIRST, MONTH_FIRST, YEAR_FIRST = "day-first", "month-first", "year-first"
# For each order, the indices of the year, the month and the day among the three components of an ambiguous date.
COMPONENT_INDICES = {DAY_FIRST: (2, 1, 0), MONTH_FIRST: (2, 0, 1), YEAR_FIRST: (0, 1, 2)}
EARLIEST_POST_DATE = np.datetime64("2006-01-01")
# Dates that are read in the wrong order have at least this many times the total variation of the correct reading.
VARIATION_RATIO = 3
# This many dates are unlikely to all fall on the first twelve days of a month by chance.
MIN_DATES_FOR_SWAP = 10


class ParsedDate(NamedTuple):
    """One parsed value.

    Attributes:
        day: The calendar day, or None if the order of the components is ambiguous.
        components: The three numbers of an ambiguous date such as 01/02/24, and zeros otherwise.
        seconds: The time since midnight UTC of that day. A UTC offset can make it negative or longer than a day.
    """

    day: date | None
    components: tuple[int, int, int] = (0, 0, 0)
    seconds: int = 0


@dataclass(frozen=True)
class ParsedDates:
    """A parsed column whose ambiguous dates, such as 01/02/24, are not resolved yet.

    Attributes:
        raw_values: The original strings.
        location: The description of the column in error messages.
        days: The datetime64 day of each row (for an ISO 8601 column, the whole timestamp). NaT if missing or ambiguous.
        times: The timedelta64 to add to each of `days`.
        components: Shape (rows, 3): the numbers of each ambiguous date, and zeros in other rows. None if there is none.
        zone_masks: For each IANA time zone, a mask of the rows whose time is local to it instead of UTC.
    """

    raw_values: pa.ChunkedArray
    location: str
    days: np.ndarray
    times: np.ndarray
    components: np.ndarray | None = None
    zone_masks: dict[str, np.ndarray] = field(default_factory=dict)

    @property
    def is_ambiguous(self) -> np.ndarray:
        """A mask of the rows whose day depends on the date order."""
        return np.zeros(len(self.days), bool) if self.components is None else self.components.sum(axis=1) > 0


def parse_dates(column: pa.ChunkedArray, location: str) -> ParsedDates:
    """Parse a column of strings. An invalid date raises a `UserError` that starts with `location`."""
    if (timestamps := _parse_iso_dates(column)) is not None:
        return ParsedDates(column, location, timestamps, np.zeros(len(column), "timedelta64[us]"))
    values, zone_masks = _extract_regional_zones(pc.utf8_trim_whitespace(column.fill_null("")))
    timestamps = _parse_numeric_dates(values)
    days = timestamps.astype("datetime64[D]").astype(timestamps.dtype)
    times = np.where(np.isnat(timestamps), 0, timestamps - days).astype("timedelta64[us]")
    components = np.zeros((len(column), 3), np.int16)

    # The remaining rows are parsed in Python, once for each distinct value.
    rows = np.flatnonzero(np.isnat(timestamps) & ~np.asarray(match_regex(values, MISSING_DATE_PATTERN)))
    canonical_values, seconds = _normalize_times(values.take(rows))
    encoded = pc.dictionary_encode(canonical_values.combine_chunks())
    value_indices = encoded.indices.to_numpy()
    parsed_values: list[ParsedDate] = []
    for value_index, value in enumerate(encoded.dictionary.to_pylist()):
        if not (parsed := parse_date(value) or _parse_with_dateparser(value)):
            raise _build_invalid_date_error(column, int(rows[np.argmax(value_indices == value_index)]), location)
        parsed_values.append(parsed)
    if parsed_values:
        days[rows] = np.array([parsed.day for parsed in parsed_values], "datetime64[D]")[value_indices]
        components[rows] = np.array([parsed.components for parsed in parsed_values])[value_indices]
        seconds += np.array([parsed.seconds for parsed in parsed_values])[value_indices]
        times[rows] = np.round(seconds * MICROSECONDS_PER_SECOND).astype(np.int64)
    return ParsedDates(column, location, days, times, components if components.any() else None, zone_masks)


def _extract_regional_zones(values: pa.ChunkedArray) -> tuple[pa.ChunkedArray, dict[str, np.ndarray]]:
    """Remove the names of `REGIONAL_ZONES` from `values`, and return a mask of the rows that named each zone."""

    def match_zone(name_pattern: str) -> np.ndarray:
        return np.asarray(match_regex(values, ZONE_NAME_TEMPLATE.format(name_pattern)))

    any_name_pattern = "|".join(REGIONAL_ZONES)
    if not match_zone(any_name_pattern).any():
        return values, {}
    ist_zones = (zone for name, zone in IST_ZONES_BY_COUNTERPART.items() if match_zone(name).any())
    zones = REGIONAL_ZONES | {"ist": next(ist_zones, REGIONAL_ZONES["ist"])}
    zone_masks = {zone: match_zone(name_pattern) for name_pattern, zone in zones.items()}
    return pc.replace_substring_regex(values, ZONE_NAME_TEMPLATE.format(any_name_pattern), r"\1"), zone_masks


def has_time_of_day(value: str) -> bool:
    """Return whether a date string has a time: a written one, a Unix timestamp or a fractional serial day."""
    return bool(re.search(r"\d(:|h|時|시 ?)\d|^\d{9}|^\d{5}\.\d*[1-9]|\d{4},? .*\d\.\d\d$", value.strip()))


def _build_invalid_date_error(column: pa.ChunkedArray, row: int, location: str) -> UserError:
    value = column[row].as_py()
    hint = Message("Write it as 2024-01-31, or set {} to another column or to 'none'.", Parameter("date_column"))
    return UserError(f"{location}, data row {row + 1}: {value[:40]!r} is not a date.", value=value, hint=hint)


def _parse_iso_dates(column: pa.ChunkedArray) -> np.ndarray | None:
    """Cast an ISO 8601 column with Arrow. Return None unless all of its values have a time zone, or none has."""
    values = replace_empty_with_null(column)
    for timestamp_type in (TIMESTAMP_TYPE, pa.timestamp("us")):
        with suppress(pa.ArrowInvalid):
            values[:100].cast(timestamp_type)  # A failing cast of the whole column is slow, so try a prefix first.
            return values.cast(timestamp_type).to_numpy()
    return None


def _parse_numeric_dates(values: pa.ChunkedArray) -> np.ndarray:
    """Parse Unix timestamps, spreadsheet serial days and YYYYMMDD, told apart by magnitude. Other values are NaT."""
    is_number = match_regex(values, r"^\d+(\.\d+)?([eE]\+?\d{1,2})?$")
    numbers = pc.if_else(is_number, values, "nan").cast(pa.float64()).to_numpy()
    exponents = (0, 3, 6, 9)  # Seconds, milliseconds, microseconds and nanoseconds.
    unit_masks = [(numbers / 10**exponent >= 1e8) & (numbers / 10**exponent < 1e10) for exponent in exponents]
    unix_microseconds = [numbers * 10.0 ** (6 - exponent) for exponent in exponents]
    is_serial_day = (numbers > 30_000) & (numbers < 80_000)
    serial_microseconds = np.round((numbers - UNIX_EPOCH_SERIAL_DAY) * SECONDS_PER_DAY) * MICROSECONDS_PER_SECOND
    microseconds = np.select([*unit_masks, is_serial_day], [*unix_microseconds, serial_microseconds], np.nan)
    timestamps = np.round(microseconds).astype("datetime64[us]")
    is_yyyymmdd = (numbers > 19e6) & (numbers < 22e6)
    yyyymmdd = numbers[is_yyyymmdd].astype(np.int64)
    timestamps[is_yyyymmdd] = _build_days(yyyymmdd // 10_000, yyyymmdd // 100 % 100, yyyymmdd % 100)
    return timestamps


def _build_days(years: np.ndarray, months: np.ndarray, days_of_month: np.ndarray) -> np.ndarray:
    """Combine years, months and days into datetime64 values, with NaT for a date that does not exist."""
    month_starts = (12 * (years.astype(np.int64) - 1970) + months - 1).astype("datetime64[M]")
    days = month_starts.astype("datetime64[D]") + (days_of_month - 1).astype("timedelta64[D]")
    is_valid = (months >= 1) & (months <= 12) & (days.astype("datetime64[M]") == month_starts)
    return np.where(is_valid, days, NOT_A_TIME)


def _normalize_times(values: pa.ChunkedArray) -> tuple[pa.ChunkedArray, np.ndarray]:
    """Replace each time with 1:00, 12:00 or 13:00. Return the new values and the seconds to add back to each.

    This leaves few distinct values to parse individually, and an AM/PM marker keeps its meaning.
    """
    matches = pc.extract_regex(values, TIME_SPLIT_PATTERN)

    def extract_numbers(group: str) -> np.ndarray:
        return replace_empty_with_null(pc.struct_field(matches, group)).cast(pa.float64()).fill_null(0).to_numpy()

    hours = extract_numbers("hour")
    canonical_hours = np.select([hours < 12, hours == 12], [1, 12], 13)
    before, after = (pc.struct_field(matches, group) for group in ("before", "after"))
    replaced = pc.binary_join_element_wise(before, pa.array(canonical_hours).cast(pa.string()), ":00", after, "")
    seconds = 3_600 * (hours - canonical_hours) + 60 * extract_numbers("minute") + extract_numbers("second")
    return pc.coalesce(replaced, values), np.where(np.asarray(matches.is_valid()), seconds, 0)


def parse_date(text: str) -> ParsedDate | None:
    """Parse one date, in English or one of `LANGUAGES`, with an optional time. Return None if that fails."""
    text = _normalize_date_text(text)
    seconds = 0
    if time_match := TIME_PATTERN.search(text):
        text, seconds = f"{text[: time_match.start()]} {text[time_match.end() :]}", _compute_utc_seconds(time_match)
    numbers, words = re.findall(r"\d+", text), re.findall(r"[^\W\d_]+", text)
    if len(numbers) not in (2, 3) or max(map(len, numbers)) > 4:
        return None
    is_english = _build_english_vocabulary().keys() >= set(words)
    vocabulary = _build_english_vocabulary() if is_english else _load_multilingual_vocabulary()
    if unknown_words := [word for word in words if word not in vocabulary]:  # They can only name a time zone.
        if not time_match or (offset := _lookup_utc_offset(" ".join(unknown_words))) is None:
            return None
        seconds -= 0 if time_match["sign"] else offset
    # The last month name is used, because an earlier "mar" abbreviates Tuesday.
    month = next((vocabulary[word] for word in reversed(words) if vocabulary.get(word)), 0)
    try:
        return _parse_day(numbers, month, is_year_first="年" in text or "년" in text)._replace(seconds=seconds)
    except ValueError:
        return None


def _parse_with_dateparser(text: str) -> ParsedDate | None:
    """Parse one date with dateparser, which supports 200 languages but is 100 times slower than `parse_date`."""
    import dateparser

    # dateparser would guess the order of an all-numeric date, and read the invalid month of 2024-13-01 as a day.
    if len(text) > 100 or re.search(r"(?<!\d)\d\d?[-/.] ?\d\d?[-/.] ?\d", text):
        return None
    settings = {"STRICT_PARSING": True, "PARSERS": ["absolute-time"], "TIMEZONE": "UTC"}
    settings |= {"DATE_ORDER": "YMD"} if re.match(r"\d{4}\D", text) else {}
    timestamp: datetime | None = dateparser.parse(text, settings=settings)
    if timestamp is None:
        return None
    timestamp = timestamp.astimezone(UTC) if timestamp.tzinfo else timestamp
    return ParsedDate(timestamp.date(), seconds=3_600 * timestamp.hour + 60 * timestamp.minute + timestamp.second)


def _normalize_date_text(text: str) -> str:
    """Lowercase `text`, convert its digits to ASCII, and rewrite times such as "9 pm" and "21.05" with a colon."""
    text = unicodedata.normalize("NFKC", text).lower().replace("−", "-")
    if not text.isascii():
        text = re.sub(r"\d", lambda digit: str(int(digit[0])), re.sub("[\u200e\u200f\u061c\u0307]", "", text))
    text = re.sub(r"\(.*?\)|-feira", " ", text)  # Parentheses hold a weekday, or a zone name after a UTC offset.
    text = re.sub(r"(?<= )(\d\d?)(?= ?[ap]\.? ?m\b)", r"\1:00", text)
    dotted_time_pattern = r"(?<=\d{4})(,? (?:pukul )?\d\d?)\.(\d\d)(?:\.(\d\d))?\b(?!\.)"
    return re.sub(dotted_time_pattern, lambda match: ":".join(filter(None, match.groups())), text)


def _compute_utc_seconds(time_match: re.Match[str]) -> int:
    """Convert a match of `TIME_PATTERN` to seconds since midnight UTC."""
    hour = int(time_match["hour"])
    if (meridiem := time_match["meridiem_before"] or time_match["meridiem_after"]) and hour <= 12:
        hour = hour % 12 + 12 * meridiem.startswith(PM_PREFIXES)
    offset = 3_600 * int(time_match["zone_hours"] or 0) + 60 * int(time_match["zone_minutes"] or 0)
    local_seconds = 3_600 * hour + 60 * int(time_match["minute"]) + int(time_match["second"] or 0)
    return local_seconds + offset if time_match["sign"] == "-" else local_seconds - offset


def _parse_day(numbers: list[str], month: int, *, is_year_first: bool) -> ParsedDate:
    """Build a date from three numbers, or from two numbers and `month`. An invalid date raises `ValueError`."""
    is_year_first |= len(numbers[0]) == 4
    first, *middle, last = map(int, numbers)
    if middle and not is_year_first:
        return ParsedDate(None, (first, middle[0], last))
    year, day = (first, last) if is_year_first else (last, first)
    return ParsedDate(date(year + 2000 * (year < 100), middle[0] if middle else month, day))


@cache
def _build_english_vocabulary() -> dict[str, int]:
    """Map each word of an English date to its month number, or to 0 if it is not a month."""
    months = {name[:end]: number for number, name in enumerate(MONTH_NAMES.split(), 1) for end in (3, 4, None)}
    weekdays = [name[:end] for name in WEEKDAY_NAMES.split() for end in (3, 4, 5, None)]
    return dict.fromkeys([*weekdays, *FILLER_WORDS.split(), "utc", "gmt"], 0) | months


@cache
def _load_multilingual_vocabulary() -> dict[str, int]:
    """Extend the English vocabulary with the month and weekday names of `LANGUAGES`.

    dateparser has no public API for its Unicode locale data, so this imports the private `dateparser.data`.
    A test fails if the layout of that package changes.
    """
    weekdays: dict[str, int] = {}
    months: dict[str, int] = {}
    for language in LANGUAGES:
        translations = import_module(f"dateparser.data.date_translation_data.{language}").info
        weekdays |= {word: 0 for day in WEEKDAY_NAMES.split() for name in translations[day] for word in name.split()}
        for number, month in enumerate(MONTH_NAMES.split(), 1):
            months |= dict.fromkeys(map(_normalize_date_text, translations[month]), number)
    return weekdays | months | _build_english_vocabulary()


@lru_cache(256)
def _lookup_utc_offset(zone_name: str) -> int | None:
    """Return the UTC offset in seconds of an abbreviation such as EST, or None if it is unknown."""
    import dateparser

    noon: datetime | None = dateparser.parse(f"2020-01-01 12:00 {zone_name.upper()}", languages=["en"])
    offset = noon.utcoffset() if noon else None
    return None if offset is None else int(offset.total_seconds())


def infer_date_orders(columns: Sequence[ParsedDates | None], date_order: str | None) -> list[str]:
    """Return the date order of each file's date column, which is None for a file without dates.

    A column that is valid in several orders uses `date_order`, or else the one order that the other files determine.
    If neither decides, this raises a `UserError`.
    """
    possible_orders = [find_possible_orders(dates, date_order) if dates else set() for dates in columns]
    determined_orders = {min(orders) for orders in possible_orders if len(orders) == 1}
    inferred_orders = []
    for dates, orders in zip(columns, possible_orders, strict=True):
        remaining_orders = orders & determined_orders if len(orders) > 1 else orders
        if dates and len(orders) > 1 and len(remaining_orders) != 1:
            example = dates.raw_values[int(dates.is_ambiguous.argmax())].as_py()
            raise UserError(
                f"{dates.location}, has dates like {example[:40]!r}, which can be read in more than one order.",
                value=example,
                hint=Message("Set {} to {}.", Parameter("date_order"), " or ".join(map(repr, sorted(orders)))),
            )
        inferred_orders.append(min(remaining_orders, default=DAY_FIRST))
    return inferred_orders


def find_possible_orders(dates: ParsedDates, date_order: str | None = None) -> set[str]:
    """Return the orders that are plausible for `dates`: only `date_order` if it is valid, and none if all agree."""
    if dates.components is None:
        return set()
    is_ambiguous = dates.is_ambiguous
    days_by_order = {order: _apply_order(dates.components[is_ambiguous], order) for order in COMPONENT_INDICES}
    valid_days = {order: days for order, days in days_by_order.items() if not np.isnat(days).any()}
    if not valid_days:
        is_invalid = np.isnat(days_by_order[DAY_FIRST]) & np.isnat(days_by_order[MONTH_FIRST])
        if is_invalid.any():
            row = int(np.flatnonzero(is_ambiguous)[is_invalid.argmax()])
            raise _build_invalid_date_error(dates.raw_values, row, dates.location)
        hint = "Write all of them as 2024-01-31."
        raise UserError(f"{dates.location}, mixes day-first and month-first dates.", hint=hint)
    if date_order in valid_days:
        return {date_order}
    orders = _resolve_year_first(valid_days)
    if DAY_FIRST in orders and pc.all(match_regex(dates.raw_values.filter(is_ambiguous), r"\d\.\d\d?\.\d")).as_py():
        return {DAY_FIRST}  # Dates with dots, such as 01.02.2024, start with the day.
    all_agree = len(orders) > 1 and all(np.array_equal(valid_days[min(orders)], valid_days[order]) for order in orders)
    return set() if all_agree and DAY_FIRST in orders else orders


def to_timestamps(dates: ParsedDates, order: str) -> pa.ChunkedArray:
    """Convert `dates` to UTC timestamps, reading the ambiguous ones in `order`."""
    days = dates.days
    if dates.components is not None:
        days = _fix_swapped_day_month(dates, np.where(dates.is_ambiguous, _apply_order(dates.components, order), days))
    timestamps = days + dates.times
    for zone, mask in dates.zone_masks.items():
        timestamps[mask] = _convert_to_utc(timestamps[mask], zone)
    return pa.chunked_array([pa.array(timestamps, TIMESTAMP_TYPE, from_pandas=True)])


def _convert_to_utc(local_times: np.ndarray, zone: str) -> np.ndarray:
    """Convert datetime64 values from `zone`. A time that occurs twice in autumn is taken as the earlier one."""
    import pandas as pd

    is_summer_time = np.ones(len(local_times), bool)
    times = pd.DatetimeIndex(local_times).tz_localize(zone, ambiguous=is_summer_time, nonexistent="shift_forward")
    return times.tz_convert(None).to_numpy()


def _apply_order(components: np.ndarray, order: str) -> np.ndarray:
    """Convert `components` of shape (rows, 3) to days. A two-digit year is in the 21st century."""
    years, months, days_of_month = (components[:, index] for index in COMPONENT_INDICES[order])
    return _build_days(np.where(years < 100, years + 2000, years), months, days_of_month)


def _resolve_year_first(days_by_order: dict[str, np.ndarray]) -> set[str]:
    """Return the orders that remain after deciding for or against year-first, where the dates allow that.

    Days that are misread as years fall before `EARLIEST_POST_DATE` or in the future, and vary widely between rows.
    """
    other_orders = days_by_order.keys() - {YEAR_FIRST}
    if YEAR_FIRST not in days_by_order or not other_orders:
        return set(days_by_order)
    earliest, latest = EARLIEST_POST_DATE, np.datetime64(datetime.now(UTC).date()) + np.timedelta64(366, "D")
    orders_in_range = {order for order, days in days_by_order.items() if earliest <= days.min() <= days.max() <= latest}
    if orders_in_range == {YEAR_FIRST}:
        return orders_in_range
    year_first_variation = _compute_total_variation(days_by_order[YEAR_FIRST])
    other_variation = min(_compute_total_variation(days_by_order[order]) for order in other_orders)
    if YEAR_FIRST not in orders_in_range or year_first_variation > VARIATION_RATIO * other_variation:
        return other_orders
    return {YEAR_FIRST} if other_variation > VARIATION_RATIO * year_first_variation else set(days_by_order)


def _fix_swapped_day_month(dates: ParsedDates, days: np.ndarray) -> np.ndarray:
    """Correct the `days` in which a spreadsheet swapped the day and the month.

    A spreadsheet that expects the other order converts, wrongly, the dates whose day is at most 12, and leaves the
    others as text. If a column fits that pattern but the evidence is inconclusive, this raises a `UserError`.
    """
    is_converted = ~dates.is_ambiguous & ~np.isnat(days)
    month_starts = days.astype("datetime64[M]")
    years, months = np.divmod(month_starts.astype(np.int64), 12)  # The years since 1970, and the 0-based month.
    month_days = (days - month_starts).astype("timedelta64[D]").astype(np.int64) + 1
    if (month_days[dates.is_ambiguous] <= 12).any() or (month_days[is_converted] > 12).any():
        return days
    swapped = days.copy()
    swapped[is_converted] = _build_days(1970 + years[is_converted], month_days[is_converted], months[is_converted] + 1)
    variation, swapped_variation = _compute_total_variation(days), _compute_total_variation(swapped)
    if np.array_equal(swapped, days, equal_nan=True) or swapped_variation > VARIATION_RATIO * variation:
        return days
    if is_converted.sum() >= MIN_DATES_FOR_SWAP or variation > VARIATION_RATIO * swapped_variation:
        return swapped
    raise UserError(
        f"{dates.location}, appears to be partly converted by a spreadsheet, which may have swapped days and months.",
        hint="Use the file as it was downloaded, or write all of its dates as 2024-01-31.",
    )


def _compute_total_variation(days: np.ndarray) -> int:
    """Return the sum of the absolute differences, in days, between consecutive dates. NaT is skipped."""
    return int(np.abs(np.diff(days[~np.isnat(days)].astype("datetime64[D]").astype(np.int64))).sum())
