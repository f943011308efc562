"""A student's layers imitate the hidden states and the attention of its teacher's.

Axes: R rows, T row width, H hidden size, A attention heads.
"""

from keras import ops

from bert_tf.backends import Tensor, native
from bert_tf.checkpoints.saved_weights import SavedWeights
from bert_tf.errors import UserError
from bert_tf.model.encoder import Encoder
from bert_tf.tasks.objective import Tensors
from bert_tf.text.tokenizer import split_alike
from bert_tf.text.vocabulary import TOKEN_INPUTS
from bert_tf.training.trainer import Losses

_TINY = 1e-9


def check(teacher: SavedWeights, student: SavedWeights, length: int) -> None:
    if not split_alike(teacher.require_tokenizer(), student.require_tokenizer()):
        why = f"{teacher.origin} splits words unlike the student"
    elif teacher.config.is_sparse or student.config.is_sparse:
        why = "one of the models has sparse attention"
    elif teacher.config.max_position_embeddings < length:
        why = f"{teacher.origin} reads fewer than {length} tokens"
    else:
        return
    raise UserError(f"The layers cannot be matched, since {why}. Give --distill_layers=0.")


def matched(losses: Losses, teacher: Encoder, weight: float) -> Losses:
    def with_layers(outputs: Tensors, batch: Tensors) -> dict[str, Tensor]:
        layers = weight * distances(teacher, outputs, batch)
        return losses(outputs, batch) | {"teacher/layers": layers}

    return with_layers


def distances(teacher: Encoder, outputs: Tensors, batch: Tensors) -> Tensor:
    """For each window, the mean over its tokens and the student's layers.

    The layers are paired evenly: of 6 and 12, the first with the second, and so on.
    The last one's hidden states are left to the loss on the answers.
    """
    inputs = {name: batch[name] for name in (*TOKEN_INPUTS, "position_ids")}
    wanted = teacher(inputs, all_layers=True, read=batch["places"][:, :1])
    count = len(outputs["attentions"])
    their_count = len(wanted["attentions"])
    mask = batch["input_mask"]
    total = 0.0
    together = ops.cast(mask[:, :, None] == mask[:, None, :], "float32")
    for ours in range(count):
        theirs = ((ours + 1) * their_count - 1) // count
        total += _of_attention(outputs["attentions"][ours], wanted["attentions"][theirs])
        if ours < count - 1 and theirs < their_count - 1:
            states = outputs["layer_outputs"][ours], wanted["layer_outputs"][theirs]
            total += _of_states(*states, together)
    real = ops.cast(batch["is_real"], "float32")
    by_window = native.gather(ops.reshape(total, [-1]), batch["places"]) * real
    return ops.divide_no_nan(ops.sum(by_window, axis=1), count * ops.sum(real, axis=1))


def _of_attention(ours: Tensor, theirs: Tensor) -> Tensor:
    """[R, A, T, T] to [R, T]: the divergence of the heads' mean, since heads have no order."""
    found = ops.mean(ours, axis=1)
    wanted = ops.stop_gradient(ops.mean(theirs, axis=1))
    return ops.sum(wanted * (ops.log(wanted + _TINY) - ops.log(found + _TINY)), axis=2)


def _of_states(ours: Tensor, theirs: Tensor, together: Tensor) -> Tensor:
    """[R, T, H] to [R, T]: the cosine distance of each token's two states.

    States of different widths cannot be compared. There each token is described instead by its
    similarities to the others of its window, which `together` marks.
    """
    found = _unit(ours)
    wanted = ops.stop_gradient(_unit(theirs))
    if found.shape[2] != wanted.shape[2]:
        found = _unit(native.matmul(found, found, transpose_b=True) * together)
        wanted = _unit(native.matmul(wanted, wanted, transpose_b=True) * together)
    return 1 - ops.sum(found * wanted, axis=2)


def _unit(vectors: Tensor) -> Tensor:
    vectors = ops.cast(vectors, "float32")
    return vectors * ops.rsqrt(ops.sum(vectors * vectors, axis=2, keepdims=True) + _TINY)
