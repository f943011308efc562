"""Write the vectors of every token, or one vector for each line.

bert-tf extract_features --init_checkpoint=MODEL --input_file=lines.txt --output_file=tokens.jsonl
bert-tf extract_features --init_checkpoint=MODEL --input_file=lines.txt --output_file=lines.npy
"""

from bert_tf.checkpoints.options import ModelOptions
from bert_tf.commands.flags import Flags
from bert_tf.inference.options import FeatureOptions
from bert_tf.runtime.options import InferenceDeviceOptions

GROUPS = (FeatureOptions, ModelOptions, InferenceDeviceOptions)


def run(flags: Flags) -> None:
    from bert_tf.inference.features import extract
    from bert_tf.runtime.devices import connect

    devices = connect(flags[InferenceDeviceOptions])
    extract(flags[FeatureOptions], flags.typed, flags[ModelOptions], devices)
