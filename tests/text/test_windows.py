import itertools

import numpy as np
import tensorflow as tf

from bert_tf.text import windows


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
