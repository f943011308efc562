"""Tells whether a text belongs to any of a classifier's classes.

There are two signs: the cosine between the text's vector and the nearest class's centre, which the
network gives as `nearness`; and the log probability of the best class. A weighted sum of them is
the `margin`, which is negative out of scope.
"""

import base64
import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Self

import numpy as np

REJECTED = 0.05  # The share of valid rows that the cut rejects, unless rows of no class place it.
_SLOPE = 3.0  # The margin's log odds, for a standard deviation of the nearness.
_SPREAD = 3.0  # How far rows of no class may move each coefficient, before any is seen.
_STORED = np.dtype("<f2")


@dataclasses.dataclass(frozen=True)
class Scope:
    """Until its cut is placed, every text is in it."""

    centres: str = dataclasses.field(repr=False)  # In Base64: the mean vector of each class.
    size: int  # Of a vector.
    weights: Sequence[float] = (0.0, 0.0)
    bias: float = 30.0

    @classmethod
    def around(cls, centres: np.ndarray) -> Self:
        return cls(base64.b64encode(centres.astype(_STORED).tobytes()).decode(), centres.shape[1])

    @functools.cached_property
    def vectors(self) -> np.ndarray:
        """The centres, [classes, size]."""
        values = np.frombuffer(base64.b64decode(self.centres), _STORED)
        return values.reshape(-1, self.size).astype(np.float32)

    def margin(self, signs: np.ndarray) -> np.ndarray:
        """`signs` are [rows, 2]."""
        return signs @ np.array(self.weights, np.float32) + np.float32(self.bias)

    def cut_below(self, signs: np.ndarray) -> Self:
        """With the cut that rejects the usual share of rows like these, which are all valid."""
        weights = np.array([_SLOPE / max(signs[:, 0].std(), 1e-3), _SLOPE])
        return self._with(weights, -_low_end(signs @ weights))

    def fitted(self, signs: np.ndarray, loss: Callable[["Scope"], float]) -> "Scope":
        """With the cut at which `loss`, summed over the rows, is least.

        A prior holds it near this one, since rows of no class are often few.
        """
        from scipy import optimize

        means, spreads = signs.mean(axis=0), np.maximum(signs.std(axis=0), 1e-3)

        def moved(change: np.ndarray) -> "Scope":
            more = change[:2] / spreads
            return self._with(np.add(self.weights, more), self.bias + change[2] - more @ means)

        def cost(change: np.ndarray) -> float:
            return loss(moved(change)) + ((change / _SPREAD) ** 2).sum() / 2

        return moved(optimize.minimize(cost, np.zeros(3), method="Powell", tol=1e-3).x)

    def _with(self, weights: np.ndarray, bias: float) -> Self:
        rounded = [round(float(weight), 4) for weight in weights]
        return dataclasses.replace(self, weights=rounded, bias=round(float(bias), 4))


def _low_end(values: np.ndarray) -> float:
    """The value under which the share `REJECTED` of new values will lie."""
    from scipy import stats

    low = np.quantile(values, REJECTED, method="weibull")
    count = len(values)
    if 1 < count < 1 / REJECTED:  # Even the lowest of so few is too high, so a bell curve is used.
        spread = values.std(ddof=1) * math.sqrt(1 + 1 / count)
        low = min(low, values.mean() + stats.t.ppf(REJECTED, count - 1) * spread)
    return float(low) - 1e-2  # Rows that are all alike must not lie on the cut.
