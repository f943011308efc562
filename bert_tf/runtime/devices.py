"""Connects to the devices that the flags name."""

import contextlib
import dataclasses
import functools
import glob
import os
from collections.abc import Callable, Iterator, Mapping
from typing import IO, Any, ClassVar

import keras
import tensorflow as tf
from absl import logging

from bert_tf import storage
from bert_tf.batching.batches import BatchLayout
from bert_tf.errors import UserError
from bert_tf.quiet import without_native_notices
from bert_tf.runtime import tpu
from bert_tf.runtime.options import DeviceOptions, InferenceDeviceOptions, choose_backend

OUT_OF_MEMORY = (
    "The device ran out of memory. Raise --gradient_accumulation_steps, or add "
    "--recompute_activations."
)
LOST_WORKER = (
    "A worker or a TPU host stopped answering. Run the same command on all of them to go on from "
    "the last checkpoint."
)
_GPU_FILES = "/dev/nvidia[0-9]*"
_first_compilation = tf.function(tf.negative, jit_compile=True)


@dataclasses.dataclass(frozen=True)
class Devices:
    """TensorFlow's. `JaxDevices` overrides what differs."""

    library: ClassVar[str] = "TensorFlow"
    gpu_package: ClassVar[str] = "tensorflow[and-cuda]~=2.20.0"

    strategy: tf.distribute.Strategy = dataclasses.field(default_factory=tf.distribute.get_strategy)
    precision: str = "float32"
    xla: bool = False  # Whether we compile the steps. A TPU compiles them by itself.
    is_tpu: bool = False
    steps_per_call: int = 1
    is_chief: bool = True  # Of several workers, only the chief writes files.
    dry_run_replicas: int | None = None  # In a dry run, how many the TPU would have.

    def __str__(self) -> str:
        if self.dry_run_replicas:
            return f"the CPU, as a dry run for {self.replicas} TPU core(s)"
        if self.is_tpu:
            return f"{self.replicas} TPU core(s)"
        if gpus := tf.config.get_visible_devices("GPU"):
            details = tf.config.experimental.get_device_details(gpus[0])
            return f"{self.replicas} GPU(s): {details.get('device_name', gpus[0].name)}"
        return "the CPU" + f", as {self.replicas} replicas" * (self.replicas > 1)

    @property
    def has_gpu(self) -> bool:
        return bool(tf.config.get_visible_devices("GPU"))

    @property
    def static(self) -> bool:
        """Whether every batch must have one same shape."""
        return self.xla or self.is_tpu

    @property
    def is_plain_cpu(self) -> bool:
        """One CPU in float32, which another engine can stand in for."""
        is_usual = self.replicas == 1 and self.precision == "float32" and not self.static
        return is_usual and not tf.config.get_visible_devices("GPU")

    @property
    def policy(self) -> str:
        return "float32" if self.precision == "float32" else f"mixed_{self.precision}"

    @property
    def replicas(self) -> int:
        return self.dry_run_replicas or self.strategy.num_replicas_in_sync

    @property
    def fuses_updates(self) -> bool:
        """Whether the optimizer compiles its own update. A TPU compiles the whole step."""
        return not self.is_tpu

    @property
    def writes(self) -> bool:
        """Whether this process writes the results."""
        return self.is_chief and not self.dry_run_replicas

    @property
    def keeps_place(self) -> bool:
        """Whether a run goes on from its place in its records. Any will do for a dry run."""
        return not self.dry_run_replicas

    @property
    def steps(self) -> Any:
        """The back end's module, with `counter`, `Training` and `Evaluation`."""
        from bert_tf.runtime import tf_steps

        return tf_steps

    def scope(self) -> contextlib.AbstractContextManager[Any]:
        """Variables are made in this."""
        return self.strategy.scope()

    def on_replicas(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """The part of a training step that sees one replica's batch. Here the whole step does."""
        return function

    def fetch(self, variables: Mapping[str, Any]) -> Mapping[str, Any]:
        """What a checkpoint is written from. All workers must ask."""
        return variables

    def writing(self, path: str | None) -> contextlib.AbstractContextManager[IO[bytes]]:
        """A file of results, or standard output. It goes nowhere unless this process writes."""
        if not self.writes:
            return open(os.devnull, "wb")
        return storage.writing_results(path)

    def repeatably(self) -> contextlib.AbstractContextManager[None]:
        """TensorFlow adds three or more gradients in an order that depends on which is ready
        first. Ops that run one at a time, each on all the cores, repeat bit for bit."""
        is_alone = self.strategy is tf.distribute.get_strategy()
        is_one_cpu = is_alone and not tf.config.list_logical_devices("GPU")
        return tf.experimental.function_executor_type("SINGLE_THREADED_EXECUTOR" * is_one_cpu)

    @contextlib.contextmanager
    def explaining_failures(self) -> Iterator[None]:
        try:
            yield
        except tf.errors.ResourceExhaustedError as error:
            if "No space left" in error.message:
                raise UserError("The disk is full. Make room, then run the same command.") from None
            raise UserError(OUT_OF_MEMORY) from None
        except (tf.errors.UnavailableError, tf.errors.AbortedError) as error:
            if "gs://" in error.message:
                raise  # It is the bucket that did not answer, which the command explains.
            raise UserError(LOST_WORKER) from None

    def compile(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return tf.function(function, jit_compile=True, autograph=False) if self.xla else function

    def layout(self, batch_size: int) -> BatchLayout:
        """Divides a batch for evaluation, rounding it up: fillers do not change the results."""
        return BatchLayout(self.replicas, 1, -(-batch_size // self.replicas))

    def anyone(self, flag: bool) -> bool:
        """Whether the flag is set on any worker. All of them must ask."""
        return self._mean(flag) > 0

    def agree_on(self, value: int) -> bool:
        return not self.anyone(self._mean(value) != value)

    def _mean(self, value: int) -> float:
        if not isinstance(self.strategy, tf.distribute.MultiWorkerMirroredStrategy):
            return value
        values = self.strategy.experimental_distribute_values_from_function(
            lambda _: tf.constant(float(value), tf.float64)
        )
        return float(self.strategy.reduce("SUM", values, axis=None)) / self.replicas


def connect(options: InferenceDeviceOptions | None = None, **shared: str | None) -> Devices:
    """Call this before any other use of TensorFlow.

    `shared` has the flags whose paths every host must reach. With no options, this is the default
    device, and nothing is logged.
    """
    if not options:
        return connect_unannounced(DeviceOptions(), {})
    devices = connect_unannounced(DeviceOptions.pick(vars(options)), shared)
    _announce(devices)
    return devices


@contextlib.contextmanager
def on_the_cpu() -> Iterator[None]:
    """This process's own CPU, though the default device be an accelerator or a pod's worker."""
    connect()  # It keeps the first use of a device quiet.
    with tf.device(None), tf.device("CPU:0"):
        yield


def connect_unannounced(options: DeviceOptions, shared: tpu.Paths) -> Devices:
    backend = keras.backend.backend()
    choose_backend(options.backend)
    if backend != (wanted := options.backend or ("jax" if backend == "jax" else "tensorflow")):
        raise UserError(
            f"Keras already runs on {backend} in this process. Start Python again, and set "
            f'os.environ["KERAS_BACKEND"] = "{wanted}" before any other import.'
        )
    if backend == "jax":
        from bert_tf.runtime import jax_devices

        return jax_devices.connect(options)
    if options.shard_weights:
        raise UserError("--shard_weights needs JAX. Add --backend=jax.")
    if options.tpu_dry_run or options.wants_tpu:
        if options.tpu_dry_run:
            connect()
        strategy = tpu.stand_in() if options.tpu_dry_run else tpu.strategy(options, shared)
        devices = Devices(
            strategy,
            options.precision,
            is_tpu=True,
            steps_per_call=options.iterations_per_loop,
            dry_run_replicas=(options.num_tpu_cores or 8) if options.tpu_dry_run else None,
        )
    else:
        with without_native_notices():
            strategy = _strategy(options.distribution_strategy, options.num_cpu_devices)
            with tf.device(None):  # On a pod, the default device is a worker, which cannot run it.
                _first_compilation(tf.zeros([]))
        is_chief = (
            options.distribution_strategy != "multi_worker_mirrored"
            or strategy.extended.should_checkpoint
        )
        devices = Devices(strategy, options.precision, options.xla, is_chief=is_chief)
    if strategy is not tf.distribute.get_strategy():
        # Our batches are always full. Allowing for partial ones would hide their static shapes.
        strategy.extended.experimental_enable_get_next_as_optional = False
    return devices


def _announce(devices: Devices) -> None:
    logging.info("Running on %s.", devices)
    if devices.is_tpu or devices.has_gpu:
        return
    if glob.glob(_GPU_FILES) and os.environ.get("CUDA_VISIBLE_DEVICES") not in ("", "-1"):
        logging.warning(
            f"This machine has an NVIDIA GPU, but {devices.library} cannot use it. Run: pip "
            f"install '{devices.gpu_package}'. If that does not help, set TF_CPP_MIN_LOG_LEVEL=0 "
            "to see why."
        )
    elif tpu.has_runtime():
        logging.warning("A TPU runtime is installed. To run on the TPU, add --use_tpu.")


def cluster_of_workers() -> tuple[list[str], int]:
    """The addresses in TF_CONFIG, with the chief's first, and this worker's place among them."""
    try:
        config = tf.distribute.cluster_resolver.TFConfigClusterResolver()
        jobs = config.cluster_spec().as_dict()
        tasks = [(job, n) for job in ("chief", "worker") for n in range(len(jobs.get(job, ())))]
        return [jobs[job][n] for job, n in tasks], tasks.index((config.task_type, config.task_id))
    except (ValueError, TypeError, AttributeError):
        raise UserError(
            "multi_worker_mirrored needs TF_CONFIG. Set it on every worker, as in "
            '{"cluster": {"worker": ["HOST:PORT", ...]}, "task": {"type": "worker", "index": 0}}.'
        ) from None


@functools.cache  # Two strategies in one process would mix up their collective ops.
def _strategy(kind: str | None, num_cpu_devices: int) -> tf.distribute.Strategy:
    from official.common import distribute_utils

    if num_cpu_devices > 1:
        _split_cpu(num_cpu_devices)
    if kind == "multi_worker_mirrored":
        cluster_of_workers()
        return distribute_utils.get_distribution_strategy("multi_worker_mirrored")
    if num_cpu_devices > 1:
        cpus = [f"CPU:{number}" for number in range(num_cpu_devices)]
        return tf.distribute.MirroredStrategy(cpus, tf.distribute.ReductionToOneDevice())
    gpus = len(tf.config.list_physical_devices("GPU"))
    if gpus > 1 or kind == "mirrored":
        return distribute_utils.get_distribution_strategy("mirrored", num_gpus=gpus)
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
