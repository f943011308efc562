"""What the tokenizers in ops share.

Spans are a ragged tensor of [texts, (tokens), 4]: the fields of `wordpiece.Span`.
"""

import functools

import tensorflow as tf

from bert_tf.text.characters import CharacterClass, class_of, ranges


@functools.cache
def patterns(split_chinese: bool = True) -> dict[CharacterClass, str]:
    """The classes are spelled out from `characters.py`, not left to RE2's Unicode."""
    classes = ranges(lambda character: class_of(character, split_chinese))
    return {kind: f"[{text}]" for kind, text in classes.items()}


def length(texts: tf.Tensor) -> tf.Tensor:
    return tf.strings.length(texts, unit="UTF8_CHAR")


def by_text(by_part: tf.RaggedTensor, parts: tf.RaggedTensor) -> tf.RaggedTensor:
    """Joins the rows of the parts of each text."""
    splits = tf.gather(by_part.row_splits, parts.row_splits)
    return tf.RaggedTensor.from_row_splits(by_part.values, splits, validate=False)


def split_round(texts: tf.Tensor, pattern: str) -> tf.RaggedTensor:
    """The matches, and the text between them. tensorflow-text's own op would stop at a NUL."""
    cut = b"\xff"  # No valid UTF-8 has this byte.
    parts = tf.strings.split(tf.strings.regex_replace(texts, pattern, cut + rb"\0" + cut), cut)
    return tf.ragged.boolean_mask(parts, parts.with_values(parts.values != ""))


def spans_of(like: tf.RaggedTensor, *fields: tf.Tensor) -> tf.RaggedTensor:
    return like.with_values(tf.stack([tf.cast(field, tf.int32) for field in fields], axis=1))


def of_row(values: tf.Tensor, rows: tf.RaggedTensor) -> tf.Tensor:
    """Repeats `values`, which has one for each row, for each flat value of `rows`."""
    return tf.cast(tf.gather(values, rows.value_rowids()), tf.int32)


def next_where(wanted: tf.Tensor, places: tf.Tensor) -> tf.Tensor:
    """The first place, at or after each of these, that is wanted or is the end."""
    candidates = tf.cast(tf.where(tf.concat([wanted, [True]], 0))[:, 0], tf.int32)
    return tf.gather(candidates, tf.searchsorted(candidates, places))


def starts_in_row(sizes: tf.Tensor, rows: tf.RaggedTensor) -> tf.Tensor:
    """Where each flat value of `rows` starts, when those of a row lie end to end."""
    edges = tf.concat([[0], tf.cumsum(sizes)], 0)
    return edges[:-1] - of_row(tf.gather(edges, rows.row_starts()), rows)


def previous(values: tf.Tensor, rows: tf.RaggedTensor) -> tf.Tensor:
    """The flat value before each in its row, or 0."""
    is_first = tf.range(tf.size(values)) == of_row(rows.row_starts(), rows)
    return tf.where(is_first, 0, tf.concat([[0], values], 0)[:-1])
