"""Makes a classifier's confidence mean what it says, from rows that it has not learned."""

from collections.abc import Callable

import numpy as np

_SPREAD = 0.5  # Of the log temperature, before any row is seen.
_DOUBT = 0.2  # How often a cut's true precision may be under its bound.
_BINS = 10
# A label that the model cannot tell has its best F1 when nearly every row gets it.
_LEAST_PRECISION = 0.1


def temperature(loss: Callable[[float], float]) -> float:
    """The one at which `loss`, summed over the rows, is least.

    A prior holds it near 1: on a few rows that are all right, the best one would be 0.
    """
    from scipy import optimize

    found = optimize.minimize_scalar(
        lambda log: loss(float(np.exp(log))) + (log / _SPREAD) ** 2 / 2, bounds=(-3, 3)
    )
    return round(float(np.exp(found.x)), 4)


def lowest_sure(confidence: np.ndarray, is_right: np.ndarray, target: float) -> float | None:
    """The lowest confidence from which the answers reach the target precision, if there is one.

    A cut is judged by a lower bound (Clopper-Pearson), since its own precision is partly luck.
    """
    from scipy import stats

    levels, level = np.unique(confidence.astype(float), return_inverse=True)
    rows = np.bincount(level)[::-1].cumsum()[::-1]  # Those at each level or above it.
    right = np.bincount(level, is_right)[::-1].cumsum()[::-1]
    bounds = stats.beta.ppf(_DOUBT, right, rows - right + 1)  # NaN where none is right.
    reached = np.flatnonzero(bounds >= target)
    if not len(reached):
        return None
    return float(levels[reached[0]] + levels[max(reached[0] - 1, 0)]) / 2


def expected_error(confidence: np.ndarray, is_right: np.ndarray) -> float:
    """The mean gap between confidence and accuracy, in bins of equal width."""
    bins = np.minimum((confidence * _BINS).astype(int), _BINS - 1)
    return float(np.abs(np.bincount(bins, confidence - is_right)).sum() / len(bins))


def _best_thresholds(
    marks: np.ndarray, probabilities: np.ndarray, least_precision: float = 0
) -> list[float]:
    """For each label the threshold of the best F1, halfway to the next lower probability."""
    from sklearn import metrics

    def best(true: np.ndarray, scores: np.ndarray) -> float:
        if not true.any():
            return 0.5
        precision, recall, cuts = metrics.precision_recall_curve(true, scores)
        f1 = precision * recall / np.maximum(precision + recall, 1e-12)
        is_allowed = precision[:-1] >= least_precision
        if not is_allowed.any():
            return 0.5
        index = np.argmax((f1[:-1] + 1) * is_allowed)
        return max(float(cuts[index] + (cuts[index - 1] if index else 0)) / 2, 1e-9)

    return list(map(best, marks.T, probabilities.T))


def thresholds(targets: np.ndarray, probabilities: np.ndarray) -> list[float]:
    """`targets` hold a mark for each label, or else one class number for each row.

    Classes that exclude each other get their best thresholds against the rest, unless equal ones
    score higher.
    """
    from sklearn import metrics

    if targets.ndim == 2:
        return _best_thresholds(targets, probabilities, _LEAST_PRECISION)

    def macro_f1(candidate: list[float]) -> float:
        return metrics.f1_score(targets, (probabilities / candidate).argmax(1), average="macro")

    tuned = _best_thresholds(targets[:, None] == np.arange(probabilities.shape[1]), probabilities)
    return max([0.5] * len(tuned), tuned, key=macro_f1)
