from unittest import mock

import pytest

from bert_tf import UserError, storage
from tests.support import MICRO, run


@pytest.fixture
def flags(tmp_path, monkeypatch):
    """The paths stand for a bucket's."""
    monkeypatch.setattr("apache_beam.Pipeline", mock.Mock(side_effect=ValueError("Started.")))
    bucket = f"ram://{tmp_path.name}"
    storage.write_text(f"{bucket}/corpus.txt", (MICRO / "corpus.txt").read_text("utf-8"))
    files = {"input_file": f"{bucket}/corpus.txt", "output_file": f"{bucket}/records"}
    return files | {"vocab_file": MICRO / "vocab.txt", "beam_runner": "DataflowRunner"}


def test_dataflow_is_not_started_without_a_way_to_install_bert_tf(flags):
    with pytest.raises(UserError, match="workers need bert-tf"):
        run("create_pretraining_data", **flags)
    with pytest.raises(UserError, match="Started"):
        run("create_pretraining_data", beam_options="--extra_package=bert_tf.whl", **flags)


@pytest.mark.parametrize("flag", ["input_file", "output_file", "output_eval_file"])
def test_dataflow_is_not_given_a_path_on_this_machine(flags, flag, tmp_path):
    with pytest.raises(UserError, match=f"--{flag}: .* Dataflow's workers cannot reach it"):
        run("create_pretraining_data", **flags | {flag: tmp_path / "file"})
