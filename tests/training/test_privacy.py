"""Private posts and rare repeated text cannot be recovered from the files that `push` uploads."""

import json
import random
import shutil
import subprocess
from itertools import chain

import numpy as np
import pandas as pd
import pytest
import torch
from transformers import AutoModelForSequenceClassification

from tests.helpers import generate_random_texts, run_python
from tweet_models import (
    LanguageModelOptions,
    TweetScorer,
    TweetWriter,
    inspect_tweets,
    load_tweets,
    make_splits,
    train_classifier,
    train_nnlm,
)
from tweet_models.data.loading import iter_documents
from tweet_models.tokenization.tokenizer import BOS_ID, EOS_ID, encode_texts
from tweet_models.training import memorization
from tweet_models.training.nnlm.data import Corpus
from tweet_models.training.nnlm.presets import NNLM_PRESETS

SECRET = "my biopsy is at fernwick clinic ring 555 0142 door code 48213"
PUBLIC_AUDIENCE = "https://www.w3.org/ns/activitystreams#Public"


def generate_statuses(count):
    """Return public Mastodon statuses whose account and quoted status are private."""
    return [
        {
            "content": f"<p>{text}</p>",
            "favourites_count": index % 8,
            "visibility": ["public", "unlisted"][index % 2],
            "account": {"acct": "me", "locked": True, "source": {"privacy": "private"}},
            "quote": {"quoted_status": {"visibility": "private"}},
        }
        for index, text in enumerate(generate_random_texts(count, vocabulary_size=100))
    ]


def generate_timeline_with_secret(secret_count, *, extra_word_count=0):
    """Return a timeline in which `secret_count` posts contain `SECRET`, each after `extra_word_count` other words."""
    rng, texts = random.Random(0), generate_random_texts(400, vocabulary_size=150)
    prefixes = generate_random_texts(secret_count, 1, word_count=extra_word_count, vocabulary_size=150)
    for index, prefix in enumerate(prefixes):
        texts[20 + 30 * index] = f"{prefix} {SECRET} #tag{index}"
    return [{"text": text, "likes": rng.randrange(50), "date": 1.6e9 + 86_400 * day} for day, text in enumerate(texts)]


def count_recoverable_words(model_path):
    """Return the length of the longest span of `SECRET` in which every bigram has a nonzero weight."""
    ngram_layer = AutoModelForSequenceClassification.from_pretrained(model_path).direct
    ids = torch.tensor(encode_texts(TweetScorer.from_pretrained(model_path).tokenizer, [SECRET], add_bos=False))
    bigram_rows = ngram_layer.get_row_indices(ngram_layer.compute_keys(ids, ids > 0))[0, :-1, 1]
    nonzero_mask = "".join("x" if weight else " " for weight in ngram_layer.weight[bigram_rows, 1])
    return 1 + max(map(len, nonzero_mask.split(" ")))


@pytest.fixture
def export_with_private_posts(tmp_path):
    rows = generate_statuses(200)
    for visibility in ("direct", "private"):
        rows.append(rows[0] | {"content": f"<p>{visibility} {SECRET}</p>", "visibility": visibility})
    (tmp_path / "statuses.json").write_text(json.dumps(rows))
    return tmp_path / "statuses.json"


def test_private_posts_are_counted_and_dropped(export_with_private_posts):
    summary, posts = inspect_tweets(export_with_private_posts), load_tweets(export_with_private_posts)
    assert (summary["records"], summary["private"], summary["dropped"], len(posts)) == (202, 2, {"private": 2}, 202)
    for table in (posts, posts.to_pandas()):
        assert sum(map(len, make_splits(table).values())) == len(list(iter_documents(table))) == 200


@pytest.mark.slow
@pytest.mark.html_report
def test_saved_files_contain_no_words_of_private_posts(export_with_private_posts, tmp_path):
    train_classifier(export_with_private_posts, tmp_path / "classifier", preset="fast")
    report = train_nnlm(export_with_private_posts, tmp_path / "lm", dim=8, hidden=8, training_args={"max_steps": 5})
    assert report["data"]["private"] == 2
    assert len(list(tmp_path.glob("*/report.html"))) == 2
    contents = [file.read_bytes() for file in tmp_path.glob("*/*")]
    contents.append(pd.read_parquet(tmp_path / "classifier/learned_posts.parquet").to_csv().encode())
    assert not any(word in content for content in contents for word in (b"biopsy", b"fernwick"))


@pytest.mark.parametrize(
    ("fields", "is_private"),
    [
        ({"Visibility": "DIRECT"}, True),
        ({"Visibility": " Followers only"}, True),
        ({"status": {"visibility": "mutuals_only"}}, True),
        ({"privacy": "list:7"}, True),
        ({"visibility": "Quiet public"}, False),
        ({"reblog": {"visibility": "private"}}, False),
        ({"user": {"protected": True}}, False),
        ({"object": {"to": ["https://a.example/me/followers"], "cc": []}}, True),
        ({"object": {"to": ["https://a.example/me/followers"], "cc": [PUBLIC_AUDIENCE]}}, False),
        ({"to": "a_friend"}, False),
        ({"visibility": "public", "local_only": True}, True),
        ({"localOnly": False}, False),
        ({"visibility": "local"}, True),
    ],
)
def test_privacy_depends_only_on_post_level_visibility(fields, is_private):
    assert inspect_tweets([{"text": "hello there", "likes": 1, **fields}])["private"] == is_private


def test_private_pairs_are_dropped():
    rows = [{"first": f"a {i}", "second": f"b {i}", "winner": "first", "visibility": "public"} for i in range(150)]
    rows[0]["visibility"] = "direct"
    assert inspect_tweets(rows, pairs=True)["dropped"] == {"private": 1}


@pytest.mark.slow
@pytest.mark.parametrize(("secret_count", "extra_word_count"), [(2, 0), (4, 0), (4, 40), (8, 0)])
def test_text_in_few_posts_or_only_near_duplicates_is_not_recoverable(secret_count, extra_word_count, tmp_path):
    rows = generate_timeline_with_secret(secret_count, extra_word_count=extra_word_count)
    train_classifier(rows, tmp_path / "model", preset="fast")
    assert count_recoverable_words(tmp_path / "model") <= 3


@pytest.mark.slow
def test_text_in_five_distinct_posts_is_recoverable(tmp_path):
    """This is the positive control for `count_recoverable_words`."""
    train_classifier(generate_timeline_with_secret(5, extra_word_count=40), tmp_path / "model", preset="fast")
    assert count_recoverable_words(tmp_path / "model") == len(SECRET.split())


@pytest.mark.slow
@pytest.mark.parametrize("is_masked", [True, False])
def test_greedy_generation_reproduces_rare_ngrams_only_without_masking(is_masked, tmp_path, monkeypatch):
    if not is_masked:
        monkeypatch.setattr(memorization, "MIN_DOCUMENT_FREQUENCY", 0)
    arguments = {"max_steps": 600, "learning_rate": 0.02}
    rows = generate_timeline_with_secret(4)[:130]
    train_nnlm(rows, tmp_path / "model", validation=rows[20:21], test=rows[:5], dim=32, training_args=arguments)
    writer, words = TweetWriter.from_pretrained(tmp_path / "model"), SECRET.split()
    generated_texts = [writer.generate(word, temperature=0)[0] for word in words]
    ngrams = [" ".join(words[start : start + 6]) for start in range(len(words) - 5)]
    assert any(ngram in text for ngram in ngrams for text in generated_texts) != is_masked


def test_only_ends_of_repeated_ngrams_with_rare_token_are_masked():
    frequent, rare = [4, 5, 6, 7, 8, 9], [10, 5, 6, 7, 8, 9, 4]
    documents = [frequent] * 5 + [rare] * 2 + [[11, *frequent]]
    stream = np.array([token_id for document in documents for token_id in (BOS_ID, *document, EOS_ID)])
    assert np.flatnonzero(memorization.find_rare_ngram_ends(stream)).tolist() == [46, 55]


def test_hash_ngrams_is_polynomial_modulo_2_to_the_64():
    values, prime = np.array([7, 8, 9, 10], np.uint32), 0x100000001B3
    expected = [(7 * prime**2 + 8 * prime + 9) % 2**64, (8 * prime**2 + 9 * prime + 10) % 2**64]
    assert memorization.hash_ngrams(values, 3).tolist() == expected
    assert memorization.hash_ngrams(values, 6).tolist() == []


def test_language_model_corpus_excludes_a_post_that_a_newer_export_marks_private():
    older = [{"text": text} for text in [*generate_random_texts(60, vocabulary_size=50), SECRET]]
    corpus = Corpus.read(
        [older, [{"text": SECRET, "visibility": "direct"}]], LanguageModelOptions(), NNLM_PRESETS["best"]
    )
    assert sorted(chain(*corpus.documents.values())) == sorted(row["text"] for row in older[:60])


def test_private_files_are_owner_only_and_ignored_by_git(classifier_directory, nnlm_directory, tmp_path):
    for directory, private_name in (
        (classifier_directory, "learned_posts.parquet"),
        (nnlm_directory, "ngrams.safetensors"),
    ):
        assert {(directory / name).stat().st_mode & 0o777 for name in (private_name, "report.html")} == {0o600}
        repository = shutil.copytree(directory, tmp_path / directory.name)
        subprocess.run(["git", "init", "--quiet"], cwd=repository, check=True)
        unignored = subprocess.check_output(
            ["git", "ls-files", "--others", "--exclude-standard"], cwd=repository, text=True
        )
        assert {path.name for path in directory.iterdir()} - set(unignored.split()) == {private_name, "report.html"}


def test_overwriting_restricts_old_private_files_and_extends_the_users_ignore_file(scorer, classifier_copy):
    (classifier_copy / "learned_posts.parquet").chmod(0o644)
    (classifier_copy / ".gitignore").write_text("notes.txt")
    scorer.save_pretrained(classifier_copy, overwrite=True)
    assert (classifier_copy / "learned_posts.parquet").stat().st_mode & 0o777 == 0o600
    assert (classifier_copy / ".gitignore").read_text().split()[:3] == [
        "notes.txt",
        "report.html",
        "learned_posts.parquet",
    ]


@pytest.mark.slow
def test_public_files_do_not_name_a_local_parent_directory(classifier_directory, tweets_csv, tmp_path):
    parent = shutil.copytree(classifier_directory, tmp_path / "acme-merger")
    report = train_classifier(tweets_csv, tmp_path / "model", init_from=parent)
    assert report["ancestor"] == "a local model"
    assert not [path.name for path in (tmp_path / "model").iterdir() if b"acme-merger" in path.read_bytes()]


def test_importing_the_package_disables_library_telemetry():
    code = """
        import os
        names = ["ORT_DISABLE_TELEMETRY", "HF_HUB_DISABLE_TELEMETRY"]
        for name in names:
            os.environ.pop(name, None)
        import tweet_models
        from huggingface_hub import constants
        print(os.environ["ORT_DISABLE_TELEMETRY"], constants.HF_HUB_DISABLE_TELEMETRY)
    """
    assert run_python(code).split() == ["1", "True"]
