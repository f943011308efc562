"""Exact nearest neighbours, and the scores of a ranking. Axes: Q queries, N texts to find."""

from collections.abc import Callable

import numpy as np

DEPTH = 10
METRICS = ("recall_at_1", "recall_at_10", "mrr_at_10", "ndcg_at_10")
_CELLS = 1 << 25  # Cosines in memory at once.


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)


def best_of(scores: np.ndarray, count: int) -> np.ndarray:
    """The places of the highest, highest first. Of equal ones, the earlier comes first."""
    places = np.arange(len(scores))
    if count < len(scores):
        places = np.flatnonzero(scores >= np.partition(scores, -count)[-count])
    return places[np.argsort(-scores[places], kind="stable")[:count]]


def nearest(
    queries: np.ndarray,
    vectors: np.ndarray,
    count: int,
    barred: Callable[[slice], np.ndarray] | None = None,
) -> np.ndarray:
    """[Q, count] places in `vectors`, and -1 where there are no more.

    `barred` marks, for some of the queries, the vectors that they may not get.
    """
    found = np.full((len(queries), count), -1)
    size = max(1, _CELLS // max(1, len(vectors)))
    for start in range(0, len(queries), size):
        block = slice(start, start + size)
        cosines = queries[block] @ vectors.T
        if barred:
            cosines[barred(block)] = -np.inf
        for places, scores in zip(found[block], cosines, strict=True):
            best = best_of(scores, count)
            places[: len(best)] = np.where(scores[best] > -np.inf, best, -1)
    return found


def ranking_scores(is_right: np.ndarray, counts: np.ndarray) -> dict[str, float]:
    """`is_right`, [Q, DEPTH], marks each query's first hits. It has `counts` right answers."""
    discounts = 1 / np.log2(np.arange(DEPTH) + 2)
    ideal = np.cumsum(discounts)[np.minimum(counts, DEPTH) - 1]
    is_found = is_right.any(axis=1)
    by_query = {
        "recall_at_1": is_right[:, 0],
        "recall_at_10": is_found,
        "mrr_at_10": is_found / (is_right.argmax(axis=1) + 1),
        "ndcg_at_10": is_right @ discounts / ideal,
    }
    return {name: float(np.mean(by_query[name])) for name in METRICS}
