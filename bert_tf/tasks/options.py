"""What a classifier learns."""

import dataclasses

from bert_tf.errors import UserError
from bert_tf.options import Options, option


@dataclasses.dataclass(frozen=True)
class ClassifierOptions(Options):
    """Classifier (a trained model remembers these)"""

    max_seq_length: int | None = option(
        None, "Longer inputs are cut to this many word pieces. 128 for a new model.", minimum=5
    )
    labels: list[str] | None = option(
        None, "The classes in order, comma-separated. By default, those of the training data."
    )
    label_type: str | None = option(
        None, "What a label is. 'single' for a new model.", choices=("single", "regression")
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.labels and (len(set(self.labels)) < max(2, len(self.labels)) or "" in self.labels):
            raise UserError("--labels needs two or more different names, such as --labels=no,yes.")
