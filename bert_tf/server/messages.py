"""TF Serving's protocol buffers, as far as they are used. Its own classes import TensorFlow."""

import re
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

_ENUMS = {
    "DataType": "DT_INVALID 0, DT_FLOAT 1, DT_DOUBLE 2, DT_INT32 3, DT_UINT8 4, DT_INT16 5, "
    "DT_INT8 6, DT_STRING 7, DT_INT64 9, DT_BOOL 10, DT_UINT16 17, DT_UINT32 22, DT_UINT64 23",
    "State": "UNKNOWN 0, AVAILABLE 30",
    "Code": "OK 0",
    "ModelType": "MODEL_TYPE_UNSPECIFIED 0, TENSORFLOW 1, OTHER 2",
}
# A field is its type, name and number. A map's keys are strings. A message has at most one oneof.
_MESSAGES = {
    "Int64Value": "int64 value 1",
    "Any": "string type_url 1, bytes value 2",
    "BytesList": "repeated bytes value 1",
    "FloatList": "repeated float value 1",
    "Int64List": "repeated int64 value 1",
    "Feature": "oneof BytesList bytes_list 1, oneof FloatList float_list 2, "
    "oneof Int64List int64_list 3",
    "Features": "map Feature feature 1",
    "Example": "Features features 1",
    "Dim": "int64 size 1, string name 2",
    "TensorShapeProto": "repeated Dim dim 2, bool unknown_rank 3",
    "TensorProto": "DataType dtype 1, TensorShapeProto tensor_shape 2, bytes tensor_content 4, "
    "repeated float float_val 5, repeated double double_val 6, repeated int32 int_val 7, "
    "repeated bytes string_val 8, repeated int64 int64_val 10, repeated bool bool_val 11, "
    "repeated uint32 uint32_val 16, repeated uint64 uint64_val 17",
    "ModelSpec": "string name 1, oneof Int64Value version 2, string signature_name 3, "
    "oneof string version_label 4",
    "PredictRequest": "ModelSpec model_spec 1, map TensorProto inputs 2, "
    "repeated string output_filter 3",
    "PredictResponse": "map TensorProto outputs 1, ModelSpec model_spec 2",
    "ExampleList": "repeated Example examples 1",
    "ExampleListWithContext": "repeated Example examples 1, Example context 2",
    "Input": "oneof ExampleList example_list 1, "
    "oneof ExampleListWithContext example_list_with_context 2",
    "ClassificationRequest": "ModelSpec model_spec 1, Input input 2",
    "Class": "string label 1, float score 2",
    "Classifications": "repeated Class classes 1",
    "ClassificationResult": "repeated Classifications classifications 1",
    "ClassificationResponse": "ClassificationResult result 1, ModelSpec model_spec 2",
    "RegressionRequest": "ModelSpec model_spec 1, Input input 2",
    "Regression": "float value 1",
    "RegressionResult": "repeated Regression regressions 1",
    "RegressionResponse": "RegressionResult result 1, ModelSpec model_spec 2",
    "TensorInfo": "oneof string name 1, DataType dtype 2, TensorShapeProto tensor_shape 3",
    "SignatureDef": "map TensorInfo inputs 1, map TensorInfo outputs 2, string method_name 3, "
    "map TensorProto defaults 4",
    "SignatureDefMap": "map SignatureDef signature_def 1",
    "GetModelMetadataRequest": "ModelSpec model_spec 1, repeated string metadata_field 2",
    "GetModelMetadataResponse": "ModelSpec model_spec 1, map Any metadata 2",
    "GetModelStatusRequest": "ModelSpec model_spec 1",
    "StatusProto": "Code error_code 1, string error_message 2",
    "ModelVersionStatus": "int64 version 1, State state 2, StatusProto status 3",
    "GetModelStatusResponse": "repeated ModelVersionStatus model_version_status 1",
    "Latest": "uint32 num_versions 1",
    "All": "",
    "Specific": "repeated int64 versions 1",
    "ServableVersionPolicy": "oneof Latest latest 100, oneof All all 101, "
    "oneof Specific specific 102",
    "LogCollectorConfig": "string type 1, string filename_prefix 2",
    "SamplingConfig": "double sampling_rate 1, int32 attributes 2",
    "LoggingConfig": "LogCollectorConfig log_collector_config 1, SamplingConfig sampling_config 2",
    "VersionLabel": "string key 1, int64 value 2",  # As a map, one key could come twice unseen.
    "ModelConfig": "string name 1, string base_path 2, ModelType model_type 3, "
    "string model_platform 4, LoggingConfig logging_config 6, "
    "ServableVersionPolicy model_version_policy 7, repeated VersionLabel version_labels 8",
    "ModelConfigList": "repeated ModelConfig config 1",
    "ModelServerConfig": "ModelConfigList model_config_list 1",
}
_FIELD = re.compile(r"(?:(repeated|oneof|map) )?(\w+) (\w+) (\d+)")


def _add_field(message: Any, rule: str, type_name: str, name: str, number: str) -> None:
    if rule == "map":
        entry = message.nested_type.add(name=f"{name.title().replace('_', '')}Entry")
        entry.options.map_entry = True
        _add_field(entry, "", "string", "key", "1")
        _add_field(entry, "", type_name, "value", "2")
        type_name = entry.name
    field = message.field.add(name=name, number=int(number))
    field.label = field.LABEL_REPEATED if rule in ("repeated", "map") else field.LABEL_OPTIONAL
    if type_name[0].islower():
        field.type = field.Type.Value(f"TYPE_{type_name.upper()}")
    else:
        field.type = field.TYPE_ENUM if type_name in _ENUMS else field.TYPE_MESSAGE
        field.type_name = type_name
    if rule == "oneof":
        if not message.oneof_decl:
            message.oneof_decl.add(name="kind")
        field.oneof_index = 0


def _pool() -> descriptor_pool.DescriptorPool:
    file = descriptor_pb2.FileDescriptorProto(name="serving.proto", syntax="proto3")
    for name, values in _ENUMS.items():
        enum = file.enum_type.add(name=name)
        for value, number in map(str.split, values.split(",")):
            enum.value.add(name=value, number=int(number))
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for field in _FIELD.findall(fields):
            _add_field(message, *field)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return pool


_POOL = _pool()
DATA_TYPES = _POOL.FindEnumTypeByName("DataType")


def message(name: str) -> Any:
    """Its class."""
    return message_factory.GetMessageClass(_POOL.FindMessageTypeByName(name))
