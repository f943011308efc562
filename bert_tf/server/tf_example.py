"""The `tf.Example`s of the methods Classify and Regress."""

from collections.abc import Sequence
from typing import Any

from google.protobuf.message import DecodeError

from bert_tf.errors import UserError
from bert_tf.server import refusals
from bert_tf.server.messages import message

TfExample = message("Example")


def is_serialized(raw: bytes) -> bool:
    # The tags of its first fields rule out nearly every text without parsing it.
    if not (raw.startswith(b"\n") and b"\x12" in raw):
        return False
    try:
        features = TfExample.FromString(raw).features.feature
    except DecodeError:
        return False
    return bool(features) and all(feature.WhichOneof("kind") for feature in features.values())


def with_context(examples: Sequence[Any], context: Any, most_bytes: int) -> list[bytes]:
    """Serialized. An example's own features take the place of the context's."""
    shared = context.SerializeToString()
    if len(shared) * len(examples) > most_bytes:
        raise refusals.too_large(most_bytes)
    joined = (shared + example.SerializeToString() for example in examples)
    return [TfExample.FromString(one).SerializeToString() for one in joined]


def features_in(serialized: bytes) -> dict[str, Any]:
    try:
        return dict(TfExample.FromString(serialized).features.feature)
    except DecodeError:
        raise UserError("'inputs' must hold serialized tf.Examples.") from None


def text_in(serialized: bytes, name: str) -> bytes:
    try:
        (text,) = TfExample.FromString(serialized).features.feature[name].bytes_list.value
    except ValueError:
        raise UserError(f"Each example must have one string named '{name}'.") from None
    return text
