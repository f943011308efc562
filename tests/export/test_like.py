"""Exports for the clients of an old model, and for plain TensorFlow."""

import base64
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf
from tensorflow_serving.apis import prediction_log_pb2

import bert_tf
from bert_tf import UserError
from bert_tf.checkpoints.tf1 import graphs
from bert_tf.export import warm_up
from tests.serving import serving
from tests.support import MICRO, MICRO_FILES, run
from tests.tf1_forks import FORKS, INPUTS, POOLED, TOKENS, mrpc_records, session, v1, weight

MODEL = {
    "model_dir": MICRO / "classifier",
    "task_name": "mrpc",
    "max_seq_length": 40,
    **MICRO_FILES,
}


def export(folder, **flags):
    run("export", export_dir=folder, **MODEL | flags)
    return str(folder / "1")


def signatures_of(folder):
    found = graphs.read(f"{folder}/saved_model.pb").signatures
    return {key: signature for key, signature in found.items() if not key.startswith("__")}


def ask(folder, fetches, feeds):
    """As a client in Java, Go or C++ does: by the names of tensors."""
    with tf.Graph().as_default(), v1.Session() as opened:
        v1.saved_model.load(opened, ["serve"], str(folder))
        return opened.run(fetches, feeds)


def post(folder, body, method="predict"):
    with serving(folder) as server:
        return server.ask(f"/v1/models/bert:{method}", body).json


def old_model(path, outputs, inputs=lambda given: {}):
    """The served classifier, with a signature of these further inputs and these outputs."""
    with session() as opened:
        get = opened.graph.get_tensor_by_name
        given = {f"Old-{name}": get(tensor) for name, tensor in INPUTS.items()}
        given |= inputs(given)
        v1.saved_model.simple_save(opened, str(path), given, outputs(get, given))
    return path


def test_ids_get_the_old_answers_by_the_old_names(tmp_path):
    new, (_, ids, expected) = export(tmp_path, like=FORKS / "served_ids"), mrpc_records()
    assert signatures_of(new) == signatures_of(FORKS / "served_ids")
    found = ask(
        new,
        "loss/Softmax:0",
        {INPUTS[name]: rows for name, rows in ids.items()} | {"label_ids_1:0": [0] * len(expected)},
    )
    np.testing.assert_allclose(found, expected, atol=1e-5)
    rows = [{n: v[row].tolist() for n, v in ids.items()} | {"label_ids": -1} for row in range(3)]
    np.testing.assert_allclose(
        post(new, {"instances": rows})["predictions"], expected[:3], atol=1e-5
    )
    short = {name: rows[:, :30].tolist() for name, rows in ids.items()} | {"label_ids": [0]}
    warm_ups = list(tf.data.TFRecordDataset(f"{new}/{warm_up.FILE}").as_numpy_iterator())
    assert len(warm_ups) == 2
    for log in map(prediction_log_pb2.PredictionLog.FromString, warm_ups):
        inputs = {n: tf.make_ndarray(v).tolist() for n, v in log.predict_log.request.inputs.items()}
        assert np.shape(post(new, {"inputs": inputs})["outputs"]) == (1, 2)
    assert "in the shape (None, 40)" in post(new, {"inputs": short})["error"]


@pytest.mark.slow
def test_serialized_examples_get_the_old_answers(tmp_path):
    new, (records, _, expected) = export(tmp_path, like=FORKS / "served_examples"), mrpc_records()
    assert signatures_of(new) == signatures_of(FORKS / "served_examples")
    rows = [{"examples": {"b64": base64.b64encode(record).decode()}} for record in records]
    np.testing.assert_allclose(post(new, {"instances": rows})["predictions"], expected, atol=1e-5)


@pytest.mark.slow
def test_every_usual_output_is_matched_and_another_can_be_mapped(tmp_path):
    def outputs(get, given):
        return {
            "Class": tf.cast(tf.argmax(get("loss/Softmax:0"), 1), tf.int32),
            "raw": get("loss/BiasAdd:0"),
            "logs": get("loss/LogSoftmax:0"),
            "vector": get(POOLED),
            "tokens": get(TOKENS),
            "id": tf.identity(given["key"]),
            "odd": tf.exp(get("loss/LogSoftmax:0")),
        }

    old = old_model(tmp_path / "old", outputs, lambda _: {"key": v1.placeholder(tf.int64, [None])})
    with pytest.raises(UserError, match=r"cannot match the output odd .* --like_names=odd=X"):
        export(tmp_path / "new", like=old)
    new = export(tmp_path / "new", like=old, like_names="odd=probabilities")
    assert signatures_of(new) == signatures_of(old)
    ids, signature = mrpc_records()[1], signatures_of(old)["serving_default"]
    keys = np.arange(len(ids["input_ids"]))
    feeds = {INPUTS[name]: rows for name, rows in ids.items()} | {
        signature.inputs["key"].name: keys
    }
    fetches = {name: info.name for name, info in signature.outputs.items()}
    before, after = (ask(folder, fetches, feeds) for folder in (old, new))
    for answers in (before, after):
        answers["tokens"] = answers["tokens"][ids["input_mask"] > 0]
    for name, expected in before.items():
        np.testing.assert_allclose(after[name], expected, atol=1e-5, err_msg=name)
    columns = {f"Old-{name}": rows.tolist() for name, rows in ids.items()} | {"key": keys.tolist()}
    assert post(new, {"inputs": columns})["outputs"]["Class"] == before["Class"].tolist()


@pytest.mark.slow
@pytest.mark.parametrize("scope", ["ner", "cls/squad"])
def test_a_tagger_and_a_squad_model_replace_themselves(tmp_path, scope):
    with session() as opened:
        get, classes = opened.graph.get_tensor_by_name, 4 if scope == "ner" else 2
        kernel = weight(opened, f"{scope}/output_weights", classes, 32)
        logits = tf.matmul(tf.reshape(get(TOKENS), [-1, 32]), kernel, transpose_b=True)
        logits = tf.nn.bias_add(logits, weight(opened, f"{scope}/output_bias", classes))
        logits = tf.reshape(logits, [-1, 40, classes])
        outputs = dict(zip("ab", tf.unstack(tf.transpose(logits, [2, 0, 1])), strict=False))
        outputs = {"tags": tf.argmax(logits, 2)} if scope == "ner" else outputs
        kept = [v for v in v1.global_variables() if not v.name.startswith("output_")]
        inputs = {name: get(tensor) for name, tensor in INPUTS.items()}
        builder = v1.saved_model.Builder(str(old := tmp_path / "old"))
        signatures = {"predict": v1.saved_model.predict_signature_def(inputs, outputs)}
        builder.add_meta_graph_and_variables(
            opened, ["serve"], signatures, saver=v1.train.Saver(kept)
        )
        builder.save()
    labels = "O,B-PER,X" if scope == "ner" else None
    new = export(tmp_path / "new", model_dir=old, like=old, task_name=None, labels=labels)
    assert signatures_of(new) == signatures_of(old)
    ids = mrpc_records()[1]
    feeds, is_real = {INPUTS[name]: rows for name, rows in ids.items()}, ids["input_mask"] > 0
    answers = (ask(f, [tensor.name for tensor in outputs.values()], feeds) for f in (old, new))
    for before, after in zip(*answers, strict=True):
        np.testing.assert_allclose(after[is_real], before[is_real], atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("output", "message"),
    [
        (lambda logits, _: tf.sigmoid(logits), "is a sigmoid"),
        (lambda logits, _: tf.nn.softmax(tf.tile(logits, [1, 2])), r"is float32 \(None, 4\)"),
        (lambda logits, _: tf.argmax(tf.tile(logits, [1, 2]), 1), "chooses from 4 classes"),
        (lambda logits, age: tf.nn.softmax(logits + age), "what the input age is for"),
    ],
)
def test_what_the_new_model_cannot_give_is_refused(tmp_path, output, message):
    old = old_model(
        tmp_path / "old",
        lambda get, given: {"out": output(get("loss/BiasAdd:0"), given["age"])},
        lambda _: {"age": v1.placeholder(tf.float32, [None, 1])},
    )
    with pytest.raises(UserError, match=message):
        export(tmp_path / "new", like=old)
    assert not (tmp_path / "new/1").exists()


PLAIN = """
import json, sys, tensorflow as tf
model = tf.saved_model.load(sys.argv[1]).signatures["serving_default"]
ids = tf.constant([json.loads(sys.argv[2])])
answer = model(input_ids=ids, input_mask=ids * 0 + 1, segment_ids=ids * 0)
assert "tensorflow_text" not in sys.modules
print(float(answer["probabilities"][0, 0]))
"""


@pytest.mark.slow
def test_without_text_ops_plain_tensorflow_loads_it(tmp_path, capsys, micro_tokenizer):
    new = export(tmp_path, text_ops=False, task_name=None, labels="no,yes")
    assert "tensorflow_text" not in capsys.readouterr().out
    (answer,) = bert_tf.load(new).predict(["Ada left"])
    first, last = (micro_tokenizer.vocabulary.ids[marker] for marker in ("[CLS]", "[SEP]"))
    line = [
        sys.executable,
        "-c",
        PLAIN,
        new,
        str([first, *micro_tokenizer.encode("Ada left"), last]),
    ]
    printed = subprocess.run(line, capture_output=True, text=True, check=True).stdout
    assert float(printed) == pytest.approx(answer["probabilities"][0], abs=1e-6)
