"""An index's rows. Their cells lie end to end as UTF-8, so that a file of them can be mapped."""

import dataclasses
import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from bert_tf.text.ragged import Ragged

NUMBER = "row"  # What a row's number is called among its cells.


@dataclasses.dataclass(frozen=True)
class Rows:
    numbers: np.ndarray  # They rise, and none is ever used again.
    names: Sequence[str]  # `text`, and then the other columns.
    cells: Ragged  # One column after the other.

    @classmethod
    def of(cls, numbers: np.ndarray, columns: Mapping[str, Iterable[str]]) -> Self:
        cells = list(map(_as_stored, itertools.chain.from_iterable(columns.values())))
        lengths = np.fromiter(map(len, cells), np.int64, len(cells))
        joined = Ragged.from_lengths(np.frombuffer(b"".join(cells), np.uint8), lengths)
        return cls(np.asarray(numbers, np.int64), list(columns), joined)

    def __len__(self) -> int:
        return len(self.numbers)

    def column(self, name: str) -> list[str]:
        """One that it lacks is empty."""
        if name == NUMBER:
            return list(map(str, self.numbers.tolist()))
        if name not in self.names:
            return [""] * len(self)
        first = self.names.index(name) * len(self)
        edges = self.cells.row_splits[first : first + len(self) + 1].tolist()
        content = self.cells.values.data
        return [str(content[start:end], "utf-8") for start, end in itertools.pairwise(edges)]

    def row(self, number: int) -> dict[str, Any]:
        place = int(np.searchsorted(self.numbers, number))
        cells = (self.cells.row(column * len(self) + place) for column in range(len(self.names)))
        texts = (cell.tobytes().decode() for cell in cells)
        return {NUMBER: int(number), **dict(zip(self.names, texts, strict=True))}

    def without(self, numbers: np.ndarray) -> Self:
        stays = ~np.isin(self.numbers, numbers)
        columns = {name: itertools.compress(self.column(name), stays) for name in self.names}
        return self.of(self.numbers[stays], columns)

    def with_rows(self, numbers: np.ndarray, columns: Mapping[str, Sequence[str]]) -> Self:
        """They replace those with the same numbers. They have every column, and maybe more."""
        every = np.concatenate([numbers, self.numbers])
        kept, places = np.unique(every, return_index=True)
        joined = {name: [*cells, *self.column(name)] for name, cells in columns.items()}
        order = places.tolist()
        return self.of(
            kept, {name: map(cells.__getitem__, order) for name, cells in joined.items()}
        )


def storable(text: str) -> str:
    return text if text.isascii() else _as_stored(text).decode()


def _as_stored(text: str) -> bytes:
    """Half of a surrogate pair, which JSON allows, becomes one question mark."""
    return text.encode(errors="replace")
