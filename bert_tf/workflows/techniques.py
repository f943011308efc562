"""Turns the flags of the techniques into training windows and recipes."""

import functools
import itertools

from bert_tf.data import batches
from bert_tf.data.options import TableOptions
from bert_tf.data.readers import read_examples, remembering
from bert_tf.data.spool import spooled
from bert_tf.errors import UserError
from bert_tf.inference.devices import Devices
from bert_tf.inference.loading import build_predictor
from bert_tf.model.folder import Source
from bert_tf.model.heads import TaskModel
from bert_tf.tasks.classification import Classification
from bert_tf.tasks.encoding import encode_and_report
from bert_tf.tasks.options import ClassifierOptions
from bert_tf.tasks.task import Task
from bert_tf.text.windows import Features
from bert_tf.training.options import Schedule
from bert_tf.training.recipes import adversarial, distillation, imbalance, rates
from bert_tf.training.trainer import Losses, Recipes
from bert_tf.workflows import stored_head, task_choice
from bert_tf.workflows.setting import Part, Setting


class Lesson:
    """What a model is trained on, and how. Making one checks the flags, and does nothing slow."""

    def __init__(self, setting: Setting, task: Task, train: Part) -> None:
        self.job, self.devices, start, self.teacher = setting
        self.task, self.examples, source = task, train.examples, start.source
        self.teacher_task = self.teacher and _teacher_task(self.teacher, source, task)
        layers = source.config.num_hidden_layers
        if (self.job.rates.freeze_layers or 0) > layers:
            raise UserError(f"The model has {layers} layers. Lower --freeze_layers.")

        options, windows = self.job.rare_classes, train.windows
        if options.resample:
            windows = imbalance.resampled(windows, options.resample, self.job.train.seed)
        if options.class_weights:
            windows = imbalance.balanced(windows)
        if path := self.job.distillation.unlabelled_file:
            read = functools.partial(read_examples, path, labelled=False)
            more = spooled(remembering(read, TableOptions(), vars(self.job.columns)))
            task_choice.check_pairs(task, path, more[0].pair is not None)
            extra, _ = encode_and_report(task, source.require_tokenizer(), more, "unlabelled")
            extra["example"] += len(self.examples)
            windows = distillation.with_unlabelled(windows, extra)
            self.examples = spooled(itertools.chain(self.examples, more))
        self._windows = windows

    def __len__(self) -> int:
        return batches.count(self._windows)

    def windows(self) -> Features:
        if not (self.teacher and self.teacher_task):
            return self._windows
        devices = Devices() if self.devices.rehearsed_cores else self.devices
        teacher = build_predictor(self.teacher, self.teacher_task, devices)
        return distillation.taught(
            teacher, self.examples, self._windows, self.job.train.train_batch_size
        )

    def recipes(self, model: TaskModel, schedule: Schedule) -> Recipes:
        job, config = self.job, model.encoder.config
        losses: Losses = self.task.losses
        if gamma := job.rare_classes.focal_gamma:
            losses = imbalance.focal(losses, gamma)
        if self.teacher:
            losses = distillation.distilled(losses, self.task, job.distillation)
        layers = config.num_hidden_layers
        frozen = {
            name for name in model.named_weights() if rates.is_frozen(name, layers, job.rates)
        }
        recipes = Recipes(losses, frozen=frozen)
        if job.rates.given():
            factor = functools.partial(
                rates.rate_factor, layers=layers, steps=schedule.steps, options=job.rates
            )
            recipes = recipes._replace(rate_factor=factor)
        if kind := job.regular.adversarial:
            gradients = functools.partial(
                adversarial.with_adversary,
                size=config.hidden_size,
                epsilon=job.regular.epsilon(config.hidden_size),
                steps=job.regular.adversarial_steps if kind == "pgd" else 1,
            )
            recipes = recipes._replace(gradients=gradients)
        return recipes


def _teacher_task(teacher: Source, student: Source, task: Task) -> Task:
    if isinstance(task, Classification):
        options = ClassifierOptions(labels=list(task.labels) or None, label_type=task.label_type)
        own = task_choice.classification(teacher, options, takes_pairs=task.takes_pairs)
        task_choice.check_pairs(own, "The training file", bool(task.takes_pairs))
        return own
    ours, theirs = student.require_tokenizer(), teacher.require_tokenizer()
    if (ours.vocabulary.ids, ours.do_lower_case) != (theirs.vocabulary.ids, theirs.do_lower_case):
        raise UserError(
            f"{teacher.origin} splits words unlike the student, so they cannot be compared token "
            "by token. Use a student with the same vocabulary, or --student_layers."
        )
    return stored_head.checked(teacher, task)
