"""Writes a page that shows which tokens attend to which."""

import base64

import numpy as np

from bert_tf import pages, storage
from bert_tf.checkpoints.saved_weights import SavedWeights
from bert_tf.errors import UserError
from bert_tf.inference.cloze import between_masks, masked_window
from bert_tf.outputs import SharedFolder
from bert_tf.text.tokenizer import Tokenizer
from bert_tf.text.vocabulary import TOKEN_INPUTS
from bert_tf.text.windows import pad

DEFAULT_PAGE = "attention.html"
MAX_TOKENS = 128  # The page holds a byte for every pair of tokens, in every head.


def write_page(weights: SavedWeights, text: str, pair: str | None, path: str | None) -> str:
    """Returns the page's path. Without one, it replaces no file but an earlier page of ours."""
    tokenizer = weights.require_tokenizer()
    limit = min(weights.config.max_position_embeddings, MAX_TOKENS)
    batch = pad(masked_window(tokenizer, text, pair, limit))
    inputs = {name: batch[name] for name in TOKEN_INPUTS}
    outputs = weights.build_encoder()(inputs, all_layers=True)
    if "attentions" not in outputs:
        raise UserError("This model's attention is sparse at this length. Shorten the text.")
    attention = np.concatenate(outputs["attentions"])  # [layers, A, T, T]
    ids = inputs["input_ids"][0].tolist()
    segments = inputs["segment_ids"][0].tolist()
    page = pages.render(
        "inference/attention.html",
        tokens=list(zip(_shown(tokenizer, ids, [text, pair or ""]), ids, segments, strict=True)),
        layers=attention.shape[0],
        heads=attention.shape[1],
        weights=base64.b64encode(np.round(255 * attention).astype(np.uint8).tobytes()).decode(),
    )
    with storage.writing(path) if path else SharedFolder(".").writing(DEFAULT_PAGE) as file:
        file.write(page)
    return path or DEFAULT_PAGE


def _shown(tokenizer: Tokenizer, ids: list[int], texts: list[str]) -> list[str]:
    """An unknown token reads as the characters that it stands for."""
    vocabulary = tokenizer.vocabulary
    parts = [part for text in texts for part in between_masks(text)]
    unknown = (
        part[token.start : token.end].strip()
        for part in parts
        for token in tokenizer.tokenize(part)
        if token.id == vocabulary.unk_id
    )
    return [
        f"{next(unknown)} (unknown)" if n == vocabulary.unk_id else vocabulary.shown(n) for n in ids
    ]
