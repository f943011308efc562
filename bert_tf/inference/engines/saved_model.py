"""Runs a SavedModel that bert-tf has exported."""

import functools
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_text  # noqa: F401  It registers the ops that a SavedModel's tokenizer uses.
from google.protobuf import json_format
from tensorflow.core.protobuf import saved_model_pb2

from bert_tf import storage
from bert_tf.checkpoints.metadata import Metadata
from bert_tf.errors import UserError
from bert_tf.inference import networks, versions
from bert_tf.inference.networks import Arrays, Network
from bert_tf.inference.predictor import Predictor, size_in_bytes
from bert_tf.inference.signatures import Signature, Spec, as_strings, text_columns
from bert_tf.readers.example import Example
from bert_tf.runtime.devices import connect
from bert_tf.tasks.encoding import numbers_of
from bert_tf.tasks.task import Task
from bert_tf.text.vocabulary import TOKEN_INPUTS
from bert_tf.text.windows import Features, model_inputs, pad, select

_as_text = np.vectorize(bytes.decode, otypes=[object])


def open_predictor(version_dir: str, task: Task, metadata: Metadata) -> Predictor:
    network = SavedModelNetwork(version_dir)
    if network.takes_text:
        return _WithOwnTokenizer(task, network)
    assets = os.path.join(version_dir, versions.EXTRA_ASSETS)
    return Predictor(task, versions.tokenizer_in(assets, metadata), network)


class SavedModelNetwork(Network):
    engine = "tensorflow"

    def __init__(self, path: str) -> None:
        connect()
        self.path = path
        try:
            self.module = tf.saved_model.load(path)
        except (OSError, tf.errors.OpError, RuntimeError, IndexError):
            raise versions.damaged(path) from None
        self.takes_text = hasattr(self.module, "tokenize")
        self.signatures = {
            name: _signature_of(function) for name, function in self.module.signatures.items()
        }

    def run(self, windows: Features, batch_size: int) -> Arrays:
        """Only for one that does not take text: the others store no bare network."""
        inputs = model_inputs(windows)

        def run_rows(rows: np.ndarray) -> Arrays:
            batch = pad(select(inputs, rows))
            return to_arrays(self.module.network(*(batch[name] for name in TOKEN_INPUTS)))

        lengths = windows["input_ids"].lengths
        batches = networks.batches_by_length(lengths, batch_size)
        return networks.gather(run_rows, batches, len(lengths))

    def signature_defs(self) -> dict[str, Any]:
        """As TF Serving's `/metadata` gives them."""
        content = storage.read_bytes(os.path.join(self.path, versions.SAVED_MODEL))
        graph = saved_model_pb2.SavedModel.FromString(content).meta_graphs[0]
        return {
            name: json_format.MessageToDict(definition, preserving_proto_field_name=True)
            for name, definition in graph.signature_def.items()
        }


class _WithOwnTokenizer(Predictor):
    """The usual SavedModel holds its tokenizer and its task as ops, and no vocabulary file.

    So it is asked as TF Serving asks it, through `serving_default`.
    """

    def __init__(self, task: Task, network: SavedModelNetwork) -> None:
        super().__init__(task, None, network)  # type: ignore[arg-type]
        self._module = network.module
        self._serving_default = network.signatures["serving_default"]

    def answer(self, examples: Sequence[Example], batch_size: int = 32) -> Arrays:
        inputs = text_columns(examples, self.task.takes_pairs)
        numbers = numbers_of(self.task, examples)
        if numbers.size:
            inputs["numbers"] = numbers

        def run_rows(rows: np.ndarray) -> Arrays:
            return self._serving_default.run({name: inputs[name][rows] for name in inputs})

        lengths = np.array([size_in_bytes(example) for example in examples])
        batches = networks.batches_by_length(lengths, batch_size)
        return networks.gather(run_rows, batches, len(examples))

    @functools.cached_property
    def separators(self) -> int:
        # The exports of older releases do not say.
        return int(self._module.separators()) if hasattr(self._module, "separators") else 1

    def ids_of(self, texts: Sequence[str]) -> list[list[int]]:
        return self._module.tokenize(tf.constant(as_strings(texts), tf.string)).to_list()


def to_arrays(tensors: Mapping[str, Any]) -> Arrays:
    """With `str` for TensorFlow's bytes."""
    arrays = {}
    for name, tensor in tensors.items():
        array = np.asarray(tensor)
        arrays[name] = _as_text(array) if array.dtype == object else array
    return arrays


def _signature_of(function: Any) -> Signature:
    def run(inputs: Arrays) -> Arrays:
        try:
            return to_arrays(function(**{name: tf.constant(inputs[name]) for name in inputs}))
        except tf.errors.InvalidArgumentError as error:
            # The cause is the last line that is not the name of a node in [[brackets]].
            lines = [line for line in error.message.splitlines() if line.strip()]
            cause = next((line for line in reversed(lines) if "[[" not in line), lines[0])
            raise UserError(f"The model refused the input: {cause.strip()}") from None

    _, named_inputs = function.structured_input_signature
    inputs = {tensor.name: _spec_of(tensor) for tensor in named_inputs.values()}
    specs = [*inputs.values(), *map(_spec_of, function.structured_outputs.values())]
    by_rows = all(spec.shape and spec.shape[0] is None for spec in specs)
    return Signature(inputs, run, by_rows)


def _spec_of(tensor: Any) -> Spec:
    shape = None if tensor.shape.rank is None else tuple(tensor.shape)
    return Spec(np.dtype(tensor.dtype.as_numpy_dtype), shape)
