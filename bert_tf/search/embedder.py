"""The model of an index: it cuts long texts into passages, and gives vectors."""

import dataclasses
import json
import os
import shutil
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from absl import logging

from bert_tf import progress, storage
from bert_tf.checkpoints import default_models
from bert_tf.checkpoints.fingerprints import digest
from bert_tf.checkpoints.folder import open_weights, write_release
from bert_tf.checkpoints.learned_rows import LearnedRows
from bert_tf.checkpoints.metadata import Metadata
from bert_tf.checkpoints.options import ModelOptions
from bert_tf.errors import UserError
from bert_tf.inference import loading, versions
from bert_tf.inference.inputs import as_texts
from bert_tf.model.names import POOLER
from bert_tf.readers.example import Example
from bert_tf.runtime.devices import connect
from bert_tf.search import passages
from bert_tf.tasks.embedding.task import MOST_UNKNOWN, Embedding
from bert_tf.tasks.learned import learned_by
from bert_tf.tasks.retrieval import unit
from bert_tf.tasks.table import reading_of
from bert_tf.tasks.task import Task
from bert_tf.text.languages import require_readable

_CHUNK = 512


def for_texts(options: ModelOptions, texts: Iterable[str]) -> ModelOptions:
    """With the default model for the texts' language, if none is named."""
    name = options.init_checkpoint or default_models.for_vectors(texts)
    return dataclasses.replace(options, init_checkpoint=name)


def are_learned(pairs: Sequence[Example], learned: LearnedRows) -> np.ndarray:
    """Whether each was learned as a pair with a score, or its first text as a query."""
    as_query = learned.among(pairs, lambda pair: (pair.text,))
    return as_query | learned.among(pairs, Task.what_is_learned)


class Embedder:
    """Gives vectors of length 1. Models with the same `fingerprint` have the same weights."""

    def __init__(
        self, options: ModelOptions, pooling: str | None = None, engine: str = "auto"
    ) -> None:
        self.name = options.init_checkpoint or default_models.SENTENCE_MODEL
        options = dataclasses.replace(options, init_checkpoint=self.name)
        version_dir = versions.find(self.name)
        self._model: _OnnxExport | _Checkpoint
        if version_dir and _is_our_onnx_export(version_dir):
            self._model = _OnnxExport(version_dir, options, pooling, engine)
        else:
            self._model = _Checkpoint(options, pooling, engine)
        self.predictor = self._model.predictor
        self.fingerprint = self._model.fingerprint
        self.pooling = self._model.task.pooling
        self._room = self._model.task.max_seq_length - 2 - len(self._model.task.prefix_ids)

    def __call__(self, texts: Iterable[str]) -> np.ndarray:
        texts = as_texts(texts)
        if not texts:
            raise UserError("Give a list of one or more texts.")
        numbers: dict[str, int] = {}  # Of each different text, which is embedded once.
        places = [numbers.setdefault(text, len(numbers)) for text in texts]
        different = list(numbers)
        parts = []
        with progress.bar("Embedding", len(different), "texts", transient=True) as bar:
            for start in range(0, len(different), _CHUNK):
                chunk = [Example(text) for text in different[start : start + _CHUNK]]
                self.predictor.expect(chunk, times=len(different) / len(chunk))
                parts.append(unit(self.predictor.answer(chunk)["embedding"]))
                bar.update(len(chunk))
        vectors = np.concatenate(parts)
        return vectors if len(different) == len(texts) else vectors[places]

    def require_readable(self, texts: Iterable[str], what: str) -> None:
        require_readable(self.predictor.tokenizer, texts, what, MOST_UNKNOWN)

    def warn_of_cuts(self, texts: Sequence[str], what: str) -> None:
        """For texts that each get one vector, and are not split into `passages`."""
        tokenizer = self.predictor.tokenizer
        count = sum(not passages.fits(text, tokenizer, self._room) for text in texts)
        if count:
            logging.warning(
                f"{count:,} of {len(texts):,} {what} are cut to the model's "
                f"{self.predictor.task.max_seq_length} tokens. Their ends are not read."
            )

    def passages(self, text: str) -> list[tuple[int, int]]:
        return passages.cut(text, self.predictor.tokenizer, self._room)

    def learned_among(self, pairs: Sequence[Example]) -> LearnedRows:
        return self._model.learned_among(pairs)

    def save(self, folder: str) -> None:
        """As a model folder of its own."""
        self._model.save(folder)


class _Checkpoint:
    """The encoder of any stored model. It needs TensorFlow."""

    def __init__(self, options: ModelOptions, pooling: str | None, engine: str) -> None:
        from bert_tf.inference.engines import keras_model

        devices = connect()
        self._weights = open_weights(options)
        if not self._weights.metadata.as_encoder().settings_of(Embedding.name):
            logging.warning(
                f"{options.init_checkpoint} was not trained to compare sentences. Its vectors are "
                "poor for that, and raw [CLS] vectors most of all. Name no model, for one that "
                "was; or train it with run_embedder."
            )
        task = reading_of(Embedding).resolve(self._weights, {"pooling": pooling} if pooling else {})
        self.task = dataclasses.replace(task, score_range=None)  # An index needs none.
        self.predictor = keras_model.build_predictor(self._weights, self.task, devices, engine)

        # Stored indexes hold this fingerprint, so what goes into it must not change.
        parts = [self.predictor.model.encoder.blocks[-1].output_dense.kernel.numpy()]
        additions = task.prefix, task.dense, task.dimensions
        if any(additions):
            parts.append(repr(additions).encode())
        self.fingerprint = digest(parts)

    def learned_among(self, pairs: Sequence[Example]) -> LearnedRows:
        return learned_by(self._weights, Task, {"dev": pairs})

    def save(self, folder: str) -> None:
        """The weights are those in memory, since their files may have changed."""
        has_pooler = self._weights.metadata.has_pooler is not False
        tensors = {
            name: weight.numpy()
            for name, weight in self.predictor.model.named_weights().items()
            if has_pooler or not name.startswith(POOLER)
        }
        learned = LearnedRows.of(self._weights.metadata).as_record()
        metadata = Metadata(self.task.record(), learned, has_pooler=None if has_pooler else False)
        weights = dataclasses.replace(self._weights, tensors=tensors, metadata=metadata)
        write_release(folder, weights)


class _OnnxExport:
    """An export that gives vectors. It needs no TensorFlow."""

    def __init__(
        self, version_dir: str, options: ModelOptions, pooling: str | None, engine: str
    ) -> None:
        self._path = version_dir
        self.predictor = loading.open_model(options, engine=engine)
        if not isinstance(self.predictor.task, Embedding):
            raise UserError(
                f"{version_dir} gives no sentence vectors. Export its model with --embedding_only, "
                "or name its run folder."
            )
        self.task = self.predictor.task
        if pooling not in (None, self.task.pooling):
            raise UserError(
                f"{version_dir} was exported with --pooling={self.task.pooling}. Drop --pooling, "
                "or export the model again."
            )
        self.fingerprint = _fingerprint_of_export(version_dir)

    def learned_among(self, pairs: Sequence[Example]) -> LearnedRows:
        return LearnedRows()  # An export does not know them.

    def save(self, folder: str) -> None:
        _copy(self._path, folder)
        if _fingerprint_of_export(folder) != self.fingerprint:
            raise UserError(f"{self._path} has changed since it was opened. Index the rows again.")


def _is_our_onnx_export(version_dir: str) -> bool:
    """A folder from another tool may have a model.onnx beside its weights."""
    is_onnx = versions.format_of(version_dir) == versions.ONNX_MODEL
    return is_onnx and versions.read_metadata(version_dir) is not None


def _fingerprint_of_export(version_dir: str) -> str:
    metadata = versions.require_metadata(version_dir)
    vocabulary = versions.tokenizer_in(version_dir, metadata).vocabulary

    def parts() -> Iterator[bytes]:
        yield json.dumps([metadata.settings_of(Embedding.name), vocabulary.pieces]).encode()
        with storage.open_bytes(os.path.join(version_dir, versions.ONNX_MODEL)) as file:
            yield from iter(lambda: file.read(1 << 20), b"")

    return digest(parts())


def _copy(source: str, target: str) -> None:
    """A file or a folder, on a disk or in a bucket."""
    if storage.is_folder(source):
        for name in storage.names_in(source):
            _copy(os.path.join(source, name), os.path.join(target, name))
        return
    with storage.open_bytes(source) as old, storage.writing(target) as new:
        shutil.copyfileobj(old, new)
