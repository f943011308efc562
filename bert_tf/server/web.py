"""HTTP: who is let in, how much of a request is read, and what a refusal looks like."""

import asyncio
import functools
import json
import time
from collections.abc import Awaitable, Callable
from http import HTTPStatus

from absl import logging
from aiohttp import web

from bert_tf.errors import UserError
from bert_tf.server import refusals
from bert_tf.server.app import App
from bert_tf.server.refusals import Refusal
from bert_tf.server.routes import Document, Json, Request, Route, plain_error
from bert_tf.server.workers import SMALL_BYTES

CLIENT_LEFT = 499  # Nobody hears it, but the metrics count it.
FAILURE = "The server failed. Its log says why."
_STALLED_SECONDS = 10
_UPLOAD_SECONDS = 120
_HEADERS = {
    HTTPStatus.UNAUTHORIZED: {"WWW-Authenticate": 'Basic realm="bert-tf", charset="UTF-8"'},
    HTTPStatus.SERVICE_UNAVAILABLE: {"Retry-After": "1"},
}
_Handler = Callable[[web.Request], Awaitable[web.Response]]


class Web:
    def __init__(self, app: App) -> None:
        self._app = app
        self.requests = 0  # That have begun, and whose clients wait.

    def application(self) -> web.Application:
        """/health and /metrics need no place among the workers, so they answer under overload."""
        metrics = self._handler("metrics", self._metrics)
        routes = [
            web.get("/health", self._handler("health", self._health)),
            web.get("/metrics", metrics),
            web.get("/monitoring/prometheus/metrics", metrics),  # TF Serving's usual path.
            *map(self._route, self._app.routes),
            web.route("*", "/{path:(?s:.*)}", self._handler("unknown", self._unknown)),
        ]
        application = web.Application()
        application.add_routes(routes)
        return application

    def _route(self, route: Route) -> web.RouteDef:
        handler = self._handler(route.name, functools.partial(self._answer, route), route.error)
        return web.route(route.method, route.path, handler)

    def _handler(
        self, name: str, answer: _Handler, error: Callable[[str], Json] = plain_error
    ) -> _Handler:
        async def reply_to(request: web.Request) -> web.Response:
            try:
                self._app.access.check_browser(request.headers)
                if name != "health":  # An orchestrator has no key.
                    self._app.access.check_key(request.headers.get("Authorization", ""))
                return await answer(request)
            except UserError as refusal:
                return _response(error(str(refusal)), refusals.status_of(refusal))
            except Exception:
                logging.exception("A request to %s failed.", name)
                return _response(error(FAILURE), HTTPStatus.INTERNAL_SERVER_ERROR)

        async def handle(request: web.Request) -> web.Response:
            started, status = time.perf_counter(), CLIENT_LEFT
            self.requests += 1
            try:
                response = await reply_to(request)
                status = response.status
            finally:
                self.requests -= 1
                self._app.monitor.count_request(name, status, time.perf_counter() - started)
            if self._app.stopping.is_set():  # So that no client can go on for ever.
                response.force_close()
            return response

        return handle

    async def _answer(self, route: Route, request: web.Request) -> web.Response:
        """A large body is read only once it has a place."""
        limit = self._app.options.max_body_bytes
        is_plain = "Content-Encoding" not in request.headers
        stated = request.content_length if is_plain else None
        if (stated or 0) > limit:
            raise refusals.too_large(limit)
        parts = await _read(request, min(limit, SMALL_BYTES))
        size = sum(map(len, parts))
        with self._app.workers.admit(size if size <= SMALL_BYTES else stated or limit) as place:
            parts += await _read(request, limit - size)
            if sum(map(len, parts)) > limit:
                raise refusals.too_large(limit)
            given = Request(dict(request.match_info), _joined(parts))
            return _response(await place.run(lambda: _as_document(route.answer(given))))

    async def _health(self, request: web.Request) -> web.Response:
        if self._app.stopping.is_set():
            return _response({"status": "stopping"}, HTTPStatus.SERVICE_UNAVAILABLE)
        models = self._app.models
        version = {"version": models.watcher.current.version} if models else {}
        return _response({"status": "ok", **version})

    async def _metrics(self, request: web.Request) -> web.Response:
        return _response(Document(self._app.monitor.text(), "text/plain; version=0.0.4"))

    async def _unknown(self, request: web.Request) -> web.Response:
        """TF Serving calls it a bad request if it is among its own."""
        is_tf_servings = request.path.lower().startswith("/v1/models")
        status = HTTPStatus.BAD_REQUEST if is_tf_servings else HTTPStatus.NOT_FOUND
        raise Refusal(status, f"This server has no route {request.method} {request.path!r:.100}.")


async def _read(request: web.Request, most: int) -> list[bytes]:
    """To the end of the body, or to just past so many bytes. aiohttp undoes any gzip."""
    parts = []
    deadline = time.monotonic() + _UPLOAD_SECONDS
    try:
        while most >= 0 and not request.content.at_eof():
            async with asyncio.timeout(min(_STALLED_SECONDS, deadline - time.monotonic())):
                parts.append(await request.content.read(most + 1))
            most -= len(parts[-1])
    except TimeoutError:
        raise Refusal(HTTPStatus.REQUEST_TIMEOUT, "The body came too slowly.") from None
    except web.RequestPayloadError:
        raise UserError("The body is cut, or does not fit its Content-Encoding.") from None
    return parts


def _joined(parts: list[bytes]) -> bytes:
    """The parts are let go, so that a body is held once."""
    whole = b"".join(parts)
    parts.clear()
    return whole


def _as_document(reply: Json | Document) -> Document:
    if isinstance(reply, Document):
        return reply
    return Document(json.dumps(reply, separators=(",", ":")).encode(), "application/json")


def _response(reply: Json | Document, status: HTTPStatus = HTTPStatus.OK) -> web.Response:
    content, content_type = _as_document(reply)
    charset = "; charset=utf-8" if content_type.startswith("text/") else ""
    headers = {"Content-Type": content_type + charset, **_HEADERS.get(status, {})}
    return web.Response(body=content, status=status, headers=headers)
