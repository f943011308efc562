"""Measures what this CPU can do, for the auto recipe."""

import math
import timeit
from pathlib import Path
from typing import Any

import tensorflow as tf

from bert_tf.backends import native
from bert_tf.model.config import BertConfig
from bert_tf.model.encoder import Encoder
from bert_tf.model.names import encoder_weights
from bert_tf.runtime.devices import Devices
from bert_tf.runtime.tensorflow.devices import TensorFlowDevices

_CPU_INFO = Path("/proc/cpuinfo")
_PRODUCT = 1024, 768, 3072  # The timed matrix product. A smaller one would time mostly the call.
# The work other than matrix products, counted as operations of a float32 product. Fitted to Base.
_TOKEN_COST = 9000  # For each number of a token's vector, in each layer.
_UPDATE_COST = 400  # For each weight, in each step.


def cpu_has_bfloat16() -> bool:
    """Without these instructions, bfloat16 is slower than float32. Only Linux is asked."""
    return _CPU_INFO.exists() and "avx512_bf16" in _CPU_INFO.read_text()


def xla_is_faster(config: BertConfig, tokens: int, length: int, devices: Devices) -> bool:
    """Times the gradients of so many tokens both ways, since it depends on the CPU.

    Compiled steps have one shape, that of the largest batch, so they get a fifth more rows.
    """
    rows = -(-tokens // length)
    compiled = TensorFlowDevices(precision=devices.precision, xla=True)
    plain = TensorFlowDevices(precision=devices.precision)
    compiled_seconds = _gradient_seconds(config, [rows + rows // 5, length], compiled)
    return compiled_seconds < _gradient_seconds(config, [rows, length], plain)


def _gradient_seconds(config: BertConfig, shape: list[int], devices: TensorFlowDevices) -> float:
    encoder = Encoder(config, skip_padding=not devices.static, dtype=devices.policy)

    def gradients(ids: tf.Tensor, seed: tf.Tensor) -> Any:
        def loss() -> tuple[tf.Tensor, None]:
            return tf.reduce_sum(encoder({"input_ids": ids}, seed=seed)["pooled_output"]), None

        return native.gradients(loss, encoder_weights(encoder), {})[1]

    step = tf.function(devices.compile(gradients), autograph=False)
    ids = tf.ones(shape, tf.int32)
    seed = tf.constant([1, 2])
    with devices.repeatably():
        return min(timeit.repeat(lambda: step(ids, seed), number=1, repeat=8))


def training_seconds(
    config: BertConfig, steps: int, tokens: float, devices: Devices
) -> float | None:
    """A rough estimate for this CPU, from the time of one product. None for an accelerator."""
    if devices.has_accelerator:
        return None
    width, layers = config.hidden_size, config.num_hidden_layers
    in_layers = config.weights_in_blocks
    updates = steps * (in_layers + config.vocab_size * width)
    rest = _TOKEN_COST * tokens * layers * width + _UPDATE_COST * updates
    speeds = {dtype: operations_a_second(dtype) for dtype in {devices.precision, "float32"}}
    return 6 * in_layers * tokens / speeds[devices.precision] + rest / speeds["float32"]


def operations_a_second(dtype: str) -> float:
    left, right = tf.ones(_PRODUCT[:2], dtype), tf.ones(_PRODUCT[1:], dtype)
    times = timeit.repeat(lambda: tf.matmul(left, right), number=1, repeat=5)
    return 2 * math.prod(_PRODUCT) / min(times)
