"""A model's weights by name, from any format. The names are those of Google's BERT code."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from bert_tf import storage
from bert_tf.errors import UserError
from bert_tf.model.names import POOLER

Tensors = Mapping[str, np.ndarray]
Reader = Callable[[], np.ndarray]  # Reads one tensor from its file.
Readers = dict[str, Reader]
TASK_HEADS = ("output_", "head/", "cls/squad/")  # How the names of their weights start.
KNOWN_HEADS = (  # A pattern for the names of the weights of every head that bert-tf has.
    r"cls/(predictions/|seq_relationship/|squad/output_|discriminator/|generator/)"
    r"|output_(weights|bias)$|head/|sentence/"
)
_COUNTERS = r"beta_?\d_power|loss_scale|learning_rate|global_step|(good|bad)_steps"
_SLOT = re.compile(r"/((adam|lamb)_[mv]|(Adam\w*|LAMB\w*|Momentum|RMSProp|Adagrad)(_\d+)?)$")


class LazyTensors(Tensors):
    """Reads tensors when they are asked for, so that no second copy stays beside the model's."""

    _names: dict[str, str]  # The stored name for each of ours.

    def drop(self, name: str) -> None:
        del self._names[name]

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


class ReadTensors(LazyTensors):
    def __init__(self, readers: Readers) -> None:
        self._readers = readers
        self._names = {name: name for name in readers}

    def __getitem__(self, name: str) -> np.ndarray:
        return self._readers[self._names[name]]()


def transposed(reader: Reader) -> Reader:
    return lambda: reader().T


def damaged(path: str) -> UserError:
    start = b""
    if storage.exists(path):
        with storage.open_bytes(path) as file:
            start = file.read(100)
    if start.startswith(b"version https://git-lfs"):
        return UserError(f"{path} is only Git LFS's pointer to the file. Run `git lfs pull` there.")
    return UserError(f"{path} is missing, truncated or corrupt. Copy or download it again.")


def without_slots(names: Iterable[str]) -> list[str]:
    """The names that are not an optimizer's slots.

    A slot has one of the usual endings, or else is named under its variable.
    """
    known = dict.fromkeys(names)
    return [
        name for name in known if not _SLOT.search(name) and name.rpartition("/")[0] not in known
    ]


def restore(variables: Mapping[str, Any], tensors: Tensors, origin: str) -> None:
    """Fills every variable from the tensor of its name, or fails."""
    shapes = {name: tuple(variable.shape) for name, variable in variables.items()}
    for name, value in fitting(shapes, tensors, origin):
        variables[name].assign(value)


def fitting(
    shapes: Mapping[str, tuple[int, ...]], tensors: Tensors, origin: str
) -> Iterator[tuple[str, np.ndarray]]:
    """The tensors of these names, which must have these shapes."""
    require(shapes, tensors, origin)
    for name, shape in shapes.items():
        value = tensors[name]
        if np.shape(value) != shape:
            raise UserError(
                f"{origin}: {name} has shape {np.shape(value)}, but the config asks for {shape}. "
                "Use the bert_config.json that came with the checkpoint."
            )
        yield name, value


def require(names: Iterable[str], tensors: Tensors, origin: str) -> None:
    missing = [name for name in names if name not in tensors]
    if missing:
        raise UserError(
            f"{origin} lacks {listed(missing)}. Its own names look like "
            f"{min(tensors, default='nothing')}. Give a BERT checkpoint that matches the config."
        )


def listed(names: Sequence[str]) -> str:
    return ", ".join(names[:8]) + (f" and {len(names) - 8} more" if len(names) > 8 else "")


def unused(tensors: Tensors, used: Collection[str]) -> list[str]:
    """The stored weights that are no part of this model, nor of a head that we know."""

    def matters(name: str) -> bool:
        if name in used or re.match(f"{KNOWN_HEADS}|{POOLER}/", name) or re.search(_COUNTERS, name):
            return False
        return np.asarray(tensors[name]).dtype.kind == "f"

    return sorted(filter(matters, without_slots(tensors)))
