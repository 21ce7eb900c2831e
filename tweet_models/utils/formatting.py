"""Number formats, escaping of user text, and the Jinja environment for reports, model cards and pages."""

import re
from collections.abc import Mapping
from functools import cache
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import jinja2

# Control codes (terminal escapes included), bidirectional overrides and lone surrogates.
CONTROL_CHARACTER_PATTERN = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
# Markdown syntax, and the punctuation that turns `://` or `www.` into an autolink.
MARKDOWN_SYNTAX_PATTERN = re.compile(r"[\\`*_{}\[\]<>#|~$&!@\n]|:(?=/)|(?<=www)\.")
# The column heading of each metric key.
CLASSIFICATION_HEADINGS = {
    "auc": "AUC",
    "accuracy": "Accuracy",
    "micro_f1": "Micro F1",
    "macro_f1": "Macro F1",
    "ece": "ECE",
}
REGRESSION_HEADINGS = {"spearman": "Spearman", "r2": "R²", "mae": "MAE", "rmse": "RMSE"}
MAX_ERROR_CHARACTERS = 160


def escape_control_characters(text: str) -> str:
    """Normalize line endings, and replace each control character with its Python escape sequence."""
    return CONTROL_CHARACTER_PATTERN.sub(lambda match: ascii(match[0])[1:-1], re.sub("\r\n?", "\n", text))


def escape_markdown(text: str) -> str:
    """Replace Markdown syntax with character references, which are literal in every dialect and in tables."""
    return MARKDOWN_SYNTAX_PATTERN.sub(lambda match: f"&#{ord(match[0])};", escape_control_characters(text))


def capitalize_first(text: str) -> str:
    """Uppercase the first character. Unlike `str.capitalize`, this preserves acronyms such as CTR."""
    return text[:1].upper() + text[1:]


def summarize_error(error: Exception) -> str:
    """Return the truncated first line of a library's error, for quoting inside another message."""
    return str(error).strip().partition("\n")[0][:MAX_ERROR_CHARACTERS].rstrip(".") or type(error).__name__


def format_number(value: float) -> str:
    """Format `value` as an integer from 100 up, and with three significant digits below that."""
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def format_fixed(value: float, digits: int = 3) -> str:
    """Format `value` with `digits` decimal places."""
    return f"{value:.{digits}f}"


def format_multiplier(multiplier: float) -> str:
    """Format a ratio as in `12×`, `1.5×` or `0.05×`."""
    digits = 0 if multiplier >= 10 else 1 if multiplier >= 0.2 else 2
    return f"{multiplier:,.{digits}f}×"


def format_score(value: float, is_regression: bool = False) -> str:
    """Format a probability as a percentage, or a regression output as a number."""
    return format_number(value) if is_regression else f"{value:.0%}"


def format_effect(effect: float, is_regression: bool = False) -> str:
    """Format a signed change in a probability as percentage points, or in a regression output as a number."""
    return f"{'+' if effect >= 0 else ''}{format_number(effect)}" if is_regression else f"{100 * effect:+.1f}"


def format_amount(value: float, metric_name: str) -> str:
    """Format an `int` as a count (`12 likes`) and a `float` as a rate (`0.031 in CTR`)."""
    if isinstance(value, float):
        return f"{format_number(value)} in {metric_name}"
    return f"1 {metric_name.removesuffix('s')}" if value == 1 else f"{value:,} {metric_name}"


def build_metrics_table(evaluation: Mapping[str, Any]) -> dict[str, dict[str, str]]:
    """Return the formatted test metrics of the model and its baselines, by row name and column heading."""
    test_metrics, baselines = evaluation["test"], evaluation["baselines"]
    rows = {
        "This model": test_metrics,
        "Bag of words": baselines["bag_of_words"],
        "The mean" if "rmse" in test_metrics else "Majority": baselines["majority"],
    }
    return {name: _format_metrics_row(metrics) for name, metrics in rows.items() if metrics}


def _format_metrics_row(metrics: Mapping[str, float]) -> dict[str, str]:
    """Format `metrics` by column heading. MAE and RMSE are in the target's units, so their scale varies."""
    headings = REGRESSION_HEADINGS if "rmse" in metrics else CLASSIFICATION_HEADINGS
    return {
        heading: format_number(metrics[key]) if key in ("mae", "rmse") else format_fixed(metrics[key])
        for key, heading in headings.items()
        if key in metrics
    }


def render_template(template_name: str, /, **context: object) -> str:
    """Render a file in `tweet_models/templates`, and escape the control characters in the result."""
    return escape_control_characters(get_jinja_environment().get_template(template_name).render(context))


@cache
def get_jinja_environment() -> jinja2.Environment:
    """Return the shared environment, which has this module's formatters as filters."""
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("tweet_models"),
        autoescape=jinja2.select_autoescape(["html"]),
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {
        "text": escape_markdown,
        "percent": "{:.0%}".format,
        "points": format_effect,
        "score": format_score,
        "amount": format_amount,
        "capitalized": capitalize_first,
        "baseline_rows": build_metrics_table,
        "count": "{:,.0f}".format,
        "fixed": format_fixed,
        "times": format_multiplier,
    }
    return environment
