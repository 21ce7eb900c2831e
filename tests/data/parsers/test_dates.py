"""Parsing of dates, times and time zones, and inference of the date order."""

from datetime import UTC, date, datetime, timedelta, timezone
from importlib import import_module

import pyarrow.compute as pc
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.exports import DRAFTS, build_csv, load_content
from tweet_models import UserError, load_tweets
from tweet_models.data.parsers.dates import LANGUAGES, MONTH_NAMES, WEEKDAY_NAMES, parse_date

DATE_FORMATS = [
    *("%Y-%m-%dT%H:%M:%SZ", "%Y-%m-%d %H:%M", "%a %b %d %H:%M:%S +0000 %Y", "%d/%m/%Y %H:%M", "%m/%d/%y %I:%M %p"),
    *("%d.%m.%Y, %H:%M", "%b %d, %Y · %I:%M %p UTC", "%a, %d %b %Y %H:%M:%S GMT", "%Y/%m/%d %H:%M", "%d-%b-%y %H:%M"),
    "%B %d, %Y at %I:%M%p",
]
# Lists of 1 to 60 evenly spaced days.
TIMELINE_STRATEGY = st.builds(
    lambda start, step_days, length: [start + timedelta(days=step_days * index) for index in range(length)],
    st.dates(date(2008, 1, 1), date(2024, 1, 1)),
    st.integers(1, 9),
    st.integers(1, 60),
)


@pytest.fixture(autouse=True)
def remove_arrow_strptime(monkeypatch):
    """Fail any use of Arrow's `strptime`, which supports no month names, AM/PM or UTC offsets on Windows."""
    monkeypatch.delattr(pc, "strptime")


def load_dates(*values, **options):
    """Return the timestamps that `load_tweets` reads from a date column of `values`."""
    return list(load_tweets([{"text": "a", "date": value} for value in values], **options)["created_at"])


def assert_parsed_or_rejected(values, expected_days):
    """Assert that `values` are read as `expected_days`. Only a short column may be rejected as ambiguous."""
    try:
        days = [timestamp.date() for timestamp in load_dates(*values)]
    except UserError:
        assert len(expected_days) < 40
    else:
        assert days == expected_days


@given(st.lists(st.integers(2 * 10**7, 3 * 10**7), max_size=4), st.sampled_from(DATE_FORMATS))
def test_formatted_dates_round_trip(unix_minutes, date_format):
    timestamps = [datetime.fromtimestamp(60 * minute, UTC) for minute in unix_minutes]
    timestamps.append(datetime(2024, 1, 31, tzinfo=UTC))  # This date determines the order of day and month.
    assert load_dates(*(timestamp.strftime(date_format) for timestamp in timestamps)) == timestamps


@pytest.mark.parametrize(
    "value",
    [
        1706702400,
        "1706702400000",
        "45322.5",
        "2024-01-31T17:30:00+05:30",
        "2024-01-31 07:00 -0500",
        "2024-01-31 12pm",
        "31/01/2024 12 PM",
        "31 Jan 24 12:00",
        "31 janvier 2024 12:00",
    ],
)
def test_numeric_and_text_notations_give_same_timestamp(value):
    assert load_dates(value) == [datetime(2024, 1, 31, 12, tzinfo=UTC)]


@pytest.mark.parametrize(
    "value",
    [
        "mié, 13 de marzo de 2024, 9:05 p. m.",
        "mar, 13 mar 2024 21:05",
        "quarta-feira, 13 de março de 2024 às 21:05",
        "mer. 13 mars 2024 à 21h05",
        "Mi., 13. März 2024 um 21:05 Uhr",
        "mercoledì 13 marzo 2024, 21:05",
        "13 Mart 2024 Çarşamba ÖS 9:05",
        "Rab, 13 Maret 2024 pukul 21.05",
        "2024年3月13日(水) 午後9:05",
        "2024年3月13日 21時05分",
        "2024. 3. 13. 오후 9:05",
        "2024년 3월 13일 수요일 21시 5분",
        "الأربعاء، ١٣ مارس ٢٠٢٤ ٩:٠٥ م",
        "13 марта 2024 21:05",
        "2024-03-13 18:05:00 -03",
        "2024-03-13T18:05:00.000-03",
        "Thu Mar 14 02:35:00 +0530 2024",
        "Wed Mar 13 2024 22:05:00 GMT+0100 (Central European Standard Time)",
        "03/13/2024 4:05 PM EST",
        "9:05 PM - 13 Mar 2024",
        "March 13th, 2024 9:05pm",
    ],
)
def test_languages_and_time_zones_give_same_timestamp(value):
    assert load_dates(value) == [datetime(2024, 3, 13, 21, 5, tzinfo=UTC)]


@pytest.mark.parametrize("language", LANGUAGES)
def test_private_dateparser_data_has_expected_layout(language):
    translations = import_module(f"dateparser.data.date_translation_data.{language}").info
    for english_name in [*MONTH_NAMES.split(), *WEEKDAY_NAMES.split()]:
        names = translations[english_name]
        assert isinstance(names, list)
        assert names
        assert all(isinstance(name, str) for name in names)


@pytest.mark.parametrize(
    "value",
    [
        *("miércoles 13 marzo 2024", "qua 13 março 2024", "mercredi 13 mars 2024", "Mittwoch 13 März 2024"),
        *("mercoledì 13 marzo 2024", "woensdag 13 maart 2024", "13 Mart 2024 Çarşamba", "Rabu 13 Maret 2024"),
        *("الأربعاء 13 مارس 2024", "2024年3月13日 水曜日", "2024년 3월 13일 수요일"),
    ],
    ids=LANGUAGES,
)
def test_private_dateparser_data_provides_month_and_weekday_names(value):
    # `load_tweets` would hide a missing name, because it falls back to `dateparser.parse`.
    assert parse_date(value).day == date(2024, 3, 13)


@given(st.integers(0, 86_399), st.integers(-47, 56), st.sampled_from(["%H:%M:%S %z", "%I:%M:%S %p %z"]))
def test_time_with_utc_offset_round_trips(second_of_day, offset_quarter_hours, time_format):
    time_zone = timezone(timedelta(minutes=15 * offset_quarter_hours))
    timestamp = datetime(2024, 3, 13, tzinfo=time_zone) + timedelta(seconds=second_of_day)
    assert load_dates(timestamp.strftime(f"%a %b %d {time_format} %Y")) == [timestamp]


@pytest.mark.parametrize(
    ("offset", "expected_hour"), [("-03", 15), ("+0200", 10), ("200", 10), ("-300", 15), ("-3", 15), ("0", 12)]
)
def test_separate_utc_offset_column_is_applied(tmp_path, offset, expected_hour):
    content = build_csv({"tweet": DRAFTS[:1], "date": "2024-03-13", "time": "12:00:00", "timezone": offset})
    assert load_content(tmp_path, content)["created_at"] == [datetime(2024, 3, 13, expected_hour, tzinfo=UTC)]


def test_date_without_year_is_null():
    assert load_dates("Aug 6", "2h", "Aug 6, 2020", "") == [None, None, datetime(2020, 8, 6, tzinfo=UTC), None]


def test_invalid_date_is_rejected():
    with pytest.raises(UserError, match="row 2: '2024-13-45' is not a date"):
        load_dates("2024-01-01", "2024-13-45")


def test_ambiguous_or_mixed_date_order_is_rejected():
    with pytest.raises(UserError, match="Set date_order to 'day-first' or 'month-first'"):
        load_dates("01/02/2024", "03/04/2024")
    with pytest.raises(UserError, match="mixes"):
        load_dates("13/02/2024", "02/13/2024")


def test_date_order_option_resolves_ambiguity():
    assert load_dates("01/02/2024", date_order="day-first")[0].month == 2
    assert load_dates("13/03/24", date_order="year-first")[0].date() == date(2013, 3, 24)
    assert load_dates("13/03/24", date_order="day-first")[0].date() == date(2024, 3, 13)


def test_date_order_is_inferred_from_other_files(tmp_path):
    for file_name, value in (("a.csv", "01/02/2024"), ("b.csv", "01/13/2024")):
        (tmp_path / file_name).write_text(f"text,date\na,{value}\n")
    assert [timestamp.day for timestamp in load_tweets(tmp_path)["created_at"]] == [2, 13]


@given(TIMELINE_STRATEGY, st.sampled_from(["%y/%m/%d", "%d/%m/%y", "%m/%d/%y"]))
def test_two_digit_years_are_parsed_or_rejected(days, date_format):
    assert_parsed_or_rejected([day.strftime(date_format) for day in days], days)


@given(
    TIMELINE_STRATEGY.filter(lambda days: max(day.day for day in days) > 12), st.sampled_from(["%m/%d/%Y", "%d/%m/%Y"])
)
def test_dates_swapped_by_spreadsheet_are_fixed_or_rejected(days, date_format):
    assert_parsed_or_rejected([day.strftime(date_format if day.day > 12 else "%Y-%d-%m") for day in days], days)


def test_consecutive_dates_in_two_formats_are_not_swapped():
    assert [timestamp.day for timestamp in load_dates("2024-01-05", "2024-01-11", "13/01/2024")] == [5, 11, 13]


@pytest.mark.parametrize(
    ("values", "expected_times"),
    [
        (["2024-01-15 12:00 ET", "2024-07-15 12:00 ET"], ["17:00", "16:00"]),
        (["Jan 15, 2024 at 1:30 PM PT", "Jul 15, 2024 at 1:30 pm (PT)"], ["21:30", "20:30"]),
        (["01/15/2024 9am CT", "07/01/2024 9:00 Central Time"], ["15:00", "14:00"]),
        (["2024-01-15 12:00 EST", "2024-07-15 12:00 EDT"], ["17:00", "16:00"]),
        (["Mon Jan 15 12:00:00 IST 2024", "2024-07-15 12:00 IST"], ["06:30", "06:30"]),
        (["2024-01-15 12:00 IST", "2024-07-15 12:00 IDT"], ["10:00", "09:00"]),
        (["2024-01-15 12:00 GMT", "2024-07-15 12:00 IST"], ["12:00", "11:00"]),
    ],
)
def test_zone_names_follow_their_region_and_its_summer_time(values, expected_times):
    assert [f"{timestamp:%H:%M}" for timestamp in load_dates(*values)] == expected_times


@pytest.mark.parametrize(("zone", "expected_time"), [("IST", "06:30"), ("ET", "16:00"), ("CEST", "10:00")])
def test_zone_name_in_its_own_column_is_applied(zone, expected_time):
    (timestamp,) = load_tweets([{"text": "a", "date": "2024-07-15", "time": "12:00:00", "timezone": zone}])[
        "created_at"
    ]
    assert f"{timestamp:%H:%M}" == expected_time
