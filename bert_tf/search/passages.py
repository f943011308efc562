"""Cuts a long text into passages that each fit the model."""

import bisect

from bert_tf.text.tokenizer import Tokenizer


def fits(text: str, tokenizer: Tokenizer, room: int) -> bool:
    return 4 * len(text) < room or len(tokenizer.encode(text)) <= room


def cut(text: str, tokenizer: Tokenizer, room: int) -> list[tuple[int, int]]:
    """The offsets of passages of at most `room` pieces, which overlap by about a quarter.

    They part between words, unless a word takes half of the room.
    """
    if fits(text, tokenizer, room):
        return [(0, len(text))]
    spans = list(tokenizer.spans(text))
    words = [number for number, (_, _, _, opens) in enumerate(spans) if opens]

    def word_start(piece: int, lowest: int) -> int:
        start = words[bisect.bisect_right(words, piece) - 1] if words else piece
        return start if lowest <= start <= piece else piece

    passages, first = [], 0
    while first + room < len(spans):
        last = word_start(first + room, first + (room + 1) // 2)
        passages.append((spans[first][1] if first else 0, spans[last - 1][2]))
        first = word_start(last - room // 4, first + 1 + room // 8)
    return [*passages, (spans[first][1], len(text))]
