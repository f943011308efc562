"""New texts that should keep the label of old ones. Each way maps a list of texts to another."""

import random
import re
import subprocess
from collections.abc import Mapping, Sequence
from typing import TypeVar

import numpy as np

from bert_tf import progress
from bert_tf.errors import UserError
from bert_tf.inference.cloze import Cloze
from bert_tf.text.characters import is_ideograph
from bert_tf.text.tokenizer import Token
from bert_tf.text.windows import join, stack

_CANDIDATES = 5
_BATCH_SIZE = 32
T = TypeVar("T")
Swap = tuple[int, int, str]  # Where a word starts and ends, and what replaces it.


class Synonyms:
    """Swaps whole words and phrases in any case, and Chinese ones anywhere, the longest first."""

    def __init__(
        self, others: Mapping[str, Sequence[str]], share: float, rng: random.Random
    ) -> None:
        self.others = others
        self.share = share
        self.rng = rng
        words = sorted(others, key=len, reverse=True)
        spaced = "|".join(re.escape(word) for word in words if not is_ideograph(word[0])) or "(?!)"
        chinese = "|".join(re.escape(word) for word in words if is_ideograph(word[0])) or "(?!)"
        self.pattern = re.compile(rf"(?<![\w'’])(?:{spaced})(?![\w'’])|{chinese}", re.IGNORECASE)

    def __call__(self, texts: Sequence[str]) -> list[str]:
        return list(map(self._changed, texts))

    def _changed(self, text: str) -> str:
        found = [match for match in self.pattern.finditer(text) if match[0].lower() in self.others]
        words = len(text.split()) + sum(map(is_ideograph, text)) // 2
        chosen = _some(found, self.share * words, self.rng)
        return _swapped(
            text, [(*m.span(), self.rng.choice(self.others[m[0].lower()])) for m in chosen]
        )


class ByModel:
    """Masks words of one token, and draws from the model's best other whole words."""

    def __init__(self, cloze: Cloze, share: float, rng: random.Random) -> None:
        self.cloze = cloze
        self.share = share
        self.rng = rng
        self.vocabulary = cloze.tokenizer.vocabulary
        self.mask_id = cloze.mask_id
        texts = map(self.vocabulary.text_of, range(len(self.vocabulary)))
        self.is_word = np.array([text.removeprefix(" ").isalpha() for text in texts])
        self.is_word &= ~np.array(self.vocabulary.continues)

    def __call__(self, texts: Sequence[str]) -> list[str]:
        changed = []
        with progress.bar("Replacing words", len(texts), "texts", transient=True) as bar:
            for start in range(0, len(texts), _BATCH_SIZE):
                changed += self._changed(texts[start : start + _BATCH_SIZE])
                bar.update(len(changed) - start)
        return changed

    def _changed(self, texts: Sequence[str]) -> list[str]:
        tokens = [self.cloze.tokenizer.tokenize(text)[: self.cloze.limit - 2] for text in texts]
        places = list(map(self._places, tokens))
        masked = (
            [self.mask_id if n in own else token.id for n, token in enumerate(row)]
            for row, own in zip(tokens, places, strict=True)
        )
        windows = stack([join(ids, [], self.vocabulary)] for ids in masked)
        rows = iter(self.cloze.probabilities(windows)[0])
        return [
            _swapped(text, [self._drawn(row[n], next(rows)) for n in own])
            for text, row, own in zip(texts, tokens, places, strict=True)
        ]

    def _places(self, tokens: Sequence[Token]) -> list[int]:
        continued = [self.vocabulary.continues[token.id] for token in tokens[1:]] + [False]
        whole = [n for n, token in enumerate(tokens) if self.is_word[token.id] and not continued[n]]
        return sorted(_some(whole, self.share * len(whole), self.rng))

    def _drawn(self, token: Token, probabilities: np.ndarray) -> Swap:
        weights = (probabilities.astype(float) + 1e-30) * self.is_word
        weights[token.id] = 0
        best = np.argsort(-weights)[:_CANDIDATES]
        (number,) = self.rng.choices(best.tolist(), weights[best].tolist())
        return token.start, token.end, self.vocabulary.shown(number)


def translated(command: str, texts: Sequence[str]) -> list[str]:
    """The texts reach the command only on its standard input."""
    lines = [" ".join(text.split()) for text in texts]
    given = "".join(f"{line}\n" for line in lines if line)
    result = subprocess.run(
        command,
        shell=True,
        input=given,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        check=False,
    )
    back = [" ".join(line.split()) for line in result.stdout.removesuffix("\n").split("\n")]
    sent = given.count("\n")
    if result.returncode or len(back) != sent:
        if result.returncode:
            fault = f"failed ({result.stderr.strip()[-300:]})"
        else:
            fault = f"gave {len(back)} lines for {sent}"
        raise UserError(
            f"--translate_command {fault}. It must read a text on each line of its standard "
            "input, and write one line for each."
        )
    answers = iter(back)
    # An empty text was not sent, and a text whose translation is empty stays as it was.
    return [line and (next(answers) or line) for line in lines]


def _some(candidates: Sequence[T], wanted: float, rng: random.Random) -> list[T]:
    """About so many of them, and at least one if there are any."""
    return rng.sample(candidates, min(len(candidates), max(1, round(wanted))))


def _swapped(text: str, swaps: Sequence[Swap]) -> str:
    for start, end, word in sorted(swaps, reverse=True):
        word = word[0].upper() + word[1:] if text[start].isupper() else word
        text = text[:start] + word + text[end:]
    return text
