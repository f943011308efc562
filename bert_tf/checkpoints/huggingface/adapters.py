"""PEFT's LoRA adapters: a base model's name, and small changes that are merged into its weights."""

import functools
import math
import os
import re

import numpy as np

from bert_tf import storage
from bert_tf.checkpoints import config_files
from bert_tf.checkpoints.families import Family
from bert_tf.checkpoints.huggingface import config_json, reading, sentence_models, stores
from bert_tf.checkpoints.huggingface.stores import ADAPTER_CONFIG, ADAPTER_FILES
from bert_tf.checkpoints.huggingface.weight_files import current_name
from bert_tf.checkpoints.locate import Location, locate
from bert_tf.checkpoints.saved_weights import FormatContents
from bert_tf.checkpoints.tensors import Reader, Readers
from bert_tf.checkpoints.tokenizers import huggingface_files
from bert_tf.errors import UserError
from bert_tf.model.config import check_settings
from bert_tf.storage import JsonObject

_CLASSES = {
    "SEQ_CLS": "ForSequenceClassification",
    "TOKEN_CLS": "ForTokenClassification",
    "QUESTION_ANS": "ForQuestionAnswering",
    "FEATURE_EXTRACTION": "Model",
}
_HEADS = "classifier|qa_outputs|decoder"  # The last tells ModernBERT's masked-word head.
_REQUIRED = {"peft_type": "LORA"} | dict.fromkeys(
    (
        *("fan_in_fan_out", "layer_replication", "trainable_token_indices", "target_parameters"),
        "ensure_weight_tying",
        *("use_qalora", "alora_invocation_tokens", "arrow_config", "use_bdlora", "loftq_config"),
    )
)
# What `_merged` reads, and what only says how the adapter was made.
_KNOWN = """
    base_model_name_or_path revision task_type auto_mapping r lora_alpha alpha_pattern rank_pattern
    use_rslora use_dora bias lora_bias target_modules exclude_modules modules_to_save lora_dropout
    layers_pattern layers_to_transform inference_mode init_lora_weights megatron_core peft_version
    qalora_group_size eva_config
"""
# The other ways to start an adapter also change the base model's weights, and do not store them.
_PLAIN_STARTS = (True, False, "gaussian", "eva", "orthogonal")


def read(location: Location) -> FormatContents:
    path = os.path.join(location.folder, ADAPTER_CONFIG)
    settings = _settings(path)
    base = _base(location.folder, settings, path)
    config_file = config_files.find(location) or config_files.find(base)
    values = storage.read_json(config_file) if config_file else {}
    family = config_json.family_of(values, str(config_file))

    weights = stores.read(base.path)
    changes = _changes(location.folder)
    class_name = (settings.get("auto_mapping") or {}).get("base_model_class")
    if settings.get("task_type") in _CLASSES:  # PEFT then stores the whole head.
        class_name = family.classes + _CLASSES[settings["task_type"]]
        weights = {n: w for n, w in weights.items() if not re.match(_HEADS, n)}
    if class_name:
        values["architectures"] = [class_name]
    readers = _merged(weights, changes, settings, family, path)

    is_sentence_model = sentence_models.is_in(location.folder)
    folder = location.folder if is_sentence_model else base.folder
    contents = reading.contents_of(reading.Model(folder, config_file, values, family, readers))
    has_tokenizer = storage.exists(os.path.join(location.folder, huggingface_files.CONFIG))
    return contents._replace(tokenizer_folder=location.folder if has_tokenizer else base.folder)


def _settings(path: str) -> JsonObject:
    settings = {key: value for key, value in storage.read_json(path).items() if value is not None}
    check_settings(settings, path, _REQUIRED, _KNOWN.split())
    start = settings.get("init_lora_weights", True)
    if start not in _PLAIN_STARTS:
        raise UserError(
            f"{path}: init_lora_weights is {start}, which also changed the base model. Merge the "
            "adapter in PEFT with merge_and_unload(), and save that model."
        )
    return settings


def _changes(folder: str) -> Readers:
    path = stores.find(folder, ADAPTER_FILES)
    if path is None:
        raise UserError(f"{folder} has no {' or '.join(ADAPTER_FILES)}. Copy or download it again.")
    return stores.read(path)


def _base(folder: str, settings: JsonObject, path: str) -> Location:
    """The model in the adapter's own folder, or else the one that it names."""
    own = stores.find(folder)
    if own:
        return Location(folder, "huggingface", own)
    name = str(settings.get("base_model_name_or_path"))
    remedy = "Correct base_model_name_or_path, or copy the base model's files beside the adapter."
    if "://" in name:
        raise UserError(f"{path} names {name} as its base, and a file may name no URL. {remedy}")
    if settings.get("revision") and not storage.exists(name):
        name += f"@{settings['revision']}"
    try:
        base = locate(name)
    except UserError as error:
        raise UserError(f"{path} needs its base model. {error} {remedy}") from None
    if base.format != "huggingface":
        raise UserError(
            f"{path} needs a whole model of transformers, which {name} is not. {remedy}"
        )
    return base


def _merged(
    weights: Readers, changes: Readers, settings: JsonObject, family: Family, path: str
) -> Readers:
    # Only one of the two may have been made with a head, and so have the encoder in a scope.
    scope = f"{family.scope}."
    stored = {current_name(name).removeprefix(scope): name for name in weights}
    changes = {
        re.sub(r"^base_model\.model\.|\b(base_layer|modules_to_save)\.", "", name): reader
        for name, reader in changes.items()
        if ".original_module." not in name  # What a trained copy has replaced.
    }
    merged = dict(weights)
    for name in [name for name in changes if ".lora_" not in name]:
        merged[stored.setdefault(name.removeprefix(scope), name)] = changes.pop(name)

    for module in sorted({name.partition(".lora_")[0] for name in changes}):
        prefix = f"{module}.lora_"
        parts = {n.removeprefix(prefix): r for n, r in changes.items() if n.startswith(prefix)}
        name = stored.get(f"{module.removeprefix(scope)}.weight", "")
        if not name:
            raise UserError(f"{path}: its base model has no {module}. Use the one it was made for.")
        merged[name] = functools.partial(_weight, merged[name], parts, module, settings, path)
    return merged


def _weight(
    base: Reader, parts: Readers, module: str, settings: JsonObject, path: str
) -> np.ndarray:
    """W + scale × B A. DoRA then gives each row a length of its own."""
    values = {name.removesuffix(".weight"): reader() for name, reader in parts.items()}
    is_table = "embedding_A" in values
    down, up = (values.pop(f"embedding_{n}" if is_table else n, None) for n in "AB")
    lengths = None if is_table else values.pop("magnitude_vector", None)
    if values or down is None or up is None:
        raise UserError(
            f"{path}: {module} has {', '.join(parts)}, which bert-tf does not merge. Merge the "
            "adapter in PEFT with merge_and_unload(), and save that model."
        )
    weight = base()
    change = (up @ down).T if is_table else up @ down
    if change.shape != weight.shape:
        raise UserError(
            f"{path}: {module} does not fit its base model. Use the one it was made for."
        )
    weight = weight + np.float32(_scale(module, len(down), settings)) * change
    if lengths is None:
        return weight
    return weight * (lengths / np.linalg.norm(weight, axis=1))[:, None]


def _scale(module: str, rank: int, settings: JsonObject) -> float:
    patterns = settings.get("alpha_pattern", {})
    own = (alpha for key, alpha in patterns.items() if re.fullmatch(rf"(.*\.)?({key})", module))
    alpha = next(own, settings.get("lora_alpha", 8))
    return float(alpha / (math.sqrt(rank) if settings.get("use_rslora") else rank))
