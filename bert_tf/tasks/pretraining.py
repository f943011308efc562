"""The masked language model, with next-sentence or sentence-order prediction; or ELECTRA's."""

import dataclasses
from collections.abc import Mapping
from typing import Self

import numpy as np
from keras import ops

from bert_tf.backends import Tensor, native
from bert_tf.checkpoints import families
from bert_tf.checkpoints.saved_weights import SavedWeights
from bert_tf.errors import UserError
from bert_tf.model.electra import ElectraHead
from bert_tf.model.encoder import Encoder
from bert_tf.model.heads import Head, PretrainingHead
from bert_tf.model.names import DISCRIMINATOR, GENERATOR
from bert_tf.tasks.objective import Objective, Tensors
from bert_tf.tasks.settings import Given, Settings

_DISCRIMINATOR_WEIGHT = 50.0  # Its loss is far smaller than the generator's.


@dataclasses.dataclass(frozen=True)
class Pretraining(Settings, Objective):
    name = "pretraining"
    sentence_objective: str = "next_sentence"
    objective: str = dataclasses.field(default="masked_lm", metadata={"since": 2})

    @classmethod
    def resolve(cls, weights: SavedWeights, settings: Given) -> Self:
        """By default, the sentence objective is the one of the model's family."""
        usual = families.sentence_objective(weights.config)
        if settings.get("objective") == "electra":
            if settings.get("sentence_objective", "none") != "none":
                raise UserError(
                    "--objective=electra learns nothing of pairs. Drop --sentence_objective."
                )
            usual = "none"
        return cls.of({"sentence_objective": usual, **settings})

    @property
    def heads(self) -> dict[str, str | None]:
        """The scope of each head, and what messages call it if it is in use."""
        if self.objective == "electra":
            return {f"{GENERATOR}/": "generator", f"{DISCRIMINATOR}/": "discriminator"}
        sentence = None if self.sentence_objective == "none" else "next-sentence"
        return {"cls/predictions/": "masked-word", "cls/seq_relationship/": sentence}

    def build_head(self, encoder: Encoder) -> Head:
        if self.objective == "electra":
            return ElectraHead(encoder)
        return PretrainingHead(encoder, skips_unused=encoder.skip_padding)

    def _labels(self, batch: Tensors) -> dict[str, Tensor]:
        labels = {"masked_lm": batch["masked_lm_ids"]}
        if self.sentence_objective != "none":
            labels["next_sentence"] = batch["next_sentence_labels"]
        return labels

    def losses(self, outputs: Tensors, batch: Tensors) -> dict[str, Tensor]:
        losses = self._cross_entropies(outputs, batch)
        if self.objective == "electra":
            # A record has masks in proportion to its length, so their weights suit its tokens too.
            loss, _, tokens = ops.unstack(_detection(outputs, batch), axis=1)
            mean = ops.divide_no_nan(loss, tokens)
            losses["masked_lm/discriminator"] = _DISCRIMINATOR_WEIGHT * mean[:, None]
        return losses

    def _cross_entropies(self, outputs: Tensors, batch: Tensors) -> dict[str, Tensor]:
        labels = self._labels(batch)
        losses = {}
        if "masked_lm_places" in outputs:
            every = labels.pop("masked_lm")
            used = native.gather(ops.reshape(every, [-1]), outputs["masked_lm_places"])
            listed = native.lean.cross_entropy(used, outputs["masked_lm"])
            by_mask = native.gather(listed, outputs["masked_lm_ranks"])
            losses["masked_lm"] = ops.reshape(by_mask, ops.shape(every))
        return losses | {n: native.cross_entropy(ids, outputs[n]) for n, ids in labels.items()}

    def measure(
        self,
        outputs: Tensors,
        batch: Tensors,
        mask_id: int | None,
        log_frequencies: np.ndarray | None = None,
    ) -> dict[str, Tensor]:
        """For each record and objective, the sums of its loss, its hits and its weight, [W, 3].

        `guesses` has the likeliest token for each masked position, [W, P].
        """
        losses = self._cross_entropies(outputs, batch)
        guesses = {name: native.argmax(outputs[name]) for name in losses}
        terms = {}
        for name, labels in self._labels(batch).items():
            hits = ops.cast(guesses[name] == labels, "float32")
            terms[name] = ops.stack([losses[name], hits, ops.ones_like(hits)], axis=-1)
            terms[name] *= batch[f"{name}_weights"][..., None]
        if self.objective == "electra":
            terms["discriminator"] = _detection(outputs, batch)
        if mask_id is not None:
            places = native.gather(batch["places"], batch["masked_lm_positions"], batch_dims=1)
            hidden = native.gather(ops.reshape(batch["input_ids"], [-1]), places) == mask_id
            terms["mask_token"] = terms["masked_lm"] * ops.cast(hidden, "float32")[..., None]
            if log_frequencies is not None:
                ids = batch["masked_lm_ids"]
                loss = -native.gather(ops.array(log_frequencies), ids)
                hits = ops.cast(ids == int(log_frequencies.argmax()), "float32")
                weights = terms["mask_token"][..., 2:]
                terms["unigram"] = ops.stack([loss, hits, ops.ones_like(hits)], axis=-1) * weights
        sums = {n: ops.sum(v, axis=1) if len(v.shape) == 3 else v for n, v in terms.items()}
        return sums | {"guesses": guesses["masked_lm"]}

    def score(self, sums: Mapping[str, np.ndarray], batch_size: int) -> dict[str, float]:
        """The lines of `eval_results.txt`. Google's BERT code averages `loss` by batch."""
        scores = {"loss": 0.0}
        for name, records in sums.items():
            starts = np.arange(0, len(records), batch_size)
            batches = np.add.reduceat(records.astype(np.float64), starts)
            loss, hits, weight = batches.sum(axis=0)
            scores[f"{name}_loss"] = loss / (weight or 1)
            scores[f"{name}_accuracy"] = hits / (weight or 1)
            if name not in ("mask_token", "unigram"):
                factor = _DISCRIMINATOR_WEIGHT if name == "discriminator" else 1
                scores["loss"] += factor * np.mean(batches[:, 0] / np.maximum(batches[:, 2], 1e-5))
        return scores


def _detection(outputs: Tensors, batch: Tensors) -> Tensor:
    """For each record, the discriminator's summed loss, its hits and its tokens, [W, 3]."""
    logits, labels = outputs["replaced"], outputs["is_replaced"]
    losses = ops.binary_crossentropy(labels, logits, from_logits=True)
    hits = ops.cast((logits > 0) == (labels > 0), "float32")
    counts = (batch["is_real"] > 0) & ops.any(batch["masked_lm_weights"] > 0, 1, keepdims=True)
    terms = ops.stack([losses, hits, ops.ones_like(hits)], axis=2)
    return ops.sum(terms * ops.cast(counts, "float32")[..., None], axis=1)
