"""TF Serving's JSON for `:predict` and `:classify`, over a model's signatures."""

import base64
import binascii
import contextlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from bert_tf.errors import UserError
from bert_tf.inference.interface import Arrays, to_rows
from bert_tf.server.served import Served
from bert_tf.server.signatures import Signature, Spec, as_bytes
from bert_tf.text.vocabulary import TOKEN_INPUTS

Json = dict[str, Any]
_TEXTS = ("text", "text_pair")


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
    alike = [name for name in inputs if name in (*_TEXTS, *TOKEN_INPUTS)]
    if "numbers" in inputs and alike and len(inputs["numbers"]) != len(inputs[alike[0]]):
        raise UserError(f"'numbers' must have a row for each row of '{alike[0]}'.")
    if len({inputs[name].shape for name in alike}) > 1:
        raise UserError(f"The inputs {', '.join(alike)} must all have the same shape.")

    outputs = model.run(signature, inputs)
    if "input_ids" in inputs:
        _check_rows(outputs, inputs)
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
    from tensorflow.core.example.example_pb2 import Example

    serialized = []
    context = _object(body.get("context", {}), "context")
    for features in _rows(body.get("examples"), "examples", limit):
        example = Example()
        for name, value in (context | _object(features, "Each example")).items():
            if name == "numbers":  # They are floats, even where JSON writes whole ones.
                values = _array(value, name, Spec(np.dtype(np.float32), (None,)))
                example.features.feature[name].float_list.value.extend(values)
            elif value is not None and name.isprintable():
                _fill(example.features.feature[name], value, name)
        serialized.append(example.SerializeToString())
    outputs = model.run(signature, {"inputs": np.array(serialized, object)})
    classes = outputs.get("classes", np.full(outputs["scores"].shape, "")).tolist()
    rows = zip(classes, outputs["scores"].tolist(), strict=True)
    return {"results": [list(zip(*row, strict=True)) for row in rows]}


def _signature(model: Served, body: Json) -> Signature:
    name = body.get("signature_name") or "serving_default"
    if not (isinstance(name, str) and (signature := model.signature(name))):
        raise UserError(f"signature_name {name!r:.60} is not one of {', '.join(model.names)}.")
    return signature


def _check_rows(outputs: Arrays, inputs: Arrays) -> None:
    """An export answers NaN for a row with a bad id, to spare the others of a server's batch."""
    for values in (v for v in outputs.values() if v.dtype.kind == "f"):
        for row in np.flatnonzero(np.isnan(values.reshape(len(values), -1)).any(axis=1)):
            most = ", ".join(f"{name} {np.max(ids[row])}" for name, ids in inputs.items())
            raise UserError(f"Row {row} has an id that the model lacks. Its highest are {most}.")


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
    if len(specs) == 1 and not (isinstance(value, dict) and "b64" not in value):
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
    if name in ("text", "text_pair"):
        _check_text(raw, name)
    return raw


def _check_text(raw: bytes, name: str) -> None:
    """The model drops what is not UTF-8. That suits a stray byte, but not another format."""
    if raw.startswith(b"\n") and b"\x12" in raw and _is_example(raw):  # Its fields' first bytes.
        raise UserError(
            f"'{name}' holds a serialized tf.Example, but this signature takes plain text. "
            'Send the text, or add "signature_name": "classify".'
        )
    if len(raw.decode(errors="ignore").encode()) < 0.9 * len(raw):
        raise UserError(f"'{name}' holds bytes that are not UTF-8. Encode the text as UTF-8.")


def _is_example(raw: bytes) -> bool:
    from google.protobuf.message import DecodeError
    from tensorflow.core.example.example_pb2 import Example

    with contextlib.suppress(DecodeError):
        features = Example.FromString(raw).features.feature
        return bool(features) and all(feature.WhichOneof("kind") for feature in features.values())
    return False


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
    if spec.dtype == object:
        fits, wanted = True, "strings"
        array = np.array([_bytes(v, name) for v in array.ravel()], object).reshape(array.shape)
    elif spec.dtype.kind in "iu":
        limits = np.iinfo(spec.dtype)
        lowest = 0 if name in TOKEN_INPUTS else limits.min
        fits = all(type(n) is int and lowest <= n <= limits.max for n in array.ravel())
        wanted = f"integers from {lowest}"
    else:
        kinds = (bool,) if spec.dtype == bool else (int, float)
        fits = all(type(n) in kinds and not abs(n) > 3e38 for n in array.ravel())
        wanted = f"{spec.dtype.name} values"
    if not (fits and array.size and spec.admits(array.shape)):
        raise UserError(
            f"'{name}' must hold rows of one same length, of {wanted}, in the shape {spec.shape}."
        )
    return array.astype(spec.dtype)
