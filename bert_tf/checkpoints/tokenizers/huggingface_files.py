"""The tokenizer files of a Hugging Face folder, read as `AutoTokenizer` of transformers 4.57 does.

A setting that changes ids is honoured or refused by name. An unknown one gets a warning.
"""

import dataclasses
import json
import os
from collections.abc import Mapping
from typing import Any

from absl import logging

from bert_tf import storage
from bert_tf.checkpoints.tokenizers import tokenizer_json
from bert_tf.checkpoints.tokenizers.tokenizer_classes import (
    CLASS_OF_FAMILY,
    CLASSES,
    GENERIC,
    VOCABULARY,
)
from bert_tf.checkpoints.tokenizers.tokenizer_json import SPEC, UnsupportedTokenizer, unsupported
from bert_tf.storage import JsonObject
from bert_tf.text.subwords import SubwordRules
from bert_tf.text.tokenizer import Tokenizer
from bert_tf.text.vocabulary import AddedToken, Markers, Vocabulary, read_pieces
from bert_tf.text.wordpiece import WordRules

CONFIG = "tokenizer_config.json"
_SPECIAL = "special_tokens_map.json"
_ADDED = "added_tokens.json"
_ROLES = tuple(f"{role}_token" for role in ("bos", "eos", "unk", "sep", "pad", "cls", "mask"))
_EXTRAS = ("additional_special_tokens", "extra_special_tokens")
_SWITCHES = (
    *("do_lower_case", "strip_accents", "tokenize_chinese_chars", "keep_accents"),
    *("add_prefix_space", "split_special_tokens"),
)
_HONOURED = {*_ROLES, *_EXTRAS, *_SWITCHES, "added_tokens_decoder", "model_input_names"}
_HONOURED |= {"tokenizer_class", "never_split", "model_max_length", "max_len"}
# Settings of which we can follow only one value: that value, and what to do about another.
_FIXED = {
    "auto_map": (None, "A model's own code is never run."),
    "word_tokenizer_type": (None, "Use a model that needs no Japanese word segmenter."),
    "subword_tokenizer_type": ("wordpiece", "Use a model with WordPiece."),
    "do_basic_tokenize": (True, "Remove it to split words as transformers' fast tokenizer does."),
    "split_by_punct": (False, "Use a model that was trained without it."),
    "truncation_side": ("right", "Remove it, and give --truncation=tail."),
}
# These say how to pad, decode or load, or only the slow tokenizers read them.
_HARMLESS = {
    *("clean_up_tokenization_spaces", "errors", "trim_offsets", "chat_template", "verbose"),
    *("padding_side", "pad_to_multiple_of", "pad_token_type_id", "padding", "truncation"),
    *("max_length", "stride", "truncation_strategy", "init_inputs", "name_or_path", "use_fast"),
    *("special_tokens_map_file", "tokenizer_file", "full_tokenizer_file", "vocab_file"),
    *("merges_file", "processor_class", "backend", "is_local", "local_files_only", "vocab_type"),
    *("sp_model_kwargs", "remove_space", "unk_id"),
}
_OTHER_NAMES = {".txt": "vocabulary.txt", ".json": "vocabulary.json", ".model": "vocabulary.spm"}


class HuggingFaceTokenizerFiles:
    """`family` is the model's `model_type`, for a folder without a config.json."""

    def __init__(self, folder: str, family: str | None, vocab_file: str | None) -> None:
        self.folder = folder
        self.vocab_file = vocab_file
        self.origin = os.path.join(folder, CONFIG)
        self.names = storage.names_in(folder)
        self.config = self._json(CONFIG)
        model = self._json("config.json")
        if (
            "added_tokens_decoder" not in self.config
        ):  # With it, transformers skips the older files.
            older = self._json(_SPECIAL)
            key = "additional_special_tokens"
            extras = [*(self.config.get(key) or ()), *(older.get(key) or ())]
            self.config |= older | {key: extras}
        named = self.config.get("tokenizer_class") or model.get("tokenizer_class")
        name = named or CLASS_OF_FAMILY.get(family or model.get("model_type", ""), "BertTokenizer")
        self.name = GENERIC if name in ("TokenizersBackend", GENERIC) else name.removesuffix("Fast")
        if self.name not in CLASSES:
            raise UnsupportedTokenizer(
                f"{folder}: tokenizer_class {name} is not supported, and another would give wrong "
                f"ids. Use a model with one of {', '.join(CLASSES)}."
            )
        # Chinese ALBERTs and RoBERTas have BERT's tokenizer, and do not say so.
        has_own = self._paths() or SPEC in self.names
        if not named and not has_own and (vocab_file or VOCABULARY in self.names):
            self.name = "BertTokenizer"

    @property
    def is_from_transformers(self) -> bool:
        return bool({CONFIG, SPEC, "config.json"} & set(self.names))

    @property
    def states_casing(self) -> bool:
        return "do_lower_case" in self.config or (self.name == GENERIC and SPEC in self.names)

    def check(self, has_special_tokens: bool = False) -> None:
        """`has_special_tokens`: the user has said which tokens to keep whole."""
        config = {name: value for name, value in self.config.items() if value is not None}
        for name, (needed, remedy) in _FIXED.items():
            if config.get(name, needed) != needed:
                raise unsupported(self.origin, name, config[name], remedy)
        for name in _SWITCHES:
            if config.get(name, False) not in (True, False):
                raise unsupported(self.origin, name, config[name], "Write true or false.")
        whole = set(config.get("never_split", ())) - set(self._markers().names.values())
        if whole and not has_special_tokens:
            raise UnsupportedTokenizer(
                f"{self.origin}: never_split is followed by transformers' slow tokenizer and not "
                f"by its fast one. Give --special_tokens='{','.join(sorted(whole))}' to keep them "
                "whole, or --special_tokens= to split them."
            )
        unknown = sorted(config.keys() - _HONOURED - _FIXED.keys() - _HARMLESS)
        if unknown:
            logging.warning(
                "%s: ignoring the unknown settings %s.", self.origin, ", ".join(unknown)
            )

    def tokenizer(self) -> Tokenizer | None:
        """None if the folder has no vocabulary."""
        tokenizer_class = CLASSES[self.name]
        paths = self._paths()
        is_wordpiece = tokenizer_class.files == (VOCABULARY,)
        if SPEC in self.names and (is_wordpiece or not self.vocab_file or not paths):
            paths = {SPEC: os.path.join(self.folder, SPEC)}
            spec = storage.read_json(paths[SPEC])
        elif paths:
            spec = tokenizer_class.describe(*paths.values(), config=self.config)
        else:
            return None
        origin = next(iter(paths.values()))
        markers = self._markers()
        if "post_processor" in spec:
            markers = tokenizer_json.layout(spec["post_processor"], markers, origin)
        if "token_type_ids" not in self.config.get("model_input_names", tokenizer_class.inputs):
            markers = dataclasses.replace(markers, second_segment=0)
        pieces = tokenizer_json.pieces(spec["model"])
        markers = dataclasses.replace(
            markers, unk=tokenizer_json.unknown(spec["model"]) or markers.unk
        )

        if tokenizer_json.is_wordpiece(spec["model"]):
            pieces, added = self._with_added(self._word_pieces(pieces, origin), spec, markers)
            vocabulary = Vocabulary(pieces, markers, added)
            return Tokenizer(
                vocabulary.checked(origin), *self._word_rules(spec, vocabulary, origin)
            )
        pieces, added = self._with_added(pieces, spec, markers)
        config = self.config | {"tokenizer_class": self.name}
        files = {name: storage.read_bytes(path) for name, path in paths.items()}
        return tokenizer_json.subwords(spec, pieces, markers, added, files, config, origin)

    def _json(self, name: str) -> JsonObject:
        return storage.read_json(os.path.join(self.folder, name)) if name in self.names else {}

    def _paths(self) -> dict[str, str]:
        """The class's own files, also under the names that Google and keras-nlp give them."""
        paths: dict[str, str] = {}
        for name in CLASSES[self.name].files:
            ending = os.path.splitext(name)[1]
            candidates = [name, _OTHER_NAMES[ending]]
            if ending == ".model":
                candidates += [other for other in self.names if other.endswith(".model")]
            found = [other for other in candidates if other in self.names]
            # --vocab_file stands for the class's first file, if both are text or neither is.
            is_first = not paths
            is_text = ending == ".txt"
            if is_first and self.vocab_file and self.vocab_file.endswith(".txt") == is_text:
                paths[name] = self.vocab_file
            elif found:
                paths[name] = os.path.join(self.folder, found[0])
            else:
                return {}
        return paths

    def _markers(self) -> Markers:
        markers = CLASSES[self.name].markers
        given = {role: self.config.get(f"{role}_token") for role in markers.names}
        names: JsonObject = {role: _content(token) for role, token in given.items() if token}
        return dataclasses.replace(markers, **names)

    def _word_pieces(self, pieces: list[str], origin: str) -> list[str]:
        if self.vocab_file:
            return read_pieces(self.vocab_file)
        if not origin.endswith(SPEC) or VOCABULARY not in self.names:
            return pieces
        path = os.path.join(self.folder, VOCABULARY)
        lines = read_pieces(path)
        pairs = zip(pieces, lines, strict=False)
        differ = any(piece and piece.strip() != line.strip() for piece, line in pairs)
        if len(lines) < len(pieces) or differ:
            raise UnsupportedTokenizer(
                f"{path} and {SPEC} beside it hold different tokens. transformers reads {SPEC}: "
                f"remove {VOCABULARY} to do the same, or name it in --vocab_file."
            )
        return lines[: len(pieces)]

    def _word_rules(
        self, spec: JsonObject, vocabulary: Vocabulary, origin: str
    ) -> tuple[bool, WordRules]:
        stated = found = tokenizer_json.word_settings(spec, origin)
        if self.name != GENERIC:  # The class overrules tokenizer.json, even with its defaults.
            defaults = {"strip_accents": None, "tokenize_chinese_chars": True}
            defaults["do_lower_case"] = not vocabulary.is_cased
            found = {name: self.config.get(name, value) for name, value in defaults.items()}
            if vocabulary.is_cased and self.is_from_transformers and not self.states_casing:
                logging.warning(
                    "%s does not give do_lower_case. Its vocabulary has capitals, so case is kept, "
                    "though transformers would lower-case.",
                    self.folder,
                )
        for name, value in stated.items():
            if found[name] != value:
                logging.warning("%s says %s=%s, but %s is used.", origin, name, value, found[name])
        limit = spec["model"].get("max_input_chars_per_word", 100)
        rules = WordRules(
            strip_accents=found["strip_accents"],
            split_chinese=bool(found["tokenize_chinese_chars"]),
            max_word_length=limit,
            like_transformers=True,
        )
        return bool(found["do_lower_case"]), rules

    def _with_added(
        self, pieces: list[str], spec: JsonObject, markers: Markers
    ) -> tuple[list[str], list[AddedToken]]:
        """The vocabulary with any markers that were added, and the tokens to look for in a text."""
        config: JsonObject = dict(zip(_ROLES, CLASSES[self.name].ends, strict=False)) | self.config
        names = {f"{role}_token": name for role, name in markers.names.items()}
        roles = [_content(config.get(role) or names.get(role, "")) for role in _ROLES]
        roles = [*filter(None, roles), *markers.names.values()]
        extras: list[Any] = []
        for key in _EXTRAS:
            group = config.get(key) or []
            extras += group.values() if isinstance(group, dict) else group

        tokens = self._listed_tokens(spec, special={*roles, *map(_content, extras)})
        known = {piece: number for number, piece in enumerate(pieces)}
        # A special token that no file lists gets its id from the vocabulary, or else the next one.
        for token in [*roles, *extras]:
            content = _content(token)
            if content in tokens:
                continue
            next_id = max(len(pieces), *(other["id"] + 1 for other in tokens.values()), 0)
            if content in known or content not in roles or self._has_row(next_id):
                unlisted = token if isinstance(token, dict) else {"content": token}
                tokens[content] = unlisted | {"id": known.get(content, next_id), "special": True}

        others = [token for content, token in tokens.items() if content not in roles]
        added = [self._added(token) for token in others]
        split = [token["content"] for token in others if token.get("special")]
        if split and config.get("split_special_tokens"):
            remedy = "Set it to false to keep them whole."
            raise unsupported(self.origin, "split_special_tokens for", split, remedy)
        every = [AddedToken(content, token["id"]) for content, token in tokens.items()]
        size = max(len(pieces), *(tokens[role]["id"] + 1 for role in roles if role in tokens), 0)
        return Vocabulary(pieces, markers, every).pieces[:size], added

    def _listed_tokens(self, spec: JsonObject, special: set[str]) -> dict[str, JsonObject]:
        """The added tokens of all three files, by their text. The newer file wins."""
        older = self._json(_ADDED)
        listed = []
        if "added_tokens_decoder" not in self.config:
            for content, number in older.items():
                listed.append({"content": content, "id": number, "special": content in special})
        listed += spec.get("added_tokens", [])
        for number, token in self.config.get("added_tokens_decoder", {}).items():
            listed.append(token | {"id": int(number)})
        return {token["content"]: token for token in listed}

    def _has_row(self, number: int) -> bool:
        """Whether the model has a row for the id that transformers gives a missing marker."""
        model = self._json("config.json")
        if "vocab_size" in model:
            return number < model["vocab_size"]
        return CLASSES[self.name].files != (VOCABULARY,)  # A vocab.txt lists every row.

    def _added(self, token: Mapping[str, Any]) -> AddedToken:
        if token.get("single_word"):
            remedy = "Set it to false to find the token inside words too."
            raise unsupported(self.folder, "single_word for the token", token["content"], remedy)
        normalized = token.get("normalized", not token.get("special"))
        return AddedToken(
            token["content"],
            token["id"],
            normalized,
            lstrip=bool(token.get("lstrip")),
            rstrip=bool(token.get("rstrip")),
        )


def _content(token: str | Mapping[str, Any]) -> str:
    return token if isinstance(token, str) else token["content"]


def write(folder: str, tokenizer: Tokenizer, model_max_length: int | None = None) -> None:
    vocabulary = tokenizer.vocabulary
    rules = tokenizer.rules
    markers = vocabulary.markers
    names = {f"{role}_token": name for role, name in markers.names.items()}
    tokens = [
        AddedToken(name, vocabulary.ids[name], lstrip=name == markers.mask)
        for name in names.values()
        if name in vocabulary.ids
    ]
    listed = {
        token.id: token._asdict() | {"single_word": False, "special": not token.normalized}
        for token in sorted([*tokens, *vocabulary.added], key=lambda token: token.id)
    }
    if isinstance(rules, SubwordRules):
        config = dict(rules.config)
        files = rules.files
    else:
        assert isinstance(rules, WordRules)
        vocabulary.write(os.path.join(folder, VOCABULARY))
        config = {
            "tokenizer_class": "MPNetTokenizer" if markers.separators == 2 else "BertTokenizer",
            "do_lower_case": tokenizer.do_lower_case,
            "strip_accents": tokenizer.splitter.strips_accents,
            "tokenize_chinese_chars": rules.split_chinese,
        }
        spec = tokenizer_json.describe_wordpiece(vocabulary, config, rules.max_word_length)
        files = {SPEC: json.dumps(spec | {"added_tokens": list(listed.values())}).encode()}
    for name, data in files.items():
        with storage.writing(os.path.join(folder, name)) as file:
            file.write(data)
    # Which inputs a class gives by default depends on the version of transformers.
    segments = ["token_type_ids"] if markers.second_segment else []
    config["model_input_names"] = ["input_ids", *segments, "attention_mask"]
    config |= {role: name if name in vocabulary.ids else None for role, name in names.items()}
    config["added_tokens_decoder"] = {
        number: {name: value for name, value in token.items() if name != "id"}
        for number, token in listed.items()
    }
    if model_max_length:
        config["model_max_length"] = model_max_length
    storage.write_text(os.path.join(folder, CONFIG), json.dumps(config, indent=2) + "\n")
