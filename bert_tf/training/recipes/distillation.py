"""A student learns a teacher's soft answers, beside the labels."""

import dataclasses
from collections.abc import Sequence

import tensorflow as tf

from bert_tf.data.example import Example
from bert_tf.errors import UserError
from bert_tf.inference.predictor import ModelPredictor
from bert_tf.model.checkpoint import without_slots
from bert_tf.model.folder import Source
from bert_tf.tasks.classification import Classification
from bert_tf.tasks.encoding import encode
from bert_tf.tasks.task import Task, Tensors
from bert_tf.text.windows import Features
from bert_tf.training.recipes.options import DistillationOptions
from bert_tf.training.trainer import Losses


def keep_layers(source: Source, layers: Sequence[int]) -> Source:
    """The model with only these of its blocks, in this order."""
    if f"bert/encoder/layer_{max(layers)}/output/dense/bias" not in source.tensors:
        raise UserError(
            f"{source.origin} has no layer {max(layers)}, counting from 0. Lower --student_layers."
        )
    names = without_slots(source.tensors)
    tensors = {name: source.tensors[name] for name in names if "/layer_" not in name}
    for new, old in enumerate(layers):
        block = (name for name in names if f"/layer_{old}/" in name)
        tensors |= {n.replace(f"/layer_{old}/", f"/layer_{new}/"): source.tensors[n] for n in block}
    return dataclasses.replace(source, tensors=tensors)


def taught(
    teacher: ModelPredictor, examples: Sequence[Example], windows: Features, batch_size: int
) -> Features:
    """Adds the teacher's outputs. A classifier reads in its own way, and judges whole texts."""
    task, title = teacher.task, "Asking the teacher"
    if isinstance(task, Classification):
        own = encode(task, teacher.tokenizer, examples)
        evidence = task.evidence(teacher.outputs(own, batch_size, title), own)
        soft = tf.gather(evidence, windows["example"])
    else:
        soft = teacher.outputs(windows, batch_size, title)["logits"]
    return windows | {"teacher": soft, "teacher_weights": tf.ones(len(soft))}


def with_unlabelled(labelled: Features, unlabelled: Features) -> Features:
    """Appends windows whose labels weigh nothing."""

    def blank(like: tf.Tensor | tf.RaggedTensor) -> tf.Tensor | tf.RaggedTensor:
        if isinstance(like, tf.RaggedTensor):
            return tf.zeros_like(unlabelled["input_ids"], like.dtype)
        return tf.zeros([len(unlabelled["example"]), *like.shape[1:]], like.dtype)

    return {
        name: tf.concat([value, unlabelled[name] if name in unlabelled else blank(value)], axis=0)
        for name, value in labelled.items()
    }


def distilled(losses: Losses, task: Task, options: DistillationOptions) -> Losses:
    def mixed(outputs: Tensors, batch: Tensors) -> dict[str, tf.Tensor]:
        share = options.distill_weight
        return {
            "label": (1 - share) * losses(outputs, batch)["label"],
            "teacher": share * task.soft_losses(outputs, batch, options.distill_temperature),
        }

    return mixed
