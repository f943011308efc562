"""The tokenizer, and pre-training records from reading the corpus to closing the file."""

import tempfile
import time

from bert_tf import storage
from bert_tf.checkpoints.options import ModelOptions
from bert_tf.pretraining.corpus.generate import generate
from bert_tf.pretraining.corpus.options import CorpusOptions, InstanceOptions, ShardOptions
from bert_tf.pretraining.corpus.reading import read_sentences
from bert_tf.text.tokenizer import Tokenizer
from bert_tf.text.vocabulary import Vocabulary
from tools.benchmarks.timing import tokenizing


def write_sentences(globs: str, corpus: str) -> None:
    """A sentence a line, as the peer needs them. No sentence comes twice."""
    seen = {""}
    with open(corpus, "w", encoding="utf-8") as file:
        for path in storage.matching(globs):
            is_wiki = storage.read_bytes(path).startswith(b"<doc ")
            options = CorpusOptions(input_format="wikiextractor" if is_wiki else "files")
            for sentence in read_sentences(path, options):
                if not sentence or sentence not in seen:
                    file.write(f"{sentence}\n")
                seen.add(sentence)
            file.write("\n")


def tokenizer(corpus: str, vocab_file: str) -> list[float]:
    return tokenizing(Tokenizer(Vocabulary.read(vocab_file)).encode, corpus)


def records(corpus: str, vocab_file: str, dupe_factor: int, copies: int = 1) -> list[float]:
    with tempfile.TemporaryDirectory() as scratch:
        files = CorpusOptions(",".join([corpus] * copies))
        shards = ShardOptions(output_file=f"{scratch}/records")
        model = ModelOptions(vocab_file=vocab_file)
        options = InstanceOptions(dupe_factor=dupe_factor)
        start = time.perf_counter()
        instances = generate(files, model, options, shards)["instances"]
        return [instances / (time.perf_counter() - start)]
