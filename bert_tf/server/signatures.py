"""The ways to ask a served model, as functions of NumPy arrays."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from bert_tf.errors import UserError
from bert_tf.inference.engines.tf_tensors import to_arrays
from bert_tf.inference.interface import Arrays, Predictor
from bert_tf.readers.example import Example

_BATCH_SIZE = 32


class Spec(NamedTuple):
    """Strings are bytes, of the type `object`. A size, or the whole shape, may be unknown."""

    dtype: np.dtype
    shape: tuple[int | None, ...] | None

    def admits(self, shape: tuple[int, ...]) -> bool:
        if self.shape is None:
            return True
        sizes = zip(self.shape, shape, strict=False)
        return len(shape) == len(self.shape) and all(own in (None, size) for own, size in sizes)


TEXTS = Spec(np.dtype(object), (None,))


@dataclasses.dataclass(frozen=True, eq=False)
class Signature:
    inputs: Mapping[str, Spec]
    run: Callable[[Arrays], Arrays]
    by_rows: bool = True  # Each row of the inputs gives a row of the outputs, whatever the others.


def as_bytes(text: str) -> bytes:
    return text.encode(errors="ignore")


def text_inputs(takes_pairs: bool | None) -> tuple[str, ...]:
    return ("text", "text_pair") if takes_pairs else ("text",)


def of_function(function: Any) -> Signature:
    """A signature of a SavedModel."""
    import tensorflow as tf

    def spec_of(tensor: Any) -> Spec:
        shape = None if tensor.shape.rank is None else tuple(tensor.shape)
        return Spec(np.dtype(tensor.dtype.as_numpy_dtype), shape)

    def run(inputs: Arrays) -> Arrays:
        try:
            return to_arrays(function(**{n: tf.constant(v) for n, v in inputs.items()}))
        except tf.errors.InvalidArgumentError as error:
            lines = [line for line in error.message.splitlines() if line.strip()]
            cause = next((line for line in reversed(lines) if "[[" not in line), lines[0])
            raise UserError(f"The model refused the input: {cause.strip()}") from None

    inputs = {spec.name: spec_of(spec) for spec in function.structured_input_signature[1].values()}
    specs = *inputs.values(), *map(spec_of, function.structured_outputs.values())
    return Signature(inputs, run, all(spec.shape and spec.shape[0] is None for spec in specs))


def of_predictor(predictor: Predictor) -> dict[str, Signature]:
    """`serving_default`, and for a classifier `classify`, as a SavedModel has them."""
    names = text_inputs(predictor.task.takes_pairs)

    def answer(inputs: Arrays) -> Arrays:
        columns = ([raw.decode(errors="ignore") for raw in inputs[name]] for name in names)
        return predictor.answer([Example(*row) for row in zip(*columns, strict=True)], _BATCH_SIZE)

    def classify(inputs: Arrays) -> Arrays:
        texts = {
            name: np.array([_text(e, name) for e in inputs["inputs"]], object) for name in names
        }
        return as_classes(answer(texts))

    signatures = {"serving_default": Signature(dict.fromkeys(names, TEXTS), answer)}
    if predictor.task.classifies:
        signatures["classify"] = Signature({"inputs": TEXTS}, classify)
    return signatures


def as_classes(answers: Mapping[str, Any]) -> dict[str, Any]:
    """The outputs of `classify`, from those of `serving_default`."""
    if "score" in answers:
        return {"scores": answers["score"][:, None]}
    return {"classes": answers["labels"], "scores": answers["probabilities"]}


def _text(serialized: bytes, name: str) -> bytes:
    from google.protobuf.message import DecodeError
    from tensorflow.core.example import example_pb2

    try:
        (text,) = example_pb2.Example.FromString(serialized).features.feature[name].bytes_list.value
    except (DecodeError, ValueError):
        raise UserError(f"Each example must have one string named '{name}'.") from None
    return text


def described(signature: Signature, outputs: Arrays) -> dict[str, Any]:
    """As TF Serving's `/metadata` gives it. `outputs` are those of any request."""

    def info(name: str, spec: Spec) -> dict[str, Any]:
        kind = {"object": "string", "float32": "float"}.get(spec.dtype.name, spec.dtype.name)
        sizes = [{"size": str(-1 if size is None else size)} for size in spec.shape or ()]
        return {"name": f"{name}:0", "dtype": f"DT_{kind.upper()}", "tensor_shape": {"dim": sizes}}

    return {
        "inputs": {name: info(name, spec) for name, spec in signature.inputs.items()},
        "outputs": {n: info(n, Spec(v.dtype, (None, *v.shape[1:]))) for n, v in outputs.items()},
        "method_name": "tensorflow/serving/predict",
    }
