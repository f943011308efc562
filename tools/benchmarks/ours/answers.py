"""Raw text to answers, with a run folder or an export."""

import subprocess
import sys
from typing import Any

import bert_tf
from tools.benchmarks import clients
from tools.benchmarks.timing import BATCH_SIZE, Turns, answering, seconds

_COMMAND = [sys.executable, "-m", "bert_tf"]


def predictor(
    model: str,
    texts_file: str,
    turn: int,
    one_by_one: bool,
    use_tpu: bool = False,
    engine: str = "auto",
) -> Turns:
    loaded = bert_tf.load(model, engine=engine, **({"use_tpu": True} if use_tpu else {}))
    return answering(lambda a, b: loaded.predict(a, b, BATCH_SIZE), texts_file, turn, one_by_one)


def served(model: str, texts_file: str, turn: int, client_count: int) -> Turns:
    def body(text: str, pair: str) -> dict[str, Any]:
        return {"instances": [{"text": text, "text_pair": pair}]}

    with clients.asking(_serving(model), "/v1/models/bert:predict", body, client_count) as answer:
        yield from answering(answer, texts_file, turn, one_by_one=False)


def embeddings(model: str, texts_file: str, turn: int, client_count: int, engine: str) -> Turns:
    line = [*_serving(model), f"--engine={engine}"]
    with clients.asking(line, "/v1/embeddings", clients.openai_body, client_count) as answer:
        yield from answering(answer, texts_file, turn, one_by_one=False)


def _serving(model: str) -> list[str]:
    return [*_COMMAND, "serve", f"--model_dir={model}", "--port=0"]


def first_answer(model: str, texts: list[str]) -> list[float]:
    """The seconds of a whole `predict` on a text, and any pair, with Python's own start."""
    given = [f"--{flag}={text}" for flag, text in zip(("text", "text_pair"), texts, strict=False)]
    line = [*_COMMAND, "predict", f"--model_dir={model}", *given]
    return [seconds(lambda: subprocess.run(line, capture_output=True, check=True))]
