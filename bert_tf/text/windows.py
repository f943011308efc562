"""Tokens to model-sized windows, and windows to padded batches.

A window is what the model reads at once: a text or a pair of texts, or a part of a long one, with
its markers such as [CLS] and [SEP].
"""

import array
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from bert_tf.text.ragged import Ragged
from bert_tf.text.vocabulary import Vocabulary

# Many windows: named arrays, or `Ragged` rows of tokens, with one row for each window. There are
# always `input_ids`, `segment_ids`, and `example`, the number of the example that a window is from.
Features = dict[str, Any]

# What a passage's window knows of each token: its characters in the raw text, whether it opens a
# word, and whether this is the one window that answers for it. All are 0 outside the passage.
OFFSETS = ("starts", "ends", "opens", "owned")


class Tokens(NamedTuple):
    """A tokenized text."""

    ids: list[int]
    # [tokens, 3]: the first three of OFFSETS, if they are needed.
    offsets: np.ndarray | None = None


class Window(NamedTuple):
    ids: list[int]
    segments: list[int]
    offsets: np.ndarray | None = None  # [tokens, 4]: OFFSETS.


def join(first: list[int], second: list[int], vocabulary: Vocabulary) -> Window:
    """Lays out `[CLS] first [SEP] second [SEP]`, or what the vocabulary's markers ask for instead.

    An empty second text has no [SEP] of its own.
    """
    markers = vocabulary.markers
    if second:
        first = first + [vocabulary.sep_id] * markers.separators
        second = [*second, vocabulary.sep_id]
    else:
        first = [*first, vocabulary.sep_id]
    segments = [0] * len(first) + [markers.second_segment] * len(second)
    if markers.cls_last:
        return Window([*first, *second, vocabulary.cls_id], [*segments, 2])
    return Window([vocabulary.cls_id, *first, *second], [0, *segments])


def cut(
    first: list[int], second: list[int], limit: int, truncation: str = "head", separators: int = 1
) -> list[tuple[list[int], list[int]]]:
    """The two texts of each window.

    As in Google's BERT code, the longer text, or the second on a tie, is cut until both fit.
    """
    room = limit - 2 - (separators if second else 0)  # 2: [CLS] and the last [SEP].
    if len(first) + len(second) <= room:
        return [(first, second)]
    first_room = min(len(first), max((room + 1) // 2, room - len(second)))
    second_room = min(len(second), room - first_room)
    if truncation != "sliding":
        return [(_kept(first, first_room, truncation), _kept(second, second_room, truncation))]
    strides = max(
        _strides_needed(len(first), first_room, _stride(first_room)),
        _strides_needed(len(second), second_room, _stride(second_room)),
    )
    return [
        (_slid(first, first_room, number), _slid(second, second_room, number))
        for number in range(strides + 1)
    ]


def _kept(ids: list[int], room: int, truncation: str) -> list[int]:
    head = {"head": room, "head_tail": room // 4, "tail": 0}[truncation]
    return ids[:head] + ids[len(ids) - (room - head) :]


def _stride(room: int) -> int:
    return max(room - room // 4, 1)


def _strides_needed(length: int, room: int, stride: int) -> int:
    """How often a window must advance until it reaches the end of the text."""
    return (max(length - room, 0) + stride - 1) // stride


def _slid(ids: list[int], room: int, number: int) -> list[int]:
    """The last window ends with the text, so none is short."""
    start = min(number * _stride(room), len(ids) - room)
    return ids[start : start + room]


def slide(
    question: list[int] | None, passage: Tokens, limit: int, stride: int, vocabulary: Vocabulary
) -> list[Window]:
    """The windows of Google's SQuAD script, which remember where each token is in the raw text."""
    assert passage.offsets is not None
    markers = vocabulary.markers
    question_size = 0 if question is None else len(question) + markers.separators
    before = question_size if markers.cls_last else question_size + 1
    room = limit - 2 - question_size
    stride = min(room, stride)
    size = len(passage.ids)
    firsts = range(0, stride * _strides_needed(size, room, stride) + 1, stride)
    parts = [slice(first, min(size, first + room)) for first in firsts]
    owners = _owners(parts, size)

    windows = []
    for number, part in enumerate(parts):
        ids = passage.ids[part]
        window = join(ids, [], vocabulary) if question is None else join(question, ids, vocabulary)
        offsets = np.zeros((len(window.ids), len(OFFSETS)), np.int32)
        offsets[before : before + len(ids), :3] = passage.offsets[part]
        offsets[before : before + len(ids), 3] = owners[part] == number
        windows.append(window._replace(offsets=offsets))
    return windows


def _owners(parts: Sequence[slice], size: int) -> np.ndarray:
    """The window that answers for each token: the one with the most context on its shorter side.

    Of equals, it is the longest, and then the first.
    """
    owners = np.zeros(size, int)
    if len(parts) == 1:
        return owners
    best = np.full(size, -1)
    for number, part in enumerate(parts):
        length = part.stop - part.start
        places = np.arange(length)
        context = 100 * np.minimum(places, length - 1 - places) + length
        owners[part][context > best[part]] = number
        best[part] = np.maximum(best[part], context)
    return owners


def stack(windows_by_example: Iterable[Sequence[Window]]) -> Features:
    """Keeps no Python object for a window, so that millions fit in memory."""
    ids = array.array("i")
    offsets = array.array("i")
    examples = array.array("i")
    segments = array.array("b")
    row_splits = array.array("q", [0])
    for number, windows in enumerate(windows_by_example):
        for window in windows:
            ids.fromlist(window.ids)
            segments.fromlist(window.segments)
            row_splits.append(len(ids))
            examples.append(number)
            if window.offsets is not None:
                offsets.frombytes(window.offsets.tobytes())
    tokens = Ragged(np.asarray(ids), np.asarray(row_splits))
    features = {
        "input_ids": tokens,
        "segment_ids": tokens.with_values(np.asarray(segments)),
        "example": np.asarray(examples),
    }
    if offsets:
        columns = np.asarray(offsets).reshape(-1, len(OFFSETS)).T
        features |= dict(zip(OFFSETS, map(tokens.with_values, columns), strict=True))
    return features


def count(windows: Features) -> int:
    return len(windows["input_ids"])


def select(windows: Features, rows: slice | Sequence[int] | np.ndarray) -> Features:
    return {name: values[rows] for name, values in windows.items()}


def by_example(windows: Features) -> list[slice]:
    """The rows of each example's windows. Every example has at least one."""
    firsts = np.flatnonzero(np.diff(windows["example"], prepend=-1)).tolist()
    return list(map(slice, firsts, [*firsts[1:], count(windows)]))


def model_inputs(windows: Features) -> Features:
    """Without labels and offsets."""
    return {
        name: windows[name] for name in ("input_ids", "segment_ids", "numbers") if name in windows
    }


def pad(windows: Features, width: int | None = None) -> dict[str, np.ndarray]:
    """Google's `input_ids`, `input_mask` and `segment_ids`, and the other features."""
    batch = {
        name: values.padded(width) if isinstance(values, Ragged) else values
        for name, values in windows.items()
    }
    batch["input_mask"] = windows["input_ids"].mask(width).astype(np.int32)
    batch["segment_ids"] = batch["segment_ids"].astype(np.int32)
    return batch
