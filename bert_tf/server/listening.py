"""The HTTP server. After SIGTERM or Ctrl-C it takes no new connection, and ends its requests."""

import select
import signal
import threading
import time
from typing import Any

import waitress
from waitress import channel, server, wasyncore

from bert_tf.errors import UserError
from bert_tf.export.options import ServerOptions

_THREADS = 128  # They mostly wait for a batch, which can hold only requests that have a thread.
_IDLE_SECONDS, _STALLED_SECONDS = 0.5, 10  # How long a stopping server waits for a silent client.


class Listener:
    def __init__(self, app: Any, options: ServerOptions, stopping: threading.Event) -> None:
        self._sockets: dict[int, Any] = {}
        self._stopping = stopping
        try:
            listening = waitress.create_server(
                app,
                self._sockets,
                host=options.host,
                port=options.port,
                threads=_THREADS,
                connection_limit=1000,
                # Up to here a body is read to its end, so that its client hears why it was refused.
                max_request_body_size=16 * options.max_body_bytes,
            )
        except (OSError, ValueError) as error:
            raise UserError(
                f"Cannot listen on {options.host}:{options.port} ({error}). Change --port or "
                "--host."
            ) from None
        self.address = f"http://{options.host}:{getattr(listening, 'effective_port', options.port)}"
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, self._stop)

    def run(self) -> None:
        try:
            while not self._stopping.is_set():
                self._turn(0.25)
            for listening in self._all(server.BaseWSGIServer):
                while select.select([listening.socket], [], [], 0)[0]:  # These have connected.
                    listening.handle_accept()
                wasyncore.dispatcher.close(listening)  # Its own `close` would stop the replies too.
            while [client for client in self._all(channel.HTTPChannel) if _is_busy(client)]:
                self._turn(0.05)
        finally:
            wasyncore.close_all(self._sockets)

    def _stop(self, number: int, frame: Any) -> None:
        if self._stopping.is_set():  # A second signal does not wait.
            raise KeyboardInterrupt
        self._stopping.set()

    def _turn(self, seconds: float) -> None:
        wasyncore.loop(seconds, use_poll=True, map=self._sockets, count=1)

    def _all(self, kind: type) -> list[Any]:
        return [socket for socket in self._sockets.values() if isinstance(socket, kind)]


def _is_busy(client: Any) -> bool:
    """It also makes each reply the last on its connection, so that no client can go on for ever."""
    for request in list(client.requests):
        request.headers["CONNECTION"] = "close"
    is_midway = client.request is not None or client.total_outbufs_len
    patience = _STALLED_SECONDS if is_midway else _IDLE_SECONDS
    return bool(client.requests) or time.time() - client.last_activity < patience
