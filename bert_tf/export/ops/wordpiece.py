"""`text/wordpiece.py` in ops.

tensorflow-text's own BERT tokenizers fold `，` to `,` and `ß` to `ss`, so this one is composed from
parts.
"""

import tensorflow as tf
import tensorflow_text

from bert_tf.export.ops.spans import by_text, length, of_row, patterns, spans_of
from bert_tf.text.characters import CharacterClass
from bert_tf.text.wordpiece import WordPiece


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


class GraphWordPiece:
    def __init__(self, splitter: WordPiece) -> None:
        self._splitter = splitter
        vocabulary = splitter.vocabulary
        self._patterns = patterns(splitter.rules.split_chinese)
        self.dropped_accent = (
            self._patterns[CharacterClass.ACCENT] if splitter.strips_accents else None
        )
        # A line that a later one repeats gets a key with a space, which no word can match.
        keys = [f" {number}" for number in range(vocabulary.own_size)]
        for piece, number in vocabulary.own_ids.items():
            keys[number] = piece
        self.table = tf.lookup.StaticHashTable(_Numbering(keys), -1)
        self._longest_piece = max(map(len, keys))

    def normalise(self, texts: tf.Tensor) -> tf.Tensor:
        classes = self._patterns
        splitter = self._splitter
        replace = tf.strings.regex_replace
        texts = replace(texts, classes[CharacterClass.DELETED], "")
        texts = replace(texts, classes[CharacterClass.SPACE], " ")
        if splitter.rules.like_transformers:
            texts = replace(texts, r"\p{Co}", "")
            texts = replace(texts, "Σ", "σ") if splitter.do_lower_case else texts
        if splitter.do_lower_case:
            texts = tf.strings.lower(texts, "utf-8")
        if self.dropped_accent:
            texts = replace(tensorflow_text.normalize_utf8(texts, "NFD"), self.dropped_accent, "")
        return replace(texts, classes[CharacterClass.ALONE], r" \0 ")

    def ids(self, normalised: tf.Tensor) -> tf.RaggedTensor:
        words = tf.strings.split(normalised)
        return by_text(self._split(words.values)[0], words)

    def spans(self, normalised: tf.Tensor) -> tf.RaggedTensor:
        words = tf.strings.split(normalised)
        ids, first_bytes, last_bytes = self._split(words.values)
        word = tf.gather(words.values, ids.value_rowids())
        piece = tf.strings.substr(word, first_bytes.values, last_bytes.values - first_bytes.values)
        sizes = length(tf.where(ids.values == self._splitter.vocabulary.unk_id, word, piece))

        # Every character but the spaces belongs to a token, so the sizes lead to the places.
        ids = by_text(ids, words)
        codes = tf.strings.unicode_decode(normalised, "UTF-8")
        places = tf.cast(tf.where(codes.values != ord(" "))[:, 0], tf.int32)
        base = of_row(codes.row_starts(), ids)
        starts = tf.gather(places, tf.cumsum(sizes, exclusive=True)) - base
        ends = tf.gather(places, tf.cumsum(sizes) - 1) + 1 - base
        return spans_of(ids, ids.values, starts, ends, first_bytes.values == 0)

    def _split(self, words: tf.Tensor) -> tuple[tf.RaggedTensor, tf.RaggedTensor, tf.RaggedTensor]:
        """The ids of each word, and the bytes of it at which they start and end."""
        limit = self._splitter.rules.max_word_length
        unknown = self._splitter.vocabulary.markers.unk
        wordpiece = tensorflow_text.WordpieceTokenizer(
            self.table,
            max_bytes_per_word=4 * limit,
            max_chars_per_token=self._longest_piece,
            token_out_type=tf.int32,
            unknown_token=unknown,
        )
        return wordpiece.tokenize_with_offsets(tf.where(length(words) > limit, unknown, words))
