"""Says how many texts a model did not read to their end."""

import math
from collections.abc import Sequence
from typing import Protocol

from absl import logging

from bert_tf.readers.example import Example
from bert_tf.tasks.task import Task
from bert_tf.text.tokenizer import Reach


class CountsTokens(Protocol):
    """What this needs of a predictor."""

    task: Task

    @property
    def separators(self) -> int: ...

    def ids_of(self, texts: Sequence[str]) -> list[list[int]]: ...


def room_for_question(task: Task) -> int | None:
    """In tokens. None unless the task answers questions."""
    return getattr(task, "max_query_length", None)


def room_for_text(task: Task) -> int | None:
    """In tokens, without [CLS], the last [SEP] and any prefix. None if all is read, in windows."""
    if task.max_input_length is None:
        return None
    return task.max_input_length - 2 - len(getattr(task, "prefix_ids", ()))


def count(predictor: CountsTokens, examples: Sequence[Example]) -> int:
    """A passage, a tagger's text and sliding windows are read whole. A question may be cut."""
    room = room_for_question(predictor.task)
    if room:
        lengths = _lengths(predictor, [example.text for example in examples], room)
        return sum(length > room for length in lengths)
    room = room_for_text(predictor.task)
    if room is None:
        return 0
    between = predictor.separators
    long = [e for e in examples if _most_tokens(e.text) + _most_tokens(e.pair) + between > room]
    firsts = _lengths(predictor, [example.text for example in long], room)
    seconds = _lengths(predictor, [example.pair or "" for example in long], room)
    return sum(
        first + (between + second if second else 0) > room
        for first, second in zip(firsts, seconds, strict=True)
    )


def tokens_read(predictor: CountsTokens, texts: Sequence[str]) -> int:
    """In one window of each, with its markers."""
    limit = predictor.task.max_seq_length
    found = predictor.ids_of([text[: Reach.of(limit).size] for text in texts])
    return sum(min(len(ids) + 2, limit) for ids in found)


def report(task: Task, cut: int, total: int) -> None:
    if not cut:
        return
    room = room_for_question(task)
    if room:
        what = "questions"
        remedy = "A model with a larger --max_query_length reads more"
    else:
        room = task.max_seq_length
        what = "texts"
        remedy = "A larger --max_seq_length reads more"
        if task.classifies:
            remedy += ", and --truncation=sliding reads all"
    were = "was" if cut == 1 else "were"
    logging.warning(f"{cut:,} of {total:,} {what} {were} cut to {room:,} tokens. {remedy}.")


def _most_tokens(text: str | None) -> float:
    """Without tokenizing. Outside ASCII, one character can become any number of tokens."""
    if not text:
        return 0
    return 2 * len(text) if text.isascii() else math.inf


def _lengths(predictor: CountsTokens, texts: Sequence[str], room: int) -> list[int]:
    """In tokens. Each word is at least one, so a text of too many words is not tokenized again."""
    lengths = [sum(map(str.isalnum, text.split(maxsplit=2 * room))) for text in texts]
    for size in (Reach.of(room).size, None):  # Its beginning nearly always tells.
        unsure = [row for row, text in enumerate(texts) if text and lengths[row] <= room]
        unsure = [row for row in unsure if size or len(texts[row]) > Reach.of(room).size]
        found = predictor.ids_of([texts[row][:size] for row in unsure]) if unsure else []
        for row, ids in zip(unsure, found, strict=True):
            lengths[row] = len(ids)
    return lengths
