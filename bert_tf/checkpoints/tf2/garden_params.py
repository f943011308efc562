"""The Model Garden's `params.yaml`, or the YAML file of an encoder alone."""

from collections.abc import Mapping
from typing import Any

import yaml

from bert_tf import storage
from bert_tf.errors import UserError
from bert_tf.model.config import BertConfig, check_settings
from bert_tf.storage import JsonObject

PARAMS = "params.yaml"
_KEYS = {  # For each field of our config, the Garden's key and its default.
    "vocab_size": ("vocab_size", 30522),
    "hidden_size": ("hidden_size", 768),
    "num_hidden_layers": ("num_layers", 12),
    "num_attention_heads": ("num_attention_heads", 12),
    "intermediate_size": ("intermediate_size", 3072),
    "hidden_act": ("hidden_activation", "gelu"),
    "hidden_dropout_prob": ("dropout_rate", 0.1),
    "attention_probs_dropout_prob": ("attention_dropout_rate", 0.1),
    "max_position_embeddings": ("max_position_embeddings", 512),
    "type_vocab_size": ("type_vocab_size", 2),
    "initializer_range": ("initializer_range", 0.02),
    "embedding_size": ("embedding_size", None),
}
_ONLY_OUTPUTS = (
    *("output_range", "return_all_encoder_outputs", "return_attention_scores"),
    "return_word_embeddings",
)


class _Loader(yaml.SafeLoader):
    """The Garden writes tuples under Python's tag, which the safe loader lacks."""


_Loader.add_constructor("tag:yaml.org,2002:python/tuple", _Loader.construct_sequence)


class Params:
    def __init__(self, values: Any, origin: str) -> None:
        self._values = values
        self.origin = origin

    @classmethod
    def read(cls, path: str) -> "Params":
        try:
            return cls(yaml.load(storage.read_bytes(path), _Loader), path)
        except (yaml.YAMLError, RecursionError) as error:
            mark = getattr(error, "problem_mark", None)
            where = f"{path}:{mark.line + 1}" if mark else path
            problem = getattr(error, "problem", "it is not YAML")
            raise UserError(f"{where}: {problem}. Correct the file.") from None

    def get(self, path: str) -> Any:
        """The value under keys that are joined by dots, or None."""
        value = self._values
        for key in filter(None, path.split(".")):
            value = value.get(key) if isinstance(value, Mapping) else None
        return value

    @property
    def has_encoder(self) -> bool:
        """A task that takes its encoder from TF Hub still lists the default one."""
        return bool(self._encoder_path() is not None and not self.get("task.hub_module_url"))

    def config(self) -> BertConfig:
        path = self._encoder_path()
        if path is None:
            raise UserError(f"{self.origin} describes no encoder. Give the model's own {PARAMS}.")
        kind = self.get(f"{path}.type") or "bert"
        if kind not in ("bert", "bert_v2"):
            raise UserError(
                f"{self.origin}: the encoder's type is {kind}. Of the Model Garden's encoders, "
                "bert-tf reads bert and bert_v2."
            )
        values = self.get(f"{path}.{kind}") or {}
        known = [*(key for key, _ in _KEYS.values()), *_ONLY_OUTPUTS]
        check_settings(values, self.origin, {"norm_first": False}, known)
        for head in self.get("task.model.cls_heads") or ():
            check_settings(head, self.origin, {"activation": "tanh", "cls_token_idx": 0}, head)
        fields = {field: values.get(key, default) for field, (key, default) in _KEYS.items()}
        words_act = self.get("task.model.mlm_activation")
        if words_act not in (None, fields["hidden_act"]):
            fields["transform_act"] = words_act
        return BertConfig.from_dict(fields, self.origin)

    def _encoder_path(self) -> str | None:
        paths = ("task.model.encoder", "encoder", "")
        found = (p for p in paths if self.get(f"{p}.type") or self.get(f"{p}.bert"))
        return next(found, None)


def encoder_of(config: BertConfig) -> JsonObject:
    """The values of an `EncoderConfig`."""
    return {"type": "bert", "bert": {key: getattr(config, f) for f, (key, _) in _KEYS.items()}}
