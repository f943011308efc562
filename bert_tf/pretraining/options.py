"""What pre-training reads, and what it learns."""

import dataclasses

from bert_tf.checkpoints.options import ModelOptions
from bert_tf.export.options import ExportOptions
from bert_tf.options import Options, option
from bert_tf.pretraining.corpus.options import SENTENCE_OBJECTIVES
from bert_tf.runtime.options import DeviceOptions
from bert_tf.training.command_line import CommandLine
from bert_tf.training.options import RunOptions, StepOptions, TrainOptions

OF_MASKING = {"masked_lm_prob", "do_whole_word_mask"}  # They act only with --dynamic_masking.
# Layers and width, as in Google's releases of these names.
SIZES = {
    "tiny": (2, 128),
    "mini": (4, 256),
    "small": (4, 512),
    "medium": (8, 512),
    "base": (12, 768),
    "large": (24, 1024),
}


class DocumentOptions(Options):
    """From documents"""

    size: str | None = option(
        None,
        "Learn a vocabulary, and start a model of this size from scratch. Without it, "
        "--init_checkpoint or a model for the language is adapted.",
        choices=tuple(SIZES),
    )
    vocab_size: int | None = option(
        None, "The most tokens in a new vocabulary. By default, by the corpus.", minimum=200
    )
    eval_file: str | None = option(
        None, "Held-out documents or records. By default, some of the documents are held out."
    )
    output_file: str | None = option(None, "Where the records go. By default, in --output_dir.")
    recipe: str = option(
        "auto", "'original' trains with Google's settings.", choices=("auto", "original")
    )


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
    max_predictions_per_seq: int | None = option(
        None, "Read from the records. If given, it is checked, and also limits --dynamic_masking."
    )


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
    head_start: bool = option(
        False,
        "Start a new model with word vectors from the records, and attention on each neighbour.",
    )
    encoder_dropout: float | None = option(
        None,
        "The dropout of this run. The model's config keeps its own, for fine-tuning.",
        minimum=0,
        maximum=0.9,
    )
    attention_dropout: float | None = option(
        None, "The same for attention alone. With 0, JAX fuses it on a GPU.", minimum=0, maximum=0.9
    )
    pack_records: bool = option(
        False, "Fill each of the batch's rows with up to three short records. For TPUs and XLA."
    )


@dataclasses.dataclass(frozen=True)
class PretrainOptions:
    """All the options of `run_pretraining`."""

    command: CommandLine
    has_recipe: bool  # Whether the auto recipe chooses those that are not typed.
    run: RunOptions
    model: ModelOptions
    records: RecordOptions
    objective: PretrainingOptions
    train: TrainOptions
    steps: StepOptions
    export: ExportOptions
    devices: DeviceOptions

    @property
    def shared_paths(self) -> dict[str, str | None]:
        """By flag, those that every host must reach."""
        files = {"input_file": self.records.input_file, "eval_file": self.records.eval_file}
        return {"output_dir": self.run.output_dir, **files}
