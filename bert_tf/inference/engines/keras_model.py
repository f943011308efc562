"""Builds a stored model in Keras, and answers with it: on any devices, or converted to ONNX."""

import contextlib
import functools
import math
import random
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from absl import logging

from bert_tf.checkpoints.learned_rows import LearnedRows
from bert_tf.checkpoints.saved_weights import SavedWeights
from bert_tf.checkpoints.tensors import restore
from bert_tf.errors import UserError
from bert_tf.inference.engines import cache, runtimes
from bert_tf.inference.engines.runtimes import ONNXRUNTIME
from bert_tf.inference.networks import Arrays, ChosenBySize, Network
from bert_tf.inference.predictor import Predictor
from bert_tf.model.heads import TaskModel
from bert_tf.runtime.devices import Devices
from bert_tf.runtime.runner import Runner
from bert_tf.tasks.objective import Objective
from bert_tf.tasks.table import learning_of
from bert_tf.tasks.task import Task
from bert_tf.text.tokenizer import Tokenizer
from bert_tf.text.windows import Features

# Tokens times the blocks' weights, from which converting saves more time than it takes: 12,000
# tokens for Base, and 2.5 million for Tiny.
WORTH_CONVERTING = 1e12
# With this many weights in its blocks, a model loads from the cache sooner than Keras traces it.
_WORTH_LOADING = 5_000_000
_MAX_ONNX_WEIGHTS = 500_000_000  # An ONNX file holds 2 GB.


class KerasNetwork(Network):
    """`width` is the length of every batch, on devices that need one same shape."""

    engine = "tensorflow"

    def __init__(self, model: TaskModel, devices: Devices, width: int) -> None:
        self.devices = devices
        self.runner = Runner(model, devices)
        self._width = width

    def run(self, windows: Features, batch_size: int) -> Arrays:
        return self.runner.run_windows(windows, self._width, batch_size, None)


def function_of(predictor: Predictor) -> Callable[..., Any]:
    """A Keras predictor's model, as one `tf.function` of the tensors that `model.inputs` names."""
    assert isinstance(predictor.network, KerasNetwork)
    return predictor.network.runner.network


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
    head = model.head.named_weights()
    stored = {name: weight for name, weight in head.items() if not name.startswith(tuple(fresh))}
    restore(stored, weights.tensors, weights.origin)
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


def as_predictor(model: TaskModel, task: Task, tokenizer: Tokenizer, devices: Devices) -> Predictor:
    """For a model in memory. It answers on those devices."""
    return Predictor(task, tokenizer, KerasNetwork(model, devices, task.max_seq_length), model)


def build_predictor(
    weights: SavedWeights, task: Task, devices: Devices, engine: str = "tensorflow"
) -> Predictor:
    model = build_model(weights, learning_of(task), devices)
    predictor = as_predictor(model, task, weights.require_tokenizer(), devices)
    if engine != "auto" or devices.is_plain_cpu:
        predictor = on_engine(predictor, engine)
    predictor.columns, predictor.provenance = weights.metadata.columns, weights.metadata.provenance
    if weights.metadata.run and weights.metadata.run.learned:
        predictor.learned = LearnedRows.of(weights.metadata)
    elif weights.folder:
        predictor.earlier_run = weights
    return predictor


def on_engine(on_keras: Predictor, engine: str) -> Predictor:
    """A named engine converts the model at once. `auto` waits for the size of the job."""
    network: Network
    if engine == "tensorflow":
        return on_keras
    if engine == "auto":
        network = ChosenBySize(functools.partial(_fastest, on_keras))
    else:
        runtimes.require(engine, ONNXRUNTIME, "onnx")
        obstacle = obstacle_to_onnx(on_keras)
        if obstacle:
            raise UserError(f"--engine={engine} cannot run {obstacle}. Use --engine=tensorflow.")
        network = _converted(on_keras, engine)
    return Predictor(on_keras.task, on_keras.tokenizer, network, on_keras.model)


def _fastest(on_keras: Predictor, tokens: float) -> Network:
    """For a job of so many tokens, with the time that converting takes."""
    is_installed = runtimes.is_installed(ONNXRUNTIME) and runtimes.is_installed("onnx")
    if not is_installed or obstacle_to_onnx(on_keras):
        return on_keras.network
    size = on_keras.model.encoder.config.weights_in_blocks
    is_large_job = tokens * size >= WORTH_CONVERTING
    if not (is_large_job or (size >= _WORTH_LOADING and cache.may_hold(on_keras))):
        return on_keras.network

    from bert_tf.inference.engines import bert_graph

    if not bert_graph.can_write(on_keras.model):  # tf2onnx would take too long.
        return on_keras.network
    try:
        return _converted(on_keras, "auto")
    except UserError as error:
        logging.warning("Staying with TensorFlow. %s", error)
        return on_keras.network


def _converted(on_keras: Predictor, engine: str) -> Network:
    from bert_tf.inference.engines import conversion

    network = conversion.converted(on_keras, engine)
    logging.info("Answering with %s.", network.engine)
    return network


def obstacle_to_onnx(predictor: Predictor) -> str | None:
    if predictor.task.number_columns:
        return "a model with --number_columns"
    weights = predictor.model.named_weights().values()
    if sum(math.prod(weight.shape) for weight in weights) > _MAX_ONNX_WEIGHTS:
        return "a model of over 2 GB"
    return None
