"""`text/subwords.py` in ops."""

import functools
import sys
import unicodedata

import tensorflow as tf
import tensorflow_text

from bert_tf.export.ops.spans import (
    by_text,
    next_where,
    of_row,
    patterns,
    previous,
    spans_of,
    split_round,
    starts_in_row,
)
from bert_tf.text import subwords
from bert_tf.text.characters import CharacterClass, literal, ranges


@functools.cache
def _mark() -> str:
    return f"[{ranges(subwords.is_mark)[True]}]"


@functools.cache
def _compatibility_forms() -> dict[int, str]:
    """What NFKD makes of each code point for which NFD does not suffice."""
    composed = filter(unicodedata.decomposition, map(chr, range(sys.maxunicode + 1)))
    forms = {ord(one): unicodedata.normalize("NFKD", one) for one in composed}
    return {n: form for n, form in forms.items() if form != unicodedata.normalize("NFD", chr(n))}


def _nfkd(texts: tf.Tensor) -> tf.Tensor:
    """TF Serving is built with ICU's data for NFC and NFD alone."""
    forms = _compatibility_forms()
    known = tf.constant(list(forms))
    points = tf.strings.unicode_decode(texts, "UTF-8")
    places = tf.minimum(tf.searchsorted(known, points.values), len(forms) - 1)
    characters = tf.where(
        tf.gather(known, places) == points.values,
        tf.gather(list(forms.values()), places),
        tf.strings.unicode_split(texts, "UTF-8").values,
    )
    joined = tf.strings.reduce_join(points.with_values(characters), axis=1)
    return tensorflow_text.normalize_utf8(joined, "NFD")


class GraphBytePairs:
    dropped_accent = None

    def __init__(self, splitter: subwords.BytePairs) -> None:
        self._rules = splitter.rules
        self.table = tensorflow_text.SentencepieceTokenizer(splitter.rules.model)

    def normalise(self, texts: tf.Tensor) -> tf.Tensor:
        return tensorflow_text.normalize_utf8(texts, "NFC") if self._rules.composes else texts

    def ids(self, normalised: tf.Tensor) -> tf.RaggedTensor:
        words = self._words(self._prefixed(normalised))
        return by_text(self.table.tokenize(words.values), words)

    def spans(self, normalised: tf.Tensor) -> tf.RaggedTensor:
        prefixed = self._prefixed(normalised)
        ids = self.ids(normalised)
        sizes = tf.strings.length(self.table.id_to_string(ids.values), unit="UTF8_CHAR")
        shift = of_row(tf.strings.length(prefixed) - tf.strings.length(normalised), ids)
        starts = starts_in_row(sizes, ids) - shift
        return _in_words(normalised, ids, tf.maximum(starts, 0), starts + sizes)

    def _prefixed(self, texts: tf.Tensor) -> tf.Tensor:
        if not self._rules.add_prefix_space:
            return texts
        return tf.strings.regex_replace(texts, "^[^ ]", r" \0", replace_global=False)

    def _words(self, texts: tf.Tensor) -> tf.RaggedTensor:
        """Each word, with a letter for each of its bytes."""
        chunk, word = subwords.word_patterns()
        chunks = split_round(texts, chunk)
        words = by_text(split_round(chunks.values, word), chunks)
        letters = tf.gather(list(map(ord, subwords.BYTE_LETTERS)), _bytes(words.values))
        rows = tf.RaggedTensor.from_row_lengths(
            letters, tf.strings.length(words.values), validate=False
        )
        return words.with_values(tf.strings.unicode_encode(rows, "UTF-8"))


class GraphSentencePieces:
    def __init__(self, splitter: subwords.SentencePieces) -> None:
        self._splitter = splitter
        self._rules = splitter.rules
        self.dropped_accent = _mark() if splitter.strips_accents else None
        self.table = tensorflow_text.SentencepieceTokenizer(splitter.rules.model)

    def normalise(self, texts: tf.Tensor) -> tf.Tensor:
        rules = self._rules
        replace = tf.strings.regex_replace
        texts = replace(texts, r"\x00", subwords.NUL)
        if rules.joins_quotes:
            texts = replace(texts, subwords.QUOTES, '"')
        if self.dropped_accent:
            texts = replace(_nfkd(texts), self.dropped_accent, "")
        if self._splitter.do_lower_case:
            texts = tf.strings.lower(replace(texts, "Σ", "σ"), "utf-8")
        if rules.drops_filler:
            texts = replace(texts, subwords.UNJOINED, rf"\0{subwords.FILLER}")
        if rules.spaces:
            texts = replace(texts, f"[{literal(rules.spaces)}]", " ")
        return replace(texts, f"[{literal(rules.trimmed)}]+$", "") if rules.trimmed else texts

    def ids(self, normalised: tf.Tensor) -> tf.RaggedTensor:
        return self._with_last(normalised, self.table.tokenize(normalised), self._splitter.space_id)

    def spans(self, normalised: tf.Tensor) -> tf.RaggedTensor:
        ids, *edges = self.table.tokenize_with_offsets(normalised)
        ids = self._with_last(normalised, ids, self._splitter.space_id)
        starts, ends = (
            self._with_last(normalised, tf.cast(edge, tf.int32), tf.strings.length(normalised))
            for edge in edges
        )
        return _in_words(normalised, ids, starts.values, ends.values)

    def _with_last(
        self, texts: tf.Tensor, values: tf.RaggedTensor, last: tf.Tensor | int
    ) -> tf.RaggedTensor:
        """Adds a value for each text that ends in a space of its own."""
        if not self._rules.last_space:
            return values
        has_one = tf.strings.regex_full_match(texts, f"(?s).*{self._rules.last_space}")
        lasts = tf.boolean_mask(last + tf.zeros_like(texts, tf.int32), has_one)
        counts = tf.cast(has_one, tf.int64)
        return tf.concat(
            [values, tf.RaggedTensor.from_row_lengths(lasts, counts, validate=False)], 1
        )


def _bytes(texts: tf.Tensor) -> tf.Tensor:
    """The bytes of all the texts, end to end."""
    return tf.cast(tf.io.decode_raw(tf.strings.reduce_join(texts), tf.uint8), tf.int32)


def _in_words(
    texts: tf.Tensor, ids: tf.RaggedTensor, starts: tf.Tensor, ends: tf.Tensor
) -> tf.RaggedTensor:
    """As in `text/subwords.py`, but from offsets in bytes."""
    # Bytes become characters, counted through all the texts. A byte 10xxxxxx continues a character.
    inner = tf.cast(tf.concat([_bytes(texts), [0]], 0) // 64 == 2, tf.int32)
    before = tf.cumsum(1 - inner, exclusive=True)
    first_byte = of_row(tf.cumsum(tf.strings.length(texts), exclusive=True), ids)
    starts = tf.gather(before - inner, first_byte + starts)
    ends = tf.gather(before, first_byte + ends)
    base = tf.gather(before, first_byte)

    characters = tf.concat([tf.strings.unicode_split(texts, "UTF-8").values, [""]], 0)
    space, deleted, alone = (
        tf.strings.regex_full_match(characters, patterns()[kind])
        for kind in (CharacterClass.SPACE, CharacterClass.DELETED, CharacterClass.ALONE)
    )
    starts = tf.minimum(next_where(~(space | deleted), starts), ends)
    kept = tf.cast(tf.where(~deleted)[:, 0], tf.int32)
    # The last character before each token that is not deleted.
    last = tf.gather(tf.concat([[-1], kept], 0), tf.searchsorted(kept, starts))
    opens = (last < base) | tf.gather(space | alone, tf.maximum(last, 0)) | tf.gather(alone, starts)
    opens &= (previous(ends, ids) <= starts) & (starts < ends)
    return spans_of(ids, ids.values, starts - base, ends - base, opens)
