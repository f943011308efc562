import itertools

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from bert_tf.text import passages, windows
from bert_tf.text.pieces import with_offsets


def test_truncation_equals_dropping_one_piece_at_a_time():
    def original(a, b, limit):
        while a + b > limit - (3 if had_second else 2):
            a, b = (a - 1, b) if a > b else (a, b - 1)
        return a, b

    lengths = np.array(list(itertools.product(range(14), repeat=2)))
    for limit in range(5, 20):
        kept = np.transpose(windows.kept_lengths(*map(tf.constant, lengths.T), limit))
        for (a, b), found in zip(lengths, kept, strict=True):
            had_second = b > 0
            assert tuple(found) == original(a, b, limit)


def test_an_empty_second_text_has_no_separator(micro_tokenizer):
    first, second = tf.ragged.constant([[20], [21]]), tf.ragged.constant([[30], []])
    batch = windows.pad(windows.join(first, second, micro_tokenizer.vocabulary), 6)
    assert batch["input_ids"].numpy().tolist() == [[3, 20, 4, 30, 4, 0], [3, 21, 4, 0, 0, 0]]
    assert batch["segment_ids"].numpy().tolist() == [[0, 0, 0, 1, 1, 0], [0] * 6]
    assert batch["input_mask"].numpy().tolist() == [[1] * 5 + [0], [1] * 3 + [0] * 3]


@pytest.mark.parametrize(
    ("truncation", "expected"),
    [
        ("head", [range(8)]),
        ("tail", [range(7, 15)]),
        ("head_tail", [[0, 1, *range(9, 15)]]),
        ("sliding", [range(8), range(6, 14), range(7, 15)]),
    ],
)
def test_what_is_kept_of_a_long_text(truncation, expected):
    texts = tf.ragged.constant([[], list(range(15)), [20]])
    first, _, example = windows.cut(texts, texts[:, :0], 10, truncation)
    assert first.to_list() == [[], *map(list, expected), [20]]
    assert example.numpy().tolist() == [0, *[1] * len(expected), 2]


@settings(max_examples=30)
@given(st.integers(0, 60), st.integers(0, 60), st.integers(5, 30))
def test_sliding_windows_fit_and_hold_every_piece_of_both_texts(a, b, limit):
    texts = [tf.ragged.range([0], [length]) for length in (a, b)]
    first, second, _ = windows.cut(*texts, limit, "sliding")
    assert max(first.row_lengths() + second.row_lengths()) + 2 + (b > 0) <= limit
    assert (set(first.values.numpy()), set(second.values.numpy())) == ({*range(a)}, {*range(b)})


@settings(max_examples=30)
@given(st.lists(st.integers(0, 50), min_size=1, max_size=3), st.integers(6, 20), st.integers(1, 20))
def test_each_piece_of_a_passage_is_owned_by_one_window(micro_tokenizer, lengths, limit, stride):
    texts = ["b " * length for length in lengths]
    passage, question = with_offsets(micro_tokenizer, texts), tf.ragged.constant([[9]] * len(texts))
    found = passages.slide(question, passage, limit, stride, micro_tokenizer.vocabulary)
    assert max(found["input_ids"].row_lengths()) <= limit
    owned = tf.boolean_mask(found["starts"].values, found["owned"].values > 0)
    assert owned.numpy().tolist() == [2 * n for length in lengths for n in range(length)]
