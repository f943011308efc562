"""Fine-tune, evaluate and run a text classifier.

  bert-tf run_classifier --init_checkpoint=uncased_L-12_H-768_A-12 \\
      --train_file=train.csv --dev_file=dev.csv --output_dir=run
  bert-tf run_classifier --init_checkpoint=run --test_file=new.csv
"""

from bert_tf.commands import fine_tuning, processor, recipe
from bert_tf.commands.flags import Flags
from bert_tf.readers.options import FileOptions, PublicTaskOptions, TableOptions
from bert_tf.readers.processors import ProcessorOptions, as_texts
from bert_tf.tasks.options import ClassifierOptions
from bert_tf.training.options import FineTuneOptions
from bert_tf.training.recipes.options import ConfidenceOptions, ImbalanceOptions

GROUPS = fine_tuning.groups(
    FileOptions,
    ProcessorOptions,
    TableOptions,
    ClassifierOptions,
    ImbalanceOptions,
    ConfidenceOptions,
)


@processor.reading(as_texts)
@recipe.applies("classifier")
def build_options(flags: Flags, in_memory: recipe.InMemory) -> FineTuneOptions:
    given = flags.non_default(ClassifierOptions, PublicTaskOptions)
    if "head" in given and (columns := flags[TableOptions].number_columns):
        given["number_columns"] = columns
    task_name = "own_classification" if "head" in given else "classification"
    return fine_tuning.build_options(flags, "run_classifier", task_name, given, in_memory)


def run(flags: Flags) -> None:
    fine_tuning.run(build_options(flags, {}))
