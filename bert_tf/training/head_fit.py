"""What is fitted to a model's vectors in one go: a linear head, and the centres of the classes."""

import functools
from collections.abc import Callable

import numpy as np

from bert_tf.model.heads import ClassifierHead
from bert_tf.tasks.encoding import encode
from bert_tf.tasks.splits import EncodedSplit
from bert_tf.tasks.table import Linear, fitting_of, learning_of
from bert_tf.tasks.task import Answered, Task
from bert_tf.text.windows import Features, select
from bert_tf.training.evaluator import Evaluator
from bert_tf.training.job import Job, KnownVectors
from bert_tf.training.recipes import imbalance
from bert_tf.training.starting import has_trained_head

_SOFTENING = 0.2


class HeadFit:
    """`model` is called only when it is needed, since `known` may have all the vectors."""

    def __init__(self, job: Job, model: Callable[[], Evaluator], known: KnownVectors) -> None:
        self._job = job
        self._model = functools.cache(model)
        self._known = known
        self._fitting = fitting_of(job.task)

    def assign(self) -> None:
        """Gives the model the head that fits all the job's training rows."""
        self._head_layer.assign_linear(*self._head(self._job.splits["train"].windows))

    def assign_to_go_on(self) -> None:
        """As `assign`, for fine-tuning. A new head is made less sure, or it would leave no loss."""
        train = self._job.splits["train"].windows
        head = self._head(train)
        if not has_trained_head(self._job):
            middle = self._vectors(train).mean(axis=0)
            weights = _SOFTENING * head.weights
            head = Linear(weights, head(middle) - weights @ middle)
        self._head_layer.assign_linear(*head)

    def with_centres(self, train: Features) -> Evaluator:
        """The model with a scope around the classes of these windows."""
        return self._model().for_task(self._scoped(train))

    def answers(self, train: Features, held: EncodedSplit, finds_scope: bool) -> Answered:
        """Those of a head that is fitted to `train` alone. The model stays as it is."""
        # All at once, as `assign` takes them, since other batches would round otherwise.
        self._vectors(self._job.splits["train"].windows)
        task = self._scoped(train) if finds_scope else self._job.task
        outputs = fitting_of(task).outputs(self._head(train), self._vectors(held.windows))
        answers = task.decode(outputs, held.windows, held.examples)
        return Answered(held.examples, held.windows, outputs, answers)

    @property
    def _head_layer(self) -> ClassifierHead:
        head = self._model().model.head
        assert isinstance(head, ClassifierHead)
        return head

    def _scoped(self, train: Features) -> Task:
        some = select(train, self._fitting.centre_rows(train))
        return self._fitting.with_centres(self._vectors(some), some)

    def _head(self, train: Features) -> Linear:
        job, recipes = self._job, self._job.options.recipes
        parts = [imbalance.evened(train, recipes.imbalance, job.options.training.train.seed)]
        names = self._fitting.name_rows() if recipes.method.label_names_as_rows else ()
        if names:
            windows = encode(job.task, job.tokenizer, names)
            parts.append(windows | learning_of(job.task).targets(names, windows))
        vectors = np.concatenate([self._vectors(part) for part in parts])
        targets: Features = {
            name: np.concatenate([part[name] for part in parts])
            for name in ("label_ids", "label_weights")
        }
        start = Linear(*self._head_layer.linear()) if has_trained_head(job) else None
        unlabelled = None
        if recipes.method.self_training:
            unlabelled = self._vectors(job.splits["unlabelled"].windows)
        return self._fitting.head(vectors, targets, recipes.method.head_penalty, start, unlabelled)

    def _vectors(self, windows: Features) -> np.ndarray:
        keys = [ids.tobytes() for ids in windows["input_ids"]]
        new = {key: number for number, key in enumerate(keys) if key not in self._known}
        if new:
            found = self._model().vectors(select(windows, list(new.values())))
            self._known.update(zip(new, found, strict=True))
        return np.array([self._known[key] for key in keys])


def with_centres(job: Job, model: Evaluator, train: Features) -> Evaluator:
    """`model` has been trained by the job's method, on these windows."""
    is_frozen = job.options.recipes.method.method == "frozen"
    return HeadFit(job, lambda: model, job.start.vectors if is_frozen else {}).with_centres(train)
