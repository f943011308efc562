"""A question answerer's settings, its windows, and its answers.

An example's text is the question, its pair the passage, and its spans the right answers.
Axes: W windows, N the best starts or ends of each.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from bert_tf.readers.example import Example
from bert_tf.tasks.numerics import MASKED_SCORE
from bert_tf.tasks.task import AnswerTable, Arrays, Examples, Task, excerpt
from bert_tf.text.vocabulary import Vocabulary
from bert_tf.text.windows import Features, Tokens, Window, by_example, slide

_TYPES = {"answer": object, "start": np.int32, "end": np.int32}  # The others are float32.


class Candidates(NamedTuple):
    """Each window's best starts crossed with its best ends, [W × N × N]."""

    scores: np.ndarray  # MASKED_SCORE where they make no answer.
    starts: np.ndarray  # In the passage's characters.
    ends: np.ndarray
    start_logits: np.ndarray
    end_logits: np.ndarray


@dataclasses.dataclass(frozen=True)
class Answering(Task):
    name = "answering"
    head_name = "SQuAD"
    needs_offsets = True
    takes_pairs = True

    max_seq_length: int = 384
    doc_stride: int = 128
    max_query_length: int = 64
    n_best_size: int = 20
    max_answer_length: int = 30
    version_2_with_negative: bool = False
    null_score_diff_threshold: float = 0.0

    @staticmethod
    def what_is_learned(example: Example) -> Sequence[str]:
        """A model that has learned one question of a passage knows much about its others."""
        return (example.pair or "",)

    @property
    def tokens_read(self) -> tuple[int | None, int | None]:
        return self.max_query_length, None

    def windows(self, first: Tokens, second: Tokens, vocabulary: Vocabulary) -> list[Window]:
        question = first.ids[: self.max_query_length]
        return slide(question, second, self.max_seq_length, self.doc_stride, vocabulary)

    def decode(self, outputs: Arrays, windows: Features, examples: Examples) -> Arrays:
        answers = [
            self._answer(outputs["logits"], windows, rows, example)
            for example, rows in zip(examples, by_example(windows), strict=True)
        ]
        return {
            name: np.array([answer[name] for answer in answers], _TYPES.get(name, np.float32))
            for name in answers[0]
        }

    def _answer(
        self, logits: np.ndarray, windows: Features, rows: slice, example: Example
    ) -> dict[str, Any]:
        found = self.candidates(logits, windows, rows)
        best = found.scores.argmax()
        start, end = int(found.starts[best]), int(found.ends[best])
        # The log of all the candidates' odds against the best one.
        rivals = np.log(np.exp(found.scores - found.scores[best]).sum())
        numbers = {"probability": np.exp(-rivals)}
        if self.version_2_with_negative:
            null_odds = logits[rows, 0].sum(axis=1).min() - found.scores[best]
            total = np.logaddexp(rivals, null_odds)
            numbers = {"probability": np.exp(-total), "null_odds": null_odds}
            if null_odds > self.null_score_diff_threshold:
                start = end = 0
                numbers["probability"] = np.exp(null_odds - total)
        text = excerpt(example.pair or "", start, end)
        return {"answer": text, "start": start, "end": end, **numbers}

    def candidates(self, logits: np.ndarray, windows: Features, rows: slice) -> Candidates:
        """Of the windows in these rows, which are one example's."""
        logits = logits[rows]
        width = logits.shape[1]
        starts, ends, owned = (
            windows[name][rows].padded(width) for name in ("starts", "ends", "owned")
        )
        best = np.argsort(-logits, axis=1, kind="stable")[:, : self.n_best_size]
        window = np.arange(len(logits))[:, None, None]
        firsts = best[:, :, None, 0]  # [W, N, 1]
        lasts = best[:, None, :, 1]  # [W, 1, N]
        is_valid = (owned[window, firsts] > 0) & (ends[window, lasts] > 0)
        is_valid &= (firsts <= lasts) & (lasts - firsts < self.max_answer_length)
        start_logits, end_logits = np.broadcast_arrays(
            logits[window, firsts, 0], logits[window, lasts, 1]
        )
        return Candidates(
            np.where(is_valid, start_logits + end_logits, MASKED_SCORE).ravel(),
            np.where(is_valid, starts[window, firsts], 0).ravel(),
            np.where(is_valid, ends[window, lasts], 0).ravel(),
            start_logits.ravel(),
            end_logits.ravel(),
        )

    def table(self, answers: Arrays) -> AnswerTable:
        columns = ["answer", "start", "end", "probability"]
        rows = zip(*(answers[name] for name in columns), strict=True)
        return AnswerTable(columns, [list(row) for row in rows])
