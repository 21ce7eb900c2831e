"""Read XLSX, XLS and ODS workbooks with calamine.

A workbook is measured before it is loaded, because a few bytes can describe more cells than fit in memory.
"""

import io
import re
import zipfile
from collections.abc import Iterator, Sequence
from typing import IO, NamedTuple
from xml.etree.ElementTree import Element, ParseError, iterparse

from tweet_models.data.readers.base import (
    MAX_SHEET_CELLS,
    RowBatch,
    check_unpacked_size,
    convert_integral_float,
    deduplicate_column_names,
    to_text,
)
from tweet_models.data.readers.csv_reader import HEADER_SEARCH_ROWS, detect_header
from tweet_models.data.readers.files import BLOCK_SIZE, InputFile
from tweet_models.exceptions import UserError

# Captures the column letters and row number of an XLSX cell that has content and not only formatting.
XLSX_CELL_PATTERN = re.compile(rb"""\sr=["']([A-Z]{1,3})(\d{1,9})["'][^<>/]*>""")
# Captures an XLSX cell's index into the shared string table.
XLSX_SHARED_STRING_PATTERN = re.compile(rb"""\st=["']s["'][^<>]*>\s*<(?:\w+:)?v>(\d{1,9})<""")
ODS_TABLE_NAMESPACE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
# The memory that a string occupies in addition to its characters.
STRING_OVERHEAD_BYTES = 64


class SheetSize(NamedTuple):
    """The extent of a sheet's non-empty cells, and the size of its text with every repetition expanded."""

    row_count: int
    column_count: int
    text_bytes: int


def read_workbook(file: InputFile, named_columns: Sequence[str]) -> RowBatch:
    """Read the visible sheet with the best header (on a tie, the most rows), and all others with that header."""
    tables = []
    for rows in filter(None, _load_sheets(file)):
        first_rows = [[(to_text(cell) or "").strip() for cell in row] for row in rows[:HEADER_SEARCH_ROWS]]
        header = detect_header(first_rows, named_columns)
        tables.append((header.score, header.names, rows[header.rows_above_data :]))
    _, best_names, _ = max(tables, key=lambda table: (table[0], len(table[2])), default=(0, [], []))
    data_rows = [row for _, names, rows in tables if names == best_names for row in rows]
    column_names = deduplicate_column_names(best_names)
    columns = {name: [convert_integral_float(row[i]) for row in data_rows] for i, name in enumerate(column_names)}
    return RowBatch(file.name, dict(columns), len(data_rows))


def _load_sheets(file: InputFile) -> list[list[Sequence[object]]]:
    """Return the rows of each visible sheet. A damaged workbook raises `OSError`."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    content = file.read_bytes(-1)
    _check_workbook_size(file.name, content)
    try:
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(content))
        names = [sheet.name for sheet in workbook.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible]
        sheets = (workbook.get_sheet_by_name(name, load_merged_cells=False) for name in names)
        return [_drop_trailing_blank_rows(list(sheet.iter_rows())) for sheet in sheets]
    except CalamineError as error:
        raise OSError(error) from error


def _drop_trailing_blank_rows(rows: list[Sequence[object]]) -> list[Sequence[object]]:
    """Remove the blank rows at the end, which a single cell of whitespace far below the data adds to a sheet."""
    while rows and not any(str(cell).strip() for cell in set(rows[-1])):
        rows.pop()
    return rows


def _check_workbook_size(source_name: str, content: bytes) -> None:
    """Raise a `UserError` if an XLSX or ODS workbook exceeds the limit on cells or on unpacked size."""
    if not zipfile.is_zipfile(io.BytesIO(content)):  # XLS is not a zip, and allows at most 17 million cells per sheet.
        return
    archive = zipfile.ZipFile(io.BytesIO(content))
    measure_sheets = _measure_ods_sheets if "content.xml" in archive.namelist() else _measure_xlsx_sheets
    try:
        sizes = list(measure_sheets(archive))
    except (ParseError, ValueError) as error:
        raise OSError(error) from error
    if (cell_count := sum(size.row_count * size.column_count for size in sizes)) > MAX_SHEET_CELLS:
        largest = max(sizes, key=lambda size: size.row_count * size.column_count)
        raise UserError(
            f"{source_name} spans more than the limit of {MAX_SHEET_CELLS:,} cells: "
            f"a sheet extends to row {largest.row_count:,} and column {largest.column_count:,}.",
            value=cell_count,
            hint="Delete any cells outside the table of posts, or save the table as CSV.",
        )
    check_unpacked_size(source_name, unpacked_bytes=sum(size.text_bytes for size in sizes), packed_bytes=len(content))


def _measure_xlsx_sheets(archive: zipfile.ZipFile) -> Iterator[SheetSize]:
    members = [member for member in archive.namelist() if member.lower().endswith(".xml")]
    shared_strings = b"".join(archive.read(member) for member in members if "sharedstrings" in member.lower())
    string_sizes = dict(enumerate(map(len, re.split(rb"<(?:\w+:)?si\b", shared_strings)[1:])))
    for member in members:
        if "worksheets/" in member.lower():
            with archive.open(member) as stream:
                yield _measure_xlsx_sheet(stream, string_sizes)


def _measure_xlsx_sheet(stream: IO[bytes], string_sizes: dict[int, int]) -> SheetSize:
    """Measure a sheet with regular expressions, because parsing its XML would take longer than loading it.

    `string_sizes` maps the index of each shared string to its size in bytes.
    """
    row_count = column_count = text_bytes = 0
    overlap = b""  # Blocks overlap, so that a cell that is split at the end of one block is complete in the next.
    while block := stream.read(BLOCK_SIZE):
        block, overlap = overlap + block, block[-200:]
        if references := XLSX_CELL_PATTERN.findall(block):
            column_letters, row_numbers = map(set, zip(*references, strict=True))
            row_count = max(row_count, *map(int, row_numbers))
            column_count = max(column_count, *map(_parse_column_letters, column_letters))
        text_bytes += sum(string_sizes.get(int(index), 0) for index in XLSX_SHARED_STRING_PATTERN.findall(block))
    return SheetSize(row_count, column_count, text_bytes)


def _parse_column_letters(letters: bytes) -> int:
    """Convert a column reference to its 1-based number: A is 1, and AA is 27."""
    return sum((letter - ord("A") + 1) * 26**power for power, letter in enumerate(reversed(letters)))


def _measure_ods_sheets(archive: zipfile.ZipFile) -> Iterator[SheetSize]:
    """Measure each sheet up to its last non-empty cell, because sheets often end in a million blank rows."""
    size, row_number = SheetSize(0, 0, 0), 0
    with archive.open("content.xml") as stream:
        for _, element in iterparse(stream):
            if element.tag == f"{ODS_TABLE_NAMESPACE}table-row":
                repeat_count = int(element.get(f"{ODS_TABLE_NAMESPACE}number-rows-repeated", 1))
                row_number += repeat_count
                width, row_bytes = _measure_ods_row(element)
                if width:
                    text_bytes = size.text_bytes + repeat_count * row_bytes
                    size = SheetSize(row_number, max(size.column_count, width), text_bytes)
                element.clear()
            elif element.tag == f"{ODS_TABLE_NAMESPACE}table":
                yield size
                size, row_number = SheetSize(0, 0, 0), 0


def _measure_ods_row(row: Element) -> tuple[int, int]:
    """Return the number of the last non-empty column of `row`, and the size of its text in bytes."""
    column_number = width = text_bytes = 0
    for cell in row:
        repeat_count = int(cell.get(f"{ODS_TABLE_NAMESPACE}number-columns-repeated", 1))
        column_number += repeat_count
        values = [value for key, value in cell.attrib.items() if key.endswith("value")]
        if len(cell) or values:
            # The element `<text:s text:c="N"/>` expands to N spaces.
            spaces = sum(int(count) for node in cell.iter() for key, count in node.attrib.items() if key.endswith("}c"))
            width = column_number
            text_bytes += repeat_count * (STRING_OVERHEAD_BYTES + spaces + sum(map(len, [*values, *cell.itertext()])))
    return width, text_bytes
