"""Whether pre-training helped a task: several fine-tuned models from before it, and from after."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from bert_tf.checkpoints.folder import open_weights
from bert_tf.checkpoints.options import ModelOptions
from bert_tf.errors import UserError
from bert_tf.reports.evaluation import RunScores
from bert_tf.reports.noise import LEVEL
from bert_tf.tasks.review import RowScores, readable


class Gain(NamedTuple):
    measure: str
    rows: int
    before: Sequence[float]  # By seed.
    after: Sequence[float]
    margin: float  # Half the width of the change's interval.
    is_error: bool

    @classmethod
    def of(cls, before: Sequence[RowScores], after: Sequence[RowScores]) -> Self:
        """On the same rows, with the same seeds. The squares of the margins over the two add up."""
        first, second = (np.array([one.values for one in side]) for side in (before, after))
        margin = math.hypot(*(_margin((second - first).mean(axis=axis)) for axis in (0, 1)))
        name, values, is_error = before[0]
        old, new = (side.mean(axis=1).tolist() for side in (first, second))
        return cls(name, len(values), old, new, margin, is_error)

    @property
    def change(self) -> float:
        return float(np.mean(self.after) - np.mean(self.before))

    @property
    def verdict(self) -> str:
        if abs(self.change) <= self.margin:
            finding = "Pre-training made no difference beyond noise"
        elif (self.change > 0) != self.is_error:
            finding = "Pre-training helped, by more than noise"
        else:
            finding = "Pre-training hurt, by more than noise"
        before, after = (readable(float(np.mean(side))) for side in (self.before, self.after))
        return (
            f"{finding}: after fine-tuning, {self.measure} went from {before} to {after} "
            f"({self.change:+.3f} ± {self.margin:.3f}, with {len(self.after)} seeds on "
            f"{self.rows:,} rows)."
        )


def _margin(changes: np.ndarray) -> float:
    """Half the width of Student's interval for their mean."""
    from scipy import stats

    if len(changes) < 2:
        return math.inf
    return float(stats.t.ppf((1 + LEVEL) / 2, len(changes) - 1) * stats.sem(changes))


def between_folders(before: Sequence[str], after: Sequence[str]) -> Gain:
    runs: list[RunScores] = []
    for folder in (*before, *after):
        run = RunScores.read(folder, open_weights(ModelOptions(init_checkpoint=folder)).step)
        if not run or (runs and run.data != runs[0].data):
            raise UserError(
                f"{folder} was not scored on the rows of the others. Give a --dev_file."
            )
        runs.append(run)
    return Gain.of(
        [run.rows for run in runs[: len(before)]], [run.rows for run in runs[len(before) :]]
    )
