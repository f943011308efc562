"""Connects to devices through a TensorFlow strategy."""

import contextlib
import dataclasses
import functools
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any

import tensorflow as tf
from absl import logging
from tensorflow.python.framework import ops

from bert_tf.errors import PassingFault, UserError
from bert_tf.quiet import without_native_notices
from bert_tf.runtime.devices import (
    LOST_WORKER,
    OUT_OF_MEMORY,
    Devices,
    SharedPaths,
    cluster_of_workers,
)
from bert_tf.runtime.options import DeviceOptions
from bert_tf.runtime.tensorflow import gpus, tpu

_first_compilation = tf.function(tf.negative, jit_compile=True)
_is_profiling = threading.Event()


@dataclasses.dataclass(frozen=True, kw_only=True)
class TensorFlowDevices(Devices):
    library = "TensorFlow"
    gpu_package = "tensorflow[and-cuda]~=2.20.0"

    strategy: tf.distribute.Strategy = dataclasses.field(default_factory=tf.distribute.get_strategy)

    @property
    def gpu_name(self) -> str | None:
        return gpus.first_name()

    @property
    def gpu_capability(self) -> float:
        return gpus.least_capability()

    @property
    def idle_gpu_remedy(self) -> str:
        return gpus.TOO_NEW if gpus.too_new() else super().idle_gpu_remedy

    @property
    def chip_name(self) -> str | None:
        """TensorFlow does not name a TPU's generation, but the machine's environment often does."""
        return os.environ.get("TPU_ACCELERATOR_TYPE") if self.is_tpu else self.gpu_name

    @property
    def hosts(self) -> int:
        has_workers = isinstance(self.strategy, tf.distribute.MultiWorkerMirroredStrategy)
        return len(cluster_of_workers()[0]) if has_workers else 1

    def scope(self) -> AbstractContextManager[Any]:
        return self.strategy.scope()

    @contextlib.contextmanager
    def cpu_scope(self) -> Iterator[None]:
        with tf.device(None), tf.device("CPU:0"):
            yield

    def explaining_failures(self) -> AbstractContextManager[None]:
        return explaining_failures()

    @contextlib.contextmanager
    def releasing_graphs(self) -> Iterator[None]:
        """For steps that will not be differentiated afterwards.

        Each `tf.custom_gradient` that is traced, as every all-reduce is, enters a global table for
        good. The entry holds its graph, and so all the weights and Adam's slots. TensorFlow has no
        public way to remove it.
        """
        table = ops.gradient_registry._registry
        before = set(table)
        try:
            yield
        finally:
            for name in set(table) - before:
                if name.startswith("CustomGradient-"):
                    table.pop(name, None)

    @contextlib.contextmanager
    def profiling(self, folder: str) -> Iterator[None]:
        _is_profiling.set()
        try:
            with tf.profiler.experimental.Profile(folder):
                yield
        finally:
            _is_profiling.clear()

    def compile(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return tf.function(function, jit_compile=True, autograph=False) if self.xla else function

    @contextlib.contextmanager
    def fast_products(self) -> Iterator[None]:
        """In TF32 on a GPU that has it, and in bfloat16 on a TPU."""
        tf.config.experimental.enable_tensor_float_32_execution(True)
        try:
            yield
        finally:
            tf.config.experimental.enable_tensor_float_32_execution(False)

    def repeatably(self) -> AbstractContextManager[None]:
        """Makes the steps on one CPU give the same bits in every run.

        TensorFlow adds three or more gradients in an order that depends on which is ready first.
        Ops that run one at a time, each on all the cores, always finish in the same order. The
        profiler cannot see those, so the steps that it traces run in the usual way.
        """
        is_alone = self.strategy is tf.distribute.get_strategy()
        is_one_cpu = is_alone and not tf.config.list_logical_devices("GPU")
        executor = "SINGLE_THREADED_EXECUTOR" if is_one_cpu and not _is_profiling.is_set() else ""
        return tf.experimental.function_executor_type(executor)

    def _connected_replicas(self) -> int:
        return self.strategy.num_replicas_in_sync

    def mean_over_workers(self, value: int) -> float:
        if not isinstance(self.strategy, tf.distribute.MultiWorkerMirroredStrategy):
            return value
        values = self.strategy.experimental_distribute_values_from_function(
            lambda _: tf.constant(float(value), tf.float64)
        )
        return float(self.strategy.reduce("SUM", values, axis=None)) / self.replicas


def connect(options: DeviceOptions, shared: SharedPaths) -> TensorFlowDevices:
    if options.shard_weights:
        raise UserError("--shard_weights needs JAX. Add --backend=jax.")
    tf.config.experimental.enable_tensor_float_32_execution(False)
    if options.tpu_dry_run or options.wants_tpu:
        devices = _connect_to_tpu(options, shared)
    else:
        devices = _connect_to_cpus_or_gpus(options)
    if devices.strategy is not tf.distribute.get_strategy():
        # Our batches are always full. Allowing for partial ones would hide their static shapes.
        devices.strategy.extended.experimental_enable_get_next_as_optional = False
    return devices


@contextlib.contextmanager
def explaining_failures() -> Iterator[None]:
    try:
        yield
    except tf.errors.ResourceExhaustedError as error:
        if "No space left" in error.message:
            raise PassingFault("The disk is full. Make room, then run the same command.") from None
        raise UserError(OUT_OF_MEMORY) from None
    except (tf.errors.UnavailableError, tf.errors.AbortedError) as error:
        if "gs://" in error.message:
            raise  # It is the bucket that did not answer, which the command explains.
        raise PassingFault(LOST_WORKER) from None


@functools.cache
def leave_gpus_to_jax() -> None:
    """TensorFlow would take most of a GPU's memory as soon as it reads the data."""
    with without_native_notices():
        try:
            tf.config.set_visible_devices([], "GPU")
        except RuntimeError:
            logging.warning("TensorFlow already holds the GPU, so JAX may lack memory there.")
        tf.zeros([])


def _connect_to_tpu(options: DeviceOptions, shared: SharedPaths) -> TensorFlowDevices:
    if options.tpu_dry_run:
        _start_quietly()
        strategy = tpu.stand_in()
    else:
        strategy = tpu.strategy(options, shared)
    return TensorFlowDevices(
        strategy=strategy,
        precision=options.precision,
        is_tpu=True,
        steps_per_call=options.iterations_per_loop,
        dry_run_replicas=options.dry_run_replicas,
        dry_run_chip=options.tpu_type if options.tpu_dry_run else None,
    )


def _connect_to_cpus_or_gpus(options: DeviceOptions) -> TensorFlowDevices:
    with without_native_notices():
        gpus.set_up(takes_all_memory=options.distribution_strategy != "one_device")
        strategy = _strategy(options.distribution_strategy, options.num_cpu_devices)
    _start_quietly()
    has_workers = options.distribution_strategy == "multi_worker_mirrored"
    return TensorFlowDevices(
        strategy=strategy,
        precision=options.precision,
        xla=options.xla,
        is_chief=not has_workers or strategy.extended.should_checkpoint,
    )


def _start_quietly() -> None:
    """The first use of a device and of XLA prints notices, so it is made here, where they are
    hidden. On a pod, the default device is a worker, which cannot run it."""
    with without_native_notices(), tf.device(None):
        _first_compilation(tf.zeros([]))


@functools.cache  # Two strategies in one process would mix up their collective ops.
def _strategy(kind: str | None, num_cpu_devices: int) -> tf.distribute.Strategy:
    if kind == "one_device":
        return tf.distribute.get_strategy()

    from official.common import distribute_utils

    if num_cpu_devices > 1:
        _split_cpu(num_cpu_devices)
    if kind == "multi_worker_mirrored":
        cluster_of_workers()  # It refuses a TF_CONFIG that is missing or wrong.
        return distribute_utils.get_distribution_strategy("multi_worker_mirrored")
    if num_cpu_devices > 1:
        cpus = [f"CPU:{number}" for number in range(num_cpu_devices)]
        return tf.distribute.MirroredStrategy(cpus, tf.distribute.ReductionToOneDevice())
    count = len(tf.config.get_visible_devices("GPU"))
    if count > 1 or kind == "mirrored":
        return distribute_utils.get_distribution_strategy("mirrored", num_gpus=count)
    return tf.distribute.get_strategy()


def _split_cpu(count: int) -> None:
    cpu = tf.config.list_physical_devices("CPU")[0]
    if len(tf.config.get_logical_device_configuration(cpu) or ()) >= count:
        return
    try:
        parts = [tf.config.LogicalDeviceConfiguration()] * count
        tf.config.set_logical_device_configuration(cpu, parts)
    except RuntimeError:
        raise UserError(
            "num_cpu_devices must be set before TensorFlow runs anything. Use a new process."
        ) from None
