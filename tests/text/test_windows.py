import itertools

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from bert_tf.export.ops.windows import kept_lengths
from bert_tf.readers.example import Example
from bert_tf.tasks.encoding import tokenize
from bert_tf.text import windows
from bert_tf.text.ragged import Ragged


def test_truncation_equals_dropping_one_token_at_a_time():
    def original(a, b, limit):
        room = limit - (3 if b else 2)
        while a + b > room:
            a, b = (a - 1, b) if a > b else (a, b - 1)
        return a, b

    lengths = np.array(list(itertools.product(range(14), repeat=2)))
    for limit in range(5, 20):
        in_ops = np.transpose(kept_lengths(*map(tf.constant, lengths.T), limit))
        for (a, b), found in zip(lengths, in_ops, strict=True):
            (texts,) = windows.cut([1] * a, [2] * b, limit)
            assert tuple(map(len, texts)) == tuple(found) == original(a, b, limit)


def test_an_empty_second_text_has_no_separator(micro_tokenizer):
    texts = ([20], [30]), ([21], [])
    joined = ([windows.join(*pair, micro_tokenizer.vocabulary)] for pair in texts)
    batch = windows.pad(windows.stack(joined), 6)
    assert batch["input_ids"].tolist() == [[3, 20, 4, 30, 4, 0], [3, 21, 4, 0, 0, 0]]
    assert batch["segment_ids"].tolist() == [[0, 0, 0, 1, 1, 0], [0] * 6]
    assert batch["input_mask"].tolist() == [[1] * 5 + [0], [1] * 3 + [0] * 3]


@pytest.mark.parametrize(
    ("truncation", "expected"),
    [
        ("head", [range(8)]),
        ("tail", [range(7, 15)]),
        ("head_tail", [[0, 1, *range(9, 15)]]),
        ("sliding", [range(8), range(6, 14), range(7, 15)]),
    ],
)
def test_what_is_kept_of_a_long_text(truncation, expected, micro_tokenizer):
    parts = [windows.cut(ids, [], 10, truncation) for ids in ([], list(range(15)), [20])]
    assert [first for own in parts for first, _ in own] == [[], *map(list, expected), [20]]
    joined = ([windows.join(*pair, micro_tokenizer.vocabulary) for pair in own] for own in parts)
    assert windows.stack(joined)["example"].tolist() == [0, *[1] * len(expected), 2]


@settings(max_examples=30)
@given(st.integers(0, 60), st.integers(0, 60), st.integers(5, 30))
def test_sliding_windows_fit_and_hold_every_token_of_both_texts(a, b, limit):
    parts = windows.cut(list(range(a)), list(range(b)), limit, "sliding")
    assert max(len(first + second) for first, second in parts) + 2 + (b > 0) <= limit
    held = [set(itertools.chain(*side)) for side in zip(*parts, strict=True)]
    assert held == [{*range(a)}, {*range(b)}]


@settings(max_examples=30)
@given(st.lists(st.integers(0, 50), min_size=1, max_size=3), st.integers(6, 20), st.integers(1, 20))
def test_each_token_of_a_passage_is_owned_by_one_window(micro_tokenizer, lengths, limit, stride):
    examples = [Example("b " * length) for length in lengths]
    found = windows.stack(
        windows.slide([9], passage, limit, stride, micro_tokenizer.vocabulary)
        for passage, _ in tokenize(micro_tokenizer, examples, with_offsets=True)
    )
    assert max(found["input_ids"].lengths) <= limit
    owned = found["starts"].values[found["owned"].values > 0]
    assert owned.tolist() == [2 * n for length in lengths for n in range(length)]


@given(st.lists(st.lists(st.integers(1, 9), max_size=4), min_size=1, max_size=5), st.data())
def test_ragged_rows_behave_as_lists_do(rows, data):
    values = np.array([value for row in rows for value in row], np.int32)
    ragged = Ragged.from_lengths(values, np.array(list(map(len, rows))))
    chosen = data.draw(st.lists(st.integers(0, len(rows) - 1), min_size=1, max_size=6))
    assert [row.tolist() for row in ragged[chosen]] == [rows[number] for number in chosen]
    assert [row.tolist() for row in Ragged.concatenate([ragged[1:], ragged])] == rows[1:] + rows
    assert ragged.padded(4).tolist() == [row + [0] * (4 - len(row)) for row in rows]
