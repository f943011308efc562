"""Scores a model on pre-training records, and shows what it puts into their gaps."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import tensorflow as tf

from bert_tf.batching.batch_types import Batch
from bert_tf.model.heads import TaskModel
from bert_tf.pretraining import general_text
from bert_tf.pretraining.streams import Stream
from bert_tf.pretraining.survey import Survey, features_in
from bert_tf.reports.facts import Gap
from bert_tf.runtime.devices import Devices
from bert_tf.runtime.runner import Runner
from bert_tf.tasks.pretraining import Pretraining
from bert_tf.text.languages import language_of
from bert_tf.text.tokenizer import Tokenizer
from bert_tf.text.vocabulary import Vocabulary

Guesses = Sequence[Sequence[int]]  # For each of the first records, a token for each of its masks.
_GAPS = 8
_CONTEXT = 10  # Tokens shown on each side of a gap.
_RECORDS_FOR_LANGUAGE = 100


class Evaluation:
    """Of the first `count` records, which start over if there are fewer."""

    def __init__(
        self,
        task: Pretraining,
        model: TaskModel,
        devices: Devices,
        surveyed: Survey,
        count: int,
        batch_size: int,
        prepare: Callable[[Batch, tf.Tensor], Batch],
        log_frequencies: np.ndarray | None,
    ) -> None:
        self._task = task
        self._surveyed = surveyed
        self._count = count
        self._batch_size = batch_size
        layout = devices.layout(batch_size)
        self._stream = Stream(surveyed.paths, surveyed.lengths, layout, prepare, seed=0)
        mask_id = surveyed.markers.mask_id
        measure = functools.partial(task.measure, mask_id=mask_id, log_frequencies=log_frequencies)
        self._runner = Runner(model, devices, measure)
        self.guesses: Guesses = []  # Those of the last call of `scores`.

    def scores(self) -> dict[str, float]:
        sums = self._run(self._count)
        self.guesses = sums.pop("guesses")[:_GAPS].astype(int).tolist()
        return self._task.score(sums, self._batch_size)

    def general_text_loss(self, tokenizer: Tokenizer) -> float | None:
        """At [MASK], on everyday prose in the records' language. None if we have none in it."""
        records = self._first_records(_RECORDS_FOR_LANGUAGE)
        language = language_of(_text(ids[1:-1], tokenizer.vocabulary) for ids, _ in records)
        made = general_text.records(language, tokenizer, self._surveyed.lengths)
        if not made:
            return None
        loss, _, weight = self._run(len(made), made)["mask_token"].sum(axis=0)
        return float(loss / (weight or 1))

    def gaps(self, vocabulary: Vocabulary, before: Guesses) -> Iterator[Gap]:
        """The longest hidden token of each of the first records, whatever the model made of it."""
        for number, (ids, hidden) in enumerate(self._first_records(len(self.guesses))):
            if not hidden:
                continue
            slot = max(hidden, key=lambda s: _interest(vocabulary.text_of(ids[hidden[s]])))
            position = hidden[slot]
            guesses = before[number][slot] if before else None, self.guesses[number][slot]
            yield Gap(
                _text(ids[max(1, position - _CONTEXT) : position], vocabulary),
                _text(ids[position + 1 : -1][:_CONTEXT], vocabulary),
                *(_shown(token, vocabulary) for token in (ids[position], *guesses)),
            )

    def _run(self, count: int, records: Sequence[bytes] = ()) -> dict[str, np.ndarray]:
        feed = functools.partial(self._stream.for_evaluation, count, in_memory=records)
        return self._runner.run(feed, count, self._stream.layout, "Evaluating")

    def _first_records(self, count: int) -> Iterator[tuple[list[int], dict[int, int]]]:
        """The true tokens of each; and by slot, the positions that show [MASK]."""
        records = itertools.chain.from_iterable(map(features_in, self._surveyed.paths))
        for features in itertools.islice(records, count):
            values = {name: list(feature.int64_list.value) for name, feature in features.items()}
            ids = values["input_ids"][: sum(values["input_mask"])]
            hidden = {}
            for slot in np.flatnonzero(features["masked_lm_weights"].float_list.value).tolist():
                position = values["masked_lm_positions"][slot]
                if ids[position] == self._surveyed.markers.mask_id:
                    hidden[slot] = position
                ids[position] = values["masked_lm_ids"][slot]
            yield ids, hidden


def _interest(text: str) -> tuple[bool, int]:
    return text.strip().isalpha(), len(text)


def _text(ids: Sequence[int], vocabulary: Vocabulary) -> str:
    return "".join(vocabulary.text_of(token) for token in ids if token < len(vocabulary)).strip()


def _shown(token: int | None, vocabulary: Vocabulary) -> str:
    """A model's table may have more rows than its vocabulary has tokens."""
    return vocabulary.shown(token) if token is not None and token < len(vocabulary) else ""
