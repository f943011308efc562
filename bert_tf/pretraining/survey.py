"""Reads pre-training records, ours or those of Google's BERT code, and checks them."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import tensorflow as tf
from google.protobuf.message import DecodeError

from bert_tf.batching.batch_types import Batch
from bert_tf.errors import UserError
from bert_tf.text.vocabulary import TOKEN_INPUTS

_BY_MASK = ("masked_lm_positions", "masked_lm_ids", "masked_lm_weights")
_FEATURES = (*TOKEN_INPUTS, *_BY_MASK, "next_sentence_labels")
_SAMPLED_RECORDS = 2000


class Lengths(NamedTuple):
    max_seq_length: int
    max_predictions_per_seq: int

    def __str__(self) -> str:
        return " and ".join(f"{name} {value}" for name, value in self._asdict().items())


class Survey(NamedTuple):
    """What the first records of every file show."""

    paths: Sequence[str]
    lengths: Lengths
    records: int
    labels: set[int]
    has_pairs: bool


def survey(paths: Sequence[str], vocab_size: int, every_record: bool = False) -> Survey:
    found: dict[Lengths, str] = {}
    records = 0
    labels: set[int] = set()
    has_pairs = False
    limit = None if every_record else max(1, _SAMPLED_RECORDS // len(paths))
    for path in paths:
        for features in itertools.islice(_records(path), limit):
            ids = features["input_ids"].int64_list.value
            lengths = Lengths(len(ids), len(features["masked_lm_ids"].int64_list.value))
            found.setdefault(lengths, path)
            if len(found) > 1:
                first, other = next(iter(found.items()))
                raise UserError(
                    f"{path} has {lengths}, but {other} has {first}. Make all the files with the "
                    "same lengths, or train on them in separate runs."
                )
            top = max(*ids, *features["masked_lm_ids"].int64_list.value)
            if top >= vocab_size:
                raise UserError(
                    f"{path} has the id {top}, but the model's vocab_size is {vocab_size}. Make "
                    "the records with the model's own vocabulary."
                )
            records += 1
            labels.update(features["next_sentence_labels"].int64_list.value)
            has_pairs |= any(features["segment_ids"].int64_list.value)
    if not found:
        raise UserError(f"{paths[0]} has no records. Make them with create_pretraining_data.")
    return Survey(paths, next(iter(found)), records, labels, has_pairs)


def _records(path: str) -> Iterator[dict[str, tf.train.Feature]]:
    number = 1
    try:
        for record in tf.compat.v1.io.tf_record_iterator(path):
            features = tf.train.Example.FromString(record).features.feature
            lacking = [name for name in _FEATURES if name not in features]
            if lacking:
                raise UserError(
                    f"{path}: record {number} has no {lacking[0]}. Give records that "
                    "create_pretraining_data made."
                )
            yield features
            number += 1
    except (tf.errors.DataLossError, DecodeError):
        raise UserError(
            f"{path} is truncated or corrupt at record {number}, or is not an uncompressed "
            "TFRecord file. Make it again with create_pretraining_data."
        ) from None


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
    parsed = tf.io.parse_example(records, schema)
    batch = {n: tf.cast(v, tf.int32) if v.dtype == tf.int64 else v for n, v in parsed.items()}
    return batch | {
        "next_sentence_weights": tf.ones_like(batch["next_sentence_labels"], tf.float32)
    }
