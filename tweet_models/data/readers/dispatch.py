"""Choose the reader for any supported data source, and read the columnar ones: Dataset, DataFrame and Parquet."""

import io
import os
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import IO, TYPE_CHECKING, cast

import pyarrow as pa
import pyarrow.compute as pc

from tweet_models.arguments import DataSource, PathLike
from tweet_models.data.readers.base import MAX_FIELD_CHARACTERS, RowBatch, check_unpacked_size, deduplicate_column_names
from tweet_models.data.readers.csv_reader import NO_SEPARATOR, Dialect, read_delimited, sniff_dialect
from tweet_models.data.readers.files import BLOCK_SIZE, InputFile, find_files, wrap_read_errors
from tweet_models.data.readers.json_reader import JSON_START_PATTERN, attach_sidecar_files, flatten_records, read_json
from tweet_models.data.readers.spreadsheet_reader import read_workbook
from tweet_models.exceptions import UserError
from tweet_models.utils.hub import enforce_hub_timeout

if TYPE_CHECKING:
    from datasets import Dataset, DatasetDict
    from pandas import DataFrame

RECORDS_SOURCE_NAME = "the records"  # how messages refer to a list of dicts
HUB_DATASET_PREFIX = "hf:"
ROWS_PER_BATCH = 20_000
# Delta-encoded Parquet strings can't be read as a dictionary, so their size is measured in small batches.
DELTA_ROWS_PER_BATCH = 16
SNIFF_CHARACTERS = 100_000  # the length of the prefix from which a text file's format is detected
TABLE_SUFFIXES = {".csv", ".tsv", ".tab"}
JSON_SUFFIXES = {".json", ".jsonl", ".ndjson", ".js"}
PARQUET_MAGIC = b"PAR1"
WORKBOOK_MAGICS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")  # zip (XLSX, ODS) and OLE2 (XLS)


def read_batches(data: DataSource, *, named_columns: Sequence[str | None] = ()) -> Iterator[Iterator[RowBatch]]:
    """Yield an iterator of row batches for each file or table in `data`.

    `named_columns` are the column names that the user specified, which identify the header row of a file.
    """
    items = list(data) if isinstance(data, list | tuple) else [data]
    if isinstance(data, list | tuple) and data and isinstance(data[0], dict):
        yield iter([flatten_records(RECORDS_SOURCE_NAME, list(data))])
    elif all(map(_is_path_or_stream, items)):
        sources = cast(list[PathLike | IO[bytes]], items)
        for file in attach_sidecar_files([file for source in sources for file in find_files(source)]):
            yield _read_file(file, [name for name in named_columns if name])
    elif isinstance(data, list | tuple):
        for item in data:
            yield from read_batches(item, named_columns=named_columns)
    elif isinstance(data, str):
        yield from read_batches(_load_hub_dataset(data))
    elif isinstance(data, dict):  # a DatasetDict
        yield from read_batches(list(data.values()))
    elif hasattr(data, "with_format"):
        yield read_dataset(data)
    elif hasattr(data, "iloc"):
        yield iter([_read_dataframe(data)])
    else:
        hint = "Provide a path, a Dataset or a DataFrame."
        raise UserError(f"Data of type {type(data).__name__} can't be read.", value=data, hint=hint)


def _is_path_or_stream(data: object) -> bool:
    is_hub_dataset = isinstance(data, str) and data.startswith(HUB_DATASET_PREFIX)
    return isinstance(data, str | os.PathLike | io.BufferedIOBase) and not is_hub_dataset


def _read_file(file: InputFile, named_columns: Sequence[str]) -> Iterator[RowBatch]:
    """Read `file` as Parquet, a workbook or text, according to its magic number."""
    with wrap_read_errors(file.name):
        magic = file.read_bytes(4)
        if magic == PARQUET_MAGIC:
            yield from _read_parquet(file)
        elif magic in WORKBOOK_MAGICS:
            yield read_workbook(file, named_columns)
        else:
            yield from _read_text_file(file, named_columns)


def _read_text_file(file: InputFile, named_columns: Sequence[str]) -> Iterator[RowBatch]:
    """Read `file` as JSON, a delimited table or one text per line, according to its first characters."""
    with file.open_text() as stream:
        prefix = stream.read(SNIFF_CHARACTERS) + stream.readline(MAX_FIELD_CHARACTERS)
    if not prefix.strip():
        raise UserError(f"{file.name} is empty.", value=file.name, hint="Export it again.")
    undecodable_count = prefix.count("\ufffd") + prefix.count("\0")
    if undecodable_count > len(prefix) / 20 + 5 or prefix.startswith("%PDF"):
        hint = "Provide a CSV, JSON, Excel or Parquet export."
        raise UserError(f"{file.name} is not a text file.", value=file.name, hint=hint)
    if JSON_START_PATTERN.match(prefix) or file.suffix in JSON_SUFFIXES:
        return read_json(file)
    dialect = sniff_dialect(prefix, named_columns)
    return read_delimited(file, dialect) if _is_delimited_table(file, dialect) else _read_lines(file)


def _is_delimited_table(file: InputFile, dialect: Dialect) -> bool:
    """Distinguish a table from prose with commas. Without a table suffix, it needs an unambiguous header."""
    header = dialect.header
    if file.suffix in TABLE_SUFFIXES:
        return True
    if header.is_confirmed:
        return all(len(name.split()) <= 4 for name in header.names) or header.score > 2
    if dialect.lines_above_data != 1 or not header.score:
        return False
    if dialect.separator == NO_SEPARATOR:
        return header.names == ["text"] and file.suffix != ".txt"
    return dialect.separator == "\t" or (file.suffix != ".txt" and header.score > 1)


def _read_lines(file: InputFile) -> Iterator[RowBatch]:
    """Read each line of `file` as a row with the single column `text`."""
    with file.open_text() as stream:
        while lines := stream.readlines(BLOCK_SIZE):
            texts = [line.rstrip("\r\n") for line in lines]
            yield RowBatch(file.name, {"text": texts}, len(texts), is_plain_text=True)


def _load_hub_dataset(name: str) -> DatasetDict:
    """Load `hf:NAMESPACE/NAME`. `datasets` falls back to its cache if the Hub is unreachable."""
    import datasets

    try:
        with enforce_hub_timeout():
            return datasets.load_dataset(name.removeprefix(HUB_DATASET_PREFIX))
    except (OSError, ValueError, datasets.exceptions.DatasetsError) as error:
        is_denied = isinstance(error, datasets.exceptions.DatasetNotFoundError)  # This includes a gated data set.
        hint = "Check the name and your access to it: hf auth login" if is_denied else "Check your connection."
        raise UserError(f"{name} can't be loaded ({error}).", value=name, hint=hint) from error


def read_dataset(dataset: Dataset) -> Iterator[RowBatch]:
    """Yield the rows of `dataset`, with `ClassLabel` ids replaced by their names."""
    for table in dataset.with_format("arrow").iter(ROWS_PER_BATCH):
        batch = _convert_arrow_table("the data set", table)
        for column, feature in dataset.features.items():
            if label_names := getattr(feature, "names", None):  # a ClassLabel, in which -1 means unlabeled
                label_ids = table[column].to_pylist()
                batch.columns[column] = [None if i is None or i < 0 else label_names[i] for i in label_ids]
            elif label_names := getattr(getattr(feature, "feature", None), "names", None):  # a list of ClassLabel
                id_lists = table[column].to_pylist()
                batch.columns[column] = [ids and [label_names[i] for i in ids if i >= 0] for ids in id_lists]
        yield batch


def _read_dataframe(dataframe: DataFrame) -> RowBatch:
    """Convert `dataframe` to one batch. A named index becomes a column, and missing values become None."""
    dataframe = dataframe.reset_index(drop=dataframe.index.name is None)
    column_names = deduplicate_column_names([str(name) for name in dataframe.columns])
    columns = [column.tolist() for _, column in dataframe.astype(object).where(dataframe.notna(), None).items()]
    return RowBatch("the DataFrame", dict(zip(column_names, columns, strict=True)), len(dataframe))


def _convert_arrow_table(source_name: str, table: pa.Table) -> RowBatch:
    """Convert `table` to a batch. Struct columns are flattened in the same way as nested JSON records."""
    if any(pa.types.is_struct(column_type) for column_type in table.schema.types):
        return flatten_records(source_name, table.to_pylist())
    columns = dict(zip(deduplicate_column_names(table.column_names), table.columns, strict=True))
    return RowBatch(source_name, columns, len(table))


def _read_parquet(file: InputFile) -> Iterator[RowBatch]:
    """Read a Parquet file after checking its decoded size, as it can store one long string for any number of rows."""
    from pyarrow.parquet import ParquetFile

    try:
        with file.open() as stream:
            for decoded_bytes in accumulate(_iter_decoded_sizes(stream)):
                check_unpacked_size(file.name, unpacked_bytes=decoded_bytes, packed_bytes=file.size)
            for record_batch in ParquetFile(stream).iter_batches(ROWS_PER_BATCH):
                yield _convert_arrow_table(file.name, pa.table(record_batch))
    except pa.ArrowException as error:
        raise OSError(error) from error


def _iter_decoded_sizes(stream: IO[bytes]) -> Iterator[int]:
    """Yield byte counts: the size that the Parquet footer declares, then the size of each batch of strings."""
    from pyarrow.parquet import ParquetFile

    footer = ParquetFile(stream).metadata
    row_groups = [footer.row_group(index) for index in range(footer.num_row_groups)]
    chunks = [group.column(index) for group in row_groups for index in range(group.num_columns)]
    yield sum(chunk.total_uncompressed_size + 8 * chunk.num_values for chunk in chunks)
    string_chunks = [chunk for chunk in chunks if chunk.physical_type == "BYTE_ARRAY"]
    delta_chunks = [chunk for chunk in string_chunks if any(name.startswith("DELTA") for name in chunk.encodings)]
    delta_columns = {chunk.path_in_schema for chunk in delta_chunks}
    dictionary_columns = {chunk.path_in_schema for chunk in string_chunks} - delta_columns
    reader = ParquetFile(stream, read_dictionary=list(dictionary_columns))
    for columns, batch_size in ((dictionary_columns, ROWS_PER_BATCH), (delta_columns, DELTA_ROWS_PER_BATCH)):
        for batch in reader.iter_batches(batch_size, columns=list(columns)) if columns else ():
            yield sum(map(_compute_decoded_size, batch.columns))


def _compute_decoded_size(array: pa.Array) -> int:
    """Return the size of `array` in bytes with its dictionaries expanded, without expanding them."""
    if pa.types.is_dictionary(array.type):
        return pc.sum(pc.binary_length(array.dictionary).take(array.indices)).as_py() or 0
    if pa.types.is_struct(array.type):
        return sum(map(_compute_decoded_size, array.flatten()))
    return _compute_decoded_size(array.values) if pa.types.is_nested(array.type) else array.nbytes
