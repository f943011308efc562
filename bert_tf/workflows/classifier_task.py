"""Works out a classifier's labels and options from the flags, the data and the stored model."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from absl import logging

from bert_tf.data import glue
from bert_tf.data.example import Example
from bert_tf.data.labels import find_labels
from bert_tf.errors import UserError
from bert_tf.inference.loading import check_length
from bert_tf.model.folder import Source
from bert_tf.tasks.classification import Classification
from bert_tf.tasks.options import ClassifierOptions
from bert_tf.tasks.task import Reader


def choose_task(
    source: Source,
    options: ClassifierOptions,
    task_name: str | None = None,
    train: Sequence[Example] = (),
    takes_pairs: bool | None = None,
) -> Classification:
    """Flags come first, then the public task or the training data, then what the model stores."""
    stored = _stored(source)
    values: dict[str, Any] = {
        "max_seq_length": min(128, source.config.max_position_embeddings),
        "takes_pairs": takes_pairs,
        **{name: value for name, value in stored.items() if value is not None},
    }
    if train:
        values |= {"labels": None, "label_type": "single", "metric": None}
        values["takes_pairs"] = train[0].pair is not None
    if task_name:
        public = glue.task_named(task_name)
        values |= {"labels": public.labels, "metric": public.metric}
        values |= {"label_type": "single" if public.labels else "regression"}
        values["takes_pairs"] = public.train.pair is not None
    values |= {name: v for name, v in dataclasses.asdict(options).items() if v is not None}

    if values.get("label_type") == "regression":
        values["labels"] = ()
    elif train and not values["labels"]:
        values["labels"] = find_labels(train)
        if set(values["labels"]) == set(stored.get("labels") or ()):
            values["labels"] = stored["labels"]  # The trained head goes on, in its own order.
    elif not values.get("labels"):
        _require_head(source)
        raise UserError(
            f"{source.origin} does not store its label names. Give --task_name, or --labels in "
            "the order that it was trained with."
        )
    if values.get("label_type") == "multi":
        raise UserError(
            f"{source.origin} is multi-label, which is not supported. Train a new head."
        )
    values["labels"] = tuple(values["labels"])
    task = Classification(**values)
    check_length(task.max_seq_length, source)
    if task.takes_pairs and source.config.type_vocab_size < 2:
        raise UserError(f"{source.origin} has type_vocab_size 1, so it cannot take pairs of texts.")
    return task


def trained_task(
    source: Source,
    options: ClassifierOptions,
    task_name: str | None = None,
    takes_pairs: bool | None = None,
) -> Classification:
    """The task of a model that must already be trained for it."""
    _require_head(source)
    task = choose_task(source, options, task_name, takes_pairs=takes_pairs)
    if difference := head_difference(source, task):
        raise UserError(
            f"{source.origin} {difference}. Use the labels that it was trained with, or train it."
        )
    return task


def check_pairs(task: Reader, file: str, has_pairs: bool) -> None:
    if task.takes_pairs not in (None, has_pairs):
        has, takes = ("pairs of", "single") if has_pairs else ("single", "pairs of")
        remedy = "Add --pair_column=none" if has_pairs else "Give --pair_column or --text_pair"
        raise UserError(f"{file} has {has} texts, but the model takes {takes} texts. {remedy}.")


def head_difference(source: Source, task: Classification) -> str | None:
    """Why the stored head cannot serve the task, if it cannot."""
    if "output_bias" not in source.tensors:
        return "has no classifier head"
    if (name := (source.notes.get("task") or {}).get("name", task.name)) != task.name:
        return f"was trained for {name}"
    stored = _stored(source)
    if stored.get("label_type", task.label_type) != task.label_type:
        return f"has label_type {stored['label_type']}, not {task.label_type}"
    if stored.get("labels") and list(stored["labels"]) != list(task.labels):
        return f"has the labels {', '.join(stored['labels'])}, not {', '.join(task.labels)}"
    if (outputs := len(source.tensors["output_bias"])) != task.outputs:
        return f"has a head with {outputs} outputs, not {task.outputs}"
    return None


def needs_new_head(source: Source, task: Classification) -> bool:
    if difference := head_difference(source, task):
        logging.info("%s %s: training a new head.", source.origin, difference)
    elif not _stored(source).get("labels") and not task.is_regression:
        logging.warning("Keeping the head of %s, which stores no label names.", source.origin)
    return difference is not None


def _stored(source: Source) -> dict[str, Any]:
    stored = dict(source.notes.get("task") or {})
    return stored if stored.pop("name", None) == Classification.name else {}


def _require_head(source: Source) -> None:
    if "output_bias" not in source.tensors:
        raise UserError(
            f"{source.origin} has no trained classifier head, so its answers would be random. "
            "Train it first with --do_train, or name the folder of a run that did."
        )
