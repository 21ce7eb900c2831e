"""Reproduce Table 1 of Bengio et al. (2003), and compare the presets with it and with a plain PyTorch loop."""

import argparse
import json
import multiprocessing
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn import functional as F

from scripts.benchmarks.classifier import get_peak_mb
from scripts.benchmarks.markdown import print_table
from tweet_models import NNLMConfig, NNLMForCausalLM, TweetWriter, train_nnlm
from tweet_models.arguments import Phase
from tweet_models.data.loading import iter_documents
from tweet_models.inference.generation import iter_token_chunks
from tweet_models.training.nnlm.data import WindowDataset, count_tokens

# The plain loop trains for this multiple of the time that one epoch of `best` takes.
TIME_BUDGET_MULTIPLIER = 5
PLAIN_BATCH_SIZE = 384
# Each run has a corpus, options for `train_nnlm`, and the published perplexities alone and mixed with n-grams.
RUNS: dict[str, tuple[str, dict[str, Any], str]] = {
    "paper": ("brown", {"preset": "paper"}, "268 / 257"),
    "paper-h0": ("brown", {"preset": "paper", "hidden": 0}, "310 / 272"),
    "paper-m30": ("brown", {"preset": "paper", "dim": 30}, "279 / 259"),
    "paper-n2-m30": ("brown", {"preset": "paper", "dim": 30, "context": 2}, "293 / 270"),
    "paper-h100-m30": ("brown", {"preset": "paper", "dim": 30, "hidden": 100, "direct": False}, "276 / 252"),
    "best": ("brown", {}, ""),
    "best-ptb": ("ptb", {}, "140.2"),
    "max": ("brown", {"preset": "max"}, ""),
    "max-ptb": ("ptb", {"preset": "max"}, "88.7"),
}


def train_on_corpus(corpus: Path, output_directory: Path, **options: Any) -> Any:
    """Train on the splits in the directory `corpus`, with its fixed vocabulary if it has one, and return the report."""
    vocab = str(corpus / "vocab.txt") if (corpus / "vocab.txt").exists() else None
    options |= {"validation": corpus / "valid.txt", "test": corpus / "test.txt"}
    return train_nnlm(corpus / "train.txt", output_directory, pretokenized=True, vocab=vocab, **options)


def compare_with_plain_loop(corpus: Path, output_directory: Path) -> dict[str, Any]:
    """Time one epoch of `best` up to its last step, then train a plain loop for a multiple of that time.

    The ratios in the result are test perplexities divided by that of the Kneser-Ney model.
    """
    timestamps = [time.perf_counter()]

    def record_timestamp(phase: Phase, fraction: float) -> None:
        if phase is Phase.TRAINING:
            timestamps.append(time.perf_counter())

    training_args = {"num_train_epochs": 1, "save_steps": 10**9}
    report = train_on_corpus(corpus, output_directory, training_args=training_args, progress=record_timestamp)
    epoch_seconds, ngram_perplexity = timestamps[-1] - timestamps[0], report["test"]["ngram"]
    tokenizer = TweetWriter.from_pretrained(output_directory).tokenizer
    token_ids = np.concatenate(list(iter_token_chunks(tokenizer, iter_documents(corpus / "train.txt"))))

    # The loop trains the paper's network in float32, with this package's optimizer and initial output bias.
    # Its learning rate decays linearly to 0 over the time budget.
    torch.manual_seed(0)
    model = NNLMForCausalLM(NNLMConfig(vocab_size=tokenizer.get_vocab_size()))
    dataset = WindowDataset(token_ids, model.config.window_size, seed=0, mask_rare_ngrams=False)
    token_counts = count_tokens(token_ids, model.config.vocab_size)
    model.lm_head.bias.data = (token_counts / token_counts.sum()).log()
    optimizer = torch.optim.AdamW(model.parameters(), betas=(0.9, 0.99), weight_decay=0.1, fused=True)
    order = np.concatenate([np.random.default_rng(epoch).permutation(len(dataset)) for epoch in range(20)])
    budget_seconds, start, example_count = TIME_BUDGET_MULTIPLIER * epoch_seconds, time.perf_counter(), 0
    while (elapsed_seconds := time.perf_counter() - start) < budget_seconds and example_count < len(order):
        optimizer.param_groups[0]["lr"] = 3e-3 * (1 - elapsed_seconds / budget_seconds)
        batch = dataset.get_batch(order[example_count : example_count + PLAIN_BATCH_SIZE])
        example_count += PLAIN_BATCH_SIZE
        F.cross_entropy(model(batch["input_ids"], logits_to_keep=1).logits[:, 0], batch["targets"][:, 0]).backward()
        optimizer.step()
        optimizer.zero_grad()
    plain_perplexity = TweetWriter(model, tokenizer).perplexity(iter_documents(corpus / "test.txt"))["neural"]
    return {
        "our_seconds": epoch_seconds,
        "our_ratio": report["test"]["neural"] / ngram_perplexity,
        "plain_seconds": elapsed_seconds,
        "plain_ratio": plain_perplexity / ngram_perplexity,
        "plain_epochs": example_count / len(dataset),
    }


def execute_run(args: argparse.Namespace, name: str) -> None:
    """Execute the run called `name`, and append its result to `args.results`."""
    with tempfile.TemporaryDirectory() as temp_directory:
        output_directory = Path(temp_directory, "model")
        if name == "race":
            result = compare_with_plain_loop(args.corpora / "brown", output_directory)
        else:
            corpus_name, options, _ = RUNS[name]
            report = train_on_corpus(args.corpora / corpus_name, output_directory, **options)
            result = {**report["test"], "seconds": report["seconds"], "peak_mb": get_peak_mb()}
            result["validation"] = report["training"]["validation"]
    with args.results.open("a") as stream:
        stream.write(json.dumps({"name": name} | result) + "\n")


def format_row(name: str, result: dict[str, Any]) -> list[Any]:
    perplexities = [f"{result[key]:.1f}" for key in ("neural", "perplexity", "ngram")]
    ratios = f"{result['neural'] / result['ngram']:.3f} / {result['perplexity'] / result['ngram']:.3f}"
    return [name, RUNS[name][2], *perplexities, ratios, round(result["seconds"]), round(result["peak_mb"])]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpora", type=Path, help="the directory that contains brown/ and ptb/")
    parser.add_argument("results", type=Path, help="the JSONL file to which finished runs are appended")
    parser.add_argument("--runs", nargs="*", choices=[*RUNS, "race"], default=[*RUNS, "race"])
    args = parser.parse_args()
    args.results.touch()
    for name in args.runs:
        process = multiprocessing.get_context("fork").Process(target=execute_run, args=(args, name))
        process.start()
        process.join()
    results = {result["name"]: result for result in map(json.loads, args.results.read_text().splitlines())}
    header = ["Run", "Published", "Alone", "Mixed", "Kneser-Ney", "Ratios", "Seconds", "Peak MB"]
    print_table(header, (format_row(name, results[name]) for name in RUNS if name in results))
    if "race" in results:
        print(results["race"])


if __name__ == "__main__":
    main()
