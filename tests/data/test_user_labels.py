"""Task type inference and parsing for label columns in various serializations."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from datasets import ClassLabel, Dataset, Features, List, Value
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers import generate_random_texts
from tweet_models import UserError, inspect_tweets, make_splits
from tweet_models.data.parsers.scalars import parse_list, parse_numbers

TEXTS = generate_random_texts(240)
LABEL_LISTS = [["cat"], ["cat", "dog"], ["dog", "eel"], ["eel"], ["cat", "eel"], ["dog"]] * 40


def inspect_labels(values, **options):
    """Return the label type and the row count of each label for a label column with `values`."""
    rows = [{"text": text, "y": value} for text, value in zip(TEXTS, values, strict=False)]
    summary = inspect_tweets(rows, label_column="y", **options)
    assert summary["problem"] is None, summary["problem"]
    return summary["label_rule"]["label_type"], summary["classes"]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([1 + i % 5 for i in range(240)], "classes"),
        ([1 + i % 5 for i in range(40)], "classes"),
        ([i % 12 / 2 for i in range(240)], "classes"),
        ([i % 40 for i in range(240)], "number"),
        ([f"{i / 7:.2f}".replace(".", ",") for i in range(240)], "number"),
        ([f"{i}%" if i % 50 else "n/a" for i in range(240)], "number"),
        (["Good, short", "Good, long", "Bad, short", "Bad, long"] * 60, "classes"),
        (["(none)", "(some)"] * 120, "classes"),
    ],
)
def test_label_type_is_inferred_from_values(values, expected):
    assert inspect_labels(values)[0] == expected


def test_explicit_label_type_overrides_inference():
    assert inspect_labels([1 + i % 5 for i in range(240)], label_type="number") == ("number", {})
    assert len(inspect_labels([i % 30 for i in range(240)], label_type="classes")[1]) == 30


@pytest.mark.parametrize(
    "serialize", [list, np.array, repr, lambda labels: str(np.array(labels)), "; ".join, ",".join, "|".join]
)
def test_label_lists_are_parsed_in_each_serialization(serialize):
    values = [serialize(labels) for labels in LABEL_LISTS[:-1]] + [serialize(["Dog", "rare"])]
    assert inspect_labels(values) == ("list", {"cat": 120, "dog": 120, "eel": 120})


def test_multi_hot_vectors_and_class_label_lists_are_parsed():
    names = ["cat", "dog", "eel"]
    multi_hot = [[float(name in labels) for name in names] for labels in LABEL_LISTS]
    assert inspect_labels(multi_hot) == ("list", {"0": 120, "1": 120, "2": 120})
    features = Features({"text": Value("string"), "y": List(ClassLabel(names=names))})
    dataset = Dataset.from_dict({"text": TEXTS, "y": LABEL_LISTS}, features)
    test = make_splits(dataset, label_column="y")["test"].to_dict()
    assert test["label"] == [multi_hot[TEXTS.index(text)] for text in test["text"]]


def test_non_numeric_regression_target_is_reported():
    frame = pd.DataFrame({"text": TEXTS, "y": [*range(239), "tbd"]})
    with pytest.raises(UserError, match="'tbd', which is not a number"):
        make_splits(frame, label_column="y")


@given(st.lists(st.integers(-(10**9), 10**9), min_size=1), st.sampled_from([".,", ",.", ", ", ".'"]), st.booleans())
def test_parse_numbers_accepts_locale_separators(amounts_in_cents, separators, is_grouped):
    translation = str.maketrans(".,", separators)
    expected = [amount / 100 for amount in amounts_in_cents]
    values = [format(number, ",.2f" if is_grouped else ".2f").translate(translation) for number in expected]
    assert parse_numbers(pa.chunked_array([values]), "", "").tolist() == expected


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["1.234", "987"], [1234, 987]),
        (["1.234", "3"], [1.234, 3]),
        (["1,234"], [1234]),
        (["3.2%", "$−5"], [0.032, -5]),
    ],
)
def test_parse_numbers_infers_format_from_column(values, expected):
    assert parse_numbers(pa.chunked_array([values]), "", "").tolist() == expected


@pytest.mark.slow
@given(st.lists(st.from_regex(r"[a-zé]+([ ,']+[a-z]+)?", fullmatch=True)))
def test_parse_list_inverts_python_and_numpy_formatting(items):
    assert parse_list(repr(items)) == parse_list(str(np.array(items))) == items
