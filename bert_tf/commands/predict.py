"""Run a run folder or an export over a file, standard input or one text.

bert-tf predict --model_dir=run --text='The parcel never came.'
bert-tf predict --model_dir=served --input_file=new.csv --keep_columns=id --output_file=out.xlsx
"""

import sys

from bert_tf import storage
from bert_tf.checkpoints.options import TrainedModelOptions
from bert_tf.commands.flags import Flags, names_in
from bert_tf.commands.unused import refuse_idle, refuse_typed
from bert_tf.errors import UserError
from bert_tf.inference.options import MODEL_GROUPS, EngineOptions, StreamOptions
from bert_tf.readers.options import TableOptions
from bert_tf.runtime.options import InferenceDeviceOptions

GROUPS = (*MODEL_GROUPS, StreamOptions, TableOptions)
IDLE_FLAGS = {
    "scale_labels": "is for training",
    **dict.fromkeys(("label_column", "skip_labels", "offsets"), "is for labelled rows"),
}


def run(flags: Flags) -> None:
    refuse_idle(flags, IDLE_FLAGS)
    stream = flags[StreamOptions]
    table = flags[TableOptions]
    if stream.text is None and not stream.input_file and sys.stdin.isatty():
        raise UserError("There is no input. Give --text or --input_file, or pipe texts in.")
    if stream.text is not None:
        reason = "is for --input_file: --text has no columns"
        refuse_typed(flags, names_in([TableOptions]), reason)

    from bert_tf.inference import loading, streaming

    predictor = loading.open_model(
        flags[TrainedModelOptions].as_initial(),
        loading.task_flags(flags.typed),
        flags[InferenceDeviceOptions],
        flags[EngineOptions].engine,
        is_one_job=True,
    )
    examples = streaming.read_stream(stream, table, predictor.columns)
    devices = predictor.network.devices
    writing = devices.writing if devices else storage.writing_results
    with writing(stream.output_file) as output:
        streaming.answer_stream(predictor, examples, stream, output)
