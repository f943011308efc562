"""Examples to windows, for any task."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf
from absl import logging

from bert_tf.errors import UserError
from bert_tf.readers import spool
from bert_tf.tasks.recorded import AsRecorded, RecordedText
from bert_tf.tasks.task import Examples, Task, TextTask
from bert_tf.text.languages import require_readable
from bert_tf.text.pieces import Pieces, encode_all, with_offsets
from bert_tf.text.tokenizer import Tokenizer
from bert_tf.text.windows import Features

HIGH_UNK_RATE = 0.05
_MOST_UNKNOWN = 0.9  # Of the letters. Short of this, a head still learns, and dev shows how well.


class Sizes(NamedTuple):
    """How some examples look to a model."""

    lengths: np.ndarray  # In pieces, with [CLS] and [SEP], before any cut.
    unknown_rate: float

    def share_over(self, limit: int | None) -> float:
        return 0.0 if limit is None else float(np.mean(self.lengths > limit))


class EncodedSplit(NamedTuple):
    """The training, validation or test set, as a model sees it."""

    examples: Examples
    windows: Features
    sizes: Sizes


def tokenize(
    tokenizer: Tokenizer, examples: Examples, offsets: bool = False
) -> tuple[Pieces, Pieces]:
    read = with_offsets if offsets else encode_all
    if examples and isinstance(examples[0].text, RecordedText):
        tokenizer = AsRecorded(tokenizer)
    texts, pairs = (e.text for e in examples), (e.pair or "" for e in examples)
    return read(tokenizer, texts), read(tokenizer, pairs)


def sizes_of(texts: tuple[Pieces, Pieces], tokenizer: Tokenizer) -> Sizes:
    a, b = (pieces.ids.row_lengths().numpy() for pieces in texts)
    unknowns = sum(np.sum(p.ids.values.numpy() == tokenizer.vocabulary.unk_id) for p in texts)
    markers = 2 + (b > 0) * tokenizer.vocabulary.markers.separators
    return Sizes(a + b + markers, unknowns / max(1, np.sum(a + b)))


def encode(task: TextTask, tokenizer: Tokenizer, examples: Examples) -> Features:
    if examples and examples[0].is_segmented:  # The task may write their words without spaces.
        examples = task.inputs(examples)
    windows = _windows(task, tokenizer, tokenize(tokenizer, examples, task.needs_offsets))
    return _with_numbers(task, examples, windows)


def encode_split(
    task: Task, tokenizer: Tokenizer, examples: Examples, name: str, labelled: bool = True
) -> EncodedSplit:
    """Checks the examples, and logs under that name what the model cannot see of them."""
    inputs = task.inputs(examples)
    task.check_pairs(inputs[0].file, inputs[0].pair is not None)
    texts = tokenize(tokenizer, inputs, task.needs_offsets)
    sizes, limit = sizes_of(texts, tokenizer), task.max_seq_length
    long = f"{sizes.share_over(task.max_input_length):.1%} cut at {limit}"
    if task.max_input_length is None:
        long = f"none cut, {sizes.share_over(limit):.1%} in several windows of {limit}"
    logging.info(
        f"{name}: {len(inputs):,} examples of {sizes.lengths.mean():.0f} pieces on average; "
        f"{long}; {sizes.unknown_rate:.1%} [UNK]."
    )
    if empty := np.sum(texts[0].ids.row_lengths() == 0):
        logging.warning(f"{name}: {empty:,} of the texts are empty. They are kept.")
    if name == "train" and sizes.unknown_rate > HIGH_UNK_RATE:
        every = (text for example in inputs for text in (example.text, example.pair or ""))
        require_readable(tokenizer, every, inputs[0].file, _MOST_UNKNOWN)
    warn_of_unknown_pieces(name, sizes.unknown_rate)
    windows = _with_numbers(task, inputs, _windows(task, tokenizer, texts))
    if labelled:
        windows |= task.targets(examples, windows)
    return EncodedSplit(examples, windows, sizes)


def warn_of_unknown_pieces(name: str, rate: float) -> None:
    if rate > HIGH_UNK_RATE:
        logging.warning(
            f"{name}: {rate:.0%} of the pieces are [UNK]. Check that the model is for this "
            "language, and check --do_lower_case and --encoding."
        )


def numbers_of(task: TextTask, examples: Examples) -> np.ndarray:
    """[examples, columns]. A row with another count of numbers is refused."""
    wanted = task.number_columns
    if bad := next((example for example in examples if len(example.numbers) != len(wanted)), None):
        remedy = f"Give --number_columns={','.join(wanted)}" if wanted else "They need a --head"
        raise UserError(
            f"{bad.where} has {len(bad.numbers)} numbers, but the model reads {len(wanted)}. "
            f"{remedy}."
        )
    return np.array([example.numbers for example in examples], np.float32)


def _with_numbers(task: TextTask, examples: Examples, windows: Features) -> Features:
    if not (task.number_columns or (examples and examples[0].numbers)):
        return windows
    return windows | {"numbers": tf.gather(numbers_of(task, examples), windows["example"])}


def _windows(task: TextTask, tokenizer: Tokenizer, texts: tuple[Pieces, Pieces]) -> Features:
    """Making windows takes several times their size, so many texts go a page at a time."""
    count, parts = int(texts[0].ids.nrows()), []
    with tf.device("CPU:0"):
        if count <= spool.PAGE:
            return task.windows(*texts, tokenizer.vocabulary)
        for start in range(0, count, spool.PAGE):
            first, second = (pieces.part(slice(start, start + spool.PAGE)) for pieces in texts)
            parts.append(task.windows(first, second, tokenizer.vocabulary))
            parts[-1]["example"] += start
        return {name: tf.concat([part[name] for part in parts], axis=0) for name in parts[0]}
