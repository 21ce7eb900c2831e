"""The classifier's commands, and the argument types and helpers that the `lm` commands share with them.

Each `run_*` function is one command. Its docstring is the command's help text, and `parser` derives the command's
arguments from its signature.
"""

import logging
import os
import shlex
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict
from functools import partial
from typing import Annotated

import tweet_models as api
from tweet_models.arguments import (
    DEFAULT_PORT,
    ClassifierOptions,
    DataOptions,
    DataSource,
    DeviceName,
    DeviceOption,
    Help,
    ImproveOptions,
    LabelOption,
    ReadOptions,
    SimilarOptions,
    TimeZoneOption,
    UpdateOptions,
)
from tweet_models.cli import printing
from tweet_models.cli.printing import print_lines, print_result
from tweet_models.exceptions import Message, Parameter, UserError
from tweet_models.inference.outputs import Unscored

logger = logging.getLogger(__name__)

ModelArgument = Annotated[str, Help("a model's directory or Hub id", "DIR")]
ClassifierArgument = Annotated[str, Help("a classifier's directory or Hub id, or general", "DIR")]
TrainedClassifierArgument = Annotated[str, Help("the output directory of train", "DIR")]
DraftArgument = Annotated[str, Help("a draft, in quotes", "TEXT")]
FilesArgument = Annotated[
    Sequence[str], Help("exports: files, directories, zip archives, or hf:NAME for a Hub data set", "FILE")
]
OutputDirOption = Annotated[str, Help("the directory to save the model in", "DIR", short_flag="-o")]
TargetDirOption = Annotated[str, Help("the directory to save the new model in", "DIR2", short_flag="-o")]
OverwriteFileOption = Annotated[bool, Help("replace the output file")]
JsonOption = Annotated[bool, Help("print the result as JSON")]


def is_main_process() -> bool:
    """Return whether this is rank 0. Under a distributed launcher, only that process prints results."""
    return os.environ.get("RANK", "0") == "0"


def print_training_result[Result](
    result: Result, as_json: bool, print_text: Callable[[Result], None], *, output_dir: str, next_command: str
) -> None:
    """Print a training command's result, and suggest `next_command`, in which {} stands for `output_dir`."""
    if is_main_process():
        print_result(result, as_json, print_text)
        logger.info("Saved the model in %s. See report.html in that directory for details.", output_dir)
        logger.info("Next: tweet-models %s", next_command.format(shlex.quote(output_dir)))


def _load_scorer(model_name_or_path: str, device: DeviceName) -> api.TweetScorer:
    """Load a classifier, and log its reliability warning if it has one."""
    scorer = api.TweetScorer.from_pretrained(model_name_or_path, device=device)
    if scorer.warning:
        logger.warning(scorer.warning)
    return scorer


def _ask_confirmation(question: str) -> bool:
    """Ask `question` on standard error, and return whether the answer on standard input is yes."""
    print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")


def _iter_prediction_batches(
    scorer: api.TweetScorer, data: DataSource, text_column: str | None
) -> Iterable[Sequence[api.Prediction | Unscored]]:
    from tweet_models.inference.batch_scoring import score_batches

    return (predictions for _, predictions in score_batches(scorer, data, text_column))


def run_inspect(files: FilesArgument, *, json: JsonOption = False, options: DataOptions) -> None:
    """Show what would be read from an export, and which rows would be dropped and why."""
    print_result(api.inspect_tweets(files, **asdict(options)), json, printing.print_summary)


def run_train(
    files: FilesArgument,
    *,
    json: JsonOption = False,
    output: OutputDirOption,
    options: ClassifierOptions,
    training_args: Mapping[str, object] | None = None,
) -> None:
    """Train a classifier that scores drafts."""
    report = api.train_classifier(files, output, training_args=training_args, **asdict(options))
    next_command = 'predict {} "Your draft"'
    print_training_result(report, json, printing.print_evaluation, output_dir=output, next_command=next_command)


def run_evaluate(
    model: ClassifierArgument,
    files: FilesArgument,
    *,
    json: JsonOption = False,
    device: DeviceOption = "auto",
    options: ReadOptions,
) -> None:
    """Evaluate a classifier on new posts."""
    evaluation = api.evaluate_classifier(model, files, device=device, **asdict(options))
    print_result(evaluation, json, printing.print_evaluation)


def run_predict(
    model: ClassifierArgument,
    texts: Annotated[Sequence[str], Help("drafts, each in quotes", "TEXT")] = (),
    *,
    json: JsonOption = False,
    input: Annotated[str | None, Help("an export, or one draft per line; - for standard input", "FILE")] = None,
    output: Annotated[str | None, Help("write the rows and their scores as .csv, .tsv or .jsonl", "FILE")] = None,
    text_column: Annotated[str | None, Help("the input column that holds the drafts", "NAME")] = None,
    overwrite: OverwriteFileOption = False,
    device: DeviceOption = "auto",
) -> None:
    """Score drafts."""
    if bool(texts) == bool(input):
        hint = Message("Provide either drafts in quotes or {} FILE.", Parameter("input"))
        raise UserError(f"Expected one source of drafts, got {'two' if texts else 'none'}.", hint=hint)
    scorer = _load_scorer(model, device)
    data: DataSource = sys.stdin.buffer if input == "-" else input or [{"text": text} for text in texts]
    if output:
        row_count = api.score_file(scorer, data, output, text_column=text_column, overwrite=overwrite)
        result = {"rows": row_count, "output": output}
        print_result(result, json, lambda _: logger.info("Wrote %d rows to %s.", row_count, output))
        return
    print_batch = printing.print_json_lines if json else printing.print_predictions
    for predictions in [scorer.predict(texts)] if texts else _iter_prediction_batches(scorer, data, text_column):
        print_batch(predictions)
    if not json:
        logger.info(scorer.caveat)


def run_compare(
    model: ClassifierArgument,
    texts: Annotated[Sequence[str], Help("two or more drafts, each in quotes", "TEXT")],
    *,
    json: JsonOption = False,
    label: LabelOption = None,
    device: DeviceOption = "auto",
) -> None:
    """Rank drafts, with each one's probability of outperforming the next."""
    print_result(_load_scorer(model, device).compare(texts, label), json, printing.print_comparison)


def run_explain(
    model: ClassifierArgument,
    text: DraftArgument,
    *,
    json: JsonOption = False,
    label: LabelOption = None,
    device: DeviceOption = "auto",
) -> None:
    """Show each word's effect on a draft's score."""
    print_result(_load_scorer(model, device).explain(text, label), json, printing.print_explanation)


def run_similar(
    model: TrainedClassifierArgument, text: DraftArgument, *, json: JsonOption = False, options: SimilarOptions
) -> None:
    """Show the training posts most similar to a draft, and their outcomes."""
    similar = api.TweetAdvisor.from_pretrained(model).similar(text, **asdict(options))
    print_result(similar, json, printing.print_similar_posts)


def run_insights(
    model: TrainedClassifierArgument, *, json: JsonOption = False, time_zone: TimeZoneOption = None
) -> None:
    """Show which formats, times and phrases perform well on this account."""
    print_result(api.TweetAdvisor.from_pretrained(model).insights(time_zone=time_zone), json, printing.print_insights)


def run_improve(
    model: ClassifierArgument,
    text: DraftArgument,
    *,
    json: JsonOption = False,
    lm: Annotated[str | None, Help("your language model, to reject rewrites unlike your writing", "DIR")] = None,
    writer: Annotated[str | None, Help("a chat model's directory or Hub id, to propose paraphrases", "MODEL")] = None,
    device: DeviceOption = "auto",
    options: ImproveOptions,
) -> None:
    """Suggest higher-scoring rewrites of a draft that preserve its meaning."""
    advisor = api.TweetAdvisor.from_pretrained(model, device=device)
    improvement = advisor.improve(text, lm=lm, writer=writer, **asdict(options))
    if improvement["warning"]:
        logger.warning(improvement["warning"])
    print_result(improvement, json, printing.print_improvement)


def run_update(
    model: TrainedClassifierArgument,
    files: FilesArgument,
    *,
    json: JsonOption = False,
    output: TargetDirOption,
    options: UpdateOptions,
) -> None:
    """Backtest a classifier on newer posts, then retrain on those and the stored posts."""
    update = api.update_classifier(model, files, output, **asdict(options))
    print_training_result(update, json, printing.print_update, output_dir=output, next_command="insights {}")


def run_app(
    model: Annotated[str | None, Help("a classifier (default: the newest here or in runs/, or general)", "DIR")] = None,
    *,
    lm: Annotated[str | None, Help("a language model, to suggest next words", "DIR")] = None,
    port: Annotated[int | None, Help(f"default: {DEFAULT_PORT}, or the next free port", "N", is_positive=True)] = None,
    device: DeviceOption = "auto",
) -> None:
    """Write and compare drafts, and train models, in a browser."""
    from tweet_models.app import serve

    serve(model, lm, port=port, device=device)


def run_export(
    model: ClassifierArgument,
    *,
    json: JsonOption = False,
    output: TargetDirOption,
    int8: Annotated[bool, Help("quantize to int8, which is smaller and faster")] = False,
    overwrite: Annotated[bool, Help("replace the ONNX export in DIR2")] = False,
) -> None:
    """Export a classifier for ONNX Runtime, which starts faster and needs no torch."""
    output_dir = api.export_onnx(model, output, int8=int8, overwrite=overwrite)
    print_result({"output": str(output_dir)}, json, lambda _: print_lines([f"Exported to {output_dir}."]))


def run_save(
    model: ClassifierArgument,
    *,
    json: JsonOption = False,
    output: TargetDirOption,
    overwrite: Annotated[bool, Help("replace the model in DIR2")] = False,
) -> None:
    """Save the general model, or a classifier from the Hub, to a local directory."""
    output_dir = api.TweetScorer.from_pretrained(model, device="cpu").save_pretrained(output, overwrite=overwrite)
    print_result({"output": str(output_dir)}, json, lambda _: print_lines([f"Saved in {output_dir}."]))


def run_push(
    model: ModelArgument,
    repo_id: Annotated[str, Help("the Hub repository, such as your-name/my-model", "REPO_ID")],
    *,
    json: JsonOption = False,
    public: Annotated[bool, Help("make the model public, including its vocabulary")] = False,
    revision: Annotated[str | None, Help("the branch to commit to (default: main)", "NAME")] = None,
    yes: Annotated[bool, Help("do not ask before a public upload", short_flag="-y")] = False,
    token: str | None = None,
) -> None:
    """Upload a model to the Hugging Face Hub, privately by default."""
    confirm = None if yes or not sys.stdin.isatty() else partial(_ask_confirmation, f"Publish the model as {repo_id}?")
    upload = api.push(model, repo_id, public=public, revision=revision, token=token, confirm=confirm)
    print_result(upload, json, lambda _: print_lines([upload["url"]]))
