"""Examples to windows, for any task."""

import array
import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from absl import logging

from bert_tf.errors import UserError
from bert_tf.tasks.recorded import AsRecorded, RecordedText
from bert_tf.tasks.task import Examples, Task
from bert_tf.text.tokenizer import Tokenizer
from bert_tf.text.vocabulary import Vocabulary
from bert_tf.text.windows import Features, Tokens, stack

HIGH_UNK_RATE = 0.05
TokenPairs = Iterable[tuple[Tokens, Tokens]]


class Sizes(NamedTuple):
    """How some examples look to a model."""

    lengths: np.ndarray  # In tokens, with [CLS] and [SEP], before any cut.
    unknown_rate: float
    empty_texts: int = 0

    def share_over(self, limit: int | None) -> float:
        return 0.0 if limit is None else float(np.mean(self.lengths > limit))


class _Measuring:
    """Counts tokens as they pass, so that no text is tokenized twice."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._lengths = array.array("q")
        self._tokens = self._unknown = self._empty = 0

    def passing(self, pairs: TokenPairs) -> TokenPairs:
        unk_id, separators = self._vocabulary.unk_id, self._vocabulary.markers.separators
        for first, second in pairs:
            size = len(first.ids) + len(second.ids)
            self._lengths.append(size + 2 + (separators if second.ids else 0))
            self._tokens += size
            self._unknown += first.ids.count(unk_id) + second.ids.count(unk_id)
            self._empty += not first.ids
            yield first, second

    @property
    def sizes(self) -> Sizes:
        return Sizes(np.asarray(self._lengths), self._unknown / max(1, self._tokens), self._empty)


def encode(task: Task, tokenizer: Tokenizer, examples: Examples) -> Features:
    if any(example.is_segmented for example in examples):  # The task may join their words.
        examples = task.inputs(examples)
    pairs = tokenize(tokenizer, examples, task.needs_offsets, task.tokens_read)
    return _windows(task, tokenizer.vocabulary, examples, pairs)


def encode_and_measure(
    task: Task, tokenizer: Tokenizer, inputs: Examples
) -> tuple[Features, Sizes]:
    measuring = _Measuring(tokenizer.vocabulary)
    pairs = measuring.passing(tokenize(tokenizer, inputs, task.needs_offsets))
    windows = _windows(task, tokenizer.vocabulary, inputs, pairs)
    return windows, measuring.sizes


def sizes_of(tokenizer: Tokenizer, examples: Examples) -> Sizes:
    measuring = _Measuring(tokenizer.vocabulary)
    for _ in measuring.passing(tokenize(tokenizer, examples)):
        pass
    return measuring.sizes


def tokenize(
    tokenizer: Tokenizer,
    examples: Examples,
    with_offsets: bool = False,
    read: tuple[int | None, int | None] = (None, None),
) -> Iterator[tuple[Tokens, Tokens]]:
    """Each example's text and its pair. `read` is a task's `tokens_read`, or else all are given."""
    if examples and isinstance(examples[0].text, RecordedText):
        tokenizer = AsRecorded(tokenizer)

    def tokens_of(text: str, count: int | None) -> Tokens:
        if count:
            return Tokens(tokenizer.encode_ends(text, count))
        if not with_offsets:
            return Tokens(tokenizer.encode(text))
        values = itertools.chain.from_iterable(tokenizer.spans(text))
        spans = np.fromiter(values, np.int32).reshape(-1, 4)
        return Tokens(spans[:, 0].tolist(), spans[:, 1:])

    pair = ""
    second = Tokens([], np.zeros((0, 3), np.int32))
    for example in examples:
        if (example.pair or "") != pair:  # Many questions in a row share one passage.
            pair = example.pair or ""
            second = tokens_of(pair, read[1])
        yield tokens_of(example.text, read[0]), second


def _windows(task: Task, vocabulary: Vocabulary, examples: Examples, pairs: TokenPairs) -> Features:
    windows = stack(task.windows(first, second, vocabulary) for first, second in pairs)
    if task.number_columns or (examples and examples[0].numbers):
        windows["numbers"] = numbers_of(task, examples)[windows["example"]]
    return windows


def numbers_of(task: Task, examples: Examples) -> np.ndarray:
    """[examples, columns]. A row with another count of numbers is refused."""
    wanted = task.number_columns
    for example in examples:
        if len(example.numbers) != len(wanted):
            remedy = f"Give --number_columns={','.join(wanted)}" if wanted else "They need a --head"
            raise UserError(
                f"{example.where} has {len(example.numbers)} numbers, but the model reads "
                f"{len(wanted)}. {remedy}."
            )
    return np.array([example.numbers for example in examples], np.float32)


def warn_of_unknown_pieces(name: str, rate: float) -> None:
    if rate > HIGH_UNK_RATE:
        logging.warning(
            f"{name}: {rate:.0%} of the tokens are [UNK]. Check that the model is for this "
            "language, and check --do_lower_case and --encoding."
        )
