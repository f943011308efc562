"""Runs steps through JAX. `tensorflow/steps.py` has the same names, and says what they do."""

import concurrent.futures
import functools
import itertools
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import jax
import keras
import numpy as np
from jax.sharding import AbstractMesh, NamedSharding

from bert_tf.backends import NestedScope
from bert_tf.backends.jax_ops import REPLICAS
from bert_tf.batching.batch_types import Batch, Feed, Host, as_arrays
from bert_tf.model.heads import TaskModel
from bert_tf.runtime import dry_run
from bert_tf.runtime.jax.devices import BY_REPLICA, WHOLE, JaxDevices


def counter() -> keras.Variable:
    return keras.Variable(0, dtype="int32", trainable=False)


def _ahead(batches: Iterator[Batch]) -> Iterator[Batch]:
    """Another thread gets each batch ready while the one before it is used."""
    with concurrent.futures.ThreadPoolExecutor(1, "feed") as feeder:
        coming = feeder.submit(next, batches, None)
        while batch := coming.result():
            coming = feeder.submit(next, batches, None)
            yield batch


class _Steps:
    """A step as a pure function of its variables' values, and of all the replicas' batches."""

    def __init__(self, variables: Iterable[Any], devices: JaxDevices) -> None:
        self.variables = list({id(v): v for v in variables}.values())  # A shared one counts once.
        self.devices = devices
        self.call = self._jit(devices.mesh)

    def _jit(self, mesh: Any) -> Any:
        raise NotImplementedError

    def _pure(self, step: Callable[[Batch], Any], mesh: Any) -> Callable[[list[Any], Batch], Any]:
        def pure_step(values: list[jax.Array], groups: Batch) -> Any:
            scope = NestedScope(list(zip(self.variables, values, strict=True)))
            with scope, jax.sharding.use_abstract_mesh(mesh.abstract_mesh):
                return step(groups)

        return pure_step

    def _values(self) -> list[jax.Array]:
        return list(map(self.devices.placed, self.variables))

    def _shardings(self, mesh: Any) -> list[NamedSharding]:
        return [self.devices.sharding(variable.shape, mesh) for variable in self.variables]

    def _own(self, feed: Feed) -> Iterator[Batch]:
        """The batches of this host's replicas."""
        host = Host(jax.process_count(), jax.process_index(), self.devices.replicas)
        return as_arrays(feed(host))

    def _on_devices(self, batches: Iterator[Batch]) -> Iterator[Batch]:
        """The replicas' groups, one after another along the first axis."""
        mesh = self.devices.mesh
        sharding = NamedSharding(mesh, BY_REPLICA)
        while True:
            parts = list(itertools.islice(batches, len(mesh.local_devices)))
            if not parts:
                return
            joined = jax.tree.map(lambda *values: np.concatenate(values), *parts)
            yield jax.make_array_from_process_local_data(sharding, joined)

    def lowered(self, batch: Batch, platform: str) -> jax.export.Exported:
        """The step for all the replicas of a platform, which need not be here."""
        count = self.devices.replicas
        mesh = AbstractMesh((count,), (REPLICAS,))
        values = [
            jax.ShapeDtypeStruct(variable.shape, variable.dtype, sharding=sharding)
            for variable, sharding in zip(self.variables, self._shardings(mesh), strict=True)
        ]
        groups = {
            name: jax.ShapeDtypeStruct(
                (count * value.shape[0], *value.shape[1:]),
                value.dtype,
                sharding=NamedSharding(mesh, BY_REPLICA),
            )
            for name, value in batch.items()
        }
        return jax.export.export(self._jit(mesh), platforms=[platform])(values, groups)

    def _report(self, name: str, batches: list[Batch], steps: int, model: TaskModel) -> None:
        self.lowered(batches[0], "tpu")
        proof = "It also lowers for the TPU platform, on all cores, with jax.export."
        shards = self.devices.replicas if self.devices.shards_weights else 1
        dry_run.report(name, steps, proof, batches, model, self.devices, shards)


class Training(_Steps):
    def __init__(
        self,
        step: Callable[[Batch], None],
        feed: Feed,
        variables: Iterable[Any],
        global_step: keras.Variable,
        devices: JaxDevices,
    ) -> None:
        self.step = step
        self.feed = feed
        self.global_step = global_step
        super().__init__(variables, devices)

    def _jit(self, mesh: Any) -> Any:
        def new_values(groups: Batch) -> list[jax.Array]:
            with jax.default_matmul_precision("default"):  # The chip's fastest.
                self.step(groups)
            self.global_step.assign_add(1)
            return [variable.value for variable in self.variables]

        pure = self._pure(new_values, mesh)
        return jax.jit(pure, out_shardings=self._shardings(mesh), donate_argnums=0)

    @functools.cached_property
    def _batches(self) -> Iterator[Batch]:
        return _ahead(self._on_devices(self._own(self.feed)))

    def run(self, count: int) -> float:
        return self._run(self._batches, count)

    def _run(self, batches: Iterator[Batch], count: int) -> float:
        values = self._values()
        waited = 0.0
        try:
            for _ in range(count):
                started = time.monotonic()
                groups = next(batches)
                waited += time.monotonic() - started
                values = self.call(values, groups)
        finally:  # The old values' memory has gone to the new ones.
            for variable, value in zip(self.variables, values, strict=True):
                variable.assign(value)
        return waited

    def rehearse(self, model: TaskModel) -> None:
        batches = dry_run.sample(self.feed(dry_run.first_core(self.devices)))
        steps = list(itertools.islice(self._on_devices(iter(batches)), dry_run.STEPS))
        self._run(iter(steps), len(steps))
        self._report("Training", batches, len(steps), model)


class Evaluation(_Steps):
    def __init__(
        self, step: Callable[[Batch], Batch], model: TaskModel, devices: JaxDevices
    ) -> None:
        self.step = step
        self.model = model
        super().__init__(model.named_weights().values(), devices)

    def _jit(self, mesh: Any) -> Any:
        step = jax.shard_map(self.step, in_specs=BY_REPLICA, out_specs=BY_REPLICA, check_vma=False)
        return jax.jit(self._pure(step, mesh), out_shardings=NamedSharding(mesh, WHOLE))

    def run(self, feed: Feed, steps: int) -> Iterator[Batch]:
        return self._run(self._own(feed), steps)

    def _run(self, own: Iterator[Batch], steps: int) -> Iterator[Batch]:
        """It stays a step ahead, so that the devices work while a result is read."""
        values = self._values()
        started = []
        for groups in itertools.islice(self._on_devices(own), steps):
            started.append(self.call(values, groups))
            if len(started) > 1:
                yield started.pop(0)
        yield from started

    def rehearse(self, feed: Feed) -> Batch:
        batches = dry_run.sample(feed(dry_run.first_core(self.devices)))
        results = list(self._run(iter(batches), dry_run.STEPS))
        self._report("Evaluation", batches, len(results), self.model)
        return results[0]
