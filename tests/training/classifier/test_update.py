"""`update_classifier`, end to end."""

import json
import random
import shutil

import pytest

from tests.helpers import FORMAT_1_CLASSIFIER, generate_random_texts, has_same_weights, read_report
from tweet_models import TweetAdvisor, TweetScorer, UserError, make_splits, train_classifier, update_classifier
from tweet_models.data.synthetic import generate_synthetic_posts
from tweet_models.initialization.backbone import MPNET
from tweet_models.persistence.model_directory import ModelDirectory
from tweet_models.persistence.training_data import TrainingData

pytestmark = pytest.mark.slow

# The random words keep the posts from being near-duplicates of each other.
POSTS = [
    post | {"text": f"{post['text']} {words}"}
    for post, words in zip(generate_synthetic_posts(700), generate_random_texts(700, word_count=6), strict=True)
]


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def write_jsonl(rows, path):
    path.write_text("\n".join(map(json.dumps, rows)))
    return path


@pytest.fixture(scope="module")
def previous_model(tmp_path_factory):
    """A model trained on the first 500 of `POSTS`."""
    directory = tmp_path_factory.mktemp("update")
    train_classifier(write_jsonl(POSTS[:500], directory / "spring.jsonl"), directory / "old", preset="fast", seed=4)
    return directory / "old"


@pytest.fixture(scope="module")
def reference_model(tmp_path_factory):
    """A model trained on all of `POSTS`, with the options of `previous_model`."""
    model_path = tmp_path_factory.mktemp("reference") / "model"
    train_classifier(POSTS, model_path, preset="fast", seed=4)
    return model_path


@pytest.mark.parametrize(
    "new_posts",
    [POSTS[495:], POSTS[::-1], [post | {"author": "me"} for post in POSTS[495:]]],
    ids=["latest_posts", "all_posts_reversed", "with_author_column"],
)
def test_update_equals_full_retraining_and_preserves_previous_model(
    previous_model, reference_model, new_posts, tmp_path
):
    original_files = read_files(previous_model)
    update = update_classifier(previous_model, new_posts, tmp_path / "new")
    assert has_same_weights(tmp_path / "new", reference_model)
    assert update["added"] == 200
    assert read_files(previous_model) == original_files


@pytest.mark.html_report
def test_update_backtests_previous_model_on_unseen_posts(previous_model, run_cli, tmp_path):
    export = write_jsonl(POSTS, tmp_path / "summer.jsonl")
    backtest = json.loads(run_cli("update", previous_model, export, "-o", tmp_path / "new", "--json"))["checkup"]
    assert 180 < backtest["posts"] <= 200
    assert backtest["promised_auc"] == read_report(previous_model)["test"]["auc"]
    assert backtest["auc"] == pytest.approx(backtest["promised_auc"], abs=0.07)
    assert 0.7 < backtest["in_range"] < 0.92
    unseen_texts = {post["text"] for post in POSTS[498:]}
    assert all(hit["said"] == hit["was"] and hit["text"] in unseen_texts for hit in backtest["hits"])
    assert all(miss["said"] != miss["was"] for miss in backtest["misses"])
    assert len(backtest["hits"]) == len(backtest["misses"]) == 6

    html = (tmp_path / "new/report.html").read_text("utf-8")
    assert all(text in html for text in (backtest["verdict"], "spring.jsonl, summer.jsonl"))
    assert backtest["hits"][0]["text"][-20:] not in (tmp_path / "new/report.json").read_text()
    output = run_cli("update", previous_model, export, "-o", tmp_path / "new", "--overwrite")
    assert output.startswith("The old model did about as well as promised.")


def test_update_reports_auc_drop(previous_model, tmp_path):
    likes = random.Random(0).sample([post["likes"] for post in POSTS[500:]], 200)
    shuffled_posts = [post | {"likes": count} for post, count in zip(POSTS[500:], likes, strict=True)]
    update = update_classifier(previous_model, shuffled_posts, tmp_path / "new")
    assert update["checkup"]["verdict"].startswith("The old model did worse than promised.")
    assert "worse than promised" in update._repr_html_()


def test_update_accepts_few_posts_and_replaces_stored_like_counts(previous_model, tmp_path):
    update = update_classifier(previous_model, [POSTS[490] | {"likes": 9_999}, *POSTS[498:503]], tmp_path / "new")
    assert (update["added"], update["checkup"]["posts"]) == (3, 3)
    assert TweetAdvisor.from_pretrained(tmp_path / "new").similar(POSTS[490]["text"])["posts"][0]["likes"] == 9_999


def test_update_with_older_posts_keeps_stored_posts(tmp_path):
    kept_count = train_classifier(POSTS[300:], tmp_path / "old", preset="fast", refit=False)["data"]["kept"]
    report = update_classifier(tmp_path / "old", POSTS[:300], tmp_path / "new")["report"]
    assert (report["data"]["kept"], report["refitted"]) == (kept_count + 300, False)


def test_update_preserves_attachment_only_posts_and_column_options(tmp_path):
    rows = [
        post | {"shares": i % 50, "media": "none"} | ({} if i % 5 else {"text": f"https://t.co/a{i}", "media": "photo"})
        for i, post in enumerate(POSTS[:400])
    ]
    train_classifier(rows[:300], tmp_path / "old", preset="fast", likes_column="shares")
    update_classifier(tmp_path / "old", rows[250:], tmp_path / "new")
    train_classifier(rows, tmp_path / "reference", preset="fast", likes_column="shares")
    assert has_same_weights(tmp_path / "new", tmp_path / "reference")


def test_update_adds_new_label(multiclass_directory, tmp_path):
    labels, texts = ["awful", "good", "great"], generate_random_texts(150, 1)
    rows = [{"text": f"{text} so {labels[i % 3]}", "grade": labels[i % 3]} for i, text in enumerate(texts)]
    update = update_classifier(multiclass_directory, rows, tmp_path / "new")
    assert (update["added"], update["checkup"]["posts"], update["checkup"]["auc"]) == (150, 100, 1)
    assert TweetScorer.from_pretrained(tmp_path / "new").labels == ["awful", "bad", "good", "great"]


def test_update_supports_pairs(tmp_path):
    rows = [{"first": f"yes {text}", "second": f"no {text}", "winner": "first"} for text in generate_random_texts(250)]
    train_classifier(rows[:150], tmp_path / "old", preset="fast", pairs=True)
    update = update_classifier(tmp_path / "old", rows[100:], tmp_path / "new")
    assert (update["added"], update["report"]["data"]["kept"], update["checkup"]["auc"]) == (100, 250, 1)


@pytest.mark.usefixtures("small_backbone_vocabulary")
def test_update_requires_init_from_for_local_backbone(bert_directory, tmp_path):
    train_classifier(POSTS[:200], tmp_path / "old", init_from=bert_directory)
    with pytest.raises(UserError, match="Set init_from"):
        update_classifier(tmp_path / "old", POSTS[:300], tmp_path / "new")
    update = update_classifier(tmp_path / "old", POSTS[:300], tmp_path / "new", init_from=bert_directory)
    assert update["report"]["source"] == "a local model"


@pytest.mark.usefixtures("small_backbone_vocabulary")
def test_update_reuses_hub_backbone(bert_directory, tmp_path, monkeypatch):
    monkeypatch.setattr("tweet_models.initialization.backbone.resolve_backbone_path", lambda *_: bert_directory)
    train_classifier(POSTS[:200], tmp_path / "old", init_from=MPNET)
    assert update_classifier(tmp_path / "old", POSTS[:300], tmp_path / "new")["report"]["source"] == MPNET


def test_format_1_update_requires_original_posts(tmp_path):
    new_posts = [post | {"created_at": post["created_at"].replace("2024", "2028")} for post in POSTS[:200]]
    with pytest.raises(UserError, match="old export too"):
        update_classifier(FORMAT_1_CLASSIFIER, new_posts, tmp_path / "new")
    update = update_classifier(FORMAT_1_CLASSIFIER, [*generate_synthetic_posts(150), *new_posts], tmp_path / "new")
    assert (update["report"]["preset"], update["checkup"]["in_range"]) == ("fast", None)
    assert 100 < update["checkup"]["posts"] <= 200  # Some of the new posts are near-duplicates of original ones.


def test_presplit_likes_update_requires_original_posts_and_keeps_label_rule(tmp_path):
    train_classifier(make_splits(POSTS[:300], threshold=15), tmp_path / "old", preset="fast")
    with pytest.raises(UserError, match="old export too"):
        update_classifier(tmp_path / "old", POSTS[300:], tmp_path / "new")
    update = update_classifier(tmp_path / "old", POSTS, tmp_path / "new")
    assert (update["added"], update["report"]["label_rule"]["threshold"]) == (400, 15)


def test_rejected_update_writes_nothing(previous_model, tiny_general, nnlm_directory, tmp_path):
    model_copy = shutil.copytree(previous_model, tmp_path / "copy")
    for model, rows, output_dir, message in (
        (model_copy, POSTS, model_copy, "never modifies"),
        (model_copy, POSTS, model_copy / "nested", "never modifies"),
        (model_copy, POSTS[:500], tmp_path / "new", "already has"),
        ("general", POSTS, tmp_path / "new", "Train a new model"),
        (nnlm_directory, POSTS, tmp_path / "new", "not a classifier"),
    ):
        with pytest.raises(UserError, match=message):
            update_classifier(model, rows, output_dir, overwrite=True)
    assert (list(tmp_path.iterdir()), read_files(model_copy)) == ([model_copy], read_files(previous_model))


def get_stored_texts(directory):
    return set(TrainingData.load(ModelDirectory.open(directory)).all_posts.to_text_list())


def test_update_removes_a_stored_post_that_has_become_private(tmp_path):
    posts = [*POSTS[:50], POSTS[50] | {"text": "My biopsy at zzqxclinic went well, thanks zzqxclinic"}, *POSTS[51:200]]
    train_classifier(posts, tmp_path / "old", preset="fast")
    update = update_classifier(tmp_path / "old", [posts[50] | {"visibility": "private"}], tmp_path / "new")
    assert (update["added"], update["removed"]) == (0, 1)
    assert get_stored_texts(tmp_path / "old") - get_stored_texts(tmp_path / "new") == {posts[50]["text"]}
    assert ["zzqxclinic" in (tmp_path / name / "tokenizer.json").read_text("utf-8") for name in ("old", "new")] == [
        True,
        False,
    ]


def test_last_48_hours_wait_until_a_later_export_settles_them(previous_model, reference_model, tmp_path):
    pending_texts = {post["text"] for post in POSTS[:500]} - get_stored_texts(previous_model)
    # The old export is provided again, but its counts for those posts are no more final than before.
    first = update_classifier(previous_model, [POSTS[:500], POSTS[500:600]], tmp_path / "first")
    assert pending_texts
    assert pending_texts.isdisjoint(get_stored_texts(tmp_path / "first"))
    assert first["pending"] == 600 - first["report"]["data"]["kept"]
    assert f"Posts that wait for a final count: {first['pending']}," in first["notes"][0]
    second = update_classifier(tmp_path / "first", POSTS[490:], tmp_path / "second")
    assert second["pending"] == 700 - second["report"]["data"]["kept"]
    assert has_same_weights(tmp_path / "second", reference_model)


def test_update_accepts_an_export_that_only_corrects_labels(tmp_path):
    rows = [
        {"text": text, "mood": ["calm", "angry"][i % 2], "likes": 9} for i, text in enumerate(generate_random_texts(40))
    ]
    train_classifier(rows, tmp_path / "old", preset="fast", label_column="mood")
    update = update_classifier(tmp_path / "old", [rows[0] | {"mood": "angry", "likes": 1}], tmp_path / "new")
    assert (update["added"], update["corrected"]) == (0, 1)
    assert update["report"]["data"]["classes"] == {"angry": 21, "calm": 19}


def test_update_replaces_a_rate_with_a_lower_one(tmp_path):
    rows = [post | {"rate": f"{1 + post['likes'] / 10}%"} for post in POSTS[:150]]
    train_classifier(rows, tmp_path / "old", preset="fast", likes_column="rate")
    update_classifier(tmp_path / "old", [rows[20] | {"rate": "0.5%"}], tmp_path / "new")
    assert TweetAdvisor.from_pretrained(tmp_path / "new").similar(rows[20]["text"])["posts"][0]["likes"] == 0.005


def test_update_corrects_and_removes_pairs(tmp_path):
    rows = [{"first": f"yes {text}", "second": f"no {text}", "winner": "first"} for text in generate_random_texts(40)]
    train_classifier(rows, tmp_path / "old", preset="fast", pairs=True)
    changed_rows = [rows[0] | {"winner": "second"}, rows[1] | {"visibility": "private"}]
    update = update_classifier(tmp_path / "old", changed_rows, tmp_path / "new")
    assert (update["added"], update["corrected"], update["removed"]) == (0, 1, 1)


def test_update_names_missing_dates_as_the_cause(previous_model, tmp_path):
    with pytest.raises(UserError, match="the 200 new posts have no dates"):
        update_classifier(
            previous_model,
            [{"text": post["text"], "likes": 100 * post["likes"]} for post in POSTS[500:]],
            tmp_path / "new",
        )


def test_update_refuses_another_account_unless_allowed(previous_model, tmp_path, run_cli):
    texts = generate_random_texts(200, seed=5)
    rows = [
        post | {"text": text, "likes": 1_000 * post["likes"]} for post, text in zip(POSTS[500:], texts, strict=True)
    ]
    command = ["update", previous_model, write_jsonl(rows, tmp_path / "other.jsonl"), "-o", tmp_path / "new"]
    assert "--allow-other-account" in run_cli(*command, exit_code=2)
    assert json.loads(run_cli(*command, "--allow-other-account", "--json"))["checkup"] is None


def test_backtest_reports_failed_ranges_although_the_ranking_holds(previous_model, tmp_path):
    rows = [post | {"likes": 5 * post["likes"]} for post in POSTS[500:]]
    backtest = update_classifier(previous_model, rows, tmp_path / "new")["checkup"]
    assert backtest["in_range"] < 0.3
    assert backtest["verdict"].startswith("The old model's ranking held up. Its expected ranges were missed")
