"""What a predictor asks of an engine: token ids in, the head's outputs out, both in NumPy."""

import abc
import threading
from collections.abc import Callable, Iterable

import numpy as np

from bert_tf.runtime.devices import Devices
from bert_tf.text.windows import Features, select

Arrays = dict[str, np.ndarray]


class Network(abc.ABC):
    """An encoder and its head, on one engine. Several threads may run it at once."""

    devices: Devices | None = None  # Only Keras runs on others than this process's own.

    @property
    @abc.abstractmethod
    def engine(self) -> str | None:
        """As `--engine` names it. None while the choice still waits for the size of the job."""

    @abc.abstractmethod
    def run(self, windows: Features, batch_size: int) -> Arrays:
        """The outputs, with a row for each window."""

    def expect(self, tokens: float) -> None:  # noqa: B027  Most networks have no choice left.
        """Tells the size of the whole job, before its first call."""


class ChosenBySize(Network):
    """The fastest engine depends on the size of the job, so this waits to be told that.

    If nobody tells, the first call counts as the whole job. The choice is never changed.
    """

    def __init__(self, choose: Callable[[float], Network]) -> None:
        self._choose = choose
        self._chosen: Network | None = None
        self._lock = threading.Lock()

    @property
    def engine(self) -> str | None:
        return self._chosen.engine if self._chosen else None

    def expect(self, tokens: float) -> None:
        self._network_for(tokens)

    def run(self, windows: Features, batch_size: int) -> Arrays:
        return self._network_for(len(windows["input_ids"].values)).run(windows, batch_size)

    def _network_for(self, tokens: float) -> Network:
        with self._lock:
            if self._chosen is None:
                self._chosen = self._choose(tokens)
            return self._chosen


def first_windows(windows: Features) -> Features:
    """One for each example."""
    _, rows = np.unique(windows["example"], return_index=True)
    return select(windows, rows)


def gather(
    run: Callable[[np.ndarray], Arrays], batches: Iterable[np.ndarray], count: int
) -> Arrays:
    """Runs each batch of row numbers, and gives the results of all `count` rows in their order."""
    results: Arrays = {}
    for rows in batches:
        for name, values in run(rows).items():
            if name not in results:
                results[name] = np.empty((count, *values.shape[1:]), values.dtype)
            results[name][rows] = values
    return results


def batches_by_length(
    lengths: np.ndarray, size: int, tokens: int | None = None
) -> list[np.ndarray]:
    """Row numbers in batches of like length: at most `size` rows, and `tokens` with the padding.

    The longest go first, so that an engine allocates its memory once.
    """
    order = np.argsort(-lengths, kind="stable")
    batches = []
    start = 0
    while start < len(order):
        fitting = size if tokens is None else max(1, tokens // lengths[order[start]])
        batches.append(order[start : start + min(size, fitting)])
        start += len(batches[-1])
    return batches
