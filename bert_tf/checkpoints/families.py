"""The one table of BERT's relatives: how transformers spells each one's settings and weights.

Everything is given as its difference from transformers' BERT.
"""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from bert_tf.checkpoints import family_settings
from bert_tf.errors import UserError
from bert_tf.model.config import UNUSED_ALBERT_KEYS, BertConfig
from bert_tf.storage import JsonObject


def _empty() -> Any:
    return dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True)
class Family:
    """A "key" is a setting of transformers' config.json, and a "field" one of our `BertConfig`."""

    title: str
    classes: str  # How the names of its classes in transformers start.
    scope: str  # How the names of its encoder's weights start.

    # Its config.
    keys: Mapping[str, str | None] = _empty()  # Its key for a field, or None if it has no such key.
    defaults: JsonObject = _empty()  # The values of keys that a config leaves out.
    required: JsonObject = _empty()  # Keys of which we can compute only this one value.
    unused_keys: tuple[str, ...] = ()  # They change no answer, or `read` takes care of them.
    fields: JsonObject = _empty()  # Fields that are the same in all its models.
    # Gives the fields that depend on several keys.
    read: Callable[[JsonObject], JsonObject] = lambda _: {}
    write: Callable[[BertConfig], JsonObject] = lambda _: {}  # The reverse of `read`.
    skips_padding_positions: bool = False  # The first position is the one after pad_token_id.

    # Its weights.
    names: Mapping[str, str] = _empty()  # Its name for each part of BERT's encoder that it renames.
    has_pooler: bool = True
    # The two layers of its classifier: the one that becomes our pooler, if any, and the last.
    classifier: tuple[str | None, str] = (None, "classifier")
    pooler_norm: str | None = None  # With one, every head starts with that layer and this norm.
    fused: str | None = None  # The layer that holds the query, the key and the value.
    # The dense layer, the LayerNorm and the bias of its masked-word head. Empty if it has none.
    words: tuple[str, ...] = (
        "cls.predictions.transform.dense",
        "cls.predictions.transform.LayerNorm",
        "cls.predictions.bias",
    )
    words_act: str | None = None  # The activation of that head, if it is not hidden_act.
    sentence: str | None = None  # The head for a pair's order, or for the next sentence.
    sentence_objective: str = "none"  # What it was pre-trained with.
    answers_alike: bool = True  # Whether it answers questions with our head, and from our input.


_MODERN = {"global_attn_every_n_layers": 3, "global_rope_theta": 16e4, "local_rope_theta": 1e4}
_NEXT_SENTENCE: JsonObject = {
    "sentence": "cls.seq_relationship",
    "sentence_objective": "next_sentence",
}
_OWN_DENSE = ("classifier.dense", "classifier.out_proj")
_ROBERTA = Family(
    "RoBERTa",
    "Roberta",
    "roberta",
    defaults={"vocab_size": 50265, "pad_token_id": 1},
    skips_padding_positions=True,
    classifier=_OWN_DENSE,
    words=("lm_head.dense", "lm_head.layer_norm", "lm_head.bias"),
    words_act="gelu_erf",
)
_DEBERTA = Family(
    "DeBERTa",
    "Deberta",
    "deberta",
    keys={
        "max_relative_position": "max_relative_positions",
        "pooler_act": "pooler_hidden_act",
        "classifier_dropout": "cls_dropout",
    },
    defaults={
        "vocab_size": 50265,
        "type_vocab_size": 0,
        "layer_norm_eps": 1e-7,
        "pooler_hidden_act": "gelu",
        "max_relative_positions": -1,
        "relative_attention": False,
        "position_biased_input": True,
        "pos_att_type": None,
    },
    required={"relative_attention": True, "position_biased_input": False, "talking_head": False},
    unused_keys=("pooler_dropout", "pooler_hidden_size", "legacy", "attention_head_size"),
    fields={"attention": "disentangled"},
    read=family_settings.read_deberta,
    write=lambda config: {"pos_att_type": ["p2c", "c2p"]},
    names={
        "embeddings.relative_embeddings": "encoder.rel_embeddings",
        "self.query.bias": "self.q_bias",
        "self.value.bias": "self.v_bias",
        "offset_query": "pos_q_proj",
        "offset_key": "pos_proj",
    },
    fused="in_proj",
    has_pooler=False,
    classifier=("pooler.dense", "classifier"),
)

FAMILIES = {
    "bert": Family("BERT", "Bert", "bert", **_NEXT_SENTENCE),
    "roberta": _ROBERTA,
    "xlm-roberta": dataclasses.replace(_ROBERTA, title="XLM-R", classes="XLMRoberta"),
    "camembert": dataclasses.replace(
        _ROBERTA,
        title="CamemBERT",
        classes="Camembert",
        defaults={"vocab_size": 30522, "pad_token_id": 1},
    ),
    "distilbert": Family(
        "DistilBERT",
        "DistilBert",
        "distilbert",
        keys={
            "hidden_size": "dim",
            "num_hidden_layers": "n_layers",
            "num_attention_heads": "n_heads",
            "intermediate_size": "hidden_dim",
            "hidden_act": "activation",
            "hidden_dropout_prob": "dropout",
            "attention_probs_dropout_prob": "attention_dropout",
            "classifier_dropout": "seq_classif_dropout",
            "type_vocab_size": None,
            "layer_norm_eps": None,
        },
        defaults={"n_layers": 6, "seq_classif_dropout": 0.2},
        unused_keys=("qa_dropout", "sinusoidal_pos_embds", "tie_weights_"),  # Sinusoids are stored.
        fields={"type_vocab_size": 0, "pooler_act": "relu"},
        names={
            "encoder.layer": "transformer.layer",
            "attention.self.query": "attention.q_lin",
            "attention.self.key": "attention.k_lin",
            "attention.self.value": "attention.v_lin",
            "attention.output.dense": "attention.out_lin",
            "attention.output.LayerNorm": "sa_layer_norm",
            "intermediate.dense": "ffn.lin1",
            "output.dense": "ffn.lin2",
            "output.LayerNorm": "output_layer_norm",
        },
        has_pooler=False,
        classifier=("pre_classifier", "classifier"),
        words=("vocab_transform", "vocab_layer_norm", "vocab_projector.bias"),
    ),
    "albert": Family(
        "ALBERT",
        "Albert",
        "albert",
        keys={
            "embedding_size": "embedding_size",
            "num_hidden_groups": "num_hidden_groups",
            "classifier_dropout": "classifier_dropout_prob",
        },
        defaults={
            "vocab_size": 30000,
            "embedding_size": 128,
            "hidden_size": 4096,
            "num_attention_heads": 64,
            "intermediate_size": 16384,
            "num_hidden_groups": 1,
            "hidden_act": "gelu_new",
            "hidden_dropout_prob": 0,
            "attention_probs_dropout_prob": 0,
            "classifier_dropout_prob": 0.1,
        },
        required={"inner_group_num": 1},
        unused_keys=UNUSED_ALBERT_KEYS,
        names={
            "embeddings.projection": "encoder.embedding_hidden_mapping_in",
            "encoder.layer": "encoder.albert_layer_groups",
            "attention.self": "albert_layers.0.attention",
            "attention.output.dense": "albert_layers.0.attention.dense",
            "attention.output.LayerNorm": "albert_layers.0.attention.LayerNorm",
            "intermediate.dense": "albert_layers.0.ffn",
            "output.dense": "albert_layers.0.ffn_output",
            "output.LayerNorm": "albert_layers.0.full_layer_layer_norm",
            "pooler.dense": "pooler",
        },
        words=("predictions.dense", "predictions.LayerNorm", "predictions.bias"),
        sentence="sop_classifier.classifier",
        sentence_objective="sentence_order",
    ),
    "electra": Family(
        "ELECTRA",
        "Electra",
        "electra",
        defaults={
            "embedding_size": 128,
            "hidden_size": 256,
            "num_attention_heads": 4,
            "intermediate_size": 1024,
        },
        unused_keys=(
            "summary_type",
            "summary_use_proj",
            "summary_activation",
            "summary_last_dropout",
        ),
        fields={"pooler_act": "gelu_erf"},
        read=family_settings.read_electra,
        write=lambda config: {"embedding_size": config.word_size},
        names={"embeddings.projection": "embeddings_project"},
        has_pooler=False,
        classifier=_OWN_DENSE,
        words=(
            "generator_predictions.dense",
            "generator_predictions.LayerNorm",
            "generator_lm_head.bias",
        ),
        words_act="gelu_erf",
    ),
    "deberta": _DEBERTA,
    "deberta-v2": dataclasses.replace(
        _DEBERTA,
        title="DeBERTa v2 and v3",
        classes="DebertaV2",
        keys={**_DEBERTA.keys, **{key: key for key in ("position_buckets", "conv_kernel_size")}},
        defaults=_DEBERTA.defaults
        | {"vocab_size": 128100, "hidden_size": 1536, "intermediate_size": 6144}
        | {"num_hidden_layers": 24, "num_attention_heads": 24, "position_buckets": -1}
        | {"share_att_key": False, "norm_rel_ebd": "none"},
        required=_DEBERTA.required | {"share_att_key": True, "norm_rel_ebd": "layer_norm"},
        unused_keys=(*_DEBERTA.unused_keys, "conv_act", "conv_groups"),
        fields={"attention": "disentangled_v2"},
        fused=None,
        write=lambda config: _DEBERTA.write(config) | {"conv_act": "gelu"},
        names={
            "embeddings.relative_embeddings": "encoder.rel_embeddings",
            "embeddings.relative.LayerNorm": "encoder.LayerNorm",
            "embeddings.convolution": "encoder.conv.conv",
            "embeddings.convolution.LayerNorm": "encoder.conv.LayerNorm",
            **{f"self.{name}": f"self.{name}_proj" for name in ("query", "key", "value")},
        },
    ),
    "ernie": Family(
        "ERNIE",
        "Ernie",
        "ernie",
        keys={"task_type_vocab_size": "task_type_vocab_size"},
        defaults={"use_task_id": False, "task_type_vocab_size": 3},
        read=lambda values: {} if values["use_task_id"] else {"task_type_vocab_size": None},
        write=lambda config: {"use_task_id": bool(config.task_type_vocab_size)},
        **_NEXT_SENTENCE,
    ),
    "nezha": Family(
        "NEZHA",
        "Nezha",
        "nezha",
        keys={"max_relative_position": "max_relative_position"},
        defaults={"vocab_size": 21128, "max_relative_position": 64, "classifier_dropout": 0.1},
        required={"use_relative_position": True},
        unused_keys=("embedding_size", "inner_group_num", "num_hidden_groups"),
        fields={"attention": "sinusoid"},
        **_NEXT_SENTENCE,
    ),
    "mpnet": dataclasses.replace(
        _ROBERTA,
        title="MPNet",
        classes="MPNet",
        scope="mpnet",
        keys={"type_vocab_size": None, "classifier_dropout": None},
        defaults={"vocab_size": 30527, "pad_token_id": 1},
        required={"relative_attention_num_buckets": 32, "pad_token_id": 1},
        fields={
            "type_vocab_size": 0,
            "attention": "distance_bias",
            "position_buckets": 32,
            "max_relative_position": 128,
        },
        names={
            "embeddings.relative_embeddings": "encoder.relative_attention_bias",
            "attention.output.dense": "attention.attn.o",
            "attention.output.LayerNorm": "attention.LayerNorm",
            "attention.self.query": "attention.attn.q",
            "attention.self.key": "attention.attn.k",
            "attention.self.value": "attention.attn.v",
        },
    ),
    "xlnet": Family(
        "XLNet",
        "XLNet",
        "transformer",
        keys={
            "hidden_size": "d_model",
            "num_hidden_layers": "n_layer",
            "num_attention_heads": "n_head",
            "intermediate_size": "d_inner",
            "hidden_act": "ff_activation",
            "attention_probs_dropout_prob": "dropout",
            "hidden_dropout_prob": "dropout",
            "classifier_dropout": "summary_last_dropout",
            "pooler_act": "summary_activation",
            "type_vocab_size": None,
            "max_position_embeddings": None,
        },
        defaults={
            "vocab_size": 32000,
            "d_model": 1024,
            "n_layer": 24,
            "n_head": 16,
            "d_inner": 4096,
            "summary_activation": "tanh",
            "summary_last_dropout": 0.1,
        },
        required={
            "attn_type": "bi",
            "bi_data": False,
            "clamp_len": -1,
            "summary_type": "last",
            "summary_use_proj": True,
        },
        unused_keys=(
            *("d_head", "mem_len", "reuse_len", "same_length", "start_n_top", "end_n_top"),
            *("untie_r", "use_mems_eval", "use_mems_train"),
        ),
        fields={
            "attention": "transformer_xl",
            "type_vocab_size": 0,
            "max_position_embeddings": 4096,  # XLNet has no limit of its own.
        },
        names={
            "embeddings.word_embeddings": "word_embedding",
            "encoder.layer": "layer",
            "attention.self.query.weight": "rel_attn.q",
            "attention.self.key.weight": "rel_attn.k",
            "attention.self.value.weight": "rel_attn.v",
            "attention.self.offset_key.weight": "rel_attn.r",
            "attention.output.dense.weight": "rel_attn.o",
            "attention.self.content_bias": "rel_attn.r_w_bias",
            "attention.self.offset_bias": "rel_attn.r_r_bias",
            "attention.self.segment_bias": "rel_attn.r_s_bias",
            "attention.self.segment_keys": "rel_attn.seg_embed",
            "attention.output.LayerNorm": "rel_attn.layer_norm",
            "intermediate.dense": "ff.layer_1",
            "output.dense": "ff.layer_2",
            "output.LayerNorm": "ff.layer_norm",
        },
        has_pooler=False,
        classifier=("sequence_summary.summary", "logits_proj"),
        words=(),
        answers_alike=False,
    ),
    "longformer": dataclasses.replace(
        _ROBERTA,
        title="Longformer",
        classes="Longformer",
        scope="longformer",
        keys={
            "classifier_dropout": None,
            "attention_window": "attention_window",
            "sep_token_id": "sep_token_id",
        },
        defaults={"pad_token_id": 1, "attention_window": 512, "sep_token_id": 2},
        required={"attention_mode": "longformer"},
        unused_keys=("onnx_export", "ignore_attention_mask"),
        fields={"attention": "window"},
        write=lambda config: {"attention_window": list(config.windows)},
    ),
    "big_bird": Family(
        "BigBird",
        "BigBird",
        "bert",
        keys={
            "pooler_act": "hidden_act",
            "hidden_act": "hidden_act",
            "block_size": "block_size",
            "num_random_blocks": "num_random_blocks",
        },
        defaults={
            "vocab_size": 50358,
            "hidden_act": "gelu_new",
            "max_position_embeddings": 4096,
            "attention_type": "block_sparse",
            "block_size": 64,
            "num_random_blocks": 3,
        },
        required={"use_bias": True, "rescale_embeddings": False},
        read=family_settings.read_big_bird,
        write=family_settings.write_big_bird,
        has_pooler=False,  # Its classifier does not use the one that it has.
        classifier=_OWN_DENSE,
        answers_alike=False,
    ),
    "modernbert": Family(
        "ModernBERT",
        "ModernBert",
        "model",
        keys={
            "hidden_act": "hidden_activation",
            "pooler_act": "classifier_activation",
            "layer_norm_eps": "norm_eps",
            "hidden_dropout_prob": "mlp_dropout",
            "attention_probs_dropout_prob": "attention_dropout",
            "type_vocab_size": None,
            **{key: key for key in (*_MODERN, "classifier_pooling")},
        },
        defaults=_MODERN
        | {"vocab_size": 50368, "intermediate_size": 1152, "num_hidden_layers": 22}
        | {"max_position_embeddings": 8192, "local_attention": 128, "norm_eps": 1e-5}
        | {"classifier_activation": "gelu", "classifier_pooling": "cls"}
        | dict.fromkeys(("mlp_dropout", "attention_dropout", "classifier_dropout"), 0.0),
        required={f"{part}_bias": False for part in ("attention", "mlp", "norm", "classifier")},
        unused_keys=(
            *("layer_types", "rope_parameters", "layer_norm_eps", "embedding_dropout"),
            *("decoder_bias", "cls_token_id", "initializer_cutoff_factor", "reference_compile"),
            *("deterministic_flash_attn", "repad_logits_with_grad", "sparse_prediction"),
            "sparse_pred_ignore_index",
        ),
        fields={"attention": "rotary", "type_vocab_size": 0, "pre_layer_norm": True},
        read=family_settings.read_modern,
        write=family_settings.write_modern,
        names={
            "embeddings.word_embeddings": "embeddings.tok_embeddings",
            "embeddings.LayerNorm": "embeddings.norm",
            "encoder.layer": "layers",
            "encoder.LayerNorm": "final_norm",
            "attention.self": "attn",
            "attention.output.dense": "attn.Wo",
            "attention.output.LayerNorm": "attn_norm",
            "intermediate.dense": "mlp.Wi",
            "output.dense": "mlp.Wo",
            "output.LayerNorm": "mlp_norm",
        },
        has_pooler=False,
        classifier=("head.dense", "classifier"),
        pooler_norm="head.norm",
        fused="Wqkv",
        words=("head.dense", "head.norm", "decoder.bias"),
    ),
}


def sentence_objective(config: BertConfig) -> str:
    """The objective with which pre-training goes on. Refuses a family without masked words."""
    family = family_named(config.family, "The model")
    if not family.words:
        raise UserError(f"{family.title} is not pre-trained on masked words. Use another family.")
    return family.sentence_objective


def family_named(model_type: Any, origin: str) -> Family:
    if not isinstance(model_type, str) or model_type not in FAMILIES:
        titles = ", ".join(family.title for family in FAMILIES.values())
        raise UserError(f"{origin}: model_type is {model_type!r}. bert-tf runs {titles}.")
    return FAMILIES[model_type]
