"""`TweetScorer.predict`, `compare` and `explain`, and the backend behind them."""

import json
import pickle
import random

import datasets
import pandas as pd
import pyarrow as pa
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoModelForSequenceClassification

from tests.helpers import BAD_DRAFT, BLOCK_PACKAGE_IMPORT, GOOD_DRAFT, MARKUP_TEXT, run_python
from tweet_models import TweetScorer, UserError, train_classifier, train_tokenizer, warm_start
from tweet_models.data.synthetic import generate_synthetic_posts
from tweet_models.inference.backends import build_torch_backend
from tweet_models.inference.outputs import split_into_spans

EDGE_CASE_TEXTS = [
    "",
    "🎉🎉",
    "你好世界",
    "wordy " * 20_000,
    "x" * 100_000,
    "[PAD] xq zq qq xz zx qz &amp; half \ud83d",
]
# Prints the probabilities of `good` from a pipeline at two batch sizes, and from the Auto classes.
TRANSFORMERS_SCRIPT = """
import json, sys, transformers
directory, texts = sys.argv[1], json.loads(sys.argv[2])
kwargs = {"trust_remote_code": True} if sys.argv[3] == "False" else {}
classify = transformers.pipeline("text-classification", directory, top_k=None, **kwargs)
get_good_score = lambda rows: next(row["score"] for row in rows if row["label"] == "good")
pipeline_scores = [list(map(get_good_score, classify(texts, batch_size=size))) for size in (1, 5)]
batch = transformers.AutoTokenizer.from_pretrained(directory, **kwargs)(texts, padding=True, return_tensors="pt")
logits = transformers.AutoModelForSequenceClassification.from_pretrained(directory, **kwargs)(**batch).logits
assert transformers.AutoModel.from_pretrained(directory, **kwargs)(**batch).pooler_output.shape == (5, 32)
print(json.dumps([*pipeline_scores, logits.softmax(-1)[:, 1].tolist()]))
"""


def predict_good_probabilities(scorer, texts):
    return [prediction["probabilities"]["good"] for prediction in scorer.predict(texts)]


@pytest.mark.slow
@pytest.mark.parametrize("has_package", [True, False])
def test_pipeline_and_auto_classes_match_scorer(classifier_directory, scorer, tmp_path, has_package):
    texts = [GOOD_DRAFT, BAD_DRAFT, "", "[PAD] NEW https://t.co/x", "come and see " * 100]
    code = ("import tweet_models.models" if has_package else BLOCK_PACKAGE_IMPORT) + TRANSFORMERS_SCRIPT
    for probabilities in json.loads(
        run_python(code, classifier_directory, json.dumps(texts), has_package, HF_HOME=tmp_path)
    ):
        assert probabilities == pytest.approx(predict_good_probabilities(scorer, texts), abs=1e-5)


def test_edge_case_texts_get_scores_and_notes(scorer):
    predictions = scorer.predict(EDGE_CASE_TEXTS)
    assert [row["text"] for row in predictions] == EDGE_CASE_TEXTS
    assert [sum(row["probabilities"].values()) for row in predictions] == pytest.approx([1] * len(EDGE_CASE_TEXTS))
    empty, unknown = "The draft is empty.", "Most of its words are unknown to the model."
    truncated = "The draft was cut: only its first 127 words and marks were read."
    assert [row["notes"] for row in predictions] == [[empty], [], [unknown], [truncated, unknown], [unknown], [unknown]]
    explained_scores = [scorer.explain(text)["chance"] for text in EDGE_CASE_TEXTS]
    assert explained_scores == pytest.approx(predict_good_probabilities(scorer, EDGE_CASE_TEXTS), abs=1e-5)
    assert scorer.predict([]) == []
    with pytest.raises(UserError, match="got None"):
        scorer.predict(["a", None])


def test_compare_ranks_drafts_and_flags_ties(scorer):
    drafts = scorer.compare([BAD_DRAFT, GOOD_DRAFT, f"{BAD_DRAFT} "])["drafts"]
    assert drafts[0]["index"] == 1
    assert [draft["too_close_to_next"] for draft in drafts] == [False, True, False]


def test_word_effect_equals_score_drop_on_deletion(scorer):
    text = "Café 👨‍👩‍👧 #news PUPPY photos https://t.co/x?a=1!"
    words = scorer.explain(text)["words"]
    assert [word["word"] for word in words] == text.split()
    full_score, ablated_score = predict_good_probabilities(scorer, [text, text.replace("PUPPY", "")])
    assert words[3]["effect"] == pytest.approx(full_score - ablated_score, abs=1e-5)


@given(st.text(max_size=30))
def test_explanation_spans_reconstruct_input_text(scorer, text):
    explanation = scorer.explain(text)
    assert "".join(span.text for span in split_into_spans(explanation)) == text
    assert all(text[word["start"] : word["end"]] == word["word"] for word in explanation["words"])


@pytest.mark.slow
def test_word_that_determines_label_has_largest_effect(tmp_path):
    rng, rows = random.Random(0), []
    for post in generate_synthetic_posts(700):
        words, is_good = post["text"].split(), rng.random() < 0.5
        words.insert(rng.randrange(len(words) + 1), "zest" * is_good)
        rows.append({"text": " ".join(words), "likes": 10 * is_good + rng.randrange(3)})
    train_classifier(rows[:500], tmp_path / "model", preset="fast")
    scorer = TweetScorer.from_pretrained(tmp_path / "model")
    explanations = [scorer.explain(row["text"]) for row in rows[500:] if row["likes"] > 3]
    top_words = [max(explanation["words"], key=lambda word: word["effect"])["word"] for explanation in explanations]
    assert top_words.count("zest") >= 0.9 * len(top_words)


def test_html_repr_escapes_markup(scorer):
    for result in (scorer.predict(MARKUP_TEXT), scorer.compare([MARKUP_TEXT, GOOD_DRAFT]), scorer.explain(MARKUP_TEXT)):
        html = result._repr_html_()
        assert "&lt;" in html
        assert "<script" not in html
        assert "\x1b" not in html


def test_results_round_trip_through_json_and_pickle(scorer):
    for result in (scorer.predict(GOOD_DRAFT), scorer.compare([GOOD_DRAFT, BAD_DRAFT]), scorer.explain(GOOD_DRAFT)):
        assert json.loads(json.dumps(result)) == result
        assert pickle.loads(pickle.dumps(result))._repr_html_() == result._repr_html_()


def test_backend_skips_encoder_if_head_weights_are_zero(classifier_directory):
    model = AutoModelForSequenceClassification.from_pretrained(classifier_directory)
    model.classifier.weight.data.zero_()
    token_ids = [[2, 5, 9, 7], [2, 8, 6, 4]]
    expected = model(torch.tensor(token_ids)).logits.detach().numpy()
    model.encoder.register_forward_hook(lambda *_: pytest.fail("The encoder was run."))
    assert build_torch_backend(model)(token_ids) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("make_table", [pd.DataFrame, pa.table, datasets.Dataset.from_dict, dict])
def test_table_is_rejected_instead_of_scoring_its_column_names(scorer, writer, make_table):
    table = make_table({"text": [GOOD_DRAFT, BAD_DRAFT], "notes": ["a", "b"]})
    for function in (scorer.predict, scorer.compare, scorer.logits, writer.perplexity, train_tokenizer, warm_start):
        with pytest.raises(UserError, match="Provide its column of texts"):
            function(table)
