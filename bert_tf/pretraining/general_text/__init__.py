"""Model-written prose on everyday subjects, which shows whether adapting made a model forget."""

import importlib.resources
import random

from bert_tf.pretraining.corpus import documents
from bert_tf.pretraining.corpus.instances import RecordMaker, Tally, make_all
from bert_tf.pretraining.corpus.options import InstanceOptions
from bert_tf.pretraining.survey import Lengths
from bert_tf.text.tokenizer import Tokenizer

_MOST_UNKNOWN = 0.03


def records(language: str, tokenizer: Tokenizer, lengths: Lengths) -> list[bytes]:
    """None for a language that has no text here, or that the tokenizer cannot read."""
    file = importlib.resources.files(__name__) / f"{language}.txt"
    if not file.is_file() or tokenizer.vocabulary.mask_id is None:
        return []
    sentences = documents.tokenize(file.read_text("utf-8").splitlines(), tokenizer, "none")
    options = InstanceOptions(*lengths, short_seq_prob=0, dupe_factor=8, sentence_objective="none")
    maker = RecordMaker(tokenizer.vocabulary, options)
    tally = Tally()
    made = make_all(documents.TokenizedCorpus.in_memory(sentences), maker, random.Random(0), tally)
    return made if tally["unknown"] <= _MOST_UNKNOWN * tally["tokens"] else []
