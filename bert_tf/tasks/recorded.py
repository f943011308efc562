"""Reads the TFRecords that the original's fine-tuning scripts write, ids and all."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self

import tensorflow as tf
from google.protobuf.message import DecodeError

from bert_tf.errors import UserError
from bert_tf.text.tokenizer import Token, Tokenizer
from bert_tf.text.vocabulary import CLS, SEP, Vocabulary
from bert_tf.text.windows import TOKEN_INPUTS
from bert_tf.text.wordpiece import Span


class RecordedText(str):
    """A text spelled from a record's pieces. The model gets the record's own ids for it."""

    ids: Sequence[int]

    @classmethod
    def of(cls, ids: Sequence[int], vocabulary: Vocabulary) -> Self:
        text = cls(_spelled(ids, vocabulary)[0])
        text.ids = ids
        return text


class AsRecorded(Tokenizer):
    """Another vocabulary, such as a teacher's, spells the ids otherwise, and so reads the text."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self.vocabulary, self._tokenizer = tokenizer.vocabulary, tokenizer

    def encode(self, text: str) -> list[int]:
        return [span[0] for span in self.spans(text)]

    def spans(self, text: str) -> Iterator[Span]:
        if isinstance(text, RecordedText) and max(text.ids, default=0) < len(self.vocabulary):
            spelled, tokens = _spelled(text.ids, self.vocabulary)
            if spelled == text:
                return ((t.id, t.start, t.end, not t.piece.startswith("##")) for t in tokens)
        return self._tokenizer.spans(text)


class Record(NamedTuple):
    text: RecordedText
    pair: RecordedText
    width: int  # The max_seq_length that it was written with.
    features: Mapping[str, Sequence[Any]]
    vocabulary: Vocabulary
    file: str
    number: int

    def feature(self, name: str) -> Sequence[Any]:
        if not self.features.get(name):
            raise UserError(
                f"{self.file}: record {self.number} has no {name}. Give the records that this "
                "command's script in the original writes."
            )
        return self.features[name]

    def pair_span(self, first: int, last: int) -> tuple[int, int]:
        """The characters of the pair from one position of the record to another, if it has them."""
        tokens, before = _spelled(self.pair.ids, self.vocabulary)[1], len(self.text.ids) + 2
        if not before <= first <= last < before + len(tokens):
            return 0, 0
        return tokens[first - before].start, tokens[last - before].end


def is_records(path: str) -> bool:
    return path.lower().endswith((".tf_record", ".tf_records", ".tfrecord", ".tfrecords"))


def read(path: str, vocabulary: Vocabulary) -> Iterator[Record]:
    """Without the fillers that the original adds for TPUs."""
    number = real = 0
    try:
        for number, raw in enumerate(tf.compat.v1.io.tf_record_iterator(path), 1):
            stored = tf.train.Example.FromString(raw).features.feature.items()
            features = {n: list(v.int64_list.value or v.float_list.value) for n, v in stored}
            if features.get("is_real_example") != [0]:
                real += 1
                yield _record(features, vocabulary, path, number)
    except (tf.errors.DataLossError, DecodeError):
        raise UserError(
            f"{path} is truncated or corrupt after record {number}, or is not an uncompressed "
            "TFRecord file. Copy it again."
        ) from None
    if not real:
        raise UserError(f"{path} has no records. Check that it is the right file.")


def token_ids(path: str) -> Iterator[list[int]]:
    """Of each record, without its padding. A file that is cut short gives those before the cut."""
    with contextlib.suppress(tf.errors.DataLossError, DecodeError):
        for raw in tf.compat.v1.io.tf_record_iterator(path):
            features = tf.train.Example.FromString(raw).features.feature
            size = sum(features["input_mask"].int64_list.value)
            yield features["input_ids"].int64_list.value[:size]


def _record(features: dict[str, Any], vocabulary: Vocabulary, path: str, number: int) -> Record:
    padded, mask, segments = (features.get(name, []) for name in TOKEN_INPUTS)
    size, second = sum(mask), sum(segments)
    ids, first = padded[:size], size - second
    is_usual = mask == [1] * size + [0] * (len(padded) - size) and first > 1
    if not is_usual or segments != [0] * first + [1] * second + [0] * (len(padded) - size):
        raise UserError(
            f"{path}: record {number} lacks the original's {', '.join(TOKEN_INPUTS)}, or lays "
            "them out in another way. Give the texts instead."
        )
    markers = [vocabulary.ids.get(name) for name in (CLS, SEP, SEP)]
    if [ids[0], ids[first - 1], ids[-1]] != markers or not 0 <= min(ids) <= max(ids) < len(
        vocabulary
    ):
        raise UserError(
            f"{path}: record {number} was made with another vocabulary. Give the model, or the "
            "--vocab_file, that the records were made for."
        )
    text, pair = (RecordedText.of(part, vocabulary) for part in (ids[1 : first - 1], ids[first:-1]))
    return Record(text, pair, len(padded), features, vocabulary, path, number)


def _spelled(ids: Sequence[int], vocabulary: Vocabulary) -> tuple[str, list[Token]]:
    text, tokens = "", []
    for number in ids:
        piece = vocabulary.pieces[number].strip()
        word = piece.removeprefix("##") or piece or "?"
        text += (" " if text and not piece.startswith("##") else "") + word
        tokens.append(Token(piece, number, len(text) - len(word), len(text)))
    return text, tokens
