"""What a command should do, and where its results go."""

import dataclasses

from bert_tf.errors import UserError
from bert_tf.options import Options, option, refuse_overwriting


@dataclasses.dataclass(frozen=True)
class RunOptions(Options):
    """Run"""

    output_dir: str | None = option(
        None, "Where checkpoints and results go. A run that is already there is resumed."
    )
    do_train: bool = option(False, "Train.")
    do_eval: bool = option(False, "Evaluate, and write eval_results.txt.")
    eval_batch_size: int = option(8, "Examples in each evaluation step.", minimum=1)


@dataclasses.dataclass(frozen=True)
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


@dataclasses.dataclass(frozen=True)
class PredictOptions(Options):
    """Prediction"""

    do_predict: bool = option(False, "Write the answers to files.")
    predict_batch_size: int = option(8, "Examples in each prediction step.", minimum=1)


@dataclasses.dataclass(frozen=True)
class StreamOptions(Options):
    """Input and output"""

    input_file: str | None = option(
        None, "A table, or a text per line. By default, standard input.", exists=True
    )
    text: str | None = option(None, "One text, in place of a file.")
    text_pair: str | None = option(None, "The second text of a pair.")
    output_file: str | None = option(None, "By default, standard output.")
    output_format: str | None = option(
        None, "tsv, unless --output_file ends in .jsonl or .json.", choices=("tsv", "jsonl")
    )
    predict_batch_size: int = option(32, "Examples in each step.", minimum=1)

    @property
    def writes_json(self) -> bool:
        by_name = (self.output_file or "").lower().endswith((".jsonl", ".json"))
        return self.output_format == "jsonl" if self.output_format else by_name

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.text is not None and self.input_file:
            raise UserError("Give --text or --input_file, not both.")
        if self.text_pair is not None and self.text is None:
            raise UserError("--text_pair needs --text. For a file, give --pair_column.")
        refuse_overwriting(self.input_file, self.output_file)
