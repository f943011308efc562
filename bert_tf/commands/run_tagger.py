"""Fine-tune, evaluate and run a tagger of named entities or parts of speech.

bert-tf run_tagger --init_checkpoint=cased_L-12_H-768_A-12 --train_file=train.txt --output_dir=run
bert-tf run_tagger --init_checkpoint=run --test_file=sentences.txt
"""

from collections.abc import Collection

from bert_tf.commands import fine_tuning
from bert_tf.commands.flags import Flags
from bert_tf.options import option
from bert_tf.readers.options import FileOptions, TableOptions
from bert_tf.readers.processors import ProcessorOptions, as_sentences
from bert_tf.tasks.options import LabelOptions
from bert_tf.training.options import FineTuneOptions
from bert_tf.tuning import auto


class TaggerOptions(LabelOptions):
    """Tagger (a trained model remembers these)"""

    crf: bool | None = option(
        None, "Choose each sentence's tags together, with a CRF. False for a new model."
    )


GROUPS = fine_tuning.groups(FileOptions, ProcessorOptions, TableOptions, TaggerOptions)
IDLE_FLAGS = {
    "task_name": "is for run_classifier, and a tagger reads --data_dir or the named files",
    **dict.fromkeys(("pair_column", "number_columns", "xnli_language"), "is not for a tagger"),
}


def build_options(flags: Flags, in_memory: Collection[str]) -> FineTuneOptions:
    return fine_tuning.build_options(
        flags, "run_tagger", "tagging", flags.non_default(TaggerOptions), in_memory
    )


COMMAND = fine_tuning.Command(GROUPS, IDLE_FLAGS, build_options, auto.RULES["tagger"], as_sentences)


def run(flags: Flags) -> None:
    fine_tuning.run(COMMAND, flags)
