"""Reads a Hugging Face folder as if it were one of Google's."""

import collections
import dataclasses
import functools
import os
import re
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

from absl import logging

from bert_tf import storage
from bert_tf.checkpoints import config_files
from bert_tf.checkpoints.families import Family
from bert_tf.checkpoints.fingerprints import digest
from bert_tf.checkpoints.huggingface import config_json, sentence_models, stores
from bert_tf.checkpoints.huggingface.config_json import read_settings
from bert_tf.checkpoints.huggingface.sentence_models import UnsupportedError
from bert_tf.checkpoints.huggingface.weight_files import HuggingFaceTensors
from bert_tf.checkpoints.locate import Location
from bert_tf.checkpoints.metadata import METADATA, Metadata, TaskRecord
from bert_tf.checkpoints.saved_weights import FormatContents
from bert_tf.checkpoints.tensors import Readers, Tensors
from bert_tf.errors import UserError
from bert_tf.model.config import BertConfig
from bert_tf.model.names import POOLER
from bert_tf.storage import JsonObject
from bert_tf.text.tokenizer import Tokenizer

PROBLEMS = {"multi": "multi_label_classification", "regression": "regression"}
_QUESTION_WINDOW = 384
HEAD_FINGERPRINT = "head_fingerprint"  # A key beside the task's settings in bert_tf.json.


class Model(NamedTuple):
    """A model as transformers has it."""

    folder: str  # Where sentence-transformers' files and bert_tf.json would be.
    config_file: str | None
    values: JsonObject  # Of that file.
    family: Family
    readers: Readers

    @classmethod
    def at(cls, location: Location, readers: Readers | None = None) -> Self:
        """`readers` are its weights, if they come from a checkpoint of TensorFlow."""
        config_file = config_files.find(location)
        values = storage.read_json(config_file) if config_file else {}
        family = config_json.family_of(values, str(config_file))
        is_tensorflow = readers is not None or ".h5" in os.path.basename(location.path)
        if is_tensorflow and config_json.first_position(values, family) not in (0, 2):
            raise UserError(
                f"{config_file}: transformers' TensorFlow classes count positions as if "
                "pad_token_id were 1, and its others do not. Set it to 1 for the former's answers."
            )
        readers = readers or stores.read(location.path)
        if any(".lora_" in name for name in readers):
            raise UserError(
                f"{location.path} holds LoRA's matrices, but not their scale. Save the adapter "
                "with PEFT's save_pretrained(), and name that folder."
            )
        return cls(location.folder, config_file, values, family, readers)


def read(location: Location) -> FormatContents:
    return contents_of(Model.at(location))


def contents_of(model: Model) -> FormatContents:
    ours = Metadata.read(model.folder) or Metadata()  # Our exports remember their columns.
    tensors = read_tensors(model)
    return FormatContents(
        tensors,
        Metadata(run=ours.run, provenance=ours.provenance),
        model.config_file,
        functools.partial(config_files.completed, tensors),
        task=lambda config, tokenizer: read_task(model, config, tensors, tokenizer),
    )


def read_tensors(model: Model) -> Tensors:
    folder, values = model.folder, model.values
    tensors = HuggingFaceTensors(model.readers, values, model.family)
    if values.get("tie_word_embeddings") is False and "cls/predictions/output_bias" in tensors:
        logging.warning(
            "%s: tie_word_embeddings is false. Its masked-word head is left out.", folder
        )
        for name in [name for name in tensors if name.startswith("cls/predictions/")]:
            tensors.drop(name)
    return collections.ChainMap(sentence_models.read_tensors(folder), tensors)  # type: ignore[arg-type]


def read_task(
    model: Model, config: BertConfig, tensors: Tensors, tokenizer: Tokenizer | None
) -> TaskRecord | None:
    """What the model was trained for. If we cannot compute that, it can still be fine-tuned.

    A folder that we exported keeps in bert_tf.json the settings that its other files cannot hold.
    """
    theirs = task_in_their_files(model, config, tensors, tokenizer)
    ours = (Metadata.read(model.folder) or Metadata()).task
    if not ours or HEAD_FINGERPRINT not in ours.settings or (theirs and theirs.refusal):
        return theirs
    kept = dict(ours.settings)
    if kept.pop(HEAD_FINGERPRINT) != digest_of_head(tensors):
        reason = f"its {METADATA} was written for another head, so remove that file"
        return TaskRecord.unsupported(reason)
    return dataclasses.replace(ours, settings={**settings_in(theirs, ours.name), **kept})


def settings_in(task: TaskRecord | None, name: str) -> Mapping[str, Any]:
    return task.settings if task and task.name == name else {}


def digest_of_head(tensors: Tensors) -> str:
    """Shows whether another tool has trained the head further, which outdates its thresholds."""
    names = sorted(name for name in tensors if name.endswith(("output_weights", "output_bias")))
    return digest(tensors[name] for name in names)


def task_in_their_files(
    model: Model, config: BertConfig, tensors: Tensors, tokenizer: Tokenizer | None
) -> TaskRecord | None:
    folder, values = model.folder, model.values
    length = config.max_position_embeddings
    limit = read_settings(folder, "tokenizer_config.json").get("model_max_length")
    if isinstance(limit, int | float) and limit > 2:
        length = int(min(limit, length))
    has_head = "output_bias" in tensors or "cls/squad/output_bias" in tensors
    is_classifier = "output_bias" in tensors and "Token" not in _class_of(values)
    try:
        if has_head and (is_classifier or config.is_modern) and f"{POOLER}/kernel" not in tensors:
            raise UnsupportedError("the dense layer that its head starts with was not saved")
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
        return TaskRecord.unsupported(str(error))


def _class_of(values: JsonObject) -> str:
    return str((values.get("architectures") or [""])[0])


def _labelled_task(folder: str, values: JsonObject, outputs: int, length: int) -> TaskRecord:
    names = values.get("id2label") or {}
    if len(names) != outputs:  # They are those of an earlier head.
        names = {}
    labels = [str(names.get(str(n), f"LABEL_{n}")) for n in range(outputs)]
    if "Token" in _class_of(values):
        return TaskRecord("tagging", {"labels": labels, "max_seq_length": length})
    if not re.search("^$|ForSequenceClassification$|ForMultipleChoice$", _class_of(values)):
        logging.warning("%s: reading the unknown %s as a classifier.", folder, _class_of(values))

    problem = values.get("problem_type")
    activation = sentence_models.cross_encoders_activation(folder, values)
    if str(activation).endswith("Sigmoid") or problem == PROBLEMS["multi"]:
        kind = "multi"
    elif outputs > 1 and problem == "regression":
        raise UnsupportedError(f"its problem_type is regression, with {outputs} outputs and not 1")
    else:
        kind = "single" if outputs > 1 else "regression"
    named: list[str] | None = labels
    if kind == "regression":
        named = []
    elif outputs > 1 and labels[0] == "LABEL_0":  # transformers' placeholder for unnamed classes.
        named = None
    settings = {"label_type": kind, "labels": named, "max_seq_length": length}
    if activation:
        settings["takes_pairs"] = True
    return TaskRecord("classification", settings)
