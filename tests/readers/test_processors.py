"""`--processor`, with scripts written as forks write theirs."""

import json
import shutil

import numpy as np
import pytest

from bert_tf import Example, UserError
from bert_tf.readers import processors
from bert_tf.readers.processors import Processor
from tests.support import MICRO, MICRO_FILES, run, scores_in
from tests.tf1_forks import SCRIPT


@pytest.fixture
def script(tmp_path):
    (tmp_path / "tokenization.py").write_text("def convert_to_unicode(text):\n    return text\n")
    (tmp_path / "run_classifier.py").write_text(SCRIPT)
    return tmp_path / "run_classifier.py"


@pytest.mark.slow
def test_a_forks_classifier_gives_the_originals_numbers(script, tmp_path):
    (tmp_path / "data").mkdir()
    for split in ("dev", "test"):
        shutil.copy(MICRO / f"mrpc/{split}.tsv", tmp_path / f"data/{split}.rows")
    flags = {"processor": f"{script} --suffix=rows", "task_name": "Pairs"}
    flags |= {"data_dir": tmp_path / "data"}
    flags |= {"init_checkpoint": MICRO / "classifier", "max_seq_length": 40, **MICRO_FILES}
    run("run_classifier", do_eval=True, do_predict=True, output_dir=tmp_path / "out", **flags)
    found, expected = (
        np.loadtxt(f / "test_results.tsv") for f in (tmp_path / "out", MICRO / "classifier")
    )
    np.testing.assert_allclose(found, expected, atol=1e-5)
    loss = scores_in(MICRO / "classifier")["eval_loss"]
    assert scores_in(tmp_path / "out")["eval_loss"] == pytest.approx(loss, abs=1e-5)
    assert not (tmp_path / "__pycache__").exists()


@pytest.mark.slow
def test_a_task_that_the_script_does_not_list_is_refused_with_those_that_it_does(script):
    processor = Processor.parse(f"{script} --task_name=mrpc")
    with pytest.raises(UserError, match="Its tasks are pairs, gathering"):
        processors.read(processor, {"data_dir": "."}, ["train"], processors.as_texts)


@pytest.mark.slow
def test_a_tagger_trains_with_the_processors_labels(script, pretrained, tmp_path):
    flags = {
        "processor": f"{script}:Gathering",
        "data_dir": tmp_path,
        "init_checkpoint": pretrained,
    }
    run("run_tagger", do_train=True, do_predict=True, output_dir=tmp_path / "out", **flags)
    task = json.loads((tmp_path / "out/bert_tf.json").read_text())["task"]
    assert task["labels"] == ["O", "B-PER", "X", "[CLS]", "[SEP]"]
    assert (tmp_path / "out/predictions.conll").read_text().split()[::2] == ["Boris", "came"]


@pytest.mark.slow
def test_labels_may_be_gathered_from_tagged_sentences(script, caplog):
    processor, flags = Processor.parse(f"{script}:Gathering"), {"data_dir": "."}
    splits = ["train", "dev", "test"]
    labels, rows = processors.read(processor, flags, splits, processors.as_sentences, ["dev"])
    assert labels == ["O", "B-PER", "X", "[CLS]", "[SEP]"]
    assert [(e.text, [s.label for s in e.spans]) for e in (*rows["train"], *rows["test"])] == [
        ("Ada left", ["B-PER", "O"]),
        ("Boris came", ["", ""]),
    ]
    assert "crf.viterbi_decode does not exist here" in caplog.text


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("Pairs", r"run_classifier.py:\d+: NotFoundError: .*\n +rows = list\(csv"),
        ("Pears", "no class Pears. Its processors are Pairs, Gathering"),
    ],
)
def test_an_error_shows_the_scripts_own_line(script, name, message):
    processor, flags = Processor.parse(f"{script}:{name}"), {"data_dir": str(script.parent)}
    with pytest.raises(UserError, match=message):
        processors.read(processor, flags, ["train"], processors.as_texts)


@pytest.mark.parametrize("flag", ["{}", "{}:Pairs suffix", "{}:Pairs --a='", "gone.py:Pairs"])
def test_a_wrong_flag_is_refused_before_anything_runs(script, flag):
    with pytest.raises(UserError, match="--processor"):
        Processor.parse(flag.format(script))


def test_labels_may_be_numbers_or_a_vector_but_texts_must_be_text():
    rows = [Example("a", label=1), Example("b", label=[0, 1.0, 1]), Example("c", label=["z"])]
    assert [e.label for e in processors.as_texts(rows, "xyz")] == ["1", ["0", "1.0", "1"], ["z"]]
    with pytest.raises(UserError, match="P:7: text_a is nan"):
        processors.as_texts([Example(float("nan"), None, "x", "P", 7)], "xyz")
    with pytest.raises(UserError, match=r"P:7: the words .* differ in number"):
        processors.as_sentences([Example("a b", None, "O", "P", 7)], [])


PACKAGED = """
import tensorflow.compat.v1 as tf
import tensorflow_hub as hub
from bert import modeling, tokenization
from tensorflow.contrib.layers.python.layers import initializers
from tensorflow.python.ops import math_ops

from .base import Row


class Optimizer(tf.train.Optimizer):
    pass


class Words:
    def get_labels(self):
        return {1, 2}

    def get_dev_examples(self, data_dir):
        return [Row(" ".join(tokenization.BasicTokenizer().tokenize(b"Hi, Ada")), 2)]
"""


@pytest.mark.slow
def test_a_script_in_a_package_gets_our_tokenization(tmp_path):
    (package := tmp_path / "team").mkdir()
    base = "import collections\nRow = collections.namedtuple('Row', 'text_a label')"
    for name, text in (("__init__", ""), ("base", base), ("data", PACKAGED)):
        (package / f"{name}.py").write_text(text)
    processor = Processor.parse(f"{package}/data.py:Words")
    labels, rows = processors.read(processor, {"data_dir": "."}, ["dev"], processors.as_texts)
    assert (labels, [(e.text, e.label) for e in rows["dev"]]) == ([], [("hi , ada", "2")])
