"""Measure the faithfulness and the latency of `explain` on the test split of a file."""

import argparse
import random
import timeit
from statistics import fmean

from tweet_models import TweetScorer, make_splits
from tweet_models.inference.outputs import WordEffect
from tweet_models.tokenization.tokenizer import encode_texts


def remove_words(text: str, words: list[WordEffect]) -> str:
    """Replace the span of each of `words` in `text` by a space."""
    for word in sorted(words, key=lambda word: -word["start"]):
        text = f"{text[: word['start']]} {text[word['end'] :]}"
    return text


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a classifier that was trained on FILE with --no-refit")
    parser.add_argument("file")
    args = parser.parse_args()
    scorer, rng = TweetScorer.from_pretrained(args.model), random.Random(0)
    texts = list(make_splits(args.file)["test"]["text"])[:300]

    top_drops, random_shifts = [], []
    for explanation in map(scorer.explain, texts):
        if len(words := explanation["words"]) >= 6:
            text, top_words = explanation["text"], sorted(words, key=lambda word: -word["effect"])[:3]
            predictions = scorer.predict([remove_words(text, top_words), remove_words(text, rng.sample(words, 3))])
            top_drops.append(explanation["chance"] - predictions[0]["probabilities"]["good"])
            random_shifts.append(abs(explanation["chance"] - predictions[1]["probabilities"]["good"]))
    print(
        f"Removing the top three words lowers the score by {fmean(top_drops):.3f}; "
        f"three at random move it by {fmean(random_shifts):.3f}."
    )

    draft = " ".join([word for text in texts for word in text.split() if word.isalpha()][:40])
    batch = encode_texts(
        scorer.tokenizer, [draft, *(remove_words(draft, [word]) for word in scorer.explain(draft)["words"])]
    )
    explain_seconds = min(timeit.repeat(lambda: scorer.explain(draft), number=1, repeat=10))
    forward_seconds = min(timeit.repeat(lambda: scorer.predictor.backend(batch), number=1, repeat=10))
    print(
        f"A 40-word draft takes {1000 * explain_seconds:.0f} ms to explain; "
        f"the forward pass alone takes {1000 * forward_seconds:.0f} ms."
    )


if __name__ == "__main__":
    main()
