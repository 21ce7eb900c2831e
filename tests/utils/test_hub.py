"""Hub downloads: timeouts, progress and the cache. Each test runs the real client in a subprocess."""

import json

import pytest

from tests.mock_hub import CHUNK_BYTES
from tweet_models.utils.hub import XET_TIMEOUT_VARIABLES

pytestmark = pytest.mark.slow

# Runs each argument as a command with a timeout of one second, then prints the exit codes on one line.
RUN_COMMANDS = """
    import sys
    from tweet_models.cli.main import main
    from tweet_models.utils import hub
    hub.MIN_TIMEOUT_SECONDS = 1
    sys.stderr = sys.stdout
    print("", " ".join(str(main(command.split())) for command in sys.argv[1:]), sep="\\n")
"""
TIMEOUT_MESSAGE = "the Hub sent no response"


@pytest.fixture
def populated_hub(mock_hub, classifier_directory, bert_directory):
    for repo_id, directory in (("me/classifier", classifier_directory), ("me/bert", bert_directory)):
        mock_hub.add_repo(repo_id, private=True)["files"] = {
            file.name: file.read_bytes() for file in directory.iterdir()
        }
    return mock_hub


@pytest.mark.parametrize("stall_pattern", ["/api/", "HEAD ", "GET .*safetensors"])
def test_stalled_download_reports_timeout(populated_hub, run_with_hub, tweets_csv, stall_pattern):
    populated_hub.stall_pattern = stall_pattern
    populated_hub.repos["me/bert"]["files"]["model.safetensors"] = bytes(3_000_000)
    commands = ["predict me/classifier hello", f"train {tweets_csv} -o m --init-from me/bert"]
    output = run_with_hub(RUN_COMMANDS, *commands, timeout=1)
    assert output.splitlines()[-1] == "2 2"
    assert output.count(TIMEOUT_MESSAGE) == 2
    # The size is logged before the download starts, as soon as the repository has been listed.
    assert output.count("Downloading the encoder me/bert (3 MB), once.") == (stall_pattern != "/api/")


def test_stalled_dataset_or_push_reports_timeout(populated_hub, run_with_hub, classifier_directory):
    populated_hub.stall_pattern = "/api/|/datasets/"
    output = run_with_hub(RUN_COMMANDS, "inspect hf:me/posts", f"push {classifier_directory} me/new", timeout=1)
    assert output.splitlines()[-1] == "2 2"
    assert output.count(TIMEOUT_MESSAGE) == 2


def test_retries_share_one_timeout_and_keep_the_users_client(mock_hub, run_with_hub):
    mock_hub.add_repo("me/model", private=True)["files"] = {"config.json": b"{}"}
    mock_hub.stall_pattern = "GET .*config.json"
    code = """
        from huggingface_hub import set_client_factory
        from huggingface_hub.utils import httpx
        from tweet_models.utils import hub
        hub.MIN_TIMEOUT_SECONDS = 2
        def log_request(request):
            print(request.method, request.url.path)
        set_client_factory(lambda: httpx.Client(event_hooks={"request": [log_request]}))
        try:
            hub.resolve_model_path("me/model")
        except TimeoutError as error:
            print(error)
    """
    lines = run_with_hub(code, timeout=1).splitlines()
    assert lines.count("GET /me/model/resolve/main/config.json") == 2
    assert lines[-1] == f"{TIMEOUT_MESSAGE} for 2 seconds"


def test_slow_download_does_not_time_out(populated_hub, run_with_hub):
    chunk_count = len(populated_hub.repos["me/classifier"]["files"]["model.safetensors"]) // CHUNK_BYTES
    populated_hub.chunk_delay_seconds = 3 / chunk_count
    assert run_with_hub(RUN_COMMANDS, "predict me/classifier hello", timeout=1).splitlines()[-1] == "0"


def test_huge_timeout_does_not_overflow(populated_hub, run_with_hub):
    output = run_with_hub(RUN_COMMANDS, "predict me/classifier hello", timeout=10**9, etag_timeout=10**9)
    assert output.splitlines()[-1] == "0"


def test_backbone_download_reports_progress_and_skips_pickled_weights(populated_hub, run_with_hub):
    code = """
        import json
        from tweet_models.initialization import backbone
        fractions = []
        directory = backbone.resolve_backbone_path("me/bert", fractions.append)
        print(json.dumps([fractions, [file.name for file in directory.iterdir()]]))
    """
    # The client reports progress every 10 MiB.
    populated_hub.repos["me/bert"]["files"] |= {"model.safetensors": bytes(25 << 20), "pytorch_model.bin": b"pickle"}
    fractions, filenames = json.loads(run_with_hub(code))
    assert fractions == sorted(fractions)
    assert (fractions[0], fractions[-1]) == (0, 1)
    assert any(0.1 < fraction < 0.9 for fraction in fractions)
    assert "model.safetensors" in filenames
    assert "pytorch_model.bin" not in filenames


def test_cached_models_load_offline(populated_hub, run_with_hub):
    code = """
        import huggingface_hub
        from tweet_models import TweetScorer
        from tweet_models.initialization.backbone import BackboneSpec, PretrainedBackbone
        for _ in range(2):
            backbone = PretrainedBackbone.load(BackboneSpec("me/bert", 2))
            print(backbone.base_model, TweetScorer.from_pretrained("me/classifier").beats_chance)
            huggingface_hub.model_info = huggingface_hub.hf_hub_download = None
    """
    assert run_with_hub(code).splitlines() == ["me/bert True"] * 2


def test_xet_client_receives_the_timeout(run_with_hub, monkeypatch):
    for name in XET_TIMEOUT_VARIABLES:  # An earlier Hub request in this process may have set them.
        monkeypatch.delenv(name, raising=False)
    code = """
        import hf_xet
        from tweet_models.utils.hub import enforce_hub_timeout
        with enforce_hub_timeout():
            settings = dict(hf_xet.XetConfig().items())
        for name in ("connect_timeout", "read_timeout", "retry_max_duration"):
            print(settings[f"client.{name}"].seconds)
    """
    assert run_with_hub(code, timeout=45).split() == ["45"] * 3


def test_deleted_repository_is_refused_and_its_cached_copy_is_named(populated_hub, run_with_hub):
    code = """
        import sys, huggingface_hub
        from tweet_models import TweetScorer, UserError
        TweetScorer.from_pretrained("me/classifier")
        huggingface_hub.delete_repo("me/classifier")
        try:
            TweetScorer.from_pretrained("me/classifier")
        except UserError as error:
            print(error)
    """
    output = run_with_hub(code)
    assert "has been deleted" in output
    assert "A copy from an earlier download is in" in output


def test_gated_repository_is_reported_as_gated(populated_hub, run_with_hub, tweets_csv):
    for repo in populated_hub.repos.values():
        repo["gated"] = True
    output = run_with_hub(RUN_COMMANDS, "predict me/classifier hello", f"train {tweets_csv} -o m --init-from me/bert")
    assert (output.count("the repository is gated"), output.count("connection")) == (2, 0)
