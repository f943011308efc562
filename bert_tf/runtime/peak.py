"""The most operations a second that devices can do, against which a run's speed is judged."""

import functools
import math
import re
import timeit

from keras import ops

from bert_tf.runtime.devices import Devices

_PRODUCT = 1024, 768, 3072  # The timed matrix product. A smaller one would time mostly the call.
# The makers' figures for dense 16-bit products, in 10^12 a second, by a part of the device's name.
# The first that fits counts. A chip of v2 or v3 is two devices.
_PEAKS = {
    "v2": 22.5,
    "v3": 61.5,
    "v4": 275,
    "v5 lite": 197,
    "v5lite": 197,
    "v5e": 197,
    "v5": 459,
    "v6": 918,
    "t4": 65,
    "v100": 125,
    "a100": 312,
    "l40s": 362,
    "l40": 181,
    "l4": 121,
    "h100 pcie": 756,
    "h100": 989,
    "h200": 989,
    "b200": 2250,
}


def peak_of(devices: Devices) -> float | None:
    """Of all of them together. A CPU's is measured on a large product. None if it is unknown."""
    if not devices.has_accelerator:
        return operations_a_second(devices.precision) * devices.hosts
    name = (devices.dry_run_chip or devices.chip_name or "").lower()
    peak = next((v for part, v in _PEAKS.items() if re.search(rf"\b{part}(?!\d)", name)), None)
    return peak and peak * 1e12 * devices.replicas


@functools.cache
def operations_a_second(dtype: str) -> float:
    """Of this CPU."""
    left, right = ops.ones(_PRODUCT[:2], dtype), ops.ones(_PRODUCT[1:], dtype)
    times = timeit.repeat(lambda: float(ops.matmul(left, right)[0, 0]), number=1, repeat=5)
    return 2 * math.prod(_PRODUCT) / min(times)
