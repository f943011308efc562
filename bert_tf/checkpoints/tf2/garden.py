"""Reads the Model Garden's BERT: a checkpoint, or a SavedModel such as those of TF Hub."""

import dataclasses
import functools
import os
import re
from typing import Any

from absl import logging

from bert_tf import storage
from bert_tf.checkpoints import config_files
from bert_tf.checkpoints.locate import Location
from bert_tf.checkpoints.metadata import Metadata, TaskRecord
from bert_tf.checkpoints.saved_weights import FormatContents
from bert_tf.checkpoints.tensors import Readers, ReadTensors
from bert_tf.checkpoints.tf1.graphs import POOLED, StoredGraph
from bert_tf.checkpoints.tf2 import garden_names, heads
from bert_tf.checkpoints.tf2.garden_params import PARAMS, Params
from bert_tf.checkpoints.tf2.object_checkpoints import ObjectCheckpoint
from bert_tf.errors import UserError
from bert_tf.model.config import BertConfig
from bert_tf.model.names import POOLER, WORD_EMBEDDINGS

EXPORTED = "bert_model.ckpt"  # Our exports' checkpoints start so. The Garden's own are `ckpt-STEP`.
_QUERY = "bert/encoder/layer_0/attention/self/query/kernel"
_ON_TOKENS = "predictions/transform/logits"  # The last layer of its span and token models.


def holds(variables: Readers) -> bool:
    return _QUERY in map(garden_names.our_name, variables)


def read(
    location: Location,
    variables: Readers,
    objects: ObjectCheckpoint | None,
    graph: StoredGraph | None,
) -> FormatContents:
    stored = _stored_names(variables, location.path)
    readers: Readers = {
        name: functools.partial(garden_names.flattened, name, variables[theirs])
        for name, theirs in stored.items()
    }
    path = os.path.join(location.folder, PARAMS)
    params = Params.read(path) if storage.exists(path) else Params({}, path)
    task = _adopt_heads(readers, objects, graph, params)
    lower = objects.value("do_lower_case") if objects else None
    metadata = Metadata(task, do_lower_case=None if lower is None else bool(lower))
    if os.path.basename(location.path).startswith(EXPORTED):
        metadata = Metadata.read(location.folder) or metadata
    if metadata.has_pooler is False:
        readers = {name: one for name, one in readers.items() if not name.startswith(POOLER)}
    tensors = ReadTensors(readers)

    shown: dict[str, Any] = {"num_attention_heads": variables[stored[_QUERY]]().shape[1]}
    if "bert/embeddings/projection/kernel" in tensors:
        shown["embedding_size"] = tensors[WORD_EMBEDDINGS].shape[1]
    shown |= _shown_by(graph, stored, location.path) if graph else {}

    def config(given: BertConfig | None, origin: str) -> BertConfig:
        assumed = {}
        if given is None and "hidden_act" not in shown:
            logging.warning(
                f"{origin} has no config that describes its encoder, so it is read with the "
                "Model Garden's defaults: gelu, and no norm_first. If it was built otherwise, give "
                "--bert_config_file."
            )
            assumed = {"hidden_act": "gelu"}
        found = config_files.completed(tensors, given, origin, assumed | shown)
        found = dataclasses.replace(found, embedding_size=shown.get("embedding_size"))
        return config_files.checked(found, shown, origin)

    config_file = params.origin if params.has_encoder else config_files.find(location)
    vocab_file = graph.vocabulary(os.path.dirname(location.path)) if graph else None
    return FormatContents(tensors, metadata, config_file, config, vocab_file=vocab_file)


def _stored_names(variables: Readers, origin: str) -> dict[str, str]:
    """Theirs for each of ours. One that we do not know keeps its name."""
    stored: dict[str, str] = {}
    for theirs in variables:
        name = garden_names.our_name(theirs) or theirs.removeprefix("bert/")
        if stored.setdefault(name, theirs) != theirs:
            raise UserError(
                f"{origin} holds several encoders, with {stored[name]} and {theirs}. Save the one "
                "that you want alone."
            )
    return stored


def _shown_by(graph: StoredGraph, stored: dict[str, str], origin: str) -> dict[str, Any]:
    """What the first block computes. A SavedModel without signatures shows nothing."""
    names = ("attention/self/query", "intermediate/dense", "output/dense")
    query, inner, outer = (
        next(graph.products(stored.get(f"bert/encoder/layer_0/{name}/kernel", "")), None)
        for name in names
    )
    if query is None or inner is None or outer is None:
        return {}
    norm = stored.get("bert/encoder/layer_0/attention/output/LayerNorm/gamma")
    if graph.depends_on([query.name], {f"{norm}:0"}):
        raise UserError(
            f"{origin} has norm_first, which bert-tf does not compute. Use another model."
        )
    activation = graph.activation_between(inner, outer)
    if activation is None:
        raise UserError(f"{origin} has an activation other than GELU, ReLU and tanh. Use another.")
    return {"hidden_act": activation}


def _adopt_heads(
    readers: Readers, objects: ObjectCheckpoint | None, graph: StoredGraph | None, params: Params
) -> TaskRecord | None:
    """Gives the heads our names. One that we cannot tell keeps its own, and is refused by them."""
    length = params.get("task.train_data.seq_length")
    settings = {"max_seq_length": length} if length else {}
    layers = [layer for layer in heads.dense_layers(readers) if "pooler_dense" not in layer]
    if len(layers) != 1:
        return None
    (layer,) = layers
    if layer.endswith(_ON_TOKENS):
        if objects and objects.has_path("span_labeling"):
            heads.adopt(readers, layer, "cls/squad/")
            return TaskRecord("answering", settings)
        if objects and objects.has_path("classifier", "kernel"):
            heads.adopt(readers, layer)
            return TaskRecord("tagging", settings | {"labels": params.get("task.class_names")})

    around = graph.around(layer + "/kernel") if graph else None
    if around:
        source, ops_after = around
        if not re.search(POOLED, source.name) or ops_after - {"Softmax", "Sigmoid", "ArgMax"}:
            return None
    elif layer.endswith(_ON_TOKENS) or not layer.endswith("/logits"):
        return None  # It is no ClassificationHead, so nothing shows what it reads.
    is_pretrainer = "cls/predictions/output_bias" in readers and not around
    if is_pretrainer and not layer.endswith("next_sentence/logits"):
        return None
    if not _adopt_pooler(readers, layer.removesuffix("logits") + "pooler_dense"):
        return None
    if is_pretrainer:
        heads.adopt(readers, layer, "cls/seq_relationship/")
        return None
    has_sigmoid = bool(around and "Sigmoid" in around[1])
    return heads.classification(heads.adopt(readers, layer), has_sigmoid, settings)


def _adopt_pooler(readers: Readers, layer: str) -> bool:
    """A head with a dense layer of its own reads that. The encoder's pooler is then untrained."""
    if f"{layer}/kernel" not in readers:
        return True
    inputs, outputs = readers[f"{layer}/kernel"]().shape
    if inputs == outputs:
        readers |= {
            f"{POOLER}/{name}": readers.pop(f"{layer}/{name}") for name in ("kernel", "bias")
        }
    return bool(inputs == outputs)
