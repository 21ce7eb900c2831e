"""Write files and model directories atomically, with the right permissions, and without replacing the wrong thing."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from tweet_models.arguments import PathLike
from tweet_models.exceptions import Message, Parameter, UserError
from tweet_models.persistence.manifest import (
    BACKUP_DIRECTORY,
    IGNORE_FILE,
    OWNER_ONLY_MODE,
    STAGED_DIRECTORY,
    ArtifactFile,
    lock_directory,
    recover_interrupted_swap,
)
from tweet_models.persistence.model_directory import ModelDirectory, ModelType

PRIVATE_FILENAMES = [file.filename for file in ArtifactFile if not file.is_public]
OVERWRITE_HINT = Message("Choose another name, or use {}.", Parameter("overwrite", True))


def open_temporary_file(directory: Path, encoding: str = "utf-8") -> IO[str]:
    """Open an unnamed text file in `directory`, which the operating system removes however the process ends."""
    return tempfile.TemporaryFile("w+", encoding=encoding, errors="backslashreplace", newline="", dir=directory)


@contextmanager
def write_file_atomically(output_path: PathLike, overwrite: bool, encoding: str = "utf-8") -> Iterator[IO[str]]:
    """Yield a text stream whose contents replace `output_path` if the block succeeds.

    A replaced file keeps its permissions, and a symbolic link keeps pointing to it.
    """
    path = Path(output_path).expanduser()
    _check_output_file(path, overwrite)
    target = path.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    with open_temporary_file(target.parent, encoding) as stream:
        yield stream
        stream.seek(0)
        with tempfile.TemporaryDirectory(prefix=".", dir=target.parent) as temporary_directory:
            staged_path = Path(temporary_directory, STAGED_DIRECTORY)
            with staged_path.open("w", encoding=encoding, newline="") as staged_stream:
                shutil.copyfileobj(stream, staged_stream)
            _fsync_and_chmod(staged_path, _get_mode(target, default=_get_mode(staged_path)))
            _check_output_file(path, overwrite)
            staged_path.replace(target)


@contextmanager
def write_directory_atomically(directory: Path, model_type: ModelType, overwrite: bool) -> Iterator[Path]:
    """Yield an empty directory that replaces `directory` if the block succeeds.

    The permissions of a replaced model, and any files that the user keeps beside it, are preserved. Private files
    are readable by their owner only, and are listed in an ignore file.
    """
    target = directory.resolve()
    with lock_directory(directory) as staging_directory:
        staged, backup = staging_directory / STAGED_DIRECTORY, staging_directory / BACKUP_DIRECTORY
        try:
            shutil.rmtree(staged, ignore_errors=True)
            staged.mkdir()
            # safetensors ignores the umask, so the umask is read from the mode of the new directory.
            default_mode = _get_mode(target / ArtifactFile.CONFIG, default=_get_mode(staged)) & 0o666
            if target.exists():
                staged.chmod(_get_mode(target) | 0o700)
            yield staged
            check_output_directory(directory, model_type, overwrite)
            for path in staged.iterdir():
                _fsync_and_chmod(path, _restrict_mode(path.name, _get_mode(target / path.name, default=default_mode)))
            shutil.rmtree(backup, ignore_errors=True)
            if target.exists():
                _copy_user_files(target, staged)
            _ignore_private_files(staged)
            if target.exists():
                target.rename(backup)
            staged.rename(target)
            # The backup is renamed before it is deleted, so a partly deleted model can never be restored.
            if backup.exists():
                backup.rename(staged)
        finally:
            shutil.rmtree(staged, ignore_errors=True)


def add_artifact(directory: Path, file: ArtifactFile, text: str) -> None:
    """Atomically add `file` to a saved model. Its permissions follow those of the config."""
    with lock_directory(directory) as staging_directory:
        staged = staging_directory / STAGED_DIRECTORY
        try:
            staged.mkdir(mode=OWNER_ONLY_MODE, exist_ok=True)
            (staged / file).write_text(text, encoding="utf-8")
            _fsync_and_chmod(staged / file, _restrict_mode(file.filename, _get_mode(directory / ArtifactFile.CONFIG)))
            (staged / file).replace(directory / file)
        finally:
            shutil.rmtree(staged, ignore_errors=True)


def copy_model_directory(source: ModelDirectory, output_directory: PathLike, overwrite: bool) -> Path:
    """Copy the artifact files of `source`, following symbolic links such as those in the Hub cache."""
    path = Path(output_directory).expanduser()
    check_output_directory(path, source.artifact_type, overwrite)
    with write_directory_atomically(path, source.artifact_type, overwrite) as staged:
        for file in filter(source.has, ArtifactFile):
            shutil.copyfile(source.path / file, staged / file)
    return path


def check_output_directory(directory: Path, model_type: ModelType, overwrite: bool) -> None:
    """Raise `UserError` unless `directory` is absent, empty, or a model of `model_type` with `overwrite` set."""
    hint = "Choose another output directory."
    if not directory.resolve().name or Path.cwd().is_relative_to(directory.resolve()):
        cause = f"The output directory {directory} is or contains the working directory."
        raise UserError(cause, value=directory, hint=hint)
    recover_interrupted_swap(directory)
    if not directory.exists() or (directory.is_dir() and not any(directory.iterdir())):
        return
    existing_type = _detect_artifact_type(directory)
    if existing_type is None:
        raise UserError(f"{directory} exists and is not a tweet-models model directory.", value=directory, hint=hint)
    if existing_type != model_type:
        cause = f"{directory} holds {existing_type.description}, which {model_type.description} never replaces."
        raise UserError(cause, value=directory, hint=hint)
    if not overwrite:
        raise UserError(f"{directory} already holds a model.", value=directory, hint=OVERWRITE_HINT)


def _check_output_file(path: Path, overwrite: bool) -> None:
    """Raise `UserError` if `path` belongs to a model, is not a regular file, or exists without `overwrite`."""
    artifact_names = {file.filename.casefold() for file in ArtifactFile}
    for candidate in (path, path.resolve()):
        if candidate.name.casefold() in artifact_names and _detect_artifact_type(candidate.parent):
            raise UserError(f"{path} is a file of a saved model.", value=path, hint="Choose another name.")
    if path.exists() and not path.is_file():
        raise UserError(f"{path} is a directory or a device.", value=path, hint="Provide a file name.")
    if path.exists() and not overwrite:
        raise UserError(f"{path} already exists.", value=path, hint=OVERWRITE_HINT)


def _detect_artifact_type(directory: Path) -> ModelType | None:
    """Return the type of the model in `directory`, or None if it does not open as a model."""
    try:
        return ModelDirectory.open(directory).artifact_type if directory.is_dir() else None
    except UserError:
        return None


def _get_mode(path: Path, default: int | None = None) -> int:
    """Return the permission bits of `path`, or `default` if it is given and `path` does not exist."""
    return path.stat().st_mode & 0o777 if default is None or path.exists() else default


def _restrict_mode(filename: str, mode: int) -> int:
    """Return `mode`, without the permissions of other users if `filename` is a private file."""
    return mode & OWNER_ONLY_MODE if filename in PRIVATE_FILENAMES else mode


def _ignore_private_files(directory: Path) -> None:
    """List the private files in the ignore file of `directory`, if it has any. Existing lines are preserved."""
    path = directory / IGNORE_FILE
    lines = path.read_bytes().splitlines() if path.exists() else []
    missing_lines = [name.encode() for name in PRIVATE_FILENAMES if name.encode() not in lines]
    if missing_lines and any((directory / name).exists() for name in PRIVATE_FILENAMES):
        path.unlink(missing_ok=True)  # It may be a symbolic link to a file that other directories share.
        path.write_bytes(b"".join(line + b"\n" for line in [*lines, *missing_lines]))


def _fsync_and_chmod(path: Path, mode: int) -> None:
    with path.open("r+b") as stream:
        os.fsync(stream)
    path.chmod(mode)


def _copy_user_files(source: Path, destination: Path) -> None:
    """Copy everything in `source` except its top-level artifact files."""

    def list_ignored_names(directory: str, names: list[str]) -> list[str]:
        return [file.filename for file in ArtifactFile] if Path(directory) == source else []

    shutil.copytree(source, destination, symlinks=True, ignore=list_ignored_names, dirs_exist_ok=True)
