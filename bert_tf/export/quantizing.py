"""Makes an ONNX model with fewer bits: bfloat16, static int8 or dynamic int8."""

import os
import tempfile
from collections.abc import Iterable, Iterator

import numpy as np
import onnx

from bert_tf import storage
from bert_tf.inference.engines import bert_graph, runtimes
from bert_tf.inference.engines.graph_writer import BFloat16Writer, Int8Writer, MeasuringWriter
from bert_tf.inference.networks import Arrays, batches_by_length
from bert_tf.inference.predictor import Predictor
from bert_tf.model.heads import TaskModel
from bert_tf.tasks.encoding import encode
from bert_tf.tasks.task import Examples
from bert_tf.text.windows import model_inputs, pad, select

_BATCH_SIZE = 32
_BATCH_TOKENS = 512


def to_bfloat16(model: TaskModel) -> bytes:
    return bert_graph.write(model, BFloat16Writer())


def to_static_int8(model: TaskModel, calibration: Iterable[Arrays]) -> bytes:
    """The scales are those that hold all the activations of these batches."""
    return bert_graph.write(model, Int8Writer(_measure(model, calibration)))


def batches_of(predictor: Predictor, examples: Examples) -> Iterator[Arrays]:
    windows = model_inputs(encode(predictor.task, predictor.tokenizer, examples))
    for rows in batches_by_length(windows["input_ids"].lengths, _BATCH_SIZE, _BATCH_TOKENS):
        yield pad(select(windows, rows))


def _measure(model: TaskModel, batches: Iterable[Arrays]) -> dict[str, list[np.ndarray]]:
    writer = MeasuringWriter()
    session = runtimes.load(bert_graph.write(model, writer), runtimes.ONNXRUNTIME)
    measurements: dict[str, list[np.ndarray]] = {}
    for batch in batches:
        outputs = session(batch)
        for name, layer in writer.measured.items():
            measurements.setdefault(layer, []).append(outputs[name])
    return measurements


def to_dynamic_int8(float32: bytes) -> bytes:
    """Makes the matrices and embeddings int8. The activations are scaled for each batch."""
    from onnxruntime import quantization

    model = onnx.load_from_string(float32)
    kept = [node.name for node in model.graph.node if node.name.startswith(bert_graph.BY_HEAD)]
    with tempfile.TemporaryDirectory() as scratch:
        path = os.path.join(scratch, "int8.onnx")
        quantization.quantize_dynamic(
            model,
            path,
            op_types_to_quantize=["MatMul", "Gather"],
            nodes_to_exclude=kept,
            per_channel=True,
            reduce_range=True,  # Full-range weights overflow on CPUs without VNNI.
        )
        return storage.read_bytes(path)
