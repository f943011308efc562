"""Reads keras-nlp's presets, and the folders that its `save_to_preset` writes."""

import atexit
import dataclasses
import os
import shutil
import tempfile
from collections.abc import Mapping
from typing import Any

import keras_nlp
import numpy as np
from absl import logging
from keras_hub.src.utils import preset_utils

from bert_tf.checkpoints.huggingface.config_json import CONFIG, write_settings
from bert_tf.checkpoints.keras_nlp import backbone
from bert_tf.checkpoints.locate import Location
from bert_tf.checkpoints.metadata import METADATA, Metadata, TaskRecord
from bert_tf.checkpoints.saved_weights import FormatContents
from bert_tf.checkpoints.tokenizers.tokenizer_classes import VOCABULARY
from bert_tf.errors import UserError
from bert_tf.model.config import BertConfig
from bert_tf.model.names import POOLER

_ASSETS = ("vocabulary.txt", "vocabulary.json", "merges.txt", "vocabulary.spm")
_SETTINGS = {
    "lowercase": "do_lower_case",
    "strip_accents": "strip_accents",
    "split_on_cjk": "tokenize_chinese_chars",
    "add_prefix_space": "add_prefix_space",
}
# Where our presets keep a copy of our tokenizer, since keras-nlp's lack some of its settings.
OUR_TOKENIZER = "assets/bert_tf"


def read(location: Location) -> FormatContents:
    """The location's path is a folder, or whatever else `from_preset` takes."""
    name = location.path
    try:
        return _read(name)
    except UserError as error:
        raise UserError(f"{name}: {error}") from None
    except Exception as error:  # Its loaders' and its hubs' errors share no base class.
        raise UserError(
            f"keras-nlp could not load {name} ({type(error).__name__}: {error!s:.200}). Check the "
            "name and the network; or save the model with save_to_preset, and name that folder."
        ) from None


def _read(name: str) -> FormatContents:
    family = backbone.family_of(preset_utils.load_json(name, "config.json").get("class_name"))
    network, record, head = _load(name, backbone.BACKBONES[family].classes)
    config, tensors = backbone.contents_of(network)

    metadata = Metadata()
    if preset_utils.check_file_exists(name, METADATA):  # In a preset that we wrote.
        folder = os.path.dirname(preset_utils.get_file(name, METADATA))
        metadata = Metadata.read(folder) or metadata
    # Our record of the task is outdated if the preset has since gained or lost a classifier.
    if not metadata.task or (metadata.task.name == "classification") != bool(head):
        metadata = dataclasses.replace(metadata, task=record)
    return FormatContents(
        tensors | head,
        metadata,
        config_file=None,
        config=lambda given, _: given or config,
        tokenizer_folder=_tokenizer_folder(name, config, metadata),
    )


def _settings(name: str, file: str) -> dict[str, Any]:
    exists = preset_utils.check_file_exists(name, file)
    return preset_utils.load_json(name, file) if exists else {}


def _load(name: str, classes: str) -> tuple[Any, TaskRecord | None, dict[str, np.ndarray]]:
    """The preset's backbone, what it was trained for, and the weights of its head."""
    task = _settings(name, "task.json")
    record = None
    if task.get("class_name") in (f"{classes}TextClassifier", f"{classes}Classifier"):
        if preset_utils.check_file_exists(name, "task.weights.h5"):
            model = keras_nlp.models.TextClassifier.from_preset(
                name, dtype="float32", preprocessor=None
            )
            record, head = _classifier(model, task["config"])
            return model.backbone, record, head
    elif task.get("class_name") == f"{classes}TextEmbedder":
        own = {"pooling": task["config"]["pooling_mode"], "normalize": task["config"]["normalize"]}
        record = TaskRecord("embedding", own | _length(task["config"]))
    elif task:
        logging.warning("%s is a %s. Only its backbone is read.", name, task.get("class_name"))
    return keras_nlp.models.Backbone.from_preset(name, dtype="float32"), record, {}


def _tokenizer_folder(name: str, config: BertConfig, metadata: Metadata) -> str | None:
    if metadata.do_lower_case is not None:  # We wrote the preset, with a copy of our tokenizer.
        files = (metadata.tokenizer or {}).get("files", [VOCABULARY])
        fetched = [preset_utils.get_file(name, f"{OUR_TOKENIZER}/{file}") for file in files]
        return os.path.dirname(fetched[0])
    tokenizer = _settings(name, "tokenizer.json").get("config")
    return _as_hugging_face_folder(name, config, tokenizer) if tokenizer else None


def _as_hugging_face_folder(name: str, config: BertConfig, tokenizer: Mapping[str, Any]) -> str:
    """The preset's vocabulary as a Hugging Face folder, until the process ends."""
    scratch = tempfile.TemporaryDirectory(prefix="bert-tf-")
    atexit.register(scratch.cleanup)
    for file in _ASSETS:
        path = f"assets/tokenizer/{file}"
        if preset_utils.check_file_exists(name, path):
            shutil.copy(preset_utils.get_file(name, path), scratch.name)
    settings = {ours: tokenizer[key] for key, ours in _SETTINGS.items() if key in tokenizer}
    write_settings(scratch.name, "tokenizer_config.json", settings)
    write_settings(
        scratch.name, CONFIG, {"model_type": config.family, "vocab_size": config.vocab_size}
    )
    return scratch.name


def _length(task: Mapping[str, Any]) -> dict[str, Any]:
    preprocessor = (task.get("preprocessor") or {}).get("config", {})
    return {"max_seq_length": preprocessor.get("sequence_length")}


def _classifier(model: Any, task: Mapping[str, Any]) -> tuple[TaskRecord, dict[str, np.ndarray]]:
    kernel, bias = (w.numpy() for w in backbone.dense_weights("", model.output_dense).values())
    head = {"output_weights": kernel.T, "output_bias": bias}
    if len(kernel) != model.backbone.hidden_dim:
        raise UserError(
            "its classifier's hidden_dim is not its backbone's. Name the backbone alone."
        )
    if hasattr(model, "pooled_dense"):
        pooler = backbone.dense_weights(POOLER, model.pooled_dense)
        head |= {name: weight.numpy() for name, weight in pooler.items()}
    activation = task.get("activation") or "linear"
    if activation not in ("linear", "softmax", "sigmoid"):
        raise UserError(
            f"its classifier's activation is {activation}. Use softmax, sigmoid or none."
        )
    if activation == "sigmoid":
        kind = "multi"
    elif len(bias) > 1:
        kind = "single"
    else:
        kind = "regression"
    return TaskRecord("classification", {"label_type": kind, **_length(task)}), head
