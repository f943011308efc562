"""Softmax and its kin in NumPy. SciPy has them too, but is slow to import and to call."""

import numpy as np

MASKED_SCORE = np.float32(-10000)  # What the heads give to padding.


def log_sum_exp(values: np.ndarray, axis: int = -1) -> np.ndarray:
    most = values.max(axis, keepdims=True)
    return (most + np.log(np.exp(values - most).sum(axis, keepdims=True))).squeeze(axis)


def log_softmax(values: np.ndarray) -> np.ndarray:
    shifted = values - values.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


def softmax(values: np.ndarray) -> np.ndarray:
    powers = np.exp(values - values.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def sigmoid(values: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):  # A diverged model gives NaN, which its callers report.
        return np.exp(-np.logaddexp(0, -values))
