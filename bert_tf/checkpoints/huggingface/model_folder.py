"""Reads a Hugging Face folder as if it were one of Google's, and writes one."""

import collections
import dataclasses
import os
import re
from collections.abc import Mapping
from typing import Any

import safetensors.numpy
from absl import logging

from bert_tf import storage
from bert_tf.checkpoints.families import Family, Values, family_named
from bert_tf.checkpoints.fingerprints import digest
from bert_tf.checkpoints.huggingface import config_json, sentence_models, weight_files
from bert_tf.checkpoints.huggingface.config_json import read_settings, write_settings
from bert_tf.checkpoints.huggingface.sentence_models import UnsupportedError
from bert_tf.checkpoints.huggingface.weight_files import Weights
from bert_tf.checkpoints.locate import SAFETENSORS
from bert_tf.checkpoints.metadata import METADATA, Metadata, TaskRecord
from bert_tf.checkpoints.tf1.bundle import Tensors
from bert_tf.checkpoints.tokenizers import stored_tokenizers
from bert_tf.errors import UserError
from bert_tf.model.config import BertConfig
from bert_tf.model.names import DISCRIMINATOR, POOLER
from bert_tf.text.tokenizer import Tokenizer

_UNSUPPORTED = "unsupported"  # In place of a task that we would compute wrongly.
_PROBLEMS = {"multi": "multi_label_classification", "regression": "regression"}
_QUESTION_WINDOW = 384
_HEAD = "head_fingerprint"  # Beside the settings in bert_tf.json.


def read_tensors(folder: str) -> Tensors:
    values = read_settings(folder, config_json.CONFIG)
    tensors = Weights(folder)
    if values.get("tie_word_embeddings") is False and "cls/predictions/output_bias" in tensors:
        logging.warning(
            "%s: tie_word_embeddings is false. Its masked-word head is left out.", folder
        )
        for name in [name for name in tensors if name.startswith("cls/predictions/")]:
            tensors.drop(name)
    return collections.ChainMap(sentence_models.read_tensors(folder), tensors)  # type: ignore[arg-type]


def read_task(
    folder: str, config: BertConfig, tensors: Tensors, tokenizer: Tokenizer | None
) -> TaskRecord | None:
    """What the model was trained for. If we cannot compute that, it can still be fine-tuned.

    A folder that we exported keeps in bert_tf.json the settings that its other files cannot hold.
    """
    theirs = _task_in_their_files(folder, config, tensors, tokenizer)
    ours = (Metadata.read(folder) or Metadata()).task
    if not ours or _HEAD not in ours.settings or refusal(theirs):
        return theirs
    kept = dict(ours.settings)
    if kept.pop(_HEAD) != _digest_of_head(tensors):
        reason = f"its {METADATA} was written for another head, so remove that file"
        return TaskRecord(_UNSUPPORTED, {"reason": reason}, 2)
    return dataclasses.replace(ours, settings={**_settings_in(theirs, ours.name), **kept})


def keep_settings(path: str, config: BertConfig, tokenizer: Tokenizer, metadata: Metadata) -> None:
    """Adds to a written folder whatever reading it back would not give."""
    task = metadata.task
    if task:
        tensors = read_tensors(path)
        held = _settings_in(_task_in_their_files(path, config, tensors, tokenizer), task.name)
        kept = {name: value for name, value in task.settings.items() if value != held.get(name)}
        task = dataclasses.replace(task, settings=kept | {_HEAD: _digest_of_head(tensors)})
        task = task if kept else None
    ours = Metadata(task, metadata.run, tokenizer=stored_tokenizers.beyond_hugging_face(tokenizer))
    if ours != Metadata():
        ours.write(path)


def _settings_in(task: TaskRecord | None, name: str) -> Mapping[str, Any]:
    return task.settings if task and task.name == name else {}


def _digest_of_head(tensors: Tensors) -> str:
    """Thresholds do not suit a head that has been trained on, and saved into the same folder."""
    names = sorted(name for name in tensors if name.endswith(("output_weights", "output_bias")))
    return digest(tensors[name] for name in names)


def _task_in_their_files(
    folder: str, config: BertConfig, tensors: Tensors, tokenizer: Tokenizer | None
) -> TaskRecord | None:
    length = config.max_position_embeddings
    limit = read_settings(folder, "tokenizer_config.json").get("model_max_length")
    length = int(min(limit, length)) if isinstance(limit, int | float) and limit > 2 else length
    values = read_settings(folder, config_json.CONFIG)
    try:
        if "cls/squad/output_bias" in tensors:
            if config.cls_comes_last:
                raise UnsupportedError(f"{_class_of(values)} takes the passage before the question")
            return TaskRecord("answering", {"max_seq_length": min(length, _QUESTION_WINDOW)})
        if any(name.startswith(("qa_classifier.", "start_logits.")) for name in tensors):
            raise UnsupportedError(f"{_class_of(values)} has more layers than our answer head")
        if "output_bias" in tensors:
            return _labelled_task(folder, values, len(tensors["output_bias"]), length)
        task = sentence_models.read_task(folder, length, tokenizer)
        if task and task.settings["pooling"] == "cls" and config.cls_comes_last:
            raise UnsupportedError("its pooling mode cls takes the first token, which is no marker")
        return task
    except UnsupportedError as error:
        return TaskRecord(_UNSUPPORTED, {"reason": str(error)}, 2)


def refusal(task: TaskRecord | None) -> str | None:
    """Why the model's own answers cannot be given."""
    return task.settings["reason"] if task and task.name == _UNSUPPORTED else None


def _class_of(values: Values) -> str:
    return str((values.get("architectures") or [""])[0])


def _labelled_task(folder: str, values: Values, outputs: int, length: int) -> TaskRecord:
    names = values.get("id2label") or {}
    labels = [str(names.get(str(n), f"LABEL_{n}")) for n in range(outputs)]
    if "Token" in _class_of(values):
        return TaskRecord("tagging", {"labels": labels, "max_seq_length": length})
    if not re.search("^$|ForSequenceClassification$|ForMultipleChoice$", _class_of(values)):
        logging.warning("%s: reading the unknown %s as a classifier.", folder, _class_of(values))

    problem = values.get("problem_type")
    if sentence_models.ends_in_sigmoid(folder, values) or problem == _PROBLEMS["multi"]:
        kind = "multi"
    elif outputs > 1 and problem == "regression":
        raise UnsupportedError(f"its problem_type is regression, with {outputs} outputs and not 1")
    else:
        kind = "single" if outputs > 1 else "regression"
    is_placeholder = labels[0] == "LABEL_0" and outputs > 1  # Such a name is no name.
    named = [] if kind == "regression" else None if is_placeholder else labels
    settings = {"label_type": kind, "labels": named, "max_seq_length": length}
    return TaskRecord("classification", settings)


def write(
    path: str, config: BertConfig, tensors: Tensors, tokenizer: Tokenizer, record: TaskRecord | None
) -> None:
    family, record = family_named(config.family, "The model"), record or TaskRecord("")
    task = record.settings
    if config.pre_layer_norm or any(name.startswith("head/") for name in tensors):
        raise UserError(
            f"transformers' {family.title} has no pre-LayerNorm, no hierarchical head, no CRF, no "
            "--scale_labels and no pooling but cls. Use --format=release or saved_model."
        )

    suffix, scopes = _architecture(family, record, tensors)
    is_classifier = suffix == "ForSequenceClassification"
    kept = {
        name: value
        for name, value in tensors.items()
        if name.startswith(scopes) or (name.startswith("bert/") and not name.startswith(POOLER))
    }
    config = dataclasses.replace(
        config, classifier_dropout=task.get("head_dropout", config.classifier_dropout)
    )
    unread = ("pooler_act",) * (POOLER not in scopes)
    padding = tokenizer.vocabulary.ids.get(tokenizer.vocabulary.markers.pad, 0)
    values = config_json.from_config(config, padding, unread)
    values["architectures"] = [family.classes + suffix]
    if "output_bias" in kept:
        names = task.get("labels") or [f"LABEL_{n}" for n in range(len(kept["output_bias"]))]
        values["id2label"] = dict(enumerate(names))
        values["label2id"] = {name: number for number, name in enumerate(names)}
        values["problem_type"] = _PROBLEMS.get(task.get("label_type", ""))
    write_settings(path, config_json.CONFIG, values)

    length = task.get("max_seq_length") or config.max_position_embeddings
    stored_tokenizers.write_hugging_face(path, tokenizer, length)
    if record.name == "embedding":
        sentence_models.write(path, task, config.hidden_size, tensors)
    renamed: Any = weight_files.to_theirs(kept, values, config.num_attention_heads, is_classifier)
    with storage.writing(os.path.join(path, SAFETENSORS)) as file:
        file.write(safetensors.numpy.save(renamed, {"format": "pt"}))


def _architecture(
    family: Family, task: TaskRecord, tensors: Tensors
) -> tuple[str, tuple[str, ...]]:
    """How the name of transformers' class ends, and the scopes that it adds to the encoder."""
    if task.name == "tagging":
        return "ForTokenClassification", ("output_",)
    if "output_bias" in tensors:
        return "ForSequenceClassification", ("output_", POOLER)
    if "cls/squad/output_bias" in tensors:
        if not family.answers_alike:
            raise UserError(
                f"transformers' {family.title} answers questions in another way. Use "
                "--format=release or saved_model."
            )
        return "ForQuestionAnswering", ("cls/squad/",)
    if f"{DISCRIMINATOR}/output_bias" in tensors and family.scope == "electra":
        return "ForPreTraining", (DISCRIMINATOR,)
    if "cls/predictions/output_bias" in tensors and family.words and task.name != "embedding":
        if "cls/seq_relationship/output_bias" in tensors and family.sentence:
            return "ForPreTraining", ("cls/predictions/", "cls/seq_relationship/", POOLER)
        return "ForMaskedLM", ("cls/predictions/",)
    return "Model", (POOLER,) * family.has_pooler
