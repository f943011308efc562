"""Writes `tf.train.Example` records."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence

import tensorflow as tf

from bert_tf import storage
from bert_tf.text.windows import TOKEN_INPUTS, Features, pad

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


def write_classifier_records(path: str, windows: Features, width: int) -> None:
    """The original's `train.tf_record` and its kin. Windows with no label get label 0."""
    with writing(path) as write:
        for start in range(0, int(windows["input_ids"].nrows()), _CHUNK):
            batch = pad({name: v[start : start + _CHUNK] for name, v in windows.items()}, width)
            one = tf.ones_like(batch["input_ids"][:, :1])
            columns = {name: batch[name] for name in TOKEN_INPUTS}
            columns["label_ids"] = tf.reshape(batch.get("label_ids", one * 0), [len(one), -1])
            columns["is_real_example"] = one
            for row in zip(*(value.numpy().tolist() for value in columns.values()), strict=True):
                write(serialize(dict(zip(columns, row, strict=True))))
