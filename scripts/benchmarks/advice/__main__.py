"""Evaluate likes forecasts, updates, insights and rewrites on the timelines, and measure the advisor's latency."""

import argparse
import json
import random
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, median

import numpy as np

from scripts.benchmarks.advice.backtest import Backtest
from scripts.benchmarks.advice.insights import INJECTED_SUFFIXES, MAX_POST_COUNT, run_injection_trials, run_null_trials
from scripts.benchmarks.advice.rewrites import RewriteResult, evaluate_rewrites
from scripts.benchmarks.markdown import print_table
from scripts.benchmarks.tasks import list_timeline_tasks, load_task, split_without_test
from tweet_models import TweetAdvisor, load_tweets, train_classifier
from tweet_models.arguments import ClassifierPresetName, DataOptions
from tweet_models.data.preparation import prepare_splits

TRIALS_PER_TIMELINE = 50


@dataclass(frozen=True)
class AdviceBenchmark:
    """The settings of a run. Each `report_NAME` method prints the tables of `--tables NAME`."""

    data_directory: Path
    preset: ClassifierPresetName
    split: str  # the split that is evaluated
    temp_directory: Path
    sample_path: Path | None  # the file to which the rewrites are written, if any

    def report_periods(self) -> None:
        """Print the quality of the 80% intervals of likes, and the AUC before and after an update."""
        interval_metrics, aucs, known_fraction = [], [], 0.8 if self.split == "test" else 0.64
        for index, task in enumerate(list_timeline_tasks(self.data_directory)):
            path, output_directory = self.data_directory / "likes" / task, self.temp_directory / f"period-{index}"
            backtest = Backtest(path, known_fraction, self.preset, output_directory)
            interval_metrics.append(backtest.evaluate_intervals())
            aucs.append(backtest.evaluate_update())
        model_metrics, baseline_metrics = np.transpose(interval_metrics, (1, 2, 0))  # each is (2, timelines)
        rows = []
        for name, (coverages, scores) in (("Ours", model_metrics), ("The last 100 posts'", baseline_metrics)):
            coverage_range, ratios = f"{coverages.min():.0%} to {coverages.max():.0%}", scores / baseline_metrics[1]
            rows.append(
                [name, f"{coverages.mean():.1%}", coverage_range, f"{scores.mean():.3f}", f"{ratios.mean():.3f}"]
            )
        print_table(["80% range", "Covers", "By timeline", "Interval score", "Mean ratio"], rows)
        largest_gap = np.abs(np.diff(aucs)[:, 1]).max()  # between the updated and the retrained model
        auc_row = ["AUC", *(f"{auc:.4f}" for auc in (*np.mean(aucs, axis=0), largest_gap))]
        print_table(["", "Old model", "Updated", "Trained on everything", "Largest gap"], [auc_row])

    def report_insights(self) -> None:
        """Print the false positive rate on shuffled likes, and the power and coverage for an injected effect."""
        paths = [self.data_directory / "likes" / task for task in list_timeline_tasks(self.data_directory)]
        timelines = [prepare_splits(path, DataOptions()) for path in paths]
        has_findings = [outcome for splits in timelines for outcome in run_null_trials(splits, TRIALS_PER_TIMELINE)]
        rows = [["Shuffled likes", str(len(has_findings)), f"{fmean(has_findings):.1%}", ""]]
        is_large = np.array([splits.row_count >= MAX_POST_COUNT for splits in timelines])
        for name in INJECTED_SUFFIXES:
            outcomes = np.array([list(run_injection_trials(splits, name, TRIALS_PER_TIMELINE)) for splits in timelines])
            for size_label, subset in (("2,000 posts", outcomes[is_large]), ("fewer", outcomes[~is_large])):
                rates = (f"{rate:.1%}" for rate in subset.mean(axis=(0, 1)))
                rows.append([f"{name}, in {size_label}", str(TRIALS_PER_TIMELINE * len(subset)), *rates])
        print_table(["Insights", "Runs", "Found", "With the truth in its interval"], rows)

    def report_rewrites(self) -> None:
        """Print how often a rewrite is offered, and how often an independent judge model prefers it."""
        results: list[RewriteResult] = []
        for index, task in enumerate(list_timeline_tasks(self.data_directory)):
            splits = load_task(self.data_directory, task)
            splits = splits if self.split == "test" else split_without_test(splits)
            results += evaluate_rewrites(splits, self.preset, self.temp_directory / f"half-{index}")
        rewritten = [result for result in results if result.rewrite]
        row = [
            f"{len(results):,}",
            f"{len(rewritten) / len(results):.1%}",
            f"{fmean(result.judge_margin > 0 for result in rewritten if result.judge_margin):.1%}",
            f"{fmean(result.win_probability for result in rewritten):.1%}",
            str(sum(result.changes_fact for result in rewritten)),
        ]
        print_table(["Weak posts", "Offered", "The judge agrees", "Mean win chance", "Facts changed"], [row])
        if self.sample_path:
            shuffled = random.Random(0).sample(rewritten, len(rewritten))
            self.sample_path.write_text("".join(json.dumps(result.to_dict()) + "\n" for result in shuffled))

    def report_speed(self) -> None:
        """Print the latency of `similar` and `improve` for unseen drafts, on a model of many accounts' real posts."""
        data, output_directory = self.data_directory, self.temp_directory / "large"
        files = [*data.glob("prior/*"), *data.glob("likes/accounts/*"), data / "likes/trump_archive"]
        drafts = list(load_tweets(data / "likes/ropensci")["text"][:50])
        report = train_classifier(files, output_directory, preset=self.preset, refit=False)
        advisor, rows = TweetAdvisor.from_pretrained(output_directory), []
        advisor.scorer.logits("This call loads the weights.")
        for method in (advisor.similar, advisor.improve):
            first, *later = (_measure_latency_ms(method, draft) for draft in drafts)
            rows.append([method.__name__, *(f"{latency:,.0f}" for latency in (first, median(later), max(later)))])
        print_table([f"Milliseconds, {report['data']['kept']:,} posts", "First call", "Median", "Slowest"], rows)


def _measure_latency_ms(method: Callable[[str], object], draft: str) -> float:
    start = time.perf_counter()
    method(draft)
    return 1000 * (time.perf_counter() - start)


def main() -> None:
    tables = ["periods", "insights", "rewrites", "speed"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the directory that contains likes/ and prior/")
    parser.add_argument("--tables", nargs="+", choices=tables, default=tables)
    parser.add_argument("--preset", choices=["max", "best", "fast"], default="best")
    parser.add_argument("--part", choices=["validation", "test"], default="test", help="use validation for tuning")
    parser.add_argument("--sample", type=Path, help="the JSONL file to which the rewrites are written in random order")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as temp_directory:
        benchmark = AdviceBenchmark(args.data, args.preset, args.part, Path(temp_directory), args.sample)
        for table in args.tables:
            getattr(benchmark, f"report_{table}")()


if __name__ == "__main__":
    main()
