"""The tokenizer again, step for step, in ops that a stock TF Serving links."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from bert_tf.export.ops.spans import (
    by_text,
    length,
    next_where,
    of_row,
    previous,
    spans_of,
    split_round,
    starts_in_row,
)
from bert_tf.export.ops.subwords import GraphBytePairs, GraphSentencePieces
from bert_tf.export.ops.windows import TokenTensors
from bert_tf.export.ops.wordpiece import GraphWordPiece
from bert_tf.text.added import AddedTokenFinder
from bert_tf.text.characters import SPACES, literal
from bert_tf.text.subwords import BytePairs, SentencePieces
from bert_tf.text.tokenizer import Reach, Tokenizer
from bert_tf.text.wordpiece import WordPiece

_IN_OPS: dict[type, Any] = {
    WordPiece: GraphWordPiece,
    BytePairs: GraphBytePairs,
    SentencePieces: GraphSentencePieces,
}
Split = Callable[[tf.Tensor], tf.RaggedTensor]


class GraphTokenizer:
    """Invalid UTF-8 is dropped. An export must keep hold of `table`."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._in_raw = tokenizer.in_raw
        self._in_normalised = tokenizer.in_normalised
        self._splitter = _IN_OPS[type(tokenizer.splitter)](tokenizer.splitter)
        self._joined = tokenizer.splitter.joined
        self.table = self._splitter.table

    def words(self, texts: tf.Tensor) -> tf.RaggedTensor:
        return tf.strings.split(self._splitter.normalise(_valid(texts)))

    def encode(self, texts: tf.Tensor) -> tf.RaggedTensor:
        """[B] strings to [B, (tokens)] ids."""
        return _around(self._in_raw, _valid(texts), self._ids)

    def with_offsets(self, texts: tf.Tensor) -> TokenTensors:
        texts = _valid(texts)
        spans = _around(self._in_raw, texts, self._spans)
        ids, starts, ends, opens = tf.unstack(spans.values, 4, axis=1)
        offsets = {"starts": starts, "ends": ends, "opens": opens}
        return TokenTensors(spans.with_values(ids), texts, offsets)

    def _ids(self, texts: tf.Tensor) -> tf.RaggedTensor:
        return _around(self._in_normalised, self._splitter.normalise(texts), self._splitter.ids)

    def _spans(self, texts: tf.Tensor) -> tf.RaggedTensor:
        splitter = self._splitter
        if self._joined:  # Those characters count as one here.
            raw = split_round(texts, f"(?s){self._joined}|.")
        else:
            raw = tf.strings.unicode_split(texts, "UTF-8")
        spans = _around(self._in_normalised, splitter.normalise(texts), splitter.spans)
        ids, starts, ends, opens = tf.unstack(spans.values, 4, axis=1)
        is_empty = starts == ends

        # Places are counted through all the texts, end to end. `sizes` says how many normalised
        # characters each raw one becomes, and `origins` which raw one each of those came from.
        sizes = length(splitter.normalise(raw.values + "x")) - 1
        origins = tf.concat([tf.repeat(tf.range(tf.size(sizes)), sizes), [tf.size(sizes)]], 0)
        shift = of_row(tf.gather(tf.concat([[0], tf.cumsum(sizes)], 0), raw.row_starts()), spans)
        starts = tf.gather(origins, shift + starts)
        ends = tf.gather(origins, tf.maximum(shift + ends - 1, 0)) + 1
        if splitter.dropped_accent:  # A token takes in the accents that were dropped after it.
            is_accent = tf.strings.regex_full_match(raw.values, splitter.dropped_accent)
            ends = next_where(~is_accent, tf.minimum(ends, tf.size(sizes)))
        places = tf.concat([[0], tf.cumsum(length(raw.values))], 0)
        base = tf.gather(places, of_row(raw.row_starts(), spans))
        limit = of_row(raw.row_limits(), spans)
        starts, ends = (tf.gather(places, tf.minimum(n, limit)) - base for n in (starts, ends))
        return spans_of(spans, ids, starts, tf.where(is_empty, starts, ends), opens)


def ends_of(texts: tf.Tensor, count: int, encode: Split) -> tf.Tensor:
    """The texts, less the middle of a long one. Its first and last `count` tokens stay."""
    size, tokens = Reach.of(count)
    lengths = tf.strings.length(texts)
    is_long = lengths > 2 * size

    def shortened() -> tf.Tensor:
        long = tf.where(is_long, texts, "")
        starts = tf.stack([tf.zeros_like(lengths), tf.where(is_long, lengths - size, 0)])
        ends = tf.strings.substr(
            tf.concat([long, long], 0), tf.reshape(starts, [-1]), tf.fill([tf.size(starts)], size)
        )
        has_enough = tf.reshape(encode(ends).row_lengths() >= tokens, [2, -1])
        joined = tf.strings.reduce_join(tf.reshape(ends, [2, -1]), 0, separator=" ")
        return tf.where(tf.reduce_all(has_enough, 0), joined, texts)

    return tf.cond(tf.reduce_any(is_long), shortened, lambda: texts)


def _valid(texts: tf.Tensor) -> tf.Tensor:
    return tf.strings.unicode_transcode(texts, "UTF-8", "UTF-8", errors="ignore")


def _around(finder: AddedTokenFinder, texts: tf.Tensor, split: Split) -> tf.RaggedTensor:
    """The added tokens of the texts, and what `split` gives between them: ids or spans."""
    if not finder.tokens:
        return split(texts)
    parts = split_round(texts, finder.pattern)
    ids, lstrip, rstrip = _look_up(finder, parts.values)
    is_token = ids >= 0
    replace = tf.strings.regex_replace
    spaces = f"[{literal(SPACES)}]+"

    # The text between the added tokens, less the spaces that they take in.
    between = tf.where(is_token, "", parts.values)
    kept = tf.where(previous(rstrip, parts) > 0, replace(between, f"^{spaces}", ""), between)
    offset = starts_in_row(length(parts.values), parts) + length(between) - length(kept)
    is_last = tf.range(tf.size(ids)) + 1 == of_row(parts.row_limits(), parts)
    before_lstrip = (tf.concat([lstrip, [0]], 0)[1:] > 0) & ~is_last
    found = split(tf.where(before_lstrip, replace(kept, f"{spaces}$", ""), kept))

    if found.values.shape.rank == 2:  # They are spans, which must count from the text's start.
        found = found.with_values(found.values + of_row(offset, found)[:, None] * [0, 1, 1, 0])
        start = offset + length(parts.values) - length(replace(parts.values, "^ +", ""))
        end = tf.maximum(start, offset + length(replace(parts.values, " +$", "")))
        ids = tf.stack([ids, start, end, tf.cast(start < end, tf.int32)], axis=1)
    counts = tf.cast(is_token, tf.int64)
    tokens = tf.RaggedTensor.from_row_lengths(
        tf.boolean_mask(ids, is_token), counts, validate=False
    )
    return by_text(tf.concat([found, tokens], 1), parts)


def _look_up(finder: AddedTokenFinder, parts: tf.Tensor) -> list[tf.Tensor]:
    """The id, `lstrip` and `rstrip` of each part. The id is -1 if the part is no added token."""
    count = len(finder.tokens)
    # `tf.unique` numbers strings by their first appearance, so it serves as a lookup table.
    numbers = tf.minimum(tf.unique(tf.concat([list(finder.tokens), parts], 0))[1], count)
    rows = [(token.id, token.lstrip, token.rstrip) for token in finder.tokens.values()]
    table = tf.constant([list(map(int, row)) for row in [*rows, (-1, 0, 0)]])
    return tf.unstack(tf.gather(table, numbers[count:]), axis=1)
