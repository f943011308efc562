"""Texts in, answers out."""

import functools
import json
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from bert_tf import progress
from bert_tf.data import batches
from bert_tf.data.example import Example
from bert_tf.data.packing import Batch, pack_one
from bert_tf.errors import UserError
from bert_tf.inference.devices import Devices
from bert_tf.inference.runner import Feed, Runner
from bert_tf.model.heads import TaskModel
from bert_tf.tasks.encoding import encode
from bert_tf.tasks.task import Reader
from bert_tf.text.tokenizer import Tokenizer
from bert_tf.text.windows import TOKEN_INPUTS, Features, pad, tokens_of

_as_text = np.vectorize(bytes.decode, otypes=[object])


def to_arrays(tensors: dict[str, Any]) -> dict[str, np.ndarray]:
    arrays = {name: np.asarray(value) for name, value in tensors.items()}
    return {name: _as_text(a) if a.dtype == object else a for name, a in arrays.items()}


def to_rows(arrays: dict[str, np.ndarray]) -> list[dict[str, Any]]:
    rows = zip(*(array.tolist() for array in arrays.values()), strict=True)
    return [dict(zip(arrays, row, strict=True)) for row in rows]


def answer_rows(answers: dict[str, np.ndarray]) -> list[dict[str, Any]]:
    """As `to_rows`, but an output named X_json is parsed and given as X."""
    return [
        {
            n.removesuffix("_json"): json.loads(v) if n.endswith("_json") else v
            for n, v in row.items()
        }
        for row in to_rows(answers)
    ]


def on_token_ids(model: TaskModel) -> Callable[..., Batch]:
    """The model as one traced function of the original's three inputs, of any shape."""

    def run(*inputs: tf.Tensor) -> Batch:
        return model(pack_one(dict(zip(TOKEN_INPUTS, inputs, strict=True))))

    specs = [tf.TensorSpec([None, None], tf.int32)] * len(TOKEN_INPUTS)
    return tf.function(run, input_signature=specs, autograph=False)


class Predictor:
    """Answers texts. Get one from `bert_tf.load` or `bert_tf.fine_tune`."""

    task: Reader

    def predict(
        self, texts: Sequence[str], pairs: Sequence[str] | None = None, batch_size: int = 32
    ) -> list[dict[str, Any]]:
        """One answer for each text, with the keys that an export's `serving_default` gives."""
        if isinstance(texts, str) or isinstance(pairs, str):
            raise UserError("predict takes a list of texts. Put a single one in brackets.")
        if pairs is not None and len(pairs) != len(texts):
            raise UserError(f"There are {len(texts)} texts but {len(pairs)} pairs.")
        if len(texts) and self.task.takes_pairs not in (None, pairs is not None):
            raise UserError(f"This model takes {'pairs of' if pairs is None else 'single'} texts.")
        examples = list(map(Example, texts, [None] * len(texts) if pairs is None else pairs))
        return answer_rows(self.answer(examples, batch_size)) if examples else []

    def answer(self, examples: Sequence[Example], batch_size: int) -> dict[str, np.ndarray]:
        raise NotImplementedError


class ModelPredictor(Predictor):
    """A model in memory, on any devices."""

    def __init__(
        self, model: TaskModel, task: Reader, tokenizer: Tokenizer, devices: Devices
    ) -> None:
        self.model, self.task, self.tokenizer = model, task, tokenizer
        self.runner, self.network = Runner(model, devices), on_token_ids(model)

    def answer(self, examples: Sequence[Example], batch_size: int) -> dict[str, np.ndarray]:
        windows = encode(self.task, self.tokenizer, examples)
        return to_arrays(self.task.decode(self.outputs(windows, batch_size), windows))

    def outputs(
        self, windows: Features, batch_size: int, title: str | None = None
    ) -> dict[str, Any]:
        devices = self.runner.devices
        if devices.replicas == 1 and not devices.static:
            return self._outputs_here(windows, batch_size, title)
        split = devices.split(batch_size)
        arrays = self.runner.run(
            self.feed(windows, batch_size), batches.count(windows), split, title
        )
        return {name: tf.constant(array) for name, array in arrays.items()}

    def _outputs_here(self, windows: Features, batch_size: int, title: str | None) -> Batch:
        """One device needs no input pipeline, which would be traced anew for every call."""
        size, parts = batches.count(windows), []
        with progress.bar(title, size, "examples", transient=True) as bar:
            for start in range(0, size, batch_size):
                batch = pad(
                    {name: v[start : start + batch_size] for name, v in tokens_of(windows).items()}
                )
                parts.append(self.network(*(batch[name] for name in TOKEN_INPUTS)))
                bar.update(min(batch_size, size - start))
        return {name: tf.concat([part[name] for part in parts], axis=0) for name in parts[0]}

    def feed(self, windows: Features, batch_size: int) -> Feed:
        devices, shape = self.runner.devices, None
        plan = batches.ordered_plan(batches.count(windows), devices.split(batch_size))
        if devices.static:
            shape = batches.fixed_shape(windows, plan, self.task.max_seq_length)
        return functools.partial(batches.planned_batches, tokens_of(windows), plan, shape)
