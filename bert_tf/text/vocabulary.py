"""A model's tokens, whose ids are their places in the list, and its markers."""

import dataclasses
import functools
from collections.abc import Iterable
from typing import NamedTuple, Self

from bert_tf import storage
from bert_tf.errors import UserError

PAD, UNK, CLS, SEP, MASK = "[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"
KEEPS_ACCENTS = "[keeps_accents]"  # A token by which a learned vocabulary says so.
TOKEN_INPUTS = ("input_ids", "input_mask", "segment_ids")
GARDEN_INPUTS = {"input_ids": "input_word_ids", "segment_ids": "input_type_ids"}  # In its records.


@dataclasses.dataclass(frozen=True)
class Markers:
    """What the markers are called, and where they stand. BERT has `[CLS] A [SEP] B [SEP]`."""

    pad: str = PAD
    unk: str = UNK
    cls: str = CLS
    sep: str = SEP
    mask: str = MASK
    separators: int = 1  # Between the two texts of a pair.
    second_segment: int = 1  # The segment id of the second text.
    cls_last: bool = False  # [CLS] ends the window instead, in segment 2.

    @property
    def names(self) -> dict[str, str]:
        return {role: getattr(self, role) for role in ("pad", "unk", "cls", "sep", "mask")}


class AddedToken(NamedTuple):
    """A token that is found in a text before the rest is split, under transformers' names."""

    content: str
    id: int
    normalized: bool = False  # It is looked for in the normalised text, not the raw one.
    lstrip: bool = False  # It takes in the spaces before it.
    rstrip: bool = False


class Vocabulary:
    """WordPiece's, as in `vocab.txt`. `pieces` lists its own tokens, and then the added ones."""

    def __init__(
        self, pieces: Iterable[str], markers: Markers = Markers(), added: Iterable[AddedToken] = ()
    ) -> None:
        self.pieces = list(pieces)
        self.markers = markers
        self.added = tuple(sorted(added, key=lambda token: token.id))
        self.own_size = len(self.pieces)
        # As in Google's BERT code, lines are stripped and a repeated entry takes the later id.
        self.own_ids = {piece.strip(): number for number, piece in enumerate(self.pieces)}
        for content, number, *_ in self.added:
            if number == len(self.pieces):
                self.pieces.append(content)
            elif number > len(self.pieces) or self.pieces[number].strip() != content.strip():
                raise UserError(
                    f"The added token {content!r} has the id {number}, which does not fit a "
                    f"vocabulary of {self.own_size:,} tokens. Use the model's own vocabulary."
                )
        self.ids = self.own_ids | {token.content: token.id for token in self.added}

    @classmethod
    def read(cls, path: str, markers: Markers = Markers()) -> Self:
        return cls(read_pieces(path), markers).checked(path)

    def checked(self, origin: str) -> Self:
        needed = self.markers.unk, self.markers.cls, self.markers.sep
        missing = [token for token in needed if token not in self.ids]
        if missing:
            raise UserError(
                f"{origin} lacks {', '.join(missing)}. Give a BERT vocab.txt, one token per line."
            )
        return self

    def write(self, path: str) -> None:
        storage.write_text(path, "".join(f"{piece}\n" for piece in self.pieces[: self.own_size]))

    def with_added(self, added: Iterable[AddedToken]) -> Self:
        return type(self)(self.pieces[: self.own_size], self.markers, added)

    def __len__(self) -> int:
        return len(self.pieces)

    @property
    def unk_id(self) -> int:
        return self.ids[self.markers.unk]

    @property
    def cls_id(self) -> int:
        return self.ids[self.markers.cls]

    @property
    def sep_id(self) -> int:
        return self.ids[self.markers.sep]

    @property
    def mask_id(self) -> int | None:
        return self.ids.get(self.markers.mask)

    def text_of(self, number: int) -> str:
        """What a token adds to a text: one that starts a word has a space before it."""
        piece = self.pieces[number]
        return piece[2:] if piece.startswith("##") else f" {piece}"

    def shown(self, number: int) -> str:
        """A token as people read it."""
        return self.pieces[number]

    @functools.cached_property
    def continues(self) -> list[bool]:
        """For each token, whether it carries on the word before it."""
        return [piece.startswith("##") for piece in self.pieces]

    @property
    def is_cased(self) -> bool:
        """Whether ordinary tokens have capitals, and not only a few markers such as `<S>`."""
        words = [p for p in self.own_ids if p.isalpha() and p.lower() != p.upper()]
        return sum(word != word.lower() for word in words) > 0.01 * len(words)


def read_pieces(path: str) -> list[str]:
    try:
        text = storage.read_bytes(path).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise UserError(f"{path}:{line}: not UTF-8. Save the vocabulary as UTF-8.") from None
    # Not splitlines(): the Chinese vocabulary holds U+2028 as a token.
    return text.replace("\r", "").removesuffix("\n").split("\n")
