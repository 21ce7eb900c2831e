"""Resuming an interrupted run from its checkpoints."""

import json
import shutil
import signal
from functools import cache, partial
from pathlib import Path

import pytest
from filelock import FileLock

import tweet_models
from tests.helpers import has_same_weights, run_python
from tweet_models import UserError, train_classifier

# An epoch has 16 steps, so the checkpoints fall in the middle of later epochs.
OPTIONS_BY_FUNCTION = {
    "train_classifier": {
        "preset": "fast",
        "label_column": "side",
        "training_args": {"max_steps": 200, "save_steps": 50, "learning_rate": 5e-3},
    },
    "train_nnlm": {"dim": 8, "hidden": 8, "training_args": {"max_steps": 200, "save_steps": 50}},
}
# Trains until `kill_point`, which is the name of a phase or "saving", and then sends itself SIGKILL.
KILLED_RUN_SCRIPT = """
    import json, os, signal, sys, torch, tweet_models
    function_name, data, output_dir, options, kill_point = sys.argv[1:]
    original_save = torch.save

    def kill_during_step(phase, fraction):
        if phase == kill_point and fraction > 0.6:
            os.kill(os.getpid(), signal.SIGKILL)

    def kill_during_save(state, path, **kwargs):
        if kill_point == "saving" and "checkpoint-100/optimizer" in str(path):
            open(path, "wb").write(b"truncated")
            os.kill(os.getpid(), signal.SIGKILL)
        original_save(state, path, **kwargs)

    torch.save = kill_during_save
    getattr(tweet_models, function_name)(data, output_dir, progress=kill_during_step, **json.loads(options))
"""
HISTORY_KEYS = {"loss", "validation", "best_step", "best_score", "steps", "planned_steps", "is_finished"}


def make_interrupting_callback(min_fraction):
    """Return a progress callback that raises `KeyboardInterrupt` once a phase is past `min_fraction`."""

    def raise_interrupt(phase, fraction):
        if fraction > min_fraction:
            raise KeyboardInterrupt

    return raise_interrupt


def train_with_progress(function_name, data, output_dir, **options):
    """Return the report and the number of progress calls."""
    calls, train = [], getattr(tweet_models, function_name)
    report = train(
        data, output_dir, progress=lambda *call: calls.append(call), **OPTIONS_BY_FUNCTION[function_name], **options
    )
    return report, len(calls)


@pytest.fixture(scope="module")
def get_reference_run(word_order_jsonl, tmp_path_factory):
    """A cached function that returns the directory, report and progress call count of an uninterrupted run."""

    @cache
    def train_reference(function_name):
        output_dir = tmp_path_factory.mktemp("reference") / "model"
        return output_dir, *train_with_progress(function_name, word_order_jsonl, output_dir)

    return train_reference


@pytest.mark.slow
@pytest.mark.parametrize(
    ("function_name", "kill_point"),
    [
        ("train_classifier", "Training"),
        ("train_classifier", "saving"),
        ("train_classifier", "Refit"),
        ("train_nnlm", "Training"),
    ],
)
def test_killed_run_resumes_to_same_weights(word_order_jsonl, get_reference_run, tmp_path, function_name, kill_point):
    output_dir, options = tmp_path / "model", json.dumps(OPTIONS_BY_FUNCTION[function_name])
    run_python(
        KILLED_RUN_SCRIPT, function_name, word_order_jsonl, output_dir, options, kill_point, exit_code=-signal.SIGKILL
    )
    assert not output_dir.exists()
    reference_dir, reference_report, reference_call_count = get_reference_run(function_name)
    report, call_count = train_with_progress(function_name, word_order_jsonl, output_dir, resume=True)
    assert has_same_weights(output_dir, reference_dir)
    assert report["training"]["validation"] == reference_report["training"]["validation"]
    assert 0 < call_count < reference_call_count


@pytest.mark.slow
def test_interrupted_run_resumes_only_with_same_fingerprint(tweets_csv, word_order_jsonl, tmp_path):
    # With the default `save_steps`, such a short run would have no checkpoint before its last step.
    train, output_dir = partial(train_classifier, preset="fast", training_args={"save_steps": 2}), tmp_path / "model"
    with pytest.raises(KeyboardInterrupt):
        train(tweets_csv, output_dir, progress=make_interrupting_callback(0.7))
    (history_path,) = tmp_path.glob("model.partial/training/checkpoint-*/history.json")
    assert json.loads(history_path.read_text()).keys() == HISTORY_KEYS
    with pytest.raises(UserError, match="Use resume=True to continue it, or overwrite=True"):
        train(tweets_csv, output_dir)
    with pytest.raises(UserError, match="changed: seed"):
        train(tweets_csv, output_dir, resume=True, seed=1)
    with pytest.raises(UserError, match="changed: data"):
        train(word_order_jsonl, output_dir, resume=True)
    train(tweets_csv, output_dir, resume=True)
    train(tweets_csv, tmp_path / "reference")
    assert has_same_weights(output_dir, tmp_path / "reference")


@pytest.mark.slow
def test_resume_without_checkpoint_starts_from_scratch(tweets_csv, classifier_directory, tmp_path):
    train_classifier(tweets_csv, tmp_path / "model", preset="fast", resume=True)
    assert has_same_weights(tmp_path / "model", classifier_directory)


def test_locked_or_foreign_staging_directory_is_not_modified(tweets_csv, tmp_path):
    staging_directory = tmp_path / "model.partial"
    staging_directory.mkdir()
    with FileLock(staging_directory / "run.lock"), pytest.raises(UserError, match="Another run"):
        train_classifier(tweets_csv, tmp_path / "model", preset="fast", overwrite=True)
    (staging_directory / "thesis.txt").write_text("user data")
    with pytest.raises(UserError, match="in the way"):
        train_classifier(tweets_csv, tmp_path / "model", preset="fast", overwrite=True)
    assert (staging_directory / "thesis.txt").read_text() == "user data"


@pytest.mark.slow
@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="needs Linux's list of mapped files")
def test_resumed_run_deletes_no_memory_mapped_file(tweets_csv, tmp_path, monkeypatch):
    """Windows and NFS cannot delete a mapped file."""
    options = {"preset": "fast", "training_args": {"max_steps": 20, "save_steps": 5}}
    deleted_mappings, original_rmtree = [], shutil.rmtree

    def record_mappings_and_delete(path, **kwargs):
        deleted_mappings.extend(line for line in Path("/proc/self/maps").read_text().splitlines() if f"{path}/" in line)
        original_rmtree(path, **kwargs)

    with pytest.raises(KeyboardInterrupt):
        train_classifier(tweets_csv, tmp_path / "model", progress=make_interrupting_callback(0.3), **options)
    monkeypatch.setattr(shutil, "rmtree", record_mappings_and_delete)
    monkeypatch.setattr("tweet_models.training.classifier.fine_tuning.MAX_IN_MEMORY_ROWS", 10)
    train_classifier(tweets_csv, tmp_path / "model", resume=True, **options)
    assert deleted_mappings == []
