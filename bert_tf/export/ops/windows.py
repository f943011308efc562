"""`text/windows.py` in ops, for a batch of texts at once."""

from collections.abc import Mapping
from typing import NamedTuple

import tensorflow as tf

from bert_tf.text.vocabulary import Vocabulary

# Named tensors that share their first axis. Ragged ones are padded when they become a batch.
WindowTensors = dict[str, tf.Tensor | tf.RaggedTensor]


class TokenTensors(NamedTuple):
    """Tokenized texts. Only tasks that point into the raw text get `texts` and `offsets`.

    `offsets` has a value for each of the flat ids: `starts` and `ends`, in characters, and
    `opens`, which is 1 for the first token of a word.
    """

    ids: tf.RaggedTensor
    texts: tf.Tensor | None = None
    offsets: Mapping[str, tf.Tensor] = {}


def kept_lengths(
    first: tf.Tensor, second: tf.Tensor, limit: int, separators: int = 1
) -> tuple[tf.Tensor, tf.Tensor]:
    """What is left of two texts when the longer (the second on a tie) is cut until both fit."""
    room = limit - 2 - separators * tf.cast(second > 0, first.dtype)  # 2: [CLS] and the last [SEP].
    first = tf.minimum(first, tf.maximum((room + 1) // 2, room - second))
    return first, tf.minimum(second, room - first)


def take(ids: tf.RaggedTensor, starts: tf.Tensor, lengths: tf.Tensor) -> tf.RaggedTensor:
    """Stretches of the flat values of `ids`, one for each start."""
    places = tf.ragged.range(starts, starts + lengths)
    return places.with_values(tf.gather(ids.values, places.values))


def repeated(ids: list[int], times: tf.Tensor) -> tf.RaggedTensor:
    """A row for each of `times`, which holds the ids that many times."""
    values = tf.tile(tf.constant(ids, tf.int32), [tf.reduce_sum(times)])
    return tf.RaggedTensor.from_row_lengths(values, times * len(ids), validate=False)


def join(first: tf.RaggedTensor, second: tf.RaggedTensor, vocabulary: Vocabulary) -> WindowTensors:
    """Lays out `[CLS] first [SEP] second [SEP]`, or what the vocabulary's markers ask for instead.

    An empty second text has no [SEP] of its own.
    """
    markers = vocabulary.markers
    end = [vocabulary.sep_id]
    one = tf.ones_like(first.row_lengths())
    has_second = tf.minimum(second.row_lengths(), one)
    between = one + has_second * (markers.separators - 1)
    start = repeated([vocabulary.cls_id], one)
    texts = [first, repeated(end, between), second, repeated(end, has_second)]
    ids = tf.concat([*texts, start] if markers.cls_last else [start, *texts], 1)
    first_length = first.row_lengths() + between + (0 if markers.cls_last else 1)  # Of segment 0.
    first_length = tf.cast(first_length if markers.second_segment else ids.row_lengths(), tf.int32)
    last = {"last_segment": tf.fill(tf.shape(one), 2)} if markers.cls_last else {}
    return {"input_ids": ids, "first_length": first_length, **last}


def strides_needed(lengths: tf.Tensor, room: tf.Tensor, stride: tf.Tensor) -> tf.Tensor:
    """How often a window must advance until it reaches the end of each text."""
    return (tf.maximum(lengths - room, 0) + stride - 1) // stride


def cut(
    first: tf.RaggedTensor,
    second: tf.RaggedTensor,
    limit: int,
    truncation: str = "head",
    separators: int = 1,
) -> tuple[tf.RaggedTensor, tf.RaggedTensor, tf.Tensor]:
    """The two texts of each window, and the number of the example that it is from."""
    texts = first, second
    rooms = kept_lengths(first.row_lengths(), second.row_lengths(), limit, separators)
    if truncation != "sliding":
        first, second = (_kept(*text, truncation) for text in zip(texts, rooms, strict=True))
        return first, second, tf.range(tf.size(rooms[0]))

    strides = [tf.maximum(room - room // 4, 1) for room in rooms]
    needed = list(map(strides_needed, (ids.row_lengths() for ids in texts), rooms, strides))
    numbers = tf.ragged.range(tf.maximum(*needed) + 1)
    example = numbers.value_rowids()

    def slid(ids: tf.RaggedTensor, room: tf.Tensor, stride: tf.Tensor) -> tf.RaggedTensor:
        """The last window ends with the text, so none is short."""
        start, end, room, stride = (
            tf.gather(by_example, example)
            for by_example in (ids.row_starts(), ids.row_limits(), room, stride)
        )
        return take(ids, tf.minimum(start + numbers.values * stride, end - room), room)

    first, second = map(slid, texts, rooms, strides)
    return first, second, tf.cast(example, tf.int32)


def _kept(ids: tf.RaggedTensor, room: tf.Tensor, truncation: str) -> tf.RaggedTensor:
    if truncation == "head":
        return take(ids, ids.row_starts(), room)
    head = room // 4 if truncation == "head_tail" else room * 0
    tail = take(ids, ids.row_limits() - (room - head), room - head)
    return tf.concat([take(ids, ids.row_starts(), head), tail], axis=1)


def example_count(windows: WindowTensors) -> tf.Tensor:
    """Every example has at least one window."""
    return tf.maximum(tf.reduce_max(windows["example"]) + 1, 0)


def model_inputs(windows: WindowTensors) -> list[tf.Tensor]:
    """Google's `input_ids`, `input_mask` and `segment_ids`, padded to the longest window."""
    ids = windows["input_ids"].to_tensor()
    columns = tf.range(tf.shape(ids)[1])
    lengths = tf.cast(windows["input_ids"].row_lengths(), tf.int32)[:, None]
    is_real = columns < lengths
    segments = tf.cast(is_real & (columns >= windows["first_length"][:, None]), tf.int32)
    if "last_segment" in windows:
        segments = tf.where(columns == lengths - 1, windows["last_segment"][:, None], segments)
    return [ids, tf.cast(is_real, tf.int32), segments]


def real_tokens(ids: tf.Tensor, mask: tf.Tensor, vocabulary: Vocabulary) -> tf.Tensor:
    """The mask of a served batch, which TF Serving pads with each request's own first value."""
    is_cls = ids == vocabulary.cls_id
    if vocabulary.markers.cls_last:
        return (mask > 0) & (tf.cumsum(tf.cast(is_cls, tf.int32), axis=1, exclusive=True) == 0)
    return (tf.range(tf.shape(ids)[1]) == 0) | ((mask > 0) & ~is_cls)
