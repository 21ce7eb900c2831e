"""Evaluate single-timeline models: sensitivity to wording, learning curves, attachments and other languages."""

import argparse
import tempfile
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from pathlib import Path
from statistics import fmean

import numpy as np

from scripts.benchmarks.baselines.common import compute_validation_auc
from scripts.benchmarks.baselines.linear import Tfidf
from scripts.benchmarks.markdown import print_table
from scripts.benchmarks.tasks import list_timeline_tasks, load_task
from scripts.benchmarks.timelines.metrics import TimelineMetrics, compute_same_attachment_auc
from tweet_models import TweetScorer, train_classifier
from tweet_models.arguments import ClassifierPresetName, DataOptions
from tweet_models.data.labeling import label_posts
from tweet_models.data.loading import load_data
from tweet_models.data.preparation import prepare_splits, to_dataset_dict
from tweet_models.data.schema.attachments import insert_placeholders
from tweet_models.data.splitting import Splits, split_posts
from tweet_models.data.table import LabeledPosts
from tweet_models.evaluation.evaluator import compute_row_logits
from tweet_models.evaluation.metrics import compute_auc_from_logits, compute_calibration_error

# The learning curves use these numbers of the latest training posts, with unchanged held-out splits.
TRAINING_SIZES = (20, 100, 500)


@dataclass(frozen=True)
class TimelineBenchmark:
    """The settings of a run. Each `report_NAME` method prints the table of `--tables NAME`."""

    data_directory: Path
    presets: list[ClassifierPresetName]
    split: str  # the split that is evaluated

    @cached_property
    def timelines(self) -> list[Splits]:
        return [load_task(self.data_directory, task) for task in list_timeline_tasks(self.data_directory)]

    def report_wording(self) -> None:
        """Print AUCs and pairwise accuracies of each preset with and without the prior, and of `general`."""
        pairs, rows = load_task(self.data_directory, "pairs").by_name[self.split], []

        def evaluate_scorer(scorer: TweetScorer, splits: Splits) -> TimelineMetrics:
            return TimelineMetrics.from_scorer(scorer, splits.by_name[self.split], pairs)

        for preset, prior in product(self.presets, (True, False)):
            metrics = [evaluate_scorer(train_scorer(splits, preset, prior), splits) for splits in self.timelines]
            rows.append([preset if prior else f"{preset}, no prior", *summarize_metrics(metrics)])
        general = TweetScorer.from_pretrained("general")
        rows.append(["general", *summarize_metrics([evaluate_scorer(general, splits) for splits in self.timelines])])
        columns = ["AUC", "Same attachments", "Tan's pairs", "Rewordings", "Their mean win chance"]
        print_table(["Model", *columns, "ECE of win chances", "Unlike"], rows)

    def report_curves(self) -> None:
        """Print the mean AUC for each of `TRAINING_SIZES`, with and without the prior."""
        rows = []
        for preset, prior in product(self.presets, (True, False)):
            row = [preset if prior else f"{preset}, no prior"]
            for size in TRAINING_SIZES:
                truncated = [replace(splits, train=splits.train.select_latest(size)) for splits in self.timelines]
                row.append(f"{fmean(self._evaluate_preset(splits, preset, prior) for splits in truncated):.3f}")
            rows.append(row)
        print_table(["Training posts", *(f"{size:,}" for size in TRAINING_SIZES)], rows)

    def report_media(self) -> None:
        """Print the mean AUC of models that are trained without and with attachment metadata."""
        files = sorted([*self.data_directory.glob("media/*"), *self.data_directory.glob("languages/*")])
        suite, rows = [variants for file in files if (variants := load_attachment_variants(file))], []
        for preset in self.presets:
            aucs = np.zeros((len(suite), 2, 2))  # (files, overall or same-attachment AUC, without or with metadata)
            for file_index, variants in enumerate(suite):
                texts_with_placeholders = variants[1].by_name[self.split].to_text_list()
                for variant, splits in enumerate(variants):
                    posts = splits.by_name[self.split]
                    logits = compute_row_logits(train_scorer(splits, preset).predictor, posts)
                    aucs[file_index, 0, variant] = compute_auc_from_logits(logits, posts.targets.class_ids)
                    aucs[file_index, 1, variant] = compute_same_attachment_auc(posts, logits, texts_with_placeholders)
            rows.append([preset, *(f"{auc:.4f}" for auc in aucs.mean(axis=0).ravel())])
        print_table(["Media suite", "Not told", "Told", "Same attachments, not told", "Told"], rows)

    def report_languages(self) -> None:
        """Print the AUC of each preset and of TF-IDF on each file in `languages/`."""
        aucs_by_name = {}
        for file in sorted(self.data_directory.glob("languages/*")):
            splits = prepare_splits(file, DataOptions()).remove_temporal_leakage()
            preset_aucs = [self._evaluate_preset(splits, preset, prior=True) for preset in self.presets]
            aucs_by_name[file.name.split(".")[0]] = [*preset_aucs, self._evaluate_tfidf(splits)]
        aucs_by_name["Mean"] = np.mean(list(aucs_by_name.values()), axis=0).tolist()
        rows = ([name, *(f"{auc:.4f}" for auc in aucs)] for name, aucs in aucs_by_name.items())
        print_table(["Language suite", *self.presets, "TF-IDF"], rows)

    def _evaluate_tfidf(self, splits: Splits) -> float:
        """Return the AUC of the TF-IDF baseline with the setting that has the best validation AUC."""
        models, posts = (Tfidf(splits, setting) for setting in Tfidf.SETTINGS), splits.by_name[self.split]
        best_model = max(models, key=lambda model: compute_validation_auc(model.predict, splits))
        return compute_auc_from_logits(best_model.predict(posts.to_text_list()), posts.targets.class_ids)

    def _evaluate_preset(self, splits: Splits, preset: ClassifierPresetName, prior: bool) -> float:
        """Train a classifier and return its AUC."""
        scorer, posts = train_scorer(splits, preset, prior), splits.by_name[self.split]
        return compute_auc_from_logits(compute_row_logits(scorer.predictor, posts), posts.targets.class_ids)


def train_scorer(splits: Splits, preset: ClassifierPresetName, prior: bool = True) -> TweetScorer:
    with tempfile.TemporaryDirectory() as temp_directory:
        output_directory = Path(temp_directory, "model")
        train_classifier(to_dataset_dict(splits), output_directory, preset=preset, prior=prior, refit=False)
        return TweetScorer.from_pretrained(output_directory)


def load_attachment_variants(file: Path) -> tuple[Splits, Splits] | None:
    """Return the same splits without and with attachment placeholders, or None if `file` has no such metadata."""
    data, options = load_data(file, DataOptions()), DataOptions()
    rule = label_posts(data, options).rule
    if not rule.has_attachment_metadata:
        return None
    labeled = label_posts(data, options, rule=replace(rule, attachment_kinds=(), has_attachment_metadata=False))
    splits = split_posts(labeled, options.seed).remove_temporal_leakage()

    def add_placeholders(posts: LabeledPosts) -> LabeledPosts:
        return replace(posts, texts=insert_placeholders(posts.texts, posts.attachments, rule.attachment_kinds))

    train, validation, test = map(add_placeholders, splits.by_name.values())
    return splits, Splits(train, validation, test, rule, splits.dropped)


def summarize_metrics(timelines: list[TimelineMetrics]) -> list[str]:
    """Format a row of the wording table. AUCs and accuracy are averaged, while comparisons and posts are pooled."""
    paraphrases = np.array([comparison for metrics in timelines for comparison in metrics.paraphrase_comparisons])
    random_pairs = np.array([comparison for metrics in timelines for comparison in metrics.random_comparisons])
    probabilities, is_correct = random_pairs.T
    return [
        f"{fmean(metrics.auc for metrics in timelines):.4f}",
        f"{fmean(metrics.same_attachment_auc for metrics in timelines):.4f}",
        f"{fmean(metrics.pair_accuracy for metrics in timelines):.2%}",
        f"{paraphrases[:, 1].mean():.1%} of {len(paraphrases)}",
        f"{paraphrases[:, 0].mean():.1%}",
        f"{compute_calibration_error(np.column_stack([1 - probabilities, probabilities]), is_correct):.3f}",
        f"{fmean(flag for metrics in timelines for flag in metrics.is_out_of_distribution):.1%}",
    ]


def main() -> None:
    tables = ["wording", "curves", "media", "languages"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the directory that contains likes/, pairs/, media/ and languages/")
    parser.add_argument("--tables", nargs="+", choices=tables, default=tables)
    parser.add_argument("--presets", nargs="+", choices=["max", "best", "fast"], default=["best", "fast"])
    parser.add_argument("--part", choices=["validation", "test"], default="test", help="use validation for tuning")
    args = parser.parse_args()
    benchmark = TimelineBenchmark(args.data, args.presets, args.part)
    for table in args.tables:
        getattr(benchmark, f"report_{table}")()


if __name__ == "__main__":
    main()
