"""What pre-training reads, and what it learns."""

import dataclasses

from bert_tf.checkpoints.options import ModelOptions
from bert_tf.errors import UserError
from bert_tf.export.options import ExportOptions
from bert_tf.options import Options, option
from bert_tf.pretraining.corpus.options import SENTENCE_OBJECTIVES
from bert_tf.runtime.options import DeviceOptions
from bert_tf.training.command_line import CommandLine
from bert_tf.training.options import RunOptions, StepOptions, TrainOptions


class RecordOptions(Options):
    """Records"""

    input_file: str | None = option(None, "Comma-separated record files or globs.")
    eval_file: str | None = option(
        None, "Held-out records. Each is evaluated once, at every checkpoint and by --do_eval."
    )
    max_eval_steps: int = option(
        100, "Without --eval_file, the batches of --input_file to evaluate.", minimum=1
    )
    max_seq_length: int | None = option(None, "Read from the records; checked if given.")
    max_predictions_per_seq: int | None = option(None, "Read from the records; checked if given.")


class PretrainingOptions(Options):
    """Objective"""

    objective: str | None = option(
        None,
        "masked_lm for a new run. electra trains the model to spot a small generator's words.",
        choices=("masked_lm", "electra"),
    )
    sentence_objective: str | None = option(
        None,
        "What is learned beside masked words. By default next_sentence, or a relative's own.",
        choices=SENTENCE_OBJECTIVES,
        same_model=True,
    )
    dynamic_masking: bool = option(False, "Draw new masks each time that a record is read.")
    masked_lm_prob: float = option(
        0.15, "The share that --dynamic_masking masks.", minimum=0, maximum=1
    )
    do_whole_word_mask: bool = option(False, "Make --dynamic_masking mask whole words.")
    pre_layer_norm: bool = option(
        False, "In a new model, normalise before each block, not after.", same_model=True
    )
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


@dataclasses.dataclass(frozen=True)
class PretrainOptions:
    """All the options of `run_pretraining`."""

    command: CommandLine
    run: RunOptions
    model: ModelOptions
    records: RecordOptions
    objective: PretrainingOptions
    train: TrainOptions
    steps: StepOptions
    export: ExportOptions
    devices: DeviceOptions
