"""The routes that an orchestrator and Prometheus ask."""

import threading
import time
from collections.abc import Callable
from typing import Any

import flask
import prometheus_client as prometheus
from prometheus_client import Counter, Gauge, Histogram

from bert_tf.server.batcher import Batcher
from bert_tf.server.served import Served

_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)
_ROWS = tuple(2**power for power in range(9))


class Monitor:
    def __init__(self) -> None:
        self.stopping = threading.Event()
        self._current: Callable[[], Served] | None = None
        self._registry = prometheus.CollectorRegistry()
        prometheus.ProcessCollector(registry=self._registry)
        self._common: dict[str, Any] = {"namespace": "bert_tf", "registry": self._registry}
        self._requests = Counter("requests", "Requests.", ["route", "status"], **self._common)
        self._seconds = Histogram(
            "request_seconds", "The time to answer.", ["route"], buckets=_SECONDS, **self._common
        )
        self.batches = Histogram(
            "batch_rows", "The rows in a batch.", buckets=_ROWS, **self._common
        )

    def follow(self, batcher: Batcher, current: Callable[[], Served]) -> None:
        waiting = Gauge("waiting_requests", "Requests that wait for a batch.", **self._common)
        waiting.set_function(lambda: batcher.waiting)
        version = Gauge("model_version", "The version that is served.", **self._common)
        version.set_function(lambda: current().version)
        self._current = current

    def attach(self, app: flask.Flask) -> None:
        @app.before_request
        def start() -> None:
            flask.g.start = time.perf_counter()

        @app.after_request
        def count(response: flask.Response) -> flask.Response:
            route = _route_name()
            self._requests.labels(route, response.status_code).inc()
            if "start" in flask.g:
                self._seconds.labels(route).observe(time.perf_counter() - flask.g.start)
            return response

        @app.get("/health")
        def health() -> tuple[dict[str, object], int]:
            if self.stopping.is_set():
                return {"status": "stopping"}, 503
            version = {"version": self._current().version} if self._current else {}
            return {"status": "ok", **version}, 200

        @app.get("/metrics")
        @app.get("/monitoring/prometheus/metrics")  # TF Serving's usual path.
        def metrics() -> flask.Response:
            text = prometheus.generate_latest(self._registry)
            return flask.Response(text, content_type="text/plain; version=0.0.4; charset=utf-8")


def _route_name() -> str:
    """Unlike the path, it has few values, so a client cannot add series without end."""
    arguments = flask.request.view_args or {}
    endpoint = flask.request.endpoint or "unknown"
    return arguments.get("method") or endpoint.rpartition(".")[2]
