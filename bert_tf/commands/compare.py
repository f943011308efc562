"""Show trained runs side by side, and whether their difference exceeds noise.

bert-tf compare run other
bert-tf compare run other --dev_file=dev.csv --max_score_drop=0.01
"""

from bert_tf.checkpoints.locate import repository_of
from bert_tf.commands.flags import Flags, names_in
from bert_tf.commands.unused import refuse_typed
from bert_tf.errors import UserError
from bert_tf.options import Options, option
from bert_tf.readers.options import FileOptions, TableOptions


class CompareOptions(Options):
    """What to compare"""

    runs: list[str] | None = option(
        None, "Run folders, which need no flag. Each is tested against the first.", positional=True
    )
    dev_file: str | None = option(
        None, "Score them on these rows. By default, as each last scored itself.", exists=True
    )
    max_score_drop: float | None = option(
        None, "Fail if a run's score is this much below the first's, such as 0.01.", minimum=0
    )


GROUPS = (CompareOptions, TableOptions)
IDLE_FLAGS = {"keep_columns": "is for predict"}


def run(flags: Flags) -> None:
    names = flags[CompareOptions].runs or []
    if len(names) < 2:
        raise UserError("Name two or more run folders: bert-tf compare run other.")
    for name, reason in IDLE_FLAGS.items():
        refuse_typed(flags, [name], reason)
    if not flags[CompareOptions].dev_file:
        refuse_typed(flags, names_in([TableOptions]), "is for reading --dev_file")
    for name in names:
        repository_of(name)  # It refuses a path that is not there.

    from bert_tf.reports import comparison

    entries = comparison.examine_all(names, flags[FileOptions], flags[TableOptions])
    print(comparison.describe(entries))
    most = flags[CompareOptions].max_score_drop
    if most is not None:
        comparison.require_no_drop(entries, most)
