"""The tokenizer again, in ops that a stock TF Serving links.

tensorflow-text's own BERT tokenizers fold `，` to `,` and `ß` to `ss`, so this one is composed from
parts. Its character classes are spelled out from `characters.py`, not left to RE2's Unicode.
"""

import functools
import itertools

import tensorflow as tf
import tensorflow_text

from bert_tf.text.characters import MAX_WORD_LENGTH, Kind, kind_of
from bert_tf.text.pieces import Pieces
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
        self._unknown = vocabulary.ids[UNK]
        self._longest_piece = max(map(len, keys))

    def words(self, texts: tf.Tensor) -> tf.RaggedTensor:
        texts = self._normalised(_valid(texts))
        return tf.strings.split(tf.strings.regex_replace(texts, _patterns()[Kind.ALONE], r" \0 "))

    def encode(self, texts: tf.Tensor) -> tf.RaggedTensor:
        """[B] strings to [B, (pieces)] ids. Invalid UTF-8 is dropped."""
        words = self.words(texts)
        return _by_text(self._split(words.values)[0], words)

    def with_offsets(self, texts: tf.Tensor) -> Pieces:
        """As in `Tokenizer.tokenize`, each raw character accounts for some normalised ones."""
        texts = _valid(texts)
        words, raw = self.words(texts), tf.strings.unicode_split(texts, "UTF-8")
        ids, first_bytes, last_bytes = self._split(words.values)
        word = tf.gather(words.values, ids.value_rowids())
        piece = tf.strings.substr(word, first_bytes.values, last_bytes.values - first_bytes.values)
        sizes = _length(tf.where(ids.values == self._unknown, word, piece))

        yields = _length(tf.strings.regex_replace(self._normalised(raw.values), " ", ""))
        origins = tf.repeat(tf.range(tf.size(yields)), yields)  # In all the texts, end to end.
        starts = tf.gather(origins, tf.cumsum(sizes, exclusive=True))
        ends = tf.gather(origins, tf.cumsum(sizes) - 1) + 1
        if self._do_lower_case:  # A piece takes in the accents that were dropped after it.
            is_accent = tf.strings.regex_full_match(raw.values, _patterns()[Kind.ACCENT])
            others = tf.cast(tf.where(tf.concat([~is_accent, [True]], 0))[:, 0], tf.int32)
            ends = tf.gather(others, tf.searchsorted(others, ends))

        ids, splits = _by_text(ids, words), tf.cast(raw.row_splits, tf.int32)
        base, limit = (tf.gather(splits, ids.value_rowids() + n) for n in (0, 1))
        opens = tf.cast(first_bytes.values == 0, tf.int32)
        offsets = {"starts": starts - base, "ends": tf.minimum(ends, limit) - base, "opens": opens}
        return Pieces(ids, texts, offsets)

    def _normalised(self, texts: tf.Tensor) -> tf.Tensor:
        patterns, replace = _patterns(), tf.strings.regex_replace
        texts = replace(replace(texts, patterns[Kind.DELETED], ""), patterns[Kind.SPACE], " ")
        if self._do_lower_case:
            texts = tensorflow_text.normalize_utf8(tf.strings.lower(texts, "utf-8"), "NFD")
            texts = replace(texts, patterns[Kind.ACCENT], "")
        return texts

    def _split(self, words: tf.Tensor) -> tuple[tf.RaggedTensor, tf.RaggedTensor, tf.RaggedTensor]:
        """The ids of each word, and the bytes of it at which they start and end."""
        wordpiece = tensorflow_text.WordpieceTokenizer(
            self.table,
            max_bytes_per_word=4 * MAX_WORD_LENGTH,
            max_chars_per_token=self._longest_piece,
            token_out_type=tf.int32,
        )
        return wordpiece.tokenize_with_offsets(
            tf.where(_length(words) > MAX_WORD_LENGTH, UNK, words)
        )


def _valid(texts: tf.Tensor) -> tf.Tensor:
    return tf.strings.unicode_transcode(texts, "UTF-8", "UTF-8", errors="ignore")


def _length(texts: tf.Tensor) -> tf.Tensor:
    return tf.strings.length(texts, unit="UTF8_CHAR")


def _by_text(by_word: tf.RaggedTensor, words: tf.RaggedTensor) -> tf.RaggedTensor:
    splits = tf.gather(by_word.row_splits, words.row_splits)
    return tf.RaggedTensor.from_row_splits(by_word.values, splits, validate=False)
