import re
import shutil

import numpy as np
import pytest

from bert_tf.commands import main
from bert_tf.errors import UserError
from bert_tf.outputs import Folder
from bert_tf.reports.comparison import Entry, describe, require_no_drop
from bert_tf.reports.evaluation import RunScores
from bert_tf.tasks.review import RowScores
from tests.support import ROOT, run, scores_in

RELEASED = ROOT / "tests/data/release_1"


def entry(name, right, data="dev", **settings):
    rows = RowScores("accuracy", (np.arange(20) < right).astype(float))
    return Entry(name, RunScores(data, {}, rows), {}, {"pooling": "cls", **settings})


def test_only_what_differs_is_shown_and_each_run_is_tested_against_the_first():
    text = describe([entry("a", 10), entry("b", 16, seed=2)])
    assert re.search(r"seed +default +2", text)
    assert "pooling" not in text
    assert "b against a: accuracy +0.300, which is better by more than noise (p = 0.031)" in text
    text = describe([entry("a", 10), entry("b", 16), entry("c", 0), entry("d", 20, "other")])
    assert "b against a: accuracy +0.300, which is within noise (p = 0.094)" in text
    assert "c against a: accuracy -0.500, which is worse" in text
    assert "d and a were not scored alike on the same rows" in text


def test_a_drop_fails_only_beyond_what_is_allowed_and_never_passes_unscored():
    require_no_drop([entry("a", 10), entry("b", 9), entry("c", 20)], 0.05)
    with pytest.raises(UserError, match=r"c is worse than a by 0\.100"):
        require_no_drop([entry("a", 10), entry("b", 9), entry("c", 8)], 0.05)
    with pytest.raises(UserError, match="Give --dev_file"):
        require_no_drop([entry("a", 10), entry("b", 20, "other")], 1)


def test_scores_of_an_earlier_step_are_not_used(tmp_path):
    entry("a", 3).evaluation.write(Folder(str(tmp_path)), 7)
    assert RunScores.read(str(tmp_path), 7).rows.values.sum() == 3
    assert RunScores.read(str(tmp_path), 8) is None


@pytest.mark.slow
def test_the_command_on_stored_scores_and_on_a_file(tmp_path, capsys):
    dev, first = RELEASED / "single.tsv", shutil.copytree(RELEASED / "single", tmp_path / "a,b")
    run("run_classifier", output_dir=first, dev_file=dev)
    second, accuracy = shutil.copytree(first, tmp_path / "c"), scores_in(first)["eval_accuracy"]
    assert main.run(["compare", str(first), str(second)]) == 0
    text = capsys.readouterr().out
    assert text.count(f"{accuracy:.3f} (") == 2
    assert "accuracy +0.000, which is within noise (p = 1)" in text

    assert main.run(["compare", str(first), str(RELEASED / "prompt"), f"--dev_file={dev}"]) == 0
    assert re.search(r"\nprompt +None +{.*against", capsys.readouterr().out, re.DOTALL)
    assert main.run(["compare", str(first)]) == main.run(["compare", str(first), "./gone"]) == 1
