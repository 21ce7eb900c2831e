"""Export a classifier to ONNX, optionally with int8 quantization.

ONNX Runtime's dynamic quantizer uses one activation scale for a whole batch, which makes a post's score depend on
the other posts in its batch. The quantized layers here use one scale per token, so posts can be batched.
"""

import json
import shutil
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.onnx.ops import symbolic

from tweet_models.arguments import PathLike
from tweet_models.exceptions import UserError, require_extra
from tweet_models.initialization.general import open_model_directory
from tweet_models.persistence.digests import record_digests
from tweet_models.persistence.manifest import ArtifactFile
from tweet_models.persistence.model_directory import ONNX_EXPORT
from tweet_models.persistence.weights import load_model
from tweet_models.persistence.writing import check_output_directory, write_directory_atomically
from tweet_models.utils.runtime import suppress_warnings

if TYPE_CHECKING:
    from google.protobuf.message import Message
    from onnx import ModelProto

# Linear weights use 7 bits: CPUs without VNNI sum two products in 16 bits, which 8-bit weights would overflow.
INT7_MAX, INT8_MAX, UINT8_ZERO_POINT = 63, 127, 128
MIN_QUANTIZED_WEIGHT_COUNT = 16_384  # Smaller layers gain nothing from quantization, so they stay in float32.


def export_onnx(model: PathLike, output_dir: PathLike, *, int8: bool = False, overwrite: bool = False) -> Path:
    """Export a classifier to a directory that `TweetScorer` runs with ONNX Runtime, without torch.

    Args:
        model: A classifier's directory or Hub id, or `general`.
        output_dir: The directory to write.
        int8: Whether to quantize the large layers. This makes the export smaller, and a wide model faster.
        overwrite: Whether to replace an earlier export in `output_dir`.

    Returns:
        The path of the export.

    Raises:
        UserError: The `onnx` extra is not installed, `model` can't be loaded, or `output_dir` can't be replaced.
    """
    with require_extra("onnx"):
        for module_name in ("onnx", "onnxruntime", "onnxscript"):
            import_module(module_name)

    source = open_model_directory(model)
    output_directory = Path(output_dir).expanduser()
    if output_directory.resolve() == source.path.resolve():
        cause = f"The output directory {output_dir} is the directory of the model to export."
        raise UserError(cause, parameter="output_dir", value=output_dir, hint="Choose another directory.")
    check_output_directory(output_directory, ONNX_EXPORT, overwrite)
    source.load_tokenizer()  # This rejects a damaged tokenizer, which would otherwise be copied.
    module = _LogitsWrapper(load_model(source, "cpu")).eval()
    model_proto = convert_to_onnx(quantize_int8(module) if int8 else module, source.config["max_position_embeddings"])
    config = {key: value for key, value in source.get_verified_config().items() if key != "auto_map"}
    config["onnx_precision"] = "int8" if int8 else "float32"
    # The evaluation results carry over only from the evaluated weights.
    report = source.read_public_report() if source.matches_weights_digest else {}
    with write_directory_atomically(output_directory, ONNX_EXPORT, overwrite) as staged:
        (staged / ArtifactFile.ONNX).write_bytes(model_proto.SerializeToString())
        for file in filter(source.has, (ArtifactFile.TOKENIZER, ArtifactFile.TOKENIZER_CONFIG)):
            shutil.copyfile(source.path / file, staged / file)
        if report:
            (staged / ArtifactFile.REPORT).write_text(json.dumps(report, indent=2))
        (staged / ArtifactFile.CONFIG).write_text(json.dumps(config))
        record_digests(staged, include_weights=source.matches_weights_digest)
    return output_directory


def convert_to_onnx(module: nn.Module, max_length: int) -> ModelProto:
    """Convert `module(input_ids, attention_mask)` to an ONNX graph with a dynamic batch size and length."""
    input_ids = torch.ones((3, 5), dtype=torch.long)
    dynamic_shape = {0: torch.export.Dim("batch"), 1: torch.export.Dim("length", max=max_length)}
    with suppress_warnings():
        program = torch.onnx.export(
            module.requires_grad_(False),  # Attention can't be exported while its bias requires gradients.
            (input_ids, torch.ones_like(input_ids)),
            input_names=["input_ids", "attention_mask"],
            output_names=["logits"],
            dynamic_shapes=(dynamic_shape, dynamic_shape),
            verbose=False,
        )
    assert program is not None
    model_proto = program.model_proto
    graph = model_proto.graph
    protos: list[Message] = [model_proto, graph, *graph.node, *graph.initializer]
    # The exporter records the source line of each node, which would reveal local paths.
    for proto in (*protos, *graph.input, *graph.output, *graph.value_info):
        proto.ClearField("metadata_props")
        proto.ClearField("doc_string")
    return model_proto


def quantize_int8(model: nn.Module) -> nn.Module:
    """Quantize the large linear and embedding layers in place. The result can be exported, but not run in torch."""
    for name, layer in list(model.named_modules()):
        if isinstance(layer, nn.Linear | nn.Embedding) and layer.weight.numel() >= MIN_QUANTIZED_WEIGHT_COUNT:
            quantized = _QuantizedLinear(layer) if isinstance(layer, nn.Linear) else _QuantizedEmbedding(layer)
            model.set_submodule(name, quantized)
    return model


def _compute_row_scales(rows: Tensor, max_quantized_value: int) -> Tensor:
    """Return the symmetric quantization scale of each row, with shape (..., 1)."""
    return rows.abs().amax(-1, keepdim=True).clamp(min=1e-12) / max_quantized_value


class _LogitsWrapper(nn.Module):
    """A classifier that returns only its logits, so that the graph has a single output."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        return self.model(input_ids, attention_mask).logits


class _QuantizedEmbedding(nn.Module):
    """An int8 embedding table with one scale per row."""

    def __init__(self, embedding: nn.Embedding) -> None:
        super().__init__()
        self.scales = nn.Buffer(_compute_row_scales(embedding.weight.detach(), INT8_MAX))
        self.table = nn.Buffer((embedding.weight / self.scales).round().to(torch.int8))

    def forward(self, input_ids: Tensor) -> Tensor:
        return F.embedding(input_ids, self.table).float() * F.embedding(input_ids, self.scales)


class _QuantizedLinear(nn.Module):
    """A linear layer with one weight scale per output feature and one dynamic activation scale per token."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        weight_scales = _compute_row_scales(linear.weight.detach(), INT7_MAX)
        self.weight = nn.Buffer((linear.weight / weight_scales).round().to(torch.int8).T.contiguous())
        self.scales, self.bias = nn.Buffer(weight_scales.ravel()), linear.bias

    def forward(self, inputs: Tensor) -> Tensor:
        # The ONNX operators receive a scale of 1, and the per-token scales are applied around them.
        token_scales, unit_scale = _compute_row_scales(inputs, INT8_MAX), torch.tensor(1.0)
        zero_point = torch.tensor(UINT8_ZERO_POINT, dtype=torch.uint8)
        operands = (inputs / token_scales, unit_scale, zero_point)
        quantized_inputs = symbolic("QuantizeLinear", operands, dtype=zero_point.dtype, shape=inputs.shape)
        outputs = symbolic(
            "com.microsoft::MatMulIntegerToFloat",
            (quantized_inputs, self.weight, unit_scale, self.scales, zero_point),
            dtype=inputs.dtype,
            shape=(*inputs.shape[:-1], len(self.scales)),
            version=1,
        )
        return outputs * token_scales if self.bias is None else outputs * token_scales + self.bias
