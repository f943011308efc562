"""What one model does worse than another, on the same rows."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from bert_tf.reports.evaluation import RunScores
from bert_tf.tasks.review import Mistake, Review, RowScores
from bert_tf.tasks.task import Examples

_MOST_CLASSES = 10
_MOST_ROWS = 20
_F1 = 2  # Its place among a class's scores.


class Details(NamedTuple):
    """Known only where a model has just answered the rows."""

    examples: Examples
    review: Review
    knows: np.ndarray  # For each row, whether the model has its labels.


class Side(NamedTuple):
    evaluation: RunScores
    details: Details | None


def gains(own: RowScores, other: RowScores) -> np.ndarray:
    return other.values - own.values if own.is_error else own.values - other.values


def largest_drop(side: Side, first: Side) -> float:
    """Of the main score: on all rows, or on those whose labels both models have.

    New classes must not hide a loss on the old ones.
    """
    changes = gains(side.evaluation.rows, first.evaluation.rows)
    shared = _shared(side, first)
    return -min(changes.mean(), changes[shared].mean() if shared.any() else 0.0)


def describe(side: Side, first: Side) -> Iterator[str]:
    changes = gains(side.evaluation.rows, first.evaluation.rows)
    shared = _shared(side, first)
    if shared.any() and not shared.all():
        own, other = (one.evaluation.rows.values[shared].mean() for one in (side, first))
        yield (
            f"On the {shared.sum():,} rows whose labels both have: {side.evaluation.rows.name} "
            f"{own - other:+.3f}. A label that a model lacks counts as its mistake."
        )
    worse = np.flatnonzero(changes < 0)
    counts = f"Rows that got worse: {len(worse):,}. That got better: {np.sum(changes > 0):,}."
    if not (side.details and first.details):
        yield f"{counts} To list them, give --dev_file." if len(worse) else counts
        return
    yield counts
    worst = worse[np.argsort(changes[worse], kind="stable")]
    mistakes = _by_row(side.details)
    for row in worst[:_MOST_ROWS]:
        example, expected, found, *_ = mistakes[row]
        yield f"  {example.where}: {expected!r:.60}, but now {found!r:.60}: {example.text!r:.80}"
    if len(worst) > _MOST_ROWS:
        yield f"  And {len(worst) - _MOST_ROWS:,} more."
    yield from _worse_classes(side.details.review, first.details.review)


def _shared(side: Side, first: Side) -> np.ndarray:
    if side.details and first.details:
        return side.details.knows & first.details.knows
    return np.ones(len(side.evaluation.rows.values), bool)


def _by_row(details: Details) -> dict[int, Mistake]:
    found = {(one.example.where, one.example.text): one for one in details.review.mistakes}
    keys = ((example.where, example.text) for example in details.examples)
    return {row: found[key] for row, key in enumerate(keys) if key in found}


def _worse_classes(own: Review, other: Review) -> Iterator[str]:
    scores = {
        name: (before[_F1], own.classes[name][_F1] if name in own.classes else 0.0)
        for name, before in other.classes.items()
    }
    worse = [name for name, (before, after) in scores.items() if after < before]
    worse.sort(key=lambda name: scores[name][1] - scores[name][0])
    if worse:
        yield f"Classes whose F1 fell: {len(worse):,}."
    for name in worse[:_MOST_CLASSES]:
        yield f"  {name!r:.60}: from {scores[name][0]:.3f} to {scores[name][1]:.3f}"
    if len(worse) > _MOST_CLASSES:
        yield f"  And {len(worse) - _MOST_CLASSES:,} more."
