"""A tagger's settings, its windows, and its answers.

An example's spans are its words, each with a tag. A word has the class of its first token.
"""

import dataclasses
import functools
import json
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from bert_tf.readers import tags
from bert_tf.readers.example import Span
from bert_tf.tasks.numerics import MASKED_SCORE, softmax
from bert_tf.tasks.tagging import joined_words, viterbi
from bert_tf.tasks.tagging.scheme import Scheme
from bert_tf.tasks.task import AnswerTable, Arrays, Examples, Task, excerpt
from bert_tf.text.vocabulary import Vocabulary
from bert_tf.text.windows import OFFSETS, Features, Tokens, Window, by_example, slide

DECIMALS = 6  # Of an entity's probability. Rounding must move it less than an export may.


class _Entity(NamedTuple):
    start: int
    end: int
    kind: str
    probability: float  # That of its least certain word.


@dataclasses.dataclass
class _Word:
    start: int
    end: int
    label: int
    probability: float


@dataclasses.dataclass(frozen=True)
class Tagging(Task):
    name = "tagging"
    head_name = "tagger"
    needs_offsets = True
    takes_pairs = False

    labels: Sequence[str]
    max_seq_length: int = 128
    head_dropout: float = 0.1
    # Those of the labels that begin no word: see `special_tags.py`.
    fillers: Sequence[str] = dataclasses.field(default=(), metadata={"since": 2})
    crf: bool = dataclasses.field(default=False, metadata={"since": 2})
    head_activation: str = dataclasses.field(default="linear", metadata={"since": 2})  # Of a CRF's.
    # Whether a word also ends where the class of its tokens changes: see `joined_words.py`.
    splits_words: bool = dataclasses.field(default=False, metadata={"since": 3})

    @functools.cached_property
    def scheme(self) -> Scheme:
        return Scheme(self.labels, self.fillers)

    @property
    def stride(self) -> int:
        return (self.max_seq_length - 2) * 3 // 4

    def inputs(self, examples: Examples) -> Examples:
        return list(map(joined_words.as_written, examples)) if self.splits_words else examples

    def windows(self, first: Tokens, second: Tokens, vocabulary: Vocabulary) -> list[Window]:
        return slide(None, first, self.max_seq_length, self.stride, vocabulary)

    def decode(self, outputs: Arrays, windows: Features, examples: Examples) -> Arrays:
        """`entities_json` is text, since a server can only split outputs of one shape by rows."""
        classes, probabilities = self._best_classes(outputs, windows)
        starts, ends, opens, owned = (windows[name].values for name in OFFSETS)
        counts = (owned > 0) & (ends > starts)  # A token may be only a space.
        splits = windows["input_ids"].row_splits

        listed, lowest = [], []
        for example, rows in zip(self.inputs(examples), by_example(windows), strict=True):
            first, last = splits[rows.start], splits[rows.stop]
            places = first + np.flatnonzero(counts[first:last])
            columns = (
                values[places].tolist() for values in (starts, ends, opens, classes, probabilities)
            )
            words = self._words(zip(*columns, strict=True))
            entities = [
                {
                    "label": kind,
                    "text": excerpt(example.text, start, end),
                    "start": start,
                    "end": end,
                    "probability": round(probability, DECIMALS),
                }
                for start, end, kind, probability in self._entities(words)
            ]
            listed.append(json.dumps(entities, ensure_ascii=False))
            lowest.append(np.min([word.probability for word in words], initial=1.0))
        return {
            "entities_json": np.array(listed, object),
            "probability": np.array(lowest, np.float32),
        }

    def _best_classes(self, outputs: Arrays, windows: Features) -> tuple[np.ndarray, np.ndarray]:
        """The class of each token of all the windows, and its probability."""
        tokens = windows["input_ids"]
        logits = outputs["logits"][tokens.mask(outputs["logits"].shape[1])]
        if self.fillers:
            logits = np.where(self._is_barred(windows), MASKED_SCORE, logits)
        if self.crf:
            classes, probabilities = viterbi.decode(
                logits, outputs["transitions"], tokens.row_splits
            )
        else:
            classes, probabilities = logits.argmax(axis=1), softmax(logits)
        return classes, probabilities[np.arange(len(classes)), classes]

    def _is_barred(self, windows: Features) -> np.ndarray:
        """No word begins with a special tag; but X joins a token to the one that it touches."""
        starts, ends, opens, _ = (windows[name].values for name in OFFSETS)
        touches = (starts > 0) & (starts == np.roll(ends, 1))
        joins = touches[:, None] & (np.arange(len(self.labels)) == self.scheme.later_token)
        return (opens[:, None] > 0) & np.isin(self.labels, self.fillers) & ~joins

    def _words(self, tokens: Iterable[tuple[int, int, int, int, float]]) -> list[_Word]:
        words: list[_Word] = []
        last_label = -1
        for start, end, opens, label, probability in tokens:
            # Several tokens may share one character, which stays whole.
            if self.splits_words and words and label != last_label and start >= words[-1].end:
                opens = True
            if not words or (opens and label != self.scheme.later_token):
                words.append(_Word(start, end, label, probability))
            words[-1].end = end
            last_label = label
        return words

    def _entities(self, words: Sequence[_Word]) -> list[_Entity]:
        entities: list[_Entity] = []
        open_kind = None  # Of the entity that the next word may continue.
        for word in words:
            kind, begins, closes = self.scheme.roles[word.label]
            if kind is not None and kind == open_kind and not begins:
                lowest = min(entities[-1].probability, word.probability)
                entities[-1] = entities[-1]._replace(end=word.end, probability=lowest)
            elif kind is not None:
                entities.append(_Entity(word.start, word.end, kind, word.probability))
            open_kind = None if closes else kind
        return entities

    def table(self, answers: Arrays) -> AnswerTable:
        def shown(listed: str) -> str:
            return "; ".join(map("{text} [{label} {start}:{end}]".format_map, json.loads(listed)))

        return AnswerTable(["entities"], [[shown(listed)] for listed in answers["entities_json"]])

    def word_tags(self, examples: Examples, answers: Arrays) -> list[list[str]]:
        """The predicted tag of each of the examples' words."""
        return [
            tags.of_words(example.spans or (), entities, self.scheme.has_entities)
            for example, entities in zip(self.inputs(examples), entities_in(answers), strict=True)
        ]


def entities_in(answers: Arrays) -> list[list[Span]]:
    return [
        [Span(entity["start"], entity["end"], entity["label"]) for entity in json.loads(listed)]
        for listed in answers["entities_json"]
    ]
