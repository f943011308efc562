"""Runs concurrent requests together, and lets short ones pass long ones.

A request goes to a lane by its size. Each lane has a thread, which takes all that waits there, up
to a batch. No request waits for company: those that come while a batch runs form the next one.
What has not begun when its client leaves is dropped.
"""

import collections
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future
from typing import NamedTuple

import numpy as np

from bert_tf.inference.networks import Arrays
from bert_tf.inference.signatures import Signature
from bert_tf.server.workers import result_for_client

# Sizes are in bytes of text or in numbers. A token is three or four of either.
SHORT = 2_000  # A request of up to this size passes longer ones.
BATCH = 10_000
_PER_ROW = 16  # What an empty row costs.


class _Job(NamedTuple):
    signature: Signature
    inputs: Arrays
    sizes: np.ndarray  # Of each row.
    result: Future[Arrays]

    def can_join(self, other: "_Job") -> bool:
        if self.signature is not other.signature or not self.signature.by_rows:
            return False
        return all(
            value.shape[1:] == other.inputs[name].shape[1:] for name, value in self.inputs.items()
        )


class Batcher:
    """`observe` is told the number of rows in each batch."""

    def __init__(self, observe: Callable[[int], None] = lambda rows: None) -> None:
        self._short = _Lane(observe)
        self._long = _Lane(observe)
        self._huge = _Lane(observe)  # For a single row that is larger than a batch.

    @property
    def waiting(self) -> int:
        return sum(len(lane.jobs) for lane in (self._short, self._long, self._huge))

    def run(self, signature: Signature, inputs: Arrays) -> Arrays:
        """A long request goes a batch at a time, so several of them take turns."""
        sizes = _sizes(inputs, signature.by_rows)
        if sizes.sum() <= SHORT:
            return self._short.run(signature, inputs, sizes)
        parts = []
        for rows in _batches(sizes):
            lane = self._long if sizes[rows].sum() <= BATCH else self._huge
            part = _rows_of(inputs, rows) if signature.by_rows else inputs
            parts.append(lane.run(signature, part, sizes[rows]))
        return _joined(parts)


class _Lane:
    def __init__(self, observe: Callable[[int], None]) -> None:
        self.jobs: collections.deque[_Job] = collections.deque()
        self._observe = observe
        self._changed = threading.Condition()
        threading.Thread(target=self._work, daemon=True).start()

    def run(self, signature: Signature, inputs: Arrays, sizes: np.ndarray) -> Arrays:
        job = _Job(signature, inputs, sizes, Future())
        with self._changed:
            self.jobs.append(job)
            self._changed.notify()
        try:
            return result_for_client(job.result)
        except CancelledError:
            with self._changed:
                self.jobs = collections.deque(other for other in self.jobs if other is not job)
            raise

    def _work(self) -> None:
        while True:
            batch = [job for job in self._take() if job.result.set_running_or_notify_cancel()]
            if batch:
                self._answer(batch)
            del batch  # It would keep an old version's weights until the next request.

    def _take(self) -> list[_Job]:
        with self._changed:
            self._changed.wait_for(lambda: self.jobs)
            batch = [self.jobs.popleft()]
            left = collections.deque[_Job]()
            room = BATCH - batch[0].sizes.sum()
            for job in self.jobs:
                size = job.sizes.sum()
                if size <= room and job.can_join(batch[0]):
                    batch.append(job)
                    room -= size
                else:
                    left.append(job)
            self.jobs = left
        return batch

    def _answer(self, batch: list[_Job]) -> None:
        ends = np.cumsum([len(job.sizes) for job in batch])
        try:
            outputs = batch[0].signature.run(_joined([job.inputs for job in batch]))
        except Exception as error:
            if len(batch) == 1:
                batch[0].result.set_exception(error)
            else:  # One request's fault must not fail the others.
                for job in batch:
                    self._answer([job])
            return
        self._observe(int(ends[-1]))
        for job, end in zip(batch, ends, strict=True):
            rows = slice(end - len(job.sizes), end)
            job.result.set_result(outputs if len(batch) == 1 else _rows_of(outputs, rows))


def _sizes(inputs: Arrays, by_rows: bool) -> np.ndarray:
    """Inputs that cannot be divided count as one row."""
    total = np.array([_PER_ROW])
    for values in inputs.values():
        rows = values.reshape(len(values) if by_rows else 1, -1)
        if values.dtype == object:
            total = total + np.array([sum(map(len, texts)) for texts in rows])
        else:
            total = total + np.array([len(numbers) for numbers in rows])
    return total


def _batches(sizes: np.ndarray) -> Iterator[slice]:
    start = 0
    room = BATCH
    for row, size in enumerate(sizes):
        if size > room and row > start:
            yield slice(start, row)
            start = row
            room = BATCH
        room -= size
    yield slice(start, None)


def _rows_of(arrays: Arrays, rows: slice) -> Arrays:
    return {name: values[rows] for name, values in arrays.items()}


def _joined(parts: list[Arrays]) -> Arrays:
    if len(parts) == 1:
        return parts[0]
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
