"""The functions that `bert_tf` exports. Their keyword options are the commands' flags."""

import functools
import os
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from bert_tf import storage
from bert_tf.checkpoints import default_models
from bert_tf.checkpoints.folder import open_tokenizer, open_weights
from bert_tf.checkpoints.options import ModelOptions
from bert_tf.checkpoints.saved_weights import SavedWeights
from bert_tf.commands import fine_tuning, run_classifier, run_embedder, run_squad, run_tagger
from bert_tf.commands.flags import Flags
from bert_tf.commands.inputs import inputs_of
from bert_tf.errors import UserError
from bert_tf.inference import attention
from bert_tf.inference.cloze import Cloze
from bert_tf.inference.inputs import as_rows, as_text, as_texts
from bert_tf.inference.options import EngineOptions
from bert_tf.inference.predictor import Predictor
from bert_tf.options import Path, as_flags
from bert_tf.readers.options import FileOptions
from bert_tf.readers.splits import find_split
from bert_tf.search.embedder import Embedder
from bert_tf.search.index import Index, as_documents
from bert_tf.text.tokenizer import Tokenizer

if TYPE_CHECKING:  # It loads Keras, which `embed` and `build_index` can do without.
    from bert_tf.model.encoder import Encoder

# The language of less text is too uncertain to refuse it.
_QUERY_CHARACTERS = 300
_COMMANDS = {
    "classifier": run_classifier.COMMAND,
    "tagger": run_tagger.COMMAND,
    "squad": run_squad.COMMAND,
    "embedder": run_embedder.COMMAND,
}


def fine_tune(
    init_checkpoint: Path | None,
    output_dir: Path,
    *,
    train: Any = (),
    dev: Any = (),
    task: str = "classifier",
    **options: Any,
) -> Predictor:
    """Trains as `run_classifier`, `run_tagger`, `run_squad` or `run_embedder` does.

    `train` and `dev` stand in for files: a DataFrame, a dict of columns, or a list of dicts, with
    the names that a file would have. A classifier also takes Examples.
    """

    if task not in _COMMANDS:
        raise UserError("task must be classifier, tagger, squad or embedder.")
    values = as_flags(options, init_checkpoint=init_checkpoint, output_dir=output_dir)
    flag_of = {"train": "train_file", "dev": "predict_file" if task == "squad" else "dev_file"}
    examples = {}
    for split, data in (("train", train), ("dev", dev)):
        if data is None or (isinstance(data, tuple | list) and not data):
            continue
        rows = as_rows(data, split)
        if isinstance(rows, list):
            if task != "classifier":
                raise UserError(f"Only a classifier takes Examples. Give {split} as dicts.")
            examples[split] = rows
        else:  # A table takes the place of a file, under that file's flag.
            values[flag_of[split]] = rows.path or rows

    # The steps that are not asked for stay unnamed, so that a recipe may add one.
    files = FileOptions.pick(values)
    steps = {"do_train": True}
    if "dev" in examples or files.dev_fraction or find_split("dev", files):
        steps["do_eval"] = True
    if values.keys() & {"test_file", "predict_file"}:
        steps["do_predict"] = True
    command = _COMMANDS[task]
    return fine_tuning.run(command, Flags(command.groups, steps | values), examples)


def load_encoder(model: Path, *, bert_config_file: Path | None = None, **layer: Any) -> "Encoder":
    """The network of any checkpoint as a Keras layer. `layer` goes to `Encoder`."""
    values = as_flags({}, init_checkpoint=model, bert_config_file=bert_config_file)
    return open_weights(ModelOptions(**values)).build_encoder(**layer)


def load_tokenizer(model: Path, **options: Any) -> Tokenizer:
    """The tokenizer that a model was trained with, casing included; or that of a vocab.txt."""
    if os.fspath(model).endswith(".txt"):
        return open_tokenizer(ModelOptions(**as_flags(options, vocab_file=model)))
    return _open(model, options).require_tokenizer()


def embed(
    texts: Iterable[str],
    model: Path | None = None,
    *,
    pooling: str | None = None,
    engine: str = "auto",
) -> np.ndarray:
    """A vector of length 1 for each text, so that dot products are cosines.

    The default model is English. It never follows the texts, since only the vectors of one model
    can be compared.
    """
    texts = as_texts(texts)
    if not texts:
        raise UserError("Give a list of one or more texts.")
    name = os.fspath(model) if model else default_models.for_vectors(texts, _QUERY_CHARACTERS)
    if not model and name != default_models.SENTENCE_MODEL:
        raise UserError(
            f"These texts are not English, as the default model is. Pass model={name!r}, in every "
            "call whose vectors you compare."
        )
    embedder = _embedder(name, pooling, engine, _stamp(name))
    embedder.require_readable(texts, "the texts")
    embedder.warn_of_cuts(texts, "texts")
    return embedder(texts)


def build_index(
    texts: Any,
    model: Path | None = None,
    *,
    pooling: str | None = None,
    id_column: str | None = None,
    engine: str = "auto",
    **columns: Any,
) -> Index:
    """Of texts; or of a file, a DataFrame, a dict of columns or a list of dicts.

    A table's other columns come with each hit. `columns` are flags such as `text_column`.
    """
    documents = as_documents(texts, columns, id_column)
    name = os.fspath(model) if model else default_models.for_vectors(documents.cells["text"])
    return Index._of(documents, _embedder(name, pooling, engine, _stamp(name)), engine)


def fill_mask(model: Path, text: str, pair: str | None = None, *, top_k: int = 5) -> dict[str, Any]:
    """`masks`, the candidates for each [MASK]; and `next_sentence`, the pair's probability."""
    return Cloze(_open(model, {})).fill(*_text_and_pair(text, pair), top_k)


def show_attention(
    model: Path, text: str, pair: str | None = None, *, output_file: Path | None = None
) -> None:
    path = None if output_file is None else os.fspath(output_file)
    if path:
        inputs_of({"init_checkpoint": os.fspath(model)}).require_apart(path)
    attention.write_page(_open(model, {}), *_text_and_pair(text, pair), path)


@functools.lru_cache(maxsize=1)
def _embedder(model: str, pooling: str | None, engine: str, _: object) -> Embedder:
    """The last model stays loaded, for as long as its files are the same."""
    return Embedder(ModelOptions(init_checkpoint=model), pooling, EngineOptions(engine).engine)


def _stamp(model: str) -> object:
    """Changes when the files of the model's folder, or of its checkpoint's prefix, do."""
    folder = model if storage.is_folder(model) else os.path.dirname(model)
    paths = (os.path.join(folder, name) for name in storage.names_in(folder or "."))
    paths = (p for p in paths if folder == model or os.path.basename(model) in p)
    return os.getcwd(), tuple((path, storage.modified(path), storage.size(path)) for path in paths)


def _text_and_pair(text: Any, pair: Any) -> tuple[str, str | None]:
    return as_text(text, "text"), None if pair is None else as_text(pair, "pair")


def _open(model: Path, options: Mapping[str, Any]) -> SavedWeights:
    return open_weights(ModelOptions(**as_flags(options, init_checkpoint=model)))
