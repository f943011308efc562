"""A WordPiece vocabulary: the id of a piece is its line number in `vocab.txt`."""

from collections.abc import Iterable
from typing import Self

from bert_tf import storage
from bert_tf.errors import UserError

PAD, UNK, CLS, SEP, MASK = "[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"


class Vocabulary:
    def __init__(self, pieces: Iterable[str]) -> None:
        self.pieces = list(pieces)
        # As in the original, lines are stripped and a repeated entry takes the later id.
        self.ids = {piece.strip(): number for number, piece in enumerate(self.pieces)}

    @classmethod
    def read(cls, path: str) -> Self:
        try:
            text = storage.read_bytes(path).decode("utf-8-sig")
        except UnicodeDecodeError as error:
            line = error.object.count(b"\n", 0, error.start) + 1
            raise UserError(f"{path}:{line}: not UTF-8. Save the vocabulary as UTF-8.") from None
        # Not splitlines(): the Chinese vocabulary holds U+2028 as a piece.
        vocabulary = cls(text.replace("\r", "").removesuffix("\n").split("\n"))
        if missing := [piece for piece in (UNK, CLS, SEP) if piece not in vocabulary.ids]:
            raise UserError(
                f"{path} lacks {', '.join(missing)}. Give a BERT vocab.txt, one piece per line."
            )
        return vocabulary

    def write(self, path: str) -> None:
        storage.write_text(path, "".join(f"{piece}\n" for piece in self.pieces))

    def __len__(self) -> int:
        return len(self.pieces)

    @property
    def is_cased(self) -> bool:
        """Whether capitals are ordinary pieces, rather than a few markers such as `<S>`."""
        words = [piece for piece in self.ids if piece.isalpha() and piece.lower() != piece.upper()]
        return sum(word != word.lower() for word in words) > 0.01 * len(words)
