"""A pre-trained model's masked-word and next-sentence heads, in Keras."""

from typing import Any

import numpy as np
import tensorflow as tf
from keras import ops

from bert_tf.backends import Tensor, native
from bert_tf.checkpoints.saved_weights import SavedWeights
from bert_tf.inference.engines.keras_model import build_model
from bert_tf.inference.networks import Arrays
from bert_tf.runtime.devices import connect
from bert_tf.tasks.pretraining import Pretraining
from bert_tf.text.vocabulary import TOKEN_INPUTS


class PretrainingHeads:
    def __init__(self, weights: SavedWeights) -> None:
        self._vocabulary = weights.require_tokenizer().vocabulary
        task = Pretraining.resolve(weights, weights.metadata.settings_of(Pretraining.name))
        has_sentence_head = "cls/seq_relationship/output_bias" in weights.tensors
        self.knows_next_sentence = has_sentence_head and task.sentence_objective == "next_sentence"
        fresh = [] if has_sentence_head else ["cls/seq_"]
        self._model: Any = build_model(weights, task, connect(), fresh)
        spec = tf.TensorSpec([None, None], tf.int32)
        self._traced = native.on_tf_tensors(self._predict, [dict.fromkeys(TOKEN_INPUTS, spec)])

    def run(self, batch: Arrays) -> tuple[np.ndarray, np.ndarray]:
        """The probabilities of the tokens, [masks, vocabulary], and of a next sentence, [rows]."""
        words, follows = self._traced({name: tf.constant(batch[name]) for name in TOKEN_INPUTS})
        return words.numpy(), follows.numpy()

    def _predict(self, inputs: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
        head = self._model.head
        encoded = self._model.encoder(inputs)
        masked = encoded["sequence_output"][inputs["input_ids"] == self._vocabulary.mask_id]
        words = ops.softmax(head.words(masked))[:, : len(self._vocabulary)]
        return words, ops.softmax(head.sentence(encoded["pooled_output"]))[:, 0]
