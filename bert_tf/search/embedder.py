"""The model of an index: it cuts long texts into passages, and gives vectors."""

import dataclasses
from collections.abc import Iterable, Sequence

import numpy as np
from absl import logging

from bert_tf import progress
from bert_tf.checkpoints import default_models
from bert_tf.checkpoints.fingerprints import digest
from bert_tf.checkpoints.folder import open_weights, write_release
from bert_tf.checkpoints.learned_rows import LearnedRows
from bert_tf.checkpoints.metadata import Metadata
from bert_tf.checkpoints.options import ModelOptions
from bert_tf.errors import UserError
from bert_tf.inference.engines.accelerated import on_engine
from bert_tf.inference.inputs import as_texts
from bert_tf.inference.loading import build_predictor
from bert_tf.model.names import POOLER
from bert_tf.readers.example import Example
from bert_tf.runtime.devices import connect
from bert_tf.search.passages import cut, fits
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
        devices, name = connect(), options.init_checkpoint or default_models.SENTENCE_MODEL
        self._weights = open_weights(dataclasses.replace(options, init_checkpoint=name))
        if not self._weights.metadata.as_encoder().settings_of(Embedding.name):
            logging.warning(
                f"{name} was not trained to compare sentences. Its vectors are poor for that, and "
                "raw [CLS] vectors most of all. Name no model, for one that was; or train it with "
                "run_embedder."
            )
        task = reading_of(Embedding).resolve(self._weights, {"pooling": pooling} if pooling else {})
        self._task = task = dataclasses.replace(task, score_range=None)  # An index needs none.
        self._predictor = on_engine(build_predictor(self._weights, task, devices), engine)
        last = self._predictor.model.encoder.blocks[-1].output_dense.kernel
        added = task.prefix, task.dense, task.dimensions  # They change the vectors too.
        self.fingerprint = digest([last.numpy(), *([repr(added).encode()] if any(added) else [])])
        self.name, self.pooling = name, task.pooling

    def __call__(self, texts: Iterable[str]) -> np.ndarray:
        if not (texts := as_texts(texts)):
            raise UserError("Give a list of one or more texts.")
        numbers: dict[str, int] = {}
        places = [numbers.setdefault(text, len(numbers)) for text in texts]
        different, parts = list(numbers), []
        with progress.bar("Embedding", len(different), "texts", transient=True) as bar:
            for start in range(0, len(different), _CHUNK):
                chunk = list(map(Example, different[start : start + _CHUNK]))
                parts.append(unit(self._predictor.answer(chunk, 32)["embedding"]))
                bar.update(len(chunk))
        vectors = np.concatenate(parts)
        return vectors if len(different) == len(texts) else vectors[places]

    def require_readable(self, texts: Iterable[str], what: str) -> None:
        require_readable(self._predictor.tokenizer, texts, what, MOST_UNKNOWN)

    def warn_of_cuts(self, texts: Sequence[str], what: str) -> None:
        """For texts that each get one vector, and are not split into `passages`."""
        count = sum(not fits(text, self._predictor.tokenizer, self._room) for text in texts)
        if count:
            logging.warning(
                f"{count:,} of {len(texts):,} {what} are cut to the model's "
                f"{self._task.max_seq_length} pieces. Their ends are not read."
            )

    def learned_among(self, pairs: Sequence[Example]) -> LearnedRows:
        return learned_by(self._weights, Task, {"dev": pairs})

    def passages(self, text: str) -> list[tuple[int, int]]:
        return cut(text, self._predictor.tokenizer, self._room)

    @property
    def _room(self) -> int:
        return self._task.max_seq_length - 2 - len(self._task.prefix_ids)

    def save(self, folder: str) -> None:
        """As a model folder of its own. The weights are those in memory: files may have changed."""
        has_pooler = self._weights.metadata.has_pooler is not False
        tensors = {
            name: weight.numpy()
            for name, weight in self._predictor.model.named_weights().items()
            if has_pooler or not name.startswith(POOLER)
        }
        learned = LearnedRows.of(self._weights.metadata).as_record()
        metadata = Metadata(self._task.record(), learned, has_pooler=None if has_pooler else False)
        write_release(
            folder, dataclasses.replace(self._weights, tensors=tensors, metadata=metadata)
        )
