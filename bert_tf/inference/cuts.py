"""Says how many texts a model did not read to their end."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from absl import logging

from bert_tf.readers.example import Example

if TYPE_CHECKING:
    from bert_tf.inference.interface import Predictor


def count(model: "Predictor", examples: Sequence[Example]) -> int:
    """A passage, a tagger's text and sliding windows are read whole. A question may be cut."""
    settings = vars(model.task)  # To ask a task's twin for what it lacks would load TensorFlow.
    if room := settings.get("max_query_length"):
        return sum(n > room for n in _lengths(model, [e.text for e in examples], room))
    if model.task.max_input_length is None:
        return 0
    room = model.task.max_input_length - 2 - len(settings.get("prefix_ids", ()))  # [CLS], [SEP].
    between = model.separators
    long = [e for e in examples if _most_pieces(e.text) + _most_pieces(e.pair) + between > room]
    firsts = _lengths(model, [example.text for example in long], room)
    seconds = _lengths(model, [example.pair or "" for example in long], room)
    return sum(a + (between + b if b else 0) > room for a, b in zip(firsts, seconds, strict=True))


def report(model: "Predictor", cut: int, total: int) -> None:
    if not cut:
        return
    if room := vars(model.task).get("max_query_length"):
        what, remedy = "questions", "A model with a larger --max_query_length reads more"
    else:
        room, what = model.task.max_seq_length, "texts"
        remedy = "A larger --max_seq_length reads more"
        if model.task.classifies:
            remedy += ", and --truncation=sliding reads all"
    were = "was" if cut == 1 else "were"
    logging.warning(f"{cut:,} of {total:,} {what} {were} cut to {room:,} word pieces. {remedy}.")


def _most_pieces(text: str | None) -> float:
    """Without tokenizing. Outside ASCII, one character can become any number of pieces."""
    if not text:
        return 0
    return 2 * len(text) if text.isascii() else float("inf")


def _lengths(model: "Predictor", texts: Sequence[str], room: int) -> list[int]:
    """In pieces. Each word is at least one, so a text of too many words is not tokenized again."""
    lengths = [sum(map(str.isalnum, text.split(maxsplit=2 * room))) for text in texts]
    unsure = [row for row, text in enumerate(texts) if text and lengths[row] <= room]
    if unsure:
        for row, ids in zip(unsure, model.ids_of([texts[row] for row in unsure]), strict=True):
            lengths[row] = len(ids)
    return lengths
