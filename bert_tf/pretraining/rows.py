"""Packs pre-training records into rows of their own length, fast enough for a TPU host.

`packing.pack` moves single tokens, and searches one batch at a time. Here many chunks are searched
at once, and a row is made of a few whole slices.

Axes: C chunks, W records in a chunk, R rows, K records in a row, S the length of both.
"""

import numpy as np
import tensorflow as tf

from bert_tf.batching import packing_ops
from bert_tf.batching.batch_types import Batch, BatchLayout
from bert_tf.batching.batches import without_fillers

RECORDS_PER_ROW = 3  # More would gain little, and each costs the head's work.
_TOKENS = ("input_ids", "segment_ids")


def deal(chunks: Batch) -> Batch:
    """Turns records, [C, W, ...], into rows. Only records of one chunk share a row.

    Tokens come out as [R, S], their `lengths` and `starts` as [R, K], the rest as [R, K, ...].
    """
    _, count, width = chunks["input_mask"].shape
    lengths = tf.reduce_sum(chunks["input_mask"], axis=2)
    smallest = width // (RECORDS_PER_ROW + 1) + 1  # So that one more would not fit.
    rows = packing_ops.place(tf.maximum(lengths, smallest), width)[0]
    members = _members(tf.reshape(rows + count * tf.range(tf.shape(rows)[0])[:, None], [-1]))
    real = members >= 0
    members = tf.maximum(members, 0)
    lengths = tf.gather(tf.reshape(lengths, [-1]), members) * tf.cast(real, tf.int32)

    # Within a row the longest goes first. [R, K, K]: whether the one comes after the other.
    keys = lengths * RECORDS_PER_ROW - tf.range(RECORDS_PER_ROW)
    is_after = tf.cast(keys[:, :, None] < keys[:, None, :], tf.int32)
    starts = tf.reduce_sum(is_after * lengths[:, None, :], axis=2) * tf.cast(real, tf.int32)

    numbers = tf.broadcast_to(tf.range(1, RECORDS_PER_ROW + 1), tf.shape(members))
    mask = _spread(numbers, starts, lengths, width)
    is_token = tf.minimum(mask, 1)
    sources = _spread(members * width - starts, starts, lengths, width) + tf.range(width)
    tokens = {
        name: tf.gather(tf.reshape(chunks[name], [-1]), sources) * is_token for name in _TOKENS
    }
    others = {
        name: tf.gather(tf.reshape(value, [-1, *value.shape[2:]]), members)
        for name, value in chunks.items()
        if name not in (*_TOKENS, "input_mask")
    }
    positions = sources % width * is_token
    layout = {"input_mask": mask, "position_ids": positions, "lengths": lengths, "starts": starts}
    return without_fillers(others, real) | tokens | layout


def _members(rows: tf.Tensor) -> tf.Tensor:
    """From the row of each record to the records of each row, [R, K], padded with -1."""
    records = tf.range(tf.size(rows))
    # Rows go in the order of their first records, not from long to short.
    first = tf.gather(tf.math.unsorted_segment_min(records, rows, tf.size(rows)), rows)
    order = tf.argsort(first, stable=True)
    members = tf.RaggedTensor.from_value_rowids(
        order, tf.unique(tf.gather(first, order)).idx, validate=False
    )
    return members.to_tensor(-1, shape=[None, RECORDS_PER_ROW])


def _spread(values: tf.Tensor, starts: tf.Tensor, lengths: tf.Tensor, width: int) -> tf.Tensor:
    """Writes each record's value, [R, K], over its tokens, [R, S]. Padding gets 0."""
    rows = tf.broadcast_to(tf.range(tf.shape(values)[0])[:, None], tf.shape(values))
    edges = tf.stack([tf.stack([rows, starts], 2), tf.stack([rows, starts + lengths], 2)])
    steps = tf.scatter_nd(edges, tf.stack([values, -values]), [tf.shape(values)[0], width + 1])
    return tf.cumsum(steps, axis=1)[:, :width]


def as_batch(rows: Batch, layout: BatchLayout) -> Batch:
    """One replica's rows, as `packing.pack` would give them."""
    _, groups, height = layout
    width = rows["input_ids"].shape[1]
    rows = dict(rows)
    # Looking whole rows up in a table is faster than computing them.
    is_real = tf.gather(np.tri(width + 1, width, -1, np.int32), rows.pop("lengths"))  # [R, K, S]
    positions = np.arange(width, dtype=np.int32)
    columns = tf.gather(np.add.outer(positions, positions), rows.pop("starts"))
    tops = (np.arange(groups * height, dtype=np.int32) % height * width)[:, None, None]
    grids = {name: rows.pop(name) for name in (*_TOKENS, "input_mask", "position_ids")}
    records = rows | {"is_real": is_real, "places": is_real * columns + tops}
    return {name: tf.reshape(grid, [groups, height, width]) for name, grid in grids.items()} | {
        name: tf.reshape(value, [groups, height * RECORDS_PER_ROW, *value.shape[2:]])
        for name, value in records.items()
    }
