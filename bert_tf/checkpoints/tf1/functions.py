"""Puts a TensorFlow 2 graph's functions where they are called, so that it reads as one graph."""

from collections.abc import Iterator, Mapping
from typing import Any

from tensorflow.core.framework import node_def_pb2

_CALLS = ("PartitionedCall", "StatefulPartitionedCall")
_MOST_NODES = 500_000


def inlined(meta_graph: Any) -> tuple[dict[str, Any], dict[str, str]]:
    """The nodes by name, with the functions that signatures call; and what each call gives back."""
    nodes = {node.name: node for node in meta_graph.graph_def.node}
    functions = {one.signature.name: one for one in meta_graph.graph_def.library.function}
    ops = {op.name: op for op in meta_graph.meta_info_def.stripped_op_list.op}
    signatures = meta_graph.signature_def.values()
    outputs = {info.name.partition(":")[0] for one in signatures for info in one.outputs.values()}
    calls = [nodes[name] for name in outputs if name in nodes and nodes[name].op in _CALLS]
    results: dict[str, str] = {}
    while calls:
        call = calls.pop()
        function = functions[call.attr["f"].func.name]
        tensors = dict(
            zip((a.name for a in function.signature.input_arg), call.input, strict=False)
        )
        for node in function.node_def:
            for number, name in enumerate(_outputs(node, ops[node.op])):
                tensors[f"{node.name}:{name}"] = f"{call.name}/{node.name}:{number}"
        for node in function.node_def:
            inputs = [tensors[name] for name in node.input if not name.startswith("^")]
            name = f"{call.name}/{node.name}"
            copy = node_def_pb2.NodeDef(name=name, op=node.op, input=inputs, attr=node.attr)
            nodes[name] = copy
            if node.op in _CALLS:
                calls.append(copy)
        for number, output in enumerate(function.signature.output_arg):
            results[f"{call.name}:{number}"] = tensors[function.ret[output.name]]
        del nodes[call.name]
        if len(nodes) + len(results) > _MOST_NODES:
            raise ValueError("Its functions call each other without end.")
    for node in nodes.values() if results else ():
        node.input[:] = [_source(name, results) for name in node.input]
    return nodes, {name: _source(name, results) for name in results}


def _outputs(node: Any, op: Any) -> Iterator[str]:
    """Inside a function, an output is named by its argument of the op and its place in that."""
    for argument in op.output_arg:
        count = 1
        if argument.number_attr:
            count = min(node.attr[argument.number_attr].i, _MOST_NODES)
        elif argument.type_list_attr:
            count = len(node.attr[argument.type_list_attr].list.type)
        yield from (f"{argument.name}:{place}" for place in range(count))


def _source(tensor: str, results: Mapping[str, str]) -> str:
    for _ in range(len(results)):
        if tensor not in results:
            break
        tensor = results[tensor]
    return tensor
