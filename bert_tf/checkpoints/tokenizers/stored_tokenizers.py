"""Finds the tokenizer that a model was trained with, checks the flags against it, and stores it."""

import dataclasses
import hashlib
import os
from typing import Any

from absl import logging

from bert_tf import storage
from bert_tf.checkpoints.locate import checkpoints_in
from bert_tf.checkpoints.metadata import METADATA, Metadata
from bert_tf.checkpoints.options import ModelOptions
from bert_tf.checkpoints.tokenizers import huggingface_files
from bert_tf.checkpoints.tokenizers.huggingface_files import HuggingFaceTokenizerFiles
from bert_tf.checkpoints.tokenizers.tokenizer_classes import VOCABULARY
from bert_tf.errors import UserError
from bert_tf.text.subwords import SubwordRules
from bert_tf.text.tokenizer import Tokenizer
from bert_tf.text.vocabulary import KEEPS_ACCENTS, AddedToken, Markers, Vocabulary, read_pieces
from bert_tf.text.wordpiece import WordRules

_CHINESE_RELEASE = "22cc7b05d1c6bb91"  # The digest of the vocabulary of Google's Chinese BERT.
_STORED = "stored with the model"
_AS_GOOGLE = {"like_transformers": False}  # Marks an export that splits as Google's BERT code does.


def read(
    folder: str | None,
    metadata: Metadata,
    options: ModelOptions,
    fallback: Tokenizer | None = None,
    *,
    is_release: bool = False,
    family: str | None = None,
) -> Tokenizer | None:
    """The folder's own files overrule `fallback`, and flags overrule both.

    `is_release`: the model was named as one of Google's. `family` is its `model_type`, which
    matters only if the folder has no config.json.
    """
    try:
        if metadata.do_lower_case is not None:
            found = _stored(folder, metadata, options.vocab_file)
            is_stated = True
        elif folder is None or is_release:
            found = _plain(folder, options.vocab_file)
            is_stated = False
        else:
            found, is_stated = _from_elsewhere(folder, options, family)
    except UserError:
        raise
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise UserError(
            f"The tokenizer's files in {folder} are damaged ({error!r:.80}). Copy them again."
        ) from None
    if found is None and fallback:
        found = fallback
        is_stated = True
    if found is None:
        return None
    _check_was_read(options.vocab_file, found)
    if is_release and _is_chinese_release(found):
        _announce_lower_casing()
    return _with_special_tokens(_with_casing(found, is_stated, options), options.special_tokens)


def write(folder: str, tokenizer: Tokenizer, metadata: Metadata) -> Metadata:
    """Writes the tokenizer's files. Returns the metadata, with the tokenizer's settings."""
    if isinstance(tokenizer.rules, SubwordRules):
        huggingface_files.write(folder, tokenizer)
    else:
        tokenizer.vocabulary.write(os.path.join(folder, VOCABULARY))
    return with_settings(metadata, tokenizer)


def beyond_hugging_face(tokenizer: Tokenizer) -> dict[str, Any] | None:
    """The settings that a Hugging Face folder has no place for, as `Metadata.tokenizer`."""
    rules = tokenizer.rules
    splits_as_google = isinstance(rules, WordRules) and not rules.like_transformers
    return _AS_GOOGLE if splits_as_google else None


def with_settings(metadata: Metadata, tokenizer: Tokenizer) -> Metadata:
    settings = _settings(tokenizer) or None
    return dataclasses.replace(metadata, do_lower_case=tokenizer.do_lower_case, tokenizer=settings)


def identity(tokenizer: Tokenizer) -> dict[str, Any]:
    """What two tokenizers must share to give the same ids, by the names that messages use."""
    return {
        VOCABULARY: _digest(tokenizer.vocabulary),
        "do_lower_case": tokenizer.do_lower_case,
        "strip_accents": tokenizer.splitter.strips_accents,
        "special_tokens": [token.content for token in tokenizer.vocabulary.added],
        "tokenizer settings": _settings(tokenizer),
    }


def _settings(tokenizer: Tokenizer) -> dict[str, Any]:
    """The settings that differ from those of Google's BERT code."""

    def changed(settings: Any) -> dict[str, Any]:
        defaults = vars(type(settings)())
        return {name: value for name, value in vars(settings).items() if value != defaults[name]}

    vocabulary = tokenizer.vocabulary
    rules = tokenizer.rules
    settings: dict[str, Any] = {"added_tokens": [token._asdict() for token in vocabulary.added]}
    if isinstance(rules, SubwordRules):
        settings["files"] = [huggingface_files.CONFIG, *rules.files]
    else:
        settings |= changed(rules) | {"markers": changed(vocabulary.markers)}
        if settings.get("strip_accents") == tokenizer.do_lower_case:
            del settings["strip_accents"]
    return {name: value for name, value in settings.items() if value not in ([], {})}


def _stored(folder: str | None, metadata: Metadata, vocab_file: str | None) -> Tokenizer | None:
    settings = dict(metadata.tokenizer or {})
    added = [AddedToken(**token) for token in settings.pop("added_tokens", ())]
    files = settings.pop("files", None)
    if files:
        folder = folder or os.path.dirname(vocab_file or "") or "."
        missing = [name for name in files if not storage.exists(os.path.join(folder, name))]
        if missing:
            raise UserError(
                f"{folder} lacks {missing[0]}, which its {METADATA} names. Copy it too."
            )
        found = HuggingFaceTokenizerFiles(folder, None, None).tokenizer()
        return found and found.with_vocabulary(found.vocabulary.with_added(added))
    path = _vocabulary_path(folder, vocab_file)
    if not path:
        return None
    vocabulary = Vocabulary(read_pieces(path), Markers(**settings.pop("markers", {})), added)
    return Tokenizer(vocabulary.checked(path), bool(metadata.do_lower_case), WordRules(**settings))


def _check_was_read(vocab_file: str | None, tokenizer: Tokenizer) -> None:
    """Refuses a --vocab_file that was ignored: BPE and SentencePiece read the model's own files."""
    rules = tokenizer.rules
    if not (vocab_file and isinstance(rules, SubwordRules)):
        return
    if storage.read_bytes(vocab_file) not in rules.files.values():
        raise UserError(
            f"--vocab_file={vocab_file} cannot replace the model's own "
            f"{' and '.join(rules.files)}. Drop it."
        )


def _vocabulary_path(folder: str | None, vocab_file: str | None) -> str | None:
    path = os.path.join(folder or "", VOCABULARY)
    return vocab_file or (path if folder is not None and storage.exists(path) else None)


def _plain(folder: str | None, vocab_file: str | None) -> Tokenizer | None:
    """Google's tokenizer, with the casing that the vocabulary shows."""
    path = _vocabulary_path(folder, vocab_file)
    if not path:
        return None
    vocabulary = Vocabulary.read(path)
    rules = WordRules(strip_accents=False if KEEPS_ACCENTS in vocabulary.ids else None)
    return Tokenizer(vocabulary, not vocabulary.is_cased, rules)


def _from_elsewhere(
    folder: str, options: ModelOptions, family: str | None
) -> tuple[Tokenizer | None, bool]:
    """The tokenizer, and whether the files state its casing."""
    files = HuggingFaceTokenizerFiles(folder, family, options.vocab_file)
    files.check(options.special_tokens is not None)
    found = files.tokenizer()
    if not found or not isinstance(found.rules, WordRules):
        return found, True
    rules = found.rules
    if not files.is_from_transformers or checkpoints_in(folder):  # Google's BERT code trained it.
        rules = WordRules(rules.strip_accents, rules.split_chinese)
    elif (Metadata.read(folder) or Metadata()).tokenizer == _AS_GOOGLE:
        rules = dataclasses.replace(rules, like_transformers=False)
    lower = found.do_lower_case
    if not lower and rules.strip_accents is None and _is_chinese_release(found):
        _announce_lower_casing()
        lower = True
    return Tokenizer(found.vocabulary, lower, rules), files.states_casing


def _is_chinese_release(tokenizer: Tokenizer) -> bool:
    return _digest(tokenizer.vocabulary) == _CHINESE_RELEASE


def _announce_lower_casing() -> None:
    logging.warning(
        "Google's Chinese release was trained on lower-cased text, so that is the default here, "
        "though its Hugging Face copy says otherwise. For a model that was fine-tuned in "
        "transformers without it, give --do_lower_case=false --override_casing."
    )


def _digest(vocabulary: Vocabulary) -> str:
    pieces = "\n".join(piece.strip() for piece in vocabulary.pieces[: vocabulary.own_size])
    return hashlib.sha256(pieces.encode()).hexdigest()[:16]


def _with_casing(tokenizer: Tokenizer, is_stated: bool, options: ModelOptions) -> Tokenizer:
    """Lower-cases and strips accents as the model was trained, unless the user insists."""
    lower = tokenizer.do_lower_case
    rules = tokenizer.rules
    shown = f"its vocabulary has {'no capitals' if lower else 'capitals'}"
    checks = {"do_lower_case": (lower, _STORED if is_stated else shown)}
    if is_stated:  # A vocabulary alone does not show whether accents were stripped.
        checks["strip_accents"] = (tokenizer.splitter.strips_accents, _STORED)
    may_override = isinstance(rules, WordRules)
    for name, (needed, reason) in checks.items():
        contradicts = getattr(options, name) not in (None, needed)
        if contradicts and not (may_override and options.override_casing):
            other_remedy = ", or add --override_casing if you mean it" if may_override else ""
            raise UserError(
                f"--{name}={not needed} contradicts the model, which needs {needed} ({reason}). "
                f"Drop the flag{other_remedy}."
            )
    if not isinstance(rules, WordRules):
        return tokenizer
    if options.strip_accents is not None:
        rules = dataclasses.replace(rules, strip_accents=options.strip_accents)
    lower = lower if options.do_lower_case is None else options.do_lower_case
    return Tokenizer(tokenizer.vocabulary, lower, rules)


def _with_special_tokens(tokenizer: Tokenizer, names: list[str] | None) -> Tokenizer:
    """New ones get the next ids in sorted order, so that every command gives them the same."""
    vocabulary = tokenizer.vocabulary
    markers = vocabulary.markers
    added = list(vocabulary.added)
    next_id = len(vocabulary)
    for name in sorted(set(names or ()) - {token.content for token in added}):
        if name in (markers.cls, markers.mask, markers.pad):
            raise UserError(f"--special_tokens cannot have {name}, which the model reserves.")
        added.append(AddedToken(name, vocabulary.ids.get(name, next_id)))
        if name not in vocabulary.ids:
            next_id += 1
    return tokenizer.with_vocabulary(vocabulary.with_added(added)) if names else tokenizer
