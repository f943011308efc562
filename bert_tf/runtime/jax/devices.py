"""Connects to devices through JAX, and places weights on them."""

import atexit
import contextlib
import dataclasses
import importlib.util
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import numpy as np
from absl import logging
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from bert_tf.backends.jax_ops import REPLICAS
from bert_tf.errors import PassingFault, UserError, exit_status
from bert_tf.runtime.devices import (
    LOST_WORKER,
    OUT_OF_MEMORY,
    Devices,
    SharedPaths,
    cluster_of_workers,
    has_tpu_runtime,
    require_shared,
)
from bert_tf.runtime.options import DeviceOptions

BY_REPLICA = PartitionSpec(REPLICAS)  # Split along the first axis.
WHOLE = PartitionSpec()  # Every device has all of it.
_GPU_STEPS_PER_CALL = 10  # Within a call, Python prepares a batch while the GPU works.
_WAIT_FOR_THE_CHIEF = 3600  # Seconds. It may still be exporting when the others are done.
_NO_TPU = (
    "JAX finds no TPU. On a TPU VM, run: pip install 'jax[tpu]'. In Colab or Kaggle, choose a TPU "
    "runtime. To try the command without one, add --tpu_dry_run."
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class JaxDevices(Devices):
    library = "JAX"
    gpu_package = "jax[cuda12]"
    static = True  # JAX compiles every step, and all of it.
    fuses_updates = False
    has_fused_attention = True

    mesh: Mesh
    shards_weights: bool = False

    def __str__(self) -> str:
        return f"{super().__str__()}, through JAX"

    @property
    def gpu_name(self) -> str | None:
        first = self.mesh.devices[0]
        return first.device_kind if first.platform == "gpu" else None

    @property
    def gpu_capability(self) -> float:
        is_nvidia = "NVIDIA" in (self.gpu_name or "")
        return float(self.mesh.local_devices[0].compute_capability) if is_nvidia else 0

    @property
    def chip_name(self) -> str | None:
        return self.mesh.devices[0].device_kind

    @property
    def hosts(self) -> int:
        return jax.process_count()

    def profiling(self, folder: str) -> contextlib.AbstractContextManager[Any]:
        return jax.profiler.trace(folder)

    def scope(self) -> contextlib.AbstractContextManager[Any]:
        """Variables start on the host, since one device may be too small for all of them."""
        return self.cpu_scope()

    def cpu_scope(self) -> contextlib.AbstractContextManager[Any]:
        try:
            return jax.default_device(jax.local_devices(backend="cpu")[0])
        except RuntimeError:  # JAX_PLATFORMS names only the accelerator.
            return contextlib.nullcontext()

    def on_replicas(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """XLA gathers sharded weights on the way in, and scatters their gradients after."""
        return jax.shard_map(function, in_specs=BY_REPLICA, out_specs=WHOLE, check_vma=False)

    def sharding(self, shape: tuple[int, ...], mesh: Any) -> NamedSharding:
        """With --shard_weights, a matrix is split along its longest axis that divides evenly."""
        axes = [axis for axis, size in enumerate(shape) if size % mesh.size == 0]
        if not (self.shards_weights and len(shape) > 1 and axes):
            return NamedSharding(mesh, WHOLE)
        longest = max(axes, key=lambda axis: shape[axis])
        return NamedSharding(mesh, PartitionSpec(*[None] * longest, REPLICAS))

    def placed(self, variable: Any) -> jax.Array:
        """A variable's value on the devices. One that was just made or restored moves there."""
        sharding = self.sharding(variable.shape, self.mesh)
        if variable.value.sharding != sharding:
            whole = _on_the_host(variable.value)
            variable.assign(jax.make_array_from_callback(whole.shape, sharding, whole.__getitem__))
        return variable.value

    def fetch(self, variables: Mapping[str, Any]) -> Mapping[str, Any]:
        values = {name: _on_the_host(variable.value) for name, variable in variables.items()}
        # JAX counts steps in 32 bits, and a checkpoint in 64.
        return {n: v.astype(np.int64) if v.dtype == np.int32 else v for n, v in values.items()}

    @contextlib.contextmanager
    def explaining_failures(self) -> Iterator[None]:
        tensorflow = _tensorflow_devices()
        try:
            with tensorflow.explaining_failures() if tensorflow else contextlib.nullcontext():
                yield
        except (jax.errors.JaxRuntimeError, ValueError) as error:
            if "RESOURCE_EXHAUSTED" in str(error):
                raise UserError(OUT_OF_MEMORY) from None
            if any(sign in str(error) for sign in ("Gloo", "NCCL", "UNAVAILABLE")):
                raise PassingFault(LOST_WORKER) from None
            raise

    def _connected_replicas(self) -> int:
        return self.mesh.size

    def mean_over_workers(self, value: int) -> float:
        if jax.process_count() == 1:
            return value
        return float(multihost_utils.process_allgather(np.int32(value)).mean())


def _on_the_host(value: jax.Array) -> np.ndarray:
    if value.is_fully_addressable or value.is_fully_replicated:
        return np.asarray(value)
    return multihost_utils.process_allgather(value, tiled=True)


def _tensorflow_devices() -> Any:
    """Where TensorFlow is installed, the commands read data and write checkpoints with it."""
    if not importlib.util.find_spec("tensorflow"):
        return None
    from bert_tf.runtime.tensorflow import devices

    return devices


def connect(options: DeviceOptions, shared: SharedPaths) -> JaxDevices:
    """Every host runs the whole command and reads its own inputs. Only folders must be shared."""
    tensorflow = _tensorflow_devices()
    if tensorflow:
        tensorflow.leave_gpus_to_jax()
    found = _start(options)
    if found[0].platform == "tpu" and jax.process_count() > 1:
        require_shared({flag: path for flag, path in shared.items() if flag.endswith("_dir")})
    jax.config.update("jax_default_matmul_precision", "highest")
    kind = "tpu" if options.tpu_dry_run else found[0].platform
    steps = {"tpu": options.iterations_per_loop, "gpu": _GPU_STEPS_PER_CALL}
    return JaxDevices(
        precision=options.precision,
        is_tpu=kind == "tpu",
        steps_per_call=steps.get(kind, 1),
        is_chief=jax.process_index() == 0,
        dry_run_replicas=options.dry_run_replicas,
        dry_run_chip=options.tpu_type if options.tpu_dry_run else None,
        mesh=Mesh(np.array(found), (REPLICAS,)),
        shards_weights=options.shard_weights,
    )


def _start(options: DeviceOptions) -> list[Any]:
    """Joins the other hosts, if there are any, and gives the devices of all."""
    if options.tpu_dry_run:
        jax.config.update("jax_platforms", "cpu")
        return _devices("cpu", None)
    if options.distribution_strategy == "one_device":
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
        found = _devices(None, None)
        return found[:1] if jax.process_count() == 1 else found  # Hosts can only work together.
    platform, count = None, None  # The best that JAX has, and all of them.
    if options.wants_tpu:
        platform, count = "tpu", options.num_tpu_cores
        _join_pod(options)
    elif options.num_cpu_devices > 1:
        platform, count = "cpu", options.num_cpu_devices
        with contextlib.suppress(RuntimeError):  # JAX has started, perhaps with enough.
            most = max(count, jax.config.values["jax_num_cpu_devices"])
            jax.config.update("jax_num_cpu_devices", most)
    if options.distribution_strategy == "multi_worker_mirrored":
        _join_workers()
    return _devices(platform, count)


def _devices(platform: str | None, count: int | None) -> list[Any]:
    """In the order of their hosts, which is that of the feed. `count` CPUs are on each host."""
    try:
        found = sorted(jax.devices(platform), key=lambda device: device.process_index)
    except RuntimeError as error:
        reason = str(error).partition("\n")[0]
        raise UserError(f"{_NO_TPU} ({reason})" if platform == "tpu" else reason) from None
    hosts = jax.process_count()
    if found[0].platform == "cpu":
        count = count or 1
        if count * hosts > len(found):
            raise UserError(
                "num_cpu_devices must be set before JAX runs anything. Use a new process."
            )
        return list(np.reshape(found, (hosts, -1))[:, :count].flat)
    count = count or len(found)
    if count > len(found):
        logging.warning("--num_tpu_cores is %d, but the TPU has %d.", count, len(found))
    elif count < len(found) and hosts > 1:
        raise UserError(f"JAX uses all {len(found)} cores of a pod. Drop --num_tpu_cores.")
    return found[:count]


def _join_pod(options: DeviceOptions) -> None:
    if not has_tpu_runtime():
        raise UserError(_NO_TPU)
    if options.master or "://" in (options.tpu_name or ""):
        raise UserError(
            "JAX reaches no TPU by its address. Run the command on the TPU's own hosts, without "
            "--master, and with the TPU's name as --tpu_name."
        )
    if options.tpu_name not in (None, "local"):
        _join()  # A TPU's hosts know of each other.


def _join_workers() -> None:
    addresses, own = cluster_of_workers()
    is_loopback = addresses[0].startswith(("localhost:", "127.", "[::1]:"))
    _join(
        coordinator_address=addresses[0],
        coordinator_bind_address=addresses[0] if is_loopback else None,
        num_processes=len(addresses),
        process_id=own,
        cluster_detection_method="deactivate",
    )


def _join(**cluster: Any) -> None:
    if jax.distributed.is_initialized():
        return
    jax.config.update("jax_enable_preemption_service", False)  # The loop handles SIGTERM.
    try:
        jax.distributed.initialize(**cluster, shutdown_timeout_seconds=_WAIT_FOR_THE_CHIEF)
    except (RuntimeError, ValueError) as error:
        reason = str(error).partition("\n")[0]
        raise PassingFault(
            f"Could not join the other hosts: {reason} Run the same command on every one."
        ) from None
    atexit.register(_leave_if_failed)


def _leave_if_failed() -> None:
    """At exit JAX waits for the other hosts, and after a failure they wait for this one's step."""
    has_failed = hasattr(sys, "last_value")
    is_interactive = hasattr(sys, "ps1")
    if has_failed and not is_interactive:
        sys.stdout.flush()
        os._exit(exit_status(sys.last_value))
