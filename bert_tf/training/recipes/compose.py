"""The one place where the recipes' options become training windows and changes to the step."""

import functools
import itertools

from bert_tf.checkpoints.saved_weights import SavedWeights
from bert_tf.errors import UserError
from bert_tf.model.heads import TaskModel
from bert_tf.model.names import encoder_weights
from bert_tf.readers.spool import spooled
from bert_tf.runtime.devices import Devices
from bert_tf.tasks.learning import Learning
from bert_tf.tasks.table import learning_of, reading_of, with_fitting_head
from bert_tf.tasks.task import Task
from bert_tf.text.windows import Features, count
from bert_tf.training.evaluator import Evaluator
from bert_tf.training.job import Job
from bert_tf.training.options import Schedule
from bert_tf.training.recipes import (
    adversarial,
    distillation,
    imbalance,
    layer_matching,
    lora,
    rates,
)
from bert_tf.training.recipes.options import RecipeOptions
from bert_tf.training.trainer import Losses, Recipes


class TrainingData:
    """The windows that a model learns from. Making this checks the options, and runs no model."""

    _teacher: tuple[SavedWeights, Task] | None = None

    def __init__(self, job: Job) -> None:
        task = job.task
        tokenizer = job.tokenizer
        options = job.options.recipes
        student = job.run.weights
        teacher = job.start.teacher
        examples, windows, _ = job.splits["train"]
        if teacher:
            teachers_task = reading_of(task).of_teacher(task, teacher, tokenizer)
            self._teacher = teacher, with_fitting_head(teachers_task, teacher)
            if options.distillation.distill_layers:
                layer_matching.check(teacher, student, task.max_seq_length)
        layers = student.config.num_blocks
        if (options.rates.freeze_layers or 0) > layers:
            raise UserError(f"The model has {layers} layers to freeze. Lower --freeze_layers.")

        windows = imbalance.evened(windows, options.imbalance, job.options.training.train.seed)
        if teacher and "unlabelled" in job.splits:
            more, extra, _ = job.splits["unlabelled"]
            extra = extra | {"example": extra["example"] + len(examples)}
            windows = distillation.with_unlabelled(windows, extra)
            examples = spooled(itertools.chain(examples, more))
        self._examples = examples
        self._windows = windows

    def __len__(self) -> int:
        return count(self._windows)

    @property
    def mean_length(self) -> float:
        return float(self._windows["input_ids"].lengths.mean())

    def windows(self, devices: Devices, batch_size: int) -> Features:
        """With the teacher's answers, if there is a teacher."""
        if not self._teacher:
            return self._windows
        weights, task = self._teacher
        teacher = Evaluator.of(weights, task, devices, batch_size)
        run = functools.partial(teacher.outputs, title="Asking the teacher")
        tokenizer = weights.require_tokenizer()
        soft = learning_of(task).soft_targets(run, tokenizer, self._examples, self._windows)
        return distillation.with_teacher(self._windows, soft)


def compose(
    learning: Learning,
    model: TaskModel,
    teacher: SavedWeights | None,
    schedule: Schedule,
    options: RecipeOptions,
    seed: int,
) -> Recipes:
    """Call it in the devices' scope, since some recipes make weights."""
    config = model.encoder.config
    regularization = options.regularization
    losses: Losses = learning.losses
    if options.imbalance.focal_gamma:
        losses = imbalance.focal(losses, options.imbalance.focal_gamma)
    if options.distillation.teacher:
        losses = distillation.distilled(losses, learning, options.distillation)
    layers = config.num_blocks
    frozen = {
        name for name in model.named_weights() if rates.is_frozen(name, layers, options.rates)
    }
    recipes = Recipes(losses, frozen=frozen)
    if teacher and options.distillation.distill_layers:
        encoder = model.encoder
        other = teacher.build_encoder(skip_padding=encoder.skip_padding, dtype=encoder.dtype_policy)
        losses = layer_matching.matched(losses, other, options.distillation.distill_layers)
        reads = list(encoder_weights(other).values())
        recipes = recipes._replace(losses=losses, reads=reads, reads_layers=True)
    rank = options.rates.lora_rank
    if rank:
        updates = lora.LowRankUpdates(model.encoder, rank, options.rates.freeze_layers or 0, seed)
        frozen |= updates.frozen
        recipes = recipes._replace(frozen=frozen, added=updates.factors, after_update=updates.merge)
    if options.rates.non_default():
        factor = functools.partial(
            rates.rate_factor, layers=layers, steps=schedule.steps, options=options.rates
        )
        recipes = recipes._replace(rate_factor=factor)
    if regularization.adversarial:
        gradients = functools.partial(
            adversarial.with_adversary,
            size=config.word_size,
            epsilon=regularization.epsilon(config.word_size),
            steps=regularization.adversarial_steps if regularization.adversarial == "pgd" else 1,
        )
        recipes = recipes._replace(gradients=gradients)
    return recipes
