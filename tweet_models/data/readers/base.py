"""`RowBatch`, which every reader produces, and the input limits that the readers enforce."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tweet_models.exceptions import UserError

# Each limit is far above what a real file needs. docs/data.md lists them.
MAX_FIELD_CHARACTERS = 1_000_000
MAX_COLUMNS = 16_384  # Excel's column limit.
# A sheet is held in memory from its first cell to its last, blank cells included, at 32 bytes or more per cell.
MAX_SHEET_CELLS = 20_000_000
MAX_JSON_DEPTH = 100
MAX_JSON_FIELDS = 2_000
MAX_UNPACKED_BYTES = 4 << 30
# Deflate compresses real files by a factor of 3 to 30.
MAX_COMPRESSION_RATIO = 200
# Data up to this unpacked size is harmless, so its compression ratio is not checked.
RATIO_EXEMPT_BYTES = 64 << 20

type Column = list[object] | pa.ChunkedArray
# One row, keyed by column name. The values of a JSON record can be nested.
Record = dict[str, Any]


@dataclass(frozen=True)
class RowBatch:
    """Consecutive rows of one data source, stored by column.

    Attributes:
        source_name: The name that messages use for the source.
        columns: The values by column name. A nested JSON field has a dotted name, such as `user.name`.
        row_count: The number of rows.
        records: The original rows, if `columns` was flattened from nested records.
        is_plain_text: Whether the rows are the lines of a text file that is not a table.
    """

    source_name: str
    columns: dict[str, Column]
    row_count: int
    records: list[Record] | None = None
    is_plain_text: bool = False

    def get_strings(self, name: str) -> pa.ChunkedArray:
        """Return the column `name` as strings, so that no library infers a type. A missing value is null."""
        column = self.columns[name]
        strings = _convert_list_to_strings(column) if isinstance(column, list) else _convert_arrow_to_strings(column)
        max_bytes = pc.max(pc.binary_length(strings)).as_py() or 0  # An upper bound on the character count.
        if max_bytes > MAX_FIELD_CHARACTERS and pc.max(pc.utf8_length(strings)).as_py() > MAX_FIELD_CHARACTERS:
            raise build_field_length_error(self.source_name)
        return strings

    def to_records(self) -> list[Record]:
        """Return the rows as dicts, with their original nesting."""
        if self.records is not None:
            return self.records
        columns = [column if isinstance(column, list) else column.to_pylist() for column in self.columns.values()]
        return [dict(zip(self.columns, row, strict=True)) for row in zip(*columns, strict=True)]


def build_field_length_error(source_name: str) -> UserError:
    """Return the error for a value of more than `MAX_FIELD_CHARACTERS` characters."""
    return UserError(
        f"{source_name} has a field longer than the limit of {MAX_FIELD_CHARACTERS:,} characters.",
        hint="Check for an unclosed quotation mark, or shorten the field.",
    )


def check_unpacked_size(source_name: str, *, unpacked_bytes: int, packed_bytes: int) -> None:
    """Reject a decompression bomb, by its unpacked size or its compression ratio."""
    if unpacked_bytes > min(MAX_UNPACKED_BYTES, max(RATIO_EXEMPT_BYTES, MAX_COMPRESSION_RATIO * packed_bytes)):
        raise UserError(
            f"{source_name} unpacks to more than the limit ({MAX_UNPACKED_BYTES >> 30} GiB, or "
            f"{MAX_COMPRESSION_RATIO} times its compressed size): at least {unpacked_bytes:,} bytes "
            f"from {packed_bytes:,}.",
            value=unpacked_bytes,
            hint="If the file is valid, extract it or save it as CSV, and use the result.",
        )


def deduplicate_column_names(header: Sequence[str]) -> list[str]:
    """Make column names unique by appending the 1-based position to each duplicate: `text`, `text (2)`."""
    names: dict[str, None] = {}
    for position, name in enumerate(header, start=1):
        names[f"{name} ({position})" if name in names else name] = None
    return list(names)


def convert_integral_float(value: object) -> object:
    """Convert a float that is exactly an integer to `int`, because workbooks and pandas store counts as floats."""
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 2**53 else value


def to_text(value: object) -> str | None:
    """Convert a cell value to a string that is valid in UTF-8. Containers become JSON, and None stays None."""
    match value:
        case None:
            return None
        case str():  # A truncated post can end in a lone surrogate, which UTF-8 cannot encode.
            return value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        case dict() | list():
            return to_text(json.dumps(value, ensure_ascii=False, default=str))
        case np.ndarray():  # pandas represents an Arrow list as an array, whose `str` omits the middle elements.
            return to_text(value.tolist())
        case _:
            return str(convert_integral_float(value))


def _convert_list_to_strings(values: list[object]) -> pa.ChunkedArray:
    value_types = set(map(type, values)) - {type(None)}
    try:
        if value_types in ({str}, {int}):
            return pa.chunked_array([values]).cast(pa.string())
    except UnicodeEncodeError, OverflowError:
        pass
    # The fields of a nested object have separate columns, so a placeholder that marks its presence is enough.
    texts = ['{"…"}' if isinstance(value, dict) and value else to_text(value) for value in values]
    return pa.chunked_array([texts], pa.string())


def _convert_arrow_to_strings(values: pa.ChunkedArray) -> pa.ChunkedArray:
    if pa.types.is_nested(values.type) or pa.types.is_binary(values.type):
        return _convert_list_to_strings(values.to_pylist())
    return values.cast(pa.string())
