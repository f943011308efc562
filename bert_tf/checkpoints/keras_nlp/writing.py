"""Writes a model as a keras-nlp preset."""

import copy
import json
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import keras_nlp
from absl import logging

from bert_tf import storage
from bert_tf.checkpoints.keras_nlp import backbone
from bert_tf.checkpoints.keras_nlp.reading import OUR_TOKENIZER
from bert_tf.checkpoints.metadata import Metadata, TaskRecord
from bert_tf.checkpoints.tensors import TASK_HEADS, Tensors
from bert_tf.checkpoints.tokenizers import stored_tokenizers
from bert_tf.errors import UserError
from bert_tf.model.config import BertConfig
from bert_tf.model.names import POOLER
from bert_tf.text import sentencepiece_model
from bert_tf.text.subwords import ByteRules, SentencePieceRules, SubwordRules
from bert_tf.text.tokenizer import Tokenizer
from bert_tf.text.vocabulary import Vocabulary

_ACTIVATIONS = {"multi": "sigmoid"}
_PROBES = ("Two Words, one 3rd.", "Émile's 北京 café")


def write(
    path: str, config: BertConfig, tensors: Tensors, tokenizer: Tokenizer, metadata: Metadata
) -> None:
    """A classifier or a sentence model as that task; a pre-trained model as a backbone."""
    model = network = backbone.backbone_of(config, tensors)
    classes = backbone.BACKBONES[config.family].classes
    record = metadata.task
    task = record.settings if record else {}
    task_class = _task_class(classes, tensors, record)
    theirs = _tokenizer(classes, tokenizer)
    if task_class:
        length = task.get("max_seq_length") or config.max_position_embeddings
        preprocessor = task_class.preprocessor_cls(theirs, sequence_length=length)
        if "output_bias" in tensors:
            model = _classifier(task_class, network, preprocessor, tensors, task)
        else:
            own = {"pooling_mode": task["pooling"], "normalize": task["normalize"]}
            model = task_class(network, preprocessor=preprocessor, **own)
    elif record and record.name == "embedding":
        logging.warning("keras-nlp gets this model's backbone. Pool its tokens there yourself.")

    with tempfile.TemporaryDirectory() as scratch:  # keras-nlp cannot write to a bucket.
        model.save_to_preset(scratch)
        theirs.save_to_preset(scratch)
        for file in filter(Path.is_file, Path(scratch).rglob("*")):
            with storage.writing(os.path.join(path, file.relative_to(scratch))) as target:
                target.write(file.read_bytes())
    stored_tokenizers.write(os.path.join(path, OUR_TOKENIZER), tokenizer, metadata).write(path)


def _classifier(
    task_class: Any, network: Any, preprocessor: Any, tensors: Tensors, task: Mapping[str, Any]
) -> Any:
    activation = _ACTIVATIONS.get(task.get("label_type", ""))
    model = task_class(network, len(tensors["output_bias"]), preprocessor, activation)
    model.output_dense.set_weights([tensors["output_weights"].T, tensors["output_bias"]])
    if hasattr(model, "pooled_dense"):
        model.pooled_dense.set_weights([tensors[f"{POOLER}/kernel"], tensors[f"{POOLER}/bias"]])
    return model


def _task_class(classes: str, tensors: Tensors, record: TaskRecord | None) -> Any:
    """None for a backbone alone. A trained head that keras-nlp has no place for is refused."""
    name = record.name if record else None
    task = record.settings if record else {}
    if "output_bias" in tensors and name in (None, "classification"):
        classifier = getattr(keras_nlp.models, f"{classes}TextClassifier", None)
        if classifier:
            return classifier
    elif name == "embedding" and not task.get("dense"):
        only_pools = not (task.get("prefix") or task.get("dimensions"))
        return getattr(keras_nlp.models, f"{classes}TextEmbedder", None) if only_pools else None
    elif name in (None, "pretraining") and not any(n.startswith(TASK_HEADS) for n in tensors):
        return None
    other = "" if name == "embedding" else "; or for the backbone alone, add --embedding_only"
    raise UserError(
        f"keras-nlp's {classes} has no head like this model's. Use --format=release or "
        f"saved_model{other}."
    )


def _byte_pair_arguments(rules: ByteRules, vocabulary: Vocabulary) -> dict[str, Any]:
    if "merges.txt" in rules.files:
        merges = rules.files["merges.txt"].decode().splitlines()
    else:
        merges = json.loads(rules.files["tokenizer.json"])["model"]["merges"]
    merges = [merge if isinstance(merge, str) else " ".join(merge) for merge in merges]
    return {
        "vocabulary": dict(vocabulary.ids),
        "merges": [merge for merge in merges if merge and not merge.startswith("#version")],
        "add_prefix_space": rules.add_prefix_space,
        # keras-nlp's tokenizer in Python does not run with version 1 of the tokenizers library.
        "_allow_python_workflow": False,
    }


def _sentencepiece_proto(classes: str, rules: SentencePieceRules, vocabulary: Vocabulary) -> bytes:
    model = sentencepiece_model.Model.FromString(rules.model)
    for entry, name in zip(model.pieces, vocabulary.pieces, strict=False):
        if entry.piece != name:  # Our model hides the markers' names, so that no text spells them.
            entry.piece = name
            if entry.type != sentencepiece_model.UNKNOWN:
                entry.type = sentencepiece_model.CONTROL
    if classes == "XLMRoberta":  # It adds <pad> and <mask> itself, and moves <unk> to fourth place.
        start, _, end, unknown, *rest, _ = map(copy.deepcopy, model.pieces)
        del model.pieces[:]
        model.pieces.extend([unknown, start, end, *rest])
    return model.SerializeToString()


def _tokenizer_arguments(classes: str, tokenizer: Tokenizer) -> dict[str, Any]:
    rules = tokenizer.rules
    vocabulary = tokenizer.vocabulary
    is_wordpiece = classes in ("Bert", "DistilBert", "Electra")
    if is_wordpiece and not isinstance(rules, SubwordRules):
        return {
            "vocabulary": list(vocabulary.pieces),
            "lowercase": tokenizer.do_lower_case,
            "strip_accents": tokenizer.splitter.strips_accents,
        }
    if classes == "Roberta" and isinstance(rules, ByteRules):
        return _byte_pair_arguments(rules, vocabulary)
    if not is_wordpiece and classes != "Roberta" and isinstance(rules, SentencePieceRules):
        return {"proto": _sentencepiece_proto(classes, rules, vocabulary)}
    raise UserError(
        f"This model's tokenizer is not of the kind of keras-nlp's {classes}Tokenizer. Use another "
        "format, or bert_tf.to_keras_nlp for the backbone alone."
    )


def _tokenizer(classes: str, tokenizer: Tokenizer) -> Any:
    arguments = _tokenizer_arguments(classes, tokenizer)
    theirs = getattr(keras_nlp.tokenizers, f"{classes}Tokenizer")(**arguments)
    for text in _PROBES:
        if list(map(int, theirs(text))) != list(tokenizer.encode(text)):
            logging.warning(
                f"keras-nlp's {classes}Tokenizer splits some texts unlike this model's own, such "
                f"as {text!r}. For the same answers, take the ids from bert_tf.load_tokenizer."
            )
            break
    return theirs
