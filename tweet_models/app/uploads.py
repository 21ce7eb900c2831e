"""Store uploaded files in a temporary directory, each upload under an unguessable key."""

import re
import secrets
import shutil
import time
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from tempfile import TemporaryDirectory
from typing import IO

from tweet_models.exceptions import UserError

# An upload that has not been used for this long is deleted when the next one is added.
UPLOAD_TTL_SECONDS = 3_600
# The maximum size of a request body on a public workbench.
PUBLIC_UPLOAD_LIMIT_MB = 10
# A file is stored as <key>/uploaded/<index>/<name>. The index keeps the order, and allows two files with one name.
FILES_SUBDIRECTORY = "uploaded"


@dataclass(frozen=True)
class Upload:
    """The directory of the files that were uploaded in one request."""

    directory: Path

    @property
    def key(self) -> str:
        return self.directory.name

    @property
    def files(self) -> list[Path]:
        """The files, in the order in which they were uploaded."""
        return sorted(self.directory.glob(f"{FILES_SUBDIRECTORY}/*/*"), key=lambda file: int(file.parent.name))

    @property
    def stem(self) -> str:
        """The name of the first file without any of its suffixes, such as `.csv.gz`."""
        return self.files[0].name.partition(".")[0]

    def copy_to(self, directory: Path) -> None:
        shutil.copytree(self.directory / FILES_SUBDIRECTORY, directory / FILES_SUBDIRECTORY)


class UploadStore:
    """The uploads of one server. They are deleted by `close`, or when the interpreter exits."""

    def __init__(self) -> None:
        self._temporary_directory = TemporaryDirectory(prefix="tweet-models-", ignore_cleanup_errors=True)
        self.directory = Path(self._temporary_directory.name)

    def add(self, files: Iterable[tuple[str, IO[bytes]]]) -> Upload:
        """Store `files`, which are pairs of a file name and its contents, under a new key."""
        self._remove_expired()
        upload = Upload(self.directory / secrets.token_hex(16))
        for index, (name, contents) in enumerate(files):
            path = upload.directory / FILES_SUBDIRECTORY / str(index) / _sanitize_file_name(name)
            path.parent.mkdir(parents=True)
            with path.open("wb") as stream:
                shutil.copyfileobj(contents, stream)
        return upload

    def get(self, key: str) -> Upload:
        """Return the upload with `key`, and restart its time to live."""
        if not (key.isalnum() and (self.directory / key).is_dir()):
            cause = "That file is no longer here. An upload is kept for an hour, and only until the workbench stops."
            raise UserError(cause, value=key, hint="Choose the file again.")
        (self.directory / key).touch()
        return Upload(self.directory / key)

    def remove(self, key: str) -> None:
        if key.isalnum():  # The key comes from a URL, and must not be a path.
            shutil.rmtree(self.directory / key, ignore_errors=True)

    def close(self) -> None:
        self._temporary_directory.cleanup()

    def _remove_expired(self) -> None:
        for upload_directory in self.directory.glob("*"):
            if time.time() - upload_directory.stat().st_mtime > UPLOAD_TTL_SECONDS:
                self.remove(upload_directory.name)


def redact_upload_paths(text: str, root_directories: Iterable[Path]) -> str:
    """Shorten the path of each uploaded file under one of `root_directories` to the file's name."""
    for root in root_directories:
        text = re.sub(rf"{re.escape(str(root))}[\\/]\S+?[\\/]{FILES_SUBDIRECTORY}[\\/]\d+[\\/]", "", text)
    return text


def _sanitize_file_name(name: str) -> str:
    """Return the last component of a POSIX or Windows path, without characters that a file system may reject."""
    return re.sub(r'[\x00-\x1f<>:"|?*]', "_", PureWindowsPath(name).name).strip(". ") or "upload"
