"""A fork's model whose head is not ours gives no answers."""

import numpy as np
import pytest

import bert_tf
from bert_tf import UserError
from bert_tf.checkpoints.tf1 import bundle
from tests.support import MICRO, copy_model, run, tensors_in


@pytest.fixture
def changed(tmp_path):
    folder = copy_model("classifier", tmp_path / "fork")
    extra = {"hidden/kernel": np.ones((32, 32), "f")}
    bundle.write(str(folder / "model.ckpt-937"), tensors_in(folder) | extra)
    return folder


def test_it_is_neither_asked_nor_converted_nor_trained_over(changed, tmp_path):
    data = {"task_name": "mrpc", "data_dir": MICRO / "mrpc", "max_seq_length": 40}
    for attempt in (
        lambda: bert_tf.load(changed, task_name="mrpc"),
        lambda: run("export", model_dir=changed, export_dir=tmp_path / "e", format="release"),
        lambda: run("run_classifier", output_dir=changed, do_train=True, **data),
    ):
        with pytest.raises(UserError, match="does not use: hidden/kernel"):
            attempt()


def test_a_head_of_other_names_is_listed(changed):
    tensors = {n: v for n, v in tensors_in(changed).items() if not n.startswith("output_")}
    bundle.write(str(changed / "model.ckpt-937"), tensors)
    with pytest.raises(
        UserError, match=r"no classifier head that bert-tf can.*does not use: hidden/kernel"
    ):
        bert_tf.load(changed, task_name="mrpc")
