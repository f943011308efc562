"""ModernBERT's block: rotary positions, a window in most layers, a gate, and no biases.

Axes: R rows, T row width, A attention heads, D head size.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from keras import ops

from bert_tf.backends import Tensor
from bert_tf.model.block import Block
from bert_tf.model.config import BertConfig
from bert_tf.model.layers import MASKED_SCORE
from bert_tf.model.layout import TokenLayout
from bert_tf.model.sparse import SparseBlock


@functools.cache
def _gated(activation: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    def gated(values: Tensor) -> Tensor:
        inputs, gates = ops.split(values, 2, axis=-1)
        return activation(inputs) * gates

    return gated


class RotaryBlock(Block):
    """Queries and keys turn by angles that grow with the position, so scores know the distance."""

    def __init__(self, config: BertConfig, theta: float, is_first: bool, **kwargs: Any) -> None:
        # The first block's input has just been normalised.
        super().__init__(config, has_attention_norm=not is_first, **kwargs)
        self.activation = _gated(self.activation)
        # In float32, as transformers has them: a far position multiplies any difference.
        exponents = np.arange(0, self.depth, 2, dtype=np.float32) / np.float32(self.depth)
        self.frequencies = 1 / np.float32(theta) ** exponents

    @classmethod
    def stack(cls, config: BertConfig, **kwargs: Any) -> list[Any]:
        return [
            LocalRotaryBlock(config, config.local_rope_theta, False, **kwargs)
            if number % (config.global_attn_every_n_layers or 1)
            else RotaryBlock(config, config.global_rope_theta or 0, number == 0, **kwargs)
            for number in range(config.num_blocks)
        ]

    def _queries_and_keys(self, tokens: Tensor, layout: TokenLayout) -> tuple[Tensor, Tensor]:
        positions = ops.cast(layout.inputs["position_ids"], "float32")
        angles = positions[:, None, :, None] * self.frequencies  # [R, 1, T, D / 2]
        cos, sin = (ops.cast(wave(angles), self.compute_dtype) for wave in (ops.cos, ops.sin))

        def turned(values: Tensor) -> Tensor:
            x, y = ops.split(values, 2, axis=3)
            return ops.concatenate([x * cos - y * sin, y * cos + x * sin], axis=3)

        query, key = super()._queries_and_keys(tokens, layout)
        return turned(query), turned(key)


class LocalRotaryBlock(RotaryBlock, SparseBlock):
    """A token attends no farther than half the window. It needs no global tokens, so rows pack."""

    def __init__(self, config: BertConfig, *arguments: Any, **kwargs: Any) -> None:
        super().__init__(config, *arguments, **kwargs)
        self.chunk_size = self.reach = config.windows[0] // 2

    def _is_dense(self, width: int, layout: TokenLayout) -> bool:
        return width <= 3 * self.chunk_size  # Chunks would score as many keys.

    def _scores(self, query: Tensor, key: Tensor, layout: TokenLayout) -> Tensor:
        columns = ops.arange(ops.shape(query)[2])
        is_near = ops.abs(columns[:, None] - columns) <= self.chunk_size
        return ops.where(is_near, super()._scores(query, key, layout), MASKED_SCORE)
