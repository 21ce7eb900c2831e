"""Measure the inference throughput and latency of the presets and the baselines on unseen raw texts.

Each model is trained on one timeline. The models then run in turn, for several rounds, on posts of the other
timelines. No model receives a post twice.
"""

import argparse
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from statistics import median

import numpy as np

from scripts.benchmarks import tables
from scripts.benchmarks.baselines import BASELINES
from scripts.benchmarks.baselines.common import PredictFunction
from scripts.benchmarks.markdown import print_table
from scripts.benchmarks.tasks import list_likes_tasks, list_timeline_tasks, load_task
from tweet_models import TweetScorer, export_onnx, train_classifier
from tweet_models.data.preparation import to_dataset_dict
from tweet_models.data.splitting import Splits

ROUND_COUNT, DRAFTS_PER_ROUND, TRAINING_POST_COUNT = 5, 10, 600
# A model's batch is sized to take about `SECONDS_PER_ROUND`, but has at least `MIN_BATCH_SIZE` posts.
SECONDS_PER_ROUND, MIN_BATCH_SIZE = 2, 200
# The frozen encoders are truncated at the layer that they select most often on the likes suite.
BASELINE_SETTINGS = {
    "frozen-mpnet": "8",
    "frozen-minilm": "4",
    "minilm": "1e-4",
    "tfidf": "ridge 3",
    "fasttext": "5 0.1 1 0",
    "model2vec": "10",
}
DISPLAY_NAMES = tables.DISPLAY_NAMES | {"best int8": "best, int8 ONNX", "minilm int8": "Tuned MiniLM, int8 ONNX"}


def train_models(splits: Splits, directory: Path) -> Iterator[tuple[str, PredictFunction]]:
    """Yield the name and the prediction function of every preset, baseline and int8 export."""
    for preset in ("max", "best", "fast"):
        train_classifier(to_dataset_dict(splits), directory / preset, preset=preset, refit=False)
        yield preset, TweetScorer.from_pretrained(directory / preset).logits
    onnx_directory = export_onnx(directory / "best", directory / "int8", int8=True)
    yield "best int8", TweetScorer.from_pretrained(onnx_directory).logits
    for name, setting in BASELINE_SETTINGS.items():
        baseline = BASELINES[name](splits, setting)
        yield name, baseline.predict
        if name == "minilm":
            yield "minilm int8", baseline.export_int8(directory)


def time_prediction(predict: PredictFunction, texts: list[str]) -> float:
    """Return the duration of `predict(texts)` in seconds."""
    start = time.perf_counter()
    predict(texts)
    return time.perf_counter() - start


def measure_speeds(models: dict[str, PredictFunction], texts: list[str]) -> dict[str, tuple[float, float]]:
    """Return each model's median throughput in posts per second, and its median latency for one draft in ms."""
    warmup, *rounds = (chunk.tolist() for chunk in np.array_split(np.array(texts, object), ROUND_COUNT + 1))
    warmup_throughputs = {
        name: MIN_BATCH_SIZE / time_prediction(models[name], warmup[:MIN_BATCH_SIZE]) for name in models
    }
    throughputs: dict[str, list[float]] = {name: [] for name in models}
    latencies_ms: dict[str, list[float]] = {name: [] for name in models}
    for posts in rounds:
        for name, predict in models.items():
            batch = posts[DRAFTS_PER_ROUND:][: max(round(SECONDS_PER_ROUND * warmup_throughputs[name]), MIN_BATCH_SIZE)]
            throughputs[name].append(len(batch) / time_prediction(predict, batch))
            latencies_ms[name] += [1000 * time_prediction(predict, [draft]) for draft in posts[:DRAFTS_PER_ROUND]]
    return {name: (median(throughputs[name]), median(latencies_ms[name])) for name in models}


def plot_auc_by_throughput(points: dict[str, tuple[float, float]], path: Path) -> None:
    """Save a scatter plot of each model's (throughput, AUC)."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 3.8), layout="constrained")
    axes = figure.subplots()
    for model, point in points.items():
        color = "#777" if model in BASELINES else "#2a7fd4"
        axes.plot(*point, "o", color=color)
        axes.annotate(DISPLAY_NAMES[model], point, (0, 7), textcoords="offset points", color=color, ha="center")
    axes.set(xscale="log", xlabel="Posts scored per second", ylabel="Mean test AUC, 17 tasks")
    axes.margins(0.12)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=130)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the directory that contains likes/")
    parser.add_argument("--plot", nargs=2, type=Path, metavar=("RESULTS", "IMAGE"), help="plot AUC against throughput")
    args = parser.parse_args()
    splits, *other_timelines = (load_task(args.data, task) for task in list_timeline_tasks(args.data))
    splits = replace(splits, train=splits.train.sample(TRAINING_POST_COUNT))
    texts = list(dict.fromkeys(text for timeline in other_timelines for text in timeline.all_posts.to_text_list()))
    texts = [texts[index] for index in np.random.default_rng(0).permutation(len(texts))]
    with tempfile.TemporaryDirectory() as temp_directory:
        speeds = measure_speeds(dict(train_models(splits, Path(temp_directory))), texts)
    rows = ([DISPLAY_NAMES[name], f"{rate:,.0f}", f"{latency_ms:.2f}"] for name, (rate, latency_ms) in speeds.items())
    print_table(["Scoring", "Posts a second", "One draft, ms"], rows)
    if args.plot:
        results_path, image_path = args.plot
        summaries = tables.summarize_models([*tables.read_results(results_path).values()], list_likes_tasks(args.data))
        plot_auc_by_throughput({model: (speeds[model][0], summaries[model]["AUC"]) for model in summaries}, image_path)


if __name__ == "__main__":
    main()
