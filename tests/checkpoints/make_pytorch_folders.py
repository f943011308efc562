"""Runs in PyTorch's environment: `make_pytorch_folders.py FOLDER`.

Writes a micro model in each form, and LoRA adapters, each with its `logits.npy`.
"""

import copy
import json
import shutil
import sys
from pathlib import Path

import numpy as np
import peft
import torch
import transformers
from probe import IDS, MASK, SEGMENTS, VOCABULARY, write_vocabulary

SIZES = {"vocab_size": len(VOCABULARY), "hidden_size": 8, "num_hidden_layers": 2}
SIZES |= {"num_attention_heads": 2, "intermediate_size": 12, "max_position_embeddings": 16}
ADAPTERS = {
    "classifier": {"task_type": "SEQ_CLS"},
    "tagger": {"task_type": "TOKEN_CLS", "bias": "all", "target_modules": ["key", "dense"]},
    "scaled": {
        "task_type": "SEQ_CLS",
        "use_rslora": True,
        "target_modules": ["query", "word_embeddings", "pooler.dense"],
        "rank_pattern": {"layer.1.attention.self.query": 3},
        "alpha_pattern": {"layer.1.attention.self.query": 1},
    },
    "dora": {"task_type": "SEQ_CLS", "use_dora": True},
}


def randomised(model):
    for name, weight in model.named_parameters():
        if weight.requires_grad:
            weight.normal_("LayerNorm.weight" in name or "magnitude" in name, 0.3)
    return model.eval()


def finish(folder, model):
    inputs = {"input_ids": IDS, "attention_mask": MASK, "token_type_ids": SEGMENTS}
    logits = model(**{name: torch.tensor(value).long() for name, value in inputs.items()}).logits
    np.save(folder / "logits.npy", logits.numpy())


def write_forms(root):
    config = transformers.BertConfig(**SIZES, id2label={0: "a", 1: "b", 2: "c"})
    model = randomised(transformers.BertForSequenceClassification(config))
    for name, is_safe in (("shards", False), ("safe_shards", True)):
        model.save_pretrained(root / name, safe_serialization=is_safe, max_shard_size="2KB")
        finish(root / name, model)

    def write(name, saved, answering=model, **options):
        (root / name).mkdir()
        shutil.copy(root / "shards/config.json", root / name)
        torch.save(saved, root / name / "pytorch_model.bin", **options)
        finish(root / name, answering)

    weights = model.state_dict()
    write("zip", weights)
    write("older", weights, _use_new_zipfile_serialization=False)
    write("wrapped", {"epoch": 3, "state_dict": torch.nn.DataParallel(model).state_dict()})
    write("parameters", dict(model.named_parameters()))
    # As converters leave them: transposed, and inside a larger storage.
    views = {n: torch.stack([w.t() * 0, w.t()]).contiguous()[1].t() for n, w in weights.items()}
    write("views", views, _use_new_zipfile_serialization=False)
    for name, dtype in (("float16", torch.float16), ("bfloat16", torch.bfloat16)):
        rounded = copy.deepcopy(model).to(dtype)
        write(name, rounded.state_dict(), copy.deepcopy(rounded).float())


def write_adapters(root):
    base = root / "base"
    randomised(transformers.BertModel(transformers.BertConfig(**SIZES))).save_pretrained(base)
    for name, settings in ADAPTERS.items():
        kind = "Token" if name == "tagger" else "Sequence"
        auto = getattr(transformers, f"AutoModelFor{kind}Classification")
        config = peft.LoraConfig(r=2, lora_alpha=5, **settings)
        model = randomised(peft.get_peft_model(auto.from_pretrained(base, num_labels=3), config))
        model.save_pretrained(root / name, safe_serialization=name != "dora")
        finish(root / name, model)
        (root / name / "README.md").unlink()
        path = root / name / "adapter_config.json"
        path.write_text(
            json.dumps(json.loads(path.read_text()) | {"base_model_name_or_path": "base"})
        )


if __name__ == "__main__":
    torch.manual_seed(0)
    root = Path(sys.argv[1])
    with torch.no_grad():
        write_forms(root)
        write_adapters(root)
    for folder in root.iterdir():
        if (folder / "config.json").exists():
            write_vocabulary(folder)
