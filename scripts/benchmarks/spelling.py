"""Measure how accurately truecasing restores the case and spacing of held-out posts from their lowercase tokens."""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from tokenizers import Tokenizer

from scripts.benchmarks.markdown import print_table
from scripts.benchmarks.tasks import list_timeline_tasks
from tweet_models.arguments import LanguageModelOptions
from tweet_models.tokenization.tokenizer import PLACEHOLDER_TOKENS
from tweet_models.tokenization.truecasing import detokenize, iter_tokens, tokenize_words
from tweet_models.training.nnlm.data import Corpus
from tweet_models.training.nnlm.presets import NNLM_PRESETS


class TokenResult(NamedTuple):
    """The outcome of restoring one word or punctuation mark."""

    is_correct: bool  # Both its case and the spacing before it match the original.
    is_baseline_correct: bool  # The original is lowercase and follows a space.
    is_word: bool
    is_in_vocabulary: bool  # The language model can generate it.


def evaluate_tokens(tokenizer: Tokenizer, text: str) -> Iterator[TokenResult]:
    """Tokenize and restore `text`, and yield a result for each token except placeholders and line breaks."""
    words = tokenize_words(tokenizer, text)
    restored, offset = detokenize(tokenizer, words), 0
    for index, (word, token) in enumerate(zip(words, list(iter_tokens(tokenizer, text))[1:], strict=True)):
        has_space = restored[offset : offset + 1] == " "
        start = offset + has_space
        offset = start + len(word)
        if word in (*PLACEHOLDER_TOKENS, "\n"):
            continue
        is_caseless, starts_line = word.upper() == word, index == 0 or words[index - 1] == "\n"
        has_correct_case = is_caseless or restored[start:offset] == token.surface_form
        yield TokenResult(
            is_correct=has_correct_case and (starts_line or has_space != token.is_joined),
            is_baseline_correct=(is_caseless or word == token.surface_form) and (starts_line or not token.is_joined),
            is_word=any(map(str.isalnum, word)),
            is_in_vocabulary=bool(token.word),
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the directory that contains likes/ and languages/")
    parser.add_argument("--part", dest="split", choices=["validation", "test"], default="test")
    args = parser.parse_args()
    timeline_paths = [args.data / "likes" / task for task in list_timeline_tasks(args.data)]
    accuracies = {}
    for path in [*timeline_paths, *sorted((args.data / "languages").iterdir())]:
        corpus = Corpus.read(path, LanguageModelOptions(), NNLM_PRESETS["best"])
        results = [result for text in corpus.documents[args.split] for result in evaluate_tokens(corpus.backend, text)]
        word_results = [result for result in results if result.is_word]
        accuracies[f"{path.parent.name}/{path.name}"] = [
            np.mean([result.is_correct for result in results]),
            np.mean([result.is_correct for result in word_results]),
            np.mean([result.is_correct for result in word_results if result.is_in_vocabulary]),
            np.mean([result.is_baseline_correct for result in results]),
        ]
    accuracies["Mean"] = list(np.mean(list(accuracies.values()), axis=0))
    rows = ([name, *(f"{accuracy:.1%}" for accuracy in row)] for name, row in accuracies.items())
    print_table(["Export", "Words and marks", "Words", "Known words", "All, if left as they are"], rows)


if __name__ == "__main__":
    main()
