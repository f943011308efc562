import hypothesis
import tensorflow as tf
from hypothesis import strategies as st

from bert_tf.server import tf_example

VALUES = st.one_of(
    st.tuples(st.just("bytes_list"), st.lists(st.binary(), min_size=1)),
    st.tuples(st.just("float_list"), st.lists(st.floats(width=32, allow_nan=False), min_size=1)),
    st.tuples(st.just("int64_list"), st.lists(st.integers(-(2**63), 2**63 - 1), min_size=1)),
)


@hypothesis.given(st.dictionaries(st.text(), VALUES, min_size=1, max_size=4))
def test_the_message_is_tensorflows(features):
    ours, theirs = tf_example.TfExample(), tf.train.Example()
    for example in (ours, theirs):
        for name, (kind, values) in features.items():
            getattr(example.features.feature[name], kind).value.extend(values)
    assert tf.train.Example.FromString(ours.SerializeToString()) == theirs
    assert tf_example.TfExample.FromString(theirs.SerializeToString()) == ours
    assert tf_example.is_serialized(theirs.SerializeToString())
