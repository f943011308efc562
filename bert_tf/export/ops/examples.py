"""Reads `tf.Example`s one by one. `tf.io.parse_example` would fail them all for one bad row."""

from collections.abc import Mapping

import tensorflow as tf
from google.protobuf import descriptor_pb2

_Field = descriptor_pb2.FieldDescriptorProto
# An example is messages within messages, so three kinds describe it all.
_KINDS = {
    tf.string: (_Field.TYPE_BYTES, 3),  # The type of the fields, and their count.
    tf.float32: (_Field.TYPE_FLOAT, 1),
    tf.int64: (_Field.TYPE_INT64, 1),
}
_LISTS = {tf.string: 1, tf.float32: 2, tf.int64: 3}  # The field of a feature that holds each.


def parse(
    serialized: tf.Tensor, specs: Mapping[str, tf.TensorSpec]
) -> tuple[dict[str, tf.Tensor], tf.Tensor]:
    """One string or some floats for each name, and whether each example has all of them."""
    entries, _ = _field(_part(serialized, 1), 1)
    keys, features = _part(entries, 1), _part(entries, 2)
    features = tf.pad(features, [[0, 0], [1, 0]], constant_values="")  # For a missing one.
    values, is_good = {}, tf.ones_like(serialized, tf.bool)
    for name, spec in specs.items():
        places = tf.where(keys == name, tf.range(1, tf.shape(features)[1]), 0)
        feature = tf.gather(features, tf.reduce_max(places, 1), batch_dims=1)  # The last wins.
        if spec.dtype == tf.string:
            texts, count = _list(feature, tf.string)
            values[name], has_it = texts[:, 0], count == 1
        else:
            values[name], has_it = _numbers(feature, spec.shape[1])
        is_good &= has_it
    return values, is_good


def _numbers(feature: tf.Tensor, size: int) -> tuple[tf.Tensor, tf.Tensor]:
    """TF Serving makes integers of numbers that JSON writes without a point."""
    total, count = tf.zeros([1, size]), 0
    for dtype in (tf.float32, tf.int64):
        values, found = _list(feature, dtype)
        total += tf.pad(tf.cast(values, tf.float32), [[0, 0], [0, size]])[:, :size]
        count += found
    return tf.ensure_shape(total, [None, size]), count == size


def _list(feature: tf.Tensor, dtype: tf.DType) -> tuple[tf.Tensor, tf.Tensor]:
    return _field(_part(feature, _LISTS[dtype]), 1, dtype)


def _part(messages: tf.Tensor, number: int) -> tf.Tensor:
    """A field that holds a message. It may come in pieces, as a request's context does."""
    return tf.strings.reduce_join(_field(messages, number)[0], axis=-1)


def _field(
    messages: tf.Tensor, number: int, dtype: tf.DType = tf.string
) -> tuple[tf.Tensor, tf.Tensor]:
    """Its values along a new last axis, padded to at least one, and their count."""
    files = descriptor_pb2.FileDescriptorSet()
    fields = files.file.add(name="fields.proto").message_type.add(name="Fields").field
    field_type, count = _KINDS[dtype]
    for own in range(1, count + 1):
        fields.add(name=f"field_{own}", number=own, type=field_type, label=_Field.LABEL_REPEATED)
    source = b"bytes://" + files.SerializeToString()
    sizes, (values,) = tf.io.decode_proto(messages, "Fields", [f"field_{number}"], [dtype], source)
    return values, sizes[..., 0]
