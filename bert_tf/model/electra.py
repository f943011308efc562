"""ELECTRA's heads: a small generator fills the masks, and the encoder spots what was replaced.

Axes: W windows, L their length, P masked positions, V vocabulary.
"""

import dataclasses
from typing import Any

from keras import ops

from bert_tf.backends import Tensor, native
from bert_tf.model.encoder import Encoder
from bert_tf.model.heads import Head, Output, PretrainingHead, TaskModel, Tensors
from bert_tf.model.layers import ACTIVATIONS, Dense, split_seed
from bert_tf.model.names import DISCRIMINATOR, GENERATOR, encoder_weights, layer_weights

_SHRINK = 4  # The generator is so many times narrower.


class ElectraHead(Head):
    def __init__(self, encoder: Encoder) -> None:
        super().__init__(dtype=encoder.dtype_policy, autocast=False)
        self.config = config = encoder.config
        size = config.hidden_size
        heads = max(config.num_attention_heads // _SHRINK, 1)
        head_size = max(size // _SHRINK // heads // 2, 1) * 2  # Even, as sinusoids need.
        small = dataclasses.replace(
            config,
            hidden_size=heads * head_size,
            num_attention_heads=heads,
            intermediate_size=max(config.intermediate_size // _SHRINK, 1),
            embedding_size=config.word_size,
        )
        generator = Encoder(small, encoder.skip_padding, encoder.recompute, dtype=self.dtype_policy)
        for table in ("words", "segments", "positions", "tasks"):  # The two share them.
            setattr(generator.embeddings, table, getattr(encoder.embeddings, table))
        self.generator = TaskModel(generator, PretrainingHead(generator))
        self.dense = Dense(size, size, config.initializer_range, dtype=self.dtype_policy)
        self.replaced = Output(size, 1, config.initializer_range)

    def prepare(self, batch: Tensors, seed: Tensor | None) -> Tensors:
        """Puts the generator's samples where the masks were. Evaluation has a fixed seed."""
        dropout_seed, sample_seed = split_seed(seed, 2)
        logits = self.generator(batch, dropout_seed)["masked_lm"]  # [W, P, V]
        samples = native.categorical(
            ops.reshape(ops.stop_gradient(logits), [-1, self.config.vocab_size]),
            [0, 0] if sample_seed is None else sample_seed,
        )
        places = ops.take_along_axis(batch["places"], batch["masked_lm_positions"], axis=1)
        places = ops.reshape(places, [-1])
        ids = ops.reshape(batch["input_ids"], [-1])
        is_masked = ops.cast(ops.reshape(batch["masked_lm_weights"], [-1]) > 0, "int32")

        def spread(values: Tensor) -> Tensor:
            return ops.scatter(places[:, None], values * is_masked, ops.shape(ids))

        # A sample that equals the masked token does not count as replaced.
        wrong = ops.cast(samples != ops.reshape(batch["masked_lm_ids"], [-1]), "int32")
        filled = ids + spread(samples - ops.take(ids, places))
        return {
            **batch,
            "input_ids": ops.reshape(filled, ops.shape(batch["input_ids"])),
            "is_replaced": ops.take(spread(wrong), batch["places"]),
            "masked_lm": logits,
        }

    def call(self, encoded: Tensors, batch: Tensors, seed: Tensor | None = None) -> Tensors:
        vectors = ACTIVATIONS[self.config.hidden_act](self.dense(encoded["sequence_output"]))
        return {
            "masked_lm": batch["masked_lm"],
            "replaced": self.replaced(vectors)[..., 0],  # [W, L]
            "is_replaced": ops.cast(batch["is_replaced"], "float32"),
        }

    def named_weights(self) -> dict[str, Any]:
        generator: Any = self.generator
        weights = encoder_weights(generator.encoder) | generator.head.words.named_weights()
        tables = generator.encoder.embeddings
        shared = {id(t) for t in (tables.words, tables.segments, tables.positions, tables.tasks)}
        own = {f"{GENERATOR}/{n}": w for n, w in weights.items() if id(w) not in shared}
        return own | layer_weights(
            {f"{DISCRIMINATOR}/dense": self.dense, DISCRIMINATOR: self.replaced}
        )
