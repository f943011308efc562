"""The model to start from when the user names none."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from bert_tf.text.languages import language_of


class Models(NamedTuple):
    on_cpu: str
    on_accelerator: str


ByLanguage = Mapping[str, Models]  # By ISO 639-1 code, with "" for every other language.
_UNCASED, _CASED = "uncased_L-12_H-768_A-12", "cased_L-12_H-768_A-12"
_CHINESE = Models("chinese_L-12_H-768_A-12", "chinese_L-12_H-768_A-12")
_MULTILINGUAL, _XLM = "multi_cased_L-12_H-768_A-12", "FacebookAI/xlm-roberta-base"
_READER = "distilbert/distilbert-base-cased-distilled-squad"
SENTENCE_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
_ANY_SENTENCES = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"

# Vectors must compare with those from any other machine, so the device does not count.
FOR_VECTORS = {
    "en": Models(SENTENCE_MODEL, SENTENCE_MODEL),
    "": Models(_ANY_SENTENCES, _ANY_SENTENCES),
}
# A model that was trained to compare sentences needs far fewer rows to tell classes apart.
FOR_TEXTS = {
    "en": Models(SENTENCE_MODEL, "sentence-transformers/all-mpnet-base-v2"),
    "zh": _CHINESE,
    "": Models(_ANY_SENTENCES, _XLM),
}
# Capitals are the best sign of a name.
FOR_WORDS = {"en": Models(_CASED, _CASED), "zh": _CHINESE, "": Models(_MULTILINGUAL, _XLM)}
# A model that answers questions already needs only to learn the subject.
FOR_ANSWERS = {**FOR_WORDS, "en": Models(_READER, _READER)}
# A prompt needs the masked-word head, which sentence models lack.
FOR_PROMPTS = {
    "en": Models(_UNCASED, _UNCASED),
    "zh": _CHINESE,
    "": Models(_MULTILINGUAL, _MULTILINGUAL),
}


def choose(table: ByLanguage, texts: Iterable[str], has_accelerator: bool) -> str:
    models = table.get(language_of(texts), table[""])
    return models.on_accelerator if has_accelerator else models.on_cpu


def for_vectors(texts: Iterable[str], fewest_characters: int = 0) -> str:
    """Less text than `fewest_characters` in Latin letters is taken for English."""
    return FOR_VECTORS.get(language_of(texts, fewest_characters), FOR_VECTORS[""]).on_cpu
