"""Retrieval of the stored posts most similar to a draft, by TF-IDF and static word embeddings, without torch."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, compress
from typing import Self

import numpy as np
from safetensors import safe_open
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from tokenizers import Tokenizer

from tweet_models.data.label_rule import LIKES_LABELS, LabelRule, TaskType
from tweet_models.data.labeling import compute_baseline_ratios
from tweet_models.data.table import LabeledPosts
from tweet_models.inference.outputs import PastPost
from tweet_models.persistence.manifest import ArtifactFile
from tweet_models.persistence.model_directory import ModelDirectory
from tweet_models.tokenization.lexicon import split_words
from tweet_models.tokenization.tokenizer import EOS_ID, encode_texts
from tweet_models.utils.formatting import format_number

# The weight of embedding similarity. The remainder goes to TF-IDF, which alone matches a name without an embedding.
EMBEDDING_WEIGHT = 0.7
MAX_POST_CHARACTERS = 2_000
NORM_BATCH_SIZE = 10_000
# This term is added to every text so that the TF-IDF vocabulary is never empty. Its column, the first, is dropped.
DUMMY_TERM = ""
# The paraphraser's prompt shows the best `STYLE_EXAMPLE_COUNT` of the `STYLE_CANDIDATE_COUNT` most similar posts.
STYLE_EXAMPLE_COUNT, STYLE_CANDIDATE_COUNT = 3, 12


@dataclass(frozen=True)
class StaticEmbeddings:
    """A classifier's pretrained token embeddings, centered, with the tokenizer that indexes them."""

    tokenizer: Tokenizer
    vectors: np.ndarray  # (vocabulary, hidden size)

    @classmethod
    def load(cls, directory: ModelDirectory) -> Self | None:
        """Read the embeddings from a classifier's weights.

        Return None for an ONNX export, and for a model trained from scratch, whose embeddings are not semantic.
        """
        is_pretrained = directory.metadata.is_general or directory.metadata.base_model
        if not (is_pretrained and directory.has(ArtifactFile.WEIGHTS)):
            return None
        with directory.wrap_load_errors(ArtifactFile.WEIGHTS) as path, safe_open(path, "numpy") as weights:
            vectors = weights.get_tensor("encoder.embed_tokens.weight").astype(np.float32)
        vectors -= vectors.mean(axis=0)  # The common component would make any two words similar.
        vectors[: EOS_ID + 1] = 0
        return cls(directory.load_tokenizer(), vectors)

    def count_tokens(self, words: Sequence[str]) -> sparse.csr_array:
        """Return the (words, vocabulary) matrix of each word's token counts."""
        token_ids = encode_texts(self.tokenizer, words, add_bos=False)
        columns = np.fromiter(chain.from_iterable(token_ids), np.int32)
        row_offsets = np.cumsum([0, *map(len, token_ids)])
        shape = (len(words), len(self.vectors))
        return sparse.csr_array((np.ones(len(columns), np.float32), columns, row_offsets), shape)

    def embed_words(self, words: Sequence[str]) -> np.ndarray:
        """Return the sum of each word's token embeddings: (words, hidden size)."""
        return self.count_tokens(words) @ self.vectors

    def compute_similarities(self, first_words: Sequence[str], second_words: Sequence[str]) -> np.ndarray:
        """Return the (first words, second words) matrix of cosine similarities."""
        return l2_normalize(self.embed_words(first_words)) @ l2_normalize(self.embed_words(second_words)).T


class PostIndex:
    """A search index that mixes the cosine similarities of TF-IDF vectors and of text embeddings.

    A text's embedding is the TF-IDF-weighted sum of its word embeddings, minus the mean over all posts. That is
    linear in the token weights, so the index stores those sparse weights and no dense vector for each post.
    """

    def __init__(self, texts: Sequence[str], embeddings: StaticEmbeddings | None) -> None:
        vectorizer = TfidfVectorizer(analyzer=lambda text: [DUMMY_TERM, *_to_terms(text)], norm=None, dtype=np.float32)
        tfidf = sparse.csr_array(vectorizer.fit_transform(texts))[:, 1:]
        self.term_ids = {term: column - 1 for term, column in vectorizer.vocabulary_.items() if term != DUMMY_TERM}
        self.idf = np.append(vectorizer.idf_[1:], 1 + np.log(1 + len(texts)))  # The last entry is for unseen terms.
        self.tfidf = sparse.diags_array(_compute_reciprocals(sparse.linalg.norm(tfidf, axis=1))) @ tfidf
        self.embeddings = embeddings
        if embeddings:
            terms = vectorizer.get_feature_names_out()[1:].tolist()
            self.token_weights = self.tfidf @ embeddings.count_tokens(terms)  # (posts, vocabulary)
            self.mean_embedding = self.token_weights.mean(axis=0) @ embeddings.vectors
            starts = range(0, len(texts), NORM_BATCH_SIZE)
            batches = (self.token_weights[start : start + NORM_BATCH_SIZE] @ embeddings.vectors for start in starts)
            norms = np.concatenate([np.linalg.norm(batch - self.mean_embedding, axis=1) for batch in batches])
            self.inverse_norms = _compute_reciprocals(norms) * (np.diff(self.tfidf.indptr) > 0)  # 0 without terms

    def compute_similarities(self, text: str) -> np.ndarray:
        """Return the similarity of `text` to each indexed post. The maximum is 1."""
        term_counts = Counter(_to_terms(text))
        term_ids = np.array([self.term_ids.get(term, -1) for term in term_counts], int)
        term_weights = l2_normalize(self.idf[term_ids] * list(term_counts.values())).astype(np.float32)
        query = np.zeros(len(self.idf), np.float32)
        query[term_ids] = term_weights
        lexical_similarities = self.tfidf @ query[:-1]
        if not self.embeddings:
            return lexical_similarities
        embedding = term_weights @ self.embeddings.embed_words(list(term_counts))
        direction = l2_normalize(embedding - self.mean_embedding) * embedding.any()
        dot_products = self.token_weights @ (self.embeddings.vectors @ direction) - self.mean_embedding @ direction
        return EMBEDDING_WEIGHT * (dot_products * self.inverse_norms) + (1 - EMBEDDING_WEIGHT) * lexical_similarities


class PostRetriever:
    """A model's stored posts with a search index over their texts."""

    def __init__(self, posts: LabeledPosts, rule: LabelRule, embeddings: StaticEmbeddings | None) -> None:
        self.posts, self.rule, self.baseline_ratios = posts, rule, compute_baseline_ratios(posts, rule)
        self.texts = posts.remove_placeholders().to_text_list()
        self.index = PostIndex(self.texts, embeddings)

    def find_nearest(self, text: str, count: int) -> list[PastPost]:
        """Return up to `count` posts with a positive similarity to `text`, most similar first."""
        similarities = self.index.compute_similarities(text)
        indices = np.argsort(-similarities, kind="stable")[:count].tolist()
        return [self._describe_post(index, similarities[index]) for index in indices if similarities[index] > 0]

    def find_style_examples(self, text: str, label: str) -> list[str]:
        """Return the texts of similar posts that have `label`, by descending ratio of likes to their baseline."""
        nearest = self.find_nearest(text, STYLE_CANDIDATE_COUNT)
        examples = [post for post in nearest if label in (post["label"], *post["label"].split(", "))]
        examples.sort(key=lambda post: -(post["times_usual"] or 0))
        return [post["text"] for post in examples[:STYLE_EXAMPLE_COUNT]]

    def _describe_post(self, text_index: int, similarity: float) -> PastPost:
        row, index_in_pair = divmod(text_index, self.posts.layout.texts_per_row)
        date, baseline_ratio = self.posts.dates[row].as_py(), self.baseline_ratios[row]
        return PastPost(
            text=self.texts[text_index],
            likes=self.posts.likes[row].as_py(),
            date=date.isoformat() if date else None,
            times_usual=None if np.isnan(baseline_ratio) else float(baseline_ratio),
            label=self._format_label(row, index_in_pair),
            similarity=min(round(float(similarity), 4), 1.0),
        )

    def _format_label(self, row: int, index_in_pair: int) -> str:
        """Return a row's label as text. The second text of an A/B pair has the opposite label of its row."""
        targets = self.posts.targets
        if self.rule.task_type is TaskType.REGRESSION:
            return format_number(targets.values[row])
        if self.rule.task_type is TaskType.MULTI_LABEL:
            return ", ".join(compress(self.rule.labels, targets.values[row]))
        class_id = targets.class_ids[row]
        return LIKES_LABELS[1 - class_id] if index_in_pair else self.rule.labels[class_id]


def l2_normalize(vectors: np.ndarray) -> np.ndarray:
    """Scale the last axis to unit length. A zero vector stays zero."""
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-9)


def _to_terms(text: str) -> list[str]:
    """Split a text into index terms, in which a mention or a hashtag equals the plain word."""
    return [word.lstrip("@#") for word in split_words(text[:MAX_POST_CHARACTERS])]


def _compute_reciprocals(norms: np.ndarray) -> np.ndarray:
    return (1 / np.maximum(norms, 1e-9)).astype(np.float32)
