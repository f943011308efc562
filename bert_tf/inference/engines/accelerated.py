"""Moves a model in memory to a faster engine: at once, or as soon as that pays."""

import contextlib
import math
import os
import shutil
import tempfile
import threading
from collections.abc import Sequence

from absl import logging

from bert_tf import storage
from bert_tf.errors import UserError
from bert_tf.inference.engines import cache, network, runtimes
from bert_tf.inference.engines.predictor import OnnxPredictor
from bert_tf.inference.engines.runtimes import ONNXRUNTIME
from bert_tf.inference.interface import Arrays
from bert_tf.inference.predictor import ModelPredictor
from bert_tf.readers.example import Example

# Tokens times the blocks' weights, from which converting saves more time than it takes: 12,000
# tokens for Base, and 2.5 million for Tiny. A call's own cost is that of so many tokens.
WORTH_CONVERTING, _CALL_TOKENS = 1e12, 100
_LARGEST = 500_000_000  # Weights. An ONNX file holds 2 GB.
_LARGE = 5_000_000  # From so many weights in its blocks, a model loads faster than it is traced.


def on_engine(predictor: ModelPredictor, engine: str, *, at_once: bool = False) -> ModelPredictor:
    """`auto` waits until there is work enough, unless `at_once`. A named engine never waits."""
    if engine == "tensorflow" or (engine == "auto" and not _suits_auto(predictor)):
        return predictor
    if engine != "auto":
        runtimes.require(engine, ONNXRUNTIME, "onnx")
        if reason := _obstacle(predictor):
            raise UserError(f"--engine={engine} cannot run {reason}. Use --engine=tensorflow.")
    accelerated = Accelerated(predictor, engine)
    if at_once or engine != "auto":
        accelerated.convert()
    return accelerated


def _obstacle(predictor: ModelPredictor) -> str | None:
    if predictor.task.number_columns:
        return "a model with --number_columns"
    if sum(math.prod(w.shape) for w in predictor.model.named_weights().values()) > _LARGEST:
        return "a model of over 2 GB"
    return None


def _suits_auto(predictor: ModelPredictor) -> bool:
    installed = all(map(runtimes.is_installed, (ONNXRUNTIME, "onnx")))
    is_usual = installed and predictor.runner.devices.is_plain_cpu
    return is_usual and network.can_write(predictor.model) and not _obstacle(predictor)


class Accelerated(ModelPredictor):
    """It keeps the Keras model, which answers until the conversion, and checks that."""

    def __init__(self, predictor: ModelPredictor, engine: str) -> None:
        vars(self).update(vars(predictor))
        self._keras, self._wanted, self._lock = predictor, engine, threading.Lock()
        self.converted: OnnxPredictor | None = None
        config = self.model.encoder.config
        block = config.hidden_size * (4 * config.hidden_size + 2 * config.intermediate_size)
        self._weights, self._tokens, self._has_tried = block * config.num_hidden_layers, 0, False

    def answer(self, examples: Sequence[Example], batch_size: int) -> Arrays:
        if not self._has_tried and self._pays(examples):
            self.convert()
        return (self.converted or self._keras).answer(examples, batch_size)

    def _pays(self, examples: Sequence[Example]) -> bool:
        is_first, most = not self._tokens, self.task.max_input_length or math.inf
        sizes = (min(most, 3 + (len(e.text) + len(e.pair or "")) // 4) for e in examples)
        self._tokens += _CALL_TOKENS + int(sum(sizes))
        if self._tokens * self._weights >= WORTH_CONVERTING:
            return True
        return is_first and self._weights >= _LARGE and cache.may_hold(self._keras)

    def convert(self) -> None:
        with self._lock:
            if self._has_tried:
                return
            self._has_tried = True
            try:
                self.converted = _converted(self._keras, self._wanted)
            except UserError as error:
                if self._wanted != "auto":
                    raise
                logging.warning("Staying with TensorFlow. %s", error)
                return
        logging.info("Answering with %s.", self.converted.engine)


def _converted(predictor: ModelPredictor, engine: str) -> OnnxPredictor:
    from bert_tf.export import onnx_model

    if os.path.isdir(path := cache.path_of(predictor)):
        with contextlib.suppress(UserError):  # Then it is made again.
            converted = OnnxPredictor(path, engine)
            cache.make_room(path)
            return converted
    logging.info("Converting the model, once. --engine=tensorflow does without.")
    with tempfile.TemporaryDirectory(prefix="bert-tf-") as scratch:
        converted = onnx_model.write_checked(predictor, scratch, engine)
        try:
            cache.forget(path)
            with storage.draft_folder(path) as draft:
                shutil.copytree(scratch, draft, copy_function=shutil.move)
            cache.make_room(path)
        except (OSError, UserError) as error:
            if not os.path.isdir(path):  # Or else another process was first.
                logging.warning("The conversion is not kept. Set BERT_TF_CACHE. %s", error)
    return converted
