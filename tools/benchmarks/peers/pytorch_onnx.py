"""Hugging Face's model in ONNX Runtime, behind its Rust tokenizer, in batches sorted by length."""

import numpy as np
import onnxruntime
import tokenizers

from tools.benchmarks.timing import BATCH_SIZE, Texts, answering

_FIELDS = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}


def predictor(folder: str, precision: str, texts_file: str, one_by_one: bool) -> list[float]:
    tokenizer = tokenizers.Tokenizer.from_file(f"{folder}/tokenizer.json")
    tokenizer.enable_truncation(128)
    providers = [p for p in onnxruntime.get_available_providers() if p.startswith(("CUDA", "CPU"))]
    session = onnxruntime.InferenceSession(f"{folder}/{precision}.onnx", providers=providers)

    def answer(texts: Texts, pairs: Texts) -> None:
        encoded = sorted(tokenizer.encode_batch(list(zip(texts, pairs, strict=True))), key=len)
        for start in range(0, len(encoded), BATCH_SIZE):
            batch = encoded[start : start + BATCH_SIZE]
            for row in batch:
                row.pad(len(batch[-1]))
            inputs = {n: np.array([getattr(r, f) for r in batch]) for n, f in _FIELDS.items()}
            session.run(None, inputs)

    return answering(answer, texts_file, one_by_one)
