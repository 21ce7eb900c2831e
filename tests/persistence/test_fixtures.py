"""Models saved by each released format reproduce the outputs that were recorded with them."""

import json
import shutil

import pytest

from tests.helpers import ROOT, edit_weights
from tweet_models import TweetScorer, TweetWriter

FIXTURES = ROOT / "tests/fixtures"
TORCH_CLASSIFIERS = [
    "format-1/nonzero-head",
    "format-2/relative-position-bias",
    "format-2/regression",
    "format-2/multi-label",
]


def read_expected_outputs(name):
    return json.loads((FIXTURES / f"{name}.outputs.json").read_text())


def has_expected_probabilities(directory, expected):
    predictions = TweetScorer.from_pretrained(directory).predict(expected["texts"])
    return [prediction["probabilities"] for prediction in predictions] == [
        pytest.approx(probabilities, rel=1e-5, abs=1e-5) for probabilities in expected["probabilities"]
    ]


def copy_with_zeroed_weights(name, prefix, output_directory):
    def zero_matching(tensors):
        matching = [tensor for key, tensor in tensors.items() if key.startswith(prefix)]
        assert matching
        for tensor in matching:
            tensor.zero_()

    shutil.copytree(FIXTURES / name, output_directory)
    edit_weights(output_directory, zero_matching)
    return output_directory


@pytest.mark.parametrize("name", [*TORCH_CLASSIFIERS, "format-2/onnx"])
def test_classifier_reproduces_recorded_probabilities(name):
    assert has_expected_probabilities(FIXTURES / name, read_expected_outputs(name))


@pytest.mark.parametrize("name", [*TORCH_CLASSIFIERS[1:], "format-2/onnx"])
def test_classifier_reproduces_recorded_likes_and_win_chance(name):
    expected, scorer = read_expected_outputs(name), TweetScorer.from_pretrained(FIXTURES / name)
    assert [prediction["likes"] for prediction in scorer.predict(expected["texts"])] == [
        likes and pytest.approx(likes, rel=1e-4) for likes in expected["likes"]
    ]
    best_draft = scorer.compare(expected["texts"][:2], scorer.labels[-1])["drafts"][0]
    assert best_draft["win_chance"] == pytest.approx(expected["win_chance"], abs=1e-4)


@pytest.mark.parametrize(
    ("name", "prefix"),
    [
        *((name, f"encoder.blocks.{layer}.") for name in TORCH_CLASSIFIERS for layer in (0, 1)),
        ("format-2/relative-position-bias", "encoder.embed_distances."),
    ],
)
def test_zeroing_an_encoder_layer_changes_the_probabilities(name, prefix, tmp_path):
    directory = copy_with_zeroed_weights(name, prefix, tmp_path / "zeroed")
    assert not has_expected_probabilities(directory, read_expected_outputs(name))


def test_pointer_lm_reproduces_recorded_perplexity():
    expected = read_expected_outputs("format-2/pointer-lm")
    actual = TweetWriter.from_pretrained(FIXTURES / "format-2/pointer-lm").perplexity(expected["texts"])
    assert actual == pytest.approx(expected["perplexity"], rel=1e-4)


@pytest.mark.parametrize("prefix", ["pointer.", "memory."])
def test_zeroing_the_pointer_or_the_cache_changes_the_perplexity(prefix, tmp_path):
    expected = read_expected_outputs("format-2/pointer-lm")
    directory = copy_with_zeroed_weights("format-2/pointer-lm", prefix, tmp_path / "zeroed")
    actual = TweetWriter.from_pretrained(directory).perplexity(expected["texts"])
    assert actual["neural"] != pytest.approx(expected["perplexity"]["neural"], rel=1e-2)
