"""Hugging Face on one device, with fused attention and fused AdamW. On a GPU it is compiled."""

import itertools
import resource
import time
from typing import Any

import torch
import transformers

from tools.benchmarks import made_up
from tools.benchmarks.peers.pytorch import INPUTS

_BATCHES = 16  # Each is seen once before the timing, since a new shape may be compiled.
_STEPS_A_CALL = 10


def speed(
    workload: str,
    config: dict[str, Any],
    rows: int,
    length: int,
    seconds: float,
    precision: str,
    attention_dropout: float,
) -> dict[str, Any]:
    has_gpu = torch.cuda.is_available()
    device = "cuda" if has_gpu else "cpu"
    torch.set_float32_matmul_precision("high")  # TF32, as our training has.
    settings = transformers.BertConfig(
        **config, attention_probs_dropout_prob=attention_dropout, attn_implementation="sdpa"
    )
    kinds = transformers.BertForSequenceClassification, transformers.BertForPreTraining
    network = kinds[made_up.WORKLOADS.index(workload)](settings).to(device).train()
    optimizer = torch.optim.AdamW(network.parameters(), 1e-5, fused=True)
    run = torch.compile(network) if has_gpu else network
    padded = made_up.batches(workload, _BATCHES, rows, length, config["vocab_size"])
    batches = [
        _inputs({name: torch.tensor(v[number]).long().to(device) for name, v in padded.items()})
        for number in range(_BATCHES)
    ]
    sized = itertools.cycle(zip(batches, padded["input_mask"].sum(axis=(1, 2)), strict=True))

    def train(steps: int) -> int:
        tokens = 0
        for batch, size in itertools.islice(sized, steps):
            with torch.autocast(device, getattr(torch, precision), precision != "float32"):
                loss = run(**batch).loss
            loss.backward()
            torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
            optimizer.step()
            optimizer.zero_grad()
            tokens += int(size)
        loss.item()  # Waits for a GPU.
        return tokens

    train(_BATCHES if has_gpu else 1)
    tokens, started = 0, time.perf_counter()
    while not tokens or time.perf_counter() - started < seconds:
        tokens += train(_STEPS_A_CALL)
    of_this_process = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return {
        "devices": torch.cuda.get_device_name() if has_gpu else "the CPU",
        "tokens": tokens / (time.perf_counter() - started),
        "bytes": torch.cuda.max_memory_allocated() if has_gpu else of_this_process,
    }


def _inputs(batch: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """Cut to the longest row, rounded up to 8 for the tensor cores."""
    width = -(-int(batch["input_mask"].sum(1).max()) // 8) * 8
    found = {theirs: batch[ours][:, :width].contiguous() for theirs, ours in INPUTS.items()}
    if "label_ids" in batch:
        return found | {"labels": batch["label_ids"]}
    words = batch["masked_lm_ids"].masked_fill(batch["masked_lm_weights"] == 0, -100)
    labels = torch.full_like(found["input_ids"], -100).scatter(
        1, batch["masked_lm_positions"], words
    )
    return found | {"labels": labels, "next_sentence_label": batch["next_sentence_labels"]}
