"""The two training scripts and the demo script."""

import json
import runpy
import shutil
import subprocess
import sys

import pytest

from tests.helpers import ROOT, has_same_weights
from tweet_models.cli import commands, training_scripts


def run_training_script(name, monkeypatch, *arguments):
    """Run a training script in this process, and return its exit code."""
    monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
    with pytest.raises(SystemExit) as exit_info:
        runpy.run_path(str(ROOT / "scripts" / name), run_name="__main__")
    return exit_info.value.code


@pytest.fixture
def run_demo(tmp_path):
    """Run a copy of `scripts/demo` that skips setup and uses the current virtual environment."""
    (tmp_path / "scripts").mkdir()
    (tmp_path / "scripts/setup").symlink_to(shutil.which("true"))
    (tmp_path / ".venv").symlink_to(sys.prefix)
    shutil.copy(ROOT / "scripts/demo", tmp_path / "scripts")

    def run_with_arguments(*arguments):
        command = ["scripts/demo", *map(str, arguments)]
        process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)
        assert process.returncode == 0, process.stderr[-3000:]
        return process.stdout

    return run_with_arguments


@pytest.mark.slow
def test_nnlm_script_accepts_command_flags_and_trainer_flags(tweets_csv, nnlm_directory, tmp_path, monkeypatch):
    flags = "--dim", 16, "--hidden", 24, "--max_steps", 400, "--learning_rate", 0.02
    assert run_training_script("train_nnlm.py", monkeypatch, tweets_csv, "-o", tmp_path / "model", *flags) == 0
    assert has_same_weights(tmp_path / "model", nnlm_directory)


def test_script_forwards_only_explicit_trainer_flags(monkeypatch):
    calls = []
    monkeypatch.setattr("tweet_models.cli.commands.print_training_result", lambda *_, **__: None)
    monkeypatch.setattr(
        "tweet_models.training.classifier.train.train_classifier", lambda *args, **kwargs: calls.append((args, kwargs))
    )
    argv = ["a.csv", "--output_dir", "model", "--max_steps", "7", "--seed", "3", "--hub_token", "hf_made_up"]
    assert training_scripts.main(commands.run_train, argv) == 0
    ((args, kwargs),) = calls
    assert (args, kwargs["seed"], kwargs["training_args"]) == ((["a.csv"], "model"), 3, {"max_steps": 7})


def test_script_rejects_reserved_training_arguments(tweets_csv, tmp_path, monkeypatch, capsys):
    flags = "-o", tmp_path / "model", "--load_best_model_at_end"
    assert run_training_script("train_classifier.py", monkeypatch, tweets_csv, *flags) == 2
    assert "manages load_best_model_at_end" in capsys.readouterr().err


@pytest.mark.slow
def test_demo_without_arguments_trains_on_synthetic_export(run_demo):
    stdout = run_demo()
    assert "synthetic export" in stdout
    assert "good  Good news" in next(line for line in stdout.splitlines() if line.startswith("1."))
    assert ".venv/bin/tweet-models predict runs/synthetic " in stdout
    assert stdout.endswith(".venv/bin/tweet-models app\n")


@pytest.mark.slow
def test_demo_forwards_flags_and_preserves_earlier_runs(run_demo, tweets_csv, tmp_path):
    (tmp_path / "runs/tweets").mkdir(parents=True)
    assert "The model is in runs/tweets-2." in run_demo(tweets_csv, "--preset", "fast", "--seed", 5)
    report = json.loads((tmp_path / "runs/tweets-2/report.json").read_text())
    assert (report["preset"], report["seed"]) == ("fast", 5)
