"""Encodes the training, dev or test rows, checks them, and says what the model cannot see."""

from typing import NamedTuple

from absl import logging

from bert_tf.tasks.encoding import HIGH_UNK_RATE, Sizes, encode_and_measure, warn_of_unknown_pieces
from bert_tf.tasks.table import learning_of
from bert_tf.tasks.task import Examples, Task
from bert_tf.text.languages import require_readable
from bert_tf.text.tokenizer import Tokenizer
from bert_tf.text.windows import Features

_MOST_UNKNOWN = 0.9  # Of the letters. Short of this, a head still learns, and dev shows how well.


class EncodedSplit(NamedTuple):
    """The training, dev or test rows, as a model sees them."""

    examples: Examples
    windows: Features
    sizes: Sizes


def encode_split(
    task: Task, tokenizer: Tokenizer, examples: Examples, name: str, labelled: bool = True
) -> EncodedSplit:
    """`name` is what the log calls these rows. If they are `labelled`, the windows get targets."""
    inputs = task.inputs(examples)
    task.check_pairs(inputs[0].file, inputs[0].pair is not None)
    windows, sizes = encode_and_measure(task, tokenizer, inputs)
    logging.info(
        f"{name}: {len(inputs):,} examples of {sizes.lengths.mean():.0f} tokens on average; "
        f"{_about_long_texts(task, sizes)}; {sizes.unknown_rate:.1%} [UNK]."
    )
    if sizes.empty_texts:
        logging.warning(f"{name}: {sizes.empty_texts:,} of the texts are empty. They are kept.")
    if name == "train" and sizes.unknown_rate > HIGH_UNK_RATE:
        texts = (text for example in inputs for text in (example.text, example.pair or ""))
        require_readable(tokenizer, texts, inputs[0].file, _MOST_UNKNOWN)
    warn_of_unknown_pieces(name, sizes.unknown_rate)
    if labelled:
        windows |= learning_of(task).targets(examples, windows)
    return EncodedSplit(examples, windows, sizes)


def _about_long_texts(task: Task, sizes: Sizes) -> str:
    limit = task.max_seq_length
    if task.max_input_length is None:
        return f"none cut, {sizes.share_over(limit):.1%} in several windows of {limit}"
    return f"{sizes.share_over(task.max_input_length):.1%} cut at {limit}"
