"""Feeds pre-training records from files to the replicas.

The order of the batches and their masks are functions of the seed and the step. Stored runs resume
on them, so no change here may alter either.
"""

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf

from bert_tf.batching.batch_types import Batch, BatchLayout, Host
from bert_tf.batching.batches import prefetched, replicas_per_host, without_fillers
from bert_tf.batching.bookmarks import Bookmarks, Chunking
from bert_tf.pretraining import rows
from bert_tf.pretraining.survey import Lengths, parse

_OPEN_FILES = 16
_CHUNKS_AT_ONCE = 8  # So many chunks are packed in one call.
# Numbers of records.
_READ_TOGETHER = 250
_SHUFFLED_RECORDS = 20_000
_PARSED_TOGETHER = 512
_PACKED_TOGETHER = 256


@dataclasses.dataclass(frozen=True)
class Stream:
    paths: Sequence[str]
    lengths: Lengths
    layout: BatchLayout
    prepare: Callable[[Batch, tf.Tensor], Batch]  # Given a batch of records and a seed.
    seed: int
    needs_words: bool = False  # Whether `prepare` reads `continues_word`.
    bookmarks: Bookmarks | None = None
    shuffles_singly: bool = False  # The slower order of the runs that release 1 began.

    def for_training(self, first_step: int, pack: bool, context: Host) -> tf.data.Dataset:
        """Endless and shuffled. Small batches are parsed together, in chunks of whole steps."""
        hosts = context.num_input_pipelines
        host = context.input_pipeline_id
        # Hosts read separate files if these divide about evenly. Otherwise each reads them all.
        by_file = len(self.paths) % hosts == 0 or len(self.paths) >= 8 * hosts
        paths = self.paths[host::hosts] if by_file else self.paths
        batches_per_step = self.layout.replicas // hosts if by_file else self.layout.replicas
        size = self.layout.groups * self.layout.windows
        threads = max(2, replicas_per_host(context))
        steps = -(-_PARSED_TOGETHER // (batches_per_step * size))
        chunk_records = steps * batches_per_step * size

        def chunks(first: int) -> tf.data.Dataset:
            records = self._shuffled(paths)
            if pack:
                records = records.rebatch(_PACKED_TOGETHER, drop_remainder=True).enumerate()
                records = records.map(
                    lambda n, raw: self._prepared(n, self._parse(raw), host), threads
                )
                records = records.batch(_CHUNKS_AT_ONCE, drop_remainder=True).map(rows.deal, 2)
            rest = records.rebatch(chunk_records, drop_remainder=True).skip(first)
            return prefetched(rest if pack else rest.map(self._parse, threads), context)

        def finished(number: tf.Tensor, batch: Batch) -> Batch:
            if pack:
                return rows.as_batch(batch, self.layout)
            return self._unpacked(self._prepared(number, batch, host if by_file else 0))

        first, passed = divmod(first_step, steps)
        if self.bookmarks:
            about = repr(
                (
                    paths,
                    self.lengths,
                    chunk_records,
                    self.seed,
                    self.needs_words,
                    self.shuffles_singly,
                    pack,
                )
            )
            tokens = chunk_records * self.lengths.max_seq_length
            stream = self.bookmarks.open(chunks, first, Chunking(about, host, steps, tokens))
        else:
            stream = chunks(first)
        batches = stream.rebatch(size, drop_remainder=True).skip(passed * batches_per_step)
        batches = batches.enumerate(first_step * batches_per_step)
        own = batches if by_file else self._own(batches, context)
        return prefetched(own.map(finished, threads), context)

    def for_evaluation(
        self, records: int, context: Host, in_memory: Sequence[bytes] = ()
    ) -> tf.data.Dataset:
        """The first so many records, in order, starting over if need be; then fillers.

        Records `in_memory` take the place of the files.
        """
        size = self.layout.windows

        def batch(number: tf.Tensor, raw: tf.Tensor) -> Batch:
            real = number * size + tf.range(size, dtype=tf.int64) < records
            prepared = self._prepared(number, self._parse(raw), 0)
            return self._unpacked(without_fillers(prepared, real))

        if in_memory:
            source = tf.data.Dataset.from_tensor_slices(list(in_memory))
        else:
            source = tf.data.TFRecordDataset(self.paths)
        stream = source.repeat().batch(size, drop_remainder=True)
        own = self._own(stream.enumerate(), context)
        return prefetched(own.map(batch, replicas_per_host(context)), context)

    def _shuffled(self, paths: Sequence[str]) -> tf.data.Dataset:
        """Blocks of records. Each pass has every record once, from many files at a time."""
        files = tf.data.Dataset.from_tensor_slices(paths).shuffle(len(paths), self.seed)
        at_once = min(len(paths), _OPEN_FILES)
        if self.shuffles_singly:
            records = files.interleave(tf.data.TFRecordDataset, at_once)
            return records.shuffle(_SHUFFLED_RECORDS, self.seed).repeat().batch(_READ_TOGETHER)

        def permuted(number: tf.Tensor, block: tf.Tensor) -> tf.Tensor:
            seed = tf.stack([tf.constant(self.seed, tf.int64), number])
            return tf.gather(block, tf.argsort(tf.random.stateless_uniform(tf.shape(block), seed)))

        runs = files.interleave(lambda p: tf.data.TFRecordDataset(p).batch(_READ_TOGETHER), at_once)
        return runs.rebatch(_SHUFFLED_RECORDS).repeat().enumerate().map(permuted).prefetch(1)

    def _own(self, batches: tf.data.Dataset, context: Host) -> tf.data.Dataset:
        hosts = context.num_input_pipelines
        share = replicas_per_host(context)
        return batches.filter(
            lambda number, _: number // share % hosts == context.input_pipeline_id
        )

    def _parse(self, records: tf.Tensor) -> Batch:
        return parse(records, self.lengths, self.needs_words)

    def _prepared(self, number: tf.Tensor, batch: Batch, salt: int) -> Batch:
        seed = tf.random.fold_in(tf.constant([self.seed, salt], tf.int64), number)
        return {n: v for n, v in self.prepare(batch, seed).items() if n != "continues_word"}

    def _unpacked(self, batch: Batch) -> Batch:
        """What `model.layout.unpacked` gives, with all that is the same in each batch made once."""
        _, groups, size = self.layout
        width = self.lengths.max_seq_length
        batch = {name: tf.reshape(v, [groups, size, *v.shape[1:]]) for name, v in batch.items()}
        places = np.tile(np.arange(size * width, dtype=np.int32).reshape(size, -1), (groups, 1, 1))
        layout = {"position_ids": tf.constant(places % width), "places": tf.constant(places)}
        return batch | layout | {"is_real": batch["input_mask"]}
