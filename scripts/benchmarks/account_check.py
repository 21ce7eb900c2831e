"""Measure how often `update` takes an export without author names for another account's."""

import argparse
import logging
from pathlib import Path

import numpy as np

from scripts.benchmarks.markdown import print_table
from tweet_models.arguments import DataOptions
from tweet_models.data.account_check import find_account_mismatch
from tweet_models.data.labeling import label_posts
from tweet_models.data.loading import load_data
from tweet_models.data.parsers.dates import SECONDS_PER_DAY
from tweet_models.data.table import PostTable

# The fractions of a timeline that serve as the old export.
CUT_FRACTIONS = (0.3, 0.6, 0.8)


def load_timeline(path: Path) -> PostTable:
    """Return the usable posts of one account in chronological order, without its name."""
    options = DataOptions(author_column="none")
    labeled = label_posts(load_data(path, options), options)
    return labeled.posts[labeled.is_kept].remove_placeholders().select_latest()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", type=Path, nargs="+", help="one account's timeline in each file")
    logging.disable(logging.WARNING)
    timelines = list(map(load_timeline, parser.parse_args().files))
    cuts = [(posts, int(fraction * len(posts))) for posts in timelines for fraction in CUT_FRACTIONS]
    year_seconds = 365 * SECONDS_PER_DAY
    trials = {
        "The same account's later posts": [(posts[:cut], posts[cut:]) for posts, cut in cuts],
        "Its next 30 posts": [(posts[:cut], posts[cut : cut + 30]) for posts, cut in cuts],
        "Its posts after a gap of a year": [
            (posts[:cut], posts[posts.timestamps > posts.timestamps[cut] + year_seconds]) for posts, cut in cuts
        ],
        "Another account": [(old, new) for old in timelines for new in timelines if new is not old],
    }
    rows = []
    for name, pairs in trials.items():
        is_refused = [find_account_mismatch(old, new) is not None for old, new in pairs if len(new)]
        rows.append([name, f"{len(is_refused):,}", f"{np.mean(is_refused):.1%}"])
    print_table(["The new export has", "Trials", "Refused"], rows)


if __name__ == "__main__":
    main()
