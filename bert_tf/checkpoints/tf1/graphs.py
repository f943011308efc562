"""Stored graphs: a SavedModel, a TF Hub module, a frozen graph or a checkpoint's `.meta`.

A graph is only read, never run. It shows what the weights cannot, such as the attention heads.
"""

import collections
import os
import re
from collections.abc import Collection, Iterable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf
from google.protobuf import message
from tensorflow.core.protobuf import meta_graph_pb2, saved_model_pb2

from bert_tf import storage
from bert_tf.checkpoints.tf1 import bundle, functions
from bert_tf.errors import UserError

_COPIES = ("Identity", "ReadVariableOp", "Reshape", "Cast", "StopGradient", "Switch", "Merge")
_PRODUCTS = ("MatMul", "BatchMatMul", "BatchMatMulV2", "Einsum")
# How the name of a pooler's output ends. Calls of functions may stand between its parts.
POOLED = r"pooler(/dense|_transform|_dense)/(\w*PartitionedCall\w*/)*Tanh$"
_SUMS = ("BiasAdd", "Add", "AddV2")
_OF_SHAPES = ("Shape", "Size", "ZerosLike", "OnesLike")  # They read no values.
_FLOATS = (tf.float16, tf.bfloat16, tf.float32, tf.float64)
_ACTIVATIONS = {
    frozenset({"Erf"}): "gelu_erf",
    frozenset({"Erfc"}): "gelu_erf",
    frozenset({"Pow", "Tanh"}): "gelu",
    frozenset({"Relu"}): "relu",
    frozenset({"Tanh"}): "tanh",
}
_TELLING = {"Erf", "Erfc", "Pow", "Tanh", "Relu", "Sigmoid", "Relu6", "Softplus", "Elu"}


class StoredGraph:
    def __init__(self, meta_graph: meta_graph_pb2.MetaGraphDef) -> None:
        self.signatures = meta_graph.signature_def
        self.nodes, self._results = functions.inlined(meta_graph)
        self._assets = [asset.filename for asset in meta_graph.asset_file_def]
        self._readers = collections.defaultdict(list)
        for node in self.nodes.values():
            for name in node.input:
                self._readers[name.partition(":")[0]].append(node)

    def node(self, tensor: str) -> Any:
        return self.nodes[tensor.partition(":")[0]]

    def readers(self, node: Any, through: tuple[str, ...] = ()) -> Iterator[Any]:
        """The nodes that take this one's value, past those that only copy it."""
        for reader in self._readers[node.name]:
            if reader.op in _COPIES + through:
                yield from self.readers(reader, through)
            elif not re.search(r"(^|/)gradients", reader.name):
                yield reader

    def origin(self, tensor: str, ends: Collection[str] = ()) -> str:
        """What a tensor is a copy of, but for dropout. It looks no further than `ends`."""
        tensor = _with_index(self._results.get(tensor, tensor))
        while tensor not in ends:
            node = self.node(tensor)
            is_copy = node.op in _COPIES or re.search(r"(^|/)dropout(_\d+)?/", node.name)
            if not (node.input and is_copy):
                break
            copied = 1 if node.op.startswith("Select") else 0  # A Select's first is its condition.
            tensor = _with_index(node.input[copied])
        return tensor

    def source(self, tensor: str) -> Any:
        return self.node(self.origin(tensor))

    def depends_on(
        self, tensors: Iterable[str], ends: Collection[str], avoided: str | None = None
    ) -> set[str]:
        """Those of `ends` whose values reach the tensors, past no node named `*avoided*`."""
        waiting = list(tensors)
        seen: set[str] = set()
        while waiting:
            tensor = _with_index(waiting.pop())
            if tensor in seen or tensor.startswith(
                "^"
            ):  # "^" marks an input that carries no value.
                continue
            seen.add(tensor)
            node = self.node(tensor)
            is_avoided = node.op in _OF_SHAPES or (avoided and avoided in node.name)
            if tensor not in ends and not is_avoided:
                waiting += node.input
        return seen.intersection(ends)

    def constant(self, tensor: str) -> np.ndarray | None:
        node = self.source(tensor)
        return tf.make_ndarray(node.attr["value"].tensor) if node.op == "Const" else None

    def attention_shape(self) -> tuple[int | None, int | None]:
        """The length, if it is fixed, and the attention heads: from [B, length, heads, size]."""
        for node in self.matching(r"layer_0/attention/self/Reshape$"):
            whole = self.constant(node.input[1])
            if whole is None:  # The shape is put together from one tensor for each axis.
                sizes = [self.constant(size) for size in self.node(node.input[1]).input]
            else:
                sizes = list(whole)
            if len(sizes) == 4:
                length, heads = (int(n) if n is not None and n > 0 else None for n in sizes[1:3])
                return length, heads
        return None, None

    def activation(self) -> str | None:
        used = {node.op for node in self.matching(r"layer_0/intermediate/dense/\w+$")}
        return _ACTIVATIONS.get(frozenset(used & _TELLING))

    def activation_between(self, first: Any, second: Any) -> str | None:
        """Of two products, the first of which leads to the second."""
        used = set()
        waiting = [second]
        seen = {first.name}
        while waiting:
            for node in map(self.node, waiting.pop().input):
                if node.name not in seen and node.op != "Shape":
                    seen.add(node.name)
                    used.add(node.op)
                    waiting.append(node)
        return _ACTIVATIONS.get(frozenset(used & _TELLING))

    def products(self, kernel: str) -> Iterator[Any]:
        readers = self.readers(self.nodes[kernel]) if kernel in self.nodes else ()
        return (reader for reader in readers if reader.op in _PRODUCTS)

    def around(self, kernel: str) -> tuple[Any, set[str]] | None:
        """The node that a linear layer reads, and the ops that read its logits."""
        for reader in self.products(kernel):
            source = self.source(reader.input[0])
            if source.input:
                return source, {node.op for node in self.readers(reader, _SUMS)}
        return None

    def vocabulary(self, folder: str) -> str | None:
        """The path of a SavedModel's vocabulary: its only text among the assets."""
        names = {os.path.basename(name) for name in self._assets if name.endswith(".txt")}
        return os.path.join(folder, "assets", names.pop()) if len(names) == 1 else None

    def does_lower_case(self) -> bool | None:
        """What a TF Hub module says of its casing. None for other graphs."""
        outputs = getattr(self.signatures.get("tokenization_info"), "outputs", {})
        value = self.constant(outputs["do_lower_case"].name) if "do_lower_case" in outputs else None
        return None if value is None else bool(value)

    def matching(self, pattern: str) -> list[Any]:
        return [node for name, node in self.nodes.items() if re.search(pattern, name)]


class Constants(bundle.StoredTensors):
    """The weights of a frozen graph, where each variable became a constant of the same name."""

    def __init__(self, graph: StoredGraph, path: str) -> None:
        self._graph = graph
        super().__init__(filter(self._was_variable, graph.nodes), path)

    def read(self, stored: str) -> np.ndarray:
        return np.asarray(self._graph.constant(stored), np.float32)

    def _was_variable(self, name: str) -> bool:
        node = self._graph.nodes[name]
        if node.op != "Const" or node.attr["value"].tensor.dtype not in _FLOATS:
            return False
        # TensorFlow's own names for the constants that code makes, such as the mask's ones.
        is_filling = re.search(r"(^|/)(ones|zeros)(_like)?(_\d+)?$", name)
        return bool(node.attr["value"].tensor.tensor_shape.dim) and not is_filling


def read(path: str) -> StoredGraph:
    """Reads a SavedModel, a `.meta` file or a frozen graph. Only the contents tell them apart."""
    data = storage.read_bytes(path)
    for parse in (_in_saved_model, meta_graph_pb2.MetaGraphDef.FromString, _frozen):
        try:
            meta_graph = parse(data)
            if any(node.op for node in meta_graph.graph_def.node):
                return StoredGraph(meta_graph)
        except (message.DecodeError, ValueError, KeyError):
            continue
    raise UserError(
        f"{path} is not a whole SavedModel or frozen graph in binary form. Copy it again."
    )


def tensors_of(graph: StoredGraph, path: str) -> bundle.StoredTensors:
    if not any(node.op in ("VariableV2", "VarHandleOp") for node in graph.nodes.values()):
        return Constants(graph, path)
    if os.path.basename(path) != "saved_model.pb":
        raise UserError(f"{path} is a graph that was not frozen. Name its checkpoint instead.")
    return bundle.Checkpoint(os.path.join(os.path.dirname(path), "variables", "variables"))


def _with_index(tensor: str) -> str:
    return tensor if ":" in tensor else f"{tensor}:0"


def _in_saved_model(data: bytes) -> meta_graph_pb2.MetaGraphDef:
    """The graph to serve from. A TF Hub module's is the one with no tags."""
    graphs = saved_model_pb2.SavedModel.FromString(data).meta_graphs
    return min(graphs, key=lambda graph: len(set(graph.meta_info_def.tags) - {"serve"}))


def _frozen(data: bytes) -> meta_graph_pb2.MetaGraphDef:
    meta_graph = meta_graph_pb2.MetaGraphDef()
    meta_graph.graph_def.ParseFromString(data)
    return meta_graph
