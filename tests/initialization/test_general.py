"""The zero-shot model `general`."""

import json
import shutil

import pytest
import torch
from transformers import pipeline

from tests.helpers import BAD_DRAFT, GOOD_DRAFT, SHARED_DIRECTORY, requires_real_data
from tweet_models import TweetScorer, evaluate_classifier
from tweet_models.initialization.backbone import MINILM
from tweet_models.utils.hub import find_cached_snapshot


@pytest.fixture(autouse=True)
def use_temporary_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_general_scores_without_training_and_warns(tiny_general, run_cli):
    prediction = json.loads(run_cli("predict", "general", GOOD_DRAFT, "--json"))
    assert (prediction["label"], prediction["beats_chance"]) == ("good", None)
    comparison = json.loads(run_cli("compare", "general", BAD_DRAFT, GOOD_DRAFT, f"kindly {GOOD_DRAFT}", "--json"))
    assert [draft["index"] for draft in comparison["drafts"]] == [2, 1, 0]
    assert comparison["drafts"][1]["win_chance"] > 0.7
    assert "knows nothing of your account" in comparison["warning"]
    assert "puppy" in run_cli("explain", "general", GOOD_DRAFT)


def test_saved_general_is_an_ordinary_model_directory(tiny_general, run_cli):
    run_cli("save", "general", "-o", "saved")
    expected = TweetScorer.from_pretrained("general").predict(GOOD_DRAFT)[0]["probabilities"]["good"]
    assert pipeline("text-classification", "saved")(GOOD_DRAFT)[0]["score"] == pytest.approx(expected, abs=1e-5)
    assert "knows nothing" in TweetScorer.from_pretrained("saved").warning
    assert "--overwrite" in run_cli("save", "general", "-o", "saved", exit_code=2)


def test_local_directory_named_general_takes_precedence(tiny_general, classifier_directory):
    shutil.copytree(classifier_directory, "general")
    assert TweetScorer.from_pretrained("general").beats_chance is True


def test_general_can_be_evaluated(tiny_general, tweets_csv):
    evaluation = evaluate_classifier("general", tweets_csv)
    assert (evaluation["beats_chance"], evaluation["notes"]) == (True, [])


def test_building_general_preserves_rng_state(tiny_general, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.utils._cache_assets.HF_ASSETS_CACHE", str(tmp_path / "empty-cache"))
    rng_state = torch.get_rng_state()
    TweetScorer.from_pretrained("general")
    assert torch.equal(torch.get_rng_state(), rng_state)


@pytest.mark.slow
@requires_real_data
@pytest.mark.skipif(not find_cached_snapshot(MINILM), reason="the encoder has not been downloaded")
def test_builtin_general_beats_human_accuracy_on_wording_pairs(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.utils._cache_assets.HF_ASSETS_CACHE", str(tmp_path))
    scorer = TweetScorer.from_pretrained("general")
    pairs = json.loads((SHARED_DIRECTORY / "data/pairs/val.json").read_text())
    margins = scorer.logits(pairs["first_tweet"])[:, 1] - scorer.logits(pairs["second_tweet"])[:, 1]
    assert ((margins > 0) == [label == "first" for label in pairs["label"]]).mean() > 0.67


@pytest.mark.slow
@pytest.mark.parametrize("filename", ["model.safetensors", "tokenizer.json", "config.json"])
def test_damaged_cache_is_rebuilt(tiny_general, filename):
    scorer = TweetScorer.from_pretrained("general")
    path = scorer.directory.path / filename
    path.write_bytes(path.read_bytes()[:-20])
    assert TweetScorer.from_pretrained("general").predict(GOOD_DRAFT) == scorer.predict(GOOD_DRAFT)


@pytest.mark.parametrize("method", ["PreTrainedModel.save_pretrained", "PreTrainedTokenizerFast.save_pretrained"])
def test_full_disk_in_the_cache_is_a_user_error(tiny_general, tmp_path, monkeypatch, run_cli, method):
    def fail_to_write(*_, **__):
        raise Exception("No space left on device (os error 28)")

    monkeypatch.setattr("huggingface_hub.utils._cache_assets.HF_ASSETS_CACHE", str(tmp_path / "empty-cache"))
    monkeypatch.setattr(f"transformers.{method}", fail_to_write)
    assert "Free some disk space" in run_cli("predict", "general", GOOD_DRAFT, exit_code=2)
