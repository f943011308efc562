"""The real training step under JAX, on made-up batches. It needs no TensorFlow."""

import dataclasses
import itertools
import resource
import time
from collections.abc import Iterator
from typing import Any

import jax
import keras
import numpy as np

from bert_tf.batching import packing
from bert_tf.batching.batch_types import Batch, Host
from bert_tf.model.config import BertConfig
from bert_tf.model.encoder import Encoder
from bert_tf.model.heads import TaskModel
from bert_tf.runtime.devices import Devices, connect
from bert_tf.runtime.options import DeviceOptions
from bert_tf.runtime.peak import peak_of
from bert_tf.tasks.classification.learning import ClassificationLearning
from bert_tf.tasks.classification.task import Classification
from bert_tf.tasks.pretraining import Pretraining
from bert_tf.training.options import Schedule, TrainOptions
from bert_tf.training.trainer import Tally, Trainer
from tools.benchmarks import made_up

_BATCHES = 64
_STEPS_A_CALL = 10
# Its weights are large, so that a wrong mask or a wrong gradient shows.
_CHECKED = BertConfig(512, 128, 2, 2, 256, "gelu", 0.0, 0.0, initializer_range=0.1)
_CHECKED_ROWS, _CHECKED_LENGTH, _CHECKED_STEPS = 16, 64, 4


def losses(precision: str) -> dict[str, list[float]]:
    """Those of a small model's first steps on one device, and the norms of their gradients."""
    devices = connect(DeviceOptions(precision=precision, distribution_strategy="one_device"))
    found = {}
    for workload in made_up.WORKLOADS:
        trainer = _trainer(workload, _CHECKED, _CHECKED_ROWS, _CHECKED_LENGTH, devices)
        tallies = [trainer.train(1) for _ in range(_CHECKED_STEPS)]
        found[f"The loss in {workload}"] = [tally.loss for tally in tallies]
        found[f"The gradient's norm in {workload}"] = [tally.gradient_norm for tally in tallies]
    return found


def speed(
    workload: str,
    config: dict[str, Any],
    rows: int,
    length: int,
    seconds: float,
    precision: str,
    num_cpu_devices: int,
) -> dict[str, Any]:
    """Attention has no dropout where that lets it be fused, as in the auto recipes."""
    devices = connect(DeviceOptions(precision=precision, num_cpu_devices=num_cpu_devices))
    model = BertConfig(**config)
    if devices.can_fuse_attention and precision != "float32":
        model = dataclasses.replace(model, attention_probs_dropout_prob=0.0)
    trainer = _trainer(workload, model, rows, length, devices)
    trainer.train(2)  # It compiles.
    tallies: list[Tally] = []
    started = time.perf_counter()
    while not tallies or time.perf_counter() - started < seconds:
        tallies.append(trainer.train(_STEPS_A_CALL))
    took = time.perf_counter() - started
    if not np.isfinite(tallies[-1].loss):
        raise FloatingPointError("The loss is not finite.")

    tokens = sum(tally.tokens for tally in tallies)
    # In a longer call, Python runs ahead of the devices, and may wait without holding them up.
    waits = [trainer.train(1).input_seconds or 0 for _ in range(_STEPS_A_CALL)]
    peak = peak_of(devices)
    of_this_process = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    memory = jax.local_devices()[0].memory_stats() or {}
    return {
        "devices": str(devices),
        "tokens": tokens / took / devices.replicas,
        "bytes": memory.get("peak_bytes_in_use", of_this_process),
        "tokens_at_peak": peak
        and peak / devices.replicas * tokens / sum(t.operations for t in tallies),
        "waited": float(np.mean(waits)),
        "attention_dropout": model.attention_probs_dropout_prob,
    }


def _trainer(
    workload: str, config: BertConfig, rows: int, length: int, devices: Devices
) -> Trainer:
    """Each device gets so many rows in a step."""
    padded = made_up.batches(workload, _BATCHES, rows, length, config.vocab_size)
    width = padded["input_ids"].shape[-1]
    shape = packing.rows_needed(padded["input_mask"].sum(axis=-1), width), width
    packed = packing.pack(padded, shape)

    def feed(_: Host) -> Iterator[Batch]:
        for number in itertools.cycle(range(_BATCHES)):
            yield {name: values[number, None] for name, values in packed.items()}

    objective: Any = Pretraining()
    if workload == "fine-tuning":
        rate = config.hidden_dropout_prob
        objective = ClassificationLearning(Classification(["0", "1"], head_dropout=rate))
    keras.utils.set_random_seed(0)
    with devices.scope():
        encoder = Encoder(config, dtype=devices.policy)
        model = TaskModel(encoder, objective.build_head(encoder))
    options = TrainOptions(train_batch_size=rows * devices.replicas, learning_rate=1e-5)
    return Trainer(model, objective, feed, Schedule(10**6, 0), options, devices)
