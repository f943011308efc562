import json
import os
import re
import shlex
import threading
from unittest import mock

import pytest
from absl import logging

import bert_tf
from bert_tf.checkpoints import default_models, folder
from bert_tf.commands import main
from bert_tf.errors import UserError
from bert_tf.fine_tuning import fine_tune
from bert_tf.readers import sources
from bert_tf.runtime import peak
from bert_tf.runtime.tensorflow import devices
from tests.support import ROOT, assert_same_tensors, run, scores_in, tensors_in

TAGGED = "Ada PROPN\nlifted VERB\nit PRON\n\n" * 5


@pytest.fixture
def settled(pretrained, monkeypatch, tmp_path):
    """What `train` would run."""

    def build_options(path, **flags):
        found = []
        monkeypatch.setattr(fine_tune, "fine_tune", lambda options, *_: found.append(options))
        usual = {"init_checkpoint": pretrained, "train_file": path, "output_dir": tmp_path / "run"}
        run("train", **usual | flags)
        return found[0]

    return build_options


def test_the_recipe_keeps_a_warning_that_connecting_gives_only_once(
    settled, tmp_path, monkeypatch, caplog
):
    def strategy(*arguments):
        monkeypatch.setattr(devices, "_strategy", original)
        logging.warning("Only once.")
        return original(*arguments)

    original = devices._strategy
    monkeypatch.setattr(devices, "_strategy", strategy)
    settled(written(tmp_path, "a.csv", "text,label\n" + "good,yes\nbad,no\n" * 9))
    assert "Only once." in caplog.text


def written(parent, name, text):
    (parent / name).write_text(text)
    return parent / name


@pytest.mark.slow
def test_the_printed_command_gives_the_same_model_and_train_resumes(
    pretrained, colours, tmp_path, caplog
):
    flags = {"init_checkpoint": pretrained, "train_file": colours / "train.tsv"}
    flags |= {"text_column": "body", "output_dir": tmp_path / "a b", "method": "fine_tuning"}
    run("train", **flags)
    assert scores_in(tmp_path / "a b")["eval_accuracy"] == 1
    assert re.search(r"steps at most. They should take", caplog.text)
    assert "too few" not in caplog.text
    assert caplog.text.count("Running on") == 1

    (line,) = re.findall(r"recipe chose:\s+bert-tf (run_classifier .*)", caplog.text)
    assert "--recipe" not in line
    assert main.run([*shlex.split(line), f"--output_dir={tmp_path / 'again'}"]) == 0
    assert_same_tensors(tensors_in(tmp_path / "again"), tensors_in(tmp_path / "a b"))

    run("train", **flags)
    assert "nothing is left to train" in caplog.text


@pytest.mark.parametrize(
    ("name", "text", "task"),
    [
        ("a.csv", "text,label\n" + "good,yes\nbad,no\n" * 9, "classification"),
        ("a.csv", "text,label\n" + "房间很干净。,好\n\n太贵了,差\n" * 9, "classification"),
        (
            "a.tsv",
            "question\tcontext\tlabel\n" + "Who?\tAda did.\t1\nWhy?\tNo.\t0\n",
            "classification",
        ),
        ("a.txt", "Ada B-PER\nleft O\n", "tagging"),
        ("a.txt", TAGGED, "tagging"),
        ("a.csv", "text,label\nAda,B-PER\nleft,O\n\nBo,B-PER\ncame,O\n", "tagging"),
        ("a.jsonl", '{"text": "Ada left", "label": [[0, 3, "PER"]]}', "tagging"),
        ("a.csv", "question,context,answer\nWho?,Ada did.,Ada\n", "answering"),
    ],
)
def test_the_file_shows_its_task(settled, tmp_path, name, text, task):
    assert settled(written(tmp_path, name, text)).task_name == task


def test_a_folder_of_splits_is_trained_on_and_evaluated(settled, colours):
    options = settled(None, data_dir=colours, text_column="body")
    assert (options.splits, options.evaluates) == (["train", "dev"], True)
    assert options.files.dev_fraction == 0


def test_a_file_that_fits_two_tasks_needs_a_flag(settled, tmp_path):
    text = "question,context,answer,category\nWho?,Ada did.,Ada,x\nWho?,Bo did.,,y\n"
    path = written(tmp_path, "a.csv", text)
    with pytest.raises(UserError, match="Give --task=classifier or --task=squad"):
        settled(path)
    assert settled(path, task="classifier").task_name == "classification"
    options = settled(path, doc_stride=8, max_seq_length=32, dev_file=path)
    assert options.task.items() >= {("max_seq_length", 32), ("version_2_with_negative", True)}
    assert (options.splits, options.files.dev_fraction) == (["train", "dev"], 0)
    with pytest.raises(UserError, match="--pooling is not a flag of run_squad"):
        settled(path, task="squad", pooling="mean")


def test_the_flags_that_trials_store_name_an_opened_file_by_its_path(settled, tmp_path):
    path = written(tmp_path, "a.csv", "question,context,answer\nWho?,Ada did.,Ada\n")
    assert json.loads(json.dumps(settled(path).task))["train_file"] == str(path)


def test_a_file_that_fits_no_task_gets_each_reason(settled, tmp_path):
    with pytest.raises(UserError, match=r"For --task=tagger: .*a.txt:21: expected 2 columns"):
        settled(written(tmp_path, "a.txt", TAGGED + "two words NOUN\n"))


def test_a_pipe_is_read_once_and_gives_the_model_that_its_file_gives(pretrained, colours, tmp_path):
    flags = {"init_checkpoint": pretrained, "text_column": "body", "num_train_epochs": 1}
    os.mkfifo(tmp_path / "pipe")
    rows = (colours / "train.tsv").read_text()
    threading.Thread(target=(tmp_path / "pipe").write_text, args=[rows], daemon=True).start()
    run("train", train_file=tmp_path / "pipe", output_dir=tmp_path / "a", **flags)
    run("train", train_file=colours / "train.tsv", output_dir=tmp_path / "b", **flags)
    assert_same_tensors(tensors_in(tmp_path / "a"), tensors_in(tmp_path / "b"))


def test_the_rows_and_the_model_are_opened_once_even_for_folds(pretrained, colours, tmp_path):
    flags = {"text_column": "body", "num_train_epochs": 0.1, "folds": 2, "output_dir": tmp_path}
    with (
        mock.patch.object(sources, "read_lines", wraps=sources.read_lines) as read,
        mock.patch.object(folder, "locate", wraps=folder.locate) as located,
    ):
        run("train", init_checkpoint=pretrained, train_file=colours / "train.tsv", **flags)
    assert [call.args[0] for call in read.call_args_list] == [str(colours / "train.tsv")]
    assert [call.args[0] for call in located.call_args_list] == [str(pretrained)]


def test_the_default_model_is_used_unless_a_flag_names_another(settled, pretrained, monkeypatch):
    monkeypatch.setitem(
        default_models.FOR_TEXTS, "en", default_models.DefaultModels(str(pretrained), "")
    )
    path = ROOT / "examples/train.csv"
    options = settled(path, init_checkpoint=None, method="fine_tuning")
    assert options.model.init_checkpoint == str(pretrained)
    assert settled(path, init_checkpoint=None, teacher=pretrained).model.init_checkpoint is None


def test_a_typed_flag_wins_even_at_its_default(settled):
    typed = {"learning_rate": 5e-5, "adam_bias_correction": False, "dev_fraction": 0}
    options = settled(ROOT / "examples/train.csv", **typed)
    assert options.training.train.non_default().keys() == {"train_batch_size"}
    assert (options.files.dev_fraction, options.evaluates) == (0, False)


def test_the_rules_time_nothing(settled, monkeypatch):
    monkeypatch.setattr(peak, "operations_a_second", mock.Mock(side_effect=AssertionError))
    assert not settled(ROOT / "examples/train.csv", num_train_epochs=1e6).devices.xla


@pytest.fixture
def expected(pretrained, monkeypatch, tmp_path, caplog):
    """What `train` says of its length, before it would begin."""

    def sentence(**flags):
        caplog.clear()
        monkeypatch.setattr(fine_tune, "fit", mock.Mock(side_effect=EOFError))
        files = {"train_file": ROOT / "examples/train.csv", "output_dir": tmp_path / "run"}
        with pytest.raises(EOFError):
            run("train", **{"init_checkpoint": pretrained} | files | flags)
        return re.search(r"[\d,]+ steps at most.*", caplog.text)[0]

    return sentence


def test_the_expected_time_is_that_of_the_chosen_precision(expected, monkeypatch):
    def hours(precision):
        sentence = expected(num_train_epochs=1e6, precision=precision)
        return int(re.search(r"about (\d+) hours", sentence)[1])

    rates = {"float32": 1e9, "bfloat16": 1e7}  # As without its instructions.
    monkeypatch.setattr(peak, "operations_a_second", rates.get)
    assert hours("bfloat16") > 1.5 * hours("float32")


def test_the_expected_steps_count_unlabelled_rows_repeated_ones_and_folds(
    expected, trained, tmp_path
):
    flags = {"num_train_epochs": 1, "train_batch_size": 1, "dev_fraction": 0}
    assert expected(**flags).startswith("90 steps")
    assert expected(**flags, folds=3).startswith("270 steps")
    rows = "".join(
        f"row {n},{'old' if n < 9 else 'shiny' if n < 11 else '红'}\n" for n in range(12)
    )
    flags["train_file"] = written(tmp_path, "few.csv", f"text,label\n{rows}")
    assert expected(**flags, resample="over").startswith("27 steps")
    more = ROOT / "examples/dev.csv"
    assert expected(**flags, teacher=trained, unlabelled_file=more).startswith("42 steps")


def test_the_original_recipe_warns_of_too_few_steps(pretrained, tmp_path, caplog):
    path = ROOT / "examples/dev.csv"
    run("run_classifier", init_checkpoint=pretrained, train_file=path, output_dir=tmp_path)
    assert "makes only 2 updates" in caplog.text


@pytest.mark.slow
def test_tags_and_questions_are_learned_and_scored_on_held_out_rows(
    pretrained, tagger_flags, squad_flags, tmp_path
):
    for name, flags in (("tags", tagger_flags), ("questions", squad_flags)):
        given = {"init_checkpoint": pretrained, "train_file": flags["train_file"]}
        run("train", **given, output_dir=tmp_path / name)
        assert scores_in(tmp_path / name)["eval_f1"] > 0.7


@pytest.mark.slow
def test_python_takes_the_recipe_and_finds_several_labels(pretrained, tmp_path):
    rows = [
        bert_tf.Example(f"the {a} {b}", label=f"{a}|{b}".strip("|"))
        for a in ("red", "old")
        for b in ("kettle", "ladder", "")
    ]
    dev = [bert_tf.Example(f"{row.text} .", label=row.label) for row in rows]
    model = bert_tf.fine_tune(pretrained, tmp_path, train=rows * 8, dev=dev, recipe="auto")
    assert model.predict(["the old kettle"])[0]["label"] == "kettle|old"
    assert json.loads((tmp_path / "bert_tf.json").read_text())["task"]["thresholds"]
