"""The model to start from when the user names none."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from bert_tf.text.languages import language_of


class DefaultModels(NamedTuple):
    on_cpu: str
    on_accelerator: str


ByLanguage = Mapping[str, DefaultModels]  # By ISO 639-1 code, with "" for every other language.
_UNCASED = "uncased_L-12_H-768_A-12"
_CASED = "cased_L-12_H-768_A-12"
_CHINESE = DefaultModels("chinese_L-12_H-768_A-12", "chinese_L-12_H-768_A-12")
_MULTILINGUAL = "multi_cased_L-12_H-768_A-12"
_XLM = "FacebookAI/xlm-roberta-base"
_SQUAD_MODEL = "distilbert/distilbert-base-cased-distilled-squad"
SENTENCE_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
_MULTILINGUAL_SENTENCE_MODEL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"

# Vectors must be comparable with those from any other machine, so every device gets the same model.
FOR_VECTORS = {
    "en": DefaultModels(SENTENCE_MODEL, SENTENCE_MODEL),
    "": DefaultModels(_MULTILINGUAL_SENTENCE_MODEL, _MULTILINGUAL_SENTENCE_MODEL),
}
# A model that was trained to compare sentences needs far fewer rows to tell classes apart.
FOR_TEXTS = {
    "en": DefaultModels(SENTENCE_MODEL, "sentence-transformers/all-mpnet-base-v2"),
    "zh": _CHINESE,
    "": DefaultModels(_MULTILINGUAL_SENTENCE_MODEL, _XLM),
}
# What the auto recipe tries on few rows, the smallest first. Each has the mistakes that it usually
# makes under a linear head, as a share of the first one's.
FOR_FEW_TEXTS = {
    "en": {
        SENTENCE_MODEL: 1.0,
        "intfloat/e5-small-v2": 0.85,
        "sentence-transformers/all-mpnet-base-v2": 0.8,
    },
    "zh": {_MULTILINGUAL_SENTENCE_MODEL: 1.0, _CHINESE.on_cpu: 1.0},
    "": {_MULTILINGUAL_SENTENCE_MODEL: 1.0},
}
# Taggers get cased models, because capitals are the best sign of a name.
FOR_WORDS = {
    "en": DefaultModels(_CASED, _CASED),
    "zh": _CHINESE,
    "": DefaultModels(_MULTILINGUAL, _XLM),
}
# A model that answers questions already needs only to learn the subject.
FOR_ANSWERS = {**FOR_WORDS, "en": DefaultModels(_SQUAD_MODEL, _SQUAD_MODEL)}
# A prompt and further pre-training need the masked-word head, which sentence models lack.
FOR_MASKS = {
    "en": DefaultModels(_UNCASED, _UNCASED),
    "zh": _CHINESE,
    "": DefaultModels(_MULTILINGUAL, _MULTILINGUAL),
}


def choose(table: ByLanguage, texts: Iterable[str], has_accelerator: bool) -> str:
    models = table.get(language_of(texts), table[""])
    return models.on_accelerator if has_accelerator else models.on_cpu


def for_vectors(texts: Iterable[str], fewest_characters: int = 0) -> str:
    """Less text than `fewest_characters` in Latin letters is taken for English."""
    return FOR_VECTORS.get(language_of(texts, fewest_characters), FOR_VECTORS[""]).on_cpu
