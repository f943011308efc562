"""Writes an ONNX graph as nested calls, with its dense layers in one of several precisions."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

OPSET = 20  # The first with Gelu.
_IR_VERSION = 9
_SMOOTHING = 0.75  # How much of the activations' spread over the channels the weights take on.


class GraphWriter:
    """Each ONNX op is a method that adds a node, and returns the name of its output.

    In `graph.Add(a, 1.0)`, `a` is such a name. Any other argument becomes a constant.
    """

    def __init__(self) -> None:
        self.model = helper.make_model(
            helper.make_graph([], "bert", [], []),
            opset_imports=[helper.make_opsetid("", OPSET)],
            ir_version=_IR_VERSION,
            producer_name="bert-tf",
        )
        self._graph = self.model.graph
        self._named: dict[str, Any] = {}  # Layers that share weights store them once.

    def __getattr__(self, op: str) -> Any:
        def add(*inputs: Any, name: str | None = None, **attributes: Any) -> str:
            names = [value if isinstance(value, str) else self.constant(value) for value in inputs]
            output = f"{name or op}_{len(self._graph.node)}"
            self._graph.node.append(helper.make_node(op, names, [output], output, **attributes))
            return output

        if not op[0].isupper():
            raise AttributeError(op)
        return add

    def input(self, name: str) -> str:
        dtype = onnx.TensorProto.INT32
        self._graph.input.append(helper.make_tensor_value_info(name, dtype, ["batch", "length"]))
        return name

    def output(self, name: str, value: str, *shape: int | str) -> None:
        self._graph.node.append(helper.make_node("Identity", [value], [name], name))
        self._graph.output.append(
            helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)
        )

    def constant(self, value: Any) -> str:
        array = np.asarray(value)
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        name = f"constant_{len(self._graph.initializer)}"
        self._graph.initializer.append(numpy_helper.from_array(array, name))
        return name

    def once(self, name: str, make: Callable[[], Any]) -> Any:
        if name not in self._named:
            self._named[name] = make()
        return self._named[name]

    def rows(self, table: np.ndarray, numbers: str) -> str:
        """Of the embedding table."""
        return self.Gather(table, numbers)

    def matrix(self, values: np.ndarray) -> str:
        return self.constant(values)

    def split(self, values: str, count: int, axis: int) -> list[str]:
        name = f"Split_{len(self._graph.node)}"
        parts = [f"{name}_{number}" for number in range(count)]
        sizes = {"axis": axis, "num_outputs": count}
        self._graph.node.append(helper.make_node("Split", [values], parts, name, **sizes))
        return parts

    def dense(self, inputs: str, name: str, kernel: np.ndarray, bias: np.ndarray) -> str:
        """A large layer of a block, on [1, N, inputs]."""
        return self.Add(self.MatMul(inputs, self.once(name, lambda: self.matrix(kernel))), bias)


class BFloat16Writer(GraphWriter):
    """Its large matrices take half the room. An engine may also compute in this type."""

    def rows(self, table: np.ndarray, numbers: str) -> str:
        return self.Cast(self.Gather(self._rounded(table), numbers), to=onnx.TensorProto.FLOAT)

    def matrix(self, values: np.ndarray) -> str:
        return self.Cast(self._rounded(values), to=onnx.TensorProto.FLOAT)

    def _rounded(self, values: np.ndarray) -> np.ndarray:
        return values.astype(helper.tensor_dtype_to_np_dtype(onnx.TensorProto.BFLOAT16))


class MeasuringWriter(GraphWriter):
    """Also gives the lowest, highest and mean value of each channel that a dense layer reads."""

    def __init__(self) -> None:
        super().__init__()
        self.measured: dict[str, str] = {}  # The layer of each such output.

    def dense(self, inputs: str, name: str, kernel: np.ndarray, bias: np.ndarray) -> str:
        reductions = self.ReduceMin, self.ReduceMax, self.ReduceMean
        values = [reduce(inputs, [1], keepdims=0) for reduce in reductions]
        output = f"measured_{len(self.measured)}"
        self.measured[output] = name
        self.output(output, self.Concat(*values, axis=0), len(values), f"{output}_channels")
        return super().dense(inputs, name, kernel, bias)


class Int8Writer(GraphWriter):
    """Dense layers multiply 8-bit integers, on scales that the calibration's `measurements` fix.

    A few of BERT's channels are a hundred times the others. So each channel is first divided by a
    factor, and its weights are multiplied by it, as in SmoothQuant (Xiao and others, 2023).
    Each bias takes back what rounding the weights adds to its output's mean (Nagel and others).
    """

    def __init__(self, measurements: Mapping[str, list[np.ndarray]]) -> None:
        super().__init__()
        self._measurements = measurements

    def rows(self, table: np.ndarray, numbers: str) -> str:
        scales = _scales(table, 1, 127)[:, None]
        quantized = self.Gather(np.round(table / scales).astype(np.int8), numbers)
        return self.Mul(
            self.Cast(quantized, to=onnx.TensorProto.FLOAT), self.Gather(scales, numbers)
        )

    def dense(self, inputs: str, name: str, kernel: np.ndarray, bias: np.ndarray) -> str:
        lows, highs, means = np.stack(self._measurements[name], axis=1)
        low = lows.min(axis=0)
        high = highs.max(axis=0)
        mean = means.mean(axis=0)
        factors = np.maximum(np.maximum(-low, high), 1e-3) ** _SMOOTHING
        factors /= _scales(kernel, 1, 1) ** (1 - _SMOOTHING)
        least = min((low / factors).min(), 0)
        most = max((high / factors).max(), 1e-6)
        step = np.float32((most - least) / 255)
        zero_point = np.uint8(round(-least / step))
        quantized = self.QuantizeLinear(self.Mul(inputs, 1 / factors), step, zero_point)
        quantize = functools.partial(self._quantize, kernel * factors[:, None], mean / factors)
        stored, shift = self.once(name, quantize)
        product = self.MatMul(
            self.DequantizeLinear(quantized, step, zero_point),
            self.DequantizeLinear(*stored, axis=1),
        )
        return self.Add(product, bias - shift)

    def _quantize(self, kernel: np.ndarray, mean: np.ndarray) -> tuple[list[str], np.ndarray]:
        """The rounded kernel, and what rounding adds to its product with the mean input."""
        scales = _scales(kernel, 0, 63)  # Full-range weights overflow on CPUs without VNNI.
        quantized = np.round(kernel / scales).astype(np.int8)
        parts = quantized, scales, np.zeros(len(scales), np.int8)
        return list(map(self.constant, parts)), mean @ (quantized * scales - kernel)


def _scales(values: np.ndarray, axis: int, steps: int) -> np.ndarray:
    """The size of a step, if so many `steps` reach the largest value along the axis."""
    return np.maximum(np.abs(values).max(axis), 1e-8) / steps
