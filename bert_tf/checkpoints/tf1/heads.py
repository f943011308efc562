"""Finds the head in a model of Google's BERT code, or of a fork, which has no `bert_tf.json`."""

import re
from typing import Any, NamedTuple

from bert_tf.checkpoints.config_files import depth
from bert_tf.checkpoints.metadata import TaskRecord
from bert_tf.checkpoints.tensors import KNOWN_HEADS, Tensors, without_slots
from bert_tf.checkpoints.tf1 import bundle
from bert_tf.checkpoints.tf1.graphs import StoredGraph
from bert_tf.model.names import POOLER


class _Linear(NamedTuple):
    """How forks name the last layer, and the activation that goes with those names."""

    kernel: str
    bias: str
    activation: str = "linear"


_GOOGLE = _Linear("output_weights", "output_bias")
_TAGGERS = (
    _Linear("dense/kernel", "dense/bias"),
    _Linear("project/logits/W", "project/logits/b", "tanh"),
)


class FoundHead(NamedTuple):
    task: TaskRecord | None = None
    change: str | None = None  # What it computes that our heads do not.


def adopt_head(
    tensors: bundle.StoredTensors, graph: StoredGraph | None, length: int | None = None
) -> FoundHead:
    """Finds what the head was trained for, and gives a tagger's weights our names."""
    _drop_head_scope(tensors)
    known = (_GOOGLE, *_TAGGERS)
    linear = next((one for one in known if {one.kernel, one.bias} <= tensors.keys()), None)
    if linear is None:
        return FoundHead()
    transitions = _crf_transitions(tensors, classes=tensors[linear.bias].size)
    settings: dict[str, Any] = {"max_seq_length": length} if length else {}
    change = None
    ops_after: set[str] = set()

    found = graph.around(tensors.stored_name(linear.kernel)) if graph else None
    if found:
        source, ops_after = found
        is_tagger = f"/layer_{depth(tensors) - 1}/output/LayerNorm/" in source.name
        if not is_tagger and not source.name.endswith("pooler/dense/Tanh"):
            change = f"{linear.kernel} reads {source.name}, not the pooler or the last layer"
        elif "Relu" in ops_after or ("Tanh" in ops_after and not transitions):
            change = f"an activation follows {linear.kernel}"
        linear = linear._replace(activation="tanh" if "Tanh" in ops_after else "linear")
    else:
        is_tagger = bool(transitions) or not _pooler_is_trained(tensors)
        if not transitions and linear != _GOOGLE:
            return FoundHead()

    if is_tagger:
        return FoundHead(_adopt_tagger(tensors, linear, transitions, settings), change)
    if linear.kernel != _GOOGLE.kernel:
        return FoundHead()
    if "Sigmoid" in ops_after and "Softmax" not in ops_after:
        settings["label_type"] = "multi"
    return FoundHead(TaskRecord("classification", settings) if settings else None, change)


def _drop_head_scope(tensors: bundle.StoredTensors) -> None:
    """Renames `SCOPE/output_weights` and its bias, where a fork put Google's head in a scope."""
    kernels = [
        name
        for name in tensors
        if name.endswith("/output_weights") and not re.match(KNOWN_HEADS, name)
    ]
    if len(kernels) != 1 or _GOOGLE.kernel in tensors:
        return
    scope = kernels[0].removesuffix(_GOOGLE.kernel)
    for name in list(tensors):
        if name.startswith(f"{scope}output_"):
            tensors.rename(name, name.removeprefix(scope))


def _crf_transitions(tensors: Tensors, classes: int) -> list[str]:
    """The weights that, by their name and shape, could be the transitions of a CRF."""
    named = [name for name in without_slots(tensors) if re.search("(?i)trans|crf", name)]
    return [name for name in named if tensors[name].shape == (classes, classes)]


def _adopt_tagger(
    tensors: bundle.StoredTensors, linear: _Linear, transitions: list[str], settings: dict[str, Any]
) -> TaskRecord:
    has_crf = len(transitions) == 1
    scope = "head/" if has_crf else ""
    transposed = linear.kernel != _GOOGLE.kernel  # Only Google's kernel is [classes, hidden].
    tensors.rename(linear.kernel, f"{scope}output_weights", transposed)
    tensors.rename(linear.bias, f"{scope}output_bias")
    if not has_crf:
        return TaskRecord("tagging", settings)
    tensors.rename(transitions[0], "head/transitions")
    settings = settings | {"crf": True, "head_activation": linear.activation}
    return TaskRecord("tagging", settings, format_version=2)


def _pooler_is_trained(tensors: Tensors) -> bool:
    """An optimizer keeps slots only for the weights that the loss depends on."""
    slots = set(tensors) - set(without_slots(tensors))
    pooler_has_slots = any(POOLER in name for name in slots)
    encoder_has_slots = any("bert/encoder/" in name for name in slots)
    return f"{POOLER}/kernel" in tensors and (pooler_has_slots or not encoder_has_slots)
