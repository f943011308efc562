import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from bert_tf.batching import batches, packing, packing_ops
from bert_tf.batching.batch_types import BatchLayout
from bert_tf.text.windows import Window, stack


@settings(max_examples=40)
@given(st.lists(st.integers(0, 12), min_size=1, max_size=9), st.booleans())
def test_every_token_is_kept_with_its_position_and_window(lengths, static):
    mask = (np.arange(12) < np.array(lengths)[:, None]).astype(np.int32)
    ids = np.arange(1, mask.size + 1, dtype=np.int32).reshape(mask.shape) * mask
    shape = (packing.rows_needed([lengths], 12), 12) if static else None
    inputs = {"input_ids": ids, "input_mask": mask, "segment_ids": ids % 2}
    packed = packing.pack_one(inputs, shape)

    windows, positions = np.nonzero(mask)
    places = packed["places"][windows, positions]
    grids = {name: packed[name].ravel() for name in (*inputs, "position_ids")}
    assert grids["input_ids"][places].tolist() == ids[windows, positions].tolist()
    assert grids["segment_ids"][places].tolist() == (ids[windows, positions] % 2).tolist()
    assert grids["position_ids"][places].tolist() == positions.tolist()
    assert grids["input_mask"][places].tolist() == (windows + 1).tolist()
    assert np.count_nonzero(grids["input_mask"]) == sum(lengths)


@settings(max_examples=20)
@given(st.lists(st.lists(st.integers(0, 12), min_size=7, max_size=7), min_size=1, max_size=3))
def test_each_window_goes_longest_first_into_the_first_gap(groups):
    rows, columns = packing.place(groups, 12)
    for group, lengths in enumerate(groups):
        used = [0] * len(lengths)
        for window in sorted(range(len(lengths)), key=lambda window: -lengths[window]):
            row = next(row for row, n in enumerate(used) if n + lengths[window] <= 12)
            assert (rows[group, window], columns[group, window]) == (row, used[row])
            used[row] += lengths[window]


@settings(max_examples=40)
@given(st.integers(1, 3), st.integers(1, 9), st.integers(0, 2**16), st.booleans())
def test_the_ops_pack_as_numpy_does(groups, windows, seed, static):
    random = np.random.default_rng(seed)
    lengths = random.integers(0, 13, (groups, windows))
    mask = (np.arange(12) < lengths[..., None]).astype(np.int32)
    ids = random.integers(1, 99, mask.shape, np.int32)
    inputs = {"input_ids": ids, "input_mask": mask, "segment_ids": ids % 2, "label": lengths}
    shape = (packing.rows_needed(lengths, 13) + 1, 13) if static else None
    expected = packing.pack(inputs, shape)
    found = packing_ops.pack({name: tf.constant(v) for name, v in inputs.items()}, shape)
    assert found.keys() == expected.keys()
    for name, value in found.items():
        np.testing.assert_array_equal(value.numpy(), expected[name], name, strict=True)


@pytest.mark.parametrize("shape", [(1, 4), (9, 2)])
def test_a_grid_that_is_too_small_is_refused(shape):
    inputs = dict.fromkeys(["input_ids", "input_mask", "segment_ids"], np.ones((2, 3), np.int32))
    with pytest.raises(ValueError, match="do not fit"):
        packing.pack_one(inputs, shape)


def test_short_windows_fill_the_gaps():
    assert packing.rows_needed([[2, 7, 3, 8, 5, 5]], 10) == 3


def test_each_epoch_is_a_new_full_shuffle():
    order = batches.shuffled_plan(1000, BatchLayout(2, 1, 16), 70, seed=1).ravel()
    first, second = order[:1000], order[1000:2000]
    assert sorted(first) == sorted(second) == list(range(1000))
    assert np.mean(first == second) < 0.02
    assert 400 < first[:100].mean() < 600


def test_each_host_gets_the_batches_of_its_own_replicas():
    windows = stack([Window([n], [0])] for n in range(8))
    plan = batches.ordered_plan(8, BatchLayout(4, 1, 1))
    share = batches.planned_batches(windows, plan, None, tf.distribute.InputContext(2, 1, 4))
    assert [int(batch["input_ids"][0, 0, 0]) for batch in share] == [2, 3, 6, 7]
