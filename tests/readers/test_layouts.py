"""Layouts of public data sets: listed passages, nested fields, characters and brat.

The texts are model-written.
"""

import json

import pandas as pd
import pytest

from bert_tf.errors import UserError
from bert_tf.readers import documents, tagged, tags
from bert_tf.readers.detect_task import task_of
from bert_tf.readers.options import FileOptions, TableOptions
from bert_tf.readers.pairs import read_pairs
from bert_tf.readers.sources import as_source, open_source
from bert_tf.readers.texts import read_examples, read_to_predict
from tests.support import ROOT

FAULTS = ROOT / "tests/data/faults"
LINK = "Use the forgot link on the sign-in page."
TRACK = "Track the box under My orders."
REFUNDS = "Refunds take five days."


@pytest.fixture(params=["jsonl", "json", "parquet", "csv", "python"])
def stored(request, tmp_path):
    """The rows in each format that can hold lists and objects. A CSV has them as printed."""

    def store(rows):
        if request.param == "python":
            return as_source(pd.DataFrame(rows), "rows")
        path = tmp_path / f"rows.{request.param}"
        if request.param == "parquet":
            pd.DataFrame(rows).to_parquet(path)
        elif request.param == "csv":
            pd.DataFrame(rows).to_csv(path, index=False)
        elif request.param == "json":
            path.write_text(json.dumps(rows, indent=1))
        else:
            path.write_text("\n".join(map(json.dumps, rows)))
        return str(path)

    return store


def pairs_in(source, negative_columns=(), **table):
    files = FileOptions(train_file=source)
    examples = read_pairs("train", files, TableOptions(**table), negative_columns)
    return [(e.text, e.pair, e.label or e.negatives) for e in examples]


def entities_in(source, labelled=True, names=None, **table):
    found = []
    for example in tagged.read(source, TableOptions(**table), labelled, names):
        spans = tags.entities(example.spans, [word.label for word in example.spans])
        found.append([f"{example.text[start:end]} {label}" for start, end, label in spans])
    return found


def test_each_listed_positive_is_a_pair_with_the_rows_negatives():
    assert pairs_in(str(FAULTS / "positive_lists.jsonl")) == [
        ("reset my password", LINK, (REFUNDS,)),
        ("reset my password", "Passwords can be changed in Settings.", (REFUNDS,)),
        ("where is my parcel", TRACK, (LINK,)),
        ("get my money back", REFUNDS, (TRACK,)),
    ]


def test_dprs_contexts_give_their_texts():
    assert pairs_in(str(FAULTS / "positive_contexts.json")) == [
        ("reset my password", LINK, (REFUNDS,)),
        ("where is my parcel", TRACK, (LINK,)),
        ("get my money back", REFUNDS, (TRACK,)),
    ]


def passages(*texts):
    return [{"docid": f"d{n}", "title": "Help", "text": text} for n, text in enumerate(texts)]


@pytest.mark.parametrize(
    "fields",
    [
        {"pos": ["a", "b"], "neg": ["c"], "pos_scores": [9.5, 8.0], "neg_scores": [0.5]},
        {"positive": ["a", "b"], "negative": ["c"]},
        {"positive_passages": passages("a", "b"), "negative_passages": passages("c")},
    ],
)
def test_positives_and_negatives_in_any_format(stored, fields):
    rows = [{"query_id": n, "query": query, **fields} for n, query in enumerate("qr")]
    assert pairs_in(stored(rows)) == [(q, text, ("c",)) for q in "qr" for text in "ab"]


@pytest.mark.parametrize(
    "judged",
    [
        {"passages": {"is_selected": [0, 1, 0], "passage_text": ["a", "b", "c"]}},
        {"passages": [{"is_selected": int(t == "b"), "passage_text": t} for t in "abc"]},
        {"ctxs": [{"has_answer": t == "b", "text": t} for t in "abc"]},
    ],
)
def test_selected_passages_are_matches_and_the_others_negatives(stored, judged):
    rows = [{"query": query, "answers": ["yes"], **judged} for query in "qr"]
    assert pairs_in(stored(rows)) == [("q", "b", ("a", "c")), ("r", "b", ("a", "c"))]


def test_passages_that_nobody_judged_are_not_taken_for_matches(stored):
    with pytest.raises(UserError, match="--pair_column"):
        pairs_in(stored([{"query": "q", "passages": [{"passage_text": "a"}]}] * 2))


def test_listed_texts_with_listed_scores(stored):
    rows = [{"query": "q", "docs": ["a", "b"], "scores": [0.5, 2.5]}] * 2
    found = pairs_in(stored(rows), pair_column="docs", label_column="scores")
    assert found == [("q", "a", "0.5"), ("q", "b", "2.5")] * 2
    rows[1] = rows[1] | {"scores": [0.5]}
    with pytest.raises(UserError, match=r":[23]: the row lists 2 texts and 1 scores"):
        pairs_in(stored(rows), pair_column="docs", label_column="scores")


def test_many_negatives_are_shared_out_with_the_hard_ones_first(caplog):
    row = {
        "question": "q",
        "positive_ctxs": passages("a", "b"),
        "negative_ctxs": passages(*"0123456789"),
        "hard_negative_ctxs": passages("x", "y"),
    }
    found = pairs_in(as_source([row, row | {"positive_ctxs": []}], "rows"))
    assert found == [("q", "a", tuple("xy012345")), ("q", "b", tuple("6789xy01"))]
    assert "rows: 1 rows list no positive" in caplog.text


def test_a_text_that_only_looks_like_a_list_stays_whole():
    rows = [{"query": "a list", "positive": "['a', 'b']"}, {"query": "a word", "positive": "a"}]
    assert [pair for _, pair, _ in pairs_in(as_source(rows, "rows"))] == ["['a', 'b']", "a"]


def test_ids_are_not_learned_as_passages():
    with pytest.raises(UserError, match="rows:1: the positives are numbers"):
        pairs_in(as_source([{"query": "q", "pos": [17, 4], "neg": [5]}], "rows"))


def test_a_nested_score():
    path = str(FAULTS / "nested_score.json")
    assert [row[2] for row in pairs_in(path, label_column="labels.label")] == ["4.5", "0.2", "3.6"]
    with pytest.raises(UserError, match=r"json:1: .*--label_column=labels\.label"):
        pairs_in(path)
    with pytest.raises(UserError, match=r"no label column 'labels\.lable'"):
        pairs_in(path, label_column="labels.lable")


NESTED = [
    {
        "meta": {"ID": f"r{n}", "size": n + 0.5, "is.new": "yes"},
        "data": {"texts": [f"first {n}", f"second {n}"], "gold": {"name": name}},
        "bad": [{"body": f"wrong {n}"}],
    }
    for n, name in enumerate("ab")
]


def test_a_dotted_name_works_for_every_column(stored):
    source = stored(NESTED)
    columns = {"text_column": "data.texts.0", "pair_column": "data.texts.1"}
    table = TableOptions(
        **columns,
        label_column="Data.gold.name",
        number_columns=["meta.size"],
        keep_columns=["meta.id", "meta.is.new"],
    )
    last = list(read_examples(source, table, None))[1]
    assert (last.text, last.pair, last.label, last.numbers) == ("first 1", "second 1", "b", (1.5,))
    assert last.kept == (("meta.id", "r1"), ("meta.is.new", "yes"))
    assert pairs_in(source, ["bad.body"], **columns)[1] == ("first 1", "second 1", ("wrong 1",))
    assert [e.text for e in read_to_predict(source, TableOptions(), columns)][1] == "first 1"

    found = documents.read_documents(source, TableOptions(text_column="data.texts.0"), "meta.id")
    assert found.cells["text"] == ["first 0", "first 1"]
    assert found.cells[found.id_column] == ["r0", "r1"]


def test_dotted_names_for_the_answers_to_queries(stored):
    rows = [{"query": "q", "hit": {"id": f"d{n}", "grade": n}} for n in range(2)]
    table = TableOptions(label_column="hit.id")
    _, right = documents.read_answered(stored(rows), table, ["id"], "hit.grade")
    assert [example.label for example in right] == ["d1"]


def test_dotted_names_for_a_tagger(stored):
    rows = [{"doc": {"body": "Ada left Oslo", "found": [{"span": [9, 13], "type": "LOC"}]}}] * 2
    found = entities_in(stored(rows), text_column="doc.body", label_column="doc.found")
    assert found == [["Oslo LOC"]] * 2


def test_a_record_that_lacks_a_nested_field_is_named():
    source = as_source([{"text": "a", "y": {"z": 1}}, {"text": "b", "y": {}}], "rows")
    with pytest.raises(UserError, match=r"rows:2: the record has no 'y\.z'"):
        list(read_examples(source, TableOptions(label_column="y.z"), True))


def test_a_span_as_a_pair_of_offsets():
    assert entities_in(str(FAULTS / "span_pairs.json")) == [
        ["青木花子 人名", "京都 地名"],
        ["森太郎 人名", "札幌 地名"],
    ]


@pytest.mark.parametrize(
    "entities",
    [
        [{"name": "京都", "span": [3, 4], "type": "地名"}],  # Its name shows that the end counts.
        [{"offsets": [[3, 5]], "type": "地名"}],
        [{"span": {"start": 3, "end": 5}, "label": "地名"}],
        {"地名": {"京都": [[3, 4]]}},  # CLUENER
    ],
)
def test_other_ways_to_write_a_span(entities):
    source = as_source([{"text": "花子は京都で働く。", "label": entities}], "rows")
    assert entities_in(source) == [["京都 地名"]]


@pytest.mark.parametrize("space", [" \t", "\t"])  # An editor may trim the line's first space.
def test_klues_characters_are_joined_and_its_comments_skipped(tmp_path, space):
    text = (FAULTS / "korean_characters.tsv").read_text().replace(" \t", space)
    path = tmp_path / "train.tsv"
    path.write_text(f"{text}## sample_002\t<부산:LC>행\n부\tB-LC\n산\tI-LC\n행\tO\n")
    assert entities_in(str(path)) == [["하늘 PS", "제주 LC"], ["보람 PS", "울산 LC"], ["부산 LC"]]
    assert entities_in(str(path), column_separator="tab")[2] == ["부산 LC"]
    for labelled in (True, None, False):
        texts = [e.text for e in tagged.read(str(path), TableOptions(), labelled)]
        assert texts == ["하늘은 제주에 갔다", "보람이 울산을 떠났다", "부산행"]


def test_characters_as_lists_with_a_space_inside_an_entity():
    rows = [{"tokens": list("김 하늘은"), "ner_tags": [0, 1, 1, 1, 2]}]
    assert entities_in(as_source(rows, "rows"), names=["B-PS", "I-PS", "O"]) == [["김 하늘 PS"]]


def test_a_sentence_may_start_with_hashes(tmp_path):
    (tmp_path / "a.txt").write_text("## O\nOslo B-LOC\n\n##go O\nAda B-PER\n")
    found = tagged.read(str(tmp_path / "a.txt"), TableOptions(), True)
    assert [example.text for example in found] == ["## Oslo", "##go Ada"]


def test_a_brat_folder():
    folder = str(FAULTS / "brat_folder")
    expected = [["Mira Holt PER", "Port Elm LOC"], ["Oren Vask PER", "Lunde LOC"]]
    assert entities_in(folder) == entities_in(folder, labelled=None) == expected
    texts = [example.text for example in read_examples(folder, TableOptions(), False)]
    assert texts == ["Mira Holt flew to Port Elm.", "Oren Vask stayed in Lunde."]


def brat(folder, text, annotations):
    folder.mkdir(exist_ok=True)
    (folder / "a.txt").write_bytes(text.encode())
    (folder / "a.ann").write_bytes(annotations.encode())
    return str(folder)


@pytest.mark.parametrize("saved_end", ["\n", "\r\n"])
@pytest.mark.parametrize("counted_end", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("saved_mark", "counted_mark"), [("", ""), ("\ufeff", ""), ("\ufeff",) * 2]
)
def test_brats_offsets_under_any_line_ends(
    tmp_path, saved_end, counted_end, saved_mark, counted_mark
):
    text = "Ada left.\n\nShe is in Oslo.\n"
    counted = counted_mark + text.replace("\n", counted_end)
    lines = [
        f"T{n}\t{label} {counted.index(name)} {counted.index(name) + len(name)}\t{name}"
        for n, (name, label) in enumerate([("Ada", "PER"), ("Oslo", "LOC")], 1)
    ]
    lines += [
        "R1\tIn Arg1:T1 Arg2:T2\t",
        "A1\tSure T1",
        "#1\tAnnotatorNotes T1\tok",
        "*\tSame T1 T2",
    ]
    folder = brat(tmp_path, saved_mark + text.replace("\n", saved_end), saved_end.join(lines))
    assert entities_in(folder) == [["Ada PER", "Oslo LOC"]]


def test_brats_entities_in_parts(tmp_path, caplog):
    annotations = "T1\tBODY 0 4;15 19\tleft lung\nT2\tBODY 9 19\tright lung\n"
    annotations += "T3\tLOC 23 27;28 31\tPort Elm\n"
    folder = brat(tmp_path, "left and right lung in Port\nElm", annotations)
    assert entities_in(folder) == [["left BODY", "right lung BODY", "Port\nElm LOC"]]
    assert "a.ann: an entity is in several parts" in caplog.text
    assert "has 1 such" in caplog.text


def test_brats_subfolders_are_no_classes_and_unannotated_texts_are_left_out(tmp_path, caplog):
    brat(tmp_path / "one", "Ada left.", "T1\tPER 0 3\tAda\n")
    brat(tmp_path / "two", "Nobody left.", "")
    (tmp_path / "two/b.txt").write_text("Bo left.")
    (tmp_path / "annotation.conf").write_text("[entities]\nPER\n")
    assert task_of(open_source(str(tmp_path)), TableOptions(), {}) == "tagger"
    assert entities_in(str(tmp_path)) == [["Ada PER"], []]
    assert caplog.text.count("1 of 3 texts") == 1


@pytest.mark.parametrize(
    ("annotations", "message"),
    [
        ("T1\tPER 0 3\tAda\nT2\tPER four\tAda\n", r"a\.ann:2: expected an entity"),
        ("T1\tPER 4 7\tAda\n", r"a\.ann: offsets 4 to 7 cover 'lef'"),
        ("T1\tPER 0 3\tAda\nT2\tACT 0 8\tAda left\n", r"a\.ann: entities overlap.*--skip_labels"),
    ],
)
def test_a_fault_in_brats_annotations_names_their_file(tmp_path, annotations, message):
    with pytest.raises(UserError, match=message):
        entities_in(brat(tmp_path, "Ada left.", annotations))
