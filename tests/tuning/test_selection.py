"""`train` on few rows, with the micro model."""

import contextlib
import csv
import itertools
import json
import re
import shlex
import shutil
from unittest import mock

import numpy as np
import pytest

import bert_tf
from bert_tf import UserError, progress
from bert_tf.checkpoints import default_models
from bert_tf.checkpoints.metadata import Metadata
from bert_tf.commands import main
from bert_tf.quiet import without_log
from bert_tf.runtime import capacity, peak
from bert_tf.runtime.devices import Devices
from bert_tf.tuning import allowance, folds
from tests.support import assert_same_answers, assert_same_tensors, run, scores_in, tensors_in

PEOPLE, WORDS = ("Ada", "Boris", "Chen", "Dana"), ("red", "old", "shiny")
THINGS = "lantern", "basket", "ladder", "kettle", "violin", "compass"
OFF_TOPIC = ["北京", "? ? ?", "1 2 3 4", "Who ?", "好 好"]


def rows_of(people=PEOPLE, words=WORDS):
    return [(f"{p} lifted the {w} {t}.", w) for w in words for p in people for t in THINGS]


def write(path, rows, header=("text", "label")):
    with open(path, "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *rows])
    return path


def json_in(folder, name):
    return json.loads((folder / name).read_text())


@pytest.fixture(scope="module")
def flags(pretrained, tmp_path_factory):
    folder = tmp_path_factory.mktemp("rows")
    unlabelled = [row[:1] for row in rows_of(["Ada", "Émile"])] + [[t] for t in OFF_TOPIC]
    test = rows_of(["Hana"]) + [(text, "Other") for text in OFF_TOPIC]
    return {
        "init_checkpoint": pretrained,
        "method": "frozen",
        "train_file": write(folder / "train.csv", rows_of()),
        "test_file": write(folder / "test.csv", test),
        "unlabelled_file": write(folder / "new.csv", unlabelled, ["text"]),
        "none_label": "other",
    }


@pytest.fixture(scope="module")
def searched(flags, tmp_path_factory):
    folder = tmp_path_factory.mktemp("models") / "searched"
    run("train", output_dir=folder, **flags)
    return folder


def test_the_winner_learns_all_rows_and_is_scored_in_the_folds(searched):
    results = json_in(searched, "results.json")
    crossed = results["scores"]["cross_validation"]
    assert results["provenance"]["data"]["train"]["rows"] == crossed["rows"] == 72
    assert crossed["accuracy"] == pytest.approx(scores_in(searched)["eval_accuracy"])
    assert crossed["accuracy"] > 0.7
    assert sum(one["is_chosen"] for one in results["candidates"]) == 1
    assert (
        bert_tf.load(searched)
        .learned.among([bert_tf.Example(text) for text, _ in rows_of()], lambda row: [row.text])
        .all()
    )
    assert not (searched / "candidate").exists()


def test_the_report_is_about_the_test_rows_and_shows_the_candidates(searched):
    page = (searched / "report.html").read_text()
    assert re.search(r"labels \d+ of 23 rows .* correctly.*These are the test rows", page, re.S)
    assert "On the same 23 held-out rows." in page
    assert "frozen, with a linear head" in page
    assert "<strong>Chosen:</strong>" in page
    test = json_in(searched, "results.json")["scores"]["test"]
    assert test["none_rejected"] == test["by_class"]["other"]["recall"] == 1
    assert test["by_class"]["other"]["support"] == 5


def test_the_rows_to_label_are_new_and_on_topic(searched):
    with open(searched / "to_label.csv", encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert list(rows[0]) == ["text", "label", "suggested", "line"]
    assert len(rows) > 5
    assert all(row["text"].startswith("Émile") and not row["label"] for row in rows)


def test_the_same_command_searches_no_more_and_changes_nothing(
    searched, flags, tmp_path, monkeypatch
):
    again = shutil.copytree(searched, tmp_path / "again")
    monkeypatch.delattr(folds, "answer")
    run("train", output_dir=again, **flags)
    assert Metadata.read(str(again)) == Metadata.read(str(searched))
    assert scores_in(again) == scores_in(searched)
    with pytest.raises(UserError, match=r"another --time_budget.*--overwrite"):
        run("train", output_dir=again, time_budget="1h", **flags)
    fewer = write(tmp_path / "fewer.csv", rows_of()[1:])
    with pytest.raises(UserError, match="with other data"):
        run("train", output_dir=again, **flags | {"train_file": fewer})


def test_the_printed_command_gives_the_same_model(searched, tmp_path, flags):
    command = json_in(searched, "results.json")["provenance"]["command"]
    assert str(searched.parent) not in command
    paths = [f"--{name}={value}" for name, value in flags.items()]
    assert main.run([*shlex.split(command)[1:], *paths, f"--output_dir={tmp_path}"]) == 0
    assert_same_tensors(tensors_in(tmp_path), tensors_in(searched), 1e-5)
    assert Metadata.read(str(tmp_path)).task == Metadata.read(str(searched)).task


@pytest.mark.parametrize(
    "form",
    [
        {"format": "onnx"},
        {"format": "release"},
        pytest.param({}, marks=pytest.mark.slow),
        pytest.param({"text_ops": False}, marks=pytest.mark.slow),
    ],
)
def test_an_export_answers_alike_knows_its_origin_and_holds_no_text(searched, tmp_path, form):
    run("export", model_dir=searched, export_dir=tmp_path / "out", **form)
    texts = ["Hana lifted the red kettle.", *OFF_TOPIC]
    export, model = bert_tf.load(tmp_path / "out"), bert_tf.load(searched)
    assert_same_answers(export.predict(texts), model.predict(texts))
    assert [answer["in_scope"] for answer in export.predict(texts)] == [True] + [False] * 5
    assert export.provenance == json_in(searched, "results.json")["provenance"]
    files = (path for path in (tmp_path / "out").rglob("*") if path.is_file())
    assert not any(b"lifted the" in path.read_bytes() for path in files)


def test_a_trained_model_takes_a_label_for_none_later(flags, tmp_path):
    plain = {name: flags[name] for name in ("init_checkpoint", "method", "train_file")}
    run("train", output_dir=tmp_path, **plain)
    (answer,) = bert_tf.load(tmp_path).predict(["北京"])
    assert (answer["label"] in WORDS, answer["in_scope"]) == (True, False)
    assert bert_tf.load(tmp_path, none_label="none").predict(["北京"])[0]["label"] == "none"
    with pytest.raises(UserError, match=r"test.csv:20: label 'Other' .* name it in --none_label"):
        run("run_classifier", output_dir=tmp_path, dev_file=flags["test_file"])
    scored = {"dev_file": flags["test_file"], "none_label": "other", "calibrate": True}
    run("run_classifier", output_dir=tmp_path, **scored)
    assert scores_in(tmp_path)["eval_none_rejected"] == 1
    assert bert_tf.load(tmp_path).predict(["北京"])[0]["label"] == "other"


@pytest.mark.parametrize("more", [{}, {"none_label": "other"}, {"dev_fraction": 0.3}])
def test_a_few_rows_of_a_new_class_leave_the_calibration_as_it_was(searched, tmp_path, more):
    new = [(f"Where is the {thing}?", "question") for thing in THINGS]
    rows = write(tmp_path / "rows.csv", rows_of() + new)
    folder = tmp_path / "run"
    run(
        "train",
        train_file=rows,
        init_checkpoint=searched,
        method="frozen",
        output_dir=folder,
        **more,
    )
    before, after = bert_tf.load(searched), bert_tf.load(folder)
    assert after.task.temperature == before.task.temperature
    assert after.task.scope.bias == before.task.scope.bias
    texts = ["北京", new[0][0], "Hana lifted the red kettle."]
    assert [answer["label"] for answer in after.predict(texts)] == ["other", "question", "red"]
    assert after.predict(texts)[0].keys() == before.predict(texts)[0].keys()


@pytest.mark.parametrize(("column", "fault"), [(None, "no text column"), ("0", "such as ids")])
def test_an_unlabelled_file_with_other_columns_is_refused(flags, tmp_path, column, fault):
    rows = write(tmp_path / "new.csv", enumerate(OFF_TOPIC), ["id", "Message"])
    with pytest.raises(UserError, match=f"{fault}.*name this file's column text"):
        run(
            "train",
            **flags | {"unlabelled_file": rows, "text_column": column},
            output_dir=tmp_path / "run",
        )


def test_the_labels_alone_give_a_first_model(pretrained, tmp_path):
    run("train", init_checkpoint=pretrained, labels="red_kettle,OldLadder", output_dir=tmp_path)
    answers = bert_tf.load(tmp_path).predict(["red kettle", "old ladder"])
    assert [answer["label"] for answer in answers] == ["red_kettle", "OldLadder"]
    with pytest.raises(UserError, match="'0' says nothing"):
        run("train", labels="0,1", output_dir=tmp_path / "numbers")


def test_a_model_that_cannot_be_had_or_afforded_is_passed_over(
    pretrained, undropped, tmp_path, monkeypatch
):
    models = {str(pretrained): 1.0, str(tmp_path / "gone"): 0.1, str(undropped): 0.1}
    monkeypatch.setattr(default_models, "FOR_FEW_TEXTS", {"": models})
    monkeypatch.setattr(capacity, "training_seconds", lambda *_: 3000)
    noisy = [(text, "ab"[number % 5 % 2]) for number, (text, _) in enumerate(rows_of())]
    rows = write(tmp_path / "rows.csv", noisy)
    run("train", train_file=rows, method="frozen", output_dir=tmp_path / "run")
    *_, gone, slow = json_in(tmp_path / "run", "candidates.json")["candidates"]
    assert gone["note"].startswith("Not tried:")
    assert re.fullmatch(r"Not tried: it needs about --time_budget=6\dm.", slow["note"])


def test_work_that_is_only_tried_leaves_no_lines(capsys):
    for context in (without_log(), contextlib.nullcontext()):
        with context, progress.bar("Training", 2, "steps") as bar:
            bar.update(2)
    assert capsys.readouterr().err.count("2 of 2 steps") == 1


def test_only_a_typed_budget_looks_at_the_clock(monkeypatch):
    hours = itertools.count(0, 3600)  # A very busy machine.
    monkeypatch.setattr(allowance, "time", mock.Mock(monotonic=lambda: next(hours)))
    monkeypatch.setattr(peak, "operations_a_second", lambda _: 1e6)
    config = bert_tf.BertConfig(30522)
    usual, typed = allowance.Allowance(None, 200), allowance.Allowance("5m", 200)
    usual.count(100)
    assert (usual.left, typed.left) == (200, 300 - 3600)
    assert usual.to_read(config, 1000, Devices()) < 5 < 1e5 < typed.to_read(config, 1000, Devices())


def test_the_only_row_of_a_class_is_never_held_out_and_overwriting_starts_afresh(
    searched, pretrained, tmp_path
):
    folder = shutil.copytree(searched, tmp_path / "run")
    rows = write(tmp_path / "rows.csv", [*rows_of(), ("Who?", "question")])
    given = {"init_checkpoint": pretrained, "method": "frozen", "overwrite": True}
    run("train", train_file=rows, output_dir=folder, **given)
    results = json_in(folder, "results.json")
    assert results["scores"].keys() == {"cross_validation"}
    assert results["scores"]["cross_validation"]["rows"] == 72
    assert bert_tf.load(folder).predict(["Who?"])[0]["label"] == "question"
    assert (folder / "candidates.json").exists()
    assert not (folder / "to_label.csv").exists()


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ({"learning_rate": 1e-3}, "--learning_rate is for training steps"),
        ({"method": "fine_tuning", "time_budget": "5m"}, "--time_budget.*--method=fine_tuning"),
        ({"method": None, "num_train_epochs": 2, "time_budget": "5m"}, "--num_train_epochs"),
        ({"method": "fine_tuning", "head_penalty": 1}, "--head_penalty is for a fitted head"),
        ({"self_training": True, "unlabelled_file": None}, "needs an --unlabelled_file"),
        ({"label_type": "multi"}, "--none_label is for rows with one class"),
        ({"prompt": "{text} [MASK]"}, "--none_label does not go with --prompt"),
        ({"dev_fraction": 0}, "--none_label needs dev rows"),
        ({"time_budget": "soon"}, "no length of time"),
    ],
)
def test_flags_that_contradict_each_other_are_refused(flags, tmp_path, more, message):
    with pytest.raises(UserError, match=message):
        run("train", output_dir=tmp_path / "run", **flags | more)
    assert not list(tmp_path.rglob("*.json"))


def test_someones_results_file_stops_the_search_before_it_begins(flags, tmp_path, monkeypatch):
    (tmp_path / "results.json").write_text("mine")
    monkeypatch.delattr(folds, "answer")
    with pytest.raises(UserError, match=r"results\.json was not written by bert-tf"):
        run("train", output_dir=tmp_path, **flags)


@pytest.mark.slow
def test_fine_tuning_wins_where_the_vectors_lack_the_answer_and_is_not_trained_again(
    pretrained, tmp_path, caplog
):
    pairs = [
        (text, f"the {word}", int(word == label)) for text, label in rows_of() for word in WORDS[:2]
    ]
    pairs = [(a, b, int(("red" in a) != ("Ada" in a or "Chen" in a))) for a, b, _ in pairs]
    rows = write(tmp_path / "rows.csv", pairs, ["text", "text_pair", "label"])
    given = {"init_checkpoint": pretrained, "train_file": rows, "time_budget": "1h", "folds": 2}
    run("train", output_dir=tmp_path / "run", **given)
    stored = json_in(tmp_path / "run", "candidates.json")
    assert stored["flags"]["method"] == "head_first"
    assert scores_in(tmp_path / "run")["eval_accuracy"] > stored["candidates"][0]["score"] + 0.1
    before = tensors_in(tmp_path / "run")
    run("train", output_dir=tmp_path / "run", **given)
    assert "nothing is left to train" in caplog.text
    assert_same_tensors(tensors_in(tmp_path / "run"), before)


@pytest.mark.slow
def test_contrastive_tuning_changes_the_encoder_and_leaves_one_model(searched, flags, tmp_path):
    given = {
        name: flags[name] for name in ("init_checkpoint", "train_file", "test_file", "none_label")
    }
    run("train", output_dir=tmp_path, method="contrastive", **given)
    assert json_in(tmp_path, "results.json")["scores"]["dev"]["accuracy"] > 0.8
    name = "bert/encoder/layer_0/output/dense/kernel"
    assert np.abs(tensors_in(tmp_path)[name] - tensors_in(searched)[name]).max() > 1e-3
    assert not (tmp_path / "contrastive").exists()


@pytest.mark.parametrize(
    ("label", "more", "score"),
    [
        (lambda text, word: f"{word},{text.split()[0]}", {"label_type": "multi"}, "micro_f1"),
        (lambda _, word: 1000.5 + 100 * WORDS.index(word), {}, "pearson"),
        (lambda _, word: f"{word == 'red'}/{word}", {"label_type": "hierarchical"}, "accuracy"),
        (lambda _, word: word, {"truncation": "sliding", "max_seq_length": 7}, "accuracy"),
    ],
    ids=["multi", "regression", "hierarchical", "sliding"],
)
def test_every_kind_of_label_is_searched_and_the_model_does_as_its_folds_did(
    pretrained, tmp_path, label, more, score
):
    rows = [(text, label(text, word)) for text, word in rows_of()]
    files = {"train_file": write(tmp_path / "a.csv", rows[::2]), "output_dir": tmp_path / "run"}
    files["test_file"] = write(tmp_path / "b.csv", rows[1::2])
    run("train", init_checkpoint=pretrained, method="frozen", **files, **more)
    scores = json_in(tmp_path / "run", "results.json")["scores"]
    assert min(scores["cross_validation"][score], scores["test"][score]) > 0.6
    again = bert_tf.load(tmp_path / "run").evaluate(files["test_file"])
    assert again[score] == pytest.approx(scores["test"][score], abs=1e-5)


@pytest.mark.parametrize("form", ["huggingface", pytest.param("keras_nlp", marks=pytest.mark.slow)])
def test_another_tools_folder_keeps_the_scope_for_us(flags, tmp_path, form, caplog):
    run("train", output_dir=tmp_path / "run", pooling="cls", **flags)
    run("export", model_dir=tmp_path / "run", export_dir=tmp_path / "out", format=form)
    assert "scope, none_label" in caplog.text
    export, model = (bert_tf.load(tmp_path / name) for name in ("out", "run"))
    assert_same_answers(export.predict(OFF_TOPIC), model.predict(OFF_TOPIC))
    assert export.provenance == model.provenance


@pytest.mark.slow
def test_an_embedder_takes_the_recipe(flags, tmp_path, caplog):
    given = {name: flags[name] for name in ("init_checkpoint", "train_file")}
    run("run_embedder", recipe="auto", output_dir=tmp_path, **given)
    assert re.search(r"recipe chose:\s+bert-tf run_embedder .*--dev_fraction", caplog.text)
    scores = scores_in(tmp_path)
    assert scores["eval_loss"] < scores["before_loss"]
