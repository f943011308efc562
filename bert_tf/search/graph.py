"""USearch's graph of neighbours (HNSW). It holds 8-bit vectors, and only proposes candidates."""

import functools
import importlib.util
import os
from typing import Any, Self

import numpy as np
from absl import logging

from bert_tf import progress

EXACT_LIMIT = 100_000  # An index of more passages gets a graph.
_CONNECTIONS, _EFFORT_TO_ADD, _EFFORT_TO_SEARCH = 16, 128, 512
_CHUNK = 8192


def is_available() -> bool:
    if not (found := importlib.util.find_spec("usearch")):
        logging.warning(
            f"An index of over {EXACT_LIMIT:,} passages is searched much faster with USearch. "
            "Run: pip install usearch"
        )
    return bool(found)


class Graph:
    """`data` is its file, in memory or mapped. It never changes."""

    def __init__(self, data: Any) -> None:
        self.data = data

    @classmethod
    def of(cls, keys: np.ndarray, vectors: np.ndarray) -> Self:
        return cls(_grown(_empty(vectors.shape[1]), keys, vectors))

    def changed(self, removed: np.ndarray, keys: np.ndarray, vectors: np.ndarray) -> "Graph":
        graph = _empty(self._view.ndim)
        graph.load(self.data)
        if len(removed):
            graph.remove(removed.astype(np.uint64))
        return Graph(_grown(graph, keys, vectors))

    def near(self, vector: np.ndarray, count: int) -> np.ndarray:
        """The keys of so many."""
        return self._view.search(_small(vector[None])[0], count, threads=1).keys.astype(np.int64)

    @functools.cached_property
    def _view(self) -> Any:
        from usearch.index import Index

        view: Any = Index.restore(self.data, view=True)
        view.expansion_search = _EFFORT_TO_SEARCH
        return view


def _empty(size: int) -> Any:
    from usearch.index import Index

    return Index(
        ndim=size,
        metric="l2sq",
        dtype="i8",
        connectivity=_CONNECTIONS,
        expansion_add=_EFFORT_TO_ADD,
    )


def _grown(graph: Any, keys: np.ndarray, vectors: np.ndarray) -> Any:
    threads = int(os.environ.get("OMP_NUM_THREADS") or 0)  # 0 is all cores.
    with progress.bar("Linking", len(keys), "passages", transient=True) as bar:
        for start in range(0, len(keys), _CHUNK):
            part = slice(start, start + _CHUNK)
            graph.add(keys[part].astype(np.uint64), _small(vectors[part]), threads=threads)
            bar.update(len(keys[part]))
    return graph.save()


def _small(vectors: np.ndarray) -> np.ndarray:
    """Of length 1, so distance ranks as the cosine does. A byte spans ten times a usual number."""
    scale = 127 * max(1, vectors.shape[1] ** 0.5 / 10)
    return np.rint(np.clip(vectors * scale, -127, 127)).astype(np.int8)
