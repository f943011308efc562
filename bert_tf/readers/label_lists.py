"""Reads the file that `--labels` may name."""

import re

from bert_tf.errors import UserError
from bert_tf.readers.lines import read_lines

_NUMBERED = re.compile(r"(.+?)\s*[\t ]\s*(\d+)")


def read_label_list(path: str) -> list[str]:
    """A label on each line, in order; or each followed by its number, from 0 or 1."""
    if path.lower().endswith((".pkl", ".pickle", ".json")):
        raise UserError(
            f"--labels={path}: a label map is never unpickled or guessed at. Write its labels to a "
            "text file, one a line, in the order of their numbers."
        )
    lines = [line.strip() for _, line in read_lines(path, None) if line.strip()]
    matches = filter(None, map(_NUMBERED.fullmatch, lines))
    names = {int(match[2]): match[1] for match in matches}
    is_map = len(set(names.values())) == len(lines) and max(names, default=0) <= len(lines)
    return [names[number] for number in sorted(names)] if is_map else lines
