"""fastText's layout: a text on each line, with words such as __label__spam anywhere in it."""

import re
from collections.abc import Iterator

from bert_tf.readers.cells import Row, cell_of
from bert_tf.readers.example import LabelSet
from bert_tf.readers.labels import FASTTEXT_PREFIX
from bert_tf.readers.lines import Lines
from bert_tf.readers.options import TableOptions

_LABEL = re.compile(rf"(?<!\S){FASTTEXT_PREFIX}(\S+)\s?")


def fits(sample: list[tuple[int, str]], options: TableOptions) -> bool:
    """Flags that name columns ask for a table instead.

    But a line that is split at its first space would leave any further label in the text.
    """
    if options.column_separator != "space" and (options.column_separator or options.text_column):
        return False
    found = [_LABEL.findall(line) for _, line in sample if line.strip()]
    has_labels = [bool(names) and "," not in names[0] for names in found]  # A comma is a CSV's.
    if 2 * sum(has_labels) <= len(has_labels):
        return False
    has_tsv_header = not has_labels[0] and "\t" in sample[0][1]
    return not has_tsv_header


def rows(lines: Lines) -> Iterator[Row]:
    """The columns label and text."""
    yield 0, ["label", "text"]
    for number, line in lines:
        if line.strip():
            names = LabelSet(dict.fromkeys(_LABEL.findall(line)))
            text = _LABEL.sub("", line.strip()).rstrip()
            yield number, [names[0] if len(names) == 1 else cell_of(names), text]
