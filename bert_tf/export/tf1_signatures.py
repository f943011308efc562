"""Gives a model the signatures of an old SavedModel, so that its clients need no change."""

import collections
import dataclasses
import os
import re
from collections.abc import Mapping
from typing import Any

import tensorflow as tf
from absl import logging
from tensorflow.core.protobuf import saved_model_pb2

from bert_tf import storage
from bert_tf.checkpoints.locate import SAVED_MODEL
from bert_tf.checkpoints.saved_weights import SavedWeights
from bert_tf.errors import UserError
from bert_tf.export import saved_model
from bert_tf.export.old_signatures import IGNORED, LAYER, OldModel, OldSignature, spec_of
from bert_tf.export.ops.table import ops_of
from bert_tf.inference.engines.keras_model import function_of
from bert_tf.inference.predictor import Predictor
from bert_tf.tasks.task import Task
from bert_tf.text.vocabulary import TOKEN_INPUTS

Tensors = dict[str, tf.Tensor]
_ENCODED = ("pooled_output", "sequence_output")


def fitted(task: Task, weights: SavedWeights, old: OldModel) -> Task:
    """The task, with room for the windows that old clients make, if it can answer them at all."""
    if task.record().settings.get("prompt"):
        raise UserError("Old clients do not put a prompt in their ids. Drop --like or --prompt.")
    size = weights.config.vocab_size
    most = weights.config.max_position_embeddings
    if old.vocab_size not in (None, size):
        raise UserError(
            f"Clients of {old.origin} send ids from a vocabulary of {old.vocab_size:,} tokens, and "
            f"the new model's has {size:,}. Train a model with the old vocab.txt."
        )
    length = max(signature.length or most for signature in old.signatures.values())
    if length > most:
        raise UserError(f"{old.origin} takes {length} ids, and the new model at most {most}.")
    labels = task.record().settings.get("labels")
    if labels:
        logging.warning("Clients get the classes in this order: %.500s", ", ".join(labels))
    if task.max_input_length or length < task.max_seq_length:
        return task
    return dataclasses.replace(task, max_seq_length=length)  # type: ignore[type-var]


def write(predictor: Predictor, path: str, old: OldModel) -> None:
    traced = {key: _trace(predictor, key, signature) for key, signature in old.signatures.items()}
    saved_model.save(predictor, path, traced, network=function_of(predictor))
    _restore_names(path, old.signatures)


def _trace(predictor: Predictor, key: str, old: OldSignature) -> Any:
    def answer(**arguments: tf.Tensor) -> Tensors:
        given = {specs[argument].name: value for argument, value in arguments.items()}
        for name, features in old.features.items():
            read = {n: v for n, v in features.items() if n in (*old.tokens.values(), *echoed)}
            if read:
                given |= tf.io.parse_example(tf.reshape(given[name], [-1]), read)
        inputs = _token_inputs(given, old)
        ours = by_meaning(predictor.task, network_outputs(predictor, inputs, old), inputs[1])
        results = {name: given[source] for name, source in old.echoes.items()}
        results |= {name: _matching(ours, name, key, old) for name in old.outputs}
        return {name: _as_old_output(value, name, old) for name, value in results.items()}

    echoed = old.echoes.values()
    specs = {
        name if re.fullmatch(r"[a-zA-Z]\w*", name) else f"input_{number}": spec_of(info, name)
        for number, (name, info) in enumerate(old.definition.inputs.items())
    }
    return tf.function(answer, autograph=False).get_concrete_function(**specs)


def _token_inputs(given: Tensors, old: OldSignature) -> list[tf.Tensor]:
    def grid(name: str) -> tf.Tensor:
        values = tf.cast(given[old.tokens[name]], tf.int32)
        return tf.reshape(values, [-1, old.length or tf.shape(values)[-1]])

    ids = grid("input_ids")
    mask = grid("input_mask") > 0 if "input_mask" in old.tokens else ids >= 0
    segments = grid("segment_ids") if "segment_ids" in old.tokens else tf.zeros_like(ids)
    is_first = tf.range(tf.shape(ids)[1]) == 0  # Clients fill a batch with rows of zeros.
    return [ids, tf.cast(mask | is_first, tf.int32), segments]


def network_outputs(predictor: Predictor, inputs: list[tf.Tensor], old: OldSignature) -> Tensors:
    """The head's; and the encoder's, if the old signature gives any of those."""
    outputs = dict(function_of(predictor)(*inputs))
    wanted = {meaning or name for name, meaning in old.outputs.items()}
    if any(map(_is_encoded, wanted)):
        named = dict(zip(TOKEN_INPUTS, inputs, strict=True))
        encoded = predictor.model.encoder(named, all_layers=True)
        encoded |= {f"{LAYER}{n}": output for n, output in enumerate(encoded["layer_outputs"])}
        outputs |= {name: encoded[name] for name in encoded.keys() & {*_ENCODED, *wanted}}
    return outputs


def _is_encoded(name: str) -> bool:
    return name in _ENCODED or name.startswith(LAYER)


def by_meaning(task: Task, network: Mapping[str, tf.Tensor], mask: tf.Tensor) -> Tensors:
    """All that an old output can stand for, from the `network_outputs`."""
    encoded = {name: value for name, value in network.items() if _is_encoded(name)}
    return ops_of(task).decode_ids(network, mask) | encoded


def _matching(ours: Tensors, name: str, key: str, old: OldSignature) -> tf.Tensor:
    meaning = old.outputs[name] or name
    last_op = old.last_ops.get(name)
    if meaning not in ours:
        raise UserError(
            f"bert-tf cannot match the output {name} of the old signature {key}. Add "
            f"--like_names={name}=X, where X is one of {', '.join(sorted({*ours, *_ENCODED}))}; "
            f"or {IGNORED}, to leave it out."
        )
    if last_op in ("Softmax", "Sigmoid") and (last_op == "Sigmoid") != ("chosen" in ours):
        raise UserError(
            f"The old output {name} is a {last_op.lower()}, and the new model's probabilities are "
            f"not. Train it with that --label_type, or add --like_names={name}=probabilities."
        )
    if last_op == "ArgMax":
        classes = ours["logits"].shape[-1]
        other_counts = old.classes - {classes}
        if other_counts:
            raise UserError(
                f"The old output {name} chooses from {min(other_counts)} classes, and the new "
                f"model has {classes}. Train it with the old --labels, in their order."
            )
    logging.info("Signature %s: the output %s is the model's %s.", key, name, meaning)
    return ours[meaning]


def _as_old_output(value: tf.Tensor, name: str, old: OldSignature) -> tf.Tensor:
    """With the old type and shape. Only axes of size 1 may come or go."""
    spec = spec_of(old.definition.outputs[name])
    ours = value.shape
    if spec.shape.rank is not None and ours.rank not in (None, spec.shape.rank):
        our_sizes = [size for size in ours if size != 1]
        old_sizes = [size for size in spec.shape if size != 1]
        if tf.TensorShape(our_sizes[-len(old_sizes) :]).is_compatible_with(old_sizes):
            value = tf.reshape(value, [size or -1 for size in spec.shape])
    is_same_kind = (value.dtype == tf.string) == (spec.dtype == tf.string)
    if not is_same_kind or not spec.shape.is_compatible_with(value.shape):
        raise UserError(
            f"The old output {name} is {spec.dtype.name} {spec.shape}, and the new model gives "
            f"{value.dtype.name} {ours}. Train it with the old --labels, or choose another output "
            f"with --like_names={name}=X."
        )
    return tf.ensure_shape(tf.cast(value, spec.dtype), spec.shape)


def _restore_names(version_dir: str, old: Mapping[str, OldSignature]) -> None:
    """Gives the written graph the old tensor names, which a session's clients feed and fetch."""
    path = os.path.join(version_dir, SAVED_MODEL)
    saved = saved_model_pb2.SavedModel.FromString(storage.read_bytes(path))
    graph = saved.meta_graphs[0].graph_def
    written = saved.meta_graphs[0].signature_def
    taken = {node.name for node in graph.node}
    fed: dict[str, str] = {}  # The old name of each of our input nodes.
    # For each old output node, our tensor and its type at each of that node's outputs.
    fetched: dict[str, dict[int, Any]] = collections.defaultdict(dict)
    for key, signature in old.items():
        new = written[key]
        wanted = signature.definition
        new.method_name = wanted.method_name
        for name, info in new.inputs.items():
            node, _, index = wanted.inputs[name].name.partition(":")
            if node not in taken and index == "0":
                fed[info.name.removesuffix(":0")] = node
                info.name = wanted.inputs[name].name
    for key, signature in old.items():
        for name, info in written[key].outputs.items():
            tensor = signature.definition.outputs[name].name
            node, _, index = tensor.partition(":")
            is_free = node not in {*taken, *fed.values()} and int(index) not in fetched[node]
            if is_free:  # Otherwise the signature alone leads to it.
                fetched[node][int(index)] = info.name, info.dtype
                info.name = tensor

    nodes = {fed.get(node.name, node.name): node for node in graph.node}  # Shared inputs merge.
    del graph.node[:]
    for name, node in nodes.items():
        node.name = name
        node.input[:] = [fed.get(source, source) for source in node.input]
        graph.node.append(node)
    for name, results in fetched.items():
        if results:
            listed = [results.get(n, results[max(results)]) for n in range(max(results) + 1)]
            node = graph.node.add(name=name, op="IdentityN", input=[t for t, _ in listed])
            node.attr["T"].list.type.extend(dtype for _, dtype in listed)
    with storage.writing(path) as file:
        file.write(saved.SerializeToString())
