"""The tables of the classifier benchmark, computed from its JSONL file of trial results."""

import json
from pathlib import Path
from statistics import fmean, geometric_mean
from typing import Any

import numpy as np

from scripts.benchmarks.markdown import print_table
from scripts.benchmarks.tasks import TWEETEVAL_TASKS
from tweet_models.evaluation.metrics import compute_calibration_error

type TrialResult = dict[str, Any]
DISPLAY_NAMES = {
    "max": "max",
    "best": "best",
    "fast": "fast",
    "frozen-mpnet": "Frozen MPNet",
    "frozen-minilm": "Frozen MiniLM",
    "minilm": "Tuned MiniLM",
    "tfidf": "TF-IDF",
    "fasttext": "fastText",
    "model2vec": "model2vec",
}
# These are the columns of the summary table, each with its format specification.
SUMMARY_FORMATS = {"AUC": ".4f", "±": ".4f", "Validation AUC": ".4f", "Pooled ECE": ".3f", "Training, s": ".2f"}
SUMMARY_FORMATS |= {"Peak memory, MB": ",.0f", "Size, MB": ".1f"}


def read_results(path: Path) -> dict[tuple[str, str, str], TrialResult]:
    """Return the latest result of each trial, keyed by task, model and setting."""
    results = map(json.loads, path.read_text().splitlines())
    return {(result["task"], result["model"], result["setting"]): result for result in results}


def summarize_models(results: list[TrialResult], suite: list[str]) -> dict[str, dict[str, float]]:
    """Return the summary row of each model that has a result for every task of `suite`."""
    selected = _select_best_settings(results)
    complete_models = [model for model in DISPLAY_NAMES if set(suite) <= set(selected.get(model, ()))]
    return {model: _aggregate_tasks([selected[model][task] for task in suite]) for model in complete_models}


def print_tables(results: list[TrialResult], suite: list[str]) -> None:
    """Print each task's scores, the summary of `suite`, and the gain of refitting where it was measured."""
    selected = _select_best_settings(results)
    models = [model for model in DISPLAY_NAMES if model in selected]

    def format_score(model: str, task: str) -> str:
        if (result := selected[model].get(task)) is None:
            return ""
        return f"{result['auc']:.3f}" if task in suite else f"{100 * (result['official'] or result['accuracy']):.1f}"

    tasks = [task for task in (*suite, "pairs", *TWEETEVAL_TASKS) if any(task in selected[model] for model in models)]
    task_rows = [[task, *(format_score(model, task) for model in models)] for task in tasks]
    print_table(["Task", *(DISPLAY_NAMES[model] for model in models)], task_rows)
    summary_rows = [
        [DISPLAY_NAMES[model], *(format(summary[column], spec) for column, spec in SUMMARY_FORMATS.items())]
        for model, summary in summarize_models(results, suite).items()
    ]
    print_table(["Likes suite", *SUMMARY_FORMATS], summary_rows)
    for model in models:
        if refits := [result for result in results if (result["model"], result["setting"]) == (model, "refit")]:
            before, after = (fmean(result[key] for result in refits) for key in ("auc_measured", "auc_refitted"))
            print(f"{model}: mean AUC of {len(refits)} timelines, refitted: from {before:.4f} to {after:.4f}")


def _select_best_settings(results: list[TrialResult]) -> dict[str, dict[str, TrialResult]]:
    """Return, by model and task, the result with the best validation AUC and the lowest costs of any setting."""
    selected: dict[str, dict[str, TrialResult]] = {}
    results = [result for result in results if result["setting"] != "refit"]
    for result in sorted(results, key=lambda result: result["validation_auc"]):
        model, task = result["model"], result["task"]
        trials = [trial for trial in results if (trial["model"], trial["task"]) == (model, task)]
        lowest_costs = {key: min(trial[key] for trial in trials) for key in ("train_seconds", "peak_mb")}
        selected.setdefault(model, {})[task] = result | lowest_costs
    return selected


def _aggregate_tasks(results: list[TrialResult]) -> dict[str, float]:
    """Compute the columns of `SUMMARY_FORMATS` from one model's results on several tasks."""
    probabilities, labels = (np.concatenate([result[key] for result in results]) for key in ("chances", "labels"))
    return {
        "AUC": fmean(result["auc"] for result in results),
        "±": float(np.linalg.norm([np.ptp(result["auc_interval"]) / 2 for result in results])) / len(results),
        "Validation AUC": fmean(result["validation_auc"] for result in results),
        "Pooled ECE": compute_calibration_error(np.column_stack([1 - probabilities, probabilities]), labels),
        "Training, s": geometric_mean(result["train_seconds"] for result in results),
        "Peak memory, MB": max(result["peak_mb"] for result in results),
        "Size, MB": geometric_mean(result["size_mb"] for result in results),
    }
