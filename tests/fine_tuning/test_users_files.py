"""Training commands, in folders that hold other people's files."""

import html
import json
import os
import re
import shutil
import subprocess

import pytest

from bert_tf import UserError
from bert_tf.training import run as runs
from bert_tf.training.lock import claim
from tests.support import (
    MICRO,
    MICRO_FILES,
    PRETRAINING,
    ROOT,
    command_line,
    copy_model,
    environment,
    records_in,
    run,
    scores_in,
)


@pytest.fixture
def quick(colour_flags):
    return colour_flags | {"num_train_epochs": 0.3}


def put(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"my {name}")


def contents(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def test_trials_and_overwriting_leave_all_that_only_has_our_names(quick, tmp_path):
    names = ["trial-7/a", "eval/events.out.x", "eval/checkpoint", "predictions.json", ".draft-1"]
    put(tmp_path, *names, "predictions.tsv", "fold-1-of-2/a", "suspects.tsv", ".lock")
    before = contents(tmp_path)
    run("run_classifier", output_dir=tmp_path, trials=1, **quick)
    run("run_classifier", output_dir=tmp_path, overwrite=True, **quick | {"seed": 2})
    assert before.items() <= contents(tmp_path).items()
    assert not (tmp_path / "trials.json").exists()
    assert not (tmp_path / "trial-1").exists()
    assert len(list(tmp_path.glob("events.out.*"))) == 1


@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize(
    ("name", "flags"),
    [
        *((name, {}) for name in ("vocab.txt", "history.json", "report.html", "eval_results.txt")),
        *((name, {}) for name in ("bert_config.json", "checkpoint", "row_scores.json")),
        ("trial-1/notes", {"trials": 1}),
        ("fold-2-of-2/notes", {"folds": 2}),
        ("suspects.tsv", {"folds": 2}),
    ],
)
def test_a_file_in_the_way_stops_the_run_before_it_starts(quick, tmp_path, name, flags, overwrite):
    put(tmp_path, name)
    with pytest.raises(UserError, match=f"{name.partition('/')[0]} was not written by bert-tf"):
        run("run_classifier", output_dir=tmp_path, overwrite=overwrite, **quick, **flags)
    assert contents(tmp_path) == {name: f"my {name}".encode()}


def test_the_users_own_vocabulary_and_config_may_lie_in_the_folder(tmp_path):
    vocabulary = (MICRO / "vocab.txt").read_bytes().replace(b"\n", b"\r\n")
    (tmp_path / "vocab.txt").write_bytes(vocabulary)
    shutil.copy(MICRO / "bert_config.json", tmp_path)
    before = contents(tmp_path)
    files = {flag: tmp_path / path.name for flag, path in MICRO_FILES.items()}
    run("run_pretraining", output_dir=tmp_path, **files, **PRETRAINING | {"num_train_steps": 1})
    assert before.items() <= contents(tmp_path).items()


def test_corrected_answers_are_neither_replaced_nor_deleted(trained, quick, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(trained, tmp_path / "run"))
    asked = {"output_dir": ".", "text_column": "body", "test_file": quick["dev_file"]}
    run("run_classifier", **asked)
    run("run_classifier", **asked)
    path, ours = tmp_path / "run/predictions.tsv", (tmp_path / "run/predictions.tsv").read_text()
    with pytest.raises(UserError, match=r"predictions\.tsv is an input"):
        run("run_classifier", output_dir=".", test_file=path, text_column="text")
    as_train = {"train_file": path, "text_column": "text", "dev_file": None}
    run("run_classifier", output_dir=".", overwrite=True, **quick | as_train)
    assert path.read_text() == ours
    path.write_text(corrected := ours.replace("old\t", "red\t", 1))
    with pytest.raises(UserError, match=r"predictions\.tsv was changed after"):
        run("run_classifier", **asked)
    run("run_classifier", output_dir=".", overwrite=True, **quick)
    assert path.read_text() == corrected != ours


@pytest.mark.parametrize("way", ["linked folder", "linked files", "teacher", "prefix"])
def test_overwriting_spares_the_model_to_start_from(trained, quick, tmp_path, way):
    folder, start = shutil.copytree(trained, tmp_path / "run"), tmp_path / "start"
    if way == "linked files":
        shutil.copytree(folder, start, copy_function=os.symlink)
    else:
        start.symlink_to(folder)
    if way == "prefix":
        start = next(start.glob("*.index")).with_suffix("")
    flags, before = {"teacher" if way == "teacher" else "init_checkpoint": start}, contents(folder)
    with pytest.raises(UserError, match=r"would destroy the model .* to start from"):
        run("run_classifier", output_dir=folder, overwrite=True, **quick | flags)
    assert contents(folder) == before


def test_a_run_of_googles_code_is_scored_at_its_own_length_and_loses_nothing(tmp_path, quick):
    folder = copy_model("classifier", tmp_path / "run")
    before = contents(folder)
    for _ in range(2):
        run(
            "run_classifier",
            task_name="mrpc",
            data_dir=MICRO / "mrpc",
            do_eval=True,
            output_dir=folder,
        )
        assert scores_in(folder) == pytest.approx(
            scores_in(folder) | scores_in(MICRO / "classifier"), abs=1e-5
        )
    before["eval_results.old.txt"] = before.pop("eval_results.txt")
    assert before.items() <= contents(folder).items()
    with pytest.raises(UserError, match="not written by a run of bert-tf"):
        run("run_classifier", output_dir=folder, overwrite=True, **quick)


def test_an_earlier_releases_run_can_be_overwritten_but_its_answers_stay(quick, tmp_path):
    folder = shutil.copytree(ROOT / "tests/data/release_1/single", tmp_path / "run")
    old = [path.name for path in folder.glob("model.ckpt-*")]
    put(folder, "predictions.tsv", "notes.txt", "train.tf_record")
    flags = quick | {"num_train_epochs": 0.1, "test_file": quick["dev_file"]}
    run("run_classifier", output_dir=folder, overwrite=True, **flags)
    assert old
    assert not {*old, "train.tf_record"} & set(os.listdir(folder))
    assert (folder / "predictions.old.tsv").read_text() == "my predictions.tsv"
    assert (folder / "notes.txt").exists()


def test_a_run_folder_holds_no_training_text_and_its_report_no_absolute_path(trained, colours):
    assert not list(trained.glob("*.tf_record"))
    assert not any(b"Boris lifted" in content for content in contents(trained).values())
    page = html.unescape((trained / "report.html").read_text())
    assert "--train_file='…/train.tsv'" in page
    assert str(colours.parent) not in page
    assert not re.search(r"[ ='\"]/\w+/", re.sub(r"base64,[^\"]*", "", page))


def test_the_lock_comes_before_the_decision_to_resume(quick, tmp_path, monkeypatch):
    def newest_checkpoint(folder):
        with pytest.raises(UserError, match="Another run"), claim(folder):
            pass
        raise KeyboardInterrupt

    monkeypatch.setattr(runs, "newest_checkpoint", newest_checkpoint)
    with pytest.raises(KeyboardInterrupt):
        run("run_classifier", output_dir=tmp_path / "run", **quick)
    assert not os.listdir(tmp_path)


def test_fewer_shards_leave_none_of_the_earlier_ones(tmp_path):
    flags = {"input_file": MICRO / "corpus.txt", "vocab_file": MICRO / "vocab.txt"}
    flags |= {"output_file": tmp_path / "r", "dupe_factor": 1, "num_workers": 1}
    counts = []
    for shards in (3, None, 2):
        run("create_pretraining_data", num_shards=shards, **flags)
        paths = list(tmp_path.iterdir())
        assert len(paths) == (shards or 1)
        counts.append(sum(len(records_in(path)) for path in paths))
    assert len(set(counts)) == 1
    put(tmp_path, "r-00000-of-00009")
    with pytest.raises(UserError, match="r-00000-of-00009 would be found by the same glob"):
        run("create_pretraining_data", **flags)


@pytest.mark.parametrize(
    ("command", "flags", "output"),
    [
        ("predict", {"model_dir": "model", "input_file": "a.txt"}, "link.txt"),
        ("predict", {"model_dir": "model", "text": "a"}, "model/vocab.txt"),
        ("predict", {"model_dir": "model", "input_file": "texts"}, "texts/b.txt"),
        ("build_vocab", {"input_file": "*.txt"}, "a.txt"),
        ("show_attention", {"init_checkpoint": "model", "text": "a"}, "model/bert_tf.json"),
        ("augment", {"train_file": "a.txt", "synonyms_file": "words.csv"}, "words.csv"),
        ("create_pretraining_data", {"input_file": "a.txt", "vocab_file": "v.txt"}, "b,v.txt"),
    ],
)
def test_no_named_output_replaces_an_input(trained, tmp_path, monkeypatch, command, flags, output):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(trained, "model")
    put(tmp_path, "a.txt", "texts/b.txt", "words.csv", "v.txt")
    os.symlink("a.txt", "link.txt")
    before = contents(tmp_path)
    with pytest.raises(UserError, match="would overwrite an input"):
        run(command, output_file=output, **flags)
    assert contents(tmp_path) == before


def test_the_default_page_replaces_only_an_earlier_one(trained, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for text in ("red", "old"):
        run("show_attention", init_checkpoint=trained, text=text)
    put(tmp_path, "attention.html")
    with pytest.raises(UserError, match=r"attention\.html was changed"):
        run("show_attention", init_checkpoint=trained, text="red")
    assert contents(tmp_path) == {"attention.html": b"my attention.html"}


def test_standard_input_is_an_input_too(trained, tmp_path):
    (path := tmp_path / "a.csv").write_text("text\nthe red kettle\n")
    line = command_line("predict", model_dir=trained, output_file=path)
    with open(path) as rows:
        done = subprocess.run(line, stdin=rows, env=environment(), capture_output=True, text=True)
    assert (done.returncode, path.read_text()) == (1, "text\nthe red kettle\n")
    assert "would overwrite an input" in done.stderr


def test_a_run_with_a_fresh_teacher_or_start_does_not_resume(trained, quick, tmp_path):
    """With every layer frozen, the two models differ only in their heads."""
    frozen = quick | {"init_checkpoint": trained, "freeze_layers": 2}
    run("run_classifier", output_dir=tmp_path / "other", **frozen)
    for flag in ("init_checkpoint", "teacher"):
        run("run_classifier", output_dir=tmp_path / flag, **quick | {flag: trained})
        run("run_classifier", output_dir=tmp_path / flag, **quick | {flag: trained})
        with pytest.raises(UserError, match=r"did not start from|other teacher"):
            run("run_classifier", output_dir=tmp_path / flag, **quick | {flag: tmp_path / "other"})
    assert json.loads((tmp_path / "teacher/bert_tf.json").read_text())["format_version"] == 1
