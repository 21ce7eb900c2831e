"""The subcommands of `tweet-models lm`.

Each `run_*` function is one command. Its docstring is the command's help text, and `parser` derives the command's
arguments from its signature.
"""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from itertools import tee
from typing import Annotated

import tweet_models as api
from tweet_models.arguments import (
    DeviceOption,
    GenerateOptions,
    Help,
    LanguageModelOptions,
    NeighborOptions,
    SuggestOptions,
    TextColumnOption,
)
from tweet_models.cli import commands, printing
from tweet_models.cli.commands import FilesArgument, JsonOption, ModelArgument, OutputDirOption, OverwriteFileOption
from tweet_models.cli.printing import print_lines, print_result

PromptArgument = Annotated[str, Help("the text to continue", "TEXT")]


def run_train(
    files: FilesArgument,
    *,
    json: JsonOption = False,
    output: OutputDirOption,
    options: LanguageModelOptions,
    training_args: Mapping[str, object] | None = None,
) -> None:
    """Train a language model on plain text, or on the posts in an account's export."""
    report = api.train_nnlm(files, output, training_args=training_args, **asdict(options))
    next_command = 'lm suggest {} "Your first words"'
    commands.print_training_result(report, json, printing.print_lm_report, output_dir=output, next_command=next_command)


def run_perplexity(
    model: ModelArgument,
    files: Annotated[Sequence[str], Help("plain text files or exports", "FILE")],
    *,
    json: JsonOption = False,
    per_line: Annotated[bool, Help("print one result for each line or post")] = False,
    text_column: TextColumnOption = None,
    device: DeviceOption = "auto",
) -> None:
    """Compute a language model's perplexity on each file."""
    from tweet_models.data.loading import iter_documents

    def print_metrics(metrics: api.Perplexity, **source: str) -> None:
        source_name = source.get("text") or source["file"]
        print_result({**source, **metrics}, json, lambda _: printing.print_perplexity(metrics, source_name))

    language_model = api.TweetWriter.from_pretrained(model, device=device)
    for file in files:
        documents = iter_documents(file, text_column)
        if per_line:
            texts, documents = tee(documents)
            for text, metrics in zip(texts, language_model.perplexities(documents), strict=True):
                print_metrics(metrics, file=file, text=text)
        else:
            print_metrics(language_model.perplexity(documents), file=file)


def run_suggest(
    model: ModelArgument,
    text: PromptArgument,
    *,
    json: JsonOption = False,
    device: DeviceOption = "auto",
    options: SuggestOptions,
) -> None:
    """Suggest the next word."""
    suggestions = api.TweetWriter.from_pretrained(model, device=device).suggest(text, **asdict(options))
    print_result({"suggestions": suggestions}, json, lambda _: printing.print_suggestions(suggestions))


def run_generate(
    model: ModelArgument,
    text: PromptArgument = "",
    *,
    json: JsonOption = False,
    device: DeviceOption = "auto",
    options: GenerateOptions,
) -> None:
    """Generate text, optionally from a prompt."""
    texts = api.TweetWriter.from_pretrained(model, device=device).generate(text, **asdict(options))
    print_result({"texts": texts}, json, lambda _: print_lines(texts))


def run_neighbors(
    model: ModelArgument,
    word: Annotated[str, Help("a word of the model's vocabulary", "WORD")],
    *,
    json: JsonOption = False,
    options: NeighborOptions,
) -> None:
    """List a word's nearest neighbors in embedding space."""
    neighbors = api.TweetWriter.from_pretrained(model, device="cpu").neighbors(word, options.count)
    print_result({"neighbors": neighbors}, json, lambda _: printing.print_neighbors(neighbors))


def run_vectors(
    model: ModelArgument,
    *,
    json: JsonOption = False,
    output: Annotated[str, Help("the file to write", "FILE", short_flag="-o")],
    overwrite: OverwriteFileOption = False,
) -> None:
    """Write the word embeddings in word2vec's text format."""
    api.TweetWriter.from_pretrained(model, device="cpu").save_vectors(output, overwrite=overwrite)
    print_result({"output": output}, json, lambda _: print_lines([f"Wrote {output}."]))
