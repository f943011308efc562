"""Follows an export folder, and serves its newest version once that has loaded."""

import threading
from collections.abc import Callable
from typing import NamedTuple

from absl import logging

from bert_tf import storage
from bert_tf.errors import UserError
from bert_tf.inference import versions
from bert_tf.server.served import Served

_POLL_SECONDS = 1.0


class _Stamp(NamedTuple):
    """It changes while a version's files are being written."""

    path: str
    size: int
    modified: int


class Watcher:
    """A request takes `current` once, so it ends on the version that it began with."""

    def __init__(
        self, folder: str, version: str | None, load: Callable[[str | None], Served]
    ) -> None:
        self._folder = folder
        self._load = load
        self._last_warning = ""
        self._follows = version not in (None, folder)  # Neither a run, nor one named version.
        self._seen = self._tried = self._stamp() if self._follows else None
        self.current = load(version)

    def follow(self, stop: threading.Event) -> None:
        while self._follows and not stop.wait(_POLL_SECONDS):
            self.poll()

    def poll(self) -> None:
        """Files that have changed since the last look may still be arriving."""
        before = self._seen
        self._seen = self._stamp()
        if self._seen is None or self._seen != before or self._seen == self._tried:
            return
        self._tried = self._seen
        path = self._seen.path
        try:
            self.current = self._load(path)
            logging.info("Now serving %s.", path)
        except Exception as error:  # Nothing in a new version may stop the old one.
            logging.warning("Still serving %s. %s: %s", self.current.path, path, error)

    def _stamp(self) -> _Stamp | None:
        try:
            path = versions.find(self._folder)
            return _Stamp(path, storage.size(path), storage.modified(path)) if path else None
        except UserError as error:
            if str(error) != self._last_warning:
                self._last_warning = str(error)
                logging.warning("Waiting for a whole version. %s", error)
        except Exception:  # A file went away as it was looked at, or a bucket did not answer.
            pass
        return None
