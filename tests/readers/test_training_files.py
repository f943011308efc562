"""What `run_classifier` makes of the files in data/faults."""

import logging

import pytest

from bert_tf.checkpoints.folder import open_weights
from bert_tf.checkpoints.options import ModelOptions
from bert_tf.readers.options import FileOptions, TableOptions
from bert_tf.tasks.classification.task import Classification
from bert_tf.tasks.table import reading_of
from tests.support import ROOT, run

FAULTS = ROOT / "tests/data/faults"
NAMES = ("billing", "delivery", "login")
MARKS = [[1, 0, 0], [0, 1, 0], [0, 0, 1], [1, 1, 0], [1, 0, 1], [0, 1, 0]]


@pytest.mark.parametrize(
    ("name", "given", "labels"),
    [
        ("multi_hot.jsonl", {"label_type": "multi", "labels": NAMES}, NAMES),
        ("multi_hot.jsonl", {}, ("0", "1", "2")),
        ("list_in_cell.csv", {"label_type": "multi"}, NAMES),
        ("fasttext.txt", {}, NAMES),
        ("one_hot_quality.csv", {"label_type": "multi"}, ("price", "quality", "service")),
    ],
)
def test_three_labels_are_found_and_counted(pretrained, caplog, name, given, labels):
    caplog.set_level(logging.INFO, "absl")
    files = FileOptions(train_file=str(FAULTS / name))
    train = reading_of(Classification).read("train", files, TableOptions(), given)["train"]
    task = reading_of(Classification).resolve(
        open_weights(ModelOptions(init_checkpoint=str(pretrained))), given, train
    )
    assert (task.label_type, task.labels) == ("multi", labels)
    assert task.labelling.targets(train).tolist() == MARKS
    assert "6 rows. Labels: {} 3, {} 3, {} 2".format(*labels) in caplog.text


def test_predictions_keep_other_columns(trained, tmp_path):
    flags = {"test_file": FAULTS / "with_id.csv", "keep_columns": "ticket_id"}
    run("run_classifier", init_checkpoint=trained, output_dir=tmp_path, **flags)
    rows = [
        line.split("\t")[2:] for line in (tmp_path / "predictions.tsv").read_text().splitlines()
    ]
    assert rows == [["text", "ticket_id"], ["Who is it?", "T1"], ["Where is it?", "T2"]]
