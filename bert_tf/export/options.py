"""How a model is exported."""

import re

from bert_tf.errors import UserError
from bert_tf.options import Options, option

KEY_VARIABLE = "BERT_TF_API_KEY"  # A flag would show the key to all who can list processes.
MAX_BATCH_SIZE = 256
DEFAULT_NAME = "bert"
DEFAULT_MAX_DROP = 0.01
_PLAIN = ("huggingface", "keras_nlp", "model_garden", "release")


def check_model_name(name: str) -> None:
    if not re.fullmatch(r"\w[\w.-]*", name, re.ASCII):
        raise UserError("--model_name may hold only letters, digits, '_', '.' and '-'.")


class ExportOptions(Options):
    """Export"""

    export_dir: str | None = option(
        None, "Write a SavedModel that takes raw text, as the next version in this folder."
    )
    model_name: str = option(DEFAULT_NAME, "The model's name in the server's URLs.")

    def __post_init__(self) -> None:
        super().__post_init__()
        check_model_name(self.model_name)


class FormatOptions(Options):
    """Format"""

    format: str | None = option(
        None,
        "saved_model, unless --quantize is given. Those after onnx write a plain model folder, "
        "without Adam's slots.",
        choices=("saved_model", "onnx", *_PLAIN),
    )
    quantize: str | None = option(
        None, "Make an ONNX model smaller and faster.", choices=("int8", "bfloat16")
    )
    calibration_file: str | None = option(
        None,
        "Texts like those to come, such as the training file. They fix the scales of int8, which "
        "makes it faster.",
        exists=True,
    )
    max_score_drop: float | None = option(
        None,
        "Refuse an export whose dev score is lower by more than this. By default "
        f"{DEFAULT_MAX_DROP}, one point.",
        minimum=0,
        maximum=1,
    )
    takes_pairs: bool | None = option(
        None, "Whether a model that does not record it was trained on pairs of texts."
    )
    embedding_only: bool = option(False, "Export sentence vectors alone. It needs no trained head.")
    pooling_layer: int | None = option(
        None,
        "With --embedding_only, the layer to pool, counted from 0 or from -1. The last by default; "
        "bert-as-service's is -2.",
    )
    text_ops: bool = option(
        True, "Tokenize inside the SavedModel. Without, it takes ids and needs only TensorFlow."
    )
    like: str | None = option(
        None, "An old SavedModel, whose signatures the export gets instead of ours.", exists=True
    )
    like_names: list[str] | None = option(
        None,
        "What inputs and outputs of --like are, where its graph does not show it: "
        "scores=probabilities,loss=none.",
    )

    @property
    def takes_text(self) -> bool:
        return self.text_ops and not self.like

    @property
    def meanings(self) -> dict[str, str]:
        """Our name for each old one that --like_names gives."""
        entries = (entry.rpartition("=") for entry in self.like_names or ())
        return {old: ours for old, _, ours in entries}

    @property
    def precision(self) -> str | None:
        """As an export records it."""
        return "static_int8" if self.calibration_file else self.quantize

    @property
    def is_plain(self) -> bool:
        """Whether it is a model folder for another tool, rather than a version to be served."""
        return self.format in _PLAIN

    @property
    def is_onnx(self) -> bool:
        return self.format == "onnx" or self.quantize is not None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.quantize and self.format not in (None, "onnx"):
            raise UserError(f"--quantize={self.quantize} needs --format=onnx.")
        if self.calibration_file and self.quantize != "int8":
            raise UserError("--calibration_file is for --quantize=int8. Add that, or drop it.")
        if self.pooling_layer is not None and not self.embedding_only:
            raise UserError("--pooling_layer is for --embedding_only. Add that, or drop it.")
        if self.like and (self.quantize or self.format not in (None, "saved_model")):
            raise UserError("--like writes a SavedModel. Drop --format and --quantize.")
        are_pairs = all(old and ours for old, ours in self.meanings.items())
        if self.like_names and not (self.like and are_pairs):
            raise UserError("--like_names goes with --like, as a list of OLD_NAME=OUR_NAME.")
