"""Compares contenders that stay loaded and take turns of a few seconds, on the same work.

A shared machine's speed drifts more slowly than that, so it cancels within a round. The intervals
come from drawing whole rounds again and again.
"""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import tabulate

Rounds = Sequence[Sequence[float]]  # One contender's milliseconds: those of each call in each turn.
_DRAWS = 2000
_ENOUGH_FOR_A_TAIL = 300


def speed_ratio(ours: Rounds, theirs: Rounds, figure: Callable[[np.ndarray], float]) -> list[float]:
    """Their figure over ours, and the ends of its 95% interval."""

    def ratio(rounds: Sequence[int]) -> float:
        own, other = (np.concatenate([times[n] for n in rounds]) for times in (ours, theirs))
        return figure(other) / figure(own)

    draws = np.random.default_rng(0).integers(len(ours), size=(_DRAWS, len(ours))).tolist()
    return [ratio(range(len(ours))), *np.percentile(list(map(ratio, draws)), [2.5, 97.5])]


def summary(unit: str, times: Mapping[str, Rounds], peaks: Mapping[str, float]) -> str:
    """For a rate, the times are those of one text. The first contender is ours."""
    ours = next(iter(times.values()))
    is_rate = unit != "milliseconds"
    figures: dict[str, Callable[[np.ndarray], float]] = {unit: np.mean if is_rate else np.median}
    if not is_rate and sum(map(len, ours)) >= _ENOUGH_FOR_A_TAIL:
        figures["99th percentile"] = lambda values: float(np.percentile(values, 99))
    rows = []
    for name, rounds in times.items():
        row = [name]
        for figure in figures.values():
            value = figure(np.concatenate(rounds))
            ratio = "{:.2f} ({:.2f} to {:.2f})".format(*speed_ratio(ours, rounds, figure))
            row += [f"{1000 / value if is_rate else value:.1f}", "" if rounds is ours else ratio]
        rows.append([*row, f"{peaks[name]:.1f}"])
    headers = [header for name in figures for header in (name, "our speed over theirs")]
    return tabulate.tabulate(rows, ["", *headers, "peak GB"], "github", disable_numparse=True)
