"""What a trained model is asked, and where its answers go."""

from typing import Any

from bert_tf.checkpoints.options import TrainedModelOptions
from bert_tf.errors import UserError
from bert_tf.options import Options, option
from bert_tf.readers.lines import BINARY_FORMATS, format_of
from bert_tf.readers.options import PublicTaskOptions, encoding_option
from bert_tf.runtime.options import InferenceDeviceOptions
from bert_tf.tasks.options import ClassifierOptions

_OUTPUT_FORMATS = ("tsv", "csv", "jsonl", "xlsx", "parquet")

_POOLING = "By default a sentence-transformers model's own, or else mean."


def engine_option() -> Any:
    return option(
        "auto",
        "What runs the model on a CPU. auto takes the fastest that is installed, if the job is "
        "large enough to pay for converting. The answers are the same.",
        choices=("auto", "tensorflow", "onnxruntime", "openvino"),
    )


class EngineOptions(Options):
    """Engine"""

    engine: str = engine_option()


# The flags that say how to open a trained model.
MODEL_GROUPS = (
    TrainedModelOptions,
    PublicTaskOptions,
    ClassifierOptions,
    EngineOptions,
    InferenceDeviceOptions,
)


class StreamOptions(Options):
    """Input and output"""

    input_file: str | None = option(
        None, "A table, or a text per line. By default, standard input.", exists=True
    )
    text: str | None = option(None, "One text, in place of a file.")
    text_pair: str | None = option(None, "The second text of a pair.")
    output_file: str | None = option(None, "By default, standard output.")
    output_format: str | None = option(
        None, "By default, the ending of --output_file, or else tsv.", choices=_OUTPUT_FORMATS
    )
    predict_batch_size: int = option(32, "Examples in each step.", minimum=1)
    explain: bool = option(
        False, "Add the words that drove each answer. The model runs once more for each word."
    )

    @property
    def format(self) -> str:
        ending = format_of(self.output_file or "")
        by_name = "jsonl" if ending in ("json", "ndjson") else ending
        return self.output_format or (by_name if by_name in _OUTPUT_FORMATS else "tsv")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.text is not None and self.input_file:
            raise UserError("Give --text or --input_file, not both.")
        if self.text_pair is not None and self.text is None:
            raise UserError("--text_pair needs --text. For a file, give --pair_column.")
        if self.format in BINARY_FORMATS and not self.output_file:
            raise UserError(f"--output_format={self.format} needs --output_file.")
        if (self.output_file or "").lower().endswith(".zst"):
            raise UserError("A .zst file cannot be written. End --output_file in .gz, .bz2 or .xz.")
        ending = format_of(self.output_file or "")
        if ending in BINARY_FORMATS and ending not in _OUTPUT_FORMATS and not self.output_format:
            raise UserError(f"A .{ending} file cannot be written. End --output_file in .xlsx.")


class FeatureOptions(Options):
    """Features"""

    input_file: str = option(
        "", "A text on each line; ' ||| ' divides a pair.", required=True, exists=True
    )
    output_file: str = option(
        "",
        "JSON Lines of every token's vectors; or, if it ends in .npy, one vector for each line.",
        required=True,
    )
    layers: str = option(
        "-1,-2,-3,-4",
        "Counted from 0 or from -1. For .npy the default is -1, and several are pooled one by one "
        "and joined.",
    )
    pooling: str | None = option(None, f"For .npy. {_POOLING}", choices=("mean", "max", "cls"))
    max_seq_length: int = option(
        128,
        "Longer inputs are cut to this many tokens. For .npy, a sentence model has its own.",
        minimum=5,
    )
    batch_size: int = option(32, "Examples in each step.", minimum=1)
    encoding: str | None = encoding_option()
    use_one_hot_embeddings: bool = option(False, "A flag of Google's BERT code. It is ignored.")

    @property
    def is_pooled(self) -> bool:
        return self.output_file.lower().endswith(".npy")

    @property
    def layer_numbers(self) -> list[int]:
        try:
            return [int(number) for number in self.layers.split(",")]
        except ValueError:
            raise UserError(f"--layers={self.layers} must be numbers, such as -1,-2.") from None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.layer_numbers and self.pooling and not self.is_pooled:
            raise UserError("--pooling gives one vector for each line. End --output_file in .npy.")


class TextOptions(Options):
    """Input"""

    text: str = option("", "The text. [MASK] in it stands for one token.", required=True)
    text_pair: str | None = option(None, "A second text.")
