"""One row of a user's data."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

from bert_tf.errors import UserError


class Span(NamedTuple):
    """`text[start:end]`: a word with its tag, or an answer with its text."""

    start: int
    end: int
    label: str


class LabelSet(tuple[str, ...]):
    """Labels that a file's layout shows to be separate ones, and not the levels of one."""

    __slots__ = ()


@dataclasses.dataclass(frozen=True, slots=True)
class Example:
    """A text or a pair of texts, with its label or labels if it has any."""

    text: str
    pair: str | None = None
    label: str | Sequence[str] | None = None
    file: str = "example"
    line: int | str = 0  # Or an id, in a file whose lines mean nothing.
    spans: Sequence[Span] | None = None
    is_made: bool = False  # By `augment`, from the nearest real row above it.
    kept: tuple[tuple[str, str], ...] = ()  # The names and cells of --keep_columns.
    numbers: tuple[float, ...] = ()  # The cells of --number_columns.
    negatives: tuple[str, ...] = ()  # Texts that an embedder must not take for the pair.
    is_segmented: bool = False  # The file gave words, and the spaces between them are ours.

    @property
    def where(self) -> str:
        return f"{self.file}:{self.line}" if self.line else self.file


def check_pairs(file: str, has_pairs: bool, takes_pairs: bool | None) -> None:
    if takes_pairs not in (None, has_pairs):
        has = "pairs of" if has_pairs else "single"
        takes = "single" if has_pairs else "pairs of"
        remedy = "Add --pair_column=none" if has_pairs else "Give --pair_column or --text_pair"
        raise UserError(f"{file} has {has} texts, but the model takes {takes} texts. {remedy}.")
