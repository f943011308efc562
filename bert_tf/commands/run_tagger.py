"""Fine-tune, evaluate and run a tagger of named entities or parts of speech.

bert-tf run_tagger --init_checkpoint=cased_L-12_H-768_A-12 --train_file=train.txt --output_dir=run
bert-tf run_tagger --init_checkpoint=run --test_file=sentences.txt
"""

from bert_tf.commands import fine_tuning, processor, recipe
from bert_tf.commands.flags import Flags
from bert_tf.errors import UserError
from bert_tf.options import option
from bert_tf.readers.options import FileOptions, TableOptions
from bert_tf.readers.processors import ProcessorOptions, as_sentences
from bert_tf.tasks.options import LabelOptions
from bert_tf.training.options import FineTuneOptions


class TaggerOptions(LabelOptions):
    """Tagger (a trained model remembers these)"""

    crf: bool | None = option(
        None, "Choose each sentence's tags together, with a CRF. False for a new model."
    )


GROUPS = fine_tuning.groups(FileOptions, ProcessorOptions, TableOptions, TaggerOptions)


@processor.reading(as_sentences)
@recipe.applies("tagger")
def build_options(flags: Flags, in_memory: recipe.InMemory) -> FineTuneOptions:
    if flags[FileOptions].task_name:
        raise UserError("--task_name is for run_classifier. Give --data_dir or the files.")
    return fine_tuning.build_options(
        flags, "run_tagger", "tagging", flags.non_default(TaggerOptions), in_memory
    )


def run(flags: Flags) -> None:
    fine_tuning.run(build_options(flags, {}))
