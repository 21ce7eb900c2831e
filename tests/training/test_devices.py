"""Distributed training, and device selection."""

import json
import os
import subprocess
import sys

import pytest
import torch

from tests.helpers import BAD_DRAFT, GOOD_DRAFT, find_free_port, has_same_weights, run_python
from tweet_models import TweetScorer, TweetWriter, UserError, train_classifier, train_nnlm

pytestmark = pytest.mark.slow
requires_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

# Trains each model for one deterministic SGD step. The arguments are the data, then pairs of an output
# directory and a learning rate.
SINGLE_STEP_SCRIPT = """
import sys
from tweet_models import train_classifier, train_nnlm
from tweet_models.training.callbacks import BestCheckpointCallback
from tweet_models.training.classifier.presets import CLASSIFIER_PRESETS
from tweet_models.training.run_directory import RunDirectory

CLASSIFIER_PRESETS["fast"].config["word_dropout"] = 0.0
BestCheckpointCallback.restore_best_weights = lambda self: None
RunDirectory.write_html_report = lambda self, render_report: None
for directory, learning_rate in zip(sys.argv[2::2], sys.argv[3::2]):
    arguments = {"max_steps": 1, "optim": "sgd", "learning_rate": float(learning_rate)}
    arguments |= {"warmup_steps": 0, "max_grad_norm": 0, "bf16": False}
    train_classifier(sys.argv[1], directory + "/classifier", preset="fast", refit=False, training_args=arguments)
    train_nnlm(sys.argv[1], directory + "/lm", preset="paper", training_args=arguments)
"""
CUSTOM_TIMEOUT_SCRIPT = """
import sys
from tweet_models.arguments import RunOptions
from tweet_models.persistence.model_directory import CLASSIFIER
from tweet_models.training.run_context import RunContext

RunContext(sys.argv[1], CLASSIFIER, RunOptions(), {"ddp_timeout": 777}, None)
"""
PRINT_TIMEOUT_SCRIPT = """
import torch.distributed

# The backend is not bound to a name, or its threads would outlive the process group and could block the exit.
timeout = torch.distributed.group.WORLD._get_backend(torch.device("cpu")).options._timeout
if torch.distributed.get_rank() == 0:
    print(timeout.total_seconds())
"""
# The ranks in the first argument raise an error, and the others wait as they would in a collective operation.
FAILING_RANK_SCRIPT = """
import os, sys, time
from tweet_models import UserError
from tweet_models.cli.main import run_command

def command():
    if os.environ["LOCAL_RANK"] in sys.argv[1]:
        raise UserError("No GPU.")
    time.sleep(200)

sys.exit(run_command(command, can_resume=False))
"""
CPU_ENVIRONMENT = {"CUDA_VISIBLE_DEVICES": "", "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
# Each is followed by a port number.
TORCHRUN = "torch.distributed.run --nproc_per_node 2 --master_addr 127.0.0.1 --master_port"
ACCELERATE = "accelerate.commands.launch --multi_gpu --num_processes 2 --main_process_ip 127.0.0.1 --main_process_port"


def launch_two_processes(launcher, *arguments):
    """Run `arguments` in two CPU processes, and return their standard output."""
    command = [sys.executable, "-m", *launcher.split(), str(find_free_port()), *map(str, arguments)]
    process = subprocess.run(command, capture_output=True, text=True, env=os.environ | CPU_ENVIRONMENT, timeout=300)
    assert process.returncode == 0, process.stderr[-3000:]
    return process.stdout


@pytest.fixture(scope="module")
def distributed_run(tweets_csv, tmp_path_factory):
    """The output directory of one step in two processes, and the timeout of their process group in seconds."""
    directory = tmp_path_factory.mktemp("distributed")
    (directory / "script.py").write_text(SINGLE_STEP_SCRIPT + PRINT_TIMEOUT_SCRIPT)
    return directory, float(launch_two_processes(TORCHRUN, directory / "script.py", tweets_csv, directory, 0.5))


@pytest.mark.distributed
def test_two_processes_match_single_process_weights_and_metrics(distributed_run, tweets_csv, tmp_path):
    distributed, single, untrained = distributed_run[0], tmp_path / "single", tmp_path / "untrained"
    run_python(SINGLE_STEP_SCRIPT, tweets_csv, single, 0.5, untrained, 0, **CPU_ENVIRONMENT)
    for name, metric_names in (("classifier", ("auc", "ece")), ("lm", ("tokens", "perplexity"))):
        expected, actual = (json.loads((path / name / "report.json").read_text()) for path in (single, distributed))
        assert (expected["world_size"], actual["world_size"]) == (1, 2)
        assert has_same_weights(single / name, distributed / name, 1e-5)
        assert not has_same_weights(single / name, untrained / name, 1e-4)
        for metric_name in metric_names:
            assert actual["test"][metric_name] == pytest.approx(expected["test"][metric_name], rel=1e-4)


@pytest.mark.distributed
def test_cli_under_accelerate_prints_and_saves_once(tweets_csv, tmp_path):
    command = ["-m", "tweet_models", "train", tweets_csv, "-o", tmp_path / "model", "--preset", "fast", "--json"]
    report = json.loads(launch_two_processes(ACCELERATE, *command))
    assert (report["world_size"], report["beats_chance"]) == (2, True)
    assert [entry.name for entry in tmp_path.iterdir()] == ["model"]


@pytest.mark.distributed
def test_process_group_timeout_defaults_to_one_day(distributed_run):
    _, timeout_seconds = distributed_run
    assert timeout_seconds == 86_400


@pytest.mark.distributed
def test_ddp_timeout_sets_process_group_timeout(tmp_path):
    (tmp_path / "script.py").write_text(CUSTOM_TIMEOUT_SCRIPT + PRINT_TIMEOUT_SCRIPT)
    assert float(launch_two_processes(TORCHRUN, tmp_path / "script.py", tmp_path / "model")) == 777


@pytest.fixture
def unsupported_gpu(monkeypatch):
    """Simulate a GPU that CUDA detects, but that this build of torch has no kernels for."""
    original_ones = torch.ones

    def create_ones(*sizes, device=None, **kwargs):
        if str(device).startswith("cuda"):
            raise RuntimeError("CUDA error: no kernel image is available for execution on the device\nMore")
        return original_ones(*sizes, device=device, **kwargs)

    monkeypatch.setattr("tweet_models.utils.devices._has_cuda_gpu", lambda: True)
    monkeypatch.setattr(torch, "ones", create_ones)


@pytest.fixture
def outdated_driver(monkeypatch):
    """Simulate a driver that is too old for this build of torch: NVML counts the GPU, and CUDA cannot start."""

    def initialize_cuda():
        raise RuntimeError("The NVIDIA driver on your system is too old (found version 12020).")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "_lazy_init", initialize_cuda)
    monkeypatch.setattr(torch.cuda.random, "_lazy_init", initialize_cuda)


@pytest.mark.html_report
@pytest.mark.skipif(torch.cuda.is_available() or not torch.version.cuda, reason="needs a CUDA build without a GPU")
def test_outdated_driver_is_reported_and_does_not_affect_the_cpu(outdated_driver, tweets_csv, tmp_path, caplog):
    train_nnlm(tweets_csv, tmp_path / "lm", device="cpu", dim=8, hidden=8, training_args={"max_steps": 2})
    assert "Samples" in (tmp_path / "lm/report.html").read_text("utf-8")
    assert "driver" not in caplog.text
    assert TweetWriter.from_pretrained(tmp_path / "lm").generate("Good", seed=1)[0].startswith("Good")
    assert "driver on your system is too old (found version 12020). This runs on the CPU." in caplog.text


@pytest.mark.distributed
@pytest.mark.parametrize(("failing_ranks", "prefix"), [("1", "error on local rank 1: "), ("01", "error: ")])
def test_error_on_any_rank_is_reported_once(failing_ranks, prefix, tmp_path):
    (tmp_path / "script.py").write_text(FAILING_RANK_SCRIPT)
    command = [sys.executable, "-m", *TORCHRUN.split(), str(find_free_port()), tmp_path / "script.py", failing_ranks]
    stderr = subprocess.run(command, capture_output=True, text=True, timeout=300).stderr
    assert [line for line in stderr.splitlines() if "No GPU." in line] == [f"{prefix}No GPU."]


def test_unsupported_gpu_falls_back_to_cpu_unless_requested(
    classifier_directory, unsupported_gpu, tweets_csv, run_cli, tmp_path, caplog
):
    assert (
        json.loads(run_cli("train", tweets_csv, "-o", tmp_path / "model", "--preset", "fast", "--json"))["device"]
        == "cpu"
    )
    assert "no kernel image is available for execution on the device. This runs on the CPU." in caplog.text
    assert run_cli("predict", classifier_directory, GOOD_DRAFT) == run_cli(
        "predict", classifier_directory, GOOD_DRAFT, "--device", "cpu"
    )
    for command in (
        ["predict", classifier_directory, GOOD_DRAFT],
        ["lm", "train", tweets_csv, "-o", tmp_path / "lm"],
        ["app"],
    ):
        assert "no kernel image" in run_cli(*command, "--device", "cuda", exit_code=2)
    assert "Apple GPU can't be used" in run_cli(
        "explain", classifier_directory, GOOD_DRAFT, "--device", "mps", exit_code=2
    )
    with pytest.raises(UserError, match="no device called 'gpu'"):
        TweetScorer.from_pretrained(classifier_directory, device="gpu")


@pytest.mark.gpu
@requires_cuda
def test_process_switches_between_gpu_and_cpu(tweets_csv, tmp_path):
    for index, device in enumerate(["cuda", "cpu", "cuda"]):
        assert train_classifier(tweets_csv, tmp_path / str(index), preset="fast", device=device)["device"] == device
    gpu_logits = TweetScorer.from_pretrained(tmp_path / "0", device="cuda").logits(GOOD_DRAFT)
    cpu_logits = TweetScorer.from_pretrained(tmp_path / "0", device="cpu").logits(GOOD_DRAFT)
    assert gpu_logits == pytest.approx(cpu_logits, abs=1e-3)


@pytest.mark.gpu
@requires_cuda
def test_both_models_train_and_predict_on_gpu(tweets_csv, bert_directory, tmp_path):
    assert train_classifier(tweets_csv, tmp_path / "classifier", init_from=str(bert_directory))["device"] == "cuda"
    predictions = TweetScorer.from_pretrained(tmp_path / "classifier").predict([GOOD_DRAFT, BAD_DRAFT])
    assert [row["label"] for row in predictions] == ["good", "bad"]
    assert train_nnlm(tweets_csv, tmp_path / "lm")["device"] == "cuda"
    assert TweetWriter.from_pretrained(tmp_path / "lm").suggest("Come and")[0]["word"] == "see"
