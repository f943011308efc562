"""The layouts of GLUE and XNLI: tab-separated, with no quoting."""

import dataclasses
from collections.abc import Iterator

from absl import logging

from bert_tf.errors import UserError
from bert_tf.readers.example import Example

_NLI = ("contradiction", "entailment", "neutral")
_ENTAILMENT = ("entailment", "not_entailment")


@dataclasses.dataclass(frozen=True)
class Layout:
    """A file, and its columns counted from 0."""

    file: str
    text: int
    pair: int | None = None
    label: int | None = None
    header: bool = True
    language: int | None = None
    has_broken_rows: bool = False  # As published. They are skipped and counted.


@dataclasses.dataclass(frozen=True)
class PublicTask:
    train: Layout
    dev: Layout
    test: Layout
    labels: tuple[str, ...] = ("0", "1")  # Empty for regression.
    metric: str | None = None  # The benchmark's metric, if it is not reported for every task.


def _usual(text: int, pair: int | None, label: int, *, suffix: str = "") -> tuple[Layout, Layout]:
    return Layout("train.tsv", text, pair, label), Layout(f"dev{suffix}.tsv", text, pair, label)


TASKS = {
    "cola": PublicTask(
        Layout("train.tsv", 3, label=1, header=False),
        Layout("dev.tsv", 3, label=1, header=False),
        Layout("test.tsv", 1),
        metric="mcc",
    ),
    "sst-2": PublicTask(*_usual(0, None, 1), Layout("test.tsv", 1)),
    "mrpc": PublicTask(*_usual(3, 4, 0), Layout("test.tsv", 3, 4), metric="f1"),
    "sts-b": PublicTask(*_usual(7, 8, 9), Layout("test.tsv", 7, 8), labels=()),
    "qqp": PublicTask(
        Layout("train.tsv", 3, 4, 5, has_broken_rows=True),
        Layout("dev.tsv", 3, 4, 5, has_broken_rows=True),
        Layout("test.tsv", 1, 2),
        metric="f1",
    ),
    "mnli": PublicTask(
        *_usual(8, 9, -1, suffix="_matched"), Layout("test_matched.tsv", 8, 9), _NLI
    ),
    "mnli-mm": PublicTask(
        *_usual(8, 9, -1, suffix="_mismatched"), Layout("test_mismatched.tsv", 8, 9), _NLI
    ),
    "qnli": PublicTask(*_usual(1, 2, 3), Layout("test.tsv", 1, 2), _ENTAILMENT),
    "rte": PublicTask(*_usual(1, 2, 3), Layout("test.tsv", 1, 2), _ENTAILMENT),
    "wnli": PublicTask(*_usual(1, 2, 3), Layout("test.tsv", 1, 2)),
    "xnli": PublicTask(
        Layout("multinli/multinli.train.{language}.tsv", 0, 1, 2),
        Layout("xnli.dev.tsv", 6, 7, 1, language=0),
        Layout("xnli.test.tsv", 6, 7, language=0),
        _NLI,
    ),
}


def task_named(name: str) -> PublicTask:
    def key(spelling: str) -> str:
        return spelling.lower().replace("-", "").replace("_", "").replace("mismatched", "mm")

    for known, task in TASKS.items():
        if key(known) == key(name):
            return task
    raise UserError(
        f"--task_name={name} is not one of {', '.join(TASKS)}. For your own data, leave it out."
    )


def parse(
    lines: Iterator[tuple[int, str]], path: str, layout: Layout, language: str
) -> Iterator[Example]:
    rows = ((number, line.split("\t")) for number, line in lines if line.strip())
    width = max(layout.text, layout.pair or 0, layout.label or 0) + 1
    if layout.header:
        next(rows, None)
    for number, cells in rows:
        if len(cells) < width and layout.has_broken_rows:
            logging.warning("%s:%d: skipping a row with missing columns.", path, number)
        elif len(cells) < width:
            raise UserError(
                f"{path}:{number}: expected at least {width} tab-separated columns, found "
                f"{len(cells)}. Correct the row, or drop --task_name if this is your own data."
            )
        elif layout.language is None or cells[layout.language] == language:
            pair = None if layout.pair is None else cells[layout.pair]
            label = None if layout.label is None else cells[layout.label].strip()
            label = "contradiction" if label == "contradictory" else label
            yield Example(cells[layout.text], pair, label, path, number)
