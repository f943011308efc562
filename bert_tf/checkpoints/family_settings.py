"""The fields of a relative's config that depend on several keys of its `config.json`."""

from bert_tf.errors import UserError
from bert_tf.model.config import BertConfig
from bert_tf.storage import JsonObject

_GLOBAL, _LOCAL = "full_attention", "sliding_attention"


def read_deberta(values: JsonObject) -> JsonObject:
    terms = values["pos_att_type"] or ""
    if isinstance(terms, str):
        terms = terms.lower().split("|")
    if sorted(term.strip() for term in terms) != ["c2p", "p2c"]:
        raise UserError(f"pos_att_type is {values['pos_att_type']}. Use a model with c2p|p2c.")

    size = values["hidden_size"]
    supported = {
        "embedding_size": size,
        "attention_head_size": size // values["num_attention_heads"],
    }
    kernel_size = values.get("conv_kernel_size")
    if kernel_size:
        odd_size = kernel_size | 1
        supported |= {"conv_act": "gelu", "conv_groups": 1, "conv_kernel_size": odd_size}
    given = {"conv_act": "tanh"} | values  # transformers' default, which we do not compute.
    for key, expected in supported.items():
        if given.get(key, expected) != expected:
            raise UserError(f"{key} is {given[key]}. Use a model with {key} {expected}.")

    reach = values["max_relative_positions"]
    if reach <= 0:
        reach = values["max_position_embeddings"]
    return {"max_relative_position": reach, "conv_kernel_size": kernel_size or None}


def read_electra(values: JsonObject) -> JsonObject:
    """Its embeddings are projected only if they are not of the hidden size."""
    if values["embedding_size"] == values["hidden_size"]:
        return {}
    return {"embedding_size": values["embedding_size"]}


def read_big_bird(values: JsonObject) -> JsonObject:
    if values["attention_type"] == "original_full":
        return {"attention": "full", "block_size": None, "num_random_blocks": None}
    return {"attention": "block_sparse"}


def write_big_bird(config: BertConfig) -> JsonObject:
    return {"attention_type": "block_sparse" if config.is_sparse else "original_full"}


def read_modern(values: JsonObject) -> JsonObject:
    """transformers 5 lists the kind of each layer, and keeps the thetas by those kinds."""
    fields = {"attention_window": values["local_attention"]}
    if values["classifier_activation"] != values["hidden_activation"]:
        raise UserError("classifier_activation is not hidden_activation. Use a model with one.")
    kinds = values.get("layer_types")
    if kinds:
        every = next((n for n in range(1, len(kinds)) if kinds[n] == _GLOBAL), len(kinds))
        if kinds != [_LOCAL if n % every else _GLOBAL for n in range(len(kinds))]:
            raise UserError("layer_types does not repeat. Use a model with every n-th layer full.")
        fields["global_attn_every_n_layers"] = every
    thetas = {_GLOBAL: "global_rope_theta", _LOCAL: "local_rope_theta"}
    for kind, field in thetas.items():
        rope = (values.get("rope_parameters") or {}).get(kind) or {}
        if rope.get("rope_type", "default") != "default":
            raise UserError(f"rope_type is {rope['rope_type']}. Use a model with the default.")
        fields[field] = rope.get("rope_theta") or values[field] or values["global_rope_theta"]
    return fields


def write_modern(config: BertConfig) -> JsonObject:
    return {"local_attention": config.windows[0], "embedding_dropout": config.hidden_dropout_prob}
