"""What can be proved of an export without a TF Serving binary, and one test with one."""

import json
import re
import shutil
import socket
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
import yaml
from google.protobuf import text_format
from tensorflow.core.protobuf import saved_model_pb2
from tensorflow_serving.apis import prediction_log_pb2
from tensorflow_serving.config import model_server_config_pb2

import bert_tf
from bert_tf import UserError
from bert_tf.export import warm_up
from bert_tf.export.ops.tokenizer import GraphTokenizer
from bert_tf.inference import versions
from tests.support import MICRO, MICRO_FILES, TINY, needs_shared, release_folder, run

TEXTS = ["Ada lifted the red kettle.", "", "我在北京，你在上海。", "the old ladder " * 40]
LINKED_TEXT_OPS = {"NormalizeUTF8", "WordpieceTokenizeWithOffsets"}  # In servers 2.18 to 2.20.


@pytest.fixture(scope="module")
def signatures(exported):
    return tf.saved_model.load(str(exported / "1")).signatures


@pytest.fixture(scope="module")
def expected(trained):
    return np.array([answer["probabilities"] for answer in bert_tf.load(trained).predict(TEXTS)])


@pytest.fixture(scope="module")
def meta_graph(exported):
    data = (exported / "1/saved_model.pb").read_bytes()
    return saved_model_pb2.SavedModel.FromString(data).meta_graphs[0]


@pytest.fixture(scope="module")
def requests(micro_tokenizer):
    """TEXTS, as each signature takes them."""
    ids = tf.ragged.constant([[3, *micro_tokenizer.encode(t)[:22], 4] for t in TEXTS]).to_tensor()
    examples = [tf.train.Example() for _ in TEXTS]
    for example, text in zip(examples, TEXTS, strict=True):
        example.features.feature["text"].bytes_list.value.append(text.encode())
    return {
        "serving_default": {"text": tf.constant(TEXTS)},
        "embed": {"text": tf.constant(TEXTS)},
        "token_ids": {"input_ids": ids, "input_mask": tf.sign(ids), "segment_ids": ids * 0},
        "classify": {"inputs": tf.constant([example.SerializeToString() for example in examples])},
    }


def close(actual, wanted):
    np.testing.assert_allclose(actual, wanted, atol=1e-5, rtol=0)


def test_every_signature_gives_the_predictors_answers(signatures, requests, expected):
    for name in ("serving_default", "token_ids"):
        outputs = signatures[name](**requests[name])
        assert set(outputs) == {"label", "probabilities", "labels"}
        close(outputs["probabilities"], expected)
        assert outputs["label"].numpy()[0].decode() == "红"
    outputs = signatures["classify"](**requests["classify"])
    assert set(outputs) == {"classes", "scores"}
    close(outputs["scores"], expected)
    assert [name.decode() for name in outputs["classes"].numpy()[3]] == ["old", "shiny", "红"]


def test_an_embedding_is_the_mean_of_the_last_layer(signatures, requests, trained):
    inputs = requests["token_ids"]
    tokens = bert_tf.load_encoder(trained)(inputs)["sequence_output"].numpy()
    means = np.mean(tokens, axis=1, where=inputs["input_mask"].numpy()[..., None] > 0)
    close(signatures["embed"](**requests["embed"])["embedding"], means)


def test_a_row_gets_the_same_answer_in_any_batch(signatures, requests):
    assert set(signatures) == set(requests)
    for name, inputs in requests.items():
        together = signatures[name](**inputs)
        for row in range(len(TEXTS)):
            alone = signatures[name](**{key: v[row : row + 1] for key, v in inputs.items()})
            for key, value in alone.items():
                same = np.testing.assert_array_equal if value.dtype == tf.string else close
                same(value, together[key][row : row + 1])


@pytest.mark.parametrize(
    ("name", "bad"), [("input_ids", 99), ("input_ids", -1), ("segment_ids", 2)]
)
def test_a_bad_id_spoils_only_its_own_row(signatures, requests, expected, name, bad):
    inputs = requests["token_ids"]
    spoiled = tf.tensor_scatter_nd_update(inputs[name], [[0, 1]], [bad])
    answers = signatures["token_ids"](**inputs | {name: spoiled})
    assert np.isnan(answers["probabilities"][0]).all()
    assert answers["label"][0] == ""
    close(answers["probabilities"][1:], expected[1:])


def test_a_bad_example_spoils_only_its_own_row(signatures, requests, expected):
    def example(**features):
        return tf.train.Example(features={"feature": features}).SerializeToString()

    good = requests["classify"]["inputs"].numpy()
    bad = [
        b"",
        example(other={"bytes_list": {"value": [b"a"]}}),
        example(text={"int64_list": {"value": [1]}}),
        example(text={"bytes_list": {"value": [b"a", b"b"]}}),
        example(text={}),
    ]
    in_context = good[3] + bad[1] + good[0]  # As TF Serving joins them. The last text counts.
    outputs = signatures["classify"](inputs=tf.constant([*bad, in_context, *good]))
    assert np.isnan(outputs["scores"][: len(bad)]).all()
    assert set(outputs["classes"][: len(bad)].numpy().flat) == {b""}
    close(outputs["scores"][len(bad) :], [expected[0], *expected])
    assert np.isnan(signatures["classify"](inputs=tf.constant([b""]))["scores"]).all()


@pytest.mark.parametrize("lacking", ["variables", "assets.extra", "saved_model.pb"])
def test_a_half_copied_version_names_the_last_whole_one(exported, tmp_path, lacking):
    shutil.copytree(exported / "1", tmp_path / "1")
    shutil.copytree(exported / "1", tmp_path / "2", ignore=shutil.ignore_patterns(lacking))
    with pytest.raises(UserError, match=f"2 is incomplete.*--model_dir={tmp_path}/1"):
        bert_tf.load(tmp_path)


def test_token_ids_survive_the_servers_padding_and_any_length(signatures, requests, expected):
    def padded(value):  # The server pads with a tensor's first value.
        return tf.pad(value, [[0, 0], [0, 90]], constant_values=value[0, 0])

    inputs = {name: padded(value) for name, value in requests["token_ids"].items()}
    close(signatures["token_ids"](**inputs)["probabilities"], expected)


def test_invalid_utf8_gets_an_answer(signatures, expected):
    outputs = signatures["serving_default"](
        text=tf.constant([b"Ada lifted the r\xffed kettle.\xe6"])
    )
    close(outputs["probabilities"], expected[:1])


def test_the_warm_up_requests_run_in_a_v1_session(exported, requests, expected):
    path = str(exported / "1" / warm_up.FILE)
    logs = [
        prediction_log_pb2.PredictionLog.FromString(r.numpy())
        for r in tf.data.TFRecordDataset(path)
    ]
    asked = [log.predict_log.request for log in logs]
    names = [request.model_spec.signature_name for request in asked]
    assert sorted(names) == sorted(2 * list(requests))
    widths = [r.inputs["input_ids"].tensor_shape.dim[1].size for r in asked if len(r.inputs) == 3]
    assert min(widths) < max(widths) == 24
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        defs = tf.compat.v1.saved_model.load(session, ["serve"], str(exported / "1")).signature_def
        for request in asked:
            signature = defs[request.model_spec.signature_name]
            feeds = {
                signature.inputs[n].name: tf.make_ndarray(v) for n, v in request.inputs.items()
            }
            outputs = session.run([output.name for output in signature.outputs.values()], feeds)
            assert {len(output) for output in outputs} == {1}
        default = defs["serving_default"]
        feeds = {default.inputs["text"].name: TEXTS}
        close(session.run(default.outputs["probabilities"].name, feeds), expected)


@pytest.mark.skipif(sys.platform != "linux", reason="opens the Linux wheel's libraries")
def test_the_cpp_loader_runs_it_in_a_fresh_process(exported, meta_graph, expected):
    default = meta_graph.signature_def["serving_default"]
    ports = default.inputs["text"].name[:-2], *default.outputs["probabilities"].name.split(":")
    line = [sys.executable, Path(__file__).with_name("load_in_cpp.py"), exported / "1", *ports]
    result = subprocess.run([*line, TEXTS[2]], capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    close(json.loads(result.stdout), expected[2])


def test_it_uses_only_ops_that_the_server_links(meta_graph):
    functions = meta_graph.graph_def.library.function
    nodes = [*meta_graph.graph_def.node, *(node for f in functions for node in f.node_def)]
    ops = {node.op for node in nodes}
    assert {op for op in ops if not hasattr(tf.raw_ops, op)} == LINKED_TEXT_OPS
    assert not [op for op in ops if re.search("PyFunc|Xla|Mkl", op)]
    assert not [x for x in (*nodes, *functions) if "_XlaMustCompile" in x.attr]


def test_the_configs(exported):
    text = (exported / "models.config").read_text()
    (model,) = text_format.Parse(
        text, model_server_config_pb2.ModelServerConfig()
    ).model_config_list.config
    assert (model.name, model.base_path) == ("bert", "/models/bert")
    service = yaml.safe_load((exported / "compose.yaml").read_text())["services"]["bert"]
    assert service["volumes"] == [".:/models/bert:ro"]
    for flag in service["command"][:3:2]:
        assert (exported / flag.partition("=/models/bert/")[2]).is_file()

    # tensorflow-serving-api leaves out BatchingParameters, so its fields are declared here.
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, wrappers_pb2

    file = descriptor_pb2.FileDescriptorProto(
        name="b.proto", dependency=[wrappers_pb2.DESCRIPTOR.name]
    )
    fields = file.message_type.add(name="BatchingParameters").field
    names = ("max_batch_size", "batch_timeout_micros", "max_enqueued_batches", "num_batch_threads")
    for number, name in enumerate(names, 1):
        fields.add(name=name, number=number, type_name=".google.protobuf.Int64Value")
    fields.add(name="pad_variable_length_inputs", number=7, type="TYPE_BOOL")
    declared = descriptor_pool.Default().AddSerializedFile(file.SerializeToString())
    message = message_factory.GetMessageClass(declared.message_types_by_name["BatchingParameters"])
    batching = text_format.Parse((exported / "batching.config").read_text(), message())
    assert (batching.max_batch_size.value, batching.pad_variable_length_inputs) == (256, True)


def test_the_originals_folder_exports_as_the_next_version(tmp_path, capsys):
    (tmp_path / "7").mkdir()
    flags = {"task_name": "mrpc", "data_dir": MICRO / "mrpc", "max_seq_length": 40, **MICRO_FILES}
    run("export", model_dir=MICRO / "classifier", export_dir=tmp_path, **flags)
    printed = capsys.readouterr().out
    assert printed.count("0.6744") == 2  # The accuracy before and after.
    ports = "-p 127.0.0.1:8500:8500 -p 127.0.0.1:8501:8501"
    assert f"docker run --rm {ports} -v {tmp_path}:/models/bert:ro" in printed
    assert '"text_pair"' in printed
    assert versions.numbers_in(str(tmp_path)) == [7, 8]

    rows = [line.split("\t") for line in (MICRO / "mrpc/test.tsv").read_text().splitlines()[1:]]
    answers = bert_tf.load(tmp_path).predict([row[3] for row in rows], [row[4] for row in rows])
    golden = np.loadtxt(MICRO / "classifier/test_results.tsv")
    close([answer["probabilities"] for answer in answers], golden)


def test_a_mismatch_is_refused_and_leaves_nothing(trained, tmp_path, monkeypatch):
    encode = GraphTokenizer.encode

    def folding(self, texts):
        return encode(self, tf.strings.regex_replace(texts, "，", ","))

    monkeypatch.setattr(GraphTokenizer, "encode", folding)
    with pytest.raises(UserError, match="disagree on the ids of '房间"):
        run("export", model_dir=trained, export_dir=tmp_path)
    assert not list(tmp_path.iterdir())


def test_an_untrained_head_and_a_mixed_folder_are_refused(pretrained, trained, exported, tmp_path):
    with pytest.raises(UserError, match="no trained classifier head"):
        run("export", model_dir=pretrained, export_dir=tmp_path, labels="a,b")
    with pytest.raises(UserError, match="another format"):
        run("export", model_dir=trained, export_dir=exported, format="onnx")


def test_a_missing_extra_is_named_before_the_model_is_read(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "tf2onnx", None)
    with pytest.raises(UserError, match=r"tf2onnx is not installed. Run: pip install tf2onnx$"):
        run("export", model_dir=tmp_path, export_dir=tmp_path / "small", quantize="int8")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("flags", "tolerance"), [({"format": "onnx"}, 1e-5), ({"quantize": "int8"}, 0.05)]
)
def test_onnx_gives_the_predictors_answers(trained, expected, tmp_path, flags, tolerance):
    onnx = pytest.importorskip("onnx")
    run("export", model_dir=trained, export_dir=tmp_path, **flags)
    answers = bert_tf.load(tmp_path).predict(TEXTS, batch_size=3)
    np.testing.assert_allclose([a["probabilities"] for a in answers], expected, atol=tolerance)
    ops = [node.op_type for node in onnx.load(tmp_path / "1/model.onnx").graph.node]
    layers = ops.count("MatMulInteger") + 2 * ops.count("Split")  # A split product is three layers.
    assert layers >= 12 if "quantize" in flags else "MatMulInteger" not in ops


@needs_shared
@pytest.mark.slow
def test_a_training_command_exports_little_more_than_the_weights(colour_flags, tmp_path):
    flags = colour_flags | {"init_checkpoint": release_folder(TINY), "num_train_epochs": 1}
    run("run_classifier", output_dir=tmp_path / "run", export_dir=tmp_path / "served", **flags)
    weights = bert_tf.load(tmp_path / "run").model.named_weights().values()
    size = sum(path.stat().st_size for path in (tmp_path / "served/1").rglob("*") if path.is_file())
    assert 1 < size / sum(weight.numpy().nbytes for weight in weights) < 1.05


@pytest.mark.skipif(not shutil.which("tensorflow_model_server"), reason="needs TF Serving")
def test_a_real_server(exported, expected, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    line = ["tensorflow_model_server", "--model_name=bert", f"--model_base_path={exported}"]
    line += ["--port=0", f"--grpc_socket_path={tmp_path}/grpc", f"--rest_api_port={port}"]
    line += ["--enable_batching", f"--batching_parameters_file={exported}/batching.config"]
    url, body = f"http://127.0.0.1:{port}/v1/models/bert:predict", json.dumps({"inputs": TEXTS})
    with subprocess.Popen(line) as server:
        try:
            for _ in range(60):
                try:
                    reply = json.load(urllib.request.urlopen(url, body.encode()))
                    break
                except OSError:
                    time.sleep(1)
            else:
                pytest.fail("The server did not answer.")
        finally:
            server.terminate()
    close(reply["outputs"]["probabilities"], expected)
