"""Makes the models of forks: other heads on the micro encoder, as TensorFlow 1.15 exported it."""

import contextlib
import shutil

import numpy as np
import tensorflow as tf

from tests.support import GOLDEN, MICRO

v1 = tf.compat.v1
FORKS = GOLDEN / "forks"
TOKENS, POOLED = "bert/encoder/Reshape_3:0", "bert/pooler/dense/Tanh:0"
INPUTS = {name: f"{name}_1:0" for name in ("input_ids", "input_mask", "segment_ids")}


@contextlib.contextmanager
def session(name="served_ids"):
    with tf.Graph().as_default(), v1.Session() as opened:
        v1.saved_model.load(opened, ["serve"], str(FORKS / name))
        yield opened


def weight(opened, name, *shape):
    values = np.random.default_rng(len(name)).normal(size=shape).astype("f")
    variable = v1.get_variable(name, initializer=values)
    opened.run(variable.initializer)
    return variable


def freeze(opened, path, *outputs):
    names = [output.partition(":")[0] for output in outputs]
    graph = v1.graph_util.convert_variables_to_constants(opened, opened.graph_def, names)
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(graph.SerializeToString())
    shutil.copy(MICRO / "vocab.txt", path.parent)
    return path


def mrpc_records():
    """The test rows that the original encoded, and its answers to them."""
    records = list(tf.data.TFRecordDataset(str(MICRO / "classifier/predict.tf_record")))
    shapes = {name: tf.io.FixedLenFeature([40], tf.int64) for name in INPUTS}
    ids = {name: v.numpy() for name, v in tf.io.parse_example(records, shapes).items()}
    return [r.numpy() for r in records], ids, np.loadtxt(MICRO / "classifier/test_results.tsv")


# A fork's run_classifier.py, with two processors.
SCRIPT = """
import csv
import os

import modeling
import optimization
import tensorflow as tf
import tokenization
from tensorflow.contrib import crf

flags = tf.flags
FLAGS = flags.FLAGS
flags.DEFINE_string("data_dir", None, "")
flags.DEFINE_string("output_dir", None, "")
flags.DEFINE_integer("max_seq_length", 128, "")
flags.DEFINE_string("suffix", "tsv", "")
flags.mark_flag_as_required("output_dir")
LOOP = tf.contrib.tpu.InputPipelineConfig.PER_HOST_V2


class Hook(tf.estimator.SessionRunHook):
    pass


class InputExample(object):
    def __init__(self, guid, text_a, text_b=None, label=None):
        self.guid, self.text_a, self.text_b, self.label = guid, text_a, text_b, label


class Pairs(object):
    def get_labels(self):
        return ["0", "1"]

    def get_train_examples(self, data_dir):
        return self._read("train")

    def get_dev_examples(self, data_dir):
        return self._read("dev")

    def get_test_examples(self, data_dir):
        return self._read("test")

    def _read(self, name):
        print("reading", name)
        with tf.gfile.Open(os.path.join(FLAGS.data_dir, name + "." + FLAGS.suffix)) as f:
            rows = list(csv.reader(f, delimiter="\\t", quotechar=None))[1:]
        return [InputExample(0, tokenization.convert_to_unicode(r[3]), r[4], r[0]) for r in rows]


class Gathering(object):
    def __init__(self, output_dir):
        self.seen = []

    def get_labels(self):
        return self.seen

    def get_train_examples(self, data_dir):
        self.seen += ["O", "B-PER", "X", "[CLS]", "[SEP]"]
        return [InputExample(0, "Ada left", label="B-PER O")]

    def get_dev_examples(self, data_dir):
        return crf.viterbi_decode()

    def get_test_examples(self, data_dir):
        return [InputExample(0, ["Boris", "came"], label="O O")]


def main(_):
    processors = {"pairs": Pairs, "gathering": Gathering}


if __name__ == "__main__":
    tf.app.run()
"""
