"""fastembed behind FastAPI, with OpenAI's route. As a program, this is that server."""

import base64
import sys
from typing import Any

from tools.benchmarks import clients
from tools.benchmarks.timing import Turns, answering

_MODEL = "Xenova/all-MiniLM-L6-v2"  # The ONNX form of the sentence-transformers model.


def embeddings(texts_file: str, turn: int, client_count: int) -> Turns:
    line = [sys.executable, "-m", __name__]
    with clients.asking(line, "/v1/embeddings", clients.openai_body, client_count) as answer:
        yield from answering(answer, texts_file, turn, one_by_one=False)


def _serve() -> None:
    import fastapi
    import uvicorn
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType

    TextEmbedding.add_custom_model(_MODEL, PoolingType.MEAN, True, ModelSource(hf=_MODEL), dim=384)
    model = TextEmbedding(_MODEL)
    app = fastapi.FastAPI()

    @app.post("/v1/embeddings")
    def embed(body: dict[str, Any]) -> dict[str, Any]:
        (vector,) = model.embed([body["input"]])
        encoded = base64.b64encode(vector.astype("<f4").tobytes()).decode()
        return {"object": "list", "data": [{"index": 0, "embedding": encoded}]}

    uvicorn.run(app, host="127.0.0.1", port=0, access_log=False, timeout_keep_alive=3600)


if __name__ == "__main__":
    _serve()
