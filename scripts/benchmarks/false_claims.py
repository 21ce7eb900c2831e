"""Measure the false positive rate of `beats_chance`, by training on posts whose likes are shuffled."""

import argparse
import tempfile
from pathlib import Path

import numpy as np

from scripts.benchmarks.markdown import print_table
from tweet_models import load_tweets, train_classifier


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", type=Path, nargs="+", help="files of posts with likes")
    parser.add_argument("--preset", choices=["best", "fast"], default="fast")
    parser.add_argument("--seeds", type=int, default=60, help="the number of shuffles of each file")
    args = parser.parse_args()

    rows = []
    for file in args.files:
        posts, reports = load_tweets(file).to_pandas(), []
        for seed in range(args.seeds):
            shuffled = posts.assign(likes=np.random.default_rng(seed).permutation(posts["likes"]))
            with tempfile.TemporaryDirectory() as temp_directory:
                output_directory = Path(temp_directory, "model")
                reports.append(train_classifier(shuffled, output_directory, preset=args.preset, seed=seed, refit=False))
        false_positive_count = sum(bool(report["beats_chance"]) for report in reports)
        mean_auc = np.mean([report["test"]["auc"] for report in reports if report["test"]])
        rows.append([file.name, f"{false_positive_count} of {args.seeds}", f"{mean_auc:.3f}"])
    print_table([f"Shuffled likes, {args.preset}", "Claims of skill", "Mean test AUC"], rows)


if __name__ == "__main__":
    main()
