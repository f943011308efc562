"""An index's folder. `index.json` names the files that count, and a change replaces it last."""

import contextlib
import dataclasses
import io
import json
import mmap
import os
import re
import uuid
import zlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import filelock
import numpy as np

from bert_tf import storage
from bert_tf.errors import UserError
from bert_tf.outputs import RECEIPTS, Folder
from bert_tf.search import neighbours
from bert_tf.search.contents import Contents
from bert_tf.search.rows import NUMBER, Rows
from bert_tf.text.ragged import Ragged

# Version 1 only names its model, version 2 holds it, and in version 3 it may be an ONNX export.
# Before version 4, the rows are an Arrow file.
FORMAT_VERSION = 4
CONTENTS = "index.json"
CHECKED_BYTES = 256 << 20  # Opening checks only the size of a larger file. A change reads it all.
_ARROW_ROWS = "rows.arrow"
_NUMBERS = "rows.npy"
_CELLS = "cells.npy"
_CELL_EDGES = "cell_edges.npy"
_PASSAGES = "passages.npy"
_VECTORS = "vectors.npy"
_GRAPH = "graph.usearch"
_DATA = re.compile(r"data-[0-9a-f]{16}")


@dataclasses.dataclass(frozen=True)
class Stored:
    """A folder, and its `index.json` as it was read or written."""

    folder: str
    values: Mapping[str, Any]

    @property
    def holds_model(self) -> bool:
        return self.values["format_version"] > 1

    @property
    def model(self) -> dict[str, Any]:
        """The options that open it."""
        if self.holds_model:
            return {"init_checkpoint": os.path.join(self.folder, self.values["encoder"])}
        return self.values["model"]

    def check(self, largest: float = float("inf")) -> None:
        for name, (size, checksum) in self.values.get("files", {}).items():
            path = os.path.join(self.folder, name)
            is_whole = storage.exists(path) and storage.size(path) == size
            if not is_whole or (size <= largest and _checksum(path) != checksum):
                raise _damaged(self.folder, name)


def read(folder: str) -> tuple[Stored, Contents]:
    if not storage.exists(os.path.join(folder, CONTENTS)):
        raise UserError(f"{folder} holds no index. Make one with --input_file and --index_dir.")
    values = _values(folder)
    version = values.get("format_version")
    if version not in range(1, FORMAT_VERSION + 1):
        raise UserError(
            f"{folder} has format version {version}, and this bert-tf reads versions up to "
            f"{FORMAT_VERSION}. Upgrade bert-tf."
        )
    stored = Stored(_absolute(folder), values)
    try:
        names = values["weights"], values["pooling"], *stored.model
        if not all(isinstance(name, str) for name in names):
            raise TypeError
        contents = _read(stored) if stored.holds_model else _read_version_1(stored)
        return stored, contents
    except (ValueError, LookupError, TypeError, AttributeError, FileNotFoundError) as error:
        if _values(folder) != values:  # It was changed meanwhile, and the old files are gone.
            return read(folder)
        raise error if isinstance(error, UserError) else _damaged(folder, CONTENTS) from None


def _absolute(folder: str) -> str:
    return folder if storage.is_remote(folder) else os.path.abspath(folder)


def _values(folder: str) -> dict[str, Any]:
    try:
        return storage.read_json(os.path.join(folder, CONTENTS))
    except UserError:
        raise _damaged(folder, CONTENTS) from None


def _read(stored: Stored) -> Contents:
    values = stored.values
    if values["checksum"] != _checksum_of(values):
        raise ValueError
    stored.check(CHECKED_BYTES)

    def path(name: str) -> str:
        return os.path.join(stored.folder, values["data"], name)

    if values["format_version"] < 4:
        rows = _rows_in_arrow(path(_ARROW_ROWS))
    else:
        cells = Ragged(_array(path(_CELLS)), _array(path(_CELL_EDGES)))
        rows = Rows(_array(path(_NUMBERS)), values["columns"], cells)
    has_graph = f"{values['data']}/{_GRAPH}" in values["files"] and neighbours.is_available()
    return Contents(
        rows,
        _array(path(_PASSAGES)),
        _array(path(_VECTORS)),
        values["next_row"],
        values["text_column"],
        values["id_column"],
        neighbours.NeighbourGraph(_mapped(path(_GRAPH))) if has_graph else None,
    )


def _rows_in_arrow(path: str) -> Rows:
    import pyarrow

    columns = pyarrow.ipc.open_file(pyarrow.py_buffer(_mapped(path))).read_all().to_pydict()
    return Rows.of(columns.pop(NUMBER), columns)


def _read_version_1(stored: Stored) -> Contents:
    texts = stored.values["texts"]
    with contextlib.suppress(ValueError, EOFError):
        vectors = np.load(io.BytesIO(storage.read_bytes(os.path.join(stored.folder, _VECTORS))))
        if np.allclose(np.linalg.norm(vectors, axis=1), np.ones(len(texts)), atol=1e-3):
            return Contents.of_vectors(texts, vectors)
    raise _damaged(stored.folder, _VECTORS)


def _damaged(folder: str, name: str) -> UserError:
    return UserError(
        f"{folder}: {name} is missing or damaged. Copy the whole folder again, or index again."
    )


def _mapped(path: str) -> Any:
    """A file on a disk is read as it is needed, even after a change has deleted it."""
    if storage.is_remote(path):
        return storage.read_bytes(path)
    with storage.open_bytes(path) as file:
        return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))


def _array(path: str) -> np.ndarray:
    if storage.is_remote(path):
        return np.load(io.BytesIO(storage.read_bytes(path)))
    return np.asarray(np.load(path, mmap_mode="r"))


def create(
    folder: str, contents: Contents, model: Mapping[str, str], save_model: Callable[[str], None]
) -> Stored:
    """`model` has its `name`, `pooling` and `weights`, which is its fingerprint."""
    storage.require_empty(folder)
    with storage.draft_folder(folder) as draft:
        files = Folder(draft)
        values = _write(files, contents, _with_model(files, model, save_model))
    return Stored(_absolute(folder), values)


def update(
    old: Stored, contents: Contents, model: Mapping[str, str], save_model: Callable[[str], None]
) -> Stored:
    folder = old.folder
    values = old.values
    with storage.explaining_faults(folder), _locked(folder):
        if _values(folder) != values:
            raise UserError(
                f"{folder} was changed after it was opened. Nothing was saved: repeat the change."
            )
        files = Folder(folder)
        files.adopt(_in_use(values))  # An earlier release wrote no receipts for them.
        files.clear(keep=_in_use(values))  # What a change that was killed left behind.
        try:
            kept = values if old.holds_model else _with_model(files, model, save_model)
            values = _write(files, contents, kept)
        finally:
            files.clear(keep=_in_use(_values(folder)))
    return Stored(folder, values)


@contextlib.contextmanager
def _locked(folder: str) -> Iterator[None]:
    """A bucket has no locks."""
    path = os.path.join(folder, RECEIPTS, "lock")
    with contextlib.nullcontext() if storage.is_remote(path) else filelock.FileLock(path):
        yield


def _in_use(values: Mapping[str, Any]) -> list[str]:
    """The files and folders that this `index.json` names."""
    return [values["data"], values["encoder"]] if "data" in values else [_VECTORS]


def _with_model(
    target: Folder, model: Mapping[str, str], save_model: Callable[[str], None]
) -> dict[str, Any]:
    name = f"encoder-{model['weights']}"
    path = target.claim(name)
    save_model(path)
    return {**model, "encoder": name, "files": _listing(target.path, name)}


def _write(target: Folder, contents: Contents, kept: Mapping[str, Any]) -> dict[str, Any]:
    folder = target.path
    data = f"data-{uuid.uuid4().hex[:16]}"
    target.claim(data)

    def writing(name: str) -> Any:
        return storage.writing(os.path.join(folder, data, name))

    rows = contents.rows
    arrays = {
        _NUMBERS: rows.numbers,
        _CELLS: rows.cells.values,
        _CELL_EDGES: rows.cells.row_splits,
        _PASSAGES: contents.passages,
        _VECTORS: contents.vectors,
    }
    for name, array in arrays.items():
        with writing(name) as file:
            np.save(file, np.ascontiguousarray(array))
    if contents.graph:
        with writing(_GRAPH) as file:
            _write_buffer(contents.graph.data, file)
    model_files = {name: facts for name, facts in kept["files"].items() if not _DATA.match(name)}
    values = {
        **kept,
        "format_version": FORMAT_VERSION,
        "data": data,
        "columns": list(rows.names),
        "next_row": contents.next_row,
        "text_column": contents.text_column,
        "id_column": contents.id_column,
        "files": model_files | _listing(folder, data),
    }
    values["checksum"] = _checksum_of(values)
    storage.write_text(os.path.join(folder, CONTENTS), json.dumps(values, indent=1) + "\n")
    return values


def _write_buffer(data: Any, file: Any) -> None:
    """A bucket's file takes only bytes."""
    with memoryview(data) as view:
        for start in range(0, len(view), 1 << 24):
            file.write(bytes(view[start : start + (1 << 24)]))


def _listing(folder: str, name: str) -> dict[str, list[int]]:
    """The size and the checksum of each file under that name."""
    path = os.path.join(folder, name)
    if not storage.is_folder(path):
        return {name: [storage.size(path), _checksum(path)]}
    parts = (_listing(folder, f"{name}/{inner}") for inner in storage.names_in(path))
    return {inner: facts for part in parts for inner, facts in part.items()}


def _checksum(path: str) -> int:
    value = 0
    with storage.open_bytes(path) as file:
        for block in iter(lambda: file.read(1 << 20), b""):
            value = zlib.crc32(block, value)
    return value


def _checksum_of(values: Mapping[str, Any]) -> int:
    return zlib.crc32(json.dumps({**values, "checksum": 0}, sort_keys=True).encode())
