"""What an index holds. A change gives new contents, so a failed one leaves the old ones whole.

Axes: P passages, H the size of a vector.
"""

import dataclasses
import functools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
from absl import logging

from bert_tf.errors import UserError
from bert_tf.readers.cells import key_of
from bert_tf.readers.documents import Documents
from bert_tf.search import neighbours
from bert_tf.search.keywords import Keywords
from bert_tf.search.rows import NUMBER, Rows, storable
from bert_tf.tasks.retrieval import best_of

# The lines of `passages`. A key names a passage in the graph, and the keys rise.
KEY, ROW, START, END = range(4)
_KEYWORD_SHARE = 1 / 3
_MIN_CANDIDATES = 64
_MAX_CANDIDATES = 4096  # If more are wanted, the search is exact.


class Embeds(Protocol):
    def __call__(self, texts: Iterable[str]) -> np.ndarray: ...

    def passages(self, text: str) -> list[tuple[int, int]]: ...


class Found(NamedTuple):
    """The best passage of each of a query's best rows."""

    places: np.ndarray
    scores: np.ndarray
    cosines: np.ndarray

    def at(self, chosen: Any) -> "Found":
        return Found(*(values[chosen] for values in self))


@dataclasses.dataclass(frozen=True, eq=False)
class Contents:
    rows: Rows
    passages: np.ndarray  # [4, P]
    vectors: np.ndarray  # [P, H]
    next_row: int
    text_column: str | None = None
    id_column: str | None = None
    graph: neighbours.NeighbourGraph | None = None

    @classmethod
    def of(cls, documents: Documents, model: Embeds) -> Self:
        texts = documents.cells["text"]
        numbers = np.arange(len(texts))
        passages, vectors = _embedded(texts, numbers, 0, model)
        contents = cls(
            Rows.of(numbers, documents.cells),
            passages,
            vectors,
            next_row=len(texts),
            text_column=documents.text_column,
            id_column=documents.id_column,
        )
        return contents.linked()

    @classmethod
    def of_vectors(cls, texts: Sequence[str], vectors: np.ndarray) -> Self:
        """Each text is one passage."""
        numbers = np.arange(len(texts))
        starts = np.zeros_like(numbers)
        ends = [len(text) for text in texts]
        passages = np.array([numbers, numbers, starts, ends], np.int64)
        return cls(Rows.of(numbers, {"text": texts}), passages, vectors, len(texts))

    def linked(self) -> Self:
        """With a graph if it is large, and without one if it is small."""
        if len(self.vectors) <= neighbours.EXACT_LIMIT:
            return dataclasses.replace(self, graph=None)
        if self.graph or not neighbours.is_available():
            return self
        return dataclasses.replace(
            self, graph=neighbours.NeighbourGraph.of(self.passages[KEY], self.vectors)
        )

    @property
    def columns(self) -> list[str]:
        """Those beside the text."""
        return list(self.rows.names[1:])

    @property
    def has_long_rows(self) -> bool:
        return len(self.vectors) > len(self.rows)

    @property
    def numbers(self) -> np.ndarray:
        return self.rows.numbers

    @functools.cached_property
    def by_id(self) -> dict[str, int]:
        ids = self.rows.column(self.id_column or NUMBER)
        return dict(zip(ids, self.numbers.tolist(), strict=True))

    def row(self, number: int) -> dict[str, Any]:
        return self.rows.row(number)

    def passage(self, place: int) -> str:
        _, number, start, end = self.passages[:, place]
        return self.row(number)["text"][start:end]

    @functools.cached_property
    def keywords(self) -> Keywords:
        """Each passage counts with the other cells of its row."""
        texts, *others = map(self.rows.column, self.rows.names)
        rows = np.searchsorted(self.numbers, self.passages[ROW]).tolist()
        return Keywords(
            " ".join([texts[row][start:end], *(cells[row] for cells in others)])
            for row, start, end in zip(rows, *self.passages[START:].tolist(), strict=True)
        )

    def best(self, vector: np.ndarray, count: int, bonus: np.ndarray | None = None) -> Found:
        """`bonus` has each passage's score for the query's keywords."""
        wanted = count * (4 if self.has_long_rows else 1)
        while True:
            if self.graph and wanted <= _MAX_CANDIDATES:
                places = self._candidates(self.graph, vector, wanted, bonus)
                cosines = self.vectors[places] @ vector
            else:
                places = np.arange(len(self.vectors))
                cosines = self.vectors @ vector
            scores = cosines
            if bonus is not None:
                scores = (1 - _KEYWORD_SHARE) * cosines + _KEYWORD_SHARE * bonus[places]
            found = Found(places, scores, cosines).at(best_of(scores, wanted))
            firsts = np.sort(np.unique(self.passages[ROW, found.places], return_index=True)[1])
            if len(firsts) >= count or wanted >= len(self.vectors):
                return found.at(firsts[:count])
            wanted *= 4  # A few long rows took all the places.

    def _candidates(
        self,
        graph: neighbours.NeighbourGraph,
        vector: np.ndarray,
        wanted: int,
        bonus: np.ndarray | None,
    ) -> np.ndarray:
        count = max(2 * wanted, _MIN_CANDIDATES)
        places = np.searchsorted(self.passages[KEY], graph.near(vector, count))
        return np.unique(places) if bonus is None else np.union1d(places, best_of(bonus, count))

    def with_rows(self, documents: Documents, model: Embeds) -> Self:
        """Rows with known ids are replaced. Only texts that are new get embedded."""
        cells = self._aligned(documents)
        known = self.by_id if self.id_column else {}
        ids = cells[self.id_column or "text"]
        numbers = np.array([known.get(storable(value), -1) for value in ids])
        is_new = numbers < 0
        numbers[is_new] = self.next_row + np.arange(is_new.sum())
        texts = list(map(storable, cells["text"]))
        has_changed = is_new.copy()
        for place in np.flatnonzero(~is_new):
            has_changed[place] = self.row(numbers[place])["text"] != texts[place]

        fresh = self.passages[:, :0], self.vectors[:0]
        changed = [texts[place] for place in np.flatnonzero(has_changed)]
        if changed:
            next_key = self.passages[KEY].max(initial=-1) + 1
            fresh = _embedded(changed, numbers[has_changed], next_key, model)
        logging.info(
            f"{documents.source}: {is_new.sum():,} rows are new and {(~is_new).sum():,} replace "
            f"others. {len(changed):,} texts were embedded."
        )
        contents = dataclasses.replace(self, next_row=self.next_row + int(is_new.sum()))
        rows = self.rows.with_rows(numbers, cells)
        return contents._changed(rows, numbers[has_changed], *fresh)

    def without(self, ids: Sequence[str]) -> Self:
        unknown = [value for value in ids if value not in self.by_id]
        if unknown:
            more = f", nor {len(unknown) - 1:,} more of those" if len(unknown) > 1 else ""
            raise UserError(
                f"The index has no {self.id_column or 'row number'} {unknown[0]!r:.60}{more}. "
                "Nothing was changed. Check the ids."
            )
        numbers = np.array([self.by_id[value] for value in ids], np.int64)
        rows = self.rows.without(numbers)
        return self._changed(rows, numbers, self.passages[:, :0], self.vectors[:0])

    def _changed(
        self, rows: Rows, stale: np.ndarray, passages: np.ndarray, vectors: np.ndarray
    ) -> Self:
        """Replaces the passages of the `stale` rows with these."""
        stays = ~np.isin(self.passages[ROW], stale)
        graph = None
        if self.graph and stays.mean() > 0.5:  # Or else a new graph is better, and as quick.
            graph = self.graph.changed(self.passages[KEY, ~stays], passages[KEY], vectors)
        return dataclasses.replace(
            self,
            rows=rows,
            passages=np.concatenate([self.passages[:, stays], passages], axis=1),
            vectors=np.concatenate([self.vectors[stays], vectors]),
            graph=graph,
        ).linked()

    def _aligned(self, documents: Documents) -> dict[str, list[str]]:
        """Under the index's own names and in their order. New columns come last."""
        given = {key_of(name): name for name in documents.cells}
        missing = [name for name in self.columns if key_of(name) not in given]
        if missing:
            raise UserError(
                f"{documents.source} lacks the column {missing[0]!r}, which the index has. Give "
                "whole rows, with an empty cell where there is no value."
            )
        names = {name: given.pop(key_of(name)) for name in ("text", *self.columns)}
        names |= {name: name for name in given.values()}
        return {ours: documents.cells[theirs] for ours, theirs in names.items()}


def _embedded(
    texts: Sequence[str], numbers: np.ndarray, first_key: int, model: Embeds
) -> tuple[np.ndarray, np.ndarray]:
    spans = [(place, *span) for place, text in enumerate(texts) for span in model.passages(text)]
    vectors = model([texts[place][start:end] for place, start, end in spans])
    places, starts, ends = np.array(spans, np.int64).T
    return np.array([first_key + np.arange(len(spans)), numbers[places], starts, ends]), vectors
