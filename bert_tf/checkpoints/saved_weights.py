"""A stored model once it is opened, whatever its format."""

import dataclasses
import functools
from collections.abc import Collection
from typing import TYPE_CHECKING, Any

from absl import logging

from bert_tf.checkpoints.fingerprints import digest, digest_of_one_tensor
from bert_tf.checkpoints.metadata import Metadata
from bert_tf.checkpoints.tensors import (
    TASK_HEADS,
    Tensors,
    fitting,
    listed,
    restore,
    unused,
    without_slots,
)
from bert_tf.errors import UserError
from bert_tf.model.config import BertConfig
from bert_tf.model.names import POOLER, encoder_weights, telling_shapes
from bert_tf.text.tokenizer import Tokenizer

if TYPE_CHECKING:
    from bert_tf.model.encoder import Encoder


@dataclasses.dataclass(frozen=True)
class SavedWeights:
    """A stored model, whoever wrote it."""

    origin: str  # What messages call it.
    config: BertConfig
    tensors: Tensors  # Under Google's names. Empty for random weights.
    tokenizer: Tokenizer | None
    metadata: Metadata
    head_change: str | None = None  # What its graph shows the head to do, and ours does not.
    tokenizer_refusal: str | None = None  # Why it has no tokenizer, though it has files for one.
    folder: str | None = None  # Of a checkpoint.
    trained_length: int | None = None  # Of a model of Google's code, by its graph or its records.
    stored_tensors: Tensors | None = None  # As in its files, if flags have added tokens.

    @functools.cached_property
    def fingerprint(self) -> str | None:
        """Of every stored weight, since LoRA and frozen layers leave most of them as they were."""
        tensors = self.stored_tensors or self.tensors
        names = sorted(set(without_slots(tensors)) - {"global_step"})
        return digest(tensors[name] for name in names) if names else None

    def fingerprint_like(self, recorded: str | None) -> str | None:
        """To compare with one that a run has recorded, which may be of the earlier kind."""
        return recorded if recorded == digest_of_one_tensor(self.tensors) else self.fingerprint

    @property
    def step(self) -> int:
        return int(self.tensors["global_step"]) if "global_step" in self.tensors else 0

    @property
    def unknown_head(self) -> list[str]:
        """The weights outside the encoder that belong to no head of ours."""
        return unused(self.tensors, {n for n in self.tensors if n.startswith("bert/")})

    def require_tokenizer(self) -> Tokenizer:
        if self.tokenizer is None:
            missing = f"{self.origin} has no vocab.txt beside it. Give --vocab_file."
            raise UserError(self.tokenizer_refusal or missing)
        return self.tokenizer

    def check_supported(self, other_remedy: str = "") -> None:
        """Refuses a model from elsewhere whose own answers we would compute wrongly."""
        reason = self.metadata.task.refusal if self.metadata.task else None
        if reason:
            raise UserError(
                f"bert-tf cannot give the answers of {self.origin}: {reason}. Name it as "
                f"--init_checkpoint with --do_train, to train a new head.{other_remedy}"
            )

    def build_encoder(self, **layer: Any) -> "Encoder":
        """The encoder with all of its stored weights. `layer` goes to `Encoder`."""
        from bert_tf.model.encoder import Encoder  # It loads Keras.

        if not self.tensors:
            logging.warning("There is no --init_checkpoint: all weights start random.")
            return Encoder(self.config, **layer)
        # A config far larger than its checkpoint must fail before it takes the memory.
        list(fitting(telling_shapes(self.config), self.tensors, self.origin))
        encoder = Encoder(self.config, **layer)
        casing = f" (do_lower_case={self.tokenizer.do_lower_case})" if self.tokenizer else ""
        logging.info("Loading %s%s", self.origin, casing)
        weights = encoder_weights(encoder)
        if self.metadata.has_pooler is False:
            say = logging.warning if self.config.family == "bert" else logging.info  # Few have one.
            say("%s has no pooler, so that layer starts untrained.", self.origin)
            weights = {name: w for name, w in weights.items() if not name.startswith(POOLER)}
        restore(weights, self.tensors, self.origin)
        layers = self.config.num_hidden_layers
        if f"bert/encoder/layer_{layers}/output/dense/bias" in self.tensors:
            logging.warning("The config keeps only the first %d layers of %s.", layers, self.origin)
        return encoder

    def check_unused(self, used: Collection[str], trains: bool) -> None:
        """Lists the weights that a model of these names leaves out, which may change its answers.

        Training makes up for them. Vectors and masked words depend only on the layers in use.
        """
        left_out = unused(self.tensors, used)
        has_head = any(name.startswith(TASK_HEADS) for name in used)
        if not has_head:
            layers = self.config.num_hidden_layers
            cut = tuple(f"bert/encoder/layer_{n}/" for n in range(layers, layers + len(left_out)))
            left_out = [name for name in left_out if not name.startswith(cut)]
        found = []
        if left_out:
            found.append(f"it has weights that bert-tf does not use: {listed(left_out)}")
        if self.head_change and has_head:
            found.append(self.head_change)
        if not found:
            return
        if not trains and (has_head or any(name.startswith("bert/") for name in left_out)):
            raise UserError(
                f"{self.origin} would give other answers here than where it was trained: "
                f"{'; '.join(found)}. Check the config. If the network or its head was changed, "
                "name it as --init_checkpoint with --do_train, to train a head that bert-tf has."
            )
        logging.warning("%s: %s.", self.origin, "; ".join(found))
