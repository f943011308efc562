"""A team's own head and loss, with numeric columns: examples/numeric_head.py."""

import signal

import numpy as np
import pandas as pd
import pytest

import bert_tf
from bert_tf import UserError
from bert_tf.errors import Interrupted
from bert_tf.training.history import History
from tests.serving import CLASSIFY, PREDICT, serving
from tests.support import (
    assert_same_answers,
    assert_same_tensors,
    run,
    scores_in,
    signal_at,
    tensors_in,
    without_key_biases,
)

TEXTS, NUMBERS = ["the red kettle"] * 2, [[1.5, 0], [700, 2]]
LAYER = """import keras
class Mine(keras.layers.Layer):
    def call(self, inputs):
        {}
    def __init__(self, num_labels):
        super().__init__()
        self.dense = keras.layers.Dense(num_labels)
"""


@pytest.fixture(scope="module")
def folder(own_head_flags, tmp_path_factory):
    folder = tmp_path_factory.mktemp("own")
    run("run_classifier", output_dir=folder / "run", export_dir=folder / "served", **own_head_flags)
    return folder


@pytest.mark.slow
def test_it_learns_from_the_numbers_by_its_own_loss(folder):
    assert scores_in(folder / "run")["eval_accuracy"] == 1
    lowest = -0.95 * np.log(0.95) - 0.05 * np.log(0.05)  # Of a loss with its label smoothing.
    assert lowest <= History.read(str(folder / "run")).losses[40] < lowest + 0.05


@pytest.mark.slow
def test_the_run_and_its_export_give_the_same_answers(folder, own_head_flags, capsys):
    model = bert_tf.load(folder / "run", head=own_head_flags["head"])
    expected = model.predict(TEXTS, numbers=NUMBERS)
    assert [answer["label"] for answer in expected] == ["cheap", "dear"]
    frame = pd.DataFrame({"days": [0, 2], "text": TEXTS, "price": [1.5, 700]})
    assert_same_answers(bert_tf.load(folder / "served").predict(TEXTS, numbers=frame), expected)
    with pytest.raises(UserError, match="a row for each text, of finite price, days"):
        model.predict(TEXTS)

    frame.to_csv(folder / "new.csv", index=False)
    run("predict", model_dir=folder / "served", input_file=folder / "new.csv")
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines()[-2:]] == [
        "cheap",
        "dear",
    ]
    rows = [{"text": text, "numbers": row} for text, row in zip(TEXTS, NUMBERS, strict=True)]
    with serving(folder / "served") as server:

        def classified(numbers):
            examples = [
                {"text": TEXTS[0], "numbers": [0] * len(NUMBERS[0])},
                {"text": TEXTS[1], "numbers": numbers},
            ]
            return server.ask(CLASSIFY, {"examples": examples, "signature_name": "classify"}).json

        assert_same_answers(server.ask(PREDICT, {"instances": rows}).json["predictions"], expected)
        scores = [score for _, score in classified(list(map(float, NUMBERS[1])))["results"][1]]
        assert_same_answers(scores, expected[1]["probabilities"])
        size = len(NUMBERS[1])
        assert classified([3] * size) == classified([3.0] * size) != classified([4] * size)
        assert classified([3.0] * (size + 1))["error"].startswith("Example 1 must have")


@pytest.mark.slow
def test_the_folder_never_runs_the_code_by_itself(folder):
    with pytest.raises(UserError, match=r"Give --head=FILE.py:WithNumbers"):
        bert_tf.load(folder / "run")


@pytest.mark.slow
def test_it_resumes_exactly_with_its_own_dropout(folder, own_head_flags, tmp_path, monkeypatch):
    signal_at(monkeypatch, {7: signal.SIGTERM})
    with pytest.raises(Interrupted):
        run("run_classifier", output_dir=tmp_path, **own_head_flags)
    run("run_classifier", output_dir=tmp_path, **own_head_flags)
    assert_same_tensors(tensors_in(tmp_path), tensors_in(folder / "run"))


@pytest.mark.slow
def test_two_replicas_under_xla_make_the_update_of_one(own_head_flags, tmp_path):
    (tmp_path / "head.py").write_text(
        LAYER.format(
            "return self.dense(inputs['numbers'] / 999 * inputs['sequence_output'][:, 1, :2])"
        )
    )
    flags = own_head_flags | {"head": f"{tmp_path}/head.py:Mine", "num_train_epochs": 1}
    flags |= {"encoder_dropout": 0, "learning_rate": 1e-3}
    run("run_classifier", output_dir=tmp_path / "one", **flags)
    run("run_classifier", output_dir=tmp_path / "two", num_cpu_devices=2, xla=True, **flags)
    two, one = (without_key_biases(tensors_in(tmp_path / name)) for name in ("two", "one"))
    assert_same_tensors(two, one, 1e-5)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("return inputs['price']", r"head.py:4: KeyError"),
        ("return inputs['pooled_output']", r"gives logits of shape \(2, 32\). Give \[2, 2\]"),
        ("return (", r"head.py: SyntaxError.*line 4"),
    ],
)
def test_a_fault_in_the_layer_is_shown_before_training(own_head_flags, tmp_path, line, message):
    (tmp_path / "head.py").write_text(LAYER.format(line))
    flags = own_head_flags | {"head": f"{tmp_path}/head.py:Mine", "output_dir": tmp_path / "run"}
    with pytest.raises(UserError, match=message):
        run("run_classifier", **flags)
    assert not (tmp_path / "run").exists()


def test_numbers_need_a_head(own_head_flags, tmp_path):
    with pytest.raises(UserError, match=r"rows.csv:2 has 2 numbers.*They need a --head"):
        run("run_classifier", output_dir=tmp_path, **own_head_flags | {"head": None})
