"""Near-duplicate clustering, and its effect on splits."""

import random
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from datasets import Dataset, DatasetDict
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers import generate_random_texts
from tweet_models import UserError, make_splits, train_classifier
from tweet_models.arguments import DataOptions, LanguageModelOptions
from tweet_models.data.near_duplicates import cluster_near_duplicates, get_max_cluster_size
from tweet_models.data.preparation import prepare_splits
from tweet_models.data.synthetic import generate_synthetic_posts
from tweet_models.data.table import PostTable
from tweet_models.persistence.model_directory import ModelDirectory
from tweet_models.persistence.training_data import TrainingData
from tweet_models.training.nnlm.data import Corpus
from tweet_models.training.nnlm.presets import NNLM_PRESETS

# Transformations that turn a text into a near-duplicate.
EDITS = [
    lambda text: f"ICYMI: {text}",
    lambda text: f"{text} #news https://t.co/x",
    lambda text: f"“{text.upper().replace(' ', ', ')}!” 🎉",
    lambda text: " ".join([*text.split()[:4], "changed", *text.split()[5:]]),
    lambda text: " ".join([*text.split()[5:], *text.split()[:5]]),
]


def make_table(texts):
    return PostTable.from_texts(pa.chunked_array([texts], pa.string()))


def cluster_texts(texts):
    return cluster_near_duplicates(make_table(texts)).tolist()


def generate_triplicate_posts(message_count, *, is_dated=False):
    """Return three near-duplicates of each message, with similar likes that are independent of the text."""
    rng, rows = random.Random(0), []
    for message_id, text in enumerate(generate_random_texts(message_count)):
        likes = rng.randrange(40)
        for variant in (text, EDITS[0](text), EDITS[1](text)):
            rows.append({"text": variant, "likes": likes + rng.randrange(2), "message": message_id})
            if is_dated:
                rows[-1]["date"] = 1_600_000_000 + rng.randrange(10**8)
    return rows


def get_message_ids_by_split(splits, rows):
    message_ids = {row["text"]: row["message"] for row in rows}
    return [{message_ids[text] for text in split["text"]} for split in splits.values()]


@given(st.integers(0, 10**6), st.sampled_from(EDITS), st.sampled_from([60, 1_500]))
def test_edited_text_is_clustered_only_with_its_original(seed, edit, vocabulary_size):
    texts = generate_random_texts(80, seed, word_count=12, vocabulary_size=vocabulary_size)
    assert cluster_texts([*texts, *map(edit, texts[:20])]) == [*range(80), *range(20)]


@given(st.lists(st.text(max_size=12), max_size=8))
def test_cluster_id_is_lowest_row_for_arbitrary_texts(texts):
    cluster_ids = cluster_texts(texts)
    assert all(cluster_ids[cluster_id] == cluster_id <= row for row, cluster_id in enumerate(cluster_ids))


def test_unsegmented_scripts_are_clustered_by_character():
    texts = [
        "今日は新しい公園で桜を見ました",
        "明日の会議は十時に始まります",
        "再掲：今日は新しい公園で桜を見ました！",
        "猫",
    ]
    assert cluster_texts([*texts, *generate_random_texts(20)])[:4] == [0, 1, 0, 3]


def test_shared_signature_does_not_create_clusters():
    signature = "sent from the front desk of our little shop"
    texts = [f"{text} - {signature}" for text in generate_random_texts(200, word_count=3)]
    assert cluster_texts(texts) == list(range(200))


def test_template_clusters_are_bounded_and_independent_of_row_order():
    texts = sorted({post["text"] for post in generate_synthetic_posts(4_000)})
    cluster_ids, reversed_cluster_ids = cluster_texts(texts), cluster_texts(texts[::-1])
    assert 5 < np.bincount(cluster_ids).max() <= get_max_cluster_size(len(texts))
    assert len(set(cluster_ids)) == pytest.approx(len(set(reversed_cluster_ids)), rel=0.01)


def test_cluster_can_have_100_rows():
    texts = generate_random_texts(20)
    assert cluster_texts([f"{texts[i % 20]} #tag{i}" for i in range(2_000)]) == list(range(20)) * 100


def test_oversized_forced_group_does_not_change_clusters():
    posts = make_table([post["text"] for post in generate_synthetic_posts(300)])
    assert np.array_equal(cluster_near_duplicates(posts, np.zeros(300, int)), cluster_near_duplicates(posts))


def test_clusters_are_independent_of_chunk_size(monkeypatch):
    texts = [post["text"] for post in generate_synthetic_posts(300)] + [""] * 20
    expected = cluster_texts(texts)
    monkeypatch.setattr("tweet_models.data.near_duplicates.TEXT_CHUNK_SIZE", 7)
    assert cluster_texts(texts) == expected


def test_pairs_with_near_duplicate_text_on_either_side_are_clustered():
    texts = generate_random_texts(25)
    first_texts = [texts[0], texts[2], texts[3], *texts[5:15]]
    second_texts = [texts[1], EDITS[0](texts[0]), texts[4], *texts[15:]]
    pairs = replace(make_table(first_texts), text_pairs=pa.chunked_array([second_texts]))
    assert cluster_near_duplicates(pairs)[:3].tolist() == [0, 0, 2]


@pytest.mark.slow
@pytest.mark.parametrize("is_dated", [False, True])
def test_clusters_stay_in_one_split_and_count_once_in_auc_interval(is_dated, tmp_path):
    rows = generate_triplicate_posts(300, is_dated=is_dated)
    splits = make_splits(rows)
    assert list(map(len, get_message_ids_by_split(splits, rows))) == [210, 30, 60]
    assert sum(map(len, splits.values())) >= 895
    report = train_classifier(rows, tmp_path / "model", preset="fast")
    lower_bound, upper_bound = report["test"]["auc_interval"]
    assert not report["beats_chance"]
    assert upper_bound - lower_bound > 0.24  # This is the width for 60 independent posts; 180 would give 0.17.


def test_time_split_orders_clusters_by_earliest_post():
    rows = generate_triplicate_posts(300, is_dated=True)
    first_dates = pd.DataFrame(rows).groupby("message")["date"].min()
    train, validation, test = (first_dates[list(ids)] for ids in get_message_ids_by_split(make_splits(rows), rows))
    assert train.max() < validation.min() <= validation.max() < test.min()


@pytest.mark.slow
def test_later_near_duplicates_are_used_only_by_refit(tmp_path):
    rows = generate_triplicate_posts(300, is_dated=True)
    splits = prepare_splits(rows, DataOptions())
    for refit in (False, True):
        train_classifier(rows, tmp_path / str(refit), preset="fast", refit=refit)
    evaluated, refitted = (TrainingData.load(ModelDirectory.open(tmp_path / name)) for name in ("False", "True"))
    assert evaluated.train.timestamps.max() < evaluated.validation.timestamps.min()
    assert evaluated.validation.timestamps.max() < splits.test.timestamps.min()
    assert len(refitted.fitted_posts) == splits.row_count


def test_near_duplicates_of_test_file_are_dropped_from_training():
    rows = generate_triplicate_posts(200)
    test_rows = rows[:150:3]
    splits = prepare_splits([row for row in rows if row not in test_rows], DataOptions(), test=test_rows)
    assert (len(splits.test), splits.dropped) == (50, {"near-copy of a held-out post": 100})


def test_presplit_data_drops_held_out_near_duplicates_of_train_split():
    rows = [{"text": row["text"], "label": row["message"] % 2} for row in generate_triplicate_posts(200)]
    rows_by_split = {"train": rows[:300:3], "validation": rows[300:450], "test": rows[1:300:3] + rows[450:]}
    datasets = DatasetDict({name: Dataset.from_list(subset) for name, subset in rows_by_split.items()})
    splits = prepare_splits(datasets, DataOptions())
    assert [len(posts) for posts in splits.by_name.values()] == [100, 150, 150]
    assert splits.dropped == {"near-copy of a training post": 100}


def test_missing_class_error_reports_cluster_count():
    texts = generate_random_texts(8, word_count=20)
    rows = [{"text": f"{texts[i % 8]} {i}", "likes": 9 * (i % 2)} for i in range(120)]
    with pytest.raises(UserError, match="only 8 such groups"):
        make_splits(rows)


def test_nnlm_corpus_keeps_clusters_in_one_split():
    rows = generate_triplicate_posts(100)
    corpus = Corpus.read(rows, LanguageModelOptions(), NNLM_PRESETS["best"])
    splits = {name: {"text": texts} for name, texts in corpus.documents.items()}
    assert list(map(len, get_message_ids_by_split(splits, rows))) == [80, 10, 10]


def test_only_the_prefix_that_a_model_reads_is_compared():
    prefix, other_prefix, *endings = generate_random_texts(4, word_count=1_000)
    texts = [f"{prefix[:1_000]} {endings[0]}", f"{prefix[:1_000]} {endings[1]}", f"{other_prefix[:1_000]} {endings[0]}"]
    assert cluster_near_duplicates(PostTable.from_texts(pa.chunked_array([texts]))).tolist() == [0, 0, 2]
