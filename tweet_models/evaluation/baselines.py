"""The bag-of-words baseline: ridge regression on word and character TF-IDF features."""

from dataclasses import replace

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import Ridge
from sklearn.model_selection import StratifiedKFold
from sklearn.pipeline import FeatureUnion, make_union

from tweet_models.data.table import LabeledPosts
from tweet_models.evaluation.significance import ScoredPosts
from tweet_models.evaluation.tasks import get_task
from tweet_models.utils.runtime import suppress_warnings

# The baselines are fitted and evaluated on a sample of at most this many rows of each split.
MAX_ROWS = 50_000
# Texts are truncated to this length, which ordinary posts do not reach.
MAX_TEXT_CHARACTERS = 2_000
RIDGE_ALPHAS = (1.0, 3.0, 10.0, 30.0)


def build_tfidf_vectorizer() -> FeatureUnion:
    """Return an unfitted vectorizer of word 1- and 2-grams and character 2- to 5-grams."""
    common_kwargs = {"sublinear_tf": True, "dtype": np.float32, "preprocessor": _preprocess_text}
    return make_union(
        TfidfVectorizer(ngram_range=(1, 2), token_pattern=r"\w+|[^\w\s]", **common_kwargs),
        TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), min_df=2, **common_kwargs),
    )


class TfidfBaseline:
    """A calibrated TF-IDF ridge model, fitted on construction. Its targets are percentile ranks where available.

    The ridge `alpha` and the calibration are selected on `validation`, or else on a held-out fold of `train`.
    """

    def __init__(self, label_count: int, train: LabeledPosts, validation: LabeledPosts | None = None) -> None:
        train = train.sample(MAX_ROWS)
        self.task, self.vectorizer = get_task(train), build_tfidf_vectorizer()
        soft_targets = self.task.build_training_targets(train, label_count, soft_label_weight=1.0)
        self.base_logits, logit_offsets = self.task.linearize_targets(soft_targets)
        features = train.layout.reduce_to_rows(self.vectorizer.fit_transform(train.to_text_list()))
        targets = self.task.to_contrasts(logit_offsets)
        if validation is None:
            fit_rows, held_out_rows = _split_validation_fold(train)
            self._select_model(features[fit_rows], targets[fit_rows], features[held_out_rows], train[held_out_rows])
            self.ridge.fit(features, targets)
        else:
            validation = validation.sample(MAX_ROWS)
            self._select_model(features, targets, self._extract_features(validation), validation)

    def predict_logits(self, posts: LabeledPosts) -> np.ndarray:
        """Return calibrated logits of shape (rows, labels)."""
        feature_chunks = map(self._extract_features, posts.iter_chunks(10_000))
        return self.calibration(np.vstack([self._compute_logits(self.ridge, features) for features in feature_chunks]))

    def _select_model(
        self, features: sparse.csr_matrix, targets: np.ndarray, eval_features: sparse.csr_matrix, posts: LabeledPosts
    ) -> None:
        """Fit one model per `alpha`, then select and calibrate the best on the held-out `posts` and `eval_features`."""

        def score_model(ridge: Ridge) -> float:
            return self.task.compute_score(ScoredPosts(posts, self._compute_logits(ridge, eval_features)))

        candidates = [Ridge(alpha, tol=1e-3).fit(features, targets) for alpha in RIDGE_ALPHAS]
        self.ridge: Ridge = max(candidates, key=score_model)
        # The logits already have one row per A/B pair, so `text_pairs` is cleared to prevent a second reduction.
        logits = self._compute_logits(self.ridge, eval_features)
        self.calibration = self.task.fit_calibration(replace(posts, text_pairs=None), logits)

    def _extract_features(self, posts: LabeledPosts) -> sparse.csr_matrix:
        return posts.layout.reduce_to_rows(self.vectorizer.transform(posts.to_text_list()))

    def _compute_logits(self, ridge: Ridge, features: sparse.csr_matrix) -> np.ndarray:
        """Return the uncalibrated logits of `ridge`."""
        return self.base_logits + self.task.from_contrasts(ridge.predict(features).reshape(features.shape[0], -1))


def _split_validation_fold(posts: LabeledPosts) -> tuple[np.ndarray, np.ndarray]:
    """Return the training and validation row indices of a stratified split.

    The validation fold has an eighth of the rows, or more if it needs them to contain every class.
    """
    min_class_size = np.unique(posts.targets.class_ids, return_counts=True)[1].min()
    splitter = StratifiedKFold(int(np.clip(min_class_size, 2, 8)), shuffle=True, random_state=0)
    with suppress_warnings():  # scikit-learn warns if a class has fewer rows than there are folds.
        return next(splitter.split(posts.targets.class_ids, posts.targets.class_ids))


def _preprocess_text(text: str) -> str:
    """Truncate and lowercase `text`, and prepend a constant token so that no vocabulary is empty."""
    return f"_ {text[:MAX_TEXT_CHARACTERS].lower()}"
