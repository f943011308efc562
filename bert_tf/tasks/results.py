"""The result files that people and their scripts read."""

import csv
import io
import json
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from absl import logging

from bert_tf.errors import UserError
from bert_tf.outputs import Folder
from bert_tf.readers.example import Example
from bert_tf.tasks.review import Review
from bert_tf.tasks.scoring import Scoring
from bert_tf.tasks.task import Answered, Arrays, Examples, Task

SCORES = "eval_results.txt"
TEST_SCORES = "test_scores.txt"
FOLD_SCORES = "fold_results.txt"
PREDICTIONS = "predictions.tsv"
SUSPECTS = "suspects.tsv"


def write_scores(folder: Folder, scores: Mapping[str, float], step: int) -> None:
    """`eval_results.txt`, as Google's BERT code writes it."""
    write_lines(folder, SCORES, scores, global_step=step)


def some_rows(answered: Answered, rows: Sequence[int]) -> tuple[Examples, Arrays]:
    """The examples of these numbers, and their answers."""
    if len(rows) == len(answered.examples):
        return answered.examples, answered.answers
    wanted = set(rows)
    examples = [example for number, example in enumerate(answered.examples) if number in wanted]
    return examples, {name: values[rows] for name, values in answered.answers.items()}


def write_test_scores(
    folder: Folder, scoring: Scoring, examples: Examples, answers: Arrays
) -> dict[str, float]:
    """The answers are written already, so a fault only warns."""
    folder.remove(TEST_SCORES)  # Those of an earlier test file would mislead.
    if not examples:
        return {}
    try:
        scores = scoring.score(examples, answers)
        write_lines(folder, TEST_SCORES, {f"test_{name}": value for name, value in scores.items()})
    except UserError as error:
        logging.warning("The test rows are answered, but not scored. %s", error)
        return {}
    return scores


def write_lines(folder: Folder, name: str, scores: Mapping[str, float], **counts: int) -> None:
    values = counts | {key: np.float32(value) for key, value in scores.items()}
    text = "".join(f"{key} = {values[key]!s}\n" for key in sorted(values))
    folder.write_text(name, text)
    shown = "" if name == FOLD_SCORES else f":\n{text.rstrip()}"  # The report has those.
    logging.info("Wrote %s%s", folder.path_of(name), shown)


def write_predictions(folder: Folder, task: Task, examples: Examples, answers: Arrays) -> None:
    folder.write_text(PREDICTIONS, as_tsv(answer_table(task, examples, answers)))
    logging.info("Wrote %s", os.path.abspath(folder.path_of(PREDICTIONS)))


def write_suspects(folder: Folder, review: Review) -> None:
    """The rows whose labels are most likely wrong come first."""
    has_pairs = any(mistake.example.pair is not None for mistake in review.mistakes)
    header: list[Any] = ["line", "label", "suggested", review.measure, "text", "text_pair"]
    rows: list[list[Any]] = []
    for mistake in sorted(review.mistakes, key=lambda mistake: -mistake.confidence):
        example = mistake.example
        where = example.line or example.file
        confidence = np.float32(mistake.confidence)
        rows.append(
            [where, mistake.expected, mistake.found, confidence, example.text, example.pair]
        )
    width = len(header) if has_pairs else len(header) - 1
    folder.write_text(SUSPECTS, as_tsv(row[:width] for row in (header, *rows)))
    logging.info("Wrote %s: check the labels of its first rows.", folder.path_of(SUSPECTS))


def answer_table(task: Task, examples: Examples, answers: Arrays) -> list[list[Any]]:
    """A header, then each answer beside its text and its kept columns."""
    names, rows = task.table(answers)
    if "explanation_json" in answers:
        explained = zip(rows, answers["explanation_json"], strict=True)
        rows = [[*row, _as_words(explanation)] for row, explanation in explained]
        names = [*names, "explanation"]
    has_pairs = examples[0].pair is not None
    names = [*names, "text", "text_pair"] if has_pairs else [*names, "text"]
    table: list[list[Any]] = [[*names, *kept_names(examples[0], names)]]
    for row, example in zip(rows, examples, strict=True):
        texts = [example.text, example.pair] if has_pairs else [example.text]
        table.append([*row, *texts, *(cell for _, cell in example.kept)])
    return table


def _as_words(explanation: str) -> str:
    def shown(text: str, start: int, end: int, weight: float, in_pair: bool = False) -> str:
        place = f"pair {start}:{end}" if in_pair else f"{start}:{end}"
        return f"{text} [{weight:+.2f} {place}]"

    return "; ".join(shown(**word) for word in json.loads(explanation))


def kept_names(example: Example, taken: Iterable[str]) -> list[str]:
    """A kept column whose name the answers use too, such as label, becomes input_label."""
    names = []
    used = {name.lower() for name in taken}
    for name, _ in example.kept:
        while name.lower() in used:
            name = f"input_{name}"
        used.add(name.lower())
        names.append(name)
    return names


def as_tsv(rows: Iterable[Iterable[Any]]) -> str:
    """Rows for a spreadsheet, in which no text can be taken for a formula."""
    text = io.StringIO()
    csv.writer(text, delimiter="\t", lineterminator="\n").writerows(map(_cell, r) for r in rows)
    return text.getvalue()


def as_text(text: str) -> str:
    """With a leading ' if a spreadsheet would take it for a formula."""
    is_number = re.fullmatch(r"[+-](\d+\.?\d*|\.\d+)(e[+-]?\d+)?", text)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) and not is_number else text


def as_numbers(value: Any) -> str:
    """A number or a vector that we computed. Unlike a user's text, it cannot hold a formula."""
    return ",".join(map(str, value)) if isinstance(value, np.ndarray) else str(value)


def _cell(value: Any) -> str:
    if not isinstance(value, str):
        return as_numbers(value)
    return as_text(" ".join(value.split()).encode(errors="replace").decode())
