"""Validation when a model directory is loaded."""

import json
import shutil

import pytest
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from tests.helpers import BAD_DRAFT, GOOD_DRAFT, edit_weights, read_report
from tweet_models import TweetAdvisor, TweetScorer, TweetWriter, UserError, train_tokenizer
from tweet_models.persistence.model_directory import ModelDirectory


def update_config(directory, **changes):
    path = directory / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize(
    ("corrupt", "expected_message"),
    [
        (lambda path: (path / "model.safetensors").write_bytes(b"cut"), "damaged"),
        (lambda path: (path / "model.safetensors").unlink(), "damaged"),
        (lambda path: (path / "tokenizer.json").write_text("{"), "damaged"),
        (lambda path: (path / "config.json").write_text("[]"), "damaged"),
        (lambda path: edit_weights(path, lambda weights: weights.pop("classifier.bias")), "don't match"),
        (lambda path: edit_weights(path, lambda weights: weights["classifier.bias"].fill_(float("nan"))), "NaN"),
        (lambda path: update_config(path, hidden_size=8), "damaged"),
        (lambda path: update_config(path, format_version=99), "newer"),
        (lambda path: update_config(path, model_type="bert"), "unsupported model_type 'bert'"),
        (shutil.rmtree, "no model directory"),
    ],
)
def test_invalid_directory_is_rejected(classifier_copy, corrupt, expected_message):
    corrupt(classifier_copy)
    with pytest.raises(UserError, match=expected_message):
        TweetScorer.from_pretrained(classifier_copy)


def test_wrong_model_type_is_rejected(classifier_directory, nnlm_directory):
    with pytest.raises(UserError, match="holds a classifier"):
        TweetWriter.from_pretrained(classifier_directory)
    with pytest.raises(UserError, match="holds a language model"):
        TweetScorer.from_pretrained(nnlm_directory)


def test_loading_rolls_back_an_interrupted_swap(classifier_copy, scorer):
    (classifier_copy.parent / "model.partial").mkdir()
    classifier_copy.rename(classifier_copy.parent / "model.partial/previous")
    assert TweetScorer.from_pretrained(classifier_copy).predict(GOOD_DRAFT) == scorer.predict(GOOD_DRAFT)


def swap_two_words(directory):
    """Make the tokenizer another model's, with the same vocabulary size."""
    tokenizer = json.loads((directory / "tokenizer.json").read_text("utf-8"))
    vocabulary = tokenizer["model"]["vocab"]
    vocabulary["puppy"], vocabulary["report"] = vocabulary["report"], vocabulary["puppy"]
    (directory / "tokenizer.json").write_text(json.dumps(tokenizer))


@pytest.mark.parametrize("is_fine_tuned", [False, True])
def test_tokenizer_of_another_model_is_rejected(classifier_copy, is_fine_tuned):
    swap_two_words(classifier_copy)
    if is_fine_tuned:
        edit_weights(classifier_copy, lambda weights: weights["classifier.bias"].add_(1))
    with pytest.raises(UserError, match="its vocabulary is another model's"):
        TweetScorer.from_pretrained(classifier_copy)


@pytest.mark.parametrize("change", ["none", "added_tokens", "new_tokenizer"])
def test_model_that_a_user_saved_again_loads(classifier_directory, tmp_path, change):
    model = AutoModelForSequenceClassification.from_pretrained(classifier_directory)
    tokenizer = AutoTokenizer.from_pretrained(classifier_directory)
    tokenizer(["a", "b c"], padding=True, truncation=True)  # This call changes what `tokenizer.json` stores.
    if change == "added_tokens":
        tokenizer.add_tokens(["zzqx"])
        model.resize_token_embeddings(len(tokenizer), pad_to_multiple_of=64, mean_resizing=False)
    elif change == "new_tokenizer":
        tokenizer = train_tokenizer([GOOD_DRAFT] * 2)
        model.resize_token_embeddings(len(tokenizer))
    model.save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    assert TweetScorer.from_pretrained(tmp_path).beats_chance is (True if change == "none" else None)


@pytest.mark.parametrize("is_damaged", [False, True])
def test_foreign_or_damaged_stored_posts_stop_only_what_needs_them(
    classifier_copy, multiclass_directory, scorer, is_damaged, caplog
):
    content = b"cut" if is_damaged else (multiclass_directory / "learned_posts.parquet").read_bytes()
    (classifier_copy / "learned_posts.parquet").write_bytes(content)
    advisor = TweetAdvisor.from_pretrained(classifier_copy)
    assert advisor.scorer.predict(GOOD_DRAFT)[0]["probabilities"] == scorer.predict(GOOD_DRAFT)[0]["probabilities"]
    assert "Past posts are ignored." in caplog.text
    assert advisor.improve(BAD_DRAFT)["tried"] > 0
    with pytest.raises(UserError, match="belongs to another model"):
        advisor.similar(GOOD_DRAFT)


def test_report_may_be_reformatted_but_not_replaced(classifier_copy, multiclass_directory):
    (classifier_copy / "report.json").write_text(json.dumps(read_report(classifier_copy)))
    assert ModelDirectory.open(classifier_copy).metadata.preset == "fast"
    shutil.copy(multiclass_directory / "report.json", classifier_copy)
    with pytest.raises(UserError, match="belongs to another model"):
        _ = ModelDirectory.open(classifier_copy).metadata.summary


def test_overwriting_files_does_not_change_loaded_models(classifier_copy, nnlm_directory, tmp_path):
    lm_copy = shutil.copytree(nnlm_directory, tmp_path / "lm")
    scorer, writer = TweetScorer.from_pretrained(classifier_copy), TweetWriter.from_pretrained(lm_copy)
    expected = scorer.logits(GOOD_DRAFT).tolist(), writer.perplexity(GOOD_DRAFT)
    for path in tmp_path.glob("*/*.safetensors"):
        with path.open("r+b") as stream:
            stream.write(bytes(path.stat().st_size))
    assert (scorer.logits(GOOD_DRAFT).tolist(), writer.perplexity(GOOD_DRAFT)) == expected
