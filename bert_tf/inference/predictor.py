"""Answers texts with a Keras model."""

from collections.abc import Sequence

from bert_tf.inference.interface import Arrays, Predictor
from bert_tf.model.heads import TaskModel
from bert_tf.readers.example import Example
from bert_tf.runtime.devices import Devices
from bert_tf.runtime.runner import Runner
from bert_tf.tasks.encoding import encode
from bert_tf.tasks.task import Task
from bert_tf.text.tokenizer import Tokenizer
from bert_tf.text.windows import Features


class ModelPredictor(Predictor):
    """A model in memory, on any devices."""

    def __init__(
        self, model: TaskModel, task: Task, tokenizer: Tokenizer, devices: Devices
    ) -> None:
        self.model, self.task, self.tokenizer = model, task, tokenizer
        self.runner = Runner(model, devices)
        self.network = self.runner.network  # The model, as a function of token ids.

    def answer(self, examples: Sequence[Example], batch_size: int) -> Arrays:
        windows = encode(self.task, self.tokenizer, examples)
        return dict(self.task.decode(self.outputs(windows, batch_size), windows, examples))

    def outputs(self, windows: Features, batch_size: int) -> Arrays:
        return self.runner.run_windows(windows, self.task.max_seq_length, batch_size, None)
