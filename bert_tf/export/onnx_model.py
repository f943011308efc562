"""Writes a predictor's network as ONNX, in float32, bfloat16 or int8. It takes token ids."""

import io
import os
import tempfile
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import onnx
import tensorflow as tf

from bert_tf import storage
from bert_tf.batching.batch_types import Batch
from bert_tf.checkpoints.metadata import Metadata
from bert_tf.checkpoints.tokenizers import stored_tokenizers
from bert_tf.export.verify import Exam
from bert_tf.inference.engines import network, runtimes
from bert_tf.inference.engines.graph import BFloat16Graph, Graph, Int8Graph, MeasuringGraph
from bert_tf.inference.engines.predictor import (
    REFERENCE,
    OnnxPredictor,
    batches,
    sample_inputs,
    token_inputs,
)
from bert_tf.inference.predictor import ModelPredictor
from bert_tf.inference.versions import EXTRA_ASSETS, ONNX_MODEL
from bert_tf.model.layout import unpacked
from bert_tf.quiet import without_native_notices
from bert_tf.readers.example import Example
from bert_tf.tasks.encoding import encode
from bert_tf.text.vocabulary import TOKEN_INPUTS

_TRACED_OPSET, _BATCH_SIZE = 17, 32


def write_checked(predictor: ModelPredictor, path: str, engine: str) -> OnnxPredictor:
    """A whole export in float32, opened on that engine, whose answers are the predictor's."""
    record = predictor.task.record()
    metadata = stored_tokenizers.with_settings(Metadata(record), predictor.tokenizer)
    metadata.write(os.path.join(path, EXTRA_ASSETS))
    write(predictor, path)
    if network.can_write(predictor.model):
        inputs = sample_inputs(predictor.task, predictor.tokenizer)
        outputs = predictor.network(*(inputs[name] for name in TOKEN_INPUTS))
        with storage.writing(os.path.join(path, REFERENCE)) as file:
            arrays = io.BytesIO()
            np.savez(arrays, **inputs, **outputs)  # type: ignore[arg-type]
            file.write(arrays.getvalue())
    export = OnnxPredictor(path, engine)
    Exam(predictor).check(export)
    return export


def write(predictor: ModelPredictor, path: str) -> None:
    is_fused = network.can_write(predictor.model)
    _store(network.write(predictor.model, Graph()) if is_fused else _traced(predictor), path)
    stored_tokenizers.write(path, predictor.tokenizer, Metadata())


def to_bfloat16(predictor: ModelPredictor, path: str) -> None:
    _store(network.write(predictor.model, BFloat16Graph()), path)


def to_static_int8(predictor: ModelPredictor, path: str, examples: Sequence[Example]) -> None:
    """The scales are those that hold all the activations of these examples."""
    graph = MeasuringGraph()
    measure = runtimes.load(network.write(predictor.model, graph), runtimes.ONNXRUNTIME)
    windows = encode(predictor.task, predictor.tokenizer, examples)
    measurements: dict[str, list[np.ndarray]] = {}
    for rows in batches(windows, _BATCH_SIZE, runtimes.ONNXRUNTIME):
        found = measure(token_inputs(windows, rows))
        for name, layer in graph.measured.items():
            measurements.setdefault(layer, []).append(found[name])
    del measure, graph
    _store(network.write(predictor.model, Int8Graph(measurements)), path)


def _store(model: bytes, path: str) -> None:
    with storage.writing(os.path.join(path, ONNX_MODEL)) as file:
        file.write(model)


def _traced(predictor: ModelPredictor) -> bytes:
    """Any other model, op by op. It computes on the padding too."""
    runtimes.require(runtimes.ONNXRUNTIME, "tf2onnx")
    import tf2onnx

    weights = predictor.model.named_weights()

    def run(*inputs: tf.Tensor) -> Batch:
        tokens, values = inputs[: len(TOKEN_INPUTS)], inputs[len(TOKEN_INPUTS) :]
        with keras.StatelessScope(list(zip(weights.values(), values, strict=True))):
            return predictor.model(unpacked(dict(zip(TOKEN_INPUTS, tokens, strict=True))))

    # tf2onnx copies its graph many times, so the weights are inputs to it and are put in after.
    named = {name.replace("/", "."): weight for name, weight in weights.items()}
    specs = [tf.TensorSpec([None, None], tf.int32, name) for name in TOKEN_INPUTS]
    specs += [tf.TensorSpec(weight.shape, tf.float32, name) for name, weight in named.items()]
    function = tf.function(run, autograph=False)
    with without_native_notices():
        model, _ = tf2onnx.convert.from_function(
            function, specs, opset=_TRACED_OPSET, custom_op_handlers={"Erfc": (_erfc, [])}
        )
    for given in list(model.graph.input):
        if given.name in named:
            model.graph.initializer.append(
                onnx.numpy_helper.from_array(named[given.name].numpy(), given.name)
            )
            model.graph.input.remove(given)
    return model.SerializeToString()


def _erfc(graph: Any, node: Any, name: str, _: Any) -> None:
    """ONNX lacks this, and TensorFlow's exact GELU is made of it."""
    node.type, (erf,) = "Erf", node.output
    one = graph.make_const(f"{name}/one", np.array(1, np.float32))
    graph.insert_new_node_on_output("Sub", erf, f"{name}/rest", [one.output[0], erf])


def quantize(path: str) -> None:
    """Makes the matrices and embeddings int8. The activations are scaled for each batch."""
    from onnxruntime import quantization

    model = onnx.load_from_string(storage.read_bytes(os.path.join(path, ONNX_MODEL)))
    kept = [node.name for node in model.graph.node if node.name.startswith(network.BY_HEAD)]
    with tempfile.TemporaryDirectory() as scratch:
        quantization.quantize_dynamic(
            model,
            small := os.path.join(scratch, "int8.onnx"),
            op_types_to_quantize=["MatMul", "Gather"],
            nodes_to_exclude=kept,
            per_channel=True,
            reduce_range=True,  # Full-range weights overflow on CPUs without VNNI.
        )
        _store(storage.read_bytes(small), path)
