"""What is learned."""

import re

from bert_tf import storage
from bert_tf.errors import UserError
from bert_tf.options import Options, option
from bert_tf.readers.label_lists import read_label_list


class LabelOptions(Options):
    """Task (a trained model remembers these)"""

    max_seq_length: str | int | None = option(
        None,
        "The most tokens in a window, or 'auto' for the 95th percentile of the training "
        "texts. 128 for a new model.",
        minimum=5,
    )
    labels: list[str] | None = option(
        None,
        "The labels in order: comma-separated, or a text file of one a line. By default, those of "
        "the training data.",
    )

    def __post_init__(self) -> None:
        length = self.max_seq_length
        if isinstance(length, str):
            if not length.isdecimal() and length.lower() != "auto":
                raise UserError(f"--max_seq_length={length} must be a whole number, or auto.")
            parsed = int(length) if length.isdecimal() else "auto"
            object.__setattr__(self, "max_seq_length", parsed)
        if self.labels and len(self.labels) == 1 and storage.exists(self.labels[0]):
            object.__setattr__(self, "labels", read_label_list(self.labels[0]))
        super().__post_init__()
        if self.labels and (len(set(self.labels)) < max(2, len(self.labels)) or "" in self.labels):
            raise UserError(
                "--labels needs two or more different names, such as --labels=no,yes; or a file."
            )


class ClassifierOptions(LabelOptions):
    """Classifier (a trained model remembers these)"""

    label_type: str | None = option(
        None,
        "What a label is. 'single' for a new model.",
        choices=("single", "multi", "hierarchical", "regression"),
    )
    label_separator: str | None = option(
        None, "What divides a row's labels (a comma by default) or a label's levels (found)."
    )
    none_label: str | None = option(
        None, "The label of rows that belong to no class, and the answer to texts like them."
    )
    scale_labels: bool | None = option(
        None,
        "Train a regression on standard scores, so that it can learn numbers such as prices or "
        "years. The answers keep the labels' own unit.",
    )
    truncation: str | None = option(
        None,
        "What is read of a long text; 'sliding' reads all, in windows. 'head' for a new model.",
        choices=("head", "tail", "head_tail", "sliding"),
    )
    window_merge: str | None = option(
        None, "How sliding windows are merged. 'mean' for a new model.", choices=("mean", "max")
    )
    pooling: str | None = option(
        None,
        "How a text's tokens become one vector. 'cls' for a new model.",
        choices=("cls", "mean", "max", "attention"),
    )
    head: str | None = option(
        None,
        "FILE.py:CLASS, a Keras layer in place of our head. It runs only when this flag names it.",
    )
    prompt: str | None = option(
        None,
        "Classify by filling a gap, as in '{text} It was [MASK].' It needs no training. A pair's "
        "second text goes at {text_pair}.",
    )
    label_words: list[str] | None = option(
        None,
        "The word that fills the gap for each label: neg=bad,pos=great, or in the labels' order. "
        "By default, the labels themselves.",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.label_words and not self.prompt:
            raise UserError("--label_words needs --prompt, such as '{text} It was [MASK].'")
        if self.none_label is not None and not self.none_label.strip():
            raise UserError("--none_label needs a name, such as --none_label=other.")
        if self.none_label and (self.prompt or self.head):
            raise UserError("--none_label does not go with --prompt or --head. Drop one of them.")
        if self.prompt is None:
            return
        gaps = re.findall(r"(?:\[MASK\] *)+", self.prompt)
        texts, pairs = self.prompt.count("{text}"), self.prompt.count("{text_pair}")
        if len(gaps) != 1 or texts != 1 or pairs > 1:
            raise UserError("--prompt needs one {text} and one [MASK]: '{text} It was [MASK].'")
        if self.label_type not in (None, "single") or self.pooling not in (None, "cls"):
            raise UserError(
                "--prompt chooses one label at its gap. Drop --label_type and --pooling."
            )
