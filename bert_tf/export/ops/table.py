"""The ops of each task."""

from bert_tf.errors import UserError
from bert_tf.export.ops.answering import AnsweringOps
from bert_tf.export.ops.classification import ClassificationOps
from bert_tf.export.ops.embedding import EmbeddingOps
from bert_tf.export.ops.tagging import TaggingOps
from bert_tf.export.ops.task_ops import TaskOps
from bert_tf.tasks.task import Task

OPS: dict[str, type[TaskOps]] = {
    "classification": ClassificationOps,
    "own_classification": ClassificationOps,
    "tagging": TaggingOps,
    "answering": AnsweringOps,
    "embedding": EmbeddingOps,
}


def ops_of(task: Task) -> TaskOps:
    if task.name not in OPS:
        raise UserError(f"A {task.head_name} head has no SavedModel. Use --format=onnx.")
    return OPS[task.name](task)
