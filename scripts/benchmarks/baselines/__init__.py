"""Baseline classifiers, which share one interface.

The constructor fits a model on `Splits` with one of the class's `SETTINGS`. `predict` maps texts to logits,
and `count_bytes` returns the size of the model.
"""

from typing import Any

from scripts.benchmarks.baselines.fine_tuned import FineTunedMiniLM
from scripts.benchmarks.baselines.frozen import FrozenMiniLM, FrozenMPNet, Model2Vec
from scripts.benchmarks.baselines.linear import FastText, Tfidf

BASELINES: dict[str, Any] = {
    "tfidf": Tfidf,
    "fasttext": FastText,
    "model2vec": Model2Vec,
    "frozen-minilm": FrozenMiniLM,
    "frozen-mpnet": FrozenMPNet,
    "minilm": FineTunedMiniLM,
}
