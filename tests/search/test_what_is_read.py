"""Search says what it does not read. The files in data/faults are model-written."""

import json
import shutil

import numpy as np
import pytest

import bert_tf
from bert_tf import UserError
from bert_tf.checkpoints import default_models
from bert_tf.checkpoints.huggingface import sentence_models
from tests.support import ROOT, run

FAULTS = ROOT / "tests/data/faults"
THAI = FAULTS / "thai_faq.csv"
LONG = "the red kettle " * 60


@pytest.fixture(scope="module")
def index(pretrained):
    return bert_tf.build_index({"id": ["a", "b"], "text": ["the kettle", "Ada lifted"]}, pretrained)


ASKED = {"query": ["the kettle"] * 2, "id": ["a", "b"]}


@pytest.mark.parametrize(
    ("judged", "options"),
    [
        ({"score": [0, 1]}, {}),
        ({"Relevance": [0, 2]}, {}),
        ({"label": [0, 1]}, {}),
        ({"relevant": [False, True]}, {}),
        ({"ok": ["no", "yes"]}, {"relevance_column": "ok"}),
    ],
)
def test_an_answer_that_is_judged_wrong_is_no_match(index, judged, options):
    scores = index.evaluate(ASKED | judged, **options)
    assert (scores["recall_at_1"], scores["mrr_at_10"]) == (0, 0.5)
    assert (
        index.evaluate(ASKED | judged, relevance_column="none", label_column="id")["mrr_at_10"] == 1
    )


@pytest.mark.parametrize("judged", [{"ok": [0, 1]}, {"score": [0.1, 0.9]}, {"score": [0, 0]}])
def test_a_column_that_may_judge_is_asked_about(index, judged):
    with pytest.raises(UserError, match="--relevance_column"):
        index.evaluate(ASKED | judged)


def test_a_model_that_cannot_read_the_texts_stops(index, pretrained, tmp_path):
    training = {"init_checkpoint": pretrained, "output_dir": tmp_path / "run"}
    (pairs := tmp_path / "pairs.csv").write_text("text_a,text_b\nขอเงิน,ลืม\nพัสดุ,ไหน\n")
    (rows := tmp_path / "rows.csv").write_text("text,label\nขอเงิน,a\nพัสดุ,b\n")
    for attempt in (
        lambda: run("search", init_checkpoint=pretrained, input_file=THAI, query="red"),
        lambda: run("search", init_checkpoint=pretrained, pairs_file=pairs),
        lambda: run("run_embedder", train_file=pairs, **training),
        lambda: run("run_classifier", train_file=rows, **training),
        lambda: bert_tf.embed(["ขอเงิน"], pretrained),
        lambda: index.search(["ขอเงิน"]),
        lambda: index.add([{"id": "c", "text": "ขอเงิน"}]),
    ):
        with pytest.raises(UserError, match=r"cannot read 100% of the letters"):
            attempt()


@pytest.mark.parametrize(
    ("text", "model"), [("ขอเงินคืน", "other"), ("Where is my parcel?", "english")]
)
def test_the_default_model_follows_the_language(text, model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for language, name in (("en", "english"), ("", "other")):
        monkeypatch.setitem(
            default_models.FOR_VECTORS, language, default_models.DefaultModels(f"./{name}", "")
        )
    (path := tmp_path / "a.csv").write_text(f"text_a,text_b\n{text},{text}\n")
    for attempt in (
        lambda: run("search", input_file=path, query="a"),
        lambda: run("search", pairs_file=path),
        lambda: run("run_embedder", train_file=path, output_dir="run"),
        lambda: bert_tf.build_index([text]),
    ):
        with pytest.raises(UserError, match=f"./{model}"):  # There is no such folder.
            attempt()


def test_embed_never_changes_its_model_since_calls_are_compared():
    with pytest.raises(UserError, match=r"not English.*Pass model='.*multilingual"):
        bert_tf.embed(["ขอเงินคืน"])


def test_long_texts_are_counted(index, pretrained, tmp_path, caplog):
    model = shutil.copytree(ROOT / "tests/data/release_1/regression", tmp_path / "model")
    stored = json.loads((model / "bert_tf.json").read_text())
    stored["task"]["takes_pairs"] = True
    (model / "bert_tf.json").write_text(json.dumps(stored))
    index.search(["red"], reranker=model)
    assert " cut " not in caplog.text
    index.search(["red", LONG, "old"], reranker=model)
    assert "1 of 3 queries are cut" in caplog.text
    assert "2 of 6 pairs of a query and a hit are cut" in caplog.text
    bert_tf.embed([LONG, LONG, "red"], pretrained)
    assert "2 of 3 texts are cut" in caplog.text
    (path := tmp_path / "a.csv").write_text(f"text_a,text_b,label\nred,{LONG},0\nold,red,2\n")
    run("search", init_checkpoint=pretrained, pairs_file=path)
    assert "1 of 4 texts are cut" in caplog.text
    assert "may name classes" in caplog.text
    assert "spearman" not in caplog.text


@pytest.mark.parametrize("marker", ["config_setfit.json", "model_head.pkl"])
def test_a_setfit_model_gives_no_answers_but_is_an_encoder(pretrained, tmp_path, marker):
    folder = tmp_path / "setfit"
    run("export", model_dir=pretrained, export_dir=folder, format="huggingface")
    sentence_models.write(str(folder), {"pooling": "max", "max_seq_length": 16}, 32, {})
    expected = bert_tf.embed(["the red kettle"], folder)
    (folder / marker).write_text("{}")
    with pytest.raises(UserError, match="SetFit's head is not read"):
        bert_tf.load(folder)
    with pytest.raises(UserError, match="SetFit's head is not read"):
        run("export", model_dir=folder, export_dir=tmp_path / "served")
    np.testing.assert_array_equal(bert_tf.embed(["the red kettle"], folder), expected)
