"""Makes records from a corpus, in one of three ways, and reports on them."""

import dataclasses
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
from bert_tf.pretraining.corpus.held_out import Part
from bert_tf.pretraining.corpus.instances import RecordMaker, Tally, make_all
from bert_tf.pretraining.corpus.options import CorpusOptions, InstanceOptions, ShardOptions
from bert_tf.pretraining.corpus.reading import read_corpus
from bert_tf.tasks.encoding import warn_of_unknown_pieces
from bert_tf.text.tokenizer import Tokenizer

_NOTABLE_LOSS = 0.01


def generate(
    files: CorpusOptions, model: ModelOptions, options: InstanceOptions, shards: ShardOptions
) -> Tally:
    """Held-out documents are read once, however many passes the others get."""
    tokenizer = open_tokenizer(model)
    part = Part(shards.eval_fraction if shards.output_eval_file else 0.0)
    if shards.output_eval_file:
        once = dataclasses.replace(options, dupe_factor=1)
        own = {"output_file": shards.output_eval_file, "output_eval_file": None, "num_shards": None}
        held_out = ShardOptions.pick(vars(shards) | own)
        tally = _generate(files, part._replace(is_held_out=True), tokenizer, once, held_out)
        logging.info(f"Held out {tally['documents']:,} documents, of {tally['tokens']:,} tokens.")
    tally = _generate(files, part, tokenizer, options, shards)
    _report(tally, options)
    return tally


def _generate(
    files: CorpusOptions,
    part: Part,
    tokenizer: Tokenizer,
    options: InstanceOptions,
    shards: ShardOptions,
) -> Tally:
    paths = files.paths
    sentences = read_corpus(paths, files, options.original_order, part)
    sentences = itertools.dropwhile(lambda text: not tokenizer.encode(text), sentences)
    first = next(sentences, None)
    if first is None and part.fraction and any(read_corpus(paths, files)):
        raise UserError(
            f"--eval_fraction={part.fraction:g} holds out {'none' if part.is_held_out else 'all'} "
            f"of the few documents of {files.input_file}. Change it, or add documents."
        )
    if first is None:
        raise UserError(f"{files.input_file} holds no text. Check the files.")
    sentences = itertools.chain([first], sentences)

    if shards.beam_runner:
        from bert_tf.pretraining.corpus import beam

        return beam.generate(paths, files, part, tokenizer, options, shards)
    if options.original_order:
        return _in_original_order(sentences, tokenizer, options, shards)
    stamps = [(path, storage.size(path), storage.modified(path)) for path in paths]
    identity = [stamps, vars(files), part, tokenizer.vocabulary.pieces]
    return sharded.generate(sentences, identity, tokenizer, options, shards)


def _in_original_order(
    sentences: Iterable[str], tokenizer: Tokenizer, options: InstanceOptions, shards: ShardOptions
) -> Tally:
    documents = corpus.TokenizedCorpus.in_memory(corpus.tokenize(sentences, tokenizer, "none"))
    tally = Tally(documents.counts)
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
    masked = tally["masked"] / tokens
    lost = 1 - tally["kept"] / max(1, tally["corpus_tokens"] * options.dupe_factor)
    if options.most_masks < options.wanted_masks:
        logging.warning(
            f"Only {masked:.1%} of the tokens are masked, since a record has at most "
            f"{options.most_masks} masks. For {options.masked_lm_prob:.0%}, give "
            f"--max_predictions_per_seq={options.wanted_masks}."
        )
    if lost > _NOTABLE_LOSS:
        logging.info(f"Each pass cuts off {lost:.0%} of the corpus's tokens, to fit the records.")
    logging.info(
        f"{tally['documents']:,} documents, {tally['sentences']:,} sentences, "
        f"{tally['instances']:,} instances of {tokens / instances:.0f} tokens on average; "
        f"{tally['random'] / instances:.1%} random next sentences; "
        f"{tally['unknown'] / tokens:.2%} [UNK]; {masked:.1%} masked, with "
        f"max_predictions_per_seq {options.most_masks}."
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
