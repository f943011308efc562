"""Examples a second in steady fine-tuning, on the same shuffled batches, with the same weights.

Importing `bert_tf` turns oneDNN on for both.
"""

import functools
import time
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from bert_tf.data import batches, splits
from bert_tf.data.options import FileOptions, TableOptions
from bert_tf.inference.devices import connect
from bert_tf.inference.loading import build_model
from bert_tf.inference.options import DeviceOptions
from bert_tf.model.folder import open_source
from bert_tf.model.options import ModelOptions
from bert_tf.tasks.encoding import encode_labelled
from bert_tf.tasks.options import ClassifierOptions
from bert_tf.text.windows import pad
from bert_tf.training.options import Schedule, TrainOptions
from bert_tf.training.recipes.adversarial import with_adversary
from bert_tf.training.trainer import Recipes, Trainer
from bert_tf.workflows.task_choice import classification

BATCH_SIZE, LENGTH, WARM_UP_STEPS = 32, 128, 1


def _prepare(model: str, task_name: str, data_dir: str, steps: int) -> tuple[Any, ...]:
    devices = connect(DeviceOptions())
    source = open_source(ModelOptions(init_checkpoint=model))
    files = FileOptions(task_name=task_name, data_dir=data_dir)
    examples = splits.read_split("train", files, TableOptions())
    task = classification(source, ClassifierOptions(max_seq_length=LENGTH), task_name, examples)
    windows = encode_labelled(task, source.require_tokenizer(), examples)
    split = batches.Split(devices.replicas, 1, BATCH_SIZE // devices.replicas)
    plan = batches.shuffled_plan(len(examples), split, WARM_UP_STEPS + steps, seed=0)
    return devices, build_model(source, task, devices, fresh=["output_"]), task, windows, plan


def _rates(step: Callable[[int], Any], steps: int) -> list[float]:
    rates = []
    for number in range(WARM_UP_STEPS + steps):
        start = time.perf_counter()
        step(number)
        rates.append(BATCH_SIZE / (time.perf_counter() - start))
    return rates[WARM_UP_STEPS:]


def bert_tf(steps: int, recipes: Recipes | None = None, **data: Any) -> list[float]:
    devices, model, task, windows, plan = _prepare(steps=steps, **data)
    feed = functools.partial(batches.planned_batches, windows, plan, None)
    trainer = Trainer(
        model, task, feed, Schedule(1000, 100), TrainOptions(), devices, recipes or Recipes()
    )
    return _rates(lambda _: trainer.train(tf.constant(1)), steps)


def bert_tf_with_fgm(steps: int, **data: str) -> list[float]:
    size = open_source(ModelOptions(init_checkpoint=data["model"])).config.hidden_size
    adversary = functools.partial(with_adversary, size=size, epsilon=0.1, steps=1)
    return bert_tf(steps, Recipes(gradients=adversary), **data)


def keras_nlp(steps: int, **data: str) -> list[float]:
    from keras_nlp.models import BertTextClassifier

    from bert_tf.model.backbone import to_keras_nlp

    _, model, task, windows, plan = _prepare(steps=steps, **data)
    classifier = BertTextClassifier(
        to_keras_nlp(model.encoder), len(task.labels), preprocessor=None
    )
    del model
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    classifier.compile(optimizer=keras.optimizers.AdamW(2e-5), loss=loss)
    padded = pad(windows, LENGTH)
    names = {"token_ids": "input_ids", "padding_mask": "input_mask", "segment_ids": "segment_ids"}

    def step(number: int) -> None:
        batch = {name: tf.gather(value, plan[number].ravel()) for name, value in padded.items()}
        inputs = {theirs: batch[ours] for theirs, ours in names.items()}
        classifier.train_on_batch(inputs, batch["label_ids"])

    return _rates(step, steps)
