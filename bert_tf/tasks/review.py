"""A closer look at a task's answers than its scores give, for the report."""

import itertools
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from bert_tf.readers.example import Example

_MOST_CONFUSED = 30  # Classes in a confusion matrix.


class Mistake(NamedTuple):
    example: Example
    expected: str
    found: str
    confidence: float  # For a number, the size of the error.
    classes: Collection[str] = ()  # Those that were missed, or wrongly given.
    places: Sequence[int] = ()  # Where the answers start, in the example's last text.


class Confusion(NamedTuple):
    rows: Sequence[str]
    columns: Sequence[str]
    counts: np.ndarray
    caption: str  # It names the unit of the counts.


class Review(NamedTuple):
    mistakes: Sequence[Mistake]
    classes: Mapping[str, Sequence[float]] = {}  # Precision, recall, F1 and support.
    confusion: Confusion | None = None
    measure: str = "probability"  # What a mistake's confidence is.
    summary: str = ""  # How good the answers are, in plain words.
    unit: str = "rows"  # What a class's support counts.
    # What every row got, though their labels differ. Empty if the answers vary; None if unknown.
    only_answer: str | None = None
    confidence: tuple[float, float] | None = None  # Its mean, and the share of right answers.
    points: np.ndarray | None = None  # [rows, 2]: the true numbers and the predicted ones.


class RowScores(NamedTuple):
    """A score for each example, by which two models can be compared row by row."""

    name: str  # What their mean is called.
    values: np.ndarray
    is_error: bool = False  # Whether lower is better.


def readable(value: float, group: str = ",") -> str:
    """Without an exponent: 0.731, 1995.4, or 1,250,000."""
    size = abs(value)
    if size >= 10_000:
        return f"{value:{group}.0f}"
    if size < 0.01:
        return np.format_float_positional(value, 3, fractional=False, trim="-")
    decimals = 1 if size >= 100 else 3
    return f"{value:.{decimals}f}"


def rounded(score: float) -> str:
    """A score or a probability, of which a thousandth is nothing."""
    return readable(score) if abs(score) >= 0.01 else f"{score:z.3f}"


def share(count: float, total: int, unit: str) -> str:
    return f"{int(count):,} of {total:,} {unit} ({count / max(total, 1):.1%})"


def mistakes(
    examples: Sequence[Example],
    expected: Sequence[str],
    found: Sequence[str],
    confidence: Any,
    classes: Any = None,
    places: Any = None,
) -> list[Mistake]:
    """By default, a mistake's classes are its two answers."""
    classes = zip(expected, found, strict=True) if classes is None else classes
    rows = map(
        Mistake, examples, expected, found, confidence, classes, places or itertools.repeat(())
    )
    return [row for row in rows if row.expected != row.found]


def only_answer(expected: Sequence[str], found: Sequence[str], nothing: str = "") -> str:
    if len(set(found)) > 1 or len(set(expected)) < 2:
        return ""
    return f"“{found[0]}”" if found[0] else nothing


def by_class(true: Any, predicted: Any, names: Sequence[str]) -> dict[str, Sequence[float]]:
    """`true` and `predicted` hold class numbers, or a column of marks for each class."""
    from sklearn import metrics

    columns = metrics.precision_recall_fscore_support(
        true, predicted, labels=range(len(names)), zero_division=0
    )
    return dict(zip(names, np.transpose(columns).tolist(), strict=True))


def confusion(true: Sequence[str], predicted: Sequence[str], counted: str = "rows") -> Confusion:
    """The confusion matrix of the classes that occur most often."""
    from sklearn import metrics

    names, counts = np.unique([*true, *predicted], return_counts=True)
    caption = f"It counts {counted}. The true class is at the left, and the predicted one on top."
    if len(names) > _MOST_CONFUSED:
        caption += f" It shows the {_MOST_CONFUSED} commonest of {len(names):,} classes."
    names = names[np.sort(np.argsort(-counts, kind="stable")[:_MOST_CONFUSED])].tolist()
    return Confusion(names, names, metrics.confusion_matrix(true, predicted, labels=names), caption)
