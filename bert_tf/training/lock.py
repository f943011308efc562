"""Keeps two runs from writing to one folder."""

import contextlib
import os
import uuid
from collections.abc import Callable, Iterator

import filelock

from bert_tf import storage
from bert_tf.errors import PassingFault
from bert_tf.outputs import RECEIPTS

_LOCK = os.path.join(RECEIPTS, "lock")


@contextlib.contextmanager
def claim(output_dir: str) -> Iterator[Callable[[], None]]:
    """Keeps other runs out of the folder. Take it before looking at what the folder holds.

    It yields a check to make before each save. A lock on a disk ends with its process. A bucket has
    no locks, and a killed run cannot clear a mark. So there the newest run takes over at its first
    check, once it is sure to train, and the older one stops at its next.
    """
    path = os.path.join(output_dir, _LOCK)
    owner = uuid.uuid4().hex
    busy = PassingFault(f"Another run is using {output_dir}. Wait for it, or change --output_dir.")
    has_checked = False

    def check() -> None:
        nonlocal has_checked
        if not has_checked:
            has_checked = True
            if storage.is_remote(path):
                storage.write_text(path, owner)
            storage.remove_drafts(output_dir)
        elif storage.is_remote(path) and storage.read_bytes(path).decode() != owner:
            raise busy

    if storage.is_remote(path):
        yield check
        return
    made = [folder for folder in (os.path.dirname(path), output_dir) if not storage.exists(folder)]
    lock = filelock.FileLock(path, timeout=0)
    with storage.explaining_faults(output_dir):
        storage.make_folder(os.path.dirname(path))
        try:
            lock.acquire()
        except filelock.Timeout:
            raise busy from None
    try:
        yield check
    finally:
        with contextlib.suppress(OSError):  # A command that was refused leaves nothing behind.
            if made and os.listdir(os.path.dirname(path)) == [os.path.basename(path)]:
                os.unlink(path)
                for folder in made:
                    os.rmdir(folder)
        lock.release()
