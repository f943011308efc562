"""OpenAI's route for embeddings and Cohere's for reranking, so that their clients work here.

Those clients name a hosted model. Whichever it is, the highest version that is served answers.
"""

import base64
import functools
import uuid
from typing import Any

import numpy as np

from bert_tf.errors import UserError
from bert_tf.inference import cuts
from bert_tf.inference.relevance import Relevance
from bert_tf.inference.signatures import as_strings
from bert_tf.readers.example import Example
from bert_tf.server import refusals
from bert_tf.server.models import Models
from bert_tf.server.routes import Json, Request, Route
from bert_tf.tasks.embedding.task import Embedding
from bert_tf.tasks.numerics import sigmoid
from bert_tf.tasks.retrieval import unit


def routes(models: Models) -> list[Route]:
    embeddings, rerank = (functools.partial(answer, models) for answer in (_embeddings, _rerank))
    return [
        Route("embeddings", "POST", "/v1/embeddings", embeddings, _openai_error),
        Route("rerank", "POST", "/v1/rerank", rerank, _cohere_error),
        Route("rerank", "POST", "/v2/rerank", rerank, _cohere_error),
    ]


def _openai_error(message: str) -> Json:
    error = {"message": message, "type": "invalid_request_error", "param": None, "code": None}
    return {"error": error}


def _cohere_error(message: str) -> Json:
    return {"message": message}


def _embeddings(models: Models, request: Request) -> Json:
    body, model = request.json(), models.watcher.current
    texts = _input_of(body)
    models.call(model).check_rows(len(texts), "input")
    encoding = body.get("encoding_format") or "float"
    if encoding not in ("float", "base64"):
        raise UserError("encoding_format must be float or base64.")
    if isinstance(model.task, Embedding):
        vectors = model.answer(list(map(Example, texts)))["embedding"]
    elif "embed" in model.signature_names:
        vectors = models.call(model, "embed").predict({"text": as_strings(texts)})["embedding"]
    else:
        raise UserError("This model gives no vectors. Export it with --embedding_only.")
    if body.get("dimensions") not in (None, vectors.shape[1]):
        raise UserError(f"This model's vectors have {vectors.shape[1]} dimensions, and no fewer.")

    data = [
        {"object": "embedding", "index": row, "embedding": _encoded(vector, encoding)}
        for row, vector in enumerate(unit(vectors).astype("<f4"))
    ]
    tokens = cuts.tokens_read(model.predictor, texts)
    usage = {"prompt_tokens": tokens, "total_tokens": tokens}
    return {"object": "list", "data": data, "model": models.watcher.name, "usage": usage}


def _input_of(body: Json) -> list[str]:
    given = body.get("input")
    if isinstance(given, list) and given and isinstance(given[0], int | list):
        raise UserError(
            "input holds the token ids of another tokenizer. Send texts. In LangChain, set "
            "check_embedding_ctx_length=False."
        )
    return _texts([given] if isinstance(given, str) else given, "input")


def _texts(values: Any, name: str) -> list[str]:
    if not isinstance(values, list):
        raise UserError(f"{name} must be a list of strings.")
    return [_text(value, f"{name}[{n}]") for n, value in enumerate(values)]


def _text(value: Any, name: str) -> str:
    if not isinstance(value, str):
        raise UserError(f"{name} must be a string.")
    return value


def _encoded(vector: np.ndarray, encoding: str) -> Any:
    return base64.b64encode(vector.data).decode() if encoding == "base64" else vector.tolist()


def _rerank(models: Models, request: Request) -> Json:
    body, model = request.json(), models.watcher.current
    if not model.task.takes_pairs:
        raise UserError(
            "The served model takes single texts, so it cannot rerank. If it is a cross-encoder, "
            "export it with --takes_pairs."
        )
    relevance = Relevance(model.task, "The served model")
    query, documents = _text(body.get("query"), "query"), _documents_of(body)
    length, most = model.task.max_seq_length, body.get("max_tokens_per_doc")
    if most is not None and (type(most) is not int or most < length):
        raise UserError(f"The model reads {length} tokens of a pair. Drop max_tokens_per_doc.")
    models.call(model).check_rows(len(documents), "documents")
    if len(query) * len(documents) > models.options.max_body_bytes:  # Each pair has the query.
        raise refusals.too_large(models.options.max_body_bytes)
    top_n = body.get("top_n")
    if top_n is not None and (type(top_n) is not int or top_n < 1):
        raise UserError("top_n must be a whole number from 1.")

    scores = relevance.of(model.answer([Example(query, document) for document in documents]))
    shown = scores if relevance.is_probability else sigmoid(scores)
    results = []
    for row in np.argsort(-scores, kind="stable")[:top_n].tolist():
        document = {"document": {"text": documents[row]}} if body.get("return_documents") else {}
        results.append({"index": row, "relevance_score": float(shown[row]), **document})
    return {"id": str(uuid.uuid4()), "results": results}


def _documents_of(body: Json) -> list[str]:
    """Each is a text, or an object whose `rank_fields` are read."""
    documents = body.get("documents")
    fields = _texts(body.get("rank_fields") or ["text"], "rank_fields")
    if not isinstance(documents, list):
        raise UserError("'documents' must be a list of one or more rows.")

    def text_of(document: Any, name: str) -> str:
        if not isinstance(document, dict):
            return _text(document, name)
        return "\n".join(_text(document.get(f), f"{name}.{f:.60}") for f in dict.fromkeys(fields))

    return [text_of(document, f"documents[{n}]") for n, document in enumerate(documents)]
