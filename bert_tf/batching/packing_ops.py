"""`packing.py` in TensorFlow ops, for tf.data and for a SavedModel. That file says what they do.

Axes: G groups that are packed apart, W windows, L their padded length, R rows, T row width.
"""

import tensorflow as tf

from bert_tf.batching.batch_types import Batch


def place(lengths: tf.Tensor, width: tf.Tensor | int) -> tuple[tf.Tensor, tf.Tensor]:
    groups = tf.range(tf.shape(lengths)[0])
    count = tf.shape(lengths)[1]
    falling, order = tf.math.top_k(lengths, count)

    # A start is a row and a column in one number. An empty window can start at column `width`.
    def add(
        index: tf.Tensor, room: tf.Tensor, starts: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        length = falling[:, index]  # [G]
        row = tf.argmax(room >= length[:, None], axis=1, output_type=tf.int32)
        chosen = tf.stack([groups, row], axis=1)
        start = row * (width + 1) + width - tf.gather_nd(room, chosen)
        return (
            index + 1,
            tf.tensor_scatter_nd_sub(room, chosen, length),
            tf.tensor_scatter_nd_update(starts, tf.stack([groups, order[:, index]], 1), start),
        )

    # No two windows of more than half the width share a row, so these need no search.
    long = tf.reduce_min(tf.reduce_sum(tf.cast(2 * lengths > width, tf.int32), axis=1))
    ranks = tf.argsort(order)
    _, _, starts = tf.while_loop(
        lambda index, *_: index < count,
        add,
        (long, width - tf.where(tf.range(count) < long, falling, 0), ranks * (width + 1)),
        shape_invariants=(tf.TensorShape([]), *[tf.TensorShape([None, None])] * 2),
    )
    return starts // (width + 1), starts % (width + 1)


def pack(groups: Batch, shape: tuple[int, int] | None = None) -> Batch:
    real = tf.cast(groups["input_mask"] > 0, tf.int32)
    lengths = tf.reduce_sum(real, axis=2)
    width = shape[1] if shape else tf.maximum(tf.reduce_max(lengths), 1)
    rows, columns = place(lengths, width)
    height = shape[0] if shape else tf.maximum(tf.reduce_max(rows), 0) + 1
    places = real * ((rows * width + columns)[..., None] + tf.cumsum(real, 2, exclusive=True))

    tokens = tf.cast(tf.where(real), tf.int32)  # [N, 3]: group, window, position.
    targets = tokens[:, 0] * height * width + tf.gather_nd(places, tokens)
    group_count = real.shape[0] or tf.shape(real)[0]

    def grid(values: tf.Tensor) -> tf.Tensor:
        flat = tf.scatter_nd(targets[:, None], values, [group_count * height * width])
        return tf.reshape(flat, [group_count, height, width])

    return groups | {
        "input_ids": grid(tf.gather_nd(groups["input_ids"], tokens)),
        "segment_ids": grid(tf.gather_nd(groups["segment_ids"], tokens)),
        "input_mask": grid(tokens[:, 1] + 1),
        "position_ids": grid(tokens[:, 2]),
        "places": tf.ensure_shape(places, real.shape),
        "is_real": real,
    }


def pack_one(batch: Batch, shape: tuple[int, int] | None = None) -> Batch:
    packed = pack({name: value[None] for name, value in batch.items()}, shape)
    return {name: value[0] for name, value in packed.items()}
