"""Asks an export that was made with `--like` as the old model's clients will."""

from collections.abc import Iterator

import numpy as np
import tensorflow as tf

from bert_tf.export import tf1_signatures, warm_up
from bert_tf.export.old_signatures import OldModel, OldSignature, spec_of
from bert_tf.inference.engines.saved_model import to_arrays
from bert_tf.inference.equivalence import Expected, require_same
from bert_tf.inference.networks import Arrays
from bert_tf.inference.predictor import Predictor
from bert_tf.text.vocabulary import TOKEN_INPUTS


def check(predictor: Predictor, windows: Arrays, path: str, old: OldModel) -> None:
    """In a session, as a server does, since only the written graph has the old tensors' names."""
    with tf.Graph().as_default():
        session = tf.compat.v1.Session(config=tf.compat.v1.ConfigProto(device_count={"GPU": 0}))
        written = tf.compat.v1.saved_model.load(session, ["serve"], path).signature_def
    try:
        for key, signature in old.signatures.items():
            tokens = _tokens(windows, signature)
            values = _values(tokens, signature)
            inputs = written[key].inputs
            outputs = written[key].outputs
            feeds = {info.name: _fed(name, values, signature) for name, info in inputs.items()}
            fetched = session.run({name: info.name for name, info in outputs.items()}, feeds)
            found = {name: np.atleast_1d(value) for name, value in fetched.items()}
            expected = _expected(predictor, tokens, values, signature, found)
            require_same(found, expected, f"in the signature {key}")
    finally:
        session.close()


def warm_up_requests(predictor: Predictor, old: OldModel) -> Iterator[warm_up.Request]:
    for example in warm_up.examples(predictor):
        for key, signature in old.signatures.items():
            values = _values(_tokens(warm_up.token_ids(predictor, example), signature), signature)
            yield key, {name: _fed(name, values, signature) for name in signature.definition.inputs}


def _shapes(old: OldSignature) -> dict[str, tf.TensorSpec]:
    """Of all that a client decides: inputs, and the features of examples with an axis for rows."""
    specs = {name: spec_of(info) for name, info in old.definition.inputs.items()}
    for name, features in old.features.items():
        batch = specs.pop(name).shape
        for key, feature in features.items():
            is_list = isinstance(feature, tf.io.FixedLenSequenceFeature)
            shape = [batch.num_elements(), *([None] if is_list else []), *feature.shape]
            specs[key] = tf.TensorSpec(shape, feature.dtype)
    return specs


def _tokens(windows: Arrays, old: OldSignature) -> Arrays:
    """As many rows and ids as the signature takes. It makes up the inputs that it lacks."""
    rows, width = windows["input_ids"].shape
    size = _shapes(old)[old.tokens["input_ids"]].shape.num_elements()  # None unless it is fixed.
    if old.length and size:
        rows = size // old.length
    spare = [(0, 0), (0, max(0, (old.length or width) - width))]
    chosen = np.arange(1, rows + 1) % len(windows["input_ids"])  # The first text is empty.
    tokens = {name: np.pad(windows[name], spare)[chosen, : old.length] for name in TOKEN_INPUTS}
    for name, usual in (("input_mask", 1), ("segment_ids", 0)):
        if name not in old.tokens:
            tokens[name] = np.full_like(tokens[name], usual)
        elif old.tokens[name] == old.tokens["input_ids"]:
            tokens[name] = np.sign(tokens["input_ids"])
    return tokens


def _values(tokens: Arrays, old: OldSignature) -> Arrays:
    """For each input or feature. Those that the model does not read count upwards."""
    rows, width = tokens["input_ids"].shape
    read = {old.tokens[ours]: ours for ours in reversed(TOKEN_INPUTS) if ours in old.tokens}
    values = {}
    for name, spec in _shapes(old).items():
        sizes = [None, None] if spec.shape.rank is None else spec.shape.as_list()
        shape = [size or (1 if axis else rows) for axis, size in enumerate(sizes)]
        if name in read:
            value = tokens[read[name]].ravel()
            value = value[:width] if len(shape) == 1 else value
            value = value.reshape([*shape[:-1], width])
        else:
            value = np.arange(np.prod(shape, dtype=int)).reshape(shape)
        is_text = spec.dtype == tf.string
        values[name] = (value.astype(bytes) if is_text else value).astype(spec.dtype.as_numpy_dtype)
    return values


def _fed(name: str, values: Arrays, old: OldSignature) -> np.ndarray:
    if name not in old.features:
        return values[name]
    serialized = warm_up.serialized({key: values[key] for key in old.features[name]})
    shape = spec_of(old.definition.inputs[name]).shape
    sizes = [None] if shape.rank is None else shape.as_list()
    return serialized.reshape([size or -1 for size in sizes])


def _expected(
    predictor: Predictor, tokens: Arrays, values: Arrays, old: OldSignature, found: Arrays
) -> Expected:
    inputs = [tf.constant(tokens[name]) for name in TOKEN_INPUTS]

    def decode(outputs: Arrays) -> Arrays:
        tensors = {name: tf.constant(value) for name, value in outputs.items()}
        ours = tf1_signatures.by_meaning(predictor.task, tensors, inputs[1])
        answers = {name: ours[meaning or name] for name, meaning in old.outputs.items()}
        answers |= {name: values[source] for name, source in old.echoes.items()}
        return {name: _laid_out_as(found[name], np.asarray(v)) for name, v in answers.items()}

    return Expected(to_arrays(tf1_signatures.network_outputs(predictor, inputs, old)), decode)


def _laid_out_as(found: np.ndarray, ours: np.ndarray) -> np.ndarray:
    """An old output may have another type, and other axes of size 1."""
    return ours.astype(found.dtype).reshape(found.shape) if ours.size == found.size else ours
