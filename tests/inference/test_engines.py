import gzip
import json
import math
import os
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import bert_tf
from bert_tf import UserError
from bert_tf.batching.packing import pack_one
from bert_tf.inference import streaming
from bert_tf.inference.engines import bert_graph, cache, graph_writer, keras_model, runtimes
from bert_tf.model import heads
from bert_tf.model.crf import CrfHead
from bert_tf.tasks.classification.scoring import ClassificationScoring
from tests.pin_release import CLASSIFIERS, TEXTS
from tests.support import ROOT, as_released, assert_same_answers, run

RELEASE = ROOT / "tests/data/release_1"
ANSWERS = json.loads((RELEASE / "answers.json").read_text())
ENGINES = ("onnxruntime", "openvino")
SIZES = {"vocab_size": 30, "hidden_size": 8, "num_attention_heads": 2, "intermediate_size": 12}
ALBERT = {"embedding_size": 4, "num_hidden_groups": 1, "task_type_vocab_size": 2}
NETWORKS = {
    "levels": ({"pre_layer_norm": True}, lambda: heads.ClassifierHead(8, "cls", [2, 3], 0)),
    "scaled": (ALBERT, lambda: heads.ClassifierHead(8, "attention", [1], 0, (5.0, 3.0))),
    "first": (ALBERT | {"hidden_act": "relu"}, lambda: heads.EmbeddingHead(8, "first")),
    "max": ({"type_vocab_size": 1}, lambda: heads.EmbeddingHead(8, "max", (3, "tanh"))),
    "crf": ({"hidden_act": "gelu_erf"}, lambda: CrfHead(np.eye(3), "tanh", 8, 3, 11, 0)),
}


@pytest.fixture(autouse=True)
def conversions(tmp_path, monkeypatch):
    monkeypatch.setenv("BERT_TF_CACHE", str(tmp_path / "cache"))
    return Path(cache.folder())


@pytest.fixture(scope="module")
def exports(tmp_path_factory):
    """Of one classifier, each made when it is first asked for."""
    folder, rows = tmp_path_factory.mktemp("exports"), RELEASE / "single.tsv"
    flags = {
        "float32": {"format": "onnx"},
        "bfloat16": {"quantize": "bfloat16"},
        "static": {"quantize": "int8", "calibration_file": rows},
    }

    def export(name):
        if not (folder / name).exists():
            run("export", model_dir=RELEASE / "single", export_dir=folder / name, **flags[name])
        return folder / name

    return export


@pytest.mark.parametrize("name", NETWORKS)
def test_the_graph_computes_what_keras_does(name):
    variant, make_head = NETWORKS[name]
    config = bert_tf.BertConfig(**SIZES, num_hidden_layers=2, **variant)
    model, random = heads.TaskModel(bert_tf.Encoder(config), make_head()), np.random.default_rng(0)
    for weight in model.named_weights().values():
        weight.assign(random.normal(0, 0.5, weight.shape))
    mask = (np.arange(9) < np.array([[4], [9], [1]])).astype(np.int32)
    ids, segments = (random.integers(n, size=mask.shape, dtype=np.int32) * mask for n in (30, 2))
    inputs = {"input_ids": ids, "input_mask": mask, "segment_ids": segments}
    written, expected = bert_graph.write(model, graph_writer.GraphWriter()), model(pack_one(inputs))
    onnx.checker.check_model(written, full_check=True)
    for engine in ENGINES:
        found = runtimes.load(written, engine)(inputs)
        assert found.keys() == expected.keys()
        for output, values in expected.items():
            np.testing.assert_allclose(found[output], values, atol=1e-5, rtol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("name", [*CLASSIFIERS, "tagger"])
def test_a_released_model_gives_its_answers_on_each_engine(name):
    for engine in ENGINES:
        predictor = bert_tf.load(RELEASE / name, engine=engine)
        assert predictor.network.engine == engine
        assert_same_answers(as_released(predictor.predict(TEXTS)), ANSWERS[name])


@pytest.mark.slow
def test_a_conversion_is_kept_until_a_weight_changes_or_its_file_is_damaged(conversions, caplog):
    def convert():
        predictor = keras_model.on_engine(model, "openvino")
        assert_same_answers(predictor.predict(TEXTS), model.predict(TEXTS))
        return caplog.text.count("Converting"), len(list(conversions.iterdir()))

    model = bert_tf.load(RELEASE / "single", engine="tensorflow")
    assert (convert(), convert()) == ((1, 1), (1, 1))
    next(conversions.glob("*/model.onnx")).write_bytes(b"cut")
    assert convert() == (2, 1)
    kernel = model.model.named_weights()["bert/encoder/layer_0/output/dense/kernel"]
    kernel.assign(kernel * 2)
    assert convert() == (3, 2)


@pytest.mark.slow
def test_an_index_finds_its_rows_on_an_engine(tmp_path, caplog):
    (rows := tmp_path / "rows.txt").write_text("the red kettle\nthe old ladder\n")
    model, index = RELEASE / "pretrained", tmp_path / "index"
    run("search", input_file=rows, init_checkpoint=model, index_dir=index, engine="onnxruntime")
    found, expected = (
        bert_tf.Index.open(index, engine=engine).search(["a ladder"])
        for engine in ("openvino", "tensorflow")
    )
    assert_same_answers(found, expected)
    assert re.findall(r"Answering with (\w+)", caplog.text) == ["onnxruntime", "openvino"]
    vectors = (bert_tf.embed(TEXTS, model, engine=engine) for engine in ("openvino", "tensorflow"))
    np.testing.assert_allclose(*vectors, atol=1e-5)


def test_the_cache_drops_what_was_used_longest_ago(conversions, monkeypatch):
    a, b, c = (f"{letter * 16}-{letter * 16}" for letter in "abc")
    for age, name in enumerate((c, a, b, "notes")):
        (conversions / name).mkdir(parents=True)
        (conversions / name / "model.onnx").write_bytes(b"12345")
        os.utime(conversions / name, (100 - age, 100 - age))
    monkeypatch.setattr(cache, "_KEPT_BYTES", 10)
    cache.make_room(str(conversions / b))
    assert sorted(os.listdir(conversions)) == [b, c, "notes"]


def test_auto_chooses_once_by_the_first_call_and_needs_no_cache(conversions, monkeypatch, caplog):
    conversions.parent.write_text("A file is in the way.")
    small_job, large_job = (bert_tf.load(RELEASE / "single") for _ in range(2))
    small_job.predict(TEXTS)
    monkeypatch.setattr(keras_model, "WORTH_CONVERTING", 1)
    for predictor in (small_job, large_job):
        assert_same_answers(predictor.predict(TEXTS), ANSWERS["single"])
    assert (small_job.network.engine, large_job.network.engine) == ("tensorflow", "openvino")
    assert "is not kept" in caplog.text


def test_a_large_model_answers_even_one_text_from_the_cache(monkeypatch):
    def engine_for_one_text():
        predictor = bert_tf.load(RELEASE / "single")
        assert_same_answers(predictor.predict(TEXTS[:1]), ANSWERS["single"][:1])
        return predictor.network.engine

    bert_tf.load(RELEASE / "single", engine="onnxruntime")
    assert engine_for_one_text() == "tensorflow"
    monkeypatch.setattr(keras_model, "_WORTH_LOADING", 1)
    assert engine_for_one_text() == "openvino"


@pytest.mark.parametrize(
    ("name", "rows", "explain", "tokens"),
    [
        ("a.txt", 3, False, 3 * 7),
        ("a.txt", 400, False, 400 * 7),
        ("a.txt", 3, True, 3 * 7 * 5),  # Once for the answer, once whole, and once for each word.
        ("a.txt.gz", 3, False, 3 * 7),
        ("a.txt.gz", 400, False, math.inf),
    ],
)
def test_predict_tells_the_size_of_its_whole_job(
    name, rows, explain, tokens, tmp_path, monkeypatch
):
    def fastest(on_keras, tokens):
        told.append(tokens)
        return on_keras.network

    told = []
    monkeypatch.setattr(keras_model, "_fastest", fastest)
    monkeypatch.setattr(streaming, "CHUNK", 100)
    text = b"the shiny kettle\n" * rows  # 16 bytes count as 4 tokens, and the markers as 3.
    (tmp_path / name).write_bytes(gzip.compress(text) if name.endswith(".gz") else text)
    run("predict", model_dir=RELEASE / "single", input_file=tmp_path / name, explain=explain)
    assert told == [pytest.approx(tokens)]


@pytest.mark.parametrize(("copies", "engine"), [(1, "onnxruntime"), (100, "openvino")])
def test_static_int8_stays_on_the_engine_of_its_first_call(exports, copies, engine):
    predictor = bert_tf.load(exports("static"))
    for texts in (TEXTS * copies, TEXTS * 100, TEXTS):
        predictor.predict(texts)
        assert predictor.network.engine == engine


@pytest.mark.slow
def test_an_engine_that_disagrees_is_never_used(conversions, monkeypatch, caplog):
    monkeypatch.setitem(bert_graph._ACTIVATIONS, "gelu", ("Relu", {}))
    model = bert_tf.load(RELEASE / "single", engine="tensorflow")
    with pytest.raises(UserError, match="does not give the logits"):
        keras_model.on_engine(model, "onnxruntime")
    predictor = keras_model.on_engine(model, "auto")
    predictor.network.expect(math.inf)
    assert_same_answers(predictor.predict(TEXTS), ANSWERS["single"])
    assert ("Staying with TensorFlow" in caplog.text, conversions.exists()) == (True, False)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ("onnx", {"engine": "tensorflow"}, "is ONNX, which --engine=tensorflow cannot"),
        ("saved_model", {"engine": "onnxruntime"}, "is a SavedModel"),
        ("single", {"engine": "onnxruntime", "xla": True}, "Drop it, or --xla"),
        ("onnx", {"engine": "openvino"}, "Run: pip install openvino$"),
    ],
)
def test_an_engine_that_cannot_be_had_is_refused(model, options, message, monkeypatch):
    monkeypatch.setitem(sys.modules, "openvino", None)
    with pytest.raises(UserError, match=message):
        bert_tf.load(RELEASE / model, **options)


@pytest.mark.parametrize(
    ("name", "size", "tolerance"), [("bfloat16", 2, 0.02), ("static", 1, 0.05)]
)
def test_fewer_bits_give_nearly_the_answers(exports, name, size, tolerance):
    stored = onnx.load(exports(name) / "1/model.onnx").graph.initializer
    table = max(stored, key=lambda tensor: np.prod(tensor.dims))
    assert len(table.raw_data) == np.prod(table.dims) * size
    for engine in ENGINES:
        found = bert_tf.load(exports(name), engine=engine).predict(TEXTS)
        assert_same_answers(found, ANSWERS["single"], tolerance)


def test_static_int8_gives_a_text_the_same_answer_in_any_batch(exports):
    predictor = bert_tf.load(exports("static"), engine="onnxruntime")
    assert_same_answers(predictor.predict(TEXTS, batch_size=1), predictor.predict(TEXTS))


def test_static_int8_keeps_the_mean_of_a_layer_s_outputs():
    def outputs(g, engine="onnxruntime"):
        value = g.dense(g.Gather(table, g.input("ids")), "layer", kernel, bias)
        g.output("value", value, 1, "tokens", len(bias))
        return runtimes.load(g.model.SerializeToString(), engine)({"ids": ids})

    random, ids = np.random.default_rng(0), np.arange(5000, dtype=np.int32)[None]
    table = random.normal(2, 1, (5000, 64)).astype(np.float32)
    kernel, bias = (random.normal(size=shape).astype(np.float32) for shape in ((64, 16), 16))
    found = outputs(measuring := graph_writer.MeasuringWriter())
    measurements = {layer: [found[name]] for name, layer in measuring.measured.items()}
    for engine in ENGINES:
        rounded = outputs(graph_writer.Int8Writer(measurements), engine)["value"]
        np.testing.assert_allclose(rounded.mean(axis=1), found["value"].mean(axis=1), atol=0.02)


def test_auto_turns_from_an_engine_that_fails_its_check(exports, monkeypatch, caplog):
    monkeypatch.setattr(runtimes, "_on_openvino", lambda *_: lambda inputs: {"logits": np.zeros(1)})
    assert_same_answers(bert_tf.load(exports("float32")).predict(TEXTS), ANSWERS["single"])
    assert "Using ONNX Runtime. On openvino" in caplog.text


def test_a_loss_past_the_limit_exports_nothing(trained, colours, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(graph_writer.BFloat16Writer, "matrix", lambda self, v: self.constant(v * 0))
    flags = {"model_dir": trained, "quantize": "bfloat16", "dev_file": colours / "dev.tsv"}
    with pytest.raises(UserError, match=r"lowers accuracy by 0.6667.*max_score_drop=0.01"):
        run("export", export_dir=tmp_path / "out", **flags)
    assert not list((tmp_path / "out").iterdir())
    run("export", export_dir=tmp_path / "out", max_score_drop=0.7, **flags)
    assert capsys.readouterr().out.count("changes accuracy by -0.6667 on 18 dev rows") == 2


def test_dynamic_int8_is_refused_like_the_others(trained, colours, tmp_path, monkeypatch):
    def score(self, examples, answers):
        return {"accuracy": next(scores)}

    scores = iter([1.0, 0.98])  # Of the model, then of its export.
    monkeypatch.setattr(ClassificationScoring, "score", score)
    flags = {"model_dir": trained, "quantize": "int8", "dev_file": colours / "dev.tsv"}
    with pytest.raises(UserError, match=r"lowers accuracy by 0.0200.*nothing was exported"):
        run("export", export_dir=tmp_path / "out", **flags)
    assert not list((tmp_path / "out").iterdir())


@pytest.mark.slow
def test_a_pretraining_folder_exports_vectors(tmp_path):
    run("export", model_dir=RELEASE / "pretrained", export_dir=tmp_path, format="onnx")
    found = np.array([row["embedding"] for row in bert_tf.load(tmp_path).predict(TEXTS)])
    found /= np.linalg.norm(found, axis=1, keepdims=True)
    np.testing.assert_allclose(found, bert_tf.embed(TEXTS, RELEASE / "pretrained"), atol=1e-5)


def test_a_damaged_export_is_named(exports, tmp_path):
    for name in ("model.onnx", "assets.extra/reference.npz"):
        folder = shutil.copytree(exports("float32"), tmp_path / "copy", dirs_exist_ok=True)
        (folder / "1" / name).write_bytes((folder / "1" / name).read_bytes()[:300])
        with pytest.raises(UserError, match="truncated or corrupt"):
            bert_tf.load(folder)
