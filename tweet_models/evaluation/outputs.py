"""Result types of evaluation and training. A model's `report.json` holds one of the two report types."""

from typing import Literal, NotRequired, TypedDict

from tweet_models.data.inspection import SplitCounts
from tweet_models.data.label_rule import DescribedLabelRule
from tweet_models.inference.outputs import Perplexity


class Metrics(TypedDict):
    """The metrics of one model on one set of rows. Which optional keys are present depends on the task type.

    Attributes:
        rows: The number of evaluated rows.
        auc: The ROC AUC. For a regression, that of separating the upper half of the targets from the lower half.
        auc_interval: The 95% confidence interval of `auc`.
        accuracy: Classification only. A multi-label row is correct only if all of its labels are.
        macro_f1: Classification only. The mean F1 score of the labels.
        micro_f1: Multi-label classification only. The F1 score of all labels pooled.
        ece: Classification only. The expected calibration error.
        spearman: Regression only. Spearman's rank correlation.
        spearman_interval: Regression only. The 95% confidence interval of `spearman`.
        r2: Regression only. The coefficient of determination.
        mae: Regression only. The mean absolute error.
        rmse: Regression only. The root mean squared error.
    """

    rows: int
    auc: float
    auc_interval: list[float]
    accuracy: NotRequired[float]
    macro_f1: NotRequired[float]
    micro_f1: NotRequired[float]
    ece: NotRequired[float]
    spearman: NotRequired[float]
    spearman_interval: NotRequired[list[float]]
    r2: NotRequired[float]
    mae: NotRequired[float]
    rmse: NotRequired[float]


class Baselines(TypedDict):
    """The metrics of the baseline models.

    Attributes:
        majority: A constant predictor: the label frequencies, or the mean target of a regression.
        bag_of_words: A TF-IDF ridge model. None if the training posts are unavailable.
    """

    majority: Metrics
    bag_of_words: Metrics | None


class Evaluation(TypedDict):
    """The result of `evaluate_classifier`.

    Attributes:
        beats_chance: Whether the model is significantly better than chance. None if the posts are too few, or if
            the model may have been trained on them.
        label_rule: The rule that labeled the posts.
        test: The model's metrics. None if there were too few posts to hold any out.
        baselines: The baselines' metrics. None if `test` is None.
        notes: Remarks on the evaluation, such as which posts were excluded.
        plain_verdict: The result in non-technical prose.
        verdict: `plain_verdict`, followed by the main metric.
    """

    beats_chance: bool | None
    label_rule: DescribedLabelRule
    test: Metrics | None
    baselines: Baselines | None
    notes: list[str]
    plain_verdict: str
    verdict: str


class PredictionExample(TypedDict):
    """One correct or incorrect prediction, for display.

    Attributes:
        text: The post, or both texts of a pair.
        said: The predicted label or value.
        was: The actual label or value.
        chance: The probability of `said`. None unless the task is single-label classification.
        likes: The post's likes. None unless the labels relate to likes.
        times_usual: The ratio of `likes` to the rolling median, if known.
    """

    text: str
    said: str
    was: str
    chance: float | None
    likes: float | None
    times_usual: float | None


class BacktestResult(TypedDict):
    """A saved model's performance on unseen posts, compared with the performance that its training reported.

    Attributes:
        posts: The number of unseen rows.
        verdict: The result in prose.
        promised_auc: The test AUC that training reported, if any.
        auc: The AUC on the unseen rows. None if they all have the same label.
        auc_interval: The 95% confidence interval of `auc`.
        in_range: The fraction of posts whose likes fell in their 80% prediction interval. None without a forecast.
        hits: Examples of correct predictions.
        misses: Examples of incorrect predictions.
        measure: The name of the engagement metric.
    """

    posts: int
    verdict: str
    promised_auc: float | None
    auc: float | None
    auc_interval: list[float] | None
    in_range: float | None
    hits: list[PredictionExample]
    misses: list[PredictionExample]
    measure: str


class RunInfo(TypedDict):
    """The environment of a training run.

    Attributes:
        seed: The random seed.
        world_size: The number of training processes.
        device: The device that the model was trained on.
        seconds: The duration of the run.
        version: The version of this package.
    """

    seed: int
    world_size: int
    device: str
    seconds: float
    version: str


class TrainingCurves(TypedDict):
    """The history of gradient training.

    Attributes:
        loss: The training loss, as [step, value] pairs.
        validation: The validation metric, as [step, value] pairs.
        best_step: The step whose weights were kept. 0 means the initial weights.
        best_score: The validation score of those weights, if there was a validation split.
        steps: The number of steps that were run.
        planned_steps: The length of the schedule, in steps.
        is_finished: Whether training has ended.
        measure: The name of the validation metric.
    """

    loss: list[list[float]]
    validation: list[list[float]]
    best_step: int
    best_score: float | None
    steps: int
    planned_steps: int
    is_finished: bool
    measure: str


class ClassifierSize(TypedDict):
    """The size of a classifier.

    Attributes:
        parameters: The parameter count.
        vocabulary: The vocabulary size.
        max_length: The maximum input length, in tokens.
    """

    parameters: int
    vocabulary: int
    max_length: int


class ClassifierReport(Evaluation, RunInfo):
    """The result of `train_classifier`. It also has the keys of `Evaluation` and `RunInfo`.

    Attributes:
        preset: The name of the preset.
        source: The pretrained backbone that the encoder was initialized from, if any.
        ancestor: The parent classifier that the model was initialized from, if any.
        fit_seconds: The time spent on fitting.
        refitted: Whether the saved weights were refitted on all splits after the evaluation.
        prior: `followed` for a strong cross-account prior, `doubted` for a weak one, and None for no prior.
        caveat: A statement of the model's limits.
        data: The row counts by split, by class and by reason for exclusion.
        model: The size of the model.
        training: The history of gradient training.
    """

    preset: str
    source: str | None
    ancestor: str | None
    fit_seconds: float
    refitted: bool
    prior: Literal["followed", "doubted"] | None
    caveat: str
    data: SplitCounts
    model: ClassifierSize
    training: TrainingCurves


class Update(TypedDict):
    """The result of `update_classifier`.

    Attributes:
        checkup: The backtest of the previous model. None if no post is known to be unseen by it.
        added: The number of posts that the new model has and the previous model did not.
        corrected: The number of stored posts whose likes, label or text the new data changed.
        removed: The number of stored posts that the new model lacks, such as those that are now private.
        pending: The number of posts that are stored but not learned, because their like counts are not final.
        notes: Remarks on those counts.
        report: The training report of the new model.
    """

    checkup: BacktestResult | None
    added: int
    corrected: int
    removed: int
    pending: int
    notes: list[str]
    report: ClassifierReport


class TokenCounts(TypedDict):
    """The size of a language model's corpus.

    Attributes:
        tokens: The token count of each split.
        private: The number of direct or followers-only posts that were excluded.
    """

    tokens: dict[str, int]
    private: int


class LanguageModelSize(TypedDict):
    """The size of a language model.

    Attributes:
        parameters: The parameter count.
        vocabulary: The vocabulary size.
        window: The context length, in tokens.
    """

    parameters: int
    vocabulary: int
    window: int


class LanguageModelReport(RunInfo):
    """The result of `train_nnlm`. It also has the keys of `RunInfo`.

    Attributes:
        verdict: The result in prose.
        test: The perplexity on the test split. None if no text was held out.
        notes: Remarks on the run.
        data: The size of the corpus.
        model: The size of the model.
        training: The history of gradient training.
        preset: The name of the preset.
    """

    verdict: str
    test: Perplexity | None
    notes: list[str]
    data: TokenCounts
    model: LanguageModelSize
    training: TrainingCurves
    preset: str
