"""Whether the head that a model stores can serve a task."""

from typing import Any, TypeVar

from absl import logging

from bert_tf.errors import UserError
from bert_tf.model.folder import Source
from bert_tf.tasks.answering import SCOPE, Answering
from bert_tf.tasks.classification import Classification
from bert_tf.tasks.tagging import Tagging
from bert_tf.tasks.task import Reader, describe

NEW_WEIGHTS = ("output_", "head/", SCOPE)  # How the names of a new head's weights start.
_HEADS = {Classification.name: "classifier", Tagging.name: "tagger", Answering.name: "SQuAD"}
T = TypeVar("T", bound=Reader)


def task_name(source: Source) -> str | None:
    """The original stores no task, but its names show one."""
    if task := source.notes.get("task"):
        return task["name"]
    if f"{SCOPE}output_bias" in source.tensors:
        return Answering.name
    return Classification.name if "output_bias" in source.tensors else None


def stored_options(source: Source, name: str) -> dict[str, Any]:
    stored = {key: v for key, v in (source.notes.get("task") or {}).items() if v is not None}
    return stored if stored.pop("name", None) == name else {}


def require(source: Source, name: str) -> None:
    if (found := task_name(source)) != name:
        other = f" It has a {_HEADS[found]} head." if found in _HEADS else ""
        raise UserError(
            f"{source.origin} has no trained {_HEADS[name]} head, so its answers would be random."
            f"{other} Train it first with --do_train, or name the folder of a run that did."
        )


def difference(source: Source, task: Reader) -> str | None:
    """Why the stored head cannot serve the task, if it cannot."""
    wanted, stored = describe(task), stored_options(source, task.name)
    if wanted.get("prompt"):
        if "cls/predictions/output_bias" not in source.tensors:
            raise UserError(f"{source.origin} has no masked-word head for --prompt. Use a release.")
        return None
    if task_name(source) != task.name or stored.get("prompt"):
        return f"has no {_HEADS[task.name]} head"
    for key, usual in (("label_type", wanted.get("label_type")), ("pooling", "cls")):
        if key in wanted and stored.get(key, usual) != wanted[key]:
            return f"has {key} {stored.get(key, usual)}, not {wanted[key]}"
    if stored.get("labels") and stored["labels"] != wanted["labels"]:
        return f"has the labels {', '.join(stored['labels'])}, not {', '.join(wanted['labels'])}"
    if isinstance(task, Classification) and not stored.get("labels"):
        outputs = len(source.tensors.get("output_bias", [0]))
        if [outputs] != task.kind.sizes:
            return f"has a head with {outputs} outputs, not {sum(task.kind.sizes)}"
    return None


def checked(source: Source, task: T) -> T:
    if found := difference(source, task):
        raise UserError(
            f"{source.origin} {found}. Use the options that it was trained with, or train it."
        )
    return task


def needs_new(source: Source, task: Reader) -> bool:
    wanted = describe(task)
    if found := difference(source, task):
        logging.info("%s %s: training a new head.", source.origin, found)
    elif wanted.get("labels") and not (
        wanted.get("prompt") or stored_options(source, task.name).get("labels")
    ):
        logging.warning("Keeping the head of %s, which stores no label names.", source.origin)
    return found is not None
