"""The work of `bert-tf search`: make or change an index, and print what it is asked."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from absl import logging

from bert_tf import storage
from bert_tf.checkpoints.options import ModelOptions
from bert_tf.errors import UserError
from bert_tf.readers.documents import read_documents, read_queries
from bert_tf.readers.options import TableOptions
from bert_tf.readers.pairs import read_to_compare
from bert_tf.search import store
from bert_tf.search.embedder import Embedder, are_learned, for_texts
from bert_tf.search.index import Hit, Index
from bert_tf.search.options import NEAR_EQUAL, RankingOptions, SearchOptions
from bert_tf.tasks import results
from bert_tf.tasks.scoring import correlations


def search(
    options: SearchOptions,
    ranking: RankingOptions,
    model: ModelOptions,
    table: TableOptions,
    engine: str,
) -> None:
    if options.pairs_file:
        _print(_scored_pairs(options.pairs_file, table, model, options.pooling, engine))
        return
    queries = [] if options.query is None else [options.query]
    if options.query_file and not options.do_eval:
        queries += read_queries(options.query_file, table)
    if options.input_file:
        index = _build(options.input_file, options, model, table, engine)
    else:
        index = _open(str(options.index_dir), options, model, table, engine)

    if queries:
        _print(_hits(queries, index.search(queries, options.top_k, **ranking.non_default())))
    elif options.do_eval:
        columns = {"relevance_column": options.relevance_column, **table.non_default()}
        scores = index.evaluate(options.query_file, **ranking.non_default(), **columns)
        for name, value in scores.items():
            print(f"{name} = {value:.4f}")
    elif options.duplicates:
        _print(_duplicates(index, NEAR_EQUAL if ranking.min_score is None else ranking.min_score))


def _build(
    path: str, options: SearchOptions, model: ModelOptions, table: TableOptions, engine: str
) -> Index:
    documents = read_documents(path, table, options.id_column)
    folder = options.index_dir
    if folder:
        if store.CONTENTS in storage.names_in(folder):
            raise UserError(
                f"{folder} is not empty: it holds an index. Add rows to it with --add_file, or "
                "name a new folder."
            )
        storage.require_empty(folder)
    model = for_texts(model, documents.cells["text"])
    index = Index._of(documents, Embedder(model, options.pooling, engine), engine)
    if folder:
        index.save(folder)
        key = f", by their {index.id_column}," if index.id_column else ""
        logging.info(f"Wrote an index of {len(index):,} rows{key} in {folder}")
    return index


def _open(
    folder: str, options: SearchOptions, model: ModelOptions, table: TableOptions, engine: str
) -> Index:
    index = Index.open(folder, model.init_checkpoint, engine=engine)
    if options.remove:
        index.remove(options.remove)
    if options.add_file:
        index.add(options.add_file, id_column=options.id_column, **table.non_default())
    if options.changes:
        index.save()
        logging.info(f"{folder} now has {len(index):,} rows.")
    return index


def _hits(queries: Sequence[str], found: Sequence[list[Hit]]) -> list[list[Any]]:
    def cell(value: Any) -> Any:
        return np.float32(value) if isinstance(value, float) else value

    hits = []
    for query, own_hits in zip(queries, found, strict=True):
        hits += [hit | {"query": query} for hit in own_hits]
    names = ["score", "row", "text", "query"]
    if hits:
        names += [name for name in hits[0] if name not in names]
    return [names, *([cell(hit[name]) for name in names] for hit in hits)]


def _duplicates(index: Index, min_score: float) -> list[list[Any]]:
    names = dict.fromkeys([index.id_column or "row", "text"])
    columns = [(side, name) for name in names for side in ("first", "second")]
    rows: list[list[Any]] = [["score", *(f"{side}_{name}" for side, name in columns)]]
    for pair in index.duplicates(min_score):
        rows.append([np.float32(pair["score"]), *(pair[side][name] for side, name in columns)])
    return rows


def _print(rows: Sequence[Sequence[Any]]) -> None:
    print(results.as_tsv(rows), end="")


def _scored_pairs(
    path: str, table: TableOptions, model: ModelOptions, pooling: str | None, engine: str
) -> Sequence[Sequence[Any]]:
    examples, true_scores = read_to_compare(path, table)
    texts = [text for example in examples for text in (example.text, example.pair or "")]
    embed = Embedder(for_texts(model, texts), pooling, engine)
    embed.require_readable(texts, path)
    embed.warn_of_cuts(texts, "texts")
    vectors = embed(texts)
    cosines = np.sum(vectors[0::2] * vectors[1::2], axis=1)
    if true_scores:
        learned = embed.learned_among(examples)
        is_new = learned.to_score_given(are_learned(examples, learned), path)
        for name, value in correlations(np.array(true_scores)[is_new], cosines[is_new]).items():
            logging.info("%s = %.4f", name, value)
    rows = ([cosine, e.text, e.pair] for cosine, e in zip(cosines, examples, strict=True))
    return [["score", "text", "text_pair"], *rows]
