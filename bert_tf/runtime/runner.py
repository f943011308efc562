"""Runs a model's steps on the devices: in earnest, or in a dry run."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from bert_tf import progress
from bert_tf.batching import batches
from bert_tf.batching.batch_types import Batch, BatchLayout, Feed
from bert_tf.batching.packing_ops import pack_one
from bert_tf.model.heads import TaskModel
from bert_tf.runtime.devices import Devices
from bert_tf.text.windows import Features, count, model_inputs, pad, select


def run_training(loop: Callable[[], None], steps: Any, model: TaskModel, devices: Devices) -> None:
    """Runs the loop. A dry run only rehearses the loop's steps."""
    if devices.dry_run_replicas:
        steps.rehearse(model)
    else:
        loop()


def on_token_ids(model: TaskModel) -> Callable[..., Batch]:
    """The model as one traced function of its inputs, which may have any shape."""

    def run(*inputs: tf.Tensor) -> Batch:
        return model(pack_one(dict(zip(model.inputs, inputs, strict=True))))

    specs = [tf.TensorSpec(spec.shape, spec.dtype) for spec in model.inputs.values()]
    return tf.function(run, input_signature=specs, autograph=False)


class Runner:
    """Gathers a model's outputs from every replica, in order. In a dry run they are zeros.

    `measure` turns the outputs and their batch into other tensors with a row for each window.
    """

    def __init__(
        self,
        model: TaskModel,
        devices: Devices,
        measure: Callable[[Batch, Batch], Batch] = lambda outputs, _: outputs,
    ) -> None:
        def step(groups: Batch) -> Batch:
            batch = {name: value[0] for name, value in groups.items()}
            return measure(model(batch), batch)

        self.model, self.devices, self.network = model, devices, on_token_ids(model)
        self.steps = devices.steps.Evaluation(step, model, devices)
        self._rehearsed: dict[Any, Batch] = {}
        self._heights: dict[tuple[int, int], set[int]] = {}

    def run_windows(
        self, windows: Features, width: int, batch_size: int, title: str | None
    ) -> dict[str, np.ndarray]:
        windows = model_inputs(windows)
        rows, devices = count(windows), self.devices
        if devices.replicas == 1 and not devices.static:
            return _gathered(self._without_pipeline(windows, batch_size), rows, title)
        layout = devices.layout(batch_size)
        plan = batches.ordered_plan(rows, layout)
        shape = self._grid(windows, plan, width) if devices.static else None
        feed = functools.partial(batches.planned_batches, windows, plan, shape)
        return self.run(feed, rows, layout, title)

    def run(
        self, feed: Feed, rows: int, layout: BatchLayout, title: str | None
    ) -> dict[str, np.ndarray]:
        """The results of the first so many windows. The feed fills up the last batch."""
        devices = self.devices
        if devices.dry_run_replicas:
            if title not in self._rehearsed:
                self._rehearsed[title] = self.steps.rehearse(feed)
            like = self._rehearsed[title].items()
            return {name: np.zeros((rows, *v.shape[1:]), np.float32) for name, v in like}
        return _gathered(self.steps.run(feed, -(-rows // layout.size)), rows, title)

    def _grid(self, windows: Features, plan: np.ndarray, width: int) -> tuple[int, int]:
        """Each new shape is compiled, so an earlier one serves unless it is twice too large."""
        rows = batches.fixed_shape(windows, plan, width)[0]
        known = self._heights.setdefault((plan.shape[-1], width), set())
        rows = min((n for n in known if rows <= n < 2 * rows), default=rows)
        known.add(rows)
        return rows, width

    def _without_pipeline(self, windows: Features, batch_size: int) -> Iterator[Batch]:
        """One device needs no input pipeline, which would be traced anew for every call."""
        for start in range(0, count(windows), batch_size):
            batch = pad(select(windows, slice(start, start + batch_size)))
            yield self._traced(*(tf.constant(batch[name]) for name in self.model.inputs))

    @functools.cached_property
    def _traced(self) -> Callable[..., Batch]:
        """If calls trace it, TensorFlow takes several models in a row for retracing, and warns."""
        return self.network.get_concrete_function()  # type: ignore[attr-defined]


def _gathered(results: Iterator[Batch], rows: int, title: str | None) -> dict[str, np.ndarray]:
    """Straight into their arrays: many small parts would not give their memory back."""
    arrays, done = dict[str, np.ndarray](), 0
    with progress.bar(title, rows, "examples", transient=True) as bar:
        for result in results:
            for name, tensor in result.items():
                part = np.asarray(tensor)[: rows - done]
                if name not in arrays:
                    arrays[name] = np.empty((rows, *part.shape[1:]), part.dtype)
                arrays[name][done : done + len(part)] = part
            done += len(part)
            bar.update(len(part))
    return arrays
