"""Windows that slide over a passage and remember where each token lies in its raw text."""

import tensorflow as tf

from bert_tf.export.ops.windows import TokenTensors, WindowTensors, join, strides_needed, take
from bert_tf.text.vocabulary import Vocabulary


def slide(
    question: tf.RaggedTensor | None,
    passage: TokenTensors,
    limit: int,
    stride: int,
    vocabulary: Vocabulary,
) -> WindowTensors:
    """The windows of Google's SQuAD script.

    Beside `input_ids` lie the passage's offsets, which are 0 elsewhere, and `owned`, which is 1 in
    the one window that gives a token the most context. An example's first window has its `text`.
    """
    ids = passage.ids
    lengths = ids.row_lengths()
    markers = vocabulary.markers
    question_size = 0 * lengths if question is None else question.row_lengths() + markers.separators
    before = question_size if markers.cls_last else question_size + 1
    room = limit - 2 - question_size
    step = tf.minimum(room, stride)
    numbers = tf.ragged.range(strides_needed(lengths, room, step) + 1)
    example = numbers.value_rowids()
    # From here on there is a value for each window. `first` and `last` are places in the flat ids.
    before, room, step, first, last = (
        tf.gather(by_example, example)
        for by_example in (before, room, step, ids.row_starts(), ids.row_limits())
    )
    first += numbers.values * step
    last = tf.minimum(last, first + room)

    part = take(ids, first, last - first)
    if question is None:
        windows = join(part, part[:, :0], vocabulary)
    else:
        windows = join(tf.gather(question, example), part, vocabulary)

    sources = tf.ragged.range(first, last)
    laid_out = windows["input_ids"]
    targets = sources.values + tf.gather(
        laid_out.row_starts() + before - first, part.value_rowids()
    )
    values = {name: tf.gather(flat, sources.values) for name, flat in passage.offsets.items()}
    values["owned"] = _owned(sources, first, last, tf.size(ids.values))
    size = tf.shape(laid_out.values, tf.int64)
    for name, value in values.items():
        windows[name] = laid_out.with_values(tf.scatter_nd(targets[:, None], value, size))
    texts = tf.concat([passage.texts, [""]], 0)
    windows["text"] = tf.gather(texts, tf.where(numbers.values == 0, example, ids.nrows()))
    return windows | {"example": tf.cast(example, tf.int32)}


def _owned(
    tokens: tf.RaggedTensor, first: tf.Tensor, last: tf.Tensor, count: tf.Tensor
) -> tf.Tensor:
    """The best window has the most context on its shorter side, then is longest, then first."""
    window = tokens.value_rowids()
    token = tokens.values
    first, last = tf.gather(first, window), tf.gather(last, window)
    context = 100 * tf.minimum(token - first, last - 1 - token) + last - first
    scores = context * tokens.nrows() - window
    best = tf.math.unsorted_segment_max(scores, token, count)
    return tf.cast(scores == tf.gather(best, token), tf.int32)


def excerpts(
    windows: WindowTensors, example: tf.Tensor, starts: tf.Tensor, ends: tf.Tensor
) -> tf.Tensor:
    """`text[start:end]` for each of some spans of some examples."""
    numbers = windows["example"]
    is_first = numbers != tf.concat([[-1], numbers[:-1]], 0)
    characters = tf.strings.unicode_split(tf.boolean_mask(windows["text"], is_first), "UTF-8")
    starts, ends = tf.cast(starts, tf.int64), tf.cast(ends, tf.int64)
    chosen = take(characters, tf.gather(characters.row_starts(), example) + starts, ends - starts)
    return tf.strings.reduce_join(chosen, axis=1)
