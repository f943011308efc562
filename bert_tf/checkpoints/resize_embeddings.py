"""Gives a stored model embeddings for new tokens."""

import collections
import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np
from absl import logging

from bert_tf.checkpoints.saved_weights import SavedWeights
from bert_tf.model.names import WORD_EMBEDDINGS
from bert_tf.text.tokenizer import Tokenizer

_ONE_ROW_PER_TOKEN = (WORD_EMBEDDINGS, "cls/predictions/output_bias")


def grow(
    weights: SavedWeights, tokenizer: Tokenizer, parts: Mapping[int, Sequence[int]]
) -> SavedWeights:
    """The model with this tokenizer. Each id of `parts` starts as the mean of those older ids."""
    size = max(weights.config.vocab_size, len(tokenizer.vocabulary))
    grown = {}
    for name in _ONE_ROW_PER_TOKEN:
        if parts and name in weights.tensors:
            old = weights.tensors[name]
            new_rows = max(size - len(old), 0)
            grown[name] = np.pad(old, [(0, new_rows)] + [(0, 0)] * (old.ndim - 1))
            grown[name][list(parts)] = [old[list(ids)].mean(axis=0) for ids in parts.values()]
    return dataclasses.replace(
        weights,
        config=dataclasses.replace(weights.config, vocab_size=size),
        tensors=collections.ChainMap(grown, weights.tensors),  # type: ignore[arg-type]
        tokenizer=tokenizer,
    )


def with_added_tokens(weights: SavedWeights) -> SavedWeights:
    """Makes room for the tokenizer's added tokens, where the config or the weights have none."""
    tokenizer = weights.tokenizer
    if not tokenizer or len(tokenizer.vocabulary) <= weights.config.vocab_size:
        return weights
    vocabulary = tokenizer.vocabulary
    # The table may be longer than the config says: a run that has added tokens can be resumed with
    # the config that it began with. Random weights have no table, and need no rows added.
    table = weights.tensors.get(WORD_EMBEDDINGS, vocabulary.pieces)
    new = vocabulary.pieces[max(weights.config.vocab_size, len(table)) :]
    if new:
        logging.warning("The embeddings of %s are new, and start untrained.", ", ".join(new))
    plain = tokenizer.with_vocabulary(vocabulary.with_added(()))
    parts = {vocabulary.ids[name]: plain.encode(name) or [vocabulary.unk_id] for name in new}
    return dataclasses.replace(grow(weights, tokenizer, parts), stored_tensors=weights.tensors)
