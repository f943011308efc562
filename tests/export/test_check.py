"""The check before an export is published: planted faults are caught, and ties are let through."""

import dataclasses
import json

import numpy as np
import pytest
import safetensors.numpy

import bert_tf
from bert_tf import UserError
from bert_tf.checkpoints import plain_folders
from bert_tf.checkpoints.huggingface import writing
from bert_tf.checkpoints.metadata import Metadata, RunRecord
from bert_tf.checkpoints.tokenizers import stored_tokenizers
from bert_tf.export import saved_model, tf1_signatures
from bert_tf.inference import equivalence
from bert_tf.inference.engines import graph_writer
from bert_tf.inference.engines.onnx_network import OnnxNetwork
from bert_tf.inference.equivalence import Expected, require_same
from bert_tf.inference.predictor import Predictor
from bert_tf.tasks.answering.task import Answering
from tests.export import micro_models
from tests.support import MICRO, MICRO_FILES, assert_same_answers, run
from tests.tf1_forks import FORKS

NAMES = np.array(["a", "b", "c", "d"], object)


def choosing(*logits):
    def decode(outputs):
        values = np.asarray(outputs["logits"])
        return {"label": NAMES[values.argmax(axis=1)], "best": values.max(axis=1)}

    return Expected({"logits": np.float32(logits)}, decode)


def answer(label, best=2.0):
    return {"label": np.array([label], object), "best": np.array([best], np.float32)}


@pytest.mark.parametrize(
    ("logits", "right"),
    [([2, 2, 0, 0], "ab"), ([2, 2 - 1e-6, 0, 0], "ab"), ([2, 2 - 1e-4, 0, 0], "a")],
)
def test_only_answers_that_tie_may_be_swapped(logits, right):
    for label in NAMES:
        if label in right:
            require_same(answer(label), choosing(logits), "here")
        else:
            with pytest.raises(UserError, match="disagree on label here"):
                require_same(answer(label), choosing(logits), "here")


@pytest.mark.parametrize("found", [answer("a", 2.0001), answer("a", np.nan), {"label": NAMES[:1]}])
def test_a_tie_excuses_no_other_output(found):
    with pytest.raises(UserError, match="disagree on best"):
        require_same(found, choosing([2, 2, 2, 2]), "here")


def test_entities_may_round_otherwise_but_that_excuses_nothing():
    def listing(probabilities, label="PER"):
        entities = [{"label": label, "probability": round(float(p), 6)} for p in probabilities]
        return {"entities_json": np.array([json.dumps(entities)], object)}

    right = np.linspace(0.1, 0.9, 200, dtype=np.float32)
    expected = Expected({"logits": right}, lambda outputs: listing(outputs["logits"]))
    require_same(listing(right + 3e-6), expected, "here")
    with pytest.raises(UserError, match="disagree on the probabilities in entities_json"):
        require_same(listing(right + 1e-4), expected, "here")
    for wrong in (listing(right, "LOC"), listing(right[1:])):
        with pytest.raises(UserError, match="disagree on entities_json"):
            require_same(wrong, expected, "here")


def refused(folder, message, **flags):
    with pytest.raises(UserError, match=message):
        run("export", export_dir=folder / "out", **flags)
    assert not list(folder.glob("out/*"))
    assert not list(folder.glob(".draft*"))


@pytest.fixture(scope="module")
def pairs(tmp_path_factory):
    return micro_models.write(tmp_path_factory.mktemp("models") / "pairs", "bert", "pairs")


@pytest.mark.parametrize(
    ("method", "flags"),
    [
        ("token_ids", {"text_ops": False}),
        *(pytest.param(n, {}, marks=pytest.mark.slow) for n in ("token_ids", "embed", "classify")),
    ],
)
def test_a_fault_in_any_signature_is_caught(pairs, tmp_path, monkeypatch, method, flags):
    owner = saved_model._IdSignature if method == "token_ids" else saved_model._Signatures
    name = "of_examples" if method == "classify" else method
    right = getattr(owner, name)

    def wrong(self, *signature, **inputs):
        outputs = right(self, *signature, **inputs)
        return {n: v + 1e-3 if v.dtype.is_floating else v for n, v in outputs.items()}

    monkeypatch.setattr(owner, name, wrong)
    signature = r"(serving_default|token_ids)" if flags else method
    refused(tmp_path, f"in the signature {signature}", model_dir=pairs, **flags)


@pytest.mark.slow
def test_old_clients_inputs_that_are_mixed_up_are_caught(tmp_path, monkeypatch):
    def without_segments(given, old, right=tf1_signatures._token_inputs):
        ids, mask, segments = right(given, old)
        return [ids, mask, segments * 0]

    monkeypatch.setattr(tf1_signatures, "_token_inputs", without_segments)
    flags = {"model_dir": MICRO / "classifier", "task_name": "mrpc", **MICRO_FILES}
    refused(tmp_path, "in the signature", like=FORKS / "served_ids", max_seq_length=40, **flags)


@pytest.mark.parametrize(
    "flags", [{"format": "release"}, pytest.param({"text_ops": False}, marks=pytest.mark.slow)]
)
def test_a_model_that_gives_nan_is_not_exported(tmp_path, flags):
    def diverged(tensors):
        tensors["output_bias"][0] = np.nan

    model = micro_models.write(tmp_path / "run", "bert", "pairs", diverged)
    refused(tmp_path, "NaN .*lower --learning_rate", model_dir=model, **flags)


@pytest.mark.parametrize(("factor", "message"), [(-1, "nothing was exported"), (np.nan, "logits")])
def test_fewer_bits_must_stay_near_the_model(pairs, tmp_path, monkeypatch, factor, message):
    monkeypatch.setattr(
        graph_writer.BFloat16Writer, "matrix", lambda self, v: self.constant(v * factor)
    )
    refused(tmp_path, message, model_dir=pairs, quantize="bfloat16")


@pytest.fixture
def tied(tmp_path, monkeypatch):
    """A question model whose windows are all alike, on an engine that rounds the later ones up."""

    def rounding_otherwise(self, windows, batch_size, right=OnnxNetwork.run):
        logits = right(self, windows, batch_size)["logits"]
        return {"logits": logits + np.linspace(0, 1e-6, len(logits), dtype="f")[:, None, None]}

    monkeypatch.setattr(OnnxNetwork, "run", rounding_otherwise)
    monkeypatch.setattr(equivalence, "_long_text", lambda _: "the red kettle " * 60)
    return micro_models.write(tmp_path / "run", "bert", Answering(40, 6, 6))


def test_an_export_whose_answers_tie_is_kept(tied, tmp_path):
    run("export", model_dir=tied, export_dir=tmp_path / "out", format="onnx")
    models = bert_tf.load(tied, engine="tensorflow"), bert_tf.load(tmp_path / "out")
    first, second = (model.predict([""], ["the red kettle " * 60])[0] for model in models)
    assert first["answer"] == second["answer"]
    assert first["start"] != second["start"]


def test_a_wrong_export_is_caught_though_its_answers_tie(tied, tmp_path, monkeypatch):
    def shifted(self, *arguments, right=Predictor.answer):
        answers = right(self, *arguments)
        return answers | {"end": answers["end"] + 1}

    monkeypatch.setattr(Predictor, "answer", shifted)
    refused(tmp_path, "disagree on end", model_dir=tied, format="onnx")


def test_a_plain_folder_that_loses_a_setting_is_caught(pairs, tmp_path, monkeypatch):
    monkeypatch.setattr(writing, "keep_settings", lambda *_: None)
    refused(tmp_path, "disagree on the setting", model_dir=pairs, format="huggingface")


def test_a_plain_folder_with_another_tokenizer_is_caught(pairs, tmp_path, monkeypatch):
    monkeypatch.setattr(
        stored_tokenizers, "beyond_hugging_face", lambda _: None
    )  # The final sigma.
    refused(tmp_path, "the ids of 'Straße, ΟΔΟΣ", model_dir=pairs, format="huggingface")


@pytest.mark.parametrize(
    ("name", "message"),
    [("bert/encoder/layer_0/output/dense/kernel", "in predict"), ("output_bias", "the weight")],
)
def test_a_plain_folder_with_another_weight_is_caught(tmp_path, monkeypatch, name, message):
    def wrong(path, weights, right=plain_folders._WRITERS["release"]):
        changed = {**weights.tensors, name: weights.tensors[name] * 1.01}
        right(path, dataclasses.replace(weights, tensors=changed))

    monkeypatch.setitem(plain_folders._WRITERS, "release", wrong)
    flags = {"model_dir": MICRO / "classifier", **MICRO_FILES}  # It has no names for its labels.
    refused(tmp_path, message, format="release", **flags)


@pytest.mark.parametrize(
    ("name", "form", "given", "length"),
    [("classifier", "release", {"labels": ["a", "b"]}, 40), ("squad", "huggingface", {}, 48)],
)
def test_a_plain_folder_keeps_the_length_of_a_run_of_googles_code(
    tmp_path, name, form, given, length
):
    run("export", model_dir=MICRO / name, export_dir=tmp_path / "out", format=form, **MICRO_FILES)
    assert bert_tf.load(tmp_path / "out", **given).task.max_seq_length == length


def test_a_hugging_face_folder_keeps_settings_only_for_the_head_that_they_suit(tmp_path):
    model, hub = micro_models.write(tmp_path / "run", "albert", "pairs"), tmp_path / "hub"
    record = RunRecord(data="0123", columns={"text_column": "body"}, options={"seed": 1})
    dataclasses.replace(Metadata.read(str(model)), run=record).write(str(model))
    run("export", model_dir=model, export_dir=hub, format="huggingface")
    assert Metadata.read(str(hub)).run == RunRecord(columns=record.columns)
    inputs = json.loads((hub / "tokenizer_config.json").read_text())["model_input_names"]
    assert inputs == ["input_ids", "token_type_ids", "attention_mask"]

    config = json.loads((hub / "config.json").read_text())
    (hub / "config.json").write_text(json.dumps(config | {"id2label": dict(enumerate("xyz"))}))
    task = bert_tf.load(hub).task
    assert_same_answers([[*task.labels], task.thresholds], [["x", "y", "z"], [0.1, 0.5, 0.9]])

    tensors = safetensors.numpy.load_file(hub / "model.safetensors")
    tensors["classifier.bias"] += 1
    safetensors.numpy.save_file(tensors, hub / "model.safetensors")
    with pytest.raises(UserError, match=r"bert_tf.json was written for another head"):
        bert_tf.load(hub)
