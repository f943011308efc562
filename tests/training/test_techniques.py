"""Each technique's flag, from the command line to the weights."""

import json
import signal

import numpy as np
import pytest
import tensorflow as tf

import bert_tf
from bert_tf import UserError
from bert_tf.checkpoints.locate import checkpoints_in, newest_checkpoint
from bert_tf.errors import Interrupted
from bert_tf.training.history import History
from tests.support import ROOT, assert_same_tensors, run, scores_in, signal_at, tensors_in

WORDS, LOW, HIGH = (
    f"bert/{name}"
    for name in (
        "embeddings/word_embeddings",
        "encoder/layer_0/output/dense/kernel",
        "encoder/layer_1/output/dense/kernel",
    )
)


@pytest.fixture(scope="module")
def uneven(pretrained, tmp_path_factory):
    """Two steps on classes of unequal size."""
    path = tmp_path_factory.mktemp("uneven") / "train.tsv"
    path.write_text("text\tlabel\n" + "the red kettle\ta\n" * 7 + "the old ladder " * 9 + "\tb\n")
    steps = {"train_batch_size": 4, "num_train_epochs": 1, "learning_rate": 1e-3}
    return {"init_checkpoint": pretrained, "train_file": path, **steps}


SHORT, LONG = "the red kettle", "the old ladder " * 9
NUMBERS = ROOT / "tests/data/release_1/regression.tsv"
CLASSES = NUMBERS.with_name("single.tsv")
LAST_BIAS = "bert/encoder/layer_1/output/dense/bias"


@pytest.fixture
def one_step(trained, tmp_path):
    """Runs one update of the trained model, on seven rows of one class and one of another."""
    (path := tmp_path / "rows.tsv").write_text(
        "body\tlabel\n" + f"{SHORT}\told\n" * 7 + f"{LONG}\t红\n"
    )
    usual = {
        "init_checkpoint": trained,
        "train_file": path,
        "text_column": "body",
        "labels": "old,shiny,红",
    }
    usual |= {
        "encoder_dropout": 0,
        "head_dropout": 0,
        "warmup_proportion": 0,
        "learning_rate": 1e-3,
    }

    def step(rows=8, **flags):
        folder = tmp_path / f"run{len(list(tmp_path.iterdir()))}"
        size = {"train_batch_size": rows, "num_train_epochs": 1}
        run("run_classifier", output_dir=folder, **usual | size | flags)
        tensors = tensors_in(folder)
        assert tensors["global_step"] == 1
        return History.read(str(folder)).losses[1], tensors

    return step


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "weights"),
    [
        ({}, lambda p: [7 / 8, 1 / 8]),
        ({"class_weights": "balanced"}, lambda p: [0.5, 0.5]),
        ({"resample": "over", "rows": 14}, lambda p: [0.5, 0.5]),
        ({"resample": "under", "rows": 2}, lambda p: [0.5, 0.5]),
        ({"focal_gamma": 50}, lambda p: (1 - p) ** 50 * [7 / 8, 1 / 8]),
    ],
)
def test_the_flag_weights_the_losses_of_the_rows(one_step, trained, flags, weights):
    short, long = bert_tf.load(trained).predict([SHORT, LONG])
    right = np.array([short["probabilities"][0], long["probabilities"][2]])
    assert one_step(**flags)[0] == pytest.approx(np.dot(weights(right), -np.log(right)), rel=2e-5)


@pytest.mark.slow
def test_weight_decay_takes_its_share_of_each_weight_but_not_of_a_bias(one_step, trained):
    none, some = (one_step(weight_decay=decay)[1] for decay in (0, 2))
    np.testing.assert_allclose(none[HIGH] - some[HIGH], 2e-3 * tensors_in(trained)[HIGH], atol=1e-7)
    np.testing.assert_array_equal(none[LAST_BIAS], some[LAST_BIAS])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flag", "name"), [("head_dropout", "output_weights"), ("encoder_dropout", LAST_BIAS)]
)
def test_dropout_takes_the_gradient_from_its_share_of_the_channels(one_step, flag, name, tmp_path):
    (tmp_path / "one.tsv").write_text(f"body\tlabel\n{SHORT}\told\n")
    _, tensors = one_step(rows=1, train_file=tmp_path / "one.tsv", **{flag: 0.75})
    assert np.mean(tensors[f"{name}/adam_m"] == 0) == pytest.approx(0.75, abs=0.2)  # Of only 32.


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "steps"), [("fgm", 1), ("pgd", 3)])
def test_an_adversary_adds_the_gradient_at_the_worst_embeddings(
    one_step, trained, kind, steps, tmp_path
):
    (tmp_path / "one.tsv").write_text(f"body\tlabel\n{SHORT}\t红\n")
    encoder, stored, tokenizer = (
        bert_tf.load_encoder(trained),
        tensors_in(trained),
        bert_tf.load_tokenizer(trained),
    )
    markers = tokenizer.vocabulary.ids
    ids = tf.constant([[markers["[CLS]"], *tokenizer.encode(SHORT), markers["[SEP]"]]])

    def gradients(offset):
        kernel = tf.constant(stored["output_weights"])
        with tf.GradientTape() as tape:
            tape.watch([offset, kernel])
            pooled = encoder({"input_ids": ids}, offset=offset)["pooled_output"]
            loss = -tf.nn.log_softmax(pooled @ tf.transpose(kernel) + stored["output_bias"])[0, 2]
        return tape.gradient(loss, [offset, kernel])

    def unit(values):
        return values / np.linalg.norm(values)

    offset = tf.zeros([*ids.shape, 32])
    clean = attacked = gradients(offset)
    for _ in range(steps):
        offset = 2 * unit(offset + 2 * unit(attacked[0]))
        attacked = gradients(offset)
    flags = {"adversarial": kind, "adversarial_epsilon": 2, "train_file": tmp_path / "one.tsv"}
    found = unit(one_step(rows=1, **flags)[1]["output_weights/adam_m"])  # Clipping scales it.
    np.testing.assert_allclose(found, unit(clean[1] + attacked[1]), atol=1e-4)
    assert np.abs(found - unit(clean[1])).max() > 1e-2


def test_frozen_layers_stay_and_lower_layers_move_less(uneven, pretrained, tmp_path, caplog):
    flags = {"freeze_layers": 0, "layer_lr_decay": 0.1, "max_seq_length": "auto"}
    run("run_classifier", output_dir=tmp_path, **uneven, **flags)
    before, after = tensors_in(pretrained), tensors_in(tmp_path)
    moved = {name: np.abs(after[name] - before[name]).max() for name in (WORDS, LOW, HIGH)}
    assert moved[WORDS] == 0
    assert moved[LOW] / moved[HIGH] == pytest.approx(0.1, rel=0.05)
    assert bert_tf.load(tmp_path).task.max_seq_length == 21  # Between 5 and 29 pieces.
    assert "12.5% cut at 21" in caplog.text


@pytest.mark.slow
def test_with_gradual_unfreezing_the_first_steps_leave_the_lower_layers(
    uneven, pretrained, tmp_path
):
    flags = uneven | {
        "num_train_epochs": 6,
        "save_checkpoints_steps": 3,
        "gradual_unfreezing": True,
    }
    run("run_classifier", output_dir=tmp_path, **flags)
    start, early, end = map(tensors_in, (pretrained, tmp_path / "model.ckpt-3", tmp_path))
    assert [np.array_equal(early[n], start[n]) for n in (WORDS, LOW, HIGH)] == [True, True, False]
    assert not np.array_equal(end[WORDS], start[WORDS])


@pytest.fixture
def contrary(colour_flags, tmp_path):
    """Dev has other labels than train teaches, so its loss soon rises."""
    text = colour_flags["dev_file"].read_text().replace("\told", "\tshiny").replace("\t红", "\told")
    (tmp_path / "dev.tsv").write_text(text)
    stopping = {"eval_steps": 4, "early_stopping_patience": 7, "best_metric": "eval_loss"}
    return colour_flags | stopping | {"dev_file": tmp_path / "dev.tsv", "save_checkpoints_steps": 2}


def test_early_stopping_keeps_the_best_model(contrary, tmp_path, caplog):
    run("run_classifier", output_dir=(folder := tmp_path / "run"), **contrary)
    losses = {step: s["eval_loss"] for step, s in History.read(str(folder)).scores.items()}
    best = min(losses, key=losses.get)
    assert list(losses) == list(range(4, best + 29, 4))
    assert best + 28 < 180
    assert newest_checkpoint(str(folder)) == f"{folder}/model.ckpt-{best}"
    assert len(checkpoints_in(str(folder))) == 6
    for _ in range(2):  # The same command again trains no further.
        assert scores_in(folder)["global_step"] == best
        assert scores_in(folder)["eval_loss"] == pytest.approx(losses[best], abs=1e-6)
        run("run_classifier", output_dir=folder, **contrary)
    assert "Resuming" not in caplog.text


@pytest.mark.slow
def test_an_interrupted_run_stops_where_a_whole_one_does(contrary, tmp_path, monkeypatch):
    run("run_classifier", output_dir=tmp_path / "whole", **contrary)
    whole = History.read(str(tmp_path / "whole"))
    signal_at(monkeypatch, {max(whole.scores) - 9: signal.SIGTERM})
    with pytest.raises(Interrupted):
        run("run_classifier", output_dir=tmp_path / "cut", **contrary)
    run("run_classifier", output_dir=tmp_path / "cut", **contrary)
    assert History.read(str(tmp_path / "cut")) == whole
    assert_same_tensors(tensors_in(tmp_path / "cut"), tensors_in(tmp_path / "whole"))


def test_a_student_learns_from_its_teacher_what_the_labels_never_show(trained, colours, tmp_path):
    (tmp_path / "few.tsv").write_text("body\tlabel\nAda lifted the old kettle.\told\n")
    files = {"train_file": tmp_path / "few.tsv", "unlabelled_file": colours / "train.tsv"}
    flags = {"text_column": "body", "train_batch_size": 8, "learning_rate": 2e-3, "eval_steps": 999}
    flags |= {"dev_file": colours / "dev.tsv", "num_train_epochs": 15, "distill_weight": 0.9}
    run(
        "run_classifier",
        teacher=trained,
        student_layers=1,
        output_dir=tmp_path / "run",
        **files,
        **flags,
    )
    assert scores_in(tmp_path / "run")["eval_accuracy"] == 1
    assert json.loads((tmp_path / "run/bert_config.json").read_text())["num_hidden_layers"] == 1
    assert HIGH not in tensors_in(tmp_path / "run")


@pytest.mark.slow
def test_a_student_keeps_the_listed_layers(trained, colour_flags, tmp_path):
    flags = colour_flags | {"init_checkpoint": None, "learning_rate": 0, "num_train_epochs": 0.2}
    run("run_classifier", teacher=trained, student_layers="1,0", output_dir=tmp_path, **flags)
    np.testing.assert_array_equal(tensors_in(tmp_path)[LOW], tensors_in(trained)[HIGH])


def chances_at_the_masks(model, text):
    masks = bert_tf.fill_mask(model, text, top_k=99)["masks"]
    return [{found["piece"]: found["probability"] for found in mask} for mask in masks]


@pytest.mark.parametrize(("text", "as_read"), [("你在上海。",) * 2, ("[MASK] 你", "[ MASK ] 你")])
def test_a_prompt_needs_no_training_and_scores_words_of_several_pieces(pretrained, text, as_read):
    """A [MASK] in the user's text is plain text, and not the prompt's gap."""
    words = ["north=北京", "east=上海"]
    (found,) = bert_tf.load(pretrained, prompt="{text} 我在[MASK]。", label_words=words).predict(
        [text]
    )
    first, second = chances_at_the_masks(pretrained, f"{as_read} 我在[MASK][MASK]。")
    means = np.sqrt([first[a] * second[b] for a, b in ("北京", "上海")])
    assert found["labels"] == ["north", "east"]
    np.testing.assert_allclose(found["probabilities"], means / means.sum(), atol=1e-5)


def test_an_untrained_prompt_takes_its_labels_from_dev(pretrained, tmp_path):
    rows = [("Ada lifted", "the"), ("Ada lifted", "market"), ("Chen at the", "market")]
    (tmp_path / "dev.tsv").write_text("text\tlabel\n" + "".join(f"{t}\t{w}\n" for t, w in rows))
    flags = {"prompt": "{text} [MASK] red kettle.", "dev_file": tmp_path / "dev.tsv"}
    run("run_classifier", init_checkpoint=pretrained, output_dir=tmp_path, **flags)
    losses = []
    for text, word in rows:
        (chances,) = chances_at_the_masks(pretrained, f"{text} [MASK] red kettle.")
        losses.append(-np.log(chances[word] / (chances["the"] + chances["market"])))
    assert scores_in(tmp_path)["eval_loss"] == pytest.approx(np.mean(losses), abs=1e-5)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"early_stopping_patience": 1}, "Give --dev_file or --dev_fraction"),
        ({"tune_thresholds": True}, "Give --dev_file, --dev_fraction or --folds"),
        ({"dev_fraction": 0.01}, "leaves 0 for dev"),
        ({"dev_fraction": 0.5}, "each class has only one text"),
        (
            {"dev_fraction": 0.5, "best_metric": "auc", "train_file": CLASSES},
            "not one of accuracy, macro_f1, loss",
        ),
        ({"freeze_layers": 3}, "has 2 layers"),
        ({"student_layers": "0,2"}, "has no layer 2"),
        ({"distill_layers": 1}, "needs a --teacher"),
        ({"student_layers": "half"}, "takes a count"),
        ({"max_seq_length": "long"}, "whole number, or auto"),
        ({"label_type": "regression", "focal_gamma": 2, "train_file": NUMBERS}, "needs classes"),
        ({"prompt": "It was [MASK]."}, "one {text} and one"),
        ({"prompt": "{text} [MASK]", "label_words": "a=red"}, "one word for each of a, b"),
        ({"prompt": "{text} [MASK]", "label_words": "red,😀"}, "'😀' is unknown"),
        ({"prompt": "{text} [MASK] {text_pair}"}, "only if, the texts come in pairs"),
    ],
)
def test_a_misused_flag_is_refused_before_anything_is_written(uneven, flags, message, tmp_path):
    with pytest.raises(UserError, match=message):
        run("run_classifier", output_dir=tmp_path / "run", **uneven | flags)
    assert not (tmp_path / "run").exists()
