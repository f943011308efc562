import csv
import gzip
import io
import json

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bert_tf.errors import UserError
from bert_tf.readers import labels, lines
from bert_tf.readers.example import Example
from bert_tf.readers.options import TableOptions
from bert_tf.readers.texts import read_examples

ROWS = [("A café, très “good”", "007"), ("NA", "1.0"), ("null", "NA"), ('say "hi"; go', "null")]
CHINESE = [("房间很干净，服务也很好。", "好评"), ("位置太偏了，下次不会再来。", "差评")]


def delimited(rows, separator=",", end="\n"):
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator=end).writerows(rows)
    return text.getvalue()


def table(separator=",", end="\n", header=("text", "label"), rows=ROWS):
    return delimited([header, *rows], separator, end)


@pytest.fixture
def read(tmp_path):
    def read(content, name="data.txt", labelled=True, **options):
        if content is not None:
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        examples = read_examples(str(tmp_path / name), TableOptions(**options), labelled)
        return [(e.text, e.label) if labelled else e.text for e in examples]

    return read


JSON_LINES = "".join(json.dumps({"Text": t, "label": label}) + "\n\n" for t, label in ROWS)
VARIANTS = {
    "csv": table(),
    "tsv": table("\t"),
    "semicolons": table(";"),
    "separator line": "sep=;\n" + table(";"),
    "bom and crlf": table(end="\r\n").encode("utf-8-sig"),
    "cr": table(end="\r"),
    "utf-16": table("\t").encode("utf-16"),
    "title": "Reviews, 2026\nExported on Monday\n\n" + table(),
    "padded title": "Reviews\t\n\t\n" + table("\t"),
    "empty rows": table().replace("\n", "\n,\n\n"),
    "untidy header": table(header=(" Text ", "LABEL ")),
    "spaces round labels": table("\t", rows=[(text, f" {label} ") for text, label in ROWS]),
    "trailing separator": table().replace("\n", ",\n"),
    "json lines": JSON_LINES,
    "json array": json.dumps([{"text": text, "label": label} for text, label in ROWS], indent=1),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_file_as_people_save_it_reads_like_the_clean_one(read, variant):
    assert read(VARIANTS[variant]) == ROWS


@pytest.mark.parametrize("encoding", ["gb18030", "utf-16", "utf-8"])
def test_chinese_encodings(read, encoding):
    assert read(table(rows=CHINESE).encode(encoding)) == CHINESE


def test_gzip_xlsx_and_parquet(read, tmp_path):
    assert read(gzip.compress(table().encode()), "data.csv.gz") == ROWS
    book = openpyxl.Workbook()
    for row in [("Reviews",), (), ("text", "label"), *ROWS, ("five", 5)]:
        book.active.append(row)
    book.save(tmp_path / "data.xlsx")
    assert read(None, "data.xlsx") == [*ROWS, ("five", "5")]
    records = [{"sentence": text, "label": label} for text, label in ROWS]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), tmp_path / "data.parquet")
    assert read(None, "data.parquet") == ROWS


def test_a_folder_per_class(read, tmp_path):
    for name in ("no/1.txt", "yes/1.txt", "yes/.DS_Store", "README"):
        (tmp_path / "d" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "d" / name).write_text(f"in\n{name}\n")
    assert read(None, "d") == [("in\nno/1.txt", "no"), ("in\nyes/1.txt", "yes")]


def test_json_numbers_stay_as_written(read):
    content = '{"text": 1e3, "label": 1.0}\n{"text": "b", "label": 1}\n'
    assert read(content, "data.json") == [("1e3", "1.0"), ("b", "1")]


def test_lone_quotes_merge_no_tsv_rows(read):
    rows = [('"open', "a"), ('close"', "b"), ('"A" and "B"', "c")]
    assert read("text\tlabel\n" + "".join(f"{t}\t{label}\n" for t, label in rows)) == rows
    assert read("label\ttext\n" + "".join(f"{label}\t{t}\n" for t, label in rows)) == rows


@settings(max_examples=200)
@given(
    texts=st.lists(st.text('ab",;\n é', max_size=8).map("x{}x".format), min_size=1, max_size=4),
    separator=st.sampled_from(",;\t"),
    step=st.sampled_from([1, -1]),
)
def test_cells_written_as_excel_does_come_back_whole(read, texts, separator, step):
    rows = [(text, "yes") for text in texts]
    assert read(delimited([row[::step] for row in [("text", "label"), *rows]], separator)) == rows


def test_plain_lines_need_no_header_and_keep_their_places(read):
    content = 'Well, yes\n\n"No", she said\n\n'
    assert read(content, labelled=False) == ["Well, yes", "", '"No", she said']


def test_columns_by_number(read):
    options = {"text_column": "1", "label_column": "0"}
    content = "ham\thello\nspam\twin\nham\tbye\n"
    assert read(content, header=False, **options)[0] == ("hello", "ham")
    with pytest.raises(UserError, match=r":1: this row looks like data.*--header=false"):
        read(content, **options)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("text\tlabel\na\tx\nb\nc\tx\n", r"data.txt:3: expected 2 columns, found 1"),
        ("text,label\na,x\nb,c,x\nd,x\n", r"data.txt:3: expected 2 columns, found 3"),
        ('text,label\na,x\na,x\n"b,x\nc,x\n', r"data.txt:4: a cell starts with a quote"),
        ('{"text": "a", "label": "x"}\n{"text": "b"}\n', r":2: the record has no 'label'"),
        ('{"text": "a", "label": "x"}\n{"text": \n', r"data.txt:2: Expecting value"),
        ('{"text":' + "[" * 100_000, "nested too deeply"),
        ("body\tlabel\na\tx\n", r"no text column.*'body', 'label'.*--text_column"),
        ("\n\n", "has no rows"),
    ],
    ids=range(8),
)
def test_a_fault_is_named_with_its_line(read, content, message):
    with pytest.raises(UserError, match=message):
        read(content)


def test_a_wrong_encoding_a_cut_archive_and_an_endless_line_are_named(read):
    with pytest.raises(UserError, match=r"data.txt:2: this is not utf-8 text"):
        read(table().encode("cp1252"), encoding="utf-8")
    with pytest.raises(UserError, match=r"data.gz cannot be read"):
        read(gzip.compress(table().encode())[:-12], "data.gz")
    with pytest.raises(UserError, match=r"data.txt:1: the line is over"):
        read("a" * (lines.MAX_LINE_LENGTH + 1))


def labelled(*names):
    return [Example("", None, name, "dev.tsv", line) for line, name in enumerate(names, 1)]


def test_labels_that_differ_by_case_or_spacing_are_one_class(caplog):
    examples = labelled("very good", "Very  good", "very good", "bad", "ｂａｄ.")
    assert labels.find_labels(examples) == ("bad", "very good")
    assert labels.label_ids(examples, ("bad", "very good")) == [1, 1, 1, 0, 0]
    assert "dev.tsv:2: reading label 'Very  good' as 'very good'" in caplog.text


def test_numbers_as_labels_sort_as_numbers():
    assert labels.find_labels(labelled("10", "9", "007")) == ("007", "9", "10")


def test_an_id_column_is_not_taken_for_labels():
    with pytest.raises(UserError, match=r"100 different labels in 100 rows.*--label_column"):
        labels.find_labels(labelled(*map(str, range(100))))


def test_an_unknown_label_is_named_with_its_line():
    with pytest.raises(UserError, match=r"dev.tsv:2: label 'netural' is not one of no, yes"):
        labels.label_ids(labelled("no", "netural"), ("no", "yes"))


def test_a_comment_above_json_lines_is_named(tmp_path):
    (tmp_path / "a.jsonl").write_text("// exported\n" + '{"text": "a", "label": "b"}\n' * 3)
    with pytest.raises(UserError, match=r"a.jsonl:1: .*one JSON object on each line"):
        list(read_examples(str(tmp_path / "a.jsonl"), TableOptions(), True))
