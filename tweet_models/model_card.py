"""Build a model's card, disclose what its public files reveal, and adapt the card to a Hub repository."""

import hashlib
import re
from pathlib import Path
from typing import cast

from huggingface_hub import EvalResult, ModelCardData

from tweet_models.evaluation.outputs import ClassifierReport, LanguageModelReport
from tweet_models.persistence.manifest import SavedConfig
from tweet_models.persistence.model_directory import LANGUAGE_MODEL
from tweet_models.utils.formatting import escape_markdown, render_template
from tweet_models.utils.hub import HUB_ID_PATTERN

# The Hub's metric id for each metric key of a report.
CLASSIFICATION_METRIC_IDS = {"auc": "roc_auc", "accuracy": "accuracy", "macro_f1": "f1", "ece": "ece"}
REGRESSION_METRIC_IDS = {"spearman": "spearmanr", "r2": "r_squared", "mae": "mae", "rmse": "rmse"}
TRUECASING_DISCLOSURE = "It may also show how each is usually capitalised."
NNLM_DISCLOSURE = "The weights can write out phrases of that text word for word, even from a single post."
MODIFIED_WEIGHTS_DISCLOSURE = (
    "The weights were not fitted by train, and may reveal any wording that they were trained on."
)
PRIVATE_POSTS_DISCLOSURE = "It derives from a format 1 model, so its training text may include direct messages."
# Matches the model's name in the card's `pipeline` snippet.
SNIPPET_NAME_PATTERN = re.compile(r'(?P<prefix>pipeline\("[\w-]+", ")(?P<name>[^"\n]*)')
# The last line of an uploaded card. It has the digest of the text above it, which reveals any later edit.
CHECKSUM_LINE_PATTERN = re.compile(r"\n<!-- tweet-models card sha256: \w+ -->\n?")
# Earlier releases uploaded their cards, all of which have this phrase, without a checksum.
GENERATED_CARD_PHRASE = "preset of tweet-models"


def build_disclosure(config: SavedConfig) -> list[str]:
    """Return sentences that state what a model's public files reveal about its training text."""
    if config.get("is_general") and config.get("skill"):
        return ["It is the general model, which has learned no text of yours."]
    if config["model_type"] == LANGUAGE_MODEL.config_name:
        sentences = [f"{_describe_vocabulary_exposure(config)} {TRUECASING_DISCLOSURE}", NNLM_DISCLOSURE]
    else:
        sentences = [_describe_vocabulary_exposure(config), _describe_classifier_exposure(config)]
    return [*sentences, PRIVATE_POSTS_DISCLOSURE] if config.get("may_contain_private_posts") else sentences


def _describe_vocabulary_exposure(config: SavedConfig) -> str:
    min_frequency = config.get("min_word_uses")
    frequency_phrase = f"{min_frequency} times or more" if min_frequency and min_frequency > 1 else "even once"
    return (
        f"The vocabulary's {config['vocab_size']:,} words may include any word, name, handle or short number "
        f"that the training text uses {frequency_phrase}. The commonest come first."
    )


def _describe_classifier_exposure(config: SavedConfig) -> str:
    min_post_count = config.get("min_bigram_posts")
    if min_post_count is None:
        return MODIFIED_WEIGHTS_DISCLOSURE
    unigram_sentence = "The weights show how posts with each word did, and so can hint which rare words stood together."
    if not config.get("pair_buckets"):
        return f"{unigram_sentence} A post that was learned by heart gets a score that gives it away."
    return (
        f"{unigram_sentence} They also show the pairs of nearby words that {min_post_count} or more posts have, "
        f"so a passage that {min_post_count} or more posts share can be rebuilt word for word."
    )


def get_model_name(directory: Path) -> str:
    """Return the name of `directory` for a model card, without its parents or characters that end a code block."""
    return re.sub(r"[^\w .-]", "_", directory.resolve().name)


def build_classifier_card(name: str, report: ClassifierReport, config: SavedConfig) -> str:
    """Return a classifier's README.md, with its test metrics and base model in the YAML header."""
    test_metrics = cast(dict[str, float], report["test"] or {})
    metric_ids = REGRESSION_METRIC_IDS if "rmse" in test_metrics else CLASSIFICATION_METRIC_IDS
    metrics = {metric_id: test_metrics[key] for key, metric_id in metric_ids.items() if key in test_metrics}
    initial_model = report["ancestor"] or report["source"]
    base_model = initial_model if initial_model and HUB_ID_PATTERN.fullmatch(initial_model) else None
    return _render_card("classifier.md", name, report, config, "text-classification", metrics, base_model)


def build_nnlm_card(name: str, report: LanguageModelReport, config: SavedConfig) -> str:
    """Return a language model's README.md, with its test perplexity in the YAML header."""
    metrics = {"perplexity": report["test"]["neural"]} if report["test"] else {}
    return _render_card("language_model.md", name, report, config, "text-generation", metrics)


def _render_card(
    template_name: str,
    model_name: str,
    report: ClassifierReport | LanguageModelReport,
    config: SavedConfig,
    pipeline_tag: str,
    metrics: dict[str, float],
    base_model: str | None = None,
) -> str:
    """Render a model card: the YAML header that the Hub indexes, then the Markdown template."""
    eval_results = [
        EvalResult(pipeline_tag, "custom", "Held-out text", metric_id, round(float(value), 4), dataset_split="test")
        for metric_id, value in metrics.items()
    ]
    card_data = ModelCardData(
        library_name="transformers",
        pipeline_tag=pipeline_tag,
        tags=["tweet-models", "custom_code"],
        base_model=base_model,
        model_name=model_name,
        eval_results=eval_results or None,
    )
    body = render_template(template_name, name=model_name, report=report, disclosures=build_disclosure(config))
    return f"---\n{card_data.to_yaml()}\n---\n\n{body}"


def adapt_card(card: str, repo_id: str) -> str:
    """Replace the name of the local directory in `card` with that of the repository, and append a checksum."""
    if match := SNIPPET_NAME_PATTERN.search(card):
        repo_name = repo_id.rpartition("/")[2]
        card = card.replace(f"\n# {escape_markdown(match['name'])}\n", f"\n# {escape_markdown(repo_name)}\n", 1)
        card = re.sub(r"(?m)^(model_name: |model-index:\n- name: ).*", rf"\1'{repo_name}'", card, count=1)
        card = SNIPPET_NAME_PATTERN.sub(rf"\g<prefix>{repo_id}", card)
    return _append_checksum(card)


def is_unedited_card(card: str) -> bool:
    """Return whether a repository's README is a card that `push` uploaded and that nobody has edited since."""
    return card == _append_checksum(card) if CHECKSUM_LINE_PATTERN.search(card) else GENERATED_CARD_PHRASE in card


def _append_checksum(card: str) -> str:
    body = CHECKSUM_LINE_PATTERN.sub("", card)
    return f"{body}\n<!-- tweet-models card sha256: {hashlib.sha256(body.encode()).hexdigest()} -->\n"
