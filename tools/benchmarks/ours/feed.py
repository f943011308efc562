"""The input pipeline of pre-training, with no model behind it."""

import tempfile
import time
from collections.abc import Callable

import bert_tf  # noqa: F401  It chooses TensorFlow's kernels, so it must come first.

# isort: split
import tensorflow as tf

from bert_tf import storage
from bert_tf.batching.batch_types import BatchLayout
from bert_tf.batching.bookmarks import Bookmarks
from bert_tf.pretraining import masking
from bert_tf.pretraining.streams import Stream
from bert_tf.pretraining.survey import Lengths, MarkerIds
from bert_tf.text.vocabulary import Vocabulary
from tools.benchmarks.timing import seconds

_LENGTHS = Lengths(128, 20)
_LAPS = 3
_ROWS = 50_000


def bare(records: str, size: int) -> list[float]:
    """The peer: the files in order, parsed a batch at a time on all the cores. Nothing else."""
    tokens, masks = (tf.io.FixedLenFeature([length], tf.int64) for length in _LENGTHS)
    schema = {
        **dict.fromkeys(["input_ids", "input_mask", "segment_ids"], tokens),
        **dict.fromkeys(["masked_lm_positions", "masked_lm_ids"], masks),
        "masked_lm_weights": tf.io.FixedLenFeature(masks.shape, tf.float32),
        "next_sentence_labels": tf.io.FixedLenFeature([], tf.int64),
    }
    batches = tf.data.TFRecordDataset(storage.matching(records)).repeat().batch(size)
    parsed = batches.map(lambda raw: tf.io.parse_example(raw, schema), tf.data.AUTOTUNE)
    return _rates(parsed.prefetch(tf.data.AUTOTUNE), size)


def rows(records: str, vocab_file: str, size: int, pack: bool, remask: bool) -> list[float]:
    with tempfile.TemporaryDirectory() as folder:
        return _rates(_stream(records, vocab_file, size, pack, remask, folder)(0), size)


def resuming(records: str, vocab_file: str, size: int, pack: bool, step: int) -> list[float]:
    """The seconds to the first batch, from the worst place: just before a bookmark.

    It fails unless that batch is the one that an uninterrupted reader gets.
    """
    apart = Bookmarks.tokens_apart // (size * _LENGTHS.max_seq_length)
    stop = (step // apart + 2) * apart - 1
    with tempfile.TemporaryDirectory() as folder:
        stream = _stream(records, vocab_file, size, pack, pack, folder)
        expected = next(iter(stream(0).skip(stop)))
        start = time.perf_counter()
        found = next(iter(stream(stop)))
        elapsed = time.perf_counter() - start
    tf.nest.map_structure(tf.debugging.assert_equal, found, expected)
    return [elapsed]


def _stream(
    records: str, vocab_file: str, size: int, pack: bool, remask: bool, folder: str
) -> Callable[[int], tf.data.Dataset]:
    vocabulary = Vocabulary.read(vocab_file)
    markers = MarkerIds.of(vocabulary)
    masks = _LENGTHS.max_predictions_per_seq

    def prepare(batch: dict[str, tf.Tensor], seed: tf.Tensor) -> dict[str, tf.Tensor]:
        return masking.mask_afresh(batch, seed, markers, 0.15, masks) if remask else batch

    layout = BatchLayout(1, 1, size)
    bookmarks = Bookmarks(folder, "", checkpoint_steps=1000)
    stream = Stream(storage.matching(records), _LENGTHS, layout, prepare, 0, bookmarks=bookmarks)
    return lambda step: stream.for_training(step, pack, tf.distribute.InputContext())


def _rates(batches: tf.data.Dataset, size: int) -> list[float]:
    """Thousands of rows a second, drawn in a loop of ops as a TPU's host draws them."""
    iterator = iter(batches)
    count = _ROWS // size

    @tf.function
    def lap() -> None:
        for _ in tf.range(count):
            next(iterator)

    lap()
    return [count * size / 1000 / seconds(lap) for _ in range(_LAPS)]
