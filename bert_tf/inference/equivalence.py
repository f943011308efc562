"""Decides whether an export or a conversion answers as its model does."""

import json
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from bert_tf.errors import UserError
from bert_tf.inference.networks import Arrays
from bert_tf.inference.predictor import Predictor
from bert_tf.readers.example import Example
from bert_tf.tasks.encoding import encode
from bert_tf.tasks.numerics import MASKED_SCORE
from bert_tf.tasks.task import Examples
from bert_tf.text.vocabulary import Vocabulary
from bert_tf.text.windows import Features

TOLERANCE = 1e-5
BATCH_SIZE = 8
HARD_TEXTS = (
    "",
    "The ferry left at 6:45, didn't it?",
    "房间很干净，服务也好！ＡＢＣ１２３…",
    "Straße, ΟΔΟΣ, İstanbul, ﬁancé, x², cafe\u0301",
    " soft\u00adhyphen\u200b zero\x00width\ufffd \u00a0no\u3000break\u2028line\t😀",
    "한국어 かな [MASK] [SEP] ##ing",
    "lanterns" * 25 + " " + "été" * 67,  # WordPiece's longest word, and one letter more.
)
_LONG_TEXT_WORDS = 1200
_ROUNDING = 2e-6  # About how far two correct programs differ in a network's outputs.
_NUDGES = 32


class Expected(NamedTuple):
    """The outputs of the model's network, and the step that turns them into answers."""

    outputs: Arrays
    decode: Callable[[Arrays], Mapping[str, np.ndarray]]

    @classmethod
    def of(cls, predictor: Predictor, windows: Features, examples: Examples) -> "Expected":
        outputs = predictor.network.run(windows, BATCH_SIZE)
        return cls(outputs, lambda outputs: predictor.task.decode(outputs, windows, examples))

    def answers(self) -> Arrays:
        return dict(self.decode(self.outputs))

    def nudged_answers(self) -> list[Mapping[str, np.ndarray]]:
        """What the model would answer if it rounded otherwise. Only a tie changes an answer."""
        random = np.random.default_rng(0)

        def nudged(values: np.ndarray) -> np.ndarray:
            noise = random.uniform(-1, 1, values.shape) * _ROUNDING * _scale_of(values)
            return (values + noise).astype(np.float32)

        return [
            self.decode({name: nudged(values) for name, values in self.outputs.items()})
            for _ in range(_NUDGES)
        ]


class Exam:
    """Hard texts, and the answers that a model gives to them."""

    def __init__(self, predictor: Predictor) -> None:
        self.predictor = predictor
        task = predictor.task
        self.texts = [*HARD_TEXTS, _long_text(predictor.tokenizer.vocabulary)]
        pairs = [None] * len(self.texts) if task.takes_pairs is False else self.texts[::-1]
        numbers = np.random.default_rng(0).normal(size=(len(pairs), len(task.number_columns)))
        self.examples = [
            Example(text, pair, numbers=tuple(row))
            for text, pair, row in zip(self.texts, pairs, numbers, strict=True)
        ]
        self.windows = encode(task, predictor.tokenizer, self.examples)
        self.expected = Expected.of(predictor, self.windows, self.examples)

    def check(self, other: Predictor) -> None:
        """Refuses another predictor whose token ids or answers differ."""
        for text in self.texts:
            if other.ids_of([text]) != self.predictor.ids_of([text]):
                raise mismatch(f"the ids of {text[:40]!r}")
        require_same(other.answer(self.examples, BATCH_SIZE), self.expected, "in predict")


def require_same(found: Mapping[str, Any], expected: Expected, where: str) -> None:
    """Numbers must agree within the tolerance, and all else exactly, unless answers tie."""
    answers = expected.answers()
    require_well_formed(found, answers, where)
    found, answers = _with_numbers_apart(found), _with_numbers_apart(answers)
    nudged = None  # They take time, and are seldom needed.
    for name, wanted in answers.items():
        limit = TOLERANCE * _scale_of(wanted)
        for row, (given, right) in enumerate(zip(found[name], wanted, strict=True)):
            if _distance(given, right) <= limit:
                continue
            nudged = nudged or list(map(_with_numbers_apart, expected.nudged_answers()))
            if not _is_tie(given, right, [other[name][row] for other in nudged], limit):
                raise mismatch(f"{name} {where}")


def _with_numbers_apart(answers: Mapping[str, Any]) -> dict[str, Any]:
    """The probabilities in JSON text become an output of their own, to be compared as numbers."""
    parted = dict(answers)
    for name in [name for name in answers if name.endswith("_json")]:
        rows = [json.loads(text) for text in answers[name]]
        numbers = [np.array([item.pop("probability", 0.0) for item in row], float) for row in rows]
        parted[name] = np.array(list(map(json.dumps, rows)), object)
        parted[f"the probabilities in {name}"] = np.fromiter(numbers, object, len(rows))
    return parted


def require_well_formed(found: Mapping[str, Any], answers: Arrays, where: str) -> None:
    """Every output is there, in its shape, and none is NaN."""
    for name, wanted in answers.items():
        if _has_nan(wanted):
            raise UserError(
                f"The model itself gives NaN for {name}, so it was not exported. If its training "
                "diverged, train it again with a lower --learning_rate."
            )
        if name not in found or found[name].shape != wanted.shape or _has_nan(found[name]):
            raise mismatch(f"{name} {where}")


def mismatch(what: str) -> UserError:
    return UserError(
        f"The export and the model disagree on {what}, so it was not kept. Install the "
        "versions in requirements.lock and try again; if they still disagree, report it as a bug."
    )


def _is_tie(given: Any, right: Any, nudged: list[Any], limit: float) -> bool:
    """Whether rounding alone can turn the right answer into the given one."""
    rivals = [other for other in nudged if _distance(other, right) > limit]
    if not rivals:
        return False
    if _is_real(right):  # A number that rests on a choice, such as the span that was taken.
        return _distance(given, right) <= 2 * max(_distance(other, right) for other in rivals)
    # Of two answers that tie, the nudges show both. Of many, they show only some.
    are_many = any(_distance(other, rivals[0]) for other in rivals)
    return are_many or not _distance(given, rivals[0])


def _distance(first: Any, second: Any) -> float:
    """Anything but real numbers is either equal or infinitely far apart."""
    if np.shape(first) != np.shape(second):
        return np.inf
    differs = np.asarray(first != second)
    if not differs.any():
        return 0.0
    if not _is_real(second):
        return np.inf
    return float(np.abs(np.asarray(first)[differs] - np.asarray(second)[differs]).max())


def _scale_of(values: np.ndarray) -> float:
    """The largest value, where that is above 1. The filling of padded places does not count."""
    if not _is_real(values):
        return 1.0
    counts = np.isfinite(values) & (values != MASKED_SCORE)
    return float(np.abs(values).max(initial=1, where=counts))


def _is_real(values: Any) -> bool:
    return np.asarray(values).dtype.kind == "f"


def _has_nan(values: np.ndarray) -> bool:
    return _is_real(values) and bool(np.isnan(values).any())


def _long_text(vocabulary: Vocabulary) -> str:
    """Of the model's own words in no order, so that no two of its windows are alike."""
    ids = np.random.default_rng(0).integers(len(vocabulary), size=_LONG_TEXT_WORDS)
    words = (vocabulary.text_of(number).strip() for number in ids)
    return " ".join(filter(_has_one_split, words))


def _has_one_split(word: str) -> bool:
    """The tokenizer in a SavedModel has other versions of Unicode and of SentencePiece.

    They may differ on rare scripts, and on a run of one letter, whose splits tie.
    """
    return word.isalnum() and max(word) < "\ua000" and not re.search(r"(.)\1\1", word)
