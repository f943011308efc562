"""Writes a model as a Hugging Face folder."""

import dataclasses
import os
from typing import Any

import safetensors.numpy

from bert_tf import storage
from bert_tf.checkpoints.families import Family, family_named
from bert_tf.checkpoints.huggingface import config_json, sentence_models, weight_files
from bert_tf.checkpoints.huggingface.config_json import write_settings
from bert_tf.checkpoints.huggingface.reading import (
    HEAD_FINGERPRINT,
    PROBLEMS,
    Model,
    digest_of_head,
    read_tensors,
    settings_in,
    task_in_their_files,
)
from bert_tf.checkpoints.huggingface.stores import SAFETENSORS
from bert_tf.checkpoints.locate import Location
from bert_tf.checkpoints.metadata import Metadata, TaskRecord
from bert_tf.checkpoints.tensors import Tensors
from bert_tf.checkpoints.tokenizers import huggingface_files, stored_tokenizers
from bert_tf.errors import UserError
from bert_tf.model.config import BertConfig
from bert_tf.model.names import DISCRIMINATOR, POOLER
from bert_tf.text.tokenizer import Tokenizer


def write(
    path: str, config: BertConfig, tensors: Tensors, tokenizer: Tokenizer, record: TaskRecord | None
) -> None:
    family = family_named(config.family, "The model")
    record = record or TaskRecord("")
    task = record.settings
    norms_differ = config.pre_layer_norm != config.is_modern
    if norms_differ or any(name.startswith("head/") for name in tensors):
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
    unread = () if POOLER in scopes else ("pooler_act",)
    padding = tokenizer.vocabulary.ids.get(tokenizer.vocabulary.markers.pad, 0)
    values = config_json.from_config(config, padding, unread)
    values["architectures"] = [family.classes + suffix]
    if "output_bias" in kept:
        names = task.get("labels") or [f"LABEL_{n}" for n in range(len(kept["output_bias"]))]
        values["id2label"] = dict(enumerate(names))
        values["label2id"] = {name: number for number, name in enumerate(names)}
        values["problem_type"] = PROBLEMS.get(task.get("label_type", ""))
    write_settings(path, config_json.CONFIG, values)

    length = task.get("max_seq_length") or config.max_position_embeddings
    huggingface_files.write(path, tokenizer, length)
    if record.name == "embedding":
        sentence_models.write(path, task, config.hidden_size, tensors)
    renamed: Any = weight_files.to_theirs(kept, values, config.num_attention_heads, is_classifier)
    with storage.writing(os.path.join(path, SAFETENSORS)) as file:
        file.write(safetensors.numpy.save(renamed, {"format": "pt"}))


def _architecture(
    family: Family, task: TaskRecord, tensors: Tensors
) -> tuple[str, tuple[str, ...]]:
    """How the name of transformers' class ends, and the scopes that it adds to the encoder."""
    pooler = (POOLER,) if family.pooler_norm else ()
    if task.name == "tagging":
        return "ForTokenClassification", ("output_", *pooler)
    if "output_bias" in tensors:
        return "ForSequenceClassification", ("output_", POOLER)
    if "cls/squad/output_bias" in tensors:
        if not family.answers_alike:
            raise UserError(
                f"transformers' {family.title} answers questions in another way. Use "
                "--format=release or saved_model."
            )
        return "ForQuestionAnswering", ("cls/squad/", *pooler)
    if f"{DISCRIMINATOR}/output_bias" in tensors and family.scope == "electra":
        return "ForPreTraining", (DISCRIMINATOR,)
    if "cls/predictions/output_bias" in tensors and family.words and task.name != "embedding":
        if "cls/seq_relationship/output_bias" in tensors and family.sentence:
            return "ForPreTraining", ("cls/predictions/", "cls/seq_relationship/", POOLER)
        return "ForMaskedLM", ("cls/predictions/",)
    return "Model", (POOLER,) if family.has_pooler else ()


def keep_settings(path: str, config: BertConfig, tokenizer: Tokenizer, metadata: Metadata) -> None:
    """Adds to a written folder whatever reading it back would not give."""
    task = metadata.task
    if task:
        model = Model.at(Location(path, "huggingface", os.path.join(path, SAFETENSORS)))
        tensors = read_tensors(model)
        held = settings_in(task_in_their_files(model, config, tensors, tokenizer), task.name)
        kept = {name: value for name, value in task.settings.items() if value != held.get(name)}
        if kept:
            task = dataclasses.replace(
                task, settings=kept | {HEAD_FINGERPRINT: digest_of_head(tensors)}
            )
        else:
            task = None
    beyond = stored_tokenizers.beyond_hugging_face(tokenizer)
    ours = Metadata(task, metadata.run, tokenizer=beyond, provenance=metadata.provenance)
    if ours != Metadata():
        ours.write(path)
