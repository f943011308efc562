"""FGM and PGD: a second loss, at embeddings that are moved the way that hurts most."""

from collections.abc import Callable

from keras import ops

from bert_tf.backends import Tensor, native
from bert_tf.batching.batch_types import Batch
from bert_tf.training.trainer import Differentiate, Gradients


def with_adversary(
    at: Differentiate, batch: Batch, *, size: int, epsilon: float, steps: int
) -> Gradients:
    """`at` gives the gradients at an offset to the embeddings, which are of this `size`.

    One step is FGM, and several are PGD. The loss that is reported is the one with no offset.
    """
    offset = ops.zeros([*ops.shape(batch["input_ids"]), size])
    clean = attacked = at(offset)
    for _ in range(steps):
        offset = epsilon * unit(offset + epsilon * unit(attacked.offset, batch), batch)
        attacked = at(offset)
    mean = {name: (value + attacked.weights[name]) / 2 for name, value in clean.weights.items()}
    return Gradients(clean.losses, mean)


def unit(grid: Tensor, batch: Batch) -> Tensor:
    """Scales [R, T, H] to norm 1 in each window, so that how a batch is split does not matter."""
    window = batch["input_mask"]  # Each token's window, counting from 1. Padding has 0.
    count = ops.shape(batch["places"])[0] + 1

    def by_window(reduce: Callable[..., Tensor], values: Tensor) -> Tensor:
        reduced = reduce(ops.reshape(values, [-1]), ops.reshape(window, [-1]), count)
        return native.gather(reduced, window)[..., None]

    grid *= ops.cast(window > 0, grid.dtype)[..., None]
    largest = by_window(ops.segment_max, ops.max(ops.abs(grid), axis=2))
    grid = ops.divide_no_nan(grid, largest)  # Without this, the squares below would underflow.
    return ops.divide_no_nan(grid, ops.sqrt(by_window(ops.segment_sum, ops.sum(grid**2, axis=2))))
