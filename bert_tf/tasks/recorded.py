"""Reads the TFRecords that Google's fine-tuning scripts write, ids and all."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self

from bert_tf.errors import UserError
from bert_tf.text.tokenizer import Token, Tokenizer
from bert_tf.text.vocabulary import CLS, GARDEN_INPUTS, SEP, TOKEN_INPUTS, Vocabulary
from bert_tf.text.wordpiece import Span


class RecordedText(str):
    """A text spelled from a record's tokens. The model gets the record's own ids for it."""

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


class FeatureRecord(NamedTuple):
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
                "command's script in Google's BERT code writes."
            )
        return self.features[name]

    def pair_span(self, first: int, last: int) -> tuple[int, int]:
        """The characters of the pair from one position of the record to another, if it has them."""
        _, tokens = _spelled(self.pair.ids, self.vocabulary)
        before = len(self.text.ids) + 2  # With [CLS] and [SEP].
        if not before <= first <= last < before + len(tokens):
            return 0, 0
        return tokens[first - before].start, tokens[last - before].end


def is_records(path: object) -> bool:
    return str(path).lower().endswith((".tf_record", ".tf_records", ".tfrecord", ".tfrecords"))


def read(path: str, vocabulary: Vocabulary) -> Iterator[FeatureRecord]:
    """Without the fillers that Google's code adds for TPUs."""
    is_empty = True
    for number, features in enumerate(_features_in(path), 1):
        if features.get("is_real_example") != [0]:
            is_empty = False
            yield _record(features, vocabulary, path, number)
    if is_empty:
        raise UserError(f"{path} has no records. Check that it is the right file.")


def token_ids(path: str) -> Iterator[list[int]]:
    """Of each record, without its padding. A file that is cut short gives those before the cut."""
    with contextlib.suppress(UserError):
        for features in _features_in(path):
            yield features.get("input_ids", [])[: sum(features.get("input_mask", []))]


def _features_in(path: str) -> Iterator[dict[str, list[Any]]]:
    import tensorflow as tf
    from google.protobuf.message import DecodeError

    ours = {theirs: name for name, theirs in GARDEN_INPUTS.items()}
    count = 0
    try:
        for raw in tf.compat.v1.io.tf_record_iterator(path):
            stored = tf.train.Example.FromString(raw).features.feature.items()
            yield {
                ours.get(name, name): list(value.int64_list.value or value.float_list.value)
                for name, value in stored
            }
            count += 1
    except (tf.errors.DataLossError, DecodeError):
        raise UserError(
            f"{path} is truncated or corrupt after record {count}, or is not an uncompressed "
            "TFRecord file. Copy it again."
        ) from None


def _record(
    features: dict[str, Any], vocabulary: Vocabulary, path: str, number: int
) -> FeatureRecord:
    padded, mask, segments = (features.get(name, []) for name in TOKEN_INPUTS)
    size = sum(mask)
    second = sum(segments)  # The size of the second segment, and then of the first.
    first = size - second
    ids = padded[:size]
    padding = [0] * (len(padded) - size)
    has_usual_mask = mask == [1] * size + padding
    has_usual_segments = first > 1 and segments == [0] * first + [1] * second + padding
    if not (has_usual_mask and has_usual_segments):
        raise UserError(
            f"{path}: record {number} lacks Google's {', '.join(TOKEN_INPUTS)}, or lays "
            "them out in another way. Give the texts instead."
        )
    markers = [vocabulary.ids.get(name) for name in (CLS, SEP, SEP)]
    are_known = min(ids) >= 0 and max(ids) < len(vocabulary)
    if not are_known or [ids[0], ids[first - 1], ids[-1]] != markers:
        raise UserError(
            f"{path}: record {number} was made with another vocabulary. Give the model, or the "
            "--vocab_file, that the records were made for."
        )
    text, pair = (RecordedText.of(part, vocabulary) for part in (ids[1 : first - 1], ids[first:-1]))
    return FeatureRecord(text, pair, len(padded), features, vocabulary, path, number)


def _spelled(ids: Sequence[int], vocabulary: Vocabulary) -> tuple[str, list[Token]]:
    text, tokens = "", []
    for number in ids:
        piece = vocabulary.pieces[number].strip()
        word = piece.removeprefix("##") or piece or "?"
        text += (" " if text and not piece.startswith("##") else "") + word
        tokens.append(Token(piece, number, len(text) - len(word), len(text)))
    return text, tokens
