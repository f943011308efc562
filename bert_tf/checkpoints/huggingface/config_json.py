"""Hugging Face's `config.json`. A setting is honoured or refused; an unknown one gets a warning."""

import dataclasses
import json
import os
from typing import Any

from bert_tf import storage
from bert_tf.checkpoints.families import Family, family_named
from bert_tf.errors import UserError
from bert_tf.model.config import UNUSED_KEYS, BertConfig, check_settings
from bert_tf.storage import JsonObject

CONFIG = "config.json"
_BERT = {  # The fields that transformers' BERT has too, and its defaults.
    "vocab_size": 30522,
    "hidden_size": 768,
    "num_hidden_layers": 12,
    "num_attention_heads": 12,
    "intermediate_size": 3072,
    "hidden_act": "gelu",
    "hidden_dropout_prob": 0.1,
    "attention_probs_dropout_prob": 0.1,
    "max_position_embeddings": 512,
    "type_vocab_size": 2,
    "initializer_range": 0.02,
    "layer_norm_eps": 1e-12,
    "classifier_dropout": None,
}
_REQUIRED = {  # Keys of which we can compute only this one value.
    "is_decoder": False,
    "is_encoder_decoder": False,
    "add_cross_attention": False,
    "position_embedding_type": "absolute",
    "use_relative_position": False,
    "pruned_heads": None,
    "rope_scaling": None,
    "is_causal": False,
    "auto_map": None,  # The model brings its own code.
    "quantization_config": None,
}
_READ_ELSEWHERE = """
    model_type architectures id2label label2id num_labels problem_type tie_word_embeddings
    pad_token_id tokenizer_class sentence_transformers sbert_ce_default_activation_function
"""
_NO_EFFECT = """
    transformers_version dtype torch_dtype use_bfloat16 torchscript use_cache output_past
    gradient_checkpointing chunk_size_feed_forward attn_implementation finetuning_task
    task_specific_params return_dict output_attentions output_hidden_states tf_legacy_loss
    bos_token_id eos_token_id eos_token_ids sep_token_id cross_attention_hidden_size
    tie_encoder_decoder decoder_start_token_id prefix max_length min_length do_sample temperature
    top_k top_p typical_p num_beams num_beam_groups num_return_sequences early_stopping
    diversity_penalty length_penalty repetition_penalty exponential_decay_length_penalty
    no_repeat_ngram_size encoder_no_repeat_ngram_size bad_words_ids suppress_tokens
    begin_suppress_tokens forced_bos_token_id forced_eos_token_id output_scores
    return_dict_in_generate remove_invalid_values
"""
_THEIR_ACTIVATIONS = {"gelu": "gelu_pytorch_tanh", "gelu_erf": "gelu"}
_OUR_ACTIVATIONS = {"gelu": "gelu_erf", "gelu_python": "gelu_erf"} | dict.fromkeys(
    ("gelu_new", "gelu_fast", "gelu_pytorch_tanh", "gelu_accurate"), "gelu"
)
_USUAL_HEAD_DROPOUT = 0.1


def read_settings(folder: str, name: str) -> dict[str, Any]:
    """The JSON file of this name, or nothing if the folder has none."""
    path = os.path.join(folder, name)
    return storage.read_json(path) if storage.exists(path) else {}


def write_settings(folder: str, name: str, values: Any) -> None:
    storage.write_text(os.path.join(folder, name), json.dumps(values, indent=2) + "\n")


def family_of(values: JsonObject, path: str) -> Family:
    return family_named(values.get("model_type", "bert"), path)


def first_position(values: JsonObject, family: Family) -> int:
    """The row of the position table that the first token gets. We keep none of those before it."""
    if not family.skips_padding_positions:
        return 0
    return (family.defaults | values)["pad_token_id"] + 1


def to_config(values: JsonObject, path: str, is_release: bool = False) -> BertConfig:
    """In transformers "gelu" is the erf form. Google's releases use tanh, wherever stored."""
    family = family_of(values, path)
    keys = _keys(family)
    defaults = {key: _BERT[field] for field, key in keys.items() if field in _BERT}
    given = {key: value for key, value in values.items() if not key.startswith("_")}
    values = {**defaults, **family.defaults, **given}
    known = [*keys.values(), *family.defaults, *family.unused_keys, *UNUSED_KEYS]
    known += (_READ_ELSEWHERE + _NO_EFFECT).split()
    check_settings(values, path, _REQUIRED | family.required, known)

    fields: JsonObject = {field: values.get(key) for field, key in keys.items()} | family.fields
    for name in fields.keys() & {"hidden_act", "pooler_act"}:
        if is_release:
            fields[name] = "gelu"
        else:
            fields[name] = _OUR_ACTIVATIONS.get(str(fields[name]), fields[name])
    if family.words_act not in (None, fields["hidden_act"]):
        fields["transform_act"] = family.words_act
    dropout = fields.get("classifier_dropout")
    if dropout is None:
        dropout = fields["hidden_dropout_prob"]
    fields["classifier_dropout"] = None if dropout == _USUAL_HEAD_DROPOUT else dropout
    try:
        fields |= family.read(values)
        if family.skips_padding_positions:
            fields["max_position_embeddings"] -= first_position(values, family)
        return BertConfig(**fields, family=values.get("model_type", "bert"))
    except (UserError, TypeError, ZeroDivisionError) as error:  # A size that is no number.
        raise UserError(f"{path}: {error}") from None


def from_config(config: BertConfig, pad_token_id: int, unread: tuple[str, ...] = ()) -> JsonObject:
    """The contents of config.json. Refuses a network that transformers would compute otherwise.

    The `unread` fields belong to layers that are not written, so they may differ.
    """
    family = family_named(config.family, "The model")
    fields = dataclasses.asdict(config)
    for name in ("hidden_act", "pooler_act"):
        fields[name] = _THEIR_ACTIVATIONS.get(fields[name], fields[name])
    if config.classifier_dropout is None:
        fields["classifier_dropout"] = _USUAL_HEAD_DROPOUT
    values = {
        key: fields[field] for field, key in _keys(family).items() if fields[field] is not None
    }
    values |= {"model_type": config.family, "pad_token_id": pad_token_id}
    values |= family.required | family.write(config)
    if family.skips_padding_positions:
        values["max_position_embeddings"] += first_position(values, family)
    require_same(config, to_config(values, "The model"), f"transformers' {family.title}", unread)
    return values


def require_same(ours: BertConfig, theirs: BertConfig, who: str, unread: tuple[str, ...]) -> None:
    """Refuses configs that give different answers. Dropout and the initializer may differ."""
    for name, value in dataclasses.asdict(ours).items():
        matters = name not in (*unread, "initializer_range") and "dropout" not in name
        if matters and value != getattr(theirs, name):
            raise UserError(
                f"This model's {name} is {value}, and {who} computes only "
                f"{getattr(theirs, name)}. Use --format=release or saved_model."
            )


def _keys(family: Family) -> dict[str, Any]:
    """The family's key for each of our fields that it has."""
    keys = {field: field for field in _BERT} | dict(family.keys)
    return {field: key for field, key in keys.items() if key}
