"""Rows that can be searched by meaning."""

import itertools
import math
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np
from absl import logging

from bert_tf import progress, storage
from bert_tf.checkpoints.options import ModelOptions
from bert_tf.errors import UserError
from bert_tf.inference.inputs import as_texts
from bert_tf.inference.options import EngineOptions
from bert_tf.options import Path, as_flags, refuse_unknown
from bert_tf.readers.cells import key_of
from bert_tf.readers.documents import Documents, read_documents
from bert_tf.readers.example import Example
from bert_tf.readers.options import TableOptions
from bert_tf.readers.sources import as_source
from bert_tf.search import answers, duplicates, store
from bert_tf.search.contents import ROW, START, Contents, Found
from bert_tf.search.embedder import Embedder, are_learned
from bert_tf.search.options import NEAR_EQUAL, RankingOptions
from bert_tf.search.reranker import Reranker
from bert_tf.tasks import retrieval

Hit = dict[str, Any]


class Index:
    """Get one from `bert_tf.build_index` or `Index.open`. Changes reach its folder with `save`."""

    def __init__(
        self,
        contents: Contents,
        embedder: Embedder | None,
        stored: store.Stored | None = None,
        engine: str = "auto",
    ) -> None:
        self._contents = contents
        self._stored = stored
        self._embedder = embedder
        self._engine = EngineOptions(engine).engine
        self._reranker: Reranker | None = None
        self._is_checked = stored is None

    @classmethod
    def _of(cls, documents: Documents, embedder: Embedder, engine: str) -> Self:
        embedder.require_readable(documents.cells["text"], documents.source)
        return cls(Contents.of(documents, embedder), embedder, engine=engine)

    @classmethod
    def open(cls, folder: Path, model: Path | None = None, *, engine: str = "auto") -> Self:
        """The folder holds its model, and a `model` that is named must have the same weights.

        A folder of format version 1 only names its model, so it needs `model` if that has moved.
        """
        stored, contents = store.read(os.fspath(folder))
        index = cls(contents, None, stored, engine)
        if model or not stored.holds_model:
            named = _embedder_of(stored, engine, os.fspath(model) if model else None)
            if not stored.holds_model:  # Otherwise the named one was opened only to be compared.
                index._embedder = named
        return index

    def save(self, folder: Path | None = None) -> None:
        """To a new folder, or by default to its own. A kill leaves the old index or the new."""
        stored = self._stored
        path = None if folder is None else os.fspath(folder)
        self._check()
        if stored and (path is None or storage.real_path(path) == storage.real_path(stored.folder)):
            model = {} if stored.holds_model else self._model_record()
            self._stored = store.update(stored, self._contents, model, self._save_model)
        elif path is None:
            raise UserError("This index has no folder yet. Name one: index.save('index').")
        else:
            self._stored = store.create(
                path, self._contents, self._model_record(), self._save_model
            )

    def __len__(self) -> int:
        return len(self._contents.rows)

    @property
    def columns(self) -> list[str]:
        """The names of the cells that a hit has beside its text."""
        return self._contents.columns

    @property
    def id_column(self) -> str | None:
        return self._contents.id_column

    def search(self, queries: Iterable[str], top_k: int = 5, **ranking: Any) -> list[list[Hit]]:
        """For each query the best rows: `score`, `row`, `text` and the other columns.

        `ranking` is `reranker`, `rerank_depth`, `keywords` and `min_score`, as the flags are.
        """
        queries = as_texts(queries, "queries")
        options = _ranking(ranking)
        if isinstance(top_k, bool) or not isinstance(top_k, int | np.integer) or top_k < 0:
            raise UserError(f"top_k must be a whole number from 1, not {top_k!r:.40}.")
        shows_cosine = bool(options.reranker or options.keywords)
        return [
            [self._hit(*one, shows_cosine) for one in zip(*found, strict=True)]
            for found in self._find(queries, int(top_k), options)
        ]

    def add(self, rows: Any, **columns: Any) -> None:
        """Adds what `build_index` takes. A row with a known id replaces the old one."""
        contents = self._contents
        id_column = columns.pop("id_column", None)
        documents = as_documents(rows, columns, id_column or contents.id_column or "none", contents)
        if key_of(documents.id_column or "") != key_of(contents.id_column or ""):
            raise UserError(
                f"The index goes by {contents.id_column or 'row numbers'}, not by {id_column}. "
                "Drop --id_column, or index all the rows again."
            )
        self._check()
        self._embed.require_readable(documents.cells["text"], documents.source)
        self._contents = contents.with_rows(documents, self._embed)

    def remove(self, ids: Iterable[str | int]) -> None:
        """Deletes rows by their ids; or by their `row`, if the index has no key."""
        if isinstance(ids, str | bytes) or not isinstance(ids, Iterable):
            raise UserError("ids must be a list. Put a single one in brackets.")
        self._check()
        self._contents = self._contents.without([str(value).strip() for value in ids])

    def evaluate(self, queries: Any, **options: Any) -> dict[str, float]:
        """Scores a file or a table of queries, each with the id or the text of its answer.

        `options` are those of `search`, and flags such as `label_column` and `relevance_column`.
        """
        names = RankingOptions.__dataclass_fields__.keys()
        ranking = _ranking({name: options.pop(name) for name in names & options.keys()})
        relevance = options.pop("relevance_column", None)
        source = as_source(queries, "queries")
        right = answers.right_rows(source, _table(options), self._contents, relevance)
        right = self._unlearned(right, ranking, source.name)
        is_right = np.zeros((len(right), retrieval.DEPTH), bool)
        found = self._find(list(right), retrieval.DEPTH, ranking)
        for marks, rows, (places, _, _) in zip(is_right, right.values(), found, strict=True):
            marks[: len(places)] = [row in rows for row in self._contents.passages[ROW, places]]
        return retrieval.ranking_scores(is_right, np.array(list(map(len, right.values()))))

    def duplicates(self, min_score: float = NEAR_EQUAL) -> list[Hit]:
        """The pairs of rows with at least this cosine: `score`, `first` and `second`."""
        row = self._contents.row
        pairs = duplicates.near_equal(self._contents, min_score)
        return [{"score": score, "first": row(a), "second": row(b)} for score, a, b in pairs]

    def _unlearned(
        self, right: dict[str, set[int]], options: RankingOptions, file: str
    ) -> dict[str, set[int]]:
        """The queries to score: those that neither the model nor the reranker has learned."""
        row = self._contents.row
        pairs = [Example(query, row(n)["text"]) for query, rows in right.items() for n in rows]
        learned = self._embed.learned_among(pairs)
        rerank = self._reranker_of(options)
        if rerank:
            learned |= rerank.predictor.learned_among(pairs)
        known = {pair.text for pair in itertools.compress(pairs, are_learned(pairs, learned))}
        is_learned = np.array([query in known for query in right])
        return dict(itertools.compress(right.items(), learned.to_score_given(is_learned, file)))

    def _reranker_of(self, options: RankingOptions) -> Reranker | None:
        name = options.reranker
        if name and not (self._reranker and self._reranker.name == name):
            self._reranker = Reranker(name, self._engine)
        return self._reranker if name else None

    def _find(self, queries: Sequence[str], count: int, options: RankingOptions) -> Iterator[Found]:
        contents = self._contents
        rerank = self._reranker_of(options)
        depth = max(count, options.rerank_depth) if rerank else count
        if not options.keywords:  # BM25 reads any script.
            self._embed.require_readable(queries, "the queries")
        self._embed.warn_of_cuts(queries, "queries")
        vectors = self._embed(queries)
        lowest = -np.inf if options.min_score is None else options.min_score
        reranked = cut = 0
        with progress.bar("Searching", len(queries), "queries", transient=True) as bar:
            for query, vector in zip(queries, vectors, strict=True):
                found = Found(*np.zeros((3, 0), int))
                if count and len(self):
                    bonus = contents.keywords.scores(query) if options.keywords else None
                    found = contents.best(vector, depth, bonus)
                if rerank and len(found.places):
                    passages = list(map(contents.passage, found.places))
                    scores = rerank(query, passages, len(queries))
                    reranked += len(passages)
                    cut += rerank.count_cut(query, passages)
                    found = found._replace(scores=scores).at(retrieval.best_of(scores, count))
                yield found.at(found.scores >= lowest)
                bar.update()
        if cut:
            logging.warning(
                f"{cut:,} of {reranked:,} pairs of a query and a hit are cut to the reranker's "
                "length. Their ends are not read."
            )

    def _hit(self, place: int, score: float, cosine: float, shows_cosine: bool) -> Hit:
        contents = self._contents
        row = contents.row(contents.passages[ROW, place])
        hit = {"score": float(score), "row": row.pop("row"), "text": row.pop("text")}
        if contents.has_long_rows:
            hit["start"], hit["end"] = contents.passages[START:, place].tolist()
        if shows_cosine:
            hit["cosine"] = float(cosine)
        return hit | row

    @property
    def _embed(self) -> Embedder:
        """Removing rows and finding duplicates need no model, so it is loaded on first use."""
        if self._embedder is None:
            assert self._stored
            self._embedder = _embedder_of(self._stored, self._engine)
        return self._embedder

    def _check(self) -> None:
        """Damage must not be copied into new files, whose checksums would hide it."""
        if self._stored and not self._is_checked:
            self._stored.check()
        self._is_checked = True

    def _model_record(self) -> dict[str, str]:
        embed = self._embed
        name = self._stored.values.get("name") if self._stored else None
        name = name or os.path.basename(embed.name.rstrip("/"))
        return {"name": name, "pooling": embed.pooling, "weights": embed.fingerprint}

    def _save_model(self, folder: str) -> None:
        self._embed.save(folder)

    def _prepare_to_serve(self, options: RankingOptions) -> None:
        """Loads the models for queries without end, and counts the keywords."""
        self._embed.predictor.network.expect(math.inf)
        rerank = self._reranker_of(options)
        if rerank:
            rerank.predictor.network.expect(math.inf)
        self.search([""], 1, **options.non_default())

    def _reopened(self) -> "Index":
        """As its folder has it now. The models stay loaded if they are the same."""
        assert self._stored
        stored, contents = store.read(self._stored.folder)
        index = Index(contents, None, stored, self._engine)
        if stored.model == self._stored.model and stored.values["pooling"] == self._embed.pooling:
            index._embedder = self._embedder
        index._reranker = self._reranker
        return index


def as_documents(
    rows: Any, columns: Mapping[str, Any], id_column: str | None, into: Contents | None = None
) -> Documents:
    """From texts, a file, a DataFrame, a dict of columns or a list of dicts."""
    is_file = isinstance(rows, os.PathLike) or (isinstance(rows, str) and storage.exists(rows))
    if isinstance(rows, str) and not is_file:
        raise UserError(f"{rows!r:.60} is not a file. Check the path, or put a text in brackets.")
    names: Any = list(rows) if isinstance(rows, Mapping) else getattr(rows, "columns", None)
    if isinstance(rows, Iterator):
        rows = list(rows)
    if isinstance(rows, list | tuple) and rows and all(isinstance(r, Mapping) for r in rows):
        names = list(dict.fromkeys(name for row in rows for name in row))
        rows = [{name: row.get(name) for name in names} for row in rows]
    if not is_file and names is None:
        if id_column not in (None, "none") or columns:
            raise UserError("Plain texts have no ids or columns. Pass a table, or a list of dicts.")
        texts = as_texts(rows)
        if not texts:
            raise UserError("Give a list of one or more texts.")
        return Documents({"text": texts})
    usual = into.text_column if into else None
    found = read_documents(as_source(rows, "rows"), _table(columns), id_column, usual)
    if is_file:
        return found
    typed = {key_of(str(name)): str(name) for name in names} | {"text": "text"}  # With their case.
    cells = {typed.get(name, name): values for name, values in found.cells.items()}
    key = found.id_column and typed.get(found.id_column, found.id_column)
    return Documents(cells, "rows", found.text_column, key)


def _embedder_of(stored: store.Stored, engine: str, name: str | None = None) -> Embedder:
    options = ModelOptions.pick(stored.model | ({"init_checkpoint": name} if name else {}))
    embedder = Embedder(options, stored.values["pooling"], engine)
    if embedder.fingerprint != stored.values["weights"]:
        recorded = stored.values.get("name") or stored.model["init_checkpoint"]
        remedy = "Name that"
        if stored.holds_model:
            remedy = "The index holds its own model, so name none"
        raise UserError(
            f"{stored.folder} was made with other weights, those that {recorded} had then. "
            f"{remedy}, or index the rows again."
        )
    return embedder


def _ranking(values: Mapping[str, Any]) -> RankingOptions:
    refuse_unknown(values, [RankingOptions])
    return RankingOptions(**as_flags(values))


def _table(values: Mapping[str, Any]) -> TableOptions:
    refuse_unknown(values, [TableOptions])
    return TableOptions(**values)
