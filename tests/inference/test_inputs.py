import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import bert_tf
from bert_tf.tasks.classification.task import Classification
from tests.support import ROOT, environment

TEXTS = ["Ada lifted the red kettle.", "the old ladder"]
MODEL = ROOT / "tests/data/release_1/single"


@pytest.fixture(scope="module")
def calls():
    index = bert_tf.build_index(iter(TEXTS), MODEL)
    return bert_tf.load(MODEL).predict, index.search


@pytest.mark.parametrize("kind", [tuple, iter, np.array, lambda t: pd.Series(t, index=[7, 3])])
def test_any_iterable_of_texts_is_answered_as_a_list_is(calls, kind):
    for call in calls:
        assert call(kind(TEXTS)) == call(TEXTS)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (pd.DataFrame({"text": TEXTS}), "whole DataFrame. Pass its column"),
        ({"text": TEXTS}, "whole dict. Pass its column"),
        (TEXTS[0], "in brackets"),
        (None, "must be a flat list"),
        (np.array([TEXTS]), "must be a flat list"),
        ([tuple(TEXTS)], r"\[0\] is .*list of their own"),
        (["a", None], r"\[1\] is None.*fill a missing one"),
        (pd.Series(["a", np.nan]), r"\[1\] is nan"),
        ([b"a"], "not a text"),
    ],
)
def test_anything_else_is_refused_with_what_to_pass(calls, value, message):
    takes_tables = [] if "whole" in message else [bert_tf.build_index]
    for call in (*calls, bert_tf.embed, *takes_tables):
        with pytest.raises(bert_tf.UserError, match=message):
            call(value)


@pytest.mark.slow
def test_importing_and_predicting_print_nothing():
    program = "import bert_tf, sys\nfor m in sys.argv[1:]: bert_tf.load(m).predict(['a'])"
    models = [MODEL] * 6 + [MODEL.with_name(name) for name in ("saved_model", "onnx")]
    line = [sys.executable, "-c", program, *models]
    result = subprocess.run(line, env=environment(), capture_output=True, text=True, check=True)
    assert result.stdout + result.stderr == ""


def test_embed_keeps_its_model_until_the_files_change(tmp_path, caplog):
    folder = shutil.copytree(MODEL, tmp_path / "model")
    first, again = (bert_tf.embed(TEXTS, folder) for _ in range(2))
    assert caplog.text.count("Loading") == 1
    np.testing.assert_array_equal(first, again)
    shutil.rmtree(folder)
    shutil.copytree(MODEL.with_name("tagger"), folder)
    assert np.abs(bert_tf.embed(TEXTS, folder) - first).max() > 0.01


def test_the_names_of_many_labels_are_not_copied_for_each_row():
    task = Classification([f"label {n}" for n in range(500)])
    answers = task.decode({"logits": np.eye(300, 500)}, {}, ())
    assert answers["labels"][299, 499] == "label 499"
    assert answers["labels"].strides[0] == 0
