"""Reads and checks pre-training records: ours, Google's BERT code's or the Model Garden's."""

import collections
import contextlib
import itertools
import statistics
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, Self

import tensorflow as tf
from absl import logging
from google.protobuf.message import DecodeError

from bert_tf import storage
from bert_tf.batching.batch_types import Batch
from bert_tf.errors import UserError
from bert_tf.text.vocabulary import GARDEN_INPUTS, TOKEN_INPUTS, Vocabulary

Features = Mapping[str, tf.train.Feature]
_BY_MASK = ("masked_lm_positions", "masked_lm_ids", "masked_lm_weights")
_FEATURES = (*TOKEN_INPUTS, *_BY_MASK, "next_sentence_labels")
_SAMPLED_RECORDS = 2000
_CLOSELY_READ = 200
_FRAME_BYTES = 16  # Around each record of a file.
_GZIP = b"\x1f\x8b\x08"


class Lengths(NamedTuple):
    max_seq_length: int
    max_predictions_per_seq: int

    def __str__(self) -> str:
        return " and ".join(f"{name} {value}" for name, value in self._asdict().items())


class MarkerIds(NamedTuple):
    cls_id: int
    sep_id: int
    mask_id: int | None
    vocab_size: int

    @classmethod
    def of(cls, vocabulary: Vocabulary) -> Self:
        return cls(vocabulary.cls_id, vocabulary.sep_id, vocabulary.mask_id, len(vocabulary))


class Survey(NamedTuple):
    """What the first records of every file show."""

    paths: Sequence[str]
    lengths: Lengths
    records: int
    labels: set[int]
    has_pairs: bool
    markers: MarkerIds
    mean_length: float
    mean_bytes: float
    has_whole_words: bool  # Whether the stored masks never start inside a word.


def survey(
    paths: Sequence[str],
    vocab_size: int,
    every_record: bool = False,
    vocabulary: Vocabulary | None = None,
) -> Survey:
    """Google's commands name no vocabulary. Without one, the records show the markers."""
    found: dict[Lengths, str] = {}
    sample: list[Features] = []
    records = 0
    limit = None if every_record else max(1, _SAMPLED_RECORDS // len(paths))
    for path in paths:
        for features in itertools.islice(features_in(path), limit):
            ids = _values(features, "input_ids")
            lengths = Lengths(len(ids), len(_values(features, "masked_lm_ids")))
            found.setdefault(lengths, path)
            if len(found) > 1:
                first, other = next(iter(found.items()))
                raise UserError(
                    f"{path} has {lengths}, but {other} has {first}. Make all the files with the "
                    "same lengths, or train on them in separate runs."
                )
            top = max(*ids, *_values(features, "masked_lm_ids"))
            if top >= vocab_size:
                raise UserError(
                    f"{path} has the id {top}, but the model's vocab_size is {vocab_size}. Make "
                    "the records with the model's own vocabulary."
                )
            records += 1
            if len(sample) < _SAMPLED_RECORDS:
                sample.append(features)
    if not found:
        raise UserError(f"{paths[0]} has no records. Make them with create_pretraining_data.")
    return Survey(
        paths,
        next(iter(found)),
        records,
        labels={label for one in sample for label in _values(one, "next_sentence_labels")},
        has_pairs=any(any(_values(one, "segment_ids")) for one in sample),
        markers=_markers(sample, vocab_size, vocabulary),
        mean_length=statistics.fmean(sum(_values(one, "input_mask")) for one in sample),
        mean_bytes=statistics.fmean(map(_size_in_file, sample[:_CLOSELY_READ])),
        has_whole_words=bool(vocabulary and _has_whole_words(sample[:_CLOSELY_READ], vocabulary)),
    )


def _values(features: Features, name: str) -> Sequence[int]:
    return features[name].int64_list.value


def _size_in_file(features: Features) -> int:
    example = tf.train.Example(features=tf.train.Features(feature=features))
    return example.ByteSize() + _FRAME_BYTES


def _masked(features: Features) -> dict[int, int]:
    """The true token at each masked position."""
    count = int(sum(features["masked_lm_weights"].float_list.value))
    positions, ids = (_values(features, name)[:count] for name in _BY_MASK[:2])
    return dict(zip(positions, ids, strict=False))


def _markers(sample: list[Features], vocab_size: int, vocabulary: Vocabulary | None) -> MarkerIds:
    if vocabulary:
        return MarkerIds.of(vocabulary)
    shown = collections.Counter(
        _values(one, "input_ids")[position]
        for one in sample[:_CLOSELY_READ]
        for position in _masked(one)
        if position < len(_values(one, "input_ids"))
    )
    mask_id = next((token for token, count in shown.items() if count > shown.total() / 2), None)
    ids = _values(sample[0], "input_ids")
    return MarkerIds(ids[0], ids[sum(_values(sample[0], "input_mask")) - 1], mask_id, vocab_size)


def _has_whole_words(sample: list[Features], vocabulary: Vocabulary) -> bool:
    if any("continues_word" in features for features in sample):
        return True
    suffixes = {token for token, continues in enumerate(vocabulary.continues) if continues}
    follow_a_mask = [
        position - 1 in masked
        for masked in map(_masked, sample)
        for position, token in masked.items()
        if token in suffixes
    ]
    return len(follow_a_mask) >= 20 and statistics.fmean(follow_a_mask) > 0.9


def features_in(path: str) -> Iterator[Features]:
    number = 1
    try:
        for record in tf.compat.v1.io.tf_record_iterator(path):
            features = tf.train.Example.FromString(record).features.feature
            for ours, theirs in GARDEN_INPUTS.items():
                if theirs in features and ours not in features:
                    features[ours].CopyFrom(features[theirs])
                    del features[theirs]
            lacking = [name for name in _FEATURES if name not in features]
            if lacking:
                raise UserError(
                    f"{path}: record {number} has no {lacking[0]}. Give records that "
                    "create_pretraining_data made."
                )
            yield features
            number += 1
    except (tf.errors.DataLossError, DecodeError):
        if number == 1 and not holds_records(path):
            raise UserError(
                f"{path} is not an uncompressed TFRecord file. If it is text, give it to `bert-tf "
                "pretrain`, or make records of it with create_pretraining_data."
            ) from None
        raise UserError(
            f"{path} is truncated or corrupt at record {number}. Make it again with "
            "create_pretraining_data."
        ) from None


def holds_records(path: str) -> bool:
    """Whether it starts as a TFRecord file does: with a length, which is far below 2 ** 32."""
    with storage.open_bytes(path) as file:
        start = file.read(8)
    return any(start[:4]) and start[3:] == bytes(5) and not start.startswith(_GZIP)


@contextlib.contextmanager
def naming_bad_files(paths: Sequence[str], vocab_size: int) -> Iterator[None]:
    """tf.data does not say which file a bad record is in, so after a failure all are read."""
    try:
        yield
    except (tf.errors.DataLossError, tf.errors.InvalidArgumentError):
        logging.info("A record could not be used. Looking for it.")
        for path in filter(storage.size, paths):
            survey([path], vocab_size, every_record=True)
        raise


def parse(records: tf.Tensor, lengths: Lengths, with_words: bool = False) -> Batch:
    """`continues_word` is -1 where a record leaves it to the ids to show its words."""
    size, masks = lengths
    fixed = tf.io.FixedLenFeature
    schema = {
        **dict.fromkeys(TOKEN_INPUTS, fixed([size], tf.int64)),
        **dict.fromkeys(_BY_MASK, fixed([masks], tf.int64)),
        "masked_lm_weights": fixed([masks], tf.float32),
        "next_sentence_labels": fixed([], tf.int64),
    }
    if with_words:
        schema["continues_word"] = fixed([size], tf.int64, [-1] * size)
    # Files of both kinds may be mixed, so each record is asked for both names.
    either = fixed([size], tf.int64, [-1] * size)
    schema |= {name: either for names in GARDEN_INPUTS.items() for name in names}
    parsed = tf.io.parse_example(records, schema)
    for ours, theirs in GARDEN_INPUTS.items():
        found = tf.where(parsed[ours] < 0, parsed.pop(theirs), parsed[ours])
        with tf.control_dependencies([tf.debugging.assert_non_negative(found)]):
            parsed[ours] = tf.identity(found)
    batch = {n: tf.cast(v, tf.int32) if v.dtype == tf.int64 else v for n, v in parsed.items()}
    return batch | {
        "next_sentence_weights": tf.ones_like(batch["next_sentence_labels"], tf.float32)
    }
