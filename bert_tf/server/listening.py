"""The HTTP server. After SIGTERM or Ctrl-C it takes no new connection, and ends its requests."""

import select
import signal
import threading
import time
from typing import Any

import waitress
from waitress import channel, server, wasyncore

from bert_tf.errors import UserError
from bert_tf.server.options import ServerOptions

_THREADS = 128  # They mostly wait for a batch, which can hold only requests that have a thread.
# How long a stopping server waits for a silent client: between requests, and in the middle of one.
_IDLE_SECONDS = 0.5
_STALLED_SECONDS = 10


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
                self._poll(0.25)
            self._stop_accepting()
            self._finish_requests()
        finally:
            wasyncore.close_all(self._sockets)

    def _stop_accepting(self) -> None:
        for listening in self._all(server.BaseWSGIServer):
            # Clients that have already connected are still served.
            while select.select([listening.socket], [], [], 0)[0]:
                listening.handle_accept()
            wasyncore.dispatcher.close(listening)  # Its own `close` would stop the replies too.

    def _finish_requests(self) -> None:
        while True:
            clients = self._all(channel.HTTPChannel)
            for client in clients:
                # Each reply is the last on its connection, so that no client can go on for ever.
                for request in list(client.requests):
                    request.headers["CONNECTION"] = "close"
            if not any(map(_is_busy, clients)):
                return
            self._poll(0.05)

    def _stop(self, number: int, frame: Any) -> None:
        if self._stopping.is_set():  # A second signal does not wait.
            raise KeyboardInterrupt
        self._stopping.set()

    def _poll(self, seconds: float) -> None:
        wasyncore.loop(seconds, use_poll=True, map=self._sockets, count=1)

    def _all(self, kind: type) -> list[Any]:
        return [socket for socket in self._sockets.values() if isinstance(socket, kind)]


def _is_busy(client: Any) -> bool:
    is_midway = client.request is not None or client.total_outbufs_len
    patience = _STALLED_SECONDS if is_midway else _IDLE_SECONDS
    return bool(client.requests) or time.time() - client.last_activity < patience
