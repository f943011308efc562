"""Runs a task's ops on texts that the tokenizer in Python has split."""

import numpy as np
import tensorflow as tf

from bert_tf.export.ops.table import ops_of
from bert_tf.export.ops.windows import TokenTensors
from bert_tf.inference.engines.saved_model import to_arrays


def token_tensors(tokenizer, texts):
    rows = [list(tokenizer.spans(text)) for text in texts]
    flat = np.array([span for row in rows for span in row], np.int32).reshape(-1, 4)
    ids, starts, ends, opens = map(tf.constant, flat.T)
    return TokenTensors(
        tf.RaggedTensor.from_row_lengths(ids, np.array(list(map(len, rows)), np.int64)),
        tf.constant([text.encode(errors="replace") for text in texts], tf.string),
        {"starts": starts, "ends": ends, "opens": opens},
    )


def windows_in_ops(task, tokenizer, examples):
    first = token_tensors(tokenizer, [example.text for example in examples])
    second = token_tensors(tokenizer, [example.pair or "" for example in examples])
    return ops_of(task).windows(first, second, tokenizer.vocabulary)


def decoded_in_ops(task, tokenizer, examples, outputs):
    tensors = {name: tf.constant(values) for name, values in outputs.items()}
    return to_arrays(ops_of(task).decode(tensors, windows_in_ops(task, tokenizer, examples)))
