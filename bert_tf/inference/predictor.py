"""Texts in, answers out, whatever the task and the engine."""

import dataclasses
import functools
import itertools
import json
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from bert_tf.checkpoints.learned_rows import LearnedRows
from bert_tf.checkpoints.saved_weights import SavedWeights
from bert_tf.errors import UserError
from bert_tf.inference import cuts
from bert_tf.inference.inputs import as_numbers, as_rows, as_texts
from bert_tf.inference.networks import Arrays, Network
from bert_tf.options import refuse_unknown
from bert_tf.readers.example import Example
from bert_tf.readers.options import FileOptions, TableOptions
from bert_tf.readers.sources import Source
from bert_tf.readers.texts import with_stored_columns
from bert_tf.tasks.encoding import encode
from bert_tf.tasks.learned import learned_by
from bert_tf.tasks.table import reading_of, scoring_of
from bert_tf.tasks.task import Task
from bert_tf.text.tokenizer import Tokenizer

if TYPE_CHECKING:  # It loads Keras.
    from bert_tf.model.heads import TaskModel

_BYTES_PER_TOKEN = 4  # Near enough, to judge the size of a job.


class Predictor:
    """Answers texts. Get one from `bert_tf.load` or `bert_tf.fine_tune`."""

    def __init__(
        self, task: Task, tokenizer: Tokenizer, network: Network, model: "TaskModel | None" = None
    ) -> None:
        self.task = task
        self.tokenizer = tokenizer
        self.network = network
        self._model = model
        self.columns: dict[str, Any] | None = None  # That the model was trained on.
        self.provenance: dict[str, Any] | None = None  # What the model was made from.
        self.learned = LearnedRows()  # An export for serving does not know them.
        # A run that does not record the rows that it learned. Its files may still show them.
        self.earlier_run: SavedWeights | None = None

    @property
    def model(self) -> "TaskModel":
        """The Keras model that it was made from, whichever engine answers."""
        if self._model is None:
            raise UserError("An export has no Keras model. Load its run folder.")
        return self._model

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
        examples = self._examples_of(texts, pairs, numbers)
        if not isinstance(batch_size, int | np.integer) or batch_size < 1:
            raise UserError(f"batch_size must be a whole number from 1, not {batch_size!r:.40}.")
        if not examples:
            return []
        cuts.report(self.task, cuts.count(self, examples), len(examples))
        return answer_rows(self.answer(examples, batch_size))

    def evaluate(self, data: Any, batch_size: int = 32, **columns: Any) -> dict[str, float]:
        """The scores on labelled rows: a file, or whatever `fine_tune` takes as `dev`."""
        scoring = scoring_of(self.task)
        rows = self.rows_to_score(self._labelled_rows(data, columns))
        inputs = self.task.inputs(rows)
        self.task.check_pairs(inputs[0].file, inputs[0].pair is not None)
        cuts.report(self.task, cuts.count(self, inputs), len(inputs))
        scores = scoring.score(rows, self.answer(inputs, batch_size))
        return {name: float(value) for name, value in scores.items()}

    def answer(self, examples: Sequence[Example], batch_size: int = 32) -> Arrays:
        """Arrays with a row for each example."""
        windows = encode(self.task, self.tokenizer, examples)
        outputs = self.network.run(windows, batch_size)
        return dict(self.task.decode(outputs, windows, examples))

    def expect(self, examples: Sequence[Example], times: float) -> None:
        """Tells that the whole job is so many `times` these examples. See `ChosenBySize`."""
        if self.network.engine is None:
            limit = self.task.max_input_length or math.inf
            sizes = (3 + size_in_bytes(example) / _BYTES_PER_TOKEN for example in examples)
            self.network.expect(times * sum(min(size, limit) for size in sizes))

    def rows_to_score(self, rows: Sequence[Example]) -> list[Example]:
        """Those that the model has not learned: see `LearnedRows.to_score`."""
        is_new = self.learned_among(rows).to_score(rows, self.task.what_is_learned)
        return list(itertools.compress(rows, is_new))

    def learned_among(self, rows: Sequence[Example]) -> LearnedRows:
        """The rows that it records, or those of `rows` that the files of an earlier run show."""
        return self.learned | learned_by(self.earlier_run, self.task, {"dev": rows})

    @property
    def separators(self) -> int:
        """How many markers stand between the two texts of a pair."""
        return self.tokenizer.vocabulary.markers.separators

    def ids_of(self, texts: Sequence[str]) -> list[list[int]]:
        """Without [CLS] and [SEP], and before any cut."""
        return [self.tokenizer.encode(text) for text in texts]

    def count_tokens(self, text: str) -> int:
        return len(self.ids_of([text])[0])

    def _examples_of(self, texts: Any, pairs: Any, numbers: Any) -> list[Example]:
        texts = as_texts(texts)
        has_pairs = pairs is not None
        pairs = as_texts(pairs, "pairs") if has_pairs else [None] * len(texts)
        if len(pairs) != len(texts):
            raise UserError(f"There are {len(texts)} texts but {len(pairs)} pairs.")
        if not texts:
            return []
        if self.task.takes_pairs not in (None, has_pairs):
            raise UserError(f"This model takes {'single' if has_pairs else 'pairs of'} texts.")
        examples = list(map(Example, texts, pairs))
        if numbers is None and not self.task.number_columns:
            return examples
        rows = as_numbers(numbers, len(examples), self.task.number_columns)
        return [
            dataclasses.replace(example, numbers=row)
            for example, row in zip(examples, rows, strict=True)
        ]

    def _labelled_rows(self, data: Any, columns: Mapping[str, Any]) -> Sequence[Example]:
        refuse_unknown(columns, [TableOptions])
        table = TableOptions(**columns)
        rows = as_rows(data, "data")
        if not isinstance(rows, Source):
            return rows
        files = FileOptions(dev_file=rows)
        settings = self.task.record().settings
        read = functools.partial(reading_of(self.task).read, "dev", files, given=settings)
        return with_stored_columns(read, table, self.columns)["dev"]


def size_in_bytes(example: Example) -> int:
    return len((example.text + (example.pair or "")).encode(errors="replace"))


def to_rows(arrays: Mapping[str, np.ndarray]) -> list[dict[str, Any]]:
    rows = zip(*(array.tolist() for array in arrays.values()), strict=True)
    return [dict(zip(arrays, row, strict=True)) for row in rows]


def answer_rows(answers: Mapping[str, np.ndarray]) -> list[dict[str, Any]]:
    """As `to_rows`, but an output named X_json is parsed and given as X."""
    parsed = {}
    for name, values in answers.items():
        if name.endswith("_json"):
            parsed[name.removesuffix("_json")] = np.frompyfunc(json.loads, 1, 1)(values)
        else:
            parsed[name] = values
    return to_rows(parsed)
