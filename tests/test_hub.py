"""Uploads to the mock Hub, model cards and the privacy disclosure."""

import json
import re
import shutil

import pytest
from huggingface_hub import ModelCard

from tests.helpers import (
    BLOCK_PACKAGE_IMPORT,
    FORMAT_1_CLASSIFIER,
    GOOD_DRAFT,
    LEGACY_LM,
    ROOT,
    edit_weights,
    read_report,
)
from tweet_models import UserError, export_onnx, push, train_classifier
from tweet_models.model_card import build_disclosure
from tweet_models.persistence.model_directory import ModelDirectory

COMMON_FILES = {
    "README.md",
    "config.json",
    "model.safetensors",
    "modeling_utils.py",
    "report.json",
    "saved_format.py",
    "tokenizer.json",
    "tokenizer_config.json",
}
CLASSIFIER_FILES = COMMON_FILES | {"configuration_tweet_transformer.py", "modeling_tweet_transformer.py"}
NNLM_FILES = COMMON_FILES | {"configuration_nnlm.py", "modeling_nnlm.py", "generation_config.json"}


def copy_with_secret_files(source, destination):
    shutil.copytree(source, destination)
    for name in (".env", "tweets.csv", "training_args.bin"):
        (destination / name).write_text("secret")


def read_disclosure(directory):
    return " ".join(build_disclosure(ModelDirectory.open(directory).get_verified_config()))


@pytest.mark.slow
def test_push_uploads_only_public_files_that_load_without_the_package(
    mock_hub, run_with_hub, classifier_directory, nnlm_directory, scorer, tmp_path
):
    mock_hub.add_repo("me/public", private=False)
    copy_with_secret_files(classifier_directory, tmp_path / "classifier")
    copy_with_secret_files(nnlm_directory, tmp_path / "lm")
    code = """
        import sys
        from tweet_models import TweetScorer, TweetWriter
        from tweet_models.cli.main import main
        sys.stderr = sys.stdout
        assert main(["push", "classifier", "me/public"]) == 2
        assert main(["push", "classifier", "me/classifier"]) == main(["push", "lm", "me/lm", "--public"]) == 0
        assert TweetWriter.from_pretrained("me/lm").perplexity("hi")["ngram"] is None
        print(TweetScorer.from_pretrained("me/classifier").logits(sys.argv[1]).tolist())
    """
    *log_lines, logits_json = run_with_hub(code, GOOD_DRAFT).splitlines()
    assert json.loads(logits_json)[0] == pytest.approx(scorer.logits(GOOD_DRAFT)[0], abs=1e-5)
    assert read_disclosure(classifier_directory) in " ".join(log_lines)
    assert "are not uploaded: report.html, learned_posts.parquet" in " ".join(log_lines)
    assert {repo_id: (repo["private"], repo["commits"]) for repo_id, repo in mock_hub.repos.items()} == {
        "me/public": (False, 0),
        "me/classifier": (True, 1),
        "me/lm": (False, 1),
    }
    assert set(mock_hub.repos["me/classifier"]["files"]) == CLASSIFIER_FILES
    assert set(mock_hub.repos["me/lm"]["files"]) == NNLM_FILES

    cards = [mock_hub.repos[repo_id]["files"]["README.md"].decode() for repo_id in ("me/classifier", "me/lm")]
    snippets = [re.search(r"```python\n(.*?)```", card, re.DOTALL)[1] for card in cards]
    classifier_output, lm_output = run_with_hub(BLOCK_PACKAGE_IMPORT + "".join(snippets)).splitlines()
    probabilities = {row["label"]: row["score"] for row in json.loads(classifier_output.replace("'", '"'))}
    assert probabilities == pytest.approx(scorer.predict("Kick-off in five minutes! ⚽")[0]["probabilities"], abs=1e-5)
    assert "'generated_text': 'the" in lm_output


@pytest.mark.slow
def test_training_script_and_transformers_methods_push_loadable_models(
    mock_hub, run_with_hub, classifier_directory, tweets_csv, tmp_path
):
    copy_with_secret_files(classifier_directory, tmp_path / "local")
    code = """
        import runpy, sys, transformers, tweet_models.models
        model = transformers.AutoModelForSequenceClassification.from_pretrained("local")
        tokenizer = transformers.AutoTokenizer.from_pretrained("local")
        model.push_to_hub("me/model")
        tokenizer.push_to_hub("me/model")
        arguments = transformers.TrainingArguments("out", hub_model_id="me/trainer")
        transformers.Trainer(model, arguments, processing_class=tokenizer).push_to_hub()
        names = ("local", "me/model", "me/trainer")
        expected, *actual = (transformers.pipeline("text-classification", name)("hi") for name in names)
        assert actual == [expected, expected]
        sys.argv = sys.argv[1:]
        runpy.run_path(sys.argv[0], run_name="__main__")
    """
    training_flags = ["--output_dir", "local", "--preset", "fast", "--overwrite", "--max_steps", "7"]
    hub_flags = ["--push_to_hub", "--hub_model_id", "me/script", "--hub_private_repo"]
    run_with_hub(code, ROOT / "scripts/train_classifier.py", tweets_csv, *training_flags, *hub_flags)
    repo = mock_hub.repos["me/script"]
    assert (set(repo["files"]), repo["private"], repo["commits"]) == (CLASSIFIER_FILES, True, 1)
    assert json.loads(repo["files"]["report.json"])["training"]["steps"] == 7
    assert all("modeling_tweet_transformer.py" in mock_hub.repos[name]["files"] for name in ("me/model", "me/trainer"))


@pytest.mark.slow
def test_training_script_applies_trainer_hub_flags(mock_hub, run_with_hub, tweets_csv):
    code = """
        import sys
        from tweet_models.cli import commands, training_scripts
        flags = [sys.argv[1], "--preset", "fast", "-o", "m", "--overwrite", "--push_to_hub"]
        assert training_scripts.main(commands.run_train, [*flags, "--public", "--hub_private_repo"]) == 2
        assert training_scripts.main(commands.run_train, [*flags, "--hub_strategy", "checkpoint"]) == 2
        flags += ["--hub_revision", "v2", "--hub_private_repo", "False"]
        assert training_scripts.main(commands.run_train, flags) == 0
    """
    assert run_with_hub(code, tweets_csv).splitlines()[-1] == f"{mock_hub.url}/me/m/tree/v2"
    (repo,) = mock_hub.repos.values()
    assert (repo["private"], repo["files"], set(repo["branches"]["v2"])) == (False, {}, CLASSIFIER_FILES)


@pytest.mark.slow
def test_push_replaces_only_its_own_type_and_keeps_an_edited_card(
    mock_hub, run_with_hub, classifier_directory, nnlm_directory, classifier_copy, tmp_path
):
    export_onnx(classifier_directory, tmp_path / "onnx")
    edit_weights(classifier_copy, lambda weights: weights["classifier.bias"].add_(1))
    (tmp_path / "me").mkdir()  # A local directory with the name of the namespace must not shadow the Hub ids.
    mock_hub.add_repo("me/modified", private=True)["files"]["notes.txt"] = b"user notes"
    mock_hub.add_repo("me/bert", private=True)["files"]["config.json"] = b'{"model_type": "bert"}'
    code = """
        import sys
        from pathlib import Path
        from huggingface_hub import hf_hub_download, upload_file
        from tweet_models import TweetScorer, UserError, push
        classifier, lm = sys.argv[1:]
        for repo_id in ("me/classifier", "me/modified", "me/edited"):
            push(classifier, repo_id)
        card = Path(hf_hub_download("me/edited", "README.md")).read_bytes() + b"My own words."
        upload_file(path_or_fileobj=card, path_in_repo="README.md", repo_id="me/edited")
        for model, name in (("model", "modified"), (classifier, "edited"), ("model", "edited"), ("onnx", "export")):
            push(model, f"me/{name}")
        for model, name in (("onnx", "classifier"), (lm, "classifier"), (classifier, "export"), (classifier, "bert")):
            try:
                push(model, f"me/{name}")
            except UserError as error:
                print(error.cause)
        print(*(TweetScorer.from_pretrained(repo_id).beats_chance for repo_id in ("me/export", "me/modified")))
    """
    assert run_with_hub(code, classifier_directory, nnlm_directory).splitlines() == [
        "me/classifier holds a classifier, which an ONNX export never replaces.",
        "me/classifier holds a classifier, which a language model never replaces.",
        "me/export holds an ONNX export, which a classifier never replaces.",
        "me/bert holds a model of another package, which a classifier never replaces.",
        "True None",
    ]
    files = {repo_id: repo["files"] for repo_id, repo in mock_hub.repos.items()}
    assert set(files["me/classifier"]) == CLASSIFIER_FILES
    assert set(files["me/export"]) == {file.name for file in (tmp_path / "onnx").iterdir()}
    assert set(files["me/modified"]) == CLASSIFIER_FILES - {"README.md", "report.json"} | {"notes.txt"}
    assert files["me/edited"]["README.md"].endswith(b"My own words.")


@pytest.mark.slow
def test_public_push_at_a_terminal_asks_first(mock_hub, run_with_hub, classifier_directory):
    code = """
        import io, sys
        from tweet_models.cli.main import main
        sys.stderr = sys.stdout
        for answer, arguments in (("", ["me/no"]), ("n", ["me/no"]), ("Y", ["me/yes"]), ("n", ["me/flag", "--yes"])):
            sys.stdin = io.StringIO(answer)
            sys.stdin.isatty = lambda: True
            main(["push", sys.argv[1], *arguments, "--public"])
    """
    output = run_with_hub(code, classifier_directory)
    assert output.index("The vocabulary's") < output.index("Publish the model as me/no? [y/N]")
    assert set(mock_hub.repos) == {"me/yes", "me/flag"}


@pytest.mark.slow
def test_format_1_model_and_its_descendants_are_never_made_public(tweets_csv, tmp_path, monkeypatch):
    monkeypatch.setattr("tweet_models.hub.HfApi", None)  # The refusal must precede any request.
    export_onnx(FORMAT_1_CLASSIFIER, tmp_path / "onnx")
    train_classifier(tweets_csv, tmp_path / "child", init_from=FORMAT_1_CLASSIFIER)
    for model in (FORMAT_1_CLASSIFIER, FORMAT_1_CLASSIFIER.with_name("lm"), tmp_path / "onnx", tmp_path / "child"):
        with pytest.raises(UserError, match="may have learned direct messages"):
            push(model, "me/model", public=True)


@pytest.mark.slow
def test_uploads_have_no_local_directory_name_and_no_private_file(mock_hub, run_with_hub, tmp_path):
    model_path = shutil.copytree(ROOT / "tests/fixtures/format-2/relative-position-bias", tmp_path / "model")
    report, card = read_report(model_path), (model_path / "README.md").read_text("utf-8")
    card = card.replace(f"started from {report['source']},", "started from acme-encoder,")
    (model_path / "README.md").write_text(card.replace("relative-position-bias", "acme-model"), "utf-8")
    (model_path / "report.json").write_text(json.dumps(report | {"source": "acme-encoder"}))
    code = """
        from huggingface_hub import create_repo, upload_folder
        from tweet_models import TweetScorer, push
        push("model", "me/pushed")
        TweetScorer.from_pretrained("model").save_pretrained("copy")
        upload_folder(repo_id=create_repo("me/folder").repo_id, folder_path="copy")
    """
    run_with_hub(code)
    assert (model_path / "README.md").read_text("utf-8").count("acme-") >= 4
    assert not [name for name, content in mock_hub.repos["me/pushed"]["files"].items() if b"acme-" in content]
    assert {"learned_posts.parquet", "model.safetensors"} & set(mock_hub.repos["me/folder"]["files"]) == {
        "model.safetensors"
    }


@pytest.mark.slow
def test_legacy_code_files_are_pushed_with_their_model_and_deleted_with_it(mock_hub, run_with_hub, nnlm_directory):
    code = """
        import sys
        from tweet_models import push
        legacy_lm, lm = sys.argv[1:]
        push(legacy_lm, "me/legacy")
        push(legacy_lm, "me/replaced")
        push(lm, "me/replaced")
    """
    run_with_hub(code, LEGACY_LM, nnlm_directory)
    code_files = {name: data for name, data in mock_hub.repos["me/legacy"]["files"].items() if name.endswith(".py")}
    assert code_files == {path.name: path.read_bytes() for path in LEGACY_LM.glob("*.py")}
    assert code_files.keys() >= {"word_lookup.py", "nnlm_memory.py"}
    imported_modules = re.findall(r"^from \.(\w+) import", code_files["modeling_nnlm.py"].decode(), re.MULTILINE)
    assert code_files.keys() >= {f"{module}.py" for module in imported_modules}
    assert set(mock_hub.repos["me/replaced"]["files"]) == NNLM_FILES


def test_card_metadata_contains_test_metrics(classifier_directory, nnlm_directory):
    for directory, metric_id, report_key in (
        (classifier_directory, "roc_auc", "auc"),
        (nnlm_directory, "perplexity", "neural"),
    ):
        eval_results = ModelCard.load(directory / "README.md").data.eval_results
        card_metrics = {result.metric_type: result.metric_value for result in eval_results}
        test_metrics = read_report(directory)["test"]
        assert card_metrics[metric_id] == pytest.approx(test_metrics[report_key], abs=1e-4)


def test_disclosure_depends_on_model_type_format_and_weights(classifier_directory, nnlm_directory, classifier_copy):
    edit_weights(classifier_copy, lambda weights: weights["classifier.bias"].add_(1))
    assert "uses 2 times or more" in read_disclosure(classifier_directory)
    assert "a passage that 5 or more posts share can be rebuilt" in read_disclosure(classifier_directory)
    assert "a passage that 2 or more posts share" in read_disclosure(FORMAT_1_CLASSIFIER)
    assert "may reveal any wording" in read_disclosure(classifier_copy)
    assert "can write out phrases" in read_disclosure(nnlm_directory)
