"""The baseline that fine-tunes an unmodified pretrained encoder."""

import copy
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn import functional as F
from transformers import AutoModel, AutoTokenizer, get_linear_schedule_with_warmup

from scripts.benchmarks.baselines.common import PredictFunction, compute_validation_auc, enable_bfloat16
from tweet_models.data.splitting import Splits
from tweet_models.evaluation.tasks import SingleLabelTask
from tweet_models.inference.backends import get_batch_token_limit, load_onnx_backend, run_batched
from tweet_models.initialization.backbone import MINILM
from tweet_models.models.saved_format import FORMAT_VERSION
from tweet_models.onnx_export import convert_to_onnx, quantize_int8
from tweet_models.persistence.manifest import ArtifactFile
from tweet_models.persistence.model_directory import CLASSIFIER, ModelDirectory
from tweet_models.tokenization.tokenizer import pad_sequences
from tweet_models.training.classifier.presets import ClassifierPreset


class FineTunedMiniLM(torch.nn.Module):
    """All six layers of MiniLM with mean pooling, fine-tuned with this package's targets, batches and precision."""

    SETTINGS = ("1e-4", "4e-5")  # learning rates

    def __init__(self, splits: Splits, setting: str) -> None:
        super().__init__()
        torch.manual_seed(0)
        self.tokenizer = AutoTokenizer.from_pretrained(MINILM)
        self.encoder = AutoModel.from_pretrained(MINILM, add_pooling_layer=False)
        self.head = torch.nn.Linear(self.encoder.config.hidden_size, len(splits.rule.labels))
        self._fine_tune(splits, float(setting))

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> torch.Tensor:
        hidden_states, mask = self.encoder(input_ids, attention_mask).last_hidden_state, attention_mask[..., None]
        return self.head((hidden_states * mask).sum(1) / mask.sum(1))

    @torch.no_grad()
    def predict(self, texts: list[str]) -> np.ndarray:
        self.eval()
        token_ids = self._encode_texts(texts)
        return run_batched(lambda batch: self._compute_logits(batch).numpy(), token_ids, get_batch_token_limit(384))

    def export_int8(self, directory: Path) -> PredictFunction:
        """Write an int8 ONNX copy of the model to `directory`, and return a function that runs it."""
        graph = convert_to_onnx(quantize_int8(copy.deepcopy(self).eval()), 128)
        (directory / ArtifactFile.ONNX).write_bytes(graph.SerializeToString())
        config = self.encoder.config.to_dict()
        backend = load_onnx_backend(ModelDirectory(directory, CLASSIFIER, config, FORMAT_VERSION))
        return lambda texts: backend(self._encode_texts(texts))

    def count_bytes(self) -> int:
        return sum(parameter.nbytes for parameter in self.parameters())

    def _encode_texts(self, texts: list[str]) -> list[list[int]]:
        return self.tokenizer(texts, truncation=True, max_length=128).input_ids

    def _compute_logits(self, input_ids: np.ndarray) -> torch.Tensor:
        """Run a batch that is padded with 0."""
        return self(torch.from_numpy(input_ids), torch.from_numpy(input_ids != 0).long()).float()

    def _fine_tune(self, splits: Splits, learning_rate: float) -> None:
        """Train on batches of similar length, and restore the epoch with the best validation AUC."""
        train, rng = splits.train, np.random.default_rng(0)
        token_ids, soft_label_weight = self._encode_texts(train.to_text_list()), ClassifierPreset.soft_label_weight
        targets = SingleLabelTask().build_training_targets(train, self.head.out_features, soft_label_weight)
        lengths = np.array(list(map(len, token_ids[:: train.layout.texts_per_row])))
        epoch_count, batch_count = 3 if len(train) < 10_000 else 2, len(train) // 32
        step_count = epoch_count * batch_count
        optimizer = torch.optim.AdamW(self.parameters(), learning_rate, fused=True)
        scheduler = get_linear_schedule_with_warmup(optimizer, step_count // 10, step_count)
        best_auc = 0.0
        best_state: Any = None
        for _ in range(epoch_count):
            self.train()
            batches = np.array_split(np.argsort(lengths + 4 * rng.random(len(lengths))), batch_count)
            for rows in (batches[index] for index in rng.permutation(batch_count)):
                with enable_bfloat16():
                    logits = self._compute_logits(
                        pad_sequences([token_ids[index] for index in train.get_text_indices(rows)], 4)
                    )
                F.cross_entropy(train.layout.reduce_to_rows(logits), torch.from_numpy(targets[rows])).backward()
                torch.nn.utils.clip_grad_norm_(self.parameters(), 1.0)
                optimizer.step()
                scheduler.step()
                optimizer.zero_grad()
            with enable_bfloat16():
                auc = compute_validation_auc(self.predict, splits)
            if auc > best_auc:
                best_auc, best_state = auc, copy.deepcopy(self.state_dict())
        self.load_state_dict(best_state)
