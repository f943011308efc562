"""Learns a vocabulary, or adds words to a model."""

import collections
import dataclasses
import re
from collections.abc import Iterable, Mapping

from absl import logging

from bert_tf import progress, storage
from bert_tf.checkpoints import folder, resize_embeddings
from bert_tf.checkpoints.learned_rows import LearnedRows
from bert_tf.checkpoints.metadata import Metadata
from bert_tf.checkpoints.options import ModelOptions
from bert_tf.checkpoints.saved_weights import SavedWeights
from bert_tf.checkpoints.tensors import without_slots
from bert_tf.errors import UserError
from bert_tf.pretraining.corpus.options import CorpusOptions, VocabularyOptions
from bert_tf.pretraining.corpus.reading import read_corpus
from bert_tf.readers.lines import read_lines
from bert_tf.text.characters import MAX_WORD_LENGTH
from bert_tf.text.tokenizer import Tokenizer
from bert_tf.text.vocabulary import CLS, KEEPS_ACCENTS, MASK, PAD, SEP, UNK, Vocabulary
from bert_tf.text.wordpiece import WordRules

# In the places that the vocabularies of Google's BERT models give them.
RESERVED = [PAD, *(f"[unused{number}]" for number in range(99)), UNK, CLS, SEP, MASK]
_MAX_DISTINCT_WORDS = 5_000_000
_FEW_ACCENTS = 0.02  # In a greater share of the words, marks are part of the language's spelling.


def learn(options: VocabularyOptions, corpus: CorpusOptions, model: ModelOptions) -> None:
    from tensorflow_text.tools.wordpiece_vocab import wordpiece_tokenizer_learner_lib as learner

    reserved = list(dict.fromkeys([*RESERVED, *(model.special_tokens or ())]))
    lowers = model.do_lower_case is not False
    splitter = Tokenizer(Vocabulary(reserved), lowers, WordRules(strip_accents=False))
    counts = _count_words(corpus, splitter)
    stripper = Tokenizer(Vocabulary(reserved), lowers, WordRules(strip_accents=True))
    strips = model.strip_accents
    if strips is None:
        accented = sum(count for word, count in counts.items() if stripper.words(word) != [word])
        strips = lowers and accented <= _FEW_ACCENTS * counts.total()
    if strips:
        counts = _split_again(counts, stripper)
    else:
        reserved[reserved.index(UNK) - 1] = KEEPS_ACCENTS
    size = options.vocab_size
    # The learner keeps 1,000 characters by default, which is too few for Chinese.
    pieces = learner.learn(
        counts.most_common(),
        size,
        reserved,
        # Fewer than `size` tokens can be this frequent. Each halving of the range takes seconds.
        upper_thresh=2 + sum(len(word) * count for word, count in counts.items()) // size,
        lower_thresh=2,
        max_unique_chars=(size - len(reserved)) // 2,
    )
    # It leaves out ##x for a character that it never saw inside a word, though a new word may.
    letters = [p for p in pieces if len(p) == 1 and p.isalnum() and len(splitter.words(p * 2)) == 1]
    known = dict.fromkeys(
        [*reserved, *(p for p in pieces if len(p) == 1), *(f"##{p}" for p in letters), *pieces]
    )
    vocabulary = Vocabulary(list(known)[:size])
    vocabulary.write(str(options.output_file))
    logging.info(f"Wrote {len(vocabulary):,} tokens. Use that as vocab_size in bert_config.json.")


def extend(options: VocabularyOptions, corpus: CorpusOptions, model: ModelOptions) -> None:
    output_dir = str(options.output_dir)
    storage.require_empty(output_dir)
    weights = folder.open_weights(model)
    tokenizer = weights.require_tokenizer()
    if not isinstance(tokenizer.rules, WordRules):
        raise UserError(
            f"{weights.origin} has no WordPiece vocabulary to add words to. Give the words as "
            "--special_tokens when you train."
        )
    if options.words_file:
        lines = read_lines(options.words_file, corpus.encoding)
        words = _new_words((word for _, line in lines for word in tokenizer.words(line)), tokenizer)
    else:
        frequent = (word for word, _ in _count_words(corpus, tokenizer).most_common())
        words = _new_words(filter(str.isalpha, frequent), tokenizer)[: options.num_new_words]
    if not words:
        raise UserError(
            "Every word is already one token, so there is nothing to add. (BERT reads Chinese a "
            "character at a time, so a Chinese word adds only its unknown characters.)"
        )
    grown = add_words(weights, words)
    with storage.draft_folder(output_dir) as draft:
        record = LearnedRows.of(weights.metadata).as_record()
        metadata = Metadata(weights.metadata.task, record, has_pooler=weights.metadata.has_pooler)
        folder.write_release(draft, dataclasses.replace(grown, metadata=metadata))
    logging.info(
        f"Added {len(words):,} words in {output_dir}; vocab_size {weights.config.vocab_size} -> "
        f"{grown.config.vocab_size}."
    )


def add_words(weights: SavedWeights, words: list[str]) -> SavedWeights:
    """Fills `[unused]` slots, then grows. A word starts as the mean of the pieces it replaces."""
    tokenizer = weights.require_tokenizer()
    old = tokenizer.vocabulary
    pieces = list(old.pieces)
    taken = {token.id for token in old.added}
    unused = [
        n for n, p in enumerate(pieces) if re.fullmatch(r"\[unused\d+\]", p) and n not in taken
    ]
    slots = dict(zip([*unused, *range(len(old), len(old) + len(words))], words, strict=False))
    for slot, word in slots.items():
        if slot < len(pieces):
            pieces[slot] = word
        else:
            pieces.append(word)
    longer = tokenizer.with_vocabulary(Vocabulary(pieces, old.markers, old.added))
    grown = resize_embeddings.grow(
        weights, longer, {n: tokenizer.encode(word) for n, word in slots.items()}
    )
    counters = ("global_step", "loss_scale/")
    names = [name for name in without_slots(grown.tensors) if not name.startswith(counters)]
    return dataclasses.replace(grown, tensors={name: grown.tensors[name] for name in names})


def _new_words(words: Iterable[str], tokenizer: Tokenizer) -> list[str]:
    known = tokenizer.vocabulary.ids
    return [
        word for word in dict.fromkeys(words) if word not in known and len(word) <= MAX_WORD_LENGTH
    ]


def _split_again(counts: Mapping[str, int], tokenizer: Tokenizer) -> collections.Counter[str]:
    found: collections.Counter[str] = collections.Counter()
    for word, count in counts.items():
        for part in tokenizer.words(word):
            found[part] += count
    return found


def _count_words(options: CorpusOptions, tokenizer: Tokenizer) -> collections.Counter[str]:
    counts: collections.Counter[str] = collections.Counter()
    with progress.bar("Counting words", None, "sentences", transient=True) as bar:
        for sentence in read_corpus(options.paths, options):
            counts.update(tokenizer.words(sentence))
            bar.update()
            if len(counts) > 2 * _MAX_DISTINCT_WORDS:  # The rarest can never become tokens.
                counts = collections.Counter(dict(counts.most_common(_MAX_DISTINCT_WORDS)))
    if not counts:
        raise UserError(f"{options.input_file} holds no text. Check the files.")
    return counts
