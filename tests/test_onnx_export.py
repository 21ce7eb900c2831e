"""ONNX export and int8 quantization."""

import json
import sys

import onnx
import pytest
import torch
from onnxruntime.quantization import quantize_dynamic

from tests.helpers import BAD_DRAFT, GOOD_DRAFT, ROOT, generate_random_texts, run_python
from tweet_models import (
    TweetScorer,
    TweetTransformerConfig,
    TweetTransformerForSequenceClassification,
    UserError,
    export_onnx,
    train_tokenizer,
)

TEXTS = [GOOD_DRAFT, BAD_DRAFT, "", "[PAD] 你好", "come and see " * 100]


@pytest.fixture(scope="module")
def wide_classifier(tmp_path_factory):
    """The directory of an untrained classifier whose layers are large enough to be quantized."""
    directory = tmp_path_factory.mktemp("wide")
    tokenizer = train_tokenizer([GOOD_DRAFT, BAD_DRAFT, *generate_random_texts(100)], min_count=1)
    torch.manual_seed(0)
    config = TweetTransformerConfig(vocab_size=len(tokenizer), hidden_size=128, initializer_range=0.05)
    TweetTransformerForSequenceClassification(config).save_pretrained(directory)
    tokenizer.save_pretrained(directory)
    return directory


@pytest.mark.slow
@pytest.mark.parametrize(("int8", "tolerance"), [(False, 1e-4), (True, 0.1)])
def test_export_matches_torch_logits_and_runs_without_torch(classifier_directory, scorer, tmp_path, int8, tolerance):
    directory = export_onnx(classifier_directory, tmp_path / "onnx", int8=int8)
    onnx_scorer = TweetScorer.from_pretrained(directory)
    assert onnx_scorer.logits(TEXTS) == pytest.approx(scorer.logits(TEXTS), abs=tolerance)
    assert onnx_scorer.logits(TEXTS)[1] == pytest.approx(onnx_scorer.logits(BAD_DRAFT)[0], abs=1e-5)
    local_paths = (str(ROOT), sys.prefix)
    assert not any(path.encode() in file.read_bytes() for file in directory.iterdir() for path in local_paths)
    (tmp_path / "drafts.csv").write_text(f"text\n{BAD_DRAFT}\n")
    code = """
        import sys
        from tweet_models.cli.main import main
        main(["predict", sys.argv[1], "--input", sys.argv[2], "--json"])
        assert not {"torch", "transformers", "datasets"} & set(sys.modules)
    """
    assert json.loads(run_python(code, directory, tmp_path / "drafts.csv"))["label"] == "bad"


@pytest.mark.slow
def test_int8_export_is_smaller_and_batch_invariant(wide_classifier, tmp_path):
    onnx_scorer = TweetScorer.from_pretrained(export_onnx(wide_classifier, tmp_path / "onnx", int8=True))
    logits = onnx_scorer.logits(TEXTS)
    assert logits == pytest.approx(TweetScorer.from_pretrained(wide_classifier).logits(TEXTS), abs=0.03)
    assert logits[:2] == pytest.approx(onnx_scorer.logits([GOOD_DRAFT, BAD_DRAFT, "a b"])[:2], abs=1e-4)
    assert (tmp_path / "onnx/model.onnx").stat().st_size < (wide_classifier / "model.safetensors").stat().st_size / 2


@pytest.mark.slow
def test_format_1_int8_export_is_batch_invariant(wide_classifier, tmp_path):
    """Format 1 used ONNX Runtime's quantizer, whose activation scale depends on the whole batch."""
    directory = export_onnx(wide_classifier, tmp_path / "onnx")
    model_proto = onnx.load(directory / "model.onnx")
    del model_proto.graph.value_info[:]
    quantize_dynamic(model_proto, directory / "model.onnx")
    config = json.loads((directory / "config.json").read_text())
    (directory / "config.json").write_text(json.dumps(config | {"format_version": 1, "onnx_precision": "int8"}))
    onnx_scorer, texts = TweetScorer.from_pretrained(directory), [GOOD_DRAFT, BAD_DRAFT]
    assert onnx_scorer.logits(texts).tolist() == [onnx_scorer.logits(text)[0].tolist() for text in texts]


def test_export_rejects_its_source_as_output_directory(classifier_directory):
    with pytest.raises(UserError, match="is the directory of the model to export"):
        export_onnx(classifier_directory, classifier_directory, overwrite=True)
