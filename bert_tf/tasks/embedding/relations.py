"""Which texts of an embedder's examples belong together. Axes: N examples, T different texts."""

import functools
import itertools
from typing import Any

import numpy as np

from bert_tf.readers.example import Example
from bert_tf.tasks import retrieval
from bert_tf.tasks.task import Examples


class Relations:
    """Each different text gets a number, so that the model reads it only once."""

    def __init__(self, examples: Examples) -> None:
        numbers: dict[str, int] = {}
        self.texts: list[Example] = []

        def number(text: str, example: Example) -> int:
            key = " ".join(text.split())
            if key not in numbers:
                numbers[key] = len(self.texts)
                self.texts.append(Example(text, file=example.file, line=example.line))
            return numbers[key]

        rows = [[number(t, e) for t in (e.text, e.pair or e.text, *e.negatives)] for e in examples]
        width = max(map(len, rows))
        # [N, 2 + negatives]. A row's own first text fills its gaps, since it is never a negative.
        self.rows = np.array([row + row[:1] * (width - len(row)) for row in rows], np.int32)
        self.has_classes = examples[0].pair is None
        # The rows of one class, or else with one first text, have the same right answers.
        self.groups: np.ndarray = self.rows[:, 0]
        if self.has_classes:
            self.groups = np.unique([str(e.label) for e in examples], return_inverse=True)[1]
        self.is_candidate = np.zeros(len(self.texts), bool)
        self.is_candidate[list(itertools.chain.from_iterable(row[1:] for row in rows))] = True

    def with_partners(self, seed: int) -> np.ndarray:
        """`rows`, in which a text with a class is paired with another of that class."""
        rows = self.rows.copy()
        if self.has_classes:
            order = np.random.default_rng(seed).permutation(len(rows))
            order = order[np.argsort(self.groups[order], kind="stable")]
            for members in np.split(order, np.flatnonzero(np.diff(self.groups[order])) + 1):
                rows[members, 1] = self.rows[np.roll(members, 1), 0]
        return rows

    @functools.cached_property
    def _right(self) -> Any:
        return _marks(self.groups, self.rows[:, 1], len(self.texts))  # [groups, T]

    @functools.cached_property
    def answer_counts(self) -> np.ndarray:
        """How many right answers each row has. One that is alone in its class has none."""
        return self._right.sum(axis=1)[self.groups] - self.has_classes

    def search(self, vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The texts that each row's first text finds, and which are right. It skips itself."""
        first, second = self.rows[:, 0], self.rows[:, 1]
        skips_itself = (first != second) | self.has_classes

        def barred(block: slice) -> np.ndarray:
            is_itself = np.flatnonzero(self.is_candidate) == first[block, None]
            return is_itself & skips_itself[block, None]

        found = self._nearest(vectors, retrieval.DEPTH, barred)
        is_right = self._right[np.repeat(self.groups, retrieval.DEPTH), found.ravel()]
        return found, is_right.reshape(found.shape) & (found >= 0)

    def hard_negatives(self, vectors: np.ndarray, count: int) -> np.ndarray:
        """[N, count]: the nearest texts of the rows that share no text or class with each row."""
        size, numbers = len(self.texts), np.arange(len(self.rows))
        keys = np.column_stack([self.rows[:, :2], size + self.groups])
        holds = _marks(np.repeat(numbers, 3), keys.ravel(), 2 * size + len(numbers))
        candidates = holds[:, np.flatnonzero(self.is_candidate)]
        given = _marks(np.repeat(numbers, self.rows.shape[1]), self.rows.ravel(), size)
        given, held_by = given[:, np.flatnonzero(self.is_candidate)], holds.T.tocsr()

        def barred(block: slice) -> np.ndarray:
            return (holds[block] @ held_by @ candidates + given[block]).toarray()

        found = self._nearest(vectors, count, barred)
        return np.where(found < 0, self.rows[:, :1], found).astype(np.int32)

    def _nearest(self, vectors: np.ndarray, count: int, barred: Any) -> np.ndarray:
        vectors, candidates = retrieval.unit(vectors), np.flatnonzero(self.is_candidate)
        places = retrieval.nearest(vectors[self.rows[:, 0]], vectors[candidates], count, barred)
        return np.where(places < 0, -1, candidates[places])


def _marks(rows: np.ndarray, columns: np.ndarray, width: int) -> Any:
    from scipy import sparse

    shape = rows.max() + 1, width
    return sparse.csr_array((np.ones(len(rows), bool), (rows, columns)), shape)
