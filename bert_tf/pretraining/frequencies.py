"""The tokens of some records, and their frequencies: all that is known without any context."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from bert_tf.pretraining.survey import Survey, naming_bad_files, parse

_SAMPLED_TOKENS = 2_500_000
_SAMPLED_FILES = 16


class TokenSample(NamedTuple):
    tokens: np.ndarray  # Record after record, as they were before masking.
    log_frequencies: np.ndarray  # Of each token that can be masked.

    @property
    def vocab_size(self) -> int:
        return len(self.log_frequencies)


def sample_tokens(surveyed: Survey, vocab_size: int) -> TokenSample:
    """From the starts of some files. Each token is counted half a time more, so that none has 0."""
    paths = surveyed.paths[:: -(-len(surveyed.paths) // _SAMPLED_FILES)]
    each = _SAMPLED_TOKENS // (len(paths) * surveyed.lengths.max_seq_length) + 1
    with naming_bad_files(paths, vocab_size):
        starts = (
            itertools.islice(tf.compat.v1.io.tf_record_iterator(path), each) for path in paths
        )
        tokens = _unmasked(list(itertools.chain.from_iterable(starts)), surveyed)
    tokens = tokens[tokens < vocab_size]  # Training names the file of any other.
    counts = np.bincount(tokens, minlength=vocab_size) + 0.5
    counts[[surveyed.markers.cls_id, surveyed.markers.sep_id]] = 0.5
    return TokenSample(tokens, np.log(counts / counts.sum()).astype(np.float32))


def _unmasked(records: Sequence[bytes], surveyed: Survey) -> np.ndarray:
    parsed = parse(tf.constant(records, tf.string), surveyed.lengths)
    batch = {name: values.numpy() for name, values in parsed.items()}
    rows, slots = np.nonzero(batch["masked_lm_weights"])
    ids = batch["input_ids"]
    ids[rows, batch["masked_lm_positions"][rows, slots]] = batch["masked_lm_ids"][rows, slots]
    return ids[batch["input_mask"] > 0]
