"""transformers' tokenizer classes: the files and markers of each, and how it reads those files.

Each describes its files in the form of a `tokenizer.json`, so that only that form is interpreted.
"""

import base64
import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from google.protobuf.message import DecodeError

from bert_tf import storage
from bert_tf.errors import UserError
from bert_tf.storage import JsonObject
from bert_tf.text import sentencepiece_model
from bert_tf.text.vocabulary import Markers, read_pieces

VOCABULARY = "vocab.txt"
GENERIC = "PreTrainedTokenizerFast"


def _wordpiece(path: str, *, config: JsonObject) -> JsonObject:
    return {"model": {"type": "WordPiece", "vocab": read_pieces(path)}}


def _byte_pairs(vocabulary: str, merges: str, *, config: JsonObject) -> JsonObject:
    lines = [line for line in read_pieces(merges) if line and not line.startswith("#version")]
    model = {"type": "BPE", "vocab": storage.read_json(vocabulary), "merges": lines}
    return {"model": model, "pre_tokenizer": {"type": "ByteLevel"}}


def _sentencepiece(style: str, path: str, *, config: JsonObject) -> JsonObject:
    try:
        model = sentencepiece_model.Model.FromString(storage.read_bytes(path))
    except DecodeError:
        model = None
    if not model or not model.pieces:
        raise UserError(f"{path} is not a whole SentencePiece model. Copy or download it again.")
    scores = _scores(style, model)
    ids = {piece: number for number, (piece, _) in enumerate(scores)}
    unknown = next(p.piece for p in model.pieces if p.type == sentencepiece_model.UNKNOWN)
    is_bpe = model.trainer.model_type == sentencepiece_model.BPE
    return {
        "model": {"type": "BPE" if is_bpe else "Unigram", "vocab": scores, "unk_id": ids[unknown]},
        "normalizer": {"type": "Sequence", "normalizers": _normalizers(style, model, config)},
        "pre_tokenizer": {"type": "Metaspace"},
        "added_tokens": [
            {
                "content": entry.piece,
                "id": ids[entry.piece],
                "normalized": False,
                "special": entry.type == sentencepiece_model.CONTROL,
            }
            for entry in model.pieces
            if entry.type in (sentencepiece_model.CONTROL, sentencepiece_model.USER_DEFINED)
        ],
    }


def _scores(style: str, model: Any) -> list[tuple[str, float]]:
    """The tokens of a SentencePiece model with their scores, in the order of transformers' ids."""
    scores = [(entry.piece, entry.score) for entry in model.pieces]
    if style == "xlm-roberta":  # fairseq's markers take the place of the first three tokens.
        markers = [(name, 0.0) for name in ("<s>", "<pad>", "</s>", "<unk>")]
        return [*markers, *scores[3:], ("<mask>", 0.0)]
    if style == "camembert":  # They come before its own, whose <unk> is never given.
        markers = [(name, 0.0) for name in ("<s>NOTUSED", "<pad>", "</s>NOTUSED", "<unk>")]
        return [*markers, ("<unk>NOTUSED", -100.0), *scores[1:], ("<mask>", 0.0)]
    if style in ("albert", "xlnet"):  # A low score keeps a comma apart from the digit before it.
        for number, (piece, score) in enumerate(scores):
            if piece[-2:-1].isdigit() and piece.endswith(","):
                scores[number] = (piece, score - 100)
    return scores


def _normalizers(style: str, model: Any, config: JsonObject) -> list[JsonObject]:
    """The steps that transformers puts around a SentencePiece model's own normalisation."""
    charsmap = base64.b64encode(model.normalizer.precompiled_charsmap)
    own = {"type": "Precompiled", "precompiled_charsmap": charsmap}
    lower = [{"type": "Lowercase"}] if config.get("do_lower_case", style == "albert") else []
    squeeze = {"type": "Replace", "pattern": {"Regex": " {2,}"}, "content": " "}
    if style == "deberta":
        return [*lower, {"type": "Strip"}, own, squeeze]
    if style in ("albert", "xlnet"):
        quotes = [
            {"type": "Replace", "pattern": {"String": quote}, "content": '"'}
            for quote in ("``", "''")
        ]
        accents = [] if config.get("keep_accents") else [{"type": "NFKD"}, {"type": "StripAccents"}]
        return [*quotes, *accents, *lower, own, squeeze]
    return [own, {"type": "Strip"}, squeeze]


class TokenizerClass(NamedTuple):
    files: tuple[str, ...] = (VOCABULARY,)
    describe: Callable[..., JsonObject] = _wordpiece
    markers: Markers = Markers()
    inputs: tuple[str, ...] = ("token_type_ids",)
    ends: tuple[str, ...] = ()  # Its `bos_token` and `eos_token`, where they are not markers.


def _model(name: str, style: str) -> tuple[tuple[str, ...], Callable[..., JsonObject]]:
    return (name,), functools.partial(_sentencepiece, style)


_BYTES = ("vocab.json", "merges.txt"), _byte_pairs
_ROBERTA = Markers("<pad>", "<unk>", "<s>", "</s>", "<mask>", separators=2, second_segment=0)
_XLNET = Markers("<pad>", "<unk>", "<cls>", "<sep>", "<mask>", cls_last=True)
_ALBERT = Markers("<pad>", "<unk>")
_ENDS = ("<s>", "</s>")
CLASSES = {
    "BertTokenizer": TokenizerClass(),
    "ElectraTokenizer": TokenizerClass(),
    "DistilBertTokenizer": TokenizerClass(inputs=()),
    "MPNetTokenizer": TokenizerClass(markers=dataclasses.replace(_ROBERTA, unk="[UNK]"), inputs=()),
    "RobertaTokenizer": TokenizerClass(*_BYTES, _ROBERTA, ()),
    "LongformerTokenizer": TokenizerClass(*_BYTES, _ROBERTA, ()),
    "DebertaTokenizer": TokenizerClass(*_BYTES),
    "DebertaV2Tokenizer": TokenizerClass(*_model("spm.model", "deberta")),
    "XLMRobertaTokenizer": TokenizerClass(
        *_model("sentencepiece.bpe.model", "xlm-roberta"), _ROBERTA, ()
    ),
    "CamembertTokenizer": TokenizerClass(
        *_model("sentencepiece.bpe.model", "camembert"), _ROBERTA, ()
    ),
    "AlbertTokenizer": TokenizerClass(*_model("spiece.model", "albert"), _ALBERT),
    "BigBirdTokenizer": TokenizerClass(*_model("spiece.model", "plain"), _ALBERT, (), _ENDS),
    "XLNetTokenizer": TokenizerClass(*_model("spiece.model", "xlnet"), _XLNET, ends=_ENDS),
    GENERIC: TokenizerClass(),
}
# The class of each `model_type` whose folder names none. Every other type has BERT's.
CLASS_OF_FAMILY = {
    "albert": "AlbertTokenizer",
    "big_bird": "BigBirdTokenizer",
    "camembert": "CamembertTokenizer",
    "deberta": "DebertaTokenizer",
    "deberta-v2": "DebertaV2Tokenizer",
    "distilbert": "DistilBertTokenizer",
    "longformer": "LongformerTokenizer",
    "modernbert": GENERIC,
    "mpnet": "MPNetTokenizer",
    "roberta": "RobertaTokenizer",
    "xlm-roberta": "XLMRobertaTokenizer",
    "xlnet": "XLNetTokenizer",
}
