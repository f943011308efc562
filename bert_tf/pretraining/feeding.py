"""The batches of a pre-training run: its records, from its place in them, masked as it asks."""

import functools
from collections.abc import Callable

import tensorflow as tf
from absl import logging

from bert_tf.batching.batch_types import Batch, Feed
from bert_tf.batching.bookmarks import Bookmarks
from bert_tf.checkpoints.saved_weights import SavedWeights
from bert_tf.errors import UserError
from bert_tf.pretraining import masking, rows
from bert_tf.pretraining.options import PretrainOptions
from bert_tf.pretraining.record_files import RecordFiles
from bert_tf.pretraining.stream_position import StreamPosition
from bert_tf.pretraining.streams import Stream
from bert_tf.pretraining.survey import Survey
from bert_tf.runtime.devices import Devices
from bert_tf.tasks.pretraining import Pretraining
from bert_tf.training.run import Run
from bert_tf.training.trainer import batch_layout

Change = Callable[[Batch, tf.Tensor], Batch]  # Given a batch of records and a seed.
BOOKMARKS = "bookmarks"


def feed_of(
    options: PretrainOptions,
    run: Run,
    task: Pretraining,
    surveyed: Survey,
    position: StreamPosition,
    devices: Devices,
) -> Feed:
    objective = options.objective
    mask = _masking(options, surveyed, run.weights) if objective.dynamic_masking else None
    stream = Stream(
        surveyed.paths,
        surveyed.lengths,
        batch_layout(options.train, devices),
        functools.partial(prepare, task, mask),
        options.train.seed,
        needs_words=objective.dynamic_masking and objective.do_whole_word_mask,
        bookmarks=_bookmarks(run, position, task, options) if devices.keeps_place else None,
        shuffles_singly=position.shuffles_singly,
    )
    done = run.step - position.since if devices.keeps_place else 0
    return functools.partial(stream.for_training, done, objective.pack_records)


def prepare(task: Pretraining, mask: Change | None, batch: Batch, seed: tf.Tensor) -> Batch:
    mask_seed, order_seed = tf.unstack(tf.random.split(seed, 2))
    if mask:
        batch = mask(batch, mask_seed)
    if task.sentence_objective == "sentence_order":
        batch = masking.swap_sentences(batch, order_seed)
    return batch


def steps_per_pass(options: PretrainOptions, files: RecordFiles) -> float:
    """An estimate, from the first records."""
    in_a_row = 1.0
    if options.objective.pack_records:
        room = files.training.lengths.max_seq_length / files.training.mean_length
        in_a_row = min(room, rows.RECORDS_PER_ROW)
    return files.records / in_a_row / options.train.train_batch_size


def _masking(options: PretrainOptions, surveyed: Survey, weights: SavedWeights) -> Change:
    """The share is met at any length, unless --max_predictions_per_seq is given."""
    if surveyed.markers.mask_id is None:
        raise UserError("--dynamic_masking needs a vocabulary with [MASK]. Give --vocab_file.")
    share = options.objective.masked_lm_prob
    length, stored = surveyed.lengths
    wanted = round(length * share)
    masks = options.records.max_predictions_per_seq or max(stored, wanted)
    if masks < wanted:
        logging.warning(
            f"--max_predictions_per_seq={masks} masks only {masks / length:.1%} of a full record. "
            f"To mask {share:.0%}, drop it."
        )
    suffixes = []
    if options.objective.do_whole_word_mask:
        suffixes = weights.require_tokenizer().vocabulary.continues
    return functools.partial(
        masking.mask_afresh, markers=surveyed.markers, share=share, masks=masks, suffixes=suffixes
    )


def _bookmarks(
    run: Run, position: StreamPosition, task: Pretraining, options: PretrainOptions
) -> Bookmarks:
    masks = options.objective
    about = position, task, masks.dynamic_masking, masks.masked_lm_prob, masks.do_whole_word_mask
    vocabulary = run.weights.tokenizer.vocabulary.pieces if run.weights.tokenizer else ()
    folder = run.files.path_of(BOOKMARKS)
    steps = options.train.save_checkpoints_steps
    return Bookmarks(folder, repr((about, vocabulary)), steps, position.since)
