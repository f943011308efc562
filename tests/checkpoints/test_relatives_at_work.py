"""Relatives go through the same commands as BERT, from raw text."""

import json
import random
import signal

import pytest

import bert_tf
from bert_tf.checkpoints.huggingface import config_json, writing
from bert_tf.errors import Interrupted, UserError
from bert_tf.model.names import encoder_weights
from tests.support import (
    MICRO,
    assert_same_answers,
    assert_same_tensors,
    run,
    scores_in,
    signal_at,
    tensors_in,
)
from tests.text import hub_folders

pytestmark = pytest.mark.slow
SIZES = {"vocab_size": 500, "hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
USUAL = SIZES | {"intermediate_size": 32, "max_position_embeddings": 64, "initializer_range": 0.1}
SETTINGS = {
    "albert": USUAL | {"embedding_size": 8},
    "longformer": USUAL | {"type_vocab_size": 1, "attention_window": 8},
    "modernbert": USUAL
    | {"num_hidden_layers": 3, "local_attention": 8, "classifier_pooling": "mean"},
    "roberta": USUAL | {"type_vocab_size": 1},
    "xlnet": {"vocab_size": 500, "d_model": 16, "n_layer": 2, "n_head": 2, "d_inner": 32},
}
TEXTS = ["Hana lifted the red kettle.", "Hana lifted the shiny basket at the market."]


def hub_model(folder, family):
    tokenizer = hub_folders.read(hub_folders.make(folder / "tokenizer", family))
    config = config_json.to_config(SETTINGS[family] | {"model_type": family}, "")
    random.seed(0)  # Keras draws its initializers' seeds from this.
    tensors = {name: w.numpy() for name, w in encoder_weights(bert_tf.Encoder(config)).items()}
    writing.write(str(folder / "hub"), config, tensors, tokenizer, None)
    return folder / "hub"


@pytest.mark.parametrize(
    "family", ["albert", "modernbert", pytest.param("xlnet", marks=pytest.mark.large)]
)
def test_a_classifier_trains_with_recipes_and_its_exports_agree(family, colour_flags, tmp_path):
    flags = colour_flags | {"init_checkpoint": hub_model(tmp_path, family), "num_train_epochs": 1}
    recipes = {
        "adversarial": "fgm",
        "layer_lr_decay": 0.9,
        "max_seq_length": 40,
        "adversarial_epsilon": 0.01,
    }
    run("run_classifier", **flags | recipes, output_dir=tmp_path / "run")
    before, after = (bert_tf.load_encoder(tmp_path / name) for name in ("hub", "run"))
    for old, new in zip(before.trainable_weights, after.trainable_weights, strict=True):
        assert (old.numpy() != new.numpy()).any(), new.path
    version = json.loads((tmp_path / "run/bert_tf.json").read_text())["format_version"]
    assert version == (3 if family == "modernbert" else 2)
    expected = bert_tf.load(tmp_path / "run").predict(TEXTS)
    for form in ("saved_model", "huggingface", *(["onnx"] if family == "modernbert" else [])):
        run("export", model_dir=tmp_path / "run", export_dir=tmp_path / form, format=form)
        assert_same_answers(bert_tf.load(tmp_path / form).predict(TEXTS), expected)


@pytest.mark.large
def test_a_longformer_learns_to_answer(squad_flags, tmp_path):
    flags = squad_flags | {"init_checkpoint": hub_model(tmp_path, "longformer")}
    flags |= {"max_seq_length": 48, "doc_stride": 24, "learning_rate": 1e-2, "num_train_epochs": 30}
    run("run_squad", **flags, output_dir=tmp_path / "run")
    assert scores_in(tmp_path / "run")["eval_exact_match"] > 0.8


def test_roberta_goes_on_pretraining_on_records_of_its_own_tokenizer(tmp_path):
    model, records = {"init_checkpoint": hub_model(tmp_path, "roberta")}, tmp_path / "records"
    lengths = {"max_seq_length": 32, "max_predictions_per_seq": 5, "dupe_factor": 2}
    run(
        "create_pretraining_data",
        input_file=MICRO / "corpus.txt",
        output_file=records,
        **model,
        **lengths,
    )
    steps = {"num_train_steps": 60, "num_warmup_steps": 5, "learning_rate": 1e-2}
    files = {"input_file": records, "eval_file": records, "output_dir": tmp_path / "run"}
    run("run_pretraining", **model, **steps, **files, do_train=True, do_eval=True)
    scores = scores_in(tmp_path / "run")
    assert scores["masked_lm_loss"] < 5  # A guess among 500 has 6.2.
    assert "next_sentence_loss" not in scores


def test_what_a_family_cannot_do_is_refused_by_name(tmp_path, colour_flags):
    (tmp_path / "a").mkdir()
    albert, xlnet = hub_model(tmp_path / "a", "albert"), hub_model(tmp_path, "xlnet")
    flags = {
        "input_file": MICRO / "records.tfrecord",
        "do_train": True,
        "output_dir": tmp_path / "o",
    }
    with pytest.raises(UserError, match="XLNet is not pre-trained on masked words"):
        run("run_pretraining", init_checkpoint=xlnet, **flags)
    flags = colour_flags | {"init_checkpoint": albert, "output_dir": tmp_path / "o"}
    with pytest.raises(UserError, match="shares its layers"):
        run("run_classifier", **flags, student_layers="0,1")


@pytest.mark.parametrize(
    "family",
    ["longformer", *(pytest.param(f, marks=pytest.mark.large) for f in ("albert", "xlnet"))],
)
def test_a_run_resumes_exactly_and_has_a_dry_run(
    family, colour_flags, tmp_path, monkeypatch, caplog
):
    flags = colour_flags | {"init_checkpoint": hub_model(tmp_path, family), "num_train_epochs": 1}
    flags |= {
        "max_seq_length": 40,
        "dev_file": None,
        "lora_rank": 2 if family != "albert" else None,
    }
    run("run_classifier", **flags, output_dir=tmp_path / "dry", tpu_dry_run=True)
    assert "as a dry run" in caplog.text
    assert not (tmp_path / "dry").exists()
    run("run_classifier", **flags, output_dir=tmp_path / "whole")
    signal_at(monkeypatch, {4: signal.SIGTERM})
    with pytest.raises(Interrupted):
        run("run_classifier", **flags, output_dir=tmp_path / "cut")
    run("run_classifier", **flags, output_dir=tmp_path / "cut")
    assert_same_tensors(tensors_in(tmp_path / "cut"), tensors_in(tmp_path / "whole"))
