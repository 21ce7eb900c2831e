"""Prints results to a terminal, as text or as JSON.

Text from a user is printed through `print_lines` or `escape_control_characters`, and is never interpreted as markup.
"""

import json
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from tweet_models.data.label_rule import infer_target_label
from tweet_models.exceptions import Message, Parameter, render_message
from tweet_models.inference.outputs import (
    TextSpan,
    Unscored,
    format_forecast,
    format_missing_win,
    format_win_chance,
    split_into_spans,
)
from tweet_models.utils.formatting import (
    build_metrics_table,
    capitalize_first,
    escape_control_characters,
    format_amount,
    format_effect,
    format_multiplier,
    format_number,
    format_score,
)

if TYPE_CHECKING:
    from tweet_models import (
        Comparison,
        Evaluation,
        Explanation,
        Improvement,
        Insights,
        LanguageModelReport,
        Neighbor,
        Perplexity,
        Prediction,
        Similar,
        Suggestion,
        Summary,
        Update,
    )
    from tweet_models.evaluation.outputs import BacktestResult, PredictionExample
    from tweet_models.inference.outputs import PastPost

NO_MATCHING_WORD = "No word of the vocabulary fits."


def format_flag(parameter: Parameter) -> str:
    """Spell a parameter as it is typed on the command line: `--label-column`, `--no-prior`, `--split time`."""
    name = "output" if parameter.name == "output_dir" else parameter.name.replace("_", "-")
    if parameter.value is False:
        return f"--no-{name}"
    return f"--{name}" if parameter.value is None or parameter.value is True else f"--{name} {parameter.value}"


def render_flags(value: Any) -> Any:
    """Return a copy of `value` in which every `Message`, at any depth, spells its parameters as flags."""
    if isinstance(value, dict):
        return {key: render_flags(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(render_flags, value))
    return render_message(value, format_flag) if isinstance(value, Message) else value


def print_result[Result](result: Result, as_json: bool, print_text: Callable[[Result], None]) -> None:
    """Print a command's result as one line of JSON, or with `print_text`."""
    result = render_flags(result)
    if as_json:
        print(json.dumps(result))
    else:
        print_text(result)


def print_lines(lines: Iterable[str]) -> None:
    """Print each string on its own line, with control characters escaped."""
    sys.stdout.write(escape_control_characters("".join(f"{line}\n" for line in lines)))


def print_json_lines(rows: Iterable[Mapping[str, object]]) -> None:
    """Print each row as one line of JSON."""
    sys.stdout.writelines(json.dumps(row) + "\n" for row in rows)


def _format_single_line(text: str, max_length: int = 280) -> str:
    """Truncate `text` to `max_length` characters, and show its line breaks as a symbol."""
    prefix = escape_control_characters(text[:max_length]).replace("\n", "↵")
    return f"{prefix}…" if len(text) > max_length else prefix


def print_summary(summary: Summary) -> None:
    """Print the result of `inspect_tweets` in two columns."""
    print_lines(f"{title:<11} {value}" for title, value in _iter_summary_rows(summary))


def _iter_summary_rows(summary: Summary) -> Iterator[tuple[str, str | None]]:
    """Yield (title, value) rows. Files with the same columns share a row."""
    file_names_by_columns: dict[str, list[str]] = {}
    for file in summary.get("files", ()):
        columns = ", ".join(f"{field}: {column}" for field, column in file["columns"].items())
        file_names_by_columns.setdefault(columns, []).append(file["name"])
    for columns, (first_name, *other_names) in file_names_by_columns.items():
        yield "File", f"{first_name} and {len(other_names)} more" if other_names else first_name
        yield "Columns", columns
    yield "Records", f"{summary['records']:,}"
    if "files" in summary:
        public_counts = f"{summary['reposts']:,} reposts, {summary['replies']:,} replies"
        yield "Of which", f"{public_counts}, {summary['private']:,} private"
        yield "Attached", _format_attachment_counts(summary)
        yield "Dates", " to ".join(summary["dates"] or ["none with a year"])
        yield "Authors", f"{summary['authors']:,}" if summary["authors"] else "not named"
        yield capitalize_first(summary["measure"]), _format_named_values(summary["likes"])
        yield "First post", _format_single_line(summary["first"]["text"], 100)
    if rule := summary["label_rule"]:
        yield "Dropped", _format_named_values(summary["dropped"])
        yield "Kept", f"{summary['kept']:,}"
        yield "Labels", rule["description"]
    if rule and "splits" in summary:
        if summary["classes"]:
            yield "Classes", _format_named_values(summary["classes"])
        yield "Split", f"{rule['split']}: {_format_named_values(summary['splits'])}"
    else:
        yield "Can't train", summary["problem"]


def _format_attachment_counts(summary: Summary) -> str:
    unknown_count = summary["attachments_unknown"]
    if unknown_count == summary["records"]:
        return "the export doesn't say"
    counts = f"{summary['photos']:,} photos, {summary['videos']:,} videos, {summary['quotes']:,} quotes"
    return f"{counts}; not known for {unknown_count:,} posts" if unknown_count else counts


def _format_named_values(values: Mapping[str, float]) -> str:
    return ", ".join(f"{name} {format_number(value)}" for name, value in values.items()) or "none"


def print_evaluation(evaluation: Evaluation) -> None:
    """Print the verdict, the metrics of the model and the baselines, the label rule and the notes."""
    print_lines([evaluation["verdict"], ""])
    if evaluation["test"] and evaluation["baselines"]:
        rows = build_metrics_table(evaluation)
        header = {heading: heading for heading in rows["This model"]}
        widths = {heading: max(len(row[heading]) for row in (header, *rows.values())) + 2 for heading in header}
        for row_name, row in {"": header, **rows}.items():
            print_lines([f"{row_name:<14}" + "".join(value.rjust(widths[heading]) for heading, value in row.items())])
        print_lines([""])
    print_lines([evaluation["label_rule"]["description"], *evaluation["notes"]])


def print_predictions(predictions: Iterable[Prediction | Unscored]) -> None:
    """Print one line per draft: its scores, text, notes and forecast."""
    print_lines(map(_format_prediction, predictions))


def _format_prediction(prediction: Prediction | Unscored) -> str:
    if prediction["label"] is None:
        return f"{'':<4} [{' '.join(prediction['notes'])}]"
    notes = "".join(f"  [{note}]" for note in prediction["notes"])
    forecast = f"  {format_forecast(prediction['likes'], prediction['measure'])}" if prediction["likes"] else ""
    return f"{_format_label_scores(prediction)}  {_format_single_line(prediction['text'])}{notes}{forecast}"


def _format_label_scores(prediction: Prediction) -> str:
    """Format a regression's value, every predicted label of a multi-label model, or else one label's probability."""
    scores, top_label, is_regression = prediction["probabilities"], prediction["label"], "value" in prediction
    if prediction.get("labels") == []:
        return f"no label ({format_score(scores[top_label])} {top_label})"
    labels = list(scores) if is_regression else prediction.get("labels") or [infer_target_label(scores) or top_label]
    return ", ".join(f"{format_score(scores[label], is_regression):>4} {label}" for label in labels)


def print_comparison(comparison: Comparison) -> None:
    """Print the drafts by rank, each with its probability of beating the next."""
    for draft in comparison["drafts"]:
        score = format_score(draft["chance"], comparison["is_number"])
        print_lines([f"{draft['rank']}. {score:>4} {comparison['label']}  {_format_single_line(draft['text'])}"])
        print_lines(f"   [{note}]" for note in draft["notes"])
        if win_probability := format_win_chance(draft):
            print_lines([f"   {win_probability}"])
    verdict = (
        format_missing_win(comparison["drafts"][0]) if comparison["too_close_to_call"] else "The top draft is ahead."
    )
    print_lines(["", verdict, comparison["caveat"]])


def print_explanation(explanation: Explanation) -> None:
    """Print the draft with its words colored by effect, and then the ten largest effects."""
    from rich.console import Console
    from rich.text import Text

    spans = split_into_spans(explanation)
    styled_spans = [(escape_control_characters(span.text[:2_000]), _get_span_style(span)) for span in spans]
    Console(soft_wrap=True).print(Text.assemble(*styled_spans))
    top_words = sorted(explanation["words"], key=lambda word: -abs(word["effect"]))[:10]
    is_regression = explanation["is_number"]
    score = format_score(explanation["chance"], is_regression)
    heading = "What is lost" if is_regression else "Points lost"
    print_lines([f"\n{score} {explanation['label']}. {heading} if each word is deleted:"])
    for word in sorted(top_words, key=lambda word: -word["effect"]):
        print_lines([f"{format_effect(word['effect'], is_regression):>7}  {_format_single_line(word['word'], 60)}"])
    print_lines([*explanation["notes"], explanation["caveat"]])


def _get_span_style(span: TextSpan) -> str:
    """Return a Rich style: blue for a positive effect and orange for a negative one, emphasized if it is strong."""
    if span.strength < 0.15:
        return ""
    color = "bright_blue" if span.effect > 0 else "dark_orange"
    return color if span.strength < 0.5 else f"bold underline {color}"


def print_similar_posts(similar: Similar) -> None:
    """Print each post's similarity and text, with its date and outcome on a second line."""
    for post in similar["posts"]:
        details = filter(None, [(post["date"] or "")[:10], _format_likes(post, similar["measure"]) or post["label"]])
        print_lines([f"{post['similarity']:.2f}  {_format_single_line(post['text'])}", f"      {': '.join(details)}"])
    print_lines(similar["notes"])


def _format_likes(post: PastPost | PredictionExample, metric_name: str) -> str:
    """Format a post's likes and their ratio to its baseline. The result is empty if the likes are unknown."""
    if post["likes"] is None:
        return ""
    ratio = "" if post["times_usual"] is None else f", {format_multiplier(post['times_usual'])} the usual"
    return format_amount(post["likes"], metric_name) + ratio


def print_insights(insights: Insights) -> None:
    """Print the summary, a table of the significant findings, and the names of the other covariates."""
    print_lines([insights["summary"], ""])
    if insights["findings"]:
        print_lines([f"{'Factor':>6}  {'95% interval':<14}{'Posts':>6}"])
        for finding in insights["findings"]:
            interval, name = f"{finding['low']:.2f} to {finding['high']:.2f}", _format_single_line(finding["name"])
            print_lines([f"{finding['times']:5.2f}×  {interval:<14}{finding['posts']:6,}  {name}"])
            print_lines(f"{'':10}{_format_single_line(example, 140)}" for example in finding["examples"])
        print_lines([""])
    if insignificant_names := [finding["name"].lower() for finding in insights["unclear"]]:
        print_lines([f"No clear effect: {', '.join(insignificant_names)}."])
    print_lines(insights["notes"])


def print_improvement(improvement: Improvement) -> None:
    """Print each rewrite in full and with its line breaks, so that it can be copied."""
    for rank, rewrite in enumerate(improvement["rewrites"], start=1):
        heading = f"{rank}. {rewrite['win_chance']:.0%} chance to do better than the draft."
        print_lines([f"{heading} {'; '.join(rewrite['changes'])}.", "", rewrite["text"], ""])
    print_lines(improvement["notes"])


def print_update(update: Update) -> None:
    """Print the previous model's backtest, if there is one, and the new model's evaluation."""
    if update["checkup"]:
        print_lines(_iter_backtest_lines(update["checkup"]))
    print_lines([f"The new model has {update['added']:,} more, and {update['report']['data']['kept']:,} in all."])
    print_lines(update["notes"])
    print_evaluation(update["report"])


def _iter_backtest_lines(backtest: BacktestResult) -> Iterator[str]:
    """Yield the verdict, and the most confident correct and incorrect predictions."""
    yield backtest["verdict"]
    for title, examples in (("Surest hits", backtest["hits"]), ("Surest misses", backtest["misses"])):
        if examples:
            yield f"\n{title}"
        for example in examples:
            outcome = ", ".join(filter(None, [f"was {example['was']}", _format_likes(example, backtest["measure"])]))
            probability = "" if example["chance"] is None else format_score(example["chance"])
            yield f"{probability:>4} {example['said']}  {_format_single_line(example['text'], 100)}  [{outcome}]"
    yield ""


def print_lm_report(report: LanguageModelReport) -> None:
    """Print the verdict and the notes of a language model's training."""
    print_lines([report["verdict"], *report["notes"]])


def print_perplexity(result: Perplexity, source: str) -> None:
    """Print one line with the perplexity of `source`, which is a file name or a document's text."""
    components = f" (network {result['neural']:.1f}, Kneser-Ney {result['ngram']:.1f})" if result["ngram"] else ""
    token_counts = f"{result['tokens']:,} tokens, {result['oov_rate']:.1%} unknown"
    print_lines([f"{result['perplexity']:.1f}{components}  {token_counts}  {_format_single_line(source)}"])


def print_suggestions(suggestions: Iterable[Suggestion]) -> None:
    """Print each suggested word with its probability."""
    lines = [f"{row['probability']:6.1%}  {_format_single_line(row['word'])}" for row in suggestions]
    print_lines(lines or [NO_MATCHING_WORD])


def print_neighbors(neighbors: Iterable[Neighbor]) -> None:
    """Print each neighboring word with its similarity."""
    lines = [f"{neighbor['similarity']:6.3f}  {_format_single_line(neighbor['word'])}" for neighbor in neighbors]
    print_lines(lines or [NO_MATCHING_WORD])
