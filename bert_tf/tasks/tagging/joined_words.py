"""For taggers of languages that join a name to its neighbours, as Japanese, Korean and Arabic do.

There the tokenizer's words, which end at spaces and punctuation, are longer than the data's.
"""

import dataclasses
import itertools
from collections.abc import Sequence

from absl import logging

from bert_tf.readers import tags
from bert_tf.readers.example import Example, Span
from bert_tf.text import scripts
from bert_tf.text.tokenizer import Tokenizer

_SAMPLE_SENTENCES = 2000
_FEW = 0.02  # Up to this share of the sentences may be slips, or quotations of another language.


def as_written(example: Example) -> Example:
    """A sentence that came as words, with spaces only where raw text has them."""
    if not example.is_segmented:
        return example
    words = [example.text[span.start : span.end] for span in example.spans or ()]
    text, spans = "", []
    for gap, word, span in zip(scripts.gaps(words), words, example.spans or (), strict=True):
        text += gap + word
        spans.append(Span(len(text) - len(word), len(text), span.label))
    return dataclasses.replace(example, text=text, spans=spans, is_segmented=False)


def are_usual(examples: Sequence[Example], tokenizer: Tokenizer) -> bool:
    """Whether more than a few sentences have words that are joined."""
    count = sum(_has_joined_words(example, tokenizer) for example in examples)
    return count > _FEW * len(examples)


def _has_joined_words(example: Example, tokenizer: Tokenizer) -> bool:
    if example.is_segmented:
        return as_written(example).text != example.text
    words = example.spans or ()
    entities = tags.entities(words, [word.label for word in words])
    edges = {edge for entity in entities for edge in entity[:2]}
    touching = {a.end for a, b in itertools.pairwise(words) if a.end == b.start} & edges
    if not touching:
        return False
    tokens = tokenizer.spans(example.text)
    return not touching <= {start for _, start, _, opens in tokens if opens}


def warn_of_shared_tokens(examples: Sequence[Example], tokenizer: Tokenizer) -> None:
    """A token gets one tag, so a name that shares one with its neighbour is never found exactly."""
    shared, total = [], 0
    for example in map(as_written, examples[:_SAMPLE_SENTENCES]):
        words, tokens = example.spans or (), tokenizer.spans(example.text)
        inside = {place for _, start, end, _ in tokens for place in range(start + 1, end)}
        entities = tags.entities(words, [word.label for word in words])
        shared += [example.text[start:end] for start, end, _ in entities if {start, end} & inside]
        total += len(entities)
    if len(shared) > _FEW * total:
        logging.warning(
            f"{examples[0].file}: {len(shared) / total:.0%} of the entities, such as "
            f"{shared[0]!r:.40}, share a token with a neighbour, so they cannot be found exactly. "
            "A model that was made for this language has fewer such tokens."
        )


def cut_at(example: Example, entities: Sequence[Span]) -> Example:
    """Splits the words in which an entity starts or ends, so that part of a name is no match."""
    edges, words = sorted({edge for entity in entities for edge in entity[:2]}), []
    for start, end, tag in example.spans or ():
        cuts = [start, *(edge for edge in edges if start < edge < end), end]
        for first, last in itertools.pairwise(cuts):
            words.append(Span(first, last, tag if first == start else tags.inside(tag)))
    return dataclasses.replace(example, spans=words)
