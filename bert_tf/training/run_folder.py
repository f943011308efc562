"""The output folder of a run: who may write to it, and whether it can be resumed."""

import contextlib
import dataclasses
import hashlib
import os
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import filelock
import numpy as np

from bert_tf import storage
from bert_tf.data.example import Example
from bert_tf.errors import UserError
from bert_tf.model import folder as model_folder
from bert_tf.model.folder import Source, open_source
from bert_tf.model.locate import checkpoints_in, newest_checkpoint
from bert_tf.model.options import ModelOptions

_LOCK = ".lock"


def digest(parts: Iterable[Any]) -> str:
    """A short fingerprint of some arrays."""
    hasher = hashlib.sha256()
    for part in parts:
        hasher.update(np.ascontiguousarray(part).data)
    return hasher.hexdigest()[:16]


def digest_of(examples: Iterable[Example]) -> str:
    """Of the texts and labels, wherever the files are."""
    rows = (ascii((e.text, e.pair, e.label, e.spans)).encode() for e in examples)
    return digest(np.frombuffer(row, np.uint8) for row in rows)


@dataclasses.dataclass(frozen=True)
class Start:
    """The weights that a command starts from: the output folder's newest, if it has any."""

    source: Source
    resumes: bool
    initial_weights: str | None  # A fingerprint of those that the run began with.

    @property
    def step(self) -> int:
        return self.source.step if self.resumes else 0


def open_start(
    output_dir: str | None,
    options: ModelOptions,
    trains: bool = True,
    settings: Mapping[str, Any] | None = None,
) -> Start:
    """`settings` are keys of the config that flags overrule."""

    def adjusted(source: Source) -> Source:
        config = dataclasses.replace(source.config, **settings or {})
        return dataclasses.replace(source, config=config)

    if not output_dir or not newest_checkpoint(output_dir):
        source = open_source(options)
        return Start(adjusted(source), False, _fingerprint(source))

    initial, own = None, output_dir
    if options.init_checkpoint and not _is_inside(options.init_checkpoint, output_dir):
        initial = open_source(options)
    if trains and model_folder.read_notes(output_dir).get("run", {}).get("best_metric"):
        own = checkpoints_in(output_dir)[-1]  # The folder's model is its best, not its last.
    source = adjusted(open_source(dataclasses.replace(options, init_checkpoint=own), initial))
    recorded = source.notes.get("run", {}).get("initial_weights")
    if initial and "run" in source.notes and _fingerprint(initial) != recorded:
        refuse(output_dir, f"that did not start from {options.init_checkpoint}")
    if source.notes and (options.bert_config_file or options.vocab_file or settings):
        stored = open_source(ModelOptions(init_checkpoint=output_dir))
        check_same(output_dir, _identity(stored), _identity(source))
    return Start(source, True, recorded)


def check_same(output_dir: str, stored: dict[str, Any], wanted: dict[str, Any]) -> None:
    for key, value in wanted.items():
        if stored.get(key, value) != value:
            refuse(output_dir, f"with other {key}: {stored[key]!s:.200}, not {value!s:.200}")


def refuse(output_dir: str, difference: str) -> None:
    raise UserError(
        f"{output_dir} holds a run {difference}. Use a new --output_dir; to build on this run, "
        f"add --init_checkpoint={output_dir}."
    )


@contextlib.contextmanager
def claim(output_dir: str) -> Iterator[Callable[[], None]]:
    """Keeps other runs out of the folder. Yields a check to make before each save.

    A lock on a disk ends with its process. A bucket has no locks, and a killed run cannot clear a
    mark, so there the newest run takes over and the older one stops before it next saves.
    """
    storage.make_folder(output_dir)
    path, owner = os.path.join(output_dir, _LOCK), uuid.uuid4().hex
    busy = UserError(f"Another run is using {output_dir}. Wait for it, or change --output_dir.")

    def check() -> None:
        if storage.is_remote(path) and storage.read_bytes(path).decode() != owner:
            raise busy

    with contextlib.ExitStack() as stack:
        if storage.is_remote(path):
            storage.write_text(path, owner)
        else:
            try:
                stack.enter_context(filelock.FileLock(path, timeout=0))
            except filelock.Timeout:
                raise busy from None
        storage.remove_drafts(output_dir)
        yield check


def _fingerprint(source: Source) -> str | None:
    name = "bert/embeddings/LayerNorm/beta"
    return digest([source.tensors[name]]) if name in source.tensors else None


def _identity(source: Source) -> dict[str, Any]:
    identity = source.config.to_dict()
    if source.tokenizer:
        pieces = "\n".join(source.tokenizer.vocabulary.pieces).encode()
        identity[model_folder.VOCABULARY] = digest([np.frombuffer(pieces, np.uint8)])
    return identity


def _is_inside(path: str, folder: str) -> bool:
    return os.path.abspath(folder) in (
        os.path.abspath(path),
        os.path.dirname(os.path.abspath(path)),
    )
