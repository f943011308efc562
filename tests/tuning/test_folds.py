import csv
import signal

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from bert_tf.checkpoints.learned_rows import LearnedRows
from bert_tf.checkpoints.metadata import Metadata
from bert_tf.errors import Interrupted, UserError
from bert_tf.outputs import Folder
from bert_tf.readers.example import Example
from bert_tf.tasks.classification.task import Classification
from bert_tf.tasks.scoring import Calibration
from bert_tf.tasks.task import Answered, Task
from bert_tf.tuning import folds
from tests.support import ROOT, run, signal_at

RELEASED = ROOT / "tests/data/release_1"


def suspects_in(folder):
    with open(folder / "suspects.tsv") as file:
        return list(csv.DictReader(file, delimiter="\t"))


@given(st.lists(st.tuples(st.sampled_from("abcdefg"), st.booleans())), st.integers(2, 4))
def test_each_real_row_is_held_out_once_and_nothing_of_it_is_learned(rows, count):
    examples, origins = [], []
    for line, (text, is_made) in enumerate([("a", False), *rows]):
        origins.append(origins[-1] if is_made else text)
        examples.append(Example(text, label="x", line=line, is_made=is_made))
    assume(len(set(origins)) >= count)
    assigned, lines = folds.assign(examples, count, Task.what_is_learned, LearnedRows()), []
    for fold in range(count):
        train, held = folds.divide(examples, assigned, fold)
        assert held
        assert {e.text for e in held}.isdisjoint(
            t for e in train for t in (e.text, origins[e.line])
        )
        assert sum(not e.is_made for e in (*train, *held)) == sum(not e.is_made for e in examples)
        lines += [example.line for example in held]
    assert sorted(lines) == [example.line for example in examples if not example.is_made]


def test_each_label_is_dealt_out_evenly():
    examples = [Example(str(n), label="rare" if n < 5 else "common") for n in range(50)]
    assigned = folds.assign(examples, 5, Task.what_is_learned, LearnedRows())[0]
    assert sorted(assigned[:5]) == [0, 1, 2, 3, 4]
    assert np.bincount(assigned).tolist() == [10] * 5


def pooled(task, labels, logits, tuning=Calibration()):  # noqa: B008
    """Two folds, in which TF-IDF gives the model's own answers."""
    rows = [Example(f"={n}", label=label, line=n + 2) for n, label in enumerate(labels)]
    halves = []
    for start in (0, 1):
        outputs = {"logits": np.float32(logits[start::2])}
        second = {"TF-IDF": task.decode(outputs, {}, ())}
        halves.append(folds.Fold(Answered(rows[start::2], {}, outputs, {}), second))
    return folds.pool(task, halves, tuning)


def test_scores_their_spread_and_suspects(tmp_path):
    task = Classification("ab")
    odds = np.log([[9, 1], [1, 3], [1, 9], [19, 1]])
    folds.write(Folder(str(tmp_path)), task, pooled(task, "aabb", odds))
    lines = (tmp_path / "fold_results.txt").read_text().splitlines()
    assert lines[:2] == ["cv_accuracy = 0.5", "cv_accuracy_std = 0.70710677"]
    first, second = suspects_in(tmp_path)
    assert [float(row.pop("probability")) for row in (first, second)] == pytest.approx([0.95, 0.75])
    assert first == {"line": "5", "label": "b", "suggested": "a", "text": "'=3"}


def test_suspects_of_several_labels_and_of_numbers(tmp_path):
    task = Classification(["a", "b"], "multi")
    crossed = pooled(task, ["a", "a,b", "b", "a"], [[5, -5], [5, -5], [-5, 5], [5, -5]])
    folds.write(Folder(str(tmp_path)), task, crossed)
    assert [(row["label"], row["suggested"]) for row in suspects_in(tmp_path)] == [("a,b", "a")]
    task = Classification((), "regression")
    folds.write(Folder(str(tmp_path)), task, pooled(task, "1294", [[1], [2], [3], [4]]))
    assert [*suspects_in(tmp_path)[0].items()][1:4] == [
        ("label", "9"),
        ("suggested", "3"),
        ("error", "6.0"),
    ]


def test_a_fold_is_not_scored_with_thresholds_from_its_own_rows():
    task, logits = Classification(["a"], "multi"), [[4], [-2], [2], [-4]]
    crossed = pooled(task, ["a", "a", "", ""], logits, Calibration(tune_thresholds=True))
    assert crossed.by_fold["accuracy"] == [0.5, 0.5]  # Each one's own threshold would give 1.


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (
            {"folds": 99, "init_checkpoint": RELEASED / "pretrained"},
            "more than the .* different texts",
        ),
        ({"teacher": RELEASED / "single"}, "--folds does not go with --teacher"),
        ({"do_train": False, "dev_fraction": 0.5}, "--folds trains several"),
    ],
)
def test_what_does_not_go_with_folds_is_refused_before_training(flags, message, tmp_path):
    usual = {"init_checkpoint": RELEASED / "single", "train_file": RELEASED / "single.tsv"}
    with pytest.raises(UserError, match=message):
        run("run_classifier", output_dir=tmp_path / "run", **{**usual, "folds": 2, **flags})
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_folds_resume_find_a_wrong_label_and_calibrate(colour_flags, tmp_path, monkeypatch, caplog):
    lines = colour_flags["train_file"].read_text().splitlines()
    lines[30] = lines[30].replace("\told", "\tshiny")
    (tmp_path / "train.tsv").write_text("\n".join(lines))
    folder = tmp_path / "run"
    flags = colour_flags | {"train_file": tmp_path / "train.tsv", "dev_file": None}
    flags |= {"output_dir": folder, "folds": 2, "calibrate": True}

    def divide(examples, assigned, fold, divide=folds.divide):
        if fold:
            signal_at(patch, {7: signal.SIGTERM})
        return divide(examples, assigned, fold)

    with monkeypatch.context() as patch:
        patch.setattr(folds, "divide", divide)
        with pytest.raises(Interrupted):
            run("run_classifier", **flags)
    caplog.clear()
    run("run_classifier", **flags)
    assert caplog.text.count("nothing is left to train") == 2
    assert "Resuming at step 8" in caplog.text
    assert [*suspects_in(folder)[0].values()][:3] == ["31", "shiny", "old"]
    assert Metadata.read(str(folder)).task.settings["temperature"] != 1
    assert "72 held-out rows of the folds" in (folder / "report.html").read_text()

    run(
        "run_classifier",
        **flags | {"overwrite": True, "folds": None, "calibrate": None, "num_train_epochs": 0.1},
    )
    assert not [*folder.glob("fold*"), *folder.glob("suspects*")]


@pytest.mark.large
def test_a_dry_run_writes_nothing(colour_flags, tmp_path):
    flags = {"output_dir": tmp_path, "folds": 2, "calibrate": True, "tpu_dry_run": True}
    run("run_classifier", **colour_flags | flags)
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_a_tagger_is_cross_validated(tagger_flags, tmp_path):
    run(
        "run_tagger", **tagger_flags | {"output_dir": tmp_path, "folds": 2, "num_train_epochs": 0.1}
    )
    assert "cv_f1_std = " in (tmp_path / "fold_results.txt").read_text()
    assert "[PER]" in suspects_in(tmp_path)[0]["label"]
