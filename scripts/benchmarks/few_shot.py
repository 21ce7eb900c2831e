"""Compare few-shot training on TweetEval with logistic regression on frozen MiniLM embeddings."""

import argparse
import tempfile
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score
from sklearn.preprocessing import normalize
from transformers import AutoModel, AutoTokenizer

from scripts.benchmarks.markdown import print_table
from scripts.benchmarks.tasks import TWEETEVAL_TASKS, load_task
from tweet_models import TweetScorer, train_classifier
from tweet_models.data.table import LabeledPosts
from tweet_models.initialization.backbone import MINILM


def sample_per_class(posts: LabeledPosts, count: int, seed: int) -> LabeledPosts:
    """Sample `count` posts of each class without replacement."""
    rng, class_ids = np.random.default_rng(seed), posts.targets.class_ids
    rows_by_class = [np.flatnonzero(class_ids == class_id) for class_id in np.unique(class_ids)]
    return posts[np.concatenate([rng.choice(rows, count, replace=False) for rows in rows_by_class])]


def train_and_predict(train: LabeledPosts, label_names: Sequence[str], texts: list[str]) -> np.ndarray:
    """Train the default preset on classes named `label_names`, and return its class id for each of `texts`."""
    examples = zip(train.to_text_list(), train.targets.class_ids, strict=True)
    rows = [{"text": text, "label": label_names[class_id]} for text, class_id in examples]
    with tempfile.TemporaryDirectory() as temp_directory:
        train_classifier(rows, Path(temp_directory, "model"), label_column="label")
        predictions = TweetScorer.from_pretrained(Path(temp_directory, "model")).predict(texts)
    return np.array([label_names.index(prediction["label"]) for prediction in predictions])


def load_minilm_embedder() -> Callable[[list[str]], np.ndarray]:
    """Return a function that maps texts to the mean of MiniLM's last hidden states."""
    tokenizer, model = AutoTokenizer.from_pretrained(MINILM), AutoModel.from_pretrained(MINILM)

    @torch.no_grad()
    def embed_texts(texts: list[str]) -> np.ndarray:
        embeddings = []
        for start in range(0, len(texts), 32):
            batch = tokenizer(texts[start : start + 32], padding=True, truncation=True, return_tensors="pt")
            mask = batch.attention_mask[..., None]
            embeddings.append((model(**batch).last_hidden_state * mask).sum(1) / mask.sum(1))
        return torch.cat(embeddings).numpy()

    return embed_texts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the directory that contains tweeteval/")
    parser.add_argument("--tasks", nargs="+", choices=TWEETEVAL_TASKS, default=["emotion"])
    parser.add_argument("--part", dest="split", choices=["validation", "test"], default="test")
    parser.add_argument("--examples", type=int, default=8, help="the number of training examples of each class")
    parser.add_argument("--draws", type=int, default=5, help="the number of random training sets")
    args = parser.parse_args()
    embed_texts, rows = load_minilm_embedder(), []
    for task in args.tasks:
        splits, scores = load_task(args.data, task), defaultdict(list)
        eval_posts, label_names = splits.by_name[args.split], splits.rule.labels
        eval_texts, eval_labels = eval_posts.to_text_list(), eval_posts.targets.class_ids
        eval_embeddings, numeric_names = embed_texts(eval_texts), list(map(str, range(len(label_names))))
        for seed in range(args.draws):
            train = sample_per_class(splits.train, args.examples, seed)
            embeddings, labels = embed_texts(train.to_text_list()), train.targets.class_ids
            normalized_model = LogisticRegression().fit(normalize(embeddings), labels)
            predictions = {
                "`best`": train_and_predict(train, label_names, eval_texts),
                "`best`, with numbers for names": train_and_predict(train, numeric_names, eval_texts),
                "MiniLM": LogisticRegression(max_iter=1_000).fit(embeddings, labels).predict(eval_embeddings),
                "MiniLM, normalised": normalized_model.predict(normalize(eval_embeddings)),
            }
            for model, predicted in predictions.items():
                macro_f1 = f1_score(eval_labels, predicted, average="macro")
                scores[model].append([macro_f1, np.mean(predicted == eval_labels)])
        rows += [[task, model, *(f"{mean:.3f}" for mean in np.mean(scores[model], axis=0))] for model in scores]
    print_table(["Task", "Model", "Macro F1", "Accuracy"], rows)


if __name__ == "__main__":
    main()
