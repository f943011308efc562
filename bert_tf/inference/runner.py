"""Runs a function of packed batches on every replica, and gathers its results in order."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from bert_tf.data.packing import Batch
from bert_tf.inference.devices import Devices

Feed = Callable[[tf.distribute.InputContext], tf.data.Dataset]


class Runner:
    """`function` gives tensors with a row for each window and a static shape."""

    def __init__(self, function: Callable[[Batch], Batch], devices: Devices) -> None:
        self.devices = devices
        self.step = devices.compile(lambda group: function({n: v[0] for n, v in group.items()}))
        self.call = tf.function(self._steps, autograph=False)

    def run(self, feed: Feed, steps: int) -> Iterator[dict[str, np.ndarray]]:
        """Yields the rows of some steps at a time, fillers included."""
        iterator = iter(self.devices.strategy.distribute_datasets_from_function(feed))
        for done in range(0, steps, self.devices.steps_per_call):
            results = self.call(
                iterator, tf.constant(min(self.devices.steps_per_call, steps - done))
            )
            yield {name: value.numpy() for name, value in results.items()}

    def _one_step(self, iterator: Any) -> Batch:
        strategy = self.devices.strategy
        results = strategy.run(self.step, (next(iterator),))
        return {name: strategy.gather(value, axis=0) for name, value in results.items()}

    def _steps(self, iterator: Any, steps: tf.Tensor) -> Batch:
        if self.devices.steps_per_call == 1:
            return self._one_step(iterator)
        step = tf.function(self._one_step, autograph=False).get_concrete_function(iterator)
        types = {name: value.dtype for name, value in step.structured_outputs.items()}
        stacked = tf.map_fn(
            lambda _: step(iterator),
            tf.range(steps),
            parallel_iterations=1,
            fn_output_signature=types,
        )
        return {name: tf.reshape(v, [-1, *v.shape[2:]]) for name, v in stacked.items()}
