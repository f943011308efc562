"""Tables as other programs write them. The files in data/faults are model-written."""

import json
import logging
import os
import sys

import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bert_tf.errors import UserError
from bert_tf.pretraining.corpus.options import CorpusOptions
from bert_tf.pretraining.corpus.reading import read_sentences
from bert_tf.readers import labels, lines, splits, texts
from bert_tf.readers.example import Example
from bert_tf.readers.options import FileOptions, TableOptions
from tests.support import ROOT

FAULTS = ROOT / "tests/data/faults"
THREE = ["good one", "bad one", "so so"]
SEVERAL = [["billing"], ["delivery"], ["login"], ["billing", "delivery"], ["billing", "login"]]
SEVERAL += [["delivery"]]


def read(path, labelled=True, several=False, **options):
    return list(texts.read_examples(str(path), TableOptions(**options), labelled, several=several))


@pytest.fixture
def write(tmp_path, caplog):
    caplog.set_level(logging.INFO, "absl")

    def write(content, name="data.txt"):
        content = content if isinstance(content, str | bytes) else json.dumps(content)
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write


def label_lists(examples, names=()):
    return [labels.parts_of(e, ",") for e in labels.by_position(examples, names, ",")]


def labelled(*names):
    return [Example("", None, name, "a.tsv", line) for line, name in enumerate(names, 1)]


ORIENTS = ("columns", "index", "records", "split", "table")
WRITERS = {
    **{f"{o}.json": lambda frame, path, o=o: frame.to_json(path, orient=o) for o in ORIENTS},
    "indented.json": lambda frame, path: frame.to_json(path, indent=2, force_ascii=False),
    "lines.jsonl.gz": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "lists.json": lambda frame, path: path.write_text(json.dumps(frame.to_dict("list"))),
    "wrapped.json": lambda frame, path: path.write_text(
        json.dumps({"version": "1", "items": frame.to_dict("records")})
    ),
    "rows.json": lambda frame, path: path.write_text(
        json.dumps([list(frame), *frame.to_numpy().tolist()])
    ),
    "a.csv": lambda frame, path: frame.to_csv(path),
    "semicolons.csv": lambda frame, path: frame.to_csv(path, sep=";", encoding="utf-8-sig"),
    "a.tsv": lambda frame, path: frame.to_csv(path, sep="\t", index=False, encoding="utf-16"),
    "a.parquet": lambda frame, path: frame.to_parquet(path),
    "a.xlsx": lambda frame, path: frame.to_excel(path),
}
TEXT = st.text("ab ,;\"'\n[]{}#é好😀", max_size=8).map("x{}x".format)
TEXT = TEXT.filter(lambda text: '" ' not in text)  # A CSV's line loses spaces after its last quote.
LABEL = st.sampled_from(["007", "NA", "1.0", "好评", "very good"])


@pytest.mark.parametrize("name", WRITERS)
@settings(max_examples=12)
@given(rows=st.lists(st.tuples(TEXT, TEXT, LABEL), min_size=1, max_size=4))
def test_a_table_in_any_form_reads_back_equal(tmp_path_factory, name, rows):
    frame = pd.DataFrame(rows, columns=["Premise", "hypothesis", "label"])
    WRITERS[name](frame, path := tmp_path_factory.mktemp("table") / name)
    assert [(e.text, e.pair, e.label) for e in read(path)] == rows


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("strings.json", THREE),
        ("pandas_default.json", THREE),
        ("hidden.xlsx", ["real", "real2", "real3"]),
        ("multiline_tabs.csv", ["Traceback:\n\tat a\n\tat b\n\tat c\n\tat d", "please add"]),
        ("prose_with_commas.txt", (FAULTS / "prose_with_commas.txt").read_text().splitlines()),
    ],
)
def test_texts_to_predict(name, expected):
    assert [example.text for example in read(FAULTS / name, False)] == expected


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a.jsonl", '"good one"\n"bad one"\n"so so"\n', THREE),
        ("a.txt", json.dumps(THREE, indent=1), THREE),
        ("a.json", pd.Series(THREE).to_json(), THREE),
        ("a.json", pd.Series(THREE, name="x").to_json(orient="split"), THREE),
        ("a.json", '{\n "text": "one"\n}', ["one"]),
        ("a.jsonl", '{"text": "a"}\n{"text": null}\n{"text": ""}\n', ["a", "", ""]),
        ("a.txt", '["Hello"] he said\n[1] a note\n', ['["Hello"] he said', "[1] a note"]),
        ("a.txt", "id, text\n1, a\n", ["a"]),
        ("a.csv", 'text\n"a\n\tb\n\tc\n\td"\ne\n', ["a\n\tb\n\tc\n\td", "e"]),
        ("a.csv", "id,text\n1,a\tb\n2,c\td\n", ["a\tb", "c\td"]),
    ],
)
def test_other_forms_of_texts(write, name, content, expected):
    assert [example.text for example in read(write(content, name), False)] == expected


@pytest.mark.parametrize("name", ["strings.json", "pandas_default.json"])
def test_a_corpus_may_be_one_json_document(name):
    assert list(filter(None, read_sentences(str(FAULTS / name), CorpusOptions()))) == THREE


def test_a_sheet_is_read_past_the_size_that_it_states():
    assert len(read(FAULTS / "stale_dimension.xlsx")) == 6


def test_a_formula_without_a_value_matters_only_in_a_used_column():
    with pytest.raises(UserError, match=r"formula.xlsx:2: the formula =A2.* has no saved value"):
        read(FAULTS / "formula.xlsx", False)
    assert [e.text for e in read(FAULTS / "formula.xlsx", False, text_column="a")] == [
        "good",
        "bad",
    ]


def test_a_first_row_that_may_be_data_is_not_lost(write):
    with pytest.raises(UserError, match=r"one_column.csv:1: .*--header=false.*--text_column="):
        read(FAULTS / "one_column.csv", False, text_column="0")
    assert len(read(FAULTS / "one_column.csv", False, text_column="0", header=False)) == 3
    assert len(read(write("No.,Customer said\n1,a b\n2,c\n", "a.csv"), False, text_column="1")) == 2
    with pytest.raises(UserError, match=r"a.csv:1: .*--header=false.*--text_column='Great'"):
        read(write("Great\nBox crushed\n", "a.csv"), False, text_column="0")
    with pytest.raises(UserError, match=r"may be a header or a text.*--column_separator=none"):
        read(write("Price, content, layout\nLate, wet, torn\n"), False)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "text,label\n", "has a header but no rows"),
        ("a.txt", "text\tlabel\n\n\t\n", "has a header but no rows"),
        ("a.json", "[]", "has no rows"),
        ("a.json", '{"text": {}, "label": {}}', "has no rows"),
        ("a.jsonl", '{"text": ["a", "b"], "label": "x"}\n' * 2, ":1: 'text' holds a list"),
        ("a.jsonl", '{"text": "a", "label": [[0, 1, "X"]]}', ":1: .*use run_tagger"),
        ("a.csv", "text,label\na,1\nb,0\nTotal,12\n", ":4: this looks like a row of totals"),
        ("a.csv", "id,text,label\n1,a,x\n2,b,y\n合计,2,\n", ":4: this looks like a row of totals"),
    ],
)
def test_refusals(write, name, content, message):
    with pytest.raises(UserError, match=message):
        read(write(content, name))


def test_a_file_that_starts_in_ascii_is_utf8(write, monkeypatch):
    monkeypatch.setattr(lines, "_SAMPLE_BYTES", 4096)
    assert read(write("hello world this is text\n" * 400 + "café\n"), False)[-1].text == "café"


def test_unused_columns_are_shown(write, caplog):
    read(FAULTS / "pairs_no_header.tsv", header=False, text_column="0", label_column="2")
    assert "label = column 2. Not used: column 1 ('今天有雨吗')" in caplog.text
    assert caplog.records[-1].levelname == "WARNING"
    assert "--pair_column=1" in caplog.records[-1].getMessage()


def test_several_labels_in_the_fault_files():
    names = ["billing", "delivery", "login"]
    for name in ("multi_hot.jsonl", "list_in_cell.csv", "fasttext.txt"):
        examples = read(FAULTS / name)
        assert label_lists(examples, names) == SEVERAL
        assert examples[3].text == "Charged twice and the box is late"
        assert labels.have_several(examples) == (name != "list_in_cell.csv")
    marks = read(FAULTS / "one_hot_quality.csv", several=True)
    assert label_lists(marks)[2:4] == [["service"], ["price", "quality"]]
    with pytest.raises(UserError, match="--label_column=quality, or --label_type=multi"):
        read(FAULTS / "one_hot_quality.csv")
    assert read(FAULTS / "one_hot_quality.csv", label_column="quality")[1].label == "1"


@pytest.mark.parametrize(
    "cells",
    [
        ["['a' 'c']", "[]", "['b']"],
        ['["a", "c"]', "", '["b"]'],
        ["('a', 'c')", "()", "('b',)"],
        ["[a, c]", "[]", "[b]"],
        ["[1 0 1]", "[0 0 0]", "[0 1 0]"],
        ["[1. 0. 1.]", "[0. 0. 0.]", "[0. 1. 0.]"],
        ["1,0,1", "0,0,0", "0,1,0"],
        ["1 0 1", "0 0 0", "0 1 0"],
        [[True, False, True], [False] * 3, [False, True, False]],
    ],
)
def test_lists_as_programs_print_them(cells):
    assert label_lists(labelled(*cells), "abc") == [["a", "c"], [], ["b"]]


def test_ids_and_ranges_are_not_vectors_or_lists():
    assert label_lists(labelled("0,1", "1", "0,1"), "01") == [["0", "1"], ["1"], ["0", "1"]]
    assert labels.find_labels(labelled("[1, 5]", "[6, 9]")) == ("[1, 5]", "[6, 9]")
    with pytest.raises(UserError, match=r"a.tsv:2: expected 3 zeros and ones"):
        label_lists(labelled("1,0,0", "1,0", "0,0,1"), "abc")
    with pytest.raises(UserError, match=r"marks 3 classes .* 2 names. Give --labels"):
        label_lists(labelled("1,0,0"), "ab")


def test_fasttext_labels_anywhere_and_with_the_flags_for_a_table(write):
    path = write("late box __label__a\n__label__b\tcold __label__a soup\n")
    assert [(e.text, e.label) for e in read(path)] == [("late box", "a"), ("cold soup", ("b", "a"))]
    flags = {"header": False, "label_column": "0", "text_column": "1", "column_separator": "space"}
    assert read(path, **flags)[1].text == "cold soup"
    (example,) = read(write("__label__a late box\n"), **flags)
    assert (example.text, example.label) == ("late box", "a")
    assert labels.label_ids([example], ["b", "a"]) == [1]


def test_a_model_whose_labels_have_fasttexts_prefix_is_still_scored_rightly(write):
    stored = {"header": False, "label_column": "0", "text_column": "1", "column_separator": "space"}
    path = str(write("__label__b late box\n__label__a cold soup\n"))
    examples = texts.with_stored_columns(
        lambda table: list(texts.read_examples(path, table, True)), TableOptions(), stored
    )
    assert [example.text for example in examples] == ["late box", "cold soup"]
    assert labels.label_ids(examples, ["__label__a", "__label__b"]) == [1, 0]


def task(text, *results):
    done = [{"result": [{"value": {"choices": chosen}}]} for chosen in results]
    return {"id": 1, "data": {"text": text}, "annotations": done}


@pytest.mark.parametrize(
    "records",
    [
        [task("a", ["x"], ["x"]), task("b", ["y", "x"])],
        [{"text": "a", "sentiment": "x"}, {"text": "b", "sentiment": {"choices": ["x", "y"]}}],
        [["a", {"cats": {"x": 1.0, "y": 0.0}}], ["b", {"cats": {"x": True, "y": True}}]],
        [{"id": 1, "data": "a", "label": ["x"]}, {"id": 2, "data": "b", "label": ["x", "y"]}],
        [{"text": t, "accept": list(a), "_task_hash": 1} for t, a in (("a", "x"), ("b", "xy"))],
    ],
)
def test_exports_of_annotation_tools(write, records):
    examples = read(write(records, "a.json"))
    assert ([e.text for e in examples], label_lists(examples)) == (["a", "b"], [["x"], ["x", "y"]])


def test_tasks_without_one_annotation_are_not_learned(write):
    path = write([task("a", ["x"]), task("b")], "a.json")
    with pytest.raises(
        UserError, match=r"a.json:2: the record has no 'label'.*--skip_labels=empty"
    ):
        read(path)
    assert [example.text for example in read(path, skip_labels=["empty"])] == ["a"]
    with pytest.raises(UserError, match=r"a.json:1: the task's annotations differ"):
        read(write([task("a", ["x"], ["y"])], "a.json"))


def test_a_rare_placeholder_is_named_and_can_be_skipped(write, caplog):
    with pytest.raises(UserError, match=r"no_gold_label.jsonl:7: .*--skip_labels='-'.*--labels"):
        labels.find_labels(read(FAULTS / "no_gold_label.jsonl"))
    assert len(read(FAULTS / "no_gold_label.jsonl", skip_labels=["-"])) == 6
    assert "--skip_labels leaves out 1 of 7 rows" in caplog.text
    test = read(FAULTS / "no_gold_label.jsonl", None, skip_labels=["-"])
    assert (len(test), splits.labelled_rows(test)) == (7, [0, 1, 2, 3, 4, 5])


def test_spellings_of_a_label_are_one_class(write, caplog):
    examples = labelled("1", "0", "1.0", "1")
    assert labels.find_labels(examples) == ("0", "1")
    assert labels.label_ids(examples[:3], ["0", "1"]) == [1, 0, 1]
    assert labels.label_ids(examples[2:4], ["1", "1.0"]) == [1, 0]
    assert "a.tsv:3: reading label '1.0' as '1'" in caplog.text
    assert labels.find_labels(read(FAULTS / "listed_single.jsonl")) == ("neg", "pos")
    assert "listed_single.jsonl:2: reading label 'Pos' as 'pos'" in caplog.text
    with pytest.raises(UserError, match=r":1: the label is empty.*--skip_labels=empty"):
        labels.find_labels(read(write('{"text": "a", "label": NaN}')))


@pytest.mark.parametrize(
    ("content", "scored"),
    [
        ("text,label\na,x\nb,y\n", [0, 1]),
        ("text,label\na,\nb,\n", []),
        ("text,label\na\nb\n", []),
        ("id,text\n1,a\n2,b\n", []),
        ("a\nb\n", []),
        ('{"text": "a"}\n{"text": "b", "label": "x"}\n', [1]),
    ],
)
def test_a_test_file_has_labels_or_not(write, content, scored):
    name = "a.csv" if content.startswith("text,") else "a.txt"
    examples = splits.read_split(
        "test", FileOptions(test_file=str(write(content, name))), TableOptions()
    )
    assert [example.text for example in examples] == ["a", "b"]
    assert (splits.labelled_rows(examples), splits.is_labelled(examples)) == (scored, bool(scored))


def test_a_test_file_is_read_with_the_stored_label_column_and_skipped_labels(write):
    path = str(write("text,verdict\na,x\nb,-\n"))
    stored = {"label_column": "verdict", "skip_labels": ["-"]}
    found = texts.with_stored_columns(
        lambda o: texts.read_examples(path, o, None), TableOptions(), stored
    )
    assert [example.label for example in found] == ["x", None]


def test_kept_columns():
    for wanted in (["Ticket_ID"], ["0"], "all"):
        first, _ = read(FAULTS / "with_id.csv", False, keep_columns=wanted)
        assert first.kept == (("ticket_id", "T1"),)
    with pytest.raises(UserError, match=r"no column 'id'.*'ticket_id'.*--keep_columns"):
        read(FAULTS / "with_id.csv", False, keep_columns=["id"])


@pytest.mark.parametrize("content", ["id,body\n1,a\n2,b\n", "id,text\n1,a\n2,b\n", "a\nb\n"])
def test_a_pipe_is_read_with_the_stored_columns_where_they_fit(content, monkeypatch):
    reading, writing = os.pipe()
    os.write(writing, content.encode())
    os.close(writing)
    with open(reading) as pipe:
        monkeypatch.setattr(sys, "stdin", pipe)
        stored = {"text_column": "body", "keep_columns": ["gone"]}
        assert [e.text for e in texts.read_to_predict("-", TableOptions(), stored)] == ["a", "b"]


def test_other_visible_sheets_are_named(tmp_path, caplog):
    book = openpyxl.Workbook()
    for row in (["text"], ["a", None, "note"]):
        book.active.append(row)
    book.create_sheet("More")
    book.save(tmp_path / "a [1], b.xlsx")
    assert [example.text for example in read(tmp_path / "a [1], b.xlsx", False)] == ["a"]
    assert "reading the sheet 'Sheet', and not 'More'" in caplog.text


def test_a_key_that_only_late_rows_have_is_not_dropped_quietly(tmp_path, caplog):
    rows = [{"text": "a", "label": "b"}] * 100 + [{"text": "a", "label": "b", "Text_b": "c"}] * 3
    (path := tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    assert len(read(path)) == 103
    assert caplog.text.count("is not read") == 1
    assert "rows.jsonl:101: the key 'text_b'" in caplog.text
