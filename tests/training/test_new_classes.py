"""Training on with other labels keeps what the head knew of those that stay."""

import json
import shutil

import numpy as np
import pytest

import bert_tf
from bert_tf.commands import main
from tests.support import ROOT, run, tensors_in

RELEASED = ROOT / "tests/data/release_2"
NO_STEP = {"learning_rate": 0, "num_train_epochs": 0.01, "train_batch_size": 2}


@pytest.fixture(scope="module")
def more_colours(colours, tmp_path_factory):
    """Only one row of two old classes, and a new class that sorts first.

    To the small encoder, a text without a colour is like a red one. So red gets more rows.
    """
    old = (colours / "train.tsv").read_text().splitlines()
    new = [f"Who lifted {thing} ?\tasked" for thing in ("it", "the kettle", "a violin", "Ada")]
    path = tmp_path_factory.mktemp("rows") / "more.tsv"
    path.write_text("\n".join([old[0], *old[1::24], *old[2:8], *new]))
    return path


def test_a_classifier_keeps_its_classes_and_begins_to_learn_the_new_one(
    trained, more_colours, colours, tmp_path
):
    files = {"train_file": more_colours, "text_column": "body", "output_dir": tmp_path}
    run("run_classifier", init_checkpoint=trained, **files, **NO_STEP)
    model = bert_tf.load(tmp_path)
    assert model.task.labels[0] == "asked"
    assert model.evaluate(colours / "dev.tsv")["accuracy"] == 1
    asked, told = model.predict(["Who lifted it ?", "Hana lifted the shiny kettle."])
    assert asked["probabilities"][0] > 2 * told["probabilities"][0]
    assert told["probabilities"][model.task.labels.index("shiny")] > 0.9  # Not from its one row.


def test_a_tagger_keeps_its_rows_and_transitions_and_names_the_tags_that_go(tmp_path, caplog):
    (tmp_path / "tags.txt").write_text("Ada B-PER\nlifted O\nBoris B-AAA\n\n" * 2)
    files = {"train_file": tmp_path / "tags.txt", "output_dir": tmp_path / "run"}
    run("run_tagger", init_checkpoint=RELEASED / "crf", **files, **NO_STEP)
    models = RELEASED / "crf", tmp_path / "run"
    old, new = ([bert_tf.load(m).task.labels.index(tag) for tag in ("B-PER", "O")] for m in models)
    before, after = map(tensors_in, models)
    assert old != new
    for name in ("head/output_weights", "head/output_bias"):
        np.testing.assert_array_equal(after[name][new], before[name][old])
    transitions = after["head/transitions"][np.ix_(new, new)]
    np.testing.assert_array_equal(transitions, before["head/transitions"][np.ix_(old, old)])
    assert "will not have the labels" in caplog.text


def test_compare_takes_other_labels_lists_what_got_worse_and_fails_on_it(trained, tmp_path, capsys):
    other = shutil.copytree(trained, tmp_path / "other")
    stored = json.loads((other / "bert_tf.json").read_text())
    assert stored["task"]["labels"] == ["old", "shiny", "红"]
    stored["task"]["labels"] = ["aged", "红", "shiny"]
    (other / "bert_tf.json").write_text(json.dumps(stored))
    rows = [f"Hana lifted the old {thing}.\taged" for thing in ("ladder", "basket", "kettle")]
    rows += ["Hana lifted the shiny kettle.\tshiny", "Hana lifted the old violin.\tshiny"]
    (tmp_path / "dev.tsv").write_text("\n".join(["body\tlabel", *rows]))
    line = ["compare", str(trained), str(other), f"--dev_file={tmp_path / 'dev.tsv'}"]
    assert main.run([*line, "--max_score_drop=0.4"]) == 1  # The new class does not hide the loss.
    text, error = capsys.readouterr()
    assert "accuracy +0.400" in text
    assert "On the 2 rows whose labels both have: accuracy -0.500" in text
    assert "Rows that got worse: 1. That got better: 3." in text
    assert "dev.tsv:5: 'shiny', but now '红': 'Hana lifted the shiny kettle.'" in text
    assert "'shiny': from 0.667 to 0.000" in text
    assert "by 0.500 in accuracy, and --max_score_drop allows 0.4" in error
