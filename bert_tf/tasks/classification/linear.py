"""Fits a linear head to fixed vectors. Axes: N rows, H the size of a vector, O outputs.

scikit-learn's models cannot be held near an earlier head, nor give a class that has no rows.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bert_tf.tasks.numerics import log_softmax, sigmoid

_ITERATIONS = 40
_LUCK = 3  # Counts may be this many times as uneven as chance makes them on average.
_CLASS_BIAS_PENALTY = 30.0
_BIAS_PENALTY = 0.1
# Gives the loss of each output, and its gradient, from the logits and the targets; all are [N, O].
Loss = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]


class Linear(NamedTuple):
    weights: np.ndarray  # [O, H]
    bias: np.ndarray  # [O]

    def __call__(self, vectors: np.ndarray) -> np.ndarray:
        return vectors @ self.weights.T + self.bias


class Rows(NamedTuple):
    vectors: np.ndarray  # [N, H]
    targets: np.ndarray  # [N, O]
    weights: np.ndarray  # [N, 1] or [N, O]


def for_classes(rows: Rows, penalty: float, start: Linear | None) -> Linear:
    """A softmax. Unless the rows say otherwise, its borders run midway between the classes.

    A strong penalty says that the vectors tell little, and only then are large classes favoured.
    Otherwise a rare class would lose texts that are clearly its own.
    """
    marks = rows.targets * rows.weights
    counts = marks.sum(axis=0)
    middle = ((marks.T @ rows.vectors)[counts > 0] / counts[counts > 0, None]).mean(axis=0)
    shares = min(penalty, 1) * np.log(class_shares(counts))
    start = start or _constant(shares - shares.mean(), rows)
    return _fit(rows, _softmax_loss, start, middle, (penalty, _CLASS_BIAS_PENALTY))


def class_shares(counts: np.ndarray) -> np.ndarray:
    """Equal ones, as far as chance explains the counts. Among a few rows it mostly does."""
    unevenness = ((counts - counts.mean()) ** 2).sum() / counts.mean()  # Chi-squared.
    trust = max(0, 1 - _LUCK * (len(counts) - 1) / max(unevenness, 1e-9))
    shares = (counts + 0.5) ** trust
    return shares / shares.sum()


def for_marks(rows: Rows, penalty: float, start: Linear | None) -> Linear:
    """A sigmoid for each output."""
    marked = rows.targets.sum(axis=0)
    start = start or _constant(np.log((marked + 0.5) / (len(rows.targets) - marked + 0.5)), rows)
    return _fit(rows, _sigmoid_loss, start, rows.vectors.mean(axis=0), (penalty, _BIAS_PENALTY))


def for_numbers(rows: Rows, penalty: float, start: Linear | None) -> Linear:
    start = start or _constant(rows.targets.mean(axis=0), rows)
    return _fit(rows, _squared_loss, start, rows.vectors.mean(axis=0), (penalty, _BIAS_PENALTY))


def _constant(bias: np.ndarray, rows: Rows) -> Linear:
    return Linear(np.zeros((len(bias), rows.vectors.shape[1]), np.float32), bias.astype(np.float32))


def _fit(
    rows: Rows, loss: Loss, start: Linear, middle: np.ndarray, penalties: tuple[float, float]
) -> Linear:
    """`penalties` weigh the squared changes from `start`: of the weights, and of the bias.

    The vectors are measured from `middle`, in their mean distance, so that any encoder will do.
    """
    from scipy import optimize

    inputs = (rows.vectors - middle).astype(np.float32)
    spread = max(float(np.sqrt(np.square(inputs).sum(axis=1).mean())), 1e-6)
    inputs = np.column_stack([inputs / spread, np.ones(len(inputs), np.float32)])
    first_logits = start(rows.vectors)
    costs = np.append(np.full(len(middle), penalties[0]), penalties[1]).astype(np.float32)

    def cost(flat: np.ndarray) -> tuple[float, np.ndarray]:
        change = flat.astype(np.float32).reshape(-1, len(costs))
        losses, slopes = loss(first_logits + inputs @ change.T, rows.targets)
        total = (losses * rows.weights).sum(dtype=float) + (costs * change**2).sum(dtype=float) / 2
        return total, ((slopes * rows.weights).T @ inputs + costs * change).ravel().astype(float)

    limits = {"maxiter": _ITERATIONS, "maxcor": 5}
    zeros = np.zeros(len(start.bias) * len(costs))
    found = optimize.minimize(cost, zeros, jac=True, method="L-BFGS-B", options=limits)
    change = found.x.astype(np.float32).reshape(-1, len(costs))
    weights = change[:, :-1] / np.float32(spread)
    bias = change[:, -1] - weights @ middle.astype(np.float32)
    return Linear(start.weights + weights, start.bias + bias)


def _softmax_loss(logits: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    logs = log_softmax(logits)
    return -logs * targets, np.exp(logs) - targets


def _sigmoid_loss(logits: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return np.logaddexp(0, logits) - logits * targets, sigmoid(logits) - targets


def _squared_loss(logits: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return (logits - targets) ** 2 / 2, logits - targets
