"""Requests that TF Serving runs as it loads a version, so that no client pays for a first call."""

import os
from collections.abc import Iterable, Iterator

import numpy as np
import tensorflow as tf
from tensorflow_serving.apis import prediction_log_pb2

from bert_tf.batching import records
from bert_tf.inference.networks import Arrays, first_windows
from bert_tf.inference.predictor import Predictor
from bert_tf.inference.signatures import on_examples, text_columns
from bert_tf.inference.versions import EXTRA_ASSETS
from bert_tf.readers.example import Example
from bert_tf.tasks.encoding import encode
from bert_tf.text.windows import model_inputs, pad

FILE = os.path.join(EXTRA_ASSETS, "tf_serving_warmup_requests")
_TEXT = "Warm up, 预热。 "
Request = tuple[str, Arrays]  # A signature's name, and its inputs.


def examples(predictor: Predictor) -> list[Example]:
    """A short one, and one that overflows a window. Each makes a request, to fit any batch."""
    task = predictor.task
    numbers = (0.0,) * len(task.number_columns)
    texts = _TEXT, _TEXT * (task.max_seq_length // 2)
    return [Example(text, text if task.takes_pairs else None, numbers=numbers) for text in texts]


def token_ids(predictor: Predictor, example: Example) -> Arrays:
    return pad(model_inputs(first_windows(encode(predictor.task, predictor.tokenizer, [example]))))


def for_every_signature(predictor: Predictor) -> Iterator[Request]:
    """Of the usual SavedModel."""
    for example in examples(predictor):
        raw = text_columns([example], predictor.task.takes_pairs)
        if example.numbers:
            raw["numbers"] = np.array([example.numbers], np.float32)
        yield "serving_default", raw
        yield "embed", {"text": raw["text"]}
        yield "token_ids", token_ids(predictor, example)
        yield from ((name, {"inputs": serialized(raw)}) for name in on_examples(predictor.task))


def serialized(columns: Arrays) -> np.ndarray:
    """A `tf.Example` for each row."""
    rows = [tf.train.Example() for _ in next(iter(columns.values()))]
    for name, column in columns.items():
        kind = {"f": "float_list", "i": "int64_list", "O": "bytes_list"}[column.dtype.kind]
        for row, value in zip(rows, column, strict=True):
            values = [value] if isinstance(value, bytes) else np.ravel(value).tolist()
            getattr(row.features.feature[name], kind).value.extend(values)
    return np.array([row.SerializeToString() for row in rows], object)


def write(version_dir: str, model_name: str, requests: Iterable[Request]) -> None:
    with records.writing(os.path.join(version_dir, FILE)) as write_record:
        for signature, inputs in requests:
            log = prediction_log_pb2.PredictionLog()
            request = log.predict_log.request
            request.model_spec.name = model_name
            request.model_spec.signature_name = signature
            for name, value in inputs.items():
                request.inputs[name].CopyFrom(tf.make_tensor_proto(value))
            write_record(log.SerializeToString())
