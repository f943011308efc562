"""A linear-chain conditional random field over the tokens of each window.

Axes: W windows, L their length, C classes. `transitions[w, a, b]` scores class b after class a,
as in `tf.contrib.crf`. Padding comes last, and leaves every result unchanged.
"""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras import ops

from bert_tf.backends import native
from bert_tf.model.heads import Tensors, TokenHead
from bert_tf.model.layers import ACTIVATIONS, MASKED_SCORE


class CrfHead(TokenHead):
    """Gives each window's transitions beside its logits, so that the task needs no weights."""

    def __init__(self, initial: np.ndarray, activation: str, *args: Any) -> None:
        super().__init__(*args)
        self.activation = activation
        initializer = keras.initializers.Constant(initial)
        self.transitions = self.add_weight(initial.shape, initializer, name="transitions")

    def call(self, encoded: Tensors, batch: Tensors, seed: Any = None) -> Tensors:
        logits = ACTIVATIONS[self.activation](super().call(encoded, batch, seed)["logits"])
        transitions = ops.zeros_like(logits[:, :1]) + self.transitions.value  # [W, C, C]
        return {"logits": logits, "transitions": transitions}

    def named_weights(self) -> dict[str, Any]:
        return super().named_weights() | {f"{self.scope}transitions": self.transitions}


def log_likelihood(logits: Any, transitions: Any, is_real: Any, labels: Any, is_known: Any) -> Any:
    """Of the known labels of each window, [W]. Where a label is not known, any class may stand."""
    is_other = ops.arange(logits.shape[2]) != ops.expand_dims(labels, 2)
    agreeing = ops.where(is_other & ops.expand_dims(is_known, 2), MASKED_SCORE, logits)

    def log_sum_of_paths(scores: Any) -> Any:
        return ops.logsumexp(_forward(scores, transitions, is_real, ops.logsumexp)[-1], axis=1)

    return log_sum_of_paths(agreeing) - log_sum_of_paths(logits)


def best_path(logits: Any, transitions: Any, is_real: Any) -> Any:
    """Viterbi's classes, [W, L]."""
    best = _forward(logits, transitions, is_real, ops.max)  # [L, W, C]

    def step(chosen: Any, inputs: tuple[Any, Any]) -> Any:
        scores, has_next = inputs
        onward = ops.sum(transitions * ops.one_hot(chosen, ops.shape(logits)[2])[:, None], axis=2)
        return ops.argmax(scores + ops.where(has_next[:, None], onward, 0.0), axis=1)

    has_next = ops.concatenate([is_real[:, 1:], ops.zeros_like(is_real[:, :1])], axis=1)
    last = ops.argmax(best[-1], axis=1)
    return ops.transpose(native.scan(step, (best, ops.transpose(has_next)), last, reverse=True))


def marginals(logits: Any, transitions: Any, is_real: Any) -> Any:
    """The probability of each class at each token, over all paths: [W, L, C]."""
    back = ops.flip(logits, 1), ops.swapaxes(transitions, 1, 2), ops.flip(is_real, 1)
    before = _forward(logits, transitions, is_real, ops.logsumexp)
    after = ops.flip(_forward(*back, ops.logsumexp), 0)
    return ops.softmax(ops.swapaxes(before + after, 0, 1) - logits)


def _forward(logits: Any, transitions: Any, is_real: Any, reduce: Callable[..., Any]) -> Any:
    """The sum or the best of the paths that end in each class at each token: [L, W, C]."""
    follows = ops.concatenate([ops.zeros_like(is_real[:, :1]), is_real[:, :-1]], axis=1)

    def step(scores: Any, inputs: tuple[Any, Any, Any]) -> Any:
        own, real, has_previous = inputs
        arriving = reduce(scores[:, :, None] + transitions, axis=1)
        return ops.where(real, own + ops.where(has_previous, arriving, 0.0), scores)

    inputs = [ops.swapaxes(v, 0, 1) for v in (logits, is_real[..., None], follows[..., None])]
    # `ops.scan` does not bound its loop, so XLA cannot compile its gradient.
    return native.scan(step, tuple(inputs), ops.zeros_like(logits[:, 0]))
