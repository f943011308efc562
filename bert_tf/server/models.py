"""The served versions of one model, and all that is shared by the protocols that ask them."""

from typing import Any

from bert_tf.errors import UserError
from bert_tf.server.batcher import Batcher
from bert_tf.server.messages import message
from bert_tf.server.monitoring import Monitor
from bert_tf.server.options import ServerOptions
from bert_tf.server.prediction import DEFAULT_SIGNATURE, Call
from bert_tf.server.served import Served, open_served
from bert_tf.server.watching import ModelSpec, Watcher


class Models:
    def __init__(self, options: ServerOptions, monitor: Monitor) -> None:
        batcher = Batcher(monitor.batches.observe)
        self.options = options
        self.watcher = Watcher(
            options.model_dir, options.model_name, lambda path: open_served(path, options, batcher)
        )
        self._monitor = monitor
        monitor.follow(batcher, lambda: self.watcher.current)

    def one(self, spec: ModelSpec) -> Served:
        return self.watcher.matching(spec)[-1]

    def call(self, model: Served, signature_name: str = "", top_k: Any = None) -> Call:
        if top_k is not None and (type(top_k) is not int or top_k < 1):
            raise UserError("top_k must be a whole number from 1.")
        name = signature_name or DEFAULT_SIGNATURE
        return Call(model, name, top_k, self.options, self._monitor.count_answers)

    def status(self, spec: ModelSpec) -> Any:
        """A `GetModelStatusResponse`."""
        response = message("GetModelStatusResponse")()
        for model in reversed(self.watcher.matching(spec)):
            response.model_version_status.add(version=model.version, state="AVAILABLE", status={})
        return response
