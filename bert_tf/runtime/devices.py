"""The devices that a model runs on, whatever the back end."""

import contextlib
import dataclasses
import glob
import importlib
import importlib.util
import json
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from typing import IO, Any, ClassVar

from absl import logging

from bert_tf import storage
from bert_tf.batching.batch_types import BatchLayout
from bert_tf.errors import UserError
from bert_tf.runtime.options import DeviceOptions, InferenceDeviceOptions, choose_backend

SharedPaths = Mapping[str, str | None]  # By flag, comma-separated paths that every host must reach.

OUT_OF_MEMORY = (
    "The device ran out of memory. Raise --gradient_accumulation_steps, or add "
    "--recompute_activations."
)
LOST_WORKER = (
    "A worker or a TPU host stopped answering. Run the same command on all of them to go on from "
    "the last checkpoint."
)
_GPU_FILES = "/dev/nvidia[0-9]*"


@dataclasses.dataclass(frozen=True)
class Devices:
    """By itself, one CPU to build a model on. `connect` gives a subclass that also runs steps."""

    library: ClassVar[str]
    gpu_package: ClassVar[str]  # What pip must install for the library to use a GPU.
    has_fused_attention: ClassVar[bool] = False

    precision: str = "float32"
    xla: bool = False  # Whether we compile the steps. A TPU compiles them by itself.
    is_tpu: bool = False
    steps_per_call: int = 1
    is_chief: bool = True  # Of several workers, only the chief writes files.
    dry_run_replicas: int | None = None  # In a dry run, how many the TPU would have.
    dry_run_chip: str | None = None

    def __str__(self) -> str:
        if self.dry_run_replicas:
            return f"the CPU, as a dry run for {self.replicas} TPU core(s)"
        if self.is_tpu:
            return f"{self.replicas} TPU core(s)"
        if self.has_gpu:
            return f"{self.replicas} GPU(s): {self.gpu_name}"
        if self.replicas > 1:
            return f"the CPU, as {self.replicas} replicas"
        return "the CPU"

    @property
    def gpu_name(self) -> str | None:
        return None

    @property
    def gpu_capability(self) -> float:
        """NVIDIA's compute capability, or 0."""
        return 0

    @property
    def chip_name(self) -> str | None:
        """The accelerator's kind, if it can be told."""
        return self.gpu_name

    @property
    def is_made_for_bfloat16(self) -> bool:
        return self.is_tpu or self.gpu_capability >= 8

    @property
    def can_fuse_attention(self) -> bool:
        """In half precision, and where the attention has no dropout."""
        return self.has_fused_attention and self.gpu_capability >= 8

    @property
    def idle_gpu_remedy(self) -> str:
        return (
            f"Run: pip install '{self.gpu_package}'. If that does not help, set "
            "TF_CPP_MIN_LOG_LEVEL=0 to see why."
        )

    @property
    def hosts(self) -> int:
        return 1

    @property
    def has_gpu(self) -> bool:
        return self.gpu_name is not None

    @property
    def has_accelerator(self) -> bool:
        """A dry run counts, since it must make the TPU's choices."""
        return self.is_tpu or self.has_gpu

    @property
    def static(self) -> bool:
        """Whether all batches must have the same shape."""
        return self.xla or self.is_tpu

    @property
    def is_plain_cpu(self) -> bool:
        """One CPU in float32, which another engine can stand in for."""
        is_usual = self.replicas == 1 and self.precision == "float32" and not self.static
        return is_usual and not self.has_gpu

    @property
    def policy(self) -> str:
        """The `dtype` of Keras layers."""
        return "float32" if self.precision == "float32" else f"mixed_{self.precision}"

    @property
    def replicas(self) -> int:
        return self.dry_run_replicas or self._connected_replicas()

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
        """Whether a run goes on from its place in its records. Any place will do for a dry run."""
        return not self.dry_run_replicas

    @property
    def steps(self) -> Any:
        """The back end's module with `counter`, `Training` and `Evaluation`."""
        return _module_of(self.library.lower(), "steps")

    def scope(self) -> AbstractContextManager[Any]:
        """Variables are made in this."""
        return contextlib.nullcontext()

    def cpu_scope(self) -> AbstractContextManager[Any]:
        """This process's own CPU, even if the default device is an accelerator or on a pod."""
        return contextlib.nullcontext()

    def explaining_failures(self) -> AbstractContextManager[None]:
        """Turns the back end's errors for a lack of memory or a lost worker into `UserError`."""
        return contextlib.nullcontext()

    def releasing_graphs(self) -> AbstractContextManager[None]:
        """Frees what tracing keeps of the steps, so that one process can train many models."""
        return contextlib.nullcontext()

    def profiling(self, folder: str) -> AbstractContextManager[Any]:
        """Writes a trace of what runs in it, for TensorBoard's profiler."""
        return contextlib.nullcontext()

    def compile(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Compiles a part of a step with XLA, if that is asked for and is not done anyway."""
        return function

    def on_replicas(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Marks the part of a training step that sees one replica's batch."""
        return function

    def fetch(self, variables: Mapping[str, Any]) -> Mapping[str, Any]:
        """What a checkpoint is written from. All workers must ask."""
        return variables

    def writing(self, path: str | None) -> AbstractContextManager[IO[bytes]]:
        """A file of results, or standard output. It goes nowhere unless this process writes."""
        if not self.writes:
            return open(os.devnull, "wb")
        return storage.writing_results(path)

    def layout(self, batch_size: int) -> BatchLayout:
        """Divides a batch for evaluation, rounding it up: fillers do not change the results."""
        return BatchLayout(self.replicas, 1, -(-batch_size // self.replicas))

    def anyone(self, flag: bool) -> bool:
        """Whether the flag is set on any worker. All of them must ask."""
        return self.mean_over_workers(flag) > 0

    def wait_for_all(self) -> None:
        self.anyone(False)

    def of_the_chief(self, value: int) -> int:
        """The value that the chief has. All workers must ask."""
        return round(self.hosts * self.mean_over_workers(value if self.is_chief else 0))

    def agree_on(self, value: int) -> bool:
        """Whether all workers have this value. All of them must ask."""
        return not self.anyone(self.mean_over_workers(value) != value)

    def mean_over_workers(self, value: int) -> float:
        """All of them must ask."""
        return value

    def _connected_replicas(self) -> int:
        return 1


def connect(options: InferenceDeviceOptions | None = None, **shared: str | None) -> Devices:
    """Call this before any other use of TensorFlow or JAX.

    `shared` has the flags whose paths every host must reach. With no options, this is the first
    device alone, and nothing is logged.

    From here on, products of float32 have all their digits, except in a training step. So a model
    gives the same answers on every device.
    """
    devices = connect_unannounced((options or InferenceDeviceOptions()).in_full(), shared)
    if options:
        _announce(devices, trains=isinstance(options, DeviceOptions))
    return devices


def connect_unannounced(options: DeviceOptions, shared: SharedPaths) -> Devices:
    if options.backend:
        choose_backend(options.backend)
    import keras

    running = keras.backend.backend()
    wanted = options.backend or ("jax" if running == "jax" else "tensorflow")
    if running != wanted:
        raise UserError(
            f"Keras already runs on {running} in this process. Start Python again, and set "
            f'os.environ["KERAS_BACKEND"] = "{wanted}" before any other import.'
        )
    return _module_of(wanted, "devices").connect(options, shared)


@contextlib.contextmanager
def on_the_cpu() -> Iterator[None]:
    with connect().cpu_scope():
        yield


def require_shared(shared: SharedPaths) -> None:
    for flag, paths in shared.items():
        for path in filter(None, map(str.strip, (paths or "").split(","))):
            if not storage.is_remote(path):
                raise UserError(
                    f"--{flag}: {path} is on this machine, and a pod's other hosts cannot reach "
                    "it. Use a gs:// path, or file:///PATH for a disk that every host mounts there."
                )


def has_tpu_runtime() -> bool:
    return importlib.util.find_spec("libtpu") is not None


def cluster_of_workers() -> tuple[list[str], int]:
    """The addresses in TF_CONFIG, with the chief's first, and this worker's place among them."""
    try:
        config = json.loads(os.environ["TF_CONFIG"])
        jobs, own = config["cluster"], config["task"]
        tasks = [(job, n) for job in ("chief", "worker") for n in range(len(jobs.get(job, ())))]
        addresses = [jobs[job][number] for job, number in tasks]
        return addresses, tasks.index((own["type"], int(own["index"])))
    except (LookupError, ValueError, TypeError, AttributeError):
        raise UserError(
            "multi_worker_mirrored needs TF_CONFIG. Set it on every worker, as in "
            '{"cluster": {"worker": ["HOST:PORT", ...]}, "task": {"type": "worker", "index": 0}}.'
        ) from None


def _module_of(backend: str, name: str) -> Any:
    """Only the back end in use is imported, since the other one may not be installed."""
    return importlib.import_module(f"bert_tf.runtime.{backend}.{name}")


def _announce(devices: Devices, trains: bool) -> None:
    logging.info("Running on %s.", devices)
    if trains and devices.precision == "float32" and devices.is_made_for_bfloat16:
        logging.info(
            f"Training multiplies float32 numbers in {'bfloat16' if devices.is_tpu else 'TF32'}, "
            "as is usual on this chip. Evaluation and prediction use all their digits."
        )
    if devices.has_accelerator:
        return
    if glob.glob(_GPU_FILES) and os.environ.get("CUDA_VISIBLE_DEVICES") not in ("", "-1"):
        logging.warning(
            f"This machine has an NVIDIA GPU, but {devices.library} cannot use it. "
            f"{devices.idle_gpu_remedy}"
        )
    elif has_tpu_runtime():
        logging.warning("A TPU runtime is installed. To run on the TPU, add --use_tpu.")
