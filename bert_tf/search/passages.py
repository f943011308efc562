"""Cuts a long text into passages that each fit the model."""

import bisect

from bert_tf.text.tokenizer import Tokenizer


def fits(text: str, tokenizer: Tokenizer, room: int) -> bool:
    # A character is at most four bytes, so a very short text need not be tokenized.
    return 4 * len(text) < room or len(tokenizer.encode(text)) <= room


def cut(text: str, tokenizer: Tokenizer, room: int) -> list[tuple[int, int]]:
    """The offsets of passages of at most `room` tokens, which overlap by about a quarter.

    They are cut between words, unless a word takes half of the room.
    """
    if fits(text, tokenizer, room):
        return [(0, len(text))]
    spans = list(tokenizer.spans(text))
    words = [number for number, (_, _, _, opens) in enumerate(spans) if opens]

    def word_start(token: int, lowest: int) -> int:
        """The first token of this token's word, unless that comes before `lowest`."""
        start = words[bisect.bisect_right(words, token) - 1] if words else token
        return start if lowest <= start <= token else token

    passages = []
    first = 0
    while first + room < len(spans):
        last = word_start(first + room, first + (room + 1) // 2)
        passages.append((spans[first][1] if first else 0, spans[last - 1][2]))
        first = word_start(last - room // 4, first + 1 + room // 8)
    return [*passages, (spans[first][1], len(text))]
