"""The model folder: a Google release folder plus one versioned file, `bert_tf.json`."""

import dataclasses
import os
import pkgutil

from bert_tf.checkpoints import config_files, resize_embeddings
from bert_tf.checkpoints.config_files import CONFIG
from bert_tf.checkpoints.huggingface.download import commit_of
from bert_tf.checkpoints.locate import Location, locate
from bert_tf.checkpoints.metadata import Metadata
from bert_tf.checkpoints.options import ModelOptions
from bert_tf.checkpoints.saved_weights import FormatContents, SavedWeights
from bert_tf.checkpoints.tokenizers import stored_tokenizers
from bert_tf.checkpoints.tokenizers.tokenizer_classes import VOCABULARY
from bert_tf.checkpoints.tokenizers.tokenizer_json import UnsupportedTokenizer
from bert_tf.errors import UserError
from bert_tf.model.config import BertConfig
from bert_tf.model.names import POOLER
from bert_tf.text.tokenizer import Tokenizer


def open_weights(options: ModelOptions, fallback: SavedWeights | None = None) -> SavedWeights:
    """Opens `init_checkpoint`. Its own files overrule `fallback`, and flags overrule both."""
    if options.init_checkpoint:
        weights = _read(locate(options.init_checkpoint), options, fallback)
        return resize_embeddings.with_added_tokens(weights)
    if not options.bert_config_file:
        raise UserError(
            "Give --init_checkpoint, such as uncased_L-12_H-768_A-12; or --bert_config_file to "
            "start from random weights."
        )
    config = config_files.read(options.bert_config_file)
    tokenizer = stored_tokenizers.read(None, Metadata(), options, family=config.family)
    _check_vocabulary_fits(tokenizer, config, options)
    weights = SavedWeights("A new model", config, {}, tokenizer, Metadata())
    return resize_embeddings.with_added_tokens(weights)


def open_tokenizer(options: ModelOptions) -> Tokenizer:
    """The tokenizer of a model, or of a vocabulary alone."""
    if options.init_checkpoint:
        return open_weights(options).require_tokenizer()
    stored = Metadata.read(os.path.dirname(options.vocab_file)) if options.vocab_file else None
    tokenizer = stored_tokenizers.read(None, stored or Metadata(), options)
    if tokenizer:
        return tokenizer
    raise UserError("Give --vocab_file, or --init_checkpoint to use a model's vocabulary.")


def write_metadata(folder: str, weights: SavedWeights, metadata: Metadata) -> None:
    """Writes everything in a model folder but its checkpoints."""
    weights.config.write(os.path.join(folder, CONFIG))
    if weights.tokenizer:
        metadata = stored_tokenizers.write(folder, weights.tokenizer, metadata)
    metadata.write(folder, weights.config)


def write_release(folder: str, weights: SavedWeights) -> None:
    """A model folder with one checkpoint, named as in Google's releases."""
    from bert_tf.checkpoints.tf1 import bundle  # It loads TensorFlow.

    bundle.write(os.path.join(folder, "bert_model.ckpt"), weights.tensors)
    write_metadata(folder, weights, weights.metadata)


# Each reader is imported when it is needed, since most load TensorFlow or keras-nlp.
FORMATS = {
    "checkpoint": "tf1.reading:read_checkpoint",
    "graph": "tf1.reading:read_graph",
    "huggingface": "huggingface.reading:read",
    "adapter": "huggingface.adapters:read",
    "h5": "tf2.reading:read_h5",
    "keras_nlp": "keras_nlp.reading:read",
}


def _read(location: Location, options: ModelOptions, fallback: SavedWeights | None) -> SavedWeights:
    origin = location.prefix or str(options.init_checkpoint)
    read = pkgutil.resolve_name(f"bert_tf.checkpoints.{FORMATS[location.format]}")
    contents: FormatContents = read(location)
    tensors = contents.tensors
    metadata = contents.metadata
    if not tensors:
        raise UserError(f"{origin} holds no weights. Copy or download it again.")
    if not any(name.startswith(POOLER) for name in tensors):
        metadata = dataclasses.replace(metadata, has_pooler=False)

    path = options.bert_config_file or contents.config_file
    config = config_files.read(path, location) if path else None
    if config is None and fallback:
        config = fallback.config
    config = contents.config(config, origin)

    options = dataclasses.replace(options, vocab_file=options.vocab_file or contents.vocab_file)
    tokenizer = None
    refusal = None
    try:
        tokenizer = stored_tokenizers.read(
            contents.tokenizer_folder or location.folder,
            metadata,
            options,
            fallback.tokenizer if fallback else None,
            is_release=location.is_release,
            family=config.family,
        )
    except UnsupportedTokenizer as error:  # The encoder, and training on records, need none.
        refusal = str(error)
    if contents.task:
        metadata = dataclasses.replace(metadata, task=contents.task(config, tokenizer))
    _check_vocabulary_fits(tokenizer, config, options)
    return SavedWeights(
        origin,
        config,
        tensors,
        tokenizer,
        metadata,
        contents.head_change,
        refusal,
        folder=location.folder if location.prefix else None,
        trained_length=contents.trained_length,
        revision=commit_of(location.folder),
    )


def _check_vocabulary_fits(
    tokenizer: Tokenizer | None, config: BertConfig, options: ModelOptions
) -> None:
    size = tokenizer.vocabulary.own_size if tokenizer else 0
    if size > config.vocab_size:
        raise UserError(
            f"{options.vocab_file or VOCABULARY} has {size:,} tokens, but the model's "
            f"vocab_size is {config.vocab_size:,}. Add words with `bert-tf build_vocab "
            "--init_checkpoint=MODEL --words_file=WORDS`, which grows the embedding table."
        )
