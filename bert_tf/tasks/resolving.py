"""Settings that several tasks resolve in the same way."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from absl import logging

from bert_tf.checkpoints.folder import SavedWeights
from bert_tf.errors import UserError
from bert_tf.tasks import encoding
from bert_tf.tasks.task import Examples


def choose_length(
    weights: SavedWeights, given: Any, stored: int | None, train: Examples, reserved: int = 0
) -> int:
    """`given` may be "auto", for the length of most training texts plus so many `reserved`."""
    most = weights.config.max_position_embeddings
    if not (given or stored or train) and weights.trained_length:
        stored = weights.trained_length
        logging.info("max_seq_length is %d, as %s was trained.", stored, weights.origin)
    length = given if isinstance(given, int) else stored or min(128, most)
    if given == "auto" and train:
        tokenizer = weights.require_tokenizer()
        lengths = encoding.sizes_of(encoding.tokenize(tokenizer, train), tokenizer).lengths
        wanted = max(5, math.ceil(np.percentile(lengths, 95))) + reserved
        length = min(wanted, most)
        logging.info("max_seq_length is %d; %d would hold 95%% of the texts.", length, wanted)
    check_length(length, weights)
    return length


def check_length(length: int, weights: SavedWeights) -> None:
    if length > (limit := weights.config.max_position_embeddings):
        raise UserError(
            f"The sequence length is {length}, but the model has only {limit} positions. "
            f"Use --max_seq_length={limit} or less."
        )


def head_dropout_of(weights: SavedWeights) -> dict[str, Any]:
    """A model from elsewhere may have its own default."""
    rate = weights.config.classifier_dropout
    return {} if rate is None else {"head_dropout": rate}


def in_stored_order(labels: Sequence[str], stored: Mapping[str, Any]) -> Sequence[str]:
    """A trained head goes on, in its own order."""
    return stored["labels"] if set(labels) == set(stored.get("labels", ())) else labels
