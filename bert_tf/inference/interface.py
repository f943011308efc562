"""Texts in, answers out: what every predictor offers. It loads without TensorFlow."""

import dataclasses
import functools
import itertools
import json
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from bert_tf.checkpoints.learned_rows import LearnedRows
from bert_tf.checkpoints.saved_weights import SavedWeights
from bert_tf.errors import UserError
from bert_tf.inference import cuts
from bert_tf.inference.inputs import as_examples, as_numbers, as_texts
from bert_tf.readers.example import Example
from bert_tf.readers.options import FileOptions, TableOptions
from bert_tf.readers.texts import with_stored_columns
from bert_tf.tasks.learned import learned_by
from bert_tf.tasks.table import reading_of, scoring_of
from bert_tf.tasks.task import Task
from bert_tf.text.tokenizer import Tokenizer

Arrays = dict[str, np.ndarray]


def to_rows(arrays: dict[str, np.ndarray]) -> list[dict[str, Any]]:
    rows = zip(*(array.tolist() for array in arrays.values()), strict=True)
    return [dict(zip(arrays, row, strict=True)) for row in rows]


def answer_rows(answers: dict[str, np.ndarray]) -> list[dict[str, Any]]:
    """As `to_rows`, but an output named X_json is parsed and given as X."""
    parsed = {
        n: np.frompyfunc(json.loads, 1, 1)(v) if n.endswith("_json") else v
        for n, v in answers.items()
    }
    return to_rows({name.removesuffix("_json"): values for name, values in parsed.items()})


class Predictor:
    """Answers texts. Get one from `bert_tf.load` or `bert_tf.fine_tune`."""

    task: Task
    tokenizer: Tokenizer
    columns: dict[str, Any] | None = None  # That the model was trained on.
    learned: LearnedRows = LearnedRows()  # An export for serving does not know them.
    earlier_run: SavedWeights | None = None  # It does not record them, but may have traces.

    def predict(
        self,
        texts: Iterable[str],
        pairs: Iterable[str] | None = None,
        batch_size: int = 32,
        *,
        numbers: Any = None,
    ) -> list[dict[str, Any]]:
        """One answer for each text, with the keys that an export's `serving_default` gives.

        `numbers` has a row for each text, for a model that was trained with --number_columns.
        """
        texts, pairs = as_texts(texts), None if pairs is None else as_texts(pairs, "pairs")
        if not isinstance(batch_size, int | np.integer) or batch_size < 1:
            raise UserError(f"batch_size must be a whole number from 1, not {batch_size!r:.40}.")
        if pairs is not None and len(pairs) != len(texts):
            raise UserError(f"There are {len(texts)} texts but {len(pairs)} pairs.")
        if len(texts) and self.task.takes_pairs not in (None, pairs is not None):
            raise UserError(f"This model takes {'pairs of' if pairs is None else 'single'} texts.")
        examples = list(map(Example, texts, [None] * len(texts) if pairs is None else pairs))
        if examples and (numbers is not None or self.task.number_columns):
            rows = as_numbers(numbers, len(examples), self.task.number_columns)
            examples = [
                dataclasses.replace(e, numbers=row) for e, row in zip(examples, rows, strict=True)
            ]
        cuts.report(self, cuts.count(self, examples), len(examples))
        return answer_rows(self.answer(examples, batch_size)) if examples else []

    def evaluate(self, data: Any, batch_size: int = 32, **columns: Any) -> dict[str, float]:
        """The scores on labelled rows: a file, or whatever `fine_tune` takes as `dev`."""
        task, scoring = self.task, scoring_of(self.task)
        if unknown := columns.keys() - TableOptions.__dataclass_fields__.keys():
            raise UserError(f"Unknown option {min(unknown)}. Options have the names of the flags.")
        table = TableOptions(**columns)
        with as_examples(data, "data") as rows:
            if isinstance(rows, str):
                files, settings = FileOptions(dev_file=rows), task.record().settings
                read = functools.partial(reading_of(task).read, "dev", files, given=settings)
                rows = with_stored_columns(read, table, self.columns)["dev"]
        rows = self.rows_to_score(rows, task)
        inputs = task.inputs(rows)
        task.check_pairs(inputs[0].file, inputs[0].pair is not None)
        cuts.report(self, cuts.count(self, inputs), len(inputs))
        return {
            n: float(v) for n, v in scoring.score(rows, self.answer(inputs, batch_size)).items()
        }

    def rows_to_score(self, rows: Sequence[Example], task: Task) -> list[Example]:
        """Those that the model has not learned: see `LearnedRows.to_score`."""
        is_new = self.learned_among(rows).to_score(rows, task.what_is_learned)
        return list(itertools.compress(rows, is_new))

    def learned_among(self, rows: Sequence[Example]) -> LearnedRows:
        """The rows that it records, or those of `rows` that the traces of an older run show."""
        if self.earlier_run is None:
            return self.learned
        return self.learned | learned_by(self.earlier_run, self.task, {"dev": rows})

    def answer(self, examples: Sequence[Example], batch_size: int) -> dict[str, np.ndarray]:
        raise NotImplementedError

    @property
    def separators(self) -> int:
        """How many markers stand between the two texts of a pair."""
        return self.tokenizer.vocabulary.markers.separators

    def ids_of(self, texts: Sequence[str]) -> list[list[int]]:
        """Without [CLS] and [SEP], and before any cut."""
        return [self.tokenizer.encode(text) for text in texts]

    def count_pieces(self, text: str) -> int:
        return len(self.ids_of([text])[0])
