"""The Model Garden's models, in and out, against tf-models-official itself."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import filelock
import numpy as np
import pytest
import tensorflow as tf
import yaml

import bert_tf
from bert_tf.errors import UserError
from bert_tf.pretraining import survey
from bert_tf.tasks import recorded
from tests.checkpoints.probe import IDS, MASK, SEGMENTS
from tests.checkpoints.probing import INPUTS, assert_alike, logits_of, weights_of, words_of
from tests.support import MICRO, assert_same_tensors, environment, records_in, run

pytestmark = pytest.mark.slow
THEIR_INPUTS = {"input_word_ids": IDS, "input_mask": MASK, "input_type_ids": SEGMENTS}
THEIR_INPUTS = {name: tf.constant(value) for name, value in THEIR_INPUTS.items()}
FLAGS = {"tagger": {}, "spans": {"max_seq_length": 16}}


@pytest.fixture(scope="module")
def garden(tmp_path_factory):
    """Made once, for all the processes of a test run."""
    base = tmp_path_factory.getbasetemp()
    root = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "garden"
    with filelock.FileLock(f"{root}.lock"):
        if not root.exists():
            line = [sys.executable, Path(__file__).with_name("make_garden_models.py"), root]
            subprocess.check_call(line, env=environment(TF_USE_LEGACY_KERAS="1"))
    return root


@pytest.mark.parametrize("name", ["encoder", "hub"])
def test_an_encoder(garden, name):
    outputs = bert_tf.load_encoder(garden / name)(INPUTS)
    for key, expected in np.load(garden / f"{name}.npz").items():
        assert_alike(outputs[key], expected)


@pytest.mark.parametrize(
    "name", ["classifier", "own_pooler", "tagger", "spans", "served", "on_hub"]
)
def test_a_model_with_its_head(garden, name):
    logits = logits_of(garden / name, **FLAGS.get(name, {"labels": list("abc")}))
    assert_alike(logits, np.load(garden / f"{name}.npz")["logits"])


def test_the_heads_of_pre_training(garden):
    outputs = words_of(garden / "pretrainer", "next_sentence")
    for key, expected in np.load(garden / "pretrainer.npz").items():
        assert_alike(outputs[key], expected)
    assert_alike(words_of(garden / "hub")["masked_lm"], np.asarray(outputs["masked_lm"]))


def test_settings_come_from_the_params_the_assets_and_the_graph(garden, caplog):
    assert weights_of(garden / "classifier").metadata.task.settings == {"max_seq_length": 12}
    assert weights_of(garden / "tagger").metadata.task.settings["labels"] == ["O", "I-PER"]
    assert weights_of(garden / "on_hub").metadata.task.settings["label_type"] == "multi"
    assert weights_of(garden / "hub").tokenizer.do_lower_case is False
    assert "WARNING" not in caplog.text
    weights_of(garden / "encoder")
    assert "the Model Garden's defaults" in caplog.text


@pytest.mark.parametrize(
    ("encoder", "message"),
    [
        ({"type": "bigbird"}, "type is bigbird"),
        ({"bert": {"norm_first": True}}, "norm_first"),
        ({"bert": {"num_attention_heads": 4}}, "has num_attention_heads 2"),
    ],
)
def test_params_of_another_network_are_refused(garden, tmp_path, encoder, message):
    (tmp_path / "a.yaml").write_text(yaml.safe_dump(encoder))
    with pytest.raises(UserError, match=message):
        weights_of(garden / "spans", bert_config_file=str(tmp_path / "a.yaml"))


def test_a_graph_with_norm_first_is_refused(garden):
    with pytest.raises(UserError, match="norm_first"):
        weights_of(garden / "norm_first")


def test_params_run_no_code(garden, tmp_path):
    model = shutil.copytree(garden / "tagger", tmp_path / "model")
    (model / "params.yaml").write_text(f"task: !!python/object/apply:os.mkdir [{tmp_path}/ran]\n")
    with pytest.raises(UserError, match=r"params\.yaml:1"):
        weights_of(model)
    assert not (tmp_path / "ran").exists()


def test_a_checkpoint_of_something_else_says_so(tmp_path):
    tf.train.Checkpoint(w=tf.Variable([1.0], name="conv/kernel")).save(str(tmp_path / "ckpt"))
    with pytest.raises(UserError, match=r"holds no BERT.*conv/kernel"):
        weights_of(tmp_path)


@pytest.mark.parametrize("name", ["encoder", "own_pooler", "tagger", "spans", "pretrainer"])
def test_tf_models_official_restores_an_export(garden, name, tmp_path):
    run("export", model_dir=garden / name, export_dir=tmp_path / "out", format="model_garden")
    assert_same_tensors(*(dict(weights_of(f).tensors) for f in (tmp_path / "out", garden / name)))

    from official.nlp.configs import encoders

    params = yaml.safe_load((tmp_path / "out/encoder.yaml").read_text())
    encoder = encoders.build_encoder(encoders.EncoderConfig(params["task"]["model"]["encoder"]))
    status = tf.train.Checkpoint(encoder=encoder).read(tf.train.latest_checkpoint(tmp_path / "out"))
    status.expect_partial().assert_existing_objects_matched()
    ours = bert_tf.load_encoder(garden / name)(INPUTS)
    for key in ("sequence_output", "pooled_output"):
        assert_alike(ours[key], encoder(THEIR_INPUTS)[key].numpy())


def test_a_network_that_the_garden_lacks_is_not_exported(pretrained, tmp_path):
    config = (pretrained / "bert_config.json").read_text().replace('"gelu"', '"gelu_erf"')
    (tmp_path / "erf.json").write_text(config)
    flags = {"bert_config_file": tmp_path / "erf.json", "export_dir": tmp_path / "out"}
    with pytest.raises(UserError, match="hidden_act is gelu_erf"):
        run("export", model_dir=pretrained, format="model_garden", **flags)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("name", ["served/1", "from_ids/1", "hub"])
def test_an_export_takes_the_place_of_a_saved_model(garden, name, tmp_path):
    flags = {} if name == "hub" else {"labels": "a,b,c"}
    inputs = {"input_word_ids": tf.constant(IDS)} if "from_ids" in name else THEIR_INPUTS
    run("export", model_dir=garden / name, export_dir=tmp_path, like=garden / name, **flags)
    loaded = [tf.saved_model.load(str(path)) for path in (garden / name, tmp_path / "1")]
    old, new = (model.signatures["serving_default"](**inputs) for model in loaded)
    assert old.keys() == new.keys()
    for key, expected in old.items():
        assert_alike(new[key], expected.numpy())


def test_records_with_the_gardens_names_mix_with_googles(tmp_path):
    examples = records_in(MICRO / "records.tfrecord")[:6]
    googles = tf.constant([example.SerializeToString() for example in examples])
    for example in examples[::2]:
        features = example.features.feature
        for ours, theirs in (("input_ids", "input_word_ids"), ("segment_ids", "input_type_ids")):
            features[theirs].CopyFrom(features[ours])
            del features[ours]
    mixed = [example.SerializeToString() for example in examples]
    with tf.io.TFRecordWriter(str(tmp_path / "records")) as writer:
        for record in mixed:
            writer.write(record)
    lengths = survey.survey([str(tmp_path / "records")], 1000).lengths
    assert_same_tensors(survey.parse(tf.constant(mixed), lengths), survey.parse(googles, lengths))
    ids = list(recorded.token_ids(str(MICRO / "records.tfrecord")))[:6]
    assert list(recorded.token_ids(str(tmp_path / "records"))) == ids  # As fine-tuning reads them.

    del examples[0].features.feature["input_word_ids"]
    with pytest.raises(tf.errors.InvalidArgumentError):
        survey.parse(tf.constant([examples[0].SerializeToString()]), lengths)
