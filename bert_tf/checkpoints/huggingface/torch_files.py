"""Reads what `torch.save` wrote, without PyTorch and without running anything.

Such a file is a pickle that describes tensors, beside their bytes. A pickle may call any function,
so only the few names below are let through, and each stands for a function of ours.
"""

import collections
import contextlib
import functools
import io
import math
import pickle
import pickletools
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from typing import IO, Any, NamedTuple

import ml_dtypes
import numpy as np

from bert_tf import storage
from bert_tf.checkpoints.tensors import Readers, damaged
from bert_tf.errors import UserError

_MOST_PICKLE_BYTES = 16 << 20  # It holds only names and shapes.
_MAGIC = 0x1950A86A20F9469CFC6C  # Files from before PyTorch 1.6 start with it.
_FLOATS = {"Double": "<f8", "Float": "<f4", "Half": "<f2", "BFloat16": ml_dtypes.bfloat16}
_INTEGERS = {"Long": "<i8", "Int": "<i4", "Short": "<i2", "Char": "i1", "Byte": "u1", "Bool": "?"}
_WRAPPERS = ("state_dict", "model_state_dict", "model")  # Where training scripts put the weights.


class _Storage(NamedTuple):
    kind: str
    key: str
    length: int

    @property
    def dtype(self) -> np.dtype:
        return np.dtype((_FLOATS | _INTEGERS)[self.kind])  # type: ignore[call-overload]

    @property
    def size(self) -> int:
        return self.length * self.dtype.itemsize


class _View(NamedTuple):
    """A tensor. Its offset and its strides count numbers, not bytes."""

    storage: _Storage
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    def of(self, data: bytes) -> np.ndarray:
        dtype = self.storage.dtype
        strides = [stride * dtype.itemsize for stride in self.strides]
        array = np.ndarray(self.shape, dtype, data, self.offset * dtype.itemsize, strides)
        return array.astype(np.float32, order="C")


class _Unpickler(pickle.Unpickler):
    def __init__(self, data: bytes, path: str, storages: dict[str, _Storage]) -> None:
        super().__init__(io.BytesIO(data), encoding="latin-1")  # For the strings of Python 2.
        self._path = path
        self._storages = storages

    def find_class(self, module: str, name: str) -> Any:
        """A pickle can set the attributes of what it gets, so each function is a new one."""
        kind = name.removesuffix("Storage")
        if module in ("torch", "torch.cuda") and kind in _FLOATS | _INTEGERS:
            return kind
        match f"{module}.{name}":
            case "collections.OrderedDict":
                return collections.OrderedDict
            case "torch._utils._rebuild_tensor" | "torch._utils._rebuild_tensor_v2":
                return lambda *fields: _View(*fields[:4])
            case "torch._utils._rebuild_parameter":
                return lambda tensor, *_: tensor
        raise UserError(
            f"{self._path} asks for {module:.80}.{name:.80}, which is no tensor or plain "
            "container. Nothing was run. If you trust the file, load it in PyTorch and keep only "
            "its weights: model.save_pretrained(FOLDER)."
        )

    def persistent_load(self, reference: Any) -> _Storage:
        _, kind, key, _, length, *view = reference
        if any(view):
            raise ValueError("Only PyTorch before 0.4 wrote views of storages.")
        return self._storages.setdefault(key, _Storage(kind, key, length))


def read(path: str) -> Readers:
    """The floating-point tensors. The integers in a model's file are buffers of positions."""
    with _opened(path) as file:
        is_zip = file.read(2) == b"PK"
        file.seek(0)
        storages: dict[str, _Storage] = {}
        load = functools.partial(_load, path=path, storages=storages)
        if is_zip:
            archive = zipfile.ZipFile(file)
            (name,) = (name for name in archive.namelist() if name.endswith("/data.pkl"))
            saved = load(io.BytesIO(archive.open(name).read(_MOST_PICKLE_BYTES)))
            places: Mapping[str, Any] = _in_archive(archive, name.removesuffix(".pkl"), storages)
        else:
            pickles = io.BytesIO(file.read(_MOST_PICKLE_BYTES))
            if load(pickles) != _MAGIC:
                raise ValueError("It was not written by torch.save.")
            _, _, saved, keys = (load(pickles) for _ in range(4))
            places = _in_sequence([storages[key] for key in keys], pickles.tell(), path)
        views = _floats_in(saved, storage.size(path))
        return {
            name.removeprefix("module."): functools.partial(  # As DataParallel names them.
                _read_view, path, places[view.storage.key], view
            )
            for name, view in views.items()
        }


@contextlib.contextmanager
def _opened(path: str) -> Iterator[IO[bytes]]:
    faults = (ValueError, TypeError, LookupError, AttributeError, EOFError, ArithmeticError)
    with storage.open_bytes(path) as file:
        try:
            yield file
        except UserError:
            raise
        except (*faults, RuntimeError, OSError, pickle.PickleError, zipfile.error, zlib.error):
            raise damaged(path) from None


def _load(pickles: io.BytesIO, path: str, storages: dict[str, _Storage]) -> Any:
    """The next pickle. It is scanned first, since loading takes whatever memory it claims."""
    start = pickles.tell()
    for number, (operation, argument, _) in enumerate(pickletools.genops(pickles)):
        if "PUT" in operation.name and int(argument or 0) > number:
            raise ValueError("A place in the memo lies beyond its end.")
    return _Unpickler(pickles.getvalue()[start : pickles.tell()], path, storages).load()


def _in_archive(
    archive: zipfile.ZipFile, folder: str, storages: Mapping[str, _Storage]
) -> dict[str, str]:
    """The name of each storage's member."""
    members = {key: f"{folder}/{key}" for key in storages}
    if any(archive.getinfo(members[key]).file_size != one.size for key, one in storages.items()):
        raise ValueError("A storage is not of its stated size.")
    return members


def _in_sequence(storages: list[_Storage], start: int, path: str) -> dict[str, int]:
    """Where each storage starts. Each follows eight bytes that repeat its length."""
    places = {}
    for one in storages:
        places[one.key] = start + 8
        start += 8 + one.size
    if start != storage.size(path):
        raise ValueError("The storages do not fill the file.")
    return places


def _floats_in(saved: Mapping[str, Any], file_size: int) -> dict[str, _View]:
    saved = next((saved[key] for key in _WRAPPERS if isinstance(saved.get(key), dict)), saved)
    views = {name: view for name, view in saved.items() if isinstance(view, _View)}
    views = {name: view for name, view in views.items() if view.storage.kind in _FLOATS}
    for view in views.values():
        if not (math.prod(view.shape) <= view.storage.length <= view.storage.size <= file_size):
            raise ValueError("A tensor is larger than its file.")
    return views


def _read_view(path: str, place: str | int, view: _View) -> np.ndarray:
    with _opened(path) as file:
        if isinstance(place, str):
            return view.of(zipfile.ZipFile(file).open(place).read(view.storage.size))
        file.seek(place)
        return view.of(file.read(view.storage.size))
