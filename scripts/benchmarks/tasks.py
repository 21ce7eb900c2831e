"""The benchmark tasks and their splits. docs/benchmarks.md gives the source of each data set."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
from sklearn.metrics import f1_score

from tweet_models.arguments import DataOptions
from tweet_models.data.label_rule import LabelRule
from tweet_models.data.preparation import prepare_splits
from tweet_models.data.splitting import Splits
from tweet_models.data.table import LabeledPosts, PostTable, Targets

LARGE_TASKS = ("worldcup.csv", "trump_archive")
TIMELINE_TASKS = ("obama.csv", "dog_rates.csv", "ropensci")
TWEETEVAL_TASKS = ("emotion", "irony", "offensive")


def list_timeline_tasks(data_directory: Path) -> list[str]:
    """Return the likes suite without its two large tasks, as paths relative to `likes/`."""
    account_files = sorted((data_directory / "likes/accounts").glob("*.csv"))
    return [*TIMELINE_TASKS, *(f"accounts/{file.name}" for file in account_files)]


def list_likes_tasks(data_directory: Path) -> list[str]:
    """Return the likes suite: every task whose labels are derived from likes."""
    return [*LARGE_TASKS, *list_timeline_tasks(data_directory)]


def load_task(data_directory: Path, task: str) -> Splits:
    """Load the splits of `pairs`, of a TweetEval task, or of a task in the likes suite."""
    if task == "pairs":
        train, validation, test = (data_directory / f"pairs/{split}.json" for split in ("train", "val", "test"))
        return prepare_splits(train, DataOptions(pairs=True), validation=validation, test=test)
    if task in TWEETEVAL_TASKS:
        return _load_tweeteval(data_directory / "tweeteval" / task)
    return prepare_splits(data_directory / "likes" / task, DataOptions(seed=0)).remove_temporal_leakage()


def split_without_test(splits: Splits) -> Splits:
    """Split the oldest 80% of a timeline again, as `train` would if that were the whole file."""
    posts = LabeledPosts.concat([splits.train, splits.by_name["validation"]]).select_latest()
    train_end, test_start = int(0.7 * len(posts)), int(0.8 * len(posts))
    return replace(splits, train=posts[:train_end], validation=posts[train_end:test_start], test=posts[test_start:])


def compute_official_score(task: str, probabilities: np.ndarray, labels: np.ndarray) -> float | None:
    """Return TweetEval's metric: macro F1, or the F1 of the ironic class for irony. Other tasks have none."""
    if task not in TWEETEVAL_TASKS:
        return None
    return float(f1_score(labels, probabilities.argmax(axis=1), average="binary" if task == "irony" else "macro"))


def _load_tweeteval(directory: Path) -> Splits:
    def read_lines(name: str) -> list[str]:
        return (directory / f"{name}.txt").read_text(encoding="utf-8").removesuffix("\n").split("\n")

    def load_split(name: str) -> LabeledPosts:
        posts = PostTable.from_texts(pa.chunked_array([read_lines(f"{name}_text")]))
        return LabeledPosts.from_table(posts, Targets.from_classes(np.array(read_lines(f"{name}_labels"), int)))

    rule = LabelRule("column", tuple(line.split()[1] for line in read_lines("mapping")))
    return Splits(load_split("train"), load_split("val"), load_split("test"), rule, {})
