"""Makes records on Apache Beam, for a corpus that is too large for one machine.

Documents are dealt at random into groups that fit in memory, and each group goes through the same
code as `--original_order`. So a random second text comes from the document's own group.
"""

import itertools
import random
import shlex
import zlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from bert_tf import storage
from bert_tf.batching import records
from bert_tf.errors import UserError
from bert_tf.pretraining.corpus import documents as corpus
from bert_tf.pretraining.corpus.held_out import END, Part
from bert_tf.pretraining.corpus.instances import RecordMaker, Tally, make_all
from bert_tf.pretraining.corpus.options import CorpusOptions, InstanceOptions, ShardOptions
from bert_tf.pretraining.corpus.reading import read_sentences
from bert_tf.text.tokenizer import Tokenizer

try:
    import apache_beam as beam
    from apache_beam.options.pipeline_options import PipelineOptions, SetupOptions, WorkerOptions
except ImportError:
    raise UserError("Beam is an extra. Run: pip install 'apache-beam[gcp]'") from None

GROUP_BYTES = 4 << 20
_Document = tuple[tuple[int, int], list[str]]  # Its file and its place there, and its sentences.


def generate(
    paths: Sequence[str],
    reading: CorpusOptions,
    part: Part,
    tokenizer: Tokenizer,
    options: InstanceOptions,
    shards: ShardOptions,
) -> Tally:
    groups = max(1, sum(map(storage.size, paths)) // GROUP_BYTES)
    flags = [f"--runner={shards.beam_runner}", *shlex.split(shards.beam_options)]
    _check_workers(str(shards.beam_runner), PipelineOptions(flags))
    try:
        pipeline = beam.Pipeline(options=PipelineOptions(flags))
    except ValueError as error:
        raise UserError(f"{error} Check --beam_runner and --beam_options.") from None
    _ = (
        pipeline
        | "Files" >> beam.Create(list(enumerate(paths)))
        | "Read" >> beam.FlatMap(_read, reading, part, groups)
        | "Group documents" >> beam.GroupByKey()
        | "Make records" >> beam.FlatMap(_make, tokenizer, options, len(shards.paths))
        | "Group records" >> beam.GroupByKey()
        | "Write" >> beam.Map(_write, shards.paths)
    )
    result = pipeline.run()
    result.wait_until_finish()
    tally = Tally()
    for counter in result.metrics().query(beam.metrics.MetricsFilter().with_namespace(__name__))[
        "counters"
    ]:
        tally[counter.key.metric.name] += counter.result
    return tally


def _check_workers(runner: str, options: PipelineOptions) -> None:
    """Without bert-tf, Dataflow would start its machines and only then fail on every one."""
    setup = options.view_as(SetupOptions)
    image = options.view_as(WorkerOptions).sdk_container_image
    ways = setup.setup_file, setup.extra_packages, setup.requirements_file, image
    if "dataflow" in runner.lower() and not any(ways):
        raise UserError(
            "Dataflow's workers need bert-tf. Add --extra_package=PATH_OF_ITS_WHEEL to "
            "--beam_options, or --setup_file=./setup.py in a checkout."
        )


def _read(
    file: tuple[int, str], reading: CorpusOptions, part: Part, groups: int
) -> Iterator[tuple[int, _Document]]:
    index, path = file
    runs = itertools.groupby(part.of(read_sentences(path, reading)), lambda text: text != END)
    for place, (is_document, sentences) in enumerate(runs):
        if is_document:
            yield (
                zlib.crc32(f"{index} {place}".encode()) % groups,
                ((index, place), list(sentences)),
            )


def _make(
    grouped: tuple[int, Iterable[_Document]],
    tokenizer: Tokenizer,
    options: InstanceOptions,
    shards: int,
) -> Iterator[tuple[int, Any]]:
    group, members = grouped
    texts = (text for _, sentences in sorted(members) for text in (*sentences, END))
    documents = corpus.TokenizedCorpus.in_memory(
        corpus.tokenize(texts, tokenizer, options.segmenter)
    )
    rng = random.Random(f"{options.random_seed} {group}")
    tally = Tally(documents.counts)
    made = make_all(documents, RecordMaker(tokenizer.vocabulary, options), rng, tally)
    for name, count in tally.items():
        beam.metrics.Metrics.counter(__name__, name).inc(count)
    for number, record in enumerate(made, rng.randrange(shards)):
        yield number % shards, (rng.random(), record)


def _write(grouped: tuple[int, Iterable[tuple[float, bytes]]], paths: Sequence[str]) -> None:
    shard, keyed = grouped
    with records.writing(paths[shard]) as write:
        for _, record in sorted(keyed):
            write(record)
