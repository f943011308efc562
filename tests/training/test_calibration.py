import shutil

import numpy as np
import pytest

import bert_tf
from bert_tf.checkpoints.metadata import Metadata
from bert_tf.errors import UserError
from tests.support import ROOT, assert_same_answers, run, scores_in

RELEASED = ROOT / "tests/data/release_1"
TEXTS = ["Ada lifted the red kettle.", "", "red old shiny", "Boris lifted the old ladder."]


def new_rows(name, folder):
    """Other texts than the model has learned, with the same tokens."""
    rows = (RELEASED / f"{name}.tsv").read_text().replace(".\t", ".\u200b\t")
    (path := folder / "dev.tsv").write_text(rows)
    return path


def tune(name, folder, **flags):
    shutil.copytree(RELEASED / name, folder)
    run("run_classifier", output_dir=folder, dev_file=new_rows(name, folder), **flags)


@pytest.mark.slow
def test_calibration_and_sure_are_stored_and_exported(tmp_path):
    folder = tmp_path / "run"
    tune("single", folder, calibrate=True, target_precision=0.6, export_dir=tmp_path / "served")
    settings = Metadata.read(str(folder)).task.settings
    temperature = settings["temperature"]
    assert temperature != 1
    assert scores_in(folder)["eval_sure_precision"] >= 0.6
    assert "an answer is sure from" in (folder / "report.html").read_text()

    answers = bert_tf.load(folder).predict(TEXTS)
    for answer, raw in zip(answers, bert_tf.load(RELEASED / "single").predict(TEXTS), strict=True):
        scaled = np.power(raw["probabilities"], 1 / temperature)
        np.testing.assert_allclose(answer["probabilities"], scaled / scaled.sum(), atol=1e-5)
        assert answer["sure"] == (max(answer["probabilities"]) >= settings["sure_from"])
    run("export", model_dir=folder, export_dir=tmp_path / "onnx", format="onnx")
    for export in ("served", "onnx"):
        assert_same_answers(bert_tf.load(tmp_path / export).predict(TEXTS), answers)


def test_what_cannot_be_tuned_is_refused_by_name(tmp_path):
    with pytest.raises(UserError, match="--calibrate needs classes"):
        tune("regression", tmp_path / "number", calibrate=True)
    flags = {"init_checkpoint": RELEASED / "single", "target_precision": 0.9}
    with pytest.raises(UserError, match="--target_precision needs dev rows"):
        run("run_classifier", train_file=RELEASED / "single.tsv", output_dir=tmp_path, **flags)
    with pytest.raises(UserError, match="--target_precision is stored with the model"):
        run("run_classifier", dev_file=new_rows("single", tmp_path), **flags)


def test_a_hugging_face_export_has_the_temperature_in_its_weights(tmp_path):
    folder = shutil.copytree(RELEASED / "single", tmp_path / "run")
    stored = Metadata.read(str(folder))
    stored.task.settings["temperature"] = 2.5
    stored.write(str(folder))
    run("export", model_dir=folder, export_dir=tmp_path / "hub", format="huggingface")
    answers = bert_tf.load(folder).predict(TEXTS)
    assert_same_answers(bert_tf.load(tmp_path / "hub").predict(TEXTS), answers)
