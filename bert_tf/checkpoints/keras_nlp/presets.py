"""keras-nlp's presets, and the folders that its `save_to_preset` writes."""

import atexit
import copy
import dataclasses
import json
import os
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import keras_nlp
import numpy as np
from absl import logging
from keras_hub.src.utils import preset_utils

from bert_tf import storage
from bert_tf.checkpoints.huggingface.config_json import CONFIG, write_settings
from bert_tf.checkpoints.keras_nlp import backbone
from bert_tf.checkpoints.metadata import METADATA, Metadata, TaskRecord
from bert_tf.checkpoints.plain_folders import TASK_HEADS
from bert_tf.checkpoints.tf1.bundle import Tensors
from bert_tf.checkpoints.tokenizers import stored_tokenizers
from bert_tf.errors import UserError
from bert_tf.model.config import BertConfig
from bert_tf.model.names import POOLER
from bert_tf.text import sentencepiece_model
from bert_tf.text.subwords import ByteRules, SentencePieceRules, SubwordRules
from bert_tf.text.tokenizer import Tokenizer

_ASSETS = ("vocabulary.txt", "vocabulary.json", "merges.txt", "vocabulary.spm")
_SETTINGS = {
    "lowercase": "do_lower_case",
    "strip_accents": "strip_accents",
    "split_on_cjk": "tokenize_chinese_chars",
    "add_prefix_space": "add_prefix_space",
}
_ACTIVATIONS = {"multi": "sigmoid"}
_OUR_TOKENIZER = "assets/bert_tf"  # Its own tokenizers lack some of our settings.
_PROBES = ("Two Words, one 3rd.", "Émile's 北京 café")


class Preset(NamedTuple):
    config: BertConfig
    tensors: Tensors
    metadata: Metadata
    tokenizer_folder: str | None


def read(name: str) -> Preset:
    """`name` is a folder, or whatever else `from_preset` takes."""
    try:
        return _read(name)
    except UserError as error:
        raise UserError(f"{name}: {error}") from None
    except Exception as error:  # Its loaders' and its hubs' errors share no base class.
        raise UserError(
            f"keras-nlp could not load {name} ({type(error).__name__}: {error!s:.200}). Check the "
            "name and the network; or save the model with save_to_preset, and name that folder."
        ) from None


def _read(name: str) -> Preset:
    def settings(file: str) -> dict[str, Any]:
        exists = preset_utils.check_file_exists(name, file)
        return preset_utils.load_json(name, file) if exists else {}

    family = backbone.family_of(preset_utils.load_json(name, "config.json").get("class_name"))
    task, classes = settings("task.json"), backbone.KINDS[family].classes
    record, head, model = None, dict[str, np.ndarray](), None
    if task.get("class_name") in (f"{classes}TextClassifier", f"{classes}Classifier"):
        if preset_utils.check_file_exists(name, "task.weights.h5"):
            model = keras_nlp.models.TextClassifier.from_preset(
                name, dtype="float32", preprocessor=None
            )
            record, head = _classifier(model, task["config"])
    elif task.get("class_name") == f"{classes}TextEmbedder":
        own = {"pooling": task["config"]["pooling_mode"], "normalize": task["config"]["normalize"]}
        record = TaskRecord("embedding", own | _length(task["config"]))
    elif task:
        logging.warning("%s is a %s. Only its backbone is read.", name, task.get("class_name"))
    network = (
        model.backbone if model else keras_nlp.models.Backbone.from_preset(name, dtype="float32")
    )
    config, tensors = backbone.contents_of(network)

    ours = Metadata()
    if preset_utils.check_file_exists(name, METADATA):  # In a preset that we wrote.
        ours = Metadata.read(os.path.dirname(preset_utils.get_file(name, METADATA))) or ours
    # Only a classifier needs more weights than the backbone's.
    if not ours.task or (ours.task.name == "classification") != bool(head):
        ours = dataclasses.replace(ours, task=record)
    if ours.do_lower_case is not None:
        files = (ours.tokenizer or {}).get("files", [stored_tokenizers.VOCABULARY])
        fetched = [preset_utils.get_file(name, f"{_OUR_TOKENIZER}/{file}") for file in files]
        return Preset(config, tensors | head, ours, os.path.dirname(fetched[0]))
    tokenizer = settings("tokenizer.json").get("config")
    folder = _tokenizer_folder(name, config, tokenizer) if tokenizer else None
    return Preset(config, tensors | head, ours, folder)


def _tokenizer_folder(name: str, config: BertConfig, tokenizer: Mapping[str, Any]) -> str:
    """The preset's vocabulary as a Hugging Face folder, until the process ends."""
    scratch = tempfile.TemporaryDirectory(prefix="bert-tf-")
    atexit.register(scratch.cleanup)
    for file in _ASSETS:
        if preset_utils.check_file_exists(name, path := f"assets/tokenizer/{file}"):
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
        head |= {
            n: w.numpy() for n, w in backbone.dense_weights(POOLER, model.pooled_dense).items()
        }
    activation = task.get("activation") or "linear"
    if activation not in ("linear", "softmax", "sigmoid"):
        raise UserError(
            f"its classifier's activation is {activation}. Use softmax, sigmoid or none."
        )
    kind = "multi" if activation == "sigmoid" else "single" if len(bias) > 1 else "regression"
    return TaskRecord("classification", {"label_type": kind, **_length(task)}), head


def write(
    path: str, config: BertConfig, tensors: Tensors, tokenizer: Tokenizer, metadata: Metadata
) -> None:
    """A classifier or a sentence model as that task; a pre-trained model as a backbone."""
    model = network = backbone.backbone_of(config, tensors)
    classes, record = backbone.KINDS[config.family].classes, metadata.task
    task, task_class = record.settings if record else {}, _task_class(classes, tensors, record)
    theirs = _tokenizer(classes, tokenizer)
    if task_class:
        length = task.get("max_seq_length") or config.max_position_embeddings
        preprocessor = task_class.preprocessor_cls(theirs, sequence_length=length)
        if "output_bias" in tensors:
            activation = _ACTIVATIONS.get(task.get("label_type", ""))
            model = task_class(network, len(tensors["output_bias"]), preprocessor, activation)
            model.output_dense.set_weights([tensors["output_weights"].T, tensors["output_bias"]])
            if hasattr(model, "pooled_dense"):
                model.pooled_dense.set_weights(
                    [tensors[f"{POOLER}/{n}"] for n in ("kernel", "bias")]
                )
        else:
            own = {"pooling_mode": task["pooling"], "normalize": task["normalize"]}
            model = task_class(network, preprocessor=preprocessor, **own)
    elif record and record.name == "embedding":
        logging.warning("keras-nlp gets this model's backbone. Pool its tokens there yourself.")

    with tempfile.TemporaryDirectory() as scratch:  # It writes only to a disk.
        model.save_to_preset(scratch)
        theirs.save_to_preset(scratch)
        for file in filter(Path.is_file, Path(scratch).rglob("*")):
            with storage.writing(os.path.join(path, file.relative_to(scratch))) as target:
                target.write(file.read_bytes())
    stored_tokenizers.write(os.path.join(path, _OUR_TOKENIZER), tokenizer, metadata).write(path)


def _task_class(classes: str, tensors: Tensors, record: TaskRecord | None) -> Any:
    """None for a backbone alone. A trained head that keras-nlp has no place for is refused."""
    name, task = (record.name, record.settings) if record else (None, {})
    if "output_bias" in tensors and name in (None, "classification"):
        if classifier := getattr(keras_nlp.models, f"{classes}TextClassifier", None):
            return classifier
    elif name == "embedding" and not task.get("dense"):
        only_pools = not (task.get("prefix") or task.get("dimensions"))
        return getattr(keras_nlp.models, f"{classes}TextEmbedder", None) if only_pools else None
    elif name in (None, "pretraining") and not any(n.startswith(TASK_HEADS) for n in tensors):
        return None
    other = "" if name == "embedding" else "; or for the backbone alone, add --embedding_only"
    raise UserError(
        f"keras-nlp's {classes} has no head like this model's. Use --format=release or "
        f"saved_model{other}."
    )


def _tokenizer_arguments(classes: str, tokenizer: Tokenizer) -> dict[str, Any]:
    rules, vocabulary = tokenizer.rules, tokenizer.vocabulary
    is_wordpiece = classes in ("Bert", "DistilBert", "Electra")
    if is_wordpiece and not isinstance(rules, SubwordRules):
        casing = {"lowercase": tokenizer.do_lower_case}
        casing["strip_accents"] = tokenizer.splitter.strips_accents
        return {"vocabulary": list(vocabulary.pieces), **casing}
    if classes == "Roberta" and isinstance(rules, ByteRules):
        if "merges.txt" in rules.files:
            merges = rules.files["merges.txt"].decode().splitlines()
        else:
            merges = json.loads(rules.files["tokenizer.json"])["model"]["merges"]
        merges = [merge if isinstance(merge, str) else " ".join(merge) for merge in merges]
        merges = [merge for merge in merges if merge and not merge.startswith("#version")]
        # Its tokenizer in Python does not run with version 1 of the tokenizers library.
        own = {"add_prefix_space": rules.add_prefix_space, "_allow_python_workflow": False}
        return {"vocabulary": dict(vocabulary.ids), "merges": merges, **own}
    if not is_wordpiece and classes != "Roberta" and isinstance(rules, SentencePieceRules):
        model = sentencepiece_model.Model.FromString(rules.model)
        for piece, name in zip(model.pieces, vocabulary.pieces, strict=False):
            if piece.piece != name:  # Ours hides the markers, so that no text can spell them.
                is_unknown = piece.type == sentencepiece_model.UNKNOWN
                piece.piece, piece.type = (
                    name,
                    piece.type if is_unknown else sentencepiece_model.CONTROL,
                )
        if classes == "XLMRoberta":  # It adds <pad> and <mask> itself, and puts <unk> fourth.
            start, _, end, unknown, *rest, _ = map(copy.deepcopy, model.pieces)
            del model.pieces[:]
            model.pieces.extend([unknown, start, end, *rest])
        return {"proto": model.SerializeToString()}
    raise UserError(
        f"This model's tokenizer is not of the kind of keras-nlp's {classes}Tokenizer. Use another "
        "format, or bert_tf.to_keras_nlp for the backbone alone."
    )


def _tokenizer(classes: str, tokenizer: Tokenizer) -> Any:
    arguments = _tokenizer_arguments(classes, tokenizer)
    theirs = getattr(keras_nlp.tokenizers, f"{classes}Tokenizer")(**arguments)
    for text in _PROBES:
        if list(map(int, theirs(text))) != list(tokenizer.encode(text)):
            logging.warning(
                f"keras-nlp's {classes}Tokenizer splits some texts unlike this model's own, such "
                f"as {text!r}. For the same answers, take the ids from bert_tf.load_tokenizer."
            )
            break
    return theirs
