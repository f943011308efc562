"""Runs steps under a TensorFlow strategy. `jax/steps.py` has the same names."""

import functools
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import tensorflow as tf

from bert_tf.batching.batch_types import Batch, Feed
from bert_tf.model.heads import TaskModel
from bert_tf.runtime import dry_run
from bert_tf.runtime.tensorflow.devices import TensorFlowDevices


def counter() -> tf.Variable:
    import orbit  # It takes a second to load, and only training needs it.

    return orbit.utils.create_global_step()


class Training:
    """Runs `step` on batch after batch, and counts. The step uses and changes `variables`."""

    def __init__(
        self,
        step: Callable[[Batch], None],
        feed: Feed,
        variables: Sequence[Any],
        global_step: tf.Variable,
        devices: TensorFlowDevices,
    ) -> None:
        import orbit

        @tf.autograph.experimental.do_not_convert
        def replica_step(groups: Batch) -> None:
            step(groups)

        def train_step(groups: Batch) -> None:
            devices.strategy.run(replica_step, (groups,))
            global_step.assign_add(1)

        self.step = replica_step
        self.feed = feed
        self.devices = devices
        self._batches = devices.strategy.distribute_datasets_from_function(feed)
        self._step = tf.function(train_step, input_signature=[self._batches.element_spec])
        self._loop = tf.function(
            orbit.utils.create_tf_while_loop_fn(lambda batches: train_step(next(batches)))
        )

    @functools.cached_property
    def _iterator(self) -> Any:
        return iter(self._batches)

    def run(self, count: int) -> float | None:
        """Returns the seconds spent waiting for input. A loop inside the graph hides them."""
        if self.devices.steps_per_call > 1:
            with self.devices.repeatably(), self.devices.fast_products():
                self._loop(self._iterator, tf.constant(count))
            return None
        waited = 0.0
        for _ in range(count):
            started = time.monotonic()
            groups = next(self._iterator)
            waited += time.monotonic() - started
            with self.devices.repeatably(), self.devices.fast_products():
                self._step(groups)
        return waited

    def rehearse(self, model: TaskModel) -> None:
        def steps(iterator: Any, count: tf.Tensor) -> None:
            for _ in tf.range(count):
                self.devices.strategy.run(self.step, (next(iterator),))

        _rehearse("Training", tf.function(steps), self.step, self.feed, model, self.devices)


class Evaluation:
    """Gives the results of `step` on all replicas, in their order."""

    def __init__(
        self, step: Callable[[Batch], Batch], model: TaskModel, devices: TensorFlowDevices
    ) -> None:
        self.step = devices.compile(step)
        self.model = model
        self.devices = devices
        self.call = tf.function(self._steps, autograph=False)

    def run(self, feed: Feed, steps: int) -> Iterator[Batch]:
        iterator = iter(self.devices.strategy.distribute_datasets_from_function(feed))
        most = self.devices.steps_per_call
        for done in range(0, steps, most):
            yield self.call(iterator, tf.constant(min(most, steps - done)))

    def rehearse(self, feed: Feed) -> Batch:
        """Gives what has the shapes of the results."""
        return _rehearse("Evaluation", self.call, self.step, feed, self.model, self.devices)

    def _one_step(self, iterator: Any) -> Batch:
        strategy = self.devices.strategy
        # Given a compiled function, `run` would compile all the replicas as one, on one device.
        results = strategy.run(lambda group: self.step(group), (next(iterator),))
        return {name: strategy.gather(value, axis=0) for name, value in results.items()}

    def _steps(self, iterator: Any, steps: tf.Tensor) -> Batch:
        if self.devices.steps_per_call == 1:
            return self._one_step(iterator)

        def one_step() -> Batch:  # A TPU names its computation after this, so it is no lambda.
            return self._one_step(iterator)

        step = tf.function(one_step, autograph=False).get_concrete_function()
        types = {name: value.dtype for name, value in step.structured_outputs.items()}
        stacked = tf.map_fn(
            lambda _: step(), tf.range(steps), parallel_iterations=1, fn_output_signature=types
        )
        return {name: tf.reshape(v, [-1, *v.shape[2:]]) for name, v in stacked.items()}


def _rehearse(
    name: str,
    call: tf.types.experimental.PolymorphicFunction,
    step: Callable[[Batch], Any],
    feed: Feed,
    model: TaskModel,
    devices: TensorFlowDevices,
) -> Any:
    """Traces `call` for a TPU, and runs a few of one core's steps on the CPU.

    `call` takes an iterator and a count, and runs `step` on every core. Gives its traced outputs.
    """
    batches = feed(dry_run.first_core(devices))
    for feature, spec in batches.element_spec.items():
        if not spec.shape.is_fully_defined():
            raise TypeError(f"A TPU needs fixed shapes, but {feature} is {spec}.")
    sample = dry_run.sample(batches)
    iterator = iter(devices.strategy.distribute_datasets_from_function(lambda _: batches))
    traced = call.get_concrete_function(iterator, tf.constant(dry_run.STEPS))
    steps = _run_compiled(step, batches)
    dry_run.report(name, steps, "It also traces under a TPUStrategy.", sample, model, devices)
    return traced.structured_outputs


def _run_compiled(step: Callable[[Batch], Any], batches: tf.data.Dataset) -> int:
    compiled = tf.function(step, jit_compile=True, autograph=False)
    return len([compiled(batch) for batch in batches.take(dry_run.STEPS)])
