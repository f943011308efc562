"""Write a training file with further, marked rows: synonyms, other words, translations.

bert-tf augment --train_file=train.csv --synonyms_file=groups.txt --output_file=more.csv
"""

from bert_tf.checkpoints.options import ModelOptions
from bert_tf.commands.flags import Flags, names_in
from bert_tf.commands.unused import refuse_typed
from bert_tf.errors import UserError
from bert_tf.readers.options import TableOptions
from bert_tf.training.recipes.options import AugmentOptions

GROUPS = (AugmentOptions, TableOptions, ModelOptions)
IDLE_FLAGS = dict.fromkeys(("keep_columns", "number_columns", "offsets"), "is not for augment")


def run(flags: Flags) -> None:
    options = flags[AugmentOptions]
    if options.replace_by_model and not flags[ModelOptions].init_checkpoint:
        raise UserError("--replace_by_model needs --init_checkpoint, such as a release's name.")
    if not options.replace_by_model:
        refuse_typed(flags, names_in([ModelOptions]), "is for --replace_by_model")
    if not (options.replace_by_model or options.synonyms_file):
        refuse_typed(flags, ["copies", "replace_share", "seed"], "is for swapping words")
    for name, reason in IDLE_FLAGS.items():
        refuse_typed(flags, [name], reason)

    from bert_tf.training.recipes.augmented_file import augment

    augment(options, flags[TableOptions], flags[ModelOptions])
