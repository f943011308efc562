"""Builds a task's model and fills it from a stored one."""

import contextlib
import random
from collections.abc import Iterator, Sequence

from bert_tf.checkpoints.folder import open_weights
from bert_tf.checkpoints.learned_rows import LearnedRows
from bert_tf.checkpoints.options import ModelOptions
from bert_tf.checkpoints.saved_weights import SavedWeights
from bert_tf.checkpoints.tensors import restore
from bert_tf.errors import UserError
from bert_tf.inference.predictor import ModelPredictor
from bert_tf.model.heads import TaskModel
from bert_tf.runtime.devices import Devices, connect
from bert_tf.tasks.objective import Objective
from bert_tf.tasks.table import learning_of
from bert_tf.tasks.task import Task


def build_model(
    weights: SavedWeights,
    objective: Objective,
    devices: Devices,
    fresh: Sequence[str] = (),
    seed: int = 0,
    recompute: bool = False,
    trains: bool = False,
) -> TaskModel:
    """Head weights whose names start with one of `fresh` are not loaded. `seed` decides them."""
    with devices.scope(), _seeded(seed):
        encoder = weights.build_encoder(
            skip_padding=not devices.static, recompute=recompute, dtype=devices.policy
        )
        model = TaskModel(encoder, objective.build_head(encoder))
    if not weights.tensors:
        return model
    weights.check_unused(model.named_weights(), trains)
    head = {n: w for n, w in model.head.named_weights().items() if not n.startswith(tuple(fresh))}
    restore(head, weights.tensors, weights.origin)
    return model


@contextlib.contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """Keras draws each initializer's seed from Python's generator, which the caller gets back."""
    state = random.getstate()
    random.seed(seed)
    try:
        yield
    finally:
        random.setstate(state)


def build_predictor(weights: SavedWeights, task: Task, devices: Devices) -> ModelPredictor:
    model = build_model(weights, learning_of(task), devices)
    predictor = ModelPredictor(model, task, weights.require_tokenizer(), devices)
    predictor.columns = weights.metadata.columns
    if weights.metadata.run and weights.metadata.run.learned:
        predictor.learned = LearnedRows.of(weights.metadata)
    elif weights.folder:
        predictor.earlier_run = weights
    return predictor


def open_pretrained(options: ModelOptions) -> SavedWeights:
    """A model to look into, on the default device."""
    if not options.init_checkpoint:
        raise UserError("Give --init_checkpoint, such as uncased_L-12_H-768_A-12.")
    connect()
    return open_weights(options)
