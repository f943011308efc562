"""The vectors of every token, or one for each line."""

import json
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np
from absl import logging

from bert_tf import progress
from bert_tf.checkpoints.folder import open_weights
from bert_tf.checkpoints.options import ModelOptions
from bert_tf.checkpoints.saved_weights import SavedWeights
from bert_tf.errors import UserError
from bert_tf.inference import cuts
from bert_tf.inference.options import FeatureOptions
from bert_tf.inference.predictor import Predictor
from bert_tf.readers.example import Example
from bert_tf.readers.lines import read_lines
from bert_tf.runtime.devices import Devices
from bert_tf.tasks.embedding.task import Embedding, Layers
from bert_tf.tasks.encoding import encode
from bert_tf.tasks.reading import check_length
from bert_tf.tasks.retrieval import unit
from bert_tf.tasks.table import has_head, reading_of

_BATCHES = 4  # Held in memory at a time: a line's tokens can take megabytes.


def extract(
    options: FeatureOptions, typed: Collection[str], model: ModelOptions, devices: Devices
) -> None:
    """`typed` names the flags that were given, since .npy has other defaults than JSON Lines."""
    from bert_tf.inference.engines.keras_model import build_predictor

    numbered_lines = read_lines(options.input_file, options.encoding, only_lf=True)
    examples = [_example(line) for _, line in numbered_lines]
    if not examples:
        raise UserError(f"{options.input_file} is empty. Put a text on each line.")
    weights = open_weights(model)
    if not weights.tensors:
        raise UserError("Give --init_checkpoint: the features of random weights mean nothing.")
    if options.is_pooled:
        task = _pooling_task(weights, options, typed)
    else:
        check_length(options.max_seq_length, weights)
        task = Layers(options.max_seq_length, layers=_layer_numbers(weights, options))
    predictor = build_predictor(weights, task, devices)

    size = _BATCHES * options.batch_size
    pooled = []
    cut = 0
    with (
        devices.writing(options.output_file) as file,
        progress.bar("Extracting", len(examples), "lines", transient=True) as bar,
    ):
        for start in range(0, len(examples), size):
            chunk = examples[start : start + size]
            if options.is_pooled:
                pooled.append(_pooled(predictor, chunk, options.batch_size))
            else:
                lines = _lines(predictor, chunk, start, options.layer_numbers, options.batch_size)
                file.write("".join(lines).encode())
            cut += cuts.count(predictor, chunk)
            bar.update(len(chunk))
        if options.is_pooled:
            np.save(file, np.concatenate(pooled))
    cuts.report(task, cut, len(examples))
    if devices.writes:
        logging.info("Wrote %s", options.output_file)


def _layer_numbers(weights: SavedWeights, options: FeatureOptions) -> list[int]:
    count = weights.config.num_hidden_layers
    numbers = options.layer_numbers
    if not all(-count <= number < count for number in numbers):
        raise UserError(
            f"The model has {count} layers. Give --layers from {-count} to {count - 1}."
        )
    return numbers


def _pooling_task(
    weights: SavedWeights, options: FeatureOptions, typed: Collection[str]
) -> Embedding:
    """Unless flags say otherwise, a sentence model gives the vectors that `predict` gives."""
    given: dict[str, Any] = {"pooling": options.pooling} if options.pooling else {}
    if "max_seq_length" in typed or not has_head(Embedding, weights, {}):
        given["max_seq_length"] = options.max_seq_length
    task = reading_of(Embedding).resolve(weights, given)
    numbers = _layer_numbers(weights, options) if "layers" in typed else [-1]
    if numbers in ([-1], [weights.config.num_hidden_layers - 1]):
        return task
    if task.dense or task.dimensions:
        raise UserError(
            f"{weights.origin} projects or shortens its vectors, which it has learned only for its "
            "last layer. Drop --layers, or write every token's vectors to a .jsonl file."
        )
    return Layers(**vars(task), layers=numbers)


def _pooled(predictor: Predictor, examples: Sequence[Example], batch_size: int) -> np.ndarray:
    task = predictor.task
    if not isinstance(task, Layers):
        return predictor.answer(examples, batch_size)["embedding"]
    cls_place = -1 if predictor.tokenizer.vocabulary.markers.cls_last else 0
    rows = []
    for _, tokens in _token_vectors(predictor, examples, batch_size):
        ways = {"mean": tokens.mean(axis=0), "max": tokens.max(axis=0), "cls": tokens[cls_place]}
        rows.append(ways[task.pooling].ravel())
    return unit(np.array(rows)) if task.normalize else np.array(rows)


def _token_vectors(
    predictor: Predictor, examples: Sequence[Example], batch_size: int
) -> Iterator[tuple[list[int], np.ndarray]]:
    """For each example its ids, and their vectors: [tokens, layers, hidden size]."""
    windows = encode(predictor.task, predictor.tokenizer, examples)
    values = predictor.network.run(windows, batch_size)["layers"]
    for row, ids in enumerate(windows["input_ids"]):
        yield ids.tolist(), values[row, : len(ids)]


def _example(line: str) -> Example:
    """Without a divider, `rpartition` gives the whole line as its last part."""
    text, divider, pair = line.strip().rpartition(" ||| ")
    return Example(text, pair) if divider else Example(pair)


def _lines(
    predictor: Predictor,
    examples: Sequence[Example],
    first: int,
    layers: Sequence[int],
    batch_size: int,
) -> Iterator[str]:
    pieces = predictor.tokenizer.vocabulary.pieces
    for row, (ids, tokens) in enumerate(_token_vectors(predictor, examples, batch_size)):
        rounded = tokens.astype(float).round(6).tolist()
        features = [
            {
                "token": pieces[number].strip(),
                "layers": [{"index": n, "values": v} for n, v in zip(layers, vectors, strict=True)],
            }
            for number, vectors in zip(ids, rounded, strict=True)
        ]
        # Google's BERT code spells the key this way, and its users' scripts read it.
        yield json.dumps({"linex_index": first + row, "features": features}) + "\n"
