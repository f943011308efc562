"""Raw text to answers, with a run folder or an export."""

import concurrent.futures
import http.client
import json
import queue
import re
import subprocess
import sys
from pathlib import Path

import bert_tf
from tools.benchmarks.timing import BATCH_SIZE, Texts, answering, seconds

_COMMAND = [sys.executable, "-m", "bert_tf"]


def predictor(
    model: str, texts_file: str, one_by_one: bool, use_tpu: bool = False, engine: str = "auto"
) -> list[float]:
    loaded = bert_tf.load(model, engine=engine, **({"use_tpu": True} if use_tpu else {}))
    return answering(lambda a, b: loaded.predict(a, b, BATCH_SIZE), texts_file, one_by_one)


def served(model: str, texts_file: str, clients: int) -> list[float]:
    """Each client sends one text at a time. They share the server's cores."""
    line = [*_COMMAND, "serve", f"--model_dir={model}", "--port=0"]
    with subprocess.Popen(line, stderr=subprocess.PIPE, text=True) as server:
        try:
            found = (re.findall(r"http://([\d.]+:\d+)", said) for said in server.stderr or ())
            address = next(filter(None, found))[0]
            connections: queue.SimpleQueue[http.client.HTTPConnection] = queue.SimpleQueue()
            for _ in range(clients):
                connections.put(http.client.HTTPConnection(address))

            def ask(text: str, pair: str) -> None:
                body = json.dumps({"instances": [{"text": text, "text_pair": pair}]}).encode()
                connection = connections.get()
                connection.request("POST", "/v1/models/bert:predict", body)
                json.load(connection.getresponse())["predictions"]
                connections.put(connection)

            with concurrent.futures.ThreadPoolExecutor(clients) as pool:

                def answer(texts: Texts, pairs: Texts) -> None:
                    list(pool.map(ask, texts, pairs))

                return answering(answer, texts_file, one_by_one=False)
        finally:
            server.terminate()


def first_answer(model: str, texts_file: str) -> list[float]:
    """The seconds of a whole `predict` on one text, with Python's own start."""
    (text, *_), (pair, *_) = json.loads(Path(texts_file).read_text("utf-8"))
    line = [*_COMMAND, "predict", f"--model_dir={model}", f"--text={text}", f"--text_pair={pair}"]
    return [seconds(lambda: subprocess.run(line, capture_output=True, check=True))]
