"""The parts of a `tokenizer.json`. Whatever we could not follow exactly is refused by name."""

import base64
import dataclasses
import json
import re
import unicodedata
from collections.abc import Mapping
from typing import Any

import sentencepiece

from bert_tf.errors import UserError
from bert_tf.storage import JsonObject
from bert_tf.text import sentencepiece_model
from bert_tf.text.characters import SPACES, literal
from bert_tf.text.subwords import (
    BYTE_LETTERS,
    FILLER,
    WORD_START,
    ByteRules,
    ByteVocabulary,
    SentencePieceRules,
    SentencePieceVocabulary,
)
from bert_tf.text.tokenizer import Tokenizer
from bert_tf.text.vocabulary import AddedToken, Markers, Vocabulary

SPEC = "tokenizer.json"
_WORD_SETTINGS = {
    "do_lower_case": "lowercase",
    "strip_accents": "strip_accents",
    "tokenize_chinese_chars": "handle_chinese_chars",
}
_REPLACEMENTS = {("``", '"'): "Quotes", ("''", '"'): "Quotes"}
_REPLACEMENTS |= {(" {2,}", " "): "Squeeze", (" {2,}", WORD_START): "Squeeze"}
_REPLACEMENTS |= {(r" +\z", ""): "StripSpaces"}
_UNUSED_BYTES = {0xC0, 0xC1, *range(0xF5, 0x100)}  # No UTF-8 has them.
_SENTENCEPIECE_STEPS = (
    "(Quotes Quotes )?(NFKD StripAccents )?(Lowercase )?(Strip )?(Precompiled )?"
    "(Strip |StripSpaces )?(Squeeze |(Squeeze )?WhitespaceSplit )Metaspace"
)


class UnsupportedTokenizer(UserError):
    """The model can still be used for whatever reads no text."""


def unsupported(
    origin: str, name: str, value: Any, remedy: str = "Use another model."
) -> UserError:
    shown = json.dumps(value, ensure_ascii=False, default=str)
    return UnsupportedTokenizer(
        f"{origin}: {name} {shown:.120} changes ids, and is not supported. {remedy}"
    )


def _require(part: JsonObject, origin: str, **allowed: tuple[Any, ...]) -> None:
    for name, values in allowed.items():
        if part.get(name) is not None and part[name] not in values:
            raise unsupported(origin, name, part[name])


def _steps(part: JsonObject | None) -> list[JsonObject]:
    """The steps of a normalizer, pre-tokenizer or post-processor, with its sequences flattened."""
    if not part or part["type"] != "Sequence":
        return [part] if part else []
    (inner,) = (value for value in part.values() if isinstance(value, list))
    return [step for each in inner for step in _steps(each)]


def is_wordpiece(model: JsonObject) -> bool:
    if "type" in model:
        return model["type"] == "WordPiece"
    return "max_input_chars_per_word" in model  # Old files do not give the type.


def pieces(model: JsonObject) -> list[str]:
    """The model's tokens in the order of their ids. An id without a token gets an empty string."""
    vocab = model["vocab"]
    if isinstance(vocab, list):
        return [entry if isinstance(entry, str) else entry[0] for entry in vocab]
    by_id = {number: piece for piece, number in vocab.items()}
    return [by_id.get(number, "") for number in range(max(by_id) + 1)]


def unknown(model: JsonObject) -> str | None:
    number = model.get("unk_id")
    return model.get("unk_token") if number is None else model["vocab"][number][0]


def _template(markers: Markers) -> dict[str, list[tuple[str, int]]]:
    """The markers and texts of a window, each with its segment."""
    first = [("A", 0), (markers.sep, 0)]
    second = [(name, markers.second_segment) for name in ("B", markers.sep)]
    texts = {"single": first, "pair": first + first[1:] * (markers.separators - 1) + second}
    return {
        name: [*parts, (markers.cls, 2)] if markers.cls_last else [(markers.cls, 0), *parts]
        for name, parts in texts.items()
    }


def layout(processor: JsonObject | None, markers: Markers, origin: str) -> Markers:
    """The markers as the post-processor names and places them."""
    steps = [step for step in _steps(processor) if step["type"] != "ByteLevel"]
    kind = " ".join(step["type"] for step in steps)
    if kind in ("BertProcessing", "RobertaProcessing"):
        named = dataclasses.replace(markers, cls=steps[0]["cls"][0], sep=steps[0]["sep"][0])
        separators, segment = (1, 1) if kind == "BertProcessing" else (2, 0)
        return dataclasses.replace(
            named, separators=separators, second_segment=segment, cls_last=False
        )
    if kind != "TemplateProcessing":
        raise unsupported(origin, "post_processor", kind or None)
    found = {
        name: [(part["id"], part["type_id"]) for item in steps[0][name] for part in item.values()]
        for name in ("single", "pair")
    }
    names = [name for name, _ in found["single"] if name != "A"]
    if len(names) == 2:
        cls_last = found["single"][0][0] == "A"
        cls, sep = names[::-1] if cls_last else names
        segment = min(dict(found["pair"]).get("B", 0), 1)
        named = dataclasses.replace(markers, cls=cls, sep=sep, cls_last=cls_last)
        for separators in (1, 2):
            candidate = dataclasses.replace(named, separators=separators, second_segment=segment)
            if _template(candidate) == found:
                return candidate
    shown = " ".join(f"{name}:{segment}" for name, segment in found["pair"])
    raise unsupported(origin, "post_processor", shown)


def word_settings(spec: JsonObject, origin: str) -> JsonObject:
    """What WordPiece's normalizer says, under the names of tokenizer_config.json."""
    if "normalizer" not in spec:
        return {}
    _require(spec["model"], origin, continuing_subword_prefix=("##",))
    for part, needed in (("normalizer", "BertNormalizer"), ("pre_tokenizer", "BertPreTokenizer")):
        kinds = [step["type"] for step in _steps(spec.get(part))]
        if kinds != [needed]:
            raise unsupported(origin, part, kinds, f"WordPiece is read only with {needed}.")
    (normalizer,) = _steps(spec["normalizer"])
    _require(normalizer, origin, clean_text=(True,))
    return {ours: normalizer[theirs] for ours, theirs in _WORD_SETTINGS.items()}


def describe_wordpiece(
    vocabulary: Vocabulary, config: JsonObject, max_word_length: int
) -> JsonObject:
    markers = vocabulary.markers
    processor: JsonObject = {
        name: [
            {"Sequence" if part in ("A", "B") else "SpecialToken": {"id": part, "type_id": segment}}
            for part, segment in parts
        ]
        for name, parts in _template(markers).items()
    }
    processor["special_tokens"] = {
        name: {"id": name, "ids": [vocabulary.ids[name]], "tokens": [name]}
        for name in (markers.cls, markers.sep)
    }
    settings = {theirs: config[ours] for ours, theirs in _WORD_SETTINGS.items()}
    numbers: dict[str, int] = {}
    for number in reversed(range(vocabulary.own_size)):
        piece = vocabulary.pieces[number].strip()
        # An empty or repeated line gets spaces to make it unique. Leaving it out instead would
        # shift the ids of the added tokens.
        while not piece or piece in numbers:
            piece += " "
        numbers[piece] = number
    return {
        "version": "1.0",
        "normalizer": {"type": "BertNormalizer", "clean_text": True, **settings},
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": {"type": "TemplateProcessing", **processor},
        "decoder": {"type": "WordPiece", "prefix": "##", "cleanup": True},
        "model": {
            "type": "WordPiece",
            "unk_token": markers.unk,
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": max_word_length,
            "vocab": dict(reversed(numbers.items())),
        },
    }


def subwords(
    spec: JsonObject,
    own: list[str],
    markers: Markers,
    added: list[AddedToken],
    files: Mapping[str, bytes],
    config: JsonObject,
    origin: str,
) -> Tokenizer:
    """A tokenizer with byte-level BPE or SentencePiece. `own` are its tokens but for the added."""
    model = spec["model"]
    steps = _steps(spec.get("normalizer")) + _steps(spec.get("pre_tokenizer"))
    _require(model, origin, type=("BPE", "Unigram"), dropout=(0,), byte_fallback=(False,))
    _require(model, origin, continuing_subword_prefix=("",), end_of_word_suffix=("",))
    _require(model, origin, ignore_merges=(False,))
    scored = _scored(model, own, markers)
    is_bpe = "merges" in model or model.get("type") == "BPE"
    kind = sentencepiece_model.BPE if is_bpe else sentencepiece_model.UNIGRAM

    names = [_name_of(step) for step in steps]
    if names in (["ByteLevel"], ["NFC", "ByteLevel"]) and is_bpe:
        _require(steps[-1], origin, use_regex=(True,))
        missing = {c for byte, c in enumerate(BYTE_LETTERS) if byte not in _UNUSED_BYTES} - set(own)
        if missing:
            raise unsupported(origin, "a vocabulary without the bytes", "".join(sorted(missing)))
        vocabulary: Vocabulary = ByteVocabulary(own, markers, added).checked(origin)
        proto = sentencepiece_model.build(scored, vocabulary.unk_id, kind, add_dummy_prefix=False)
        prefix = bool(config.get("add_prefix_space"))
        return Tokenizer(vocabulary, False, ByteRules(proto, files, config, prefix, "NFC" in names))

    if not re.fullmatch(_SENTENCEPIECE_STEPS, " ".join(names)):
        raise unsupported(origin, "the normalizer and pre_tokenizer", names)
    by_name = dict(zip(names, steps, strict=True))
    _require(by_name["Metaspace"], origin, replacement=(WORD_START,), prepend_scheme=("always",))
    _require(by_name["Metaspace"], origin, add_prefix_space=(True,))
    _require(by_name.get("Strip", {}), origin, strip_right=(True,))
    vocabulary = SentencePieceVocabulary(own, markers, added).checked(origin)
    charsmap = base64.b64decode(by_name.get("Precompiled", {}).get("precompiled_charsmap") or "")
    proto = sentencepiece_model.build(scored, vocabulary.unk_id, kind, charsmap)
    rules = _with_spaces(SentencePieceRules(proto, files, config), names)
    return Tokenizer(vocabulary, "Lowercase" in names, rules)


def _scored(model: JsonObject, own: list[str], markers: Markers) -> list[tuple[str, float | None]]:
    """Each token with its score for SentencePiece. One that no text may give has None."""
    if "merges" in model:  # The earlier a merge is listed, the higher the score of its result.
        merged = ["".join(m.split(" ") if isinstance(m, str) else m) for m in model["merges"]]
        scores = {piece: -float(rank) for rank, piece in reversed(list(enumerate(merged)))}
        scores |= {piece: 0.0 for piece in own if len(piece) == 1}
    else:
        scores = dict(model["vocab"])
    reserved = markers.names.values()
    return [(piece, None if piece in reserved else scores.get(piece)) for piece in own]


def _name_of(step: JsonObject) -> str:
    if step["type"] != "Replace":
        return step["type"]
    (pattern,) = step["pattern"].values()
    return _REPLACEMENTS.get((pattern, step["content"]), "Replace")


def _with_spaces(rules: SentencePieceRules, steps: list[str]) -> SentencePieceRules:
    """Adds the rules by which transformers' steps treat spaces otherwise than SentencePiece.

    Above all, SentencePiece drops a space at the end of a text, and transformers may keep it.
    """
    model = sentencepiece.SentencePieceProcessor(model_proto=rules.model)
    unseen = [c for c in map(chr, range(0x10000)) if unicodedata.category(c)[0] == "Z"]
    unseen += [c for c in map(chr, range(0x10000)) if unicodedata.category(c) in ("Cc", "Cf")]
    # What the model makes of each invisible character between two letters.
    become = {c: model.normalize(f"a{c}b")[2:-1] for c in [*unseen, WORD_START, "\ufffd"]}
    spaces = "".join(c for c in become if become[c] == WORD_START)
    dropped = "".join(c for c in become if become[c] == "")
    rules = dataclasses.replace(
        rules,
        drops_filler=FILLER in dropped,
        joins_quotes="Quotes" in steps,
        strip_accents="NFKD" in steps,
    )
    if "WhitespaceSplit" in steps:
        return dataclasses.replace(rules, spaces="".join(c for c in SPACES if become[c] == c))
    trimmed = SPACES if "Strip" in steps else " " if "StripSpaces" in steps else ""
    if "Precompiled Strip" in " ".join(steps):
        trimmed += spaces + dropped
    last_space = f"[{literal(spaces)}]"
    if dropped:
        last_space += f"[{literal(dropped)}]*"
    return dataclasses.replace(rules, trimmed=trimmed, last_space=last_space)
