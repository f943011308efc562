import csv
import io
import json
import lzma

import numpy as np
import openpyxl
import pandas as pd
import pytest

import bert_tf
from bert_tf import Example, UserError
from bert_tf.inference import streaming, table_writers
from bert_tf.inference.engines.keras_model import function_of
from bert_tf.tasks import results
from bert_tf.tasks.embedding.task import Embedding
from tests.support import run, run_process, without_times

WORDS = {"red": "红", "old": "old", "shiny": "shiny"}


@pytest.mark.parametrize("model", ["trained", "exported"])
def test_a_file_is_answered_in_order_a_chunk_at_a_time(model, request, tmp_path, monkeypatch):
    monkeypatch.setattr(streaming, "CHUNK", 4)
    rows = [
        (f"Ada lifted the {w} kettle{' at the market' * (n % 2)}.", WORDS[w])
        for n, w in enumerate([*WORDS] * 3)
    ]
    (tmp_path / "in.csv").write_text("id,body\n" + "".join(f"0,{text}\n" for text, _ in rows))
    files = {"input_file": tmp_path / "in.csv", "output_file": tmp_path / "out.tsv"}
    run("predict", model_dir=request.getfixturevalue(model), predict_batch_size=3, **files)
    header, *found = (line.split("\t") for line in (tmp_path / "out.tsv").read_text().splitlines())
    assert header == ["label", "probability", "text"]
    assert [(text, label) for label, _, text in found] == rows


def test_one_text_as_json(trained, capsys):
    run("predict", model_dir=trained, text="Ada lifted the old kettle.", output_format="jsonl")
    answer = json.loads(capsys.readouterr().out)
    assert answer["label"] == answer["labels"][0] == "old"


def test_answers_are_compressed_as_their_name_says(trained, tmp_path):
    run("predict", model_dir=trained, text="red", output_file=tmp_path / "a.csv.xz")
    assert lzma.decompress((tmp_path / "a.csv.xz").read_bytes()).startswith(b"label,probability")
    with pytest.raises(UserError, match=r"\.zst file cannot be written"):
        run("predict", model_dir=trained, text="red", output_file=tmp_path / "a.csv.zst")


def test_a_formula_stays_text(trained, capsys):
    run("predict", model_dir=trained, text="=SUM(A1)\t+1")
    assert capsys.readouterr().out.splitlines()[1].split("\t")[2:] == ["'=SUM(A1) +1"]


def test_requests_of_many_lengths_are_traced_once(trained):
    predictor = bert_tf.load(trained, engine="tensorflow")
    for size in range(1, 9):
        assert len(predictor.predict(["the old kettle " * size] * size)) == size
    assert function_of(predictor).experimental_get_tracing_count() == 1


def test_standard_input(exported):
    result = run_process("predict", "Ada lifted the red kettle.\n\nWell, old\n", model_dir=exported)
    assert (result.returncode, without_times(result.stderr)) == (0, "Running on the CPU.\n")
    texts = [line.split("\t")[2] for line in result.stdout.splitlines()]
    assert texts == ["text", "Ada lifted the red kettle.", "", "Well, old"]


def test_a_bad_row_leaves_the_old_output(trained, tmp_path):
    (tmp_path / "in.tsv").write_text("id\ttext\n0\ta\n0\ta\n1\n")
    (tmp_path / "out.tsv").write_text("old")
    with pytest.raises(UserError, match=r"in.tsv:4"):
        run(
            "predict",
            model_dir=trained,
            input_file=tmp_path / "in.tsv",
            output_file=tmp_path / "out.tsv",
        )
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.tsv", "out.tsv"]
    assert (tmp_path / "out.tsv").read_text() == "old"


READERS = {
    "csv": lambda path: pd.read_csv(path, dtype={"id": str}),
    "tsv.gz": lambda path: pd.read_csv(path, sep="\t", dtype={"id": str}),
    "xlsx": lambda path: pd.read_excel(path, dtype={"id": str}),
    "jsonl": lambda path: pd.read_json(path, lines=True, dtype={"id": str}),
    "parquet": pd.read_parquet,
}


@pytest.mark.parametrize("ending", READERS)
def test_the_output_is_what_its_name_says(trained, tmp_path, monkeypatch, ending):
    monkeypatch.setattr(streaming, "CHUNK", 2)
    texts = [f"Ada lifted the {word} kettle." for word in WORDS]
    table = pd.DataFrame({"id": ["007", "-1", "T,3"], "body": texts, "label": "=1+1"})
    table.to_csv(source := tmp_path / "in [1], new.csv", index=False)
    path = tmp_path / f"out.{ending}"
    run("predict", model_dir=trained, input_file=source, output_file=path, keep_columns="all")
    found = READERS[ending](path)
    assert list(found["id"]) == ["007", "-1", "T,3"]
    assert list(found["label"]) == list(WORDS.values())
    assert set(found["input_label"]) == {"'=1+1" if "sv" in ending else "=1+1"}
    assert ending == "jsonl" or (list(found["text"]), found["probability"].dtype) == (texts, float)


def test_a_sheet_takes_any_text_and_says_when_it_is_full(tmp_path, monkeypatch, caplog):
    rows = [["text"], ["=A1\x00"], ["#N/A"], ["a" * 40_000]]
    with open(tmp_path / "a.xlsx", "wb") as file:
        table_writers.write("xlsx", [rows], file)
        monkeypatch.setattr(table_writers, "MAX_SHEET_ROWS", 3)
        with pytest.raises(UserError, match="holds only 3 rows"):
            table_writers.write("xlsx", [rows], file)
    cells = openpyxl.load_workbook(tmp_path / "a.xlsx").active["A"][1:3]
    assert [(cell.value, cell.data_type) for cell in cells] == [("=A1 ", "s"), ("#N/A", "s")]
    assert "1 cells are cut" in caplog.text


def test_a_format_that_cannot_be_written_is_refused(trained):
    with pytest.raises(UserError, match=r"End --output_file in .xlsx"):
        run("predict", model_dir=trained, text="a", output_file="a.xls")


@pytest.mark.parametrize(("kind", "separator"), [("csv", ","), ("tsv", "\t")])
def test_our_numbers_gain_no_apostrophe_and_a_users_text_does(kind, separator):
    examples = [Example(text) for text in ("-0.5,2", "-1e-05", "-1e5+A1")]
    answers = {"embedding": np.array([[-0.5, 2e-9]] * 3, np.float32)}
    file = io.BytesIO()
    table_writers.write(kind, [results.answer_table(Embedding(), examples, answers)], file)
    _, *rows = csv.reader(file.getvalue().decode().splitlines(), delimiter=separator)
    assert rows == [["-0.5,2e-09", text] for text in ("'-0.5,2", "-1e-05", "'-1e5+A1")]


@pytest.mark.parametrize("ending", ["xlsx", "parquet"])
def test_a_vector_fills_one_cell_of_a_sheet(ending, tmp_path):
    with open(path := tmp_path / f"a.{ending}", "wb") as file:
        table_writers.write(ending, [[["embedding"], [np.array([-0.5, 2], np.float32)]]], file)
    assert list(READERS[ending](path)["embedding"]) == ["-0.5,2.0"]
