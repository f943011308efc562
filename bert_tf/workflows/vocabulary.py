"""`build_vocab`: learns a vocabulary, or adds words to a model."""

import collections
import dataclasses
import os
import re
from collections.abc import Iterable

import numpy as np
from absl import logging

from bert_tf import progress, storage
from bert_tf.corpus.options import CorpusOptions
from bert_tf.corpus.reading import read_corpus
from bert_tf.data.lines import read_lines
from bert_tf.errors import UserError
from bert_tf.model import checkpoint, folder
from bert_tf.model.folder import Source
from bert_tf.model.names import WORD_EMBEDDINGS
from bert_tf.text.characters import MAX_WORD_LENGTH
from bert_tf.text.tokenizer import Tokenizer
from bert_tf.text.vocabulary import CLS, MASK, PAD, SEP, UNK, Vocabulary
from bert_tf.workflows.jobs import VocabularyJob

# The places that Google's vocabularies give them.
RESERVED = [PAD, *(f"[unused{number}]" for number in range(99)), UNK, CLS, SEP, MASK]
_MAX_DISTINCT_WORDS = 5_000_000
_BY_PIECE = (WORD_EMBEDDINGS, "cls/predictions/output_bias")


def learn(job: VocabularyJob) -> None:
    from tensorflow_text.tools.wordpiece_vocab import wordpiece_tokenizer_learner_lib as learner

    splitter = Tokenizer(Vocabulary(RESERVED), job.model.do_lower_case is not False)
    counts, size = _count_words(job.corpus, splitter), job.vocabulary.vocab_size
    # The learner keeps 1,000 characters by default, which is too few for Chinese.
    pieces = learner.learn(
        counts.most_common(),
        size,
        RESERVED,
        lower_thresh=2,
        max_unique_chars=(size - len(RESERVED)) // 2,
    )
    # It leaves out ##x for a character that it never saw inside a word, though a new word may.
    letters = [p for p in pieces if len(p) == 1 and p.isalnum() and len(splitter.words(p * 2)) == 1]
    known = dict.fromkeys(
        [*RESERVED, *(p for p in pieces if len(p) == 1), *(f"##{p}" for p in letters), *pieces]
    )
    vocabulary = Vocabulary(list(known)[:size])
    vocabulary.write(str(job.vocabulary.output_file))
    logging.info(f"Wrote {len(vocabulary):,} pieces. Use that as vocab_size in bert_config.json.")


def extend(job: VocabularyJob) -> None:
    output_dir = str(job.vocabulary.output_dir)
    storage.require_empty(output_dir)
    source = folder.open_source(job.model)
    tokenizer = source.require_tokenizer()
    if job.vocabulary.words_file:
        lines = read_lines(job.vocabulary.words_file, job.corpus.encoding)
        words = _new_words((word for _, line in lines for word in tokenizer.words(line)), tokenizer)
    else:
        frequent = (word for word, _ in _count_words(job.corpus, tokenizer).most_common())
        words = _new_words(filter(str.isalpha, frequent), tokenizer)[: job.vocabulary.num_new_words]
    if not words:
        raise UserError(
            "Every word is already one piece, so there is nothing to add. (BERT reads Chinese a "
            "character at a time, so a Chinese word adds only its unknown characters.)"
        )
    grown = add_words(source, words)
    with storage.draft_of(output_dir.rstrip("/")) as draft:
        checkpoint.write(os.path.join(draft, "bert_model.ckpt"), grown.tensors)
        folder.describe(
            draft, grown, {k: v for k, v in source.notes.items() if k in ("task", "has_pooler")}
        )
    sizes = source.config.vocab_size, grown.config.vocab_size
    logging.info(
        f"Added {len(words):,} words in {output_dir}; vocab_size {sizes[0]} -> {sizes[1]}."
    )


def add_words(source: Source, words: list[str]) -> Source:
    """Fills `[unused]` slots, then grows. A word starts as the mean of the pieces it replaces."""
    tokenizer = source.require_tokenizer()
    pieces = list(tokenizer.vocabulary.pieces)
    unused = [n for n, piece in enumerate(pieces) if re.fullmatch(r"\[unused\d+\]", piece)]
    slots = [*unused, *range(len(pieces), len(pieces) + len(words))][: len(words)]
    for slot, word in zip(slots, words, strict=True):
        pieces[slot : slot + 1] = [word]
    size = max(source.config.vocab_size, len(pieces))

    names = checkpoint.without_slots(source.tensors)
    tensors = {
        n: source.tensors[n] for n in names if not n.startswith(("global_step", "loss_scale/"))
    }
    for name in filter(tensors.__contains__, _BY_PIECE):
        old = tensors[name]
        tensors[name] = np.concatenate(
            [old, np.zeros((size - len(old), *old.shape[1:]), old.dtype)]
        )
        tensors[name][slots] = [old[tokenizer.encode(word)].mean(axis=0) for word in words]
    return dataclasses.replace(
        source,
        config=dataclasses.replace(source.config, vocab_size=size),
        tensors=tensors,
        tokenizer=Tokenizer(Vocabulary(pieces), tokenizer.do_lower_case),
    )


def _new_words(words: Iterable[str], tokenizer: Tokenizer) -> list[str]:
    known = tokenizer.vocabulary.ids
    return [
        word for word in dict.fromkeys(words) if word not in known and len(word) <= MAX_WORD_LENGTH
    ]


def _count_words(options: CorpusOptions, tokenizer: Tokenizer) -> collections.Counter[str]:
    counts: collections.Counter[str] = collections.Counter()
    with progress.bar("Counting words", None, "sentences", transient=True) as bar:
        for sentence in read_corpus(storage.matching(str(options.input_file)), options):
            counts.update(tokenizer.words(sentence))
            bar.update()
            if len(counts) > 2 * _MAX_DISTINCT_WORDS:  # The rarest can never become pieces.
                counts = collections.Counter(dict(counts.most_common(_MAX_DISTINCT_WORDS)))
    if not counts:
        raise UserError(f"{options.input_file} holds no text. Check the files.")
    return counts
