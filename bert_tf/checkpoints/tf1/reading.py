"""Reads a TensorFlow 1 checkpoint, or a graph that holds its weights."""

import contextlib
import functools
import os
from typing import Any

import tensorflow as tf
from google.protobuf.message import DecodeError

from bert_tf.checkpoints import config_files
from bert_tf.checkpoints.locate import Location
from bert_tf.checkpoints.metadata import Metadata
from bert_tf.checkpoints.saved_weights import FormatContents
from bert_tf.checkpoints.tf1 import bundle, graphs, heads, relatives
from bert_tf.checkpoints.tf1.graphs import StoredGraph
from bert_tf.checkpoints.tf2 import reading as tf2
from bert_tf.checkpoints.tf2.object_checkpoints import GRAPH
from bert_tf.errors import UserError
from bert_tf.model.config import BertConfig


def read_checkpoint(location: Location) -> FormatContents:
    tensors = bundle.Checkpoint(location.path)
    if GRAPH in tensors:
        return tf2.read_objects(location, tensors.bundle)
    config_file = config_files.find(location)
    config = functools.partial(config_files.completed, tensors)
    metadata = Metadata.read(location.folder)
    if metadata:
        return FormatContents(tensors, metadata, config_file, config)

    family = relatives.adopt(tensors)
    if family:
        return FormatContents(
            tensors,
            Metadata(),
            config_file,
            lambda given, _: relatives.config_of(family, tensors, given),
        )

    graph = None
    with contextlib.suppress(UserError):  # Google's BERT code does not need the .meta file either.
        graph = graphs.read(f"{location.path}.meta")
    head = heads.adopt_head(tensors, graph)
    return FormatContents(
        tensors,
        Metadata(head.task),
        config_file,
        functools.partial(config, shown=_shown_by(graph)),
        head_change=head.change,
        trained_length=_trained_length(location.folder, graph),
    )


def read_graph(location: Location) -> FormatContents:
    """A SavedModel, a TF Hub module or a frozen graph. It is computed as its graph says."""
    graph = graphs.read(location.path)
    tensors = graphs.tensors_of(graph, location.path)
    if isinstance(tensors, bundle.Checkpoint) and GRAPH in tensors:
        return tf2.read_objects(location, tensors.bundle, graph)
    head = heads.adopt_head(tensors, graph, length=graph.attention_shape()[0])
    metadata = Metadata(head.task, do_lower_case=graph.does_lower_case())
    shown = _shown_by(graph)

    def config(given: BertConfig | None, origin: str) -> BertConfig:
        found = config_files.completed(tensors, given, origin, shown)
        return config_files.checked(found, shown, origin)

    return FormatContents(
        tensors, metadata, config_files.find(location), config, head_change=head.change
    )


def _shown_by(graph: StoredGraph | None) -> dict[str, Any]:
    """The settings that the shapes of the weights cannot show."""
    if graph is None:
        return {}
    shown = {"num_attention_heads": graph.attention_shape()[1], "hidden_act": graph.activation()}
    return {key: value for key, value in shown.items() if value}


def _trained_length(folder: str, graph: StoredGraph | None) -> int | None:
    """The max_seq_length of a run of Google's code, which only its graph and its records show."""
    length = graph.attention_shape()[0] if graph else None
    if length:
        return length
    for name in ("train.tf_record", "eval.tf_record", "predict.tf_record"):
        with contextlib.suppress(tf.errors.OpError, DecodeError, StopIteration):
            first = next(tf.compat.v1.io.tf_record_iterator(os.path.join(folder, name)))
            ids = tf.train.Example.FromString(first).features.feature["input_ids"]
            return len(ids.int64_list.value) or None
    return None
