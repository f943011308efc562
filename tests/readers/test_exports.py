"""Model-written files in the layouts of published exports and data sets."""

import json

import pandas as pd
import pytest

from bert_tf.errors import UserError
from bert_tf.readers import labels, questions, tagged, tags, texts
from bert_tf.readers.example import Example
from bert_tf.readers.options import TableOptions

TEXT = "Mira Holt flew to Oslo."
MIRA = {"start": 0, "end": 9, "text": "Mira Holt", "labels": ["PER"]}


@pytest.fixture
def write(tmp_path):
    def write(content, name="a.txt"):
        (tmp_path / name).write_text(content if isinstance(content, str) else json.dumps(content))
        return str(tmp_path / name)

    return write


def entities(path, **options):
    examples = tagged.read(path, TableOptions(**options), True)
    found = [(e, tags.entities(e.spans, [word.label for word in e.spans])) for e in examples]
    return [[e.text[s.start : s.end] for s in spans] for e, spans in found]


def classes(path, **options):
    examples = texts.read_examples(path, TableOptions(**options), True)
    return [labels.parts_of(example, ",") for example in examples]


def task(text, *result, key="annotations"):
    return {"id": 1, "data": {"text": text}, key: [{"result": list(result)}]}


def choice(control, name, **more):
    return {"from_name": control, "value": {"choices": [name], **more}}


@pytest.mark.parametrize(
    "content",
    [
        [{"text": TEXT, "entities": [], "label": [[0, 9, "PER"]]}],
        [{"text": TEXT, "annotator": 1, "annotation_id": 1, "names": [MIRA]}],
        [task(TEXT, {"value": MIRA}, key="completions")],
        {"classes": ["PER"], "annotations": [None, [TEXT, {"entities": [[0, 9, "PER"]]}], None]},
        [{"content": TEXT, "annotation": [{"label": ["PER"], "points": [MIRA | {"end": 8}]}]}],
        [{"text": TEXT, "annotations": [{"label": 3, "start_offset": 0, "end_offset": 9}]}],
        f"text,label\n{TEXT},\"[[0, 9, 'PER', 0.9]]\"\n",
    ],
)
def test_entities_are_found_wherever_a_tool_keeps_them(write, content):
    assert entities(write(content)) == [["Mira Holt"]]


@pytest.mark.parametrize(
    ("text", "places", "way", "written", "counted"),
    [
        ("Miras Rede, Holts Buch", [(0, 4), (12, 16)], "inclusive", "Mira Holt", "Miras Holts"),
        ("😀 Mira met Holt ok", [(3, 7), (12, 16)], "utf16", "ira olt", "Mira Holt"),
    ],
)
def test_offsets_that_fit_two_ways_need_the_flag(write, text, places, way, written, counted):
    path = write([{"text": text, "label": [[*place, "PER"] for place in places]}])
    with pytest.raises(UserError, match=f"a.txt:1: .*--offsets={way}; .*--offsets=characters"):
        entities(path)
    assert entities(path, offsets="characters") == [written.split()]
    assert entities(path, offsets=way) == [counted.split()]
    assert (
        texts.with_stored_columns(lambda table: table.offsets, TableOptions(), {"offsets": way})
        == way
    )


@pytest.mark.parametrize(
    ("text", "names", "warns"),
    [
        ("민지는 부산에 갔다", ["민지", "부산"], False),
        ("ミラはオスロへ", ["ミラ", "オスロ"], False),
        ("李明去了南京和苏州。", ["李明", "南京"], False),
        ("Miras Rede, Holts Buch, Adas Haus in Oslo !", ["Mira", "Holt", "Ada", "Oslo"], True),
    ],
)
def test_parts_of_words_stay_as_they_were_marked(write, caplog, text, names, warns):
    marked = [[text.index(name), text.index(name) + len(name), "X"] for name in names]
    assert entities(write([{"text": text, "label": marked}] * 5)) == [names] * 5
    assert ("cut a word" in caplog.text) == warns


def test_an_entity_s_own_text_may_be_escaped_or_stale(write):
    escaped = task("Mira\nHolt", {"value": MIRA | {"text": "Mira\\nHolt"}})
    assert entities(write([escaped])) == [["Mira\nHolt"]]
    path = write([task(TEXT, {"value": MIRA | {"text": "ra Ho"}})])
    with pytest.raises(UserError, match="give --offsets=characters"):
        entities(path)
    assert entities(path, offsets="characters") == [["Mira Holt"]]


def test_skipping_a_type_settles_an_overlap(write):
    path = write([{"text": TEXT, "label": [[0, 9, "PER"], [5, 9, "SURNAME"]]}])
    with pytest.raises(UserError, match=r"'Mira Holt' \(PER\) and 'Holt' \(SURNAME\)"):
        entities(path)
    assert entities(path, skip_labels=["SURNAME"]) == [["Mira Holt"]]


def test_odd_tags_among_entities(write):
    with pytest.raises(UserError, match="is several tags"):
        entities(write("Oslo\tB-place,B-group\nFC\tI-place,I-group\n"))
    with pytest.raises(UserError, match="--skip_labels=0 "):
        entities(path := write("in 0\nOslo B-LOC\n"))
    assert entities(path, skip_labels=["0"]) == [["Oslo"]]


def test_position_digits_are_dropped_despite_an_odd_word(write):
    assert entities(write("李0\tB-PER\n明1\tI-PER\n10\tO\n\n??0\tO\n")) == [["李明"], []]


def test_each_document_may_number_its_sentences_anew(write):
    table = "doc_id,sentence_id,word,tag\n1,0,Mira,B-PER\n1,0,flew,O\n2,0,Oslo,B-LOC\n"
    assert entities(write(table, "a.csv")) == [["Mira"], ["Oslo"]]


def test_label_studio_s_controls_are_not_mixed(write):
    path = write([task("a", choice("urgent", "yes"), choice("polite", "no"))])
    with pytest.raises(UserError, match=r"polite and urgent\. Choose with --label_column"):
        classes(path)
    assert classes(path, label_column="polite") == [["no"]]
    path = write([task("a", choice("urgent", "yes"), choice("of_entity", "no", start=0))])
    assert classes(path) == [["yes"]]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["a", json.dumps({"choices": ["a", "b"]})], [["a"], ["a", "b"]]),
        ([{"a": 1.0, "b": 0.0}, {"a": True, "b": True}], [["a"], ["a", "b"]]),
        ([{"a"}, set()], [["a"], []]),
        ([(1, 2), (2,)], [["1", "2"], ["2"]]),
        (["{a,b}", "(none)"], [["a", "b"], ["(none)"]]),
    ],
)
def test_objects_printed_into_label_cells(write, cells, expected):
    table = pd.DataFrame({"comment_text": ["x", "y"], "label": cells}).to_csv()
    assert classes(write(table, "a.csv")) == expected


@pytest.mark.parametrize(
    ("names", "warns"),
    [(["a;b", "b;c", "a;c"], True), (["a|b", "a|c"], False), (["very good", "not good"], False)],
)
def test_classes_made_of_shared_parts_get_a_warning(caplog, names, warns):
    labels.find_labels([Example("", label=name) for name in names])
    assert ("--label_separator=" in caplog.text) == warns


def test_y_and_n_are_marks(write):
    assert classes(write("text,price,speed\na,Y,N\nb,N,Y\n", "a.csv")) == [["price"], ["speed"]]


def test_excel_s_escaped_carriage_return_is_dropped(tmp_path):
    pd.DataFrame({"text": ["a_x000D_\nb"]}).to_excel(path := str(tmp_path / "a.xlsx"))
    assert [e.text for e in texts.read_examples(path, TableOptions(), False)] == ["a\nb"]


def test_classes_of_old_doccano(write):
    rows = [{"id": 1, "text": "a", "annotations": [{"label": n, "user": 1}]} for n in (5, 6)]
    assert classes(write(rows)) == [["5"], ["6"]]


@pytest.mark.parametrize(
    "answer",
    [
        {"text": "Oslo", "answer_start": 18},
        {"answers.text": ["Oslo"], "answers.answer_start": [18]},
    ],
)
def test_flattened_answers(write, answer):
    (example,) = questions.read(write([{"context": TEXT, "question": "Where?", **answer}]))
    assert example.spans == [(18, 22, "Oslo")]
