"""How every contender is timed. The first step or call traces and allocates, so it never counts."""

import itertools
import json
import time
from collections.abc import Callable, Sequence
from pathlib import Path

Texts = Sequence[str]
Answer = Callable[[Texts, Texts], object]
BATCH_SIZE = 32


class Laps:
    """Call it at the end of each step."""

    def __init__(self) -> None:
        self.ends: list[tuple[float, int]] = []

    def __call__(self, examples: int) -> None:
        self.ends.append((time.perf_counter(), examples))

    def rates(self) -> list[float]:
        return [size / (end - start) for (start, _), (end, size) in itertools.pairwise(self.ends)]


def seconds(function: Callable[..., object], *arguments: object) -> float:
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def answering(answer: Answer, texts_file: str, one_by_one: bool) -> list[float]:
    """The milliseconds of each request, or the texts a second of the whole file."""
    texts, pairs = json.loads(Path(texts_file).read_text("utf-8"))
    size = 1 if one_by_one else BATCH_SIZE
    answer(texts[-size:], pairs[-size:])
    if one_by_one:
        return [1000 * seconds(answer, [a], [b]) for a, b in zip(texts, pairs, strict=True)]
    return [len(texts) / seconds(answer, texts, pairs)]


def tokenizing(encode: Callable[[str], list[int]], corpus: str) -> list[float]:
    """Thousands of tokens a second in one pass, from an empty cache."""
    lines = Path(corpus).read_text("utf-8").split("\n")
    start = time.perf_counter()
    tokens = sum(len(encode(line)) for line in lines)
    return [tokens / 1000 / (time.perf_counter() - start)]
