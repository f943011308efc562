"""`/v1/search`, for the local server."""

import os
import threading
import time
from typing import Any

from absl import logging

from bert_tf import storage
from bert_tf.errors import UserError
from bert_tf.inference.inputs import as_texts
from bert_tf.search import store
from bert_tf.search.index import Index
from bert_tf.search.options import RankingOptions
from bert_tf.server import page
from bert_tf.server.options import ServerOptions
from bert_tf.server.routes import Json, Request, Route
from bert_tf.server.workers import stop_if_client_left

MAX_TOP_K = 100
_PATIENCE_SECONDS = 5


class _LiveIndex:
    """The index as its folder has it now. A broken folder leaves the last whole one in use."""

    def __init__(self, folder: str, ranking: RankingOptions, engine: str) -> None:
        self._path = os.path.join(folder, store.CONTENTS)
        self._ranking = ranking
        self._lock = threading.Lock()
        self._seen = self._stamp()
        self._next_try = 0.0
        self._index = self._ready(Index.open(folder, engine=engine))

    def _stamp(self) -> bytes | None:
        """None for a file of format version 1, which is large and never changes in place."""
        try:
            return storage.read_bytes(self._path) if storage.size(self._path) < 1 << 16 else None
        except (OSError, UserError):
            return None

    def _ready(self, index: Index) -> Index:
        index._prepare_to_serve(self._ranking)
        return index

    def now(self) -> Index:
        with self._lock:
            stamp = self._stamp()
            if stamp and stamp != self._seen and time.monotonic() >= self._next_try:
                try:
                    self._index = self._ready(self._index._reopened())
                    self._seen = stamp
                except UserError as error:  # It may be a copy that is still on its way.
                    self._next_try = time.monotonic() + _PATIENCE_SECONDS
                    logging.warning("Still serving the earlier index. %s", error)
            return self._index

    def search(self, queries: list[str], top_k: int) -> Any:
        index = self.now()
        with self._lock:
            stop_if_client_left()
            return index.search(queries, top_k, **self._ranking.non_default())


def search_routes(folder: str, ranking: RankingOptions, options: ServerOptions) -> list[Route]:
    live = _LiveIndex(folder, ranking, options.engine)

    def describe(request: Request) -> Json:
        index = live.now()
        return {"rows": len(index), "columns": index.columns, "id_column": index.id_column}

    def search(request: Request) -> Json:
        body = request.json()
        if "queries" not in body or body.keys() - {"queries", "top_k"}:
            raise UserError('Send {"queries": ["a text"], "top_k": 5}, and no other keys.')
        queries = as_texts(body["queries"], "queries")
        top_k = body.get("top_k", 5)
        if not 1 <= len(queries) <= options.max_batch_size:
            raise UserError(f"Send from 1 to {options.max_batch_size} queries, not {len(queries)}.")
        if type(top_k) is not int or not 1 <= top_k <= MAX_TOP_K:
            raise UserError(f"top_k must be a whole number from 1 to {MAX_TOP_K}.")
        return {"results": live.search(queries, top_k)}

    def notes(request: Request) -> Json:
        return {"unread": page.unread(live.now()._embed.predictor, page.texts_of(request), "query")}

    return [
        Route("describe", "GET", "/v1/search", describe),
        Route("search", "POST", "/v1/search", search),
        Route("query_notes", "POST", "/page/query_notes", notes),
    ]
