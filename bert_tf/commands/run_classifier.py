"""Fine-tune, evaluate and run a text classifier.

  bert-tf run_classifier --init_checkpoint=uncased_L-12_H-768_A-12 \\
      --train_file=train.csv --dev_file=dev.csv --output_dir=run
  bert-tf run_classifier --init_checkpoint=run --test_file=new.csv
"""

from collections.abc import Collection

from bert_tf.commands import fine_tuning
from bert_tf.commands.flags import Flags
from bert_tf.readers.options import FileOptions, PublicTaskOptions, TableOptions
from bert_tf.readers.processors import ProcessorOptions, as_texts
from bert_tf.tasks.options import ClassifierOptions
from bert_tf.training.options import FineTuneOptions
from bert_tf.training.recipes.options import ConfidenceOptions, ImbalanceOptions, MethodOptions
from bert_tf.tuning import auto

GROUPS = fine_tuning.groups(
    FileOptions,
    ProcessorOptions,
    TableOptions,
    ClassifierOptions,
    MethodOptions,
    ImbalanceOptions,
    ConfidenceOptions,
)
IDLE_FLAGS = {"offsets": "is for a tagger's entities"}


def build_options(flags: Flags, in_memory: Collection[str]) -> FineTuneOptions:
    given = flags.non_default(ClassifierOptions, PublicTaskOptions)
    columns = flags[TableOptions].number_columns
    if "head" in given and columns:
        given["number_columns"] = columns
    task_name = "own_classification" if "head" in given else "classification"
    return fine_tuning.build_options(flags, "run_classifier", task_name, given, in_memory)


COMMAND = fine_tuning.Command(GROUPS, IDLE_FLAGS, build_options, auto.RULES["classifier"], as_texts)


def run(flags: Flags) -> None:
    fine_tuning.run(COMMAND, flags)
