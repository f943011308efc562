"""Cuts documents into the two texts of each instance.

Random numbers are drawn in the order of Google's BERT code, which `--original_order` relies on.
"""

import bisect
import itertools
import random
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

from bert_tf.pretraining.corpus.options import InstanceOptions


class Corpus(Protocol):
    """For each document, where its sentences start and where the last one ends."""

    def __len__(self) -> int: ...

    def __getitem__(self, number: int, /) -> Sequence[int]: ...


class Pair(NamedTuple):
    """Two stretches of the corpus's tokens."""

    first_start: int
    first_end: int
    second_start: int
    second_end: int
    is_random: int


def pairs_of(
    corpus: Corpus, number: int, options: InstanceOptions, rng: random.Random, separators: int = 1
) -> Iterator[Pair]:
    """One pass over one document."""
    edges = corpus[number]
    objective = options.sentence_objective
    target = limit = options.max_seq_length - 2 - (0 if objective == "none" else separators)
    if rng.random() < options.short_seq_prob:
        target = rng.randint(min(2, limit), limit)
    if not options.original_order:
        edges = _with_long_sentences_split(edges, limit)

    at = 0
    while at < len(edges) - 1:
        start, stop = edges[at], _reach(edges, at, target)
        middle = at + (rng.randint(1, stop - at - 1) if stop - at > 1 else 1)
        is_random = objective == "next_sentence" and (stop - at == 1 or rng.random() < 0.5)
        if is_random:
            second = _random_text(corpus, number, target - (edges[middle] - start), rng)
            pair = Pair(start, edges[middle], *second, 1)
            stop = middle  # The rest is read again.
        elif objective == "none":
            if edges[stop] - start > limit and not options.original_order:
                stop -= 1  # The last sentence would be cut, so it starts the next record.
            pair = Pair(start, edges[stop], 0, 0, 0)
        else:  # A lone sentence can be put in order only by halves.
            cut = edges[middle] if middle < stop else (start + edges[stop] + 1) // 2
            pair = Pair(start, cut, cut, edges[stop], 0)
        yield _truncated(pair, limit, rng)
        at = stop


def _with_long_sentences_split(edges: Sequence[int], limit: int) -> list[int]:
    """Google's code drops all of a sentence that does not fit in a record."""
    starts = (at for start, end in itertools.pairwise(edges) for at in range(start, end, limit))
    return [*starts, edges[-1]]


def _reach(edges: Sequence[int], start: int, length: int) -> int:
    """Where to stop to gather one or more sentences of at least `length`, if there are enough."""
    return min(bisect.bisect_left(edges, edges[start] + length, start + 1), len(edges) - 1)


def _random_text(corpus: Corpus, own: int, length: int, rng: random.Random) -> tuple[int, int]:
    for _ in range(10):
        other = rng.randint(0, len(corpus) - 1)
        if other != own:
            break
    edges = corpus[other]
    start = rng.randint(0, len(edges) - 2)
    return edges[start], edges[_reach(edges, start, length)]


def _truncated(pair: Pair, limit: int, rng: random.Random) -> Pair:
    """Shortens the longer text, the second on a tie, at a random end each time."""
    first, second = list(pair[:2]), list(pair[2:4])
    for _ in range(first[1] - first[0] + second[1] - second[0] - limit):
        longer = first if first[1] - first[0] > second[1] - second[0] else second
        if rng.random() < 0.5:
            longer[0] += 1
        else:
            longer[1] -= 1
    return Pair(first[0], first[1], second[0], second[1], pair.is_random)
