"""TensorFlow 1 checkpoints: tensors stored by name."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from absl import logging

from bert_tf import storage
from bert_tf.checkpoints.locate import checkpoints_in
from bert_tf.errors import UserError
from bert_tf.model.names import WORD_EMBEDDINGS
from bert_tf.outputs import Folder

KEPT_CHECKPOINTS = 5
Tensors = Mapping[str, np.ndarray]
_DAMAGE = (tf.errors.OpError, RuntimeError, ValueError, IndexError)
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


class StoredTensors(LazyTensors):
    """TensorFlow's tensors, under the original's names whatever their scope."""

    def __init__(self, stored: Iterable[str], origin: str) -> None:
        self._names, self._transposed = {name: name for name in stored}, set[str]()
        table = WORD_EMBEDDINGS.removeprefix("bert/")
        scopes = [name.removesuffix(table) for name in self if f"/{name}".endswith(f"/{table}")]
        encoder = min(scopes, key=lambda s: (not s.endswith("bert/"), len(s)), default="bert/")
        outer = re.sub(r"[^/]+/$", "", encoder)
        for name in list(self):
            if re.match(f"{re.escape(encoder)}(embeddings|encoder|pooler)/", name):
                self.rename(name, f"bert/{name.removeprefix(encoder)}")
            else:
                self.rename(name, name.removeprefix(outer).removeprefix("loss/"))
        if encoder != "bert/":
            logging.info("%s: reading the encoder from the scope %s", origin, encoder or "/")

    def read(self, stored: str) -> np.ndarray:
        raise NotImplementedError

    def rename(self, name: str, new_name: str, transposed: bool = False) -> None:
        """A name that is taken stays with its own tensor."""
        if new_name not in self:
            self._names[new_name] = self._names.pop(name)
            self._transposed |= {new_name} if transposed else set()

    def stored_name(self, name: str) -> str:
        return self._names[name]

    def __getitem__(self, name: str) -> np.ndarray:
        value = self.read(self._names[name])
        return value.T if name in self._transposed else value


class Checkpoint(StoredTensors):
    def __init__(self, prefix: str) -> None:
        self._prefix = prefix
        try:
            self._reader = tf.compat.v1.train.NewCheckpointReader(prefix)
            stored = list(self._reader.get_variable_to_shape_map())
        except _DAMAGE:
            raise self._damaged("index") from None
        super().__init__(stored, prefix)

    def read(self, stored: str) -> np.ndarray:
        try:
            return self._reader.get_tensor(stored)
        except _DAMAGE:
            raise self._damaged("data-*") from None

    def _damaged(self, suffix: str) -> UserError:
        remedy = "Copy or download it again."
        others = checkpoints_in(os.path.dirname(self._prefix) or ".")
        if whole := next(filter(_is_whole, reversed(others)), None):
            remedy += (
                f" Or use the last whole checkpoint: name {whole} as --model_dir or "
                f"--init_checkpoint; or, for a run to go on from it, remove {self._prefix}.* and "
                "give the same command."
            )
        return UserError(f"{self._prefix}.{suffix} is missing, truncated or corrupt. {remedy}")


def _is_whole(prefix: str) -> bool:
    try:
        reader = tf.compat.v1.train.NewCheckpointReader(prefix)
        for name in reader.get_variable_to_shape_map():
            reader.get_tensor(name)  # Compares its checksum.
    except _DAMAGE:
        return False
    return True


def without_slots(names: Iterable[str]) -> list[str]:
    """An optimizer's slot has one of the usual endings, or else is named under its variable."""
    known = dict.fromkeys(names)
    return [n for n in known if not _SLOT.search(n) and n.rpartition("/")[0] not in known]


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
        if np.shape(value := tensors[name]) != shape:
            raise UserError(
                f"{origin}: {name} has shape {np.shape(value)}, but the config asks for {shape}. "
                "Use the bert_config.json that came with the checkpoint."
            )
        yield name, value


def require(names: Iterable[str], tensors: Tensors, origin: str) -> None:
    if missing := [name for name in names if name not in tensors]:
        raise UserError(
            f"{origin} lacks {listed(missing)}. Its own names look like "
            f"{min(tensors, default='nothing')}. Give a BERT checkpoint that matches the config."
        )


def listed(names: Sequence[str]) -> str:
    return ", ".join(names[:8]) + (f" and {len(names) - 8} more" if len(names) > 8 else "")


def write(prefix: str, tensors: Mapping[str, Any], run: Folder | None = None) -> None:
    """Writes aside, then renames the index last: a checkpoint that has one is whole.

    `run` is its folder, unless that is a draft.
    """
    folder, name = os.path.split(prefix)
    draft = os.path.join(folder, storage.DRAFT_MARK + name)
    storage.make_folder(folder)
    try:
        # On a pod the default device is a worker, which would still be writing at the rename.
        with tf.device(None), tf.device("CPU:0"):
            values = [tf.convert_to_tensor(value) for value in tensors.values()]
            slices = [""] * len(values)
            tf.raw_ops.SaveV2(
                prefix=draft, tensor_names=list(tensors), shape_and_slices=slices, tensors=values
            )
        for suffix in (".data-00000-of-00001", ".index"):
            if run:
                run.accept(name + suffix, draft + suffix)
            storage.rename(draft + suffix, prefix + suffix)
    except tf.errors.OpError as error:
        if storage.is_remote(prefix):
            raise  # A bucket is never full, and the command explains its errors.
        raise UserError(
            f"Could not write {prefix}: {error.message.rpartition('; ')[2]}. Earlier checkpoints "
            "are intact. Make room, then run the same command to go on."
        ) from None
    finally:
        storage.remove_drafts(folder, of=(f"{name}.",))


def step_prefix(folder: str, step: int) -> str:
    return os.path.join(folder, f"model.ckpt-{step}")


def list_steps(folder: Folder, newest: int, best: int | None = None) -> None:
    """Makes the best step, or else the newest, the folder's model. Drops our old checkpoints."""
    last, chosen = step_prefix("", newest), step_prefix("", best or newest)
    names = [os.path.basename(prefix) for prefix in checkpoints_in(folder.path)]
    names = [name for name in names if name.startswith("model.ckpt-") and name != last] + [last]
    kept = [name for name in names if name == chosen or name in names[-KEPT_CHECKPOINTS:]]
    lines = [f'model_checkpoint_path: "{chosen}"\n']
    lines += [f'all_model_checkpoint_paths: "{name}"\n' for name in kept]
    folder.write_text("checkpoint", "".join(lines))
    for name in set(names) - set(kept):
        remove(folder, name)


def files_of(folder: str, name: str) -> list[str]:
    """The names of a checkpoint's files, with the index first."""
    files = [file for file in storage.names_in(folder) if file.startswith(f"{name}.")]
    return sorted(files, key=lambda file: not file.endswith(".index"))


def remove(folder: Folder, name: str) -> None:
    for file in files_of(folder.path, name):
        folder.remove(file)
