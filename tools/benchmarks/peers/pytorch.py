"""Hugging Face on PyTorch, with fused attention and AdamW, and each batch cut to its longest."""

from typing import Any

import numpy as np
import torch
import transformers

from tools.benchmarks.timing import Laps

INPUTS = {"input_ids": "input_ids", "attention_mask": "input_mask", "token_type_ids": "segment_ids"}


def training(config: dict[str, Any], batches_file: str, model: str = "") -> list[float]:
    device = torch.accelerator.current_accelerator(check_available=True) or "cpu"
    arrays = {name: torch.tensor(v).long() for name, v in np.load(batches_file).items()}
    inputs = {theirs: arrays[ours] for theirs, ours in INPUTS.items()}
    if "label_ids" in arrays:
        kind = transformers.BertForSequenceClassification
        labels = {"labels": arrays["label_ids"]}
    else:
        unmasked = torch.full_like(arrays["input_ids"], -100)
        inputs["labels"] = unmasked.scatter(
            2, arrays["masked_lm_positions"], arrays["masked_lm_ids"]
        )
        kind = transformers.BertForPreTraining
        labels = {"next_sentence_label": arrays["next_sentence_labels"]}
    if "family" in config:  # A relative, none of which is given segments here.
        settings = transformers.AutoConfig.from_pretrained(model, attn_implementation="sdpa")
        network = transformers.AutoModelForSequenceClassification.from_config(settings)
        del inputs["token_type_ids"]
    else:
        own = {"hidden_act": "gelu", "attn_implementation": "sdpa"}  # Its fastest.
        network = kind(transformers.BertConfig(**config | own))
    network.to(device).train()
    optimizer = torch.optim.AdamW(network.parameters(), 2e-5, fused=True)
    laps = Laps()
    for step, mask in enumerate(arrays["input_mask"]):
        batch = {name: value[step, :, : mask.sum(1).max()] for name, value in inputs.items()}
        batch |= {name: value[step] for name, value in labels.items()}
        loss = network(**{name: value.to(device) for name, value in batch.items()}).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        loss.item()  # Waits for a GPU.
        laps(len(mask))
    return laps.rates()


def write_onnx(folder: str) -> None:
    """Adds float32.onnx to a Hugging Face folder, and ONNX Runtime's fused forms of it."""
    import onnx
    from onnxruntime import quantization
    from onnxruntime.transformers import optimizer

    model = transformers.BertForSequenceClassification.from_pretrained(
        folder, attn_implementation="eager"
    )
    torch.onnx.export(
        model,
        tuple(torch.ones(2, 8, dtype=torch.long) for _ in INPUTS),
        f"{folder}/float32.onnx",
        input_names=list(INPUTS),
        dynamic_axes={name: {0: "batch", 1: "length"} for name in INPUTS},
        opset_version=17,
        dynamo=False,
    )
    sizes = model.config.num_attention_heads, model.config.hidden_size
    fused = optimizer.optimize_model(f"{folder}/float32.onnx", "bert", *sizes)
    if fused.get_fused_operator_statistics()["Attention"] != model.config.num_hidden_layers:
        raise RuntimeError("The optimizer did not fuse the attention.")
    fused.save_model_to_file(f"{folder}/fused_float32.onnx")
    quantization.quantize_dynamic(
        f"{folder}/fused_float32.onnx",
        f"{folder}/fused_int8.onnx",
        extra_options={"DefaultTensorType": onnx.TensorProto.FLOAT},
    )
    transformers.AutoTokenizer.from_pretrained(folder).save_pretrained(folder)
