"""Benchmark the classifier presets and the baselines on the same splits, thread count and machine.

A trial is a task, a model and one of its settings. Each model runs each task in a separate process and appends
its trials to RESULTS, so a run can be interrupted or limited to one task without repeating the slow baselines.
"""

import argparse
import json
import multiprocessing
import resource
import tempfile
import time
from pathlib import Path
from typing import cast

import numpy as np

from scripts.benchmarks.baselines import BASELINES
from scripts.benchmarks.baselines.common import PredictFunction, enable_bfloat16
from scripts.benchmarks.tables import TrialResult, print_tables, read_results
from scripts.benchmarks.tasks import (
    TWEETEVAL_TASKS,
    compute_official_score,
    list_likes_tasks,
    load_task,
    split_without_test,
)
from tweet_models import TweetScorer, train_classifier
from tweet_models.arguments import ClassifierPresetName
from tweet_models.data.preparation import to_dataset_dict
from tweet_models.data.splitting import Splits
from tweet_models.evaluation.calibration import Calibration
from tweet_models.evaluation.metrics import compute_auc_from_logits, compute_classification_metrics
from tweet_models.inference.backends import softmax

MODELS = ["max", "best", "fast", *BASELINES]


def run_trials(args: argparse.Namespace, task: str, model: str, settings: list[str]) -> None:
    """Run `model` on `task` with each of `settings`, and append each result to `args.results`."""
    splits = load_task(args.data, task)
    for setting in settings:
        if model in BASELINES:
            metrics = run_baseline_trial(splits, task, model, setting)
        elif setting == "refit" and splits.rule.split_strategy != "time":
            continue
        else:
            run_trial = run_refit_trial if setting == "refit" else run_preset_trial
            with tempfile.TemporaryDirectory() as temp_directory:
                metrics = run_trial(splits, task, cast(ClassifierPresetName, model), Path(temp_directory))
        with args.results.open("a") as stream:
            stream.write(json.dumps({"task": task, "model": model, "setting": setting} | metrics) + "\n")
        rounded = {key: round(value, 4) for key, value in metrics.items() if isinstance(value, float)}
        print(task, model, setting, rounded, flush=True)


def run_preset_trial(splits: Splits, task: str, preset: ClassifierPresetName, directory: Path) -> TrialResult:
    """Train a preset without refitting, and return its costs and test metrics."""
    report = train_classifier(to_dataset_dict(splits), directory / "model", preset=preset, refit=False)
    costs = {"train_seconds": report["fit_seconds"], "total_seconds": report["seconds"], "peak_mb": get_peak_mb()}
    metrics = evaluate_model(TweetScorer.from_pretrained(directory / "model").logits, splits, task)
    size_mb = (directory / "model/model.safetensors").stat().st_size / 1e6
    return costs | metrics | {"size_mb": size_mb, "beats_chance": report["beats_chance"]}


def run_baseline_trial(splits: Splits, task: str, model: str, setting: str) -> TrialResult:
    """Fit a baseline with one setting, and return its costs and calibrated test metrics."""
    start = time.perf_counter()
    baseline = BASELINES[model](splits, setting)
    seconds = time.perf_counter() - start
    costs = {"train_seconds": seconds, "peak_mb": get_peak_mb(), "size_mb": baseline.count_bytes() / 1e6}
    with enable_bfloat16():  # Training and validation use this precision too. speed.py measures inference speed.
        metrics = evaluate_model(baseline.predict, splits, task, calibrate=True)
    return costs | metrics | {"layer": getattr(baseline, "layer", None)}


def run_refit_trial(splits: Splits, task: str, preset: ClassifierPresetName, directory: Path) -> TrialResult:
    """Train on the oldest 80% of a timeline without and with refitting, and return both AUCs on the remainder."""
    result = {}
    for key, refit in (("auc_measured", False), ("auc_refitted", True)):
        train_classifier(to_dataset_dict(split_without_test(splits)), directory / key, preset=preset, refit=refit)
        result[key] = evaluate_model(TweetScorer.from_pretrained(directory / key).logits, splits, task)["auc"]
    return result


def evaluate_model(predict: PredictFunction, splits: Splits, task: str, *, calibrate: bool = False) -> TrialResult:
    """Return test metrics and predictions. With `calibrate`, the logits are calibrated on the validation split."""
    validation, test = splits.by_name["validation"], splits.by_name["test"]
    validation_labels, labels = validation.targets.class_ids, test.targets.class_ids
    validation_logits = validation.layout.reduce_to_rows(predict(validation.to_text_list()))
    logits = test.layout.reduce_to_rows(predict(test.to_text_list()))
    probabilities = softmax(Calibration.fit(validation_logits, validation_labels)(logits) if calibrate else logits)
    return {
        **compute_classification_metrics(probabilities, labels),
        "validation_auc": compute_auc_from_logits(validation_logits, validation_labels),
        "official": compute_official_score(task, probabilities, labels),
        "chances": np.round(probabilities[:, 1], 4).tolist(),
        "labels": labels.tolist(),
    }


def get_peak_mb() -> float:
    """Return the peak resident memory of this process in megabytes."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the directory that contains likes/, pairs/ and tweeteval/")
    parser.add_argument("results", type=Path, help="the JSONL file to which finished trials are appended")
    parser.add_argument("--tasks", nargs="*", help="default: all; with an empty list, only the tables are printed")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument("--settings", nargs="+", help="run only these settings of a baseline")
    parser.add_argument("--again", action="store_true", help="repeat trials that are already in RESULTS")
    parser.add_argument("--refit", action="store_true", help="measure the AUC gain of refitting, on timelines")
    args = parser.parse_args()

    args.results.touch()
    finished = set() if args.again else set(read_results(args.results))
    likes_tasks, fork_context = list_likes_tasks(args.data), multiprocessing.get_context("fork")
    for task in [*likes_tasks, "pairs", *TWEETEVAL_TASKS] if args.tasks is None else args.tasks:
        for model in args.models:
            defaults = BASELINES[model].SETTINGS if model in BASELINES else ["refit" if args.refit else "default"]
            if settings := [setting for setting in args.settings or defaults if (task, model, setting) not in finished]:
                # The fork follows the imports and precedes any thread, so neither affects a trial's measurements.
                process = fork_context.Process(target=run_trials, args=(args, task, model, settings))
                process.start()
                process.join()
    print_tables(list(read_results(args.results).values()), likes_tasks)


if __name__ == "__main__":
    main()
