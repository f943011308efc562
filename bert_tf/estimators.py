"""Fine-tuning as scikit-learn estimators."""

import contextlib
import dataclasses
import functools
import os
import pathlib
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np
from sklearn import base, utils
from sklearn.utils import multiclass, validation

from bert_tf import api, storage
from bert_tf.checkpoints import folder
from bert_tf.checkpoints.options import ModelOptions
from bert_tf.checkpoints.saved_weights import SavedWeights
from bert_tf.checkpoints.tensors import without_slots
from bert_tf.errors import UserError
from bert_tf.inference.loading import load
from bert_tf.inference.predictor import Predictor
from bert_tf.readers.example import Example


class _Estimator(base.BaseEstimator):
    """A fitted one holds its model folder as bytes, so it leaves nothing on disk and pickles."""

    def __init__(
        self,
        init_checkpoint: str | os.PathLike[str] | None = None,
        *,
        learning_rate: float | None = None,
        num_train_epochs: float | None = None,
        train_batch_size: int | None = None,
        max_seq_length: int | None = None,
        dev_fraction: float | None = None,
        random_state: int | np.random.RandomState | None = 1,
        options: Mapping[str, Any] | None = None,
    ) -> None:
        self.init_checkpoint = init_checkpoint
        self.learning_rate = learning_rate
        self.num_train_epochs = num_train_epochs
        self.train_batch_size = train_batch_size
        self.max_seq_length = max_seq_length
        self.dev_fraction = dev_fraction
        self.random_state = random_state
        self.options = options

    def __sklearn_tags__(self) -> utils.Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = tags.input_tags.one_d_array = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        return {name: v for name, v in super().__getstate__().items() if name != "_predictor"}

    def _fit(self, X: Any, y: Sequence[Any], **task: Any) -> None:
        rows = _rows(X)
        validation.check_consistent_length(rows, y)
        train = [
            Example(text, pair, label, "X", number)
            for number, ((text, pair), label) in enumerate(zip(rows, y, strict=True), 1)
        ]
        self.files_ = _trained(train, self._flags() | task)
        self.__dict__.pop("_predictor", None)

    def _flags(self) -> dict[str, Any]:
        # A parameter search gives NumPy's numbers, which cannot be stored as JSON.
        own = {
            n: v.item() if isinstance(v, np.generic) else v for n, v in self.get_params().items()
        }
        options = own.pop("options") or {}
        seed = own.pop("random_state")
        if not isinstance(seed, int):
            seed = int(utils.check_random_state(seed).randint(2**31 - 1))
        given = {name: value for name, value in own.items() if value is not None}
        taken = options.keys() & {*own, "seed", "output_dir", "labels", "label_type"}
        if taken:
            raise UserError(f"The estimator sets {min(taken)} itself. Drop it from options.")
        return {"recipe": "auto", "do_eval": False, "seed": seed, **options, **given}

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a model folder that every command opens, and that answers in the terms of `y`."""
        validation.check_is_fitted(self, "files_")
        storage.require_empty(os.fspath(path))
        with self._unpacked() as scratch, storage.draft_folder(os.fspath(path)) as draft:
            weights = folder.open_weights(ModelOptions(init_checkpoint=scratch))
            folder.write_release(draft, self._in_terms_of_y(weights))

    def _in_terms_of_y(self, weights: SavedWeights) -> SavedWeights:
        raise NotImplementedError

    @contextlib.contextmanager
    def _unpacked(self) -> Iterator[str]:
        with tempfile.TemporaryDirectory(prefix="bert-tf-") as scratch:
            for name, content in self.files_.items():
                pathlib.Path(scratch, name).write_bytes(content)
            yield scratch

    @functools.cached_property
    def _predictor(self) -> Predictor:
        with self._unpacked() as scratch:
            return load(scratch)

    def _answers(self, X: Any, key: str) -> np.ndarray:
        validation.check_is_fitted(self, "files_")
        texts, pairs = zip(*_rows(X), strict=True)
        answers = self._predictor.predict(texts, None if pairs[0] is None else pairs)
        return np.array([answer[key] for answer in answers])


class TextClassifier(base.ClassifierMixin, _Estimator):
    """Learns a class for each text, or several if `y` is a matrix of zeros and ones.

    `X` is a list or a column of texts, or two columns for pairs. A parameter that is None is left
    to the auto recipe. `options` holds other flags of `run_classifier`.
    """

    def __sklearn_tags__(self) -> utils.Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def fit(self, X: Any, y: Any) -> Self:
        """The model knows the classes by their places in `classes_`, so they keep their type."""
        multiclass.check_classification_targets(y)
        labels: list[Any]
        is_multi = multiclass.is_multilabel(y)
        if is_multi:
            marks = y.toarray() if hasattr(y, "toarray") else np.asarray(y)
            classes = np.arange(marks.shape[1])
            labels = [tuple(f"c{n}" for n in np.flatnonzero(row)) for row in marks]
        else:
            classes, numbers = np.unique(utils.column_or_1d(y, warn=True), return_inverse=True)
            labels = [f"c{n}" for n in numbers]
        if len(classes) < 2:
            raise ValueError("y has only one class. Add rows of other classes.")
        names = [f"c{n}" for n in range(len(classes))]
        task = {"labels": names, "label_type": "multi" if is_multi else "single"}
        self._fit(X, labels, **task, **self._none_label(classes))
        self.classes_, self.is_multilabel_ = classes, is_multi
        return self

    def _none_label(self, classes: np.ndarray) -> dict[str, str]:
        if "none_label" not in (self.options or {}):
            return {}
        wanted = (self.options or {})["none_label"]
        if wanted not in classes.tolist():
            raise ValueError(f"none_label is {wanted!r}, which no row of y has. Add such rows.")
        return {"none_label": f"c{classes.tolist().index(wanted)}"}

    def _in_terms_of_y(self, weights: SavedWeights) -> SavedWeights:
        task = weights.metadata.task
        assert task
        names = {f"c{number}": str(name) for number, name in enumerate(self.classes_)}
        settings = {**task.settings, "labels": list(names.values())}
        if "none_label" in settings:
            settings["none_label"] = names[settings["none_label"]]
        metadata = dataclasses.replace(
            weights.metadata, task=dataclasses.replace(task, settings=settings)
        )
        return dataclasses.replace(weights, metadata=metadata)

    def predict(self, X: Any) -> np.ndarray:
        validation.check_is_fitted(self, "files_")
        if self.is_multilabel_:
            return self._answers(X, "chosen").astype(int)
        return self.classes_[[int(name[1:]) for name in self._answers(X, "label")]]

    def predict_proba(self, X: Any) -> np.ndarray:
        return self._answers(X, "probabilities").astype(np.float32)


class TextRegressor(base.RegressorMixin, _Estimator):
    """Learns a number for each text. Its parameters are those of `TextClassifier`."""

    def fit(self, X: Any, y: Any) -> Self:
        """The network learns standard scores, so `y` may have any scale."""
        values = utils.column_or_1d(utils.check_array(y, ensure_2d=False, dtype=float), warn=True)
        mean = values.mean()
        scale = values.std() or 1.0
        self._fit(X, list(map(str, (values - mean) / scale)), label_type="regression")
        self.mean_, self.scale_ = mean, scale
        return self

    def predict(self, X: Any) -> np.ndarray:
        return self._answers(X, "score") * self.scale_ + self.mean_

    def _in_terms_of_y(self, weights: SavedWeights) -> SavedWeights:
        tensors = dict(weights.tensors)
        for name in tensors:
            if name.startswith(("output_", "head/level_0/")):
                shift = self.mean_ if name.endswith("output_bias") else 0
                tensors[name] = (tensors[name] * self.scale_ + shift).astype(np.float32)
        return dataclasses.replace(weights, tensors=tensors)


def _rows(X: Any) -> list[tuple[str, str | None]]:
    cells = np.asarray(X, dtype=object)
    cells = cells[:, None] if cells.ndim == 1 else cells
    if cells.ndim != 2 or not len(cells) or cells.shape[1] not in (1, 2):
        raise ValueError(
            f"X has the shape {cells.shape}. Give a list of texts, or one or two columns of them."
        )
    for (number, _), cell in np.ndenumerate(cells):
        if not isinstance(cell, str):
            raise ValueError(f"X[{number}] holds {cell!r:.40}, not a text. Fill or drop the row.")
    return [(str(row[0]), str(row[1]) if row[1:] else None) for row in cells.tolist()]


def _trained(train: Sequence[Example], flags: dict[str, Any]) -> dict[str, bytes]:
    """The files of the trained model, without the optimizer's state."""
    with tempfile.TemporaryDirectory(prefix="bert-tf-") as scratch:
        run, kept = pathlib.Path(scratch, "run"), pathlib.Path(scratch, "kept")
        api.fine_tune(flags.pop("init_checkpoint", None), run, train=train, **flags)
        weights = folder.open_weights(ModelOptions(init_checkpoint=str(run)))
        tensors = {name: weights.tensors[name] for name in without_slots(weights.tensors)}
        folder.write_release(str(kept), dataclasses.replace(weights, tensors=tensors))
        return {path.name: path.read_bytes() for path in kept.iterdir()}
