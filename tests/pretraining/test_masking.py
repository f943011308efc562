import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from bert_tf.pretraining import masking
from bert_tf.pretraining.survey import Lengths, MarkerIds, parse
from tests.support import MICRO

RECORDS, LENGTHS = str(MICRO / "records.tfrecord"), Lengths(48, 7)


@pytest.fixture(scope="module")
def batch():
    return parse(next(iter(tf.data.TFRecordDataset(RECORDS).batch(1000))), LENGTHS, with_words=True)


def unmask(batch):
    """The plain ids, and which of them are to be predicted."""
    ids, chosen = batch["input_ids"].numpy(), np.zeros(batch["input_ids"].shape, bool)
    rows, slots = np.nonzero(batch["masked_lm_weights"])
    columns = batch["masked_lm_positions"].numpy()[rows, slots]
    ids[rows, columns], chosen[rows, columns] = batch["masked_lm_ids"].numpy()[rows, slots], True
    return ids, chosen


@settings(max_examples=15)
@given(st.integers(0, 2**31 - 1), st.booleans())
def test_fresh_masks_hide_the_same_text_within_the_budget(
    batch, micro_tokenizer, seed, whole_words
):
    vocabulary = micro_tokenizer.vocabulary
    suffixes = vocabulary.continues if whole_words else ()
    fresh = masking.mask_afresh(batch, [seed, 0], MarkerIds.of(vocabulary), 0.15, 7, suffixes)
    (ids, before), (same_ids, chosen) = unmask(batch), unmask(fresh)
    np.testing.assert_array_equal(same_ids, ids)
    assert np.mean(before[chosen]) < 0.25
    assert not np.isin(ids[chosen], [0, 3, 4]).any()
    shown = fresh["input_ids"].numpy()[chosen]
    assert np.mean(shown == 5) == pytest.approx(0.8, abs=0.05)
    assert np.mean(shown == ids[chosen]) == pytest.approx(0.1, abs=0.04)
    assert set(before.sum(axis=1) - chosen.sum(axis=1)) <= (set(range(7)) if whole_words else {0})
    is_suffix = np.char.startswith(np.array(vocabulary.pieces)[ids], "##")
    follows = is_suffix[:, 1:] & ~np.isin(ids[:, :-1], [3, 4])
    assert np.array_equal(chosen[:, 1:][follows], chosen[:, :-1][follows]) == whole_words


def test_fresh_masks_follow_the_records_own_words(batch, micro_tokenizer):
    in_twos = batch | {"continues_word": tf.zeros_like(batch["input_ids"]) + tf.range(48) % 2}
    vocabulary = micro_tokenizer.vocabulary
    markers = MarkerIds.of(vocabulary)
    _, chosen = unmask(masking.mask_afresh(in_twos, [1, 2], markers, 0.15, 7, vocabulary.continues))
    real = ~np.isin(unmask(batch)[0], [0, 3, 4])
    whole = real[:, ::2] & real[:, 1::2]
    assert chosen.any()
    np.testing.assert_array_equal(chosen[:, ::2][whole], chosen[:, 1::2][whole])


def test_swapping_moves_texts_with_their_masks(batch):
    swapped = masking.swap_sentences(batch, [3, 4])
    labels, weights = (swapped[f"next_sentence_{name}"].numpy() for name in ("labels", "weights"))
    np.testing.assert_array_equal(weights, 1 - batch["next_sentence_labels"])
    assert 0.3 < labels.sum() / weights.sum() < 0.7

    def texts(batch, row):
        ids, real = unmask(batch)[0][row, 1:], batch["input_mask"][row, 1:] > 0
        return [ids[real & (batch["segment_ids"][row, 1:] == n)].tolist() for n in (0, 1)]

    for row, label in enumerate(labels[:60]):
        assert texts(swapped, row) == texts(batch, row)[:: -1 if label else 1]
