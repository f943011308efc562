"""Writes `tf.train.Example` records."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import tensorflow as tf

from bert_tf import storage
from bert_tf.text.windows import Features, count, model_inputs, pad, select

_CHUNK = 1024


def serialize(features: Mapping[str, Sequence[float]]) -> bytes:
    """Lists of Python floats become float features, and the rest int64."""
    example = tf.train.Example()
    for name, values in features.items():
        feature = example.features.feature[name]
        is_float = isinstance(values[0], float)
        (feature.float_list if is_float else feature.int64_list).value.extend(values)
    return example.SerializeToString(deterministic=True)


@contextlib.contextmanager
def writing(path: str) -> Iterator[Callable[[bytes], None]]:
    with storage.draft_of(path) as draft, tf.io.TFRecordWriter(draft) as writer:
        yield writer.write


def write_windows(path: str, windows: Features, columns: Mapping[str, Any], width: int) -> None:
    """Google's `train.tf_record` and its kin: the tokens, and some further columns."""
    features = {**model_inputs(windows), **columns}
    with writing(path) as write:
        for start in range(0, count(windows), _CHUNK):
            batch = pad(select(features, slice(start, start + _CHUNK)), width)
            lists = [values.reshape(len(values), -1).tolist() for values in batch.values()]
            for row in zip(*lists, strict=True):
                write(serialize(dict(zip(batch, row, strict=True))))
