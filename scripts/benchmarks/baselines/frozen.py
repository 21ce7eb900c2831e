"""Baselines that fit a ridge regression on frozen pretrained embeddings."""

from itertools import product

import numpy as np
import torch
from huggingface_hub import cached_assets_path
from scipy import sparse
from sklearn.linear_model import Ridge
from transformers import AutoModel, AutoTokenizer

from scripts.benchmarks.baselines.common import build_ridge_targets, enable_bfloat16, to_logits
from tweet_models.data.splitting import Splits
from tweet_models.evaluation.baselines import build_tfidf_vectorizer
from tweet_models.evaluation.metrics import compute_auc_from_logits
from tweet_models.inference.backends import get_batch_token_limit, run_batched
from tweet_models.initialization.backbone import MINILM, MPNET

RIDGE_ALPHAS = (3.0, 10.0, 30.0)
# The embeddings are scaled to each of these total variances. The TF-IDF features have a total of about 2.
EMBEDDING_VARIANCES = (0.3, 1.0)


class FrozenEncoder:
    """Ridge regression on TF-IDF features concatenated with the mean hidden state of one encoder layer.

    The layer, the scale of its embeddings and the ridge `alpha` are selected by validation AUC.
    """

    SETTINGS = ("best layer",)
    MODEL_ID: str
    LAYERS: tuple[int, ...]

    def __init__(self, splits: Splits, setting: str) -> None:
        """Fit on each of `LAYERS`, or on one layer if `setting` is its number."""
        layers = (int(setting),) if setting.isdigit() else self.LAYERS
        self.tokenizer, self.vectorizer = AutoTokenizer.from_pretrained(self.MODEL_ID), build_tfidf_vectorizer()
        self.encoder = AutoModel.from_pretrained(self.MODEL_ID, add_pooling_layer=False)
        del self.encoder.encoder.layer[max(layers) :]
        train, validation = splits.train, splits.by_name["validation"]
        train_tfidf = train.layout.reduce_to_rows(self.vectorizer.fit_transform(train.to_text_list()))
        validation_tfidf = validation.layout.reduce_to_rows(self.vectorizer.transform(validation.to_text_list()))
        with enable_bfloat16():
            train_by_layer, validation_by_layer = (
                np.hsplit(posts.layout.reduce_to_rows(self._embed_texts(posts.to_text_list(), layers)), len(layers))
                for posts in (train, validation)
            )
        best_auc = 0.0
        for (index, layer), variance in product(enumerate(layers), EMBEDDING_VARIANCES):
            embeddings = train_by_layer[index]
            mean, scale = embeddings.mean(axis=0), (variance / embeddings.var(axis=0).sum()) ** 0.5
            train_features = _concat_features(train_tfidf, scale * (embeddings - mean))
            validation_features = _concat_features(validation_tfidf, scale * (validation_by_layer[index] - mean))
            for alpha in RIDGE_ALPHAS:
                ridge = Ridge(alpha, tol=3e-3).fit(train_features, build_ridge_targets(splits))
                logits = to_logits(ridge.predict(validation_features))
                if (auc := compute_auc_from_logits(logits, validation.targets.class_ids)) > best_auc:
                    best_auc, self.layer, self.mean, self.scale, self.ridge = auc, layer, mean, scale, ridge
        del self.encoder.encoder.layer[self.layer :]

    def predict(self, texts: list[str]) -> np.ndarray:
        embeddings = self.scale * (self._embed_texts(texts, (self.layer,)) - self.mean)
        return to_logits(self.ridge.predict(_concat_features(self.vectorizer.transform(texts), embeddings)))

    def count_bytes(self) -> int:
        return sum(weights.nbytes for weights in (*self.encoder.parameters(), self.ridge.coef_))

    @torch.no_grad()
    def _embed_texts(self, texts: list[str], layers: tuple[int, ...]) -> np.ndarray:
        """Return the mean hidden states of `layers`, concatenated: (texts, layers × hidden size)."""

        def embed_batch(shifted_ids: np.ndarray) -> np.ndarray:
            attention_mask = torch.from_numpy(shifted_ids > 0)
            input_ids = torch.where(attention_mask, torch.from_numpy(shifted_ids - 1), self.tokenizer.pad_token_id)
            hidden_states = self.encoder(input_ids, attention_mask.long(), output_hidden_states=True).hidden_states
            weights = (attention_mask / attention_mask.sum(1, keepdim=True))[..., None]
            return torch.cat([(hidden_states[layer] * weights).sum(1) for layer in layers], dim=1).numpy()

        # `run_batched` pads with 0, which is MPNet's start token, so the ids are shifted up by 1.
        token_ids = self.tokenizer(texts, truncation=True, max_length=128).input_ids
        return run_batched(embed_batch, [[token + 1 for token in ids] for ids in token_ids], get_batch_token_limit(384))


class FrozenMiniLM(FrozenEncoder):
    MODEL_ID, LAYERS = MINILM, (2, 4, 6)


class FrozenMPNet(FrozenEncoder):
    MODEL_ID, LAYERS = MPNET, (4, 6, 8)


def _concat_features(tfidf: sparse.csr_matrix, embeddings: np.ndarray) -> sparse.csr_matrix:
    return sparse.hstack([tfidf, sparse.csr_matrix(embeddings)], "csr", np.float32)


class Model2Vec:
    """Ridge regression on static embeddings that are distilled from MiniLM once and then cached."""

    SETTINGS = ("0.3", "1", "3", "10", "30")  # values of the ridge `alpha`

    def __init__(self, splits: Splits, setting: str) -> None:
        from model2vec import StaticModel
        from model2vec.distill import distill_from_model

        cache_directory = cached_assets_path("tweet_models", "benchmarks", "model2vec")
        if not any(cache_directory.iterdir()):
            teacher, tokenizer = AutoModel.from_pretrained(MINILM), AutoTokenizer.from_pretrained(MINILM)
            distill_from_model(teacher, tokenizer).save_pretrained(cache_directory)
        self.encoder, train = StaticModel.from_pretrained(cache_directory), splits.train
        features = train.layout.reduce_to_rows(self._embed_texts(train.to_text_list()))
        self.ridge = Ridge(float(setting)).fit(features, build_ridge_targets(splits))

    def predict(self, texts: list[str]) -> np.ndarray:
        return to_logits(self.ridge.predict(self._embed_texts(texts)))

    def count_bytes(self) -> int:
        return self.encoder.embedding.nbytes

    def _embed_texts(self, texts: list[str]) -> np.ndarray:
        return self.encoder.encode(texts).astype(np.float32)
