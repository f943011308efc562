"""The tokenizer again, in ops that a stock TF Serving links.

tensorflow-text's own BERT tokenizers fold `，` to `,` and `ß` to `ss`, so this one is composed from
parts. Its character classes are spelled out from `characters.py`, not left to RE2's Unicode.
"""

import functools
import itertools

import tensorflow as tf
import tensorflow_text

from bert_tf.text.characters import MAX_WORD_LENGTH, Kind, kind_of
from bert_tf.text.tokenizer import Tokenizer
from bert_tf.text.vocabulary import UNK

# The other planes hold only private and unassigned code points, which count as letters.
_PLANES = (range(0xD800), range(0xE000, 0x40000), range(0xE0000, 0xF0000))


@functools.cache
def _patterns() -> dict[Kind, str]:
    spans = dict.fromkeys(Kind, "")
    for plane in _PLANES:
        for kind, run in itertools.groupby(plane, lambda code: kind_of(chr(code))):
            codes = list(run)
            spans[kind] += rf"\x{{{codes[0]:X}}}-\x{{{codes[-1]:X}}}"
    return {kind: f"[{text}]" for kind, text in spans.items()}


class _Numbering(tf.lookup.KeyValueTensorInitializer):
    """Numbers the keys as the table loads, so that an export need not store the numbers."""

    def __init__(self, keys: list[str]) -> None:
        super().__init__(keys, tf.zeros(0, tf.int64))
        self.keys = tf.constant(keys)

    def initialize(self, table: tf.lookup.StaticHashTable) -> tf.Operation:
        numbers = tf.range(tf.size(self.keys, tf.int64))
        return tf.raw_ops.LookupTableImportV2(
            table_handle=table.resource_handle, keys=self.keys, values=numbers
        )


class GraphTokenizer(tf.Module):
    def __init__(self, tokenizer: Tokenizer) -> None:
        self._do_lower_case = tokenizer.do_lower_case
        vocabulary = tokenizer.vocabulary
        # A line that a later one repeats gets a key with a space, which no word can match.
        keys = [f" {number}" for number in range(len(vocabulary))]
        for piece, number in vocabulary.ids.items():
            keys[number] = piece
        self.table = tf.lookup.StaticHashTable(_Numbering(keys), -1)
        self._longest_piece = max(map(len, keys))

    def words(self, texts: tf.Tensor) -> tf.RaggedTensor:
        patterns, replace = _patterns(), tf.strings.regex_replace
        texts = tf.strings.unicode_transcode(texts, "UTF-8", "UTF-8", errors="ignore")
        texts = replace(replace(texts, patterns[Kind.DELETED], ""), patterns[Kind.SPACE], " ")
        if self._do_lower_case:
            texts = tensorflow_text.normalize_utf8(tf.strings.lower(texts, "utf-8"), "NFD")
            texts = replace(texts, patterns[Kind.ACCENT], "")
        return tf.strings.split(replace(texts, patterns[Kind.ALONE], r" \0 "))

    def encode(self, texts: tf.Tensor) -> tf.RaggedTensor:
        """[B] strings to [B, (pieces)] ids. Invalid UTF-8 is dropped."""
        words = self.words(texts)
        too_long = tf.strings.length(words.values, unit="UTF8_CHAR") > MAX_WORD_LENGTH
        wordpiece = tensorflow_text.WordpieceTokenizer(
            self.table,
            max_bytes_per_word=4 * MAX_WORD_LENGTH,
            max_chars_per_token=self._longest_piece,
            token_out_type=tf.int32,
        )
        ids = wordpiece.tokenize(tf.where(too_long, UNK, words.values))
        splits = tf.gather(ids.row_splits, words.row_splits)
        return tf.RaggedTensor.from_row_splits(ids.values, splits, validate=False)
