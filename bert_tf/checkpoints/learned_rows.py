"""The rows that a model has learned, in its own run or in those that it started from.

A row is known by a key of 32 bits, from which its text cannot be read. Two rows that share a key by
chance count as one, which at worst leaves a good row out of a score.
"""

import base64
import dataclasses
import hashlib
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from typing import Self

import numpy as np
from absl import logging

from bert_tf.checkpoints.metadata import Metadata, RunRecord
from bert_tf.errors import UserError
from bert_tf.readers.example import Example

KEYS = 1 << 32
_KEY_TYPE = np.dtype("<u4")
TextsOf = Callable[[Example], Sequence[str]]  # A task's `what_is_learned`.


def keys_of(examples: Iterable[Example], texts_of: TextsOf) -> np.ndarray:
    """A key for each example, which ignores case and spacing.

    Never change how it is made: models store these keys, and the held-out rows follow from them.
    """

    def key(example: Example) -> bytes:
        texts = (unicodedata.normalize("NFKC", text).casefold() for text in texts_of(example))
        joined = " ".join("".join(text.split()) for text in texts).rstrip()
        return hashlib.blake2s(joined.encode(errors="replace"), digest_size=4).digest()

    return np.frombuffer(b"".join(map(key, examples)), _KEY_TYPE)


def _no_keys() -> np.ndarray:
    return np.zeros(0, _KEY_TYPE)


@dataclasses.dataclass(frozen=True, eq=False)
class LearnedRows:
    keys: np.ndarray = dataclasses.field(default_factory=_no_keys)
    held: np.ndarray = dataclasses.field(default_factory=_no_keys)  # Held out by --dev_fraction.
    is_complete: bool = True  # False if a run of an earlier release left no trace of its rows.

    @classmethod
    def of(cls, metadata: Metadata) -> Self:
        """The rows that a model records. `tasks/learned.py` finds those of an earlier release."""
        stored = metadata.run.learned if metadata.run else None
        if not stored:
            return cls(is_complete=not (metadata.run and metadata.run.data))
        try:
            keys, held = (base64.b64decode(stored[name]) for name in ("keys", "held"))
            return cls(
                np.frombuffer(keys, _KEY_TYPE), np.frombuffer(held, _KEY_TYPE), stored["complete"]
            )
        except (KeyError, TypeError, ValueError):
            raise UserError("The model's bert_tf.json is damaged. Copy it again.") from None

    def as_stored(self) -> dict[str, object]:
        def as_text(keys: np.ndarray) -> str:
            return base64.b64encode(np.unique(keys).astype(_KEY_TYPE).tobytes()).decode()

        return {
            "complete": self.is_complete,
            "keys": as_text(self.keys),
            "held": as_text(self.held),
        }

    def as_record(self) -> RunRecord | None:
        """A record of only these rows, for a copy of the model such as an export."""
        return RunRecord(learned=self.as_stored()) if self.is_worth_storing else None

    @property
    def is_worth_storing(self) -> bool:
        return bool(len(self.keys)) or not self.is_complete

    def __or__(self, other: "LearnedRows") -> "LearnedRows":
        return LearnedRows(
            np.union1d(self.keys, other.keys),
            np.union1d(self.held, other.held),
            self.is_complete and other.is_complete,
        )

    def among(self, examples: Sequence[Example], texts_of: TextsOf) -> np.ndarray:
        """For each example, whether the model has learned it."""
        if not len(self.keys):
            return np.zeros(len(examples), bool)
        return np.isin(keys_of(examples, texts_of), self.keys)

    def to_score(self, examples: Sequence[Example], texts_of: TextsOf) -> np.ndarray:
        """Marks the rows that a score may come from, which are those that were not learned.

        If all were learned, the user is asking for the score on the training rows: all are marked.
        """
        file = examples[0].file if examples else ""
        return self.to_score_given(self.among(examples, texts_of), file)

    def to_score_given(self, is_learned: np.ndarray, file: str) -> np.ndarray:
        """As `to_score`, for a caller that has already marked the learned rows."""
        if not (self.is_complete or is_learned.all()):
            logging.warning(
                "The model comes from an earlier bert-tf, which did not record all the rows that "
                f"it learned. If {file} has any of them, they flatter its scores."
            )
        if not is_learned.any():
            return ~is_learned
        if is_learned.all():
            logging.warning(
                f"{file}: the model learns or has learned all of these rows. Their scores show how "
                "well it remembers them, not how it does on new ones."
            )
            return is_learned
        logging.info(
            f"{file}: {is_learned.sum():,} of {len(is_learned):,} rows are also training rows, "
            f"so the scores are of the other {(~is_learned).sum():,}."
        )
        return ~is_learned
