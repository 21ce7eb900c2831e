"""Resolve a path or stream to input files: walk directories, open zip and gzip archives, and detect encodings."""

import codecs
import gzip
import io
import os
import re
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path, PurePosixPath
from statistics import multimode
from typing import IO, cast

import chardet

from tweet_models.arguments import PathLike
from tweet_models.data.readers.base import check_unpacked_size
from tweet_models.exceptions import UserError

# The bytes, or the characters of a text stream, that a reader processes at a time.
BLOCK_SIZE = 1 << 20
ENCODING_SAMPLE_BYTES = 1 << 16
# The name under which `_decode_as_cp1252` is registered as a codec error handler.
CP1252_FALLBACK = "tweet-models-cp1252-fallback"

GZIP_MAGIC = b"\x1f\x8b"
ZIP_MAGICS = (b"PK\x03\x04", b"PK\x05\x06")
# A zip that has one of these members is an XLSX or ODS workbook.
WORKBOOK_MEMBERS = {"xl/workbook.xml", "META-INF/manifest.xml"}
# The files that are read from a directory or zip.
DATA_SUFFIXES = {".csv", ".tsv", ".tab", ".json", ".jsonl", ".ndjson", ".parquet", ".xlsx", ".xls", ".ods"}
DATA_SUFFIXES |= {".gz", ".zip"}
HIDDEN_PATH_PATTERN = re.compile(r"(^|/)(\.|__MACOSX|~\$)")
# Only these files of an X or Mastodon archive are opened. Its likes and direct messages are not the user's posts.
X_POSTS_PATTERN = re.compile(r"(community-)?tweets?(-part\d+)?\.js", re.IGNORECASE)
# Circle posts, which only chosen accounts can see, are unmarked in `tweets.js`. This file lists them.
X_CIRCLE_PATTERN = re.compile(r"twitter-circle-tweet(-part\d+)?\.js", re.IGNORECASE)
X_SIDECAR_PATTERN = re.compile(rf"(note-tweet(-part\d+)?|account)\.js|{X_CIRCLE_PATTERN.pattern}", re.IGNORECASE)
MASTODON_POSTS_PATTERN = re.compile(r"outbox\.json", re.IGNORECASE)


@dataclass(frozen=True)
class InputFile:
    """A file that can be opened repeatedly, whether it is on disk, in an archive or copied from a pipe.

    Attributes:
        name: The path that messages use for the file.
        open: Returns a new binary stream of the decompressed content.
        size: The size of that content in bytes.
        sidecars: For the posts of an X archive, the files that hold the account, long posts and Circle posts.
    """

    name: str
    open: Callable[[], IO[bytes]]
    size: int
    sidecars: Sequence[InputFile] = ()

    @property
    def suffix(self) -> str:
        """The lowercase extension, ignoring a final `.gz`."""
        return Path(self.name.lower().removesuffix(".gz")).suffix

    @cached_property
    def encoding(self) -> str:
        """The text encoding, detected from the content."""
        with self.open() as stream:
            return _detect_encoding(stream)

    def read_bytes(self, size: int) -> bytes:
        """Return the first `size` bytes, or the whole content if `size` is -1."""
        with self.open() as stream:
            return stream.read(size)

    def open_text(self) -> IO[str]:
        """Open the file as text, without newline translation. Invalid bytes do not raise an error."""
        errors = CP1252_FALLBACK if self.encoding.lower().startswith("utf-8") else "replace"
        return io.TextIOWrapper(self.open(), self.encoding, errors, newline="")


def find_files(source: PathLike | IO[bytes]) -> list[InputFile]:
    """Return the data files in `source`, which is a file, a directory, an archive or a binary stream."""
    if not isinstance(source, str | os.PathLike):
        with wrap_read_errors("The input"):
            return _unpack_file(_copy_to_temporary_file("The input", source))
    path = Path(source).expanduser()
    if not path.exists():
        raise UserError(f"{path} does not exist.", value=str(path), hint="Check the path.")
    with wrap_read_errors(str(path)):
        if path.is_dir():
            file_paths = sorted(entry for entry in path.rglob("*") if entry.is_file())
            entries = {entry.relative_to(path).as_posix(): _make_input_file(entry) for entry in file_paths}
            return _select_data_files(str(path), entries)
        return _unpack_file(_make_input_file(path)) + _find_sibling_circle_files(path)


@contextmanager
def wrap_read_errors(source_name: str) -> Iterator[None]:
    """Convert an I/O or decompression error inside the block to a `UserError` that names `source_name`."""
    try:
        yield
    except (OSError, EOFError, zipfile.BadZipFile, zlib.error, NotImplementedError) as error:
        reason = getattr(error, "strerror", None) or error
        hint = "Download or save the file again."
        raise UserError(f"{source_name} can't be read ({reason}).", value=source_name, hint=hint) from error


def _find_sibling_circle_files(path: Path) -> list[InputFile]:
    """Return the lists of Circle posts beside `path`, if it is the posts file of an extracted X archive."""
    siblings = sorted(path.parent.glob("*")) if X_POSTS_PATTERN.fullmatch(path.name) else []
    return [_make_input_file(sibling) for sibling in siblings if X_CIRCLE_PATTERN.fullmatch(sibling.name)]


def _make_input_file(path: Path) -> InputFile:
    """Wrap a regular file or a named pipe in an `InputFile`."""
    if path.is_file():
        return InputFile(str(path), lambda: path.open("rb"), path.stat().st_size)
    with path.open("rb") as pipe:
        return _copy_to_temporary_file(str(path), pipe)


def _copy_to_temporary_file(name: str, stream: IO[bytes]) -> InputFile:
    """Copy a stream that can be read only once to a temporary file, which lives as long as the `InputFile`."""
    directory = tempfile.TemporaryDirectory()
    with Path(directory.name, "copy").open("wb") as copy:
        shutil.copyfileobj(stream, copy)
        # The lambda's reference to `directory` keeps the temporary directory from being deleted.
        return InputFile(name, lambda: Path(directory.name, "copy").open("rb"), copy.tell())


def _unpack_file(file: InputFile, *, inside_zip: bool = False) -> list[InputFile]:
    """Return the data files in a gzip or zip archive. Any other file, including a workbook, is returned as is."""
    magic = file.read_bytes(4)
    if magic.startswith(GZIP_MAGIC):
        return [_open_gzip(file)]
    if magic not in ZIP_MAGICS:
        return [file]
    archive = zipfile.ZipFile(file.open())
    members = {info.filename: info for info in archive.infolist() if not info.is_dir()}
    if not members.keys().isdisjoint(WORKBOOK_MEMBERS):
        check_unpacked_size(
            file.name, unpacked_bytes=sum(info.file_size for info in members.values()), packed_bytes=file.size
        )
        return [file]
    hint = "Extract the archive and use its contents."
    if inside_zip:
        raise UserError(f"{file.name} is a zip inside a zip, which is not supported.", value=file.name, hint=hint)
    if any(info.flag_bits & 1 for info in members.values()):  # Bit 0 marks an encrypted member.
        raise UserError(f"{file.name} is password-protected.", value=file.name, hint=hint)
    entries = {
        name: InputFile(f"{file.name}/{name}", partial(archive.open, info), info.file_size)
        for name, info in sorted(members.items())
    }
    data_files = _select_data_files(file.name, entries, inside_zip=True)
    check_unpacked_size(
        file.name, unpacked_bytes=sum(data_file.size for data_file in data_files), packed_bytes=file.size
    )
    return data_files


def _open_gzip(file: InputFile) -> InputFile:
    """Return the content of a gzip file. Its size is counted, because the size in the trailer is unreliable."""
    size = 0
    with gzip.open(file.open()) as stream:
        while block := stream.read(BLOCK_SIZE):
            size += len(block)
            check_unpacked_size(file.name, unpacked_bytes=size, packed_bytes=file.size)
    return InputFile(file.name, lambda: cast(IO[bytes], gzip.open(file.open())), size)


def _select_data_files(source_name: str, entries: dict[str, InputFile], *, inside_zip: bool = False) -> list[InputFile]:
    """Select the files to read from a directory or zip, whose `entries` are keyed by relative path.

    The first non-empty group is used: the posts of an X or Mastodon archive, data files, or `.txt` files.
    """
    visible = {PurePosixPath(name): file for name, file in entries.items() if not HIDDEN_PATH_PATTERN.search(name)}

    def filter_by_name(pattern: re.Pattern[str]) -> list[InputFile]:
        paths = [path for path in visible if pattern.fullmatch(path.name)]
        # Shorter names sort first, so that part 2 precedes part 10.
        return [visible[path] for path in sorted(paths, key=lambda path: (path.parent, len(path.name), path.name))]

    x_files = filter_by_name(X_POSTS_PATTERN)
    if post_files := x_files + filter_by_name(MASTODON_POSTS_PATTERN):
        return post_files + (filter_by_name(X_SIDECAR_PATTERN) if x_files else [])
    for suffixes in (DATA_SUFFIXES, {".txt"}):
        if files := [file for path, file in visible.items() if path.suffix.lower() in suffixes]:
            return [member for file in files for member in _unpack_file(file, inside_zip=inside_zip)]
    hint = "Use a CSV, JSON, Excel or Parquet file, or an X archive with tweets.js."
    raise UserError(f"{source_name} contains no supported data file.", value=source_name, hint=hint)


def _detect_encoding(stream: IO[bytes]) -> str:
    """Detect the encoding with chardet, from the first block that is not plain ASCII and the block after it."""
    read_block = partial(stream.read, ENCODING_SAMPLE_BYTES)
    non_ascii_blocks = (block for block in iter(read_block, b"") if not block.isascii() or b"\0" in block)
    sample = next(non_ascii_blocks, b"") + read_block()
    encoding = chardet.detect(sample, prefer_superset=True)["encoding"] or "ascii"
    if encoding.lower().startswith(("utf", "ascii")):
        return encoding
    # One invalid byte makes chardet reject UTF-8 for the whole sample. In a vote by word, it affects only one word.
    words = [word for word in sample.split() if not word.isascii()][:200]
    detect = partial(chardet.detect, include_encodings=["utf-8", encoding], no_match_encoding=encoding)
    votes = [detect(word)["encoding"] for word in words]
    return "utf-8" if "utf-8" in multimode(votes) else encoding


def _decode_as_cp1252(error: UnicodeError) -> tuple[str, int]:
    """Decode invalid bytes in a UTF-8 file as Windows-1252, assuming that a Windows program inserted them."""
    error = cast(UnicodeDecodeError, error)
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


codecs.register_error(CP1252_FALLBACK, _decode_as_cp1252)
