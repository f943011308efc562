"""The batch that other libraries' micro models are asked. Their environments have only NumPy."""

import numpy as np

VOCABULARY = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *"abcdefghijklmnopqrstuvwxyz"]
IDS = np.array([[2, 9, 14, 3, 20, 7, 30, 3], [2, 11, 5, 3, 0, 0, 0, 0]], np.int32)
MASK = np.sign(IDS)
SEGMENTS = MASK * (np.arange(8, dtype=np.int32) > 3)


def write_vocabulary(folder):
    (folder / "vocab.txt").write_text("".join(f"{piece}\n" for piece in VOCABULARY))
