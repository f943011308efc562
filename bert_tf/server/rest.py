"""TF Serving's REST routes. They refuse what it refuses, so that a client works on both."""

import base64
import binascii
import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
from google.protobuf import json_format

from bert_tf.errors import UserError
from bert_tf.inference.networks import Arrays
from bert_tf.inference.predictor import to_rows
from bert_tf.inference.signatures import Spec, as_bytes
from bert_tf.server.models import Models
from bert_tf.server.prediction import TEXTS, Call
from bert_tf.server.routes import Json, Request, Route
from bert_tf.server.tf_example import TfExample
from bert_tf.server.watching import ModelSpec

_MAX_FLOAT32 = 3e38
_MODEL = "/v1/models/{name:[^/:]+}"
_VERSIONS = "", "/versions/{version:[0-9]{1,18}}", "/labels/{label:[^/:]+}"
_as_json = functools.partial(
    json_format.MessageToDict,
    preserving_proto_field_name=True,
    always_print_fields_with_no_presence=True,
)


def routes(models: Models) -> list[Route]:
    def status(request: Request) -> Json:
        return _as_json(models.status(_spec(request)))

    def metadata(request: Request) -> Json:
        model = models.one(_spec(request))
        spec = {"name": request.parts["name"], "signature_name": "", "version": str(model.version)}
        return {"model_spec": spec, "metadata": {"signature_def": _as_json(model.signature_defs())}}

    def answer(method: Any, request: Request) -> Json:
        model, body = models.one(_spec(request)), request.json()
        name = body.get("signature_name", "")
        if not isinstance(name, str):
            raise UserError("signature_name must be a string.")
        return method(models.call(model, name, body.get("top_k")), body)

    methods = {"predict": _predict, "classify": _classify, "regress": _regress}
    found = []
    for path in (_MODEL + version for version in _VERSIONS):
        found.append(Route("status", "GET", path, status))
        found.append(Route("metadata", "GET", f"{path}/metadata", metadata))
        for name, method in methods.items():
            found.append(Route(name, "POST", f"{path}:{name}", functools.partial(answer, method)))
    return found


def _spec(request: Request) -> ModelSpec:
    parts = request.parts
    version = int(parts["version"]) if "version" in parts else None
    return ModelSpec(parts["name"], version, parts.get("label"))


def _predict(call: Call, body: Json) -> Json:
    if ("instances" in body) == ("inputs" in body):
        raise UserError("Send either 'instances' (rows) or 'inputs' (columns).")
    specs = call.signature.inputs
    by_rows = "instances" in body
    columns = _of_rows(call, body["instances"]) if by_rows else _of_columns(body["inputs"], specs)
    outputs = call.predict({name: _array(columns[name], name, specs[name]) for name in specs})
    outputs = {name: _for_json(name, values) for name, values in outputs.items()}

    if by_rows and not _have_same_rows(outputs):
        raise UserError("This signature's outputs have no row for each instance. Send 'inputs'.")
    key = "predictions" if by_rows else "outputs"
    if len(outputs) == 1:  # A lone output goes without its name.
        return {key: outputs.popitem()[1].tolist()}
    if by_rows:
        return {key: to_rows(outputs)}
    return {key: {name: array.tolist() for name, array in outputs.items()}}


def _classify(call: Call, body: Json) -> Json:
    return {"results": call.classify(*_examples(call, body))}


def _regress(call: Call, body: Json) -> Json:
    return {"results": call.regress(*_examples(call, body))}


def _of_rows(call: Call, rows: Any) -> Json:
    specs = call.signature.inputs
    fixed = max((spec.shape[0] or 0 for spec in specs.values() if spec.shape), default=0)
    call.check_rows(len(rows) if isinstance(rows, list) else 0, "instances", fixed)
    if len(specs) == 1 and not any(map(_has_names, rows)):  # A lone input needs no name.
        return dict.fromkeys(specs, rows)
    if not all(_has_names(row) and row.keys() == specs.keys() for row in rows):
        raise UserError(f"Each instance must be an object with exactly the inputs {_names(specs)}.")
    return {name: [row[name] for row in rows] for name in specs}


def _of_columns(columns: Any, specs: Mapping[str, Spec]) -> Json:
    """TF Serving passes over other inputs. So does this, unless they should change the answer."""
    if len(specs) == 1 and not _has_names(columns):
        return dict.fromkeys(specs, columns)
    if not (_has_names(columns) and columns.keys() >= specs.keys()):
        raise UserError(f"'inputs' must be an object with the inputs {_names(specs)}.")
    unread = columns.keys() & {*TEXTS, "numbers"} - specs.keys()
    if unread:
        raise UserError(f"The signature would not read '{min(unread)}'. Send {_names(specs)}.")
    return columns


def _names(specs: Mapping[str, Spec]) -> str:
    return ", ".join(specs)


def _has_names(value: Any) -> bool:
    return isinstance(value, dict) and value.keys() != {"b64"}


def _have_same_rows(outputs: Arrays) -> bool:
    sizes = {values.shape[:1] for values in outputs.values()}
    return len(sizes) == 1 and sizes != {()}


def _for_json(name: str, values: np.ndarray) -> np.ndarray:
    if values.dtype != object or not name.endswith("_bytes"):
        return values
    encode = np.vectorize(lambda text: {"b64": base64.b64encode(as_bytes(text)).decode()}, "O")
    return encode(values)


def _bytes(value: Any, name: str) -> bytes:
    try:
        if isinstance(value, str):
            return value.encode()
        if not _has_names(value):
            encoded = value["b64"]
            return base64.b64decode(encoded + "=" * (-len(encoded) % 4), validate=True)
    except UnicodeEncodeError:
        raise UserError(f"'{name}' holds half of a surrogate pair. Send whole ones.") from None
    except (TypeError, ValueError, binascii.Error):
        pass
    raise UserError(f"'{name}' must hold strings, or {{\"b64\": ...}} objects.")


def _array(value: Any, name: str, spec: Spec) -> np.ndarray:
    if spec.shape and not (isinstance(value, list) and value):
        raise UserError(f"'{name}' must be a list of one or more rows.")
    try:
        array = np.array(value, object)
    except ValueError:  # It is nested more deeply than NumPy allows.
        array = np.zeros(0, object)
    items = array.ravel()
    if spec.dtype == object:
        wanted = "strings"
        array = np.array([_bytes(item, name) for item in items], object).reshape(array.shape)
        fits = True
    elif spec.dtype.kind in "iu":
        lowest, highest = np.iinfo(spec.dtype).min, np.iinfo(spec.dtype).max
        wanted = "integers"
        fits = all(type(item) is int and lowest <= item <= highest for item in items)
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


def _examples(call: Call, body: Json) -> tuple[list[Any], Any]:
    """And their context."""
    rows = body.get("examples")
    call.check_rows(len(rows) if isinstance(rows, list) else 0, "examples")
    examples = [_example(row, "Each example") for row in body["examples"]]
    return examples, _example(body.get("context", {}), "context")


def _example(features: Any, what: str) -> Any:
    if not isinstance(features, dict):
        raise UserError(f"{what} must be a JSON object.")
    example = TfExample()
    for name, value in features.items():
        feature = example.features.feature[_bytes(name, "A feature's name").decode()]
        _fill(feature, value if isinstance(value, list) else [value], name)
    return example


def _fill(feature: Any, values: list[Any], name: str) -> None:
    """As in TF Serving, the way that a number is written decides its type."""
    kinds = set(map(type, values))
    if not values:
        feature.SetInParent()
    elif kinds <= {int, bool} and all(-(2**63) <= value < 2**63 for value in values):
        feature.int64_list.value.extend(map(int, values))
    elif kinds == {float}:
        feature.float_list.value.extend(values)
    elif kinds <= {str, dict}:
        feature.bytes_list.value.extend([_bytes(value, name) for value in values])
    else:
        raise UserError(
            f"{name!r:.60} must hold only strings, only whole numbers, or only numbers with a "
            "point, such as 1.0. It cannot be null."
        )
