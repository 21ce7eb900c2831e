"""Warnings that accompany scores: those about a model as a whole, and notes on an individual draft.

The notes include an out-of-distribution check, since the score of a draft that resembles no training post is an
extrapolation.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from tokenizers import Tokenizer

from tweet_models.arguments import ATTACHMENT_TOKENS
from tweet_models.data.label_rule import LabelRule
from tweet_models.inference.outputs import EMPTY_DRAFT_NOTE
from tweet_models.persistence.manifest import TrainingDistributionDict
from tweet_models.persistence.metadata import TrainingMetadata
from tweet_models.tokenization.tokenizer import UNK_ID, URL_TOKEN, TokenIds, get_vocabulary

# This many of an account's most frequent words serve as its stop words, which works in any language.
STOP_WORD_COUNT = 20
# A draft of at least this many tokens is expected to contain a stop word.
MIN_SENTENCE_TOKEN_COUNT = 8
# Log-odds up to this value, a probability of about 80%, are not an outlier on any account.
MIN_OUTLIER_LOG_ODDS = 1.5
# An outlier is unreliable if it has this many repetitions of content words, each of which adds its weight again.
MIN_REPETITION_COUNT = 2
# The description of each link count. The last entry also covers higher counts.
LINK_COUNT_DESCRIPTIONS = ("no link", "one link", "two links", "three or more links")

GENERAL_MODEL_WARNING = (
    "The general model knows nothing of your account, only what did well on others in English. "
    "Train on your export for one that does."
)
BELOW_CHANCE_WARNING = "This model did not beat chance on held-out posts, so its scores may mean nothing."
UNEVALUATED_WARNING = "This model had too few posts to measure its skill."
PRIOR_RELIANCE_WARNING = "It leans on what did well on other accounts."
MODIFIED_WEIGHTS_WARNING = "This model's skill is unknown, as its weights are not ones that train measured."
OUT_OF_DISTRIBUTION_NOTE = "It is unlike any past post"
LINK_COMPARISON_NOTE = "This model can't tell a link from a picture, so no win is called on a link alone."
LINK_EFFECT_NOTE = "This model can't tell a link from a picture, so a link's effect may be that of a picture."


def get_model_warning(metadata: TrainingMetadata) -> str | None:
    """Return the warning that applies to all scores of a model, or None if it beat chance on held-out posts."""
    if not metadata.eval_summary:
        return MODIFIED_WEIGHTS_WARNING
    if metadata.is_general:
        return GENERAL_MODEL_WARNING
    if (beats_chance := metadata.eval_summary["beats_chance"]) is not None:
        return None if beats_chance else BELOW_CHANCE_WARNING
    has_user_labels = metadata.label_rule and metadata.label_rule.kind == "column"
    return UNEVALUATED_WARNING if has_user_labels else f"{UNEVALUATED_WARNING} {PRIOR_RELIANCE_WARNING}"


def format_caveat(rule: LabelRule) -> str:
    """Return the caveat shown with every result, which states what the model knows about attachments."""
    if rule.attachment_kinds:
        *leading_tokens, last_token = (ATTACHMENT_TOKENS[kind] for kind in rule.attachment_kinds)
        placeholders = f"{', '.join(leading_tokens)} or {last_token}" if leading_tokens else last_token
        attachment_clause = f"It sees that a draft has a {placeholders} if you type that, but not what it shows"
    elif rule.links_are_ambiguous:
        attachment_clause = "It can't tell a picture from a link"
    else:
        attachment_clause = "It has seen no attachments"
    return (
        "Scores are associations in the posts that the model learned from, not promises. "
        f"{attachment_clause}, and it does not know when you will post."
    )


class PostStructure(NamedTuple):
    """The components of a post, regardless of its wording. A config stores the fields as a list, in this order."""

    has_words: bool
    link_count: int
    attachment_kinds: tuple[str, ...]

    def describe(self) -> str:
        attachments = [ATTACHMENT_TOKENS[kind] for kind in self.attachment_kinds] or ["nothing attached"]
        words = "words" if self.has_words else "no words"
        return ", ".join([words, LINK_COUNT_DESCRIPTIONS[self.link_count], *attachments])


class PostStructureParser:
    """Derives a `PostStructure` from token ids, by the ids of a tokenizer's link and attachment placeholders."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self.url_token_id = tokenizer.token_to_id(URL_TOKEN)
        ids_by_kind = {kind: tokenizer.token_to_id(token) for kind, token in ATTACHMENT_TOKENS.items()}
        self.attachment_ids = {kind: token_id for kind, token_id in ids_by_kind.items() if token_id is not None}

    def parse(self, token_ids: Sequence[int]) -> PostStructure:
        """Return the structure of one post, whose `token_ids` start with BOS."""
        link_count = token_ids.count(self.url_token_id)
        kinds = tuple([kind for kind, token_id in self.attachment_ids.items() if token_id in token_ids])
        has_words = len(token_ids) - 1 > link_count + len(kinds)
        return PostStructure(has_words, min(link_count, len(LINK_COUNT_DESCRIPTIONS) - 1), kinds)


@dataclass(frozen=True)
class TrainingDistribution:
    """Summary statistics of a model's training posts, for out-of-distribution detection.

    Attributes:
        structures: Every structure that occurs among the posts.
        stop_word_ids: The token ids of the most frequent alphabetic words.
        upper_quartile_log_odds: The 75th percentile of the posts' log-odds of `good`.
        outlier_log_odds: The log-odds of `good` that almost no post exceeds.
    """

    structures: frozenset[PostStructure]
    stop_word_ids: frozenset[int]
    upper_quartile_log_odds: float
    outlier_log_odds: float

    @classmethod
    def from_posts(cls, token_ids: TokenIds, tokenizer: Tokenizer, log_odds: np.ndarray) -> Self:
        """Summarize tokenized posts. `log_odds` should be those of held-out posts, as a draft is unseen too."""
        vocabulary = get_vocabulary(tokenizer)
        ids_by_frequency = np.argsort(-np.bincount(np.concatenate(token_ids)), kind="stable").tolist()
        stop_word_ids = [token_id for token_id in ids_by_frequency if vocabulary[token_id].isalpha()][:STOP_WORD_COUNT]
        upper_quartile, top_quantile = np.quantile(log_odds, [0.75, 0.995])
        # New posts soon exceed the top quantile of a small sample, so the threshold has two lower bounds.
        outlier_threshold = max(top_quantile, log_odds.mean() + 2.5 * log_odds.std(), MIN_OUTLIER_LOG_ODDS)
        structures = frozenset(map(PostStructureParser(tokenizer).parse, token_ids))
        return cls(structures, frozenset(stop_word_ids), float(upper_quartile), float(outlier_threshold))

    @classmethod
    def from_dict(cls, saved: TrainingDistributionDict) -> Self:
        """Deserialize the `habits` field of a config. This method and `to_dict` define its keys."""
        structures = [PostStructure(has_words, count, tuple(kinds)) for has_words, count, kinds in saved["forms"]]
        return cls(frozenset(structures), frozenset(saved["common_words"]), saved["high_odds"], saved["highest_odds"])

    def to_dict(self) -> TrainingDistributionDict:
        return TrainingDistributionDict(
            forms=sorted(self.structures),
            common_words=sorted(self.stop_word_ids),
            high_odds=self.upper_quartile_log_odds,
            highest_odds=self.outlier_log_odds,
        )

    def detect_out_of_distribution(
        self, token_ids: Sequence[int], structure: PostStructure, log_odds: float, tokenizer: Tokenizer
    ) -> str | None:
        """Return a note that explains how a draft differs from all training posts, or None if it does not."""
        is_keyword_list = len(token_ids) >= MIN_SENTENCE_TOKEN_COUNT and self.stop_word_ids.isdisjoint(token_ids)
        if structure not in self.structures:
            reason = structure.describe()
        elif is_keyword_list and log_odds > self.upper_quartile_log_odds:
            reason = "keywords, with none of the usual words between them"
        elif log_odds > self.outlier_log_odds and self._count_repetitions(token_ids, tokenizer) >= MIN_REPETITION_COUNT:
            reason = "a higher score than they get, from repeated words"
        else:
            return None
        return f"{OUT_OF_DISTRIBUTION_NOTE} ({reason}), so its score is a guess."

    def _count_repetitions(self, token_ids: Sequence[int], tokenizer: Tokenizer) -> int:
        """Count the occurrences after the first of each alphabetic word that is not a stop word."""
        content_ids = [token_id for token_id in token_ids if token_id not in self.stop_word_ids]
        word_ids = [token_id for token_id in content_ids if (tokenizer.id_to_token(token_id) or "").isalpha()]
        return len(word_ids) - len(set(word_ids))


class InputValidator:
    """Checks drafts for truncation, unknown words, untrained placeholders and out-of-distribution input.

    The methods take a draft's `token_ids`, from BOS and before truncation, and the `log_odds` of the last label.
    """

    def __init__(self, metadata: TrainingMetadata, rule: LabelRule, tokenizer: Tokenizer, max_length: int) -> None:
        self.tokenizer, self.max_length, self.structure_parser = tokenizer, max_length, PostStructureParser(tokenizer)
        self.distribution = TrainingDistribution.from_dict(saved) if (saved := metadata.training_distribution) else None
        untrained_tokens = [token for kind, token in ATTACHMENT_TOKENS.items() if kind not in rule.attachment_kinds]
        # The pattern `(?!)` never matches, which suits a model that was trained on every placeholder.
        self.untrained_pattern = re.compile("|".join(untrained_tokens) or "(?!)", re.IGNORECASE)

    def build_notes(self, text: str, token_ids: Sequence[int], log_odds: float) -> list[str]:
        """Return a note for each check that the draft fails."""
        notes = []
        if len(token_ids) > self.max_length:
            notes.append(f"The draft was cut: only its first {self.max_length - 1} words and marks were read.")
        if warning := self.get_reliability_warning(token_ids, log_odds):
            notes.append(warning)
        if "<" in text and (match := self.untrained_pattern.search(text)):
            placeholder = match[0].lower()
            notes.append(f"This model has learned from no {placeholder}, so it can't say what one does for a post.")
        return notes

    def get_reliability_warning(self, token_ids: Sequence[int], log_odds: float) -> str | None:
        """Return the reason why the draft's score is too unreliable to decide a comparison, or None."""
        if len(token_ids) == 1:
            return EMPTY_DRAFT_NOTE
        input_ids = token_ids[: self.max_length]
        if 2 * input_ids.count(UNK_ID) > len(input_ids) - 1:
            return "Most of its words are unknown to the model."
        if self.distribution is None:
            return None
        structure = self.structure_parser.parse(input_ids)
        return self.distribution.detect_out_of_distribution(input_ids, structure, log_odds, self.tokenizer)

    def mask_untrained_placeholders(self, text: str) -> str:
        """Replace each placeholder that the model was not trained on with spaces, preserving character offsets."""
        return self.untrained_pattern.sub(lambda match: " " * len(match[0]), text)
