"""Masks a pair of texts, and writes it as a record in the schema of Google's BERT code."""

import collections
import random
from collections.abc import Iterator
from typing import TypeVar

from bert_tf.batching.records import serialize
from bert_tf.errors import UserError
from bert_tf.pretraining.corpus.documents import TokenizedCorpus
from bert_tf.pretraining.corpus.options import InstanceOptions
from bert_tf.pretraining.corpus.pairs import Pair, pairs_of
from bert_tf.text.vocabulary import MASK, Vocabulary

T = TypeVar("T")
Tally = collections.Counter[str]


class RecordMaker:
    """Makes records, and counts what went into them."""

    def __init__(self, vocabulary: Vocabulary, options: InstanceOptions) -> None:
        if vocabulary.mask_id is None:
            raise UserError(f"The vocabulary has no {MASK}. Add it on a line of its own.")
        self.vocabulary = vocabulary
        self.options = options
        self.mask_id = vocabulary.mask_id
        self.separators = vocabulary.markers.separators
        self.replacements = list(vocabulary.ids.values())
        self.is_suffix = vocabulary.continues

    def make(
        self, documents: TokenizedCorpus, pair: Pair, rng: random.Random, tally: Tally
    ) -> bytes:
        first, second = documents.tokens(*pair[:2]), documents.tokens(*pair[2:4])
        vocabulary = self.vocabulary
        markers = vocabulary.markers
        start, end = [2 * vocabulary.cls_id], [2 * vocabulary.sep_id]
        before, after = ([], start) if markers.cls_last else (start, [])
        tokens = [*before, *first, *end * (self.separators if second else 1)]
        split = len(tokens)
        candidates = [
            *range(len(before), len(before) + len(first)),
            *range(split, split + len(second)),
        ]
        tokens += [*second, *end] if second else []
        segments = [0] * split + [markers.second_segment] * (len(tokens) - split) + [2] * len(after)
        tokens += after
        ids = [token >> 1 for token in tokens]
        tally.update(instances=1, random=pair.is_random, tokens=len(ids))
        tally["kept"] += len(first) + (0 if pair.is_random else len(second))
        tally["unknown"] += ids.count(vocabulary.unk_id)

        words = None
        extra = {}
        if self.options.do_whole_word_mask:
            continues = [token & 1 or int(self.is_suffix[token >> 1]) for token in tokens]
            words = _words(candidates, continues)
            if any(token & 1 for token in tokens):  # The ids alone do not show these words.
                extra = {"continues_word": continues}
        masked = sorted(self._mask(ids, candidates, words, rng).items())
        tally["masked"] += len(masked)

        by_token = {
            "input_ids": ids,
            "input_mask": [1] * len(ids),
            "segment_ids": segments,
            **extra,
        }
        padding = [0] * (self.options.max_seq_length - len(ids))
        unused = self.options.most_masks - len(masked)
        return serialize(
            {name: values + padding for name, values in by_token.items()}
            | {
                "masked_lm_positions": [position for position, _ in masked] + [0] * unused,
                "masked_lm_ids": [original for _, original in masked] + [0] * unused,
                "masked_lm_weights": [1.0] * len(masked) + [0.0] * unused,
                "next_sentence_labels": [pair.is_random],
            }
        )

    def _mask(
        self,
        ids: list[int],
        candidates: list[int],
        words: list[list[int]] | None,
        rng: random.Random,
    ) -> dict[int, int]:
        """Masks `ids` in place, and returns what was at each masked position."""
        wanted = max(1, round(len(ids) * self.options.masked_lm_prob))
        budget = min(self.options.most_masks, wanted)
        masked: dict[int, int] = {}
        shuffled = _shuffled if self.options.original_order else _lazily_shuffled
        for word in shuffled(words, rng) if words else ([n] for n in shuffled(candidates, rng)):
            if len(masked) + len(word) > budget:
                continue
            for position in word:
                masked[position] = ids[position]
                if rng.random() < 0.8:
                    ids[position] = self.mask_id
                elif rng.random() >= 0.5:
                    ids[position] = rng.choice(self.replacements)
            if len(masked) == budget:
                break
        return masked


def make_all(
    documents: TokenizedCorpus, maker: RecordMaker, rng: random.Random, tally: Tally
) -> list[bytes]:
    """Every pass over a corpus that fits in memory, shuffled, as Google's code makes them."""
    corpus = [documents[number] for number in range(len(documents))]
    rng.shuffle(corpus)
    records = [
        maker.make(documents, pair, rng, tally)
        for _ in range(maker.options.dupe_factor)
        for number in range(len(corpus))
        for pair in pairs_of(corpus, number, maker.options, rng, maker.separators)
    ]
    rng.shuffle(records)
    return records


def _words(candidates: list[int], continues: list[int]) -> list[list[int]]:
    words: list[list[int]] = []
    for position in candidates:
        if words and continues[position]:
            words[-1].append(position)
        else:
            words.append([position])
    return words


def _shuffled(items: list[T], rng: random.Random) -> Iterator[T]:
    rng.shuffle(items)
    return iter(items)


def _lazily_shuffled(items: list[T], rng: random.Random) -> Iterator[T]:
    """Draws only the items that are asked for: about a seventh of them."""
    while items:
        index = int(rng.random() * len(items))
        items[index], items[-1] = items[-1], items[index]
        yield items.pop()
