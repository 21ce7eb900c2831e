"""Digests that tie the files of a model directory to its config. This module does not import torch."""

import hashlib
import json
from pathlib import Path

from tokenizers import Tokenizer

from tweet_models.persistence.manifest import ArtifactFile, VocabularyDigest
from tweet_models.tokenization.tokenizer import load_backend_tokenizer

# A safetensors file starts with the length of its header, as a little-endian integer of this size.
HEADER_LENGTH_BYTES = 8
# The files besides the weights whose contents determine results. The card and the HTML report may be edited.
DIGESTED_FILES = (ArtifactFile.TOKENIZER, ArtifactFile.REPORT, ArtifactFile.TRAINING_DATA, ArtifactFile.NGRAMS)
# These keys of a report are not digested, so that repeating a run gives the same config.
TIMING_KEYS = ("seconds", "fit_seconds")


def compute_weights_digest(directory: Path) -> str | None:
    """Return the SHA-256 of the ONNX graph or else of the safetensors data, or None if there is neither.

    The digest ties the evaluation results in the config and the report to the weights that were evaluated.
    """
    is_onnx = (directory / ArtifactFile.ONNX).is_file()
    path = directory / (ArtifactFile.ONNX if is_onnx else ArtifactFile.WEIGHTS)
    if not path.is_file():
        return None
    with path.open("rb") as stream:
        if not is_onnx:  # The safetensors header is skipped, so only the tensors are hashed.
            header_length = int.from_bytes(stream.read(HEADER_LENGTH_BYTES), "little")
            stream.seek(min(HEADER_LENGTH_BYTES + header_length, path.stat().st_size))
        return hashlib.file_digest(stream, "sha256").hexdigest()


def compute_file_digest(path: Path) -> str:
    """Return the SHA-256 of a file. That of a report ignores its formatting, which git may change on Windows."""
    if path.name == ArtifactFile.REPORT.filename:
        report = {key: value for key, value in json.loads(path.read_bytes()).items() if key not in TIMING_KEYS}
        return hashlib.sha256(json.dumps(report, sort_keys=True).encode()).hexdigest()
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def compute_vocabulary_digest(tokenizer: Tokenizer) -> VocabularyDigest:
    """Identify the mapping of words to ids. Saving the tokenizer again or calling `add_tokens` preserves the result."""
    vocabulary = tokenizer.get_vocab(with_added_tokens=False)
    words = json.dumps(sorted(vocabulary, key=vocabulary.__getitem__))
    return VocabularyDigest(size=len(vocabulary), sha256=hashlib.sha256(words.encode()).hexdigest())


def record_digests(directory: Path, *, include_weights: bool = True) -> None:
    """Add the digests of a finished directory to its config. `include_weights` is false for unevaluated weights."""
    config_path = directory / ArtifactFile.CONFIG
    paths = [directory / file for file in DIGESTED_FILES]
    tokenizer = load_backend_tokenizer((directory / ArtifactFile.TOKENIZER).read_text(encoding="utf-8"))
    config = json.loads(config_path.read_bytes()) | {
        "weights_digest": compute_weights_digest(directory) if include_weights else None,
        "file_digests": {path.name: compute_file_digest(path) for path in paths if path.is_file()},
        "vocabulary_digest": compute_vocabulary_digest(tokenizer),
    }
    config_path.write_text(json.dumps(config, indent=2, sort_keys=True) + "\n")
