"""One layer of BERT.

Axes: R rows, T row width, N tokens computed, H hidden size, A attention heads, D = H / A,
W windows, K tokens that are read in each.
"""

from typing import Any

from keras import ops

from bert_tf.backends import Tensor, native
from bert_tf.model.config import BertConfig
from bert_tf.model.layers import ACTIVATIONS, Dense, LayerNorm, PrebuiltLayer, dropout, split_seed
from bert_tf.model.layout import TokenLayout


class Block(PrebuiltLayer):
    """Self-attention, then a feed-forward network, each added to its own input."""

    unbiased: tuple[str, ...] = ()  # The projections of the attention that have no bias.

    def __init__(self, config: BertConfig, has_attention_norm: bool = True, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.config = config
        self.heads = config.num_attention_heads
        size, inner = config.hidden_size, config.intermediate_size
        self.depth = size // self.heads
        self.scale = self.depth**-0.5
        self.query, self.key, self.value, self.attention_output = (
            self._dense(size, size, name not in self.unbiased)
            for name in ("query", "key", "value", "output")
        )
        self.attention_norm: Any = None
        if has_attention_norm:
            self.attention_norm = LayerNorm.of(config, size, dtype=self.dtype_policy)
        self.intermediate = self._dense(size, config.inner_size)
        self.activation = ACTIVATIONS[config.hidden_act]
        self.output_dense = self._dense(inner, size)
        self.output_norm = LayerNorm.of(config, size, dtype=self.dtype_policy)

    @classmethod
    def stack(cls, config: BertConfig, **kwargs: Any) -> list[Any]:
        return [cls(config, **kwargs) for _ in range(config.num_blocks)]

    def added_weights(self) -> dict[str, Any]:
        """Those that a variant adds, by name. A name that starts with `bert/` is no one layer's."""
        return {}

    def call(
        self,
        tokens: Tensor,
        *,
        layout: TokenLayout,
        read: Tensor | None = None,
        seed: Tensor | None = None,
        keeps_attention: bool = True,
    ) -> tuple[Tensor, Tensor]:
        """Returns the new tokens, or just those at `read`, and the attention probabilities.

        `read` has [W, K] places in the flattened grid. Unless it `keeps_attention`, the
        probabilities may be only those of these places.
        """
        seeds = split_seed(seed, 3)
        dropout_rate = self.config.hidden_dropout_prob
        norms_first = self.config.pre_layer_norm
        lean = layout.lean
        ranks = None if read is None else layout.rank(ops.reshape(read, [-1]))

        has_first_norm = norms_first and self.attention_norm
        inputs = self.attention_norm(tokens, lean=lean) if has_first_norm else tokens
        if read is not None and lean and self.config.attention == "full" and not keeps_attention:
            context, attention = self._attend_from(read, inputs, layout, seeds[0])
        else:
            context, attention = self._attend(inputs, layout, seeds[0])
            context = context if read is None else native.gather(context, ranks)
        tokens = tokens if read is None else native.gather(tokens, ranks)
        tokens += dropout(self.attention_output(context), dropout_rate, seeds[1])
        tokens = tokens if norms_first else self.attention_norm(tokens, lean=lean)

        inputs = self.output_norm(tokens, lean=lean) if norms_first else tokens
        is_worth_compiling = lean and self.config.inner_size >= 2048  # Once for each N.
        activation = native.fused(self.activation) if is_worth_compiling else self.activation
        inner = activation(self.intermediate(inputs))
        tokens += dropout(self.output_dense(inner), dropout_rate, seeds[2])
        return tokens if norms_first else self.output_norm(tokens, lean=lean), attention

    def _attend(
        self, tokens: Tensor, layout: TokenLayout, seed: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        query, key = self._queries_and_keys(tokens, layout)
        scores = self._scores(query, key, layout)
        attention = ops.softmax(ops.cast(scores, "float32") + layout.attention_bias)
        weights = self._dropped(attention, seed)  # [R, A, T, T]
        value = self._by_head(self.value(tokens), layout)
        drops = seed is not None and self.config.attention_probs_dropout_prob > 0
        if self.config.attention == "full" and not drops and native.can_fuse_attention(query):
            # The compiler then drops the probabilities, unless the caller reads them.
            context = native.fused_attention(query, key, value, layout.attention_bias == 0)
        else:
            context = self._mix(weights, value)
        return self._joined(context, layout), attention

    def _attend_from(
        self, read: Tensor, tokens: Tensor, layout: TokenLayout, seed: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """Only the places that are read ask. Each window gets a copy of its row's keys."""

        def by_head(vectors: Tensor, grid: Tensor) -> Tensor:
            split = ops.reshape(vectors, [*ops.shape(grid), self.heads, self.depth])
            return ops.transpose(split, [0, 2, 1, 3])

        row, bias = layout.seen_from(read[:, 0])
        asking = native.gather(tokens, layout.rank(ops.reshape(read, [-1])))
        query = by_head(self.query(asking) * self.scale, read)
        key, value = (by_head(native.gather(of(tokens), row), row) for of in (self.key, self.value))
        scores = ops.cast(native.matmul(query, key, transpose_b=True), "float32")
        attention = ops.softmax(scores + bias[:, None, None])  # [W, A, K, T]
        context = ops.transpose(self._mix(self._dropped(attention, seed), value), [0, 2, 1, 3])
        return ops.reshape(context, [-1, self.config.hidden_size]), attention

    def _queries_and_keys(self, tokens: Tensor, layout: TokenLayout) -> tuple[Tensor, Tensor]:
        query = self._by_head(self.query(tokens) * self.scale, layout)
        return query, self._by_head(self.key(tokens), layout)

    def _scores(self, query: Tensor, key: Tensor, layout: TokenLayout) -> Tensor:
        return native.matmul(query, key, transpose_b=True)

    def _mix(self, weights: Tensor, value: Tensor) -> Tensor:
        return native.matmul(weights, value)

    def _dropped(self, attention: Tensor, seed: Tensor | None) -> Tensor:
        rate = self.config.attention_probs_dropout_prob
        return dropout(ops.cast(attention, self.compute_dtype), rate, seed)

    def _by_head(self, tokens: Tensor, layout: TokenLayout) -> Tensor:
        """[N, H] to [R, A, T, D]."""
        return ops.transpose(layout.to_grid(tokens, self.heads, self.depth), [0, 2, 1, 3])

    def _joined(self, context: Tensor, layout: TokenLayout) -> Tensor:
        """[R, A, T, D] to [N, H]."""
        return layout.to_list(ops.transpose(context, [0, 2, 1, 3]), self.config.hidden_size)

    def _dense(self, inputs: int, outputs: int, use_bias: bool = True) -> Dense:
        stddev = self.config.initializer_range
        return Dense(
            inputs, outputs, stddev, use_bias and not self.config.is_modern, dtype=self.dtype_policy
        )
