"""One pass over a corpus, in little memory: its size, and a random sample to judge it by."""

import heapq
import itertools
from collections.abc import Sequence
from typing import NamedTuple

from bert_tf import progress
from bert_tf.errors import UserError
from bert_tf.pretraining.corpus.held_out import passages
from bert_tf.pretraining.corpus.options import CorpusOptions
from bert_tf.pretraining.corpus.reading import read_corpus
from bert_tf.text.scripts import WORD

_SAMPLE_CHARACTERS = 1_000_000
_TOKENS_PER_WORD = 1.15


class Sampled(NamedTuple):
    lot: float
    text: str
    tokens: float  # An estimate, which needs no vocabulary.


class Overview(NamedTuple):
    tokens: float  # In the whole corpus.
    sample: Sequence[Sampled]  # The passages with the lowest lots, in that order.

    @property
    def texts(self) -> list[str]:
        return [passage.text for passage in self.sample]

    def fraction_for(self, tokens: float) -> float:
        """The --eval_fraction that holds out about so many. One passage at least, and never all."""
        lots = sorted({passage.lot for passage in self.sample})
        if len(lots) < 2:
            raise UserError("The corpus is too small to hold a document out. Add documents.")
        totals = itertools.accumulate(passage.tokens for passage in self.sample)
        enough = (p.lot for p, total in zip(self.sample, totals, strict=True) if total >= tokens)
        last = min(lots.index(next(enough, lots[-1])), len(lots) - 2)
        middle = (lots[last] + lots[last + 1]) / 2
        shortened = (float(f"{middle:.{digits}g}") for digits in range(1, 18))
        return next(
            value for value in shortened if lots[last] < value <= min(lots[last + 1], middle * 1.01)
        )


def look_at(paths: Sequence[str], options: CorpusOptions) -> Overview:
    characters = kept = 0
    heap: list[tuple[float, str]] = []  # The highest lot comes first.
    with progress.bar("Reading", None, "passages", transient=True) as bar:
        for passage in passages(read_corpus(paths, options)):
            text = " ".join(passage.sentences)
            characters += len(text)
            kept += len(text)
            heapq.heappush(heap, (-passage.lot, text))
            while len(heap) > 2 and kept - len(heap[0][1]) >= _SAMPLE_CHARACTERS:
                kept -= len(heapq.heappop(heap)[1])
            bar.update()
    sample = [
        Sampled(-lot, text, _TOKENS_PER_WORD * len(WORD.findall(text)))
        for lot, text in sorted(heap, reverse=True)
    ]
    if not sample:
        raise UserError(f"{options.input_file} holds no text. Check the files.")
    return Overview(characters / kept * sum(passage.tokens for passage in sample), sample)
