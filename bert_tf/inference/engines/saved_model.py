"""Runs a SavedModel with the interface of a predictor."""

import functools
import os
from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf
import tensorflow_text  # noqa: F401  It registers the ops that a SavedModel's tokenizer uses.

from bert_tf.inference import versions
from bert_tf.inference.engines.tf_tensors import to_arrays
from bert_tf.inference.interface import Predictor
from bert_tf.readers.example import Example
from bert_tf.server.signatures import as_bytes, text_inputs
from bert_tf.tasks.encoding import encode, numbers_of
from bert_tf.tasks.table import rebuild
from bert_tf.tasks.task import Task
from bert_tf.text.tokenizer import Tokenizer
from bert_tf.text.vocabulary import TOKEN_INPUTS
from bert_tf.text.windows import model_inputs, pad

Arrays = dict[str, np.ndarray]


def _in_batches(run: Callable[[np.ndarray], Arrays], lengths: np.ndarray, size: int) -> Arrays:
    """Runs rows of like length together, and returns the results in the rows' own order."""
    order = np.argsort(lengths, kind="stable")
    parts = [run(rows) for rows in np.split(order, range(size, len(order), size))]
    back = np.argsort(order)
    return {name: np.concatenate([part[name] for part in parts])[back] for name in parts[0]}


def _from_ids(
    network: Callable[[Arrays], Arrays],
    task: Task,
    tokenizer: Tokenizer,
    examples: Sequence[Example],
    batch_size: int,
) -> Arrays:
    """The answers of an export that has no tokenizer of its own."""
    windows = encode(task, tokenizer, examples)
    padded = pad(model_inputs(windows))
    lengths = padded["input_mask"].sum(axis=1)

    def run(rows: np.ndarray) -> Arrays:
        return network({name: padded[name][rows, : lengths[rows].max()] for name in TOKEN_INPUTS})

    return dict(task.decode(_in_batches(run, lengths, batch_size), windows, examples))


class SavedModelPredictor(Predictor):
    def __init__(self, path: str) -> None:
        self.metadata = versions.require_metadata(path)
        self.task, self.columns = rebuild(self.metadata.task), self.metadata.columns  # type: ignore[arg-type]
        try:
            self.module = tf.saved_model.load(path)
        except (OSError, tf.errors.OpError, RuntimeError, IndexError):
            raise versions.damaged(path) from None
        self.takes_text = hasattr(self.module, "tokenize")
        if not self.takes_text:
            assets = os.path.join(path, versions.EXTRA_ASSETS)
            self.tokenizer = versions.tokenizer_in(assets, self.metadata)

    @functools.cached_property
    def separators(self) -> int:
        if not self.takes_text:
            return super().separators
        # The exports of older releases do not say.
        return int(self.module.separators()) if hasattr(self.module, "separators") else 1

    def ids_of(self, texts: Sequence[str]) -> list[list[int]]:
        if not self.takes_text:
            return super().ids_of(texts)
        return self.module.tokenize(tf.constant(list(map(as_bytes, texts)), tf.string)).to_list()

    def _network(self, inputs: Arrays) -> Arrays:
        return to_arrays(self.module.network(*(inputs[name] for name in TOKEN_INPUTS)))

    def answer(self, examples: Sequence[Example], batch_size: int) -> Arrays:
        if not self.takes_text:
            return _from_ids(self._network, self.task, self.tokenizer, examples, batch_size)
        texts = np.array([(as_bytes(e.text), as_bytes(e.pair or "")) for e in examples], object)
        numbers = numbers_of(self.task, examples)

        def run(rows: np.ndarray) -> Arrays:
            names = text_inputs(self.task.takes_pairs)
            inputs = {name: tf.constant(texts[rows, n]) for n, name in enumerate(names)}
            inputs |= {"numbers": tf.constant(numbers[rows])} if numbers.size else {}
            return to_arrays(self.module.signatures["serving_default"](**inputs))

        return _in_batches(run, np.array([len(a) + len(b) for a, b in texts]), batch_size)
