"""`create_pretraining_data`: prose to records."""

import itertools
import os
import random
from collections.abc import Iterable

from absl import logging

from bert_tf import progress, storage
from bert_tf.corpus import documents as corpus
from bert_tf.corpus import sharded
from bert_tf.corpus.instances import RecordMaker, Tally, make_all
from bert_tf.corpus.reading import read_corpus
from bert_tf.data import records
from bert_tf.errors import UserError
from bert_tf.model.folder import open_tokenizer
from bert_tf.tasks.encoding import warn_of_unknown_pieces
from bert_tf.text.tokenizer import Tokenizer
from bert_tf.workflows.jobs import PretrainingDataJob


def run(job: PretrainingDataJob) -> Tally:
    options, paths = job.instances, storage.matching(str(job.corpus.input_file))
    if clash := set(map(os.path.realpath, paths)) & set(map(os.path.realpath, job.shards.paths)):
        raise UserError(f"{clash.pop()} is both input and output. Write the records elsewhere.")
    tokenizer = open_tokenizer(job.model)
    sentences = read_corpus(paths, job.corpus, as_original=options.original_order)
    first = next(filter(tokenizer.encode, read_corpus(paths, job.corpus)), None)
    if first is None:
        raise UserError(f"{job.corpus.input_file} holds no text. Check the files.")

    if job.shards.beam_runner:
        from bert_tf.corpus import beam

        tally = beam.generate(paths, job.corpus, tokenizer, options, job.shards)
    elif options.original_order:
        tally = _in_original_order(sentences, tokenizer, job)
    else:
        stamps = [(path, storage.size(path), storage.modified(path)) for path in paths]
        identity = [stamps, vars(job.corpus), tokenizer.vocabulary.pieces]
        tally = sharded.generate(sentences, identity, tokenizer, options, job.shards)
    _report(tally, job)
    return tally


def _in_original_order(
    sentences: Iterable[str], tokenizer: Tokenizer, job: PretrainingDataJob
) -> Tally:
    documents = corpus.Documents.in_memory(corpus.tokenize(sentences, tokenizer, "none"))
    tally = Tally(documents=len(documents), sentences=documents.sentence_count)
    maker = RecordMaker(tokenizer.vocabulary, job.instances)
    made = make_all(documents, maker, random.Random(job.instances.random_seed), tally)
    with progress.bar("Writing", len(made), "records") as bar:
        for index, path in enumerate(job.shards.paths):
            with records.writing(path) as write:
                for record in itertools.islice(made, index, None, len(job.shards.paths)):
                    write(record)
                    bar.update()
    return tally


def _report(tally: Tally, job: PretrainingDataJob) -> None:
    instances, tokens = max(1, tally["instances"]), max(1, tally["tokens"])
    logging.info(
        f"{tally['documents']:,} documents, {tally['sentences']:,} sentences, "
        f"{tally['instances']:,} instances of {tokens / instances:.0f} pieces on average; "
        f"{tally['random'] / instances:.1%} random next sentences; "
        f"{tally['unknown'] / tokens:.2%} [UNK]."
    )
    warn_of_unknown_pieces("The corpus", tally["unknown"] / tokens)
    is_whole, is_lines = tally["documents"] == 1, tally["sentences"] < 1.1 * tally["documents"]
    if job.instances.sentence_objective == "next_sentence" and (is_whole or is_lines):
        what = "The corpus is one document" if is_whole else "The documents are single lines"
        logging.warning(
            f"{what}, so next-sentence labels are meaningless. Put a blank line between documents "
            "and a sentence on each line (or see --input_format), or drop the objective with "
            "--sentence_objective=none, here and in run_pretraining."
        )
