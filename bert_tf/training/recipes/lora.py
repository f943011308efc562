"""LoRA: each kernel of the blocks moves only by a product of two thin matrices, A and B.

The kernels always hold the sum, so every checkpoint is an ordinary model and the forward pass
costs nothing more. The factors are stored under their kernel's name, as Adam's slots are.
"""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import keras
import numpy as np
from keras import ops

from bert_tf.backends import Tensor, native
from bert_tf.model.encoder import Encoder
from bert_tf.model.names import POOLER, encoder_weights

_LAYERS = "query", "key", "value", "attention_output", "intermediate", "output_dense"
_ALPHA = 16  # The product is scaled by alpha / rank, so that one learning rate suits every rank.


class LowRankUpdates:
    def __init__(self, encoder: Encoder, rank: int, first_block: int, seed: int) -> None:
        self._scale = _ALPHA / rank
        self._kernels: dict[str, keras.Variable] = {}
        self.factors: dict[str, keras.Variable] = {}
        names = {id(weight): name for name, weight in encoder_weights(encoder).items()}
        self.frozen = {name for name in names.values() if not name.startswith(POOLER)}
        rng = np.random.default_rng(seed)
        for block in encoder.blocks[first_block:]:
            for layer in (getattr(block, attribute) for attribute in _LAYERS):
                name = names[id(layer.kernel)]
                inputs, outputs = layer.kernel.shape
                a = _variable(rng.uniform(-1, 1, (inputs, rank)) / inputs**0.5)
                b = _variable(np.zeros((rank, outputs)))
                self.factors |= {f"{name}/lora_a": a, f"{name}/lora_b": b}
                self._kernels[name] = layer.kernel
                layer.watch = functools.partial(self._watch, a, b)

    def _watch(self, a: keras.Variable, b: keras.Variable, tokens: Tensor, out: Tensor) -> Tensor:
        factors = native.read(a), native.read(b) * self._scale
        return _as_if_added(out, tokens, *(ops.cast(factor, out.dtype) for factor in factors))

    def merge(self, before: Mapping[str, Tensor]) -> None:
        """Moves each kernel as far as its factors' product has moved since `before`."""
        for name, kernel in self._kernels.items():
            keys = f"{name}/lora_a", f"{name}/lora_b"
            old_a, old_b = (before[key] for key in keys)
            a, b = (native.read(self.factors[key]) for key in keys)
            left = ops.concatenate([a - old_a, old_a], axis=1) * self._scale
            right = ops.concatenate([b, b - old_b], axis=0)
            kernel.assign(native.read(kernel) + native.matmul(left, right))


def _variable(initial: np.ndarray) -> keras.Variable:
    return keras.Variable(initial, dtype="float32", autocast=False)


@ops.custom_gradient
def _as_if_added(
    out: Tensor, tokens: Tensor, a: Tensor, b: Tensor
) -> tuple[Tensor, Callable[..., Any]]:
    """Gives `out` unchanged, but with the gradients that it has by holding `tokens @ A @ B`."""

    def gradients(upstream: Tensor) -> tuple[Tensor, ...]:
        flat_tokens = ops.reshape(tokens, [-1, a.shape[0]])
        flat_upstream = ops.reshape(upstream, [-1, b.shape[1]])
        through_b = native.matmul(flat_upstream, b, transpose_b=True)
        of_a = native.matmul(ops.transpose(through_b), flat_tokens)
        of_b = native.matmul(ops.transpose(native.matmul(flat_tokens, a)), flat_upstream)
        return upstream, None, ops.transpose(of_a), of_b

    return out, gradients
