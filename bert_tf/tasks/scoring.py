"""The part of a task that judges its answers, for `eval_results.txt` and for the report."""

import abc
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

import numpy as np

from bert_tf.tasks.review import Review, RowScores
from bert_tf.tasks.task import Answered, Arrays, Examples, Task
from bert_tf.text.windows import Features

T = TypeVar("T", bound=Task)

# The settings that are fitted after training, on held-out rows.
CALIBRATED = ("temperature", "thresholds", "target_precision", "sure_from", "scope", "none_label")


class Calibration(NamedTuple):
    """What to fit on held-out rows. The names are those of the flags."""

    calibrate: bool = False
    tune_thresholds: bool = False
    target_precision: float | None = None
    find_scope: bool = False


class Scoring(abc.ABC, Generic[T]):
    unit: ClassVar[str] = "rows"  # What the report calls its examples.
    answers_untrained: ClassVar[bool] = False  # If so, it is also scored before training.

    def __init__(self, task: T) -> None:
        self.task = task

    @property
    @abc.abstractmethod
    def metrics(self) -> Sequence[str]:
        """The names that `score` gives, the most telling first."""

    @abc.abstractmethod
    def score(self, examples: Examples, answers: Arrays) -> dict[str, float]: ...

    @abc.abstractmethod
    def review(self, examples: Examples, answers: Arrays) -> Review: ...

    def row_scores(self, examples: Examples, answers: Arrays) -> RowScores:
        mistakes = self.review(examples, answers).mistakes
        wrong = {(mistake.example.where, mistake.example.text) for mistake in mistakes}
        is_right = [(example.where, example.text) not in wrong for example in examples]
        return RowScores(f"{self.unit} wholly right", np.array(is_right, float))

    def baselines(self, train: Examples, examples: Examples) -> dict[str, Arrays]:
        """By name, how simple methods that learn from `train` answer the examples."""
        return {}

    def suspects(
        self, examples: Examples, answers: Arrays, baselines: Mapping[str, Arrays]
    ) -> Review:
        """The held-out rows whose labels may be wrong, as mistakes."""
        return self.review(examples, answers)

    def class_counts(self, windows: Features) -> dict[str, int]:
        """The examples of each class. Empty if the labels are not classes."""
        return {}

    def with_labels(self, labels: Sequence[str], answers: Arrays) -> tuple[T, Arrays]:
        """The task and its answers, as if it had these labels too and never gave them."""
        return self.task, answers

    def knows(self, examples: Examples) -> np.ndarray:
        """For each example, whether the task has all of its labels."""
        return np.ones(len(examples), bool)

    def calibrated(self, held_out: Sequence[Answered], calibration: Calibration) -> T:
        """The same task, with the settings that suit these examples best."""
        return self.task

    def calibrated_like(self, earlier: Mapping[str, Any], calibration: Calibration) -> T | None:
        """With what was fitted for the model of these settings. None if that will not do."""
        return None

    def rests_on_calibration(self, metric: str) -> bool:
        """Whether this score is flattered on the rows that were calibrated on."""
        return False

    def calibration_notes(self) -> list[str]:
        """What was fitted, in sentences."""
        return []


def correlations(true: Any, found: Any) -> dict[str, float]:
    from scipy import stats

    pearson = stats.pearsonr(true, found)[0] if len(true) > 1 else 0
    scores = {"pearson": pearson, "spearman": stats.spearmanr(true, found)[0]}
    return {name: float(np.nan_to_num(value)) for name, value in scores.items()}
