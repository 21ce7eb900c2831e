"""Selection of the target label, which the user must name if the labels are not `bad` and `good`."""

from itertools import permutations

import pytest

from tests.helpers import generate_random_texts
from tweet_models import TweetScorer, UserError, train_classifier
from tweet_models.data.label_rule import infer_target_label

DRAFTS = ["so bad", "so good", "so great"]


@pytest.mark.parametrize(
    ("labels", "expected"),
    [(["Bad", "GOOD"], "GOOD"), (["high", "low"], None), (["0", "1"], None), (["bad", "good", "great"], None)],
)
def test_target_label_is_inferred_only_from_bad_and_good(labels, expected):
    assert infer_target_label(labels) == expected


@pytest.mark.slow
def test_compare_command_requires_label_for_custom_binary_labels(run_cli, tmp_path):
    rows = [
        {"text": f"{text} {['up', 'down'][index % 2]}", "reach": ["high", "low"][index % 2]}
        for index, text in enumerate(generate_random_texts(200))
    ]
    train_classifier(rows, tmp_path / "model", preset="fast", label_column="reach")
    assert "Set --label to one of high, low" in run_cli("compare", tmp_path / "model", "down", "up", exit_code=2)
    for label, winner in (("high", "up"), ("low", "down")):
        output = run_cli("compare", tmp_path / "model", "down", "up", "--label", label)
        assert output.splitlines()[0].endswith(f"{label}  {winner}")
        assert "top draft is ahead" in output


def test_explain_defaults_to_most_probable_label(multiclass_directory, writer):
    scorer = TweetScorer.from_pretrained(multiclass_directory)
    explanation = scorer.explain("so great")
    assert (explanation["label"], explanation["chance"] > 0.9) == ("great", True)
    assert scorer.explain("so great", "good")["chance"] < 0.1
    assert writer.suggest("so great", scorer=scorer, label="bad")[0]["label"] == "bad"


@pytest.mark.parametrize("drafts", list(permutations(DRAFTS)))
def test_multiclass_winner_is_independent_of_draft_order(multiclass_directory, drafts):
    scorer = TweetScorer.from_pretrained(multiclass_directory)
    with pytest.raises(UserError, match="Set label to one of bad, good, great") as error:
        scorer.compare(drafts)
    assert error.value.parameter == "label"
    for label in scorer.labels:
        comparison = scorer.compare(drafts, label)
        assert (comparison["drafts"][0]["text"], comparison["too_close_to_call"]) == (f"so {label}", False)
