"""The tokenizer, and pre-training records from reading the corpus to closing the file."""

import tempfile
import time

from bert_tf import storage
from bert_tf.corpus.options import CorpusOptions
from bert_tf.corpus.reading import read_sentences
from bert_tf.text.tokenizer import Tokenizer
from bert_tf.text.vocabulary import Vocabulary
from bert_tf.workflows import pretraining_data
from bert_tf.workflows.jobs import PretrainingDataJob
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
        files = {"input_file": ",".join([corpus] * copies), "output_file": f"{scratch}/records"}
        job = PretrainingDataJob.of({"vocab_file": vocab_file, "dupe_factor": dupe_factor, **files})
        start = time.perf_counter()
        instances = pretraining_data.run(job)["instances"]
        return [instances / (time.perf_counter() - start)]
