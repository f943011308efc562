"""Gives a stored model embeddings for new pieces."""

import collections
import dataclasses
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
from absl import logging

from bert_tf.model.names import WORD_EMBEDDINGS
from bert_tf.text.tokenizer import Tokenizer

if TYPE_CHECKING:
    from bert_tf.checkpoints.saved_weights import SavedWeights

_BY_PIECE = (WORD_EMBEDDINGS, "cls/predictions/output_bias")


def grow(
    weights: "SavedWeights", tokenizer: Tokenizer, parts: Mapping[int, Sequence[int]]
) -> "SavedWeights":
    """The model with this tokenizer. Each id of `parts` starts as the mean of those older ids."""
    size, grown = max(weights.config.vocab_size, len(tokenizer.vocabulary)), {}
    for name in filter(weights.tensors.__contains__, _BY_PIECE if parts else ()):
        old = weights.tensors[name]
        grown[name] = np.pad(old, [(0, max(size - len(old), 0))] + [(0, 0)] * (old.ndim - 1))
        grown[name][list(parts)] = [old[list(ids)].mean(axis=0) for ids in parts.values()]
    return dataclasses.replace(
        weights,
        config=dataclasses.replace(weights.config, vocab_size=size),
        tensors=collections.ChainMap(grown, weights.tensors),  # type: ignore[arg-type]
        tokenizer=tokenizer,
    )


def with_added_tokens(weights: "SavedWeights") -> "SavedWeights":
    """Makes room for the tokenizer's added tokens, where the config or the weights have none."""
    tokenizer, rows = weights.tokenizer, weights.config.vocab_size
    if not tokenizer or len(tokenizer.vocabulary) <= rows:
        return weights
    vocabulary = tokenizer.vocabulary
    # A run that has grown may be resumed with the config that it began with.
    table = weights.tensors.get(WORD_EMBEDDINGS, vocabulary.pieces)
    if new := vocabulary.pieces[max(rows, len(table)) :]:
        logging.warning("The embeddings of %s are new, and start untrained.", ", ".join(new))
    plain = tokenizer.with_vocabulary(vocabulary.with_added(()))
    parts = {vocabulary.ids[name]: plain.encode(name) or [vocabulary.unk_id] for name in new}
    return dataclasses.replace(grow(weights, tokenizer, parts), stored_tensors=weights.tensors)
