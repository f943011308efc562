"""The twin of `tasks/tagging.py`."""

import dataclasses
import functools
import json
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from bert_tf.readers import tags
from bert_tf.readers.example import Example
from bert_tf.tasks.plain.task import (
    MASKED_SCORE,
    Arrays,
    PlainTask,
    Table,
    excerpt,
    log_sum_exp,
    softmax,
)
from bert_tf.tasks.special_tags import is_later_piece
from bert_tf.text.plain_windows import Window, slide
from bert_tf.text.tokenizer import Tokenizer


@dataclasses.dataclass
class _Word:
    start: int
    end: int
    label: int
    probability: float


@dataclasses.dataclass(frozen=True)
class PlainTagging(PlainTask):
    unused = ("head_dropout", "head_activation")
    labels: Sequence[str] = ()
    fillers: Sequence[str] = ()
    crf: bool = False
    splits_words: bool = False

    def windows(self, example: Example, tokenizer: Tokenizer) -> list[Window]:
        length, pieces = self.max_seq_length, list(tokenizer.spans(example.text))
        return slide(None, pieces, length, (length - 2) * 3 // 4, tokenizer.vocabulary)

    def decode(
        self, outputs: Arrays, windows: Sequence[list[Window]], examples: Sequence[Example]
    ) -> dict[str, np.ndarray]:
        rows = (dict(zip(outputs, row, strict=True)) for row in zip(*outputs.values(), strict=True))
        listed, lowest = [], []
        for example, own in zip(examples, windows, strict=True):
            words = self._words(own, rows)
            spans = (
                {"label": kind, "text": excerpt(example.text, a, b), "start": a, "end": b}
                for kind, a, b in self._entities(words)
            )
            listed.append(json.dumps(list(spans), ensure_ascii=False))
            lowest.append(min([1.0, *(word.probability for word in words)]))
        return {"entities_json": np.array(listed, object), "probability": np.array(lowest, "f")}

    def _words(self, windows: list[Window], outputs: Iterator[Arrays]) -> list[_Word]:
        """A word has the class of its first piece."""
        words: list[_Word] = []
        last_label = -1
        for window in windows:
            classes, chances = self._best_classes(next(outputs), window)
            rows = zip(window.offsets.tolist(), classes.tolist(), chances, strict=True)
            for (start, end, opens, owned), label, chance in rows:
                if not owned or end <= start:  # A piece may be a space.
                    continue
                if self.splits_words and words and label != last_label and start >= words[-1].end:
                    opens = True
                if not words or (opens and label != self._later_piece):
                    words.append(_Word(start, end, label, chance[label]))
                words[-1].end, last_label = end, label
        return words

    def _best_classes(self, outputs: Arrays, window: Window) -> tuple[np.ndarray, np.ndarray]:
        logits = outputs["logits"][: len(window.ids)]
        if self.fillers:
            starts, ends, opens, _ = window.offsets.T
            touches = (starts > 0) & (starts == np.roll(ends, 1))
            joins = touches[:, None] & (np.arange(len(self.labels)) == self._later_piece)
            is_barred = (opens[:, None] > 0) & np.isin(self.labels, self.fillers) & ~joins
            logits = np.where(is_barred, MASKED_SCORE, logits)
        if self.crf:
            return _best_path(logits, outputs["transitions"])
        return logits.argmax(axis=1), softmax(logits)

    def _entities(self, words: list[_Word]) -> list[tuple[str, int, int]]:
        spans: list[Any] = []
        is_closed = True
        for word in words:
            kind, begins, closes = self._roles[word.label]
            if begins or is_closed or kind != spans[-1][0]:
                spans.append([kind, word.start, word.end])
            spans[-1][2], is_closed = word.end, closes
        return [tuple(span) for span in spans if span[0] is not None]

    @functools.cached_property
    def _roles(self) -> list[tuple[str | None, bool, bool]]:
        words = iter(tags.prefixed([tag for tag in self.labels if tag not in self.fillers]))
        return [tags.parse("O" if tag in self.fillers else next(words)) for tag in self.labels]

    @functools.cached_property
    def _later_piece(self) -> int:
        return next(map(self.labels.index, filter(is_later_piece, self.fillers)), -1)

    def table(self, answers: Arrays) -> Table:
        form, rows = "{text} [{label} {start}:{end}]", map(json.loads, answers["entities_json"])
        return ["entities"], [["; ".join(map(form.format_map, row))] for row in rows]


def _best_path(logits: np.ndarray, transitions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Viterbi's classes, and the probability of each class at each token over all paths."""
    best = _forward(logits, transitions, np.max)
    path = [best[-1].argmax()]
    for scores in best[-2::-1]:
        path.append((scores + transitions[:, path[-1]]).argmax())
    before = _forward(logits, transitions, log_sum_exp)
    after = _forward(logits[::-1], transitions.T, log_sum_exp)[::-1]
    return np.array(path[::-1]), softmax(before + after - logits)


def _forward(logits: np.ndarray, transitions: np.ndarray, reduce: Callable[..., Any]) -> np.ndarray:
    scores = [logits[0]]
    for own in logits[1:]:
        scores.append(own + reduce(scores[-1][:, None] + transitions, axis=0))
    return np.array(scores)
