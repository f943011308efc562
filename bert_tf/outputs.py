"""The one place that decides what bert-tf may replace or delete: what it wrote, and never an input.

A file that a flag names, as `--output_file` does, may be replaced unless it is an input. Where
bert-tf chooses the name, the name proves nothing. So a `Folder` keeps a receipt for each file that
it writes, with a checksum, and a file that someone has edited since is theirs.
"""

import contextlib
import hashlib
import os
import re
import zlib
from collections.abc import Iterable, Iterator
from typing import IO

from absl import logging

from bert_tf import storage
from bert_tf.errors import UserError

RECEIPTS = ".bert_tf"  # A hidden folder, with a small file for each of ours.
_RECEIPT = re.compile(r"[0-9a-f]{16}")
# What a receipt holds, if not checksums.
_WHOLE = "whole"  # A file that grows, or a folder that a library fills.
_NESTED = "nested"  # A folder with receipts of its own.
_INHERITED = "inherited"  # A result from before there were receipts, which may have been edited.
_READ_WHOLE = 64 << 20  # The checksum of a larger file covers only its ends.
_END_BYTES = 1 << 20


class Inputs:
    """The files that a command reads, by any name or link. A folder stands for all in it."""

    def __init__(self, paths: Iterable[str] = ()) -> None:
        self.paths = tuple(paths)
        self._identities = set(map(_identity, self.paths))

    def __contains__(self, path: str) -> bool:
        if not self.paths or not storage.exists(path):
            return False
        path = storage.real_path(path)
        while _identity(path) not in self._identities:
            if os.path.dirname(path) == path:
                return False
            path = os.path.dirname(path)
        return True

    def require_apart(self, path: str, flag: str = "output_file") -> None:
        """For an output that the user has named. Writing to a terminal or a pipe loses nothing."""
        if path in self and not storage.is_stream(path):
            raise UserError(f"--{flag} would overwrite an input, {path}. Name another file.")


class Folder:
    """A folder in which bert-tf chooses the names. Other people's files may lie there too."""

    def __init__(self, path: str, inputs: Inputs | None = None) -> None:
        self.path = path
        self.inputs = inputs or Inputs()
        self._receipts = self.path_of(RECEIPTS)
        self._unsaved: dict[str, list[str]] = {}  # Receipts that wait for the first change.

    def path_of(self, name: str) -> str:
        return os.path.join(self.path, name)

    def names(self) -> list[str]:
        """The names of the files that have receipts."""
        names = set(self._unsaved)
        for file in filter(_RECEIPT.fullmatch, storage.names_in(self._receipts)):
            name, _ = _read_receipt(os.path.join(self._receipts, file))
            names.add(name)
        return sorted(filter(self._lies_inside, names))

    def owns(self, name: str) -> bool:
        """Whether this file exists, and is as bert-tf wrote it."""
        path = self.path_of(name)
        receipt = self._receipt(name)
        if not receipt or receipt == [_INHERITED] or not storage.exists(path):
            return False
        if receipt in ([_WHOLE], [_NESTED]):
            return True
        return not storage.is_folder(path) and checksum(path) in receipt

    def is_free(self, name: str) -> bool:
        """Whether it can be written without any loss."""
        path = self.path_of(name)
        if not storage.exists(path):
            return True
        return path not in self.inputs and (self.owns(name) or self._is_inherited(name))

    def require_free(self, *names: str) -> None:
        """Refuses names whose files may not be replaced. Call it before the slow work, too."""
        for name in names:
            if self.is_free(name):
                continue
            path = os.path.normpath(self.path_of(name)) if self.path == "." else self.path_of(name)
            if path in self.inputs:
                reason = "is an input of this command"
            elif self._receipt(name):
                reason = "was changed after bert-tf wrote it"
            else:
                reason = "was not written by bert-tf"
            raise UserError(
                f"{path} {reason}, and an output would replace it. Rename or move it, or write "
                "to another folder."
            )

    @contextlib.contextmanager
    def draft_of(self, name: str) -> Iterator[str]:
        """Yields a hidden path to write to, which gets its name only if the block finishes."""
        self.require_free(name)
        with storage.draft_of(self.path_of(name), lambda draft: self.accept(name, draft)) as draft:
            yield draft

    @contextlib.contextmanager
    def writing(self, name: str) -> Iterator[IO[bytes]]:
        with self.draft_of(name) as draft, storage.create(draft) as file:
            yield file

    def write_text(self, name: str, text: str) -> None:
        with self.writing(name) as file:
            file.write(text.encode())

    def accept(self, name: str, draft: str) -> None:
        """Writes the receipt for a draft that is about to be renamed.

        The receipt fits both the old file and the new, so that either is still ours after a kill.
        """
        self.require_free(name)
        path = self.path_of(name)
        if self._is_inherited(name) and storage.exists(path):
            _set_aside(path)
        old = [checksum(path)] if storage.exists(path) else []
        self._save(name, [checksum(draft), *old])

    def claim(self, name: str) -> str:
        """For a file or a folder that something else will fill. Returns its path."""
        self.require_free(name)
        self._save(name, [_WHOLE])
        return self.path_of(name)

    def own_growing(self, name: str) -> None:
        """For a file that a library has just begun for us, under a name of its own choice."""
        self._save(name, [_WHOLE])

    def claim_nested(self, name: str) -> str:
        """For a folder that is a `Folder` itself. Returns its path."""
        self.require_free(name)
        self._save(name, [_NESTED])
        return self.path_of(name)

    def adopt(self, names: Iterable[str]) -> None:
        """Takes as ours, as they are now, files for which the caller has other proof."""
        for name in names:
            path = self.path_of(name)
            if storage.is_folder(path):
                self._unsaved[name] = [_WHOLE]
            elif storage.exists(path):
                self._unsaved[name] = [checksum(path)]

    def own(self, names: Iterable[str]) -> None:
        """For files that other processes of this command have just written."""
        self.adopt(names)
        self._flush()

    def inherit(self, names: Iterable[str]) -> None:
        """Marks results that have no receipts. They are never deleted, only renamed to make way."""
        for name in names:
            if storage.exists(self.path_of(name)):
                self._unsaved[name] = [_INHERITED]

    def remove(self, name: str) -> None:
        """Does nothing unless it is ours and no input."""
        path = self.path_of(name)
        if storage.exists(path):
            if path in self.inputs or not self.owns(name):
                return
            if self._receipt(name) == [_NESTED] and not os.path.islink(path):
                Folder(path, self.inputs).clear()
                storage.remove(os.path.join(path, RECEIPTS))
                storage.remove_if_empty(path)
            elif not self._holds_an_input(path):
                storage.remove(path)
        self._unsaved.pop(name, None)
        if not storage.exists(path):
            storage.remove(self._receipt_path(name))

    def clear(self, keep: Iterable[str] = ()) -> None:
        """Removes all that is ours."""
        for name in sorted(set(self.names()) - set(keep)):
            self.remove(name)
            if os.path.dirname(name):
                storage.remove_if_empty(self.path_of(os.path.dirname(name)))
        storage.remove_drafts(self.path)
        self._flush()

    def _lies_inside(self, name: str) -> bool:
        """A folder may come from someone else, and its receipts must not lead out of it."""
        if {"", ".", ".."} & set(name.split("/")):
            return False
        parent = os.path.dirname(os.path.join(storage.real_path(self.path), name))
        return storage.real_path(parent) == parent

    def _holds_an_input(self, path: str) -> bool:
        start = storage.real_path(path) + "/"
        return any(storage.real_path(other).startswith(start) for other in self.inputs.paths)

    def _is_inherited(self, name: str) -> bool:
        return self._receipt(name) == [_INHERITED]

    def _receipt_path(self, name: str) -> str:
        """A receipt is not named like its file, or TensorBoard and globs would take it for that."""
        return os.path.join(self._receipts, _digest(name))

    def _receipt(self, name: str) -> list[str]:
        if name in self._unsaved:
            return self._unsaved[name]
        return _read_receipt(self._receipt_path(name))[1]

    def _save(self, name: str, receipt: list[str]) -> None:
        self._unsaved[name] = receipt
        self._flush()

    def _flush(self) -> None:
        for name in list(self._unsaved):
            with storage.writing(self._receipt_path(name)) as file:
                file.write(os.fsencode(f"{' '.join(self._unsaved.pop(name))}\n{name}"))


class SharedFolder(Folder):
    """A folder that gets no receipts of its own, since a glob for records would find them too.

    Its receipts are in the user's cache. Where they are lost, its files count as someone else's.
    """

    def __init__(self, path: str, inputs: Inputs | None = None) -> None:
        super().__init__(path, inputs)
        self._receipts = storage.cache_folder(f"receipts/{_digest(storage.real_path(path))}")

    def _flush(self) -> None:
        with contextlib.suppress(OSError, UserError):
            super()._flush()


def discard(path: str) -> None:
    """Removes scratch work, which needs no receipt because only bert-tf gives such names."""
    if not os.path.basename(path).startswith(storage.SCRATCH_MARK):
        raise ValueError(f"{path} is not scratch work")
    storage.remove(path)


def _digest(name: str) -> str:
    return hashlib.sha256(os.fsencode(name)).hexdigest()[:16]


def _read_receipt(path: str) -> tuple[str, list[str]]:
    """The name of the receipt's file, and the checksums or the mark that it has for that file."""
    if not storage.exists(path):
        return "", []
    receipt, _, name = os.fsdecode(storage.read_bytes(path)).partition("\n")
    return name, receipt.split()


def _identity(path: str) -> object:
    if storage.is_remote(path):
        return path.rstrip("/")
    try:
        status = os.stat(path)
    except OSError:
        return path
    return status.st_dev, status.st_ino


def checksum(path: str) -> str:
    """Nobody edits a checkpoint or records in place, so a very large file is read at its ends."""
    if storage.is_stream(path):
        return "stream"
    size = storage.size(path)
    with storage.open_bytes(path) as file:
        if size <= _READ_WHOLE:
            return f"{size}:{zlib.crc32(file.read()):08x}"
        start = file.read(_END_BYTES)
        file.seek(size - _END_BYTES)
        return f"{size}:{zlib.crc32(start + file.read()):08x}"


def _set_aside(path: str) -> None:
    stem, ending = os.path.splitext(path)
    aside = f"{stem}.old{ending}"
    while storage.exists(aside):
        aside = f"{aside.removesuffix(ending)}.old{ending}"
    storage.rename(path, aside)
    logging.info("Kept the earlier %s as %s.", os.path.basename(path), aside)
