"""Starts a TPU: this VM's own, or a pod's through the workers on its hosts."""

import collections
import functools
import ipaddress
import socket
from typing import Any

import tensorflow as tf
from absl import logging

from bert_tf.errors import UserError
from bert_tf.runtime import devices
from bert_tf.runtime.devices import SharedPaths
from bert_tf.runtime.options import DeviceOptions

_REMEDY = (
    "Add --backend=jax. Or, on a TPU VM, run tools/setup_tpu.sh; for a pod, run it with --pod on "
    "every host, and check --tpu_name, --tpu_zone and --gcp_project. "
    "To try the command without a TPU, add --tpu_dry_run."
)


def strategy(options: DeviceOptions, shared: SharedPaths) -> tf.distribute.Strategy:
    name = options.tpu_name or options.master or "local"
    place = options.tpu_zone, options.gcp_project
    if name != "local":
        hosts = _hosts(name, *place)
        if not all(map(_is_this_machine, hosts)):
            devices.require_shared(shared)
        elif not name.startswith("grpc://"):  # A single TPU VM runs no worker to connect to.
            name = "local"
    if name == "local" and not devices.has_tpu_runtime():
        raise UserError(f"There is no TPU runtime here: tensorflow-tpu is not installed. {_REMEDY}")
    return _started(name, *place, options.num_tpu_cores)


def _resolver(name: str, zone: str | None, project: str | None) -> Any:
    return tf.distribute.cluster_resolver.TPUClusterResolver(tpu=name, zone=zone, project=project)


def _hosts(name: str, zone: str | None, project: str | None) -> list[str]:
    try:
        addresses = _resolver(name, zone, project).cluster_spec().job_tasks("worker")
    except Exception as error:
        raise _not_started(name, error) from None
    return [address.rpartition(":")[0].strip("[]") for address in addresses]


def _is_this_machine(host: str) -> bool:
    """Only this machine's own addresses can be bound to. Nothing is sent."""
    try:
        family = socket.AF_INET if ipaddress.ip_address(host).version == 4 else socket.AF_INET6
        with socket.socket(family) as probe:
            probe.bind((host, 0))
    except (ValueError, OSError):
        return host == "localhost"
    return True


@functools.cache  # Starting a TPU again would wipe the models that are on it.
def _started(
    name: str, zone: str | None, project: str | None, wanted: int | None
) -> tf.distribute.Strategy:
    try:
        resolver = _resolver(name, zone, project)
        if name != "local":
            tf.config.experimental_connect_to_cluster(resolver)
        topology = tf.tpu.experimental.initialize_tpu_system(resolver)
    except Exception as error:
        raise _not_started(name, error) from None
    cores = topology.num_tasks * topology.num_tpus_per_task
    if (wanted or 0) > cores:
        logging.warning("--num_tpu_cores is %d, but the TPU has %d.", wanted, cores)
    if not wanted or wanted >= cores:
        return tf.distribute.TPUStrategy(resolver)
    some = tf.tpu.experimental.DeviceAssignment.build(topology, num_replicas=wanted)
    cores_by_host = collections.Counter(map(some.host_device, range(wanted)))
    if len(set(cores_by_host.values())) > 1:
        raise UserError(f"{wanted} cores lie unevenly on the TPU's hosts. Drop --num_tpu_cores.")
    return tf.distribute.TPUStrategy(resolver, experimental_device_assignment=some)


def _not_started(name: str, error: Exception) -> UserError:
    """The cloud client, gRPC and the runtime each have errors of their own."""
    reason = str(error).strip().partition("\n")[0]
    return UserError(f"Could not start the TPU {name!r}: {reason} {_REMEDY}")


class _CpuName(str):
    """TPUStrategy takes the devices whose names contain "device:TPU:"."""

    def __contains__(self, part: object) -> bool:
        return part == "device:TPU:" or super().__contains__(str(part))


class _TwoCpuCores(tf.distribute.cluster_resolver.SimpleClusterResolver):
    def get_tpu_system_metadata(self) -> tf.tpu.experimental.TPUSystemMetadata:
        core = tf.config.LogicalDevice(
            _CpuName("/job:localhost/replica:0/task:0/device:CPU:0"), "CPU"
        )
        return tf.tpu.experimental.TPUSystemMetadata(2, 1, 2, None, [core, core])


def stand_in() -> tf.distribute.Strategy:
    """A real TPUStrategy whose two cores are both the CPU. It can trace steps, but not run them."""
    strategy = tf.distribute.TPUStrategy(_TwoCpuCores(tf.train.ClusterSpec({})))
    strategy._enable_packed_variable_in_eager_mode = False  # So that the CPU can train them too.
    return strategy
