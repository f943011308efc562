"""Changes batches of pre-training records inside tf.data. Each change depends only on its seed.

Axes: W records, S their length, P masked positions.
"""

from collections.abc import Sequence

import tensorflow as tf

from bert_tf.batching.batch_types import Batch
from bert_tf.pretraining.survey import MarkerIds

_UNMASKABLE = 2.0  # The score of a token that cannot be masked.


def mask_afresh(
    batch: Batch,
    seed: tf.Tensor,
    markers: MarkerIds,
    share: float,
    masks: int,
    suffixes: Sequence[bool] = (),
) -> Batch:
    """Undoes the stored masks, and draws new ones at 80% [MASK], 10% random and 10% kept.

    A record gets `masks` at most. `suffixes` marks the tokens that continue a word, to mask words
    whole.
    """
    ids = _put(batch["input_ids"], batch, batch["masked_lm_ids"])
    word_seed, kind_seed, id_seed = tf.unstack(tf.random.split(seed, 3))
    allowed = (batch["input_mask"] > 0) & (ids != markers.sep_id) & (ids != markers.cls_id)

    # The tokens of a word share one random score, and the lowest scores are masked.
    scores = tf.random.stateless_uniform(tf.shape(ids), word_seed)
    if suffixes:
        is_suffix = tf.constant(list(map(int, suffixes)))
        continues = tf.where(
            batch["continues_word"] < 0, tf.gather(is_suffix, ids), batch["continues_word"]
        )
        scores = tf.gather(scores, tf.cumsum(1 - continues, axis=1) - 1, batch_dims=1)
    scores = tf.pad(
        tf.where(allowed, scores, _UNMASKABLE), [[0, 0], [0, masks]], constant_values=_UNMASKABLE
    )
    lowest, positions = tf.math.top_k(-scores, masks + 1)
    lengths = tf.cast(tf.reduce_sum(batch["input_mask"], axis=1), tf.float32)
    budgets = tf.clip_by_value(tf.cast(tf.round(lengths * share), tf.int32), 1, masks)
    # A word that the budget would cut has the score of the first token left out.
    chosen = lowest[:, :masks] > tf.gather(lowest, budgets, batch_dims=1)[:, None]  # [W, P]

    positions = tf.where(chosen, positions[:, :masks], 0)
    labels = tf.where(chosen, tf.gather(ids, positions, batch_dims=1), 0)
    kinds = tf.random.stateless_uniform(tf.shape(labels), kind_seed)
    others = tf.random.stateless_uniform(tf.shape(labels), id_seed, 0, markers.vocab_size, tf.int32)
    shown = tf.where(kinds < 0.8, markers.mask_id, tf.where(kinds < 0.9, others, labels))
    masked = {
        "masked_lm_positions": positions,
        "masked_lm_ids": labels,
        "masked_lm_weights": tf.cast(chosen, tf.float32),
    }
    return batch | masked | {"input_ids": _put(ids, masked, shown)}


def _put(ids: tf.Tensor, masked: Batch, values: tf.Tensor) -> tf.Tensor:
    """Writes values, [W, P], at the masked positions."""
    real = tf.where(masked["masked_lm_weights"] > 0)
    columns = tf.gather_nd(masked["masked_lm_positions"], real)
    places = tf.stack([tf.cast(real[:, 0], tf.int32), columns], axis=1)
    return tf.tensor_scatter_nd_update(ids, places, tf.gather_nd(values, real))


def swap_sentences(batch: Batch, seed: tf.Tensor) -> Batch:
    """Sentence order: half the consecutive pairs are swapped and labelled 1. Others weigh 0."""
    columns = tf.range(batch["input_ids"].shape[1])
    total = tf.reduce_sum(batch["input_mask"], axis=1, keepdims=True) - 1  # Without [CLS].
    second = tf.reduce_sum(batch["segment_ids"], axis=1, keepdims=True)
    usable = (batch["next_sentence_labels"][:, None] == 0) & (second > 0)
    swapped = usable & (tf.random.stateless_uniform(tf.shape(total), seed) < 0.5)

    def rotated(positions: tf.Tensor, steps: tf.Tensor) -> tf.Tensor:
        inside = swapped & (positions > 0) & (positions <= total)
        return tf.where(inside, (positions - 1 + steps) % tf.maximum(total, 1) + 1, positions)

    segments = tf.cast((columns > second) & (columns <= total), tf.int32)
    return batch | {
        "input_ids": tf.gather(batch["input_ids"], rotated(columns, -second), batch_dims=1),
        "segment_ids": tf.where(swapped, segments, batch["segment_ids"]),
        "masked_lm_positions": rotated(batch["masked_lm_positions"], second),
        "next_sentence_labels": tf.cast(swapped[:, 0], tf.int32),
        "next_sentence_weights": batch["next_sentence_weights"] * tf.cast(usable[:, 0], tf.float32),
    }
