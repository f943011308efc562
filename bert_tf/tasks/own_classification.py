"""Classification by a team's own head and loss, which may also read numbers beside the text."""

import contextlib
import dataclasses
import os
import runpy
import traceback
from collections.abc import Iterator, Sequence
from typing import Any, Self

import keras
import tensorflow as tf

from bert_tf.checkpoints.folder import SavedWeights
from bert_tf.errors import UserError
from bert_tf.model.custom_head import CustomHead
from bert_tf.model.encoder import Encoder
from bert_tf.model.heads import Head
from bert_tf.tasks.classification import Classification
from bert_tf.tasks.task import Examples, Given, Tensors
from bert_tf.text.tokenizer import Tokenizer

# The layers that --head has named in this process, with their files. A model folder stores only
# a class's name, so that opening one never runs code.
_NAMED: dict[str, tuple[type, str]] = {}


@dataclasses.dataclass(frozen=True)
class OwnClassification(Classification):
    name, head_name = "own_classification", "custom (--head)"
    head: str = dataclasses.field(default="", metadata={"since": 2})
    number_columns: Sequence[str] = ()

    @classmethod
    def resolve(
        cls, weights: SavedWeights, given: Given, train: Examples = (), unseen: Examples = ()
    ) -> Self:
        if "head" not in given:
            name = weights.metadata.settings_of(cls.name).get("head")
            raise UserError(
                f"{weights.origin} was trained with a head of its own, whose code is not stored. "
                f"Give --head=FILE.py:{name}, or use the model's export."
            )
        task = super().resolve(weights, {**given, "head": _load(given["head"])}, train, unseen)
        if task.prompt or task.pooling != "cls" or task.label_type == "hierarchical":
            raise UserError("--head does not go with --prompt, --pooling or hierarchical labels.")
        if task.label_scale:
            raise UserError("--head does not go with --scale_labels. Scale them in your layer.")
        return dataclasses.replace(task, number_columns=tuple(task.number_columns))

    @classmethod
    def has_head_in(cls, weights: SavedWeights, given: Given) -> bool:
        return "head" in given or bool(weights.metadata.settings_of(cls.name))

    def head_mismatch(self, weights: SavedWeights) -> str | None:
        stored = weights.metadata.settings_of(self.name)
        own = [stored.get("head"), *stored.get("number_columns", ())]
        if own != [self.head, *self.number_columns]:
            return f"has no head {self.head} with the same --number_columns"
        return super().head_mismatch(weights)

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process has yet to run the layer's file."""
        flag = f"{_NAMED[self.head][1]}:{self.head}"
        return _with_head, (flag, self.record().settings)

    def build_head(self, encoder: Encoder) -> Head:
        layer_type, path = _NAMED[self.head]
        (outputs,), numbers = self.kind.sizes, len(self.number_columns)
        labels = tf.zeros([2, outputs] if self.label_type == "multi" else [2], tf.int32)
        labels = labels if self.labels else tf.cast(labels, tf.float32)
        with _showing_their_line(path):
            size = encoder.config.hidden_size
            return CustomHead(layer_type, size, outputs, numbers, self.head_dropout, labels)

    def losses(self, outputs: Tensors, batch: Tensors) -> dict[str, tf.Tensor]:
        return (
            {"label": outputs["losses"]} if "losses" in outputs else super().losses(outputs, batch)
        )

    def of_teacher(self, teacher: SavedWeights, student: Tokenizer) -> Self:
        raise UserError("--head does not go with --teacher. Drop one of them.")


def _with_head(flag: str, settings: Given) -> OwnClassification:
    _load(flag)
    return OwnClassification.of(settings)


def _load(flag: str) -> str:
    """Runs the file of `FILE.py:CLASS`, and returns the class's name."""
    path, _, name = flag.rpartition(":")
    if not os.path.isfile(path):
        raise UserError(f"--head={flag} names no file. Write it as path/to/head.py:ClassName.")
    with _showing_their_line(path):
        found = runpy.run_path(path).get(name)
    if not (isinstance(found, type) and issubclass(found, keras.layers.Layer)):
        raise UserError(f"{path} has no Keras layer named {name}. Check --head.")
    _NAMED[name] = found, path
    return name


@contextlib.contextmanager
def _showing_their_line(path: str) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        lines = [f.lineno for f in traceback.extract_tb(error.__traceback__) if f.filename == path]
        where = f"{path}:{lines[-1]}" if lines else path
        raise UserError(f"{where}: {type(error).__name__}: {error}") from None
