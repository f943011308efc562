"""The page at `/`. It gets its answers from the public routes, and the rest from those here."""

import bisect
import functools
import json
import os

from bert_tf import pages
from bert_tf.errors import UserError
from bert_tf.export.options import KEY_VARIABLE
from bert_tf.inference import cuts
from bert_tf.inference.explanation import explain
from bert_tf.inference.inputs import as_texts
from bert_tf.inference.predictor import Predictor
from bert_tf.readers.example import Example
from bert_tf.server.models import Models
from bert_tf.server.routes import Document, Json, Request, Route

_MAX_EXPLAINED_CHARACTERS = 20_000  # The model runs once for each word.
_MAX_COUNTED_CHARACTERS = 100_000
_QUOTED_CHARACTERS = 40
_MAX_CHARACTERS_PER_TOKEN = 100
_KEPT = {"head": "the first {}", "tail": "the last {}", "head_tail": "{}, from its start and end"}


def routes(models: Models | None, has_index: bool) -> list[Route]:
    found = [Route("page", "GET", "/", functools.partial(_page, models, has_index))]
    if models:
        for name, answer in (("notes", _notes), ("explain", _explanation)):
            found.append(Route(name, "POST", f"/page/{name}", functools.partial(answer, models)))
    return found


def _page(models: Models | None, has_index: bool, request: Request) -> Document:
    model = models.watcher.current if models else None
    content = pages.render(
        "server/page.html",
        name=models.watcher.name if models else None,
        task=model.task.record().name if model and model.takes_text else None,
        takes_pairs=bool(model and model.task.takes_pairs),
        has_index=has_index,
        key_variable=KEY_VARIABLE if os.environ.get(KEY_VARIABLE, "").strip() else None,
    )
    return Document(content, "text/html")


def texts_of(request: Request) -> list[str]:
    texts = as_texts(request.json().get("texts"))
    if len(texts) not in (1, 2):
        raise UserError("Send one or two texts.")
    return texts


def _notes(models: Models, request: Request) -> Json:
    """With the settings of the version that is served now."""
    model = models.watcher.current
    settings = model.task.record().settings
    return {
        "unread": unread(model.predictor, texts_of(request)),
        "thresholds": settings.get("thresholds"),
        "sure_from": settings.get("sure_from"),
    }


def _explanation(models: Models, request: Request) -> Json:
    model, texts = models.watcher.current, texts_of(request)
    if sum(map(len, texts)) > _MAX_EXPLAINED_CHARACTERS:
        raise UserError(
            f"To be explained, a text may have {_MAX_EXPLAINED_CHARACTERS:,} characters."
        )
    examples = [Example(texts[0], texts[1] if len(texts) == 2 else None)]
    (words,) = explain(model.task, model.answer, examples, model.answer(examples))
    return {"words": json.loads(words)}


def unread(predictor: Predictor, texts: list[str], lone_name: str = "text") -> list[str]:
    """What the model leaves out of these texts, in sentences."""
    task = predictor.task
    question_room = cuts.room_for_question(task)
    if question_room:
        return _notes_on(predictor, "question", texts[0], question_room, "head")
    room = cuts.room_for_text(task)
    if room is None:
        return []
    if task.takes_pairs and len(texts) == 2 and texts[1].strip():
        return _notes_on_pair(predictor, texts, room - predictor.separators)

    names = ("first text", "second text") if len(texts) == 2 else (lone_name,)
    truncation = task.record().settings.get("truncation", "head")
    notes = []
    for name, text in zip(names, texts, strict=True):
        notes += _notes_on(predictor, name, text, room, truncation)
    return notes


def _notes_on_pair(predictor: Predictor, texts: list[str], room: int) -> list[str]:
    count, shown = _counted(predictor, texts)
    if count <= room:
        return []
    return [f"The texts have {shown} tokens, and the model read {room}. It cut the longer."]


def _notes_on(predictor: Predictor, name: str, text: str, room: int, truncation: str) -> list[str]:
    count, shown = _counted(predictor, [text])
    if count <= room:
        return []
    kept = _KEPT[truncation].format(room)
    note = f"The {name} has {shown} tokens, and the model read only {kept}."
    start = _first_unread_word(predictor, text, room) if truncation == "head" else None
    if start is not None:
        note += f" It stopped at “{text[start : start + _QUOTED_CHARACTERS]}…”"
    return [note]


def _counted(predictor: Predictor, texts: list[str]) -> tuple[int, str]:
    """Their tokens, as a number and in words."""
    count = sum(predictor.count_tokens(text[:_MAX_COUNTED_CHARACTERS]) for text in texts)
    is_whole = max(map(len, texts)) <= _MAX_COUNTED_CHARACTERS
    return count, f"{count:,}" if is_whole else f"over {count:,}"


def _first_unread_word(predictor: Predictor, text: str, room: int) -> int | None:
    """Where it starts. None if that is too far into the text to be worth the search."""
    lengths = range(min(len(text), _MAX_CHARACTERS_PER_TOKEN * room) + 1)
    end = bisect.bisect_right(lengths, room, key=lambda n: predictor.count_tokens(text[:n]))
    if end not in lengths:
        return None
    space = text.rfind(" ", max(0, end - _QUOTED_CHARACTERS // 2), end)
    return space + 1 if space >= 0 else end - 1
