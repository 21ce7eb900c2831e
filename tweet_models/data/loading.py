"""Load a data source as a `PostTable` for the classifier, or stream it as documents for the language model."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, groupby
from typing import TYPE_CHECKING, NamedTuple, Self, Unpack, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tweet_models.arguments import DataSource, PathLike, ReadKwargs, ReadOptions
from tweet_models.data.arrow_utils import match_regex, replace_empty_with_null, to_dataset
from tweet_models.data.parsers.dates import ParsedDates, infer_date_orders, to_timestamps
from tweet_models.data.platforms import X, detect_platform
from tweet_models.data.readers.dispatch import read_batches
from tweet_models.data.readers.files import find_files
from tweet_models.data.schema.aliases import FIELD_ALIASES, PAIR_FIELDS, normalize_column_name
from tweet_models.data.schema.attachments import read_attachments
from tweet_models.data.schema.detection import (
    build_detection_notes,
    detect_analytics_layout,
    detect_author_column,
    detect_date_column,
    detect_likes_column,
    detect_network_column,
    detect_text_columns,
    extract_names,
    format_account_count_note,
    reject_unnamed_counts,
)
from tweet_models.data.schema.fields import (
    PRIVACY_FIELDS,
    detect_id_column,
    extract_ids,
    extract_private_flags,
    extract_reply_flags,
    extract_repost_flags,
    extract_texts,
    iter_text_batches,
)
from tweet_models.data.schema.profiling import RawTable
from tweet_models.data.table import PostTable
from tweet_models.exceptions import Message, UserError

if TYPE_CHECKING:
    from datasets import Dataset

logger = logging.getLogger(__name__)

# `load_tweets` adds this column, so that its result can be loaded again without losing the file of each row.
FILE_ID_COLUMN = "file_number"
# The number of evenly spaced rows from which a file's platform is detected.
PLATFORM_SAMPLE_SIZE = 300
# The fields whose columns are retained when loading posts.
POST_FIELDS = [field for field in FIELD_ALIASES if field not in PAIR_FIELDS]
# The fields that identify reposts and private posts, which are excluded from documents.
DOCUMENT_FIELDS = ("repost", "maybe_repost", "kind", *PRIVACY_FIELDS)


@dataclass(frozen=True)
class FileInfo:
    """The result of column detection for one file."""

    name: str
    columns: dict[str, str]  # the column name of each detected field
    notes: dict[str, str]  # detection warnings by field; one that refers to a parameter is a `Message`
    has_time_of_day: bool = False
    platform: str | None = None  # a key of `PLATFORMS`


class ParsedFile(NamedTuple):
    """The posts of one file, before its dates are converted to timestamps."""

    posts: PostTable  # `file_ids` is -1 unless the file has a `FILE_ID_COLUMN`
    dates: ParsedDates | None  # separate from `posts`, because other files may determine the day and month order
    info: FileInfo


@dataclass(frozen=True)
class LoadedData:
    """Every record of a data source, unfiltered, and the detected columns of each of its files."""

    posts: PostTable
    files: list[FileInfo]

    @classmethod
    def concat(cls, sources: Sequence[LoadedData]) -> Self:
        """Concatenate `sources`, offsetting each one's file IDs by the number of files before it."""
        tables: list[PostTable] = []
        files: list[FileInfo] = []
        for source in sources:
            tables.append(replace(source.posts, file_ids=source.posts.file_ids + len(files)))
            files += source.files
        return cls(PostTable.concat(tables), files)


class DocumentBatch(NamedTuple):
    """Consecutive documents of one file."""

    texts: list[str]
    is_plain_text: bool  # true for the lines of a text file, false for posts
    private_texts: Sequence[str] = ()  # the private posts that were excluded from `texts`


def load_tweets(data: DataSource, *, label_column: str | None = None, **options: Unpack[ReadKwargs]) -> "Dataset":  # noqa: UP037
    """Load posts in any supported format into a `Dataset`, without filtering them.

    Args:
        data: A file or directory path, a `DataFrame`, a `Dataset`, a list of records, or a list of these.
        label_column: A column to include as strings under its original name. A standard column of the same name
            gets the prefix `post_`.
        **options: The fields of `ReadOptions`.

    Returns:
        One row per record, with the columns `text`, `likes`, `created_at`, `author`, `network`, `id`,
        `edit_version`, `attachments`, `is_repost`, `is_reply`, `visibility` and `file_number`.

    Raises:
        UserError: If an option is invalid, or `data` cannot be read, has no rows or lacks a required column.
    """
    posts = load_data(data, ReadOptions(**options), label_column).posts
    columns = {
        "text": posts.texts,
        "likes": posts.likes,
        "created_at": posts.dates,
        "author": posts.authors,
        "network": posts.networks,
        "id": posts.ids,
        "edit_version": posts.versions,
        "attachments": posts.attachments,
        "is_repost": posts.is_repost,
        "is_reply": posts.is_reply,
        "visibility": pc.if_else(posts.is_private, "private", None),
        FILE_ID_COLUMN: posts.file_ids,
    }
    if label_column:
        columns = {f"post_{name}" if name == label_column else name: column for name, column in columns.items()}
        columns[label_column] = posts.raw_labels
    return to_dataset(pa.table(columns))


def load_data(data: DataSource, options: ReadOptions, label_column: str | None = None) -> LoadedData:
    """Parse every file of `data` into one table, and log the detection notes as warnings."""
    files = [_parse_file(table, options, label_column) for table in _read_raw_tables(data, options, label_column)]
    date_orders = infer_date_orders([file.dates for file in files], options.date_order)
    tables = []
    for file_index, (file, date_order) in enumerate(zip(files, date_orders, strict=True)):
        file_ids = np.where(file.posts.file_ids < 0, file_index, file.posts.file_ids).astype(np.int32)
        dates = to_timestamps(file.dates, date_order) if file.dates else file.posts.dates
        tables.append(replace(file.posts, dates=dates, file_ids=file_ids))
    file_infos = [file.info for file in files]
    # A note that applies to many files, such as sixty monthly exports, is logged once with the first file's name.
    file_names_by_note = {note: info.name for info in reversed(file_infos) for note in info.notes.values()}
    for note, file_name in file_names_by_note.items():
        logger.warning(Message("{}: {}", file_name, note))
    return LoadedData(PostTable.concat(tables), file_infos)


def _read_raw_tables(data: DataSource, options: ReadOptions, label_column: str | None) -> list[RawTable]:
    """Return the unparsed columns of each file that has rows, or raise a `UserError` if no file has any."""
    named_columns = [options.text_column, options.likes_column, options.date_column, options.author_column]
    named_columns = [None if name == "none" else name for name in named_columns] + [label_column]
    tables = [
        RawTable.from_batches(batches, POST_FIELDS, [*named_columns, FILE_ID_COLUMN]).drop_non_post_rows()
        for batches in read_batches(data, named_columns=named_columns)
    ]
    if non_empty_tables := [table for table in tables if len(table)]:
        return non_empty_tables
    source_name = tables[0].source_name if tables else "The input"
    raise UserError(f"{source_name} has no rows of posts.", hint="Export the data again.")


def _parse_file(table: RawTable, options: ReadOptions, label_column: str | None) -> ParsedFile:
    """Detect the column of each field in `table`, and parse its values."""
    columns_by_field = {"text": detect_text_columns(table, options.text_column)}
    posts = _parse_texts_and_flags(table, columns_by_field["text"])
    if name := detect_author_column(table, options.author_column, posts.texts):
        columns_by_field["author"] = [name]
        posts = replace(posts, authors=extract_names(table, name))
    if options.author_column != "none" and (name := detect_network_column(table, has_authors=posts.has_authors)):
        columns_by_field["network"] = [name]
        posts = replace(posts, networks=extract_names(table, name))
    likes_column = detect_likes_column(table, options.likes_column, posts)
    if likes_column.name:
        columns_by_field["likes"] = [likes_column.name]
        posts = replace(posts, likes=likes_column.values)
    if name := detect_id_column(table):
        columns_by_field["id"] = [name]
        ids, versions = extract_ids(table, name)
        posts = replace(posts, ids=ids, versions=versions)
    if label_column:
        columns_by_field["label"] = [name := table.resolve_column(label_column, "label_column")]
        posts = replace(posts, raw_labels=replace_empty_with_null(pc.utf8_trim_whitespace(table[name])))
    assigned_columns = list(chain(*columns_by_field.values()))
    date_column = detect_date_column(table, options.date_column, posts, assigned_columns=assigned_columns)
    if date_column:
        columns_by_field["date"] = date_column.names

    notes = build_detection_notes(table, columns_by_field, options)
    if "text" in notes and not (likes_column.name or label_column):
        reject_unnamed_counts(table)
    if likes_column.rejected_name:
        notes["likes"] = format_account_count_note(likes_column.rejected_name)
    # The date and time columns of a date are combined, whereas several text columns are alternatives.
    columns = {field: (" + " if field == "date" else " or ").join(names) for field, names in columns_by_field.items()}
    has_time_of_day = bool(date_column and date_column.has_time_of_day)
    info = FileInfo(table.source_name, columns, notes, has_time_of_day, _detect_file_platform(table, posts))
    return ParsedFile(posts, date_column.dates if date_column else None, info)


def _detect_file_platform(table: RawTable, posts: PostTable) -> str | None:
    """Return the platform that the network column, the permalinks, the column names or the links indicate."""
    if detect_analytics_layout(table):
        return X.name
    rows = np.linspace(0, len(posts) - 1, min(len(posts), PLATFORM_SAMPLE_SIZE), dtype=int)

    def sample_columns(names: Sequence[str]) -> list[str]:
        return [value for name in names for value in table[name].take(rows).to_pylist() if value]

    networks = sample_columns(table.find_candidates("network")[:1])
    permalinks = sample_columns(table.find_candidates("permalink")[:1] or table.find_candidates("id")[:1])
    column_names = list(map(normalize_column_name, table.all_column_names))
    return detect_platform(posts.texts.take(rows).to_pylist(), column_names, permalinks, networks)


def _parse_texts_and_flags(table: RawTable, text_columns: list[str]) -> PostTable:
    """Return posts with their texts, attachments, file IDs, and repost, reply and privacy flags."""
    texts = extract_texts(table, text_columns)
    is_repost = extract_repost_flags(table, texts)
    return replace(
        PostTable.from_texts(texts),
        is_repost=is_repost,
        is_reply=extract_reply_flags(table, texts) & ~is_repost,
        is_private=extract_private_flags(table),
        attachments=read_attachments(table, texts, text_columns),
        file_ids=_extract_file_ids(table),
    )


def _extract_file_ids(table: RawTable) -> np.ndarray:
    """Return the values of `FILE_ID_COLUMN`, or -1 if it is absent or not all integers of at most nine digits."""
    if FILE_ID_COLUMN in table.column_names and not pc.any(match_regex(table[FILE_ID_COLUMN], r"^$|\D|.{10}")).as_py():
        return table[FILE_ID_COLUMN].cast(pa.int32()).fill_null(-1).to_numpy()
    return np.full(len(table), -1, np.int32)


def iter_documents(data: DataSource, text_column: str | None = None) -> Iterator[str]:
    """Yield each line of plain text and each post, except for blank texts, private posts and reposts."""
    for batch in iter_document_batches(data, text_column):
        yield from batch.texts


def iter_document_batches(data: DataSource, text_column: str | None) -> Iterator[DocumentBatch]:
    """Yield the documents of `iter_documents` in batches, which also list the excluded private posts."""
    for file_batches in read_batches(data, named_columns=[text_column]):
        for is_plain_text, batches in groupby(file_batches, key=lambda batch: batch.is_plain_text):
            if is_plain_text:  # Lines bypass the length limit of table fields, because one line may be a whole book.
                for batch in batches:
                    yield DocumentBatch(_drop_blank_texts(cast(list[str], batch.columns["text"])), is_plain_text=True)
            else:
                for text_batch in iter_text_batches(batches, text_column, DOCUMENT_FIELDS):
                    yield _select_public_original_posts(text_batch.raw_table, text_batch.texts)


def _select_public_original_posts(table: RawTable, texts: pa.ChunkedArray) -> DocumentBatch:
    is_private = extract_private_flags(table)
    kept_texts = texts.filter(~is_private & ~extract_repost_flags(table, texts)).to_pylist()
    return DocumentBatch(
        _drop_blank_texts(kept_texts), is_plain_text=False, private_texts=texts.filter(is_private).to_pylist()
    )


def _drop_blank_texts(texts: list[str]) -> list[str]:
    return [text for text in texts if text.strip()]


def read_vocabulary(path: PathLike) -> list[str]:
    """Return the first word of each non-blank line, so that a word list with counts is accepted too."""
    with find_files(path)[0].open_text() as stream:
        return [line.split()[0] for line in stream if line.strip()]
