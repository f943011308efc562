"""Finds and reads a model's config, in Google's form or in Hugging Face's."""

import dataclasses
import json
import os
import re
from collections.abc import Mapping
from typing import Any

from bert_tf import storage
from bert_tf.checkpoints.huggingface import config_json
from bert_tf.checkpoints.locate import Location
from bert_tf.checkpoints.tensors import Tensors, require
from bert_tf.errors import UserError
from bert_tf.model.config import BertConfig
from bert_tf.model.names import FINAL_NORM, POSITION_EMBEDDINGS, SEGMENT_EMBEDDINGS, WORD_EMBEDDINGS

CONFIG = "bert_config.json"
_NAMES = CONFIG, "config.json", "albert_config.json"


def find(location: Location) -> str | None:
    # The first folder of a SavedModel may be its assets, so look beside the graph too.
    folders = location.folder, os.path.dirname(location.path)
    paths = (os.path.join(folder, name) for folder in folders for name in _NAMES)
    return next(filter(storage.exists, paths), None)


def read(path: str, location: Location | None = None) -> BertConfig:
    values = storage.read_json(path)
    is_hugging_face = location and location.format == "huggingface"
    if "model_type" in values or (is_hugging_face and path.endswith("/config.json")):
        return config_json.to_config(values, path, bool(location and location.is_release))
    return BertConfig.from_dict(values, path)


def completed(
    tensors: Tensors, config: BertConfig | None, origin: str, shown: Mapping[str, Any] = {}
) -> BertConfig:
    """The config, with what the weights add to it.

    Without a config, the sizes come from the weights, and the other settings from `shown`, which
    holds those that the model's graph shows.
    """
    config = config or _from_weights(tensors, shown, origin)
    if f"{FINAL_NORM}/gamma" in tensors:  # Whichever config is given, the weights show this.
        return dataclasses.replace(config, pre_layer_norm=True)
    return config


def depth(tensors: Tensors) -> int:
    """The number of layers that the weights have."""
    found = (re.fullmatch(r"bert/encoder/layer_(\d+)/output/dense/bias", name) for name in tensors)
    return 1 + max((int(match[1]) for match in found if match), default=0)


def _from_weights(tensors: Tensors, shown: Mapping[str, Any], origin: str) -> BertConfig:
    tables = {
        ("vocab_size", "hidden_size"): WORD_EMBEDDINGS,
        ("type_vocab_size", "hidden_size"): SEGMENT_EMBEDDINGS,
        ("max_position_embeddings", "hidden_size"): POSITION_EMBEDDINGS,
        ("hidden_size", "intermediate_size"): "bert/encoder/layer_0/intermediate/dense/kernel",
    }
    require(tables.values(), tensors, origin)
    values: dict[str, Any] = {"num_hidden_layers": depth(tensors)}
    for keys, name in tables.items():
        values |= dict(zip(keys, tensors[name].shape, strict=False))
    values |= shown
    missing = [key for key in ("num_attention_heads", "hidden_act") if key not in values]
    if missing:
        raise UserError(
            f"{origin} has no bert_config.json beside it, and its weights cannot tell "
            f"{' or '.join(missing)}. Give --bert_config_file: the file that it was trained with, "
            f"or one that adds the missing keys to {json.dumps(values)}"
        )
    return BertConfig.from_dict(values, origin)
