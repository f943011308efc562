"""Which GPUs TensorFlow takes, and how much of their memory."""

import contextlib
from typing import Any

import tensorflow as tf

TOO_NEW = (
    "It has no code for compute capability 12. Run: pip install 'jax[cuda12]', and add "
    "--backend=jax."
)


def set_up(takes_all_memory: bool) -> None:
    """Hides those on which TensorFlow would abort. Once it has started, nothing can be changed."""
    visible = tf.config.get_visible_devices("GPU")
    usable = [gpu for gpu in visible if gpu not in too_new()]
    with contextlib.suppress(RuntimeError, ValueError):
        if usable != visible:
            tf.config.set_visible_devices(usable, "GPU")
        for gpu in () if takes_all_memory else usable:
            tf.config.experimental.set_memory_growth(gpu, True)


def too_new() -> list[Any]:
    built_for = tf.sysconfig.get_build_info().get("cuda_compute_capabilities", ())
    if any(name.endswith("_120") for name in built_for):
        return []
    return [gpu for gpu in tf.config.list_physical_devices("GPU") if _capability(gpu) >= 12]


def first_name() -> str | None:
    for gpu in tf.config.get_visible_devices("GPU"):
        return tf.config.experimental.get_device_details(gpu).get("device_name", gpu.name)
    return None


def least_capability() -> float:
    return min(map(_capability, tf.config.get_visible_devices("GPU")), default=0)


def _capability(gpu: Any) -> float:
    major, minor = tf.config.experimental.get_device_details(gpu).get("compute_capability", (0, 0))
    return major + minor / 10
