"""The model folder: a Google release folder plus one versioned file, `bert_tf.json`."""

import contextlib
import dataclasses
import functools
import os
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from absl import logging

from bert_tf import storage
from bert_tf.checkpoints import resize_embeddings
from bert_tf.checkpoints.fingerprints import digest, digest_of_one_tensor
from bert_tf.checkpoints.huggingface import config_json, model_folder
from bert_tf.checkpoints.locate import Location, locate
from bert_tf.checkpoints.metadata import Metadata
from bert_tf.checkpoints.options import ModelOptions
from bert_tf.checkpoints.tf1 import bundle, graphs, heads, relatives
from bert_tf.checkpoints.tokenizers import stored_tokenizers
from bert_tf.checkpoints.tokenizers.stored_tokenizers import VOCABULARY
from bert_tf.checkpoints.tokenizers.tokenizer_json import UnsupportedTokenizer
from bert_tf.errors import UserError
from bert_tf.model.config import BertConfig
from bert_tf.model.encoder import Encoder
from bert_tf.model.names import FINAL_NORM, POOLER, encoder_weights, telling_shapes
from bert_tf.text.tokenizer import Tokenizer

CONFIG = "bert_config.json"


@dataclasses.dataclass(frozen=True)
class SavedWeights:
    """A stored model, whoever wrote it."""

    origin: str  # What messages call it.
    config: BertConfig
    tensors: bundle.Tensors  # Under the original's names. Empty for random weights.
    tokenizer: Tokenizer | None
    metadata: Metadata
    head_change: str | None = None  # What its graph shows the head to do, and ours does not.
    tokenizer_refusal: str | None = None  # Why it has no tokenizer, though it has files for one.
    folder: str | None = None  # Of a checkpoint.
    trained_length: int | None = None  # Of a model of Google's code, by its graph or its records.
    stored_tensors: bundle.Tensors | None = None  # As in its files, if flags have added tokens.

    @functools.cached_property
    def fingerprint(self) -> str | None:
        """Of every stored weight, since LoRA and frozen layers leave most of them as they were."""
        tensors = self.stored_tensors or self.tensors
        names = sorted(set(bundle.without_slots(tensors)) - {"global_step"})
        return digest(tensors[name] for name in names) if names else None

    def fingerprint_like(self, recorded: str | None) -> str | None:
        """To compare with one that a run has recorded, which may be of the earlier kind."""
        return recorded if recorded == digest_of_one_tensor(self.tensors) else self.fingerprint

    @property
    def step(self) -> int:
        return int(self.tensors["global_step"]) if "global_step" in self.tensors else 0

    @property
    def unknown_head(self) -> list[str]:
        """The weights outside the encoder that belong to no head of ours."""
        return heads.unused(self.tensors, {n for n in self.tensors if n.startswith("bert/")})

    def require_tokenizer(self) -> Tokenizer:
        if self.tokenizer is None:
            missing = f"{self.origin} has no {VOCABULARY} beside it. Give --vocab_file."
            raise UserError(self.tokenizer_refusal or missing)
        return self.tokenizer

    def check_supported(self, other_remedy: str = "") -> None:
        """Refuses a model from elsewhere whose own answers we would compute wrongly."""
        if reason := model_folder.refusal(self.metadata.task):
            raise UserError(
                f"bert-tf cannot give the answers of {self.origin}: {reason}. Name it as "
                f"--init_checkpoint with --do_train, to train a new head.{other_remedy}"
            )

    def build_encoder(self, **layer: Any) -> Encoder:
        """The encoder with all of its stored weights. `layer` goes to `Encoder`."""
        if not self.tensors:
            logging.warning("There is no --init_checkpoint: all weights start random.")
            return Encoder(self.config, **layer)
        # A config far larger than its checkpoint must fail before it takes the memory.
        list(bundle.fitting(telling_shapes(self.config), self.tensors, self.origin))
        encoder = Encoder(self.config, **layer)
        casing = f" (do_lower_case={self.tokenizer.do_lower_case})" if self.tokenizer else ""
        logging.info("Loading %s%s", self.origin, casing)
        weights = encoder_weights(encoder)
        if self.metadata.has_pooler is False:
            say = logging.warning if self.config.family == "bert" else logging.info  # Few have one.
            say("%s has no pooler, so that layer starts untrained.", self.origin)
            weights = {name: w for name, w in weights.items() if not name.startswith(POOLER)}
        bundle.restore(weights, self.tensors, self.origin)
        layers = self.config.num_hidden_layers
        if f"bert/encoder/layer_{layers}/output/dense/bias" in self.tensors:
            logging.warning("The config keeps only the first %d layers of %s.", layers, self.origin)
        return encoder

    def check_unused(self, used: Collection[str], trains: bool) -> None:
        """Lists the weights that a model of these names leaves out, which may change its answers.

        Training makes up for them. Vectors and masked words depend only on the layers in use.
        """
        unused, layers = heads.unused(self.tensors, used), self.config.num_hidden_layers
        has_head = any(name.startswith(("output_", "head/", "cls/squad/")) for name in used)
        if not has_head:
            cut = tuple(f"bert/encoder/layer_{n}/" for n in range(layers, layers + len(unused)))
            unused = [name for name in unused if not name.startswith(cut)]
        found = [f"it has weights that bert-tf does not use: {bundle.listed(unused)}"] * bool(
            unused
        )
        found += [self.head_change] if self.head_change and has_head else []
        if not trains and found and (has_head or any(n.startswith("bert/") for n in unused)):
            raise UserError(
                f"{self.origin} would give other answers here than where it was trained: "
                f"{'; '.join(found)}. Check the config. If the network or its head was changed, "
                "name it as --init_checkpoint with --do_train, to train a head that bert-tf has."
            )
        if found:
            logging.warning("%s: %s.", self.origin, "; ".join(found))


def open_weights(options: ModelOptions, fallback: SavedWeights | None = None) -> SavedWeights:
    """Opens `init_checkpoint`. Its own files overrule `fallback`, and flags overrule both."""
    if options.init_checkpoint:
        return resize_embeddings.with_added_tokens(
            _read(locate(options.init_checkpoint), options, fallback)
        )
    if not options.bert_config_file:
        raise UserError(
            "Give --init_checkpoint, such as uncased_L-12_H-768_A-12; or --bert_config_file to "
            "start from random weights."
        )
    config = _read_config(options.bert_config_file)
    tokenizer = _fitting(
        stored_tokenizers.read(None, Metadata(), options, family=config.family), config, options
    )
    return resize_embeddings.with_added_tokens(
        SavedWeights("A new model", config, {}, tokenizer, Metadata())
    )


def open_tokenizer(options: ModelOptions) -> Tokenizer:
    """The tokenizer of a model, or of a vocabulary alone."""
    if options.init_checkpoint:
        return open_weights(options).require_tokenizer()
    stored = Metadata.read(os.path.dirname(options.vocab_file)) if options.vocab_file else None
    if tokenizer := stored_tokenizers.read(None, stored or Metadata(), options):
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
    bundle.write(os.path.join(folder, "bert_model.ckpt"), weights.tensors)
    write_metadata(folder, weights, weights.metadata)


class _Contents(NamedTuple):
    """What a format holds, apart from the vocabulary and any config file."""

    tensors: bundle.Tensors
    metadata: Metadata
    graph: graphs.Graph | None = None
    head_change: str | None = None
    # Makes the config, from the one that was given or found, if any.
    config: Callable[[BertConfig | None], BertConfig] | None = None
    tokenizer_folder: str | None = None
    trained_length: int | None = None


def _checkpoint(location: Location) -> _Contents:
    tensors, graph = bundle.Checkpoint(location.path), None
    if metadata := Metadata.read(location.folder):
        return _Contents(tensors, metadata)
    if family := relatives.adopt(tensors):
        config = functools.partial(relatives.config_of, family, tensors)
        return _Contents(tensors, Metadata(), config=config)
    with contextlib.suppress(UserError):  # The original does without it too.
        graph = graphs.read(f"{location.path}.meta")
    head = heads.adopt_head(tensors, graph)
    length = heads.trained_length(location.folder, graph)
    return _Contents(tensors, Metadata(head.task), graph, head.change, trained_length=length)


def _graph(location: Location) -> _Contents:
    graph = graphs.read(location.path)
    tensors = graphs.tensors_of(graph, location.path)
    head = heads.adopt_head(tensors, graph, length=graph.attention_shape()[0])
    metadata = Metadata(head.task, do_lower_case=graph.does_lower_case())
    return _Contents(tensors, metadata, graph, head.change)


def _hugging_face(location: Location) -> _Contents:
    ours = Metadata.read(location.folder) or Metadata()  # Our exports remember their columns.
    return _Contents(model_folder.read_tensors(location.folder), Metadata(run=ours.run))


def _keras_nlp(location: Location) -> _Contents:
    from bert_tf.checkpoints.keras_nlp import presets

    config, tensors, metadata, folder = presets.read(location.path)
    return _Contents(
        tensors, metadata, config=lambda given: given or config, tokenizer_folder=folder
    )


FORMATS = {
    "checkpoint": _checkpoint,
    "graph": _graph,
    "huggingface": _hugging_face,
    "keras_nlp": _keras_nlp,
}


def _read(location: Location, options: ModelOptions, fallback: SavedWeights | None) -> SavedWeights:
    origin = location.prefix or str(options.init_checkpoint)
    contents = FORMATS[location.format](location)
    tensors, metadata = contents.tensors, contents.metadata
    if not tensors:
        raise UserError(f"{origin} holds no weights. Copy or download it again.")
    if not any(name.startswith(POOLER) for name in tensors):
        metadata = dataclasses.replace(metadata, has_pooler=False)
    config = _config_of(location, contents, options.bert_config_file, fallback, origin)

    spare, folder = fallback.tokenizer if fallback else None, contents.tokenizer_folder
    tokenizer, refusal = None, None
    try:
        tokenizer = stored_tokenizers.read(
            folder or location.folder,
            metadata,
            options,
            spare,
            is_release=location.is_release,
            family=config.family,
        )
    except UnsupportedTokenizer as error:  # The encoder, and training on records, need none.
        refusal = str(error)
    if location.format == "huggingface":
        task = model_folder.read_task(location.folder, config, tensors, tokenizer)
        metadata = dataclasses.replace(metadata, task=task)
    tokenizer = _fitting(tokenizer, config, options)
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
    )


def _config_of(
    location: Location,
    contents: _Contents,
    path: str | None,
    fallback: SavedWeights | None,
    origin: str,
) -> BertConfig:
    if location.format != "keras_nlp":
        path = path or _beside(location, CONFIG, "config.json", "albert_config.json")
    config = _read_config(path, location) if path else fallback.config if fallback else None
    if contents.config:
        return contents.config(config)
    config = config or heads.config_of(contents.tensors, contents.graph, origin)
    if contents.graph and not location.prefix:  # A checkpoint is computed as its config says.
        config = heads.checked_against(contents.graph, config, origin)
    if f"{FINAL_NORM}/gamma" in contents.tensors:  # Whichever config is given, the weights show it.
        config = dataclasses.replace(config, pre_layer_norm=True)
    return config


def _beside(location: Location, *names: str) -> str | None:
    folders = location.folder, os.path.dirname(location.path)  # A SavedModel's may be its assets.
    return next(filter(storage.exists, (os.path.join(f, n) for f in folders for n in names)), None)


def _read_config(path: str, location: Location | None = None) -> BertConfig:
    values = storage.read_json(path)
    in_hub_folder = location and location.format == "huggingface" and path.endswith("/config.json")
    if "model_type" in values or in_hub_folder:
        return config_json.to_config(values, path, bool(location and location.is_release))
    return BertConfig.from_dict(values, path)


def _fitting(
    tokenizer: Tokenizer | None, config: BertConfig, options: ModelOptions
) -> Tokenizer | None:
    if tokenizer and (size := tokenizer.vocabulary.own_size) > config.vocab_size:
        raise UserError(
            f"{options.vocab_file or VOCABULARY} has {size:,} pieces, but the model's "
            f"vocab_size is {config.vocab_size:,}. Add words with `bert-tf build_vocab "
            "--init_checkpoint=MODEL --words_file=WORDS`, which grows the embedding table."
        )
    return tokenizer
