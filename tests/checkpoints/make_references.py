"""Runs in PyTorch's environment: `make_references.py FILE.npz`.

For a random micro model of each case and head, it stores the config, the names and shapes in the
file of weights, and what transformers computes for each text alone.
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import safetensors.numpy
import torch
import transformers
from drawn_weights import WORD_COLUMNS, draw

SIZES = {"vocab_size": 400, "hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
USUAL = SIZES | {"intermediate_size": 24, "max_position_embeddings": 64, "layer_norm_eps": 1e-2}
DEBERTA = USUAL | {
    "relative_attention": True,
    "position_biased_input": False,
    "pos_att_type": "c2p|p2c",
}
DEBERTA_3 = DEBERTA | {"share_att_key": True, "norm_rel_ebd": "layer_norm", "position_buckets": 256}
MODERN = USUAL | {"num_hidden_layers": 3, "local_attention": 8, "norm_eps": 1e-2, "pad_token_id": 0}
MODERN |= {"global_attn_every_n_layers": 2}
MODERN |= {"global_rope_theta": 500.0, "local_rope_theta": 20.0, "reference_compile": False}
CASES = {
    "bert": ("bert", USUAL),
    "roberta": ("roberta", USUAL | {"type_vocab_size": 1, "hidden_act": "relu"}),
    "xlm-roberta": ("xlm-roberta", USUAL | {"type_vocab_size": 1, "layer_norm_eps": 1e-5}),
    "camembert": ("camembert", USUAL | {"type_vocab_size": 1}),
    "modernbert": ("modernbert", MODERN),
    "modernbert-mean": (
        "modernbert",
        MODERN | {"classifier_pooling": "mean", "local_attention": 40},
    ),
    "distilbert": ("distilbert", SIZES | {"hidden_dim": 24}),
    "albert": (
        "albert",
        USUAL | {"embedding_size": 8, "num_hidden_layers": 4, "num_hidden_groups": 2},
    ),
    "electra": ("electra", USUAL | {"embedding_size": 8}),
    "ernie": ("ernie", USUAL | {"use_task_id": True, "hidden_act": "relu"}),
    "nezha": ("nezha", USUAL | {"max_relative_position": 5}),
    "mpnet": ("mpnet", USUAL | {"max_position_embeddings": 160}),
    "deberta": ("deberta", DEBERTA | {"max_relative_positions": 7}),
    "deberta-v2": (
        "deberta-v2",
        DEBERTA_3 | {"position_buckets": 8, "conv_kernel_size": 3, "conv_act": "gelu"},
    ),
    "deberta-v3": ("deberta-v2", DEBERTA_3 | {"max_position_embeddings": 512}),
    "xlnet": (
        "xlnet",
        {"vocab_size": 400, "d_model": 16, "n_layer": 2, "n_head": 2, "d_inner": 24},
    ),
    "longformer": ("longformer", USUAL | {"attention_window": [4, 12], "type_vocab_size": 1}),
    "big_bird": ("big_bird", USUAL | {"block_size": 4, "num_random_blocks": 1}),
}
# As Google's and Huawei's TF1 code computes them. Only their encoders are saved.
RELEASE = USUAL | {"layer_norm_eps": 1e-12, "hidden_act": "gelu_new"}
ONE_HEAD = RELEASE | {"num_attention_heads": 1}
CASES |= {
    "albert-release": ("albert", RELEASE | {"embedding_size": 8}),
    "electra-release": ("electra", ONE_HEAD | {"embedding_size": 8, "hidden_act": "gelu"}),
    "nezha-release": ("nezha", RELEASE | {"max_position_embeddings": 80}),
    "big_bird-release": ("big_bird", ONE_HEAD | {"max_position_embeddings": 768}),
}
# Far enough to meet every bucket, and sparse attention.
LONGEST = {"mpnet": 150, "deberta-v3": 512, "nezha-release": 80, "big_bird-release": 750}
HEADS = {
    "classifier": transformers.AutoModelForSequenceClassification,
    "tagger": transformers.AutoModelForTokenClassification,
    "answers": transformers.AutoModelForQuestionAnswering,
    "words": transformers.AutoModelForMaskedLM,
    "encoder": transformers.AutoModel,
}
SEPARATOR = 2


def texts(case):
    """Each is a question, two separators, a passage and a separator."""
    random = np.random.default_rng(0)
    for length in (LONGEST.get(case, 45), 7, 28, 13, 32):
        ids, question = random.integers(5, 400, length), 2 + length % 3
        ids[[question, question + 1, -1]] = SEPARATOR
        segments = (np.arange(length) > question) * (
            case not in ("roberta", "xlm-roberta", "camembert", "longformer")
        )
        yield (
            ids.tolist(),
            [*segments[:-1].astype(int).tolist(), 2 if case == "xlnet" else int(segments[-1])],
        )


def saved(model):
    """The config and the weights, as transformers stores them."""
    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder)
        config = json.loads(Path(folder, "config.json").read_text())
        return config, safetensors.numpy.load_file(Path(folder, "model.safetensors"))


def randomise(model):
    """Gives all that is needed to write the model's folder again."""
    config, weights = saved(model)
    parameters = dict(model.named_parameters(remove_duplicate=False))
    shapes = {name: value.shape for name, value in weights.items() if name in parameters}
    buffers = {name: value for name, value in weights.items() if name not in parameters}
    drawn = draw(shapes)
    for name, value in drawn.items():
        parameters[name].copy_(torch.from_numpy(value))
    np.testing.assert_equal(saved(model)[1], drawn | buffers)
    return {"config": config, "shapes": shapes}, buffers


def outputs_of(model, ids, segments):
    if model.config.model_type == "big_bird":  # A short text would switch it off for good.
        model.base_model.set_attention_type("block_sparse")
        model.eval()
    inputs = {"input_ids": torch.tensor([ids])}
    if model.config.model_type not in ("distilbert", "mpnet", "modernbert"):
        inputs["token_type_ids"] = torch.tensor([segments])
    found = model(**inputs)
    if "start_logits" in found:
        return torch.stack([found.start_logits, found.end_logits], dim=-1)[0]
    return found["logits" if "logits" in found else "last_hidden_state"][0]


def save_references(path):
    arrays, models = {}, {}
    for case, (model_type, settings) in CASES.items():
        for head, kind in HEADS.items():
            labels = {"num_labels": 3} if head in ("classifier", "tagger") else {}
            config = transformers.AutoConfig.for_model(model_type, **settings, **labels)
            if (case, head) == ("xlnet", "words") or ("release" in case and head != "encoder"):
                continue
            model = kind.from_config(config).eval()
            models[f"{case}/{head}"], buffers = randomise(model)
            assert not buffers, (case, list(buffers))
            for number, text in enumerate(texts(case)):
                found = outputs_of(model, *text).numpy()
                kept = found[:, WORD_COLUMNS] if head == "words" else found
                arrays[f"{case}/{head}/{number}"] = kept
    about = {"models": models, "texts": {case: list(texts(case)) for case in CASES}}
    np.savez_compressed(path, about=json.dumps(about).encode(), **arrays)


if __name__ == "__main__":
    torch.manual_seed(0)
    torch.set_num_threads(1)
    transformers.logging.set_verbosity_error()
    with torch.no_grad():
        save_references(sys.argv[1])
