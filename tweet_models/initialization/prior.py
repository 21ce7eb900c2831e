"""The cross-account prior: linear weights that were fitted on many accounts.

It has two components. The timeline component predicts which posts do well within an account, and the wording
component predicts which of two wordings of a message wins. `scripts/fit_prior.py` fits it, and
`model_cards/prior.md` describes it. The string keys in this module are the file format of `prior.safetensors`.
"""

import json
from dataclasses import astuple, dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import torch
from safetensors import safe_open
from safetensors.numpy import load_file, save_file
from scipy import sparse

from tweet_models.initialization.backbone import PretrainedBackbone
from tweet_models.initialization.conversion import Pruning
from tweet_models.models.modeling_tweet_transformer import NgramLinear
from tweet_models.persistence.manifest import PRIOR_FILE
from tweet_models.tokenization.tokenizer import UNK_ID

# With this many hash buckets per bigram of the prior, few of a draft's other bigrams collide with one.
BUCKETS_PER_BIGRAM = 16
# The saved key of each `ZeroShotConfig` field, in order.
ZERO_SHOT_KEYS = ("source", "shares", "bias", "win_slope")


class LinearWeights(NamedTuple):
    """The weights of several scores, each linear in a classifier's n-gram features and pooled encoder output."""

    ngram: sparse.csr_array  # (scores, rows of the n-gram linear layer)
    head: np.ndarray  # (scores, hidden size), or (scores, 0) if the scores do not use the encoder


class AlignedPrior(NamedTuple):
    """The prior, mapped to the vocabulary and hash buckets of one classifier."""

    components: LinearWeights  # the timeline component, then the wording component
    principal_components: LinearWeights  # of the difference between two wordings of a message


@dataclass(frozen=True)
class ZeroShotConfig:
    """How the prior scores without training data, as calibrated on held-out accounts."""

    backbone_spec: tuple[str, int, float]  # the fields of the `BackboneSpec` that it runs on
    coefficients: list[float]  # the coefficients of the two components
    bias: float
    pairwise_scale: float  # the Bradley-Terry scale


@dataclass(frozen=True, eq=False)
class EncoderFit:
    """The prior as fitted jointly with a head on one truncated and pruned backbone."""

    fingerprint: str  # `PretrainedBackbone.fingerprint`
    pruning: Pruning  # The head is valid only for an encoder that keeps the same units.
    components: np.ndarray  # (2, words + bigrams + hidden size)
    principal_components: np.ndarray  # (principal components, hidden size)

    def to_tensors(self) -> dict[str, np.ndarray]:
        """Return the arrays to save, with the fingerprint as the prefix of their keys."""
        return {
            f"{self.fingerprint}.kept_units": self.pruning.kept_units.numpy().astype(np.int16),
            f"{self.fingerprint}.unit_means": self.pruning.mean_activations.numpy(),
            f"{self.fingerprint}.parts": self.components.astype(np.float16),
            f"{self.fingerprint}.directions": self.principal_components.astype(np.float16),
        }

    @classmethod
    def from_tensors(cls, fingerprint: str, tensors: dict[str, np.ndarray]) -> Self:
        """Read the fit for `fingerprint` from the tensors of a prior file."""
        kept_units, mean_activations, components, principal_components = (
            tensors[f"{fingerprint}.{key}"] for key in ("kept_units", "unit_means", "parts", "directions")
        )
        pruning = Pruning(torch.tensor(kept_units).long(), torch.tensor(mean_activations))
        return cls(fingerprint, pruning, components.astype(np.float32), principal_components.astype(np.float32))


@dataclass(frozen=True, eq=False)
class Prior:
    """The contents of a prior file. Its features are `words` followed by `bigrams`."""

    words: list[str]  # The special tokens come first. Any other word takes the weights of the unknown token.
    bigrams: np.ndarray  # (bigrams, 3): two indices into `words`, and the distance between the two words
    components: np.ndarray  # (2, features): the components, as fitted without an encoder
    principal_components: np.ndarray  # (principal components, features)
    encoder_fits: list[EncoderFit]
    zero_shot: ZeroShotConfig

    @property
    def bucket_count(self) -> int:
        """The number of hash buckets that a classifier adds for the prior's bigrams."""
        return BUCKETS_PER_BIGRAM * len(self.bigrams)

    def find_encoder_fit(self, backbone: PretrainedBackbone) -> EncoderFit | None:
        """Return the fit for exactly this backbone's weights, truncation and pruning, if there is one."""
        return next((fit for fit in self.encoder_fits if fit.fingerprint == backbone.fingerprint), None)

    def align_to_vocabulary(
        self, words: list[str], ngram_layer: NgramLinear, backbone: PretrainedBackbone | None
    ) -> AlignedPrior:
        """Map the prior to a classifier whose vocabulary `words` includes all of the prior's words."""
        feature_map = self._build_feature_map(words, ngram_layer)
        fit = self.find_encoder_fit(backbone) if backbone else None
        ngram_weights, head_weights = np.hsplit(fit.components if fit else self.components, [feature_map.shape[0]])
        principal_ngram_weights = self.principal_components.copy()
        # The unknown token's weight would be copied to every other word, making each ridge fit four times slower.
        principal_ngram_weights[:, UNK_ID] = 0
        principal_head_weights = fit.principal_components if fit else principal_ngram_weights[:, :0]
        return AlignedPrior(
            LinearWeights(sparse.csr_array(ngram_weights) @ feature_map, head_weights),
            LinearWeights(sparse.csr_array(principal_ngram_weights) @ feature_map, principal_head_weights),
        )

    def _build_feature_map(self, words: list[str], ngram_layer: NgramLinear) -> sparse.csr_array:
        """Return the indicator matrix (prior features, rows of `ngram_layer`) of the rows that each feature sets."""
        prior_ids = {word: index for index, word in enumerate(self.words)}
        word_features = np.array([prior_ids.get(word, UNK_ID) for word in words])
        model_ids = {word: index for index, word in enumerate(words)}
        token_ids = torch.tensor([model_ids[word] for word in self.words])
        first, second, distance = torch.from_numpy(self.bigrams).long().T
        bigram_keys = ngram_layer.compute_bigram_keys(token_ids[first], token_ids[second], distance)
        features = np.r_[word_features, len(self.words) + np.arange(len(self.bigrams))]
        rows = np.r_[
            ngram_layer.bucket_count + np.arange(len(words)), ngram_layer.hash_bigram_keys(bigram_keys).numpy()
        ]
        shape = len(self.words) + len(self.bigrams), len(ngram_layer.weight)
        return sparse.csr_array((np.ones(len(rows), np.float32), (features, rows)), shape)

    def save(self, path: Path) -> None:
        """Write a safetensors file, with float16 weights and only the nonzero principal component columns."""
        nonzero_columns = np.flatnonzero(self.principal_components.any(axis=0))
        tensors = {
            "bigrams": self.bigrams.astype(np.int32),
            "parts": self.components.astype(np.float16),
            "direction_columns": nonzero_columns.astype(np.int32),
            "direction_values": self.principal_components[:, nonzero_columns].astype(np.float16),
        }
        for fit in self.encoder_fits:
            tensors |= fit.to_tensors()
        metadata = {
            "words": self.words,
            "fingerprints": [fit.fingerprint for fit in self.encoder_fits],
            "standalone": dict(zip(ZERO_SHOT_KEYS, astuple(self.zero_shot), strict=True)),
        }
        contiguous_tensors = {key: np.ascontiguousarray(tensor) for key, tensor in tensors.items()}
        save_file(contiguous_tensors, path, {"about": json.dumps(metadata)})

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read a file that `save` wrote."""
        with safe_open(path, "numpy") as file:
            metadata = json.loads(file.metadata()["about"])
        tensors = load_file(path)
        components, nonzero_values = tensors["parts"].astype(np.float32), tensors["direction_values"]
        principal_components = np.zeros((len(nonzero_values), components.shape[1]), np.float32)
        principal_components[:, tensors["direction_columns"]] = nonzero_values
        fits = [EncoderFit.from_tensors(fingerprint, tensors) for fingerprint in metadata["fingerprints"]]
        zero_shot = ZeroShotConfig(*(metadata["standalone"][key] for key in ZERO_SHOT_KEYS))
        return cls(metadata["words"], tensors["bigrams"], components, principal_components, fits, zero_shot)


@cache
def load_builtin_prior() -> Prior:
    """Load the prior that ships with the package, once per process."""
    return Prior.load(PRIOR_FILE)
