"""Reads questions on passages, nested as in SQuAD or one to a row. An example's line is its id."""

import dataclasses
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from absl import logging

from bert_tf.errors import UserError
from bert_tf.readers import records, tables
from bert_tf.readers.cells import cell_of, is_filled, key_of, parse_printed
from bert_tf.readers.column_names import ANSWERS, CONTEXT, QUESTION, QUESTION_ID, first_of
from bert_tf.readers.example import Example, Span
from bert_tf.readers.options import TableOptions
from bert_tf.readers.sources import Source, open_source

NEARBY = 100  # Characters, on either side of an answer's stated offset.
_SHOWN_IDS = 5


def read(source: str | Source, encoding: str | None = None) -> list[Example]:
    source = open_source(source)
    examples: dict[Any, Example] = {}
    try:
        for _, record in _records(source, encoding):
            for context, entry in _entries(record):
                example = _example(context, entry, source.name, len(examples) + 1)
                if example.line in examples:
                    raise UserError(f"{example.where}: two questions have this id. Change one.")
                examples[example.line] = example
    except UserError:
        raise
    except (KeyError, TypeError, ValueError, AttributeError, OverflowError) as error:
        after = f" after question {next(reversed(examples))}" if examples else ""
        fault = (
            f"{error} is missing" if isinstance(error, KeyError) else "a value has the wrong type"
        )
        raise UserError(
            f"{source}: {fault}{after}. SQuAD's layout is data > paragraphs > context and qas > "
            "id, question and answers > text and answer_start. A row may also hold one context, "
            "question and answers."
        ) from None
    if not examples:
        raise UserError(f"{source} has no questions. Check that it is the right file.")
    answered = sum(bool(example.spans) for example in examples.values())
    logging.info(f"{source}: {len(examples):,} questions, {answered:,} with an answer.")
    return list(examples.values())


def has_paragraphs(source: Source, encoding: str | None) -> bool:
    """Whether the source has SQuAD's own layout, with the questions inside their paragraphs."""
    with source.peeking():
        found = source.records(encoding, _is_part) or ()
        first = next((record for _, record in found), None)
    if isinstance(first, dict) and isinstance(first.get("data"), list):
        first = next(iter(first["data"]), None)
    paragraphs = first.get("paragraphs") if isinstance(first, dict) else None
    return isinstance(paragraphs, list) and any(
        isinstance(paragraph, dict) and "qas" in paragraph for paragraph in paragraphs
    )


def _records(source: Source, encoding: str | None) -> Iterable[tuple[int, Any]]:
    found = source.records(encoding, _is_part)
    if found is not None:
        return found
    table = tables.read_table(source, TableOptions(encoding=encoding), set(QUESTION))
    rows = [row for row in table.rows if is_filled(row[1])]
    if not rows:
        return []
    headers = (n for n, (_, cells) in enumerate(rows) if set(QUESTION) & set(map(key_of, cells)))
    named = tables.named_rows(rows[next(headers, 0) :], source.name)
    return ((number, record) for number, record in named if record)


def _is_part(fields: dict[str, Any]) -> bool:
    """Whether it is an article, a paragraph or a question."""
    return "paragraphs" in fields or any(isinstance(fields.get(key), str) for key in CONTEXT)


def _entries(part: Any) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each question in an article, a paragraph or a row, with its context."""
    fields = records.lower_keys(part)
    if fields.keys() & {*CONTEXT, *QUESTION, "qas"}:
        context = _text_under(CONTEXT, fields)
        for entry in fields.get("qas", [fields]):
            yield context, records.lower_keys(entry)
    elif list(fields) != ["header"]:  # MRQA's first line has no questions.
        for inner in fields["data" if "data" in fields else "paragraphs"]:
            yield from _entries(inner)


def _text_under(names: Sequence[str], fields: dict[str, Any]) -> str:
    """Raises a KeyError for the first name if there is none of them."""
    text = fields[first_of(names, fields) or names[0]]
    if not isinstance(text, str):
        raise TypeError(text)
    return str(text)


def _example(context: str, entry: dict[str, Any], path: str, number: int) -> Example:
    name = next((cell_of(entry[key]) for key in QUESTION_ID if key in entry), str(number))
    is_impossible = cell_of(entry.get("is_impossible")).lower() in ("true", "1")
    answers = [] if is_impossible else _answers(entry)
    spans = None if answers is None else [_located(*answer, context) for answer in answers]
    return Example(_text_under(QUESTION, entry), context, None, path, name, spans)


def _answers(entry: dict[str, Any]) -> list[tuple[str, Any]] | None:
    """The text and the offset, if it is given, of each answer."""
    detected = entry.get("detected_answers")  # MRQA
    if detected:
        return [(answer["text"], answer["char_spans"][0][0]) for answer in detected]
    names = (*ANSWERS, "text") if "answer_start" in entry else ANSWERS
    answers = next((entry[key] for key in names if key in entry), None)
    if isinstance(entry.get("answers.text"), list):  # Hugging Face's, flattened.
        answers = {"text": entry["answers.text"], "answer_start": entry.get("answers.answer_start")}
    if isinstance(answers, str) and answers.startswith(("{'", '{"', "[{", "['", '["', "[]")):
        answers = parse_printed(answers)
    if answers is None:
        return None
    if isinstance(answers, str):
        return [(answers, entry.get("answer_start"))] if answers.strip() else []
    if isinstance(answers, dict) and isinstance(answers["text"], list):  # Hugging Face's
        starts = answers.get("answer_start") or [None] * len(answers["text"])
        return list(zip(answers["text"], starts, strict=True))
    return [
        (answer, None) if isinstance(answer, str) else (answer["text"], answer.get("answer_start"))
        for answer in ([answers] if isinstance(answers, dict) else answers)
    ]


def _located(text: str, start: Any, context: str) -> Span:
    """Where the answer is nearest to its stated offset, or first if there is none. Else empty."""
    pattern = re.compile(r"\s+".join(map(re.escape, text.split())))
    if start in (None, ""):
        match = pattern.search(context)
    else:
        stated = int(float(start))
        match = pattern.match(context, max(stated, 0))
        if not match:
            found = pattern.finditer(context, max(stated - NEARBY, 0), stated + len(text) + NEARBY)
            match = min(found, key=lambda near: abs(near.start() - stated), default=None)
    return Span(*match.span(), text) if match else Span(0, 0, text)


def require_answers(examples: Iterable[Example], may_be_impossible: bool) -> None:
    for example in examples:
        if not example.spans and not (may_be_impossible and example.spans is not None):
            raise UserError(
                f"{example.where}: the question has no answer. If some are meant to have none, "
                "mark them is_impossible and add --version_2_with_negative."
            )


def for_training(examples: Sequence[Example], verbose: bool) -> list[Example]:
    """Leaves out, and reports, the questions whose answer is not in the passage."""
    require_answers(examples, may_be_impossible=True)
    kept = []
    lost = []
    for example in examples:
        found = [span for span in example.spans or () if span.end > span.start]
        if found or not example.spans:
            kept.append(dataclasses.replace(example, spans=found))
        else:
            lost.append(str(example.line))
    if not kept:
        raise UserError(
            f"{examples[0].file}: no answer is near its answer_start. Correct the offsets."
        )
    if lost:
        shown = lost
        if not verbose and len(lost) > _SHOWN_IDS:
            shown = [*lost[:_SHOWN_IDS], "see --verbose_logging"]
        logging.warning(
            f"{examples[0].file}: {len(lost):,} of {len(examples):,} answers are not within "
            f"{NEARBY} characters of their answer_start, and are left out: {', '.join(shown)}"
        )
    return kept
