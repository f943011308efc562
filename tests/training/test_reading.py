"""What fine-tuning makes of its data: from memory, held out, and to be tested on."""

import json

import numpy as np
import pandas as pd
import pytest

import bert_tf
from bert_tf import UserError
from tests.support import ROOT, assert_same_tensors, run, tensors_in

RELEASE = ROOT / "tests/data/release_1"


def test_a_test_file_is_scored_if_it_has_the_models_labels(trained, tmp_path, caplog):
    scores, path = tmp_path / "test_scores.txt", tmp_path / "test.csv"
    rows = "".join(
        f"Ada lifted the {word} kettle.,old\n" for word in ("old", "old", "old", "shiny")
    )
    path.write_text(f"body,label\n{rows}")
    run("run_classifier", init_checkpoint=trained, test_file=path, output_dir=tmp_path)
    assert scores.read_text() == f"test_accuracy = 0.75\ntest_macro_f1 = {np.float32(3 / 7)!s}\n"
    assert bert_tf.load(trained).evaluate(path) == pytest.approx(
        {"accuracy": 0.75, "macro_f1": 3 / 7}
    )

    path.write_text(f"body,label\n{rows}Ada,new\n")
    run("run_classifier", init_checkpoint=trained, test_file=path, output_dir=tmp_path)
    assert f"not scored. {path}:6: label 'new'" in caplog.text
    assert not scores.exists()
    assert len((tmp_path / "predictions.tsv").read_text().splitlines()) == 6


@pytest.mark.parametrize(("tag", "recall"), [("B-PER", "0.5"), ("B-NEW", None)])
def test_a_tagged_test_file_is_scored_too(tmp_path, tag, recall):
    (path := tmp_path / "test.txt").write_text(f"Ada B-PER\nlifted {tag}\nthe O\nred O\nkettle O\n")
    run("run_tagger", init_checkpoint=RELEASE / "tagger", test_file=path, output_dir=tmp_path)
    assert (tmp_path / "predictions.conll").read_text().startswith("Ada\tB-PER\nlifted\tO\n")
    scores = list(tmp_path.glob("test_scores.txt"))
    assert [f"test_recall = {recall}\n" in path.read_text() for path in scores] == [True] * bool(
        recall
    )


def test_a_dataframe_trains_as_its_file_does(pretrained, tmp_path, caplog):
    frame = pd.DataFrame({"body": ["Red kettles", None, "old"], "label": [7, 8, 8]}, [5, 3, 1])
    frame.to_csv(tmp_path / "rows.csv", index=False)
    flags = {"text_column": "body", "warmup_proportion": 0}
    model = bert_tf.fine_tune(pretrained, tmp_path / "frame", train=frame, **flags)
    bert_tf.fine_tune(pretrained, tmp_path / "file", train_file=tmp_path / "rows.csv", **flags)
    assert_same_tensors(tensors_in(tmp_path / "frame"), tensors_in(tmp_path / "file"))
    assert "rows.csv:2, as the model sees it: [CLS] red kettle ##s [SEP] -> 7" in caplog.text
    right = [a["label"] for a in model.predict(frame["body"].fillna(""))] == frame["label"].astype(
        str
    )
    assert model.evaluate(frame.to_dict("list"))["accuracy"] == pytest.approx(right.mean())
    with pytest.raises(UserError, match=r"^train:1: the label is empty"):
        bert_tf.fine_tune(
            pretrained, tmp_path / "bad", train=frame.assign(label=[None, "a", "b"]), **flags
        )
    with pytest.raises(UserError, match="train must be a DataFrame"):
        bert_tf.fine_tune(pretrained, tmp_path / "bad", train=[("red", "a")])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task", "row"),
    [
        ("tagger", {"tokens": np.array(["Ada", "lifted"]), "tags": ("B-PER", "O")}),
        (
            "squad",
            {
                "context": "the kettle",
                "question": "What?",
                "answers": {"text": ["kettle"], "answer_start": [4]},
            },
        ),
    ],
)
def test_sentences_and_questions_are_learned_from_memory(pretrained, tmp_path, task, row):
    flags = {
        "learning_rate": 3e-3,
        "num_train_epochs": 15,
        "train_batch_size": 4,
        "max_seq_length": 16,
    }
    model = bert_tf.fine_tune(pretrained, tmp_path, task=task, train=[row] * 4, dev=[row], **flags)
    assert model.evaluate(pd.DataFrame([row]))["f1"] == 1
    assert json.loads((tmp_path / "history.json").read_text())["scores"]["15"]["eval_f1"] == 1
