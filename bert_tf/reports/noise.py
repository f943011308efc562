"""How much of a score, or of a difference between two, may be the luck of the rows."""

from typing import NamedTuple

import numpy as np

from bert_tf.tasks.review import RowScores, readable

LEVEL = 0.95


class Estimate(NamedTuple):
    mean: float
    low: float
    high: float

    def __str__(self) -> str:
        return "{} ({} to {})".format(*map(readable, self))


class Difference(NamedTuple):
    gain: float  # Above 0 if the first is better.
    p_value: float

    @property
    def verdict(self) -> str:
        if self.p_value >= 1 - LEVEL:
            return "within noise"
        return "better" if self.gain > 0 else "worse"


def estimate(scores: RowScores) -> Estimate:
    """Wilson's interval for rows that are right or wrong, and else Student's."""
    from scipy import stats

    values = scores.values
    if np.isin(values, (0, 1)).all():
        bounds = stats.binomtest(int(values.sum()), len(values)).proportion_ci(LEVEL, "wilson")
    elif np.ptp(values) == 0:
        bounds = (values[0], values[0]) if len(values) > 1 else (0, np.inf)
    else:
        bounds = stats.ttest_1samp(values, 0).confidence_interval(LEVEL)
    return Estimate(float(values.mean()), max(float(bounds[0]), 0), float(bounds[1]))


def difference(first: RowScores, second: RowScores) -> Difference:
    """On the same rows: McNemar's exact test if each is won or lost whole, else a paired t-test."""
    from scipy import stats

    gains = first.values - second.values
    if first.is_error:
        gains = -gains
    changed = gains[gains != 0]
    if not changed.size:
        return Difference(0, 1)
    if np.ptp(np.abs(changed)) == 0:
        test = stats.binomtest(int(np.sum(changed > 0)), len(changed))
    else:
        test = stats.ttest_1samp(gains, 0)
    return Difference(float(gains.mean()), float(test.pvalue))
