"""Render a model's `report.html`. Its charts are inline SVG that inherits the page's text color and scales with it."""

import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import matplotlib.style
import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from tweet_models.advisor.insights import compute_insights, find_label_phrases
from tweet_models.data.label_rule import LIKES_LABELS, LabelRule, TaskType
from tweet_models.data.labeling import compute_baseline_ratios
from tweet_models.data.table import LabeledPosts
from tweet_models.evaluation.outputs import BacktestResult, ClassifierReport, LanguageModelReport, TrainingCurves
from tweet_models.evaluation.significance import ScoredPosts
from tweet_models.evaluation.tasks import get_task
from tweet_models.inference.outputs import Finding
from tweet_models.persistence.training_data import TrainingData
from tweet_models.utils.formatting import render_template
from tweet_models.utils.runtime import suppress_warnings

# At this width, the text of a chart is still 11 pixels high on a screen that is 320 pixels wide.
CHART_WIDTH_INCHES = 3.6
BLUE, ORANGE = "#2a7fd4", "#d9730d"
# `_render_svg` replaces this sentinel with `currentColor`.
TEXT_COLOR = "#010101"
MATPLOTLIB_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "tweet-models",  # A fixed salt makes the SVG element ids deterministic.
    "text.parse_math": False,  # Dollar signs in a user's text must not start math mode.
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    **dict.fromkeys(["text.color", "axes.labelcolor", "axes.edgecolor", "xtick.color", "ytick.color"], TEXT_COLOR),
}
# The candidate ticks on the logarithmic axis of the effects chart.
FACTOR_TICKS = (0.01, 0.1, 0.25, 0.5, 1, 2, 4, 10, 100)


class ScoreBin(NamedTuple):
    """The test posts in one quantile range of the predicted probability of `good`.

    `ratio_quartiles` holds the three quartiles of the posts' likes divided by the rolling median. It is None if that
    median is zero for at least half of the posts.
    """

    min_probability: float
    max_probability: float
    post_count: int
    good_fraction: float
    ratio_quartiles: np.ndarray | None


def render_classifier_report(
    name: str,
    report: ClassifierReport,
    rule: LabelRule,
    training_data: TrainingData,
    test: ScoredPosts | None,
    backtest: BacktestResult | None,
) -> str:
    """Render the HTML report of a classifier. `backtest` is that of the previous model, after an update."""
    posts, provenance = training_data.all_posts, training_data.provenance
    # The likes in an export are unrelated to a label column, but a pre-split dataset includes likes deliberately.
    show_likes = posts.has_likes and (rule.kind != "column" or rule.split_strategy == "given")
    insights = compute_insights(posts, rule, provenance.options.get("time_zone")) if show_likes else None
    return render_template(
        "report.html",
        name=name,
        report=report,
        backtest=backtest,
        insights=insights,
        effects_chart=_plot_effects(insights["findings"], rule.metric_name) if insights else None,
        label_phrases=find_label_phrases(posts, rule) if rule.kind == "column" and not insights else None,
        file_names=provenance.files,
        date_range=posts.date_range,
        row_noun=rule.row_noun,
        metric_name=rule.metric_name,
        training_charts=_plot_training_curves(report["training"]),
        **(_build_test_context(test, rule, posts if show_likes else None) if test else {}),
    )


def render_nnlm_report(name: str, report: LanguageModelReport, samples: list[str]) -> str:
    """Render the HTML report of a language model, with `samples` of its generated text."""
    training_charts = _plot_training_curves(report["training"])
    return render_template("report.html", name=name, report=report, training_charts=training_charts, samples=samples)


def _build_test_context(test: ScoredPosts, rule: LabelRule, all_posts: LabeledPosts | None) -> dict[str, object]:
    """Return the template variables of the test split. `all_posts` ends with it, and is None to omit the likes."""
    task = get_task(test.posts)
    outcomes = task.get_confidences_and_outcomes(test)
    like_ratios = compute_baseline_ratios(all_posts, rule)[-len(test.posts) :] if all_posts else None
    correct_examples, incorrect_examples = task.select_examples(test, rule.labels, like_ratios)
    score_bins = None
    has_likes_labels = tuple(rule.labels) == LIKES_LABELS and rule.task_type is TaskType.SINGLE_LABEL
    if outcomes and has_likes_labels and like_ratios is not None:
        score_bins = _build_score_bins(*outcomes, like_ratios)
    return {
        "calibration_chart": _plot_calibration(*outcomes) if outcomes else None,
        "score_bins": score_bins,
        "examples": {"hits": correct_examples, "misses": incorrect_examples},
    }


def _build_score_bins(probabilities: np.ndarray, is_good: np.ndarray, like_ratios: np.ndarray) -> list[ScoreBin]:
    """Group posts into up to five equally sized bins, by descending probability of `good`."""

    def build_bin(rows: np.ndarray) -> ScoreBin:
        defined_ratios = like_ratios[rows][~np.isnan(like_ratios[rows])]
        quartiles = np.quantile(defined_ratios, [0.25, 0.5, 0.75]) if 2 * len(defined_ratios) > len(rows) else None
        min_probability, max_probability = probabilities[rows].min(), probabilities[rows].max()
        return ScoreBin(min_probability, max_probability, len(rows), is_good[rows].mean(), quartiles)

    return list(map(build_bin, np.array_split(np.argsort(-probabilities), min(5, len(probabilities)))))


def _plot_training_curves(history: TrainingCurves) -> list[Markup]:
    """Plot the training loss and the validation metric, omitting a curve that has fewer than two points."""
    curves = {"Training loss": history["loss"], f"Validation {history['measure']}": history["validation"]}
    return [_plot_curve(points, title) for title, points in curves.items() if len(points) >= 2]


def _plot_curve(points: Sequence[Sequence[float]], title: str) -> Markup:
    """Plot [step, value] pairs as a line."""
    with _create_axes() as axes:
        axes.plot(*np.transpose(points), color=BLUE, marker="o" if len(points) <= 20 else "", markersize=4)
        axes.set(xlabel="Step", title=title)
        axes.xaxis.set_major_locator(MaxNLocator(4, integer=True))
        return _render_svg(axes, f"{title} by step")


def _plot_calibration(confidences: np.ndarray, outcomes: np.ndarray) -> Markup:
    """Plot a reliability diagram with 2 to 10 equally sized bins, aiming at 50 or more predictions per bin."""
    bins = np.array_split(np.argsort(confidences), np.clip(len(confidences) // 50, 2, 10))
    bin_means = np.array([(confidences[rows].mean(), outcomes[rows].mean()) for rows in bins])
    with _create_axes() as axes:
        axes.plot([0, 1], [0, 1], color="grey", linestyle="--", linewidth=1)
        axes.plot(*bin_means.T, color=BLUE, marker="o", markersize=4)
        axes.set(xlabel="Stated chance", title="Share that came true")
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_formatter(PercentFormatter(1, decimals=0))
        return _render_svg(axes, "The share that came true, by stated chance")


def _plot_effects(findings: Sequence[Finding], metric_name: str) -> Markup | None:
    """Plot each finding's factor and confidence interval on a logarithmic axis. Return None without findings."""
    if not findings:
        return None
    with _create_axes(height=0.7 + 0.38 * len(findings), left_margin=0.15, top_margin=0.05) as axes:
        axes.axvline(0, color="grey", linewidth=1, alpha=0.5)
        for row, finding in enumerate(findings):
            low, effect, high = np.log([finding["low"], finding["times"], finding["high"]])
            axes.plot([low, effect, high], [row] * 3, "o-", markevery=[1], color=BLUE if effect > 0 else ORANGE)
            # The name is drawn above its interval, because a narrow screen has no room beside it.
            axes.text(0, row - 0.22, finding["name"][:44], transform=axes.get_yaxis_transform())
        limit = max(0.75, *np.abs(axes.get_xlim()))
        ticks = [factor for factor in FACTOR_TICKS if factor == 1 or limit / 4 < abs(np.log(factor)) <= limit]
        axes.set_xticks(np.log(ticks), [f"{factor:g}×" for factor in ticks])
        axes.set(xlim=(-limit, limit), ylim=(len(findings) - 0.5, -0.8), yticks=[], xlabel=f"Factor on {metric_name}")
        axes.spines["left"].set_visible(False)
        return _render_svg(axes, f"Each finding's factor on {metric_name}, with its 95% interval")


@contextmanager
def _create_axes(height: float = 2.6, left_margin: float = 0.65, top_margin: float = 0.3) -> Iterator[Axes]:
    """Yield the axes of a new figure in the report's style. All sizes are in inches."""
    # Matplotlib warns about glyphs that its font lacks, which is irrelevant because the browser draws the text.
    with matplotlib.style.context(["default", MATPLOTLIB_STYLE]), suppress_warnings():
        figure = Figure((CHART_WIDTH_INCHES, height))
        left, top = left_margin / CHART_WIDTH_INCHES, 1 - top_margin / height
        figure.subplots_adjust(left=left, right=0.95, bottom=0.5 / height, top=top)
        yield figure.add_subplot()


def _render_svg(axes: Axes, aria_label: str) -> Markup:
    """Serialize the figure of `axes` as an inline `<svg>` element, without an XML prolog or metadata."""
    stream, figure = io.StringIO(), axes.get_figure(root=True)
    assert figure is not None
    empty_metadata = dict.fromkeys(["Creator", "Date", "Format", "Type"])
    figure.savefig(stream, format="svg", transparent=True, metadata=empty_metadata)
    svg_body = stream.getvalue().partition("<svg")[2].replace(f": {TEXT_COLOR}", ": currentColor")
    return Markup('<svg role="img" aria-label="{}"').format(aria_label) + Markup(svg_body)
