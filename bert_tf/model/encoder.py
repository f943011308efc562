"""The network: BERT, and by its config each of its relatives.

Axes: R rows, T row width, N tokens computed, H hidden size.
"""

import functools
from collections.abc import Mapping
from typing import Any

import keras
from keras import ops

from bert_tf.backends import Tensor, native
from bert_tf.model import relative, rotary, sparse
from bert_tf.model.block import Block
from bert_tf.model.config import BertConfig
from bert_tf.model.layers import ACTIVATIONS, Dense, LayerNorm, PrebuiltLayer, dropout, split_seed
from bert_tf.model.layout import TokenLayout

BLOCKS: dict[str, type[Block]] = {
    "full": Block,
    "sinusoid": relative.SinusoidBlock,
    "distance_bias": relative.DistanceBiasBlock,
    "disentangled": relative.DisentangledBlock,
    "disentangled_v2": relative.DisentangledV2Block,
    "transformer_xl": relative.TransformerXLBlock,
    "window": sparse.WindowBlock,
    "block_sparse": sparse.BlockSparseBlock,
    "rotary": rotary.RotaryBlock,
}


class Embeddings(PrebuiltLayer):
    """Word + segment + position. Some relatives lack a table, and some project the sum."""

    def __init__(self, config: BertConfig, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        size = config.word_size
        stddev = config.initializer_range
        dtype = self.dtype_policy

        def table(name: str, rows: int | None) -> Any:
            return self.normal(name, (rows, size), stddev, autocast=False) if rows else None

        self.words = table("words", config.vocab_size)
        self.segments = table("segments", config.type_vocab_size)
        positions = config.max_position_embeddings if config.has_position_table else None
        self.positions = table("positions", positions)
        self.tasks = table("tasks", config.task_type_vocab_size)
        self.norm = self.projection = None
        if config.attention != "transformer_xl":
            self.norm = LayerNorm.of(config, size, dtype=dtype)
        if config.embedding_size:
            self.projection = Dense(size, config.hidden_size, stddev, dtype=dtype)

    def call(
        self,
        words: Tensor,
        segments: Tensor,
        positions: Tensor,
        offset: Tensor | None = None,
        lean: bool = False,
    ) -> Tensor:
        # Gathering from the variable itself would make TensorFlow copy it in every update.
        tokens = native.gather(native.read(self.words.value), words)
        if self.segments is not None:  # A table of one row serves both texts of a pair.
            rows = segments if self.segments.shape[0] > 1 else 0
            tokens += native.gather(self.segments.value, rows)
        if offset is not None:
            tokens += ops.cast(offset, tokens.dtype)
        if self.positions is not None:
            tokens += native.gather(self.positions.value, positions)
        if self.tasks is not None:
            tokens += self.tasks.value[0]
        if self.norm is None:
            return ops.cast(tokens, self.compute_dtype)
        return self.norm(tokens, lean=lean)


@keras.saving.register_keras_serializable("bert_tf")
class Encoder(PrebuiltLayer):
    """BERT as a Keras layer.

    Args:
        config: The dimensions.
        skip_padding: Computes real tokens only. Faster, but shapes vary, so not for XLA or TPUs.
            JAX ignores it.
        recompute: Recomputes each block in the backward pass instead of keeping its activations.
    """

    def __init__(
        self,
        config: BertConfig | Mapping[str, Any],
        skip_padding: bool = False,
        recompute: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.config = config if isinstance(config, BertConfig) else BertConfig.from_dict(config)
        self.skip_padding = skip_padding and native.SHAPES_MAY_VARY
        self.recompute = recompute
        size = self.config.hidden_size
        dtype = self.dtype_policy
        self.embeddings = Embeddings(self.config, dtype=dtype)
        self.blocks = BLOCKS[self.config.attention].stack(self.config, dtype=dtype)
        norm = functools.partial(LayerNorm.of, self.config, size, dtype=dtype)
        is_modern = self.config.is_modern
        self.final_norm = norm() if self.config.pre_layer_norm else None
        self.pooler = Dense(size, size, self.config.initializer_range, not is_modern, dtype=dtype)
        self.pooler_norm = norm() if is_modern else None
        self.seeds = keras.random.SeedGenerator()

    def call(
        self,
        inputs: Mapping[str, Tensor],
        all_layers: bool = False,
        training: bool = False,
        read: Tensor | None = None,
        seed: Tensor | None = None,
        offset: Tensor | None = None,
    ) -> dict[str, Any]:
        """Encodes a batch.

        Args:
            inputs: `input_ids`, and optionally `input_mask`, `segment_ids` and `position_ids`,
                each [R, T]. Tokens attend to those of their row with the same mask value.
                Longformer also takes `global_mask`, for all columns or the first few. BigBird
                takes one text in a row.
            all_layers: Adds `layer_outputs` and `attentions`, lists with one entry per layer.
            training: Turns dropout on.
            read: [W, K] places in the flattened grid, each row starting with a [CLS]. The last
                block computes only these, and the outputs are [W, K, H] and [W, H].
            seed: Turns dropout on and decides its masks. Two integers.
            offset: [R, T, `config.word_size`], added to the word embeddings.

        Returns:
            `sequence_output`, [R, T, H], and `pooled_output`, [R, H]. Values at padding are
            finite and mean nothing.
        """
        ids = ops.cast(inputs["input_ids"], "int32")
        mask = ops.cast(inputs.get("input_mask", ids * 0 + 1), "int32")
        segments = ops.cast(inputs.get("segment_ids", ids * 0), "int32")
        positions = inputs.get("position_ids", ids * 0 + ops.arange(ops.shape(ids)[1]))
        if training and seed is None:
            seed = ops.cast(self.seeds.next(), "int32")
        count = self.config.num_hidden_layers
        seeds = split_seed(seed, count + 1)
        inputs = {**inputs, "input_mask": mask, "segment_ids": segments, "position_ids": positions}
        layout = TokenLayout(inputs, self.skip_padding, trains=seed is not None)

        offset = None if offset is None else layout.to_list(offset, self.config.word_size)
        listed = map(layout.to_list, (ids, segments, positions))
        tokens = self.embeddings(*listed, offset=offset, lean=layout.lean)
        tokens = dropout(tokens, self.config.hidden_dropout_prob, seeds.pop())
        if self.embeddings.projection is not None:
            tokens = self.embeddings.projection(tokens)
        layers, attentions = [], []
        for number, block_seed in enumerate(seeds):
            block = self.blocks[number * len(self.blocks) // count]
            last = number == count - 1
            run = functools.partial(
                block,
                layout=layout,
                read=read if last else None,
                seed=block_seed,
                keeps_attention=all_layers,
            )
            tokens, attention = (native.recomputed(run) if self.recompute else run)(tokens)
            if last and self.final_norm is not None:
                tokens = self.final_norm(tokens)
            layers.append(tokens)
            attentions.append(attention)

        if read is None:
            sequence = layout.to_grid(tokens)
        else:
            sequence = ops.reshape(tokens, [*ops.shape(read), tokens.shape[1]])
        first = sequence[:, 0]
        if self.config.cls_comes_last and read is None:
            last_real = ops.argmax(ops.where(mask > 0, ops.arange(ops.shape(mask)[1]), 0), axis=1)
            first = ops.take_along_axis(sequence, last_real[:, None, None], axis=1)[:, 0]
        outputs = {"sequence_output": sequence, "pooled_output": self.pool(first)}
        if all_layers:
            outputs["layer_outputs"] = [*map(layout.to_grid, layers[:-1]), sequence]
            if all(len(attention.shape) == 4 for attention in attentions):  # Not if it is sparse.
                outputs["attentions"] = attentions
        return outputs

    def pool(self, vectors: Tensor) -> Tensor:
        pooled = ACTIVATIONS[self.config.pooler_act](self.pooler(vectors))
        return pooled if self.pooler_norm is None else self.pooler_norm(pooled)

    def get_config(self) -> dict[str, Any]:
        switches = {"skip_padding": self.skip_padding, "recompute": self.recompute}
        return {**super().get_config(), "config": self.config.to_dict(), **switches}
