"""What is learned."""

import dataclasses

from bert_tf.corpus.options import SENTENCE_OBJECTIVES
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


@dataclasses.dataclass(frozen=True)
class PretrainingOptions(Options):
    """Objective"""

    sentence_objective: str | None = option(
        None,
        "What is learned beside masked words. next_sentence for a new run.",
        choices=SENTENCE_OBJECTIVES,
    )
    dynamic_masking: bool = option(False, "Draw new masks each time that a record is read.")
    masked_lm_prob: float = option(
        0.15, "The share that --dynamic_masking masks.", minimum=0, maximum=1
    )
    do_whole_word_mask: bool = option(False, "Make --dynamic_masking mask whole words.")
    pre_layer_norm: bool = option(False, "In a new model, normalise before each block, not after.")
    pack_records: bool = option(
        False, "Fill each of the batch's rows with up to three short records. For TPUs and XLA."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.dynamic_masking and (self.do_whole_word_mask or self.masked_lm_prob != 0.15):
            raise UserError(
                "The records are already masked. Add --dynamic_masking, or give the masking flags "
                "to create_pretraining_data."
            )
