"""Result types of scoring, generation and advice, and their text and notebook renderings.

Results are plain, JSON-serializable lists and dicts. Where a result mentions likes, it refers to the model's
engagement metric, which its `measure` key names.
"""

from collections.abc import Iterable, Mapping
from typing import Literal, NamedTuple, NotRequired, TypedDict, cast

from tweet_models.utils.formatting import format_amount, format_multiplier, format_number, render_template

# A draft is declared the winner only if its win probability is at least this high.
MIN_WIN_PROBABILITY = 0.6
EMPTY_DRAFT_NOTE = "The draft is empty."
# Word highlights are normalized by the largest change in probability, but by no less than this. Otherwise a draft
# whose words all have negligible effects would be highlighted as strongly as any other.
MIN_HIGHLIGHT_SCALE = 0.03

# Selects a branch of the template `result.html`.
View = Literal[
    "predictions", "comparison", "explanation", "suggestions", "report", "similar", "insights", "improvement", "update"
]
# The outcome of comparing two drafts: the first is ahead, no win is called, or the model cannot judge them.
ComparisonStatus = Literal["win", "inconclusive", "unreliable"]
# The category of a `Finding`: a post's format, its posting time, or a phrase in it.
Subject = Literal["form", "time", "phrase"]


class Likes(TypedDict):
    """A forecast of a draft's likes. The values are integers unless the metric is a rate.

    Attributes:
        low: The lower bound of the 80% prediction interval.
        typical: The median forecast.
        high: The upper bound of the interval.
        times_usual: The ratio of `typical` to the median likes of the most recent posts.
    """

    low: float
    typical: float
    high: float
    times_usual: float


class Prediction(TypedDict):
    """The result of `TweetScorer.predict` for one text.

    Attributes:
        text: The input text.
        label: The label with the highest score.
        probabilities: The score of each label, as `transformers.pipeline` returns it.
        value: The predicted value. Present only for a regression.
        labels: The labels with a probability of at least 0.5. Present only for a multi-label model.
        likes: The forecast of likes, or None if the model has none for this text.
        measure: The name of the engagement metric, such as `likes` or `clicks`.
        notes: Warnings about this text.
        beats_chance: Whether the model beat chance on held-out posts. None if that is unknown.
    """

    text: str
    label: str
    probabilities: dict[str, float]
    value: NotRequired[float]
    labels: NotRequired[list[str]]
    likes: Likes | None
    measure: str
    notes: list[str]
    beats_chance: bool | None


class Unscored(TypedDict):
    """The result for a blank row of a file. It has the keys of a `Prediction`, with None for every score."""

    text: str
    label: None
    probabilities: dict[str, None]
    likes: None
    measure: str
    notes: list[str]
    beats_chance: bool | None


class RankedDraft(TypedDict):
    """One draft in a `Comparison`.

    Attributes:
        rank: The position in the ranking, starting at 1.
        index: The position in the input, starting at 0.
        text: The draft.
        chance: The probability of the compared label, or the predicted value of a regression.
        notes: Warnings about this draft.
        win_chance: The probability that it outperforms the next draft. None for the last draft, and if
            `comparison_status` is `unreliable`.
        comparison_status: `win`, `inconclusive`, or `unreliable` if either draft's score or the model's held-out
            performance is unreliable or unknown. None for the last draft.
        too_close_to_next: Whether no win over the next draft is called, for either reason.
    """

    rank: int
    index: int
    text: str
    chance: float
    notes: list[str]
    win_chance: float | None
    comparison_status: ComparisonStatus | None
    too_close_to_next: bool


class Comparison(TypedDict):
    """The result of `TweetScorer.compare`.

    Attributes:
        label: The label that the drafts are ranked by.
        is_number: Whether the model is a regression, in which case each `chance` is a predicted value.
        drafts: The drafts, best first.
        too_close_to_call: Whether no win is called between the first two drafts.
        warning: A reason to distrust all of the model's scores, or None.
        caveat: A statement of the model's limits.
    """

    label: str
    is_number: bool
    drafts: list[RankedDraft]
    too_close_to_call: bool
    warning: str | None
    caveat: str


class WordEffect(TypedDict):
    """The attribution of one word in an `Explanation`.

    Attributes:
        word: The word as typed, equal to `text[start:end]`.
        start: The offset of its first character.
        end: The offset after its last character.
        effect: The draft's score minus its score without this word.
    """

    word: str
    start: int
    end: int
    effect: float


class Explanation(TypedDict):
    """The result of `TweetScorer.explain`.

    Attributes:
        text: The draft.
        label: The label that is explained.
        is_number: Whether the model is a regression, in which case `chance` and the effects are in the target's units.
        chance: The probability of `label`, or the predicted value of a regression.
        words: The effect of each word, in text order.
        notes: Warnings about this draft.
        warning: A reason to distrust all of the model's scores, or None.
        caveat: A statement of the model's limits.
    """

    text: str
    label: str
    is_number: bool
    chance: float
    words: list[WordEffect]
    notes: list[str]
    warning: str | None
    caveat: str


class Suggestion(TypedDict):
    """One word from `TweetWriter.suggest`. The last three keys are present only if a scorer was given.

    Attributes:
        word: The suggested word.
        probability: Its probability under the language model.
        text: The draft with the word appended.
        label: The label that `effect` refers to.
        effect: The change in the score of `label` that the word causes.
        is_number: Whether the scorer is a regression, in which case `effect` is in the target's units.
    """

    word: str
    probability: float
    text: str
    label: NotRequired[str]
    effect: NotRequired[float]
    is_number: NotRequired[bool]


class Neighbor(TypedDict):
    """One word from `TweetWriter.neighbors`.

    Attributes:
        word: A word of the vocabulary.
        similarity: The cosine similarity of its embedding to that of the query word.
    """

    word: str
    similarity: float


class Perplexity(TypedDict):
    """The result of `TweetWriter.perplexity`.

    Attributes:
        tokens: The number of scored tokens, including one end token per document.
        oov_rate: The fraction of those tokens that are out of vocabulary.
        perplexity: The perplexity of the mixture of the neural and n-gram models.
        neural: The perplexity of the neural model alone.
        ngram: The perplexity of the Kneser-Ney model alone. None if the model has no n-gram counts.
    """

    tokens: int
    oov_rate: float
    perplexity: float
    neural: float
    ngram: float | None


class PastPost(TypedDict):
    """One retrieved post in `Similar`.

    Attributes:
        text: The post.
        likes: Its likes, if known.
        date: Its date in ISO 8601 format, if known.
        times_usual: The ratio of its likes to those of the posts around it in time, if known.
        label: Its label.
        similarity: Its similarity to the draft, at most 1, which means the same words.
    """

    text: str
    likes: float | None
    date: str | None
    times_usual: float | None
    label: str
    similarity: float


class Similar(TypedDict):
    """The result of `TweetAdvisor.similar`.

    Attributes:
        text: The draft.
        posts: The most similar past posts, nearest first.
        measure: The name of the engagement metric.
        notes: Remarks on the result.
    """

    text: str
    posts: list[PastPost]
    measure: str
    notes: list[str]


class Finding(TypedDict):
    """The estimated effect of one post feature in `Insights`.

    Attributes:
        name: A description of the feature.
        subject: The category of the feature.
        times: Its multiplicative effect on likes.
        low: The lower bound of the effect's 95% confidence interval.
        high: The upper bound of that interval.
        posts: The number of posts that have the feature.
        examples: For a phrase, some posts that contain it.
    """

    name: str
    subject: Subject
    times: float
    low: float
    high: float
    posts: int
    examples: list[str]


class Insights(TypedDict):
    """The result of `TweetAdvisor.insights`.

    Attributes:
        summary: The result in prose.
        findings: The statistically significant effects, largest factor first.
        unclear: The post formats that were tested and have no significant effect.
        posts: The number of posts analyzed.
        time_zone: The time zone of the findings about posting time.
        measure: The name of the engagement metric.
        notes: Remarks on the result.
    """

    summary: str
    findings: list[Finding]
    unclear: list[Finding]
    posts: int
    time_zone: str
    measure: str
    notes: list[str]


class Rewrite(TypedDict):
    """One proposed wording in an `Improvement`.

    Attributes:
        text: The rewritten draft.
        win_chance: The probability that it outperforms the original draft.
        changes: A description of each edit.
    """

    text: str
    win_chance: float
    changes: list[str]


class Improvement(TypedDict):
    """The result of `TweetAdvisor.improve`.

    Attributes:
        text: The original draft.
        label: The label that the rewrites optimize.
        rewrites: The proposed wordings, best first.
        tried: The number of candidate wordings that were scored.
        notes: Remarks on the result.
        warning: A reason to distrust all of the model's scores, or None.
        caveat: A statement of the model's limits.
    """

    text: str
    label: str
    rewrites: list[Rewrite]
    tried: int
    notes: list[str]
    warning: str | None
    caveat: str


class TextSpan(NamedTuple):
    """A word of an explained text, or the gap between two words. `strength` is its highlight, from 0 to 1."""

    text: str
    effect: float = 0.0
    strength: float = 0.0


class Predictions(list[Prediction]):
    """A list of predictions that a notebook renders as a table, with the model's `warning` and `caveat`."""

    def __init__(self, rows: Iterable[Prediction] = (), warning: str | None = None, caveat: str = "") -> None:
        super().__init__(rows)
        self.warning, self.caveat = warning, caveat

    def _repr_html_(self) -> str:
        return _render_html(self, "predictions")


class Suggestions(list[Suggestion]):
    """A list of suggestions that a notebook renders as a table."""

    def _repr_html_(self) -> str:
        return _render_html(self, "suggestions")


class _DictWithHtmlRepr(dict[str, object]):
    view: View

    def _repr_html_(self) -> str:
        return _render_html(self, self.view)


def attach_html_repr[Result: Mapping[str, object]](result: Result, view: View) -> Result:
    """Return a copy of `result` with the `_repr_html_` method that notebooks call, which a `TypedDict` cannot have."""
    wrapped = _DictWithHtmlRepr(result)
    wrapped.view = view
    return cast(Result, wrapped)


def _render_html(result: object, view: View) -> str:
    helpers = {
        function.__name__: function
        for function in (format_forecast, format_missing_win, format_win_chance, split_into_spans)
    }
    return render_template("result.html", result=result, view=view, **helpers)


def format_forecast(likes: Likes, metric_name: str) -> str:
    """Describe a forecast in one sentence, with its values rounded to two significant digits."""
    low, typical, high = (
        type(value)(float(f"{value:.2g}")) for value in (likes["low"], likes["typical"], likes["high"])
    )
    return (
        f"About {format_amount(typical, metric_name)}, {format_multiplier(likes['times_usual'])} the usual; "
        f"4 times in 5, from {format_number(low)} to {format_number(high)}."
    )


def format_win_chance(draft: RankedDraft, next_draft_name: str = "the next") -> str | None:
    """Describe how `draft` compares with the next one in the ranking. Return None for the last draft."""
    if draft["win_chance"] is None:
        return f"The model can't judge it against {next_draft_name}." if draft["comparison_status"] else None
    clause = f"{min(draft['win_chance'], 0.99):.0%} chance to do better than {next_draft_name}"
    return f"{clause}: no win is called." if draft["too_close_to_next"] else f"{clause}."


def format_missing_win(draft: RankedDraft, subject: str = "The top two drafts") -> str:
    """State why no win of `draft` over the next one is called. `subject` names the two drafts."""
    if draft["win_chance"] is None:
        return f"{subject} can't be judged by this model."
    is_close = draft["win_chance"] < MIN_WIN_PROBABILITY
    return f"{subject} are too close to call." if is_close else f"{subject} differ, but no win is called."


def split_into_spans(explanation: Explanation) -> list[TextSpan]:
    """Split the explained text into consecutive spans: its words, and the gaps between them, which have no effect."""
    text, words = explanation["text"], explanation["words"]
    min_scale = 1e-12 if explanation["is_number"] else MIN_HIGHLIGHT_SCALE
    scale = max([min_scale, *(abs(word["effect"]) for word in words)])
    spans, position = [], 0
    for word in words:
        spans.append(TextSpan(text[position : word["start"]]))
        spans.append(TextSpan(word["word"], word["effect"], abs(word["effect"]) / scale))
        position = word["end"]
    spans.append(TextSpan(text[position:]))
    return [span for span in spans if span.text]
