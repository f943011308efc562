"""Reads the models of bert4keras and of keras-bert, which name their layers much alike."""

import collections
import dataclasses
import re
from collections.abc import Mapping, Sequence
from typing import Any

from bert_tf.checkpoints import config_files
from bert_tf.checkpoints.locate import Location
from bert_tf.checkpoints.metadata import Metadata, TaskRecord
from bert_tf.checkpoints.saved_weights import FormatContents
from bert_tf.checkpoints.tensors import Readers, ReadTensors, require
from bert_tf.checkpoints.tf2 import heads
from bert_tf.errors import UserError
from bert_tf.model.config import BertConfig
from bert_tf.model.names import POOLER, POSITION_EMBEDDINGS, SEGMENT_EMBEDDINGS, WORD_EMBEDDINGS

Layers = Mapping[str, Mapping[str, Any]]  # The settings of each, where the file has them, in order.
_TABLES = {
    "Embedding-Token": WORD_EMBEDDINGS,
    "Embedding-Segment": SEGMENT_EMBEDDINGS,
    "Embedding-Position": POSITION_EMBEDDINGS,
    **dict.fromkeys(("MLM-Bias", "MLM-Sim"), "cls/predictions/output_bias"),
}
_OUTSIDE = {
    "Embedding-Norm": "bert/embeddings/LayerNorm",
    "Embedding-Mapping": "bert/embeddings/projection",
    **dict.fromkeys(("Pooler-Dense", "NSP-Dense"), POOLER),
    "MLM-Dense": "cls/predictions/transform/dense",
    "MLM-Norm": "cls/predictions/transform/LayerNorm",
}
_ATTENTION = (*(f"attention/self/{n}" for n in ("query", "key", "value")), "attention/output/dense")
_IN_A_BLOCK = {  # Their layer, and ours for each of its pairs of weights.
    "MultiHeadSelfAttention": _ATTENTION,
    "MultiHeadSelfAttention-Norm": ("attention/output/LayerNorm",),
    "FeedForward": ("intermediate/dense", "output/dense"),
    "FeedForward-Norm": ("output/LayerNorm",),
}
_BLOCK = r"(Transformer|Encoder)-(\d+)-(.+)"  # The first counts from 0, and the second from 1.
_NEXT_SENTENCE = ("NSP", "NSP-Proba")


def holds(variables: Readers) -> bool:
    return "Embedding-Token" in map(_layer_of, variables)


def read(location: Location, variables: Readers, layers: Layers) -> FormatContents:
    for name in layers:
        if re.search("LM-Mask|Relative-Position|Rotary-Position", name):
            raise UserError(
                f"{location.path} has the layer {name}, so it attends otherwise than BERT. Use a "
                "model that was built as model='bert' and application='encoder'."
            )
    readers = _renamed(variables)
    task = _adopt_head(readers, layers)
    tensors = ReadTensors(readers)
    shown = _shown_by(layers)
    is_keras_bert = any(name.endswith("_Wq") for name in variables)

    def config(given: BertConfig | None, origin: str) -> BertConfig:
        require([WORD_EMBEDDINGS, POSITION_EMBEDDINGS], tensors, origin)
        if given and given.hidden_act == "gelu" and not is_keras_bert:
            given = dataclasses.replace(given, hidden_act="gelu_erf")  # As bert4keras reads it.
        found = config_files.completed(tensors, given, origin, shown)
        # Both can cut these tables of the model that they load.
        sizes = {"vocab_size": WORD_EMBEDDINGS, "max_position_embeddings": POSITION_EMBEDDINGS}
        rows: dict[str, Any] = {field: len(tensors[name]) for field, name in sizes.items()}
        return dataclasses.replace(found, **(rows | shown))

    return FormatContents(tensors, Metadata(task), config_files.find(location), config)


def _layer_of(variable: str) -> str | None:
    """Keras adds a number to a name that is taken, and puts the names of outer models before it."""
    for part in variable.split("/")[:-1]:
        name = re.sub(r"_\d+$", "", part)
        if name in (*_TABLES, *_OUTSIDE, *_NEXT_SENTENCE) or re.fullmatch(_BLOCK, name):
            return name
    return None


def _renamed(variables: Readers) -> Readers:
    by_layer = collections.defaultdict(list)
    for name in variables:
        by_layer[_layer_of(name)].append(name)
    readers = dict(variables)
    for layer, names in by_layer.items():
        ours = _our_names(layer, names) if layer else ()
        if len(ours) == len(names):
            readers |= {new: readers.pop(old) for new, old in zip(ours, names, strict=True)}
        if layer in _NEXT_SENTENCE:
            heads.adopt(readers, names[0].rpartition("/")[0], "cls/seq_relationship/")
    return readers


def _our_names(layer: str, names: Sequence[str]) -> list[str]:
    """In the order in which the layer made its weights."""
    if layer in _TABLES:
        return [_TABLES[layer]]
    scopes = [_OUTSIDE[layer]] if layer in _OUTSIDE else []
    block = re.fullmatch(_BLOCK, layer)
    if block:
        number = int(block[2]) - (block[1] == "Encoder")
        scopes = [f"bert/encoder/layer_{number}/{part}" for part in _IN_A_BLOCK.get(block[3], ())]
    if layer.endswith("-Norm"):  # The two libraries make these in opposite orders.
        return [f"{scope}/{name.rpartition('/')[2]}" for scope in scopes for name in names]
    return [f"{scope}/{kind}" for scope in scopes for kind in ("kernel", "bias")]


def _shown_by(layers: Layers) -> dict[str, Any]:
    shown = {}
    for name, settings in layers.items():
        if name.endswith("-MultiHeadSelfAttention") and settings:
            shown["num_attention_heads"] = settings.get("heads") or settings.get("head_num")
        elif name.endswith("-FeedForward") and settings:
            activation = settings.get("activation")
            activation = activation[0] if isinstance(activation, list) else activation
            activation = activation.get("config") if isinstance(activation, dict) else activation
            shown["hidden_act"] = str(activation).removesuffix("_tanh")
    return shown


def _adopt_head(readers: Readers, layers: Layers) -> TaskRecord | None:
    """Only one Dense layer can be told by the layers before it: on the pooler, or on the tokens."""
    dense = heads.dense_layers(readers)
    names = [name for name in layers if not re.match("(?i)dropout", name)]
    if len(dense) != 1 or not names or names[-1] != re.sub(r".*/", "", dense[0]):
        return None
    before = names[-2]
    settings = layers[names[-1]]
    outputs = len(readers[f"{dense[0]}/bias"]())
    activation = settings.get("activation", "softmax" if outputs > 1 else None)
    if activation not in ("softmax", "sigmoid", "linear"):
        return TaskRecord.unsupported(f"the activation of its layer {names[-1]} is not known")
    if before in ("Pooler-Dense", "NSP-Dense"):
        if layers[before].get("activation", "tanh") != "tanh":
            return TaskRecord.unsupported("its pooler has no tanh")
        return heads.classification(heads.adopt(readers, dense[0]), activation == "sigmoid", {})
    if before in ("CLS-token", "Extract"):
        heads.adopt(readers, dense[0], "head/level_0/")
        return heads.classification(outputs, activation == "sigmoid", {"pooling": "first"})
    if before.endswith("-FeedForward-Norm") and activation != "sigmoid":
        heads.adopt(readers, dense[0])
        return TaskRecord("tagging")
    return TaskRecord.unsupported(f"its head reads the layer {before}, which is not followed")
