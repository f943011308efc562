import hypothesis
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from tensorflow_serving.apis import (
    classification_pb2,
    get_model_metadata_pb2,
    get_model_status_pb2,
    predict_pb2,
    regression_pb2,
)
from tensorflow_serving.config import model_server_config_pb2

from bert_tf import UserError
from bert_tf.inference.signatures import TEXTS, Spec
from bert_tf.server import messages, tensors

MODULES = classification_pb2, get_model_metadata_pb2, get_model_status_pb2, predict_pb2
MODULES += regression_pb2, model_server_config_pb2
TYPES = "float32 float64 int8 int16 int32 int64 uint8 uint16 uint32 uint64 bool"
Tensor = messages.message("TensorProto")


def compare(ours, theirs):
    """Gives the names of the messages that it has compared."""
    names = {ours.name}
    for field in ours.fields:
        other = theirs.fields_by_name[field.name]
        for fact in ("number", "type", "is_repeated", "has_presence"):
            assert getattr(field, fact) == getattr(other, fact), field.full_name
        if field.message_type:
            names |= compare(field.message_type, other.message_type)
        for value in field.enum_type.values if field.enum_type else ():
            assert other.enum_type.values_by_name[value.name].number == value.number
    return names


def test_every_field_is_tf_servings():
    compared = set()
    for module in MODULES:
        for name, theirs in module.DESCRIPTOR.message_types_by_name.items():
            if name in messages._MESSAGES:
                compared |= compare(messages.message(name).DESCRIPTOR, theirs)
    assert compared >= messages._MESSAGES.keys()


@hypothesis.given(
    arrays.arrays(st.sampled_from(TYPES.split()), arrays.array_shapes(min_dims=0, max_side=3))
)
def test_a_tensor_is_read_and_written_as_tensorflow_does(array):
    written = Tensor()
    tensors.write(array, written)
    theirs = tf.make_tensor_proto(array)
    found = [tf.make_ndarray(type(theirs).FromString(written.SerializeToString()))]
    for given in (written, Tensor.FromString(theirs.SerializeToString())):
        found.append(tensors.read(given, "x", Spec(array.dtype, None), 100))
    for one in found:
        np.testing.assert_array_equal(one, array, strict=True)


def test_a_short_tensor_is_filled_up_but_not_without_end():
    def read(size, text=b"ab\0"):
        shape = {"dim": [{"size": size}]}
        tensor = Tensor(dtype="DT_STRING", tensor_shape=shape, string_val=[b"", text])
        return tensors.read(tensor, "text", TEXTS, 100).tolist()

    assert read(3) == [b"", b"ab\0", b"ab\0"]
    for size, text, cause in ((1, b"", "2 values"), (10**15, b"", "over"), (3, b"a" * 100, "over")):
        with pytest.raises(UserError, match=cause):
            read(size, text)
