"""Fit the prior that is distributed with the package. model_cards/prior.md describes its contents and training data."""

import argparse
from pathlib import Path

from scripts.prior.corpus import Corpus
from scripts.prior.fitting import fit_prior
from tweet_models.initialization.backbone import LARGE_BACKBONES, SMALL_BACKBONES
from tweet_models.persistence.manifest import PRIOR_FILE


def main() -> None:
    """Fit the prior for each default backbone, save it, and print its size."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the directory that contains prior/ and pairs/")
    parser.add_argument("--output", type=Path, default=PRIOR_FILE, help="the safetensors file to write")
    args = parser.parse_args()
    prior = fit_prior(Corpus.read(args.data), [*SMALL_BACKBONES, LARGE_BACKBONES.english])
    prior.save(args.output)
    size_megabytes = args.output.stat().st_size / 1e6
    print(f"{len(prior.words):,} words, {len(prior.bigrams):,} bigrams, {size_megabytes:.1f} MB; {prior.zero_shot}")


if __name__ == "__main__":
    main()
