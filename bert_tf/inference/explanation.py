"""The words that drove an answer: each is left out in turn, and the model is asked again."""

import dataclasses
import json
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from bert_tf.inference.networks import Arrays
from bert_tf.readers.example import Example
from bert_tf.tasks.task import Task
from bert_tf.text.scripts import WORD

_MAX_PARTS = 256  # Of a text. Each costs a run of the model.
_MAX_LISTED = 10
Ask = Callable[[Sequence[Example]], Arrays]


class _Part(NamedTuple):
    """A word, or in a long text a few words."""

    field: str  # Of the Example: text or pair.
    start: int
    end: int


def explain(task: Task, ask: Ask, examples: Sequence[Example], answers: Arrays) -> np.ndarray:
    """For each example a JSON list, the weightiest word first. `ask` gave the `answers`."""
    explanations = []
    for row, example in enumerate(examples):
        answer = {name: values[row] for name, values in answers.items()}
        explanations.append(json.dumps(_weighted_words(task, ask, example, answer)))
    return np.array(explanations, object)


def count_runs(example: Example) -> int:
    """How often the model runs to explain it."""
    return 1 + len(_parts(example))


def _weighted_words(task: Task, ask: Ask, example: Example, answer: Arrays) -> list[dict[str, Any]]:
    parts = _parts(example)
    support = task.support(ask([example, *(_without(example, part) for part in parts)]), answer)
    words = []
    for (field, start, end), weight in zip(parts, (support[0] - support[1:]).tolist(), strict=True):
        text = getattr(example, field)[start:end]
        word = {"text": text, "start": start, "end": end, "weight": round(weight, 4)}
        if example.pair is not None:
            word["in_pair"] = field == "pair"
        words.append(word)
    strongest = sorted(words, key=lambda word: -abs(word["weight"]))[:_MAX_LISTED]
    return sorted((word for word in strongest if word["weight"]), key=lambda word: -word["weight"])


def _parts(example: Example) -> list[_Part]:
    parts = []
    for field in ("text", "pair"):
        words = list(WORD.finditer(getattr(example, field) or ""))
        size = len(words) // (_MAX_PARTS + 1) + 1
        for first in range(0, len(words), size):
            group = words[first : first + size]
            parts.append(_Part(field, group[0].start(), group[-1].end()))
    return parts


def _without(example: Example, part: _Part) -> Example:
    text = getattr(example, part.field)
    rest: Any = f"{text[: part.start].rstrip()} {text[part.end :].lstrip()}".strip()
    return dataclasses.replace(example, **{part.field: rest})
