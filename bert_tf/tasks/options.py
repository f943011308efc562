"""What is learned."""

import dataclasses
import re

from bert_tf.corpus.options import SENTENCE_OBJECTIVES
from bert_tf.errors import UserError
from bert_tf.options import Options, option


@dataclasses.dataclass(frozen=True)
class LabelOptions(Options):
    """Task (a trained model remembers these)"""

    max_seq_length: str | int | None = option(
        None,
        "The most word pieces in a window, or 'auto' for the 95th percentile of the training "
        "texts. 128 for a new model.",
        minimum=5,
    )
    labels: list[str] | None = option(
        None, "The labels in order, comma-separated. By default, those of the training data."
    )

    def __post_init__(self) -> None:
        if isinstance(length := self.max_seq_length, str):
            if not length.isdecimal() and length.lower() != "auto":
                raise UserError(f"--max_seq_length={length} must be a whole number, or auto.")
            object.__setattr__(
                self, "max_seq_length", int(length) if length.isdecimal() else "auto"
            )
        super().__post_init__()
        if self.labels and (len(set(self.labels)) < max(2, len(self.labels)) or "" in self.labels):
            raise UserError("--labels needs two or more different names, such as --labels=no,yes.")


@dataclasses.dataclass(frozen=True)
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
        if self.prompt is None:
            return
        gaps = re.findall(r"(?:\[MASK\] *)+", self.prompt)
        if (len(gaps), self.prompt.count("{text}")) != (1, 1) or self.prompt.count(
            "{text_pair}"
        ) > 1:
            raise UserError("--prompt needs one {text} and one [MASK]: '{text} It was [MASK].'")
        if self.label_type not in (None, "single") or self.pooling not in (None, "cls"):
            raise UserError(
                "--prompt chooses one label at its gap. Drop --label_type and --pooling."
            )


@dataclasses.dataclass(frozen=True)
class SquadOptions(Options):
    """Questions and answers (a trained model remembers these)"""

    max_seq_length: int | None = option(
        None, "The most word pieces in a window. 384 for a new model.", minimum=5
    )
    doc_stride: int | None = option(
        None, "Pieces from one window of a passage to the next. 128 for a new model.", minimum=1
    )
    max_query_length: int | None = option(
        None, "Questions are cut to this many pieces. 64 for a new model.", minimum=1
    )
    n_best_size: int | None = option(
        None, "Answers listed for each question. 20 for a new model.", minimum=1, maximum=512
    )
    max_answer_length: int | None = option(
        None, "The most pieces in an answer. 30 for a new model.", minimum=1
    )
    version_2_with_negative: bool | None = option(
        None, "Whether a question may have no answer, as in SQuAD 2.0."
    )
    null_score_diff_threshold: float | None = option(
        None, "'No answer' wins if it leads the best answer by more than this. 0 for a new model."
    )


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
