"""What a model from the original, or from a fork of it, shows of itself with no `bert_tf.json`."""

import contextlib
import dataclasses
import json
import os
import re
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from google.protobuf.message import DecodeError

from bert_tf.checkpoints.metadata import TaskRecord
from bert_tf.checkpoints.tf1 import bundle
from bert_tf.checkpoints.tf1.graphs import Graph
from bert_tf.errors import UserError
from bert_tf.model.config import BertConfig
from bert_tf.model.names import POOLER, WORD_EMBEDDINGS

_OWN_HEADS = (
    r"cls/(predictions/|seq_relationship/|squad/output_|discriminator/|generator/)"
    r"|output_(weights|bias)$|head/|sentence/"
)
_COUNTERS = r"beta_?\d_power|loss_scale|learning_rate|global_step|(good|bad)_steps"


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


class Head(NamedTuple):
    task: TaskRecord | None = None
    change: str | None = None  # What it computes that our heads do not.


def config_of(tensors: bundle.Tensors, graph: Graph | None, origin: str) -> BertConfig:
    """The sizes from the weights, and the rest from the graph."""
    tables = {
        ("vocab_size", "hidden_size"): WORD_EMBEDDINGS,
        ("type_vocab_size", "hidden_size"): "bert/embeddings/token_type_embeddings",
        ("max_position_embeddings", "hidden_size"): "bert/embeddings/position_embeddings",
        ("hidden_size", "intermediate_size"): "bert/encoder/layer_0/intermediate/dense/kernel",
    }
    bundle.require(tables.values(), tensors, origin)
    values: dict[str, Any] = {"num_hidden_layers": _depth(tensors)}
    for keys, name in tables.items():
        values |= dict(zip(keys, tensors[name].shape, strict=False))
    values |= _shown_by(graph)
    if missing := [key for key in ("num_attention_heads", "hidden_act") if key not in values]:
        raise UserError(
            f"{origin} has no bert_config.json beside it, and its weights cannot tell "
            f"{' or '.join(missing)}. Give --bert_config_file: the file that it was trained with, "
            f"or one that adds the missing keys to {json.dumps(values)}"
        )
    return BertConfig.from_dict(values, origin)


def checked_against(graph: Graph, config: BertConfig, origin: str) -> BertConfig:
    """The shapes of the weights would not show a config that is wrong in these."""
    shown = _shown_by(graph)
    if (config.hidden_act, shown.get("hidden_act")) == ("gelu", "gelu_erf"):
        config = dataclasses.replace(config, hidden_act="gelu_erf")  # As "gelu" was until 2019.
    for key, value in shown.items():
        if getattr(config, key) != value:
            raise UserError(
                f"{origin} has {key} {value}, but the config says {getattr(config, key)}. Use the "
                "bert_config.json that it was trained with, or none."
            )
    return config


def adopt_head(
    tensors: bundle.StoredTensors, graph: Graph | None, length: int | None = None
) -> Head:
    """Finds what the head was trained for, and gives a tagger's weights our names."""
    scoped = [n for n in tensors if n.endswith("/output_weights") and not re.match(_OWN_HEADS, n)]
    if len(scoped) == 1 and _ORIGINAL.kernel not in tensors:
        for name in [n for n in tensors if n.startswith(scoped[0].removesuffix("weights"))]:
            tensors.rename(name, name.removeprefix(scoped[0].removesuffix(_ORIGINAL.kernel)))
    linear = next((x for x in (_ORIGINAL, *_TAGGERS) if {x.kernel, x.bias} <= tensors.keys()), None)
    if linear is None:
        return Head()
    classes = tensors[linear.bias].size
    named = [name for name in bundle.without_slots(tensors) if re.search("(?i)trans|crf", name)]
    transitions = [name for name in named if tensors[name].shape == (classes, classes)]
    settings: dict[str, Any] = {"max_seq_length": length} if length else {}
    change, after = None, set[str]()

    if found := graph and graph.around(tensors.stored_name(linear.kernel)):
        source, after = found
        is_tagger = f"/layer_{_depth(tensors) - 1}/output/LayerNorm/" in source.name
        if not is_tagger and not source.name.endswith("pooler/dense/Tanh"):
            change = f"{linear.kernel} reads {source.name}, not the pooler or the last layer"
        elif "Relu" in after or ("Tanh" in after and not transitions):
            change = f"an activation follows {linear.kernel}"
        linear = linear._replace(activation="tanh" if "Tanh" in after else "linear")
    else:
        is_tagger = bool(transitions) or not _pooler_is_trained(tensors)
        if not transitions and linear != _ORIGINAL:
            return Head()

    if not is_tagger:
        if linear.kernel != _ORIGINAL.kernel:
            return Head()
        if "Sigmoid" in after and "Softmax" not in after:
            settings["label_type"] = "multi"
        return Head(TaskRecord("classification", settings) if settings else None, change)

    is_plain = len(transitions) != 1
    scope = "" if is_plain else "head/"
    tensors.rename(linear.kernel, f"{scope}output_weights", linear.kernel != _ORIGINAL.kernel)
    tensors.rename(linear.bias, f"{scope}output_bias")
    if not is_plain:
        tensors.rename(transitions[0], "head/transitions")
        settings |= {"crf": True, "head_activation": linear.activation}
    return Head(TaskRecord("tagging", settings, 1 if is_plain else 2), change)


def trained_length(folder: str, graph: Graph | None) -> int | None:
    """The max_seq_length of a run of Google's code, which only its graph and its records show."""
    if graph and (length := graph.attention_shape()[0]):
        return length
    for name in ("train.tf_record", "eval.tf_record", "predict.tf_record"):
        with contextlib.suppress(tf.errors.OpError, DecodeError, StopIteration):
            first = next(tf.compat.v1.io.tf_record_iterator(os.path.join(folder, name)))
            ids = tf.train.Example.FromString(first).features.feature["input_ids"]
            return len(ids.int64_list.value) or None
    return None


def unused(tensors: bundle.Tensors, used: Collection[str]) -> list[str]:
    """The stored weights that are no part of this model, nor of a head that we know."""

    def matters(name: str) -> bool:
        if name in used or re.match(f"{_OWN_HEADS}|{POOLER}/", name) or re.search(_COUNTERS, name):
            return False
        return np.asarray(tensors[name]).dtype.kind == "f"

    return sorted(filter(matters, bundle.without_slots(tensors)))


def _shown_by(graph: Graph | None) -> dict[str, Any]:
    if graph is None:
        return {}
    shown = {"num_attention_heads": graph.attention_shape()[1], "hidden_act": graph.activation()}
    return {key: value for key, value in shown.items() if value}


def _depth(tensors: bundle.Tensors) -> int:
    found = (re.fullmatch(r"bert/encoder/layer_(\d+)/output/dense/bias", name) for name in tensors)
    return 1 + max((int(match[1]) for match in found if match), default=0)


def _pooler_is_trained(tensors: bundle.Tensors) -> bool:
    """An optimizer keeps slots only for the weights that the loss depends on."""
    slots = set(tensors) - set(bundle.without_slots(tensors))
    pooler, last = (any(scope in name for name in slots) for scope in (POOLER, "bert/encoder/"))
    return f"{POOLER}/kernel" in tensors and (pooler or not last)
