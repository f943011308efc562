"""Fills [MASK]s with a pre-trained model's own heads."""

import re
from typing import Any

import numpy as np

from bert_tf.checkpoints.saved_weights import SavedWeights
from bert_tf.errors import UserError
from bert_tf.text.tokenizer import Tokenizer
from bert_tf.text.vocabulary import MASK
from bert_tf.text.windows import Features, join, pad, stack


def between_masks(text: str) -> list[str]:
    """A mask stands for a token together with any space before it."""
    return re.split(r"\s*" + re.escape(MASK), text)


def masked_window(tokenizer: Tokenizer, text: str, pair: str | None, limit: int) -> Features:
    """One uncut window, in which `[MASK]` is the mask rather than plain text."""

    def encode(text: str) -> list[int]:
        first, *rest = between_masks(text)
        ids = list(tokenizer.encode(first))
        for part in rest:
            if tokenizer.vocabulary.mask_id is None:
                raise UserError(f"The model's vocabulary has no {MASK}. Use a pre-trained release.")
            ids += [tokenizer.vocabulary.mask_id, *tokenizer.encode(part)]
        return ids

    window = join(encode(text), encode(pair or ""), tokenizer.vocabulary)
    if len(window.ids) > limit:
        raise UserError(f"The text has {len(window.ids):,} tokens. Shorten it to {limit}.")
    return stack([[window]])


class Cloze:
    def __init__(self, weights: SavedWeights) -> None:
        from bert_tf.inference.engines.pretraining_heads import PretrainingHeads

        self.tokenizer = weights.require_tokenizer()
        self.limit = weights.config.max_position_embeddings
        mask_id = self.tokenizer.vocabulary.mask_id
        if "cls/predictions/output_bias" not in weights.tensors or mask_id is None:
            raise UserError(f"{weights.origin} has no masked-word head. Use a pre-trained release.")
        self.mask_id = mask_id
        self._heads = PretrainingHeads(weights)

    def probabilities(self, windows: Features) -> tuple[np.ndarray, np.ndarray]:
        """Of every token at each [MASK] in turn, and of each window's second text coming next."""
        return self._heads.run(pad(windows))

    def fill(self, text: str, pair: str | None = None, top_k: int = 5) -> dict[str, Any]:
        """Each [MASK] is filled by itself, with the others still masked."""
        words, follows = self.probabilities(masked_window(self.tokenizer, text, pair, self.limit))
        shown = self.tokenizer.vocabulary.shown
        masks = [
            [{"piece": shown(n), "probability": float(row[n])} for n in np.argsort(-row)[:top_k]]
            for row in words
        ]
        has_next = pair and self._heads.knows_next_sentence
        return {"masks": masks, "next_sentence": float(follows[0]) if has_next else None}
