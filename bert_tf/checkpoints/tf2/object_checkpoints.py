"""TensorFlow 2 checkpoints, which store a graph of objects.

A tensor's key is a path in that graph, and depends on how the model was wrapped. Its variable's
name does not, so weights are found by name.
"""

import functools
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError
from tensorflow.core.protobuf.trackable_object_graph_pb2 import TrackableObjectGraph

from bert_tf.checkpoints.tensors import Readers, damaged
from bert_tf.checkpoints.tf1.bundle import Bundle
from bert_tf.errors import UserError

GRAPH = "_CHECKPOINTABLE_OBJECT_GRAPH"


class ObjectCheckpoint:
    def __init__(self, bundle: Bundle) -> None:
        self._bundle = bundle
        try:
            self._nodes = TrackableObjectGraph.FromString(bytes(bundle.read(GRAPH))).nodes
        except DecodeError:
            raise damaged(f"{bundle.prefix}.data-*") from None

    def variables(self) -> Readers:
        """The model's weights, without the optimizer's, the metrics' and the counters."""
        readers: Readers = {}
        for node in self._outside_optimizers():
            for tensor in node.attributes:
                key = tensor.checkpoint_key
                if not self._bundle.is_weight(key):
                    continue
                name = tensor.full_name or key
                if name in readers:
                    raise UserError(
                        f"{self._bundle.prefix} has two variables called {name}, so it holds "
                        "several models. Save the one that you want alone."
                    )
                readers[name] = functools.partial(self._read, key)
        return readers

    def has_path(self, *edges: str) -> bool:
        """Whether these attributes lead, one after another, from any object to another."""
        nodes = list(self._nodes)
        for edge in edges:
            children = (child for node in nodes for child in node.children)
            nodes = [self._nodes[child.node_id] for child in children if child.local_name == edge]
        return bool(nodes)

    def value(self, attribute: str) -> Any:
        """Of a variable that the root object holds, or None."""
        key = f"{attribute}/.ATTRIBUTES/VARIABLE_VALUE"
        return self._bundle.read(key) if key in self._bundle.names else None

    def _outside_optimizers(self) -> list[Any]:
        reached = {0: self._nodes[0]}
        waiting = [self._nodes[0]]
        while waiting:
            for child in waiting.pop().children:
                is_state = "optimizer" in child.local_name or "metrics" in child.local_name
                if not is_state and child.node_id not in reached:
                    reached[child.node_id] = self._nodes[child.node_id]
                    waiting.append(reached[child.node_id])
        return [reached[number] for number in sorted(reached)]

    def _read(self, key: str) -> np.ndarray:
        return self._bundle.read(key).astype(np.float32, copy=False)
