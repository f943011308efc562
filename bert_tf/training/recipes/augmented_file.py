"""Writes a training file with made rows after each real one."""

import collections
import csv
import functools
import io
import json
import random
import re
from collections.abc import Callable, Sequence
from typing import Any

from absl import logging

from bert_tf import storage
from bert_tf.checkpoints.folder import open_weights
from bert_tf.checkpoints.options import ModelOptions
from bert_tf.errors import UserError
from bert_tf.inference.cloze import Cloze
from bert_tf.readers.columns import MADE_BY
from bert_tf.readers.example import Example
from bert_tf.readers.options import TableOptions
from bert_tf.readers.synonyms import read_synonyms
from bert_tf.readers.texts import read_examples
from bert_tf.runtime.devices import connect
from bert_tf.training.recipes import augmentation
from bert_tf.training.recipes.options import AugmentOptions

Way = Callable[[Sequence[str]], list[str]]


def augment(options: AugmentOptions, table: TableOptions, model: ModelOptions) -> None:
    examples = list(read_examples(options.train_file, table, labelled=True))
    made = next((example for example in examples if example.is_made), None)
    if made:
        raise UserError(f"{made.where}: this row was made by augment. Give the original file.")
    is_json = options.output_file.lower().endswith(".jsonl")
    if not is_json and not all(isinstance(example.label, str) for example in examples):
        raise UserError("These labels are lists or several columns. End --output_file in .jsonl.")

    # For each example, its distinct versions and the way that made each. The real one is first.
    versions = [{_plain(e.text, e.pair): (e.text, e.pair, "")} for e in examples]
    for name, way in _ways(options, model):
        texts = way([example.text for example in examples])
        pairs: Sequence[str | None] = [None] * len(texts)
        if examples[0].pair is not None:
            pairs = way([example.pair or "" for example in examples])
        for known, text, pair in zip(versions, texts, pairs, strict=True):
            known.setdefault(_plain(text, pair), (text, pair, name))
    rows = [
        _row(example, *version)
        for example, known in zip(examples, versions, strict=True)
        for version in known.values()
    ]
    storage.write_text(options.output_file, _as_text(rows, options.output_file.lower()))
    counts = collections.Counter(row[MADE_BY] or "real" for row in rows)
    listed = ", ".join(f"{count:,} {name}" for name, count in counts.items())
    logging.info(
        "Wrote %s: %s. Read some, since a change can alter the label.", options.output_file, listed
    )


def _ways(options: AugmentOptions, model: ModelOptions) -> list[tuple[str, Way]]:
    rng = random.Random(options.seed)
    share = options.replace_share
    ways: list[tuple[str, Way]] = []
    if options.synonyms_file:
        synonyms = read_synonyms(options.synonyms_file)
        ways.append(("synonyms", augmentation.Synonyms(synonyms, share, rng)))
    if options.replace_by_model:
        connect()
        ways.append(("model", augmentation.ByModel(Cloze(open_weights(model)), share, rng)))
    ways *= options.copies
    if options.translate_command:  # First, since it is the one that can fail.
        translate = functools.partial(augmentation.translated, options.translate_command)
        ways.insert(0, ("translation", translate))
    return ways


def _plain(text: str, pair: str | None) -> tuple[str, ...]:
    return tuple("".join(part.lower().split()) for part in (text, pair or ""))


def _row(example: Example, text: str, pair: str | None, way: str) -> dict[str, Any]:
    second = {} if pair is None else {"text_pair": pair}
    return {"text": text, **second, "label": example.label, MADE_BY: way}


def _as_text(rows: list[dict[str, Any]], name: str) -> str:
    if name.endswith(".jsonl"):
        return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
    text = io.StringIO()
    writer = csv.DictWriter(
        text, list(rows[0]), delimiter="," if name.endswith(".csv") else "\t", lineterminator="\n"
    )
    writer.writeheader()
    # A space keeps a spreadsheet from taking a cell for a formula, and the model does not see it.
    for row in rows:
        writer.writerow({name: re.sub("^(?=[-=+@])", " ", cell) for name, cell in row.items()})
    return text.getvalue()
