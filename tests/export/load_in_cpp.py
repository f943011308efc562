"""Loads an export with the C++ loader that TF Serving uses, and prints one text's probabilities.

Usage: load_in_cpp.py VERSION_DIR INPUT_OP OUTPUT_OP OUTPUT_INDEX TEXT. It never imports tensorflow.
"""

import ctypes
import importlib.util
import json
import sys
from ctypes import byref, c_char_p, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path

TF_STRING, TSTRING_BYTES = 7, 24


class Port(ctypes.Structure):
    _fields_ = [("operation", c_void_p), ("index", c_int)]


def home(package):
    return Path(importlib.util.find_spec(package).origin).parent


def call(name, *arguments):
    function = getattr(library if hasattr(library, name) else framework, name)
    function.restype = c_void_p
    return c_void_p(function(*arguments))


def checked(name, *arguments):
    result = call(name, *arguments, status)
    if message := ctypes.string_at(call("TF_Message", status)):
        sys.exit(f"{name}: {message.decode()}")
    return result


folder, input_op, output_op, output_index, text = (value.encode() for value in sys.argv[1:])
framework = ctypes.CDLL(home("tensorflow") / "libtensorflow_framework.so.2", ctypes.RTLD_GLOBAL)
library = ctypes.CDLL(home("tensorflow") / "libtensorflow_cc.so.2", ctypes.RTLD_GLOBAL)
status, graph = call("TF_NewStatus"), call("TF_NewGraph")
for ops in ("_normalize_ops.so", "_wordpiece_tokenizer.so"):
    checked("TF_LoadLibrary", bytes(home("tensorflow_text") / "python/ops" / ops))
tags, options = (c_char_p * 1)(b"serve"), call("TF_NewSessionOptions")
session = checked("TF_LoadSessionFromSavedModel", options, None, folder, tags, 1, graph, None)

tensor = call("TF_AllocateTensor", TF_STRING, (c_int64 * 1)(1), 1, c_size_t(TSTRING_BYTES))
call("TF_StringInit", call("TF_TensorData", tensor))
call("TF_StringCopy", call("TF_TensorData", tensor), text, c_size_t(len(text)))
source = Port(call("TF_GraphOperationByName", graph, input_op), 0)
target = Port(call("TF_GraphOperationByName", graph, output_op), int(output_index))
result = c_void_p()
feeds, fetches = (byref(source), byref(tensor), 1), (byref(target), byref(result), 1)
checked("TF_SessionRun", session, None, *feeds, *fetches, None, 0, None)
floats = ctypes.c_float * call("TF_TensorElementCount", result).value
print(json.dumps(list(floats.from_address(call("TF_TensorData", result).value))))
