"""Works out, from an old SavedModel's graph, what each of its inputs and outputs means."""

import dataclasses
import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import tensorflow as tf

from bert_tf.checkpoints.locate import locate
from bert_tf.checkpoints.tf1 import graphs
from bert_tf.errors import UserError
from bert_tf.text.vocabulary import TOKEN_INPUTS

IGNORED = "none"
LAYER = "layer_"  # With its number, the output of a block.
_BY_LAST_OP = {
    "Softmax": "probabilities",
    "Sigmoid": "probabilities",
    "LogSoftmax": "log_probabilities",
    "ArgMax": "label_ids",
    "ReverseSequence": "label_ids",  # The end of a CRF's decoding.
    "BiasAdd": "logits",
}
# Names in the graphs of Google's BERT code, of transformers and of the Model Garden.
_WORDS = r"word_embeddings(/embeddings|/weight)?$"
_SEGMENTS = r"type_embeddings(/embeddings)?$"
_FIRST_ATTENTION = r"layer_(\._)?0/(.*/)?(attention/self|self_attention)/(.*/)?Softmax$"
_BLOCK_OUTPUT = r"layer_(?:\._)?(\d+)/(?:\w*PartitionedCall\w*/)*output(?:/LayerNorm|_layer_norm)/"
_SPANS = r"cls/squad/|qa_outputs/|predictions/transform/logits/"


@dataclasses.dataclass(frozen=True)
class OldSignature:
    """An input of serialized examples is replaced by its features wherever inputs are named."""

    definition: Any  # Its SignatureDef.
    features: Mapping[str, Mapping[str, Any]]  # How each input of serialized examples is parsed.
    tokens: Mapping[str, str]  # The input that stands for each of TOKEN_INPUTS that it takes.
    outputs: Mapping[str, str | None]  # Ours for each of its outputs; None if it is not known.
    echoes: Mapping[str, str]  # Outputs that are inputs, given back.
    last_ops: Mapping[str, str]  # Of the outputs that the user did not name.
    classes: set[int]  # How many each of its label ids is chosen from.

    @property
    def length(self) -> int | None:
        """Of the ids that it takes, if that is fixed."""
        shapes = {name: spec_of(info).shape for name, info in self.definition.inputs.items()}
        for features in self.features.values():
            shapes |= {name: tf.TensorShape(feature.shape) for name, feature in features.items()}
        shape = shapes[self.tokens["input_ids"]]
        return shape[-1] if shape.rank else None


def spec_of(info: Any, name: str | None = None) -> tf.TensorSpec:
    return tf.TensorSpec(tf.TensorShape(info.tensor_shape), tf.as_dtype(info.dtype), name)


class OldModel(NamedTuple):
    origin: str
    signatures: dict[str, OldSignature]
    vocab_size: int | None


def read(origin: str, names: Mapping[str, str]) -> OldModel:
    """`names` say what the user knows: ours for some of its inputs and outputs."""
    location = locate(origin)
    if location.format != "graph":
        raise UserError(f"--like={origin} is not a SavedModel. Name the one that is served.")
    graph = graphs.read(location.path)
    found = {
        key: _signature(graph, definition, f"{origin}: signature {key}", names)
        for key, definition in sorted(graph.signatures.items())
        if not key.startswith("__")
    }
    if not found:
        raise UserError(f"{origin} has no signatures. Give --like the SavedModel that is served.")
    known = {n for s in found.values() for n in (*s.definition.inputs, *s.definition.outputs)}
    known |= {n for s in found.values() for features in s.features.values() for n in features}
    unknown = sorted(names.keys() - known)
    if unknown:
        raise UserError(
            f"--like_names has {unknown[0]}, but {origin} has {', '.join(sorted(known))}."
        )
    tables = [node.attr["shape"].shape.dim for node in graph.matching(_WORDS)]
    return OldModel(origin, found, next((dims[0].size for dims in tables if dims), None))


def _signature(
    graph: graphs.StoredGraph, definition: Any, where: str, names: Mapping[str, str]
) -> OldSignature:
    inputs: dict[str, str] = {}  # The name of each tensor that a client decides.
    features = {}
    for name, info in sorted(definition.inputs.items()):
        if not info.name:
            raise UserError(
                f"{where}: the input {name} is sparse or ragged, which is not supported."
            )
        parsers = [
            n for n in graph.readers(graph.node(info.name)) if n.op.startswith("ParseExample")
        ]
        if parsers:
            parsed = _features(graph, parsers[0])
            features[name] = dict(parsed.values())
            inputs |= {tensor: key for tensor, (key, _) in parsed.items()}
        else:
            inputs[info.name] = name

    wanted = {n: info.name for n, info in definition.outputs.items() if names.get(n) != IGNORED}
    sources = {name: graph.origin(tensor, inputs) for name, tensor in sorted(wanted.items())}
    echoes = {n: inputs[tensor] for n, tensor in sources.items() if tensor in inputs}
    computed = {name: tensor for name, tensor in sources.items() if name not in echoes}
    used = {inputs[tensor] for tensor in graph.depends_on(computed.values(), inputs)}

    tokens = {name: name for name in TOKEN_INPUTS if name in used} | _token_inputs(graph, inputs)
    tokens |= {
        ours: n for n, ours in names.items() if ours in TOKEN_INPUTS and n in inputs.values()
    }
    if "segment_ids" in tokens and tokens["segment_ids"] == tokens.get("input_ids"):
        raise UserError(
            f"{where} computes its segment ids from {tokens['input_ids']}, which bert-tf does not "
            "follow. Export with --text_ops=false, and have the clients send segment ids."
        )
    others = sorted(n for n in used - set(tokens.values()) if names.get(n) != IGNORED)
    if others or "input_ids" not in tokens:
        name = (others or sorted(definition.inputs) or ["NAME"])[0]
        raise UserError(
            f"{where}: nothing shows what the input {name} is for. Add --like_names={name}=X, "
            f"where X is one of {', '.join(TOKEN_INPUTS)}; or {IGNORED}, to accept and ignore it."
        )
    outputs = {name: names.get(name) or _meaning(graph, t) for name, t in computed.items()}
    last_ops = {name: graph.node(t).op for name, t in computed.items() if name not in names}
    choices = [graph.node(computed[n]).input[0] for n, op in last_ops.items() if op == "ArgMax"]
    shapes = [shape for t in choices for shape in graph.node(t).attr["_output_shapes"].list.shape]
    classes = {dim.size for shape in shapes for dim in shape.dim[-1:]} - {-1}
    return OldSignature(definition, features, tokens, outputs, echoes, last_ops, classes)


def _token_inputs(graph: graphs.StoredGraph, inputs: Mapping[str, str]) -> dict[str, str]:
    """By where they enter the network. If the mask is made from the ids, they stand for both."""

    def entering(nodes: Iterable[Any], stop: str | None = None) -> set[str]:
        return graph.depends_on([node.name for node in nodes], inputs, stop)

    def lookups(table: str) -> list[Any]:
        readers = (r for node in graph.matching(table) for r in graph.readers(node))
        return [reader for reader in readers if "embeddings/" in reader.name]

    found = {
        "input_ids": entering(lookups(_WORDS)),
        "segment_ids": entering(lookups(_SEGMENTS)),
        "input_mask": entering(graph.matching(_FIRST_ATTENTION), "embeddings/"),
    }
    return {ours: inputs[tensors.pop()] for ours, tensors in found.items() if len(tensors) == 1}


def _meaning(graph: graphs.StoredGraph, tensor: str) -> str | None:
    node = graph.node(tensor)
    if re.search(graphs.POOLED, node.name):
        return "pooled_output"
    layer = re.search(_BLOCK_OUTPUT, node.name)
    if layer:
        is_last = not graph.matching(rf"layer_(\._)?{int(layer[1]) + 1}/")
        return "sequence_output" if is_last else f"{LAYER}{layer[1]}"
    half = node.input[0] if node.op == "Squeeze" else tensor
    if _gives_two_parts(graph.node(half)) and graph.matching(_SPANS):
        return "end_logits" if half.endswith(":1") else "start_logits"
    return _BY_LAST_OP.get(node.op)


def _gives_two_parts(node: Any) -> bool:
    count = {"Unpack": "num", "Split": "num_split"}.get(node.op)
    return count is not None and bool(node.attr[count].i == 2)


def _features(graph: graphs.StoredGraph, parser: Any) -> dict[str, tuple[str, Any]]:
    """The key and the parsing of each dense feature, by the tensor that it becomes."""
    types = parser.attr["Tdense"].list.type
    shapes = parser.attr["dense_shapes"].list.shape
    sparse = len(parser.attr["sparse_types"].list.type)
    defaults = parser.input[-len(types) :]
    keys: Any = graph.constant(parser.input[3]) if parser.op == "ParseExampleV2" else None
    if keys is None:
        keys = [graph.constant(name) for name in parser.input[2 + sparse :][: len(types)]]
        keys = [key.item() for key in keys]
    found = {}
    for number, (key, dtype, shape) in enumerate(zip(keys, types, shapes, strict=True)):
        sizes = [dim.size for dim in shape.dim]
        default = graph.constant(defaults[number])
        default = default if default is not None and default.size else None
        feature: Any = tf.io.FixedLenFeature(sizes, tf.as_dtype(dtype), default)
        if sizes[:1] == [-1]:
            feature = tf.io.FixedLenSequenceFeature(sizes[1:], feature.dtype, True, default)
        found[f"{parser.name}:{3 * sparse + number}"] = key.decode(), feature
    return found
