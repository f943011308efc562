"""Answers a stream of texts, a chunk at a time."""

import bz2
import contextlib
import functools
import gzip
import itertools
import json
import lzma
import math
from collections.abc import Generator, Iterator
from typing import IO, Any

from bert_tf import progress, storage
from bert_tf.inference import cuts, explanation, table_writers
from bert_tf.inference.networks import Arrays
from bert_tf.inference.options import StreamOptions
from bert_tf.inference.predictor import Predictor, answer_rows, size_in_bytes
from bert_tf.readers.example import Example
from bert_tf.readers.lines import BINARY_FORMATS, STANDARD_INPUT, format_of
from bert_tf.readers.options import TableOptions
from bert_tf.readers.texts import read_to_predict
from bert_tf.tasks import results

CHUNK = 512  # Examples held in memory at a time.
_COMPRESSORS: dict[str, Any] = {"gz": gzip.open, "bz2": bz2.open, "xz": lzma.open}


def answer_stream(
    predictor: Predictor, examples: Iterator[Example], stream: StreamOptions, output: IO[bytes]
) -> None:
    chunks = _answered(predictor, examples, stream)
    ending = (stream.output_file or "").lower().rpartition(".")[2]
    compress = _COMPRESSORS.get(ending)
    with (
        contextlib.closing(chunks),
        compress(output, "wb") if compress else contextlib.nullcontext(output) as file,
    ):
        if stream.format != "jsonl":
            tables = (results.answer_table(predictor.task, *chunk) for chunk in chunks)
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
    predictor: Predictor, examples: Iterator[Example], stream: StreamOptions
) -> Generator[tuple[list[Example], Arrays], None, None]:
    ask = functools.partial(predictor.answer, batch_size=stream.predict_batch_size)
    cut = total = 0
    with progress.bar("Predicting", None, "texts", transient=True) as bar:
        for chunk in iter(lambda: list(itertools.islice(examples, CHUNK)), []):
            predictor.task.check_pairs(chunk[0].file, chunk[0].pair is not None)
            if total == 0:
                predictor.expect(chunk, _job_size(chunk, stream))
            answers = ask(chunk)
            if stream.explain:
                words = explanation.explain(predictor.task, ask, chunk, answers)
                answers["explanation_json"] = words
            cut += cuts.count(predictor, chunk)
            total += len(chunk)
            yield chunk, answers
            bar.update(len(chunk))
    cuts.report(predictor.task, cut, total)


def _job_size(first_chunk: list[Example], stream: StreamOptions) -> float:
    """About how many times the work of its first chunk the whole job is."""
    runs = 1.0
    if stream.explain:
        runs += sum(map(explanation.count_runs, first_chunk)) / len(first_chunk)
    if len(first_chunk) < CHUNK:
        return runs
    path = stream.input_file
    if not path or not storage.exists(path) or storage.is_stream(path) or _is_compressed(path):
        return math.inf  # Nothing shows where it ends.
    chunk_bytes = sum(size_in_bytes(example) + 1 for example in first_chunk)
    return runs * max(1, storage.size(path) / chunk_bytes)


def _is_compressed(path: str) -> bool:
    """`format_of` looks under an ending such as .gz. Sheets and Parquet compress themselves."""
    file_format = format_of(path)
    return file_format in BINARY_FORMATS or not path.lower().endswith(file_format)


def _as_json_lines(examples: list[Example], rows: list[dict[str, Any]]) -> str:
    names = results.kept_names(examples[0], rows[0])
    records = (
        row | {name: cell for name, (_, cell) in zip(names, example.kept, strict=True)}
        for row, example in zip(rows, examples, strict=True)
    )
    return "".join(f"{json.dumps(record, ensure_ascii=False)}\n" for record in records)
