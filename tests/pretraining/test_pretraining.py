import json
import shutil
import subprocess

import numpy as np
import pytest
import tensorflow as tf

import bert_tf
from bert_tf import UserError
from bert_tf.batching.batch_types import BatchLayout
from bert_tf.checkpoints.folder import open_weights
from bert_tf.checkpoints.options import ModelOptions
from bert_tf.checkpoints.tf1 import bundle
from bert_tf.inference.engines.keras_model import build_model
from bert_tf.pretraining.streams import Stream
from bert_tf.pretraining.survey import Lengths
from bert_tf.runtime.devices import Devices
from bert_tf.tasks.pretraining import Pretraining
from tests.support import (
    MICRO,
    MICRO_FILES,
    PRETRAINING,
    TWELVE_STEPS,
    assert_googles_scores,
    assert_same_tensors,
    command_line,
    copy_model,
    environment,
    run,
    scores_in,
    tensors_in,
)

RECORDS = MICRO / "records.tfrecord"
START = {"init_checkpoint": MICRO / "pretrained/model.ckpt-300"}


def make_records(path, **flags):
    files = {"input_file": MICRO / "corpus.txt", "vocab_file": MICRO / "vocab.txt"}
    run("create_pretraining_data", output_file=path, original_order=True, **files, **flags)
    return path


def test_evaluation_equals_the_originals(tmp_path):
    folder = shutil.copytree(
        MICRO / "pretrained", tmp_path / "run", ignore=shutil.ignore_patterns("*.txt")
    )
    flags = {
        "max_seq_length": 48,
        "max_predictions_per_seq": 7,
        "max_eval_steps": 10,
        "do_eval": True,
    }
    run(
        "run_pretraining",
        input_file=RECORDS,
        output_dir=folder,
        bert_config_file=MICRO / "bert_config.json",
        **flags,
    )
    assert_googles_scores(folder, MICRO / "pretrained")


def test_twelve_steps_give_the_originals_weights_and_slots(tmp_path):
    run("run_pretraining", output_dir=tmp_path, max_eval_steps=1, **TWELVE_STEPS)
    assert_same_tensors(tensors_in(tmp_path), tensors_in(MICRO / "twelve_steps"), 2e-5)
    assert_googles_scores(tmp_path, MICRO / "twelve_steps")
    assert not (tmp_path / "vocab.txt").exists()


def test_held_out_records_count_once_each_on_any_number_of_replicas(pretrained, tmp_path):
    count = len(list(tf.data.TFRecordDataset(str(RECORDS))))
    flags = {"init_checkpoint": pretrained, "do_eval": True}
    run(
        "run_pretraining",
        input_file=RECORDS,
        eval_batch_size=count,
        max_eval_steps=1,
        output_dir=tmp_path / "a",
        **flags,
    )
    run(
        "run_pretraining",
        eval_file=RECORDS,
        eval_batch_size=count - 10,
        num_cpu_devices=2,
        output_dir=tmp_path / "b",
        **flags,
    )
    whole, held_out = scores_in(tmp_path / "a"), scores_in(tmp_path / "b")
    del held_out["loss"]  # A mean of the batches' means.
    assert {name: whole[name] for name in held_out} == pytest.approx(held_out, abs=1e-6)
    assert held_out["mask_token_loss"] != held_out["masked_lm_loss"]


@pytest.mark.slow
def test_a_new_model_learns_with_every_option_and_feeds_the_classifier(colour_flags, tmp_path):
    records = make_records(
        tmp_path / "records",
        max_seq_length=32,
        sentence_objective="sentence_order",
        short_seq_prob=0.7,
    )
    options = dict.fromkeys(
        ["dynamic_masking", "do_whole_word_mask", "pre_layer_norm", "pack_records", "do_train"],
        True,
    )
    run(
        "run_pretraining",
        input_file=records,
        eval_file=records,
        output_dir=tmp_path / "run",
        export_dir=tmp_path / "served",
        sentence_objective="sentence_order",
        optimizer="lamb",
        learning_rate=0.03,
        train_batch_size=8,
        num_train_steps=150,
        seed=12345,
        num_warmup_steps=5,
        **options | MICRO_FILES,
    )
    assert scores_in(tmp_path / "run")["mask_token_loss"] < 3.7  # Guessing evenly gives 4.6.
    assert (
        json.loads((tmp_path / "run/bert_config.json").read_text())["hidden_act"]
        == "gelu+pre_layer_norm"
    )
    assert len(bert_tf.load(tmp_path / "served").predict(["Ada"])[0]["embedding"]) == 32
    flags = colour_flags | {"init_checkpoint": tmp_path / "run", "output_dir": tmp_path / "tuned"}
    run("run_classifier", **flags | {"num_train_epochs": 60, "eval_steps": 999})
    assert scores_in(tmp_path / "tuned")["eval_accuracy"] > 0.8


@pytest.mark.slow
def test_it_trains_on_a_machine_with_one_thread(pretrained, tmp_path):
    flags = PRETRAINING | {"init_checkpoint": pretrained, "gradient_accumulation_steps": 2}
    line = command_line("run_pretraining", output_dir=tmp_path, **flags)
    subprocess.run(line, env=environment(TF_NUM_INTEROP_THREADS="1"), check=True, timeout=300)
    assert tensors_in(tmp_path)["global_step"] == 4


def test_pre_layer_norm_leaves_the_residual_stream_unnormalised():
    config = bert_tf.BertConfig(9, 8, 2, 2, 8, initializer_range=0.5, pre_layer_norm=True)
    first, last = bert_tf.Encoder(config)({"input_ids": np.array([[1, 2, 3]])}, all_layers=True)[
        "layer_outputs"
    ]
    assert np.abs(np.std(first, axis=-1) - 1).max() > 0.1
    np.testing.assert_allclose(np.std(last, axis=-1), 1, atol=1e-4)


def test_packed_records_have_the_losses_that_they_have_alone(pretrained, tmp_path):
    records = make_records(tmp_path / "records", max_seq_length=64, short_seq_prob=1, dupe_factor=1)
    task, context = Pretraining(), tf.distribute.InputContext()
    model = build_model(
        open_weights(ModelOptions(init_checkpoint=str(pretrained))), task, Devices(xla=True)
    )

    def losses(feed):
        batch = {name: value[0] for name, value in next(iter(feed)).items()}
        sums = task.measure(model(batch), batch, None)
        rows = np.stack([sums["masked_lm"][:, 0], sums["next_sentence"][:, 0]], axis=1)
        return rows[batch["next_sentence_weights"] > 0]

    def stream(size):
        return Stream(
            [str(records)], Lengths(64, 20), BatchLayout(1, 1, size), lambda batch, _: batch, 0
        )

    alone, packed = (
        losses(stream(300).for_evaluation(300, context)),
        losses(stream(16).for_training(0, True, context)),
    )
    assert len(packed) > 24
    assert np.abs(packed[:, None] - alone).max(axis=2).min(axis=1).max() < 1e-4


def test_masked_words_alone_need_no_sentence_head(tmp_path, caplog):
    folder = copy_model("pretrained", tmp_path / "model")
    before = {n: v for n, v in tensors_in(folder).items() if "seq_relationship" not in n}
    bundle.write(str(folder / "model.ckpt-300"), before)
    flags = {
        "init_checkpoint": folder,
        "input_file": RECORDS,
        "output_dir": tmp_path / "run",
        "do_eval": True,
    }
    with pytest.raises(UserError, match="no next-sentence head"):
        run("run_pretraining", **flags)
    steps = {"do_train": True, "num_train_steps": 2, "num_warmup_steps": 0, "max_eval_steps": 1}
    run("run_pretraining", sentence_objective="none", **flags, **steps)
    after = tensors_in(tmp_path / "run")
    np.testing.assert_array_equal(
        after["bert/pooler/dense/kernel"], before["bert/pooler/dense/kernel"]
    )
    assert not np.array_equal(
        after["cls/predictions/output_bias"], before["cls/predictions/output_bias"]
    )
    assert not [name for name in scores_in(tmp_path / "run") if "sentence" in name]


def test_bad_records_are_found_at_the_start(pretrained, tmp_path):
    def attempt(**flags):
        run(
            "run_pretraining",
            init_checkpoint=pretrained,
            output_dir=tmp_path / "run",
            do_train=True,
            **flags,
        )

    other = make_records(tmp_path / "other", max_seq_length=32, dupe_factor=1)
    with pytest.raises(
        UserError, match=f"{other} has max_seq_length 32 .* but {RECORDS} has max_seq_length 48"
    ):
        attempt(input_file=f"{RECORDS},{other}")
    with pytest.raises(UserError, match="Drop --max_seq_length"):
        attempt(input_file=RECORDS, max_seq_length=128)
    (tmp_path / "cut").write_bytes(RECORDS.read_bytes()[:1000])
    with pytest.raises(UserError, match="cut is truncated or corrupt at record 3"):
        attempt(input_file=tmp_path / "cut")
    with pytest.raises(UserError, match="has no masked_lm_positions"):
        attempt(input_file=MICRO / "classifier/eval.tf_record")
    with pytest.raises(UserError, match="matches no file"):
        attempt(input_file=tmp_path / "*.tfrecord")
    assert not (tmp_path / "run").exists()


def test_damage_deep_in_a_file_is_named_too(pretrained, tmp_path):
    (tmp_path / "long").write_bytes((RECORDS.read_bytes() * 11)[:-9])
    flags = {"do_eval": True, "eval_batch_size": 500, "max_eval_steps": 5, "output_dir": tmp_path}
    with pytest.raises(UserError, match="long is truncated or corrupt at record 2145"):
        run("run_pretraining", init_checkpoint=pretrained, input_file=tmp_path / "long", **flags)


def test_training_skips_unused_masks_and_has_the_same_losses(undropped):
    task, weights = Pretraining(), open_weights(ModelOptions(init_checkpoint=str(undropped)))
    model = build_model(weights, task, Devices())
    stream = Stream([str(RECORDS)], Lengths(48, 7), BatchLayout(1, 1, 64), lambda b, _: b, 0)
    groups = next(iter(stream.for_evaluation(64, tf.distribute.InputContext())))
    batch = {name: value[0] for name, value in groups.items()}
    used = batch["masked_lm_weights"].numpy() > 0
    listed, whole = model(batch, tf.constant([1, 2])), model(batch)
    assert len(listed["masked_lm"]) == used.sum() + 1 < used.size
    found, expected = (task.losses(outputs, batch)["masked_lm"] for outputs in (listed, whole))
    np.testing.assert_allclose(found[used], expected[used], atol=1e-5)
