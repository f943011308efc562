"""TF Serving's JSON for `:predict` and `:classify`, over a model's signatures."""

import base64
import binascii
from collections.abc import Mapping
from typing import Any

import numpy as np

from bert_tf.errors import UserError
from bert_tf.inference.networks import Arrays
from bert_tf.inference.predictor import to_rows
from bert_tf.inference.signatures import Signature, Spec, as_bytes
from bert_tf.server import tf_example
from bert_tf.server.served import Served
from bert_tf.text.vocabulary import TOKEN_INPUTS

Json = dict[str, Any]
_TEXTS = ("text", "text_pair")
_MAX_FLOAT32 = 3e38


def predict(model: Served, body: Json, limit: int) -> Json:
    if ("instances" in body) == ("inputs" in body):
        raise UserError("Send either 'instances' (rows) or 'inputs' (columns).")
    signature = _signature(model, body)
    specs = signature.inputs
    if "instances" in body:
        rows = [_named(row, specs) for row in _rows(body["instances"], "instances", limit)]
        columns = {name: [row[name] for row in rows] for name in specs}
    else:
        columns = _named(body["inputs"], specs)
    for name, spec in specs.items():
        if spec.shape:
            _rows(columns[name], name, max(limit, spec.shape[0] or 0))
    inputs = {name: _array(columns[name], name, specs[name]) for name in specs}
    _check_shapes(inputs)

    outputs = model.run(signature, inputs)
    if "input_ids" in inputs:
        _check_ids(outputs, inputs)
    key = "predictions" if "instances" in body else "outputs"
    if len(outputs) == 1:  # A lone output goes without its name.
        return {key: outputs.popitem()[1].tolist()}
    if "instances" in body:
        return {key: to_rows(outputs)}
    return {key: {name: array.tolist() for name, array in outputs.items()}}


def classify(model: Served, body: Json, limit: int) -> Json:
    signature = _signature(model, body)
    if set(signature.inputs) != {"inputs"}:
        raise UserError('That signature does not classify. Add "signature_name": "classify".')
    context = _object(body.get("context", {}), "context")
    examples = _rows(body.get("examples"), "examples", limit)
    serialized = [_serialize(context | _object(example, "Each example")) for example in examples]
    outputs = model.run(signature, {"inputs": np.array(serialized, object)})
    classes = outputs.get("classes", np.full(outputs["scores"].shape, "")).tolist()
    rows = zip(classes, outputs["scores"].tolist(), strict=True)
    return {"results": [list(zip(*row, strict=True)) for row in rows]}


def _signature(model: Served, body: Json) -> Signature:
    name = body.get("signature_name") or "serving_default"
    signature = model.signature(name) if isinstance(name, str) else None
    if signature is None:
        known = ", ".join(model.signature_names)
        raise UserError(f"signature_name {name!r:.60} is not one of {known}.")
    return signature


def _check_shapes(inputs: Arrays) -> None:
    names = [name for name in inputs if name in (*_TEXTS, *TOKEN_INPUTS)]
    if "numbers" in inputs and names and len(inputs["numbers"]) != len(inputs[names[0]]):
        raise UserError(f"'numbers' must have a row for each row of '{names[0]}'.")
    if len({inputs[name].shape for name in names}) > 1:
        raise UserError(f"The inputs {', '.join(names)} must all have the same shape.")


def _check_ids(outputs: Arrays, inputs: Arrays) -> None:
    """An export answers NaN for a row with a bad id, to spare the others of a server's batch."""
    for values in outputs.values():
        if values.dtype.kind != "f":
            continue
        has_nan = np.isnan(values.reshape(len(values), -1)).any(axis=1)
        if has_nan.any():
            row = has_nan.argmax()
            highest = ", ".join(f"{name} {np.max(ids[row])}" for name, ids in inputs.items())
            raise UserError(f"Row {row} has an id that the model lacks. Its highest are {highest}.")


def _object(value: Any, what: str) -> Json:
    if not isinstance(value, dict):
        raise UserError(f"{what} must be a JSON object.")
    return value


def _rows(value: Any, name: str, limit: int) -> list[Any]:
    if not isinstance(value, list) or not value:
        raise UserError(f"'{name}' must be a list of one or more rows.")
    if len(value) > limit:
        raise UserError(f"'{name}' has {len(value)} rows. Send at most {limit} in a request.")
    return value


def _named(value: Any, specs: Mapping[str, Spec]) -> Json:
    """A lone input may come without its name."""
    has_names = isinstance(value, dict) and "b64" not in value
    if len(specs) == 1 and not has_names:
        return dict.fromkeys(specs, value)
    if not isinstance(value, dict) or set(value) != set(specs):
        raise UserError(f"Expected an object with exactly the inputs {', '.join(specs)}.")
    return value


def _bytes(value: Any, name: str) -> bytes:
    try:
        is_text = isinstance(value, str)
        raw = as_bytes(value) if is_text else base64.b64decode(value["b64"], validate=True)
    except (TypeError, KeyError, ValueError, binascii.Error):
        raise UserError(f"'{name}' must hold strings, or {{\"b64\": ...}} objects.") from None
    if name in _TEXTS:
        _check_text(raw, name)
    return raw


def _check_text(raw: bytes, name: str) -> None:
    """The model drops what is not UTF-8. That suits a stray byte, but not another format."""
    if tf_example.is_serialized(raw):
        raise UserError(
            f"'{name}' holds a serialized tf.Example, but this signature takes plain text. "
            'Send the text, or add "signature_name": "classify".'
        )
    if len(raw.decode(errors="ignore").encode()) < 0.9 * len(raw):
        raise UserError(f"'{name}' holds bytes that are not UTF-8. Encode the text as UTF-8.")


def _serialize(features: Json) -> bytes:
    example = tf_example.TfExample()
    for name, value in features.items():
        if name == "numbers":  # They are floats, even where JSON writes whole ones.
            values = _array(value, name, Spec(np.dtype(np.float32), (None,)))
            example.features.feature[name].float_list.value.extend(values)
        elif value is not None and name.isprintable():
            _fill(example.features.feature[name], value, name)
    return example.SerializeToString()


def _fill(feature: Any, value: Any, name: str) -> None:
    values = value if isinstance(value, list) else [value]
    if name not in _TEXTS and all(type(v) is int and abs(v) < 2**63 for v in values):
        feature.int64_list.value.extend(values)
    elif name not in _TEXTS and all(type(v) in (float, bool) for v in values):
        feature.float_list.value.extend(values)
    else:
        feature.bytes_list.value.extend([_bytes(v, name) for v in values])


def _array(value: Any, name: str, spec: Spec) -> np.ndarray:
    if spec.dtype == object and len(spec.shape or ()) == 1:
        return np.array([_bytes(row, name) for row in value], object)
    array = np.array(value, object)
    items = array.ravel()
    if spec.dtype == object:
        wanted = "strings"
        array = np.array([_bytes(item, name) for item in items], object).reshape(array.shape)
        fits = True
    elif spec.dtype.kind in "iu":
        limits = np.iinfo(spec.dtype)
        lowest = 0 if name in TOKEN_INPUTS else limits.min
        wanted = f"integers from {lowest}"
        fits = all(type(item) is int and lowest <= item <= limits.max for item in items)
    else:
        types = (bool,) if spec.dtype == bool else (int, float)
        wanted = f"{spec.dtype.name} values"
        # TF Serving takes NaN, which is not greater than anything.
        fits = all(type(item) in types and not abs(item) > _MAX_FLOAT32 for item in items)
    if not (fits and array.size and spec.admits(array.shape)):
        raise UserError(
            f"'{name}' must hold rows of one same length, of {wanted}, in the shape {spec.shape}."
        )
    return array.astype(spec.dtype)
