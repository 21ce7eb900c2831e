"""Run the documentation's examples on synthetic data, with a tiny encoder instead of the downloaded one."""

import re
import shlex
import shutil
from dataclasses import replace

import pytest

from tests.helpers import ROOT
from tweet_models.cli.parser import build_parser
from tweet_models.data.synthetic import write_synthetic_csv
from tweet_models.initialization.backbone import SMALL_BACKBONES
from tweet_models.training.classifier.presets import CLASSIFIER_PRESETS
from tweet_models.training.nnlm.presets import NNLM_PRESETS

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("model_cards/*.md"))]
# These commands start a server or upload files. Other tests run them, so their examples are only parsed.
PARSE_ONLY_COMMANDS = ("app", "push")


def iter_examples(page):
    """Yield each Python block of `page` as a string, and each `tweet-models` command as a list of arguments."""
    for language, code in re.findall(r"```(python|sh)\n(.*?)```", page.read_text("utf-8"), re.DOTALL):
        if language == "sh":
            commands = [line for line in code.splitlines() if line.startswith("tweet-models ")]
            yield from (shlex.split(command, comments=True)[1:] for command in commands)
        elif not code.startswith("# app.py"):
            yield code


@pytest.mark.slow
@pytest.mark.usefixtures("small_backbone_vocabulary")
@pytest.mark.parametrize("page", [page for page in PAGES if any(iter_examples(page))], ids=lambda page: page.name)
def test_examples_run(
    page, run_cli, tweets_csv, classifier_directory, nnlm_directory, bert_directory, tiny_general, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    tiny_backbones = SMALL_BACKBONES.replace_model(str(bert_directory))
    monkeypatch.setattr("tweet_models.initialization.builder.SMALL_BACKBONES", tiny_backbones)
    for preset in ("best", "max"):
        monkeypatch.setitem(CLASSIFIER_PRESETS, preset, replace(CLASSIFIER_PRESETS[preset], backbones=tiny_backbones))
    # The examples only have to run, so the language model trains for its minimum number of steps.
    for preset in ("best", "max", "paper"):
        method = replace(NNLM_PRESETS[preset].method, get_epochs=lambda size: 0)
        monkeypatch.setitem(NNLM_PRESETS, preset, replace(NNLM_PRESETS[preset], method=method))
    for file_name in ("tweets.csv", "drafts.csv"):
        shutil.copy(tweets_csv, file_name)
    write_synthetic_csv("newer.csv", 1_000, seed=1)
    # A page that does not train a model itself gets a copy of the session's model.
    for name, model_directory in (("my-model", classifier_directory), ("my-lm", nnlm_directory)):
        training_pattern = rf'^tweet-models .*-o {name}\s|train_\w+\("tweets.csv", "{name}"'
        if not re.search(training_pattern, page.read_text("utf-8"), re.MULTILINE):
            shutil.copytree(model_directory, name)
    namespace = {}
    for example in iter_examples(page):
        if isinstance(example, str):
            exec(example, namespace)
        elif example[0] in PARSE_ONLY_COMMANDS:
            assert build_parser().parse_args(example).command.__name__ == f"run_{example[0]}"
        else:
            run_cli(*example)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
