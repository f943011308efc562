"""First weights that spare a new BERT its plateau. The network stays an ordinary one.

From random weights, BERT predicts nothing but word frequencies for thousands of steps. Attention
has no reason to find a token's neighbours while their vectors mean nothing, and the vectors learn
little until it has. So a new model starts with both, and with the frequencies.

Axes: V vocabulary, E size of an embedding, P its first channels, which hold the position.
"""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np

from bert_tf.model.config import BertConfig
from bert_tf.model.names import POSITION_EMBEDDINGS, SEGMENT_EMBEDDINGS, WORD_EMBEDDINGS
from bert_tf.pretraining.frequencies import TokenSample

Weights = dict[str, np.ndarray]
_EMBEDDING_SIZE = 0.07  # Four times the usual, so that the first steps do not wipe them out.
_OUTPUT_SIZE = 0.25  # Makes up for that in the masked-word head, which shares the table.
_POSITION_CHANNELS = 32
_POSITION_SIZE = 1.5  # Beside a word's channels.
_FASTEST_WAVE, _WAVE_RANGE = 2.0, 60.0  # In radians a position; and that over the slowest's.
_OFFSETS = -1, 1, -2, 2  # The neighbours that the heads take turns to look at.
_FOCUS = 10.0  # The attention score of that neighbour, where far tokens get about 0.
_VALUE_GAIN = 0.6  # Of the two matrices that carry its vector over.


def apply(weights: Mapping[str, Any], config: BertConfig, sample: TokenSample, seed: int) -> None:
    """Changes a new model's weights. Without BERT's own positions, attention stays as it is."""
    random = np.random.default_rng(seed)
    channels = 0
    if config.attention == "full" and not config.embedding_size:
        depth = config.hidden_size // config.num_attention_heads
        channels = min(_POSITION_CHANNELS, config.hidden_size // 4, depth) // 2 * 2
    words = word_vectors(sample, config.word_size - channels, random)
    chosen = {WORD_EMBEDDINGS: _EMBEDDING_SIZE * np.pad(words, [(0, 0), (channels, 0)])}
    if channels:
        chosen |= local_attention(weights, config, channels, random)
    for name, weight in weights.items():
        if name.endswith("cls/predictions/output_bias"):
            chosen[name] = output_bias(sample)
        elif name.endswith("cls/predictions/transform/LayerNorm/gamma"):
            chosen[name] = np.full(weight.shape, _OUTPUT_SIZE)
    for name in chosen.keys() & weights.keys():
        weights[name].assign(chosen[name].astype(np.float32))


def output_bias(sample: TokenSample) -> np.ndarray:
    return sample.log_frequencies - sample.log_frequencies.mean()


def word_vectors(sample: TokenSample, size: int, random: np.random.Generator) -> np.ndarray:
    """[V, size], of unit variance: alike for tokens that have the same left and right neighbours.

    They are the main directions of the neighbours' mutual information. Unseen tokens are random.
    """
    from scipy import sparse
    from sklearn import preprocessing
    from sklearn.utils import extmath

    first, second = sample.tokens[:-1], sample.tokens[1:]
    shape = sample.vocab_size, sample.vocab_size
    pairs = sparse.csr_array((np.ones(len(first), np.float32), (first, second)), shape)
    neighbours = sparse.hstack([_mutual_information(pairs), _mutual_information(pairs.T)])
    seed = int(random.integers(2**31))
    directions, strengths, _ = extmath.randomized_svd(
        preprocessing.normalize(neighbours.tocsr()), size + 1, n_iter=3, random_state=seed
    )
    found = (directions * np.sqrt(strengths))[:, 1:]  # The first is common to all tokens.
    # A rotation gives every channel the same share.
    found = found @ np.linalg.qr(random.normal(size=(size, size)))[0][: found.shape[1]]
    sizes = np.sqrt(np.mean(found**2, axis=1, keepdims=True))
    return np.where(sizes > 1e-6, found / np.maximum(sizes, 1e-6), random.normal(size=found.shape))


def _mutual_information(pairs: Any) -> Any:
    """Its positive part. The usual power of 0.75 keeps rare neighbours from counting most."""
    pairs = pairs.tocoo(copy=True)
    own, others = pairs.sum(axis=1), pairs.sum(axis=0) ** 0.75
    ratios = pairs.data * others.sum() / own[pairs.row] / others[pairs.col]
    pairs.data = np.maximum(np.log(ratios), 0)
    return pairs


def local_attention(
    weights: Mapping[str, Any], config: BertConfig, channels: int, random: np.random.Generator
) -> Weights:
    """Positions are waves, and turning each wave moves a position. A query is its key, turned."""
    size, heads = config.hidden_size, config.num_attention_heads
    depth = size // heads
    speeds = _FASTEST_WAVE * _WAVE_RANGE ** -np.linspace(0, 1, channels // 2, endpoint=False)
    angles = np.outer(np.arange(config.max_position_embeddings), speeds)
    waves = np.sqrt(2) * _POSITION_SIZE * np.concatenate([np.sin(angles), np.cos(angles)], axis=1)
    chosen = {
        POSITION_EMBEDDINGS: _EMBEDDING_SIZE * np.pad(waves, [(0, 0), (0, size - channels)]),
        SEGMENT_EMBEDDINGS: np.zeros((config.type_vocab_size, size)),
    }
    # The squared length of a position's channels, after the embeddings' LayerNorm.
    length = channels * _POSITION_SIZE**2
    length *= size / (length + size - channels)
    gain = np.sqrt(_FOCUS * np.sqrt(depth) / length)

    offsets = itertools.cycle(_OFFSETS)
    for number in range(config.num_blocks):
        scope = f"bert/encoder/layer_{number}/attention"
        query, key = (np.array(weights[f"{scope}/self/{part}/kernel"]) for part in ("query", "key"))
        for start in range(0, size, depth):
            columns = slice(start, start + channels)
            query[:, columns] = key[:, columns] = 0
            query[:channels, columns] = gain * _turn(speeds * next(offsets))
            key[:channels, columns] = gain * np.eye(channels)
        chosen |= {f"{scope}/self/query/kernel": query, f"{scope}/self/key/kernel": key}
        for part in ("self/value", "output/dense"):
            chosen[f"{scope}/{part}/kernel"] = random.normal(
                0, _VALUE_GAIN / size**0.5, query.shape
            )
    return chosen


def _turn(angles: np.ndarray) -> np.ndarray:
    """[P, P]: it adds these angles to those of a row of sines and then cosines."""
    sines, cosines = np.diag(np.sin(angles)), np.diag(np.cos(angles))
    return np.block([[cosines, -sines], [sines, cosines]])
