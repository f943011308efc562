"""The classification data sets, and samples of their rows."""

import csv
import dataclasses
import random
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from bert_tf.readers.example import Example
from bert_tf.readers.options import TableOptions
from bert_tf.readers.texts import read_examples

SCORED = 500  # Rows, at most.


class Data(NamedTuple):
    train: str
    test: str | None = None  # Without one, rows are set aside from `train`.
    table: TableOptions = TableOptions()


def _columns(text: str, label: str, **more: Any) -> TableOptions:
    return TableOptions(header=False, text_column=text, label_column=label, **more)


DATA = {
    "trec": Data(
        "trec/train_5500.label",
        "trec/TREC_10.label",
        _columns("1", "0", column_separator="space", encoding="latin-1"),
    ),
    "sms": Data("sms-spam/SMSSpamCollection", None, _columns("1", "0")),
    "bbc": Data("bbc"),
    "sst2": Data("glue/SST-2/train.tsv", "glue/SST-2/dev.tsv"),
    "cola": Data("glue/CoLA/train.tsv", "glue/CoLA/dev.tsv", _columns("3", "1")),
    "mrpc": Data("glue/MRPC/train.tsv", "glue/MRPC/dev.tsv"),
    "clinc150": Data("clinc150/train.tsv", "clinc150/test.tsv"),
    "goemotions": Data("goemotions/train.tsv", "goemotions/test.tsv", _columns("0", "1")),
    "chnsenticorp": Data("chnsenticorp/train.tsv", "chnsenticorp/test.tsv"),
    "tnews": Data("tnews-fewclue/train_few_all.json", "tnews-fewclue/test_public.json"),
}


def read(path: Path, table: TableOptions = TableOptions()) -> list[Example]:  # noqa: B008
    """In a random order that never changes. TREC's label is COARSE:fine."""
    found = read_examples(str(path), table, labelled=True)
    rows = [Example(e.text, e.pair, str(e.label).partition(":")[0]) for e in found]
    return random.Random(0).sample(rows, len(rows))


def pool_and_scored(name: str, data_dir: Path, scored: str) -> tuple[list[Example], list[Example]]:
    """The rows to draw from, and the "dev" or "test" rows. No text is in both."""
    data = DATA[name]
    pool = list({row.text: row for row in read(data_dir / data.train, data.table)}.values())
    dev, pool = pool[:SCORED], pool[SCORED:]
    if data.test:
        test = read(data_dir / data.test, data.table)
    else:
        test, pool = pool[:SCORED], pool[SCORED:]
    chosen = {"dev": dev, "test": test[:SCORED]}[scored]
    texts = {row.text for row in chosen}
    return [row for row in pool if row.text not in texts], chosen


def of_each_class(rows: Sequence[Example], count: int, sample: int) -> list[Example]:
    by_label: dict[object, list[Example]] = {}
    for row in random.Random(sample).sample(rows, len(rows)):
        by_label.setdefault(row.label, []).append(row)
    return [row for own in by_label.values() for row in own[:count]]


def without_labels(rows: Sequence[Example]) -> list[Example]:
    return [dataclasses.replace(row, label="") for row in rows]


def write(rows: Sequence[Example], path: Path) -> Path:
    width = 2 if rows[0].pair is None else 3
    table = [("label", "text", "text_pair"), *((row.label, row.text, row.pair) for row in rows)]
    with open(path, "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(row[:width] for row in table)
    return path
