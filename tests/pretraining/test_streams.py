import collections
import dataclasses
import itertools

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from bert_tf.batching import packing
from bert_tf.batching.batch_types import BatchLayout
from bert_tf.batching.bookmarks import Bookmarks
from bert_tf.batching.records import serialize, writing
from bert_tf.pretraining import masking, rows
from bert_tf.pretraining.streams import Stream
from bert_tf.pretraining.survey import Lengths

ONE_HOST, SECOND_HOST = tf.distribute.InputContext(1, 0, 2), tf.distribute.InputContext(2, 1, 2)
WIDTH, LAYOUT = 8, BatchLayout(2, 1, 64)  # Four steps of one host to a chunk.


def write_shards(folder, count, size):
    """Records of 2 to 8 tokens, which all have the record's number, from 1."""
    paths, numbers = [str(folder / f"shard{n}") for n in range(count)], itertools.count(1)
    masks = {"masked_lm_positions": [1], "masked_lm_weights": [1.0], "next_sentence_labels": [0]}
    for path in paths:
        with writing(path) as write:
            for number in itertools.islice(numbers, size):
                mask = [int(n < 2 + number % 7) for n in range(WIDTH)]
                ids = {"input_ids": [number * m for m in mask], "masked_lm_ids": [number]}
                write(serialize({"input_mask": mask, "segment_ids": mask, **ids, **masks}))
    return paths


@pytest.fixture(scope="module")
def stream(tmp_path_factory):
    paths = write_shards(tmp_path_factory.mktemp("shards"), 3, 256)
    return Stream(paths, Lengths(WIDTH, 1), LAYOUT, masking.swap_sentences, seed=1)


def batches(stream, first_step, count, pack=False, context=ONE_HOST):
    found = stream.for_training(first_step, pack, context).take(count).as_numpy_iterator()
    return [{name: value.tolist() for name, value in batch.items()} for batch in found]


def numbers(found):
    return np.ravel([batch["masked_lm_ids"] for batch in found])


def test_each_pass_is_a_new_shuffle_of_every_record(stream):
    first, second = numbers(batches(stream, 0, 24)).reshape(2, -1)
    assert sorted(first) == sorted(second) == list(range(1, 769))
    assert np.mean(first == second) < 0.02
    assert 300 < first[:64].mean() < 470
    assert numbers(batches(dataclasses.replace(stream, seed=2), 0, 1))[0] != first[0]


def test_packing_drops_no_record(stream):
    found = batches(stream, 0, 24, pack=True)
    weights = np.ravel([batch["masked_lm_weights"] for batch in found])
    first_pass = collections.Counter(numbers(found)[weights > 0][:768])
    assert sorted(first_pass.elements()) == list(range(1, 769))


@pytest.mark.parametrize("pack", [False, True])
def test_a_stream_resumes_where_it_was_and_hosts_share_it(stream, pack):
    whole = batches(stream, 0, 14, pack)
    assert batches(stream, 5, 4, pack) == whole[10:]
    shared = batches(stream, 5, 2, pack, SECOND_HOST)
    if not pack:  # Packed records are prepared with the host's own seed.
        assert shared == whole[11::2]
    assert numbers(shared).tolist() == numbers(whole[11::2]).tolist()


def test_with_enough_files_a_host_opens_only_its_own(stream):
    own = dataclasses.replace(stream, paths=["missing", stream.paths[0]])
    assert set(numbers(batches(own, 0, 4, context=SECOND_HOST))) == set(range(1, 257))


def with_bookmarks(stream, folder, chunks_apart, checkpoint_steps):
    tokens = chunks_apart * 512 * WIDTH
    bookmarks = Bookmarks(str(folder), "", checkpoint_steps, tokens_apart=tokens)
    return dataclasses.replace(stream, bookmarks=bookmarks)


@pytest.mark.parametrize(
    ("pack", "singly", "context"),
    [
        (False, False, SECOND_HOST),
        pytest.param(True, False, ONE_HOST, marks=pytest.mark.slow),
        pytest.param(False, True, ONE_HOST, marks=pytest.mark.slow),
    ],
)
def test_a_bookmark_leads_to_the_same_batches(stream, tmp_path, caplog, pack, singly, context):
    plain = dataclasses.replace(stream, shuffles_singly=singly)
    marked, each_step = with_bookmarks(plain, tmp_path, 8, 40), 2 // context.num_input_pipelines
    whole = batches(plain, 0, 90 * each_step, pack, context)
    assert batches(marked, 0, 75 * each_step, pack, context) == whole[: 75 * each_step]
    assert batches(marked, 70, 20 * each_step, pack, context) == whole[70 * each_step :]
    assert "no bookmark" not in caplog.text


@pytest.mark.slow
def test_resuming_does_not_read_the_earlier_records(tmp_path):
    """They are spoilt before it resumes, from the last checkpoint of a run that read on."""
    (path,) = write_shards(tmp_path, 1, 120_000)
    plain = Stream([path], Lengths(WIDTH, 1), LAYOUT, masking.swap_sentences, seed=1)
    marked = with_bookmarks(plain, tmp_path / "bookmarks", 10, 200)
    expected = batches(plain, 400, 2)
    next(iter(marked.for_training(0, False, ONE_HOST).skip(2 * 599)))
    with open(path, "r+b") as file:
        file.write(b"spoilt" * 1000)
    assert batches(marked, 400, 2) == expected
    assert len(list((tmp_path / "bookmarks").glob("*.index"))) == 3
    with pytest.raises(tf.errors.DataLossError):
        batches(plain, 400, 2)


@pytest.mark.slow
def test_a_damaged_or_foreign_bookmark_is_ignored_and_replaced(stream, tmp_path, caplog):
    def resumes_by_bookmark(stream):
        caplog.clear()
        marked = with_bookmarks(stream, tmp_path, 8, 40)
        assert batches(marked, 50, 2) == batches(stream, 50, 2)
        return "no bookmark" not in caplog.text

    assert [resumes_by_bookmark(stream) for _ in range(2)] == [False, True]
    for data in tmp_path.glob("*.data-*"):
        data.write_bytes(data.read_bytes()[:-100])
    assert not resumes_by_bookmark(stream)
    assert not resumes_by_bookmark(dataclasses.replace(stream, seed=2))


@settings(max_examples=15)
@given(st.lists(st.integers(1, 12), min_size=12, max_size=12))
def test_dealt_rows_are_what_packing_each_row_gives(lengths):
    mask = (np.arange(12) < np.array(lengths)[:, None]).astype(np.int32)
    ids = np.arange(1, mask.size + 1, dtype=np.int32).reshape(mask.shape) * mask
    records = {"input_ids": ids, "input_mask": mask, "segment_ids": ids % 2}
    records |= {"number": np.arange(12), "x_weights": np.ones(12, np.float32)}
    dealt = rows.deal({n: tf.reshape(v, [2, 6, *v.shape[1:]]) for n, v in records.items()})
    members, real = dealt["number"].numpy(), dealt["x_weights"].numpy() > 0
    assert sorted(members[real]) == list(range(12))

    expected = {name: value[members] for name, value in records.items()}
    expected["input_mask"] *= real[..., None]
    expected = packing.pack({n: tf.constant(v) for n, v in expected.items()}, (1, 12))
    expected["places"] += 12 * np.arange(len(members))[:, None, None]
    found = rows.as_batch(dealt, BatchLayout(1, 1, len(members)))
    for name in ("input_ids", "input_mask", "segment_ids", "position_ids", "places", "is_real"):
        np.testing.assert_array_equal(np.ravel(found[name]), np.ravel(expected[name]), name)
