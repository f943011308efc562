"""Finds the head in a model of Google's BERT code, or of a fork, which has no `bert_tf.json`."""

import re
from typing import Any, NamedTuple

from bert_tf.checkpoints.config_files import depth
from bert_tf.checkpoints.metadata import TaskRecord
from bert_tf.checkpoints.tensors import OWN_HEADS, Tensors, without_slots
from bert_tf.checkpoints.tf1 import bundle
from bert_tf.checkpoints.tf1.graphs import Graph
from bert_tf.model.names import POOLER


class _Linear(NamedTuple):
    """How forks name the last layer, and the activation that goes with those names."""

    kernel: str
    bias: str
    activation: str = "linear"


_ORIGINAL = _Linear("output_weights", "output_bias")
_TAGGERS = (
    _Linear("dense/kernel", "dense/bias"),
    _Linear("project/logits/W", "project/logits/b", "tanh"),
)


class FoundHead(NamedTuple):
    task: TaskRecord | None = None
    change: str | None = None  # What it computes that our heads do not.


def adopt_head(
    tensors: bundle.StoredTensors, graph: Graph | None, length: int | None = None
) -> FoundHead:
    """Finds what the head was trained for, and gives a tagger's weights our names."""
    scoped = [n for n in tensors if n.endswith("/output_weights") and not re.match(OWN_HEADS, n)]
    if len(scoped) == 1 and _ORIGINAL.kernel not in tensors:
        for name in [n for n in tensors if n.startswith(scoped[0].removesuffix("weights"))]:
            tensors.rename(name, name.removeprefix(scoped[0].removesuffix(_ORIGINAL.kernel)))
    linear = next((x for x in (_ORIGINAL, *_TAGGERS) if {x.kernel, x.bias} <= tensors.keys()), None)
    if linear is None:
        return FoundHead()
    classes = tensors[linear.bias].size
    named = [name for name in without_slots(tensors) if re.search("(?i)trans|crf", name)]
    transitions = [name for name in named if tensors[name].shape == (classes, classes)]
    settings: dict[str, Any] = {"max_seq_length": length} if length else {}
    change, after = None, set[str]()

    found = graph.around(tensors.stored_name(linear.kernel)) if graph else None
    if found:
        source, after = found
        is_tagger = f"/layer_{depth(tensors) - 1}/output/LayerNorm/" in source.name
        if not is_tagger and not source.name.endswith("pooler/dense/Tanh"):
            change = f"{linear.kernel} reads {source.name}, not the pooler or the last layer"
        elif "Relu" in after or ("Tanh" in after and not transitions):
            change = f"an activation follows {linear.kernel}"
        linear = linear._replace(activation="tanh" if "Tanh" in after else "linear")
    else:
        is_tagger = bool(transitions) or not _pooler_is_trained(tensors)
        if not transitions and linear != _ORIGINAL:
            return FoundHead()

    if not is_tagger:
        if linear.kernel != _ORIGINAL.kernel:
            return FoundHead()
        if "Sigmoid" in after and "Softmax" not in after:
            settings["label_type"] = "multi"
        return FoundHead(TaskRecord("classification", settings) if settings else None, change)

    is_plain = len(transitions) != 1
    scope = "" if is_plain else "head/"
    tensors.rename(linear.kernel, f"{scope}output_weights", linear.kernel != _ORIGINAL.kernel)
    tensors.rename(linear.bias, f"{scope}output_bias")
    if not is_plain:
        tensors.rename(transitions[0], "head/transitions")
        settings |= {"crf": True, "head_activation": linear.activation}
    return FoundHead(TaskRecord("tagging", settings, 1 if is_plain else 2), change)


def _pooler_is_trained(tensors: Tensors) -> bool:
    """An optimizer keeps slots only for the weights that the loss depends on."""
    slots = set(tensors) - set(without_slots(tensors))
    pooler, last = (any(scope in name for name in slots) for scope in (POOLER, "bert/encoder/"))
    return f"{POOLER}/kernel" in tensors and (pooler or not last)
