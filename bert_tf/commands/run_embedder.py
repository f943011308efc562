"""Train sentence vectors for search, on pairs, triplets, scored pairs or texts with classes.

bert-tf run_embedder --train_file=pairs.csv --dev_fraction=0.1 --output_dir=embedder
bert-tf run_embedder --init_checkpoint=embedder --dev_file=more_pairs.csv

The columns tell the kinds apart: question and answer; those and negative; sentence1, sentence2
and score; or text and label. Training starts from a sentence model for the texts' language, unless
--init_checkpoint names another.
"""

import contextlib
import dataclasses
import math

from bert_tf.checkpoints import default_models
from bert_tf.checkpoints.options import ModelOptions
from bert_tf.commands import fine_tuning, recipe
from bert_tf.commands.flags import Flags
from bert_tf.errors import UserError
from bert_tf.export.options import ExportOptions
from bert_tf.options import Options, option
from bert_tf.readers.options import FileOptions, TableOptions
from bert_tf.readers.pairs import read_pairs
from bert_tf.runtime.options import DeviceOptions
from bert_tf.training.options import EpochOptions, FineTuneOptions, RunOptions, TrainOptions
from bert_tf.training.recipes.options import (
    NegativeOptions,
    RateOptions,
    RegularOptions,
    StoppingOptions,
)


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
        None, "The most word pieces in a text. A sentence model's own, or else 128.", minimum=5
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
    *(TrainOptions, EpochOptions, RateOptions, RegularOptions, StoppingOptions),
    *(ExportOptions, DeviceOptions),
)
_FOR_OTHER_TASKS = {
    "test_file": "Use `bert-tf search --do_eval`, or `bert-tf predict` for vectors",
    "head_dropout": "Use --encoder_dropout",
    "adversarial": "Drop it",
    "number_columns": "Drop it",
    "keep_columns": "Drop it",
}


def build_options(flags: Flags, in_memory: recipe.InMemory) -> FineTuneOptions:
    given = flags.non_default()
    for name in sorted(given.keys() & _FOR_OTHER_TASKS.keys()):
        raise UserError(f"--{name} is not for an embedder. {_FOR_OTHER_TASKS[name]}.")
    task = flags.non_default(EmbedderOptions)
    options = fine_tuning.build_options(flags, "run_embedder", "embedding", task, in_memory)
    has_model = given.keys() & {"init_checkpoint", "bert_config_file"}
    if has_model or ("output_dir" in given and not options.trains):
        return options

    # The texts choose the model. They are handed on, since a pipe cannot be read again.
    negatives = flags[EmbedderOptions].negative_columns or ()
    examples = {
        split: read_pairs(split, options.files, flags[TableOptions], negatives)
        for split in options.splits
    }
    rows = examples.get("train") or examples["dev"]
    model = default_models.for_vectors(text for row in rows for text in (row.text, row.pair or ""))
    flags = Flags(flags.groups, {**flags.typed, "init_checkpoint": model})
    options = fine_tuning.build_options(flags, "run_embedder", "embedding", task, examples)
    return dataclasses.replace(options, examples=examples)


def run(flags: Flags) -> None:
    fine_tuning.run(build_options(flags, {}))
