"""`TweetScorer`: score, compare and explain drafts with a saved classifier."""

from collections.abc import Iterable, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np

from tweet_models.arguments import ATTACHMENT_TOKENS, DeviceName, PathLike
from tweet_models.data.label_rule import LabelRule, TaskType, infer_target_label
from tweet_models.exceptions import Message, Parameter, UserError
from tweet_models.inference.backends import LogitPredictor, compute_log_odds, load_backend, sigmoid, softmax
from tweet_models.inference.diagnostics import LINK_EFFECT_NOTE, InputValidator, format_caveat, get_model_warning
from tweet_models.inference.outputs import (
    Comparison,
    Explanation,
    Prediction,
    Predictions,
    WordEffect,
    attach_html_repr,
)
from tweet_models.inference.postprocessing import LikesForecast, PairwiseComparator
from tweet_models.initialization.general import open_model_directory
from tweet_models.persistence.manifest import ArtifactFile
from tweet_models.persistence.model_directory import ModelDirectory
from tweet_models.persistence.writing import copy_model_directory
from tweet_models.tokenization.tokenizer import (
    URL_TOKEN,
    TokenIds,
    encode_texts,
    find_word_spans,
    sanitize_text,
    to_text_iterable,
)

if TYPE_CHECKING:
    from tweet_models.inference.training_match import TrainingPostIndex

# An upper bound on the mean number of words per token in a text. A token is at most a short phrase.
MAX_WORDS_PER_TOKEN = 4


class TweetScorer:
    """A saved classifier with its tokenizer. Load one with `from_pretrained`.

    An ONNX export runs without importing torch, transformers or datasets.

    Args:
        directory: An opened classifier directory or ONNX export.
        device: The device to run on. `auto` selects an accelerator if one is available.

    Attributes:
        labels: The label names, in the order of the logits.
        target_label: The label that drafts are ranked by if none is given. None if the names imply no such label.
        rule: The rule that labeled the training posts.
        max_length: The number of tokens at which input is truncated.
        beats_chance: Whether the model beat chance on held-out posts. None if that is unknown.
        pairwise_scales: For each label, the factor from a margin in log-odds to the log-odds of a win.
        warning: A reason to distrust all of the model's scores, or None.
        caveat: A statement of the model's limits, to show with its scores.
    """

    def __init__(self, directory: ModelDirectory, *, device: DeviceName = "auto") -> None:
        self.directory, self.metadata = directory, directory.metadata
        self.tokenizer, self.max_length = directory.load_tokenizer(), directory.config["max_position_embeddings"]
        self.labels, self.task_type = self.metadata.labels, self.metadata.task_type
        self.target_label = infer_target_label(self.labels)
        backend = load_backend(directory, device)
        self.predictor = LogitPredictor(backend, self.tokenizer, self.max_length, len(self.labels))

        # A model from a user's own `Trainer` has no saved rule. It supports the placeholders in its vocabulary.
        kinds = [kind for kind, token in ATTACHMENT_TOKENS.items() if self.tokenizer.token_to_id(token)]
        self.rule = self.metadata.label_rule or LabelRule("column", self.labels, attachment_kinds=kinds)
        self.warning, self.caveat = get_model_warning(self.metadata), format_caveat(self.rule)
        self.forecast = LikesForecast.from_dict(self.metadata.likes_forecast)
        self._validator = InputValidator(self.metadata, self.rule, self.tokenizer, self.max_length)

        summary = self.metadata.eval_summary
        self.beats_chance = summary["beats_chance"] if summary else None
        self.pairwise_scales = dict(zip(self.labels, summary["win_slopes"], strict=False)) if summary else {}
        # A regression's saved scale converts its values to log-odds, which then need no further scaling.
        self._log_odds_per_unit = 1.0
        if self.task_type is TaskType.REGRESSION and (scale := self.pairwise_scales.get(self.labels[0])):
            self._log_odds_per_unit, self.pairwise_scales = scale, {self.labels[0]: 1.0}

    @classmethod
    def from_pretrained(cls, location: PathLike, *, device: DeviceName = "auto") -> Self:
        """Load a classifier or its ONNX export.

        Args:
            location: A model directory, a Hub id, or `general` for the zero-shot model, which needs no training data.
            device: The device to run on. `auto` selects an accelerator if one is available.

        Returns:
            The scorer.

        Raises:
            UserError: If `location` is not a readable classifier, or the model cannot run on `device`.
        """
        return cls(open_model_directory(location), device=device)

    def save_pretrained(self, output_dir: PathLike, *, overwrite: bool = False) -> Path:
        """Copy the files of the loaded model to a local directory.

        Args:
            output_dir: The directory to create.
            overwrite: Whether to replace an existing model in `output_dir`.

        Returns:
            The path of the copy.

        Raises:
            UserError: If `output_dir` is in use and cannot be replaced.
        """
        return copy_model_directory(self.directory, output_dir, overwrite)

    def logits(self, texts: str | Iterable[str]) -> np.ndarray:
        """Compute the classifier's logits.

        Args:
            texts: One text or several.

        Returns:
            An array of shape (texts, labels).

        Raises:
            UserError: If a text is not a string.
        """
        return self.predictor.predict_logits(_to_text_list(texts))

    def predict(self, texts: str | Iterable[str]) -> Predictions:
        """Predict the label, the probabilities and the likes of each text.

        Args:
            texts: One text or several.

        Returns:
            A list with one `Prediction` per text, in input order. A single text also yields a list.

        Raises:
            UserError: If a text is not a string.
        """
        predictions: list[Prediction] = []
        for chunk, token_ids in self.predictor.iter_encoded_chunks(_to_text_list(texts)):
            logits = self.predictor.predict_from_ids(token_ids)
            label_indices, scores = logits.argmax(axis=1).tolist(), self._to_scores(logits).tolist()
            log_odds, notes = compute_log_odds(logits, -1).tolist(), self._build_notes(chunk, token_ids, logits)
            predictions += map(self._build_prediction, chunk, label_indices, scores, log_odds, notes, strict=True)
        return Predictions(predictions, self.warning, self.caveat)

    def compare(self, texts: Iterable[str], label: str | None = None) -> Comparison:
        """Rank drafts by their score for `label`, and estimate the probability that each outperforms the next.

        Args:
            texts: Two or more drafts.
            label: The label to rank by. It is optional only if the labels are `bad` and `good`, or there is one label.

        Returns:
            The drafts, best first.

        Raises:
            UserError: If there are fewer than two drafts, or `label` is unknown, or is required and missing.
        """
        texts = _to_text_list(texts)
        if len(texts) < 2:
            cause = f"A comparison requires at least two drafts, got {len(texts)}."
            raise UserError(cause, value=len(texts), hint="Provide each draft as a separate quoted string.")
        label = self.resolve_label(label)
        token_ids = encode_texts(self.tokenizer, [self._validator.mask_untrained_placeholders(text) for text in texts])
        logits = self.predictor.predict_from_ids(token_ids)
        comparator = PairwiseComparator(
            self.predictor,
            self._validator,
            to_log_odds=partial(self.compute_label_log_odds, label=label),
            scale=self.pairwise_scales.get(label),
            can_declare_winner=self.beats_chance is not False,
            ambiguous_link_id=self.tokenizer.token_to_id(URL_TOKEN) if self.rule.links_are_ambiguous else None,
        )
        scores = self._to_scores(logits)[:, self.labels.index(label)]
        drafts = comparator.rank_drafts(texts, token_ids, logits, scores, self._build_notes(texts, token_ids, logits))
        comparison = Comparison(
            label=label,
            is_number=self.task_type is TaskType.REGRESSION,
            drafts=drafts,
            too_close_to_call=drafts[0]["too_close_to_next"],
            warning=self.warning,
            caveat=self.caveat,
        )
        return attach_html_repr(comparison, "comparison")

    def explain(self, text: str, label: str | None = None) -> Explanation:
        """Attribute a draft's score to its words by leave-one-out deletion.

        A word's effect is the drop in the score of `label` when that word is deleted. It is measured on the model
        itself, so it is faithful by construction. All deletions are scored in one call to the backend.

        Args:
            text: The draft.
            label: The label to explain. Defaults to `target_label`, or else to the draft's most probable label.

        Returns:
            The draft's score and each word's effect, with character offsets into `text`.

        Raises:
            UserError: If `text` is not a string or `label` is unknown.
        """
        masked_text = self._validator.mask_untrained_placeholders(sanitize_text(text))
        spans = find_word_spans(masked_text)
        # The model's input ends within this prefix, even after a deletion, so the variants omit the remainder.
        prefix = masked_text[: spans[: MAX_WORDS_PER_TOKEN * self.max_length][-1][1]] if spans else masked_text
        spans = spans[: self.max_length - 1]
        token_ids = encode_texts(
            self.tokenizer, [masked_text, *(f"{prefix[:start]} {prefix[end:]}" for start, end in spans)]
        )
        logits = self.predictor.predict_from_ids(token_ids)
        (notes,) = self._build_notes([text], token_ids[:1], logits[:1])
        if self.rule.links_are_ambiguous and self.tokenizer.token_to_id(URL_TOKEN) in token_ids[0]:
            notes.append(LINK_EFFECT_NOTE)
        scores = self._to_scores(logits)
        label = self.resolve_label(label, fallback=self.labels[scores[0].argmax()])
        score, *ablated_scores = scores[:, self.labels.index(label)].tolist()
        word_effects = [
            WordEffect(word=text[start:end], start=start, end=end, effect=score - ablated_score)
            for (start, end), ablated_score in zip(spans, ablated_scores, strict=True)
        ]
        explanation = Explanation(
            text=text,
            label=label,
            is_number=self.task_type is TaskType.REGRESSION,
            chance=score,
            words=word_effects,
            notes=notes,
            warning=self.warning,
            caveat=self.caveat,
        )
        return attach_html_repr(explanation, "explanation")

    def get_reliability_warning(self, text: str) -> str | None:
        """Check whether a draft's score is reliable enough to decide a comparison.

        Args:
            text: The draft.

        Returns:
            A warning if the draft is empty, consists mostly of unknown words or is out of distribution, else None.
        """
        token_ids = encode_texts(self.tokenizer, [text])
        log_odds = compute_log_odds(self.predictor.predict_from_ids(token_ids), -1).item()
        return self._validator.get_reliability_warning(token_ids[0], log_odds)

    def resolve_label(self, label: str | None = None, fallback: str | None = None) -> str:
        """Select the label to score.

        Args:
            label: The label that the user requested, if any.
            fallback: The last resort, for callers that only describe a draft and base no advice on the label.

        Returns:
            The first of `label`, `target_label` and `fallback` that is set.

        Raises:
            UserError: If none of them is set, or the selected label is not one of `labels`.
        """
        selected = (self.target_label or fallback) if label is None else label
        if selected is not None and selected in self.labels:
            return selected
        cause = "The model has no default label to aim for." if label is None else f"The model has no label {label!r}."
        hint = Message("Set {} to one of {}.", Parameter("label"), ", ".join(self.labels))
        raise UserError(cause, value=label, hint=hint)

    def compute_label_log_odds(self, logits: np.ndarray, label: str) -> np.ndarray:
        """Convert logits to the log-odds of one label.

        Args:
            logits: An array of shape (texts, labels).
            label: One of `labels`.

        Returns:
            An array of shape (texts,). A regression's values are scaled so that the difference between two of them
            is the log-odds of a win.
        """
        if self.task_type is TaskType.SINGLE_LABEL:
            return compute_log_odds(logits, self.labels.index(label))
        return self._log_odds_per_unit * logits[:, self.labels.index(label)]

    def _to_scores(self, logits: np.ndarray) -> np.ndarray:
        """Apply the task's activation, as `pipeline` does: softmax, sigmoid, or none for a regression."""
        if self.task_type is TaskType.REGRESSION:
            return logits
        return sigmoid(logits) if self.task_type is TaskType.MULTI_LABEL else softmax(logits)

    def _build_prediction(
        self, text: str, label_index: int, scores: list[float], log_odds: float, notes: list[str]
    ) -> Prediction:
        prediction = Prediction(
            text=text,
            label=self.labels[label_index],
            probabilities=dict(zip(self.labels, scores, strict=True)),
            likes=self.forecast.predict(text, log_odds),
            measure=self.rule.metric_name,
            notes=notes,
            beats_chance=self.beats_chance,
        )
        if self.task_type is TaskType.REGRESSION:
            prediction["value"] = scores[label_index]
        elif self.task_type is TaskType.MULTI_LABEL:
            prediction["labels"] = [label for label, score in prediction["probabilities"].items() if score >= 0.5]
        return prediction

    def _build_notes(self, texts: Sequence[str], token_ids: TokenIds, logits: np.ndarray) -> list[list[str]]:
        """Return each text's validation notes, followed by a note if it duplicates a training post."""
        log_odds = compute_log_odds(logits, -1).tolist()
        notes = list(map(self._validator.build_notes, texts, token_ids, log_odds, strict=True))
        if self._training_post_index:
            for index, note in self._training_post_index.build_duplicate_notes(texts).items():
                notes[index].append(note)
        return notes

    @cached_property
    def _training_post_index(self) -> TrainingPostIndex | None:
        if not self.directory.has(ArtifactFile.TRAINING_DATA):
            return None
        # These modules import Arrow. An ONNX export has no training posts, and starts faster without that import.
        from tweet_models.inference.training_match import TrainingPostIndex
        from tweet_models.persistence.training_data import TrainingData

        training_data = TrainingData.load_if_valid(self.directory)
        return TrainingPostIndex(training_data.fitted_posts, self.rule.metric_name) if training_data else None


def _to_text_list(texts: str | Iterable[str]) -> list[str]:
    """Return `texts` as a list, and raise `UserError` if an item is not a string."""
    texts = list(to_text_iterable(texts))
    for text in texts:
        if not isinstance(text, str):
            sanitize_text(text)  # This call raises the error.
    return texts
