"""Synthetic accounts and A/B pairs on which the tests fit a small prior."""

from scripts.prior.corpus import Corpus
from tweet_models.arguments import DataOptions
from tweet_models.data.preparation import prepare_splits
from tweet_models.data.synthetic import generate_synthetic_posts

ACCOUNT_COUNT = 10


def build_account_posts(account_index):
    """Build a timeline with a photo and some handles. Four accounts use `zwirl`, and five use `quorp`."""
    rows = list(generate_synthetic_posts(120, seed=account_index))
    rare_words = ["zwirl" * (account_index < 4), "quorp" * (account_index < 5)]
    for row, suffix in zip(rows, ["<photo>", "@Friend", "@FRIEND_2 hi", "by author0", *rare_words], strict=False):
        row["text"] += f" {suffix}"
    return prepare_splits(rows, DataOptions()).all_posts


def build_pairs():
    """Build pairs in which the text with `kindly` wins. `blorp` occurs only in twenty pairs that share a link."""
    rows = []
    for index, post in enumerate(generate_synthetic_posts(300, seed=99)):
        text = f"{post['text']} https://t.co/{index}" if index >= 20 else f"{post['text']} blorp https://t.co/x"
        rows.append({"first": f"kindly {text}", "second": text, "winner": "first"})
    return prepare_splits(rows, DataOptions(pairs=True)).all_posts


def build_synthetic_corpus():
    return Corpus.from_posts(
        {f"Author{index}": build_account_posts(index) for index in range(ACCOUNT_COUNT)}, build_pairs()
    )
