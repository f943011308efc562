"""Model folders of every family and task, with random weights. Nothing has to be trained."""

import dataclasses

import numpy as np

import bert_tf
from bert_tf.checkpoints.folder import write_release
from bert_tf.checkpoints.huggingface import config_json
from bert_tf.checkpoints.metadata import Metadata
from bert_tf.checkpoints.saved_weights import SavedWeights
from bert_tf.model.heads import TaskModel
from bert_tf.tasks.answering.task import Answering
from bert_tf.tasks.classification.prompt import Prompt
from bert_tf.tasks.classification.task import Classification
from bert_tf.tasks.embedding.task import Embedding
from bert_tf.tasks.table import learning_of
from bert_tf.tasks.tagging.task import Tagging
from bert_tf.text.tokenizer import Tokenizer
from tests.text import hub_folders

SIZES = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
USUAL = SIZES | {"intermediate_size": 24, "max_position_embeddings": 64}
ROBERTA = USUAL | {"type_vocab_size": 1, "layer_norm_eps": 1e-5}
DEBERTA = USUAL | {"relative_attention": True, "position_biased_input": False}
DEBERTA |= {"pos_att_type": "c2p|p2c"}
FAMILIES = {
    "bert": USUAL | {"hidden_act": "gelu_new"},
    "roberta": ROBERTA,
    "xlm-roberta": ROBERTA,
    "camembert": ROBERTA,
    "distilbert": {"dim": 16, "n_layers": 1, "n_heads": 2, "hidden_dim": 24},
    "albert": USUAL | {"embedding_size": 8, "num_hidden_layers": 2},
    "electra": USUAL | {"embedding_size": 8},
    "ernie": USUAL | {"use_task_id": True},
    "nezha": USUAL | {"max_relative_position": 5},
    "mpnet": USUAL,
    "deberta": DEBERTA,
    "deberta-v2": DEBERTA
    | {"share_att_key": True, "norm_rel_ebd": "layer_norm", "position_buckets": 8},
    "xlnet": {"d_model": 16, "n_layer": 1, "n_head": 2, "d_inner": 24},
    "longformer": ROBERTA | {"attention_window": 8},
    "big_bird": USUAL | {"block_size": 4, "num_random_blocks": 1},
    "modernbert": USUAL
    | {"num_hidden_layers": 2, "local_attention": 8, "classifier_pooling": "mean"},
}
LABELS, LENGTH = ("a", "b", "c"), 40
# Each has settings that differ from their defaults, so a way out that loses one answers wrongly.
TASKS = {
    "pairs": Classification(
        LABELS,
        max_seq_length=LENGTH,
        takes_pairs=True,
        thresholds=(0.1, 0.5, 0.9),
        truncation="tail",
        temperature=2.0,
        target_precision=0.9,
        sure_from=0.3,
    ),
    "multi": Classification(
        LABELS, "multi", LENGTH, False, None, "|", (0.2, 0.5, 0.8), "sliding", "max"
    ),
    "prompt": Classification(LABELS[:2], max_seq_length=LENGTH, takes_pairs=False),
    "tagger": Tagging(("O", "B-PER", "I-PER"), LENGTH),
    "answers": Answering(LENGTH, 7, 6, 5, 4, True, -1.5),
    "vectors": Embedding(LENGTH, "max", True, dense=(6, "tanh"), dimensions=4),
}


def tokenizer_of(family, folder):
    tokenizer = hub_folders.read(hub_folders.make(folder, family))
    return Tokenizer(tokenizer.vocabulary) if family == "bert" else tokenizer  # As Google's.


def write(folder, family, task, change=lambda tensors: None):
    """`task` is a task, or its name in TASKS. `change` may edit the weights."""
    tokenizer = tokenizer_of(family, folder.with_name(f"{folder.name}-tokenizer"))
    vocabulary = tokenizer.vocabulary
    if task == "prompt":
        prompt = Prompt.of("{text} the [MASK].", ["red", "old"], tokenizer)
        task = dataclasses.replace(TASKS[task], prompt=prompt)
    elif isinstance(task, str):
        task = TASKS[task]
    ids = {"vocab_size": len(vocabulary), "sep_token_id": vocabulary.sep_id}
    config = config_json.to_config(FAMILIES[family] | ids | {"model_type": family}, "")
    encoder, random = bert_tf.Encoder(config), np.random.default_rng(0)
    tensors = {
        name: random.normal(name.endswith("gamma"), 0.3, weight.shape).astype(np.float32)
        for name, weight in TaskModel(encoder, learning_of(task).build_head(encoder))
        .named_weights()
        .items()
    }
    change(tensors)
    write_release(
        str(folder), SavedWeights("", config, tensors, tokenizer, Metadata(task.record()))
    )
    return folder
