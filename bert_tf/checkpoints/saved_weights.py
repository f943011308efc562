"""A stored model once it is opened, whatever its format."""

import dataclasses
import functools
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, Any, NamedTuple

from absl import logging

from bert_tf.checkpoints.fingerprints import digest, digest_of_one_tensor
from bert_tf.checkpoints.metadata import Metadata, TaskRecord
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


class FormatContents(NamedTuple):
    """What the reader of a format gives. `folder.py` makes `SavedWeights` of it."""

    tensors: Tensors
    metadata: Metadata
    config_file: str | None  # The model's own. A flag may name another.
    # Makes the final config. It takes a file's config, if any, and the model's name for errors.
    config: Callable[[BertConfig | None, str], BertConfig]
    # Finds what the model was trained for, where that depends on its config and its tokenizer.
    task: Callable[[BertConfig, Tokenizer | None], TaskRecord | None] | None = None
    tokenizer_folder: str | None = None  # If it is not the model's own folder.
    vocab_file: str | None = None  # If it is not called vocab.txt.
    head_change: str | None = None  # As in `SavedWeights`.
    trained_length: int | None = None  # As in `SavedWeights`.


@dataclasses.dataclass(frozen=True)
class SavedWeights:
    """A stored model, whoever wrote it."""

    origin: str  # The model's name in messages.
    config: BertConfig
    tensors: Tensors  # Under Google's names. Empty for random weights.
    tokenizer: Tokenizer | None
    metadata: Metadata
    head_change: str | None = None  # What the head in its graph computes, and ours does not.
    tokenizer_refusal: str | None = None  # Why it has no tokenizer, though it has files for one.
    folder: str | None = None  # Only a checkpoint has one.
    trained_length: int | None = None  # The max_seq_length of a run of Google's BERT code.
    stored_tensors: Tensors | None = None  # The tensors before flags added tokens, if they did.
    revision: str | None = None  # The commit of a model from the Hugging Face Hub.

    @functools.cached_property
    def fingerprint(self) -> str | None:
        """A digest of all the weights: LoRA and frozen layers leave most of them as they were."""
        tensors = self.stored_tensors or self.tensors
        names = sorted(set(without_slots(tensors)) - {"global_step"})
        return digest(tensors[name] for name in names) if names else None

    def fingerprint_like(self, recorded: str | None) -> str | None:
        """The fingerprint to compare with a run's, which earlier releases made of one tensor."""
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
            # Few of BERT's relatives have a pooler, so only for BERT is its lack worth a warning.
            log = logging.warning if self.config.family == "bert" else logging.info
            log("%s has no pooler, so that layer starts untrained.", self.origin)
            weights = {name: w for name, w in weights.items() if not name.startswith(POOLER)}
        restore(weights, self.tensors, self.origin)
        layers = self.config.num_hidden_layers
        if f"bert/encoder/layer_{layers}/output/dense/kernel" in self.tensors:
            logging.warning("The config keeps only the first %d layers of %s.", layers, self.origin)
        return encoder

    def check_unused(self, used: Collection[str], trains: bool) -> None:
        """Reports the stored weights that are not in `used`, since they may change the answers.

        That is an error if the model is to answer as it is, and a warning if it will be trained.
        Without a task's head, the layers that a smaller config cuts off are not reported: vectors
        and masked words depend only on the layers in use.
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
