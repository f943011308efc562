"""What sits on the encoder.

Axes: W windows, L their length, K positions read in each, H hidden size, V vocabulary, C classes.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops

from bert_tf.backends import Tensor, native
from bert_tf.model.encoder import Encoder
from bert_tf.model.layers import (
    ACTIVATIONS,
    MASKED_SCORE,
    Dense,
    LayerNorm,
    PrebuiltLayer,
    dropout,
    split_seed,
)
from bert_tf.model.layout import unpacked
from bert_tf.model.names import SENTENCE_DENSE, encoder_weights, layer_weights
from bert_tf.model.pooling import Pooling, mean
from bert_tf.text.vocabulary import TOKEN_INPUTS

Tensors = Mapping[str, Tensor]


class Output(PrebuiltLayer):
    """A last linear layer, stored as [outputs, H] like that of Google's BERT code.

    Its logits are float32.
    """

    def __init__(self, inputs: int, outputs: int, stddev: float = 0.02) -> None:
        super().__init__(dtype="float32")
        self.kernel = self.normal("output_weights", (outputs, inputs), stddev)
        self.bias = self.add_weight((outputs,), "zeros", name="output_bias")

    def call(self, vectors: Tensor) -> Tensor:
        return native.matmul(vectors, self.kernel, transpose_b=True) + self.bias.value


class Words(PrebuiltLayer):
    """Predicts masked words through the encoder's own embedding table."""

    def __init__(self, encoder: Encoder) -> None:
        super().__init__(dtype=encoder.dtype_policy)
        self.config = encoder.config
        size = encoder.config.word_size
        self.table = encoder.embeddings.words
        sizes = self.config.hidden_size, size, self.config.initializer_range
        self.transform = Dense(*sizes, not self.config.is_modern, dtype=self.dtype_policy)
        self.norm = LayerNorm.of(self.config, size, dtype=self.dtype_policy)
        self.bias = self.add_weight((self.config.vocab_size,), "zeros", name="bias", autocast=False)

    def call(self, tokens: Tensor) -> Tensor:
        """[..., H] to a list of logits, [N, V]."""
        vectors = self.transform(ops.reshape(tokens, [-1, self.config.hidden_size]))
        vectors = self.norm(
            ACTIVATIONS[self.config.transform_act or self.config.hidden_act](vectors)
        )
        logits = native.matmul(vectors, ops.cast(self.table.value, vectors.dtype), transpose_b=True)
        return native.bias_add(ops.cast(logits, "float32"), self.bias.value)

    def named_weights(self) -> dict[str, Any]:
        scope = "cls/predictions/transform"
        layers = {f"{scope}/dense": self.transform, f"{scope}/LayerNorm": self.norm}
        return layer_weights(layers) | {"cls/predictions/output_bias": self.bias}


class Head(PrebuiltLayer):
    """Called with the encoder's outputs, the batch and a dropout seed; gives tensors by window."""

    reads_layers = False
    number_count = 0  # So many numbers come with each text, as the batch's `numbers`.
    # Longformer's global tokens are among so many at the start: [CLS] and a question's tokens.
    global_tokens = 0

    def prepare(self, batch: Tensors, seed: Tensor | None) -> Tensors:
        """The batch as the encoder is to see it."""
        return batch

    def read(self, batch: Tensors) -> Tensor | None:
        """The places of the tokens that it looks at, [W, K], starting with [CLS]; None for all."""
        return None

    def named_weights(self) -> dict[str, Any]:
        """The head's weights under their names in a checkpoint."""
        return {}


class EmbeddingHead(Head):
    """Pools. A sentence model may add a dense layer, given by its size and activation."""

    def __init__(self, size: int, pooling: str, dense: tuple[int, str] | None = None) -> None:
        super().__init__(dtype="float32")
        self.pooling = Pooling(pooling, size)
        self.dense = Dense(size, dense[0], 0.02, dtype="float32") if dense else None
        self.activation = dense[1] if dense else "linear"

    def read(self, batch: Tensors) -> Tensor | None:
        return None if self.pooling.reads_all else batch["cls_place"]

    def call(self, encoded: Tensors, batch: Tensors, seed: Tensor | None = None) -> Tensors:
        pooled = self.pooling(encoded, batch["is_real"])
        if self.dense is not None:
            pooled = ACTIVATIONS[self.activation](self.dense(pooled))
        return {"pooled": pooled}

    def named_weights(self) -> dict[str, Any]:
        return layer_weights({SENTENCE_DENSE: self.dense})


class ClassifierHead(EmbeddingHead):
    """Gives the logits of each level, side by side. A level also sees the last one's prediction.

    With a `scale`, a mean and a standard deviation, its layer gives a number's standard score.
    With `centres`, it also gives the cosine between the pooled vector and the nearest of them.
    """

    global_tokens = 1
    gives_vectors = False

    def __init__(
        self,
        size: int,
        pooling: str,
        levels: Sequence[int],
        rate: float,
        scale: Sequence[float] | None = None,
        centres: np.ndarray | None = None,
    ) -> None:
        super().__init__(size, pooling)
        self.rate = rate
        self.scale = tuple(scale or ())
        self.centres = centres
        classes_above = (0, *levels[:-1])
        self.levels = [
            Output(size + above, classes)
            for above, classes in zip(classes_above, levels, strict=True)
        ]

    def call(self, encoded: Tensors, batch: Tensors, seed: Tensor | None = None) -> Tensors:
        pooled = dropout(self.pooling(encoded, batch["is_real"]), self.rate, seed)
        outputs = {"logits": self._logits(pooled)}
        if self.centres is not None:
            unit = pooled * ops.rsqrt(ops.maximum(ops.sum(pooled**2, axis=1, keepdims=True), 1e-12))
            outputs["nearness"] = ops.max(ops.matmul(unit, self.centres.T), axis=1)
        if self.gives_vectors:
            outputs["pooled"] = pooled
        return outputs

    def _logits(self, pooled: Tensor) -> Tensor:
        logits = [self.levels[0](pooled)]
        if self.scale:
            return self.scale[0] + self.scale[1] * logits[0]
        for level in self.levels[1:]:
            logits.append(level(ops.concatenate([pooled, ops.softmax(logits[-1])], axis=1)))
        return ops.concatenate(logits, axis=1)

    def linear(self) -> tuple[np.ndarray, np.ndarray]:
        """The weights, [C, H], and the biases of all levels, without what they see of another."""
        size = self.levels[0].kernel.shape[1]
        weights = [level.kernel.numpy()[:, :size] for level in self.levels]
        return np.concatenate(weights), np.concatenate([one.bias.numpy() for one in self.levels])

    def assign_linear(self, weights: np.ndarray, bias: np.ndarray) -> None:
        start = 0
        for level in self.levels:
            classes, inputs = level.kernel.shape
            own = slice(start, start + classes)
            level.kernel.assign(np.pad(weights[own], [(0, 0), (0, inputs - weights.shape[1])]))
            level.bias.assign(bias[own])
            start += classes

    def named_weights(self) -> dict[str, Any]:
        if self.pooling.kind == "cls" and len(self.levels) == 1 and not self.scale:
            return {weight.name: weight for weight in self.levels[0].weights}
        # Google's code would compute something else with these, so they get other names.
        levels = {f"head/level_{number}": level for number, level in enumerate(self.levels)}
        return layer_weights({"head/pooling": self.pooling, **levels})


class TokenHead(Head):
    """Logits for every position of a full window, so that all batches give one shape."""

    def __init__(self, size: int, outputs: int, width: int, rate: float, scope: str = "") -> None:
        super().__init__(dtype="float32")
        self.width = width
        self.rate = rate
        self.scope = scope
        self.linear = Output(size, outputs)

    def call(self, encoded: Tensors, batch: Tensors, seed: Tensor | None = None) -> Tensors:
        logits = self.linear(dropout(encoded["sequence_output"], self.rate, seed))
        logits = ops.where(batch["is_real"][..., None] > 0, logits, MASKED_SCORE)
        return {"logits": native.widened(logits, self.width, MASKED_SCORE)}  # [W, width, C]

    def named_weights(self) -> dict[str, Any]:
        return {self.scope + weight.name: weight for weight in self.linear.weights}


class AnswerHead(TokenHead):
    """Where the answer starts, and where it ends."""

    def __init__(self, size: int, width: int, question_length: int, scope: str) -> None:
        super().__init__(size, 2, width, 0.0, scope)
        self.global_tokens = 1 + question_length


class LayersHead(Head):
    """Gives some of the blocks' outputs as they are."""

    reads_layers = True

    def __init__(self, numbers: Sequence[int], width: int) -> None:
        super().__init__(dtype="float32")
        self.numbers = tuple(numbers)
        self.width = width

    def call(self, encoded: Tensors, batch: Tensors, seed: Tensor | None = None) -> Tensors:
        chosen = [
            native.widened(encoded["layer_outputs"][n], self.width, 0.0) for n in self.numbers
        ]
        return {"layers": ops.stack(chosen, axis=2)}  # [W, width, layers, H]


class PretrainingHead(Head):
    """Predicts the masked words, [W, K, V], and the pair's label.

    If it `skips_unused`, training gets a list of logits instead, for the masks that are in use.
    `masked_lm_places` then says whose they are, and `masked_lm_ranks` which one each mask has.
    """

    def __init__(self, encoder: Encoder, skips_unused: bool = False) -> None:
        super().__init__(dtype=encoder.dtype_policy)
        self.config = encoder.config
        self.skips_unused = skips_unused
        self.words = Words(encoder)
        self.sentence = Output(self.config.hidden_size, 2, self.config.initializer_range)

    def read(self, batch: Tensors) -> Tensor:
        positions = ops.pad(batch["masked_lm_positions"], [[0, 0], [1, 0]])
        return native.gather(batch["places"], positions, batch_dims=1)

    def call(self, encoded: Tensors, batch: Tensors, seed: Tensor | None = None) -> Tensors:
        tokens = ops.reshape(encoded["sequence_output"][:, 1:], [-1, self.config.hidden_size])
        outputs = {"next_sentence": self.sentence(encoded["pooled_output"])}
        if self.skips_unused and seed is not None:
            places, ranks = native.real_places(batch["masked_lm_weights"], 8)
            logits = self.words(native.gather(tokens, places))
            return outputs | {
                "masked_lm": logits,
                "masked_lm_places": places,
                "masked_lm_ranks": ranks,
            }
        shape = [*batch["masked_lm_ids"].shape, self.config.vocab_size]
        return outputs | {"masked_lm": ops.reshape(self.words(tokens), shape)}

    def named_weights(self) -> dict[str, Any]:
        return self.words.named_weights() | layer_weights({"cls/seq_relationship": self.sentence})


class PromptHead(Head):
    """A class's logit is the mean log probability of its word's pieces, at a run of [MASK]s."""

    def __init__(self, encoder: Encoder, word_ids: Sequence[Sequence[int]], mask_id: int) -> None:
        super().__init__(dtype=encoder.dtype_policy)
        self.words = Words(encoder)
        self.mask_id = mask_id
        self.masks = max(map(len, word_ids))
        size = encoder.config.vocab_size
        self.pieces = np.zeros((len(word_ids), self.masks), np.int32)  # Places in [K × V].
        self.shares = np.zeros(self.pieces.shape, np.float32)
        for number, ids in enumerate(word_ids):
            self.pieces[number, : len(ids)] = np.arange(len(ids)) * size + ids
            self.shares[number, : len(ids)] = 1 / len(ids)

    def read(self, batch: Tensors) -> Tensor:
        places = batch["places"]
        is_mask = native.gather(ops.reshape(batch["input_ids"], [-1]), places) == self.mask_id
        mask_places = ops.where(is_mask & (batch["is_real"] > 0), places, 2**30)
        first = ops.min(mask_places, axis=1, keepdims=True)
        last = ops.max(places, axis=1, keepdims=True)
        return ops.concatenate(
            [places[:, :1], ops.minimum(first + ops.arange(self.masks), last)], axis=1
        )

    def call(self, encoded: Tensors, batch: Tensors, seed: Tensor | None = None) -> Tensors:
        scores = ops.log_softmax(self.words(encoded["sequence_output"][:, 1:]))
        scores = ops.reshape(scores, [-1, self.masks * scores.shape[1]])
        return {"logits": ops.sum(native.gather(scores, self.pieces, axis=1) * self.shares, 2)}

    def named_weights(self) -> dict[str, Any]:
        return self.words.named_weights()


def _one_in_a_row(batch: Tensors, offset: Tensor | None) -> tuple[Tensors, Tensor | None]:
    """Undoes the packing. Sparse attention counts its blocks from the start of the row."""
    places, real = batch["places"], batch["is_real"]
    rows = {n: ops.take(ops.reshape(batch[n], [-1]), places) * real for n in TOKEN_INPUTS}
    if offset is not None:
        offset = ops.take(ops.reshape(offset, [-1, offset.shape[-1]]), places, axis=0)
    return unpacked({**batch, **rows, "input_mask": real}), offset


class InputSpec(NamedTuple):
    shape: tuple[int | None, ...]
    dtype: str


class TaskModel:
    """An encoder and a head. It takes a packed batch; a seed turns dropout on."""

    def __init__(self, encoder: Encoder, head: Head) -> None:
        self.encoder = encoder
        self.head = head
        self.inputs = dict.fromkeys(TOKEN_INPUTS, InputSpec((None, None), "int32"))
        if head.number_count:
            self.inputs["numbers"] = InputSpec((None, head.number_count), "float32")

    def __call__(
        self,
        batch: Tensors,
        seed: Tensor | None = None,
        offset: Tensor | None = None,
        all_layers: bool = False,
    ) -> dict[str, Tensor]:
        """`all_layers` adds the encoder's `layer_outputs` and `attentions`, in packed rows."""
        encoder_seed, head_seed = split_seed(seed, 2)
        config = self.encoder.config
        batch = self.head.prepare(batch, head_seed)
        if config.has_global_tokens:
            batch, offset = _one_in_a_row(batch, offset)
        inputs = {name: batch[name] for name in (*TOKEN_INPUTS, "position_ids")}
        if config.attention == "window" and self.head.global_tokens:
            # The tokens before the first separator are global.
            ends = batch["input_ids"][:, : self.head.global_tokens] == config.sep_token_id
            inputs["global_mask"] = ops.cumsum(ops.cast(ends, "int32"), axis=1) == 0
        cls_place = batch["places"][:, :1]
        if config.cls_comes_last:
            cls_place = ops.max(batch["places"] * batch["is_real"], axis=1, keepdims=True)
        reads_pooler = isinstance(self.head, ClassifierHead) and self.head.pooling.kind == "cls"
        pools_mean = reads_pooler and config.classifier_pooling == "mean"
        read = None if pools_mean else self.head.read({**batch, "cls_place": cls_place})
        needs_layers = all_layers or self.head.reads_layers
        encoded = self.encoder(
            inputs, all_layers=needs_layers, read=read, seed=encoder_seed, offset=offset
        )
        layers = {name: encoded[name] for name in ("layer_outputs", "attentions") if all_layers}
        if read is None:  # From packed rows back to windows.
            grids = {n: encoded[n] for n in ("sequence_output", "layer_outputs") if n in encoded}
            encoded = keras.tree.map_structure(
                lambda grid: native.gather(ops.reshape(grid, [-1, grid.shape[2]]), batch["places"]),
                grids,
            )
        if pools_mean:
            vectors = mean(encoded["sequence_output"], batch["is_real"])
            encoded["pooled_output"] = self.encoder.pool(vectors)
        elif config.is_modern and isinstance(self.head, TokenHead):
            encoded["sequence_output"] = self.encoder.pool(encoded["sequence_output"])
        return {**self.head(encoded, batch, seed=head_seed), **layers}

    def named_weights(self) -> dict[str, Any]:
        return encoder_weights(self.encoder) | self.head.named_weights()
