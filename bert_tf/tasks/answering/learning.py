"""A question answerer's head, the positions that each window learns, and the losses."""

import numpy as np
from keras import ops

from bert_tf.backends import Tensor, native
from bert_tf.model.encoder import Encoder
from bert_tf.model.heads import AnswerHead, Head
from bert_tf.tasks.answering.task import Answering
from bert_tf.tasks.learning import Learning, divergence
from bert_tf.tasks.objective import Tensors
from bert_tf.tasks.task import Examples
from bert_tf.text.windows import Features

_SCOPE = "cls/squad/"


class AnsweringLearning(Learning[Answering]):
    head_scopes = (_SCOPE,)
    epochs_count_examples = True  # As in Google's script.

    def build_head(self, encoder: Encoder) -> Head:
        size = encoder.config.hidden_size
        return AnswerHead(size, self.task.max_seq_length, self.task.max_query_length, _SCOPE)

    def targets(self, examples: Examples, windows: Features) -> Features:
        """The first answer's start and end, [W, 2]; [CLS] in a window that lacks some of it."""
        wanted = np.array([e.spans[0][:2] if e.spans else (0, 0) for e in examples], np.int32)
        example = windows["example"]
        starts, ends, owned = (windows[name].padded() for name in ("starts", "ends", "owned"))
        is_in_answer = (ends > wanted[example, :1]) & (starts < wanted[example, 1:])
        whole_size = np.bincount(example, (is_in_answer * owned).sum(axis=1))[example]
        first, size = is_in_answer.argmax(axis=1), is_in_answer.sum(axis=1)
        is_whole = (size == whole_size) & (size > 0)
        labels = np.where(is_whole[:, None], np.stack([first, first + size - 1], axis=1), 0)
        return {
            "label_ids": labels.astype(np.int32),
            "label_weights": np.ones(labels.shape, np.float32),
        }

    def losses(self, outputs: Tensors, batch: Tensors) -> dict[str, Tensor]:
        logits = ops.swapaxes(outputs["logits"], 1, 2)
        return {"label": native.cross_entropy(batch["label_ids"], logits)}

    def soft_losses(self, outputs: Tensors, batch: Tensors, temperature: float) -> Tensor:
        logits = ops.swapaxes(outputs["logits"], 1, 2)
        teacher = ops.swapaxes(batch["teacher"], 1, 2)
        return ops.mean(divergence(logits, teacher, temperature), axis=1)
