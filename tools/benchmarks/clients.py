"""Many clients of one server, each of which sends one text at a time. They share its cores."""

import concurrent.futures
import contextlib
import http.client
import json
import queue
import re
import subprocess
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tools.benchmarks.timing import Answer, Texts

Body = Callable[[str, str], dict[str, Any]]


def openai_body(text: str, pair: str) -> dict[str, Any]:
    """As OpenAI's client sends it."""
    return {"model": "any", "input": text, "encoding_format": "base64"}


@contextlib.contextmanager
def asking(line: Sequence[str], path: str, body: Body, clients: int) -> Iterator[Answer]:
    """Starts the server, which must log its address once it listens."""
    with subprocess.Popen(line, stderr=subprocess.PIPE, text=True) as server:
        try:
            found = (re.findall(r"http://([\d.]+:\d+)", said) for said in server.stderr or ())
            address = next(filter(None, found))[0]
            connections: queue.SimpleQueue[http.client.HTTPConnection] = queue.SimpleQueue()
            for _ in range(clients):
                connections.put(http.client.HTTPConnection(address))

            def ask(text: str, pair: str) -> None:
                connection = connections.get()
                content = json.dumps(body(text, pair)).encode()
                try:
                    connection.request("POST", path, content, {"Content-Type": "application/json"})
                    reply = connection.getresponse()
                    answer = json.load(reply)
                finally:
                    connections.put(connection)
                if reply.status != http.client.OK:
                    raise RuntimeError(answer)

            with concurrent.futures.ThreadPoolExecutor(clients) as pool:

                def answer(texts: Texts, pairs: Texts) -> None:
                    list(pool.map(ask, texts, pairs))

                yield answer
        finally:
            server.terminate()
