"""What a run may do to its output folder, in the terms of `outputs.py`."""

import contextlib
import dataclasses
import os
import pathlib
import tempfile
from collections.abc import Callable, Iterator, Sequence

from bert_tf import storage
from bert_tf.checkpoints.config_files import CONFIG
from bert_tf.checkpoints.folder import write_metadata
from bert_tf.checkpoints.locate import checkpoints_in
from bert_tf.checkpoints.metadata import METADATA, Metadata
from bert_tf.checkpoints.saved_weights import SavedWeights
from bert_tf.checkpoints.tf1 import bundle
from bert_tf.checkpoints.tokenizers.tokenizer_classes import VOCABULARY
from bert_tf.errors import UserError
from bert_tf.model.config import BertConfig
from bert_tf.outputs import Folder, Inputs
from bert_tf.text.vocabulary import read_pieces
from bert_tf.training import earlier_runs
from bert_tf.training.lock import claim


class RunFolder(Folder):
    """Without --output_dir it is the working directory, which gets results and holds no run."""

    is_named = True
    changes_model = True
    check_lock: Callable[[], None] = staticmethod(lambda: None)  # Call it before each save.

    @classmethod
    @contextlib.contextmanager
    def open(
        cls, path: str | None, inputs: Inputs, changes_model: bool, writes: bool
    ) -> Iterator["RunFolder"]:
        """A command that only evaluates takes no lock, so that it can watch a run that trains."""
        folder = cls(path or ".", inputs)
        folder.is_named = bool(path)
        folder.changes_model = changes_model
        with contextlib.ExitStack() as stack:
            if path and changes_model and writes:
                folder.check_lock = stack.enter_context(claim(path))
            if path:
                earlier_runs.adopt_files(folder)
            yield folder

    def require_clearable(self) -> None:
        """Checks that --overwrite may remove every checkpoint. One left would be resumed."""
        for prefix in checkpoints_in(self.path):
            index = f"{os.path.basename(prefix)}.index"
            if self.path_of(index) in self.inputs:
                reason = "is the one to start from, or the teacher"
            elif not self.owns(index):
                reason = "is a release, or was not written by a run of bert-tf"
            else:
                continue
            raise UserError(
                f"--overwrite would destroy the model in {self.path}, which {reason}. Use a new "
                "--output_dir."
            )

    def clear_run(self, keep: Sequence[str] = ()) -> None:
        """The newest checkpoint goes first, so that a kill leaves an earlier state of the run."""
        for prefix in reversed(checkpoints_in(self.path)):
            bundle.remove(self, os.path.basename(prefix))
        self.clear(keep)

    def require_room_for(self, weights: SavedWeights) -> None:
        self.require_free(*self._new_model_files(weights, Metadata()), METADATA, "checkpoint")

    def store(self, weights: SavedWeights, metadata: Metadata) -> None:
        """Writes all of a model folder but its checkpoints."""
        for name, content in self._new_model_files(weights, metadata).items():
            with self.writing(name) as file:
                file.write(content)

    def _new_model_files(self, weights: SavedWeights, metadata: Metadata) -> dict[str, bytes]:
        """The files to write, with bert_tf.json last. Those that are there already are left out."""
        with tempfile.TemporaryDirectory() as scratch:
            write_metadata(scratch, weights, metadata)
            paths = sorted(pathlib.Path(scratch).iterdir(), key=lambda path: path.name == METADATA)
            return {path.name: path.read_bytes() for path in paths if not self._has(path)}

    def _has(self, new: pathlib.Path) -> bool:
        old = self.path_of(new.name)
        if not storage.exists(old) or storage.is_folder(old):
            return False
        read = {CONFIG: _read_config, VOCABULARY: read_pieces}.get(new.name, storage.read_bytes)
        with contextlib.suppress(UserError):
            return read(old) == read(str(new))
        return False


def _read_config(path: str) -> object:
    return dataclasses.asdict(BertConfig.from_dict(storage.read_json(path), path))
