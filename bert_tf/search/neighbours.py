"""USearch's graph of neighbours (HNSW). It holds 8-bit vectors, and only proposes candidates."""

import functools
import importlib.util
import os
from typing import Any, Self

import numpy as np
from absl import logging

from bert_tf import progress

EXACT_LIMIT = 100_000  # An index of more passages gets a graph.
_CONNECTIONS = 16
_EXPANSION_ADD = 128
_EXPANSION_SEARCH = 512
_CHUNK = 8192


def is_available() -> bool:
    if importlib.util.find_spec("usearch"):
        return True
    logging.warning(
        f"An index of over {EXACT_LIMIT:,} passages is searched much faster with USearch. "
        "Run: pip install usearch"
    )
    return False


class NeighbourGraph:
    """`data` is its file, in memory or mapped. It never changes."""

    def __init__(self, data: Any) -> None:
        self.data = data

    @classmethod
    def of(cls, keys: np.ndarray, vectors: np.ndarray) -> Self:
        return cls(_grown(_empty(vectors.shape[1]), keys, vectors))

    def changed(
        self, removed: np.ndarray, keys: np.ndarray, vectors: np.ndarray
    ) -> "NeighbourGraph":
        graph = _empty(self._view.ndim)
        graph.load(self.data)
        if len(removed):
            graph.remove(removed.astype(np.uint64))
        return NeighbourGraph(_grown(graph, keys, vectors))

    def near(self, vector: np.ndarray, count: int) -> np.ndarray:
        """The keys of about the `count` nearest passages."""
        matches = self._view.search(_as_int8(vector[None])[0], count, threads=1)
        return matches.keys.astype(np.int64)

    @functools.cached_property
    def _view(self) -> Any:
        from usearch.index import Index

        view: Any = Index.restore(self.data, view=True)
        view.expansion_search = _EXPANSION_SEARCH
        return view


def _empty(size: int) -> Any:
    from usearch.index import Index

    return Index(
        ndim=size,
        metric="l2sq",
        dtype="i8",
        connectivity=_CONNECTIONS,
        expansion_add=_EXPANSION_ADD,
    )


def _grown(graph: Any, keys: np.ndarray, vectors: np.ndarray) -> Any:
    threads = int(os.environ.get("OMP_NUM_THREADS") or 0)  # 0 is all cores.
    with progress.bar("Linking", len(keys), "passages", transient=True) as bar:
        for start in range(0, len(keys), _CHUNK):
            part = slice(start, start + _CHUNK)
            graph.add(keys[part].astype(np.uint64), _as_int8(vectors[part]), threads=threads)
            bar.update(len(keys[part]))
    return graph.save()


def _as_int8(vectors: np.ndarray) -> np.ndarray:
    """The vectors have length 1, so their distances rank as their cosines do.

    A typical component is one over the root of their size. A byte holds ten times that.
    """
    scale = 127 * max(1, vectors.shape[1] ** 0.5 / 10)
    return np.rint(np.clip(vectors * scale, -127, 127)).astype(np.int8)
