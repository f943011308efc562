"""ONNX exports answer in a process that cannot import TensorFlow or Keras."""

import json
import shutil
import subprocess
import sys

import pytest

import bert_tf
from tests.support import ROOT, assert_same_answers, environment, run

RELEASE = ROOT / "tests/data/release_1"
FAQ = ROOT / "tests/data/faults/faq.csv"
TEXT = "Ada lifted the red kettle."


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """Run folders, and beside each its export."""
    folder = tmp_path_factory.mktemp("models")
    pairs = shutil.copytree(RELEASE / "regression", folder / "pairs")
    stored = json.loads((pairs / "bert_tf.json").read_text())
    stored["task"]["takes_pairs"] = True
    (pairs / "bert_tf.json").write_text(json.dumps(stored))
    shutil.copytree(RELEASE / "single", folder / "single")
    shutil.copytree(RELEASE / "pretrained", folder / "pretrained")
    for name in ("single", "pairs", "pretrained"):
        run("export", model_dir=folder / name, export_dir=folder / f"{name}_onnx", format="onnx")
    return folder


@pytest.fixture(scope="module")
def found(models):
    """What `without_tensorflow.py` gives. One process does it all, since each takes seconds."""
    home = models / "home"
    home.mkdir()
    line = [sys.executable, "-m", "tests.inference.without_tensorflow", TEXT, FAQ, RELEASE]
    settings = environment(HOME=str(home), XDG_CACHE_HOME=str(home))
    done = subprocess.run(line, cwd=models, env=settings, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, ""), done.stderr
    assert done.stdout.startswith("entities\ttext\n")
    return json.loads((models / "found.json").read_text())


def test_only_the_tensorflow_engines_cannot_be_imported(found):
    engines = ["bert_graph", "conversion", "keras_model", "pretraining_heads", "saved_model"]
    assert found["need_tensorflow"] == [f"bert_tf.inference.engines.{name}" for name in engines]


def test_predict_explains_and_evaluates(found, models):
    predictor = bert_tf.load(models / "single")
    (expected,) = predictor.predict([TEXT])
    assert_same_answers(found["load"], dict.fromkeys(["onnxruntime", "openvino"], expected))
    assert_same_answers(found["released"], bert_tf.load(RELEASE / "onnx").predict([TEXT]))
    assert_same_answers(found["evaluate"], predictor.evaluate(RELEASE / "single.tsv"))
    header, row = (line.split("\t") for line in found["predict"].splitlines())
    assert header == ["label", "probability", "explanation", "text"]
    assert (row[0], row[2][:6]) == (expected["label"], "red [+")


def test_the_server_predicts_and_classifies(found, models):
    (expected,) = bert_tf.load(models / "single").predict([TEXT])
    assert_same_answers(found["served"], {"predictions": [expected]})
    (scores,) = found["classified"]["results"]
    assert_same_answers(
        dict(scores), dict(zip(expected["labels"], expected["probabilities"], strict=True))
    )


def test_an_index_is_built_searched_reranked_and_served(found, models):
    index = bert_tf.build_index(FAQ, models / "pretrained")
    assert_same_answers(found["hits"], index.search([TEXT]))
    assert_same_answers(found["built"], index.search([TEXT]))
    reranked = index.search([TEXT], reranker=models / "pairs")
    assert_same_answers(found["reranked"], {"results": reranked})
    assert_same_answers(found["vectors"], bert_tf.embed([TEXT], models / "pretrained").tolist())


def test_no_engine_sends_telemetry(found, models):
    assert not found["has_telemetry"]
    assert not list((models / "home").iterdir())  # Where either engine would keep the machine's id.
