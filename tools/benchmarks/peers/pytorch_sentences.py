"""sentence-transformers' own model, loss and sampler, in a plain loop with fused AdamW."""

import json
import random
from collections.abc import Iterator
from pathlib import Path

import sentence_transformers as st
import torch
import transformers

from tools.benchmarks.timing import BATCH_SIZE, Laps

Pairs = list[dict[str, str]]


def _batches(pairs: Pairs, chance: random.Random) -> Iterator[Pairs]:
    """No text comes twice in a batch, as with its BatchSamplers.NO_DUPLICATES."""
    left: Pairs = []
    while True:
        if len(left) < 8 * BATCH_SIZE:
            left += chance.sample(pairs, len(pairs))
        batch: Pairs = []
        seen: set[str] = set()
        for pair in left:
            if seen.isdisjoint(pair.values()) and len(batch) < BATCH_SIZE:
                batch.append(pair)
                seen.update(pair.values())
        for pair in batch:
            left.remove(pair)
        yield batch


def training(
    folder: str, pairs_file: str, rate: float, steps: int, seed: int = 1, output: str | None = None
) -> list[float]:
    """Pairs a second. Texts are tokenized outside the timed steps, as ours are."""
    torch.manual_seed(seed)
    pairs = [json.loads(line) for line in Path(pairs_file).read_text("utf-8").splitlines()]
    model = st.SentenceTransformer(folder).train()
    batches = _batches(pairs, random.Random(seed))
    features = [
        [model.tokenize([pair[name] for pair in batch]) for name in ("question", "context")]
        for _, batch in zip(range(steps), batches, strict=False)
    ]
    loss_of = st.losses.MultipleNegativesRankingLoss(model)
    laps = Laps()
    optimizer = torch.optim.AdamW(model.parameters(), rate, fused=True)
    schedule = transformers.get_linear_schedule_with_warmup(optimizer, steps // 10, steps)
    for columns in features:
        loss = loss_of([st.util.batch_to_device(column, model.device) for column in columns], None)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
        loss.item()  # Waits for a GPU.
        laps(BATCH_SIZE)
    if output:
        model.save(output)
    return laps.rates()
