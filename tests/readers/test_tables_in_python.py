"""`fine_tune` on a DataFrame, which is never written to a file."""

import pandas as pd
import pytest

import bert_tf
from bert_tf.errors import UserError

FRAME = pd.DataFrame({"text": ["red kettle", "old ladder"] * 4, "label": ["a", "b"] * 4})


def test_a_run_knows_its_table_and_names_no_file_for_it(pretrained, tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "train").write_text("text,label\nnot these rows,x\nnor these,y\n")
    flags = {"recipe": "auto", "num_train_epochs": 1, "max_seq_length": 8}
    first = bert_tf.fine_tune(pretrained, "run", train=FRAME, **flags).predict(["red"])
    assert first[0]["labels"] == ["a", "b"]
    assert "train:1, as the model sees it" in caplog.text
    assert "--train_file" not in (tmp_path / "run/report.html").read_text()

    again = bert_tf.fine_tune(pretrained, "run", train=FRAME.to_dict("records"), **flags)
    assert again.predict(["red"]) == first
    with pytest.raises(UserError, match="holds a run with other data"):
        bert_tf.fine_tune(pretrained, "run", train=FRAME.assign(text="blue kettle"), **flags)
