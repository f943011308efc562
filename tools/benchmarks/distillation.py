"""Texts a second of a student and of its teacher, over a task's dev file from raw text."""

import time

import bert_tf
from bert_tf.data import splits
from bert_tf.data.options import FileOptions, TableOptions

BATCH_SIZE = 32


def teacher(model: str, task_name: str, data_dir: str, **_: str) -> list[float]:
    files = FileOptions(task_name=task_name, data_dir=data_dir)
    examples, predictor = splits.read_split("dev", files, TableOptions()), bert_tf.load(model)
    predictor.answer(examples[:BATCH_SIZE], BATCH_SIZE)  # The first call traces.
    start = time.perf_counter()
    predictor.answer(examples, BATCH_SIZE)
    return [len(examples) / (time.perf_counter() - start)]


def student(student: str, task_name: str, data_dir: str, **_: str) -> list[float]:
    return teacher(student, task_name, data_dir)
