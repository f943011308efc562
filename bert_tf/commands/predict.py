"""Run a run folder or an export over a file, standard input or one text.

bert-tf predict --model_dir=run --text='The parcel never came.'
bert-tf predict --model_dir=served --input_file=new.csv --keep_columns=id --output_file=out.xlsx
"""

import sys
from typing import Any

from bert_tf import storage
from bert_tf.checkpoints.options import ModelOptions, TrainedModelOptions
from bert_tf.commands.flags import Flags, names_in
from bert_tf.commands.unused import refuse_typed
from bert_tf.errors import UserError
from bert_tf.inference.options import EngineOptions, StreamOptions
from bert_tf.readers.options import PublicTaskOptions, TableOptions
from bert_tf.runtime.options import DeviceOptions
from bert_tf.tasks.options import ClassifierOptions

MODEL_GROUPS = (
    TrainedModelOptions,
    PublicTaskOptions,
    ClassifierOptions,
    EngineOptions,
    DeviceOptions,
)
GROUPS = (*MODEL_GROUPS, StreamOptions, TableOptions)


def run(flags: Flags) -> None:
    stream = flags[StreamOptions]
    if stream.text is None and not stream.input_file and sys.stdin.isatty():
        raise UserError("There is no input. Give --text or --input_file, or pipe texts in.")
    if stream.text is not None:
        reason = "is for --input_file: --text has no columns"
        refuse_typed(flags, names_in([TableOptions]), reason)
    refuse_typed(flags, ["label_column", "skip_labels", "offsets"], "is for labelled rows")

    from bert_tf.inference.opening import open_model
    from bert_tf.inference.streaming import answer_stream, read_stream

    model, devices = open_model(*build_options(flags), one_job=not stream.explain)
    examples = read_stream(stream, flags[TableOptions], model.columns)
    with (devices.writing if devices else storage.writing_results)(stream.output_file) as output:
        answer_stream(model, examples, stream, output)


def build_options(flags: Flags) -> tuple[ModelOptions, dict[str, Any], DeviceOptions, str]:
    """The model, its task's flags, its devices and its engine."""
    given = flags.non_default(ClassifierOptions, PublicTaskOptions)
    return (
        flags[TrainedModelOptions].as_initial(),
        given,
        flags[DeviceOptions],
        flags[EngineOptions].engine,
    )
