"""Fixtures shared by all test packages. Each session fixture trains its model once per pytest worker."""

import gc
import json
import shutil
import sys
import threading

import pytest
from hypothesis import HealthCheck, settings

import tweet_models
from tests.helpers import (
    GC_THRESHOLD,
    generate_random_texts,
    generate_rated_posts,
    generate_word_order_posts,
    make_backbone_spec,
    run_python,
)
from tests.mock_hub import MockHub
from tweet_models.cli.main import main
from tweet_models.data.synthetic import generate_synthetic_posts, write_synthetic_csv

settings.register_profile(
    "quick", max_examples=60, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")
gc.set_threshold(GC_THRESHOLD)


@pytest.fixture(autouse=True)
def skip_html_report(request, monkeypatch):
    """Training inside a test skips report.html, unless the test is marked `html_report`.

    Session fixtures are set up before this one, so their models have the report.
    """
    if "tweet_models.training.run_directory" in sys.modules and not request.node.get_closest_marker("html_report"):
        monkeypatch.setattr("tweet_models.training.run_directory.RunDirectory.write_html_report", lambda *_: None)


@pytest.fixture(scope="session")
def session_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("session")


@pytest.fixture(scope="session")
def tweets_csv(session_directory):
    write_synthetic_csv(session_directory / "tweets.csv", 900)
    return session_directory / "tweets.csv"


@pytest.fixture(scope="session")
def classifier_directory(session_directory, tweets_csv):
    tweet_models.train_classifier(tweets_csv, session_directory / "classifier", preset="fast")
    return session_directory / "classifier"


@pytest.fixture(scope="session")
def nnlm_directory(session_directory, tweets_csv):
    tweet_models.train_nnlm(
        tweets_csv, session_directory / "lm", dim=16, hidden=24, training_args={"max_steps": 400, "learning_rate": 0.02}
    )
    return session_directory / "lm"


@pytest.fixture(scope="session")
def scorer(classifier_directory):
    return tweet_models.TweetScorer.from_pretrained(classifier_directory)


@pytest.fixture(scope="session")
def advisor(classifier_directory):
    return tweet_models.TweetAdvisor.from_pretrained(classifier_directory)


@pytest.fixture(scope="session")
def writer(nnlm_directory):
    return tweet_models.TweetWriter.from_pretrained(nnlm_directory)


@pytest.fixture(scope="session")
def word_order_jsonl(session_directory):
    (session_directory / "order.jsonl").write_text(
        "".join(json.dumps(post) + "\n" for post in generate_word_order_posts(700))
    )
    return session_directory / "order.jsonl"


@pytest.fixture(scope="session")
def bert_directory(session_directory):
    """A tiny, random BERT whose subword tokens cover lower-case ASCII."""
    import torch
    from transformers import BertConfig, BertModel, BertTokenizer

    letters = "abcdefghijklmnopqrstuvwxyz"
    words = {word for post in generate_synthetic_posts(50) for word in post["text"].lower().split() if word.isalpha()}
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "zebra", *letters, *(f"##{c}" for c in letters)]
    vocab = {token: i for i, token in enumerate(dict.fromkeys(tokens + sorted(words)))}
    torch.manual_seed(0)
    sizes = {"hidden_size": 24, "num_hidden_layers": 3, "num_attention_heads": 2, "intermediate_size": 40}
    model = BertModel(BertConfig(vocab_size=len(vocab), max_position_embeddings=64, **sizes))
    for parameter in model.parameters():
        parameter.data += 0.05 * torch.randn_like(parameter)
    model.save_pretrained(session_directory / "bert")
    BertTokenizer(vocab=vocab).save_pretrained(session_directory / "bert")
    return session_directory / "bert"


@pytest.fixture(scope="session")
def tiny_prior_file(session_directory, bert_directory):
    """A prior fitted on synthetic posts with the tiny BERT."""
    from scripts.prior.fitting import fit_prior
    from tests.initialization.corpora import build_synthetic_corpus

    fit_prior(build_synthetic_corpus(), [make_backbone_spec(bert_directory)]).save(
        session_directory / "prior.safetensors"
    )
    return session_directory / "prior.safetensors"


@pytest.fixture
def tiny_general(tiny_prior_file, session_directory, monkeypatch):
    """Build `general` from the tiny prior, so that it needs no download."""
    monkeypatch.setattr("tweet_models.initialization.general.PRIOR_FILE", tiny_prior_file)
    monkeypatch.setattr("huggingface_hub.utils._cache_assets.HF_ASSETS_CACHE", str(session_directory / "assets"))


@pytest.fixture
def small_backbone_vocabulary(monkeypatch):
    """Add 2,000 common words to a backbone's vocabulary instead of 60,000, which take seconds to embed."""
    monkeypatch.setattr("tweet_models.initialization.builder.COMMON_WORD_COUNT_WITH_BACKBONE", 2_000)


@pytest.fixture
def classifier_copy(classifier_directory, tmp_path):
    return shutil.copytree(classifier_directory, tmp_path / "model")


@pytest.fixture(scope="session")
def multiclass_directory(session_directory):
    """A classifier whose labels, `bad`, `good` and `great`, come from a label column."""
    names = ["bad", "good", "great"]
    rows = [
        {"text": f"{text} so {names[i % 3]}", "grade": names[i % 3]}
        for i, text in enumerate(generate_random_texts(300))
    ]
    tweet_models.train_classifier(rows, session_directory / "graded", preset="fast", label_column="grade")
    return session_directory / "graded"


@pytest.fixture(scope="session")
def regression_directory(session_directory):
    """A regression on `stars`, which are in the thousands."""
    tweet_models.train_classifier(
        generate_rated_posts(400), session_directory / "rated", preset="fast", label_column="stars"
    )
    return session_directory / "rated"


@pytest.fixture
def mock_hub():
    with MockHub() as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.is_closing.set()
        server.shutdown()


@pytest.fixture
def run_cli(capsys):
    """Return a function that runs a command in this process and returns its stdout, or its stderr on failure."""

    def run_command(*arguments, exit_code=0):
        capsys.readouterr()
        actual_exit_code = main([str(argument) for argument in arguments])
        output = capsys.readouterr()
        assert actual_exit_code == exit_code, output.err
        return output.err if exit_code else output.out

    return run_command


@pytest.fixture
def run_with_hub(mock_hub, tmp_path):
    """Return a function that runs code in a new interpreter against the mock Hub, with an empty cache."""

    def run_code(code, *arguments, timeout=60, etag_timeout=3_600):
        shutil.rmtree(tmp_path / "cache", ignore_errors=True)
        settings = {"HF_ENDPOINT": mock_hub.url, "HF_TOKEN": "hf_made_up", "HF_HOME": tmp_path / "cache"}
        settings |= {"HF_HUB_DOWNLOAD_TIMEOUT": timeout, "HF_HUB_ETAG_TIMEOUT": etag_timeout}
        return run_python(code, *arguments, cwd=tmp_path, HF_HUB_DISABLE_XET=1, HF_HUB_OFFLINE=0, **settings)

    return run_code
