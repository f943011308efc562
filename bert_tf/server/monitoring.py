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
        self._own: dict[str, Any] = {"namespace": "bert_tf", "registry": self._registry}
        self._requests = Counter("requests", "Requests.", ["route", "status"], **self._own)
        self._seconds = Histogram(
            "request_seconds", "The time to answer.", ["route"], buckets=_SECONDS, **self._own
        )
        self.batches = Histogram("batch_rows", "The rows in a batch.", buckets=_ROWS, **self._own)

    def follow(self, batcher: Batcher, current: Callable[[], Served]) -> None:
        waiting = Gauge("waiting_requests", "Requests that wait for a batch.", **self._own)
        waiting.set_function(lambda: batcher.waiting)
        version = Gauge("model_version", "The version that is served.", **self._own)
        version.set_function(lambda: current().version)
        self._current = current

    def attach(self, app: flask.Flask) -> None:
        @app.before_request
        def start() -> None:
            flask.g.start = time.perf_counter()

        @app.after_request
        def count(response: flask.Response) -> flask.Response:
            # Not the path, with which a client could add series without end.
            arguments, endpoint = flask.request.view_args or {}, flask.request.endpoint
            route = arguments.get("method") or (endpoint or "unknown").rpartition(".")[2]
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
