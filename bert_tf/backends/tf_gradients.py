"""Gradients with fewer passes over memory than TensorFlow's own, where nothing compiles them."""

from typing import Any

import tensorflow as tf

_LEAST_PROBABILITY = 1e-37


def moved(vectors: tf.Tensor, there: tf.Tensor, back: tf.Tensor) -> tf.Tensor:
    """The rows at `there`. Only those that `back` leads to again pass their gradients on."""

    @tf.custom_gradient
    def move(vectors: tf.Tensor) -> Any:
        def gradient(upstream: tf.Tensor) -> tf.Tensor:
            was_moved = tf.cast(tf.gather(there, back), tf.int32) == tf.range(tf.size(back))
            rows = tf.gather(tf.convert_to_tensor(upstream), back)
            return rows * tf.cast(was_moved, rows.dtype)[:, None]

        return tf.gather(vectors, there), gradient

    return move(vectors)


def layer_norm(vectors: tf.Tensor, gamma: tf.Tensor, epsilon: float) -> tf.Tensor:
    """Of [N, H], without the shift."""

    def mean(values: tf.Tensor) -> tf.Tensor:
        return tf.reduce_mean(values, axis=1, keepdims=True)

    @tf.custom_gradient
    def normalise(vectors: tf.Tensor, gamma: tf.Tensor) -> Any:
        centred = vectors - mean(vectors)
        factor = tf.math.rsqrt(mean(centred * centred) + epsilon)
        normal = centred * factor

        def gradients(upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            upstream = tf.convert_to_tensor(upstream)
            scaled = upstream * gamma
            of_vectors = (scaled - mean(scaled) - normal * mean(scaled * normal)) * factor
            return of_vectors, tf.reduce_sum(upstream * normal, axis=0)

        return normal * gamma, gradients

    return normalise(vectors, gamma)


def cross_entropy(labels: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
    """Of [N] and [N, V]. A loss above 85 reads as 85, but has its true gradient."""
    at_labels = tf.stack([tf.range(tf.size(labels)), labels], axis=1)

    @tf.custom_gradient
    def losses(logits: tf.Tensor) -> Any:
        probabilities = tf.nn.softmax(logits)

        def gradient(upstream: tf.Tensor) -> tf.Tensor:
            weights = tf.convert_to_tensor(upstream)
            return tf.tensor_scatter_nd_sub(probabilities * weights[:, None], at_labels, weights)

        own = tf.gather_nd(probabilities, at_labels)
        return -tf.math.log(tf.maximum(own, _LEAST_PROBABILITY)), gradient

    return losses(logits)
