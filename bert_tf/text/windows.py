"""Word pieces to model-sized windows. These are TensorFlow ops, so an export runs them too."""

import array
from collections.abc import Iterable

import numpy as np
import tensorflow as tf

from bert_tf.text.tokenizer import Tokenizer
from bert_tf.text.vocabulary import CLS, SEP, Vocabulary

# Named tensors that share their first axis. Ragged ones are padded when they become a batch.
Features = dict[str, tf.Tensor | tf.RaggedTensor]
TOKEN_INPUTS = ("input_ids", "input_mask", "segment_ids")


def encode_all(tokenizer: Tokenizer, texts: Iterable[str]) -> tf.RaggedTensor:
    """The ids of many texts, at four bytes a token."""
    ids, splits = array.array("i"), array.array("q", [0])
    for text in texts:
        ids.extend(tokenizer.encode(text))
        splits.append(len(ids))
    return tf.RaggedTensor.from_row_splits(np.asarray(ids), np.asarray(splits), validate=False)


def kept_lengths(first: tf.Tensor, second: tf.Tensor, limit: int) -> tuple[tf.Tensor, tf.Tensor]:
    """What is left of two texts when the longer (the second on a tie) is cut until both fit."""
    room = limit - 2 - tf.cast(second > 0, first.dtype)  # [CLS], and one [SEP] for each text.
    first = tf.minimum(first, tf.maximum((room + 1) // 2, room - second))
    return first, tf.minimum(second, room - first)


def take(ids: tf.RaggedTensor, starts: tf.Tensor, lengths: tf.Tensor) -> tf.RaggedTensor:
    """Stretches of the flat values of `ids`, one for each start."""
    places = tf.ragged.range(starts, starts + lengths)
    return places.with_values(tf.gather(ids.values, places.values))


def join(first: tf.RaggedTensor, second: tf.RaggedTensor, vocabulary: Vocabulary) -> Features:
    """Lays out `[CLS] first [SEP] second [SEP]`. An empty second text has no [SEP] of its own."""

    def marker(piece: str, counts: tf.Tensor) -> tf.RaggedTensor:
        values = tf.fill([tf.reduce_sum(counts)], vocabulary.ids[piece])
        return tf.RaggedTensor.from_row_lengths(values, counts, validate=False)

    one = tf.ones_like(first.row_lengths())
    last = marker(SEP, tf.minimum(second.row_lengths(), one))
    return {
        "input_ids": tf.concat([marker(CLS, one), first, marker(SEP, one), second, last], axis=1),
        "first_length": tf.cast(first.row_lengths(), tf.int32) + 2,
    }


def truncate(
    first: tf.RaggedTensor, second: tf.RaggedTensor, limit: int, vocabulary: Vocabulary
) -> Features:
    """One window for each example, holding the start of its texts."""
    kept = kept_lengths(first.row_lengths(), second.row_lengths(), limit)
    first = take(first, first.row_starts(), kept[0])
    second = take(second, second.row_starts(), kept[1])
    return join(first, second, vocabulary) | {"example": tf.range(tf.size(kept[0]))}


def pad(windows: Features, width: int | None = None) -> dict[str, tf.Tensor]:
    """The original's `input_ids`, `input_mask` and `segment_ids`, and the other features."""
    batch = {
        name: value.to_tensor(shape=[None, width]) if isinstance(value, tf.RaggedTensor) else value
        for name, value in windows.items()
    }
    columns = tf.range(tf.shape(batch["input_ids"])[1])
    real = columns < tf.cast(windows["input_ids"].row_lengths(), tf.int32)[:, None]
    second = real & (columns >= batch.pop("first_length")[:, None])
    return batch | {"input_mask": tf.cast(real, tf.int32), "segment_ids": tf.cast(second, tf.int32)}
