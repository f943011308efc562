"""How long training takes on a CPU, roughly."""

import functools
import os
from collections.abc import Callable
from pathlib import Path

from bert_tf.model.config import BertConfig
from bert_tf.runtime.devices import Devices

Speed = Callable[[str], float]  # The operations a second in a large product of this type.
_CPU_INFO = Path("/proc/cpuinfo")
# In float32, by the newest instructions that a core has.
_OF_A_CORE = {"avx512_bf16": 1.4e11, "avx512f": 9e10, "": 6e10}
# The work other than matrix products, counted as operations of a float32 product. Fitted to Tiny,
# MiniLM and Base.
_PRODUCT_COST = 7  # For each weight and token. The products alone take 6.
_TOKEN_COST = 9000  # For each number of a token's vector, in each layer.
_UPDATE_COST = 450  # For each weight, in each step.


@functools.cache
def _instructions() -> str:
    """Only Linux is asked."""
    return _CPU_INFO.read_text() if _CPU_INFO.exists() else ""


def cpu_has_bfloat16() -> bool:
    """Without these instructions, bfloat16 is slower than float32."""
    return "avx512_bf16" in _instructions()


def usual_speed(dtype: str) -> float:
    """Of two such cores, or of the only one. Nothing is timed, so choices may rest on it."""
    of_a_core = next(speed for name, speed in _OF_A_CORE.items() if name in _instructions())
    factor = 1 if dtype == "float32" else 2 if cpu_has_bfloat16() else 0.5
    return min(os.cpu_count() or 1, 2) * of_a_core * factor


def training_seconds(
    config: BertConfig, steps: int, tokens: float, devices: Devices, speed: Speed
) -> float | None:
    """None for an accelerator."""
    if devices.has_accelerator:
        return None
    width, layers = config.hidden_size, config.num_hidden_layers
    products = _PRODUCT_COST * config.weights_in_blocks * tokens
    updates = steps * (config.weights_in_blocks + config.vocab_size * width)
    rest = _TOKEN_COST * tokens * layers * width + _UPDATE_COST * updates
    return products / speed(devices.precision) + rest / speed("float32")
