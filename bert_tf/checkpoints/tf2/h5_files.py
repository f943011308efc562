"""The variables in a Keras 2 `.h5` file, from `save` or `save_weights`. Its code is never read."""

import contextlib
import functools
import json
from collections.abc import Iterator
from typing import Any

import h5py
import numpy as np

from bert_tf import storage
from bert_tf.checkpoints.tensors import Readers, damaged
from bert_tf.errors import UserError


def read(path: str) -> Readers:
    """By the variable's name, in the order of the model's layers."""
    readers: Readers = {}
    with _opened(path) as file:
        _check_self_contained(file, path)
        weights = file.get("model_weights", file)
        datasets = {}
        for name in (*_listed(weights, "layer_names"), "top_level_model_weights"):
            item = weights.get(name)
            if isinstance(item, h5py.Dataset):  # A shard of transformers lists its variables.
                datasets[name] = item
            elif item is not None:
                datasets |= {name: item[name] for name in _listed(item, "weight_names")}
        for name, dataset in datasets.items():
            if dataset.dtype.kind == "f":
                readers[name.removesuffix(":0")] = functools.partial(_read, path, dataset.name)
    return readers


def layers(path: str) -> dict[str, dict[str, Any]]:
    """The settings of each layer, in order. `save_weights` stores only the layers' names."""

    def walk(model: Any) -> Iterator[tuple[str, Any]]:
        for layer in model["layers"]:
            config = layer["config"]
            yield from walk(config) if "layers" in config else [(config["name"], config)]

    with _opened(path) as file:
        if "model_config" in file.attrs:
            return dict(walk(json.loads(file.attrs["model_config"])["config"]))
        return {name: {} for name in _listed(file, "layer_names")}


@contextlib.contextmanager
def _opened(path: str) -> Iterator[h5py.File]:
    with storage.open_bytes(path) as raw:
        try:
            with h5py.File(raw, "r") as file:
                yield file
        except UserError:
            raise
        except (OSError, LookupError, ValueError, TypeError, RuntimeError, AttributeError):
            raise damaged(path) from None


def _check_self_contained(file: h5py.File, path: str) -> None:
    """HDF5 lets a file stand for other files on the disk, or for far more numbers than it holds."""
    size = storage.size(path)

    def is_foreign(name: str, link: Any) -> str | None:
        if not isinstance(link, h5py.HardLink):
            return name
        item = file[name]
        if not isinstance(item, h5py.Dataset):
            return None
        return name if item.external or item.is_virtual or item.nbytes > size else None

    name = file.visititems_links(is_foreign)
    if name:
        raise UserError(f"{path} does not itself hold {name}. Give a file that Keras wrote.")


def _listed(group: Any, attribute: str) -> list[str]:
    """Keras cuts a long list into numbered attributes."""
    parts = [name for name in group.attrs if name.rstrip("0123456789") == attribute]
    parts.sort(key=lambda name: (len(name), name))
    names = [name for part in parts for name in group.attrs[part]]
    return [name.decode() if isinstance(name, bytes) else str(name) for name in names]


def _read(path: str, name: str) -> np.ndarray:
    with _opened(path) as file:
        return np.asarray(file[name], np.float32)
