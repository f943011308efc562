"""Writes the batches and texts that all the contenders of a race are given."""

import itertools
import json
from pathlib import Path
from typing import Any

import numpy as np

from bert_tf.batching import batches, records
from bert_tf.batching.batch_types import BatchLayout
from bert_tf.checkpoints.folder import open_weights
from bert_tf.checkpoints.options import ModelOptions
from bert_tf.readers import glue, questions, splits
from bert_tf.readers.options import FileOptions, TableOptions
from bert_tf.tasks.classification.task import Classification
from bert_tf.tasks.splits import encode_split
from bert_tf.text.windows import pad
from bert_tf.training.options import TrainOptions

MASKS = 20


def fine_tuning(
    model: str, task_name: str, data_dir: str, length: int, steps: int, batches_file: str
) -> dict[str, Any]:
    """The batches that `run_classifier` starts with, padded: [steps + 1, batch, length]."""
    source = open_weights(ModelOptions(init_checkpoint=model))
    options = TrainOptions()
    files = FileOptions(task_name=task_name, data_dir=data_dir)
    examples = splits.read_split("train", files, TableOptions())
    task = Classification(glue.task_named(task_name).labels, max_seq_length=length)
    windows = encode_split(task, source.require_tokenizer(), examples, "train").windows
    split = BatchLayout(1, 1, options.train_batch_size)
    plan = batches.shuffled_plan(len(examples), split, steps + 1, options.seed)[:, 0, 0]
    arrays = {name: value[plan] for name, value in pad(windows, length).items()}
    np.savez(batches_file, **arrays)
    return {"config": source.config.to_dict(), "tokens": arrays["input_mask"][1:].sum(2).mean()}


def pretraining(
    start: dict[str, Any], size: int, length: int, steps: int, batches_file: str, records_file: str
) -> dict[str, Any]:
    """Records without any padding. Their ids are random, which costs the same as text."""
    config = open_weights(ModelOptions(**start)).config
    random = np.random.default_rng(0)
    count = (steps + 1) * size
    positions = np.tile(np.arange(length), (count, 1))
    arrays: dict[str, Any] = {
        "input_ids": random.integers(config.vocab_size, size=(count, length)),
        "input_mask": np.ones_like(positions),
        "segment_ids": positions * 2 // length,
        "masked_lm_positions": np.sort(random.permuted(positions[:, 1:], axis=1)[:, :MASKS]),
        "masked_lm_ids": random.integers(config.vocab_size, size=(count, MASKS)),
        "masked_lm_weights": np.ones((count, MASKS), np.float32),
        "next_sentence_labels": random.integers(2, size=(count, 1)),
    }
    with records.writing(records_file) as write:
        for row in range(count):
            write(records.serialize({name: value[row].tolist() for name, value in arrays.items()}))
    np.savez(batches_file, **{n: v.reshape(steps + 1, size, -1) for n, v in arrays.items()})
    return {"config": config.to_dict(), "tokens": length, "masks": MASKS}


def pairs(source: str, target: str) -> None:
    rows = ({"question": row.text, "context": row.pair} for row in questions.read(source))
    Path(target).write_text("".join(json.dumps(row) + "\n" for row in rows))


def copies(source: str, times: int, target: str) -> None:
    """A table with its rows repeated."""
    header, *rows = Path(source).read_bytes().splitlines(keepends=True)
    with open(target, "wb") as file:
        file.writelines(itertools.chain([header], *[rows] * times))
