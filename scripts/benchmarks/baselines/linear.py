"""Baselines without pretrained weights."""

import re
import tempfile

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression, Ridge

from scripts.benchmarks.baselines.common import build_ridge_targets, to_logits
from tweet_models.data.splitting import Splits
from tweet_models.evaluation.baselines import build_tfidf_vectorizer


class Tfidf:
    """Ridge or logistic regression on TF-IDF features of word and character n-grams."""

    # Each setting is an estimator and its `alpha` or `C`.
    SETTINGS = ("ridge 1", "ridge 3", "ridge 10", "ridge 30", "logistic 0.3", "logistic 1", "logistic 3")

    def __init__(self, splits: Splits, setting: str) -> None:
        estimator_name, strength = setting.split()
        train, self.vectorizer = splits.train, build_tfidf_vectorizer()
        features = train.layout.reduce_to_rows(self.vectorizer.fit_transform(train.to_text_list()))
        if estimator_name == "logistic":
            self.estimator = LogisticRegression(C=float(strength), max_iter=300).fit(features, train.targets.class_ids)
        else:
            self.estimator = Ridge(float(strength)).fit(features, build_ridge_targets(splits))

    def predict(self, texts: list[str]) -> np.ndarray:
        compute_scores = getattr(self.estimator, "decision_function", self.estimator.predict)
        return to_logits(compute_scores(self.vectorizer.transform(texts)))

    def count_bytes(self) -> int:
        vocabulary_bytes = sum(len(term.encode()) + 4 for term in self.vectorizer.get_feature_names_out())
        return self.estimator.coef_.nbytes + vocabulary_bytes


class FastText:
    """A supervised fastText classifier. The two texts of an A/B pair are separate examples with opposite labels."""

    # Each setting is the epoch count, the learning rate, and the maximum word and character n-gram lengths.
    SETTINGS = ("5 0.1 1 0", "5 0.5 2 0", "10 0.2 2 0", "25 0.1 2 0", "10 0.5 2 5", "25 0.2 1 5")

    def __init__(self, splits: Splits, setting: str) -> None:
        import fasttext

        epoch_count, learning_rate, max_word_ngram, max_character_ngram = map(float, setting.split())
        texts, labels = splits.train.to_text_list(), splits.train.targets.class_ids
        if splits.train.text_pairs is not None:
            labels = np.column_stack([labels, 1 - labels]).ravel()
        lines = [f"__label__{label} {_preprocess_text(text)}\n" for label, text in zip(labels, texts, strict=True)]
        with tempfile.NamedTemporaryFile("w", encoding="utf-8") as file:
            file.writelines(lines[index] for index in np.random.default_rng(0).permutation(len(lines)))
            file.flush()
            self.model = fasttext.train_supervised(
                file.name,
                epoch=int(epoch_count),
                lr=learning_rate,
                wordNgrams=int(max_word_ngram),
                dim=50,
                bucket=200_000,
                minn=2 * bool(max_character_ngram),
                maxn=int(max_character_ngram),
                thread=torch.get_num_threads(),
                verbose=0,
            )

    def predict(self, texts: list[str]) -> np.ndarray:
        labels, probabilities = self.model.predict([_preprocess_text(text) for text in texts], k=-1)
        # fastText sorts each row by probability, so the columns are restored to class order.
        order = np.argsort([[int(label.removeprefix("__label__")) for label in row] for row in labels], axis=1)
        return np.log(np.take_along_axis(np.array(probabilities), order, axis=1))

    def count_bytes(self) -> int:
        return self.model.get_input_matrix().nbytes


def _preprocess_text(text: str) -> str:
    """Lowercase `text`, and separate its words and punctuation marks with spaces."""
    return " ".join(re.findall(r"\w+|[^\w\s]", text.lower()))
