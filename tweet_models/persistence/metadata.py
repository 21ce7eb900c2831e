"""The typed record of what training determined about a saved model."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

from tweet_models.data.label_rule import LabelRule, TaskType
from tweet_models.persistence.manifest import EvalSummary, LikesForecastDict, SavedConfig, TrainingDistributionDict


class TrainingMetadata:
    """The only reader of the training fields in `config.json` and `report.json`.

    Each field is read on first use, so scoring never opens `report.json`, and listing models never hashes
    their weights.

    Args:
        config: The migrated config.
        read_report: Returns the contents of `report.json`, or an empty dict if there is none.
        matches_weights_digest: Returns whether the weights are still those that training evaluated.
    """

    def __init__(
        self,
        config: SavedConfig,
        read_report: Callable[[], dict[str, Any]] = dict,
        matches_weights_digest: Callable[[], bool] = lambda: True,
    ) -> None:
        self._config, self._read_report = config, read_report
        self._matches_weights_digest = matches_weights_digest

    @cached_property
    def labels(self) -> list[str]:
        """The label names, by index. transformers omits `id2label` when it has the default two."""
        id2label = self._config.get("id2label") or {"0": "LABEL_0", "1": "LABEL_1"}
        return [id2label[index] for index in sorted(id2label, key=int)]

    @property
    def task_type(self) -> TaskType:
        return TaskType.from_problem_type(self._config.get("problem_type"), len(self.labels))

    @cached_property
    def label_rule(self) -> LabelRule | None:
        """None for an NNLM, and for a classifier that a user's own `Trainer` produced."""
        saved = self._config.get("label_rule")
        return LabelRule.from_dict(saved) if saved else None

    @property
    def is_general(self) -> bool:
        """Whether this is the zero-shot model `general`."""
        return bool(self._config.get("is_general"))

    # These three describe the weights that training saved, so they are None once the weights change.

    @property
    def eval_summary(self) -> EvalSummary | None:
        return self._config.get("skill") if self._matches_weights_digest() else None

    @property
    def training_distribution(self) -> TrainingDistributionDict | None:
        return self._config.get("habits") if self._matches_weights_digest() else None

    @property
    def likes_forecast(self) -> LikesForecastDict | None:
        return self._config.get("likes") if self._matches_weights_digest() else None

    # The remaining fields are recorded only in `report.json`.

    @property
    def preset(self) -> str | None:
        return self._report.get("preset")

    @property
    def seed(self) -> int | None:
        return self._report.get("seed")

    @property
    def base_model(self) -> str | None:
        """The pretrained backbone that the encoder was initialized from."""
        return self._report.get("source")

    @property
    def parent_model(self) -> str | None:
        """The classifier of this package that the model was initialized from."""
        return self._report.get("ancestor")

    @property
    def split_sizes(self) -> dict[str, int]:
        """The row count of each split."""
        return self._report.get("data", {}).get("splits", {})

    @property
    def dropped_counts(self) -> dict[str, int]:
        """The number of rows that were excluded from training, by reason."""
        return self._report.get("data", {}).get("dropped", {})

    @property
    def is_refitted(self) -> bool:
        """Whether the saved weights were refitted on all splits, the test split included."""
        return bool(self._report.get("refitted"))

    @property
    def summary(self) -> str | None:
        """The evaluation result as a sentence, without its metrics where the report has that form."""
        return self._report.get("plain_verdict") or self._report.get("verdict")

    @cached_property
    def _report(self) -> dict[str, Any]:
        return self._read_report()
