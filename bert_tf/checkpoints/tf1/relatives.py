"""Google's TF1 releases of ALBERT, ELECTRA and BigBird, and albert_zh, under BERT's names.

Huawei's NEZHA has BERT's names already, and `BertConfig` reads its config and ALBERT's.
"""

import dataclasses
import re
from typing import Any

from bert_tf.checkpoints.tensors import without_slots
from bert_tf.checkpoints.tf1.bundle import StoredTensors
from bert_tf.errors import UserError
from bert_tf.model.config import BertConfig
from bert_tf.model.names import (
    DISCRIMINATOR,
    FINAL_NORM,
    POOLER,
    POSITION_EMBEDDINGS,
    SEGMENT_EMBEDDINGS,
    WORD_EMBEDDINGS,
)

_EMBEDDING_NORM = "bert/embeddings/LayerNorm"
_PROJECTION = "bert/embeddings/projection"
_WORD_PROJECTION = f"{WORD_EMBEDDINGS}_2"
_GROUP = r"^bert/encoder/transformer/group_(\d+)/inner_group_0"
_LAYER = r"bert/encoder/layer_\1"
_HEAD_SIZE = 64  # In every release that has no config.
# Each pattern's replacement. None drops the weight.
_NAMES: dict[str, dict[str, str | None]] = {
    "albert": {
        "^bert/encoder/embedding_hidden_mapping_in": _PROJECTION,
        f"{_GROUP}/attention_1": f"{_LAYER}/attention",
        f"{_GROUP}/LayerNorm/": f"{_LAYER}/attention/output/LayerNorm/",
        f"{_GROUP}/ffn_1/intermediate/dense": f"{_LAYER}/intermediate/dense",
        f"{_GROUP}/ffn_1/intermediate/output": f"{_LAYER}/output",
        f"{_GROUP}/LayerNorm_1": f"{_LAYER}/output/LayerNorm",
    },
    "albert_zh": {"^bert/encoder/layer_shared/": "bert/encoder/layer_0/"},
    "electra": {
        "^(electra/)?embeddings_project": _PROJECTION,
        "^discriminator_predictions/dense/": f"{DISCRIMINATOR}/dense/",
        "^discriminator_predictions/dense_1/kernel$": f"{DISCRIMINATOR}/output_weights",
        "^discriminator_predictions/dense_1/bias$": f"{DISCRIMINATOR}/output_bias",
        "^generator|^temperature": None,
    },
    # Our classifier is that of transformers, which does not use BigBird's pooler.
    "big_bird": {f"^{FINAL_NORM}": _EMBEDDING_NORM, f"^{POOLER}|^cls/seq_relationship": None},
}
_FIELDS: dict[str, dict[str, Any]] = {
    "albert": {},
    "albert_zh": {"family": "albert", "num_hidden_groups": 1},
    "electra": {"hidden_act": "gelu_erf", "pooler_act": "gelu_erf"},  # Its "gelu" is the erf form.
    "big_bird": {
        "pooler_act": "gelu",
        "attention": "block_sparse",
        "block_size": 64,
        "num_random_blocks": 3,
    },
}


def adopt(tensors: StoredTensors) -> str | None:
    """Renames the weights of a relative's release, and gives its family."""
    if "bert/encoder/embedding_hidden_mapping_in/kernel" in tensors:
        family = "albert"
    elif _WORD_PROJECTION in tensors:
        family = "albert_zh"
        # It projects the words alone, and their table in the masked-word head too. So it is a model
        # whose table is the product.
        tensors.multiply(WORD_EMBEDDINGS, _WORD_PROJECTION)
    elif "discriminator_predictions/dense/kernel" in tensors or (
        WORD_EMBEDDINGS in tensors and tensors.stored_name(WORD_EMBEDDINGS).startswith("electra/")
    ):
        family = "electra"
    elif f"{FINAL_NORM}/gamma" in tensors and f"{_EMBEDDING_NORM}/gamma" not in tensors:
        family = "big_bird"
    else:
        return None
    weights = set(without_slots(tensors))
    for name in list(tensors):
        found = next((pattern for pattern in _NAMES[family] if re.search(pattern, name)), None)
        replacement = _NAMES[family][found] if found else name
        if replacement is None or name not in weights:
            tensors.drop(name)
        elif found:
            new_name = re.sub(found, replacement, name)
            tensors.rename(name, new_name, transposed=new_name.endswith("output_weights"))
    return family


def config_of(family: str, tensors: StoredTensors, given: BertConfig | None) -> BertConfig:
    """The config of a relative's release. The weights show its sizes, unless one is `given`."""
    rows, word_size = tensors[WORD_EMBEDDINGS].shape
    size, inner = tensors["bert/encoder/layer_0/intermediate/dense/kernel"].shape
    if given is None and family == "albert_zh":
        raise UserError(
            "The layers of albert_zh share their weights, so only its config can count them. Give "
            "--bert_config_file, such as albert_config_tiny.json."
        )
    if given is None:
        layers = [name for name in tensors if re.search(r"layer_\d+/output/dense/bias$", name)]
        given = BertConfig(
            rows,
            size,
            len(layers),
            max(size // _HEAD_SIZE, 1),
            inner,
            max_position_embeddings=len(tensors[POSITION_EMBEDDINGS]),
            type_vocab_size=len(tensors[SEGMENT_EMBEDDINGS]),
        )
    elif given.family == family:
        return given
    projected = word_size if f"{_PROJECTION}/kernel" in tensors else None
    given = dataclasses.replace(given, family=family, embedding_size=projected)
    return dataclasses.replace(given, **_FIELDS[family])
