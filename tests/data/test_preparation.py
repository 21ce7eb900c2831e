"""A pre-split `DatasetDict` as input."""

import pytest
from datasets import Dataset, DatasetDict

from tests.helpers import generate_random_texts
from tweet_models import UserError, make_splits, train_classifier

ROWS = [{"text": text, "likes": i % 8} for i, text in enumerate(generate_random_texts(300))]


@pytest.mark.parametrize("use_class_names", [False, True])
@pytest.mark.parametrize("split_names", [("train",), ("train", "validation", "test")])
def test_dataframe_is_accepted_as_validation_split(split_names, use_class_names):
    splits = make_splits(ROWS)
    expected = splits["validation"].to_pandas()[["text", "label"]][:25]
    frame = expected.assign(label=expected["label"].map({0: "bad", 1: "good"})) if use_class_names else expected
    actual = make_splits(DatasetDict({name: splits[name] for name in split_names}), validation=frame)["validation"]
    assert (actual["text"], actual["label"]) == (expected["text"].tolist(), expected["label"].tolist())


def test_dataframe_with_unknown_labels_is_rejected():
    splits = make_splits(ROWS)
    with pytest.raises(UserError, match="same labels"):
        make_splits(splits, validation=splits["validation"].to_pandas().assign(label="meh"))


@pytest.mark.parametrize(
    ("name", "value"), [("threshold", 5), ("split", "time"), ("relative", True), ("pairs", True), ("replies", False)]
)
def test_option_that_conflicts_with_saved_rule_is_rejected(name, value):
    with pytest.raises(UserError, match=f"so {name} cannot apply") as error_info:
        make_splits(make_splits(ROWS), **{name: value})
    assert error_info.value.parameter == name


@pytest.mark.parametrize(("name", "value"), [("threshold", 5), ("relative", True), ("pairs", True)])
def test_label_rule_option_is_rejected_for_labeled_train_split(name, value):
    with pytest.raises(UserError, match=f"so {name} cannot apply"):
        make_splits(DatasetDict(train=make_splits(ROWS)["train"]), **{name: value})


def test_option_that_matches_saved_rule_is_accepted():
    splits = make_splits(ROWS, threshold=5)
    assert make_splits(splits, threshold=5, split="random")["test"]["label"] == splits["test"]["label"]


@pytest.mark.slow
def test_preset_threshold_does_not_conflict_with_saved_rule(tmp_path):
    splits = make_splits(ROWS, threshold=5)
    report = train_classifier(splits, tmp_path / "model", preset="classic", training_args={"max_steps": 2})
    assert report["label_rule"]["threshold"] == 5


def test_private_posts_are_dropped():
    rows = [{"text": row["text"], "label": i % 2, "visibility": "public"} for i, row in enumerate(ROWS)]
    rows[0]["visibility"] = "direct"
    rows_by_split = {"train": rows[:200], "validation": rows[200:250], "test": rows[250:]}
    splits = make_splits(DatasetDict({name: Dataset.from_list(subset) for name, subset in rows_by_split.items()}))
    assert splits["train"]["text"] == [row["text"] for row in rows[1:200]]
