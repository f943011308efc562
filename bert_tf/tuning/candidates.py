"""A way to train a classifier, what it has scored so far, and whether it beats another.

On few rows a score is mostly luck. So each is weighed against what its kind of candidate usually
gains: the fewer the rows, the more that counts.
"""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from bert_tf.tasks.review import RowScores
from bert_tf.tasks.task import Answered

_DOUBT = 0.3  # How far a gain usually is from the usual one, as a share of the mistakes.
_WORTH_A_CHANGE = 0.002
_WORTH_TRAINING = 0.005
_WORTH_TWICE_THE_SIZE = 0.0025
_UNOPENED_DOUBLINGS = 2  # How much larger a model is taken to be, before it is downloaded.
_TYPICAL_MISTAKES = 0.25  # What the errors of a regression are scaled to.
_METHODS = {
    "frozen": "frozen, with a linear head",
    "contrastive": "tuned contrastively, with a linear head",
    "head_first": "fine-tuned from a linear head",
}


@dataclasses.dataclass(eq=False)
class Candidate:
    flags: Mapping[str, Any]
    usual_mistakes: float  # As a share of those of the smallest encoder, frozen.
    size: int = 0  # The weights in its blocks.
    held_out: list[Answered] = dataclasses.field(default_factory=list)  # Of the first folds.
    scores: RowScores | None = None  # Of their rows.
    seconds: float = 0.0  # That they took.
    a_fold: float = 0.0  # The seconds that it should take to train in one fold.
    on_all: float = 0.0  # And on all rows.
    note: str = ""  # Why it was not measured, or not in full.

    @property
    def model(self) -> str:
        return self.flags["init_checkpoint"]

    @property
    def is_frozen(self) -> bool:
        return self.flags["method"] == "frozen"

    @property
    def way(self) -> str:
        """In words, without the model."""
        parts = [_METHODS[self.flags["method"]]]
        if "head_penalty" in self.flags:
            parts.append(f"penalty {self.flags['head_penalty']:g}")
        if self.flags.get("label_names_as_rows"):
            parts.append("the labels' names as rows")
        if self.flags.get("self_training"):
            parts.append("self-training")
        return ", ".join(parts)

    def varied(self, share_of_mistakes: float, **flags: Any) -> "Candidate":
        """On the same model. A flag of None is taken away."""
        merged = {
            name: value for name, value in {**self.flags, **flags}.items() if value is not None
        }
        return Candidate(merged, self.usual_mistakes * share_of_mistakes, self.size)


class Lead(NamedTuple):
    """By how much a candidate is expected to beat another, beyond what its cost asks for."""

    mean: float
    spread: float

    @classmethod
    def of(cls, candidate: Candidate, other: Candidate) -> "Lead":
        own, others = _mistakes(candidate, other)
        # One right row and one wrong one are added, since no model is perfect for sure.
        mistakes = (others.sum() + 1) / (len(others) + 2)
        mean = mistakes * (1 - candidate.usual_mistakes / other.usual_mistakes)
        variance = (_DOUBT * mistakes) ** 2
        rows = min(len(own), len(others))  # Both have the same folds first.
        if rows:
            gains = others[:rows] - own[:rows]
            # Two models part on about as many rows as they get wrong, even if these few hide it.
            luck = max(gains.var(), mistakes) / rows
            weight = variance / (variance + luck)
            mean, variance = mean + weight * (gains.mean() - mean), variance * (1 - weight)
        return cls(float(mean - _cost(candidate, other)), math.sqrt(variance))

    @property
    def wins(self) -> bool:
        return self.mean > 0

    @property
    def may_win(self) -> bool:
        return self.mean + self.spread > 0

    @property
    def clearly_wins(self) -> bool:
        return self.mean - 2 * self.spread > 0


def _mistakes(*candidates: Candidate) -> list[np.ndarray]:
    """Of each row: 0 if it is right, and 1 if it is wrong. Errors are scaled by the last one's."""
    last = candidates[-1].scores
    found = [one.scores.values if one.scores else np.zeros(0) for one in candidates]
    if last and last.is_error:
        return [_TYPICAL_MISTAKES * values / max(last.values.mean(), 1e-30) for values in found]
    return [1 - values for values in found]


def _cost(candidate: Candidate, other: Candidate) -> float:
    """The gain that makes it worth choosing. A smaller model may even be a little worse."""
    doublings = math.log2(candidate.size / other.size) if candidate.size else _UNOPENED_DOUBLINGS
    change = _WORTH_A_CHANGE if candidate.is_frozen else _WORTH_TRAINING
    return change + _WORTH_TWICE_THE_SIZE * doublings
