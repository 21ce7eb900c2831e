"""Format versions, config migrations and the file manifest."""

import json
import shutil

import pytest

from tests.helpers import BAD_DRAFT, GOOD_DRAFT, ROOT, run_python
from tweet_models import TweetScorer, TweetWriter, UserError, evaluate_classifier, export_onnx
from tweet_models.data.synthetic import generate_synthetic_posts
from tweet_models.models.saved_format import FORMAT_VERSION
from tweet_models.persistence.manifest import ArtifactFile
from tweet_models.persistence.model_directory import ModelDirectory
from tweet_models.persistence.training_data import TrainingData

FORMAT_1, FORMAT_2 = ROOT / "tests/fixtures/format-1", ROOT / "tests/fixtures/format-2"
# Appended to `saved_format.py`, this simulates a release whose migration renames the labels.
NEXT_FORMAT_SOURCE = """
FORMAT_VERSION += 1
MIGRATIONS[FORMAT_VERSION - 1] = lambda config: config | {"id2label": {"0": "flop", "1": "hit"}}
"""


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_every_format_reproduces_recorded_outputs(version):
    directory = ROOT / f"tests/fixtures/format-{version}"
    expected = json.loads((directory / "outputs.json").read_text())
    scorer = TweetScorer.from_pretrained(directory / "classifier")
    writer = TweetWriter.from_pretrained(directory / "lm")
    probabilities = [prediction["probabilities"]["good"] for prediction in scorer.predict(expected["texts"])]
    assert probabilities == pytest.approx(expected["good"], abs=1e-5)
    assert writer.perplexity(expected["texts"]) == pytest.approx(expected["perplexity"], rel=1e-4)
    assert (scorer.beats_chance, scorer.compare([GOOD_DRAFT, BAD_DRAFT])["too_close_to_call"]) == (True, False)


def test_format_2_training_data_loads():
    with pytest.raises(UserError, match="trained on posts up to"):
        evaluate_classifier(FORMAT_2 / "classifier", list(generate_synthetic_posts(300)))
    posts = TrainingData.load(ModelDirectory.open(FORMAT_2 / "classifier")).fitted_posts
    first_post = next(generate_synthetic_posts(300))
    assert (len(posts), posts.to_text_list()[0], posts.like_counts[0]) == (299, first_post["text"], first_post["likes"])


@pytest.mark.slow
def test_migration_applies_to_every_loader(tmp_path):
    shutil.copytree(ROOT / "tweet_models", tmp_path / "tweet_models")
    with (tmp_path / "tweet_models/models/saved_format.py").open("a") as source:
        source.write(NEXT_FORMAT_SOURCE)
    export_onnx(FORMAT_1 / "classifier", tmp_path / "onnx")
    code = """
        import sys
        from tweet_models import TweetScorer
        directory, text = sys.argv[1:]
        print(TweetScorer.from_pretrained("onnx").predict(text)[0]["label"], "torch" in sys.modules)
        print(TweetScorer.from_pretrained(f"{directory}/classifier").predict(text)[0]["label"])

        from transformers import AutoConfig, pipeline
        from tweet_models.models.saved_format import FORMAT_VERSION
        print(pipeline("text-classification", f"{directory}/classifier")(text)[0]["label"])
        print(AutoConfig.from_pretrained(f"{directory}/lm").format_version == FORMAT_VERSION)
    """
    assert run_python(code, FORMAT_1, GOOD_DRAFT, cwd=tmp_path).split() == ["hit", "False", "hit", "hit", "True"]


@pytest.mark.slow
def test_loading_reads_the_config_once():
    code = """
        import sys
        from tweet_models import TweetScorer, TweetWriter
        opened_paths = []
        sys.addaudithook(lambda event, arguments: event == "open" and opened_paths.append(str(arguments[0])))
        TweetScorer.from_pretrained(sys.argv[1] + "/classifier")
        TweetWriter.from_pretrained(sys.argv[1] + "/lm")
        for name in ("classifier", "lm"):
            print(opened_paths.count(f"{sys.argv[1]}/{name}/config.json"))
    """
    assert run_python(code, FORMAT_1).split() == ["1", "1"]


def test_manifest_lists_every_saved_file_and_marks_post_text_private(classifier_directory, nnlm_directory):
    manifest = {file.filename: file for file in ArtifactFile}
    for directory in (classifier_directory, nnlm_directory):
        names_with_text = {path.name for path in directory.iterdir() if b" our " in path.read_bytes().lower()}
        assert {path.name for path in directory.iterdir()} <= {*manifest, ".gitignore"}
        assert {manifest[name].is_public for name in names_with_text} == {False}


def test_format_2_directory_rejects_the_stored_posts_of_another_timeline(classifier_directory, tmp_path):
    model_path = shutil.copytree(FORMAT_2 / "classifier", tmp_path / "model")
    shutil.copy(classifier_directory / "learned_posts.parquet", model_path)
    with pytest.raises(UserError, match="belongs to another model"):
        TrainingData.load(ModelDirectory.open(model_path))


def test_format_3_pending_posts_load():
    training_data = TrainingData.load(ModelDirectory.open(ROOT / "tests/fixtures/format-3/classifier"))
    assert training_data.pending.to_text_list() == [post["text"] for post in generate_synthetic_posts(300)][299:]
