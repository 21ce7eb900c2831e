"""Beam search for rewrites that a classifier scores above a draft, corrected for the search's selection bias."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import regex

from tweet_models.advisor.meaning_check import MeaningChecker
from tweet_models.advisor.retrieval import StaticEmbeddings
from tweet_models.advisor.rewrite_rules import EditGenerator, MaskedText
from tweet_models.arguments import ImproveOptions
from tweet_models.data.platforms import compute_text_length
from tweet_models.inference.backends import sigmoid
from tweet_models.inference.outputs import Improvement, Rewrite
from tweet_models.inference.scorer import TweetScorer
from tweet_models.tokenization.lexicon import Lexicon
from tweet_models.tokenization.tokenizer import URL_PATTERN, encode_texts, sanitize_text

if TYPE_CHECKING:
    from tweet_models.inference.generation import TweetWriter

BEAM_WIDTH, SEARCH_DEPTH = 3, 4
# Margins are multiplied by this factor, because a model of the account's other posts finds a smaller margin
# than the model that selected the rewrite.
SHRINKAGE = 0.75
# Each change costs this much in log-odds, so a rewrite includes no change that gains nothing.
CHANGE_PENALTY = 0.01
# This is the error of a small margin in log-odds. The best of n candidates is biased by up to √(2 ln n) times it.
MARGIN_STANDARD_ERROR = 0.005
# A lower win probability would be displayed as 50%.
MIN_WIN_PROBABILITY = 0.505
# The language model rejects a rewrite whose perplexity exceeds the draft's by more than this factor.
MAX_PERPLEXITY_RATIO = 1.25
MAX_DRAFT_CHARACTERS = 4_000
NO_REWRITE_NOTE = "No wording that keeps the message is clearly better."
# This matches a link, as group 1, together with a colon or dash before it.
PUNCTUATED_LINK = regex.compile(rf"(?::|\s[-–—→])?\s*({URL_PATTERN})")


class RewriteCandidate(NamedTuple):
    """A text in the beam search, with the changes that produced it."""

    text: str
    changes: tuple[str, ...] = ()
    root_index: int = 0  # 0 if the edits start from the draft, or the 1-based index of their paraphrase
    has_new_ending: bool = False
    margin: float = 0.0  # the text's log-odds minus the draft's

    @property
    def score(self) -> float:
        """The margin after shrinkage and the penalty for each change."""
        return SHRINKAGE * self.margin - CHANGE_PENALTY * len(self.changes)

    def is_extension_of(self, other: RewriteCandidate) -> bool:
        """Return whether this candidate has the root of `other` and all of its changes."""
        return self.root_index == other.root_index and set(other.changes) <= set(self.changes)


@dataclass
class BeamSearch:
    """A search over edits of `draft` that maximizes the log-odds of `label`."""

    scorer: TweetScorer
    label: str
    draft: str
    edit_generator: EditGenerator

    def generate_candidates(self, paraphrases: Sequence[RewriteCandidate] = ()) -> list[RewriteCandidate]:
        """Search from the draft and from `paraphrases`, and return every candidate that was scored."""
        beam, all_scored, seen_texts = [RewriteCandidate(self.draft)], [], {self.draft}
        for _ in range(SEARCH_DEPTH):
            candidates = [*paraphrases, *(child for parent in beam for child in self._expand_candidate(parent))]
            # The list is reversed so that the first candidate with a given text is the one that is kept.
            unseen = {candidate.text: candidate for candidate in candidates[::-1] if candidate.text not in seen_texts}
            seen_texts |= unseen.keys()
            scored = self._score_candidates(list(unseen.values()))
            all_scored += scored
            beam = sorted(scored, key=lambda candidate: -candidate.score)[:BEAM_WIDTH]
        return all_scored

    def select_rewrites(self, candidates: list[RewriteCandidate], is_allowed: Callable[[str], bool]) -> list[Rewrite]:
        """Return the allowed candidates that are likely to beat the draft, best first.

        A candidate is omitted if it only adds changes to a better one, or if its score is unreliable.
        """
        pairwise_scale = self.scorer.pairwise_scales[self.label] or 0.0
        selection_bias = MARGIN_STANDARD_ERROR * math.sqrt(2 * math.log(1 + len(candidates)))
        selected: dict[RewriteCandidate, Rewrite] = {}
        for candidate in sorted(candidates, key=lambda candidate: -candidate.score):
            probability = float(sigmoid(np.array(pairwise_scale * (candidate.score - selection_bias))))
            if probability < MIN_WIN_PROBABILITY or any(map(candidate.is_extension_of, selected)):
                continue
            if is_allowed(text := candidate.text) and not self.scorer.get_reliability_warning(text):
                selected[candidate] = Rewrite(text=text, win_chance=probability, changes=list(candidate.changes))
        return list(selected.values())

    def _expand_candidate(self, parent: RewriteCandidate) -> Iterator[RewriteCandidate]:
        """Yield the candidates that are one edit away from `parent`. The ending is changed at most once."""
        masked = MaskedText(parent.text)
        for edit in self.edit_generator.iter_edits(masked.text):
            if not (parent.has_new_ending and edit.changes_ending):
                changes = (*parent.changes, masked.restore_spans(edit.description))
                has_new_ending = parent.has_new_ending or edit.changes_ending
                yield RewriteCandidate(masked.restore_spans(edit.text), changes, parent.root_index, has_new_ending)

    def _score_candidates(self, candidates: list[RewriteCandidate]) -> list[RewriteCandidate]:
        """Return `candidates` with their margins set.

        If the training data did not distinguish links from pictures, a margin is capped by its value with the
        links in a fixed position. A picture's link comes last and after no colon, so moving an ordinary link
        there would otherwise gain a picture's score.
        """
        texts = [self.draft, *(candidate.text for candidate in candidates)]
        margins = self._compute_margins(texts)
        if self.scorer.rule.links_are_ambiguous and PUNCTUATED_LINK.search(self.draft):
            margins = np.minimum(margins, self._compute_margins(list(map(_move_links_to_end, texts))))
        return [candidate._replace(margin=float(margins[index])) for index, candidate in enumerate(candidates)]

    def _compute_margins(self, texts: list[str]) -> np.ndarray:
        """Return the log-odds of `texts[1:]` minus those of `texts[0]`."""
        log_odds = self.scorer.compute_label_log_odds(self.scorer.logits(texts), self.label)
        return log_odds[1:] - log_odds[0]


def _move_links_to_end(text: str) -> str:
    """Move every link to the end of `text`, and delete the colon or dash before it."""
    return " ".join([PUNCTUATED_LINK.sub("", text).strip(), *PUNCTUATED_LINK.findall(text)])


@dataclass(frozen=True)
class DraftRewriter:
    """Validates a draft, searches for its rewrites, and filters them by length and perplexity."""

    scorer: TweetScorer
    lexicon: Lexicon
    recent_texts: list[str]  # the account's latest posts, or empty if the model stores none
    platform: str | None  # determines how lengths are counted
    default_max_length: int | None
    options: ImproveOptions
    language_model: TweetWriter | None = None

    @cached_property
    def label(self) -> str:
        """The label whose log-odds the search maximizes."""
        return self.scorer.resolve_label(self.options.label)

    def rewrite_draft(
        self, text: str, paraphrase: Callable[[], list[str]] | None = None, embeddings: StaticEmbeddings | None = None
    ) -> Improvement:
        """Return the best rewrites of `text`, or a note on why there are none.

        `paraphrase` returns a chat model's paraphrases of `text`, and is called only if the draft can be rewritten.
        `embeddings` determine which of their words are synonyms of the draft's.
        """
        draft = sanitize_text(text)
        if skip_reason := self._get_skip_reason(draft):
            return self._build_result(text, [], 0, [skip_reason])
        notes, accepted = [], []
        if paraphrase:
            checker, proposals = MeaningChecker(draft, self.lexicon, embeddings), paraphrase()
            for index, proposal in enumerate(proposals, start=1):
                if proposal != draft and (substitutions := checker.check_paraphrase(proposal)) is not None:
                    accepted.append(RewriteCandidate(proposal, ("Reworded", *substitutions), root_index=index))
            notes.append(f"Of the writer's {len(proposals)} rewordings, {len(accepted)} kept the message.")

        max_length = self.options.max_length or self.default_max_length or math.inf
        if (length := compute_text_length(draft, self.platform)) > max_length:
            notes.append(f"The draft counts as {length:,} characters, and a rewrite has to fit {max_length:,}.")

        def is_allowed(rewrite: str) -> bool:
            fits_limit = compute_text_length(rewrite, self.platform) <= max_length
            return fits_limit and self._has_acceptable_perplexity(rewrite, draft)

        search = BeamSearch(self.scorer, self.label, draft, EditGenerator(draft, self.lexicon, self.recent_texts))
        candidates = search.generate_candidates(accepted)
        rewrites = search.select_rewrites(candidates, is_allowed)
        return self._build_result(text, rewrites, len(candidates), notes if rewrites else [NO_REWRITE_NOTE, *notes])

    def _get_skip_reason(self, draft: str) -> str | None:
        """Return why the classifier cannot rank rewrites of `draft`, or None if it can."""
        scorer = self.scorer
        if scorer.pairwise_scales.get(self.label) is None or scorer.beats_chance is False:
            return "This model has shown no skill, so it offers no rewrite. The general model can, in English."
        if len(draft) > MAX_DRAFT_CHARACTERS or len(encode_texts(scorer.tokenizer, [draft])[0]) > scorer.max_length:
            return "The draft is longer than the model reads. Improve it in parts."
        warning = scorer.get_reliability_warning(draft)
        return warning and f"{warning} No rewrite is offered."

    def _has_acceptable_perplexity(self, rewrite: str, draft: str) -> bool:
        if self.language_model is None:
            return True
        # Only the neural perplexity is compared, because the n-gram counts memorize the training posts.
        rewrite_result, draft_result = self.language_model.perplexities([rewrite, draft])
        return rewrite_result["neural"] <= MAX_PERPLEXITY_RATIO * draft_result["neural"]

    def _build_result(self, text: str, rewrites: list[Rewrite], candidate_count: int, notes: list[str]) -> Improvement:
        return Improvement(
            text=text,
            label=self.label,
            rewrites=rewrites[: self.options.count],
            tried=candidate_count,
            notes=notes,
            warning=self.scorer.warning,
            caveat=self.scorer.caveat,
        )
