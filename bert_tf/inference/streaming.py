"""Answers a stream of texts, a chunk at a time."""

import bz2
import contextlib
import gzip
import itertools
import json
from collections.abc import Generator, Iterator
from typing import IO, Any

from bert_tf import progress
from bert_tf.inference import cuts, table_writers
from bert_tf.inference.interface import Predictor, answer_rows
from bert_tf.inference.options import StreamOptions
from bert_tf.readers.example import Example
from bert_tf.readers.lines import STANDARD_INPUT
from bert_tf.readers.options import TableOptions
from bert_tf.readers.texts import read_to_predict
from bert_tf.tasks import results

CHUNK = 512  # Examples held in memory at a time.
_PACKERS: dict[str, Any] = {"gz": gzip.open, "bz2": bz2.open}


def answer_stream(
    model: Predictor, examples: Iterator[Example], stream: StreamOptions, output: IO[bytes]
) -> None:
    chunks = _answered(model, examples, stream.predict_batch_size, stream.explain)
    pack = _PACKERS.get((stream.output_file or "").lower().rpartition(".")[2])
    with (
        contextlib.closing(chunks),
        pack(output, "wb") if pack else contextlib.nullcontext(output) as file,
    ):
        if stream.format != "jsonl":
            tables = (results.answer_table(model.task, *chunk) for chunk in chunks)
            table_writers.write(stream.format, tables, file)
            return
        for chunk, answers in chunks:
            file.write(_as_json_lines(chunk, answer_rows(answers)).encode(errors="replace"))
            file.flush()


def read_stream(
    stream: StreamOptions, table: TableOptions, columns: dict[str, Any] | None
) -> Iterator[Example]:
    """`columns` are those that the model was trained on."""
    if stream.text is not None:
        return iter([Example(stream.text, stream.text_pair, file="--text")])
    return read_to_predict(stream.input_file or STANDARD_INPUT, table, columns)


def _answered(
    model: Predictor, examples: Iterator[Example], batch_size: int, explains: bool
) -> Generator[tuple[list[Example], dict[str, Any]], None, None]:
    cut = total = 0
    with progress.bar("Predicting", None, "texts", transient=True) as bar:
        while chunk := list(itertools.islice(examples, CHUNK)):
            model.task.check_pairs(chunk[0].file, chunk[0].pair is not None)
            answers = model.answer(chunk, batch_size)
            if explains:
                from bert_tf.inference.explanation import explain

                answers["explanation_json"] = explain(model, chunk, answers, batch_size)
            cut, total = cut + cuts.count(model, chunk), total + len(chunk)
            yield chunk, answers
            bar.update(len(chunk))
    cuts.report(model, cut, total)


def _as_json_lines(examples: list[Example], rows: list[dict[str, Any]]) -> str:
    names = results.kept_names(examples[0], rows[0])
    records = (
        row | {name: cell for name, (_, cell) in zip(names, example.kept, strict=True)}
        for row, example in zip(rows, examples, strict=True)
    )
    return "".join(f"{json.dumps(record, ensure_ascii=False)}\n" for record in records)
