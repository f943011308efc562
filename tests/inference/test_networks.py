import hypothesis
import numpy as np
from hypothesis import strategies as st

from bert_tf.inference.networks import batches_by_length, gather


@hypothesis.given(st.lists(st.integers(1, 40), min_size=1), st.integers(1, 9), st.integers(1, 99))
def test_batches_keep_their_limits_and_rows_come_back_in_order(lengths, size, tokens):
    lengths = np.array(lengths)
    batches = batches_by_length(lengths, size, tokens)
    for rows in batches:
        assert len(rows) <= size
        assert len(rows) == 1 or len(rows) * lengths[rows].max() <= tokens
    assert sum(map(len, batches)) == len(lengths)
    found = gather(lambda rows: {"row": rows}, batches, len(lengths))
    assert found["row"].tolist() == list(range(len(lengths)))
