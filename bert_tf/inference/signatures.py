"""TF Serving's signatures, as functions of NumPy arrays. Exports and the server share them."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from bert_tf.inference.networks import Arrays
from bert_tf.readers.example import Example
from bert_tf.tasks.task import Task


class Spec(NamedTuple):
    """Strings are bytes, of the type `object`. A size, or the whole shape, may be unknown."""

    dtype: np.dtype
    shape: tuple[int | None, ...] | None

    def admits(self, shape: tuple[int, ...]) -> bool:
        if self.shape is None:
            return True
        if len(shape) != len(self.shape):
            return False
        return all(own in (None, size) for own, size in zip(self.shape, shape, strict=True))


TEXTS = Spec(np.dtype(object), (None,))


@dataclasses.dataclass(frozen=True, eq=False)
class Signature:
    inputs: Mapping[str, Spec]
    run: Callable[[Arrays], Arrays]
    by_rows: bool = True  # Each row of the inputs gives a row of the outputs, whatever the others.


def as_bytes(text: str) -> bytes:
    return text.encode(errors="ignore")


def as_strings(texts: Sequence[str]) -> np.ndarray:
    """As a signature takes them."""
    return np.array([as_bytes(text) for text in texts], object)


def text_inputs(takes_pairs: bool | None) -> tuple[str, ...]:
    """The names of the texts that `serving_default` takes."""
    return ("text", "text_pair") if takes_pairs else ("text",)


def text_columns(examples: Sequence[Example], takes_pairs: bool | None) -> Arrays:
    """The texts of some examples, as `serving_default` takes them."""
    columns = {"text": as_strings([example.text for example in examples])}
    if takes_pairs:
        columns["text_pair"] = as_strings([example.pair or "" for example in examples])
    return columns


def on_examples(task: Task) -> dict[str, Callable[[Mapping[str, Any]], dict[str, Any]]]:
    """The signatures that take `tf.Example`s: how each gets its outputs from the task's answers."""
    if not task.classifies:
        return {}
    if task.has_classes:
        return {"classify": lambda own: {"classes": own["labels"], "scores": own["probabilities"]}}
    return {
        "classify": lambda own: {"scores": own["score"][:, None]},
        "regress": lambda own: {"outputs": own["score"]},
    }
