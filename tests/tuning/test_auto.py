import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bert_tf.checkpoints import default_models
from bert_tf.checkpoints.metadata import Metadata, TaskRecord
from bert_tf.commands import run_classifier
from bert_tf.commands.flags import Flags
from bert_tf.model.config import BertConfig
from bert_tf.readers.example import Example
from bert_tf.training.epochs import warn_of_few_steps
from bert_tf.tuning import auto

BASE, TINY = BertConfig(30522), BertConfig(30522, 128, 2, 2, 512)


def flags_for(rows, config=BASE, pair=None, typed=None, labels="ab", **changes):
    train = [Example("text", pair, label) for label in labels] * (rows // len(labels))
    job = auto.Situation(train, 0, [50], config, Metadata(), False, False, 1, typed or {})
    return auto.plan(job._replace(**changes), auto.RULES["classifier"].flags).flags


def test_base_on_mrpc_gets_the_usual_rate_bias_correction_and_its_best_step():
    flags = flags_for(3668, pair="other", dev_rows=408, typed={"task_name": "mrpc"})
    assert flags == {
        "task_name": "mrpc",
        "max_seq_length": 128,
        "pooling": "cls",
        "calibrate": True,
        "find_scope": True,
        "adam_bias_correction": True,
        "learning_rate": 3e-5,
        "num_train_epochs": 4,
        "train_batch_size": 32,
        "gradient_accumulation_steps": 1,
        "eval_steps": 46,
        "early_stopping_patience": 5,
    }


def test_bfloat16_is_for_accelerators_that_have_it_and_for_wide_models_on_such_a_cpu():
    assert flags_for(300, has_bfloat16=True)["precision"] == "bfloat16"
    assert flags_for(300, TINY, has_bfloat16=True, has_accelerator=True)["precision"] == "bfloat16"
    assert "precision" not in flags_for(300)
    assert "precision" not in flags_for(300, TINY, has_bfloat16=True)
    assert "precision" not in flags_for(300, has_accelerator=True)


def test_attention_gets_no_dropout_where_that_lets_it_be_fused():
    gpu = {"has_bfloat16": True, "has_accelerator": True, "can_fuse_attention": True}
    assert flags_for(300, **gpu)["attention_dropout"] == 0
    assert "attention_dropout" not in flags_for(300, **gpu | {"can_fuse_attention": False})
    for typed in ({"precision": "float32"}, {"encoder_dropout": 0.2}, {"method": "frozen"}):
        assert "attention_dropout" not in flags_for(300, typed=typed, **gpu)


def test_lora_gets_a_higher_rate_and_a_cut_down_teacher_matches_its_layers():
    assert flags_for(300, typed={"lora_rank": 8})["learning_rate"] == 3e-4
    assert flags_for(300, typed={"teacher": "run", "student_layers": ["6"]})["distill_layers"] == 1
    assert "distill_layers" not in flags_for(300, typed={"teacher": "run", "init_checkpoint": "a"})


@pytest.mark.parametrize("config", [TINY, BASE])
@pytest.mark.parametrize("rows", [30, 100, 300, 2_000, 20_000, 1_000_000])
def test_any_size_gets_dev_rows_and_no_warning_of_too_few_steps(rows, config, caplog):
    flags = flags_for(rows, config, typed={"task_name": "sst2"})
    dev, epochs = round(rows * flags["dev_fraction"]), flags["num_train_epochs"]
    steps = (rows - dev) * epochs // flags["train_batch_size"]
    assert 6 <= dev <= min(rows / 5, 5000)
    assert steps >= 30
    assert rows * epochs <= 2_000_000
    assert ("early_stopping_patience" in flags) == (dev >= 200)
    warn_of_few_steps(steps, epochs, rows - dev, config)
    assert not caplog.text


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    rows=st.integers(2, 3000),
    replicas=st.sampled_from([1, 2, 3, 8, 64]),
    length=st.integers(3, 2000),
    typed=st.fixed_dictionaries(
        {},
        optional={
            "learning_rate": st.just(5e-5),
            "num_train_epochs": st.sampled_from([1e-3, 3.0]),
            "adam_bias_correction": st.just(False),
            "dev_fraction": st.sampled_from([0.0, 0.5]),
            "gradient_accumulation_steps": st.integers(1, 5),
            "max_seq_length": st.sampled_from(["auto", "16", 512]),
            "pooling": st.just("cls"),
            "eval_steps": st.integers(1, 10_000),
        },
    ),
)
def test_typed_flags_win_and_the_rest_are_valid_beside_them(rows, replicas, length, typed):
    flags = flags_for(rows, typed=typed, replicas=replicas, lengths=[length])
    assert flags.items() >= typed.items()
    assert flags["train_batch_size"] % (replicas * flags["gradient_accumulation_steps"]) == 0
    assert flags["dev_fraction"] or "early_stopping_patience" not in flags
    Flags(run_classifier.GROUPS, flags)


def test_more_epochs_change_nothing_else_so_that_the_run_can_go_on():
    more = {"num_train_epochs": 20}
    assert flags_for(5000, typed=more) == flags_for(5000) | more


@pytest.mark.parametrize(
    ("labels", "scales"),
    [
        ("0.5 1 4.5", None),
        ("0.5 1 4500", True),
        ("1999.5 2000 2001.5", True),
        ("0.001 0.002 0.004", True),
    ],
)
def test_numbers_out_of_a_new_heads_reach_are_scaled(labels, scales):
    flags = flags_for(300, labels=labels.split())
    assert (flags["label_type"], flags.get("scale_labels")) == ("regression", scales)


def test_classes_are_calibrated_wherever_rows_are_held_out():
    assert flags_for(300)["calibrate"]
    assert "calibrate" not in flags_for(300, typed={"dev_fraction": 0})
    assert "calibrate" not in flags_for(300, labels="12", typed={"task_name": "sts-b"})
    flags = flags_for(5000, typed={"folds": 5})
    assert (flags["calibrate"], flags["dev_fraction"], "eval_steps" in flags) == (True, 0, False)


def test_a_frozen_encoder_gets_no_flag_of_training_steps():
    flags = flags_for(3000, labels=["a", "b", "a,b"], typed={"method": "frozen"})
    assert not flags.keys() & (auto.STEP_FLAGS | auto.FINE_TUNING_FLAGS)
    flags = flags_for(3000, typed={"method": "contrastive"})
    assert not flags.keys() & auto.FINE_TUNING_FLAGS


def test_the_label_for_none_stays_when_training_goes_on():
    stored = Metadata(TaskRecord("classification", {"none_label": "other"}))
    assert flags_for(300, metadata=stored, has_head=True)["none_label"] == "other"


def test_pooling_follows_the_model():
    sentences = Metadata(TaskRecord("embedding", {"pooling": "max"}))
    assert flags_for(300)["pooling"] == "mean"
    assert flags_for(300, metadata=sentences)["pooling"] == "max"
    assert "pooling" not in flags_for(300, has_head=True)
    assert "pooling" not in flags_for(300, typed={"prompt": "{text} [MASK]"})


def test_long_texts_are_read_further_on_an_accelerator_and_in_parts():
    flags = flags_for(3000, lengths=[900], has_accelerator=True)
    assert (flags["max_seq_length"], flags["gradient_accumulation_steps"]) == (512, 4)
    assert flags_for(3000, lengths=[900])["max_seq_length"] == 128


def test_several_labels_get_thresholds_only_with_dev_rows():
    labels = ["a", "b", "a,b"]
    assert flags_for(3000, labels=labels).items() >= {
        ("label_type", "multi"),
        ("tune_thresholds", True),
        ("best_metric", "loss"),
    }
    assert "tune_thresholds" not in flags_for(300, labels=labels, typed={"dev_fraction": 0.0})
    assert "tune_thresholds" not in flags_for(300, labels=labels, typed={"label_type": "single"})


@pytest.mark.parametrize(
    ("text", "language"),
    [
        ("The parcel never came, and I have forgotten my password.", "en"),
        ("iPhone 很好用，但是电池不行，等了一个小时。", "zh"),
        ("房間很乾淨，但是服務態度很差。", "zh"),
        ("荷物が届きません。パスワードを忘れました。", ""),
        ("Das Paket ist nie angekommen, und die Rechnung ist falsch.", ""),
        ("", ""),
    ],
)
def test_the_model_follows_the_language_and_the_device(text, language):
    table = {
        code: default_models.DefaultModels(f"small {code}", f"large {code}")
        for code in ("en", "zh", "")
    }
    assert default_models.choose(table, [text], False) == f"small {language}"
    assert default_models.choose(table, [text], True) == f"large {language}"


@pytest.mark.large
@pytest.mark.parametrize(
    "name", sorted({name for k in auto.RULES.values() for row in k.models.values() for name in row})
)
def test_each_default_model_opens(name):
    from bert_tf.checkpoints.folder import open_weights
    from bert_tf.checkpoints.options import ModelOptions

    weights = open_weights(ModelOptions(init_checkpoint=name))
    assert "bert/embeddings/word_embeddings" in weights.tensors
    assert weights.require_tokenizer().encode("hello")
