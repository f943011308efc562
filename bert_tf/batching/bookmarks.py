"""Lets a long stream be entered far from its start, without reading all that comes before.

As it is read, a stream saves the state of its own iterator: its offsets in the open files, its
shuffle buffer and its random generators. The host that reads does this, inside tf.data, so it works
on a pod and needs nothing of the trainer. A bookmark only saves time: the batches are the same
without it.
"""

import dataclasses
import hashlib
import math
import os
from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf
from absl import logging

from bert_tf import storage

_VERSION = 1  # Raise it when a stream gains or loses a stage, which its saved state must match.
_SLOTS = 3  # For the last checkpoint, for the next, and for a reader that has run on past that.
_FIELDS = ["key", "chunk", "origin", "iterator"]


class Chunking(NamedTuple):
    """One host's stream, whose elements are chunks of whole steps."""

    about: str  # All that decides the chunks.
    host: int
    steps: int  # In each chunk.
    tokens: int


class _Bookmark(NamedTuple):
    chunk: int
    origin: int  # The chunk that the saved iterator's dataset was built to start at.
    prefix: str = ""


@dataclasses.dataclass(frozen=True)
class Bookmarks:
    folder: str
    about: str  # What decides the chunks, beyond what the stream says of itself.
    checkpoint_steps: int
    steps_before: int = 0  # How many steps the run had made at the stream's start.
    tokens_apart: int = 1 << 26  # Between two bookmarks. It takes some seconds to read so many.

    def open(
        self, chunks_from: Callable[[int], tf.data.Dataset], first: int, chunking: Chunking
    ) -> tf.data.Dataset:
        """The same as `chunks_from(first)`, which is endless."""
        apart = math.ceil(self.tokens_apart / chunking.tokens)  # In chunks.
        about = f"{_VERSION} {tf.__version__} {self.about} {chunking}"
        key = hashlib.sha256(about.encode()).hexdigest()
        name = os.path.join(self.folder, f"host{chunking.host}-")
        found = [_read(f"{name}{slot}", key) for slot in range(_SLOTS)]
        behind = [mark for mark in found if mark and mark.chunk <= first]
        lacks_bookmark = not behind and first > apart
        if behind:
            start = max(behind)
        elif lacks_bookmark:  # It enters one chunk early, so as to leave a bookmark at `first`.
            start = _Bookmark(first - 1, first - 1)
        else:
            start = _Bookmark(first, first)
        if lacks_bookmark and chunking.host == 0:
            logging.info("There is no bookmark, so the earlier steps' records are read once more.")
        chunks = chunks_from(start.origin)
        # The bookmarks that lead up to one checkpoint overwrite each other, so the last one stays.
        period = math.ceil(apart * chunking.steps / self.checkpoint_steps) * self.checkpoint_steps

        def from_start(_: tf.Tensor) -> tf.data.Dataset:
            iterator = iter(chunks)
            if start.prefix:
                _restore(start.prefix, iterator)

            def chunk(number: tf.Tensor) -> Any:
                is_due = (number % apart == 0) & (number > start.chunk)
                is_due |= (number == first) & lacks_bookmark
                slot = -(-(self.steps_before + number * chunking.steps) // period) % _SLOTS
                prefix = tf.strings.join([name, tf.as_string(slot)])
                tf.cond(
                    is_due, lambda: _write(prefix, key, number, start.origin, iterator), tf.no_op
                )
                return iterator.get_next()

            return tf.data.Dataset.counter(start.chunk).map(chunk)

        return tf.data.Dataset.range(1).flat_map(from_start).skip(first - start.chunk).prefetch(2)


def _write(
    prefix: tf.Tensor, key: str, chunk: tf.Tensor, origin: int, iterator: Any
) -> tf.Operation:
    state = tf.raw_ops.SerializeIterator(resource_handle=iterator._iterator_resource)
    return tf.raw_ops.SaveV2(
        prefix=prefix,
        tensor_names=_FIELDS,
        shape_and_slices=[""] * len(_FIELDS),
        tensors=[key, chunk, tf.constant(origin, tf.int64), tf.io.serialize_tensor(state)],
    )


def _restore(prefix: str, iterator: Any) -> None:
    (saved,) = tf.raw_ops.RestoreV2(
        prefix=prefix, tensor_names=["iterator"], shape_and_slices=[""], dtypes=[tf.string]
    )
    state = tf.io.parse_tensor(saved, tf.variant)
    tf.raw_ops.DeserializeIterator(resource_handle=iterator._iterator_resource, serialized=state)


def _read(prefix: str, key: str) -> _Bookmark | None:
    """None if it is missing, is another stream's, or fails its checksums after a kill."""
    if not storage.exists(f"{prefix}.index"):
        return None
    try:
        reader = tf.compat.v1.train.NewCheckpointReader(prefix)
        its_key, chunk, origin, _ = map(reader.get_tensor, _FIELDS)
    except (tf.errors.OpError, RuntimeError, ValueError, IndexError):
        return None
    return _Bookmark(int(chunk), int(origin), prefix) if its_key == key.encode() else None
