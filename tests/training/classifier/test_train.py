"""`train_classifier`, end to end."""

import json
import random
from itertools import groupby
from unittest.mock import Mock

import pandas as pd
import pytest
from transformers import AutoTokenizer

from tests.helpers import BAD_DRAFT, GOOD_DRAFT, MARKUP_TEXT, generate_word_order_posts, has_same_weights, read_report
from tweet_models import TweetScorer, UserError, evaluate_classifier, make_splits, train_classifier
from tweet_models.arguments import DataOptions
from tweet_models.data.preparation import prepare_splits
from tweet_models.data.synthetic import generate_synthetic_posts
from tweet_models.models import TweetTransformerModel
from tweet_models.persistence.manifest import ArtifactFile
from tweet_models.training.classifier import fine_tuning


def test_training_saves_report_and_complete_model_directory(classifier_directory, scorer):
    report = read_report(classifier_directory)
    assert (report["beats_chance"], report["refitted"], report["world_size"]) == (True, True, 1)
    assert report["test"]["auc"] > 0.8
    assert report["baselines"]["majority"]["auc"] == 0.5
    assert [row["label"] for row in scorer.predict([GOOD_DRAFT, BAD_DRAFT])] == ["good", "bad"]
    suffixes = {file.suffix for file in classifier_directory.iterdir()}
    assert suffixes == {"", ".json", ".safetensors", ".parquet", ".py", ".md", ".html"}
    public_files = [classifier_directory / file for file in ArtifactFile if file.is_public]
    assert len({file.stat().st_mode for file in public_files if file.exists()}) == 1
    assert not classifier_directory.with_name("classifier.partial").exists()


@pytest.mark.slow
def test_dataframe_input_and_memory_mapped_ids_give_same_weights(
    classifier_directory, tweets_csv, tmp_path, monkeypatch
):
    monkeypatch.setattr(fine_tuning, "MAX_IN_MEMORY_ROWS", 10)
    train_classifier(pd.read_csv(tweets_csv), tmp_path / "model", preset="fast")
    assert has_same_weights(classifier_directory, tmp_path / "model")


@pytest.mark.slow
def test_weights_do_not_depend_on_test_split(tweets_csv, tmp_path):
    splits = make_splits(tweets_csv)
    report = train_classifier(splits, tmp_path / "original", preset="fast", refit=False)
    assert report["label_rule"]["kind"] == "relative"
    splits["test"] = splits["test"].map(lambda row: {"text": "secret secret", "label": 1 - row["label"]})
    train_classifier(splits, tmp_path / "modified", preset="fast", refit=False)
    assert has_same_weights(tmp_path / "original", tmp_path / "modified")


@pytest.mark.slow
def test_saved_model_reproduces_test_metrics_without_refit(tweets_csv, classifier_directory, tmp_path):
    report = train_classifier(tweets_csv, tmp_path / "model", preset="fast", refit=False)
    evaluation = evaluate_classifier(tmp_path / "model", tweets_csv)
    for key in ("rows", "auc", "ece", "accuracy"):
        assert evaluation["test"][key] == pytest.approx(report["test"][key], abs=1e-5)
    assert evaluation["baselines"]["bag_of_words"]["auc"] == report["baselines"]["bag_of_words"]["auc"]
    with pytest.raises(UserError, match="none of these is later"):
        evaluate_classifier(classifier_directory, tweets_csv)


@pytest.mark.slow
def test_only_baselines_are_subsampled_on_large_data(tweets_csv, classifier_directory, tmp_path, monkeypatch):
    monkeypatch.setattr("tweet_models.evaluation.evaluator.MAX_ROWS", 100)
    report = train_classifier(tweets_csv, tmp_path / "model", preset="fast")
    assert report["test"] == read_report(classifier_directory)["test"]
    assert report["baselines"]["bag_of_words"]["rows"] <= 100 < report["test"]["rows"]
    assert "at most 100 posts" in report["notes"][0]


@pytest.mark.slow
def test_shuffled_likes_do_not_beat_chance(tmp_path, run_cli):
    posts = list(generate_synthetic_posts(700))
    likes = random.Random(0).sample([post["likes"] for post in posts], len(posts))
    shuffled_posts = [post | {"likes": count} for post, count in zip(posts, likes, strict=True)]
    report = train_classifier(shuffled_posts, tmp_path / "model", preset="fast")
    assert report["verdict"].startswith("This model does not beat chance")
    scorer = TweetScorer.from_pretrained(tmp_path / "model")
    assert scorer.compare([GOOD_DRAFT, BAD_DRAFT])["too_close_to_call"]
    for result in (scorer.predict(GOOD_DRAFT), scorer.compare([GOOD_DRAFT, BAD_DRAFT]), scorer.explain(GOOD_DRAFT)):
        assert "did not beat chance" in result._repr_html_()
    assert json.loads(run_cli("predict", tmp_path / "model", GOOD_DRAFT, "--json"))["beats_chance"] is False


@pytest.mark.slow
def test_fine_tuning_learns_word_order_that_ridge_cannot(tmp_path):
    rows, arguments = list(generate_word_order_posts(700)), {"max_steps": 300, "learning_rate": 5e-3}
    report = train_classifier(rows, tmp_path / "model", preset="fast", label_column="side", training_args=arguments)
    _, ridge_auc = report["training"]["validation"][0]
    assert ridge_auc < 0.75
    assert report["test"]["auc"] > 0.9


@pytest.mark.slow
def test_harmful_fine_tuning_stops_early_and_restores_ridge_weights(tweets_csv, tmp_path):
    arguments = {"max_steps": 400, "save_steps": 5, "learning_rate": 3.0}
    report = train_classifier(tweets_csv, tmp_path / "model", preset="fast", training_args=arguments)
    assert report["training"]["best_step"] == 0
    assert report["training"]["steps"] < 400
    assert report["test"]["auc"] > 0.8


@pytest.mark.slow
def test_each_text_is_encoded_once_before_fine_tuning(bert_directory, tweets_csv, tmp_path, monkeypatch):
    batch_sizes, original_forward = [], TweetTransformerModel.forward

    def record_batch_size(self, input_ids, *args, **kwargs):
        batch_sizes.append(len(input_ids))
        return original_forward(self, input_ids, *args, **kwargs)

    def raise_after_first_step(phase, fraction):
        if fraction:
            raise KeyboardInterrupt

    monkeypatch.setattr(TweetTransformerModel, "forward", record_batch_size)
    with pytest.raises(KeyboardInterrupt):
        train_classifier(tweets_csv, tmp_path / "model", init_from=bert_directory, progress=raise_after_first_step)
    splits, first_batch_size = prepare_splits(tweets_csv, DataOptions()).remove_temporal_leakage(), 32
    assert sum(batch_sizes) == len(splits.train) + len(splits.validation) + first_batch_size


@pytest.mark.slow
@pytest.mark.parametrize(
    ("refit", "expected"),
    [(True, ["Reading", "Training", "Refit", "Report"]), (False, ["Reading", "Training", "Report"])],
)
def test_progress_callback_receives_phases_in_order(refit, expected, tweets_csv, tmp_path):
    phases = []
    train_classifier(
        tweets_csv, tmp_path / "model", preset="fast", refit=refit, progress=lambda phase, _: phases.append(phase)
    )
    assert [phase for phase, _ in groupby(phases)] == expected


@pytest.mark.slow
def test_history_does_not_depend_on_progress_bar(tweets_csv, classifier_directory, tmp_path, monkeypatch):
    monkeypatch.setattr("tweet_models.training.callbacks.tqdm", lambda **_: Mock(total=1))
    report = train_classifier(tweets_csv, tmp_path / "model", preset="fast")
    assert report["training"] == read_report(classifier_directory)["training"]
    assert report["training"]["steps"] == 6


@pytest.mark.slow
def test_nan_loss_raises_and_leaves_no_files(tweets_csv, tmp_path):
    with pytest.raises(UserError, match="NaN"):
        train_classifier(tweets_csv, tmp_path / "model", preset="fast", training_args={"learning_rate": 1e30})
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
@pytest.mark.html_report
def test_markup_in_labels_and_texts_is_escaped(tmp_path):
    labels, model_path = ["a|b", MARKUP_TEXT, "plain"], tmp_path / "model"
    rows = [{"text": f"{MARKUP_TEXT} word{i % 3} {i}", "kind of": labels[i % 3]} for i in range(150)]
    report = train_classifier(rows, model_path, preset="fast", label_column="kind of")
    assert report["test"]["accuracy"] == 1
    assert TweetScorer.from_pretrained(model_path).predict("word1")[0]["label"] == MARKUP_TEXT
    html, card = ((model_path / name).read_text("utf-8") for name in ("report.html", "README.md"))
    assert "&lt;script&gt;" in html
    assert not any(markup in html + card for markup in ("<script", "\x1b"))
    assert not any(markup in card for markup in ("**y**", "[z](", "a|b"))


@pytest.mark.slow
def test_pairwise_training_ranks_drafts(tmp_path):
    pairs = zip(generate_synthetic_posts(500, 1), generate_synthetic_posts(500, 2), strict=True)
    rows = [{"a": a["text"], "b": b["text"], "winner": "a" if a["likes"] > b["likes"] else "b"} for a, b in pairs]
    report = train_classifier(rows, tmp_path / "model", preset="fast", pairs=True)
    assert report["test"]["accuracy"] > 0.7
    assert "it picks the winner" in report["verdict"]
    predictions = TweetScorer.from_pretrained(tmp_path / "model").predict([GOOD_DRAFT, BAD_DRAFT])
    assert [row["label"] for row in predictions] == ["good", "bad"]
    assert evaluate_classifier(tmp_path / "model", rows)["test"]["auc"] == pytest.approx(report["test"]["auc"])


@pytest.mark.slow
def test_classic_preset_stops_at_target_loss(tmp_path):
    rows = [{"text": f"{'yes' if i % 2 else 'no'}, {i}!", "likes": 4 * (i % 2)} for i in range(150)]
    report = train_classifier(rows, tmp_path / "model", preset="classic")
    losses = [loss for _, loss in report["training"]["loss"]]
    assert losses[-1] <= 0.1 < min(losses[:-1], default=1)
    assert report["data"]["splits"] == {"train": 100, "test": 50}
    assert report["training"]["steps"] == 20 * len(losses)


@pytest.mark.slow
def test_classic_preset_trains_on_pairs_without_validation_split(tmp_path):
    rows = [{"first": f"yes {i}", "second": f"no {i}", "winner": "first"} for i in range(150)]
    report = train_classifier(rows, tmp_path / "model", preset="classic", pairs=True)
    assert (list(report["data"]["splits"]), report["test"]["accuracy"]) == (["train", "test"], 1)


@pytest.mark.slow
def test_model_includes_backbone_vocabulary_but_not_its_path(bert_directory, tweets_csv, tmp_path):
    model_path = tmp_path / "model"
    assert train_classifier(tweets_csv, model_path, init_from=str(bert_directory))["test"]["auc"] > 0.8
    assert AutoTokenizer.from_pretrained(model_path).tokenize("zebra") == ["zebra"]
    assert not any(str(bert_directory.parent).encode() in file.read_bytes() for file in model_path.iterdir())


def test_missing_backbone_error_suggests_fast_preset(tweets_csv, tmp_path):
    with pytest.raises(UserError, match=r"preset( |=')fast"):
        train_classifier(tweets_csv, tmp_path / "model", init_from=str(tmp_path / "missing"))
    assert not list(tmp_path.iterdir())
