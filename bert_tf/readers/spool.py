"""Keeps the rows of a large file in a temporary file, so that memory holds only their token ids."""

import dataclasses
import itertools
import operator
import pickle
import tempfile
import weakref
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from bert_tf.readers.example import Example

PAGE = 1 << 14
_fields = operator.attrgetter(*(field.name for field in dataclasses.fields(Example)))


def spooled(examples: Iterable[Example]) -> Sequence[Example]:
    """Takes all the examples. They stay in a list if they fill less than a page."""
    rest = iter(examples)
    first = list(itertools.islice(rest, PAGE))
    return first if len(first) < PAGE else _Spool(itertools.chain(first, rest))


class _Spool(Sequence[Example]):
    """Quick to go through. Indexing reads a whole page."""

    def __init__(self, examples: Iterator[Example]) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._starts: list[int] = []  # Where each page begins in the file.
        self._size = 0
        while rows := list(map(_fields, itertools.islice(examples, PAGE))):
            self._starts.append(self._file.tell())
            self._size += len(rows)
            pickle.dump(rows, self._file)

    def __len__(self) -> int:
        return self._size

    def __iter__(self) -> Iterator[Example]:
        for page in range(len(self._starts)):
            yield from itertools.starmap(Example, self._rows(page))

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return list(itertools.islice(self, *index.indices(self._size)))
        page, row = divmod(range(self._size)[index], PAGE)
        return Example(*self._rows(page)[row])

    def _rows(self, page: int) -> list[tuple[Any, ...]]:
        self._file.seek(self._starts[page])
        return pickle.load(self._file)
