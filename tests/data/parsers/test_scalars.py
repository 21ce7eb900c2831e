"""Parsing of counts."""

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tweet_models.data.parsers.scalars import parse_count, parse_counts


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("4.8K", 4800),
        ("1,2 M", 1_200_000),
        ("1.234", 1234),
        ("6.0", 6),
        ("", 0),
        ("1e3", 1000),
        ("１２", 12),
        ("n/a", None),
        ("12,34,567", 1234567),
    ],
)
def test_parse_count_accepts_common_notations(text, expected):
    assert parse_count(text) == expected


@pytest.mark.parametrize("text", ["1.5", "-4", "12,34", "inf", "1e99", "about 5"])
def test_parse_count_rejects_invalid_values(text):
    with pytest.raises(ValueError, match=text[-1]):
        parse_count(text)


@given(st.integers(0, 10**10), st.sampled_from([",", ".", " ", "\xa0", "'", ""]))
def test_parse_count_accepts_any_thousands_separator(count, separator):
    assert parse_count(f"{count:,}".replace(",", separator)) == count


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["12,000", "3,000"], [12_000, 3_000]),
        (["12.000", "3.000", ""], [12_000, 3_000, 0]),
        (["5.000", "12"], [5_000, 12]),
        (["5.000", "0.000"], [5, 0]),
        ([f"{count}.000" for count in range(1, 20)], list(range(1, 20))),
        (["120.0", "", "95.0", "nan"], [120, None, 95, None]),
        (["120", "", "1.1K"], [120, 0, 1_100]),
    ],
)
def test_parse_counts_interprets_decimals_and_blanks_per_column(values, expected):
    assert parse_counts(pa.chunked_array([values]), "").to_pylist() == expected
