"""Gives each request a thread, while there is room, and drops its work when its client leaves."""

import asyncio
import concurrent.futures
import contextlib
import contextvars
import functools
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from http import HTTPStatus
from typing import Any, TypeVar

from bert_tf.server.refusals import Refusal

T = TypeVar("T")
SMALL_BYTES = 16 << 10  # Requests of up to this size have room of their own.
MOST_SMALL = 256
MOST_LARGE = 64
_LARGEST_BODIES = 8  # Large requests together may hold so many bodies of the largest size.

# It is cancelled when the client of the thread's request leaves.
_client: contextvars.ContextVar[Future[None]] = contextvars.ContextVar("client")


def result_for_client(future: Future[T]) -> T:
    """Waits for it. If the client leaves before it has started, it is cancelled."""
    _client.get(Future()).add_done_callback(lambda _: future.cancel())
    return future.result()


def stop_if_client_left() -> None:
    if _client.get(Future()).cancelled():
        raise concurrent.futures.CancelledError


class _Room:
    def __init__(self, requests: int, size: int) -> None:
        self._requests = requests
        self._size = size
        self._lock = threading.Lock()

    def take(self, size: int) -> None:
        with self._lock:
            if not self._requests or size > self._size:
                message = "The server has too many requests. Try again in a second."
                raise Refusal(HTTPStatus.SERVICE_UNAVAILABLE, message)
            self._requests -= 1
            self._size -= size

    def give_back(self, size: int) -> None:
        with self._lock:
            self._requests += 1
            self._size += size


class Place:
    """That of one request."""

    def __init__(self, threads: concurrent.futures.Executor) -> None:
        self._threads = threads
        self._client: Future[None] = Future()
        self._last: Future[Any] = self._client

    async def run(self, work: Callable[[], T]) -> T:
        context = contextvars.Context()
        context.run(_client.set, self._client)
        self._last = self._threads.submit(context.run, work)
        return await asyncio.wrap_future(self._last)

    def leave(self, when_free: Callable[[], None]) -> None:
        """Work that has started holds its place until it ends."""
        self._client.cancel()
        self._last.add_done_callback(lambda _: when_free())


class Workers:
    def __init__(self, max_body_bytes: int) -> None:
        self._small = _Room(MOST_SMALL, MOST_SMALL * SMALL_BYTES)
        self._large = _Room(MOST_LARGE, _LARGEST_BODIES * max_body_bytes)
        self._threads = concurrent.futures.ThreadPoolExecutor(MOST_SMALL + MOST_LARGE)

    @contextlib.contextmanager
    def admit(self, size: int) -> Iterator[Place]:
        """For a request of so many bytes. The block is left when it is answered or cancelled."""
        room = self._small if size <= SMALL_BYTES else self._large
        room.take(size)
        place = Place(self._threads)
        try:
            yield place
        finally:
            place.leave(functools.partial(room.give_back, size))
