"""Decides whether what an export gives is what the model gives."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from bert_tf.errors import UserError
from bert_tf.inference.interface import Arrays
from bert_tf.model.layers import MASKED_SCORE

TOLERANCE = 1e-5
_ROUNDING = 2e-6  # About how far two correct programs differ in a network's outputs.
_NUDGES = 32


class Expected(NamedTuple):
    """The outputs of the model's network, and the step that turns them into answers."""

    outputs: Arrays
    decode: Callable[[Arrays], Arrays]

    def answers(self) -> Arrays:
        return self.decode(self.outputs)

    def nudged_answers(self) -> list[Arrays]:
        """What the model would answer if it rounded otherwise. Only a tie changes an answer."""
        random, arrays = np.random.default_rng(0), self.outputs

        def nudged(values: np.ndarray) -> np.ndarray:
            noise = random.uniform(-1, 1, values.shape) * _ROUNDING * _scale_of(values)
            return (values + noise).astype(np.float32)

        draws = ({name: nudged(v) for name, v in arrays.items()} for _ in range(_NUDGES))
        return list(map(self.decode, draws))


def require_same(found: Mapping[str, Any], expected: Expected, where: str) -> None:
    """Numbers must agree within the tolerance, and all else exactly, unless answers tie."""
    answers, nudged = expected.answers(), list[Arrays]()
    require_well_formed(found, answers, where)
    for name, wanted in answers.items():
        limit = TOLERANCE * _scale_of(wanted)
        for row, (given, right) in enumerate(zip(found[name], wanted, strict=True)):
            if _distance(given, right) <= limit:
                continue
            nudged = nudged or expected.nudged_answers()
            if not _is_tie(given, right, [other[name][row] for other in nudged], limit):
                raise mismatch(f"{name} {where}")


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
