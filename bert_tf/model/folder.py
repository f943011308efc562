"""The model folder: a Google release folder plus one versioned file, `bert_tf.json`."""

import dataclasses
import json
import os
from typing import Any

from absl import logging

from bert_tf import storage
from bert_tf.errors import UserError
from bert_tf.model import checkpoint, huggingface
from bert_tf.model.config import BertConfig, read_json
from bert_tf.model.encoder import Encoder
from bert_tf.model.locate import Location, locate
from bert_tf.model.names import FINAL_NORM, POOLER, encoder_weights, telling_shapes
from bert_tf.model.options import ModelOptions
from bert_tf.model.sentence_models import describe_pooling
from bert_tf.text.tokenizer import Tokenizer
from bert_tf.text.vocabulary import Vocabulary

FORMAT_VERSION = 1
NOTES, CONFIG, VOCABULARY = "bert_tf.json", "bert_config.json", "vocab.txt"


@dataclasses.dataclass(frozen=True)
class Source:
    """A stored model, whoever wrote it."""

    origin: str  # What messages call it.
    config: BertConfig
    tensors: checkpoint.Tensors  # Under the original's names. Empty for random weights.
    tokenizer: Tokenizer | None
    notes: dict[str, Any]  # What `bert_tf.json` says, or as much of it as can be known.

    @property
    def step(self) -> int:
        return int(self.tensors["global_step"]) if "global_step" in self.tensors else 0

    def require_tokenizer(self) -> Tokenizer:
        if self.tokenizer is None:
            raise UserError(f"{self.origin} has no {VOCABULARY} beside it. Give --vocab_file.")
        return self.tokenizer

    def build_encoder(self, **layer: Any) -> Encoder:
        """The encoder with all of its stored weights. `layer` goes to `Encoder`."""
        if not self.tensors:
            logging.warning("There is no --init_checkpoint: all weights start random.")
            return Encoder(self.config, **layer)
        # A config far larger than its checkpoint must fail before it takes the memory.
        list(checkpoint.fitting(telling_shapes(self.config), self.tensors, self.origin))
        encoder = Encoder(self.config, **layer)
        casing = f" (do_lower_case={self.tokenizer.do_lower_case})" if self.tokenizer else ""
        logging.info("Loading %s%s", self.origin, casing)
        weights = encoder_weights(encoder)
        if self.notes.get("has_pooler") is False:
            logging.warning("%s has no pooler, so that layer starts untrained.", self.origin)
            weights = {name: w for name, w in weights.items() if not name.startswith(POOLER)}
        checkpoint.restore(weights, self.tensors, self.origin)
        layers = self.config.num_hidden_layers
        if f"bert/encoder/layer_{layers}/output/dense/bias" in self.tensors:
            logging.warning("The config keeps only the first %d layers of %s.", layers, self.origin)
        return encoder


def open_source(options: ModelOptions, fallback: Source | None = None) -> Source:
    """Opens `init_checkpoint`. Its own files overrule `fallback`, and flags overrule both."""
    if options.init_checkpoint:
        return _read(locate(options.init_checkpoint), options, fallback)
    if not options.bert_config_file:
        raise UserError(
            "Give --init_checkpoint, such as uncased_L-12_H-768_A-12; or --bert_config_file to "
            "start from random weights."
        )
    config = _read_config(options.bert_config_file)
    vocabulary = Vocabulary.read(options.vocab_file) if options.vocab_file else None
    return Source("A new model", config, {}, _tokenizer(vocabulary, config, None, options), {})


def open_tokenizer(options: ModelOptions) -> Tokenizer:
    """The tokenizer of a model, or of a vocabulary alone."""
    if options.init_checkpoint:
        return open_source(options).require_tokenizer()
    if not options.vocab_file:
        raise UserError("Give --vocab_file, or --init_checkpoint to use a model's vocabulary.")
    vocabulary = Vocabulary.read(options.vocab_file)
    stored = read_notes(os.path.dirname(options.vocab_file)).get("do_lower_case")
    return Tokenizer(vocabulary, _choose_casing(vocabulary, stored, options))


def describe(folder: str, source: Source, notes: dict[str, Any]) -> None:
    """Writes everything in a model folder but its weights."""
    source.config.write(os.path.join(folder, CONFIG))
    notes = {"format_version": FORMAT_VERSION, **notes}
    if source.tokenizer:
        source.tokenizer.vocabulary.write(os.path.join(folder, VOCABULARY))
        notes["do_lower_case"] = source.tokenizer.do_lower_case
    text = json.dumps(notes, indent=2, ensure_ascii=False)
    storage.write_text(os.path.join(folder, NOTES), text + "\n")


def read_notes(folder: str) -> dict[str, Any]:
    path = os.path.join(folder, NOTES)
    if not storage.exists(path):
        return {}
    notes = read_json(path)
    if notes.get("format_version") != FORMAT_VERSION:
        raise UserError(
            f"{path} has format version {notes.get('format_version')}, and this bert-tf reads "
            f"version {FORMAT_VERSION}. Upgrade bert-tf."
        )
    return notes


def _read(location: Location, options: ModelOptions, fallback: Source | None) -> Source:
    def beside(name: str) -> str | None:
        path = os.path.join(location.folder, name)
        return path if storage.exists(path) else None

    origin = location.prefix or str(options.init_checkpoint)
    config_file = options.bert_config_file or beside(CONFIG) or beside("config.json")
    if config_file:
        config = _read_config(config_file, location)
    elif fallback:
        config = fallback.config
    else:
        raise UserError(f"{origin} has no {CONFIG} beside it. Give --bert_config_file.")

    tensors: checkpoint.Tensors
    if location.prefix:
        tensors, notes = checkpoint.Checkpoint(location.prefix), read_notes(location.folder)
    else:
        tensors = huggingface.Weights(location.folder)
        values = read_json(path) if (path := beside("config.json")) else {}
        notes = {
            "task": huggingface.describe_head(values, tensors) or describe_pooling(location.folder)
        }
        notes["has_pooler"] = f"{POOLER}/kernel" in tensors

    if not tensors:
        raise UserError(f"{origin} holds no weights. Copy or download it again.")
    if f"{FINAL_NORM}/gamma" in tensors:  # Whichever config is given, the weights show it.
        config = dataclasses.replace(config, pre_layer_norm=True)

    vocab_file = options.vocab_file or beside(VOCABULARY)
    vocabulary = (
        Vocabulary.read(vocab_file) if vocab_file else huggingface.read_vocabulary(location.folder)
    )
    casing = notes.get("do_lower_case")
    if casing is None and huggingface.stated_casing(location.folder):
        casing = True  # Its "false" proves nothing: the Chinese release has that, wrongly.
    if vocabulary is None and fallback and fallback.tokenizer:
        vocabulary, casing = fallback.tokenizer.vocabulary, fallback.tokenizer.do_lower_case
    return Source(origin, config, tensors, _tokenizer(vocabulary, config, casing, options), notes)


def _read_config(path: str, location: Location | None = None) -> BertConfig:
    values = read_json(path)
    in_hub_folder = location and location.prefix is None and path.endswith("/config.json")
    if "model_type" in values or in_hub_folder:
        return huggingface.to_config(values, path, bool(location and location.is_release))
    return BertConfig.from_dict(values, path)


def _choose_casing(vocabulary: Vocabulary, stored: bool | None, options: ModelOptions) -> bool:
    """Lower-cases as the model was trained: as stored, or else as its vocabulary shows."""
    needed = not vocabulary.is_cased if stored is None else stored
    if options.do_lower_case in (None, needed):
        return needed
    if not options.override_casing:
        reason = "stored with the model"
        if stored is None:
            reason = f"its vocabulary has {'no capitals' if needed else 'capitals'}"
        raise UserError(
            f"--do_lower_case={options.do_lower_case} contradicts the model, which needs {needed} "
            f"({reason}). Drop the flag, or add --override_casing if you mean it."
        )
    return not needed


def _tokenizer(
    vocabulary: Vocabulary | None, config: BertConfig, casing: bool | None, options: ModelOptions
) -> Tokenizer | None:
    if vocabulary is None:
        return None
    if len(vocabulary) > config.vocab_size:
        raise UserError(
            f"{options.vocab_file or VOCABULARY} has {len(vocabulary):,} pieces, but the model's "
            f"vocab_size is {config.vocab_size:,}. Add words with `bert-tf build_vocab "
            "--init_checkpoint=MODEL --words_file=WORDS`, which grows the embedding table."
        )
    return Tokenizer(vocabulary, _choose_casing(vocabulary, casing, options))
