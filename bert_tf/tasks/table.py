"""The one table of tasks, and the way from a stored model to its task."""

import pkgutil
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from absl import logging

from bert_tf.checkpoints.metadata import TaskRecord
from bert_tf.checkpoints.saved_weights import SavedWeights
from bert_tf.checkpoints.tensors import listed
from bert_tf.errors import UserError
from bert_tf.tasks.answering.reading import AnsweringReading
from bert_tf.tasks.answering.scoring import AnsweringScoring
from bert_tf.tasks.answering.task import Answering
from bert_tf.tasks.answering.writing import AnsweringWriting
from bert_tf.tasks.classification.custom_head import CustomClassification, CustomReading
from bert_tf.tasks.classification.fitting import Fitting
from bert_tf.tasks.classification.linear import Linear as Linear
from bert_tf.tasks.classification.reading import ClassificationReading
from bert_tf.tasks.classification.scoring import ClassificationScoring
from bert_tf.tasks.classification.task import Classification
from bert_tf.tasks.classification.writing import ClassificationWriting
from bert_tf.tasks.embedding.reading import EmbeddingReading, SimilarityReading
from bert_tf.tasks.embedding.scoring import similarity_scoring
from bert_tf.tasks.embedding.task import Embedding, Similarity
from bert_tf.tasks.reading import Reading
from bert_tf.tasks.scoring import Scoring
from bert_tf.tasks.settings import Given
from bert_tf.tasks.tagging.reading import TaggingReading
from bert_tf.tasks.tagging.scoring import TaggingScoring
from bert_tf.tasks.tagging.task import Tagging
from bert_tf.tasks.tagging.writing import TaggingWriting
from bert_tf.tasks.task import Examples, Task
from bert_tf.tasks.writing import Writing

if TYPE_CHECKING:  # It loads Keras.
    from bert_tf.tasks.learning import Learning

T = TypeVar("T", bound=Task)


class Parts(NamedTuple):
    reading: type[Reading]
    learning: str  # Named rather than imported, since it loads Keras.
    scoring: Callable[[Any], Scoring] | None = None  # None if there are no labels to score.
    writing: type[Writing] = Writing


# In the order in which a model is searched for their heads. A fork's tagger has the weight names
# of Google's classifier, so the tagger comes before that.
PARTS: dict[type[Task], Parts] = {
    CustomClassification: Parts(
        CustomReading,
        "classification.learning:CustomLearning",
        ClassificationScoring,
        ClassificationWriting,
    ),
    Tagging: Parts(
        TaggingReading, "tagging.learning:TaggingLearning", TaggingScoring, TaggingWriting
    ),
    Classification: Parts(
        ClassificationReading,
        "classification.learning:ClassificationLearning",
        ClassificationScoring,
        ClassificationWriting,
    ),
    Answering: Parts(
        AnsweringReading, "answering.learning:AnsweringLearning", AnsweringScoring, AnsweringWriting
    ),
    Similarity: Parts(
        SimilarityReading, "embedding.learning:similarity_learning", similarity_scoring
    ),
    Embedding: Parts(EmbeddingReading, "embedding.learning:EmbeddingLearning"),
}
# By the name in a model folder. What a Similarity has trained is stored as an Embedding.
TASKS = {task_type.name: task_type for task_type in PARTS}
TRAINABLE = {task_type.name: task_type for task_type, parts in PARTS.items() if parts.scoring}


def _parts_of(task: Task | type[Task]) -> Parts:
    task_type = task if isinstance(task, type) else type(task)
    return next(PARTS[base] for base in task_type.__mro__ if base in PARTS)


def reading_of(task: T | type[T]) -> Reading[T]:
    return _parts_of(task).reading(task if isinstance(task, type) else type(task))


def learning_of(task: T) -> "Learning[T]":
    return pkgutil.resolve_name(f"bert_tf.tasks.{_parts_of(task).learning}")(task)


def has_scores(task: Task | type[Task]) -> bool:
    return _parts_of(task).scoring is not None


def scoring_of(task: T) -> Scoring[T]:
    scoring = _parts_of(task).scoring
    if scoring is None:
        raise UserError("This model gives vectors, which have no score.")
    return scoring(task)


def writing_of(task: T) -> Writing[T]:
    return _parts_of(task).writing(task)


def can_fit(task: Task) -> bool:
    """Whether its head is a linear layer on one vector, which `fitting_of` can fit in one go."""
    return type(task) is Classification and not task.prompt


def fitting_of(task: Task) -> Fitting:
    assert isinstance(task, Classification)
    return Fitting(task)


def rebuild(record: TaskRecord) -> Task:
    if record.name not in TASKS:
        raise UserError(f"This bert-tf does not know the model's task, {record.name}. Upgrade it.")
    return TASKS[record.name].of(record.settings)


def has_head(task_type: type[Task], weights: SavedWeights, given: Given) -> bool:
    return reading_of(task_type).has_head_in(weights, given)


def trained_for(weights: SavedWeights, given: Given) -> type[Task]:
    found = (task_type for task_type in TASKS.values() if has_head(task_type, weights, given))
    return next(found, Classification)


def resolve_trained(
    task_type: type[T], weights: SavedWeights, given: Given, unseen: Examples = ()
) -> T:
    """The task with which the model's own head answers. A model without that head is refused."""
    if not has_head(task_type, weights, given):
        weights.check_supported()
        others = [other for other in TASKS.values() if has_head(other, weights, {})]
        found = "".join(f" It has a {other.head_name} head." for other in others)
        if weights.unknown_head:
            raise UserError(
                f"{weights.origin} has no {task_type.head_name} head that bert-tf can compute."
                f"{found} It has weights that bert-tf does not use: {listed(weights.unknown_head)}."
                " Name it as --init_checkpoint with --do_train, to train a new head on its encoder."
            )
        raise UserError(
            f"{weights.origin} has no trained {task_type.head_name} head, so its answers would be "
            f"random.{found} Train it first with --do_train, or name the folder of a run that did."
        )
    return with_fitting_head(reading_of(task_type).resolve(weights, given, unseen=unseen), weights)


def head_mismatch(task: Task, weights: SavedWeights) -> str | None:
    """Why the stored head cannot serve the task, if it cannot."""
    return reading_of(task).head_mismatch(task, weights)


def with_fitting_head(task: T, weights: SavedWeights) -> T:
    mismatch = head_mismatch(task, weights)
    if mismatch:
        raise UserError(
            f"{weights.origin} {mismatch}. Use the options that it was trained with, or train it."
        )
    return task


def new_weights(task: Task, weights: SavedWeights) -> tuple[str, ...]:
    """How the names of the weights start that training must make anew."""
    mismatch = head_mismatch(task, weights)
    if mismatch:
        logging.info("%s %s: training a new head.", weights.origin, mismatch)
        return learning_of(task).head_scopes
    wanted = task.record().settings
    stored = weights.metadata.settings_of(task.name)
    if wanted.get("labels") and not (wanted.get("prompt") or stored.get("labels")):
        logging.warning("Keeping the head of %s, which stores no label names.", weights.origin)
    return ()
