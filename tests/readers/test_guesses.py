"""A table is read in the one way that is possible, or is refused with the flag that settles it."""

import datetime

import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bert_tf.errors import UserError
from bert_tf.readers import labels, sheets, tagged, texts
from bert_tf.readers.example import Example
from bert_tf.readers.number_formats import shown
from bert_tf.readers.options import TableOptions
from tests.support import ROOT

FAULTS = ROOT / "tests/data/faults"


def read(path, labelled=False, **options):
    return list(texts.read_examples(str(path), TableOptions(**options), labelled))


@pytest.fixture
def write(tmp_path):
    def write(text, name="a.csv"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return write


def test_a_usual_name_in_the_data_is_no_header():
    path = FAULTS / "header_word_in_data.csv"
    with pytest.raises(UserError, match=r"\('id', 'message', 'type'\). Give --text_column"):
        read(path)
    for column in ("message", "1"):
        assert [e.line for e in read(path, text_column=column)] == [2, 3, 4, 5, 6]


@settings(max_examples=150)
@given(
    title=st.sampled_from(["", "Tickets\n", "Tickets,,\n,,\n", "Tickets, May\n"]),
    header=st.sampled_from(["id,message,type", ",message,type", "no,message,"]),
    kinds=st.lists(st.sampled_from(["review", "text", "label", "Content", "x"]), min_size=1),
    end=st.sampled_from(["\n", "\n\n", ",\n"]),
    column=st.sampled_from([None, "1", "message"]),
)
def test_no_row_is_lost_to_a_word_in_it(tmp_path_factory, title, header, kinds, end, column):
    rows = [header, *(f"{n},It came late,{kind}" for n, kind in enumerate([*kinds, "x", "x"]))]
    (path := tmp_path_factory.getbasetemp() / "words.csv").write_text(title + end.join(rows) + end)
    if column:
        assert [e.text for e in read(path, text_column=column)] == ["It came late"] * len(rows[1:])
    else:
        with pytest.raises(UserError, match="--text_column"):
            read(path)


@pytest.mark.parametrize("options", [{}, {"text_column": "1"}])
def test_a_first_row_is_no_header_for_one_word_in_it(write, options):
    path = write("1,Works as described,review\n2,The lid is cracked,complaint\n")
    with pytest.raises(UserError, match=r"a.csv:1: this row looks like data.*--header=false"):
        read(path, **options)


@pytest.mark.parametrize(
    ("name", "content", "options", "expected"),
    [
        ("a.csv", "text\nlate\ntext\nwet\n", {}, ["late", "text", "wet"]),
        ("a.txt", "review\nlate\nreview\n", {}, ["late", "review"]),
        ("a.csv", "id,text\n1,text\nid,text\n2,wet\n", {}, ["text", "wet"]),
        ("a.csv", "body\nlate\nreview\nwet\n", {"text_column": "body"}, ["late", "review", "wet"]),
        ("a.csv", "body\nToo late\nA bit wet\nAll fine\n", {"text_column": "0"}, None),
        ("a.csv", "How was it,review\nbad,Too late\nok,A bit wet\nok,All fine\n", {}, None),
    ],
)
def test_headers_that_leave_no_doubt(write, name, content, options, expected):
    found = [e.text for e in read(write(content, name), **options)]
    assert found == (expected or ["Too late", "A bit wet", "All fine"])


def test_a_record_or_a_label_may_equal_its_name(write):
    assert len(read(write('{"text": "text", "label": "label"}\n' * 2, "a.jsonl"), True)) == 2
    found = read(write("text,spam\nwin,spam\nhello,ham\n"), True, label_column="spam")
    assert [e.label for e in found] == ["spam", "ham"]


def with_labels(*names):
    return [Example("", None, name, "a.tsv", line) for line, name in enumerate(names, 1)]


@pytest.mark.parametrize(
    ("usual", "rare", "flag"),
    [
        *(("ab", name, "--skip_labels") for name in ("NaN", "#N/A", "?", "Unlabelled", "未标注")),
        ("012", "-1", "--skip_labels='-1'"),
        ("ab", "a|b", "--label_type=multi and --label_separator='|'"),
        ("01", "-1", None),
        ("+0", "-", None),
        ("a", "-", None),
        ("ab", "none", None),
        ("ab", "a b", None),
    ],
)
def test_a_label_that_may_be_none_or_several(usual, rare, flag):
    examples = with_labels(*usual * 4, rare)
    if flag:
        with pytest.raises(UserError) as error:
            labels.find_labels(examples)
        assert flag in str(error.value)
    assert rare in labels.find_labels(examples, are_classes=not flag)


def test_a_folder_of_unlabelled_texts_is_no_class(write, tmp_path):
    for name in ("neg/0.txt", "pos/0.txt", "unsup/0.txt", "unsup/1.txt"):
        write("a film", f"imdb/train/{name}")
    with pytest.raises(UserError, match="--skip_labels='unsup'"):
        labels.find_labels(read(tmp_path / "imdb/train", True))
    found = read(tmp_path / "imdb/train", True, skip_labels="unsup")
    assert labels.find_labels(found) == ("neg", "pos")
    write("a list of addresses", "imdb/train/urls.txt")
    with pytest.raises(UserError, match=r"folder inside a class.*such as .*imdb/train,"):
        read(tmp_path / "imdb", True)


def test_entities_are_not_passed_over_for_the_last_column(write):
    path = str(write("Ada B-PER NNP\nleft O VBD\n", "a.txt"))
    with pytest.raises(UserError, match="--label_column=1 or --label_column=2"):
        tagged.read(path, TableOptions(), True)
    (found,) = tagged.read(path, TableOptions(label_column="2"), True)
    assert [word.label for word in found.spans] == ["NNP", "VBD"]


MOMENT = datetime.datetime(2026, 1, 5, 14, 7, 9)


@pytest.mark.parametrize(
    ("value", "number_format", "text"),
    [
        (501, "00000", "00501"),
        (1234567, "00000", "1234567"),
        (5550123, "000\\-0000", "555-0123"),
        (2125550123, '"("###") "###-####', "(212) 555-0123"),
        (7, '"ID-"000', "ID-007"),
        (2.5, "0", "3"),
        (0.5, "#.0#", ".5"),
        (1234.5, "#,##0.00", "1,234.50"),
        (-1234.5, "#,##0.00", "-1,234.50"),
        (-5, '"$"#,##0_);[Red]\\("$"#,##0\\)', "($5)"),
        (3, "0.00\\ [$€-407]", "3.00 €"),
        (0, '0;-0;"-"', "-"),
        (0.125, "0.0%", "12.5%"),
        (1500000, '0.0,,"M"', "1.5M"),
        (4, 'General" kg"', "4 kg"),
        (1500, "0.00E+00", "1500"),
        (MOMENT, "mm-dd-yy", "2026-01-05"),
        (MOMENT, "DD/MM/YYYY HH:MM:SS", "05/01/2026 14:07:09"),
        (MOMENT, "[$-409]mmm d, yy h:mm AM/PM;@", "Jan 5, 26 2:07 PM"),
        (MOMENT.time(), "mm:ss", "07:09"),
    ],
)
def test_a_number_reads_as_the_sheet_shows_it(value, number_format, text):
    assert shown(value, number_format) == text


def test_codes_keep_their_zeros_and_amounts_are_learned_unrounded(tmp_path):
    assert "00501" in dict(read(FAULTS / "zero_padded.xlsx", keep_columns="all")[0].kept).values()
    book = openpyxl.Workbook()
    book.active.append(["text", "score", "price", "code"])
    book.active.append(["late", 0.456, 1234.56, 7])
    for cell, number_format in (("B2", "0%"), ("C2", "#,##0"), ("D2", "000")):
        book.active[cell].number_format = number_format
    book.save(path := tmp_path / "a.xlsx")
    (row,) = read(path, None, number_columns="price", keep_columns="all")
    assert (row.label, row.numbers) == ("0.456", (1234.56,))
    assert [cell for _, cell in row.kept] == ["46%", "1,235", "007"]
    assert read(path, True, label_column="code")[0].label == "007"


def test_formatted_empty_cells_are_no_part_of_the_table():
    rows = [cells for _, cells in sheets.read_sheet(str(FAULTS / "styled.xlsx"), 100)]
    assert rows == [["id", "text"], ["1", "who is he"], ["2", "where"]]
