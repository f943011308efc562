"""What Prometheus is told: of requests, and of the answers, so that drift shows."""

import collections
from collections.abc import Callable
from typing import Any

import numpy as np
import prometheus_client as prometheus
from prometheus_client import Counter, Gauge, Histogram

from bert_tf.inference.networks import Arrays
from bert_tf.server.batcher import Batcher
from bert_tf.server.served import Served

_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)
_ROWS = tuple(2**power for power in range(9))
_PROBABILITIES = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)


class Monitor:
    def __init__(self) -> None:
        self._registry = prometheus.CollectorRegistry()
        prometheus.ProcessCollector(registry=self._registry)
        self._requests = self._new(Counter, "requests", "Requests.", "route", "status")
        self._seconds = self._new(
            Histogram, "request_seconds", "The time to answer.", "route", buckets=_SECONDS
        )
        self.batches = self._new(Histogram, "batch_rows", "The rows in a batch.", buckets=_ROWS)
        self._answers = self._new(Counter, "answers", "Answers by label.", "version", "label")
        self._out_of_scope = self._new(
            Counter, "out_of_scope", "Texts that are like none of the classes.", "version"
        )
        self._confidence = self._new(
            Histogram, "confidence", "An answer's probability.", "version", buckets=_PROBABILITIES
        )

    def _new(self, kind: Any, name: str, help: str, *labels: str, **more: Any) -> Any:
        return kind(name, help, labels, namespace="bert_tf", registry=self._registry, **more)

    def follow(self, batcher: Batcher, current: Callable[[], Served]) -> None:
        waiting = self._new(Gauge, "waiting_requests", "Requests that wait for a batch.")
        waiting.set_function(lambda: batcher.waiting)
        version = self._new(Gauge, "model_version", "The highest version that is served.")
        version.set_function(lambda: current().version)

    def count_request(self, route: str, status: int, seconds: float) -> None:
        """Unlike a path, `route` has few values, so a client cannot add series without end."""
        self._requests.labels(route, int(status)).inc()
        self._seconds.labels(route).observe(seconds)

    def count_answers(self, model: Served, outputs: Arrays) -> None:
        probabilities = outputs.get("probabilities", outputs.get("scores"))
        labels: list[str] = []
        confidence = outputs.get("probability", np.zeros(0))
        if probabilities is not None and model.task.has_classes:
            labels, confidence = model.task.decisions(probabilities)
        for label, count in collections.Counter(labels).items():
            self._answers.labels(model.version, label).inc(count)
        for probability in np.ravel(confidence).tolist():
            self._confidence.labels(model.version).observe(probability)
        if "in_scope" in outputs:
            self._out_of_scope.labels(model.version).inc(int(np.sum(~outputs["in_scope"])))

    def text(self) -> bytes:
        return prometheus.generate_latest(self._registry)
