import itertools
import json
import os
import shutil

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

import bert_tf
from bert_tf import Index, UserError, storage
from bert_tf.search import passages, store
from bert_tf.search.embedder import Embedder
from bert_tf.search.options import RankingOptions
from bert_tf.search.routes import search_routes
from bert_tf.server.options import ServerOptions
from bert_tf.text.windows import join, model_inputs, pad, stack
from tests.serving import serving
from tests.support import ROOT, assert_same_answers, run

FAQ = ROOT / "tests/data/faults/faq.csv"
RELEASE = ROOT / "tests/data/release_1"
PARCEL = {"id": "F2", "answer": "Open Orders and choose Track."}
NEW = "answer,ID,question\nAsk Ada.,F2,Who lifted the kettle?\nRed.,F6,What colour is it?\n"


@pytest.fixture(scope="module")
def built(pretrained, tmp_path_factory):
    """Made with a model that is gone since."""
    scratch = tmp_path_factory.mktemp("index")
    model = shutil.copytree(pretrained, scratch / "model")
    run(
        "search", init_checkpoint=model, input_file=FAQ, id_column="id", index_dir=scratch / "index"
    )
    shutil.rmtree(model)
    return scratch / "index"


@pytest.fixture
def folder(built, tmp_path):
    return shutil.copytree(built, tmp_path / "copy")


@pytest.fixture
def faq(pretrained):
    return bert_tf.build_index(FAQ, pretrained)


def files_in(folder):
    paths = (
        path for path in folder.rglob("*") if path.is_file() and path.parent.name != ".bert_tf"
    )
    return {path: path.read_bytes() for path in paths}


def printed(capsys):
    header, *rows = (line.split("\t") for line in capsys.readouterr().out.splitlines())
    return [dict(zip(header, row, strict=True)) for row in rows]


def test_a_copied_index_gives_hits_with_their_columns(folder, capsys):
    run("search", index_dir=folder, query="where is my parcel?", top_k=1)
    (hit,) = printed(capsys)
    assert list(hit)[:4] == ["score", "row", "text", "query"]
    assert float(hit["score"]) == pytest.approx(1)
    assert hit.items() >= {"row": "1", "text": "Where is my parcel?", **PARCEL}.items()
    assert "/" not in json.loads((folder / "index.json").read_text())["name"]


def test_a_change_embeds_only_new_texts_and_equals_a_new_index(
    folder, pretrained, tmp_path, monkeypatch
):
    (new := tmp_path / "new.csv").write_text(NEW + "Later.,F4,Can I change my address?\n")
    seen, embed = [], Embedder.__call__
    monkeypatch.setattr(
        Embedder, "__call__", lambda e, texts: seen.extend(texts) or embed(e, texts)
    )
    run("search", index_dir=folder, add_file=new, remove="F1,F5")
    assert seen == ["Who lifted the kettle?", "What colour is it?"]
    assert len(list(folder.glob("data-*"))) == 1

    rows = [pd.read_csv(FAQ)[2:3], pd.read_csv(new).rename(columns={"ID": "id"})]
    expected = bert_tf.build_index(pd.concat(rows), pretrained).search(["the red kettle"], 9)[0]
    found = Index.open(folder).search(["the red kettle"], 9)[0]
    assert {hit["id"]: hit.pop("row") for hit in found} == {"F2": 1, "F3": 2, "F4": 3, "F6": 5}
    assert_same_answers(found, [{n: v for n, v in hit.items() if n != "row"} for hit in expected])


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        (NEW + "x,F6,y\n", {}, "new.csv:4: the id 'F6' is also that of line 3"),
        (NEW + "x, ,y\n", {}, "new.csv:4: the id is empty"),
        ("id,question\nF7,Why?\n", {}, "lacks the column 'answer'"),
        ("question,answer\nWhy?,So.\n", {}, "no column 'id'"),
        (NEW, {"id_column": "answer"}, "goes by id"),
        (NEW, {"remove": "F1,F9"}, "no id 'F9'"),
        (NEW, {"init_checkpoint": RELEASE / "single"}, "made with other weights"),
    ],
)
def test_a_bad_change_leaves_the_index_as_it_was(folder, tmp_path, text, flags, message):
    (new := tmp_path / "new.csv").write_text(text)
    before = files_in(folder)
    with pytest.raises(UserError, match=message):
        run("search", index_dir=folder, add_file=new, **flags)
    assert files_in(folder) == before


def test_damage_to_any_file_is_found(folder):
    for path, whole in files_in(folder).items():
        middle = whole.index(b'"next_row": ') + 12 if path.name == "index.json" else len(whole) // 2
        flipped = whole[:middle] + bytes([whole[middle] ^ 1]) + whole[middle + 1 :]
        for damaged in (flipped, whole[:middle], b""):
            path.write_bytes(damaged)
            with pytest.raises(UserError, match=f"{path.name} is missing or damaged"):
                Index.open(folder)
        path.write_bytes(whole)
    assert len(Index.open(folder)) == 5


@pytest.mark.parametrize("version", [1, 2])
def test_a_kill_at_any_moment_leaves_the_old_index_or_the_new(
    built, version, tmp_path, monkeypatch
):
    """The folder is copied before and after each change to it, as a kill would leave it."""
    monkeypatch.chdir(RELEASE)
    folder = shutil.copytree(built if version == 2 else RELEASE / "index", tmp_path / "index")
    index, moments = Index.open(folder), []

    def watched(change):
        def copying(*arguments):
            moments.append(shutil.copytree(folder, tmp_path / str(len(moments))))
            return change(*arguments)

        return copying

    old = len(index)
    index.remove(["F1" if version == 2 else 0])
    with monkeypatch.context() as patch:
        patch.setattr(storage, "rename", watched(storage.rename))
        patch.setattr(storage, "remove", watched(storage.remove))
        index.save()
    sizes = [len(store.read(str(moment))[1].rows) for moment in (*moments, folder)]
    assert [size for size, _ in itertools.groupby(sizes)] == [old, old - 1]

    again = Index.open(killed := moments[sizes.index(old - 1) - 1])
    again.remove(["F2" if version == 2 else 1])
    again.save()
    assert {name.split("-")[0] for name in os.listdir(killed)} - {".bert_tf"} == {
        "data",
        "encoder",
        "index.json",
    }


def test_the_later_of_two_writers_is_told(folder):
    first, second = Index.open(folder), Index.open(folder)
    first.remove(["F1"])
    second.remove(["F2"])
    first.save()
    with pytest.raises(UserError, match="changed after it was opened"):
        second.save(folder)


def test_a_table_keeps_its_names_in_a_bucket(pretrained):
    table = {
        "Key": [7, 8],
        "Body": ["red \ud83d", "old"],
        "score": [None, "=1"],
        "Text": ["a", "b"],
    }
    index = bert_tf.build_index(table, pretrained, id_column="key", text_column="Body")
    index.save("ram://search/index")
    index.remove([7])
    index.add([{"Key": 9, "Body": "shiny", "score": 3, "Text": "c", "Note": "new"}])
    index.save()
    ((hit,),) = Index.open("ram://search/index").search(["old"], 1)
    cells = {"Key": "8", "input_score": "=1", "input_text": "b", "Note": ""}
    assert hit == {"score": pytest.approx(1), "row": 1, "text": "old", **cells}


def test_an_emptied_index_finds_nothing_and_fills_again(pretrained, tmp_path):
    index = bert_tf.build_index(["red", "old"], pretrained)
    index.remove([0, 1])
    index.save(tmp_path / "index")
    index = Index.open(tmp_path / "index")
    assert (index.search(["red"], keywords=True), index.duplicates()) == ([[]], [])
    index.add(["shiny"])
    assert index.search(["red"])[0][0]["row"] == 2


def test_a_long_row_is_found_once_by_its_best_passage(pretrained):
    before, clue = "Émile lifted the basket. " * 40, "the red violin " * 45
    rows = ["the ladder", before + clue + before, before, "the kettle"]
    hits = bert_tf.build_index(rows, pretrained).search([clue], 4)[0]
    assert sorted(hit["row"] for hit in hits) == [0, 1, 2, 3]
    passage = hits[0]["text"][hits[0]["start"] : hits[0]["end"]]
    assert (hits[0]["row"], "Émile" in passage) == (1, False)
    assert hits[0]["score"] == pytest.approx(np.dot(*bert_tf.embed([clue, passage], pretrained)))


@settings(max_examples=60)
@given(
    st.lists(st.sampled_from(["the ", "lifted ", "Émile, ", "北京", "\n", "😀 ", "kettle.", " "])),
    st.integers(8, 20),
)
def test_passages_fit_the_model_and_leave_nothing_out(micro_tokenizer, words, room):
    text = "".join(words * 5)
    spans = passages.cut(text, micro_tokenizer, room)
    assert (spans[0][0], spans[-1][1]) == (0, len(text))
    assert all(len(micro_tokenizer.encode(text[start:end])) <= room for start, end in spans)
    assert all(a < c <= b < d for (a, b), (c, d) in itertools.pairwise(spans))


def test_keywords_find_a_code_in_any_column(pretrained):
    rows = [{"text": "the red kettle", "sku": f"ZX-{4400 + n}"} for n in range(30)]
    index = bert_tf.build_index(rows, pretrained)
    assert index.search(["kettle zx4417"], 1)[0][0]["sku"] != "ZX-4417"
    ((hit,), (unknown,)) = index.search(["kettle zx4417", "北京"], 1, keywords=True)
    assert (hit["sku"], hit["score"]) == ("ZX-4417", pytest.approx((2 * hit["cosine"] + 1) / 3))
    assert unknown["score"] == pytest.approx(2 * unknown["cosine"] / 3)


def test_a_reranker_reorders_the_best_hits(faq, pretrained, tmp_path):
    model = shutil.copytree(RELEASE / "regression", tmp_path / "model")
    with pytest.raises(UserError, match="does not score pairs"):
        faq.search(["a"], reranker=RELEASE / "tagger")
    stored = json.loads((model / "bert_tf.json").read_text())
    stored["task"]["takes_pairs"] = True
    (model / "bert_tf.json").write_text(json.dumps(stored))
    near = [hit["text"] for hit in faq.search(["the red parcel"], 4)[0]]
    scores = [a["score"] for a in bert_tf.load(model).predict(["the red parcel"] * 4, near)]
    hits = faq.search(["the red parcel"], 3, reranker=model, rerank_depth=4)[0]
    expected = sorted(zip(scores, near, strict=True), reverse=True)[:3]
    assert [text for _, text in expected] != near[:3]
    assert [(h["score"], h["text"]) for h in hits] == [(pytest.approx(s), t) for s, t in expected]


def test_known_answers_score_the_search(faq):
    query = "Where is my parcel?"
    third = faq.search([query])[0][2]
    for column, answers in {
        "answer_id": ["F1", third["id"]],
        "answer": ["Use the Forgot password link on the sign-in page.", third["answer"]],
    }.items():
        asked = {"id": ["F5", "F4"], "query": ["How do I reset my password?", query]}
        scores = faq.evaluate(asked | {column: answers})
        assert list(scores.values()) == pytest.approx([1 / 2, 1, (1 + 1 / 3) / 2, (1 + 1 / 2) / 2])
    with pytest.raises(UserError, match="queries:2: no row of the index has the id 'F9'"):
        faq.evaluate({"query": ["a", "b"], "id": ["F1", "F9"]})


def test_one_file_of_queries_gives_hits_or_scores(folder, tmp_path, capsys):
    (asked := tmp_path / "asked.csv").write_text("query,answer_id\nWhere is my parcel?,F2\n")
    run("search", index_dir=folder, query_file=asked, top_k=1)
    assert [hit["id"] for hit in printed(capsys)] == ["F2"]
    run("search", index_dir=folder, query_file=asked, do_eval=True)
    assert capsys.readouterr().out.startswith("recall_at_1 = 1.0000\n")
    for flags, message in (
        ({"query_file": asked, "offsets": "utf8"}, "--offsets is for a tagger"),
        ({"query": "a", "do_eval": True}, "--do_eval scores the queries of --query_file"),
        ({"query_file": asked, "do_eval": True, "top_k": 3}, "--top_k counts the hits"),
        ({"query_file": asked, "relevance_column": "ok"}, "Add --do_eval"),
    ):
        with pytest.raises(UserError, match=message):
            run("search", index_dir=folder, **flags)


def test_a_reranker_of_an_older_release_is_traced_or_warned_of(faq, tmp_path, caplog):
    model = shutil.copytree(RELEASE / "regression", tmp_path / "model")
    stored = json.loads((model / "bert_tf.json").read_text())
    stored["task"]["takes_pairs"] = True
    (model / "bert_tf.json").write_text(json.dumps(stored))
    asked = {"query": ["the red kettle", "the old ladder"], "answer_id": ["F2", "F1"]}
    faq.evaluate(asked)
    assert "earlier bert-tf" not in caplog.text
    faq.evaluate(asked, reranker=model)
    assert "comes from an earlier bert-tf" in caplog.text

    tokenizer = bert_tf.load_tokenizer(model)
    texts = map(tokenizer.encode, ("the red kettle", "Where is my parcel?"))
    window = join(*texts, tokenizer.vocabulary)
    record = tf.train.Example()
    for name, values in (pad(model_inputs(stack([[window]]))) | {"label_ids": [[0]]}).items():
        record.features.feature[name].int64_list.value.extend(values[0])
    with tf.io.TFRecordWriter(str(model / "train.tf_record")) as writer:
        writer.write(record.SerializeToString())
    faq.evaluate(asked, reranker=f"{model}/")  # Under another name, it is opened again.
    assert "1 of 2 rows are also training rows" in caplog.text


def test_an_index_holds_an_onnx_export_as_it_was(pretrained, tmp_path):
    export = tmp_path / "export"
    run("export", model_dir=pretrained, export_dir=export, format="onnx")
    index = bert_tf.build_index(FAQ, export)
    index.save(tmp_path / "index")
    run("search", index_dir=tmp_path / "index", remove="F1", init_checkpoint=export)
    (held,) = (tmp_path / "index").glob("encoder-*/model.onnx")
    assert held.read_bytes() == (export / "1/model.onnx").read_bytes()
    for model, options, message in (
        (export, {"pooling": "max"}, "exported with --pooling=mean"),
        (RELEASE / "onnx", {}, "gives no sentence vectors"),
    ):
        with pytest.raises(UserError, match=message):
            bert_tf.build_index(FAQ, model, **options)

    (export / "1/model.onnx").write_bytes(b"another")
    with pytest.raises(UserError, match="has changed since it was opened"):
        index.save(tmp_path / "second")
    shutil.rmtree(export)
    assert Index.open(tmp_path / "index").search(["where is my parcel?"], 1)[0][0]["id"] == "F2"


@pytest.mark.slow
def test_a_saved_model_reranks_too(faq, tmp_path):
    model = shutil.copytree(RELEASE / "regression", tmp_path / "model")
    stored = json.loads((model / "bert_tf.json").read_text())
    stored["task"]["takes_pairs"] = True
    (model / "bert_tf.json").write_text(json.dumps(stored))
    run("export", model_dir=model, export_dir=tmp_path / "served")
    found, expected = (faq.search(["red"], reranker=m) for m in (tmp_path / "served", model))
    assert_same_answers(found, expected)


def test_duplicates_are_listed_in_pairs(faq, capsys, tmp_path):
    faq.add([{"id": "F9", "question": "WHERE is my  parcel?", "answer": ""}])
    faq.save(tmp_path / "index")
    run("search", index_dir=tmp_path / "index", duplicates=True, min_score=1)
    (pair,) = printed(capsys)
    assert (pair["first_id"], pair["second_id"]) == ("F2", "F9")


@pytest.fixture
def server(folder):
    routes = search_routes(str(folder), RankingOptions(keywords=True), ServerOptions())
    with serving(routes=routes) as server:
        yield server


def test_the_server_searches_and_follows_the_folder(folder, server, caplog):
    def best():
        asked = {"queries": ["Where is my parcel?"], "top_k": 1}
        return server.ask("/v1/search", asked).json["results"][0][0]

    assert best().items() >= PARCEL.items()
    for body in ({"query": "a"}, {"queries": "a"}, {"queries": []}, {"queries": ["a"], "top_k": 0}):
        assert server.ask("/v1/search", body).status == 400
    run("search", index_dir=folder, remove="F2")
    assert server.ask("/v1/search").json == {"rows": 4, "columns": [*PARCEL], "id_column": "id"}
    (folder / "index.json").write_text("{")
    assert best()["id"] != "F2"
    assert (caplog.text.count("Loading"), "Still serving" in caplog.text) == (0, True)
