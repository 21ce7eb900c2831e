"""The commands' output, errors and exit codes."""

import io
import json
import logging
import shlex
import subprocess
import sys

import pytest

from tests.helpers import BAD_DRAFT, GOOD_DRAFT, MARKUP_TEXT, has_same_weights
from tweet_models import UserError, inspect_tweets
from tweet_models.cli.main import main, run_command
from tweet_models.cli.parser import build_parser
from tweet_models.exceptions import Message, Parameter


def format_csv(rows, header="text,likes"):
    return "\n".join([header, *rows])


@pytest.mark.parametrize(
    ("content", "expected_error"),
    [
        (format_csv([f"post {index}" for index in range(200)], "text"), "no like counts"),
        (format_csv([f"post {index},5" for index in range(200)]), "Each class needs"),
        (format_csv([f"post {index},{index}" for index in range(10)]), "at least 20 posts"),
        (None, "does not exist"),
    ],
    ids=["no likes", "one class", "ten rows", "no file"],
)
def test_invalid_input_exits_2_and_writes_nothing(run_cli, tmp_path, content, expected_error):
    if content:
        (tmp_path / "input.csv").write_text(content)
    assert expected_error in run_cli("train", tmp_path / "input.csv", "-o", tmp_path / "runs/model", exit_code=2)
    assert not (tmp_path / "runs").exists()


def test_error_spells_parameters_as_keywords_in_python_and_as_flags_in_terminal(run_cli, tweets_csv):
    with pytest.raises(UserError) as error_info:
        inspect_tweets(tweets_csv, threshold=3, label_column="topic")
    assert str(error_info.value) == "threshold and label_column select different label rules. Set only one of them."
    stderr = run_cli("inspect", tweets_csv, "--threshold", 3, "--label-column", "topic", exit_code=2)
    assert stderr == "error: --threshold and --label-column select different label rules. Set only one of them.\n"


def test_messages_inside_results_spell_parameters_as_flags(run_cli, tweets_csv, monkeypatch):
    summary = inspect_tweets(tweets_csv)
    del summary["splits"]
    summary["problem"] = Message("{} is empty. {}", "date_column", Message("Use {}.", Parameter("split", "random")))
    summary["files"][0]["notes"] = [Message("Set {}.", Parameter("date_column"))]
    monkeypatch.setattr("tweet_models.data.inspection.inspect_tweets", lambda *_, **__: summary)
    expected_text = "date_column is empty. Use --split random."  # Only a `Parameter` becomes a flag.
    assert f"Can't train {expected_text}\n" in run_cli("inspect", tweets_csv)
    output = json.loads(run_cli("inspect", tweets_csv, "--json"))
    assert (output["problem"], output["files"][0]["notes"]) == (expected_text, ["Set --date-column."])


def test_log_records_spell_parameters_as_flags(capsys):
    def log_messages():
        logger, message = logging.getLogger("tweet_models.cli"), Message("100% {}", Parameter("prior", False))
        logger.warning(message)
        logger.info("%s: %s", "a.csv", message)

    assert run_command(log_messages, can_resume=False) == 0
    assert capsys.readouterr().err == "100% --no-prior\na.csv: 100% --no-prior\n"


def test_flags_can_precede_optional_positional_argument():
    args = build_parser().parse_args(["lm", "generate", "my-lm", "--seed", "1", "Come and"])
    assert (args.model, args.seed, args.text) == ("my-lm", 1, "Come and")


@pytest.mark.parametrize("count", ["0", "many"])
def test_count_flag_requires_positive_integer(count, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["lm", "generate", "my-lm", "-n", count])
    assert f"must be an integer of at least 1, got '{count}'" in capsys.readouterr().err


def test_train_does_not_modify_non_empty_output_directory(run_cli, tweets_csv, classifier_directory, tmp_path):
    (tmp_path / "thesis.txt").write_text("user data")
    assert "not a tweet-models model" in run_cli("train", tweets_csv, "-o", tmp_path, "--overwrite", exit_code=2)
    assert "--overwrite" in run_cli("train", tweets_csv, "-o", classifier_directory, exit_code=2)
    assert [entry.name for entry in tmp_path.iterdir()] == ["thesis.txt"]


@pytest.mark.slow
def test_train_command_matches_train_classifier(run_cli, tweets_csv, classifier_directory, tmp_path):
    assert "Relative rule" in run_cli("train", tweets_csv, "-o", tmp_path / "model", "--preset", "fast")
    assert has_same_weights(tmp_path / "model", classifier_directory)


def test_predict_prints_one_row_per_input_row(run_cli, classifier_directory, scorer, monkeypatch):
    texts = [GOOD_DRAFT, "", "text, with a comma", BAD_DRAFT]
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO("\n".join(texts).encode())))
    expected = scorer.predict(texts)
    assert list(map(json.loads, run_cli("predict", classifier_directory, "--json", *texts).splitlines())) == expected
    expected[1] |= {"label": None, "probabilities": {"bad": None, "good": None}}
    assert (
        list(map(json.loads, run_cli("predict", classifier_directory, "--input", "-", "--json").splitlines()))
        == expected
    )
    assert "- a list" in run_cli("predict", classifier_directory, "--", "- a list")


def test_output_escapes_control_characters_and_does_not_interpret_markup(
    run_cli, classifier_directory, nnlm_directory, tmp_path
):
    (tmp_path / "input.csv").write_text(format_csv([f"{MARKUP_TEXT},1"]))
    for arguments in (
        ["predict", classifier_directory, MARKUP_TEXT],
        ["compare", classifier_directory, MARKUP_TEXT, GOOD_DRAFT],
        ["explain", classifier_directory, MARKUP_TEXT],
        ["lm", "generate", nnlm_directory, MARKUP_TEXT],
        ["lm", "perplexity", nnlm_directory, tmp_path / "input.csv", "--per-line"],
        ["inspect", tmp_path / "input.csv"],
    ):
        stdout = run_cli(*arguments)
        assert "[bold]x[/bold]" in stdout
        assert "\x1b" not in stdout
    assert "\x1b" not in run_cli("inspect", tmp_path / MARKUP_TEXT, exit_code=2)


def test_json_output_has_documented_keys(run_cli, classifier_directory, nnlm_directory, tweets_csv):
    explanation = json.loads(run_cli("explain", classifier_directory, GOOD_DRAFT, "--json"))
    assert set(explanation["words"][0]) == {"word", "start", "end", "effect"}
    perplexity = json.loads(run_cli("lm", "perplexity", nnlm_directory, tweets_csv, "--json"))
    assert {"tokens", "oov_rate", "perplexity", "neural", "ngram"} < set(perplexity)
    assert json.loads(run_cli("lm", "suggest", nnlm_directory, "come and", "--json"))["suggestions"][0]["word"] == "see"


def test_lm_command_rejects_classifier(run_cli, classifier_directory):
    assert "holds a classifier" in run_cli("lm", "suggest", classifier_directory, "come and", exit_code=2)


@pytest.mark.parametrize(
    ("flags", "expected_error"),
    [
        (["--beams", 10**9], "--beams must be between 1 and 1000, got 1000000000."),
        (["-n", 10**9], "--count must be between 1 and 10000, got 1000000000."),
        (["-n", 5_000, "--temperature", 0], "--count must be between 1 and 1000, got 5000."),
        (["--max-words", 10**12], "--max-words must be between 1 and 10000"),
        (["--max-words", 5_000, "--beams", 500], "above the limit of 400,000. Reduce --max-words, --count or --beams."),
        (["--seed", 10**30], "--seed must be between"),
        (["--temperature", "nan"], "--temperature must be 0 or more, got nan."),
    ],
)
def test_generate_rejects_out_of_range_flags(run_cli, nnlm_directory, flags, expected_error):
    assert expected_error in run_cli("lm", "generate", nnlm_directory, *flags, exit_code=2)


def test_generate_handles_extreme_temperatures_and_large_count(run_cli, nnlm_directory):
    def generate_texts(*flags):
        return json.loads(run_cli("lm", "generate", nnlm_directory, "Come", "--json", *flags))["texts"]

    assert generate_texts("--temperature", 1e-45) == generate_texts("--temperature", 0)
    assert len(set(generate_texts("--temperature", "inf", "-n", 1_200, "--max-words", 5))) > 1_000


@pytest.mark.parametrize(
    ("flags", "expected_error"),
    [
        (["--dim", 10**7], "--dim must be between 1 and 2048"),
        (["--hidden", 10**30], "--hidden must be between 0 and 16384"),
        (["--context", 10**7], "--context must be between 1 and 256"),
        (["--dim", 2_000, "--hidden", 16_000], "limit"),
    ],
)
def test_lm_train_rejects_oversized_network(run_cli, tweets_csv, tmp_path, flags, expected_error):
    assert expected_error in run_cli("lm", "train", tweets_csv, "-o", tmp_path / "model", *flags, exit_code=2)
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("redirection", "exit_code", "stderr_line_count"),
    [(">&-", 0, 0), (">&- 2>&- <&-", 0, 0), ("--json >&-", 0, 0), ("> /dev/full", 2, 1), ("| true", 0, 0)],
)
def test_closed_and_full_streams_print_no_traceback(tweets_csv, redirection, exit_code, stderr_line_count):
    command = f"{shlex.join([sys.executable, '-m', 'tweet_models', 'inspect', str(tweets_csv)])} {redirection}"
    process = subprocess.run(command, shell=True, capture_output=True, text=True, timeout=120)
    assert (process.returncode, len(process.stderr.splitlines())) == (exit_code, stderr_line_count)
