"""Muon's direction for the blocks' matrices: their momentum, with all singular values near 1.

A gradient is dominated by a few directions, and this lets the others learn as fast.
"""

import collections
from collections.abc import Mapping

from keras import ops

from bert_tf.backends import Tensor, native

MOMENTUM = 0.95
_ITERATIONS = 5
_POLYNOMIAL = 3.4445, -4.7750, 2.0315  # Keller Jordan's. It is steep at 0, and stays near 1.
_ADAM_SIZE = 0.2  # The root mean square of a usual step of Adam's.


def applies_to(name: str) -> bool:
    """Tables, heads and vectors learn better with Adam."""
    return name.startswith("bert/encoder/layer_") and name.endswith("/kernel")


def directions(momenta: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """They have the size of Adam's steps, so that one learning rate serves both."""
    by_shape = collections.defaultdict(list)
    for name, matrix in momenta.items():
        by_shape[tuple(matrix.shape)].append(name)
    found: dict[str, Tensor] = {}
    for shape, names in by_shape.items():
        stack = _orthogonalized(ops.stack([momenta[name] for name in names]))
        found |= dict(zip(names, ops.unstack(stack * _ADAM_SIZE * max(shape) ** 0.5), strict=True))
    return found


def _orthogonalized(matrices: Tensor) -> Tensor:
    """[count, rows, columns], by the Newton-Schulz iteration. It squares the shorter side."""
    a, b, c = _POLYNOMIAL
    is_tall = matrices.shape[1] > matrices.shape[2]
    identity = ops.eye(min(matrices.shape[1:]))
    matrices /= ops.sqrt(ops.sum(matrices * matrices, axis=(1, 2), keepdims=True)) + 1e-12
    for _ in range(_ITERATIONS):
        if is_tall:
            gram = native.matmul(ops.swapaxes(matrices, 1, 2), matrices)
        else:
            gram = native.matmul(matrices, matrices, transpose_b=True)
        factor = a * identity + b * gram + c * native.matmul(gram, gram)
        matrices = native.matmul(matrices, factor) if is_tall else native.matmul(factor, matrices)
    return matrices
