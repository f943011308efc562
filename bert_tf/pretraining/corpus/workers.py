"""A pool of processes whose results come back in order, a few at a time."""

import collections
import concurrent.futures
import contextlib
import gc
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from bert_tf.errors import UserError

Map = Callable[[str, Iterable[Any]], Iterator[Any]]
_worker: Any = None


@contextlib.contextmanager
def pool_of(worker: Any, processes: int | None) -> Iterator[Map]:
    """Yields a function that maps a method of `worker`, by name, over some arguments."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()
    processes = processes or cores or 1
    # A forked process does not import TensorFlow again, and shares its memory.
    context = multiprocessing.get_context("fork" if sys.platform == "linux" else None)
    executor = concurrent.futures.ProcessPoolExecutor(processes, context, _start, (worker,))

    def map_method(method: str, arguments: Iterable[Any]) -> Iterator[Any]:
        pending: collections.deque[concurrent.futures.Future[Any]] = collections.deque()
        for argument in arguments:
            pending.append(executor.submit(_call, method, argument))
            if len(pending) > 2 * processes:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()

    try:
        _fork(executor)
        yield map_method
    except concurrent.futures.BrokenExecutor:
        raise UserError("A worker process was killed. Run the same command to go on.") from None
    finally:
        executor.shutdown(cancel_futures=True)


def _fork(executor: concurrent.futures.Executor) -> None:
    """Starts the workers now, before TensorFlow starts any threads.

    They must never collect the garbage that they inherit: freeing a function of TensorFlow calls
    its runtime, which does not survive a fork.
    """
    gc.freeze()
    try:
        executor.submit(int).result()
    finally:
        gc.unfreeze()


def _start(worker: Any) -> None:
    global _worker
    _worker = worker
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent stops the pool.
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    parent = multiprocessing.parent_process()
    if parent:
        parent.join()
        os._exit(1)


def _call(method: str, argument: Any) -> Any:
    return getattr(_worker, method)(argument)
