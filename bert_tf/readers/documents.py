"""Reads the rows of a search index, and queries with their known answers."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from absl import logging

from bert_tf.errors import UserError
from bert_tf.readers import judgements
from bert_tf.readers.cells import Formula, key_of
from bert_tf.readers.columns import ColumnError, find_columns
from bert_tf.readers.example import Example
from bert_tf.readers.headers import Read, first_of, name_of, peek
from bert_tf.readers.options import TableOptions
from bert_tf.readers.pairs import PASSAGES, QUERIES

_IN_HITS = ("score", "row", "text", "query", "start", "end", "cosine")
_ANSWERS = ("answer_id", "doc_id", "document_id", "expected", "relevant", "label")


class Documents(NamedTuple):
    """`cells` has `text` and the other columns, under the names that they have in a hit."""

    cells: Mapping[str, list[str]]
    source: str = "texts"
    text_column: str | None = None  # Its name in the file.
    id_column: str | None = None


def read_documents(
    path: str, options: TableOptions, id_column: str | None, usual_text: str | None = None
) -> Documents:
    """Without an `id_column`, a column named id is the key if it can be. "none" asks for no key."""
    names, read = peek(path, options, (*QUERIES, *PASSAGES))
    text = options.text_column or (usual_text if usual_text in names else _text_in(names, path))
    text_name, key = name_of(text, names), name_of(id_column or first_of(["id"], names), names)
    kept = list(options.keep_columns or ["all"])
    if "all" in names and not options.keep_columns:
        kept = [str(number) for number, name in enumerate(names) if name != text_name]
    if kept != ["all"] and key in names and key != text_name:
        kept.append(str(names.index(str(key))))
    options = dataclasses.replace(options, text_column=text, pair_column="none", keep_columns=kept)
    examples = list(read(options, False))

    cells, keys = {"text": [example.text for example in examples]}, {text_name: "text"}
    for number, (name, _) in enumerate(examples[0].kept):
        values = [_cell(example, number) for example in examples]
        is_unnamed = name.startswith("column_") and key_of(name) not in names
        if not is_unnamed or any(values):
            own = name.strip()
            while key_of(own) in (*_IN_HITS, *map(key_of, cells)):
                own = f"input_{own}"
            cells[own] = values
            keys.setdefault(key_of(name), own)
            keys.setdefault(key_of(own), own)
    documents = Documents(cells, path, text_name if text_name in names else None)
    if key in (None, "none"):
        return documents
    if key == "text" and key not in keys:
        keys[key] = key
    if key not in keys:
        raise UserError(
            f"{path} has no column {id_column!r} for the ids. Its columns are "
            f"{', '.join(filter(None, names or keys))}. Check --id_column and the header."
        )
    if key != text_name:
        cells[keys[key]] = [value.strip() for value in cells[keys[key]]]
    if not (fault := _fault_in(cells[keys[key]], examples)):
        return documents._replace(id_column=keys[key])
    if id_column:
        raise UserError(f"{fault} Give each row an id of its own.")
    logging.warning("%s So this column is not the key, and rows go by their numbers.", fault)
    return documents


def _text_in(names: Sequence[str], path: str, first: Sequence[str] = ()) -> str | None:
    """None if the table is to be read as it is, or refused."""
    try:
        usual = names[find_columns(list(names), [], TableOptions(), False, path).text]
    except ColumnError:
        usual = first_of((*QUERIES, *PASSAGES), names) or ""
    return first_of(first, names) or usual or None


def _cell(example: Example, number: int) -> str:
    if isinstance(cell := example.kept[number][1], Formula):
        raise UserError(f"{example.where}: {cell.fault}")
    return str(cell)


def _fault_in(ids: Sequence[str], examples: Sequence[Example]) -> str | None:
    seen: dict[str, Example] = {}
    for value, example in zip(ids, examples, strict=True):
        if not value.strip():
            return f"{example.where}: the id is empty."
        if (first := seen.setdefault(value, example)) is not example:
            return f"{example.where}: the id {value!r:.60} is also that of line {first.line}."
    return None


def read_queries(path: str, options: TableOptions) -> list[str]:
    _, read, options = _queries(path, options)
    return [example.text for example in read(options, False)]


def read_answered(
    path: str, options: TableOptions, index_columns: Sequence[str], relevance: str | None = None
) -> tuple[str, list[Example]]:
    """The name of the answers' column, and each query with a right answer as its label.

    `relevance` is the column in which 0 marks a wrong answer, or "none".
    """
    names, read, options = _queries(path, options)
    rows = list(read(dataclasses.replace(options, keep_columns=["all"]), False))
    columns = {
        key_of(name): [row.kept[number][1] for row in rows]
        for number, (name, _) in enumerate(rows[0].kept)
    }
    known = [key_of(name) for name in index_columns if key_of(name) != "id"]
    usual = [name for name in (*_ANSWERS, *known, *PASSAGES, "id") if name in columns]
    answers = [str(name_of(options.label_column, names))] if options.label_column else usual
    judge = name_of(relevance, names) or _judge_among(columns, answers, known)
    answer = next((name for name in answers if name != judge), None)
    if answer is None:
        raise UserError(
            f"{path} has no column of known answers. Name it in --label_column: it holds the id or "
            "the text of the row that each query should find. For the hits alone, drop --do_eval."
        )
    column = options.label_column or answer
    labelled = list(read(dataclasses.replace(options, label_column=column), True))
    if judge is None:
        judgements.refuse_unread(rows, "relevance_column", spared=(answer, *known))
    if judge in (None, "none"):
        return answer, labelled
    if judge not in columns:
        raise UserError(f"{path} has no column {relevance!r}. Check --relevance_column.")
    cells = dict(zip((row.line for row in rows), columns[str(judge)], strict=True))
    return answer, _right_answers(labelled, cells, str(judge), is_typed=bool(relevance))


def _judge_among(
    columns: Mapping[str, list[str]], answers: Sequence[str], known: Sequence[str]
) -> str | None:
    """A column such as label may hold the answers too. Then 0 and 1 beside other answers decide."""
    for name, cells in columns.items():
        are_marks = {*map(judgements.grade, cells)} <= {0, 1}
        if name in known or (name in answers[:1] and not (are_marks and len(answers) > 1)):
            continue
        if judgements.NAME.fullmatch(name) or name == "score" or (name == "label" and are_marks):
            return name
    return None


def _right_answers(
    examples: Sequence[Example], cells: Mapping[int | str, str], column: str, is_typed: bool
) -> list[Example]:
    """Those whose line has a grade above 0. Fractions may be a model's scores, and no judgement."""
    right = []
    for example in examples:
        grade = judgements.grade(cells[example.line])
        if grade is None or not (is_typed or grade.is_integer()):
            raise UserError(
                f"{example.where}: {column} is {cells[example.line]!r:.40}. Write 0 for a wrong "
                "answer and 1 for a right one; or if all are right, give --relevance_column=none."
            )
        if grade > 0:
            right.append(example)
    if not right:
        raise UserError(f"{examples[0].file}: no {column} is above 0. Check --relevance_column.")
    unanswered = {example.text for example in examples} - {example.text for example in right}
    logging.info(
        f"{examples[0].file}: by their {column}, {len(examples) - len(right):,} answers are wrong. "
        f"{len(unanswered):,} queries have no right one, and are left out."
    )
    return right


def _queries(path: str, options: TableOptions) -> tuple[list[str], Read, TableOptions]:
    """--text_column may be meant for the file that is indexed."""
    names, read = peek(path, options, QUERIES, rereads=True)
    text = options.text_column
    if name_of(text, names) not in names and not (text or "").isdecimal():
        text = _text_in(names, path, QUERIES) or (None if names == [""] else text)
    own = dataclasses.replace(options, text_column=text, pair_column="none", keep_columns=None)
    return names, read, own
