"""The page at `/`. It asks the public routes, and here what they do not tell."""

import bisect
import json
from collections.abc import Callable

import flask

from bert_tf.errors import UserError
from bert_tf.inference.inputs import as_texts
from bert_tf.readers.example import Example
from bert_tf.server.rest import Json
from bert_tf.server.served import Served

_MOST_EXPLAINED = 20_000  # Characters. The model runs once for each word.
_QUOTED = 40
_KEPT = {"head": "the first {}", "tail": "the last {}", "head_tail": "{}, from its start and end"}


def add_to(app: flask.Flask, read_body: Callable[[], Json]) -> None:
    def current() -> Served:
        if "WATCHER" not in app.config:
            flask.abort(404, "This server has no model.")
        return app.config["WATCHER"].current

    def asked() -> list[str]:
        if not 1 <= len(texts := as_texts(read_body().get("texts"))) <= 2:
            raise UserError("Send one or two texts.")
        return texts

    @app.get("/")
    def page() -> str:
        model = current() if "WATCHER" in app.config else None
        return flask.render_template(
            "page.html",
            name=app.config.get("MODEL_NAME"),
            task=model.record.name if model and model.takes_text else None,
            takes_pairs=bool(model and model.task.takes_pairs),
            has_index="search" in app.blueprints,
        )

    @app.post("/page/notes")
    def notes() -> Json:
        """With the settings of the version that is served now."""
        model = current()
        shown = {n: model.record.settings.get(n) for n in ("thresholds", "sure_from")}
        return {"unread": unread(model, asked()), **shown}

    @app.post("/page/explain")
    def explanation() -> Json:
        from bert_tf.inference.explanation import explain

        model, texts = current(), asked()
        if sum(map(len, texts)) > _MOST_EXPLAINED:
            raise UserError(f"To be explained, a text may have {_MOST_EXPLAINED:,} characters.")
        rows = [Example(texts[0], texts[1] if texts[1:] else None)]
        return {"words": json.loads(explain(model, rows, model.answer(rows, 1), 32)[0])}


def unread(model: Served, texts: list[str]) -> list[str]:
    """What the model leaves out of these texts, in sentences."""
    settings, limit = model.record.settings, model.task.max_input_length
    if room := settings.get("max_query_length"):
        return _cut(model, "question", texts[0], room, "head")
    if limit is None:  # It reads all, in windows.
        return []
    room = limit - 2 - len(settings.get("prefix_ids", ()))
    if not (model.task.takes_pairs and texts[1:] and texts[1].strip()):
        names = ("first text", "second text") if texts[1:] else ("text",)
        kept = settings.get("truncation", "head")
        return [
            n for pair in zip(names, texts, strict=True) for n in _cut(model, *pair, room, kept)
        ]
    room -= model.separators
    if (count := sum(map(model.count_pieces, texts))) <= room:
        return []
    return [f"The texts have {count:,} word pieces, and the model read {room}. It cut the longer."]


def _cut(model: Served, name: str, text: str, room: int, truncation: str) -> list[str]:
    if (count := model.count_pieces(text)) <= room:
        return []
    note = f"The {name} has {count:,} word pieces, and the model read only "
    note += f"{_KEPT[truncation].format(room)}."
    if truncation == "head":
        ends = range(min(len(text), 100 * room) + 1)
        end = bisect.bisect_right(ends, room, key=lambda n: model.count_pieces(text[:n]))
        start = text.rfind(" ", max(0, end - _QUOTED // 2), end) + 1 or end - 1  # Of that word.
        note += f" It stopped at “{text[start : start + _QUOTED]}…”" * (end in ends)
    return [note]
