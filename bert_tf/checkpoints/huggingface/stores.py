"""The files in which transformers keeps weights, each read under the names that PyTorch has."""

import functools
import os
import re
import tempfile
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np
import safetensors

from bert_tf import storage
from bert_tf.checkpoints.tensors import Readers, damaged, transposed

SAFETENSORS = "model.safetensors"
_INDEX = ".index.json"  # It lists the shards of a large file.
# By preference.
WEIGHT_FILES = tuple(
    name + ending
    for name in (SAFETENSORS, "pytorch_model.bin", "tf_model.h5")
    for ending in ("", _INDEX)
)
ADAPTER_CONFIG = "adapter_config.json"
ADAPTER_FILES = ("adapter_model.safetensors", "adapter_model.bin")
ENDINGS = (".safetensors", ".bin", ".pt", ".pth", _INDEX)
_KERAS_MODEL = r"^(.*/)?tf_?\w+/"  # As in tf_bert_for_masked_lm/.
_FLOATS = ("F64", "F32", "F16", "BF16")


def find(folder: str, choices: tuple[str, ...] = WEIGHT_FILES) -> str | None:
    names = storage.names_in(folder)
    return next((os.path.join(folder, name) for name in choices if name in names), None)


def needed(names: Collection[str], choices: tuple[str, ...] = WEIGHT_FILES) -> list[str]:
    """Of the names in a folder, the file that `find` would choose, and its shards."""
    chosen = next((name for name in choices if name in names), None)
    if not (chosen and chosen.endswith(_INDEX)):
        return [chosen] if chosen else []
    stem, ending = os.path.splitext(chosen.removesuffix(_INDEX))
    return [chosen, *(name for name in names if re.fullmatch(rf"{stem}-\d+-of-\d+{ending}", name))]


def read(path: str) -> Readers:
    """The floating-point tensors, in float32."""
    return _shards(path) if path.endswith(_INDEX) else _one_file(path)


def _one_file(path: str) -> Readers:
    # h5py and ml_dtypes are slow to import.
    if path.endswith(".safetensors"):
        return _Safetensors(path).readers()
    if path.endswith((".h5", ".hdf5")):
        from bert_tf.checkpoints.tf2 import h5_files

        return from_keras(h5_files.read(path))
    from bert_tf.checkpoints.huggingface import torch_files

    return torch_files.read(path)


def _shards(index: str) -> Readers:
    files = storage.read_json(index).get("weight_map")
    if not isinstance(files, dict):
        raise damaged(index)
    readers: Readers = {}
    for name in sorted({os.path.basename(str(name)) for name in files.values()}):
        readers |= _one_file(os.path.join(os.path.dirname(index), name))
    return readers


def from_keras(variables: Readers) -> Readers:
    """Renames the variables of transformers' TensorFlow classes."""
    readers = {}
    has_model = any(re.match(_KERAS_MODEL, name) for name in variables)
    for name, reader in variables.items():
        if has_model and not re.match(_KERAS_MODEL, name):
            name = f"added/{name}"  # A user's own layer, whatever it is called.
        # `mlm___cls` is TensorFlow's name and then PyTorch's. `layer_._0` is an item of a list.
        name = re.sub(f"{_KERAS_MODEL}|[^/]*___", "", name).replace("_._", "/")
        renamed = re.sub(r"/(kernel|gamma|embeddings)$", "/weight", name).replace("/beta", "/bias")
        readers[renamed.replace("/", ".")] = (
            transposed(reader) if name.endswith("/kernel") else reader
        )
    if "predictions.decoder.bias" in readers:  # ALBERT keeps two, and here it adds this one.
        readers["predictions.bias"] = readers.pop("predictions.decoder.bias")
    return readers


class _Safetensors:
    def __init__(self, path: str) -> None:
        self._path = self._local = path
        if storage.is_remote(path):
            self._scratch = tempfile.TemporaryDirectory()
            self._local = os.path.join(self._scratch.name, SAFETENSORS)
            Path(self._local).write_bytes(storage.read_bytes(path))

    def readers(self) -> Readers:
        with self._open() as file:
            names = [n for n in file.keys() if file.get_slice(n).get_dtype() in _FLOATS]  # noqa: SIM118
        return {name: functools.partial(self._read, name) for name in names}

    def _read(self, name: str) -> np.ndarray:
        with self._open() as file:
            return file.get_tensor(name).astype(np.float32, copy=False)

    def _open(self) -> Any:
        import ml_dtypes  # noqa: F401  (It teaches NumPy bfloat16.)

        try:
            return safetensors.safe_open(self._local, "numpy")
        except (safetensors.SafetensorError, OSError):
            raise damaged(self._path) from None
