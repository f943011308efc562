"""Converts a Keras model to ONNX in float32, for an export or for the cache."""

import contextlib
import os
import shutil
import tempfile
from typing import Any

import keras
import numpy as np
import onnx
import tensorflow as tf
from absl import logging

from bert_tf import npz, storage
from bert_tf.batching.batch_types import Batch
from bert_tf.errors import UserError
from bert_tf.inference import equivalence, versions
from bert_tf.inference.engines import bert_graph, cache, runtimes
from bert_tf.inference.engines.graph_writer import GraphWriter
from bert_tf.inference.engines.onnx_network import REFERENCE, OnnxFolder, sample_windows
from bert_tf.inference.networks import Network
from bert_tf.inference.predictor import Predictor
from bert_tf.model.heads import TaskModel
from bert_tf.model.layout import unpacked
from bert_tf.quiet import without_native_notices
from bert_tf.text.vocabulary import TOKEN_INPUTS
from bert_tf.text.windows import count, pad

_TRACED_OPSET = 17


def converted(predictor: Predictor, engine: str) -> Network:
    """A Keras predictor's network on that engine. A new conversion is checked, and then cached."""
    path = cache.path_of(predictor)
    sample = sample_windows(predictor.task, predictor.tokenizer)
    if os.path.isdir(path):
        with contextlib.suppress(UserError):  # A damaged one is made again.
            network = OnnxFolder(path, sample).open(engine)
            cache.make_room(path)
            return network
    logging.info("Converting the model, once. --engine=tensorflow does without.")
    with tempfile.TemporaryDirectory(prefix="bert-tf-") as scratch:
        write(predictor, scratch)
        network = OnnxFolder(scratch, sample).open(engine)
        equivalence.Exam(predictor).check(Predictor(predictor.task, predictor.tokenizer, network))
        _move_to_cache(scratch, path)
    return network


def _move_to_cache(scratch: str, path: str) -> None:
    try:
        cache.forget(path)
        with storage.draft_folder(path) as draft:
            shutil.copytree(scratch, draft, copy_function=shutil.move)
        cache.make_room(path)
    except (OSError, UserError) as error:
        if not os.path.isdir(path):  # Otherwise another process was first.
            logging.warning("The conversion is not kept. Set BERT_TF_CACHE. %s", error)


def write(predictor: Predictor, folder: str) -> None:
    """The files that `OnnxFolder` opens, from a Keras predictor."""
    store(to_onnx(predictor.model), folder)
    if not bert_graph.can_write(predictor.model):
        return
    sample = sample_windows(predictor.task, predictor.tokenizer)
    arrays: dict[str, Any] = pad(sample) | predictor.network.run(sample, count(sample))
    with storage.writing(os.path.join(folder, REFERENCE)) as file:
        npz.write(arrays, file)


def store(model: bytes, folder: str) -> None:
    with storage.writing(os.path.join(folder, versions.ONNX_MODEL)) as file:
        file.write(model)


def to_onnx(model: TaskModel) -> bytes:
    return bert_graph.write(model, GraphWriter()) if bert_graph.can_write(model) else trace(model)


def trace(model: TaskModel) -> bytes:
    """Converts any model op by op, with tf2onnx. The graph computes on the padding too."""
    runtimes.require("tf2onnx")
    import tf2onnx

    weights = model.named_weights()

    def run(*inputs: tf.Tensor) -> Batch:
        tokens = dict(zip(TOKEN_INPUTS, inputs, strict=False))
        values = inputs[len(TOKEN_INPUTS) :]
        with keras.StatelessScope(list(zip(weights.values(), values, strict=True))):
            return model(unpacked(tokens))

    # tf2onnx copies its graph many times, so the weights are inputs to it and are put in after.
    named = {name.replace("/", "."): weight for name, weight in weights.items()}
    specs = [tf.TensorSpec([None, None], tf.int32, name) for name in TOKEN_INPUTS]
    specs += [tf.TensorSpec(weight.shape, tf.float32, name) for name, weight in named.items()]
    function = tf.function(run, autograph=False)
    with without_native_notices():
        traced, _ = tf2onnx.convert.from_function(
            function, specs, opset=_TRACED_OPSET, custom_op_handlers={"Erfc": (_erfc, [])}
        )
    for given in list(traced.graph.input):
        if given.name in named:
            values = onnx.numpy_helper.from_array(named[given.name].numpy(), given.name)
            traced.graph.initializer.append(values)
            traced.graph.input.remove(given)
    return traced.SerializeToString()


def _erfc(graph: Any, node: Any, name: str, _: Any) -> None:
    """ONNX lacks this, and TensorFlow's exact GELU is made of it. It becomes 1 - Erf."""
    node.type = "Erf"
    (erf,) = node.output
    one = graph.make_const(f"{name}/one", np.array(1, np.float32))
    graph.insert_new_node_on_output("Sub", erf, f"{name}/rest", [one.output[0], erf])
