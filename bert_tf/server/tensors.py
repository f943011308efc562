"""`TensorProto` to NumPy, and back."""

import math
from typing import Any

import numpy as np

from bert_tf.errors import UserError
from bert_tf.inference.signatures import Spec, as_bytes
from bert_tf.server import refusals
from bert_tf.server.messages import DATA_TYPES

_NAMES = {"object": "string", "float32": "float", "float64": "double"}
_SMALL_INTEGERS = "int8", "int16", "int32", "uint8", "uint16"


def data_type(dtype: np.dtype) -> str:
    return f"DT_{_name(dtype).upper()}"


def read(tensor: Any, name: str, spec: Spec, most_bytes: int) -> np.ndarray:
    """As in TensorFlow, the last value stands for any that are left out."""
    shape = tuple(dim.size for dim in tensor.tensor_shape.dim)
    wanted = data_type(spec.dtype)
    if tensor.dtype != DATA_TYPES.values_by_name[wanted].number:
        raise UserError(f"'{name}' must have the type {wanted}.")
    if not spec.admits(shape) or min(shape, default=1) < 1 or len(shape) > 32:
        raise UserError(f"'{name}' must have the shape {spec.shape}, not {shape!r:.60}.")
    size = math.prod(shape)
    if tensor.tensor_content:
        if spec.dtype == object or len(tensor.tensor_content) != size * spec.dtype.itemsize:
            raise UserError(f"The tensor_content of '{name}' does not fit its type and shape.")
        return np.frombuffer(tensor.tensor_content, spec.dtype).reshape(shape)

    values = list(_values(tensor, spec.dtype))
    if len(values) > size:
        raise UserError(f"'{name}' has {len(values)} values, but the shape {shape}.")
    is_text = spec.dtype == object
    last: Any = values[-1] if values else b"" if is_text else 0
    if (size - len(values)) * (len(last) + 1 if is_text else spec.dtype.itemsize) > most_bytes:
        raise refusals.too_large(most_bytes)
    filled = np.array(values + [last] * (size - len(values)), object if is_text else None)
    return filled.astype(spec.dtype).reshape(shape)


def write(array: np.ndarray, tensor: Any) -> None:
    """In the repeated fields, as TF Serving does: its clients read `float_val`."""
    tensor.dtype = data_type(array.dtype)
    for size in array.shape:
        tensor.tensor_shape.dim.add(size=size)
    values = array.ravel().tolist()
    is_text = _name(array.dtype) == "string"
    _values(tensor, array.dtype).extend(map(as_bytes, values) if is_text else values)


def _name(dtype: np.dtype) -> str:
    return "string" if dtype.kind == "U" else _NAMES.get(dtype.name, dtype.name)


def _values(tensor: Any, dtype: np.dtype) -> Any:
    return getattr(tensor, "int_val" if dtype.name in _SMALL_INTEGERS else f"{_name(dtype)}_val")
