"""Read CSV and TSV files: detect the separator and the header row, then parse the file block by block.

The header can be missing or preceded by title rows, and a data row can resemble it. Arrow parses well-formed
blocks. `_LenientParser` parses the others, which Arrow would misread.
"""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import IO, NamedTuple, cast

import numpy as np
import pyarrow as pa
import pyarrow.csv

from tweet_models.data.readers.base import (
    MAX_COLUMNS,
    MAX_FIELD_CHARACTERS,
    RowBatch,
    build_field_length_error,
    deduplicate_column_names,
)
from tweet_models.data.readers.files import BLOCK_SIZE, InputFile
from tweet_models.data.schema.aliases import is_field_alias, normalize_column_name
from tweet_models.exceptions import UserError
from tweet_models.utils.runtime import map_in_threads

SEPARATORS = ",;\t|"
# The separator of a single-column file, in which commas are ordinary text.
NO_SEPARATOR = "\x1f"
# Arrow allocates a buffer of the block's size for each column, so wider tables use the lenient parser.
MAX_ARROW_COLUMNS = 300
MAX_LINE_CHARACTERS = 16 * MAX_FIELD_CHARACTERS
# The number of following lines that the lenient parser joins to a line that has too few fields.
MAX_CONTINUATION_LINES = 50

HEADER_SEARCH_ROWS = 30
# The fields whose aliases mark a row as a header, and those of them whose values consist mostly of digits.
HEADER_FIELDS = ("text", "likes", "date", "author", "id", "winner")
NUMERIC_FIELDS = ("likes", "date", "id")
# A number, a URL or a date. A header contains none of these.
DATA_VALUE_PATTERN = re.compile(
    r"[\d\W]*\d[\d\W]*|https?://\S+|.{0,20}\b(19|20)\d\d\b.*\d:\d\d.*|\w{3,9}\.? \d\d?, \d{4}"
)
# A cell of at most this many words is short enough to be a column name.
MAX_COLUMN_NAME_WORDS = 2

type Rows = Sequence[Sequence[str]]


class Header(NamedTuple):
    """The column names of a table and the evidence for them.

    Attributes:
        names: The column names. They are generated if the table has no header.
        rows_above_data: The number of title and header rows, or 0 if the table has no header.
        score: One point for each of `HEADER_FIELDS` that the row names, and two for each user-named column.
        is_confirmed: Whether a user-named column or the values in the following rows confirm the header.
    """

    names: list[str]
    rows_above_data: int
    score: int = 0
    is_confirmed: bool = False


class Dialect(NamedTuple):
    """The separator and header of a delimited file, and the number of lines that precede its data."""

    separator: str
    header: Header
    lines_above_data: int


class _Block(NamedTuple):
    """A UTF-8 encoded section of a file."""

    data: bytes
    is_last: bool


def detect_header(rows: Rows, named_columns: Sequence[str] = ()) -> Header:
    """Return the most likely header among the first `rows` of a table.

    `named_columns` are the column names that the user has specified. If no row is a plausible header, the names are
    generated and no row is skipped.
    """
    requested_names = {normalize_column_name(name) for name in named_columns}
    widths = [sum(bool(cell.strip()) for cell in row) for row in rows]
    candidates = []
    for index, row in enumerate(rows):
        names = [cell.strip() for cell in row]
        requested_count = sum(normalize_column_name(name) in requested_names for name in names if name)
        field_count = sum(any(is_field_alias(name, field) for name in names) for field in HEADER_FIELDS)
        score = 2 * requested_count + field_count
        is_confirmed = bool(requested_count) or (score > 1 and _has_numeric_column(names, rows[index + 1 :]))
        if is_confirmed or (widths[index] and _is_plausible_header(rows, widths, index, score)):
            candidates.append(Header(names, index + 1, score, is_confirmed))
    if candidates:
        return max(candidates, key=lambda header: (header.is_confirmed, header.score))
    width = max(map(len, rows), default=0)
    return Header(["text"] if width == 1 else [f"column {number}" for number in range(1, width + 1)], 0)


def _has_numeric_column(names: Sequence[str], data_rows: Rows) -> bool:
    """Return whether a column that is named after one of `NUMERIC_FIELDS` has digits in half of its values or more."""
    indices = [i for i, name in enumerate(names) if any(is_field_alias(name, field) for field in NUMERIC_FIELDS)]
    columns = ([row[i].strip() for row in data_rows if len(row) > max(i, 1) and row[i].strip()] for i in indices)
    return any(values and 2 * sum(map(_is_numeric_value, values)) >= len(values) for values in columns)


def _is_numeric_value(value: str) -> bool:
    """Return whether a fifth of the characters are digits, as in "Wed, Mar 13, 2024" but not in "We open at 9"."""
    return 5 * sum(map(str.isdigit, value)) >= len(value)


def _is_plausible_header(rows: Rows, widths: list[int], index: int, score: int) -> bool:
    """Return whether the position and contents of `rows[index]` suit a header. `widths` counts non-blank cells."""
    row, widths_above = rows[index], widths[:index]
    if max(widths) == 1:  # In a single column, any skipped line could be a post, so the test is stricter.
        follows_title = index > 0 and not widths_above[-1] and all(widths[index : index + 3])
        return any(is_field_alias(cell, "text") for cell in row) and (not any(widths_above) or follows_title)
    if score:  # Narrower rows above the candidate are titles.
        return max(widths_above, default=0) < widths[index] and not _is_data_row(row, rows[index + 1 :])
    if 2 * widths[index] <= max(widths) and any(width > widths[index] for width in widths[index:]):
        return False  # A narrow row above a wider one is a title.
    return 2 * max(widths_above, default=0) <= widths[index] and _are_column_names(row, rows[index + 1 :])


def _is_data_row(row: Sequence[str], rows_below: Rows) -> bool:
    """Return whether `row` is data although one of its cells, such as "Tweet", is a field alias."""
    other_rows = [other for other in rows_below if other != row and len(other) == len(row)]
    has_recurring_value = any(cell == other[i] for other in other_rows for i, cell in enumerate(row) if cell.strip())
    starts_with_sentence = len(row[0].split()) > 2 * MAX_COLUMN_NAME_WORDS
    return has_recurring_value or starts_with_sentence or _has_data_values(row[:1])


def _are_column_names(row: Sequence[str], rows_below: Rows) -> bool:
    """Return whether a row without any field alias still consists of column names."""
    if list(row) == [str(number) for number in range(len(row))]:  # These are pandas' default column names.
        return True
    are_short = all(len(cell.split()) <= MAX_COLUMN_NAME_WORDS for cell in row)
    return not _has_data_values(row) and (are_short or any(map(_has_data_values, rows_below)))


def _has_data_values(row: Sequence[str]) -> bool:
    return any(DATA_VALUE_PATTERN.fullmatch(cell.strip()) for cell in row if len(cell) < 200)


def sniff_dialect(head: str, named_columns: Sequence[str] = ()) -> Dialect:
    """Return the dialect whose separator produces the best header from `head`, the start of a file."""
    dialects = [dialect for separator in SEPARATORS if (dialect := _try_separator(head, separator, named_columns))]
    dialects.append(cast(Dialect, _try_separator(head, NO_SEPARATOR, named_columns)))
    return max(dialects, key=lambda item: (item.header.is_confirmed, item.header.score, len(item.header.names)))


def _try_separator(head: str, separator: str, named_columns: Sequence[str]) -> Dialect | None:
    """Return the dialect for `separator`, or None if it splits nothing or is only punctuation in prose."""
    reader = csv.reader(io.StringIO(head, newline=""), delimiter=separator, skipinitialspace=True)
    rows, start_lines = [], [0]  # Row i starts at the 0-based line `start_lines[i]`.
    with suppress(csv.Error):  # `read_delimited` checks a field that is too long for the csv module.
        for row in islice(reader, HEADER_SEARCH_ROWS):
            rows.append(row)
            start_lines.append(reader.line_num)
    header = detect_header(rows, named_columns)
    dialect = Dialect(separator, header, start_lines[header.rows_above_data])
    if separator == NO_SEPARATOR:
        return dialect
    if len(header.names) < 2:
        return None
    header_index = max(header.rows_above_data - 1, 0)
    header_line = "".join(islice(io.StringIO(head, newline=""), *start_lines[header_index : header_index + 2]))
    # In prose, a space follows every separator. Such a file needs stronger evidence to count as a table.
    is_spaced = header_line.count(f"{separator} ") == header_line.count(separator)
    widths = [len(row) for row in rows[0 if is_spaced and not header.is_confirmed else header_index :] if row]
    is_rectangular = widths.count(len(header.names)) >= 0.8 * len(widths)
    has_known_name = header.score > 0
    is_table = (has_known_name and is_rectangular) if is_spaced else (has_known_name or is_rectangular)
    return dialect if is_table else None


def read_delimited(file: InputFile, dialect: Dialect) -> Iterator[RowBatch]:
    """Yield an empty batch with the column names, then one batch of string columns for each block of `file`."""
    separator, header, line_offset = dialect
    if (column_count := len(header.names)) > MAX_COLUMNS:
        cause = f"{file.name} has {column_count:,} columns, more than the limit of {MAX_COLUMNS:,} columns."
        raise UserError(cause, value=column_count, hint="Export fewer columns.")
    names = deduplicate_column_names(header.names or ["text"])
    with file.open_text() as stream:
        header_line = ["", *(stream.readline() for _ in range(line_offset))][-1]
        lenient_parser = _LenientParser(file.name, separator, len(names), header_line)
        can_use_arrow = len(names) <= MAX_ARROW_COLUMNS and not lenient_parser.is_padded

        def try_arrow(block: _Block) -> tuple[_Block, pa.Table | None]:
            return block, _parse_with_arrow(block.data, separator, names) if can_use_arrow else None

        yield RowBatch(file.name, {name: [] for name in names}, 0)  # The file may have a header and no rows.
        remainder = b""  # The end of the previous block, which the lenient parser did not consume.
        for block, table in map_in_threads(try_arrow, _iter_blocks(stream)):
            if remainder:
                block, table = try_arrow(block._replace(data=remainder + block.data))
            remainder = b""
            if table is None:
                rows, unparsed_text = lenient_parser.parse_block(block.data.decode(), line_offset, block.is_last)
                columns = [[row[i] for row in rows] for i in range(len(names))]
                table = pa.table(columns, schema=pa.schema(dict.fromkeys(names, pa.string())))
                remainder = unparsed_text.encode()
            line_offset += block.data.count(lenient_parser.newline.encode(), 0, len(block.data) - len(remainder))
            yield RowBatch(file.name, dict(zip(names, table.columns, strict=True)), len(table))


def _iter_blocks(stream: IO[str]) -> Iterator[_Block]:
    """Yield blocks of about `BLOCK_SIZE` characters that end at a record boundary where one can be identified."""
    remainder, is_last = b"", False
    while not is_last:
        text = stream.read(BLOCK_SIZE)
        is_last = len(text) < BLOCK_SIZE
        data = remainder + text.encode() + stream.readline(MAX_LINE_CHARACTERS).encode()
        end = len(data) if is_last else _find_record_boundary(data)
        remainder = data[end:]
        yield _Block(data[:end], is_last)


def _find_record_boundary(data: bytes) -> int:
    """Return the offset of the last line end that is outside a quoted field. The search stops after 64 KiB."""
    end, quote_count = len(data), np.count_nonzero(np.frombuffer(data, np.uint8) == ord('"'))
    while quote_count % 2 and len(data) - end < 1 << 16:
        line_start = data.rfind(b"\n", 0, end - 1) + 1
        quote_count -= data.count(b'"', line_start, end)
        end = line_start
    return end


def _parse_with_arrow(data: bytes, separator: str, names: list[str]) -> pa.Table | None:
    """Parse a block, or return None unless every row is complete and every quote delimits a field or is doubled."""
    byte_values = np.frombuffer(b"\n" + data + b"\n", np.uint8)
    quote_offsets = np.flatnonzero(byte_values == ord('"'))
    # These are the bytes before each opening quote and after each closing quote.
    adjacent_bytes = np.concatenate([byte_values[quote_offsets[::2] - 1], byte_values[quote_offsets[1::2] + 1]])
    if len(quote_offsets) % 2 or not np.isin(adjacent_bytes, list(f'{separator}"\r\n'.encode())).all():
        return None
    try:
        return pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(column_names=names, block_size=len(data) + 1, use_threads=False),
            pyarrow.csv.ParseOptions(delimiter=separator, newlines_in_values=True, ignore_empty_lines=len(names) > 1),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
    except pa.ArrowInvalid:
        return None


class _LenientParser:
    """A parser for files that were written without a CSV library, with unescaped quotes and unquoted line breaks."""

    def __init__(self, source_name: str, separator: str, column_count: int, header_line: str) -> None:
        self.source_name, self.separator, self.column_count = source_name, separator, column_count
        self.newline = "\r" if header_line.endswith("\r") else "\n"
        # In a padded file, a space follows every separator and is not part of the value.
        self.is_padded = 0 < header_line.count(separator) == header_line.count(f"{separator} ")
        # Code fences are skipped. Blank lines are skipped too, except in a single column, where they are rows.
        self.ignored_lines = ("```", "") if column_count > 1 else ("```",)
        escaped_separator = re.escape(separator)
        terminator = rf"(?P<terminator>{escaped_separator}|\r\n|\n|\r|\Z)"
        padding = " ?" if self.is_padded else ""
        self.field_pattern = re.compile(
            rf'(?: *"(?P<quoted>(?:[^"]++|"")*+)" *'
            rf'|{padding}"(?P<unescaped>[^\t\r\n]{{0,30000}}?)"'
            rf"|{padding}(?P<unquoted>[^{escaped_separator}\r\n]*+)){terminator}"
        )

    def parse_block(self, block: str, line_offset: int, is_last: bool) -> tuple[list[list[str | None]], str]:
        """Return the rows of `block`, and its unparsed end, which the caller prepends to the next block.

        `line_offset` is the number of lines before `block`, for error messages. Short rows are padded with None.
        """
        rows: list[list[str | None]] = []
        position, stop = 0, len(block) - (0 if is_last else MAX_FIELD_CHARACTERS)
        while position < stop:
            values, end = self._parse_record(block, position)
            if any(value.strip() for value in values[self.column_count :]):
                line_number = line_offset + block.count(self.newline, 0, position) + 1
                raise UserError(
                    f"{self.source_name}, line {line_number}, has {len(values)} fields "
                    f"but the header has {self.column_count}.",
                    value=len(values),
                    hint=f"Enclose text that contains {self.separator!r} in double quotes.",
                )
            if len(values) > 1 or block[position:end].strip() not in self.ignored_lines:
                rows.append([*values[: self.column_count], *[None] * (self.column_count - len(values))])
            position = end
        return rows, block[position:]

    def _parse_record(self, block: str, position: int) -> tuple[list[str], int]:
        """Return the values and end offset of the record at `position`.

        A line with too few fields is joined with the following lines if together they form exactly one row.
        """
        first_line = values, end = self._parse_line(block, position)
        for _ in range(MAX_CONTINUATION_LINES):
            if len(values) >= self.column_count or end == len(block) or not any(map(str.strip, values)):
                break
            line_break = "\r\n" if block.endswith("\r\n", 0, end) else block[end - 1]
            next_values, end = self._parse_line(block, end)
            if len(next_values) == self.column_count and len(values) == 1 and line_break.endswith(self.newline):
                return first_line  # The next line is a complete row, so it does not continue this one.
            values = [*values[:-1], values[-1] + line_break + next_values[0], *next_values[1:]]
        if len(values) != self.column_count:
            return first_line
        # In a file with LF line endings, a lone carriage return can be part of the last column's value.
        while self.newline == "\n" and block[end - 1] == "\r" and end < len(block):
            next_values, next_end = self._parse_line(block, end)
            if len(next_values) > 1:
                break
            values[-1], end = f"{values[-1]}\r{next_values[0]}", next_end
        return values, end

    def _parse_line(self, block: str, position: int) -> tuple[list[str], int]:
        """Return the values from `position` to the next unquoted line break, and the offset after that break."""
        values = []
        for match in self.field_pattern.finditer(block, position):
            quoted, unescaped, unquoted, terminator = match.groups()
            values.append(quoted.replace('""', '"') if quoted is not None else unescaped or unquoted or "")
            if len(values[-1]) > MAX_FIELD_CHARACTERS:
                raise build_field_length_error(self.source_name)
            if terminator != self.separator:
                break
        return values, match.end()
