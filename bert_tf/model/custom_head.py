"""Puts a team's own Keras layer on the encoder, in place of our classifier.

Axes: W windows, L their length, H hidden size, K numbers beside each text, C outputs.
"""

from typing import Any

from keras import ops

from bert_tf.backends import NestedScope, Tensor
from bert_tf.errors import UserError
from bert_tf.model.heads import Head, Tensors
from bert_tf.model.layers import dropout, split_seed


class CustomHead(Head):
    """The layer is made as `layer_type(C)`, and turns a dict of inputs into logits, [W, C].

    If it has a method `loss(logits, labels)`, that gives the `losses` of a batch with labels.
    """

    def __init__(
        self, layer_type: Any, size: int, outputs: int, numbers: int, rate: float, labels: Tensor
    ) -> None:
        """`labels` are those of two windows, on which the layer is built and checked."""
        super().__init__(dtype="float32")
        self.layer = layer_type(outputs)
        self.number_count = numbers
        self.rate = rate
        self._states: list[Any] = []  # Those of the layer's random generators.
        labels = ops.convert_to_tensor(labels)
        encoded = {
            "pooled_output": ops.zeros([2, size]),
            "sequence_output": ops.zeros([2, 6, size]),
        }
        batch = {"is_real": ops.ones([2, 5], "int32"), "numbers": ops.zeros([2, numbers])}
        tried = self.call(encoded, batch | {"label_ids": labels})
        name = layer_type.__name__
        for kind, shape in (("logits", (2, outputs)), ("losses", tuple(labels.shape))):
            found = getattr(tried.get(kind), "shape", shape)
            if found != shape:
                raise UserError(
                    f"For two rows, {name} gives {kind} of shape {found}. Give {list(shape)}: "
                    "a row for each, not yet averaged."
                )
        if self.layer.non_trainable_weights:
            raise UserError(
                f"{name} has the weight {self.layer.non_trainable_weights[0].path}, which "
                "gradients do not train. Use LayerNormalization in place of BatchNormalization."
            )
        weights = set(map(id, self.layer.weights))
        self._states += [state for state in self.layer.variables if id(state) not in weights]

    def read(self, batch: Tensors) -> Tensor:
        return ops.concatenate([batch["cls_place"], batch["places"]], axis=1)

    def call(self, encoded: Tensors, batch: Tensors, seed: Tensor | None = None) -> Tensors:
        own_seed, *seeds = split_seed(seed, 1 + len(self._states))
        mask = ops.cast(batch["is_real"] > 0, "float32")
        inputs = {
            "pooled_output": dropout(encoded["pooled_output"], self.rate, own_seed),
            "sequence_output": encoded["sequence_output"][:, 1:] * mask[..., None],
            "input_mask": mask,
        }
        if self.number_count:
            inputs["numbers"] = batch["numbers"]
        if seed is None:
            logits = self.layer(inputs, training=False)
        else:  # The layer's own dropout follows from the step too, so that a run resumes exactly.
            with NestedScope(list(zip(self._states, map(ops.abs, seeds), strict=True))):
                logits = self.layer(inputs, training=True)
        if "label_ids" in batch and hasattr(self.layer, "loss"):
            return {"logits": logits, "losses": self.layer.loss(logits, batch["label_ids"])}
        return {"logits": logits}

    def named_weights(self) -> dict[str, Any]:
        """By their order, since Keras numbers its layers anew in each process."""
        scopes = {"gamma": "LayerNorm/", "beta": "LayerNorm/"}  # These have no weight decay.
        return {
            f"head/own_{number}/{scopes.get(weight.name, '')}{weight.name}": weight
            for number, weight in enumerate(self.layer.weights)
        }
