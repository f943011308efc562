"""Train sentence vectors for search, on pairs, triplets, scored pairs or texts with classes.

bert-tf run_embedder --train_file=pairs.csv --dev_fraction=0.1 --output_dir=embedder
bert-tf run_embedder --init_checkpoint=embedder --dev_file=more_pairs.csv

The columns tell the kinds apart: question and answer; those and negative; sentence1, sentence2
and score; or text and label. Training starts from a sentence model for the texts' language, unless
--init_checkpoint names another. --recipe=auto chooses the dev rows and the training flags.
"""

import contextlib
import math
from collections.abc import Collection

from bert_tf.checkpoints.options import ModelOptions
from bert_tf.commands import fine_tuning
from bert_tf.commands.flags import Flags
from bert_tf.errors import UserError
from bert_tf.export.options import ExportOptions
from bert_tf.options import Options, option
from bert_tf.readers.options import FileOptions, TableOptions
from bert_tf.runtime.options import DeviceOptions
from bert_tf.training.options import EpochOptions, FineTuneOptions, RunOptions, TrainOptions
from bert_tf.training.recipes.options import (
    NegativeOptions,
    RateOptions,
    RegularizationOptions,
    StoppingOptions,
)
from bert_tf.tuning import auto


def _check_range(ends: list[str]) -> None:
    with contextlib.suppress(TypeError, ValueError):
        unlike, alike = map(float, ends)
        if unlike != alike and math.isfinite(alike - unlike) and not isinstance(ends, str):
            return
    raise UserError("--score_range is a list of two different numbers, such as 0,5.")


class EmbedderOptions(Options):
    """Embedder"""

    negative_columns: list[str] | None = option(
        None,
        "Columns of texts that a row must not find. By default, negative, negative_2 and so on.",
    )
    score_range: list[str] | None = option(
        None,
        "The score of the least alike pairs, and that of the most alike, such as 0,5. By default, "
        "the lowest and the highest in the training file. The model remembers it.",
        check=_check_range,
    )
    max_seq_length: int | None = option(
        None, "The most tokens in a text. A sentence model's own, or else 128.", minimum=5
    )
    pooling: str | None = option(
        None, "A sentence model's own, or else mean.", choices=("mean", "max", "cls")
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.negative_columns, str):
            raise UserError("negative_columns must be a list, not a string.")


GROUPS = (
    *(RunOptions, ModelOptions, FileOptions, TableOptions, EmbedderOptions, NegativeOptions),
    fine_tuning.RecipeChoice,
    *(TrainOptions, EpochOptions, RateOptions, RegularizationOptions, StoppingOptions),
    *(ExportOptions, DeviceOptions),
)
_UNREAD = ("number_columns", "keep_columns", "offsets", "head_dropout")
_ADVERSARIAL = ("adversarial", "adversarial_epsilon", "adversarial_steps")
IDLE_FLAGS = {
    "test_file": "is not for an embedder, which `bert-tf search` and `bert-tf predict` ask",
    **dict.fromkeys((*_UNREAD, *_ADVERSARIAL), "is not for an embedder"),
}


def build_options(flags: Flags, in_memory: Collection[str]) -> FineTuneOptions:
    task = flags.non_default(EmbedderOptions)
    return fine_tuning.build_options(flags, "run_embedder", "embedding", task, in_memory)


COMMAND = fine_tuning.Command(
    GROUPS, IDLE_FLAGS, build_options, auto.RULES["embedder"], has_default_model=True
)


def run(flags: Flags) -> None:
    fine_tuning.run(COMMAND, flags)
