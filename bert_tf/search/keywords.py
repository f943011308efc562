"""BM25, for the codes and names that vectors blur."""

import functools
import logging
import re
import sys
import unicodedata
from collections.abc import Iterable
from typing import Any

import numpy as np

from bert_tf.text.scripts import WORD

_CODE = re.compile(r"[a-z0-9]+(?:[-_./][a-z0-9]+)*")
_RUN = re.compile(r"[a-z]+|[0-9]+")


def terms(text: str) -> list[str]:
    """Words without case or accents. ZX-4471 and zx4471 both give zx, 4471 and zx4471."""
    text = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", text).casefold())
    found: list[str] = []

    def spaced(code: re.Match[str]) -> str:
        runs = _RUN.findall(code[0])
        if len(runs) > 1 and any(map(str.isdecimal, runs)):
            found.append("".join(runs))
        return " ".join(runs)

    words = WORD.findall(_CODE.sub(spaced, text))
    return found + [word for word in words if word[0].isalnum()]


@functools.cache
def _bm25s() -> Any:
    """If bm25s finds JAX, it starts it on import, and JAX takes the TPU or most of a GPU."""
    hidden = sys.modules.get("jax.lax")
    sys.modules["jax.lax"] = None  # type: ignore[assignment]
    try:
        import bm25s
    finally:
        del sys.modules["jax.lax"]
        if hidden:
            sys.modules["jax.lax"] = hidden
    logging.getLogger("bm25s").setLevel(logging.WARNING)
    return bm25s


class Keywords:
    def __init__(self, texts: Iterable[str]) -> None:
        self._numbers: dict[str, int] = {"": 0}
        ids = [
            [self._numbers.setdefault(term, len(self._numbers)) for term in terms(text) or [""]]
            for text in texts
        ]
        self._size = len(ids)
        self._bm25 = _bm25s().BM25()
        self._bm25.index((ids, self._numbers), show_progress=False)

    def scores(self, query: str) -> np.ndarray:
        """For each text, from 0 to 1 for the best."""
        ids = [self._numbers[term] for term in terms(query) if term in self._numbers]
        if not ids:
            return np.zeros(self._size, np.float32)
        scores = self._bm25.get_scores_from_ids(ids)
        return scores / scores.max()
