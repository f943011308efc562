"""Opens the ports. After SIGTERM or Ctrl-C it takes no new connection, and ends its requests."""

import asyncio
import atexit
import contextlib
import logging as standard_logging
import os
import signal
import sys
import threading
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

from absl import logging
from aiohttp import web

from bert_tf.errors import UserError
from bert_tf.server.app import App
from bert_tf.server.web import Web

_POLL_SECONDS = 0.05
_LAST_CALL_SECONDS = 0.25  # For a client that has just connected to begin its request.
_REPLY_SECONDS = 10  # For a client to take its last reply.
_GRPC_GRACE_SECONDS = 24 * 3600
_BACKLOG = 1024
# After each read of a socket, the event loop waits so long for a thread that is busy in Python.
_SWITCH_SECONDS = 0.0005


class Addresses(NamedTuple):
    http: str
    grpc: str | None


def serve(app: App) -> NoReturn:
    """Until a signal. Then it ends the process."""

    def stop(number: int, frame: Any) -> None:
        if app.stopping.is_set():  # A second signal does not wait.
            _exit(128 + number)
        app.stopping.set()

    def when_open(addresses: Addresses) -> None:
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, stop)
        _announce(app, addresses)

    sys.setswitchinterval(_SWITCH_SECONDS)
    asyncio.run(listen(app, when_open))
    _exit(0)


async def listen(app: App, when_open: Callable[[Addresses], None]) -> None:
    """Until `app.stopping` is set, and every client that still waits has its answer."""
    options, http = app.options, Web(app)
    runner = web.AppRunner(
        http.application(),
        access_log=None,
        logger=_silent_logger(),
        handler_cancellation=True,
        shutdown_timeout=_REPLY_SECONDS,
    )
    await runner.setup()
    async with contextlib.AsyncExitStack() as closing:
        closing.push_async_callback(runner.cleanup)
        site = web.TCPSite(runner, options.host, options.port, backlog=_BACKLOG)
        try:
            await site.start()
        except (OSError, ValueError) as error:
            raise UserError(
                f"Cannot listen on {options.host}:{options.port} ({error}). Change --port or "
                "--host."
            ) from None
        host = f"[{options.host}]" if ":" in options.host else options.host
        addresses = Addresses(f"http://{host}:{runner.addresses[0][1]}", None)
        grpc_server = None
        if options.grpc_port is not None:
            from bert_tf.server import grpc_services

            grpc_server, port = await grpc_services.start(app, f"{host}:{options.grpc_port}")
            addresses = addresses._replace(grpc=f"{host}:{port}")
        if app.models:
            follow = app.models.watcher.follow
            threading.Thread(target=follow, args=(app.stopping,), daemon=True).start()
        when_open(addresses)

        await _until(app.stopping.is_set)
        await asyncio.sleep(_POLL_SECONDS)  # Clients that have connected are still accepted.
        await site.stop()
        if grpc_server:
            await grpc_server.stop(_GRPC_GRACE_SECONDS)
        await asyncio.sleep(_LAST_CALL_SECONDS)
        await _until(lambda: not http.requests)


async def _until(is_so: Callable[[], bool]) -> None:
    while not is_so():
        await asyncio.sleep(_POLL_SECONDS)


def _silent_logger() -> standard_logging.Logger:
    """aiohttp would log a traceback for each request that is not HTTP."""
    return standard_logging.Logger("aiohttp", standard_logging.CRITICAL)


def _announce(app: App, addresses: Addresses) -> None:
    http, grpc = addresses
    if app.models:
        logging.info("Serving %s/v1/models/%s; try it at %s", http, app.models.watcher.name, http)
    if grpc:
        logging.info("Serving gRPC at %s", grpc)
    if app.models and app.models.watcher.has_choices:
        logging.info("The versions are %s.", app.models.watcher.description)
    if app.has_index:
        logging.info("Serving %s/v1/search; try it at %s", http, http)


def _exit(status: int) -> NoReturn:
    """Without Python's teardown, which crashes a thread that is inside an engine.

    One may be: it loads a version, or ends a batch whose clients have left. Neither can be stopped.
    """
    atexit._run_exitfuncs()
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)
