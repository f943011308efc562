"""The part of a task that writes its command's own files: predictions, and Google's TFRecords."""

from collections.abc import Collection, Mapping
from typing import ClassVar, Generic, TypeVar

from bert_tf.outputs import Folder
from bert_tf.tasks.task import Answered, Arrays, Examples, Task
from bert_tf.text.windows import Features

T = TypeVar("T", bound=Task)


class Writing(Generic[T]):
    """By itself, it writes nothing."""

    record_names: ClassVar[Mapping[str, str]] = {}  # The files of Google's script, by split.

    def __init__(self, task: T) -> None:
        self.task = task

    def output_names(self, splits: Collection[str]) -> list[str]:
        """The files that `write_outputs` may write, given these splits."""
        return []

    def write_outputs(self, folder: Folder, answered: Mapping[str, Answered]) -> None:
        """`answered` has the answers of each split that was run."""

    def record_columns(self, split: str, examples: Examples, windows: Features) -> Arrays:
        """What the record of each window holds beside its tokens."""
        return {}
