"""The one place that decides which rows are held out: never one that the model has learned."""

import itertools
from collections.abc import Iterator, Mapping

import numpy as np

from bert_tf.checkpoints.learned_rows import KEYS, LearnedRows, keys_of
from bert_tf.checkpoints.saved_weights import SavedWeights
from bert_tf.errors import UserError
from bert_tf.readers.example import Example
from bert_tf.readers.spool import spooled
from bert_tf.tasks.learned import split_behind
from bert_tf.tasks.task import Examples, Task


def with_dev(
    examples: Mapping[str, Examples],
    fraction: float,
    task: Task,
    learned: LearnedRows,
    weights: SavedWeights,
) -> dict[str, Examples]:
    """Holds out rows of train, if there is a fraction."""
    if fraction and "dev" in examples:
        raise UserError(
            f"--dev_fraction would do nothing, since {examples['dev'][0].file} has the dev rows. "
            "Drop one of them."
        )
    if not fraction or "train" not in examples:
        return dict(examples)
    rows = examples["train"]
    record = weights.metadata.run
    split = split_behind(record.data, rows, fraction) if record else None
    train, dev = split or hold_out(rows, fraction, task, learned)
    return {**examples, "train": train, "dev": dev}


def hold_out(
    examples: Examples, fraction: float, task: Task, learned: LearnedRows
) -> tuple[Examples, Examples]:
    """Train and dev. A row's side follows from its text, so other rows cannot move it.

    There are two exceptions, for very few rows: every class keeps a row in train, and dev gets at
    least one. Rows that `augment` made never reach dev, and those made from a dev row are dropped.
    """
    require_known(learned, f"--dev_fraction={fraction}", examples[0].file)
    keys = keys_of(examples, task.what_is_learned)
    is_real = np.array([not example.is_made for example in examples])
    different = np.unique(keys[is_real])
    size = round(len(different) * fraction)
    if not 0 < size < len(different):
        rows = "rows" if len(different) == len(examples) else "different texts"
        raise UserError(
            f"--dev_fraction={fraction} of {len(different)} {rows} leaves {size} for dev. "
            "Change it."
        )
    new = np.setdiff1d(different, learned.keys)
    if not len(new):
        raise UserError(
            f"The model has learned every row of {examples[0].file}, so --dev_fraction cannot hold "
            "any out. Give new rows in --dev_file, or start from a model that has not seen these."
        )
    # If the usual choice leaves dev empty, the first single row that train can spare is taken.
    choices = itertools.chain([_for_dev(new, fraction, learned)], new[:, None])
    possible = (_without_last_rows(choice, examples, keys, task) for choice in choices)
    held = next(filter(len, possible), None)
    if held is None:
        raise UserError(
            f"{examples[0].file}: each class has only one text, so --dev_fraction cannot hold any "
            "out. Add rows, or give --dev_fraction=0."
        )
    is_held = np.isin(keys, held)

    def train_rows() -> Iterator[Example]:
        origin_is_held = False
        for example, row_is_held in zip(examples, is_held, strict=True):
            if not example.is_made:
                origin_is_held = row_is_held
            if not (row_is_held or origin_is_held):
                yield example

    return spooled(train_rows()), spooled(itertools.compress(examples, is_held & is_real))


def most_rows(keys: np.ndarray, fraction: float, learned: LearnedRows) -> int | None:
    """How many of these rows `hold_out` can give; None if the model has learned none of them."""
    if not learned.is_complete:
        return 0
    new = keys[~np.isin(keys, learned.keys)]
    return None if len(new) == len(keys) else len(_for_dev(new, fraction, learned))


def _for_dev(keys: np.ndarray, fraction: float, learned: LearnedRows) -> np.ndarray:
    """The keys to hold out: an earlier run's, and the lowest, since keys are spread evenly."""
    return keys[(keys < fraction * KEYS) | np.isin(keys, learned.held)]


def _without_last_rows(
    held: np.ndarray, examples: Examples, keys: np.ndarray, task: Task
) -> np.ndarray:
    """The held keys, less those that train needs to have a row of each class."""
    taught: set[str] = set()
    highest: dict[str, int] = {}
    marked = zip(examples, keys.tolist(), np.isin(keys, held), strict=True)
    for example, key, is_held in marked:
        if example.is_made:
            continue
        for name in task.classes_of(example):
            if is_held:
                highest[name] = max(key, highest.get(name, 0))
            else:
                taught.add(name)
    needed = [key for name, key in highest.items() if name not in taught]
    if np.isin(keys, held).all():
        needed.append(held.max())
    return np.setdiff1d(held, np.array(needed, held.dtype))


def require_known(learned: LearnedRows, flag: str, file: str) -> None:
    if not learned.is_complete:
        raise UserError(
            f"The model was trained by an earlier bert-tf, which did not record its rows, so "
            f"{flag} might hold out rows of {file} that it has learned. Give new rows in "
            "--dev_file, or start from the model that it started from."
        )


def unlearned(examples: Examples, task: Task, learned: LearnedRows) -> Examples:
    """The rows to score: see `LearnedRows.to_score`."""
    wanted = learned.to_score(examples, task.what_is_learned)
    return examples if wanted.all() else spooled(itertools.compress(examples, wanted))
