import json
import shutil

import numpy as np
import pytest
import tensorflow as tf

import bert_tf
from bert_tf import Example, UserError
from bert_tf.checkpoints.folder import open_weights
from bert_tf.checkpoints.options import ModelOptions
from bert_tf.tasks.classification.task import Classification
from bert_tf.tasks.table import head_mismatch, reading_of
from tests.support import (
    MICRO,
    MICRO_FILES,
    SHARED,
    TINY,
    assert_same_tensors,
    needs_shared,
    records_in,
    release_folder,
    run,
    scores_in,
    tensors_in,
)

ORIGINAL = {
    **MICRO_FILES,
    "task_name": "MRPC",
    "data_dir": MICRO / "mrpc",
    "init_checkpoint": MICRO / "pretrained/model.ckpt-300",
    "max_seq_length": 40,
    "learning_rate": 2e-3,
}


@pytest.fixture
def theirs(tmp_path):
    """The folder that the original wrote, without its results."""
    results = shutil.ignore_patterns("*.txt", "*.tsv", "*.tf_record")
    return shutil.copytree(MICRO / "classifier", tmp_path / "theirs", ignore=results)


def test_the_originals_command_on_its_folder_gives_its_results(theirs, caplog):
    steps = {"do_train": True, "do_eval": True, "do_predict": True, "num_train_epochs": 50}
    run("run_classifier", output_dir=theirs, **steps, **ORIGINAL)
    assert "nothing is left to train" in caplog.text

    golden, scores = scores_in(MICRO / "classifier"), scores_in(theirs)
    assert {name: scores[name] for name in golden} == pytest.approx(golden, abs=1e-5)
    assert list(scores) == sorted([*golden, "eval_f1", "eval_macro_f1"])
    expected = np.loadtxt(MICRO / "classifier/test_results.tsv")
    np.testing.assert_allclose(np.loadtxt(theirs / "test_results.tsv"), expected, atol=1e-5, rtol=0)
    header, *rows = (theirs / "predictions.tsv").read_text().splitlines()
    assert header == "label\tprobability\ttext\ttext_pair"
    assert [int(row[0]) for row in rows] == expected.argmax(axis=1).tolist()
    for name in ("eval.tf_record", "predict.tf_record"):
        assert records_in(theirs / name) == records_in(MICRO / "classifier" / name)
    assert len(records_in(theirs / "train.tf_record")) == 600


def test_the_originals_folder_resumes_and_the_original_could_read_ours(theirs):
    run("run_classifier", output_dir=theirs, do_train=True, num_train_epochs=50.05, **ORIGINAL)
    before, after = tensors_in(MICRO / "classifier"), tensors_in(theirs)
    assert after["global_step"] == 938
    assert {n: (v.shape, v.dtype) for n, v in after.items()} == {
        n: (v.shape, v.dtype) for n, v in before.items()
    }
    unused = "bert/embeddings/position_embeddings/adam_v"  # Its later rows only decay.
    np.testing.assert_allclose(after[unused][40:], before[unused][40:] * 0.999, rtol=1e-5)
    assert np.all(after["output_bias/adam_v"] >= before["output_bias/adam_v"] * 0.9989)
    assert tf.train.latest_checkpoint(str(theirs)) == f"{theirs}/model.ckpt-938"


def test_rows_sorted_by_label_are_learned_and_every_epoch_is_evaluated(trained):
    assert scores_in(trained)["eval_accuracy"] == 1
    assert json.loads((trained / "bert_tf.json").read_text())["task"]["labels"] == [
        "old",
        "shiny",
        "红",
    ]
    (events,) = (trained / "eval").iterdir()
    summaries = tf.compat.v1.train.summary_iterator(str(events))
    assert {event.step for event in summaries if event.summary.value} == set(range(9, 181, 9))
    assert list(trained.glob("events.out.tfevents*"))


def test_predicting_needs_only_a_test_file(trained, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = "text,body\nno,Ada lifted the red kettle.\nno,\nno,=Ada lifted the old kettle.\n"
    (tmp_path / "new.csv").write_text(rows)
    run("run_classifier", init_checkpoint=trained, test_file="new.csv")
    rows = [row.split("\t") for row in (tmp_path / "predictions.tsv").read_text().splitlines()[1:]]
    assert [row[2] for row in rows] == [
        "Ada lifted the red kettle.",
        "",
        "'=Ada lifted the old kettle.",
    ]
    assert rows[0][0] == "红"


def test_a_seed_repeats_a_run_and_few_rows_still_take_a_step(pretrained, tmp_path, caplog):
    examples = [Example("red", label="a"), Example("", label="b"), Example("zzz", label="b")]
    for name, seed in (("first", 1), ("again", 1), ("other", 2)):
        bert_tf.fine_tune(pretrained, tmp_path / name, train=examples, seed=seed)
    first = tensors_in(tmp_path / "first")
    assert first["global_step"] == 1
    assert_same_tensors(tensors_in(tmp_path / "again"), first)
    assert not np.allclose(
        tensors_in(tmp_path / "other")["output_weights"], first["output_weights"]
    )
    assert "1 of the texts are empty" in caplog.text
    assert "50% of the tokens are [UNK]" in caplog.text


def test_other_labels_get_a_new_head_and_regression_learns(trained, tmp_path, caplog):
    values = {"red": 0.5, "old": 2.0, "shiny": 3.5}
    examples = [Example(f"Ada lifted the {w} kettle.", label=str(v)) for w, v in values.items()]
    options = {"label_type": "regression", "learning_rate": 3e-3, "num_train_epochs": 20}
    options["adam_bias_correction"] = True  # Without it, some seeds give one answer to all.
    bert_tf.fine_tune(trained, tmp_path, train=examples * 64, dev=examples, **options)
    assert "training a new head" in caplog.text
    assert scores_in(tmp_path)["eval_spearman"] == 1
    answers = bert_tf.load(tmp_path).predict([example.text for example in examples])
    assert [answer["score"] for answer in answers] == pytest.approx([0.5, 2, 3.5], abs=0.4)


def test_scaled_labels_are_answered_in_their_own_unit(trained, tmp_path):
    prices = {"red": 150_000, "old": 400_000, "shiny": 650_000}
    examples = [Example(f"Ada lifted the {w} kettle.", label=str(v)) for w, v in prices.items()]
    options = {"label_type": "regression", "learning_rate": 3e-3, "num_train_epochs": 20}
    folder, rows = tmp_path / "run", {"train": examples * 64, "dev": examples}
    bert_tf.fine_tune(trained, folder, **rows, seed=12345, scale_labels=True, **options)
    answers = bert_tf.load(folder).predict([example.text for example in examples])
    assert [answer["score"] for answer in answers] == pytest.approx([*prices.values()], abs=50_000)
    stored = json.loads((folder / "bert_tf.json").read_text())
    assert stored["format_version"] == 2
    assert stored["task"]["label_scale"] == pytest.approx([400_000, 204_124.1])
    with pytest.raises(UserError, match="no --scale_labels"):
        run("export", model_dir=folder, export_dir=tmp_path / "hub", format="huggingface")

    weights = open_weights(ModelOptions(init_checkpoint=str(folder)))

    def goes_on(**given):
        others = [Example("", label="9")]
        task = reading_of(Classification).resolve(
            weights, {"label_type": "regression", **given}, others
        )
        return task.label_scale, head_mismatch(task, weights)

    assert goes_on() == (stored["task"]["label_scale"], None)
    assert goes_on(scale_labels=True) == ((9, 1), "has its labels on another scale")
    assert goes_on(scale_labels=False) == (None, "has its labels on another scale")
    with pytest.raises(UserError, match="is for --label_type=regression"):
        reading_of(Classification).resolve(weights, {"scale_labels": True}, examples)


def test_an_untrained_or_mismatched_head_is_refused(pretrained, trained, theirs):
    with pytest.raises(UserError, match="no trained classifier head"):
        bert_tf.load(pretrained, task_name="mrpc")
    with pytest.raises(UserError, match="has the labels old, shiny, 红, not a, b, c"):
        bert_tf.load(trained, labels=["a", "b", "c"])
    with pytest.raises(UserError, match=r"does not store its label names.*--labels"):
        bert_tf.load(theirs, **MICRO_FILES)
    with pytest.raises(UserError, match="2 outputs, not 3"):
        bert_tf.load(theirs, task_name="mnli", **MICRO_FILES)


@pytest.mark.parametrize(
    ("change", "difference"),
    [
        ({"labels": "红,old,shiny"}, "with other labels"),
        ({"max_seq_length": 30}, "with other max_seq_length"),
        ({"bert_config_file": MICRO / "bert_config_no_dropout.json"}, "with other hidden_dropout"),
        ({"train_file": "dev"}, "with other data"),
        ({"init_checkpoint": MICRO / "twelve_steps", **MICRO_FILES}, "that did not start from"),
    ],
)
def test_a_folder_that_holds_another_run_is_refused(trained, colour_flags, change, difference):
    if "train_file" in change:
        change = {"train_file": colour_flags["dev_file"]}
    with pytest.raises(UserError, match=f"{trained} holds a run {difference}"):
        run("run_classifier", output_dir=trained, **colour_flags | change)


def test_bad_input_is_found_before_anything_is_written(colour_flags, tmp_path):
    (tmp_path / "dev.tsv").write_text("body\tlabel\nfine\told\nfine\tnew\n")
    flags = colour_flags | {"output_dir": tmp_path / "run"}
    with pytest.raises(UserError, match=r"dev.tsv:3: label 'new' is not one of"):
        run("run_classifier", **flags | {"dev_file": tmp_path / "dev.tsv"})
    with pytest.raises(UserError, match="only 64 positions"):
        run("run_classifier", **flags | {"max_seq_length": 65})
    assert not (tmp_path / "run").exists()


@needs_shared
@pytest.mark.large
def test_tiny_learns_sst2_in_float32_and_as_well_in_bfloat16(tmp_path):
    options = {"task_name": "sst-2", "data_dir": SHARED / "data/glue/SST-2", "max_seq_length": 64}
    options |= {"learning_rate": 1e-4, "num_train_epochs": 2}
    bert_tf.fine_tune(release_folder(TINY), tmp_path / "full", **options)
    # Without XLA, a CPU that has no bfloat16 instructions is very slow at it.
    bert_tf.fine_tune(
        release_folder(TINY), tmp_path / "half", precision="bfloat16", xla=True, **options
    )
    full, half = (scores_in(tmp_path / name)["eval_accuracy"] for name in ("full", "half"))
    assert full >= 0.81
    assert half == pytest.approx(full, abs=0.01)
