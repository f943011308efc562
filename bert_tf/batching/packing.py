"""Packs padded windows into few rows, so that the model computes on real tokens.

`packing_ops.py` does the same in TensorFlow ops, for tf.data and for a SavedModel.

Axes: G groups that are packed apart, W windows, L their padded length, R rows, T row width.
"""

import numpy as np

from bert_tf.batching.batch_types import Batch


def place(lengths: np.ndarray, width: int) -> tuple[np.ndarray, np.ndarray]:
    """The row and first column of each window, [G, W]: longest first, each in the first gap."""
    lengths = np.asarray(lengths, np.int32)
    groups = np.arange(len(lengths))
    room = np.full_like(lengths, width)  # In each row. No group needs more rows than W.
    rows = np.zeros_like(lengths)
    columns = np.zeros_like(lengths)
    for window in np.argsort(-lengths, axis=1, kind="stable").T:  # One of each group at a time.
        length = lengths[groups, window]
        row = np.argmax(room >= length[:, None], axis=1)
        rows[groups, window] = row
        columns[groups, window] = width - room[groups, row]
        room[groups, row] -= length
    return rows, columns


def rows_needed(lengths: np.ndarray, width: int) -> int:
    """The number of rows that holds every one of the groups, [G, W]."""
    rows, _ = place(lengths, width)
    return int(rows.max()) + 1


def pack(groups: Batch, shape: tuple[int, int] | None = None) -> Batch:
    """Turns inputs of [G, W, L] into [G, R, T]. Other features pass through.

    `shape` fixes R and T; without it the rows are as few and as short as can be. In the result
    `input_mask` numbers the windows of a row from 1, and `places`, [G, W, L], says where in its
    group's R × T grid each token went. `is_real` is the mask as it came.
    """
    groups = {name: np.asarray(value) for name, value in groups.items()}
    real = (groups["input_mask"] > 0).astype(np.int32)
    lengths = real.sum(axis=2)
    width = shape[1] if shape else int(lengths.max(initial=1))
    rows, columns = place(lengths, width)
    height = shape[0] if shape else int(rows.max(initial=0)) + 1
    if lengths.max(initial=0) > width or rows.max(initial=0) >= height:
        raise ValueError(f"The windows do not fit into {height} rows of {width} tokens.")
    tokens_before = np.cumsum(real, axis=2, dtype=np.int32) - real
    places = real * ((rows * width + columns)[..., None] + tokens_before)

    tokens = np.nonzero(real)
    group, window, position = tokens

    def grid(values: np.ndarray) -> np.ndarray:
        flat = np.zeros((len(real), height * width), np.int32)
        flat[group, places[tokens]] = values
        return flat.reshape(len(real), height, width)

    return groups | {
        "input_ids": grid(groups["input_ids"][tokens]),
        "segment_ids": grid(groups["segment_ids"][tokens]),
        "input_mask": grid(window + 1),
        "position_ids": grid(position),
        "places": places,
        "is_real": real,
    }


def pack_one(batch: Batch, shape: tuple[int, int] | None = None) -> Batch:
    """`pack` for one batch, without the group axis."""
    packed = pack({name: np.asarray(value)[None] for name, value in batch.items()}, shape)
    return {name: value[0] for name, value in packed.items()}
