"""How every contender is timed. The first step or call traces and allocates, so it never counts."""

import itertools
import json
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

Texts = Sequence[str]
Answer = Callable[[Texts, Texts], object]
Turns = Iterator[list[float]]  # Empty once it is ready. Then the milliseconds of a text, by turn.
BATCH_SIZE = 32
ANSWER = "Result: "  # Starts the lines that are for the harness.
TURNS = threading.Semaphore(0)  # Those that the harness has asked for.


def end_turn(milliseconds: list[float]) -> None:
    """Hands over the times, and waits for the next turn."""
    print(f"\n{ANSWER}{json.dumps(milliseconds)}", flush=True)
    TURNS.acquire()


class Laps:
    """Call it at the end of each step. In a race of turns, it waits after every so many steps."""

    steps_in_a_turn = 0

    def __init__(self) -> None:
        self.ends: list[tuple[float, float]] = []

    def __call__(self, examples: float) -> None:
        self.ends.append((time.perf_counter(), examples))
        if self.steps_in_a_turn and len(self.ends) in (1, self.steps_in_a_turn + 1):
            end_turn([1000 / rate for rate in self.rates()])
            self.ends = [(time.perf_counter(), examples)]

    def rates(self) -> list[float]:
        return [size / (end - start) for (start, _), (end, size) in itertools.pairwise(self.ends)]


def seconds(function: Callable[..., object], *arguments: object) -> float:
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def answering(answer: Answer, texts_file: str, turn: int, one_by_one: bool) -> Turns:
    """Each turn takes the next so many texts: one at a time, or in one call as from a file."""
    texts, pairs = json.loads(Path(texts_file).read_text("utf-8"))
    size = 1 if one_by_one else BATCH_SIZE
    answer(texts[-size:], pairs[-size:])
    yield []
    for start in itertools.cycle(range(0, len(texts) - turn + 1, turn)):
        own = texts[start : start + turn], pairs[start : start + turn]
        if one_by_one:
            yield [1000 * seconds(answer, [text], [pair]) for text, pair in zip(*own, strict=True)]
        else:
            yield [1000 * seconds(answer, *own) / turn]


def tokenizing(encode: Callable[[str], list[int]], corpus: str) -> list[float]:
    """Thousands of tokens a second in one pass, from an empty cache."""
    lines = Path(corpus).read_text("utf-8").split("\n")
    start = time.perf_counter()
    tokens = sum(len(encode(line)) for line in lines)
    return [tokens / 1000 / (time.perf_counter() - start)]
