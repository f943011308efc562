"""`bert_config.json`."""

import dataclasses
import itertools
import json
from collections.abc import Collection, Mapping
from typing import Any, Self

from absl import logging

from bert_tf import storage
from bert_tf.errors import UserError

# "gelu" is the tanh form, as in Google's BERT code. That code rejects "gelu_erf", as it should.
ACTIVATIONS = ("gelu", "gelu_erf", "relu", "tanh", "linear")
# Google's code ignores unknown keys but rejects an unknown activation. So a network that it would
# compute wrongly is marked by a suffix to the name of its activation.
PRE_LAYER_NORM = "+pre_layer_norm"
FORMAT_2 = "+format_version_2"  # For any of the fields that came with that version.
LIMITS = {
    "vocab_size": 2_000_000,
    "hidden_size": 16_384,
    "num_hidden_layers": 256,
    "num_attention_heads": 256,
    "intermediate_size": 65_536,
    "max_position_embeddings": 65_536,
    "type_vocab_size": 1_024,
}
_FRACTIONS = ("hidden_dropout_prob", "attention_probs_dropout_prob", "initializer_range")
# Each kind of attention, and the fields that it needs. docs/families.md says who uses which.
ATTENTIONS = {
    "full": (),
    "sinusoid": ("max_relative_position",),
    "distance_bias": ("position_buckets", "max_relative_position"),
    "disentangled": ("max_relative_position",),
    "disentangled_v2": ("position_buckets", "max_relative_position"),
    "transformer_xl": (),
    "window": ("attention_window", "sep_token_id"),
    "block_sparse": ("block_size", "num_random_blocks"),
    "rotary": (
        *("attention_window", "global_attn_every_n_layers"),
        *("global_rope_theta", "local_rope_theta"),
    ),
}
_CHOICES = {
    "pooler_act": ACTIVATIONS,
    "transform_act": ACTIVATIONS,
    "attention": tuple(ATTENTIONS),
    "classifier_pooling": ("cls", "mean"),
}
_OPTIONAL_SIZES = (
    "embedding_size",
    "task_type_vocab_size",
    "num_hidden_groups",
    "max_relative_position",
    "position_buckets",
    "conv_kernel_size",
    "block_size",
    "global_attn_every_n_layers",
)
# Google's releases have these keys. Their code reads none of them.
UNUSED_KEYS = (
    "directionality",
    "pooler_fc_size",
    "pooler_num_attention_heads",
    "pooler_num_fc_layers",
    "pooler_size_per_head",
    "pooler_type",
)
# The keys by which forks of Google's code ask for another network, and the values that do not.
_FORKS = {"ln_type": "postln", "is_decoder": False, "inner_group_num": 1, "share_type": "all"}
# Google's ALBERT releases have these, and their code reads none of them.
UNUSED_ALBERT_KEYS = (
    "down_scale_factor",
    "gap_size",
    "layers_to_keep",
    "net_structure_type",
    "num_memory_blocks",
)
_NEZHA = {"family": "nezha", "attention": "sinusoid", "max_relative_position": 64}


def _since(version: int, default: Any) -> Any:
    return dataclasses.field(default=default, metadata={"since": version})


@dataclasses.dataclass(frozen=True)
class BertConfig:
    """The network's dimensions, with Google's names and defaults; then its variants."""

    vocab_size: int
    hidden_size: int = 768
    num_hidden_layers: int = 12
    num_attention_heads: int = 12
    intermediate_size: int = 3072
    hidden_act: str = "gelu"
    hidden_dropout_prob: float = 0.1
    attention_probs_dropout_prob: float = 0.1
    max_position_embeddings: int = 512
    type_vocab_size: int = 16
    initializer_range: float = 0.02
    pre_layer_norm: bool = False
    classifier_dropout: float | None = _since(1, None)  # It changes no answer.
    layer_norm_eps: float = _since(2, 1e-12)
    family: str = _since(2, "bert")  # transformers' model_type. The fields below say what it does.
    embedding_size: int | None = _since(2, None)  # Embeddings of this size are projected.
    task_type_vocab_size: int | None = _since(2, None)  # The first task's embedding is added.
    num_hidden_groups: int | None = _since(2, None)  # So many blocks take turns as the layers.
    attention: str = _since(2, "full")
    max_relative_position: int | None = _since(2, None)  # Longer distances count as this one.
    position_buckets: int | None = _since(2, None)
    conv_kernel_size: int | None = _since(2, None)  # Of a convolution beside the first block.
    attention_window: tuple[int, ...] | None = _since(2, None)  # Its whole width, in each layer.
    sep_token_id: int | None = _since(2, None)  # It ends a question, whose tokens are global.
    block_size: int | None = _since(2, None)
    num_random_blocks: int | None = _since(2, None)
    pooler_act: str = _since(2, "tanh")
    transform_act: str | None = _since(2, None)  # In the masked-word head, if not hidden_act.
    global_attn_every_n_layers: int | None = _since(3, None)  # The others have a window.
    global_rope_theta: float | None = _since(3, None)  # The base of the rotary wavelengths.
    local_rope_theta: float | None = _since(3, None)
    classifier_pooling: str = _since(3, "cls")  # What a classifier gives the pooler; or "mean".

    def __post_init__(self) -> None:
        self._check_numbers()
        self._check_choices()
        if self.attention_window is not None:
            object.__setattr__(self, "attention_window", _window_widths(self.attention_window))
        if self.hidden_size % self.num_attention_heads:
            raise UserError(
                f"hidden_size {self.hidden_size} must be a multiple of "
                f"num_attention_heads {self.num_attention_heads}."
            )

    def _check_numbers(self) -> None:
        added = self.additions.keys()
        for key, limit in (LIMITS | dict.fromkeys(added & _OPTIONAL_SIZES, 65_536)).items():
            value = getattr(self, key)
            least = 0 if key == "type_vocab_size" and self.family != "bert" else 1
            if type(value) is not int or not least <= value <= limit:
                raise UserError(f"{key} is {value!r}. Use a whole number from 1 to {limit:,}.")
        for key in (*_FRACTIONS, *added & {"classifier_dropout", "layer_norm_eps"}):
            value = getattr(self, key)
            if not isinstance(value, int | float) or not 0 <= value < 1:
                raise UserError(f"{key} is {value!r}. Use a number from 0 to below 1.")
        for key in added & {"global_rope_theta", "local_rope_theta"}:
            value = getattr(self, key)
            if not isinstance(value, int | float) or not value >= 1:
                raise UserError(f"{key} is {value!r}. Use a number such as 10000.")

    def _check_choices(self) -> None:
        added = self.additions.keys()
        for key in ("hidden_act", *added & _CHOICES.keys()):
            value = getattr(self, key)
            choices = _CHOICES.get(key, ACTIVATIONS)
            if value not in choices:
                raise UserError(f"{key} is {value!r}. Use {', '.join(choices)}.")
        missing = [key for key in ATTENTIONS[self.attention] if key not in added]
        if missing:
            raise UserError(f"{self.attention} attention needs {' and '.join(missing)}. Set it.")

    @property
    def weights_in_blocks(self) -> int:
        """In their matrices. A block that several layers share counts for each of them."""
        block = self.hidden_size * (4 * self.hidden_size + self.inner_size + self.intermediate_size)
        return block * self.num_hidden_layers

    def operations(self, tokens: Any, token_pairs: Any, masks: Any = 0.0) -> Any:
        """Those of a plain BERT's products in one forward pass. A training step has three times as
        many. The pairs are those that attention scores, and the masks are words to be guessed."""
        in_attention = 2.0 * self.num_hidden_layers * self.hidden_size * token_pairs
        in_head = self.word_size * (self.hidden_size + self.vocab_size) * masks
        return 2.0 * (self.weights_in_blocks * tokens + in_attention + in_head)

    @property
    def is_modern(self) -> bool:
        """ModernBERT has gates and no biases. Its pooler ends in a norm, and serves every head."""
        return self.attention == "rotary"

    @property
    def inner_size(self) -> int:
        """The outputs of the first feed-forward layer, with their gates."""
        return self.intermediate_size * (2 if self.is_modern else 1)

    @property
    def word_size(self) -> int:
        return self.embedding_size or self.hidden_size

    @property
    def num_blocks(self) -> int:
        """The layers that have weights of their own."""
        return self.num_hidden_groups or self.num_hidden_layers

    @property
    def windows(self) -> list[int]:
        """The width of each block's attention window."""
        return list(itertools.islice(itertools.cycle(self.attention_window or ()), self.num_blocks))

    @property
    def has_position_table(self) -> bool:
        return self.attention in ("full", "distance_bias", "window", "block_sparse")

    @property
    def is_sparse(self) -> bool:
        return self.attention in ("window", "block_sparse", "rotary")

    @property
    def has_global_tokens(self) -> bool:
        return self.attention in ("window", "block_sparse")

    @property
    def cls_comes_last(self) -> bool:
        return self.attention == "transformer_xl"

    @property
    def takes_pairs(self) -> bool:
        """BERT tells two texts apart by their segments alone."""
        return self.family != "bert" or self.type_vocab_size > 1

    @property
    def additions(self) -> dict[str, Any]:
        """The fields that Google's code lacks, where they are in use."""
        return {
            field.name: getattr(self, field.name)
            for field in dataclasses.fields(self)
            if field.metadata and getattr(self, field.name) != field.default
        }

    @classmethod
    def from_dict(cls, values: Mapping[str, Any], origin: str = "config") -> Self:
        """Also reads the configs of Google's ALBERT and of Huawei's NEZHA."""
        names = [f.name for f in dataclasses.fields(cls) if f.name != "pre_layer_norm"]
        quiet = [*names, *UNUSED_KEYS, *UNUSED_ALBERT_KEYS, "use_relative_position"]
        check_settings(values, origin, _FORKS, quiet)
        known: dict[str, Any] = {"vocab_size": None}
        if values.get("use_relative_position"):
            known |= _NEZHA
        if values.get("num_hidden_groups"):
            known["family"] = "albert"
        known |= {name: values[name] for name in names if name in values}
        if "family" not in known and known.get("embedding_size") == known.get("hidden_size"):
            known.pop("embedding_size", None)  # Forks give it even when they project nothing.
        activation = str(values.get("hidden_act", "gelu") or "linear").lower()
        activation = activation.removesuffix(FORMAT_2)
        known["hidden_act"] = activation.removesuffix(PRE_LAYER_NORM)
        known["pre_layer_norm"] = activation.endswith(PRE_LAYER_NORM)
        try:
            return cls(**known)
        except UserError as error:
            raise UserError(f"{origin}: {error}") from None

    @classmethod
    def read(cls, path: str) -> Self:
        return cls.from_dict(storage.read_json(path), path)

    def to_dict(self) -> dict[str, Any]:
        original = (field.name for field in dataclasses.fields(self) if not field.metadata)
        values = {name: getattr(self, name) for name in original} | self.additions
        if self.attention_window:
            values["attention_window"] = list(self.attention_window)
        if values.pop("pre_layer_norm"):
            values["hidden_act"] += PRE_LAYER_NORM
        if self.additions.keys() - {"classifier_dropout"}:
            values["hidden_act"] += FORMAT_2
        return values

    def write(self, path: str) -> None:
        storage.write_text(path, json.dumps(self.to_dict(), indent=2, sort_keys=True) + "\n")


def _window_widths(given: Any) -> tuple[int, ...]:
    """One width for each layer, or a single one if all are the same."""
    widths = tuple(given) if isinstance(given, list | tuple) else (given,)
    if not widths or any(type(width) is not int or width < 2 or width % 2 for width in widths):
        raise UserError(f"attention_window is {widths}. Use even numbers above 0.")
    return widths[:1] if len(set(widths)) == 1 else widths


def check_settings(
    values: Mapping[str, Any], origin: str, required: Mapping[str, Any], known: Collection[str]
) -> None:
    """Refuses a setting that is not as `required`, and warns of those that are not `known`."""
    for key, expected in required.items():
        value = values.get(key, expected)
        if value != expected and (value or expected):  # False, 0 and null all mean the same.
            remedy = f"with {key} {json.dumps(expected)}" if expected else "without it"
            raise UserError(
                f"{origin}: {key} is {json.dumps(value):.80}, which bert-tf does not compute. Use "
                f"a model {remedy}."
            )
    unknown = sorted(values.keys() - {*required, *known})
    if unknown:
        logging.warning(
            f"{origin}: ignoring the unknown settings {', '.join(unknown)}. If the code that made "
            "this model reads them, its answers may differ from ours."
        )


def dropout_settings(everywhere: float | None, of_attention: float | None) -> dict[str, Any]:
    """A config's fields, for those of the two rates that are given."""
    rates = {
        "hidden_dropout_prob": everywhere,
        "attention_probs_dropout_prob": everywhere if of_attention is None else of_attention,
    }
    return {name: rate for name, rate in rates.items() if rate is not None}
