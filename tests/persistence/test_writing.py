"""Atomic writes of files and model directories: overwrite checks, permissions, failures and locking."""

import errno
import shutil
import signal
import threading
from pathlib import Path

import pytest
from filelock import FileLock

from tests.helpers import GOOD_DRAFT, LEGACY_LM, has_same_weights, run_python
from tweet_models import TweetScorer, UserError, export_onnx, score_file, train_classifier, train_nnlm
from tweet_models.persistence import manifest
from tweet_models.persistence.manifest import ArtifactFile
from tweet_models.persistence.model_directory import CLASSIFIER, ModelDirectory
from tweet_models.persistence.writing import (
    add_artifact,
    copy_model_directory,
    write_directory_atomically,
    write_file_atomically,
)

LEGACY_CODE_FILES = {"word_lookup.py", "nnlm_memory.py"}


@pytest.fixture(params=["vectors.txt", "scores.csv", "scores.jsonl"])
def filename(request):
    return request.param


@pytest.fixture
def write_output(filename, scorer, writer, tweets_csv):
    """The public function that writes files of the type of `filename`."""

    def write(path, **options):
        if filename == "vectors.txt":
            return writer.save_vectors(path, **options)
        return score_file(scorer, tweets_csv, path, **options)

    return write


def get_mode(path):
    return path.stat().st_mode & 0o777


def list_names(directory):
    return {entry.name for entry in directory.iterdir()}


def raise_disk_full(*_):
    raise OSError(errno.ENOSPC, "No space left on device")


def test_overwritten_file_keeps_its_mode_and_symlink(filename, write_output, tmp_path):
    target, link = tmp_path / "target", tmp_path / filename
    target.write_text("old")
    target.chmod(0o600)
    link.symlink_to(target)
    with pytest.raises(UserError, match="overwrite=True"):
        write_output(link)
    write_output(link, overwrite=True)
    assert "puppy" in target.read_text("utf-8")
    assert get_mode(target) == 0o600
    assert list_names(tmp_path) == {"target", filename}


@pytest.mark.parametrize("error", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left on device")])
def test_fsync_failure_keeps_the_old_file(filename, write_output, error, tmp_path, monkeypatch):
    def raise_error(*_):
        raise error

    (tmp_path / filename).write_text("old")
    monkeypatch.setattr("os.fsync", raise_error)
    with pytest.raises(type(error)):
        write_output(tmp_path / filename, overwrite=True)
    assert {entry.name: entry.read_text() for entry in tmp_path.iterdir()} == {filename: "old"}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_file_appears_only_when_complete_with_exact_bytes(encoding, tmp_path):
    text = "a\r\nb\rc\né\ufeff"
    with write_file_atomically(tmp_path / "out", overwrite=False, encoding=encoding) as stream:
        stream.write(text)
        assert not list_names(tmp_path)
    assert (tmp_path / "out").read_bytes() == text.encode(encoding)


def test_output_file_never_overwrites_a_model_file(run_cli, nnlm_directory, tmp_path):
    directory = shutil.copytree(nnlm_directory, tmp_path / "lm")
    (tmp_path / "link").symlink_to(directory / "model.safetensors")
    for target in (directory / "model.safetensors", directory / "config.json", tmp_path / "link"):
        assert "a file of a saved model" in run_cli(
            "lm", "vectors", directory, "-o", target, "--overwrite", exit_code=2
        )
    assert "Provide a file name" in run_cli("lm", "vectors", directory, "-o", directory, "--overwrite", exit_code=2)
    run_cli("lm", "vectors", directory, "-o", directory / "vectors.txt")
    assert has_same_weights(directory, nnlm_directory)


@pytest.mark.slow
@pytest.mark.parametrize(("signal_number", "exit_code"), [(signal.SIGTERM, 143), (signal.SIGKILL, -9)])
def test_killed_command_leaves_no_temporary_file(signal_number, exit_code, classifier_directory, tweets_csv, tmp_path):
    """The signal arrives when the complete output is about to be copied out of its temporary file."""
    code = """
        import os, sys, types
        from tweet_models.cli.main import main
        from tweet_models.persistence import writing
        def send_signal(**_):
            os.kill(os.getpid(), int(sys.argv[3]))
        writing.tempfile = types.SimpleNamespace(
            TemporaryFile=writing.tempfile.TemporaryFile, TemporaryDirectory=send_signal
        )
        sys.exit(main(["predict", sys.argv[1], "--input", sys.argv[2], "--output", "scores.csv"]))
    """
    run_python(code, classifier_directory, tweets_csv, int(signal_number), cwd=tmp_path, exit_code=exit_code)
    assert not list_names(tmp_path)


@pytest.mark.slow
def test_overwrite_requires_the_same_model_type(
    classifier_directory, classifier_copy, nnlm_directory, tweets_csv, tmp_path
):
    directories = {
        "a classifier": classifier_copy,
        "a language model": shutil.copytree(nnlm_directory, tmp_path / "lm"),
        "an ONNX export": export_onnx(classifier_directory, tmp_path / "onnx"),
    }
    save_functions = {
        "a classifier": lambda directory: train_classifier(tweets_csv, directory, preset="fast", overwrite=True),
        "a language model": lambda directory: train_nnlm(tweets_csv, directory, overwrite=True),
        "an ONNX export": lambda directory: export_onnx(classifier_directory, directory, overwrite=True),
    }
    for existing_type, directory in directories.items():
        for new_type in save_functions.keys() - {existing_type}:
            with pytest.raises(UserError, match=f"holds {existing_type}, which {new_type} never replaces"):
                save_functions[new_type](directory)
    assert save_functions["an ONNX export"](tmp_path / "onnx") == tmp_path / "onnx"


@pytest.mark.slow
def test_overwrite_replaces_the_model_and_keeps_user_files(classifier_copy, classifier_directory, tweets_csv):
    (classifier_copy / "notes").mkdir()
    (classifier_copy / "notes/README.md").write_text("user notes")
    train_classifier(tweets_csv, classifier_copy, preset="fast", overwrite=True, seed=1)
    assert (classifier_copy / "notes/README.md").read_text() == "user notes"
    assert not has_same_weights(classifier_copy, classifier_directory)
    assert list_names(classifier_copy.parent) == {"model"}


@pytest.mark.slow
@pytest.mark.html_report
def test_overwrite_preserves_private_permissions(classifier_copy, tweets_csv):
    (classifier_copy / "learned_posts.parquet").unlink()
    for path in (classifier_copy, *classifier_copy.iterdir()):
        path.chmod(0o700 if path == classifier_copy else 0o600)
    train_classifier(tweets_csv, classifier_copy, preset="fast", overwrite=True)
    assert {"learned_posts.parquet", "report.html"} <= list_names(classifier_copy)
    assert {get_mode(path) & 0o077 for path in (classifier_copy, *classifier_copy.iterdir())} == {0}


def test_overwrite_removes_legacy_code_files(nnlm_directory, tmp_path):
    directory = shutil.copytree(LEGACY_LM, tmp_path / "lm")
    assert list_names(directory) >= LEGACY_CODE_FILES
    copy_model_directory(ModelDirectory.open(nnlm_directory), directory, overwrite=True)
    assert list_names(directory) == list_names(nnlm_directory)
    assert list_names(directory).isdisjoint(LEGACY_CODE_FILES)


def test_copy_of_a_legacy_model_keeps_its_code_files(tmp_path):
    directory = copy_model_directory(ModelDirectory.open(LEGACY_LM), tmp_path / "lm", overwrite=False)
    code_files = {path.name: path.read_bytes() for path in directory.glob("*.py")}
    assert code_files == {path.name: path.read_bytes() for path in LEGACY_LM.glob("*.py")}
    assert code_files.keys() >= LEGACY_CODE_FILES


@pytest.mark.slow
def test_full_disk_keeps_the_old_model(classifier_copy, classifier_directory, tweets_csv, monkeypatch):
    write_text = Path.write_text

    def write_text_except_card(path, *args, **kwargs):
        return raise_disk_full() if path.name == "README.md" else write_text(path, *args, **kwargs)

    monkeypatch.setattr(Path, "write_text", write_text_except_card)
    with pytest.raises(UserError, match="No space left"):
        train_classifier(tweets_csv, classifier_copy, preset="fast", overwrite=True, seed=1)
    assert has_same_weights(classifier_copy, classifier_directory)


def test_failed_directory_write_leaves_nothing(tmp_path):
    def write_partially():
        with write_directory_atomically(tmp_path / "new", CLASSIFIER, overwrite=False) as staged:
            (staged / "config.json").write_text("{}")
            raise_disk_full()

    with pytest.raises(OSError, match="No space left"):
        write_partially()
    assert not list_names(tmp_path)


@pytest.mark.parametrize(("config_mode", "expected_mode"), [(0o400, 0o400), (0o664, 0o600)])
def test_added_private_artifact_takes_the_owner_permissions_of_the_config(classifier_copy, config_mode, expected_mode):
    (classifier_copy / "report.html").unlink()
    (classifier_copy / "config.json").chmod(config_mode)
    add_artifact(classifier_copy, ArtifactFile.HTML_REPORT, "é")
    assert (classifier_copy / "report.html").read_text("utf-8") == "é"
    assert get_mode(classifier_copy / "report.html") == expected_mode
    assert list_names(classifier_copy.parent) == {"model"}


def test_added_artifact_is_staged_privately_and_removed_on_failure(classifier_copy, monkeypatch):
    staging_modes, old_report = [], (classifier_copy / "report.html").read_bytes()

    def record_mode_and_fail(stream):
        staging_modes.append(get_mode(Path(stream.name).parent))
        raise_disk_full()

    monkeypatch.setattr("os.fsync", record_mode_and_fail)
    with pytest.raises(OSError, match="No space left"):
        add_artifact(classifier_copy, ArtifactFile.HTML_REPORT, "new")
    assert staging_modes == [0o700]
    assert (classifier_copy / "report.html").read_bytes() == old_report
    assert list_names(classifier_copy.parent) == {"model"}


def test_reader_waits_for_a_swap_in_progress(classifier_copy, classifier_directory, monkeypatch):
    opened_directories, rename = [], Path.rename
    reader = threading.Thread(target=lambda: opened_directories.append(ModelDirectory.open(classifier_copy)))

    def rename_and_start_reader(path, target):
        rename(path, target)
        if path == classifier_copy:
            reader.start()
            reader.join(0.3)

    monkeypatch.setattr(Path, "rename", rename_and_start_reader)
    with write_directory_atomically(classifier_copy, CLASSIFIER, overwrite=True) as staged:
        shutil.copytree(classifier_directory, staged, dirs_exist_ok=True)
        (staged / "README.md").write_text("new")
    reader.join()
    assert (opened_directories[0].path / "README.md").read_text() == "new"
    assert list_names(classifier_copy.parent) == {"model"}


def test_lock_of_another_run_blocks_recovery_and_export(classifier_copy, classifier_directory, monkeypatch):
    monkeypatch.setattr(manifest, "SWAP_TIMEOUT_SECONDS", 0.05)
    staging_directory = classifier_copy.with_name("model.partial")
    staging_directory.mkdir()
    with FileLock(staging_directory / "run.lock"):
        classifier_copy.rename(staging_directory / "previous")
        with pytest.raises(UserError, match="Another run"):
            TweetScorer.from_pretrained(classifier_copy)
        with pytest.raises(UserError, match="Another run"):
            export_onnx(classifier_directory, classifier_copy)
        assert not classifier_copy.exists()
    assert TweetScorer.from_pretrained(classifier_copy).predict(GOOD_DRAFT)[0]["label"] == "good"
