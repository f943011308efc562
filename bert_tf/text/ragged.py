"""Rows of different lengths, kept in one flat NumPy array."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence

import numpy as np


@dataclasses.dataclass(frozen=True)
class Ragged:
    """Row `n` is `values[row_splits[n] : row_splits[n + 1]]`, as in `tf.RaggedTensor`."""

    values: np.ndarray
    row_splits: np.ndarray

    @classmethod
    def from_lengths(cls, values: np.ndarray, lengths: np.ndarray) -> "Ragged":
        row_splits = np.zeros(len(lengths) + 1, np.int64)
        np.cumsum(lengths, out=row_splits[1:])
        return cls(values, row_splits)

    @classmethod
    def concatenate(cls, parts: Sequence["Ragged"]) -> "Ragged":
        values = np.concatenate([part.values for part in parts])
        return cls.from_lengths(values, np.concatenate([part.lengths for part in parts]))

    @property
    def lengths(self) -> np.ndarray:
        return self.row_splits[1:] - self.row_splits[:-1]

    def __len__(self) -> int:
        return len(self.row_splits) - 1

    def __iter__(self) -> Iterator[np.ndarray]:
        for start, end in itertools.pairwise(self.row_splits.tolist()):
            yield self.values[start:end]

    def __getitem__(self, rows: slice | Sequence[int] | np.ndarray) -> "Ragged":
        """Some of the rows, chosen as those of an array are."""
        starts = self.row_splits[:-1][rows]
        lengths = self.row_splits[1:][rows] - starts
        new_starts = np.cumsum(lengths) - lengths
        places = np.repeat(starts - new_starts, lengths) + np.arange(lengths.sum())
        return Ragged.from_lengths(self.values[places], lengths)

    def row(self, number: int) -> np.ndarray:
        return self.values[self.row_splits[number] : self.row_splits[number + 1]]

    def with_values(self, values: np.ndarray) -> "Ragged":
        return Ragged(values, self.row_splits)

    def mask(self, width: int | None = None) -> np.ndarray:
        """Where `padded` has values. By default it is as wide as the longest row."""
        lengths = self.lengths
        return np.arange(width or lengths.max(initial=0)) < lengths[:, None]

    def padded(self, width: int | None = None) -> np.ndarray:
        """Filled up with zeros."""
        mask = self.mask(width)
        grid = np.zeros(mask.shape, self.values.dtype)
        grid[mask] = self.values
        return grid
