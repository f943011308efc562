"""What sits on the encoder. Axes: W windows, K positions read in each, H hidden size."""

from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from bert_tf.model.encoder import Encoder
from bert_tf.model.layers import ACTIVATIONS, Dense, LayerNorm, Part, dropout, split_seed
from bert_tf.model.names import encoder_weights, layer_weights

Tensors = Mapping[str, tf.Tensor]


class Output(Part):
    """A last linear layer, stored as the original does, [outputs, H]. Its logits are float32."""

    def __init__(self, inputs: int, outputs: int, stddev: float = 0.02) -> None:
        super().__init__(dtype="float32")
        self.kernel = self.normal("output_weights", (outputs, inputs), stddev)
        self.bias = self.add_weight((outputs,), "zeros", name="output_bias")

    def call(self, vectors: tf.Tensor) -> tf.Tensor:
        return tf.matmul(vectors, self.kernel, transpose_b=True) + self.bias


class Head(Part):
    """Called with the encoder's outputs, the batch and a dropout seed; gives tensors by window."""

    def read(self, batch: Tensors) -> tf.Tensor | None:
        """The places of the tokens that it looks at, [W, K], starting with [CLS]; None for all."""
        return batch["places"][:, :1]

    def named_weights(self) -> dict[str, Any]:
        """The head's weights under the original's names."""
        return {}


class ClassifierHead(Head):
    def __init__(self, hidden_size: int, outputs: int, rate: float = 0.1) -> None:
        super().__init__(dtype="float32")
        self.rate = rate
        self.linear = Output(hidden_size, outputs)

    def call(self, encoded: Tensors, batch: Tensors, seed: tf.Tensor | None = None) -> Tensors:
        return {"logits": self.linear(dropout(encoded["pooled_output"], self.rate, seed))}

    def named_weights(self) -> dict[str, Any]:
        return {weight.name: weight for weight in self.linear.weights}


class PretrainingHead(Head):
    """Predicts masked words through the encoder's own embedding table, and the pair's label."""

    def __init__(self, encoder: Encoder) -> None:
        super().__init__(dtype=encoder.dtype_policy)
        self.config, size = encoder.config, encoder.config.hidden_size
        self.words = encoder.embeddings.words
        self.transform = Dense(size, size, self.config.initializer_range, dtype=self.dtype_policy)
        self.norm = LayerNorm(size, dtype=self.dtype_policy)
        self.bias = self.add_weight((self.config.vocab_size,), "zeros", name="bias", autocast=False)
        self.sentence = Output(size, 2, self.config.initializer_range)

    def read(self, batch: Tensors) -> tf.Tensor:
        positions = tf.pad(batch["masked_lm_positions"], [[0, 0], [1, 0]])
        return tf.gather(batch["places"], positions, batch_dims=1)

    def call(self, encoded: Tensors, batch: Tensors, seed: tf.Tensor | None = None) -> Tensors:
        masked = encoded["sequence_output"][:, 1:]  # [W, K - 1, H]
        vectors = self.transform(tf.reshape(masked, [-1, self.config.hidden_size]))
        vectors = self.norm(ACTIVATIONS[self.config.hidden_act](vectors))
        logits = tf.matmul(vectors, tf.cast(self.words.value, vectors.dtype), transpose_b=True)
        logits = tf.nn.bias_add(tf.cast(logits, tf.float32), self.bias.value)
        return {
            "masked_lm": tf.reshape(
                logits, [*batch["masked_lm_ids"].shape, self.config.vocab_size]
            ),
            "next_sentence": self.sentence(encoded["pooled_output"]),
        }

    def named_weights(self) -> dict[str, Any]:
        layers = {
            "cls/predictions/transform/dense": self.transform,
            "cls/predictions/transform/LayerNorm": self.norm,
            "cls/seq_relationship": self.sentence,
        }
        return layer_weights(layers) | {"cls/predictions/output_bias": self.bias}


class MeanHead(Head):
    def read(self, batch: Tensors) -> None:
        return None

    def call(self, encoded: Tensors, batch: Tensors, seed: tf.Tensor | None = None) -> Tensors:
        real = tf.cast(batch["is_real"], tf.float32)[..., None]  # [W, L, 1]
        total = tf.reduce_sum(encoded["sequence_output"] * real, axis=1)
        return {"mean": total / tf.maximum(tf.reduce_sum(real, axis=1), 1)}


class TaskModel:
    """An encoder and a head. It takes a packed batch; a seed turns dropout on."""

    def __init__(self, encoder: Encoder, head: Head) -> None:
        self.encoder, self.head = encoder, head

    def __call__(self, batch: Tensors, seed: tf.Tensor | None = None) -> dict[str, tf.Tensor]:
        encoder_seed, head_seed = split_seed(seed, 2)
        names = ("input_ids", "input_mask", "segment_ids", "position_ids")
        inputs = {name: batch[name] for name in names}
        read = self.head.read(batch)
        encoded = self.encoder(inputs, read=read, seed=encoder_seed)
        if read is None:  # From packed rows back to windows.
            tokens = tf.reshape(encoded["sequence_output"], [-1, self.encoder.config.hidden_size])
            encoded = {"sequence_output": tf.gather(tokens, batch["places"])}
        return self.head(encoded, batch, seed=head_seed)

    def named_weights(self) -> dict[str, Any]:
        return encoder_weights(self.encoder) | self.head.named_weights()
