"""`TweetAdvisor`: similar posts, insights and rewrites from a saved classifier and its stored posts."""

from functools import cached_property
from typing import TYPE_CHECKING, Self

from tweet_models.advisor.insights import compute_insights
from tweet_models.advisor.retrieval import PostRetriever, StaticEmbeddings
from tweet_models.advisor.rewrite_search import DraftRewriter
from tweet_models.arguments import DeviceName, ImproveOptions, PathLike, SimilarOptions
from tweet_models.data.label_rule import LabelRule
from tweet_models.data.platforms import LENGTH_SAMPLE_SIZE, X, detect_platform, get_length_limit
from tweet_models.exceptions import UserError
from tweet_models.inference.outputs import Improvement, Insights, Similar, attach_html_repr
from tweet_models.inference.scorer import TweetScorer
from tweet_models.initialization.general import open_model_directory
from tweet_models.persistence.model_directory import ModelDirectory
from tweet_models.persistence.training_data import TrainingData
from tweet_models.tokenization.lexicon import LANGUAGE_SAMPLE_SIZE, Lexicon
from tweet_models.tokenization.tokenizer import sanitize_text

if TYPE_CHECKING:
    from tweet_models.advisor.paraphraser import ChatModel
    from tweet_models.inference.generation import TweetWriter

# The number of latest posts from which rewrites take the account's language, spelling and style.
RECENT_POST_COUNT = 2_000
NO_EMBEDDINGS_NOTE = "This model has no pretrained word vectors, so posts are matched by their words alone."


class TweetAdvisor:
    """Finds similar posts, estimates what moves an account's likes, and rewrites drafts.

    Each file of the model is loaded on first use. `similar` and `insights` do not import torch.

    Args:
        directory: The opened directory of a classifier. Use `from_pretrained` to open one.
        device: The device that runs the classifier, and any model that `improve` loads.
    """

    def __init__(self, directory: ModelDirectory, *, device: DeviceName = "auto") -> None:
        self.directory, self.device = directory, device

    @classmethod
    def from_pretrained(cls, location: PathLike, *, device: DeviceName = "auto") -> Self:
        """Open a saved classifier.

        Args:
            location: A model directory, an ONNX export, a Hub id or `"general"`. The last three store no
                posts, so they support `improve` but not `similar` or `insights`.
            device: The device that runs the models.

        Returns:
            An advisor for the classifier.

        Raises:
            UserError: If there is no readable classifier at that path or id.
        """
        return cls(open_model_directory(location), device=device)

    @cached_property
    def scorer(self) -> TweetScorer:
        """The classifier that scores drafts and their rewrites."""
        return TweetScorer(self.directory, device=self.device)

    @cached_property
    def platform(self) -> str | None:
        """The platform that the posts are from, such as `X`, or None if it is unknown. `general` assumes X."""
        rule = self.directory.metadata.label_rule
        if self.directory.metadata.is_general:
            return X.name
        return rule.platform if rule and self.directory.format_version >= 3 else detect_platform(self._recent_texts)

    @cached_property
    def length_limit(self) -> int | None:
        """The length limit of `platform`. None if the platform is unknown, or if the account's posts exceed it."""
        rule = self.directory.metadata.label_rule
        if rule and rule.platform:
            return rule.length_limit
        return get_length_limit(self.platform, self._recent_texts[-LENGTH_SAMPLE_SIZE:])

    def similar(self, text: str, *, count: int = SimilarOptions.count) -> Similar:
        """Find the stored posts that are most similar to a draft.

        Args:
            text: The draft.
            count: The maximum number of posts to return.

        Returns:
            The posts with their likes, dates and labels, most similar first.

        Raises:
            UserError: If `text` is blank, `count` is out of range, or the model stores no posts.
        """
        options, retriever = SimilarOptions(count=count), self._retriever
        if not sanitize_text(text).strip():
            raise UserError("The draft is empty.", parameter="text", value=text, hint="Provide words to search for.")
        posts = retriever.find_nearest(text, options.count)
        notes = [] if posts else ["No past post is anything like it."]
        if self._embeddings is None:
            notes.append(NO_EMBEDDINGS_NOTE)
        result = Similar(text=text, posts=posts, measure=self._label_rule.metric_name, notes=notes)
        return attach_html_repr(result, "similar")

    def insights(self, *, time_zone: str | None = None) -> Insights:
        """Estimate how the form, time and phrases of the stored posts are associated with their likes.

        Args:
            time_zone: The IANA time zone of hours and weekdays. Defaults to the one set in training, or UTC.

        Returns:
            Each significant factor on likes with its 95% interval, and the forms that have no clear effect.

        Raises:
            UserError: If the model stores no posts, its posts have no likes, or `time_zone` is unknown.
        """
        training_data = self._require_training_data()
        posts, training_time_zone = training_data.all_posts, training_data.provenance.options.get("time_zone")
        if not posts.has_likes:
            raise UserError("Insights are factors on likes, and this model's posts have none.", hint="Train on likes.")
        return attach_html_repr(compute_insights(posts, self._label_rule, time_zone or training_time_zone), "insights")

    def improve(
        self,
        text: str,
        *,
        lm: "PathLike | TweetWriter | None" = None,  # noqa: UP037
        writer: "PathLike | ChatModel | None" = None,  # noqa: UP037
        label: str | None = None,
        count: int = ImproveOptions.count,
        max_length: int | None = None,
    ) -> Improvement:
        """Search for rewrites that keep a draft's meaning and that the classifier scores higher.

        Args:
            text: The draft.
            lm: The account's language model, which rejects a rewrite whose perplexity is well above the
                draft's. A path or Hub id is loaded on every call, so use a `TweetWriter` for repeated calls.
            writer: A chat model that proposes paraphrases in addition to the rule-based edits. A path or
                Hub id is loaded on every call, so use a `ChatModel` for repeated calls.
            label: The label whose score is maximized. Defaults to the classifier's target label.
            count: The maximum number of rewrites to return.
            max_length: The maximum length of a rewrite as `platform` counts it. Defaults to `length_limit`.

        Returns:
            The rewrites, best first. If there are none, `notes` gives the reason.

        Raises:
            UserError: If an option is out of range, `lm` or `writer` cannot be loaded, or `label` is unknown
                or is omitted for a classifier without a target label.
        """
        options = ImproveOptions(label=label, count=count, max_length=max_length)
        lexicon = self._lexicon if self._recent_texts else Lexicon([text])
        scorer, language_model = self.scorer, _load_language_model(lm, self.device)
        rewriter = DraftRewriter(
            scorer, lexicon, self._recent_texts, self.platform, self.length_limit, options, language_model
        )
        if writer is None:
            return attach_html_repr(rewriter.rewrite_draft(text), "improvement")
        paraphraser = _load_paraphraser(writer, self.device)
        examples = self._retriever.find_style_examples(text, scorer.resolve_label(label)) if self._training_data else []
        result = rewriter.rewrite_draft(
            text, lambda: paraphraser.generate_paraphrases(text, examples), self._embeddings
        )
        return attach_html_repr(result, "improvement")

    def _require_training_data(self) -> TrainingData:
        """Return the stored posts, or raise the `UserError` that explains why the model has none."""
        return self._training_data or TrainingData.load_required(self.directory)

    @cached_property
    def _training_data(self) -> TrainingData | None:
        return TrainingData.load_if_valid(self.directory)

    @property
    def _label_rule(self) -> LabelRule:
        if rule := self.directory.metadata.label_rule:
            return rule
        path = self.directory.path
        raise UserError(f"{path} has no saved label rule.", value=path, hint="Use a directory that training wrote.")

    @cached_property
    def _embeddings(self) -> StaticEmbeddings | None:
        return StaticEmbeddings.load(self.directory)

    @cached_property
    def _retriever(self) -> PostRetriever:
        return PostRetriever(self._require_training_data().all_posts, self._label_rule, self._embeddings)

    @cached_property
    def _recent_texts(self) -> list[str]:
        data = self._training_data
        return data.all_posts.select_latest(RECENT_POST_COUNT).to_text_list() if data else []

    @cached_property
    def _lexicon(self) -> Lexicon:
        return Lexicon(self._recent_texts[-LANGUAGE_SAMPLE_SIZE:])


def _load_language_model(model: PathLike | TweetWriter | None, device: DeviceName) -> TweetWriter | None:
    """Load a language model from a path or Hub id. None and a loaded model are returned unchanged."""
    if model is None:
        return None
    from tweet_models.inference.generation import TweetWriter

    return model if isinstance(model, TweetWriter) else TweetWriter.from_pretrained(model, device=device)


def _load_paraphraser(model: PathLike | ChatModel, device: DeviceName) -> ChatModel:
    """Load a chat model from a path or Hub id. A loaded model is returned unchanged."""
    from tweet_models.advisor.paraphraser import ChatModel

    return model if isinstance(model, ChatModel) else ChatModel.from_pretrained(model, device=device)
