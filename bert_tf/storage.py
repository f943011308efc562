"""Files on a disk or in a bucket. Only a path with a scheme loads TensorFlow.

A bucket goes through `gfile`, which also reads the records and writes the checkpoints, so that all
three see the same schemes and credentials. `epath.Path` knows only some of those schemes.
"""

import contextlib
import errno
import glob
import io
import json
import os
import re
import stat
import sys
import uuid
from collections.abc import Callable, Iterator
from typing import IO, Any

from bert_tf.errors import PassingFault, UserError

JsonObject = dict[str, Any]

SCRATCH_MARK = ".bert_tf-"
DRAFT_MARK = f"{SCRATCH_MARK}draft-"
_WRITE_FAULTS = {
    "Make room there": (errno.ENOSPC, errno.EDQUOT, errno.EFBIG),
    "Name a folder that you may write to": (errno.EROFS, errno.EACCES, errno.ENOTDIR),
}


def is_remote(path: str) -> bool:
    return "://" in path


def cache_folder(name: str) -> str:
    caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return os.path.join(os.environ.get("BERT_TF_CACHE") or os.path.join(caches, "bert-tf"), name)


def _backend(path: str) -> Any:
    """etils' file operations for this kind of path.

    For a disk, callers use `os` in place of three of them: etils' `listdir` hides backups, its
    `replace` refuses an empty folder, and its `stat` fails for a user without a name, as in Docker.
    """
    from etils.epath import backend

    return backend.tf_backend if is_remote(path) else backend.os_backend


class _RemoteReader(io.RawIOBase):
    """Gives a `GFile` the interface that `io`, `gzip` and `zipfile` expect."""

    def __init__(self, path: str) -> None:
        self._file = _backend(path).gfile.GFile(path, "rb")

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._file.seek(offset, whence)
        return self._file.tell()

    def readinto(self, buffer: Any) -> int:
        data = self._file.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)


def exists(path: str) -> bool:
    return _backend(path).exists(path)


def is_folder(path: str) -> bool:
    return _backend(path).isdir(path)


def is_stream(path: str) -> bool:
    """A pipe, a device, or a descriptor such as /dev/stdout: it is written to, never replaced."""
    if is_remote(path) or not os.path.exists(path):
        return False
    is_descriptor = re.fullmatch(r"/dev/(std(out|err)|fd/\d+)|/proc/\w+/fd/\d+", path)
    return bool(is_descriptor) or not (os.path.isfile(path) or os.path.isdir(path))


def real_path(path: str) -> str:
    """The one name of a file, however links and relative names lead to it."""
    return path.rstrip("/") if is_remote(path) else os.path.realpath(path)


def size(path: str) -> int:
    """The bytes in a file, or in all the files under a folder."""
    if is_folder(path):
        return sum(size(os.path.join(path, name)) for name in names_in(path))
    return _backend(path).stat(path).length if is_remote(path) else os.path.getsize(path)


def modified(path: str) -> int:
    if is_remote(path):
        return _backend(path).gfile.stat(path).mtime_nsec
    return os.stat(path).st_mtime_ns


def names_in(folder: str) -> list[str]:
    """The sorted names in a folder; none if it does not exist."""
    if not is_folder(folder):
        return []
    listed = _backend(folder).listdir(folder) if is_remote(folder) else os.listdir(folder)
    names = sorted({name.strip("/") for name in listed} - {""})
    if folder.startswith("ram://"):  # It also lists the ends of siblings that start with its name.
        return [name for name in names if exists(os.path.join(folder, name))]
    return names


def require_empty(folder: str) -> None:
    if names_in(folder):
        raise UserError(f"{folder} is not empty. Name a new folder, or remove it.")


def matching(patterns: str, in_folders: bool = False) -> list[str]:
    """The files that comma-separated globs name. Every glob must match something.

    A path that exists is taken as it is, though it hold a comma or brackets. `in_folders`
    lets it be a folder, which stands for all its files.
    """
    paths = []
    whole = patterns.strip()
    parts = [whole] if whole and exists(whole) else map(str.strip, patterns.split(","))
    for pattern in filter(None, parts):
        found = [pattern] if exists(pattern) else _backend(pattern).glob(pattern)
        folder = os.path.dirname(pattern)
        if not found and is_folder(folder) and not is_remote(folder):
            # The folder's own name may have brackets, which are then no part of the pattern.
            found = glob.glob(os.path.join(glob.escape(folder), os.path.basename(pattern)))
        if in_folders and is_folder(pattern):
            found = _files_under(pattern)
        files = sorted(path for path in found if not is_folder(path))
        if not files:
            raise UserError(f"{pattern} matches no file. Name files, or use a glob such as DIR/*.")
        paths += files
    return paths


def _files_under(folder: str) -> list[str]:
    """At any depth, but for hidden ones."""
    files = []
    for name in names_in(folder):
        path = os.path.join(folder, name)
        if not name.startswith((".", "__MACOSX")) and name not in ("Thumbs.db", "desktop.ini"):
            files += _files_under(path) if is_folder(path) else [path]
    return files


def make_folder(path: str) -> None:
    _backend(path).makedirs(path or ".", exist_ok=True)


def remove(path: str) -> None:
    """Removes a file, a link or a whole folder, if it is there. `outputs.py` decides which."""
    if os.path.islink(path):
        os.unlink(path)
        return
    if is_remote(path):  # rmtree alone trips over ram://'s listings.
        for name in reversed(names_in(path)):
            remove(os.path.join(path, name))
    if not exists(path):
        return
    if is_folder(path):
        _backend(path).rmtree(path)
    else:
        _backend(path).remove(path)


def remove_if_empty(folder: str) -> None:
    if is_folder(folder) and not names_in(folder) and not os.path.islink(folder):
        remove(folder)


def rename(source: str, target: str) -> None:
    if is_remote(target) and is_folder(source):
        # A bucket cannot rename a folder at once. The model's own file, which a server or a
        # reader looks for, goes last.
        make_folder(target)
        for name in sorted(names_in(source), key=lambda name: name.endswith((".pb", ".onnx"))):
            rename(os.path.join(source, name), os.path.join(target, name))
    elif is_remote(target):
        _backend(target).replace(source, target)
    else:
        os.replace(source, target)


def open_bytes(path: str) -> IO[bytes]:
    if not exists(path) or is_folder(path):
        raise UserError(f"{path}: no such file. Check the path.")
    return io.BufferedReader(_RemoteReader(path), 1 << 20) if is_remote(path) else open(path, "rb")


def read_bytes(path: str) -> bytes:
    with open_bytes(path) as file:
        return file.read()


def read_json(path: str) -> JsonObject:
    """Reads a file that holds one JSON object."""
    try:
        values = json.loads(read_bytes(path))
    except json.JSONDecodeError as error:
        raise UserError(f"{path}:{error.lineno}: {error.msg}. Correct the JSON.") from None
    except (UnicodeDecodeError, RecursionError):
        values = None
    if not isinstance(values, dict):
        raise UserError(f"{path} does not hold a JSON object. Check that it is the right file.")
    return values


@contextlib.contextmanager
def explaining_faults(path: str) -> Iterator[None]:
    """Turns a full disk or a forbidden folder into a `UserError`.

    Python, TensorFlow and ONNX each have their own errors, but all quote the system's message.
    """
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        for remedy, codes in _WRITE_FAULTS.items():
            for cause in map(os.strerror, codes):
                if cause in str(error):
                    kind = PassingFault if errno.ENOSPC in codes else UserError
                    raise kind(
                        f"Could not write {path}: {cause}. Nothing was lost. {remedy}, and try "
                        "again."
                    ) from None
        raise


@contextlib.contextmanager
def draft_of(path: str, before_renaming: Callable[[str], None] | None = None) -> Iterator[str]:
    """Yields a hidden path to write to, which becomes `path` only if the block finishes.

    A link stays a link, a pipe stays a pipe, and a file keeps its owner and its permissions.
    """
    if is_stream(path):
        yield path
        return
    target = _behind_link(path)
    folder, name = os.path.split(target)
    draft = os.path.join(folder, f"{DRAFT_MARK}{uuid.uuid4().hex[:8]}-{name}")
    with explaining_faults(path):
        make_folder(folder)
        try:
            if not is_remote(target) and os.path.exists(target):
                _create_like(target, draft)
            yield draft
            if before_renaming:
                before_renaming(draft)
            rename(draft, target)
        finally:
            remove(draft)


def _behind_link(path: str) -> str:
    return os.path.realpath(path) if os.path.islink(path) else path


def _create_like(old: str, draft: str) -> None:
    """Makes an empty draft with the owner and the permissions of `old`.

    That comes before anything is written, so that a private file is never open to others.
    """
    if not os.access(old, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
    status = os.stat(old)
    if os.path.isdir(old):
        os.mkdir(draft, 0o700)
    else:
        os.close(os.open(draft, os.O_CREAT | os.O_EXCL, 0o600))
    for owner in ((-1, status.st_gid), (status.st_uid, -1)):
        with contextlib.suppress(OSError):  # Not every user or file system may.
            os.chown(draft, *owner)
    with contextlib.suppress(OSError):
        os.chmod(draft, stat.S_IMODE(status.st_mode))


@contextlib.contextmanager
def draft_folder(path: str) -> Iterator[str]:
    """`draft_of` for a whole folder. It also clears those that killed processes left beside it.

    A draft that is still being written is locked. A bucket has no locks, so there the newer writer
    takes over.
    """
    path = _behind_link(path.rstrip("/"))
    parent = os.path.dirname(path)
    with explaining_faults(path):
        for name in names_in(parent or "."):
            old = os.path.join(parent, name)
            if name.startswith(DRAFT_MARK) and is_folder(old):
                with contextlib.suppress(TimeoutError), _locked(old):
                    remove(old)
    with contextlib.ExitStack() as stack, draft_of(path) as draft:
        stack.enter_context(_locked(draft))  # Until it has its name.
        yield draft


@contextlib.contextmanager
def _locked(draft: str) -> Iterator[None]:
    import filelock

    lock = f"{draft}.lock"
    with contextlib.nullcontext() if is_remote(lock) else filelock.FileLock(lock, timeout=0):
        try:
            yield
        finally:
            with contextlib.suppress(OSError):
                remove(lock)


def remove_drafts(folder: str, of: tuple[str, ...] = ("",)) -> None:
    """Clears what a killed process left half written: all of it, or the drafts `of` some names."""
    for name in names_in(folder):
        if name.startswith(DRAFT_MARK) and any(part in name for part in of):
            remove(os.path.join(folder, name))


@contextlib.contextmanager
def writing(path: str) -> Iterator[IO[bytes]]:
    """Opens a file that appears under its name only once it is whole."""
    with draft_of(path) as draft, create(draft) as file:
        yield file


@contextlib.contextmanager
def create(draft: str) -> Iterator[IO[bytes]]:
    """Opens a draft to write. A stream is appended to, since the shell may have opened it so."""
    with _backend(draft).open(draft, "ab" if is_stream(draft) else "wb") as file:
        file.write(b"")  # A GFile that is never written to is never created.
        yield file


def writing_results(path: str | None) -> contextlib.AbstractContextManager[IO[bytes]]:
    """A file, or else standard output."""
    return writing(path) if path else contextlib.nullcontext(sys.stdout.buffer)


def write_text(path: str, text: str) -> None:
    with writing(path) as file:
        file.write(text.encode())
