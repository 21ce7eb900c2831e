"""Parse cell values as real numbers, counts, booleans and lists, in the notations of many locales and tools."""

import json
import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import regex

from tweet_models.arguments import DEFAULT_METRIC_NAME
from tweet_models.data.arrow_utils import match_regex
from tweet_models.exceptions import Message, Parameter, UserError

# Lowercase markers of a missing number, including spreadsheet errors such as #DIV/0!.
MISSING_NUMBER_PATTERN = r"nan|#?n/?a|<na>|null|none|[-–—?]+|#[a-z/0]+[!?]"
# The notation of a real number for each decimal separator. The other character separates thousands.
NUMBER_PATTERNS = {
    decimal: re.compile(rf"[+-]?(?=\D?\d)(\d*|[1-9]\d{{0,2}}([{group}]\d{{3}})+)([{decimal}]\d+)?(e[+-]?\d{{1,2}})?%?")
    for decimal, group in (".,", ",.")
}
MAX_NUMBER_CHARACTERS = 40

# A count cannot be negative, so -1 also marks a missing count.
MISSING_COUNT_PATTERN = re.compile(rf"{MISSING_NUMBER_PATTERN}|-1(\.0+)?")
# The power of ten for each suffix of an abbreviated count, such as 4.8K.
SUFFIX_EXPONENTS = {"k": 3, "m": 6, "b": 9, "mn": 6, "mio": 6, "mln": 6, "jt": 6, "万": 4, "만": 4}
SUFFIX_EXPONENTS |= dict.fromkeys(("mil", "mila", "tsd", "bin", "rb", "천", "ألف"), 3)
ABBREVIATED_COUNT_PATTERN = re.compile(rf"(\d+(?:[.,]\d+)?)({'|'.join(SUFFIX_EXPONENTS)})\.?")
GROUPED_COUNT_PATTERN = re.compile(r"([1-9]\d{0,2}([.,'’])(?:\d{2,3}\2)*\d{3})(?:(?!\2)[.,]0+)?")
PLAIN_COUNT_PATTERN = re.compile(r"\d+(?:[.,]\d+)?(?:e[+-]?\d{1,2})?")
ZERO_FRACTION_PATTERN = re.compile(r"[.,]0+$")
MAX_COUNT = 10**12
# If all of a column's values look like 12.000, they are thousands up to this many distinct values, and floats above.
MAX_ROUND_THOUSANDS = 10

# Boolean literals of spreadsheets in many languages, and the post types that scrapers write in a flag column.
TRUE_WORDS = (
    "true|t|yes|y|x|wahr|ja|vrai|oui|verdadero|sí|si|verdadeiro|sim|vero|sì|waar|sant|sann|sand|tosi|prawda"
    "|pravda|igaz|истина|да|істина|αληθ[εέ]σ|doğru|evet|benar|ya|真|はい|是|참|예|네|صحيح|صواب|نعم"
    "|retweet(ed)?|rt|repost(ed)?|reply|quoted?"
)
FALSE_WORDS = (
    "false|f|no|n|falsch|nein|faux|non|falso|não|nao|onwaar|nee|falskt|falsk|usann|epätosi|fałsz|nepravda"
    "|hamis|ложь|нет|хибність|ψευδ[εέ]σ|yanl[ıi]ş|hay[ıi]r|salah|tidak|偽|いいえ|否|假|거짓|아니[요오]|خطأ|خاطئ|لا"
    "|original|tweet|post|null|none|nan|na|undefined"
)
FALSY_PATTERN = rf"(?i)^\s*(|{FALSE_WORDS}|0([.,]0+)?|-1|\[\]|\{{\}}|n/a|<na>|-)\s*$"

BRACKET_PAIRS = ("[]", "()", "{}")
LIST_SEPARATOR_PATTERN = re.compile(r"[,;|\n、，；]")
QUOTED_ITEM_PATTERN = re.compile(r"""(?<!\w)(?:'([^']*)'|"([^"]*)")""")


def parse_numbers(column: pa.ChunkedArray, location: str, hint: str) -> np.ndarray:
    """Parse a column of real numbers, such as `-2`, `3,5`, `1,234.5`, `4.2%` or `$12`.

    A percentage becomes a fraction, and an empty or missing value becomes NaN. Any other value raises a `UserError`
    that starts with `location`, a description of the column, and ends with `hint`.
    """
    encoded = pc.dictionary_encode(column.fill_null("")).combine_chunks()
    raw_values = encoded.dictionary.to_pylist()
    values = list(map(_normalize_number, raw_values))
    decimal_separator = _infer_decimal_separator(values)
    for value, raw_value in zip(values, raw_values, strict=True):
        if value and not _is_number(value, decimal_separator):
            cause = Message("{} has {!r}, which is not a number.", location, raw_value[:40])
            raise UserError(cause, value=raw_value, hint=hint)
    return np.array([_parse_number(value, decimal_separator) for value in values], float)[encoded.indices]


def are_mostly_numbers(raw_values: Sequence[str]) -> bool:
    """Return whether more than 90% of the non-missing values are numbers."""
    values = list(filter(None, map(_normalize_number, raw_values)))
    number_count = sum(any(_is_number(value, separator) for separator in NUMBER_PATTERNS) for value in values)
    return number_count > 0.9 * len(values)


def _normalize_number(raw_value: str) -> str:
    """Remove whitespace, apostrophes and currency symbols. A missing-value marker becomes the empty string."""
    text = regex.sub(r"[\s'’\p{Sc}]", "", unicodedata.normalize("NFKC", raw_value).lower().replace("−", "-"))
    return "" if re.fullmatch(MISSING_NUMBER_PATTERN, text) else text


def _is_number(value: str, decimal_separator: str) -> bool:
    return len(value) <= MAX_NUMBER_CHARACTERS and NUMBER_PATTERNS[decimal_separator].fullmatch(value) is not None


def _infer_decimal_separator(values: list[str]) -> str:
    """Return the decimal separator under which more of `values` are numbers.

    On a tie, the point in 1.234 separates thousands only if the column also has a three-digit integer such as 987.
    """
    point_count, comma_count = (sum(_is_number(value, separator) for value in values) for separator in ".,")
    if point_count != comma_count:
        return "." if point_count > comma_count else ","
    has_point = any("." in value for value in values)
    has_hundreds = any(re.fullmatch(r"-?\d{3}", value) for value in values)
    return "," if has_point and has_hundreds else "."


def _parse_number(value: str, decimal_separator: str) -> float:
    if not value:
        return np.nan
    group_separator = "," if decimal_separator == "." else "."
    number = float(value.rstrip("%").replace(group_separator, "").replace(decimal_separator, "."))
    # Rounding to 15 significant digits removes the floating-point error of the division.
    return float(f"{number / 100:.15g}") if value.endswith("%") else number


def parse_counts(column: pa.ChunkedArray, location: str, metric_name: str = DEFAULT_METRIC_NAME) -> pa.Array:
    """Parse a column of counts as int64. A missing-value marker such as `n/a` becomes null.

    An invalid value raises a `UserError` that names `location`, a description of the column, and `metric_name`.
    """
    encoded = pc.dictionary_encode(column).combine_chunks()
    values = encoded.dictionary.to_pylist()
    present_values = [value.strip() for value in values if value.strip() and not is_missing_count(value)]
    are_floats = _are_floats(present_values)
    counts = []
    for value in values:
        try:
            counts.append(_parse_float_count(value.strip()) if are_floats else parse_count(value))
        except ValueError:
            row_number = pc.index(column, value).as_py() + 1
            raise UserError(
                f"{location}, data row {row_number}: {value[:40]!r} is not a number of {metric_name}.",
                value=value,
                hint=Message("Correct the value, or set {} to another column.", Parameter("likes_column")),
            ) from None
    return pa.array(counts, pa.int64()).take(encoded.indices)


def parse_count(value: str) -> int | None:
    """Parse a count such as `1234`, `1,234`, `1.234`, `1 234`, `6.0` or `4.8K`.

    A blank value is 0, because scrapers leave zeros blank, and a missing-value marker is None. Anything other than an
    integer from 0 to `MAX_COUNT` raises `ValueError`.
    """
    text = re.sub(r"\s|^['+]|likes?$", "", unicodedata.normalize("NFKC", value).strip().lower())
    if not text:
        return 0
    if MISSING_COUNT_PATTERN.fullmatch(text):
        return None
    if match := ABBREVIATED_COUNT_PATTERN.fullmatch(text):
        number = Decimal(match[1].replace(",", ".")).scaleb(SUFFIX_EXPONENTS[match[2]])
    elif match := GROUPED_COUNT_PATTERN.fullmatch(text):
        number = Decimal(match[1].replace(match[2], ""))
    elif PLAIN_COUNT_PATTERN.fullmatch(text):
        number = Decimal(text.replace(",", "."))
    else:
        raise ValueError(value)
    if number != int(number) or number > MAX_COUNT:
        raise ValueError(value)
    return int(number)


def is_missing_count(value: str) -> bool:
    """Return whether `value` is a missing-value marker, such as `N/A` or `-1`."""
    return bool(MISSING_COUNT_PATTERN.fullmatch(value.lower()))


def _are_floats(values: list[str]) -> bool:
    """Return whether all of the distinct `values` are counts written as floats, such as 12.0.

    Three zeros can also be a thousands group: 12,000 is read as one, and so is 12.000 in a column with few values.
    """
    if not values or not all(re.fullmatch(r"\d+[.,]0+", value) for value in values):
        return False
    may_be_thousands = all(map(GROUPED_COUNT_PATTERN.fullmatch, values))
    return not may_be_thousands or (len(values) > MAX_ROUND_THOUSANDS and "." in values[0])


def _parse_float_count(value: str) -> int | None:
    """Parse a count in a column of floats. A blank is None, because pandas writes floats when values are missing."""
    return parse_count(ZERO_FRACTION_PATTERN.sub("", value)) if value else None


def is_truthy(column: pa.ChunkedArray) -> np.ndarray:
    """Return a mask of the values that are not null, blank, zero or false. An id, a name or an object is true."""
    return ~np.asarray(pc.match_substring_regex(column, FALSY_PATTERN).fill_null(True))


def parse_booleans(column: pa.ChunkedArray, location: str) -> np.ndarray:
    """Return `is_truthy(column)`, but raise a `UserError` naming `location` for a word that is not a known boolean."""
    mask = is_truthy(column)
    truthy_values = column.filter(mask)
    is_word = match_regex(truthy_values, r"^\s*\pL+\s*$")
    is_unknown = pc.and_not(is_word, match_regex(truthy_values, rf"(?i)^\s*({TRUE_WORDS})\s*$"))
    if pc.any(is_unknown).as_py():
        word = truthy_values.filter(is_unknown)[0].as_py()
        hint = "Replace it with TRUE or FALSE."
        raise UserError(f"{location}: {word[:40]!r} is neither true nor false.", value=word, hint=hint)
    return mask


def is_bracketed(value: str) -> bool:
    """Return whether `value` starts and ends with a matching pair of brackets."""
    return value[:1] + value[-1:] in BRACKET_PAIRS


def parse_list(value: str) -> list[str]:
    """Parse a list in JSON (`["a", "b"]`), Python or NumPy (`['a' 'b']`) notation, or with separators (`a; b`)."""
    if not is_bracketed(value):
        return _strip_items(LIST_SEPARATOR_PATTERN.split(value))
    with suppress(ValueError, RecursionError):
        if isinstance(items := json.loads(value), list):
            return _strip_items([str(item) for item in items if item is not None])
    content = value[1:-1].strip()
    if content.startswith(("'", '"')):
        return _strip_items([single or double for single, double in QUOTED_ITEM_PATTERN.findall(content)])
    is_numeric = re.fullmatch(r"[\d.\s]+", content)
    return content.split() if is_numeric else _strip_items(LIST_SEPARATOR_PATTERN.split(content))


def decode_multi_hot(lists: Sequence[list[str]]) -> list[list[str]] | None:
    """Convert multi-hot vectors such as [0, 1, 1] to the indices of their ones. Return None for any other lists."""
    is_binary = re.compile(r"[01](\.0*)?|True|False").fullmatch
    have_equal_length = len(set(map(len, lists))) == 1 and len(lists[0]) > 1
    if not (have_equal_length and all(is_binary(item) for items in lists for item in items)):
        return None
    return [[str(index) for index, item in enumerate(items) if item[0] in "1T"] for items in lists]


def _strip_items(items: list[str]) -> list[str]:
    """Strip the whitespace around each item, and drop the empty items."""
    return [item.strip() for item in items if item.strip()]
