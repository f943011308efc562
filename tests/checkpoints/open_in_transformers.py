"""Runs in PyTorch's environment: `open_in_transformers.py TEXT PAIR FOLDER...`."""

import json
import sys

import torch
import transformers

text, pair, *folders = sys.argv[1:]
results = {}
for folder in folders:
    config = transformers.AutoConfig.from_pretrained(folder)
    kind = getattr(transformers, config.architectures[0])
    model, loading = kind.from_pretrained(folder, output_loading_info=True)
    inputs = transformers.AutoTokenizer.from_pretrained(folder)(text, pair, return_tensors="pt")
    with torch.no_grad():
        outputs = dict(model(**inputs))
        tokens = model.base_model(**inputs).last_hidden_state
    outputs.pop("mems", None)  # XLNet's memory.
    results[folder] = {
        "version": transformers.__version__,
        "architecture": kind.__name__,
        "unmatched": [*loading["missing_keys"], *loading["unexpected_keys"]],
        "labels": list(config.id2label.values()),
        "sequence_output": tokens.tolist(),
        **{name: value.tolist() for name, value in {**inputs, **outputs}.items()},
    }
print(json.dumps(results))
