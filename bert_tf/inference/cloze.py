"""Fills [MASK]s with a pre-trained model's own heads."""

import itertools
import re
from typing import Any

import numpy as np
import tensorflow as tf
from keras import ops

from bert_tf.backends import Tensor, native
from bert_tf.checkpoints.saved_weights import SavedWeights
from bert_tf.errors import UserError
from bert_tf.inference.loading import build_model
from bert_tf.runtime.devices import Devices
from bert_tf.tasks.pretraining import Pretraining
from bert_tf.text.tokenizer import Tokenizer
from bert_tf.text.vocabulary import MASK, TOKEN_INPUTS
from bert_tf.text.windows import Features, join, pad, stack


def masked_window(tokenizer: Tokenizer, text: str, pair: str | None, limit: int) -> Features:
    """One uncut window, in which `[MASK]` is the mask rather than plain text."""

    mask = tokenizer.vocabulary.mask_id

    def encode(text: str) -> list[int]:
        # The mask stands for a token with any space that is before it.
        first, *rest = map(tokenizer.encode, re.split(r"\s*" + re.escape(MASK), text))
        return [*first, *itertools.chain.from_iterable([mask or 0, *part] for part in rest)]

    if mask is None and MASK in text + (pair or ""):
        raise UserError(f"The model's vocabulary has no {MASK}. Use a pre-trained release.")
    window = join(encode(text), encode(pair or ""), tokenizer.vocabulary)
    if (length := len(window.ids)) > limit:
        raise UserError(f"The text has {length:,} word pieces. Shorten it to {limit}.")
    return stack([[window]])


class Cloze:
    def __init__(self, weights: SavedWeights) -> None:
        self.tokenizer = weights.require_tokenizer()
        self.limit, mask = weights.config.max_position_embeddings, self.tokenizer.vocabulary.mask_id
        if "cls/predictions/output_bias" not in weights.tensors or mask is None:
            raise UserError(f"{weights.origin} has no masked-word head. Use a pre-trained release.")
        self.mask_id = mask
        task = Pretraining.resolve(weights, weights.metadata.settings_of(Pretraining.name))
        has_head = "cls/seq_relationship/output_bias" in weights.tensors
        self.knows_next_sentence = has_head and task.sentence_objective == "next_sentence"
        self._model: Any = build_model(weights, task, Devices(), ["cls/seq_"] * (not has_head))
        spec = tf.TensorSpec([None, None], tf.int32)
        signature = [dict.fromkeys(TOKEN_INPUTS, spec)]
        self._run = native.on_tf_tensors(self._predict, signature)

    def _predict(self, inputs: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
        encoded, head = self._model.encoder(inputs), self._model.head
        vocabulary = self.tokenizer.vocabulary
        is_mask = inputs["input_ids"] == vocabulary.mask_id
        masked = encoded["sequence_output"][is_mask]
        words = ops.softmax(head.words(masked))[:, : len(vocabulary)]
        return words, ops.softmax(head.sentence(encoded["pooled_output"]))[:, 0]

    def probabilities(self, windows: Features) -> tuple[np.ndarray, np.ndarray]:
        """Of every piece at each [MASK] in turn, and of each window's second text coming next."""
        batch = pad(windows)
        words, follows = self._run({name: tf.constant(batch[name]) for name in TOKEN_INPUTS})
        return words.numpy(), follows.numpy()

    def fill(self, text: str, pair: str | None = None, top_k: int = 5) -> dict[str, Any]:
        """Each [MASK] is filled by itself, with the others still masked."""
        words, follows = self.probabilities(masked_window(self.tokenizer, text, pair, self.limit))
        shown = self.tokenizer.vocabulary.shown
        masks = [
            [{"piece": shown(n), "probability": float(row[n])} for n in np.argsort(-row)[:top_k]]
            for row in words
        ]
        has_next = pair and self.knows_next_sentence
        return {"masks": masks, "next_sentence": float(follows[0]) if has_next else None}
