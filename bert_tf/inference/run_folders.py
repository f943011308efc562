"""Builds the model of a run folder or a checkpoint, to answer with it or to export it."""

from typing import Any

from absl import logging

from bert_tf.checkpoints.folder import open_weights
from bert_tf.checkpoints.options import ModelOptions
from bert_tf.checkpoints.saved_weights import SavedWeights
from bert_tf.errors import UserError
from bert_tf.inference.engines.accelerated import on_engine
from bert_tf.inference.loading import build_predictor
from bert_tf.inference.predictor import ModelPredictor
from bert_tf.runtime.devices import Devices, connect
from bert_tf.runtime.options import DeviceOptions
from bert_tf.tasks.embedding.task import Embedding
from bert_tf.tasks.settings import Given
from bert_tf.tasks.table import has_head, reading_of, resolve_trained, trained_for
from bert_tf.tasks.task import Examples, Task


def open_trained(
    model: ModelOptions, given: Given, options: DeviceOptions, engine: str
) -> tuple[ModelPredictor, Devices]:
    devices, weights = connect(options), open_weights(model)
    task = resolve_served(trained_for(weights, given), weights, given)
    return on_engine(build_predictor(weights, task, devices), engine), devices


def open_to_serve(model_dir: str) -> ModelPredictor:
    devices, weights = connect(), open_weights(ModelOptions(init_checkpoint=model_dir))
    task = resolve_served(served_as(weights, {}), weights, {})
    if task.takes_pairs is None:
        logging.warning("Serving single texts. For pairs, export with --takes_pairs.")
        task = task.of({**task.record().settings, "takes_pairs": False})
    return build_predictor(weights, task, devices)


def served_as(weights: SavedWeights, given: Given) -> type[Task]:
    """A model that was only pre-trained gives vectors, unless the flags expect labels of it."""
    task_type = trained_for(weights, given)
    expects_labels = given.keys() & {"labels", "task_name", "label_type", "takes_pairs"}
    if has_head(task_type, weights, given) or expects_labels or weights.unknown_head:
        return task_type
    weights.check_supported()
    logging.info("%s has no trained head, so it will give sentence vectors.", weights.origin)
    return Embedding


def resolve_served(
    task_type: type[Task], weights: SavedWeights, given: Given, unseen: Examples = ()
) -> Task:
    """A flag that would change nothing for this model is refused."""
    task: Task
    if task_type is Embedding:
        task = reading_of(task_type).resolve(weights, given)
    else:
        task = resolve_trained(task_type, weights, given, unseen)
    for name, value in sorted(given.items()):
        if reason := _why_unused(task, name, value):
            raise UserError(f"--{name} does not apply to {weights.origin}: {reason}. Drop it.")
    return task


def _why_unused(task: Task, name: str, value: Any) -> str | None:
    settings = vars(task)
    if name in ("task_name", "label_words") and task.classifies:  # They become other settings.
        return None
    if name == "scale_labels" or (name, value) == ("max_seq_length", "auto"):
        return "only training reads it"
    if name == "takes_pairs":
        trained_on = "pairs of texts" if task.takes_pairs else "single texts"
        return None if value == task.takes_pairs else f"it takes {trained_on}"
    if name not in settings:
        return f"a {task.head_name} head has no such setting"
    if name == "labels" and not settings["labels"]:
        return "it gives a number"
    if name == "window_merge" and settings["truncation"] != "sliding":
        return "without --truncation=sliding, a text has one window"
    if name == "label_separator" and settings["label_type"] not in ("multi", "hierarchical"):
        return "its labels have no parts"
    return None
