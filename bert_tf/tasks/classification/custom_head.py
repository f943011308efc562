"""Classification by a team's own head and loss, which may also read numbers beside the text."""

import contextlib
import dataclasses
import os
import runpy
import traceback
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from bert_tf.checkpoints.saved_weights import SavedWeights
from bert_tf.errors import UserError
from bert_tf.tasks.classification.reading import ClassificationReading
from bert_tf.tasks.classification.task import Classification
from bert_tf.tasks.settings import Given
from bert_tf.tasks.task import Examples
from bert_tf.text.tokenizer import Tokenizer


class HeadCode(NamedTuple):
    layer_type: type
    path: str


# The layers that --head has named in this process. A model folder stores only a class's name, so
# that opening one never runs code.
_LOADED: dict[str, HeadCode] = {}


@dataclasses.dataclass(frozen=True)
class CustomClassification(Classification):
    name = "own_classification"
    head_name = "custom (--head)"

    head: str = dataclasses.field(default="", metadata={"since": 2})
    number_columns: Sequence[str] = ()

    @property
    def code(self) -> HeadCode:
        return _LOADED[self.head]

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process has yet to run the layer's file. An export needs none."""
        flag = f"{self.code.path}:{self.head}" if self.head in _LOADED else None
        return _with_head, (flag, self.record().settings)


class CustomReading(ClassificationReading[CustomClassification]):
    def resolve(
        self, weights: SavedWeights, given: Given, train: Examples = (), unseen: Examples = ()
    ) -> CustomClassification:
        if "head" not in given:
            name = self.stored(weights).get("head")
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

    def has_head_in(self, weights: SavedWeights, given: Given) -> bool:
        return "head" in given or bool(self.stored(weights))

    def head_mismatch(self, task: CustomClassification, weights: SavedWeights) -> str | None:
        stored = self.stored(weights)
        has_same_columns = list(stored.get("number_columns", ())) == list(task.number_columns)
        if stored.get("head") != task.head or not has_same_columns:
            return f"has no head {task.head} with the same --number_columns"
        return super().head_mismatch(task, weights)

    def of_teacher(
        self, task: CustomClassification, teacher: SavedWeights, student: Tokenizer
    ) -> CustomClassification:
        raise UserError("--head does not go with --teacher. Drop one of them.")


def _with_head(flag: str | None, settings: Given) -> CustomClassification:
    if flag:
        _load(flag)
    return CustomClassification.of(settings)


def _load(flag: str) -> str:
    """Runs the file of `FILE.py:CLASS`, and returns the class's name."""
    import keras

    path, _, name = flag.rpartition(":")
    if not os.path.isfile(path):
        raise UserError(f"--head={flag} names no file. Write it as path/to/head.py:ClassName.")
    with showing_their_line(path):
        found = runpy.run_path(path).get(name)
    if not (isinstance(found, type) and issubclass(found, keras.layers.Layer)):
        raise UserError(f"{path} has no Keras layer named {name}. Check --head.")
    _LOADED[name] = HeadCode(found, path)
    return name


@contextlib.contextmanager
def showing_their_line(path: str) -> Iterator[None]:
    """Turns an error in a user's file into a message with its line."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == path]
        where = f"{path}:{lines[-1]}" if lines else path
        raise UserError(f"{where}: {type(error).__name__}: {error}") from None
