"""Every kind of source gives the same rows, and is opened once. The texts are model-written."""

import bz2
import gzip
import json
import lzma
import os
import threading

import numpy as np
import pandas as pd
import pyarrow
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bert_tf import storage
from bert_tf.checkpoints.fingerprints import digest_of
from bert_tf.commands.inputs import inputs_of
from bert_tf.errors import UserError
from bert_tf.pretraining.corpus.options import CorpusOptions
from bert_tf.pretraining.corpus.reading import read_corpus
from bert_tf.readers import detect_task, lines, questions, tagged
from bert_tf.readers.options import TableOptions
from bert_tf.readers.sources import Content, Source, as_source, open_source
from bert_tf.readers.texts import read_examples, with_stored_columns
from tests.support import ROOT

FAULTS = ROOT / "tests/data/faults"
TABLE = TableOptions()
COUNT = 300
QUESTIONS = [
    {"id": n, "question": "Who?", "answers": [{"text": "Ada", "answer_start": 0}]}
    for n in range(COUNT)
]
SQUAD = {"data": [{"paragraphs": [{"context": "Ada left.", "qas": QUESTIONS}]}]}
CONTENTS = [
    ("classifier", "text,label\n" + '"a late box,\nagain",bad\na fine box,good\n' * (COUNT // 2)),
    ("classifier", '{"text": "a late box", "label": "bad"}\n' * COUNT),
    ("tagger", "Ada B-PER\nleft O\n\n" * COUNT),
    ("squad", json.dumps(SQUAD)),
    ("squad", json.dumps(SQUAD, indent=1)),
]
READERS = {
    "classifier": lambda source: list(read_examples(source, TABLE, True)),
    "tagger": lambda source: tagged.read(source, TABLE, True),
    "squad": questions.read,
}
PACKERS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zst": lambda data: pyarrow.compress(data, "zstd", asbytes=True),
}


def pipe_of(text, folder):
    path = folder / "pipe"
    os.mkfifo(path)
    threading.Thread(target=path.write_text, args=[text], daemon=True).start()
    return str(path)


@pytest.mark.parametrize("is_pipe", [False, True])
@pytest.mark.parametrize(("task", "text"), CONTENTS, ids=range(len(CONTENTS)))
def test_finding_the_task_and_reading_open_the_source_once(
    task, text, is_pipe, tmp_path, monkeypatch
):
    (tmp_path / "file").write_text(text)
    path = pipe_of(text, tmp_path) if is_pipe else str(tmp_path / "file")
    opened = []
    monkeypatch.setattr(storage, "open_bytes", lambda path: opened.append(path) or open(path, "rb"))  # noqa: SIM115
    monkeypatch.setattr(detect_task, "_SAMPLE_LINES", 50)
    with open_source(path) as source:
        assert detect_task.task_of(source, TABLE, {}) == task
        assert len(READERS[task](source)) == COUNT
    assert opened == [path]


def test_finding_the_task_hides_no_warning_and_doubles_none(caplog):
    with open_source(str(FAULTS / "cp1251.csv")) as source:
        assert detect_task.task_of(source, TABLE, {}) == "classifier"
        list(read_examples(source, TABLE, True))
    assert caplog.text.count("reading as") == 1


def test_a_source_that_no_task_reads_gets_each_ones_reason():
    with pytest.raises(UserError, match=r"(?s)No task can read rows.*classifier.*tagger.*squad"):
        detect_task.task_of(as_source({"size": [1, 2]}, "rows"), TABLE, {})


def test_a_pipe_may_be_tried_with_other_columns_but_not_read_twice(tmp_path):
    source = open_source(pipe_of("text,label\n" + "a late box,bad\n" * COUNT, tmp_path))
    examples = with_stored_columns(
        lambda table: read_examples(source, table, True), TABLE, {"text_column": "body"}
    )
    assert len(list(examples)) == COUNT
    with pytest.raises(UserError, match="is a pipe, and is needed twice"):
        list(read_examples(source, TABLE, True))


@settings(derandomize=True)
@given(st.integers(0, 250), st.lists(st.tuples(st.sampled_from("ptac"), st.integers(0, 260))))
def test_any_order_of_looks_gives_the_rows_from_the_first(size, steps):
    rows = [(number, str(number)) for number in range(1, size + 1)]
    source = Source("rows", Content.LINE, lambda _: iter(rows))
    for step, count in steps:
        if step == "p":
            assert source.first_rows(None, count) == rows[:count]
        elif step == "t":
            assert [row for _, row in zip(range(count), source.rows(None), strict=False)] == rows[
                :count
            ]
        elif step == "a":
            assert source.all_rows(None) == rows
        else:
            with source:
                pass


def test_a_fault_in_a_file_is_met_by_every_reader(tmp_path):
    (tmp_path / "a.txt").write_bytes(b"one\ntwo \xff\nthree\n")
    source = open_source(str(tmp_path / "a.txt"))
    for _ in range(2):
        with pytest.raises(UserError, match=r"a\.txt:2: this is not utf-8"):
            source.first_rows("utf-8")


def test_a_json_document_may_be_one_long_line_under_any_name(tmp_path, monkeypatch):
    monkeypatch.setattr(lines, "MAX_LINE_LENGTH", 100)
    assert len(questions.read(pipe_of(json.dumps(SQUAD), tmp_path))) == COUNT


def test_rows_in_python_give_the_examples_of_a_file(tmp_path):
    columns = {"Text": ["a late box", np.nan, "007"], "label": np.array([1.5, 2, 1e-5])}
    frame = pd.DataFrame(columns, index=[7, 3, 5])
    path = tmp_path / "rows.jsonl"
    path.write_text(
        '{"text": "a late box", "label": 1.5}\n{"text": null, "label": 2.0}\n'
        '{"text": "007", "label": 1e-05}\n'
    )
    expected = digest_of(read_examples(str(path), TABLE, True))
    for data in (frame, columns, frame.to_dict("records"), iter(frame.to_dict("records"))):
        examples = list(read_examples(as_source(data, "train"), TABLE, True))
        assert digest_of(examples) == expected
        assert [example.where for example in examples] == ["train:1", "train:2", "train:3"]


@pytest.mark.parametrize(
    "data", [[], 7, ["a"], {"text": ["a"], "label": []}, {"a": "xy", "b": "zz"}]
)
def test_what_is_no_table_is_refused(data):
    with pytest.raises(UserError, match="train must be a DataFrame"):
        as_source(data, "train")


def test_an_opened_file_is_protected_and_rows_in_python_are_no_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "train").write_text("text\nfrom the file\n")
    with pytest.raises(UserError):
        inputs_of({"train_file": open_source("train")}).require_apart("train")
    rows = as_source({"text": ["from Python"]}, "train")
    inputs_of({"train_file": rows}).require_apart("train")
    assert [example.text for example in read_examples(rows, TABLE, False)] == ["from Python"]


@pytest.mark.parametrize("ending", PACKERS)
def test_a_compressed_file_is_read_whole_or_refused(tmp_path, ending):
    pack = PACKERS[ending]
    packed = pack(b"text,label\na late box,bad\n") + pack(b"a fine box,good\n")
    path = tmp_path / f"rows.csv.{ending}"
    path.write_bytes(packed)
    assert [example.label for example in read_examples(str(path), TABLE, True)] == ["bad", "good"]
    path.write_bytes(packed[:-6])
    with pytest.raises(UserError, match="Check that it is whole"):
        list(read_examples(str(path), TABLE, True))


def corpus_in(path, **options):
    stream = "\n".join(read_corpus([str(path)], CorpusOptions(**options)))
    return [document.split("\n") for document in stream.strip().split("\n\n")]


@pytest.mark.parametrize("name", ["corpus_table.csv", "corpus.parquet", "corpus.txt.xz"])
def test_a_corpus_in_any_format(name):
    found = corpus_in(FAULTS / name)
    assert [len(document) for document in found] == [3, 3, 3]
    assert found[0][0] == "The pump was opened on Monday."
    assert found == corpus_in(FAULTS / "corpus_table.csv", text_column="text")


def test_a_corpus_table_needs_its_column_named(tmp_path):
    path = tmp_path / "a.csv"
    path.write_text("id,body\n1,It rained. We left.\n")
    assert corpus_in(path, text_column="body") == [["It rained.", "We left."]]
    assert corpus_in(path, input_format="sentences") == [["id,body", "1,It rained. We left."]]
    with pytest.raises(UserError, match=r"no column named text.*--text_column.*--input_format"):
        corpus_in(path)
