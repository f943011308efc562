"""Fine-tune and run a model that finds the answer to a question in a passage.

bert-tf run_squad --init_checkpoint=MODEL --train_file=train.json --output_dir=run
bert-tf run_squad --init_checkpoint=run --predict_file=dev.json
"""

import dataclasses
from collections.abc import Collection

from bert_tf.commands import fine_tuning
from bert_tf.commands.flags import Flags
from bert_tf.errors import UserError
from bert_tf.options import Options, option
from bert_tf.readers.options import encoding_option
from bert_tf.training.options import FineTuneOptions
from bert_tf.training.recipes.options import StoppingOptions
from bert_tf.tuning import auto


class QuestionOptions(Options):
    """Data files"""

    train_file: str | None = option(None, "Questions with answers, in SQuAD's JSON.", exists=True)
    predict_file: str | None = option(
        None, "Questions to answer. If it has their answers, it is scored too.", exists=True
    )
    dev_fraction: float = option(
        0.0, "With no other answers to score, hold out this share.", minimum=0, maximum=0.9
    )
    encoding: str | None = encoding_option()
    verbose_logging: bool = option(False, "Name every training answer that could not be found.")


class SquadOptions(Options):
    """Questions and answers (a trained model remembers these)"""

    max_seq_length: int | None = option(
        None, "The most tokens in a window. 384 for a new model.", minimum=5
    )
    doc_stride: int | None = option(
        None, "Tokens from one window of a passage to the next. 128 for a new model.", minimum=1
    )
    max_query_length: int | None = option(
        None, "Questions are cut to this many tokens. 64 for a new model.", minimum=1
    )
    n_best_size: int | None = option(
        None, "Answers listed for each question. 20 for a new model.", minimum=1, maximum=512
    )
    max_answer_length: int | None = option(
        None, "The most tokens in an answer. 30 for a new model.", minimum=1
    )
    version_2_with_negative: bool | None = option(
        None, "Whether a question may have no answer, as in SQuAD 2.0."
    )
    null_score_diff_threshold: float | None = option(
        None, "'No answer' wins if it leads the best answer by more than this. 0 for a new model."
    )


GROUPS = fine_tuning.groups(QuestionOptions, SquadOptions)
IDLE_FLAGS = {"head_dropout": "is not for SQuAD's head, which has only --encoder_dropout below it"}


def build_options(flags: Flags, in_memory: Collection[str]) -> FineTuneOptions:
    """One file serves to predict and, if it has the answers, to evaluate."""
    files = flags[QuestionOptions]
    stops = bool(flags.non_default(StoppingOptions))
    trains, evaluates, predicts = fine_tuning.steps(flags)
    holds_out = bool(files.dev_fraction and files.train_file)
    if trains and not files.train_file:
        raise UserError("--do_train needs --train_file.")
    if (predicts or ((evaluates or stops) and not holds_out)) and not files.predict_file:
        raise UserError("Predicting, evaluating and stopping early need --predict_file.")
    given = flags.as_paths(SquadOptions, QuestionOptions)
    options = fine_tuning.build_options(flags, "run_squad", "answering", given, ("dev", "test"))
    splits = ["train"] if trains or holds_out else []
    if files.predict_file and (evaluates or predicts or stops):
        splits.append("dev" if evaluates and not holds_out else "test")
    return dataclasses.replace(
        options,
        evaluates=evaluates or predicts,
        writes_records=flags[fine_tuning.RecipeChoice].recipe == "original",
        splits=splits,
        files=dataclasses.replace(
            options.files, dev_file=files.predict_file, test_file=files.predict_file
        ),
    )


COMMAND = fine_tuning.Command(GROUPS, IDLE_FLAGS, build_options, auto.RULES["squad"])


def run(flags: Flags) -> None:
    fine_tuning.run(COMMAND, flags)
