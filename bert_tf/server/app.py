"""A server's parts, put together."""

import threading
from collections.abc import Sequence

from bert_tf.server import hosted_apis, page, rest
from bert_tf.server.access import Access
from bert_tf.server.models import Models
from bert_tf.server.monitoring import Monitor
from bert_tf.server.options import ServerOptions
from bert_tf.server.routes import Route
from bert_tf.server.workers import Workers


class App:
    """For the export or the run folder of the options, if they have one, and any other routes."""

    def __init__(self, options: ServerOptions, routes: Sequence[Route] = ()) -> None:
        self.options = options
        self.access = Access(options)
        self.stopping = threading.Event()
        self.monitor = Monitor()
        self.workers = Workers(options.max_body_bytes)
        self.models = Models(options, self.monitor) if options.model_dir else None
        self.has_index = any(route.name == "search" for route in routes)
        self.routes = [*routes, *page.routes(self.models, self.has_index)]
        if self.models:
            self.routes += [*rest.routes(self.models), *hosted_apis.routes(self.models)]
