"""The Write and Compare pages, and the fragments that they request as the user types."""

import re
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Annotated, NamedTuple

from fastapi import APIRouter, Form, Response
from pydantic import BaseModel

from tweet_models.advisor.advisor import TweetAdvisor
from tweet_models.app.context import Context, PageContext
from tweet_models.arguments import ATTACHMENT_TOKENS
from tweet_models.data.label_rule import TaskType
from tweet_models.data.platforms import compute_text_length
from tweet_models.exceptions import UserError
from tweet_models.inference.generation import TweetWriter
from tweet_models.inference.outputs import Improvement, RankedDraft, Suggestion, format_missing_win, format_win_chance
from tweet_models.inference.scorer import TweetScorer
from tweet_models.persistence.manifest import ArtifactFile
from tweet_models.tokenization.tokenizer import UNK_ID, encode_texts

# The length of the longest post that X allows.
MAX_DRAFT_CHARACTERS = 25_000
# The number of text areas on the Compare page.
MAX_DRAFT_COUNT = 6
# The number of next words that the Write page offers.
SUGGESTION_COUNT = 5

router = APIRouter()


@dataclass(frozen=True)
class Draft:
    """The contents of one text area, and the attachment types whose checkboxes are checked."""

    typed_text: str
    attachment_types: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if (length := len(self.typed_text)) > MAX_DRAFT_CHARACTERS:
            cause = f"The draft exceeds the limit of {MAX_DRAFT_CHARACTERS:,} characters: it has {length:,}."
            raise UserError(cause, value=length, hint="Shorten it.")

    @property
    def is_blank(self) -> bool:
        return not self.typed_text.strip()

    @property
    def appended_tokens(self) -> list[str]:
        """The placeholder tokens of the checked attachment types, except those that the user has typed."""
        tokens = [ATTACHMENT_TOKENS[attachment_type] for attachment_type in self.attachment_types]
        return [token for token in tokens if token not in self.typed_text.lower()]

    @property
    def model_input(self) -> str:
        return " ".join([self.typed_text, *self.appended_tokens])


class DraftForm(BaseModel):
    """The submitted form of the Write page, which has one draft, or of the Compare page."""

    text: list[str] = [""]
    attached: list[str] = []  # "1-photo" means that draft 1 has a photo.
    goal: str = ""  # The target label that the user has selected

    @property
    def drafts(self) -> list[Draft]:
        return [
            Draft(text, tuple(name for name in ATTACHMENT_TOKENS if f"{number}-{name}" in self.attached))
            for number, text in enumerate(self.text[:MAX_DRAFT_COUNT], start=1)
        ]

    def get_target_label(self, scorer: TweetScorer) -> str | None:
        """Return the selected label if the model has it, and the model's default target otherwise."""
        return self.goal if self.goal in scorer.labels else scorer.target_label


SubmittedDrafts = Annotated[DraftForm, Form()]


class RankingEntry(NamedTuple):
    """One draft's result on the Compare page."""

    number: int  # The number of its text area, from 1
    draft: RankedDraft
    win_chance_text: str | None  # Against the next draft in the ranking; None for the last


class Ranking(NamedTuple):
    """The result of the Compare page. Drafts are identified by the numbers of their text areas."""

    entries: list[RankingEntry]  # Best first
    winner: int | None  # None if no win is called between the first two
    notes: list[str]  # One sentence for each two adjacent drafts between which no win is called


class NextWord(NamedTuple):
    """A suggestion for the end of a draft."""

    word: str
    appended_text: str  # What accepting the suggestion types
    effect: float | None  # The change in the target label's probability


def rewrite_draft(advisor: TweetAdvisor, writer: TweetWriter | None, draft: Draft, target_label: str) -> Improvement:
    """Return the advisor's rewrites of `draft`, without the tokens that its checkboxes append."""
    improvement = advisor.improve(draft.model_input, lm=writer, label=target_label)
    for rewrite in improvement["rewrites"]:
        for token in draft.appended_tokens:
            rewrite["text"] = re.sub(rf"\s*{token}", "", rewrite["text"]).strip()
    return improvement


def rank_drafts(scorer: TweetScorer, drafts: list[Draft], target_label: str) -> Ranking | None:
    """Rank the drafts that are not blank. Return None if there are fewer than two."""
    texts = {number: draft.model_input for number, draft in enumerate(drafts, start=1) if not draft.is_blank}
    if len(texts) < 2:
        return None
    comparison = scorer.compare(texts.values(), target_label)
    ranked_drafts = {list(texts)[draft["index"]]: draft for draft in comparison["drafts"]}
    next_numbers = dict(pairwise(ranked_drafts))
    entries = []
    for number, draft in ranked_drafts.items():
        win_chance_text = format_win_chance(draft, f"draft {next_numbers[number]}") if number in next_numbers else None
        entries.append(RankingEntry(number, draft, win_chance_text))
    notes = [
        format_missing_win(ranked_drafts[pair[0]], f"Drafts {min(pair)} and {max(pair)}")
        for pair in next_numbers.items()
        if ranked_drafts[pair[0]]["too_close_to_next"]
    ]
    return Ranking(entries, None if comparison["too_close_to_call"] else entries[0].number, notes)


def suggest_next_words(
    writer: TweetWriter, scorer: TweetScorer, draft: Draft, target_label: str | None
) -> list[NextWord]:
    """Return the likeliest continuations of `draft`, each with its effect on the probability of `target_label`."""
    suggestions = _rank_continuations(writer, draft.typed_text)
    effects: list[float | None] = [None] * len(suggestions)
    if target_label and not draft.is_blank:  # Without a target label, an effect would be mistaken for advice.
        candidates = [draft, *(replace(draft, typed_text=suggestion["text"]) for suggestion in suggestions)]
        predictions = scorer.predict([candidate.model_input for candidate in candidates])
        baseline, *probabilities = (prediction["probabilities"][target_label] for prediction in predictions)
        effects = [probability - baseline for probability in probabilities]
    return [
        NextWord(suggestion["word"], suggestion["text"].removeprefix(draft.typed_text), effect)
        for suggestion, effect in zip(suggestions, effects, strict=True)
    ]


def _rank_continuations(writer: TweetWriter, text: str) -> list[Suggestion]:
    """Rank completions of the last word of `text` together with words that follow it, by probability.

    The probability of a following word is multiplied by the probability that the last word is already complete.
    """
    following_words = writer.suggest(text, count=SUGGESTION_COUNT)
    if not text[-1:].isalnum():
        return following_words
    completions = writer.suggest(text, complete=True, count=SUGGESTION_COUNT + 1)
    if not completions:  # This also happens in unsegmented scripts, where the last word is a suffix of the last run.
        is_in_vocabulary = encode_texts(writer.tokenizer, [text])[0][-1] != UNK_ID
        return following_words if is_in_vocabulary else []
    complete_probability = sum(item["probability"] for item in completions if item["text"] == text)
    candidates = [(item["probability"], item) for item in completions if item["text"] != text]
    if complete_probability:
        candidates += [(complete_probability * item["probability"], item) for item in following_words]
    return [item for _, item in sorted(candidates, key=lambda candidate: -candidate[0])[:SUGGESTION_COUNT]]


@router.get("/")
def render_write_page(context: PageContext) -> Response:
    directory = context.advisor.directory
    return context.render_page(
        "write",
        scorer=context.advisor.scorer,
        verdict=directory.metadata.summary,
        has_training_data=directory.has(ArtifactFile.TRAINING_DATA),
        max_draft_count=MAX_DRAFT_COUNT,
    )


@router.post("/parts/score")
def render_score(context: Context, form: SubmittedDrafts) -> Response:
    scorer, draft = context.advisor.scorer, form.drafts[0]
    return context.render_fragment(
        "score",
        prediction=None if draft.is_blank else scorer.predict(draft.model_input)[0],
        target_label=form.get_target_label(scorer),
        show_all_labels=not scorer.target_label,
        length=compute_text_length(draft.model_input, context.advisor.platform),
        length_limit=context.advisor.length_limit,
    )


@router.post("/parts/words")
def render_word_effects(context: Context, form: SubmittedDrafts) -> Response:
    scorer, draft = context.advisor.scorer, form.drafts[0]
    explanation = None if draft.is_blank else scorer.explain(draft.model_input, form.get_target_label(scorer))
    return context.render_fragment("word_effects", explanation=explanation)


@router.post("/parts/next-words")
def render_next_words(context: Context, form: SubmittedDrafts) -> Response:
    scorer, writer = context.advisor.scorer, context.writer
    next_words = suggest_next_words(writer, scorer, form.drafts[0], form.get_target_label(scorer)) if writer else []
    is_regression = scorer.task_type is TaskType.REGRESSION
    return context.render_fragment("next_words", next_words=next_words, is_regression=is_regression)


@router.post("/parts/rewrites")
def render_rewrites(context: Context, form: SubmittedDrafts) -> Response:
    draft, target_label = form.drafts[0], form.get_target_label(context.advisor.scorer)
    improvement = None
    if target_label and not draft.is_blank:
        improvement = rewrite_draft(context.advisor, context.writer, draft, target_label)
    return context.render_fragment("rewrites", improvement=improvement, target_label=target_label)


@router.post("/parts/similar")
def render_similar_posts(context: Context, form: SubmittedDrafts) -> Response:
    draft = form.drafts[0]
    similar_posts = None if draft.is_blank else context.advisor.similar(draft.model_input)
    return context.render_fragment("similar_posts", similar_posts=similar_posts)


@router.get("/compare")
def render_compare_page(context: PageContext) -> Response:
    return context.render_page("compare", scorer=context.advisor.scorer, max_draft_count=MAX_DRAFT_COUNT)


@router.post("/parts/ranking")
def render_ranking(context: Context, form: SubmittedDrafts) -> Response:
    scorer = context.advisor.scorer
    target_label = form.get_target_label(scorer)
    ranking = rank_drafts(scorer, form.drafts, target_label) if target_label else None
    is_regression = scorer.task_type is TaskType.REGRESSION
    return context.render_fragment("ranking", ranking=ranking, target_label=target_label, is_regression=is_regression)
