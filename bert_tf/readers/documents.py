"""Reads the rows of a search index, and queries with their known answers."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from absl import logging

from bert_tf.errors import UserError
from bert_tf.readers import column_names, judgements
from bert_tf.readers.cells import Formula, key_of
from bert_tf.readers.column_names import PASSAGE, QUERY, first_of, name_of
from bert_tf.readers.columns import ColumnError, find_columns
from bert_tf.readers.example import Example
from bert_tf.readers.options import TableOptions
from bert_tf.readers.sources import Content, Source, open_source
from bert_tf.readers.texts import peek_at_columns, read_examples

_KEYS_OF_A_HIT = ("score", "row", "text", "query", "start", "end", "cosine")


class Documents(NamedTuple):
    """`cells` has `text` and the other columns, under the names that they have in a hit."""

    cells: Mapping[str, list[str]]
    source: str = "texts"
    text_column: str | None = None  # Its name in the file.
    id_column: str | None = None


def read_documents(
    source: str | Source,
    options: TableOptions,
    id_column: str | None,
    usual_text: str | None = None,
) -> Documents:
    """Without an `id_column`, a column named id is the key if it can be. "none" asks for no key."""
    source = open_source(source)
    names = peek_at_columns(source, options, (*QUERY, *PASSAGE), [id_column, usual_text])
    text = options.text_column
    if not text:
        text = usual_text if usual_text in names else _text_in(names, source.name)
    text_name = name_of(text, names)
    id_name = name_of(id_column or first_of(["id"], names), names)
    kept = _columns_to_keep(options.keep_columns, names, text_name, id_name)
    options = dataclasses.replace(options, text_column=text, pair_column="none", keep_columns=kept)
    examples = list(read_examples(source, options, labelled=False))

    cells = {"text": [example.text for example in examples]}
    names_in_hits = {text_name: "text"}
    for number, (name, _) in enumerate(examples[0].kept):
        values = [_cell(example, number) for example in examples]
        is_unnamed = name.startswith("column_") and key_of(name) not in names
        if not is_unnamed or any(values):
            own = name.strip()
            while key_of(own) in (*_KEYS_OF_A_HIT, *map(key_of, cells)):
                own = f"input_{own}"
            cells[own] = values
            names_in_hits.setdefault(key_of(name), own)
            names_in_hits.setdefault(key_of(own), own)
    documents = Documents(cells, source.name, text_name if text_name in names else None)
    if id_name in (None, "none"):
        return documents

    if id_name not in names_in_hits and id_name != "text":
        raise UserError(
            f"{source} has no column {id_column!r} for the ids. Its columns are "
            f"{', '.join(filter(None, names or names_in_hits))}. Check --id_column and the header."
        )
    key = names_in_hits.get(id_name, "text")
    if id_name != text_name:
        cells[key] = [value.strip() for value in cells[key]]
    fault = _fault_in(cells[key], examples)
    if not fault:
        return documents._replace(id_column=key)
    if id_column:
        raise UserError(f"{fault} Give each row an id of its own.")
    logging.warning(f"{fault} So this column is not the key, and rows go by their numbers.")
    return documents


def _columns_to_keep(
    given: Sequence[str] | None, names: Sequence[str], text_name: str | None, id_name: str | None
) -> list[str]:
    """All by default, and always the ids."""

    def in_flag(number: int) -> str:
        """Two columns may have one name; but a nested one is only there while it is named."""
        return names[number] if "." in names[number] else str(number)

    kept = list(given or ["all"])
    if "all" in names and not given:  # Then the word would mean that one column.
        kept = [in_flag(number) for number, name in enumerate(names) if name != text_name]
    if id_name in names and id_name != text_name:
        kept.append(in_flag(names.index(str(id_name))))
    return kept


def _text_in(names: Sequence[str], path: str, first: Sequence[str] = ()) -> str | None:
    """The name of the texts' column; None if it has no name, or no usual one."""
    try:
        usual = names[find_columns(list(names), [], TableOptions(), False, path).text]
    except ColumnError:
        usual = first_of((*QUERY, *PASSAGE), names) or ""
    return first_of(first, names) or usual or None


def _cell(example: Example, number: int) -> str:
    _, cell = example.kept[number]
    if isinstance(cell, Formula):
        raise UserError(f"{example.where}: {cell.fault}")
    return str(cell)


def _fault_in(ids: Sequence[str], examples: Sequence[Example]) -> str | None:
    seen: dict[str, Example] = {}
    for value, example in zip(ids, examples, strict=True):
        if not value.strip():
            return f"{example.where}: the id is empty."
        first = seen.setdefault(value, example)
        if first is not example:
            return f"{example.where}: the id {value!r:.60} is also that of line {first.line}."
    return None


def read_queries(source: str | Source, options: TableOptions) -> list[str]:
    source = open_source(source)
    options = _for_queries(peek_at_columns(source, options, QUERY), options, source.name)
    return [example.text for example in read_examples(source, options, labelled=False)]


def read_answered(
    path: str | Source,
    options: TableOptions,
    index_columns: Sequence[str],
    relevance: str | None = None,
) -> tuple[str, list[Example]]:
    """The name of the answers' column, and each query with a right answer as its label.

    `relevance` is the column in which 0 marks a wrong answer, or "none".
    """
    source = open_source(path)
    if source.content is Content.LINE:
        source.all_rows(options.encoding)  # They are needed twice, and may come from a pipe.
    names = peek_at_columns(source, options, QUERY, [relevance])
    options = _for_queries(names, options, source.name)
    kept = ["all"]
    if relevance and "." in relevance and key_of(relevance) in names:
        kept.append(relevance)
    rows = list(read_examples(source, dataclasses.replace(options, keep_columns=kept), False))
    columns = {
        key_of(name): [row.kept[number][1] for row in rows]
        for number, (name, _) in enumerate(rows[0].kept)
    }
    known = [key_of(name) for name in index_columns if key_of(name) != "id"]
    usual = [n for n in (*column_names.RIGHT_ANSWER, *known, *PASSAGE, "id") if n in columns]
    answers = [str(name_of(options.label_column, names))] if options.label_column else usual
    judge = name_of(relevance, names) or _judge_among(columns, answers, known)
    answer = next((name for name in answers if name != judge), None)
    if answer is None:
        raise UserError(
            f"{path} has no column of known answers. Name it in --label_column: it holds the id or "
            "the text of the row that each query should find. For the hits alone, drop --do_eval."
        )
    column = options.label_column or answer
    labelled = list(read_examples(source, dataclasses.replace(options, label_column=column), True))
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
    """The column that judges the answers.

    One named label may hold the answers instead. It judges only if it is all 0 and 1, and another
    column has answers.
    """
    for name, cells in columns.items():
        are_marks = {*map(judgements.grade, cells)} <= {0, 1}
        if name in known or (name in answers[:1] and not (are_marks and len(answers) > 1)):
            continue
        is_judgement = column_names.RELEVANCE.fullmatch(name) or name == "score"
        if is_judgement or (name == "label" and are_marks):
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


def _for_queries(names: Sequence[str], options: TableOptions, path: str) -> TableOptions:
    """--text_column may be meant for the file that is indexed."""
    text = options.text_column
    if name_of(text, names) not in names and not (text or "").isdecimal():
        text = _text_in(names, path, QUERY) or (None if names == [""] else text)
    return dataclasses.replace(options, text_column=text, pair_column="none", keep_columns=None)
