"""Attention that knows how far apart two tokens are.

A packed window is unbroken, so the distance between two of its tokens is that of their columns.
Each query is scored against all 2T offsets, key minus query, and the scores are then shifted to
their keys. That needs no gather of T × T vectors.

Axes: R rows, T row width, H hidden size, A attention heads, D = H / A.
"""

import math
from typing import Any

import numpy as np
from keras import ops

from bert_tf.backends import Tensor
from bert_tf.model.block import Block
from bert_tf.model.config import BertConfig
from bert_tf.model.layers import ACTIVATIONS, LayerNorm, PrebuiltLayer, dropout, split_seed
from bert_tf.model.layout import TokenLayout
from bert_tf.model.names import layer_weights


def _offsets(by_head: Tensor) -> Tensor:
    """-T to T - 1."""
    width = ops.shape(by_head)[2]
    return ops.arange(2 * width, dtype="int32") - width


def _to_keys(by_offset: Tensor) -> Tensor:
    """[R, A, T, 2T] to [R, A, T, T]. Read in rows that are one shorter, each row slides by one."""
    rows, heads, width, _ = ops.shape(by_offset)
    flat = ops.reshape(by_offset, [rows, heads, 2 * width * width])[:, :, width:]
    return ops.reshape(flat, [rows, heads, width, 2 * width - 1])[..., :width]


def _to_offsets(by_key: Tensor) -> Tensor:
    """The reverse of `_to_keys`, with zeros where an offset has no key."""
    rows, heads, width, _ = ops.shape(by_key)
    wide = ops.concatenate([by_key, ops.zeros_like(by_key[..., 1:])], axis=3)
    flat = ops.reshape(wide, [rows, heads, width * (2 * width - 1)])
    flat = ops.concatenate([ops.zeros_like(by_key[..., 0]), flat], axis=2)
    return ops.reshape(flat, [rows, heads, width, 2 * width])


def _offset_scores(by_head: Tensor, vectors: Tensor) -> Tensor:
    """Scores [R, A, T, D] against the vector of each offset, [2T, H]. Gives [R, A, T, T]."""
    vectors = ops.reshape(vectors, [-1, by_head.shape[1], by_head.shape[3]])
    return _to_keys(ops.matmul(by_head, ops.transpose(vectors, [1, 2, 0])[None]))


def _waves(positions: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """The sines and cosines of the first Transformer, each [positions, size / 2]."""
    frequencies = (10_000.0 ** -(np.arange(0, size, 2) / size)).astype(np.float32)
    angles = ops.cast(positions, "float32")[:, None] * frequencies
    return ops.sin(angles), ops.cos(angles)


class SinusoidBlock(Block):
    """NEZHA: fixed sinusoids of the clipped offset are added to the keys and to the values."""

    def _vectors(self, by_head: Tensor) -> Tensor:
        reach: Any = self.config.max_relative_position
        waves = _waves(ops.clip(_offsets(by_head), -reach, reach) + reach, self.depth)
        vectors = ops.reshape(ops.stack(waves, axis=2), [-1, self.depth])  # [2T, D]
        return ops.cast(vectors, self.compute_dtype)

    def _scores(self, query: Tensor, key: Tensor, layout: TokenLayout) -> Tensor:
        by_offset = ops.matmul(query, ops.transpose(self._vectors(query)))
        return super()._scores(query, key, layout) + _to_keys(by_offset)

    def _mix(self, weights: Tensor, value: Tensor) -> Tensor:
        return super()._mix(weights, value) + ops.matmul(_to_offsets(weights), self._vectors(value))


class OffsetTable(PrebuiltLayer):
    """A learned vector for each offset. `buckets` gives the row of each, from -reach to reach."""

    def __init__(
        self, config: BertConfig, buckets: np.ndarray, shape: tuple[int, int], **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.buckets = buckets.astype(np.int32)
        self.reach = len(buckets) // 2
        self.table = self.normal("table", shape, config.initializer_range, autocast=False)
        self.norm = None
        if config.attention == "disentangled_v2":
            self.norm = LayerNorm(shape[1], config.layer_norm_eps, dtype=self.dtype_policy)

    def call(self, offsets: Tensor) -> Tensor:
        rows = ops.take(self.buckets, ops.clip(offsets, -self.reach, self.reach) + self.reach)
        vectors = ops.cast(ops.take(self.table, rows, axis=0), self.compute_dtype)
        return vectors if self.norm is None else self.norm(vectors)


class _TableBlock(Block):
    """All blocks of the stack share one table of offsets."""

    def __init__(self, config: BertConfig, offsets: OffsetTable, **kwargs: Any) -> None:
        super().__init__(config, **kwargs)
        self.offsets = offsets

    @classmethod
    def stack(cls, config: BertConfig, **kwargs: Any) -> list[Any]:
        table = OffsetTable(config, *cls.buckets(config), **kwargs)
        return super().stack(config, offsets=table, **kwargs)

    @staticmethod
    def buckets(config: Any) -> tuple[np.ndarray, tuple[int, int]]:
        """The row of each offset, and the table's shape."""
        raise NotImplementedError

    def added_weights(self) -> dict[str, Any]:
        norm = layer_weights({"bert/embeddings/relative/LayerNorm": self.offsets.norm})
        return {"bert/embeddings/relative_embeddings": self.offsets.table, **norm}


class DistanceBiasBlock(_TableBlock):
    """MPNet: each head adds a number for the offset's bucket. Far buckets are wider."""

    @staticmethod
    def buckets(config: Any) -> tuple[np.ndarray, tuple[int, int]]:
        reach = config.max_relative_position
        half = config.position_buckets // 2
        offsets = np.arange(-reach, reach + 1)
        exact = half // 2  # Each shorter distance has a bucket of its own.
        growth = np.log2(np.maximum(abs(offsets), exact) / exact) / math.log2(reach / exact)
        far = np.minimum(exact + np.floor(growth * (half - exact)), half - 1)
        rows = np.where(abs(offsets) < exact, abs(offsets), far) + half * (offsets > 0)
        return rows, (config.position_buckets, config.num_attention_heads)

    def _scores(self, query: Tensor, key: Tensor, layout: TokenLayout) -> Tensor:
        by_offset = ops.transpose(self.offsets(_offsets(query)))[None, :, None]  # [1, A, 1, 2T]
        bias = _to_keys(by_offset + ops.zeros_like(query[:1, :1, :, :1]))
        return super()._scores(query, key, layout) + bias


class DisentangledBlock(_TableBlock):
    """DeBERTa: a query also meets the key's offset, and a key the query's."""

    unbiased: tuple[str, ...] = ("key",)

    def __init__(self, config: BertConfig, offsets: OffsetTable, **kwargs: Any) -> None:
        super().__init__(config, offsets, **kwargs)
        self.scale = (3 * self.depth) ** -0.5
        self._add_offset_projections(config.hidden_size)

    def _add_offset_projections(self, size: int) -> None:
        self.offset_query = self._dense(size, size)
        self.offset_key = self._dense(size, size, use_bias=False)

    @staticmethod
    def buckets(config: Any) -> tuple[np.ndarray, tuple[int, int]]:
        reach = config.max_relative_position
        return np.arange(2 * reach + 1).clip(max=2 * reach - 1), (2 * reach, config.hidden_size)

    def _scores(self, query: Tensor, key: Tensor, layout: TokenLayout) -> Tensor:
        offsets = _offsets(query)  # The table goes by query minus key, in both terms.
        of_query = _offset_scores(query, self.offset_key(self.offsets(-offsets)))
        of_key = _offset_scores(key, self.offset_query(self.offsets(offsets)) * self.scale)
        return super()._scores(query, key, layout) + of_query + ops.transpose(of_key, [0, 1, 3, 2])

    def added_weights(self) -> dict[str, Any]:
        layers = {"offset_query": self.offset_query, "offset_key": self.offset_key}
        own = {
            f"attention/self/{n}": v for n, v in layers.items() if v not in (self.query, self.key)
        }
        return super().added_weights() | layer_weights(own)


class DisentangledV2Block(DisentangledBlock):
    """DeBERTa v2 and v3: far offsets share buckets, and all are projected as the tokens are."""

    unbiased = ()
    convolution: Any = None

    def _add_offset_projections(self, size: int) -> None:
        self.offset_query, self.offset_key = self.query, self.key

    @classmethod
    def stack(cls, config: BertConfig, **kwargs: Any) -> list[Any]:
        blocks = super().stack(config, **kwargs)
        if config.conv_kernel_size:
            first = blocks[0]
            size = config.hidden_size
            first.convolution = first._dense(config.conv_kernel_size * size, size)
            first.convolution_norm = LayerNorm(size, config.layer_norm_eps, **kwargs)
        return blocks

    @staticmethod
    def buckets(config: Any) -> tuple[np.ndarray, tuple[int, int]]:
        span = config.position_buckets
        exact = config.position_buckets // 2
        reach = max(config.max_position_embeddings, 2 * config.max_relative_position)
        offsets = np.arange(-reach, reach + 1)
        farthest = config.max_relative_position - 1
        growth = np.log(np.maximum(abs(offsets), exact) / exact) / np.log(farthest / exact)
        far = np.sign(offsets) * (exact + np.ceil(growth * (exact - 1)))
        rows = np.where(abs(offsets) <= exact, offsets, far) + span
        return rows.clip(0, 2 * span - 1), (2 * span, config.hidden_size)

    def call(
        self,
        tokens: Tensor,
        *,
        layout: TokenLayout,
        read: Tensor | None = None,
        seed: Tensor | None = None,
        keeps_attention: bool = True,
    ) -> tuple[Tensor, Tensor]:
        seeds = split_seed(seed, 2)
        outputs, attention = super().call(tokens, layout=layout, read=read, seed=seeds[0])
        if self.convolution is None:
            return outputs, attention
        around = self._neighbours(tokens, layout)
        if read is not None:
            around = ops.take(around, layout.rank(ops.reshape(read, [-1])), axis=0)
        local = self.convolution(around)
        local = ACTIVATIONS["gelu_erf"](dropout(local, self.config.hidden_dropout_prob, seeds[1]))
        return self.convolution_norm(outputs + local), attention

    def _neighbours(self, tokens: Tensor, layout: TokenLayout) -> Tensor:
        """Each token's neighbours, side by side. Those of another window are zeros."""
        count: Any = self.config.conv_kernel_size
        mask = layout.inputs["input_mask"][..., None]
        margins = [[0, 0], [count // 2] * 2, [0, 0]]
        grid, masks = ops.pad(layout.to_grid(tokens), margins), ops.pad(mask, margins)
        shifts = (slice(n, n + 1 - count or None) for n in range(count))
        parts = [grid[:, s] * ops.cast(masks[:, s] == mask, self.compute_dtype) for s in shifts]
        return layout.to_list(ops.concatenate(parts, axis=2), count * self.config.hidden_size)

    def added_weights(self) -> dict[str, Any]:
        if self.convolution is None:
            return super().added_weights()
        scope = "bert/embeddings/convolution"
        layers = {scope: self.convolution, f"{scope}/LayerNorm": self.convolution_norm}
        return super().added_weights() | layer_weights(layers)


class TransformerXLBlock(Block):
    """XLNet: a query meets the key, its offset, and whether it is in the same segment."""

    unbiased = ("query", "key", "value", "output")

    def __init__(self, config: BertConfig, **kwargs: Any) -> None:
        super().__init__(config, **kwargs)
        shape = (self.heads, self.depth)
        stddev = config.initializer_range
        self.offset_key = self._dense(config.hidden_size, config.hidden_size, use_bias=False)
        self.content_bias = self.normal("content_bias", shape, stddev)
        self.offset_bias = self.normal("offset_bias", shape, stddev)
        self.segment_bias = self.normal("segment_bias", shape, stddev)
        self.segment_keys = self.normal("segment_keys", (2, *shape), stddev)

    def _scores(self, query: Tensor, key: Tensor, layout: TokenLayout) -> Tensor:
        def biased(bias: Tensor) -> Tensor:
            return query + ops.expand_dims(bias, 1) * self.scale

        waves = ops.concatenate(_waves(-_offsets(query), self.config.hidden_size), axis=1)
        of_offset = _offset_scores(biased(self.offset_bias), self.offset_key(waves))
        segment_keys = ops.transpose(self.segment_keys, [1, 2, 0])[None]
        by_segment = ops.matmul(biased(self.segment_bias), segment_keys)  # [R, A, T, 2]
        segments = layout.inputs["segment_ids"]
        same = segments[:, None, :, None] == segments[:, None, None, :]
        of_segment = ops.where(same, by_segment[..., :1], by_segment[..., 1:])
        return super()._scores(biased(self.content_bias), key, layout) + of_offset + of_segment

    def added_weights(self) -> dict[str, Any]:
        own = (self.content_bias, self.offset_bias, self.segment_bias, self.segment_keys)
        weights = {f"attention/self/{weight.name}": weight for weight in own}
        return weights | layer_weights({"attention/self/offset_key": self.offset_key})
