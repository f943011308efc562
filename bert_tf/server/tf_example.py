"""The `tf.Example` message for `:classify`. TensorFlow's class would import TensorFlow."""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format
from google.protobuf.message import DecodeError

from bert_tf.errors import UserError

# The messages of tensorflow/core/example/feature.proto and example.proto.
_SCHEMA = """
name: "example.proto"
syntax: "proto3"
message_type {
  name: "BytesList" field { name: "value" number: 1 label: LABEL_REPEATED type: TYPE_BYTES }
}
message_type {
  name: "FloatList" field { name: "value" number: 1 label: LABEL_REPEATED type: TYPE_FLOAT }
}
message_type {
  name: "Int64List" field { name: "value" number: 1 label: LABEL_REPEATED type: TYPE_INT64 }
}
message_type {
  name: "Feature"
  oneof_decl { name: "kind" }
  field { name: "bytes_list" number: 1 type: TYPE_MESSAGE type_name: "BytesList" oneof_index: 0 }
  field { name: "float_list" number: 2 type: TYPE_MESSAGE type_name: "FloatList" oneof_index: 0 }
  field { name: "int64_list" number: 3 type: TYPE_MESSAGE type_name: "Int64List" oneof_index: 0 }
}
message_type {
  name: "Features"
  field {
    name: "feature" number: 1 label: LABEL_REPEATED type: TYPE_MESSAGE type_name: "FeatureEntry"
  }
  nested_type {
    name: "FeatureEntry"
    options { map_entry: true }
    field { name: "key" number: 1 type: TYPE_STRING }
    field { name: "value" number: 2 type: TYPE_MESSAGE type_name: "Feature" }
  }
}
message_type {
  name: "Example" field { name: "features" number: 1 type: TYPE_MESSAGE type_name: "Features" }
}
"""
_POOL = descriptor_pool.DescriptorPool()
_POOL.Add(text_format.Parse(_SCHEMA, descriptor_pb2.FileDescriptorProto()))
TfExample: Any = message_factory.GetMessageClass(_POOL.FindMessageTypeByName("Example"))


def is_serialized(raw: bytes) -> bool:
    # The tags of its first fields rule out nearly every text without parsing it.
    if not (raw.startswith(b"\n") and b"\x12" in raw):
        return False
    try:
        features = TfExample.FromString(raw).features.feature
    except DecodeError:
        return False
    return bool(features) and all(feature.WhichOneof("kind") for feature in features.values())


def text_in(serialized: bytes, name: str) -> bytes:
    try:
        (text,) = TfExample.FromString(serialized).features.feature[name].bytes_list.value
    except (DecodeError, ValueError):
        raise UserError(f"Each example must have one string named '{name}'.") from None
    return text
