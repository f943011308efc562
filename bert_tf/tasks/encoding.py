"""Examples to windows, for any task."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf
from absl import logging

from bert_tf.data.example import Example
from bert_tf.tasks.task import Reader, Task
from bert_tf.text.tokenizer import Tokenizer
from bert_tf.text.vocabulary import UNK
from bert_tf.text.windows import Features, encode_all

HIGH_UNK_RATE = 0.05


def encode(
    task: Reader, tokenizer: Tokenizer, examples: Sequence[Example], report_as: str | None = None
) -> Features:
    """The examples' windows. `report_as` logs, under that name, what the model cannot see."""
    first = encode_all(tokenizer, (example.text for example in examples))
    second = encode_all(tokenizer, (example.pair or "" for example in examples))
    with tf.device("CPU:0"):
        windows = task.windows(first, second, tokenizer.vocabulary)
    if report_as:
        _report(report_as, first, second, task.max_seq_length, tokenizer.vocabulary.ids[UNK])
    return windows


def encode_labelled(
    task: Task, tokenizer: Tokenizer, examples: Sequence[Example], report_as: str | None = None
) -> Features:
    windows = encode(task, tokenizer, examples, report_as)
    return windows | task.targets(examples, windows)


def _report(
    name: str, first: tf.RaggedTensor, second: tf.RaggedTensor, limit: int, unknown: int
) -> None:
    a, b = first.row_lengths().numpy(), second.row_lengths().numpy()
    lengths = a + b + 2 + (b > 0)
    unknowns = np.sum(first.values.numpy() == unknown) + np.sum(second.values.numpy() == unknown)
    rate = unknowns / max(1, np.sum(a + b))
    logging.info(
        f"{name}: {len(a):,} examples of {lengths.mean():.0f} pieces on average; "
        f"{np.mean(lengths > limit):.1%} cut at {limit}; {rate:.1%} [UNK]."
    )
    if empty := np.sum(a == 0):
        logging.warning(f"{name}: {empty:,} of the texts are empty. They are kept.")
    warn_of_unknown_pieces(name, rate)


def warn_of_unknown_pieces(name: str, rate: float) -> None:
    if rate > HIGH_UNK_RATE:
        logging.warning(
            f"{name}: {rate:.0%} of the pieces are [UNK]. Check that the model is for this "
            "language, and check --do_lower_case and --encoding."
        )
