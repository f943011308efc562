"""The part of SentencePiece's model file that we read and write.

The library's own generated classes need a newer protobuf than TensorFlow allows.
"""

from collections.abc import Iterable
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

UNIGRAM, BPE = 1, 2  # Types of model.
UNKNOWN, CONTROL, USER_DEFINED = 2, 3, 4  # Types of entry. An ordinary one has 1, the default.
_MESSAGES = {
    "Piece": {"piece": (1, "string"), "score": (2, "float"), "type": (3, "int32")},
    "Trainer": {"model_type": (3, "int32")},
    "Normalizer": {"precompiled_charsmap": (2, "bytes"), "add_dummy_prefix": (3, "bool")},
    "Model": {"pieces": (1, "Piece"), "trainer": (2, "Trainer"), "normalizer": (3, "Normalizer")},
}


def _model_class() -> Any:
    file = descriptor_pb2.FileDescriptorProto(name="sentencepiece_model.proto")
    for message, fields in _MESSAGES.items():
        described = file.message_type.add(name=message)
        for name, (number, kind) in fields.items():
            label = "LABEL_REPEATED" if name == "pieces" else "LABEL_OPTIONAL"
            typed = {"type_name": kind} if kind in _MESSAGES else {"type": f"TYPE_{kind.upper()}"}
            described.field.add(name=name, number=number, label=label, **typed)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Model"))


Model = _model_class()


def build(
    scores: Iterable[tuple[str, float | None]],
    unknown: int,
    model_type: int,
    charsmap: bytes = b"",
    add_dummy_prefix: bool = True,
) -> bytes:
    """A model with these tokens at these ids. One without a score never comes out of a text."""
    model = Model(
        trainer={"model_type": model_type},
        normalizer={"precompiled_charsmap": charsmap, "add_dummy_prefix": add_dummy_prefix},
    )
    for number, (piece, score) in enumerate(scores):
        if score is None or number == unknown:  # The name has a space, so nothing merges into it.
            model.pieces.add(piece=f"< {number}>", type=UNKNOWN if number == unknown else CONTROL)
        else:
            model.pieces.add(piece=piece, score=score)
    return model.SerializeToString()
