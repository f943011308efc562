"""TensorFlow 1 checkpoints: tensors stored by name."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from absl import logging

from bert_tf import storage
from bert_tf.checkpoints.locate import checkpoints_in
from bert_tf.checkpoints.tensors import LazyTensors
from bert_tf.errors import UserError
from bert_tf.model.names import WORD_EMBEDDINGS
from bert_tf.outputs import Folder

_DAMAGE = (tf.errors.OpError, RuntimeError, ValueError, IndexError)


class StoredTensors(LazyTensors):
    """TensorFlow's tensors, under the names of Google's BERT code, whatever scope they are in."""

    def __init__(self, stored: Iterable[str], origin: str) -> None:
        self._names = {name: name for name in stored}
        self._transposed: set[str] = set()
        self._factors: dict[str, str] = {}
        # The word embeddings show the encoder's scope. Of several, prefer one that is called bert.
        table = WORD_EMBEDDINGS.removeprefix("bert/")
        scopes = [name.removesuffix(table) for name in self if f"/{name}".endswith(f"/{table}")]
        encoder = min(
            scopes, key=lambda scope: (not scope.endswith("bert/"), len(scope)), default="bert/"
        )
        outer = re.sub(r"[^/]+/$", "", encoder)  # The scope that holds the encoder and the head.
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
        """Does nothing if another tensor has the new name already."""
        if new_name not in self:
            self._names[new_name] = self._names.pop(name)
            if transposed:
                self._transposed.add(new_name)

    def multiply(self, name: str, factor: str) -> None:
        """Makes one tensor of the product of two."""
        self._factors[name] = self._names.pop(factor)

    def stored_name(self, name: str) -> str:
        return self._names[name]

    def __getitem__(self, name: str) -> np.ndarray:
        value = self.read(self._names[name])
        if name in self._factors:
            return value @ self.read(self._factors[name])
        return value.T if name in self._transposed else value


class Bundle:
    """The files of a checkpoint, of either version of TensorFlow."""

    def __init__(self, prefix: str) -> None:
        self.prefix = prefix
        try:
            self._reader = tf.compat.v1.train.NewCheckpointReader(prefix)
            self.names = self._reader.get_variable_to_shape_map()
            self._types = self._reader.get_variable_to_dtype_map()
        except _DAMAGE:
            raise self._damaged("index") from None

    def is_weight(self, name: str) -> bool:
        return bool(self.names.get(name)) and self._types[name].is_floating

    def read(self, stored: str) -> np.ndarray:
        try:
            return self._reader.get_tensor(stored)
        except _DAMAGE:
            raise self._damaged("data-*") from None

    def _damaged(self, suffix: str) -> UserError:
        remedy = "Copy or download it again."
        others = checkpoints_in(os.path.dirname(self.prefix) or ".")
        whole = next(filter(_is_whole, reversed(others)), None)
        if whole:
            remedy += (
                f" Or use the last whole checkpoint: name {whole} as --model_dir or "
                f"--init_checkpoint; or, for a run to go on from it, remove {self.prefix}.* and "
                "give the same command."
            )
        return UserError(f"{self.prefix}.{suffix} is missing, truncated or corrupt. {remedy}")


class Checkpoint(StoredTensors):
    def __init__(self, prefix: str) -> None:
        self.bundle = Bundle(prefix)
        super().__init__(self.bundle.names, prefix)

    def read(self, stored: str) -> np.ndarray:
        return self.bundle.read(stored)


def _is_whole(prefix: str) -> bool:
    try:
        reader = tf.compat.v1.train.NewCheckpointReader(prefix)
        for name in reader.get_variable_to_shape_map():
            reader.get_tensor(name)  # Compares its checksum.
    except _DAMAGE:
        return False
    return True


def write(prefix: str, tensors: Mapping[str, Any], run: Folder | None = None) -> None:
    """Writes drafts and renames them, the index last, so that a checkpoint with an index is whole.

    `run` is the output folder that records the files as ours. A draft folder needs none.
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


class Keeping(NamedTuple):
    """Which of a run's checkpoints stay, beside its best."""

    newest: int = 5  # 0 keeps all.
    milestones: Sequence[int] = ()  # The multiples of each of these numbers of steps.

    def is_milestone(self, name: str) -> bool:
        step = name.rpartition("-")[2]
        return step.isdecimal() and any(int(step) % interval == 0 for interval in self.milestones)


def list_steps(folder: Folder, newest: int, best: int | None, keeping: Keeping) -> None:
    """Makes the best step, or else the newest, the folder's model. Drops our old checkpoints."""
    last = step_prefix("", newest)
    chosen = step_prefix("", best or newest)
    names = [os.path.basename(prefix) for prefix in checkpoints_in(folder.path)]
    names = [name for name in names if name.startswith("model.ckpt-") and name != last] + [last]
    wanted = {chosen, *names[-keeping.newest :], *filter(keeping.is_milestone, names)}
    kept = [name for name in names if name in wanted]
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
