"""Runs that are made to have a fault. The report must name it, and its command must mend it."""

import html
import re
import shlex

import pytest

from bert_tf.commands import main
from tests.support import run, scores_in

PEOPLE, THINGS = ("Ada", "Boris", "Chen", "Dana"), ("lantern", "basket", "ladder", "kettle")
COLOURS = ("red", "old", "shiny")


def findings_in(folder):
    """Each title, with its command."""
    found = re.findall(
        r"<h3>\d\. (.*?)</h3>.*?(?:<pre>(.*?)</pre>\s*)?</article>",
        (folder / "report.html").read_text(),
        re.S,
    )
    return {
        title: shlex.split(html.unescape(re.sub("</?span>", "", command)))
        for title, command in found
    }


def table(path, people, label=lambda colour: colour):
    cells = [(p, t, c) for c in COLOURS for p in people for t in THINGS]
    rows = (f"{p} lifted the {c} {t}\t{label(c)}\n" for p, t, c in cells)
    path.write_text("text\tlabel\n" + "".join(rows))
    return path


def price(colour):
    return 150_000 + 200_000 * COLOURS.index(colour)


FAULTS = {  # The flags, how the rows differ, the finding, and the score that must rise.
    "short": ({"learning_rate": 1e-5, "num_train_epochs": 2}, {}, "Underfitting", "accuracy"),
    "fast": ({"learning_rate": 0.3}, {}, "The model always gives one answer", "accuracy"),
    "cut": ({"max_seq_length": 5}, {}, "Much text is cut", "accuracy"),
    "prices": (
        {"label_type": "regression"},
        {"label": price},
        "The model always gives one answer",
        "pearson",
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [n if n == "short" else pytest.param(n, marks=pytest.mark.large) for n in FAULTS],
)
def test_following_the_advice_helps(name, pretrained, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path.parent)  # The report shows the paths below this.
    flags, rows, title, metric = FAULTS[name]
    files = {"train_file": table(tmp_path / "train.tsv", PEOPLE, **rows)}
    files["dev_file"] = table(tmp_path / "dev.tsv", ["Hana", "Émile"], **rows)
    usual = {"train_batch_size": 8, "learning_rate": 2e-3, "num_train_epochs": 30, "eval_steps": 60}
    usual |= {"adam_bias_correction": True, "pooling": "mean"}
    run(
        "run_classifier",
        init_checkpoint=pretrained,
        output_dir=tmp_path / "run",
        **files | usual | flags,
    )
    (found, (_, command, *arguments)), *_ = findings_in(tmp_path / "run").items()
    assert found == title
    main.execute(command, arguments)
    assert title not in findings_in(tmp_path / "run-2")
    before, after = (scores_in(tmp_path / name) for name in ("run", "run-2"))
    assert after[f"eval_{metric}"] > 0.95
    assert after["eval_loss"] < before["eval_loss"] / 2


def test_a_run_that_fits_has_no_fault_of_training(trained):
    """TF-IDF gets all of these rows right too, which is all that there is to say."""
    assert list(findings_in(trained)) == ["BERT may not have helped"]
