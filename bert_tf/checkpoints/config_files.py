"""Finds and reads a model's config, as Google, Hugging Face or the Model Garden writes it."""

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
from bert_tf.checkpoints.tf2.garden_params import Params
from bert_tf.errors import UserError
from bert_tf.model.config import BertConfig
from bert_tf.model.names import FINAL_NORM, POSITION_EMBEDDINGS, SEGMENT_EMBEDDINGS, WORD_EMBEDDINGS

CONFIG = "bert_config.json"
_NAMES = CONFIG, "config.json", "albert_config.json"


def find(location: Location) -> str | None:
    # The first folder of a SavedModel may be its assets, so look beside the graph too.
    folders = location.folder, os.path.dirname(location.path)
    names = (config_json.CONFIG, *_NAMES) if location.is_of_transformers else _NAMES
    paths = (os.path.join(folder, name) for folder in folders for name in names)
    return next(filter(storage.exists, paths), None) or _of_a_size(location.folder)


def _of_a_size(folder: str) -> str | None:
    """albert_zh's releases name their config after the model's size."""
    names = [n for n in storage.names_in(folder) if re.fullmatch(r"albert_config_\w+\.json", n)]
    return os.path.join(folder, names[0]) if len(names) == 1 else None


def read(path: str, location: Location | None = None) -> BertConfig:
    if path.lower().endswith((".yaml", ".yml")):
        return Params.read(path).config()
    values = storage.read_json(path)
    if "model_type" in values or (location and _is_of_transformers(path, location)):
        return config_json.to_config(values, path, bool(location and location.is_release))
    return BertConfig.from_dict(values, path)


def _is_of_transformers(path: str, location: Location) -> bool:
    """Its first versions named no model_type, and kept the name of Google's file."""
    return location.is_of_transformers and (path.endswith("/config.json") or path == find(location))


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


def checked(config: BertConfig, shown: Mapping[str, Any], origin: str) -> BertConfig:
    """Refuses a config that contradicts what the model itself shows."""
    if (config.hidden_act, shown.get("hidden_act")) == ("gelu", "gelu_erf"):
        # Until 2019, "gelu" meant the erf form in Google's BERT code.
        config = dataclasses.replace(config, hidden_act="gelu_erf")
    for key, value in shown.items():
        if getattr(config, key) != value:
            raise UserError(
                f"{origin} has {key} {value}, but the config says {getattr(config, key)}. Use the "
                "bert_config.json that it was trained with, or none."
            )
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
