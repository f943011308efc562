"""Attention whose cost grows in step with the length.

A row is cut into chunks. A token attends within its own chunk and the two beside it, and to a few
global tokens. These attend to the whole row.

Axes: R rows, T row width, A attention heads, D head size, C chunks, S their size, G global tokens.
"""

import math
from typing import Any, NamedTuple

from keras import ops

from bert_tf.backends import Tensor
from bert_tf.model.block import Block
from bert_tf.model.config import BertConfig
from bert_tf.model.layers import MASKED_SCORE, split_seed
from bert_tf.model.layout import TokenLayout
from bert_tf.model.names import layer_weights


class GlobalTokens(NamedTuple):
    mask: Tensor  # [R, T]
    most: Tensor  # No row has more. Under XLA this many are computed.
    bias: Tensor  # [R, T], added to the scores that other tokens give them.


def _chunks(values: Tensor, size: Tensor) -> Tensor:
    """[R, A, T, D] to [R, A, C, S, D], filled up with zeros."""
    rows, heads, width, depth = ops.shape(values)
    count = (width + size - 1) // size
    padded = ops.concatenate([values, ops.zeros_like(values[:, :, : count * size - width])], axis=2)
    return ops.reshape(padded, [rows, heads, count, size, depth])


def _with_neighbours(chunks: Tensor) -> Tensor:
    """[R, A, C, S, D] to [R, A, C, 3S, D]."""
    padded = ops.pad(chunks, [[0, 0], [0, 0], [1, 1], [0, 0], [0, 0]])
    return ops.concatenate([padded[:, :, :-2], chunks, padded[:, :, 2:]], axis=3)


def _flipped(values: Tensor) -> Tensor:
    return ops.swapaxes(values, -1, -2)


def _masked(scores: Tensor, allowed: Tensor) -> Tensor:
    return ops.cast(scores, "float32") + ops.where(allowed, 0.0, MASKED_SCORE)


def _least(first: Tensor, second: Tensor) -> Tensor:
    """Stays a number if both are, so that shapes stay static."""
    are_numbers = isinstance(first, int) and isinstance(second, int)
    return min(first, second) if are_numbers else ops.minimum(first, second)


class SparseBlock(Block):
    chunk_size: int
    reach: int | None = None  # If set, a token attends no farther, even in a chunk beside its own.

    def _globals(self, layout: TokenLayout) -> GlobalTokens | None:
        return None

    def _is_dense(self, width: int, layout: TokenLayout) -> bool:
        """Whether rows of this width get plain attention."""
        raise NotImplementedError

    def _global_inputs(self, tokens: Tensor, layout: TokenLayout, *usual: Tensor) -> list[Tensor]:
        """The query, key and value with which global tokens attend."""
        return list(usual)

    def _attend(self, tokens: Tensor, layout: TokenLayout, seed: Tensor) -> tuple[Tensor, Tensor]:
        """The probabilities are by chunk, [R, A, C, S, 3S + G]."""
        mask = layout.inputs["input_mask"][:, None, :, None]  # [R, 1, T, 1]
        rows, _, width, _ = ops.shape(mask)
        if isinstance(width, int) and self._is_dense(width, layout):
            return super()._attend(tokens, layout, seed)
        size = _least(self.chunk_size, width)
        seeds = split_seed(seed, 2)
        query, key = self._queries_and_keys(tokens, layout)
        value = self._by_head(self.value(tokens), layout)

        global_tokens = self._globals(layout)
        local = mask
        if global_tokens:
            local = ops.where(global_tokens.mask[:, None, :, None], 0, mask)  # No key counts twice.
        queries = _chunks(query, size)
        windows = _chunks(mask, size)
        allowed = windows == _flipped(_with_neighbours(_chunks(local, size)))
        if self.reach:
            offsets = ops.arange(3 * size) - size - ops.arange(size)[:, None]
            allowed &= ops.abs(offsets) <= self.reach
        scores = _masked(
            ops.matmul(queries, _flipped(_with_neighbours(_chunks(key, size)))), allowed
        )
        values = _with_neighbours(_chunks(value, size))

        if global_tokens:
            picks = self._picks(global_tokens, layout)  # [R, 1, G, T]
            owners = ops.sum(ops.cast(picks, "int32") * _flipped(mask), axis=3)[:, :, None]
            bias = ops.sum(ops.cast(picks, "float32") * global_tokens.bias[:, None, None], axis=3)
            picks = ops.cast(picks, self.compute_dtype)
            to_global = _masked(ops.matmul(query, _flipped(ops.matmul(picks, key))), mask == owners)
            scores = ops.concatenate([scores, _chunks(to_global + bias[:, :, None], size)], axis=4)

        def whole(chunks: Tensor) -> Tensor:
            return ops.reshape(chunks, [rows, self.heads, -1, ops.shape(chunks)[4]])[:, :, :width]

        attention = ops.softmax(scores)
        weights = self._dropped(attention, seeds[0])
        context = whole(ops.matmul(weights[..., : 3 * size], values))
        if global_tokens:
            context += ops.matmul(whole(weights[..., 3 * size :]), ops.matmul(picks, value))
            query, key, value = self._global_inputs(tokens, layout, query, key, value)
            scores = ops.matmul(ops.matmul(picks, query), _flipped(key))  # [R, A, G, T]
            weights = ops.softmax(_masked(scores, _flipped(mask == owners)))
            own = ops.matmul(_flipped(picks), ops.matmul(self._dropped(weights, seeds[1]), value))
            context = ops.where(global_tokens.mask[:, None, :, None], own, context)
        return self._joined(context, layout), attention

    def _picks(self, global_tokens: GlobalTokens, layout: TokenLayout) -> Tensor:
        """For each global token, a one-hot row. A product with it gathers; TPUs do that fast."""
        numbers = ops.cumsum(ops.cast(global_tokens.mask, "int32"), axis=1)  # From 1.
        count = ops.maximum(ops.max(numbers), 1) if layout.skip_padding else global_tokens.most
        numbers = ops.where(global_tokens.mask, numbers, 0)[:, None, None]
        return numbers == ops.arange(count, dtype="int32")[:, None] + 1


class WindowBlock(SparseBlock):
    """Longformer. The task chooses the global tokens, and they have their own projections."""

    def __init__(self, config: BertConfig, window: int, **kwargs: Any) -> None:
        super().__init__(config, **kwargs)
        self.chunk_size = self.reach = window // 2
        self.global_layers = [self._dense(config.hidden_size, config.hidden_size) for _ in range(3)]

    @classmethod
    def stack(cls, config: BertConfig, **kwargs: Any) -> list[Any]:
        return [cls(config, window, **kwargs) for window in config.windows]

    def _is_dense(self, width: int, layout: TokenLayout) -> bool:
        return width <= self.chunk_size + 1 and "global_mask" not in layout.inputs

    def _globals(self, layout: TokenLayout) -> GlobalTokens | None:
        given = layout.inputs.get("global_mask")
        if given is None:
            return None
        mask = layout.inputs["input_mask"]
        most = ops.shape(given)[1]
        chosen = ops.concatenate([ops.cast(given, "int32"), mask[:, most:] * 0], axis=1) * mask
        return GlobalTokens(chosen > 0, most, ops.zeros_like(mask, "float32"))

    def _global_inputs(self, tokens: Tensor, layout: TokenLayout, *usual: Tensor) -> list[Tensor]:
        query, key, value = (self._by_head(layer(tokens), layout) for layer in self.global_layers)
        return [query * self.scale, key, value]

    def added_weights(self) -> dict[str, Any]:
        names = (f"attention/self/{name}_global" for name in ("query", "key", "value"))
        return layer_weights(dict(zip(names, self.global_layers, strict=True)))


class BlockSparseBlock(SparseBlock):
    """BigBird. A text's first and last chunks are global, and all of a short text is.

    Every random block is the first one, as when transformers predicts. So a text's answer does not
    depend on chance, or on its batch.
    """

    def __init__(self, config: Any, **kwargs: Any) -> None:
        super().__init__(config, **kwargs)
        self.chunk_size = config.block_size
        self.repeats = 1 + config.num_random_blocks
        # A text of up to this many tokens gets full attention.
        self.short = (5 + 2 * config.num_random_blocks) * config.block_size

    def _is_dense(self, width: int, layout: TokenLayout) -> bool:
        return width <= self.short

    def _globals(self, layout: TokenLayout) -> GlobalTokens:
        real = layout.inputs["input_mask"] > 0
        counts = ops.cumsum(ops.cast(real, "int32"), axis=1)
        chunk = (counts - 1) // self.chunk_size
        length = counts[:, -1:]
        chosen = (chunk == 0) | (chunk == chunk[:, -1:]) | (length <= self.short)
        bias = ops.where(chunk == 0, math.log(self.repeats), 0.0)
        return GlobalTokens(chosen & real, _least(self.short, ops.shape(real)[1]), bias)
