"""Saving a model before its HTML report, and the errors of a run."""

import pickle
import shutil
import stat
from pathlib import Path
from unittest.mock import Mock

import pytest
import torch

from tests.helpers import GOOD_DRAFT
from tweet_models import TweetScorer, TweetWriter, UserError, train_classifier, train_nnlm
from tweet_models.exceptions import Message, Parameter, get_parameters
from tweet_models.training.run_directory import DivergedError, RunDirectory


@pytest.mark.slow
@pytest.mark.html_report
def test_chart_failure_logs_warning_and_leaves_loadable_model(tweets_csv, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", Mock(side_effect=RuntimeError("chart failed")))
    train_classifier(tweets_csv, tmp_path / "classifier", preset="fast", refit=False)
    train_nnlm(tweets_csv, tmp_path / "lm", dim=8, hidden=8, training_args={"max_steps": 4, "logging_steps": 1})
    assert [record.levelname for record in caplog.records if "chart failed" in record.getMessage()] == ["WARNING"] * 2
    assert sorted(path.name for path in tmp_path.iterdir()) == ["classifier", "lm"]
    assert not list(tmp_path.glob("*/report.html"))
    assert TweetScorer.from_pretrained(tmp_path / "classifier").predict(GOOD_DRAFT)[0]["label"] == "good"
    assert TweetWriter.from_pretrained(tmp_path / "lm").suggest("Come and")


@pytest.mark.slow
@pytest.mark.html_report
def test_overwrite_preserves_html_report_permissions(classifier_directory, tweets_csv, tmp_path):
    model_path = shutil.copytree(classifier_directory, tmp_path / "model")
    report_path, config_path = model_path / "report.html", model_path / "config.json"
    report_path.write_text("previous")
    report_path.chmod(0o600)
    config_path.chmod(0o644)
    train_classifier(tweets_csv, model_path, preset="fast", refit=False, overwrite=True)
    assert "<svg" in report_path.read_text("utf-8")
    assert [stat.S_IMODE(path.stat().st_mode) for path in (report_path, config_path)] == [0o600, 0o644]


@pytest.mark.parametrize(
    "error",
    [
        DivergedError(7),
        UserError("Invalid {text}."),
        UserError("Invalid.", parameter="output_dir", value=Path("model"), hint="Choose another."),
        UserError(Message("{} is {}.", Parameter("seed"), "{0}"), hint=Message("Use {}.", Parameter("resume", True))),
    ],
)
def test_user_error_survives_pickling(error):
    """`ProcessState.run_on_main_process` broadcasts errors as pickles."""
    restored = pickle.loads(pickle.dumps(error))
    assert (type(restored), str(restored), restored.args) == (type(error), str(error), error.args)
    assert vars(restored) == vars(error)
    assert get_parameters(restored.message) == get_parameters(error.message)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_torch_full_disk_error_becomes_user_error(tmp_path):
    """This fails if torch changes the error text that `wrap_write_errors` matches."""
    directory = RunDirectory(tmp_path / "model", resume=False, overwrite=False)
    with pytest.raises(UserError, match="Nothing was replaced") as raised, directory.wrap_write_errors():
        torch.save(torch.zeros(100_000), "/dev/full")
    assert isinstance(raised.value.__cause__, RuntimeError)
    assert get_parameters(raised.value.hint) == [Parameter("resume", True)]


def test_unrelated_runtime_error_is_not_wrapped(tmp_path):
    directory = RunDirectory(tmp_path / "model", resume=False, overwrite=False)
    with pytest.raises(RuntimeError, match="shape mismatch"), directory.wrap_write_errors():
        raise RuntimeError("shape mismatch")
