"""PyTorch and ONNX Runtime backends that compute a classifier's logits, and the activations applied to them.

Each backend imports only its own runtime. Texts are batched by length to minimize padding. The activations are
written in NumPy because importing SciPy would slow the start of an ONNX export.
"""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from tokenizers import Tokenizer

from tweet_models.arguments import DeviceName
from tweet_models.exceptions import Message, Parameter, UserError, require_extra
from tweet_models.persistence.manifest import ArtifactFile
from tweet_models.persistence.model_directory import ModelDirectory
from tweet_models.tokenization.tokenizer import PAD_ID, TokenIds, encode_prefixes, pad_sequences

if TYPE_CHECKING:
    from transformers import PreTrainedModel

# Tokens per batch at a hidden size of 384: enough for efficient matrix products, and few enough to fit a CPU cache.
BATCH_TOKEN_COUNT = 768
# Texts are tokenized in chunks of this many, which bounds the memory that their token ids take.
TEXT_CHUNK_SIZE = 8_192

# Maps the unpadded token ids of each text to an array of shape (texts, outputs).
Backend = Callable[[TokenIds], np.ndarray]


@dataclass(frozen=True)
class LogitPredictor:
    """Maps texts to a classifier's logits. Training, evaluation and `TweetScorer` all score through it."""

    backend: Backend
    tokenizer: Tokenizer
    max_length: int
    label_count: int

    def predict_logits(self, texts: Sequence[str]) -> np.ndarray:
        """Return an array of shape (texts, labels)."""
        logits = [self.predict_from_ids(token_ids) for _, token_ids in self.iter_encoded_chunks(texts)]
        return np.vstack([np.empty((0, self.label_count), np.float32), *logits])

    def predict_from_ids(self, token_ids: TokenIds) -> np.ndarray:
        """Return the logits of tokenized texts, each truncated to `max_length`."""
        return self.backend([ids[: self.max_length] for ids in token_ids])

    def iter_encoded_chunks(self, texts: Sequence[str]) -> Iterator[tuple[Sequence[str], TokenIds]]:
        """Yield consecutive chunks of `texts` with their token ids, which may be longer than `max_length`."""
        for start in range(0, len(texts), TEXT_CHUNK_SIZE):
            chunk = texts[start : start + TEXT_CHUNK_SIZE]
            yield chunk, encode_prefixes(self.tokenizer, chunk, self.max_length)


def load_backend(directory: ModelDirectory, device: DeviceName) -> Backend:
    """Load the ONNX Runtime backend if `directory` is an ONNX export, and the PyTorch backend otherwise."""
    if directory.has(ArtifactFile.ONNX):
        if device not in ("auto", "cpu"):
            raise UserError(
                Message("An ONNX export runs on the CPU only, but {} is {!r}.", Parameter("device"), device),
                value=device,
                hint="Use the model directory that it was exported from.",
            )
        return load_onnx_backend(directory)
    from tweet_models.persistence.weights import load_model

    return build_torch_backend(load_model(directory, device))


def build_torch_backend(model: PreTrainedModel, output_name: str = "logits") -> Backend:
    """Return a backend that runs `model` in evaluation mode and returns its output field `output_name`."""
    import torch

    def run_full_model(input_ids: np.ndarray) -> np.ndarray:
        return model(torch.from_numpy(input_ids).to(model.device))[output_name].float().cpu().numpy()

    def run_without_encoder(input_ids: np.ndarray) -> np.ndarray:
        pooled_output = model.classifier.weight.new_zeros(len(input_ids), model.config.hidden_size)
        return model.classify(pooled_output, torch.from_numpy(input_ids).to(model.device)).float().cpu().numpy()

    @torch.no_grad()
    def predict(token_ids: TokenIds) -> np.ndarray:
        model.eval()
        # The `fast` preset leaves the head's weights at zero unless fine-tuning improves on the ridge solution.
        # The encoder then has no effect on the logits.
        can_skip_encoder = output_name == "logits" and not model.classifier.weight.any()
        token_limit = get_batch_token_limit(model.config.hidden_size, model.device.type)
        return run_batched(run_without_encoder if can_skip_encoder else run_full_model, token_ids, token_limit)

    return predict


def load_onnx_backend(directory: ModelDirectory) -> Backend:
    """Return a backend that runs the ONNX export in `directory`, with one single-threaded batch per CPU core."""
    with require_extra("onnx"):
        import onnxruntime
    onnxruntime.disable_telemetry_events()  # `ORT_DISABLE_TELEMETRY` has no effect after an earlier import.

    core_count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3  # ONNX Runtime logs only errors at this level.
    with directory.wrap_load_errors(ArtifactFile.ONNX) as path:
        # The fused residual addition and layer normalization is several times as slow as the separate operators.
        session = onnxruntime.InferenceSession(
            path, options, ["CPUExecutionProvider"], disabled_optimizers=["SkipLayerNormFusion"]
        )
    # A format 1 int8 export computes its quantization scales over the whole batch, so it runs one text at a time.
    # Other exports use a third of the default batch size, so that each batch fits the cache of its core.
    has_batch_scales = directory.format_version == 1 and directory.config.get("onnx_precision") == "int8"
    token_limit = 1 if has_batch_scales else get_batch_token_limit(directory.config["hidden_size"]) // 3

    def run_session(input_ids: np.ndarray) -> np.ndarray:
        return session.run(None, {"input_ids": input_ids, "attention_mask": (input_ids != PAD_ID).astype(np.int64)})[0]

    def predict(token_ids: TokenIds) -> np.ndarray:
        with ThreadPoolExecutor(core_count) as pool:
            return run_batched(run_session, token_ids, token_limit, pool.map)

    return predict


def get_batch_token_limit(hidden_size: int, device_type: str = "cpu") -> int:
    """Return the maximum padded token count of a batch, which is higher for narrow models and on accelerators."""
    return BATCH_TOKEN_COUNT * max(1, 384 // hidden_size) * (1 if device_type == "cpu" else 16)


def iter_length_batches(token_ids: TokenIds, token_limit: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the text indices and the padded ids of each batch of similar-length texts, longest first."""
    order = np.argsort(np.fromiter(map(len, token_ids), int, len(token_ids)), kind="stable")[::-1]
    start = 0
    while start < len(token_ids):
        padded_length = len(token_ids[order[start]])
        indices = order[start : start + max(1, token_limit // padded_length)]
        yield indices, pad_sequences([token_ids[index] for index in indices.tolist()])
        start += len(indices)


def run_batched(
    forward: Callable[[np.ndarray], np.ndarray],
    token_ids: TokenIds,
    token_limit: int,
    map_function: Callable[..., Iterable] = map,
) -> np.ndarray:
    """Apply `forward` to padded batches and return one output row per text, in the order of `token_ids`.

    `map_function` may be a thread pool's `map`, to run the batches in parallel.
    """
    outputs = np.empty((0, 0), np.float32)
    batches = iter_length_batches(token_ids, token_limit)
    for indices, batch_output in map_function(lambda batch: (batch[0], forward(batch[1])), batches):
        if not len(outputs):  # One array holds all outputs, because many small arrays would fragment the heap.
            outputs = np.empty((len(token_ids), batch_output.shape[1]), np.float32)
        outputs[indices] = batch_output
    return outputs


def softmax(logits: np.ndarray) -> np.ndarray:
    """Return the softmax over the last axis, in float64."""
    exponentials = np.exp(logits - logits.max(axis=-1, keepdims=True), dtype=np.float64)
    return exponentials / exponentials.sum(axis=-1, keepdims=True)


def sigmoid(logits: np.ndarray) -> np.ndarray:
    """Return the logistic function, computed with tanh so that it cannot overflow."""
    return 0.5 + 0.5 * np.tanh(logits / 2)


def compute_log_odds(logits: np.ndarray, label_index: int) -> np.ndarray:
    """Return the one-vs-rest log-odds of the class `label_index` for each row of `logits`."""
    return logits[:, label_index] - np.logaddexp.reduce(np.delete(logits, label_index, axis=1), axis=1)
