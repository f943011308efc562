"""Makes records from a corpus, in one of three ways, and reports on them."""

import itertools
import random
from collections.abc import Iterable

from absl import logging

from bert_tf import progress, storage
from bert_tf.batching import records
from bert_tf.checkpoints.folder import open_tokenizer
from bert_tf.checkpoints.options import ModelOptions
from bert_tf.errors import UserError
from bert_tf.pretraining.corpus import documents as corpus
from bert_tf.pretraining.corpus import sharded
from bert_tf.pretraining.corpus.instances import RecordMaker, Tally, make_all
from bert_tf.pretraining.corpus.options import CorpusOptions, InstanceOptions, ShardOptions
from bert_tf.pretraining.corpus.reading import read_corpus
from bert_tf.tasks.encoding import warn_of_unknown_pieces
from bert_tf.text.tokenizer import Tokenizer


def generate(
    files: CorpusOptions, model: ModelOptions, options: InstanceOptions, shards: ShardOptions
) -> Tally:
    paths = storage.matching(str(files.input_file))
    tokenizer = open_tokenizer(model)
    sentences = read_corpus(paths, files, as_original=options.original_order)
    sentences = itertools.dropwhile(lambda text: not tokenizer.encode(text), sentences)
    first = next(sentences, None)
    if first is None:
        raise UserError(f"{files.input_file} holds no text. Check the files.")
    sentences = itertools.chain([first], sentences)

    if shards.beam_runner:
        from bert_tf.pretraining.corpus import beam

        tally = beam.generate(paths, files, tokenizer, options, shards)
    elif options.original_order:
        tally = _in_original_order(sentences, tokenizer, options, shards)
    else:
        stamps = [(path, storage.size(path), storage.modified(path)) for path in paths]
        identity = [stamps, vars(files), tokenizer.vocabulary.pieces]
        tally = sharded.generate(sentences, identity, tokenizer, options, shards)
    _report(tally, options)
    return tally


def _in_original_order(
    sentences: Iterable[str], tokenizer: Tokenizer, options: InstanceOptions, shards: ShardOptions
) -> Tally:
    documents = corpus.TokenizedCorpus.in_memory(corpus.tokenize(sentences, tokenizer, "none"))
    tally = Tally(documents=len(documents), sentences=documents.sentence_count)
    maker = RecordMaker(tokenizer.vocabulary, options)
    made = make_all(documents, maker, random.Random(options.random_seed), tally)
    with progress.bar("Writing", len(made), "records") as bar:
        for index, path in enumerate(shards.paths):
            with records.writing(path) as write:
                for record in itertools.islice(made, index, None, len(shards.paths)):
                    write(record)
                    bar.update()
    return tally


def _report(tally: Tally, options: InstanceOptions) -> None:
    instances = max(1, tally["instances"])
    tokens = max(1, tally["tokens"])
    logging.info(
        f"{tally['documents']:,} documents, {tally['sentences']:,} sentences, "
        f"{tally['instances']:,} instances of {tokens / instances:.0f} tokens on average; "
        f"{tally['random'] / instances:.1%} random next sentences; "
        f"{tally['unknown'] / tokens:.2%} [UNK]."
    )
    warn_of_unknown_pieces("The corpus", tally["unknown"] / tokens)
    is_whole = tally["documents"] == 1
    is_lines = tally["sentences"] < 1.1 * tally["documents"]
    if options.sentence_objective == "next_sentence" and (is_whole or is_lines):
        what = "The corpus is one document" if is_whole else "The documents are single lines"
        logging.warning(
            f"{what}, so next-sentence labels are meaningless. Put a blank line between documents "
            "and a sentence on each line (or see --input_format), or drop the objective with "
            "--sentence_objective=none, here and in run_pretraining."
        )
