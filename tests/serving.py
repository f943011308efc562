"""Servers on loopback: in a thread of the test's process, or as the command."""

import asyncio
import contextlib
import http.client
import json
import queue
import re
import subprocess
import threading
from typing import Any, NamedTuple

from prometheus_client.parser import text_string_to_metric_families

from bert_tf.server.app import App
from bert_tf.server.listening import listen
from bert_tf.server.options import ServerOptions

PREDICT, CLASSIFY, REGRESS = (f"/v1/models/bert:{m}" for m in ("predict", "classify", "regress"))


class Reply(NamedTuple):
    status: int
    headers: Any
    content: bytes

    @property
    def json(self):
        return json.loads(self.content)


class Server(NamedTuple):
    url: str
    grpc: str | None = None
    app: App | None = None
    process: subprocess.Popen | None = None

    def connect(self):
        return http.client.HTTPConnection(self.url.removeprefix("http://"), timeout=120)

    def send(self, path, body=None, headers=None):
        """A POST if it has a body, which may be bytes or JSON. Gives the open connection."""
        content = body if isinstance(body, bytes | None) else json.dumps(body).encode()
        connection = self.connect()
        connection.request("GET" if body is None else "POST", path, content, headers or {})
        return connection

    def ask(self, path, body=None, headers=None):
        with contextlib.closing(self.send(path, body, headers)) as connection:
            reply = connection.getresponse()
            return Reply(reply.status, reply.headers, reply.read())

    def metrics(self):
        """By the name, and then the labels' values in the order of their names."""
        families = text_string_to_metric_families(self.ask("/metrics").content.decode())
        samples = (sample for family in families for sample in family.samples)
        return {(s.name, *(s.labels[name] for name in sorted(s.labels))): s.value for s in samples}


@contextlib.contextmanager
def serving(model_dir="", routes=(), **options):
    app = App(ServerOptions(str(model_dir), port=0, **options), routes)
    opened = queue.SimpleQueue()
    thread = threading.Thread(target=asyncio.run, args=(listen(app, opened.put),), daemon=True)
    thread.start()
    try:
        yield Server(*opened.get(timeout=60), app)
    finally:
        app.stopping.set()
        thread.join(60)
    assert not thread.is_alive()


@contextlib.contextmanager
def started(line, env=None):
    """The command, once it has said where it serves."""
    with subprocess.Popen(line, stderr=subprocess.PIPE, text=True, env=env) as process:
        try:
            said = process.stderr.readline()
            url = re.search(r"http://127.0.0.1:\d+", said)
            assert url, said + process.stderr.read()
            has_grpc = any(str(word).startswith("--grpc_port") for word in line)
            grpc = process.stderr.readline().split()[-1] if has_grpc else None
            yield Server(url[0], grpc, process=process)
        finally:
            process.kill()
