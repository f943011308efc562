"""Runs a function of packed batches on every replica, and gathers its results in order."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from bert_tf import progress
from bert_tf.data.batches import Split
from bert_tf.data.packing import Batch
from bert_tf.inference.devices import Devices

Feed = Callable[[tf.distribute.InputContext], tf.data.Dataset]


class Runner:
    """`function` gives tensors with a row for each window and a static shape."""

    def __init__(self, function: Callable[[Batch], Batch], devices: Devices) -> None:
        self.devices = devices
        self.step = devices.compile(lambda group: function({n: v[0] for n, v in group.items()}))
        self.call = tf.function(self._steps, autograph=False)

    def run(self, feed: Feed, rows: int, split: Split, title: str | None) -> dict[str, np.ndarray]:
        """The results of the first so many windows. The feed fills up the last batch."""
        iterator = iter(self.devices.strategy.distribute_datasets_from_function(feed))
        parts = []
        with progress.bar(title, rows, "examples", transient=True) as bar:
            for done in range(0, rows, split.size * self.devices.steps_per_call):
                steps = min(self.devices.steps_per_call, -(-(rows - done) // split.size))
                results = self.call(iterator, tf.constant(steps))
                parts.append({name: value.numpy() for name, value in results.items()})
                bar.update(min(steps * split.size, rows - done))
        return {name: np.concatenate([part[name] for part in parts])[:rows] for name in parts[0]}

    def _one_step(self, iterator: Any) -> Batch:
        strategy = self.devices.strategy
        # Given a compiled function, `run` would compile all the replicas as one, on one device.
        results = strategy.run(lambda group: self.step(group), (next(iterator),))
        return {name: strategy.gather(value, axis=0) for name, value in results.items()}

    def _steps(self, iterator: Any, steps: tf.Tensor) -> Batch:
        if self.devices.steps_per_call == 1:
            return self._one_step(iterator)
        step = tf.function(
            lambda: self._one_step(iterator), autograph=False
        ).get_concrete_function()
        types = {name: value.dtype for name, value in step.structured_outputs.items()}
        stacked = tf.map_fn(
            lambda _: step(), tf.range(steps), parallel_iterations=1, fn_output_signature=types
        )
        return {name: tf.reshape(v, [-1, *v.shape[2:]]) for name, v in stacked.items()}
