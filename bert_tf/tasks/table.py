"""The one table of tasks, and the way from a stored model to its task."""

from typing import TypeVar

from absl import logging

from bert_tf.checkpoints.folder import SavedWeights
from bert_tf.checkpoints.metadata import TaskRecord
from bert_tf.checkpoints.tf1 import bundle
from bert_tf.errors import UserError
from bert_tf.tasks.answering import Answering
from bert_tf.tasks.classification import Classification
from bert_tf.tasks.embedding import Embedding
from bert_tf.tasks.own_classification import OwnClassification
from bert_tf.tasks.similarity import Similarity
from bert_tf.tasks.tagging import Tagging
from bert_tf.tasks.task import Examples, Given, Task, TextTask

TRAINABLE: dict[str, type[Task]] = {
    "own_classification": OwnClassification,
    "tagging": Tagging,  # First, since a fork's tagger has the names of the original's classifier.
    "classification": Classification,
    "answering": Answering,
    # It resolves to one of its subclasses, and what it trains is stored as an Embedding.
    "embedding": Similarity,  # type: ignore[type-abstract]
}
TASKS: dict[str, type[TextTask]] = {**TRAINABLE, "embedding": Embedding}
T = TypeVar("T", bound=TextTask)


def rebuild(record: TaskRecord) -> TextTask:
    if record.name not in TASKS:
        raise UserError(f"This bert-tf does not know the model's task, {record.name}. Upgrade it.")
    return TASKS[record.name].of(record.settings)


def trained_for(weights: SavedWeights, given: Given) -> type[TextTask]:
    return next((t for t in TASKS.values() if t.has_head_in(weights, given)), Classification)


def resolve_trained(
    task_type: type[T], weights: SavedWeights, given: Given, unseen: Examples = ()
) -> T:
    """The task with which the model's own head answers. A model without that head is refused."""
    if not task_type.has_head_in(weights, given):
        weights.check_supported()
        others = (t.head_name for t in TASKS.values() if t.has_head_in(weights, {}))
        found = "".join(f" It has a {name} head." for name in others)
        if unknown := weights.unknown_head:
            found += f" It has weights that bert-tf does not use: {bundle.listed(unknown)}."
        raise UserError(
            f"{weights.origin} has no trained {task_type.head_name} head, so its answers would be "
            f"random.{found} Train it first with --do_train, or name the folder of a run that did."
        )
    return with_fitting_head(task_type.resolve(weights, given, unseen=unseen), weights)


def with_fitting_head(task: T, weights: SavedWeights) -> T:
    if mismatch := task.head_mismatch(weights):
        raise UserError(
            f"{weights.origin} {mismatch}. Use the options that it was trained with, or train it."
        )
    return task


def new_weights(task: Task, weights: SavedWeights) -> tuple[str, ...]:
    """How the names of the weights start that training must make anew."""
    if mismatch := task.head_mismatch(weights):
        logging.info("%s %s: training a new head.", weights.origin, mismatch)
        return task.head_scopes
    wanted, stored = task.record().settings, weights.metadata.settings_of(task.name)
    if wanted.get("labels") and not (wanted.get("prompt") or stored.get("labels")):
        logging.warning("Keeping the head of %s, which stores no label names.", weights.origin)
    return ()
