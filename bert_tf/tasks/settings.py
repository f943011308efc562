"""Settings that a model folder stores, as the fields of a frozen dataclass."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self

from bert_tf.checkpoints.metadata import TaskRecord, stored_fields
from bert_tf.errors import UserError

Given = Mapping[str, Any]  # The task's flags that a user gave, by name.


class Settings:
    """A field's name is its key in `bert_tf.json`, so renaming one needs a migration."""

    __dataclass_fields__: ClassVar[dict[str, Any]]
    name: ClassVar[str]

    def record(self) -> TaskRecord:
        return TaskRecord(self.name, *stored_fields(self))

    @classmethod
    def of(cls, settings: Mapping[str, Any]) -> Self:
        """A setting that is not known here is refused, since it may change the answers."""
        unknown = settings.keys() - cls.__dataclass_fields__.keys()
        if unknown:
            raise UserError(f"This bert-tf does not know the model's {min(unknown)}. Upgrade it.")
        return cls(**settings)

    @classmethod
    def own(cls, given: Given) -> dict[str, Any]:
        """The flags that are settings of this task."""
        return {name: value for name, value in given.items() if name in cls.__dataclass_fields__}
