"""Makes records on every core of one machine, in bounded memory.

1. The corpus is tokenized into a scratch folder.
2. Each instance is planned as a `Pair` of five numbers, in another scratch file.
3. Record number n is made from plan number shuffle(n), so the shuffle spans the whole corpus.

Each block of work has a seed of its own, so the number of workers changes nothing.
"""

import array
import collections
import functools
import hashlib
import itertools
import json
import os
import random
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import IO, Any

import tensorflow as tf

from bert_tf import progress, storage
from bert_tf.batching import records
from bert_tf.checkpoints.tokenizers import stored_tokenizers
from bert_tf.outputs import discard
from bert_tf.pretraining.corpus import documents as corpus
from bert_tf.pretraining.corpus.instances import RecordMaker, Tally
from bert_tf.pretraining.corpus.options import InstanceOptions, ShardOptions
from bert_tf.pretraining.corpus.pairs import Pair, pairs_of
from bert_tf.pretraining.corpus.workers import Map, pool_of
from bert_tf.text.tokenizer import Tokenizer

_TEXT_BLOCK, _SENTENCE_BLOCK, _RECORD_BLOCK = 1 << 17, 20_000, 1000
_PAIRS, _PAIR_SIZE = "pairs", len(Pair._fields)


class _Worker:
    def __init__(self, scratch: str, tokenizer: Tokenizer, options: InstanceOptions) -> None:
        self.scratch = scratch
        self.tokenizer = tokenizer
        self.options = options
        self.maker = RecordMaker(tokenizer.vocabulary, options)

    @functools.cached_property
    def documents(self) -> corpus.TokenizedCorpus:
        return corpus.TokenizedCorpus.on_disk(self.scratch)

    @functools.cached_property
    def pairs(self) -> IO[bytes]:
        return open(os.path.join(self.scratch, _PAIRS), "rb", buffering=0)

    def tokenize(self, texts: list[str]) -> list[corpus.Sentence]:
        return corpus.tokenize(texts, self.tokenizer, self.options.segmenter)

    def plan(self, block: tuple[int, list[int]]) -> array.array:
        repeat, numbers = block
        rng = random.Random(f"{self.options.random_seed} pairs {repeat} {numbers[0]}")
        rest = self.options, rng, self.maker.separators
        pairs = (p for n in numbers for p in pairs_of(self.documents, n, *rest))
        return array.array("q", itertools.chain.from_iterable(pairs))

    def make(self, plans: list[int]) -> tuple[list[bytes], Tally]:
        rng = random.Random(f"{self.options.random_seed} masks {plans[0]}")
        tally = Tally()
        read = functools.partial(corpus.read_array, self.pairs, "q")
        pairs = (Pair(*read(n * _PAIR_SIZE, (n + 1) * _PAIR_SIZE)) for n in plans)
        return [self.maker.make(self.documents, pair, rng, tally) for pair in pairs], tally


def generate(
    sentences: Iterable[str],
    identity: Any,
    tokenizer: Tokenizer,
    options: InstanceOptions,
    shards: ShardOptions,
) -> Tally:
    """`identity` describes the input. A killed run's work is reused only if it is the same."""
    scratch = _scratch_folder(
        shards.paths, [identity, vars(options), stored_tokenizers.identity(tokenizer)]
    )
    for folder in set(map(os.path.dirname, shards.paths)):
        storage.remove_drafts(folder or ".", tuple(map(os.path.basename, shards.paths)))
    with pool_of(_Worker(scratch, tokenizer, options), shards.num_workers) as in_parallel:
        tally = _once(scratch, "corpus", lambda: _plan(sentences, scratch, options, in_parallel))
        total = tally.pop("plans")
        count = len(shards.paths)
        with progress.bar("Writing", total, "records") as bar:
            for index, path in enumerate(shards.paths):
                blocks = _shuffled_blocks(range(index, total, count), total, options.random_seed)
                write = functools.partial(_write_shard, path, in_parallel("make", blocks), bar)
                tally.update(_once(scratch, f"shard-{index}", write, path))
                bar.update(tally["instances"] - bar.n)
    discard(scratch)
    return tally


def _scratch_folder(outputs: Sequence[str], identity: Any) -> str:
    def digest(value: Any) -> str:
        return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:12]

    home = tempfile.gettempdir() if storage.is_remote(outputs[0]) else os.path.dirname(outputs[0])
    outputs = [path if storage.is_remote(path) else os.path.abspath(path) for path in outputs]
    prefix = f"{storage.SCRATCH_MARK}{digest(outputs[0])}-"
    name = prefix + digest([identity, outputs])
    for other in storage.names_in(home or "."):
        if other.startswith(prefix) and other != name:  # From a run with other settings.
            discard(os.path.join(home, other))
    storage.make_folder(os.path.join(home, name))
    return os.path.join(home, name)


def _once(scratch: str, step: str, work: Callable[[], Tally], output: str | None = None) -> Tally:
    """Does a step, unless an earlier run has finished it."""
    mark = os.path.join(scratch, f"{step}.json")
    if not storage.exists(mark) or (output and not storage.exists(output)):
        storage.write_text(mark, json.dumps(work()))
    return collections.Counter(json.loads(storage.read_bytes(mark)))


def _blocks(items: Iterable[Any], size_of: Callable[[Any], int], size: int) -> Iterator[list[Any]]:
    block, filled = [], 0
    for item in items:
        block.append(item)
        filled += size_of(item)
        if filled >= size:
            yield block
            block, filled = [], 0
    if block:
        yield block


def _plan(
    sentences: Iterable[str], scratch: str, options: InstanceOptions, in_parallel: Map
) -> Tally:
    with progress.bar("Tokenizing", None, "sentences") as bar:

        def tokenized() -> Iterator[corpus.Sentence]:
            blocks = _blocks(sentences, lambda text: len(text) + 1, _TEXT_BLOCK)
            for block in in_parallel("tokenize", blocks):
                bar.update(sum(map(bool, block)))
                yield from block

        corpus.TokenizedCorpus.save(tokenized(), scratch)
    documents = corpus.TokenizedCorpus.on_disk(scratch)
    blocks = (
        (repeat, numbers)
        for repeat in range(options.dupe_factor)
        for numbers in _blocks(range(len(documents)), lambda n: len(documents[n]), _SENTENCE_BLOCK)
    )
    plans = 0
    with open(os.path.join(scratch, _PAIRS), "wb") as file:
        for pairs in in_parallel("plan", blocks):
            file.write(pairs)
            plans += len(pairs) // _PAIR_SIZE
    return Tally(**documents.counts, plans=plans)


def _shuffled_blocks(numbers: range, total: int, seed: int) -> Iterator[list[int]]:
    for start in range(0, len(numbers), _RECORD_BLOCK):
        block = tf.constant(numbers[start : start + _RECORD_BLOCK], tf.int64)
        shuffled = tf.random.experimental.index_shuffle(block, [seed % 2**31, 0], total - 1)
        yield shuffled.numpy().tolist()


def _write_shard(path: str, blocks: Iterable[tuple[list[bytes], Tally]], bar: Any) -> Tally:
    tally = Tally()
    with records.writing(path) as write:
        for made, counts in blocks:
            for record in made:
                write(record)
            tally.update(counts)
            bar.update(len(made))
    return tally
