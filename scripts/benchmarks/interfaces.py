"""Time each feature through the command line, the Python API and `pipeline`, on 1, 1,000 and 100,000 posts."""

import argparse
import contextlib
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from scripts.benchmarks.markdown import print_table
from scripts.benchmarks.processes import CLI_COMMAND, measure_command, measure_python, write_posts

SINGLE, SMALL, LARGE = ROW_COUNTS = (1, 1_000, 100_000)
# These commands create the saved models that the features load.
SETUP_COMMANDS = (
    "train training.jsonl -o best --split random",
    "train training.jsonl -o fast --split random --preset fast",
    "export best -o int8 --int8",
    "lm train training.jsonl -o lm",
)
READ_INPUT = "import json; path = sys.argv[1]; texts = [json.loads(line)['text'] for line in open(path)]\n"
LOAD_MODEL = "import tweet_models; model = tweet_models.{}.from_pretrained({!r})"
LOAD_PIPELINE = "import tweet_models.models, transformers; model = transformers.pipeline({!r}, {!r})"

# A snippet is untimed setup code followed by timed code. Both may use `path` and `texts` from `READ_INPUT`.
type Snippet = tuple[str, str]


@dataclass(frozen=True)
class Feature:
    """One row of the table: the same operation in each interface that supports it."""

    name: str
    row_counts: tuple[int, ...]
    command: str  # FILE is replaced by the input file, and TEXT by one draft.
    python: Snippet
    pipeline: Snippet | None = None


def build_call(function_name: str, arguments: str) -> Snippet:
    """Return a snippet that imports a public function and times one call."""
    return f"from tweet_models import {function_name}", f"{function_name}({arguments})"


def iter_features() -> Iterator[Feature]:
    yield Feature("inspect", ROW_COUNTS, "inspect FILE", build_call("inspect_tweets", "path"))
    for preset, row_counts in (("fast", (SMALL, LARGE)), ("best", (SMALL,))):
        python = build_call("train_classifier", f"path, 'new', overwrite=True, preset={preset!r}")
        yield Feature(f"train {preset}", row_counts, f"train FILE -o new --overwrite --preset {preset}", python)
    python = build_call("evaluate_classifier", "'fast', path")
    yield Feature("evaluate fast", (SMALL, LARGE), "evaluate fast FILE", python)
    for model in ("fast", "best", "int8"):
        python = LOAD_MODEL.format("TweetScorer", model), "model.predict(texts)"
        pipeline = LOAD_PIPELINE.format("text-classification", model), "model(texts, batch_size=64)"
        snippets = python, None if model == "int8" else pipeline
        yield Feature(f"predict {model}, typed", (SINGLE,), f"predict {model} TEXT", *snippets)
        yield Feature(f"predict {model}", ROW_COUNTS, f"predict {model} --input FILE --json", *snippets)
    load_scorer, load_writer = LOAD_MODEL.format("TweetScorer", "best"), LOAD_MODEL.format("TweetWriter", "lm")
    yield Feature("compare best", (SINGLE,), "compare best TEXT TEXT", (load_scorer, "model.compare(2 * texts)"))
    yield Feature("explain best", (SINGLE,), "explain best TEXT", (load_scorer, "model.explain(texts[0])"))
    load_advisor = LOAD_MODEL.format("TweetAdvisor", "best")
    yield Feature("similar best", (SINGLE,), "similar best TEXT", (load_advisor, "model.similar(texts[0])"))
    yield Feature("insights best", (SINGLE,), "insights best", (load_advisor, "model.insights()"))
    python = f"{load_advisor}; model.scorer", "model.improve(texts[0])"
    yield Feature("improve best", (SINGLE,), "improve best TEXT", python)
    python = build_call("update_classifier", "'fast', path, 'new', overwrite=True")
    yield Feature("update fast", (SMALL, LARGE), "update fast FILE -o new --overwrite", python)
    python = build_call("export_onnx", "'best', 'onnx', overwrite=True")
    yield Feature("export best", (SINGLE,), "export best -o onnx --overwrite", python)
    python = build_call("train_nnlm", "path, 'new-lm', overwrite=True")
    yield Feature("lm train", (SMALL,), "lm train FILE -o new-lm --overwrite", python)
    yield Feature("lm perplexity", ROW_COUNTS, "lm perplexity lm FILE", (load_writer, "model.perplexity(texts)"))
    yield Feature("lm suggest", (SINGLE,), "lm suggest lm TEXT", (load_writer, "model.suggest(texts[0])"))
    pipeline = LOAD_PIPELINE.format("text-generation", "lm"), "model('Come and')"
    yield Feature("lm generate", (SINGLE,), "lm generate lm", (load_writer, "model.generate()"), pipeline)


def time_feature(feature: Feature, row_count: int) -> str:
    """Return a table cell with the seconds that each interface takes on `row_count` posts."""
    path = f"{row_count}.jsonl"
    substitutions = {"FILE": path, "TEXT": "Good news: come and see our new puppy photos this weekend!"}
    costs = [measure_command(*CLI_COMMAND, *(substitutions.get(word, word) for word in feature.command.split()))]
    for setup, code in filter(None, (feature.python, feature.pipeline)):
        costs.append(measure_python(READ_INPUT + setup, code, path))
    return " / ".join(f"{seconds:.3g}" for seconds, _ in costs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="+", type=int, choices=ROW_COUNTS, default=ROW_COUNTS)
    row_counts, rows = parser.parse_args().rows, []
    with tempfile.TemporaryDirectory() as temp_directory, contextlib.chdir(temp_directory):
        # The training file has a different seed, because `evaluate` excludes posts that a model was trained on.
        write_posts(Path("training.jsonl"), 3_000, seed=1)
        for row_count in row_counts:
            write_posts(Path(f"{row_count}.jsonl"), row_count)
        for command in SETUP_COMMANDS:
            measure_command(*CLI_COMMAND, *command.split())
        for feature in iter_features():
            timings = (time_feature(feature, count) if count in feature.row_counts else "" for count in row_counts)
            rows.append([feature.name, *timings])
    print_table(["Seconds: command / Python / pipeline", *(f"{row_count:,}" for row_count in row_counts)], rows)


if __name__ == "__main__":
    main()
